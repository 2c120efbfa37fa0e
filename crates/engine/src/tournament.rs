//! A tournament tree: keeps the least of a fixed set of items whose keys change.

use std::cmp::Ordering;

pub struct Tournament {
    /// A binary tree in an array: the winner at 1, the items' slots in the second half.
    winners: Vec<Option<u32>>,
}

impl Tournament {
    pub fn new(slots: usize) -> Self {
        Self { winners: vec![None; 2 * slots] }
    }

    #[inline]
    pub fn winner(&self) -> Option<usize> {
        self.winners.get(1).copied().flatten().map(|item| item as usize)
    }

    /// Fills or empties a slot. It must be called for a slot whenever its item's key has changed.
    #[inline]
    pub fn set(
        &mut self,
        slot: usize,
        item: Option<usize>,
        compare: impl Fn(usize, usize) -> Ordering,
    ) {
        let mut position = self.winners.len() / 2 + slot;
        let mut winner = item.map(|item| item as u32);
        self.winners[position] = winner;
        while position > 1 {
            winner = match (winner, self.winners[position ^ 1]) {
                (Some(own), Some(rival)) if compare(rival as usize, own as usize).is_lt() => {
                    Some(rival)
                }
                (own, rival) => own.or(rival),
            };
            position /= 2;
            self.winners[position] = winner;
        }
    }
}
