//! What is left at the end of a round, and why.

use foldhash::{HashMap, HashSet};
use schedpolicy_api::{self as api, Reason};

use super::gang::{Attempt, Gang};
use super::node_counts::NodeCounter;
use super::placer::{LocalityDelay, Placer};
use super::preemption::Outcome;
use super::reservations::ReservedByAccount;
use super::round::Round;
use super::summary;
use crate::error::{Error, Result};
use crate::ledger::Grant;
use crate::resources::Resources;
use crate::rules::eligibility::{Refusal, Verdict};
use crate::snapshot::{CandidateId, NodeId, POOL, sorted_set};

/// By candidate id. Reservations that are not promised have been lifted from the ledger.
pub fn report(round: &mut Round, preemption: &Outcome) -> Result<Vec<api::Pending>> {
    let (rules, shapes, budget) = (round.cluster.rules, round.cluster.shapes, round.cluster.budget);
    let mut promised = HashMap::<CandidateId, u32>::default();
    round
        .promises
        .iter()
        .flatten()
        .for_each(|grant| *promised.entry(grant.candidate).or_default() += 1);
    let count = |id| round.cluster.remaining[id] + promised.get(&id).unwrap_or(&0);
    let left: Vec<_> = (0..round.cluster.remaining.len()).filter(|&id| count(id) > 0).collect();
    let holders: HashSet<_> = round.reservations.held.iter().map(|room| room.candidate).collect();
    budget.call.reserve(left.len() * (size_of::<api::Pending>() + 64))?;
    let mut report = Vec::with_capacity(left.len());
    for &id in &left {
        let candidate = rules.candidate(id);
        let Refusal { reason, subject } = match check_without_search(round, id) {
            _ if promised.contains_key(&id) || holders.contains(&id) => {
                Refusal { reason: Reason::Reserved, subject: "" }
            }
            Err(refusal) => refusal,
            Ok(()) if candidate.in_gang => {
                Refusal { reason: Reason::GangIncomplete, subject: &candidate.message.gang }
            }
            Ok(()) => Refusal { reason: Reason::NoEligibleNode, subject: "" },
        };
        let summary =
            promised.get(&id).map(|&count| summary::of_promise(count)).unwrap_or_default();
        budget.call.reserve_strings([candidate.id, subject, &summary])?;
        report.push(api::Pending {
            candidate_id: candidate.id.to_owned(),
            count: count(id),
            reason: reason.into(),
            subject: subject.to_owned(),
            summary,
            ..Default::default()
        });
    }

    // Explaining stops at its own search budget, or at the answer's size, rather than fail the round.
    budget.renew();
    let gangs = round.gangs;
    // Candidates with one key are refused by the same nodes. Those with the same constraints come together.
    let key = |(at, &id): (usize, &CandidateId)| {
        let (candidate, first) = (rules.candidate(id), gangs.unit(&id)[0]);
        let own = (candidate.in_gang || !candidate.is_plain()).then_some(first);
        ((shapes.constraints_of(first), shapes.of(first), own), at)
    };
    let keys =
        sorted_set(left.iter().enumerate().filter(|(_, id)| !promised.contains_key(id)).map(key));
    let mut explainer = Explainer {
        reserved: round.reservations.by_account(&round.cluster.ledger),
        any_holder: round.reservations.first_holder.or(preemption.first_to_withdraw),
        round,
        counter: NodeCounter::default(),
        roomy_node: None,
    };
    let explained = keys.chunk_by(|a, b| a.0 == b.0).try_for_each(|alike| {
        explainer.explain(alike.iter().map(|&(_, at)| (left[at], at)), &mut report)
    });
    let explained = explained.and_then(|()| {
        for (pending, id) in report.iter_mut().zip(&left).filter(|(pending, _)| !pending.never_fits)
        {
            if let Some(obstacle) = preemption.obstacles.get(&gangs.unit(id)[0]) {
                let why = obstacle.describe(rules.snapshot);
                budget.call.reserve_strings([why.as_str()])?;
                pending.summary += if pending.summary.is_empty() { "" } else { "; " };
                pending.summary += &why;
            }
        }
        Ok(())
    });
    match explained {
        Ok(()) | Err(Error::OverLimit { .. }) => Ok(report),
        Err(other) => Err(other),
    }
}

