//! A large call spends much of its time waiting for candidates and nodes that are not in the
//! processor's cache. Asking for them early changes no result.

/// How many turns ahead a loop asks.
pub const AHEAD: usize = 8;
const CACHE_LINE: usize = 64;

#[inline]
pub fn prefetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE).chain([size_of::<T>() - 1]) {
        branches::prefetch_read_data::<_, 0>(start.wrapping_add(offset));
    }
}
