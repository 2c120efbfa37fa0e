//! The rules of `docs/rules.md` that `Evaluate`, `Plan` and entitlements share.

pub mod calculator;
pub mod guarantee;
pub mod leaf_order;
pub mod order;
pub mod queue_order;
pub mod queue_shares;
pub mod warnings;

use crate::resources::{ResourceId, Resources};
use crate::snapshot::{ApplicationId, Candidate, CandidateId, Locality, QueueId, Snapshot, Target};
use crate::state::Ledger;
use calculator::{Calculator, CalculatorKind, ShareKey};

/// A snapshot under one calculator. Nothing here changes during a call.
pub struct Rules<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub calculator: Calculator,
    /// By queue: some of its guarantee counts under this calculator.
    has_guarantee: Vec<bool>,
}

impl<'a> Rules<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, kind: CalculatorKind) -> Self {
        let mut calculator =
            Calculator::new(kind, &snapshot.nodes.capacity, &snapshot.names.shared);
        calculator.checks_cpu |= snapshot.check_cpu;
        let has_guarantee = (snapshot.queues.iter())
            .map(|queue| queue.guaranteed.ids().any(|id| calculator.honours_guarantee(id)))
            .collect();
        Self { snapshot, calculator, has_guarantee }
    }

    pub fn candidate(&self, id: CandidateId) -> &'a Candidate<'a> {
        self.snapshot.request(id)
    }

    pub fn leaf_of(&self, id: CandidateId) -> QueueId {
        self.snapshot.leaf_of(self.candidate(id))
    }

    /// The localities at which `Plan` could grant a candidate, best first.
    pub fn localities(&self, id: CandidateId) -> &'static [Locality] {
        match self.candidate(id) {
            Candidate { target: Target::Unset | Target::NotSent, preference: Some(_), .. } => {
                &[Locality::NamedNode, Locality::Rack, Locality::Elsewhere]
            }
            candidate => candidate.locality_as_proposed(&self.snapshot.nodes),
        }
    }

    /// The amounts that must fit.
    pub fn checked(&self, asked: &Resources) -> impl Iterator<Item = (ResourceId, u64)> {
        asked.iter().filter(|&(id, _)| self.calculator.checks(id))
    }

    /// The first resource that must fit, and of which more is asked than there is `room` for.
    pub fn first_over(
        &self,
        asked: &Resources,
        room: impl Fn(ResourceId) -> u64,
    ) -> Option<ResourceId> {
        self.checked(asked).find(|&(id, amount)| amount > room(id)).map(|(id, _)| id)
    }

    pub fn application_share(&self, ledger: &Ledger, id: ApplicationId) -> ShareKey {
        let weight = self.snapshot.applications[id].weight;
        self.calculator.key(ledger.held_by_application(id).iter(), weight)
    }
}
