//! The rules of `docs/rules.md` that `Evaluate`, `Plan` and entitlements share.

pub mod calculator;
pub mod eligibility;
mod failures;
pub mod guarantee;
pub mod leaf_order;
pub mod locality_waiters;
pub mod order;
pub mod queue_order;
pub mod queue_shares;
pub mod warnings;

use crate::call::SearchBudget;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::snapshot::{ApplicationId, Candidate, CandidateId, Locality, Snapshot, Target};
use calculator::{Calculator, CalculatorKind, ShareKey};

/// A snapshot under one calculator. Nothing here changes during a call.
pub struct Rules<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub calculator: Calculator,
    /// By queue: some of its guarantee counts under this calculator.
    has_guarantee: Vec<bool>,
    /// Sorted: the candidates to which failures close no node.
    ignoring_failures: Vec<CandidateId>,
}

impl<'a> Rules<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        kind: CalculatorKind,
        budget: &SearchBudget,
    ) -> Result<Self> {
        let mut calculator =
            Calculator::new(kind, &snapshot.nodes.capacity, &snapshot.names.shared);
        calculator.checks_cpu |= snapshot.check_cpu;
        let has_guarantee = (snapshot.queues.iter())
            .map(|queue| queue.guaranteed.ids().any(|id| calculator.honours_guarantee(id)))
            .collect();
        let mut rules = Self { snapshot, calculator, has_guarantee, ignoring_failures: Vec::new() };
        rules.ignoring_failures = failures::with_only_failing_nodes(&rules, budget)?;
        Ok(rules)
    }

    #[inline]
    pub fn candidate(&self, id: CandidateId) -> &'a Candidate<'a> {
        &self.snapshot.candidates[id]
    }

    /// The localities at which `Plan` could grant a candidate, best first.
    #[inline]
    pub fn localities(&self, id: CandidateId) -> &'static [Locality] {
        match self.candidate(id) {
            Candidate { target: Target::Unset | Target::NotSent, preference: Some(_), .. } => {
                &[Locality::NamedNode, Locality::Rack, Locality::Elsewhere]
            }
            candidate => candidate.locality_as_proposed(&self.snapshot.nodes),
        }
    }

    pub fn ignores_failures(&self, id: CandidateId) -> bool {
        self.ignoring_failures.binary_search(&id).is_ok()
    }

    #[inline]
    pub fn application_share(&self, ledger: &Ledger, id: ApplicationId) -> ShareKey {
        let weight = self.snapshot.applications[id].weight;
        self.calculator.key(ledger.held_by_application(id).iter(), weight)
    }
}
