//! What keeps a container off a node, as one chain of checks in the order of the table in
//! `docs/rules.md`.
//!
//! | Checks | What a grant does to them | May be remembered |
//! | --- | --- | --- |
//! | `filters`, `failures` | Nothing | For the whole call |
//! | `room`, `limits` | Makes them stricter | A refusal, for the transaction's epoch |
//! | `locality_waiters` | May lift them | Never: a refusal names whom to watch |

mod failures;
mod filters;
mod limits;
pub mod locality_waiters;
mod room;

use schedpolicy_api::Reason;

use crate::call::SearchBudget;
use crate::error::Result;
use crate::rules::Rules;
use crate::snapshot::{CandidateId, NodeId, Target};
use crate::state::{Ledger, View};
pub use filters::check_taints;
pub use limits::Demand;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal<'a> {
    pub reason: Reason,
    pub subject: &'a str,
}

pub type Verdict<'a> = std::result::Result<(), Refusal<'a>>;

fn refuse_if(reason: Reason, subject: Option<&str>) -> Verdict<'_> {
    subject.map_or(Ok(()), |subject| Err(Refusal { reason, subject }))
}

pub struct Constraints<'a> {
    pub rules: &'a Rules<'a>,
    /// Sorted: the candidates to which failures close no node.
    ignoring_failures: Vec<CandidateId>,
}

impl<'a> Constraints<'a> {
    pub fn new(rules: &'a Rules<'a>, ledger: &Ledger, budget: &SearchBudget) -> Result<Self> {
        let mut constraints = Self { rules, ignoring_failures: Vec::new() };
        constraints.ignoring_failures = constraints.with_only_failing_nodes(ledger, budget)?;
        Ok(constraints)
    }

    /// Whether one container could be granted now. With no node, only the checks that need none.
    pub fn check(&self, ledger: &Ledger, id: CandidateId, node: Option<NodeId>) -> Verdict<'a> {
        let candidate = self.rules.candidate(id);
        let nodes = &self.rules.snapshot.nodes;
        self.check_request(id)?;
        if let Some(node) = node {
            self.check_filters(id, node)?;
            self.check_room(&ledger.node(View::Now, node), &candidate.resources)?;
        }
        self.check_limits(ledger, View::Now, Demand::of_one(candidate))?;
        let passed_over = node.filter(|&node| candidate.waits_at(candidate.locality(node, nodes)));
        refuse_if(Reason::WaitingForLocality, passed_over.map(|node| nodes.name(node)))
    }

    /// What no node could change.
    pub fn check_request(&self, id: CandidateId) -> Verdict<'a> {
        let candidate = self.rules.candidate(id);
        let message = candidate.message;
        if candidate.is_unmodelled {
            let subject = &message.unmodelled_constraint;
            Err(Refusal { reason: Reason::UnmodelledConstraint, subject })
        } else if candidate.target == Target::NotSent {
            Err(Refusal { reason: Reason::NodeUnavailable, subject: &message.node })
        } else {
            Ok(())
        }
    }
}
