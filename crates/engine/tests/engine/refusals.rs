//! Bad requests, limits, cancellation, and bytes that are no request at all.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use prost::Message;
use rand::RngExt;
use schedpolicy_api::*;
use schedpolicy_engine::{Engine, Error, Limit, Limits, Method, Supervisor};
use serde_json::{Value, json};

use crate::generate::{Generator, seeds};
use crate::{engine, message};

fn invalid_field<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::Invalid { field, .. }) => field,
        other => panic!("not invalid: {other:?}"),
    }
}

#[test]
fn a_bad_request_names_its_field_whether_encoded_or_not() {
    let cluster = |cluster: Value| json!({"cluster": cluster});
    let candidate = |mut candidate: Value| {
        candidate["id"] = "c".into();
        json!({"candidates": [candidate]})
    };
    let largest = json!({"memoryBytes": i64::MAX});
    let tree = json!([{"name": "p"}, {"name": "q", "parent": "p"}]);
    for (request, field) in [
        (cluster(json!({"nodes": [{}]})), "cluster.nodes[0].name"),
        (
            cluster(json!({"nodes": [{"name": "b"}, {"name": "a"}, {"name": "b"}]})),
            "cluster.nodes[2].name",
        ),
        (
            cluster(json!({"nodes": [{"name": "n", "taints": [{}]}]})),
            "cluster.nodes[0].taints[0].key",
        ),
        (
            cluster(json!({"nodes": [{"name": "n", "allocated": {"extended": {"gpu": -1}}}]})),
            "cluster.nodes[0].allocated.extended[\"gpu\"]",
        ),
        (cluster(json!({"nodes": [{"name": "n"}], "totals": {}})), "cluster.totals.node_count"),
        (cluster(json!({"excluded": ["n", "*"]})), "cluster.excluded[1]"),
        (
            cluster(json!({"applications": [{"id": "a"}, {"id": "a"}]})),
            "cluster.applications[1].id",
        ),
        (
            cluster(
                json!({"applications": [{"id": "a", "allocated": largest}, {"id": "b", "allocated": largest}]}),
            ),
            "cluster.applications[1].allocated",
        ),
        (
            cluster(json!({"applications": [{"id": "a", "queue": "q"}]})),
            "cluster.applications[0].queue",
        ),
        (
            cluster(json!({"applications": [{"id": "a", "blacklist": {"current": [""]}}]})),
            "cluster.applications[0].blacklist.current[0]",
        ),
        (
            cluster(
                json!({"now": "2026-01-01T00:00:00Z", "applications": [{"id": "a", "blacklist": {"failures": [{"node": "n"}]}}]}),
            ),
            "cluster.applications[0].blacklist.failures[0].at",
        ),
        (
            cluster(json!({"queues": tree, "applications": [{"id": "a", "queue": "p"}]})),
            "cluster.applications[0].queue",
        ),
        (
            cluster(json!({"queues": tree, "applications": [{"id": "a"}]})),
            "cluster.applications[0].queue",
        ),
        (cluster(json!({"queues": [{"name": "q", "parent": "p"}]})), "cluster.queues[0].parent"),
        (cluster(json!({"queues": [{"name": "q", "parent": "q"}]})), "cluster.queues[0].parent"),
        (
            cluster(json!({"queues": [{"name": "q", "masterLimitPercent": 101}]})),
            "cluster.queues[0].master_limit_percent",
        ),
        (
            cluster(json!({"queues": [{"name": "q", "maximum": {"cpuMillis": -1}}]})),
            "cluster.queues[0].maximum.cpu_millis",
        ),
        (
            cluster(
                json!({"queues": [{"name": "p", "masterLimitPercent": 1}, {"name": "q", "parent": "p"}]}),
            ),
            "cluster.queues[0].master_limit_percent",
        ),
        (
            cluster(
                json!({"queues": [{"name": "q", "masterLimitPercent": 1, "masterMaximum": {}}]}),
            ),
            "cluster.queues[0].master_maximum",
        ),
        (
            cluster(json!({"queues": [{"name": "q", "userLimits": [{}, {"user": "a"}, {}]}]})),
            "cluster.queues[0].user_limits[2].user",
        ),
        (
            cluster(
                json!({"queues": [{"name": "q", "userLimits": [{"maximum": {"cpuMillis": -1}}]}]}),
            ),
            "cluster.queues[0].user_limits[0].maximum.cpu_millis",
        ),
        (
            cluster(
                json!({"queues": [{"name": "p", "userLimits": [{}]}, {"name": "q", "parent": "p"}]}),
            ),
            "cluster.queues[0].user_limits",
        ),
        (
            json!({"cluster": {"queues": tree}, "candidates": [{"id": "c"}]}),
            "candidates[0].application",
        ),
        (json!({"candidates": [{}]}), "candidates[0].id"),
        (json!({"candidates": [{"id": "b"}, {"id": "a"}, {"id": "b"}]}), "candidates[2].id"),
        (candidate(json!({"count": 0})), "candidates[0].count"),
        (
            candidate(json!({"resources": {"extended": {"vcores": 1}}})),
            "candidates[0].resources.extended[\"vcores\"]",
        ),
        (
            candidate(
                json!({"nodeRequirements": [{"key": "k", "operator": "OPERATOR_EXISTS", "values": ["v"]}]}),
            ),
            "candidates[0].node_requirements[0].values",
        ),
        (json!({"policy": {"failures": {"maxFailures": 0}}}), "policy.failures.max_failures"),
        (
            json!({"policy": {"failures": {"ignoreAtPercent": 101}}}),
            "policy.failures.ignore_at_percent",
        ),
        (json!({"policy": {"unsharedResources": ["cpu"]}}), "policy.unshared_resources[0]"),
    ] {
        let evaluate: EvaluateRequest = message!(request);
        assert_eq!(invalid_field(engine().evaluate(&evaluate)), field);
        assert_eq!(invalid_field(engine().plan(&message!(request))), field);
        assert_eq!(
            engine().answer(Method::Evaluate, &evaluate.encode_to_vec()).err(),
            engine().evaluate(&evaluate).err()
        );
    }
}

