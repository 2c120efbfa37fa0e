//! A large round meets its candidates in no order that the processor could foresee, and would spend
//! much of its time waiting for them. Asking for them early changes no result, and saves about an
//! eighth of a round in which each pod is its own candidate.

const CACHE_LINE: usize = 64;

pub fn prefetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE).chain([size_of::<T>() - 1]) {
        branches::prefetch_read_data::<_, 0>(start.wrapping_add(offset));
    }
}
