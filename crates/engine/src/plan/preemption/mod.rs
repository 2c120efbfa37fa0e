//! Preemption: one pass after the grants, in which waiting units take room from running ones.
//!
//! `replay` hands out the cluster afresh, one unit at a time. A *holder* (a running, promised or just
//! granted unit) that it reaches is safe. A *taker* (a waiting unit) that it reaches may evict holders
//! that it has not reached, where `grounds` allow. So every eviction improves the replay, and answers
//! that are fed back come to rest.

mod exposure;
mod grounds;
mod holders;
mod node_choice;
mod obstacle;
mod pass;
mod replay;
mod room_index;
mod search;
mod skipped;
mod statement;
mod takers;

use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashSet};
use schedpolicy_api::{self as api, Ground};

use super::round::Round;
use crate::Limit;
use crate::error::{Error, Path, Result, known_enum};
use crate::ledger::Claim;
use crate::snapshot::time::{self, NEVER, Nanos};
use crate::snapshot::{CandidateId, Snapshot};
use holders::{Holders, Origin};
pub use obstacle::Obstacle;
use pass::Pass;

pub struct Settings {
    grounds: Vec<Ground>,
    /// Containers that started after this are within their minimum run time.
    latest_start: Nanos,
}

impl Settings {
    pub fn read(request: &api::PlanRequest, snapshot: &Snapshot) -> Result<Option<Self>> {
        let Some(api::Preemption { grounds: numbers, min_runtime }) = &request.preemption else {
            return Ok(None);
        };
        let mut grounds = Vec::new();
        for (index, &number) in numbers.iter().enumerate() {
            let ground = known_enum("", number).and_then(|ground| match ground {
                Ground::Unspecified => Err(Error::invalid("", "names no ground")),
                ground => Ok(ground),
            });
            let ground = ground.at("preemption.grounds", index)?;
            grounds.extend((!grounds.contains(&ground)).then_some(ground));
        }
        if grounds.is_empty() {
            grounds = vec![Ground::Guarantee, Ground::Priority];
        }
        let least = min_runtime.map(|least| time::read_duration("preemption.min_runtime", least));
        let now = request.cluster.as_ref().and_then(|cluster| cluster.now);
        let latest_start = match (least.transpose()?, time::read("cluster.now", &now)?) {
            (None | Some(0), _) => NEVER,
            (Some(least), Some(now)) => now - least,
            (Some(_), None) => {
                return Err(Error::invalid("cluster.now", "is required with a min_runtime"));
            }
        };
        if snapshot.queues.last().is_some_and(|queue| queue.depth > replay::MOST_LEVELS) {
            let problem = format!("works on at most {} levels of queues", replay::MOST_LEVELS);
            return Err(Error::invalid("preemption", problem));
        }
        Ok(Some(Self { grounds, latest_start }))
    }

    #[inline]
    fn allows(&self, ground: Ground) -> bool {
        self.grounds.contains(&ground)
    }
}

pub struct Eviction {
    /// Its position in the snapshot.
    pub container: usize,
    pub taker: CandidateId,
    pub ground: Ground,
}

#[derive(Default)]
pub struct Outcome {
    pub evictions: Vec<Eviction>,
    /// By the first container of each unit that found no room.
    pub obstacles: HashMap<CandidateId, Obstacle>,
    /// The first unit that took back a grant or a promise.
    pub first_to_withdraw: Option<CandidateId>,
}

/// Leaves the round with its victims terminating or withdrawn, and its takers promised.
pub fn preempt(round: &mut Round, settings: &Settings) -> Result<Outcome> {
    let budget = round.cluster.budget;
    budget.renew();
    let takers = match takers::gather(round) {
        Err(Error::OverLimit { limit: Limit::SearchSteps, .. }) => Vec::new(),
        other => other?,
    };
    if takers.is_empty() {
        return Ok(Outcome::default());
    }
    let holders = Holders::new(round, settings)?;
    let (statement, obstacles) = Pass::new(round, &holders, settings)?.run(&takers)?;
    budget.renew();

    let mut outcome = Outcome { obstacles, ..Outcome::default() };
    let (mut grants, mut promises, mut evicting) =
        (FixedBitSet::new(), FixedBitSet::new(), HashSet::default());
    for victim in statement.victims_since(Default::default()) {
        let (taker, ground) = (victim.taker, victim.ground);
        for member in holders.all[victim.holder].members() {
            match member.origin {
                Origin::Container(container) => {
                    round.cluster.evict(member.allocation)?;
                    outcome.evictions.push(Eviction { container, taker, ground });
                    evicting.insert(round.gangs.unit(&taker)[0]);
                    continue;
                }
                Origin::Grant(position) => grants.grow_and_insert(position),
                Origin::Promise(position) => promises.grow_and_insert(position),
            }
            outcome.first_to_withdraw.get_or_insert(taker);
        }
    }
    outcome.evictions.sort_unstable_by_key(|eviction| eviction.container);
    round.cluster.withdraw(&grants)?;
    for (position, promised) in std::mem::take(&mut round.promises).into_iter().enumerate() {
        match promises.contains(position) {
            true => promised.iter().try_for_each(|&grant| round.cluster.withdraw_promise(grant))?,
            false => round.promises.push(promised),
        }
    }

    let promised = statement.promises();
    let are_promised: HashSet<_> = promised.iter().flatten().map(|grant| grant.candidate).collect();
    promised.iter().flatten().try_for_each(|&grant| round.cluster.promise(grant))?;
    let held = &mut round.reservations.held;
    for reserved in held.extract_if(.., |reserved| are_promised.contains(&reserved.candidate)) {
        round.cluster.release(Claim::Reserved, reserved.allocation)?;
    }
    // Reservations have yielded. A unit that needed only their room, or a withdrawn grant's, can start.
    round.reservations.lift(&mut round.cluster)?;
    for unit in promised {
        match evicting.contains(&unit[0].candidate) {
            true => round.promises.push(unit),
            false => round.grant_or_keep(unit, false)?,
        }
    }
    Ok(outcome)
}
