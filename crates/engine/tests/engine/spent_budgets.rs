//! Neither the search budget nor the entitlements fail a round that could otherwise be answered.

use schedpolicy_api::*;
use schedpolicy_engine::{Engine, Error, Limit};
use serde_json::{Value, json};

use crate::generate::{Generator, seeds};
use crate::judge::Outcome;
use crate::laws::shuffle;
use crate::scheduler::Scheduler;
use crate::{engine, message};

fn plan_within(steps: usize, request: &PlanRequest) -> Result<PlanResponse, Error> {
    let mut engine = Engine::default();
    engine.limits.max_search_steps = steps;
    engine.plan(request)
}

fn warns_of(limit: &str, warnings: &[String]) -> bool {
    warnings.iter().any(|warning| warning.contains(limit))
}

#[test]
fn a_spent_search_budget_gives_a_prefix_of_the_grants_and_says_so() {
    let mut cut_short = 0;
    for seed in seeds(300) {
        let request = Generator::new(seed).plan();
        let whole = engine().plan(&request).unwrap();
        assert!(!warns_of("max_search_steps", &whole.warnings), "seed {seed}");
        let mut is_set_up = false;
        for steps in (0..40).map(|rung| rung * rung) {
            let about = format!("seed {seed}, {steps} steps");
            let answer = match plan_within(steps, &request) {
                Err(Error::OverLimit { limit: Limit::SearchSteps, .. }) if !is_set_up => continue,
                answer => answer.unwrap_or_else(|error| panic!("{about}: {error}")),
            };
            is_set_up = true;
            assert!(whole.grants.starts_with(&answer.grants), "{about}");
            let gave_up = answer.pending.iter().any(|p| p.reason() == Reason::SearchGaveUp);
            // One that has a reservation says that instead.
            let is_cut_short = gave_up || answer.grants != whole.grants;
            assert!(!is_cut_short || warns_of("max_search_steps", &answer.warnings), "{about}");
            let is_reserved = answer.pending.iter().any(|p| p.reason() == Reason::Reserved);
            assert!(!is_cut_short || gave_up || is_reserved, "{about}");
            for candidate in &request.candidates {
                let granted =
                    answer.grants.iter().filter(|g| g.candidate_id == candidate.id).count();
                let pending = answer.pending.iter().find(|p| p.candidate_id == candidate.id);
                let left = pending.map_or(0, |pending| pending.count);
                assert_eq!(granted as u32 + left, candidate.count.unwrap_or(1), "{about}");
                assert!(candidate.gang.is_empty() || granted == 0 || left == 0, "{about}");
            }
            cut_short += usize::from((1..whole.grants.len()).contains(&answer.grants.len()));
        }
    }
    assert!(cut_short > 100, "{cut_short} rounds ended between two grants, which tests too little");
}

#[test]
fn preemption_that_is_cut_short_promises_only_what_fits() {
    let mut cut_short = 0;
    for seed in seeds(150) {
        Scheduler::fleet(seed, 2 + seed as u32 % 4).run_in_motion(4, |request, whole| {
            for steps in (1..150).map(|rung| 20 * rung).filter(|_| whole.evictions.len() > 1) {
                let Ok(answer) = plan_within(steps, request) else { continue };
                if warns_of("max_search_steps", &answer.warnings) || answer.evictions.is_empty() {
                    continue;
                }
                let outcome = Outcome::new(request, &answer);
                if let Err(fault) = outcome.all_fits() {
                    panic!("seed {seed}, {steps} steps: {fault}{}", outcome.describe());
                }
                cut_short += usize::from(answer.evictions != whole.evictions);
            }
        });
    }
    assert!(cut_short > 50, "{cut_short} rounds were cut short, which tests too little");
}

/// Each of the nodes has four GPUs.
fn full_cluster(nodes: usize, containers: Vec<Value>, taker: Value) -> PlanRequest {
    let node = |index| json!({"name": format!("n{index}"), "capacity": {"gpu": 4}});
    let queues = [("borrower", nodes), ("owner", nodes), ("taker", 2 * nodes)];
    message!({
        "cluster": {
            "nodes": (0..nodes).map(node).collect::<Value>(),
            "queues": queues.map(|(name, gpu)| json!({"name": name, "guaranteed": {"gpu": gpu}})),
            "applications": queues.map(|(name, _)| json!({"id": name, "queue": name})),
            "budgets": [{"name": "strict", "evictionsAllowed": 1}],
            "containers": containers,
        },
        "candidates": [taker],
        "preemption": {"grounds": ["GROUND_GUARANTEE", "GROUND_MOVE"]},
    })
}

