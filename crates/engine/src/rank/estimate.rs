//! Sorts by floating-point estimates, and says which neighbours are too close to trust.

use std::ops::Range;

const DIGIT_BITS: u32 = 11;
const MOST_DIGITS: usize = 3;
/// Below this many items, clearing the radix sort's counters costs more than comparing.
const FEWEST_FOR_RADIX: usize = 512;

/// Keeps its buffers from one sort to the next.
#[derive(Default)]
pub struct EstimateSorter {
    /// A key in the high half, an item in the low half.
    keyed: Vec<u64>,
    scratch: Vec<u64>,
}

impl EstimateSorter {
    /// Moves the `wanted` first items, and all that are close to them, to the front, in the order
    /// of their estimates. Items that come in ascending order keep it among equal estimates.
    /// What lies behind is left undefined.
    ///
    /// The estimates' relative error must be below 2^-40: their range, with zero, is cut into at most
    /// 2^32 keys, so an estimate errs by far less than one key.
    pub fn sort(&mut self, items: &mut [u32], estimates: &[f64], wanted: usize) {
        // Keys stay sparse, so that few items are close by chance.
        let digits =
            if (FEWEST_FOR_RADIX..1 << 14).contains(&items.len()) { 2 } else { MOST_DIGITS };
        let largest_key = (1_u64 << (digits as u32 * DIGIT_BITS).min(32)) - 2;
        let (low, high) = range_with_zero(estimates);
        let scale = if high > low { largest_key as f64 / (high - low) } else { 0.0 };
        // Adding 2^52 leaves the nearest integer in the low bits. Unlike a cast, that vectorises.
        let key = |estimate: f64| ((estimate - low) * scale + (1_u64 << 52) as f64).to_bits() << 32;
        self.keyed.clear();
        self.keyed.extend(
            estimates.iter().zip(&*items).map(|(&estimate, &item)| key(estimate) | u64::from(item)),
        );

        if wanted < items.len() / 4 {
            self.scratch.clone_from(&self.keyed);
            let last = *self.scratch.select_nth_unstable(wanted).1;
            self.keyed.retain(|&keyed| keyed >> 32 <= (last >> 32) + 1);
        }
        if self.keyed.len() < FEWEST_FOR_RADIX {
            self.keyed.sort_unstable();
        } else if !self.keyed.is_sorted_by_key(|keyed| keyed >> 32) {
            self.radix_sort(digits);
        }
        for (item, &keyed) in items.iter_mut().zip(&self.keyed) {
            *item = keyed as u32;
        }
    }

    fn radix_sort(&mut self, digits: usize) {
        let digit = |keyed: u64, place: usize| {
            (keyed >> (32 + place as u32 * DIGIT_BITS)) as usize % (1 << DIGIT_BITS)
        };
        let mut counts = [[0_u32; 1 << DIGIT_BITS]; MOST_DIGITS];
        for &keyed in &self.keyed {
            for (place, counts) in counts.iter_mut().enumerate().take(digits) {
                counts[digit(keyed, place)] += 1;
            }
        }
        self.scratch.resize(self.keyed.len(), 0);
        for (place, offsets) in counts.iter_mut().enumerate().take(digits) {
            counts_to_starts(offsets);
            let sorted = self.scratch.as_mut_slice();
            for &keyed in &self.keyed {
                let offset = &mut offsets[digit(keyed, place)];
                sorted[*offset as usize] = keyed;
                *offset += 1;
            }
            std::mem::swap(&mut self.keyed, &mut self.scratch);
        }
    }

    /// After a sort: the runs of two or more items whose order is still open, as far as `wanted`.
    pub fn close_runs(&self, wanted: usize) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        let mut runs = self.keyed.chunk_by(|a, b| b >> 32 <= (a >> 32) + 1);
        std::iter::from_fn(move || {
            while end < wanted {
                let start = end;
                end += runs.next()?.len();
                if end - start > 1 {
                    return Some(start..end);
                }
            }
            None
        })
    }
}

/// For a counting sort: turns the size of each bucket into the place where it starts.
pub fn counts_to_starts(buckets: &mut [u32]) {
    let mut start = 0;
    for bucket in buckets {
        let count = *bucket;
        *bucket = start;
        start += count;
    }
}

/// The smallest and the largest. Going in lanes lets the loop vectorise.
fn range_with_zero(values: &[f64]) -> (f64, f64) {
    const LANES: usize = 4;
    let mut low = [0.0; LANES];
    let mut high = [0.0; LANES];
    let (chunks, rest) = values.as_chunks::<LANES>();
    for chunk in chunks {
        for lane in 0..LANES {
            low[lane] = if chunk[lane] < low[lane] { chunk[lane] } else { low[lane] };
            high[lane] = if chunk[lane] > high[lane] { chunk[lane] } else { high[lane] };
        }
    }
    (
        rest.iter().copied().chain(low).fold(0.0, f64::min),
        rest.iter().copied().chain(high).fold(0.0, f64::max),
    )
}
