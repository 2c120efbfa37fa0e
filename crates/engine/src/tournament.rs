//! A tournament tree: keeps the first of a fixed set of items whose places in an order change.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

pub struct Tournament {
    /// A binary tree in an array: the winner at 1, the items' slots in the second half.
    winners: Vec<Option<usize>>,
}

impl Tournament {
    pub fn new(slots: usize) -> Self {
        Self { winners: vec![None; 2 * slots] }
    }

    pub fn winner(&self) -> Option<usize> {
        *self.winners.get(1)?
    }

    /// Fills or empties a slot. It must be called for a slot whenever its item's place has changed.
    pub fn set(
        &mut self,
        slot: usize,
        item: Option<usize>,
        compare: impl Fn(usize, usize) -> Ordering,
    ) {
        let mut position = self.winners.len() / 2 + slot;
        let before = self.winners[position];
        if before.is_none() && item.is_none() {
            return;
        }
        self.winners[position] = item;
        let mut winner = item;
        while position > 1 {
            let rival = self.winners[position ^ 1];
            winner = match (winner, rival) {
                // Who wins is a coin toss, so a branch on it would often be mispredicted.
                (Some(own), Some(rival)) => {
                    Some(select_unpredictable(compare(own, rival).is_lt(), own, rival))
                }
                _ => rival.or(winner),
            };
            position /= 2;
            // If another item has won here as before, nothing changes above.
            if self.winners[position] == winner && winner != before {
                return;
            }
            self.winners[position] = winner;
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
