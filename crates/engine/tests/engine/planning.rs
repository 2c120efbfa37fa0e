//! What a user of `Plan` sees, case by case.

use prost::Message;
use schedpolicy_api::*;
use schedpolicy_engine::{Limits, Method};
use serde_json::{Value, json};

use crate::against_model::assert_plans_alike;
use crate::generate::seeds;
use crate::{engine, message};

fn grants(response: &PlanResponse) -> Vec<String> {
    response.grants.iter().map(|grant| format!("{}@{}", grant.candidate_id, grant.node)).collect()
}

fn reasons(response: &PlanResponse) -> Vec<(&str, Reason, &str)> {
    response
        .pending
        .iter()
        .map(|p| (p.candidate_id.as_str(), p.reason(), p.subject.as_str()))
        .collect()
}

fn plan(request: Value) -> PlanResponse {
    engine().plan(&message!(request)).unwrap()
}

#[test]
fn packing_and_spreading_fill_cpu_nodes_before_gpu_nodes() {
    let request = |placement| {
        json!({
            "placement": placement,
            "cluster": {"nodes": [
                {"name": "a-gpu", "capacity": {"cpu": 2, "gpu": 1}},
                {"name": "b", "capacity": {"cpu": 4}},
                {"name": "c", "capacity": {"cpu": 4}, "allocated": {"cpu": 2}},
            ]},
            "candidates": [{"id": "x", "resources": {"cpu": 2}, "count": 4}],
        })
    };
    assert_eq!(grants(&plan(request("PLACEMENT_UNSPECIFIED"))), ["x@c", "x@b", "x@b", "x@a-gpu"]);
    assert_eq!(grants(&plan(request("PLACEMENT_SPREAD"))), ["x@b", "x@b", "x@c", "x@a-gpu"]);
}

#[test]
fn the_line_is_held_only_for_what_the_emptied_cluster_could_take() {
    let request = |hold, cores| {
        json!({
            "holdTheLine": hold,
            "cluster": {"nodes": [{"name": "n", "capacity": {"cpu": 8}, "allocated": {"cpu": 4}}]},
            "candidates": [{"id": "large", "priority": 1, "resources": {"cpu": cores}}, {"id": "small", "resources": {"cpu": 1}}],
        })
    };
    let held = plan(request(true, 8));
    assert_eq!((grants(&held).len(), held.held_for.as_str()), (0, "large"));
    assert_eq!(
        reasons(&held),
        [("large", Reason::Reserved, ""), ("small", Reason::LineHeld, "large")]
    );
    assert_eq!(grants(&plan(request(false, 8))), ["small@n"]);
    assert_eq!(grants(&plan(request(true, 9))), ["small@n"]);
}

#[test]
fn pending_counts_the_nodes_by_reason() {
    let node = |index: usize| json!({"name": format!("n{index}"), "rack": if index < 10 { "bad" } else { "" }, "capacity": {"cpu": if index < 310 { 8 } else { 1 }}});
    let ask = |index| json!({"id": format!("c{index:03}"), "application": "a", "resources": {"cpu": 2, "gpu": 1}, "count": 3});
    let response = plan(json!({
        "cluster": {"nodes": (0..1523).map(node).collect::<Vec<_>>(), "applications": [{"id": "a", "blacklist": {"current": ["bad"]}}]},
        "candidates": (0..101).map(ask).collect::<Vec<_>>(),
    }));
    let expected: Pending = message!({
        "candidateId": "c100", "count": 3, "neverFits": true, "reason": "REASON_NO_ELIGIBLE_NODE",
        "summary": "0 of 1,523 nodes: 1,213 lack cpu, 300 lack gpu, 10 blacklisted",
        "nodes": [
            {"reason": "REASON_DOES_NOT_FIT", "subject": "cpu", "count": 1213},
            {"reason": "REASON_DOES_NOT_FIT", "subject": "gpu", "count": 300},
            {"reason": "REASON_BLACKLISTED", "count": 10},
        ],
    });
    assert_eq!(response.pending[100], expected);
}

#[test]
fn pending_names_the_gang_the_queue_or_the_constraint() {
    let response = plan(json!({
        "cluster": {
            "nodes": [{"name": "n", "capacity": {"cpu": 4}}],
            "queues": [{"name": "open"}, {"name": "shut", "maximum": {"cpu": 0}}],
            "applications": [{"id": "a", "queue": "open"}, {"id": "b", "queue": "shut"}],
        },
        "candidates": [
            {"id": "1", "application": "a", "resources": {"cpu": 1}, "count": 5, "gang": "g"},
            {"id": "2", "application": "b", "resources": {"cpu": 1}},
            {"id": "3", "application": "a", "unmodelledConstraint": "hostPort"},
            {"id": "4", "application": "a", "resources": {"cpu": 5}, "node": "n"},
        ],
    }));
    let expected = [
        ("1", Reason::GangIncomplete, "g"),
        ("2", Reason::OverQueueMaximum, "shut"),
        ("3", Reason::UnmodelledConstraint, "hostPort"),
        ("4", Reason::DoesNotFit, "cpu"),
    ];
    assert_eq!(reasons(&response), expected);
}