#[test]
fn a_large_gang_is_a_victim_or_an_obstacle_at_a_cost_in_proportion() {
    const NODES: usize = 2000;
    for (budgets, evicted) in [(vec![], NODES), (vec!["strict"], 0)] {
        let member = |index| {
            let request = json!({"id": format!("r{index}"), "application": "borrower", "gang": "g", "resources": {"gpu": 4}});
            json!({"request": request, "node": format!("n{index}"), "budgets": budgets})
        };
        let taker = json!({"id": "one", "application": "taker", "resources": {"gpu": 1}});
        let request = full_cluster(NODES, (0..NODES).map(member).collect(), taker);
        let answer = plan_within(2000 * NODES, &request).unwrap();
        assert_eq!(answer.evictions.len(), evicted);
        assert_eq!(answer.pending[0].summary.contains("budget strict"), evicted == 0);
    }
}

#[test]
fn a_large_gang_that_needs_moves_is_promised_at_a_cost_in_proportion() {
    const NODES: usize = 400;
    let container = |index: usize| {
        let application = if index.is_multiple_of(4) { "owner" } else { "borrower" };
        let request =
            json!({"id": format!("r{index}"), "application": application, "resources": {"gpu": 1}});
        json!({"request": request, "node": format!("n{}", index / 4)})
    };
    let gang = json!({"id": "gang", "application": "taker", "gang": "g", "count": NODES / 2, "resources": {"gpu": 4}});
    let request = full_cluster(NODES, (0..4 * NODES).map(container).collect(), gang);
    assert_eq!(plan_within(40_000 * NODES, &request).unwrap().reservations.len(), NODES / 2);
}

#[test]
fn shuffling_does_not_change_where_the_search_budget_ends() {
    let mut cut_short = 0;
    for seed in seeds(600) {
        let steps = seed as usize % 600;
        let mut generator = Generator::new(seed);
        let mut request = generator.plan();
        let before = plan_within(steps, &request);
        shuffle(&mut request.cluster, &mut request.candidates, &mut generator);
        assert_eq!(plan_within(steps, &request), before, "seed {seed}");
        cut_short +=
            usize::from(before.is_ok_and(|answer| warns_of("max_search_steps", &answer.warnings)));
    }
    assert!(cut_short > 30, "{cut_short} rounds were cut short, which tests too little");
}

#[test]
fn past_the_limit_on_resource_mixes_only_the_entitlements_are_lost() {
    let mut limited = Engine::default();
    limited.limits.max_resource_mixes = 5;
    // The application's empty holding is a mix too.
    for (names, is_past) in [(4, false), (5, true)] {
        let names = (0..names).map(|index| format!("x{index}"));
        let ask = |name: String| json!({"id": name, "application": "a", "resources": {"extended": {&name: 1}}});
        let request = json!({
            "cluster": {
                "totals": {"capacity": {"extended": {"x0": 1, "x1": 1}}},
                "queues": [{"name": "q"}],
                "applications": [{"id": "a", "queue": "q"}],
            },
            "candidates": names.map(ask).collect::<Value>(),
        });
        let lose_entitlements = |queues: &mut Vec<QueueEntitlement>| {
            assert!(queues[0].entitled.is_some());
            queues[0].entitled.take_if(|_| is_past);
        };

        let mut expected = engine().plan(&message!(request)).unwrap();
        lose_entitlements(&mut expected.queues);
        let answer = limited.plan(&message!(request)).unwrap();
        assert_eq!(warns_of("max_resource_mixes", &answer.warnings), is_past);
        assert_eq!(PlanResponse { warnings: vec![], ..answer }, expected);

        let mut expected = engine().evaluate(&message!(request)).unwrap();
        let orderings = expected.default_ordering.iter_mut().chain(&mut expected.dominant_ordering);
        orderings.for_each(|ordering| lose_entitlements(&mut ordering.queues));
        let answer = limited.evaluate(&message!(request)).unwrap();
        assert_eq!(warns_of("max_resource_mixes", &answer.warnings), is_past);
        assert_eq!(EvaluateResponse { warnings: vec![], ..answer }, expected);
    }
}
