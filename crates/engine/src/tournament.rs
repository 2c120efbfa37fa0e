//! A tournament tree: keeps the first of a fixed set of items whose places in an order change.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

/// In the place of an item.
const NOBODY: usize = usize::MAX;

pub struct Tournament {
    /// A binary tree in an array: the winner at 1, the items' slots in the second half.
    winners: Vec<usize>,
}

impl Tournament {
    pub fn new(slots: usize) -> Self {
        Self { winners: vec![NOBODY; 2 * slots] }
    }

    pub fn winner(&self) -> Option<usize> {
        self.winners.get(1).copied().filter(|&item| item != NOBODY)
    }

    /// Fills or empties a slot. It must be called for a slot whenever its item's place has changed.
    pub fn set(
        &mut self,
        slot: usize,
        item: Option<usize>,
        compare: impl Fn(usize, usize) -> Ordering,
    ) {
        let winners = self.winners.as_mut_slice();
        let mut position = winners.len() / 2 + slot;
        let before = winners[position];
        let mut winner = item.unwrap_or(NOBODY);
        if before == NOBODY && winner == NOBODY {
            return;
        }
        winners[position] = winner;
        while position > 1 {
            let rival = winners[position ^ 1];
            winner = if winner == NOBODY || rival == NOBODY {
                winner.min(rival)
            } else {
                // Who wins is a coin toss, so a branch on it would often be mispredicted.
                select_unpredictable(compare(winner, rival).is_lt(), winner, rival)
            };
            position /= 2;
            // If another item has won here as before, nothing changes above.
            if winners[position] != before && winners[position] == winner {
                return;
            }
            winners[position] = winner;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn the_winner_is_the_first_item_after_every_change() {
        for seed in 0..50 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut places = vec![None; random.random_range(1..12)];
            let mut tournament = Tournament::new(places.len());
            for _ in 0..100 {
                let slot = random.random_range(0..places.len());
                let place = random.random_range(0..20);
                places[slot] = random.random_bool(0.6).then_some(place);
                let compare = |a: usize, b: usize| (places[a], a).cmp(&(places[b], b));
                tournament.set(slot, places[slot].map(|_| slot), compare);
                let filled = (0..places.len()).filter(|&slot| places[slot].is_some());
                assert_eq!(tournament.winner(), filled.min_by(|&a, &b| compare(a, b)), "{seed}");
            }
        }
    }
}
