//! The engine gives the naive model's answers.

use std::collections::BTreeSet;

use schedpolicy_api::*;

use crate::engine;
use crate::generate::{Generator, seeds};
use crate::model::{self, World};

#[test]
fn evaluate_orders_and_rejects_like_the_model() {
    let mut reasons = BTreeSet::new();
    for seed in seeds(2000) {
        let mut request = Generator::new(seed).evaluate();
        if seed % 8 == 7 {
            wait_for_locality(&mut request.candidates, &mut request.policy, seed);
            request.candidates.iter_mut().for_each(|candidate| candidate.node = "n0".into());
        }
        let response = engine().evaluate(&request).unwrap();
        for (dominant, ordering) in
            [(false, response.default_ordering), (true, response.dominant_ordering)]
        {
            let world = World::new(&request.cluster, &request.policy, dominant);
            let ordering = Ordering { queues: Vec::new(), ..ordering.unwrap() };
            assert_eq!(
                ordering,
                world.ordering(&request.candidates),
                "seed {seed}, dominant {dominant}"
            );
            let blacklists: Vec<_> =
                world.cluster.applications.iter().filter_map(|a| world.blacklist(a)).collect();
            assert_eq!(response.blacklists, blacklists, "seed {seed}");
            reasons.extend(ordering.rejections.iter().map(|rejection| rejection.reason));
        }
    }
    assert_eq!(
        reasons,
        (1..=Reason::UnmodelledConstraint as i32).chain([Reason::OverUserLimit as i32]).collect(),
        "every reason must come up"
    );
}

/// The model looks at every candidate on every node for every grant, tries every placement of a gang,
/// and stops only when nothing can be granted.
pub fn assert_plans_alike(request: &PlanRequest, seed: u64) -> PlanResponse {
    let response = engine().plan(request).unwrap();
    let about = || format!("seed {seed}: {}", serde_json::json!(request));
    let expected = model::plan(request, &response.reservations)
        .unwrap_or_else(|fault| panic!("{fault}: {:?}\n{}", response.reservations, about()));
    assert_eq!(response.grants, expected.grants, "{}", about());
    let without_progress = |r: &Reservation| Reservation { progress: None, ..r.clone() };
    let reservations: Vec<_> = response.reservations.iter().map(without_progress).collect();
    assert_eq!(reservations, expected.reservations, "{}", about());
    assert_eq!(response.held_for, expected.held_for, "seed {seed}");
    let pending: Vec<_> =
        response.pending.iter().map(|p| Pending { summary: String::new(), ..p.clone() }).collect();
    assert_eq!(pending.len(), expected.pending.len(), "seed {seed}");
    for (mut actual, expected) in pending.into_iter().zip(expected.pending) {
        // Which of a gang's containers is stopped depends on where the search put the others.
        if request.candidates.iter().any(|c| c.id == actual.candidate_id && !c.gang.is_empty())
            || actual.reason() == Reason::Reserved
        {
            actual.nodes.clear();
        }
        if actual.reason() == Reason::LineHeld {
            let holder = std::mem::take(&mut actual.subject);
            assert!(response.reservations.iter().any(|r| r.candidate_id == holder), "seed {seed}");
        }
        assert_eq!(actual, expected, "{}", about());
    }
    response
}

#[test]
fn plan_grants_and_explains_like_the_model() {
    let (mut grants, mut holds, mut reasons) = (0, 0, BTreeSet::new());
    for seed in seeds(1200) {
        let response = assert_plans_alike(&Generator::new(seed).plan(), seed);
        grants += response.grants.len();
        holds += usize::from(!response.held_for.is_empty());
        for pending in response.pending {
            reasons.extend(pending.nodes.iter().map(|nodes| nodes.reason).chain([pending.reason]));
        }
    }
    assert!(grants > 3000 && holds > 20, "{grants} grants and {holds} holds test too little");
    assert_eq!(reasons, (1..=Reason::Reserved as i32).collect(), "every reason must come up");
}

/// Makes most candidates one application's, and half of them wait for locality.
fn wait_for_locality(candidates: &mut [Candidate], policy: &mut Option<Policy>, seed: u64) {
    for (index, candidate) in candidates.iter_mut().enumerate().filter(|(index, _)| index % 4 != 0)
    {
        candidate.application = "a0".into();
        if seed.is_multiple_of(3) {
            (candidate.tolerations, candidate.node_requirements) = (vec![], vec![]);
        }
        let nodes = vec![format!("n{}", index % 3)];
        candidate.locality = (index % 2 == 1).then(|| Locality { nodes, ..Default::default() });
    }
    policy.as_mut().unwrap().node_locality_delay = 3;
}

#[test]
fn plan_reconsiders_what_was_held_back_like_the_model() {
    for seed in seeds(400) {
        let mut request = Generator::new(seed).plan();
        wait_for_locality(&mut request.candidates, &mut request.policy, seed);
        request.hold_the_line = seed % 2 == 0;
        assert_plans_alike(&request, seed);
    }
}

fn rank_by_model(request: &RankRequest, dominant: bool) -> Vec<u32> {
    let totals = Some(ClusterTotals { capacity: request.capacity.clone(), node_count: 0 });
    let world =
        World::new(&Some(ClusterSnapshot { totals, ..Default::default() }), &None, dominant);
    let extended = request.extended.iter().map(|column| (column.name.as_str(), &column.amounts));
    let columns: Vec<_> = [("memory", &request.memory_bytes), ("cpu", &request.cpu_millis)]
        .into_iter()
        .chain(extended)
        .collect();
    let count =
        columns.iter().map(|(_, amounts)| amounts.len()).fold(request.weights.len(), usize::max);
    let mut rows: Vec<u32> = (0..count as u32).collect();
    rows.sort_by_cached_key(|&row| {
        let held = columns
            .iter()
            .map(|(name, amounts)| (*name, amounts.get(row as usize).copied().unwrap_or(0)))
            .collect();
        world.size(
            &model::rationals(&model::amounts(&Some(held))),
            request.weights.get(row as usize).copied(),
        )
    });
    rows
}

/// The sizes reach each path: comparisons, two and three radix digits, and selection.
#[test]
fn rank_orders_like_the_model() {
    for (most_rows, count) in [(20, 300), (300, 100), (2000, 30), (24_000, 3)] {
        for seed in seeds(count) {
            let request = Generator::new(seed).rank(most_rows);
            let (default, dominant) =
                (rank_by_model(&request, false), rank_by_model(&request, true));
            for limit in [0, 1, 10, most_rows / 5] {
                let response = engine().rank(&RankRequest { limit, ..request.clone() }).unwrap();
                let length =
                    if limit == 0 { default.len() } else { default.len().min(limit as usize) };
                assert_eq!(
                    response.default_order,
                    default[..length],
                    "seed {seed} of {most_rows}, limit {limit}"
                );
                assert_eq!(
                    response.dominant_order,
                    dominant[..length],
                    "seed {seed} of {most_rows}, limit {limit}"
                );
            }
        }
    }
}
