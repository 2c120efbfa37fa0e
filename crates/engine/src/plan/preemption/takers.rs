//! The units that wait for room.

use foldhash::HashSet;

use crate::error::Result;
use crate::plan::gang::Attempt;
use crate::plan::placer::LocalityDelay;
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::rules::order::ApplicationKey;
use crate::snapshot::{ApplicationId, CandidateId, Locality, QueueId, Target};

/// A taker, with its keys, its obstacle and a promise.
const BYTES_PER_TAKER: usize = 400;
const BYTES_PER_CONTAINER: usize = 200;

pub struct Taker<'a> {
    /// Of a gang, the member that comes first.
    pub id: CandidateId,
    /// By one unit.
    pub asked: &'a Resources,
    pub units: u32,
    pub application: ApplicationId,
    pub leaf: QueueId,
    pub priority: i32,
    pub has_reservation: bool,
}

/// Those of one leaf come in its own order, with whoever holds its reservation counted as senior.
pub fn gather<'a>(round: &mut Round<'a>) -> Result<Vec<Taker<'a>>> {
    let Round { cluster, gangs, reservations, .. } = round;
    let (rules, call) = (cluster.rules, cluster.budget.call);
    let reserved: HashSet<_> = reservations.held.iter().map(|room| room.candidate).collect();
    let left = (0..cluster.remaining.len()).filter(|&id| cluster.remaining[id] > 0);
    let containers: usize = left.clone().map(|id| cluster.remaining[id] as usize).sum();
    call.reserve(left.clone().count() * BYTES_PER_TAKER + containers * BYTES_PER_CONTAINER)?;
    let key = |id| {
        let application = rules.candidate(id).application;
        let share = rules.application_share(&cluster.ledger, application);
        (
            application,
            share,
            rules.candidate_key(id, Locality::NoPreference, reserved.contains(&id)),
        )
    };
    let keys: Vec<_> = left.map(key).collect();
    let mut order: Vec<_> = keys.iter().collect();
    order.sort_unstable_by(|&(a, a_share, a_key), &(b, b_share, b_key)| {
        if a == b {
            return rules.compare_candidates(a_key, b_key).order;
        }
        let leaf = |id: &ApplicationId| rules.snapshot.applications[*id].queue;
        leaf(a).cmp(&leaf(b)).then_with(|| {
            let a =
                ApplicationKey { application: *a, precedence: a_key.precedence, share: a_share };
            let b =
                ApplicationKey { application: *b, precedence: b_key.precedence, share: b_share };
            rules.compare_applications(&a, &b).order
        })
    });

    let (mut takers, mut seen_gangs) = (Vec::new(), HashSet::default());
    for id in order.into_iter().map(|(_, _, key)| key.id) {
        let (candidate, unit) = (rules.candidate(id), gangs.unit(&id));
        let is_hopeless = |&id: &CandidateId| {
            rules.candidate(id).is_unmodelled || rules.candidate(id).target == Target::NotSent
        };
        if (candidate.in_gang && !seen_gangs.insert(unit[0]))
            || unit.iter().any(is_hopeless)
            || matches!(gangs.attempt(cluster, id, LocalityDelay::Ignore, None)?, Attempt::Fits(_))
        {
            continue;
        }
        takers.push(Taker {
            id,
            asked: gangs.asked(rules, id),
            units: if candidate.in_gang { 1 } else { cluster.remaining[id] },
            application: candidate.application,
            leaf: rules.snapshot.leaf_of(candidate),
            priority: candidate.priority,
            has_reservation: reserved.contains(&id),
        });
    }
    Ok(takers)
}