#[test]
fn unknown_enum_values_and_impossible_times_are_invalid() {
    assert_eq!(
        invalid_field(engine().evaluate(&EvaluateRequest { calculator: 7, ..Default::default() })),
        "calculator"
    );
    assert_eq!(
        invalid_field(engine().plan(&PlanRequest { placement: -1, ..Default::default() })),
        "placement"
    );
    let with = |cluster| {
        invalid_field(
            engine().evaluate(&EvaluateRequest { cluster: Some(cluster), ..Default::default() }),
        )
    };
    let nodes = vec![Node { name: "n".into(), state: 9, ..Default::default() }];
    assert_eq!(with(ClusterSnapshot { nodes, ..Default::default() }), "cluster.nodes[0].state");
    assert_eq!(
        with(ClusterSnapshot {
            now: Some(Timestamp { seconds: i64::MIN, nanos: 0 }),
            ..Default::default()
        }),
        "cluster.now"
    );
}

#[test]
fn bad_columns_are_named() {
    for (request, field) in [
        (json!({"memoryBytes": [1, 2], "cpuMillis": [1]}), "cpu_millis"),
        (json!({"cpuMillis": [1], "weights": [1, 2]}), "weights"),
        (json!({"memoryBytes": [1, -2]}), "memory_bytes[1]"),
        (json!({"extended": [{"name": "gpu", "amounts": [-1]}]}), "extended[0].amounts[0]"),
        (json!({"extended": [{"name": "gpu"}, {"name": "gpu"}]}), "extended[1].name"),
        (json!({"extended": [{"name": "memory"}]}), "extended[0].name"),
        (json!({"extended": [{}]}), "extended[0].name"),
    ] {
        assert_eq!(invalid_field(engine().rank(&message!(request))), field);
    }
}

/// A length-delimited field.
fn field(number: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(payload.len(), &mut bytes).unwrap();
    [&bytes, payload].concat()
}

#[test]
fn unknown_fields_are_refused_at_any_depth() {
    let unknown = field(15, b"new");
    assert_eq!(invalid_field(engine().answer(Method::Rank, &unknown)), "");
    let candidate = [field(1, b"c"), field(6, &unknown)].concat();
    let request = [field(2, &field(1, b"first")), field(2, &candidate)].concat();
    assert_eq!(invalid_field(engine().answer(Method::Plan, &request)), "candidates[1].locality");
}

