//! The causes that take a search: who is in the way, what each node lacks, and whether waiting helps.

use schedpolicy_api::{self as api, Reason};

use super::node_counts::NodeCounter;
use super::reserved_room::ReservedRoom;
use super::summary;
use crate::constraints::{Demand, Verdict};
use crate::error::Result;
use crate::placement::{Attempt, Site};
use crate::plan::round::Round;
use crate::snapshot::{CandidateId, NodeId, POOL, sorted_set};
use crate::state::{Status, View};

pub fn check_without_search<'a>(round: &Round<'a>, id: CandidateId) -> Verdict<'a> {
    let pool = round.rules.snapshot.nodes.all.is_empty().then_some(POOL);
    let node = round.rules.candidate(id).proposed_node().or(pool);
    round.constraints.check(round.transaction.ledger(), id, node)
}

#[derive(Clone, Default)]
struct Cause {
    nodes: Vec<api::NodeCount>,
    summary: String,
}

/// What holds for a unit as a whole.
struct Outlook {
    never_fits: bool,
    /// The candidate for whose sake it may not take room that is free.
    kept_out_for: Option<CandidateId>,
    has_given_up: bool,
}

pub struct Explainer<'a, 'r> {
    round: &'r mut Round<'a>,
    reserved_room: ReservedRoom,
    counter: NodeCounter<'a>,
    /// A node of the emptied cluster that took the last candidate.
    roomy_node: Option<NodeId>,
}

impl<'a, 'r> Explainer<'a, 'r> {
    pub fn new(round: &'r mut Round<'a>, reserved_room: ReservedRoom) -> Self {
        Self { round, reserved_room, counter: NodeCounter::default(), roomy_node: None }
    }

    pub fn explain_all<'p>(
        &mut self,
        entries: impl Iterator<Item = (CandidateId, &'p mut api::Pending)>,
    ) -> Result<()> {
        let Round { rules, classes, units, .. } = *self.round;
        // Candidates of one kind are refused by the same nodes, and so is the whole of a gang.
        let kind = |id| {
            let leader = units.leader(id);
            classes.of(leader).as_nodes_see_it(rules.candidate(id).in_gang.then_some(leader))
        };
        let mut entries: Vec<_> = entries.map(|(id, pending)| (kind(id), id, pending)).collect();
        entries.sort_by_key(|&(kind, ..)| kind);
        for alike in entries.chunk_by_mut(|a, b| a.0 == b.0) {
            let mut cause = None;
            let mut of_gang = None;
            let count = alike.len();
            for (position, (_, id, pending)) in alike.iter_mut().enumerate() {
                let outlook = of_gang.take().map_or_else(|| self.outlook(*id), Ok)?;
                if self.needs_a_cause(*id, &outlook, pending)? {
                    let found = cause.take().map_or_else(|| self.cause(*id, &outlook), Ok)?;
                    let subjects = found.nodes.iter().map(|nodes| nodes.subject.as_str());
                    self.round
                        .budget
                        .call
                        .reserve_strings(subjects.chain([found.summary.as_str()]))?;
                    cause = (position + 1 < count).then(|| found.clone());
                    pending.nodes = found.nodes;
                    pending.summary = found.summary;
                }
                of_gang = rules.candidate(*id).in_gang.then_some(outlook);
            }
        }
        Ok(())
    }

    fn outlook(&mut self, id: CandidateId) -> Result<Outlook> {
        let units = self.round.units;
        let unit = units.of(id);
        let never_fits = self.never_fits(unit)?;
        let stopped_for = self.round.stopped_for(id);
        // A container that fits has been granted, unless it is kept out.
        if !self.round.rules.candidate(id).in_gang
            && self.reserved_room.is_empty()
            && stopped_for.is_none()
        {
            return Ok(Outlook { never_fits, kept_out_for: None, has_given_up: false });
        }
        let attempt = self.round.place(unit, Site::any(View::Now))?;
        let has_given_up = !matches!(attempt, Attempt::DoesNotFit);
        let in_the_way =
            |room: &[_]| stopped_for.or(self.reserved_room.in_the_way(self.round, unit, room));
        let kept_out_for = attempt.allocations().and_then(|room| in_the_way(&room));
        Ok(Outlook { never_fits, kept_out_for, has_given_up })
    }

