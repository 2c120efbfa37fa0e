//! Reservations and preemption, as a user sees them.

use schedpolicy_api::*;
use schedpolicy_engine::{Engine, Error};
use serde_json::{Value, json};

use crate::{engine, message};

/// Nodes of 4 cpus, each full with one container that has the given fields.
fn full(containers: &[Value], preemption: Value) -> Value {
    let container = |(index, fields): (usize, &Value)| {
        let mut container = fields.clone();
        container["node"] = format!("n{index}").into();
        container["request"]["id"] = format!("c{index}").into();
        container["request"]["resources"] = json!({"cpu": 4});
        container
    };
    let nodes: Value = (0..containers.len())
        .map(|index| json!({"name": format!("n{index}"), "capacity": {"cpu": 4}}))
        .collect();
    json!({
        "cluster": {
            "nodes": nodes,
            "containers": containers.iter().enumerate().map(container).collect::<Value>(),
            "budgets": [{"name": "db"}],
            "now": "2026-01-01T12:00:00Z",
        },
        "candidates": [{"id": "urgent", "priority": 5, "resources": {"cpu": 4}}],
        "preemption": preemption,
    })
}

fn plan(request: &Value) -> PlanResponse {
    engine().plan(&message!(request)).unwrap()
}

#[test]
fn an_eviction_names_its_ground_and_who_gains() {
    let answer = plan(&full(&[json!({})], json!({})));
    assert_eq!(
        answer.evictions,
        [message!({"containerId": "c0", "candidateId": "urgent", "ground": "GROUND_PRIORITY"})]
    );
    assert_eq!(
        answer.reservations,
        [message!({"candidateId": "urgent", "node": "n0", "promised": true})]
    );
    assert_eq!(answer.pending[0].reason(), Reason::Reserved);
    assert!(plan(&full(&[json!({})], Value::Null)).evictions.is_empty());
}

#[test]
fn the_lowest_priority_goes_and_then_the_newest_even_among_many_nodes() {
    let started = |priority: i32, hour: u32| json!({"request": {"priority": priority}, "startedAt": format!("2026-01-01T{hour:02}:00:00Z")});
    let mut containers = vec![started(2, 11); 300];
    (containers[150], containers[200], containers[250]) =
        (started(1, 8), started(1, 9), started(1, 7));
    assert_eq!(plan(&full(&containers, json!({}))).evictions[0].container_id, "c200");
}

#[test]
fn a_candidate_that_could_not_preempt_says_why() {
    for (container, preemption, cause) in [
        (
            json!({"nonPreemptible": true}),
            json!({"grounds": ["GROUND_PRIORITY"]}),
            "its room is held by work that is non_preemptible or not listed",
        ),
        (
            json!({"request": {"priority": 5}}),
            json!({}),
            "no enabled ground applies to enough of the running work",
        ),
        (json!({"budgets": ["db"]}), json!({}), "budget db allows too few evictions"),
        (
            json!({"startedAt": "2026-01-01T11:55:00Z"}),
            json!({"minRuntime": "301s"}),
            "its victims are within their minimum run time",
        ),
    ] {
        let answer = plan(&full(&[container], preemption));
        assert_eq!(
            answer.pending[0].summary,
            format!("0 of 1 node: 1 lacks cpu; cannot preempt: {cause}")
        );
    }
    let old_enough =
        full(&[json!({"startedAt": "2026-01-01T11:55:00Z"})], json!({"minRuntime": "300s"}));
    assert_eq!(plan(&old_enough).evictions.len(), 1);
}

#[test]
fn a_grant_that_stands_in_the_way_is_withdrawn_and_not_evicted() {
    let mut request = full(&[json!({})], json!({}));
    request["cluster"]["nodes"][0]["capacity"]["cpu"] = 6.into();
    request["candidates"] = json!([{"id": "urgent", "priority": 5, "resources": {"cpu": 6}}, {"id": "small", "resources": {"cpu": 2}}]);
    let answer = plan(&request);
    assert_eq!((answer.grants.len(), answer.evictions.len(), answer.pending.len()), (0, 1, 2));
}

#[test]
fn stale_reservations_are_dropped() {
    let mut request = full(&[json!({})], Value::Null);
    let expected = plan(&request);
    request["reservations"] = json!([
        {}, {"candidateId": "gone", "node": "n0"}, {"candidateId": "urgent", "node": "n0"},
        {"candidateId": "urgent", "node": "gone", "promised": true},
        {"candidateId": "urgent", "node": "n0", "devices": [4_000_000_000_u32], "promised": true},
    ]);
    assert_eq!(plan(&request), expected);
}

#[test]
fn a_search_that_gives_up_does_not_fail_the_round() {
    let request = message!(full(&vec![json!({"budgets": ["db"]}); 500], json!({})));
    let summaries = (1..100).map(|step| {
        let mut engine = Engine::default();
        engine.limits.max_search_steps = 100 * step;
        engine.plan(&request).map(|answer| answer.pending[0].summary.clone())
    });
    let summaries: Vec<_> = summaries.skip_while(Result::is_err).map(Result::unwrap).collect();
    assert!(summaries.iter().any(|summary| summary.ends_with("the search for victims gave up")));
}

#[test]
fn bad_settings_name_their_field() {
    let field = |change: &dyn Fn(&mut PlanRequest)| {
        let mut request = message!(full(&[json!({})], json!({"minRuntime": "1s"})));
        change(&mut request);
        match engine().plan(&request) {
            Err(Error::Invalid { field, .. }) => field,
            other => panic!("{other:?}"),
        }
    };
    fn cluster(request: &mut PlanRequest) -> &mut ClusterSnapshot {
        request.cluster.as_mut().unwrap()
    }
    assert_eq!(field(&|request| cluster(request).now = None), "cluster.now");
    assert_eq!(
        field(&|request| cluster(request).budgets.push(message!({"name": "db"}))),
        "cluster.budgets[1].name"
    );
    assert_eq!(
        field(&|request| cluster(request).containers[0].budgets.push("typo".into())),
        "cluster.containers[0].budgets[0]"
    );
    for ground in [0, 9] {
        assert_eq!(
            field(&|request| request.preemption.as_mut().unwrap().grounds = vec![1, ground]),
            "preemption.grounds[1]"
        );
    }
}

#[test]
fn a_taker_with_no_ground_is_told_which_guarantee_it_would_pass() {
    let request = message!({
        "cluster": {
            "nodes": [{"name": "n", "capacity": {"cpu": 8, "gpu": 1}}],
            "queues": [{"name": "train", "guaranteed": {"cpu": 1, "gpu": 1}}, {"name": "other"}],
            "applications": [{"id": "a", "queue": "train"}, {"id": "b", "queue": "other"}],
            "containers": [{"request": {"id": "r", "application": "b", "resources": {"gpu": 1}}, "node": "n"}],
        },
        "candidates": [{"id": "c", "application": "a", "resources": {"cpu": 2, "gpu": 1}}],
        "preemption": {},
    });
    let summary = &engine().plan(&request).unwrap().pending[0].summary;
    assert!(summary.contains("it would take train past its guarantee of cpu; cannot"), "{summary}");
}