/// The least of a limit under which the round is finished must leave its grants and pending entries whole.
#[test]
fn explaining_never_fails_a_finished_round() {
    let node = |index: usize| json!({"name": format!("n{index}"), "capacity": {"cpu": 1 + index}});
    let ask =
        |index: usize| json!({"id": format!("c{index:03}"), "resources": {"cpu": 1 + 50 * index}});
    let request: PlanRequest = message!({
        "cluster": {"nodes": (0..40).map(node).collect::<Value>()},
        "candidates": (0..200).map(ask).collect::<Value>(),
    });
    let whole = engine().plan(&request).unwrap();
    let settings: [fn(&mut Limits) -> &mut usize; 2] =
        [|l| &mut l.max_search_steps, |l| &mut l.max_response_bytes];
    for setting in settings {
        let answers = (0..200).map(|step| {
            let mut engine = engine();
            *setting(&mut engine.limits) = 100 * step;
            engine.answer(Method::Plan, &request.encode_to_vec())
        });
        let answers: Vec<_> = answers.skip_while(Result::is_err).map(Result::unwrap).collect();
        let mut answers = answers.iter().map(|bytes| PlanResponse::decode(&**bytes).unwrap());
        let least = answers.find(|answer| answer.warnings.is_empty()).unwrap();
        assert_eq!((&least.grants, least.pending.len()), (&whole.grants, whole.pending.len()));
        assert!(least.pending.iter().any(|pending| pending.summary.is_empty()));
    }
    assert!(whole.pending.iter().all(|pending| pending.never_fits && !pending.summary.is_empty()));
}

/// Pools and racks of sizes that take each kind of search: a list, and the index with its masks.
#[test]
fn large_rounds_agree_with_the_model() {
    for seed in seeds(4) {
        let node = |index: u64| {
            json!({
                "name": format!("n{index:03}"), "rack": format!("r{}", index % [2, 30][seed as usize % 2]),
                "capacity": {"memory": 3 + (index * 7 + seed) % 5, "cpu": 2 + index % 3},
                "labels": {"pool": format!("{}", index % 4), "host": format!("{index}")},
            })
        };
        let ask = |index: u64| {
            let requirement = match index % 3 {
                0 => json!({"key": "pool", "values": [format!("{}", index % 4), "1"]}),
                1 => {
                    json!({"key": "host", "operator": "OPERATOR_NOT_IN", "values": [format!("{index}")]})
                }
                _ => json!({"key": "host", "values": [format!("{index}"), "7"]}),
            };
            let locality = index.is_multiple_of(4).then(|| json!({"racks": ["r1"]}));
            let resources = json!({"memory": 2 + index % 5, "cpu": 1 + index % 4});
            json!({"id": format!("c{index:03}"), "priorityRank": index % 2, "resources": resources, "nodeRequirements": [requirement], "locality": locality})
        };
        let request = message!({
            "placement": 1 + seed / 2 % 2,
            "cluster": {"nodes": (0..110).map(node).collect::<Value>()},
            "candidates": (0..24).map(ask).collect::<Value>(),
        });
        assert_plans_alike(&request, seed);
    }
}

#[test]
fn unchecked_cpu_does_not_overflow() {
    let response = plan(json!({
        "calculator": "CALCULATOR_DEFAULT",
        "cluster": {"totals": {"capacity": {"memory": 5}}, "queues": [{"name": "q"}], "applications": [{"id": "a", "queue": "q"}]},
        "candidates": [{"id": "x", "application": "a", "resources": {"memory": 1, "cpuMillis": i64::MAX}, "count": 9}],
    }));
    assert_eq!(response.grants.len(), 5);
    assert_eq!(response.queues[0].allocated, message!({"memory": 5, "cpuMillis": i64::MAX}));
}

/// The small requests of the model tests barely exercise the node index, so this fills a large,
/// uneven cluster and checks every choice against a scan.
#[test]
fn the_node_index_finds_what_a_scan_finds() {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    let mut random = StdRng::seed_from_u64(1);
    let mut shape = |most: i64| -> Resources {
        ["memory", "cpu"]
            .into_iter()
            .map(|name| (name, (1 << 30) * random.random_range(1..most) + 1))
            .collect()
    };
    let zone = |index: usize| format!("z{}", index % 70);
    let mut nodes: Vec<_> = (0..400)
        .map(|index| Node {
            name: format!("n{index:03}"),
            capacity: Some(shape(100)),
            labels: [("zone".into(), zone(index))].into(),
            ..Default::default()
        })
        .collect();
    let candidates: Vec<_> = (0..3000)
        .map(|index| {
            let requirement = LabelRequirement {
                key: "zone".into(),
                values: vec![zone(index / 2)],
                ..Default::default()
            };
            let node_requirements = Vec::from_iter((index % 2 == 0).then_some(requirement));
            Candidate {
                id: format!("{index:04}"),
                priority_rank: index as i32,
                resources: Some(shape(20)),
                node_requirements,
                ..Default::default()
            }
        })
        .collect();
    let cluster = Some(ClusterSnapshot { nodes: nodes.clone(), ..Default::default() });
    let response = engine()
        .plan(&PlanRequest { cluster, candidates: candidates.clone(), ..Default::default() })
        .unwrap();

    let mut expected = Vec::new();
    for candidate in &candidates {
        let asked = candidate.resources.as_ref().unwrap();
        let free = |node: &Node| {
            node.capacity.as_ref().map(|free| (free.cpu_millis, free.memory_bytes)).unwrap()
        };
        let takes = |node: &&mut Node| {
            free(node).0 >= asked.cpu_millis
                && free(node).1 >= asked.memory_bytes
                && candidate.node_requirements.iter().all(|r| r.values[0] == node.labels["zone"])
        };
        if let Some(node) = nodes.iter_mut().filter(takes).min_by_key(|node| free(node)) {
            node.capacity.as_mut().unwrap().combine(asked.amounts(), |free, asked| free - asked);
            expected.push(format!("{}@{}", candidate.id, node.name));
        }
    }
    assert!(expected.len() > 1000 && expected.len() < 2500);
    assert_eq!(grants(&response), expected);
}
