//! A tournament tree: keeps the first of a fixed set of items whose places in an order change.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

/// An item's place, roughly. Two that are far apart decide a match, and only close ones need the exact
/// comparison. Debug builds check that the two agree.
#[derive(Clone, Copy, Default)]
pub struct Estimate(u64);

impl Estimate {
    const SIZE_BITS: u32 = 28;
    const LAST: u64 = EMPTY.0 - 2;

    /// By `tier`, which has at most 36 bits, and then by `size`, which is not negative and may be off by 10^-7.
    #[inline]
    pub fn new(tier: u64, size: f64) -> Self {
        let size = (size as f32).to_bits() >> (31 - Self::SIZE_BITS);
        Self(tier << Self::SIZE_BITS | u64::from(size))
    }

    /// The tier of a priority, in 32 bits. The larger goes first.
    #[inline]
    pub fn tier_of(priority: i32) -> u64 {
        priority.abs_diff(i32::MAX).into()
    }

    #[inline]
    pub fn reversed(self) -> Self {
        Self(Self::LAST - self.0)
    }
}

/// An estimate and its item.
type Entry = (u64, usize);
/// It is close to no estimate, not even to 0 by wrapping around.
const EMPTY: Entry = (u64::MAX - 1, usize::MAX);

pub struct Tournament {
    /// A binary tree in an array: the winner at 1, the items' slots in the second half.
    winners: Vec<Entry>,
}

impl Tournament {
    pub fn new(slots: usize) -> Self {
        Self { winners: vec![EMPTY; 2 * slots] }
    }

    #[inline]
    pub fn winner(&self) -> Option<usize> {
        self.winners.get(1).map(|&(_, item)| item).filter(|&item| item != EMPTY.1)
    }

    /// Fills or empties a slot. It must be called for a slot whenever its item's place has changed.
    #[inline]
    pub fn set(
        &mut self,
        slot: usize,
        item: Option<(Estimate, usize)>,
        compare: impl Fn(usize, usize) -> Ordering,
    ) {
        let winners = self.winners.as_mut_slice();
        let mut position = winners.len() / 2 + slot;
        let mut own = item.map_or(EMPTY, |(estimate, item)| (estimate.0, item));
        let (_, before) = std::mem::replace(&mut winners[position], own);
        if before == EMPTY.1 && item.is_none() {
            return;
        }
        while position > 1 {
            let rival = winners[position ^ 1];
            let is_close = (rival.0.wrapping_sub(own.0).wrapping_add(1) <= 2) & (own.1 != EMPTY.1);
            let wins = if is_close { is_first(own.1, rival.1, &compare) } else { own.0 < rival.0 };
            debug_assert!(
                rival == EMPTY || own == EMPTY || wins == is_first(own.1, rival.1, &compare)
            );
            own = select_unpredictable(wins, own, rival);
            position /= 2;
            // If another item has won here as before, nothing changes above.
            if (std::mem::replace(&mut winners[position], own).1 == own.1) & (own.1 != before) {
                return;
            }
        }
    }
}

/// Out of line, which keeps the loop over the matches in registers.
#[inline(never)]
fn is_first(a: usize, b: usize, compare: &impl Fn(usize, usize) -> Ordering) -> bool {
    compare(a, b).is_lt()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn the_winner_is_the_first_item_however_close_or_extreme_the_estimates() {
        let sizes = [0.0, 1e-50, 1.0, 1.0 + 1e-9, 1.0 + 1e-6, 2.0, 1e50];
        let tiers = [0, 1, (1 << 36) - 1];
        for seed in 0..50 {
            let (mut random, is_reversed) = (StdRng::seed_from_u64(seed), seed % 2 == 1);
            let mut places = vec![None; random.random_range(1..12)];
            let mut tournament = Tournament::new(places.len());
            for _ in 0..100 {
                let slot = random.random_range(0..places.len());
                let place = (random.random_range(0..3), random.random_range(0..sizes.len()));
                places[slot] = random.random_bool(0.6).then_some(place);
                let estimate = Estimate::new(tiers[place.0], sizes[place.1]);
                let estimate = if is_reversed { estimate.reversed() } else { estimate };
                let compare = |a: usize, b: usize| {
                    let order = (places[a], a).cmp(&(places[b], b));
                    if is_reversed { order.reverse() } else { order }
                };
                tournament.set(slot, places[slot].map(|_| (estimate, slot)), compare);
                let filled = (0..places.len()).filter(|&slot| places[slot].is_some());
                assert_eq!(tournament.winner(), filled.min_by(|&a, &b| compare(a, b)), "{seed}");
            }
        }
    }
}
