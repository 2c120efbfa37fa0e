//! Costly failures, remembered so that like takers do not repeat them.
//!
//! Grounds nearly always weaken as a pass goes on. Where one has not, a taker waits a round longer.

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::Obstacle;
use super::replay::{Beyond, beyond};
use super::takers::Taker;
use crate::error::Result;
use crate::ledger::{Account, Ledger};
use crate::plan::gang::Gangs;
use crate::plan::shapes::Shapes;
use crate::snapshot::{CandidateId, NodeId, QueueId};

/// Cheaper failures than these are simply repeated.
const FEWEST_LOOKS: usize = 256;
const FEWEST_NODES: usize = 8;
const MOST_FAILURES_PER_CLASS: usize = 64;

/// Takers with the same limits, and within the same guarantees.
pub type Class = (QueueId, Beyond, bool, Option<Account>);

/// With a priority and a shape.
pub type ShapeClass = (Class, i32, usize);

pub struct Skipped<'a> {
    shapes: &'a Shapes<'a>,
    gangs: &'a Gangs,
    takers: HashMap<Class, Vec<(&'a Taker<'a>, Obstacle)>>,
    pub nodes: HashMap<ShapeClass, FixedBitSet>,
}

impl<'a> Skipped<'a> {
    pub fn new(shapes: &'a Shapes<'a>, gangs: &'a Gangs) -> Self {
        Self { shapes, gangs, takers: HashMap::default(), nodes: HashMap::default() }
    }

    pub fn class_of(&self, taker: &Taker, ledger: &Ledger) -> Class {
        let (rules, candidate) = (self.shapes.rules, self.shapes.rules.candidate(taker.id));
        let beyond = beyond(rules, ledger, taker.leaf, taker.asked);
        (taker.leaf, beyond, candidate.master, ledger.limits_of(candidate).last())
    }

    /// The obstacle of a taker that asked for no more, with no smaller a priority.
    pub fn obstacle(&self, class: Class, taker: &Taker) -> Option<Obstacle> {
        let mut failures = self.takers.get(&class)?.iter();
        failures.find(|(other, _)| self.is_no_easier(taker, other)).map(|&(_, obstacle)| obstacle)
    }

    fn is_no_easier(&self, taker: &Taker, other: &Taker) -> bool {
        let size = |taker: &Taker| self.gangs.unit(&taker.id).len();
        taker.priority <= other.priority
            && taker.asked.covers(other.asked)
            && size(taker) >= size(other)
            && self.is_uniform(taker.id)
            && self.shapes.needs_no_less(taker.id, other.id)
    }

    fn is_uniform(&self, id: CandidateId) -> bool {
        self.gangs.of(id).is_none_or(|gang| gang.roles.len() == 1)
    }

    pub fn add(&mut self, class: Class, taker: &'a Taker<'a>, obstacle: Obstacle, looks: usize) {
        let candidate = self.shapes.rules.candidate(taker.id);
        if looks >= FEWEST_LOOKS
            && candidate.is_plain()
            && !candidate.completes_gang
            && self.is_uniform(taker.id)
        {
            let mut failures = self.takers.remove(&class).unwrap_or_default();
            failures.retain(|(other, _)| !self.is_no_easier(other, taker));
            failures.truncate(MOST_FAILURES_PER_CLASS - 1);
            failures.insert(0, (taker, obstacle));
            self.takers.insert(class, failures);
        }
    }

    pub fn add_nodes(&mut self, class: ShapeClass, failed: Vec<NodeId>) -> Result<()> {
        let count = self.shapes.rules.snapshot.nodes.resources.len();
        if failed.len() >= FEWEST_NODES && !self.nodes.contains_key(&class) {
            self.shapes.budget.call.reserve(count / 8 + 256)?;
            self.nodes.insert(class, FixedBitSet::with_capacity(count));
        }
        self.nodes
            .get_mut(&class)
            .into_iter()
            .for_each(|nodes| nodes.extend(failed.iter().copied()));
        Ok(())
    }
}