    /// Completes the entry where one candidate or one check explains it.
    fn needs_a_cause(
        &mut self,
        id: CandidateId,
        outlook: &Outlook,
        pending: &mut api::Pending,
    ) -> Result<bool> {
        let Round { rules, budget, .. } = *self.round;
        let candidate = rules.candidate(id);
        let is_reserved = pending.reason() == Reason::Reserved;
        let is_open = matches!(pending.reason(), Reason::NoEligibleNode | Reason::GangIncomplete);
        pending.never_fits = outlook.never_fits;
        let mut behind = outlook.kept_out_for.map(|other| (Reason::LineHeld, other));
        if let Some(node) = candidate.proposed_node().filter(|_| is_open && behind.is_none()) {
            let waiter = self.round.placer.holding_back(&mut self.round.transaction, id, node)?;
            behind = waiter.map(|waiter| (Reason::BehindPriority, waiter));
        }

        let summary = match behind {
            Some((_, other)) if is_reserved => summary::of_reserved_room(rules.candidate(other).id),
            Some((reason, other)) => {
                let subject = rules.candidate(other).id;
                budget.call.reserve_strings([subject])?;
                pending.reason = reason.into();
                pending.subject = subject.to_owned();
                return Ok(false);
            }
            None if candidate.in_gang || !is_reserved => return Ok(candidate.in_gang || is_open),
            None => match check_without_search(self.round, id) {
                Err(refusal) => summary::of_refusal(refusal),
                Ok(()) => return Ok(true),
            },
        };
        budget.call.reserve_strings([summary.as_str()])?;
        pending.summary = summary;
        Ok(false)
    }

    fn cause(&mut self, id: CandidateId, outlook: &Outlook) -> Result<Cause> {
        if self.round.rules.candidate(id).in_gang {
            let units = self.round.units;
            return self.what_stops(units.of(id), outlook);
        }
        let nodes = self.counter.count(self.round, id, &[])?;
        Ok(Cause { summary: summary::of_nodes(&nodes), nodes })
    }

    /// Places what it can of a gang, and looks at the first container that finds no room.
    fn what_stops(&mut self, gang: Demand, outlook: &Outlook) -> Result<Cause> {
        let Round { rules, constraints, .. } = *self.round;
        let start = self.round.transaction.checkpoint();
        let room = self.round.placer.fill(
            &mut self.round.transaction,
            gang.containers,
            Site::any(View::Now),
        );
        self.round.transaction.roll_back(start);
        let mut placed = 0;
        let mut used_nodes = Vec::new();
        for allocation in room?.into_iter().take(gang.containers.len() - 1) {
            let ledger = self.round.transaction.ledger();
            if constraints.check(ledger, allocation.request, None).is_err() {
                break;
            }
            self.round.transaction.add(allocation, Status::Granted);
            used_nodes.extend(allocation.node);
            placed += 1;
        }
        let next = gang.containers[placed];
        let ledger = self.round.transaction.ledger();
        let refusal_on = |node| Some((node, constraints.check(ledger, next, Some(node)).err()?));
        let refusals: Vec<_> =
            sorted_set(used_nodes.into_iter()).into_iter().filter_map(refusal_on).collect();
        let verdict = check_without_search(self.round, next);
        self.round.transaction.roll_back(start);

        let mut nodes = Vec::new();
        let cause = match verdict {
            Err(refusal) => summary::of_refusal(refusal),
            Ok(()) if rules.candidate(next).proposed_node().is_some() => {
                "is held back on its node".into()
            }
            Ok(()) => {
                nodes = self.counter.count(self.round, next, &refusals)?;
                format!("has {}", summary::of_nodes(&nodes))
            }
        };
        let mut summary =
            summary::of_gang(placed, gang.containers.len(), rules.candidate(next).id, &cause);
        if outlook.never_fits {
            summary += "; the gang would not fit even the emptied cluster";
        } else if outlook.has_given_up {
            summary += "; the search for another placement gave up";
        }
        Ok(Cause { nodes, summary })
    }

    fn never_fits(&mut self, unit: Demand) -> Result<bool> {
        let Round { rules, constraints, .. } = *self.round;
        let nodes = &rules.snapshot.nodes;
        // Where nodes were left out, only the totals can rule a unit out.
        if nodes.some_not_sent {
            let ledger = self.round.transaction.ledger();
            return Ok(unit.containers.iter().any(|&member| rules.candidate(member).is_unmodelled)
                || rules.first_over(unit.asked, |id| nodes.capacity.get(id)).is_some()
                || constraints.check_limits(ledger, View::Emptied, unit).is_err());
        }
        let site = Site::any(View::Emptied).near(self.roomy_node).without_delay();
        let attempt = self.round.place(unit, site)?;
        if let Attempt::Fits(allocations) = &attempt {
            self.roomy_node = allocations[0].node;
        }
        Ok(matches!(attempt, Attempt::DoesNotFit))
    }
}
