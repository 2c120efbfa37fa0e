//! Shapes that no node has room for in one view. That holds until the transaction's epoch ends.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::classes::Classes;
use crate::snapshot::CandidateId;

const MOST_RECENT: usize = 16;

#[derive(Default)]
pub struct OutOfRoom {
    epoch: usize,
    shapes: HashSet<usize>,
    /// The last few candidates found so. Nothing larger than one of them needs a search.
    recent: VecDeque<CandidateId>,
}

impl OutOfRoom {
    pub fn has_shape(&self, classes: &Classes, id: CandidateId, epoch: usize) -> bool {
        self.epoch == epoch && self.shapes.contains(&classes.shape(id))
    }

    pub fn has_smaller(&self, classes: &Classes, id: CandidateId, epoch: usize) -> bool {
        self.epoch == epoch && self.recent.iter().any(|&other| classes.needs_no_less(id, other))
    }

    pub fn insert(&mut self, classes: &Classes, id: CandidateId, epoch: usize) {
        if self.epoch != epoch {
            *self = Self { epoch, ..Self::default() };
        }
        self.shapes.insert(classes.shape(id));
        self.recent.truncate(MOST_RECENT - 1);
        self.recent.push_front(id);
    }
}
