//! Admission trusts the screen's estimate, plus what the engine asks for as it goes. Here that is
//! held against the heap's real peak, for the shapes that cost the most for their size.

#![allow(clippy::unwrap_used)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use peak_alloc::PeakAlloc;
use prost::Message;
use schedpolicy_api::{EvaluateRequest, PlanRequest, RankRequest};
use schedpolicy_engine::{Engine, Error, Method, Supervisor};
use serde_json::{Value, json};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Just past a power of two, where a growing list wastes the most.
const COUNT: usize = 4200;

#[derive(Default)]
struct Ledger(AtomicUsize);

impl Supervisor for Ledger {
    fn is_cancelled(&self) -> bool {
        false
    }

    fn reserve(&self, bytes: usize) -> Result<(), Error> {
        self.0.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn run_both(&self, here: &mut dyn FnMut(), anywhere: &mut (dyn FnMut() + Send)) {
        std::thread::scope(|scope| {
            scope.spawn(anywhere);
            here();
        });
    }
}

/// The peak as a part of what was accounted for.
fn usage(method: Method, request: &[u8]) -> f64 {
    let (engine, ledger) = (Engine::default(), Ledger::default());
    let screened = engine.screen(method, request).unwrap();
    ledger.reserve(screened.memory_bytes()).unwrap();
    let before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    screened.answer(&engine.limits, &ledger, &mut Vec::new()).unwrap();
    (HEAP.peak_usage() - before) as f64 / ledger.0.load(Relaxed) as f64
}

fn each(count: usize, make: impl Fn(usize, String) -> Value) -> Value {
    (0..count).map(|index| make(index, format!("{index:x}"))).collect()
}

fn shapes() -> Vec<(&'static str, Value)> {
    let wide = |count: usize| json!({"memory": 3, "cpu": 3, "extended": (0..count).map(|name| (format!("{name}"), 3)).collect::<Value>()});
    let candidates = |extra: Value| {
        each(COUNT, |_, id| {
            extra
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .chain([("id".into(), id.into())])
                .collect()
        })
    };
    let node = json!([{"name": "n", "rack": "r", "capacity": {"memory": "1Ei", "cpu": "1T"}}]);
    let applications = each(
        COUNT,
        |index, id| json!({"id": id, "queue": format!("{:x}", COUNT / 2 + index / 2), "allocated": wide(index % 3)}),
    );
    let parent =
        |index: usize| if index < 2 { String::new() } else { format!("{:x}", index / 2 - 1) };
    let tree = each(
        COUNT,
        |index, name| json!({"name": name, "parent": parent(index), "guaranteed": wide(2)}),
    );
    let one_each = |size: usize| {
        each(
            COUNT,
            |index, id| json!({"id": id, "application": id, "resources": wide(index % size), "gang": "g"}),
        )
    };
    let full_nodes = each(COUNT, |_, name| json!({"name": name, "capacity": wide(9)}));
    let running = |terminating: bool| {
        each(
            COUNT,
            |_, id| json!({"request": {"id": id, "resources": wide(9)}, "node": id, "terminating": terminating}),
        )
    };
    let takers = json!([{"id": "c", "count": COUNT, "priority": 1, "resources": wide(9)}]);
    vec![
        ("bare candidates", json!({"candidates": candidates(json!({}))})),
        ("one extended", json!({"candidates": candidates(json!({"resources": {"gpu": 1}}))})),
        (
            "many extended",
            json!({"cluster": {"totals": {"capacity": wide(17)}}, "candidates": candidates(json!({"resources": wide(17)}))}),
        ),
        ("rejected", json!({"candidates": candidates(json!({"node": "x"}))})),
        (
            "constraints",
            json!({"candidates": each(COUNT, |_, id| json!({"id": id, "tolerations": [{}], "nodeRequirements": [{"key": id, "values": [""]}]}))}),
        ),
        (
            "locality",
            json!({"cluster": {"nodes": node}, "candidates": candidates(json!({"locality": {"nodes": ["n"]}}))}),
        ),
        (
            "counts",
            json!({"cluster": {"nodes": node}, "candidates": [{"id": "c", "count": 8 * COUNT, "gang": "g"}]}),
        ),
        (
            "containers",
            json!({"cluster": {"nodes": node, "containers": each(COUNT, |_, id| json!({"request": {"id": id}, "node": "n"}))}}),
        ),
        (
            "terminating",
            json!({"cluster": {"nodes": full_nodes, "containers": running(true)}, "candidates": takers}),
        ),
        (
            "victims",
            json!({"cluster": {"nodes": full_nodes, "containers": running(false)}, "candidates": takers}),
        ),
        (
            "devices",
            json!({
                "cluster": {"nodes": each(COUNT, |index, name| json!({"name": name, "capacity": {"memory": COUNT + index, "gpu": 640}, "deviceCount": if index % 2 == 0 { 64 } else { 1 }}))},
                "candidates": each(40, |index, id| json!({"id": id, "resources": {"memory": index, "gpu": 5 + index % 2 * 635}, "count": 20})),
                "policy": {"deviceResource": "gpu"},
            }),
        ),
        (
            "bare nodes",
            json!({"cluster": {"nodes": each(COUNT, |_, name| json!({"name": name, "rack": format!("r{name}")}))}}),
        ),
        (
            "rich nodes",
            json!({"cluster": {"nodes": each(COUNT, |_, name| json!({"name": name, "capacity": wide(3), "labels": {"k": ""}, "taints": [{"key": "k"}]}))}}),
        ),
        (
            "applications",
            json!({"cluster": {"applications": each(COUNT, |_, id| json!({"id": id, "blacklist": {}}))}, "candidates": one_each(1)}),
        ),
        (
            "blacklist",
            json!({"cluster": {"applications": [{"id": "a", "blacklist": {"updates": each(COUNT, |_, name| json!({"additions": [name]}))}}]}}),
        ),
        (
            "bare queues",
            json!({"cluster": {"queues": each(COUNT, |_, name| json!({"name": name}))}}),
        ),
        (
            "deep queues",
            json!({"cluster": {"totals": {"capacity": wide(9)}, "queues": tree, "applications": applications}, "candidates": one_each(9)}),
        ),
    ]
}

#[test]
fn no_call_takes_more_memory_than_was_accounted_for() {
    let mut usages = Vec::new();
    for (shape, json) in shapes() {
        let request: EvaluateRequest = serde_json::from_value(json.clone()).unwrap();
        let explained = EvaluateRequest { explain: true, ..request.clone() }.encode_to_vec();
        let held = PlanRequest {
            hold_the_line: true,
            preemption: Some(Default::default()),
            ..serde_json::from_value(json).unwrap()
        }
        .encode_to_vec();
        usages.push((
            shape,
            [
                usage(Method::Evaluate, &request.encode_to_vec()),
                usage(Method::Evaluate, &explained),
                usage(Method::Plan, &held),
            ],
        ));
    }
    let rank = |weights| {
        let (memory_bytes, cpu_millis) = ((0..8 * COUNT as i64).collect(), vec![100; 8 * COUNT]);
        let capacity = Some([("memory", 1 << 40), ("cpu", 100)].into_iter().collect());
        usage(
            Method::Rank,
            &RankRequest { capacity, memory_bytes, cpu_millis, weights, ..Default::default() }
                .encode_to_vec(),
        )
    };
    usages.push(("rows", [vec![], vec![0; 8 * COUNT], vec![2; 8 * COUNT]].map(rank)));
    let table: String =
        usages.iter().map(|(shape, usage)| format!("{shape}: {usage:.2?}\n")).collect();
    println!("{table}");
    assert!(usages.iter().flat_map(|(_, usage)| usage).all(|&usage| usage <= 1.0), "{table}");
}