fn check_without_search<'a>(round: &Round<'a>, id: CandidateId) -> Verdict<'a> {
    let rules = round.cluster.rules;
    let node =
        rules.candidate(id).proposed_node().or(rules.snapshot.nodes.all.is_empty().then_some(POOL));
    rules.check(&round.cluster.ledger, id, node)
}

struct Explainer<'a, 'r> {
    round: &'r mut Round<'a>,
    reserved: ReservedByAccount<'a>,
    /// Unless there is one, nothing that is pending fits.
    any_holder: Option<CandidateId>,
    counter: NodeCounter<'a>,
    /// A node of the emptied cluster that took the last candidate.
    roomy_node: Option<NodeId>,
}

/// The counts of nodes, and the summary.
type Cause = (Vec<api::NodeCount>, String);

impl<'a> Explainer<'a, '_> {
    /// Completes the entries, at the given positions, of a gang or of candidates of one shape.
    fn explain(
        &mut self,
        mut alike: impl ExactSizeIterator<Item = (CandidateId, usize)>,
        report: &mut [api::Pending],
    ) -> Result<()> {
        let Round { cluster: Placer { rules, budget, .. }, gangs, .. } = *self.round;
        let (mut cause, mut of_gang): (Option<Cause>, _) = (None, None);
        while let Some((id, at)) = alike.next() {
            let (pending, gang) = (&mut report[at], gangs.of(id));
            let is_reserved = pending.reason() == Reason::Reserved;
            let is_open =
                matches!(pending.reason(), Reason::NoEligibleNode | Reason::GangIncomplete);
            let (never_fits, attempt) = match of_gang.take() {
                Some(known) => known,
                None if gang.is_none() && self.any_holder.is_none() => {
                    (self.never_fits(id)?, Attempt::DoesNotFit)
                }
                None => (
                    self.never_fits(id)?,
                    gangs.attempt(&mut self.round.cluster, id, LocalityDelay::Obey, None)?,
                ),
            };
            pending.never_fits = never_fits;
            let node = rules.candidate(id).proposed_node().filter(|_| is_open);
            let waiter =
                node.map(|node| self.round.cluster.holding_back(id, node)).transpose()?.flatten();
            let holder = match &attempt {
                Attempt::Fits(grants) => self.holder_of(grants),
                _ => None,
            };
            if let Some(other) = holder.filter(|_| is_reserved) {
                let summary =
                    format!("the room that is free is reserved for {}", rules.candidate(other).id);
                budget.call.reserve_strings([summary.as_str()])?;
                pending.summary = summary;
            } else if let Some((reason, other)) = holder
                .map(|id| (Reason::LineHeld, id))
                .or(waiter.map(|id| (Reason::BehindPriority, id)))
            {
                budget.call.reserve_strings([rules.candidate(other).id])?;
                (pending.reason, pending.subject) =
                    (reason.into(), rules.candidate(other).id.to_owned());
            } else if let (true, None, Err(refusal)) =
                (is_reserved, gang, check_without_search(self.round, id))
            {
                let summary = summary::of_refusal(refusal);
                budget.call.reserve_strings([summary.as_str()])?;
                pending.summary = summary;
            } else if is_open || is_reserved || gang.is_some() {
                let (nodes, summary) = match (cause.take(), gang) {
                    (Some(known), _) => known,
                    (None, Some(gang)) => self.what_stops(gang, never_fits, &attempt)?,
                    (None, None) => {
                        summary::with_nodes(self.counter.count(&self.round.cluster, id, &[])?)
                    }
                };
                budget.call.reserve_strings(
                    nodes.iter().map(|nodes| nodes.subject.as_str()).chain([summary.as_str()]),
                )?;
                cause = (alike.len() > 0).then(|| (nodes.clone(), summary.clone()));
                (pending.nodes, pending.summary) = (nodes, summary);
            }
            of_gang = gang.map(|_| (never_fits, attempt));
        }
        Ok(())
    }

    /// For whom the room of these grants is kept.
    fn holder_of(&mut self, grants: &[Grant]) -> Option<CandidateId> {
        let Placer { rules, ledger, .. } = &mut self.round.cluster;
        let (nothing, mut under_limit) = (Resources::default(), None);
        for next in grants.iter().map(|grant| rules.candidate(grant.candidate)) {
            under_limit =
                under_limit.or(self.reserved.holder_in_the_way(rules, ledger, next, &nothing));
            ledger.apply_to_limits(next);
        }
        grants.iter().for_each(|grant| ledger.undo_in_limits(rules.candidate(grant.candidate)));
        let on_node = || grants.iter().find_map(|grant| self.reserved.first_holder_on(grant.node));
        under_limit.or_else(on_node).or(self.any_holder)
    }

    /// Places what it can of a gang, and looks at the first container that finds no node.
    fn what_stops(&mut self, gang: &Gang, never_fits: bool, attempt: &Attempt) -> Result<Cause> {
        let cluster = &mut self.round.cluster;
        let (rules, before) = (cluster.rules, cluster.grants().len());
        let check = gang.node_check(cluster, LocalityDelay::Obey, &mut Vec::new())?;
        gang.fill(cluster, &check, 0..gang.roles.len())?;
        let placed = (cluster.grants().len() - before).min(gang.containers.len() - 1);
        let next = gang.containers[placed];
        let used = sorted_set(cluster.grants()[before..].iter().map(|grant| grant.node));
        let refusals = used
            .into_iter()
            .filter_map(|node| Some((node, rules.check(&cluster.ledger, next, Some(node)).err()?)));
        let refusals: Vec<_> = refusals.collect();
        let verdict = check_without_search(self.round, next);
        self.round.cluster.roll_back();
        let (nodes, cause) = match verdict {
            Err(refusal) => (Vec::new(), summary::of_refusal(refusal)),
            Ok(()) if rules.candidate(next).proposed_node().is_some() => {
                (Vec::new(), "is held back on its node".into())
            }
            Ok(()) => {
                let (nodes, summary) = summary::with_nodes(self.counter.count(
                    &self.round.cluster,
                    next,
                    &refusals,
                )?);
                (nodes, format!("has {summary}"))
            }
        };
        let ending = match attempt {
            _ if never_fits => "; the gang would not fit even the emptied cluster",
            Attempt::DoesNotFit => "",
            Attempt::GaveUp | Attempt::Fits(_) => "; the search for another placement gave up",
        };
        Ok((
            nodes,
            summary::of_gang([placed, gang.containers.len()], rules.candidate(next).id, &cause)
                + ending,
        ))
    }

    fn never_fits(&mut self, id: CandidateId) -> Result<bool> {
        let Round { emptied, gangs, .. } = self.round;
        let (rules, nodes) = (emptied.rules, &emptied.rules.snapshot.nodes);
        // Where nodes were left out, only the totals can rule a unit out.
        if nodes.some_not_sent {
            return Ok(gangs.unit(&id).iter().any(|&member| rules.candidate(member).is_unmodelled)
                || rules
                    .first_over(gangs.asked(rules, id), |id| nodes.capacity.get(id))
                    .is_some()
                || !emptied.is_within_limits(gangs.unit(&id)));
        }
        let attempt = gangs.attempt(emptied, id, LocalityDelay::Ignore, self.roomy_node)?;
        if let Attempt::Fits(grants) = &attempt {
            self.roomy_node = Some(grants[0].node);
        }
        Ok(matches!(attempt, Attempt::DoesNotFit))
    }
}