#[test]
fn each_limit_admits_its_maximum_and_refuses_one_more() {
    fn each(count: usize, make: impl Fn(String) -> Value) -> Vec<Value> {
        (0..count).map(|index| make(format!("x{index}"))).collect()
    }
    fn named_resources(count: usize) -> Value {
        each(count, |id| json!({"id": id, "application": "a", "resources": {"extended": {&id: 1}}}))
            .into()
    }
    fn with_queue(candidates: Value) -> Value {
        json!({"cluster": {"queues": [{"name": "q"}], "applications": [{"id": "a", "queue": "q"}]}, "candidates": candidates})
    }
    type Case = (Limit, fn(&mut Limits) -> &mut usize, fn(usize) -> Value);
    let cases: [Case; 13] = [
        (
            Limit::RunningContainers,
            |l| &mut l.max_running_containers,
            |n| json!({"cluster": {"totals": {}, "containers": each(n, |id| json!({"request": {"id": id}}))}}),
        ),
        (
            Limit::Nodes,
            |l| &mut l.max_nodes,
            |n| json!({"cluster": {"nodes": each(n, |name| json!({"name": name}))}}),
        ),
        (
            Limit::Applications,
            |l| &mut l.max_applications,
            |n| json!({"cluster": {"applications": each(n, |id| json!({"id": id}))}}),
        ),
        (
            Limit::Queues,
            |l| &mut l.max_queues,
            |n| json!({"cluster": {"queues": each(n, |name| json!({"name": name}))}}),
        ),
        (
            Limit::Candidates,
            |l| &mut l.max_candidates,
            |n| json!({"candidates": each(n, |id| json!({"id": id}))}),
        ),
        (Limit::ResourceNames, |l| &mut l.max_resource_names, |n| with_queue(named_resources(n))),
        (
            Limit::QueueDepth,
            |l| &mut l.max_queue_depth,
            |n| json!({"cluster": {"queues": (1..=n).map(|depth| json!({"name": "q".repeat(depth), "parent": "q".repeat(depth - 1)})).collect::<Vec<_>>()}}),
        ),
        (
            Limit::ListEntries,
            |l| &mut l.max_list_entries,
            |n| json!({"cluster": {"excluded": each(n, Value::from)}}),
        ),
        (
            Limit::Constraints,
            |l| &mut l.max_constraints,
            |n| json!({"candidates": [{"id": "c", "tolerations": each(n, |_| json!({}))}]}),
        ),
        (
            Limit::TotalEntries,
            |l| &mut l.max_total_entries,
            |n| json!({"candidates": each(n, |id| json!({"id": id, "tolerations": [{}]}))}),
        ),
        (
            Limit::TotalEntries,
            |l| &mut l.max_total_entries,
            |n| json!({"cluster": {"excluded": ["a", "b"]}, "candidates": each(n - 2, |id| json!({"id": id, "tolerations": [{}]}))}),
        ),
        (
            Limit::StringBytes,
            |l| &mut l.max_string_bytes,
            |n| json!({"candidates": [{"id": "c".repeat(n)}]}),
        ),
        (
            Limit::Containers,
            |l| &mut l.max_containers,
            |n| json!({"candidates": [{"id": "c", "count": n}]}),
        ),
    ];
    for (expected, setting, request) in cases {
        let mut engine = Engine::default();
        *setting(&mut engine.limits) = 5;
        let answer = |size| {
            engine.answer(Method::Plan, &PlanRequest::encode_to_vec(&message!(request(size))))
        };
        assert_eq!(answer(5).err(), None, "{expected:?}");
        assert!(
            matches!(answer(6), Err(Error::OverLimit { limit, maximum: 5, .. }) if limit == expected),
            "{expected:?}"
        );
    }
}

