//! Full clusters with many takers. Each is timed against the same request without `preemption`, and
//! against a tenth of its own size.

use schedpolicy_api::*;
use schedpolicy_engine::Engine;

use crate::workloads::{GIB, Workload, node_name, resources};
use crate::{header, median, race, time};

/// Each takes the scale: 10 is 5,000 nodes, 150,000 containers and 10,000 takers.
const ROUNDS: [Workload<PlanRequest>; 7] = [
    ("Ten queues take their guarantees back from ten others", reclaim),
    ("The same with reservations, and every taker of another size", |scale| varied(reclaim(scale))),
    ("The same on all four grounds", |scale| on_all_grounds(varied(reclaim(scale)))),
    ("The same as the first, in gangs of 10", |scale| in_gangs(reclaim(scale))),
    ("Priority, with no queues", by_priority),
    ("Priority, in queues at their maximum", at_maximum),
    ("No taker has a ground", |scale| varied(without_guarantees(reclaim(scale)))),
];

pub fn run(rows: &str) {
    header(&[
        "150,000 containers, 10,000 takers",
        "Promised",
        "Evicted",
        "ms",
        "Of no preemption",
        "Of a tenth of the size",
    ]);
    let engine = Engine::default();
    for (name, make) in ROUNDS.into_iter().filter(|(name, _)| name.contains(rows)) {
        let (request, tenth) = (make(10), make(1));
        let without = PlanRequest { preemption: None, ..request.clone() };
        let answer = engine.plan(&request).unwrap();
        assert!(answer.pending.iter().all(|pending| !pending.summary.contains("gave up")));
        let (promised, evicted) =
            (answer.reservations.iter().filter(|r| r.promised).count(), answer.evictions.len());
        let [mut a, mut b, mut c] =
            [&request, &without, &tenth].map(|request| || time(|| engine.plan(request).unwrap()));
        let [ms, without, tenth] = race(7, [&mut a, &mut b, &mut c]).map(median);
        println!(
            "| {name} | {promised} | {evicted} | {ms:.0} | {:.1} | {:.1} |",
            ms / without,
            ms / tenth
        );
    }
}

/// Each node is full with 30 containers of three sizes, from the first ten of twenty queues.
fn reclaim(scale: usize) -> PlanRequest {
    let (nodes, applications) = (500 * scale, 100 * scale);
    let node = |index| Node {
        name: node_name(index),
        capacity: resources([240 * GIB, 60_000, 0]),
        ..Default::default()
    };
    let queue = |index| Queue {
        name: format!("queue-{index:02}"),
        guaranteed: resources([12 * GIB * nodes as i64, 3000 * nodes as i64, 0]),
        ..Default::default()
    };
    let application = |index| Application {
        id: format!("app-{index:05}"),
        queue: queue(index % 20).name,
        ..Default::default()
    };
    let pod = |kind: &str, index: usize, half: usize| Candidate {
        id: format!("{kind}-{:07}", index * 7919 % 1_000_003),
        application: format!(
            "app-{:05}",
            (index * 31 / 7 % applications) / 20 * 20 + 10 * half + index / 3 % 10
        ),
        resources: resources([4 * GIB * (1 + index as i64 % 3), 1000 * (1 + index as i64 % 3), 0]),
        ..Default::default()
    };
    let container = |index: usize| Container {
        request: Some(Candidate {
            priority: Some((index * 13 % 97 % 3) as i32),
            ..pod("running", index, 0)
        }),
        node: node_name(index / 30),
        started_at: Some(Timestamp { seconds: (index * 104_729 % 86_400) as i64, nanos: 0 }),
        ..Default::default()
    };
    let cluster = ClusterSnapshot {
        nodes: (0..nodes).map(node).collect(),
        queues: (0..20).map(queue).collect(),
        applications: (0..applications).map(application).collect(),
        containers: (0..30 * nodes).map(container).collect(),
        ..Default::default()
    };
    PlanRequest {
        cluster: Some(cluster),
        candidates: (0..2 * nodes).map(|index| pod("waiting", index, 1)).collect(),
        preemption: Some(Preemption::default()),
        ..Default::default()
    }
}

fn varied(mut request: PlanRequest) -> PlanRequest {
    for (index, taker) in (0..).zip(&mut request.candidates) {
        taker.resources =
            resources([GIB + index * 7919 % 23_000 * (GIB >> 10), 500 + index * 31 % 5500, 0]);
    }
    PlanRequest { hold_the_line: true, ..request }
}

fn on_all_grounds(request: PlanRequest) -> PlanRequest {
    PlanRequest {
        preemption: Some(Preemption { grounds: vec![1, 2, 3, 4], min_runtime: None }),
        ..request
    }
}

fn in_gangs(mut request: PlanRequest) -> PlanRequest {
    for (index, gang) in request.candidates.chunks_mut(10).enumerate() {
        let first = Candidate { gang: format!("gang-{index}"), ..gang[0].clone() };
        gang.iter_mut()
            .for_each(|member| *member = Candidate { id: member.id.clone(), ..first.clone() });
    }
    request
}

fn without_guarantees(mut request: PlanRequest) -> PlanRequest {
    request.cluster.as_mut().unwrap().queues.iter_mut().for_each(|queue| queue.guaranteed = None);
    request
}

fn by_priority(scale: usize) -> PlanRequest {
    let mut request = reclaim(scale);
    let cluster = request.cluster.as_mut().unwrap();
    cluster.queues.clear();
    cluster.applications.iter_mut().for_each(|application| application.queue.clear());
    (0..)
        .zip(&mut request.candidates)
        .for_each(|(index, taker)| taker.priority = Some(1 + index % 4));
    request
}

fn at_maximum(scale: usize) -> PlanRequest {
    let mut request = without_guarantees(reclaim(scale));
    let cluster = request.cluster.as_mut().unwrap();
    for queue in &mut cluster.queues {
        queue.maximum = Some(ResourceCaps {
            cpu_millis: Some(6000 * cluster.nodes.len() as i64),
            ..Default::default()
        });
    }
    for (index, application) in cluster.applications.iter_mut().enumerate() {
        application.queue = format!("queue-{:02}", index % 10);
    }
    (0..)
        .zip(&mut request.candidates)
        .for_each(|(index, taker)| taker.priority = Some(1 + index % 4));
    request
}