#[test]
fn rows_and_pieces_of_one_message_count_towards_the_limits() {
    let mut engine = Engine::default();
    (engine.limits.max_nodes, engine.limits.max_candidates) = (2, 2);
    let piece = field(1, &field(1, &field(1, b"n")));
    assert!(matches!(
        engine.screen(Method::Evaluate, piece.repeat(3)),
        Err(Error::OverLimit { limit: Limit::Nodes, .. })
    ));
    let rows = |count| {
        RankRequest { cpu_millis: vec![1 << 40; count], ..Default::default() }.encode_to_vec()
    };
    assert!(engine.screen(Method::Rank, rows(2)).is_ok());
    assert!(matches!(
        engine.screen(Method::Rank, rows(3)),
        Err(Error::OverLimit { limit: Limit::Candidates, .. })
    ));
}

#[test]
fn only_a_request_whose_size_bounds_its_work_is_quick() {
    let is_quick = |method, request: EvaluateRequest| {
        engine().screen(method, request.encode_to_vec()).unwrap().is_quick()
    };
    let candidates = |count: usize| message!({"candidates": (0..count).map(|id| json!({"id": id.to_string()})).collect::<Value>()});
    assert!(is_quick(Method::Evaluate, candidates(20)));
    assert!(
        !is_quick(Method::Evaluate, candidates(1000)) && !is_quick(Method::Plan, candidates(1))
    );
    assert!(!is_quick(Method::Evaluate, message!({"cluster": {"queues": [{"name": "q"}]}})));
}

#[test]
fn a_small_request_cannot_ask_for_a_huge_answer() {
    let request = message!({"cluster": {"nodes": [{"name": "n".repeat(1000)}]}, "candidates": [{"id": "c", "count": 200_000}]});
    assert!(matches!(
        engine().plan(&request),
        Err(Error::OverLimit { limit: Limit::ResponseBytes, .. })
    ));
}

/// Cancels after being asked so many times, and grants so much memory.
struct Rationing {
    patience: AtomicUsize,
    memory: usize,
}

impl Supervisor for Rationing {
    fn is_cancelled(&self) -> bool {
        self.patience.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    fn reserve(&self, bytes: usize) -> Result<(), Error> {
        if bytes <= self.memory { Ok(()) } else { Err(Error::NoMemory) }
    }
}

#[test]
fn the_supervisor_can_stop_a_plan_inside_its_loop() {
    let request: PlanRequest =
        message!({"cluster": {"totals": {}}, "candidates": [{"id": "c", "count": 50_000}]});
    let answer = |patience: usize, memory| {
        let screened = engine().screen(Method::Plan, request.encode_to_vec()).unwrap();
        screened
            .answer(
                &Limits::default(),
                &Rationing { patience: patience.into(), memory },
                &mut Vec::new(),
            )
            .err()
    };
    assert_eq!(answer(usize::MAX, usize::MAX), None);
    assert_eq!(answer(1000, usize::MAX), Some(Error::Cancelled));
    assert_eq!(answer(usize::MAX, 0), Some(Error::NoMemory));
}

/// One flipped bit keeps most of a request valid, so the damage reaches deep into the engine.
/// `tests/fuzz/run` starts from the same requests.
#[test]
fn damaged_requests_are_answered_or_refused() {
    let (mut answered, mut refused) = (0, 0);
    for seed in seeds(6000) {
        let mut generator = Generator::new(seed);
        let (method, mut bytes) = match seed % 3 {
            0 => (
                Method::Evaluate,
                EvaluateRequest { explain: true, ..generator.evaluate() }.encode_to_vec(),
            ),
            1 => (Method::Rank, generator.rank(40).encode_to_vec()),
            _ => (Method::Plan, generator.plan().encode_to_vec()),
        };
        if let Some(corpus) = std::env::var_os("SCHEDPOLICY_FUZZ_CORPUS").filter(|_| seed < 600) {
            std::fs::write(
                std::path::Path::new(&corpus).join(seed.to_string()),
                [&[method as u8], &bytes[..]].concat(),
            )
            .unwrap();
        }
        let position = generator.random.random_range(0..bytes.len());
        bytes[position] ^= 1 << generator.random.random_range(0..8);
        match engine().answer(method, &bytes) {
            Ok(_) => answered += 1,
            Err(Error::Invalid { .. } | Error::OverLimit { .. }) => refused += 1,
            Err(other) => panic!("seed {seed}: {other}"),
        }
    }
    assert!(answered > 1000 && refused > 1000, "{answered} answered, {refused} refused");
}
