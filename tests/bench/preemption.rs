//! Full clusters with many takers. Each is timed against the same request without `preemption`, and
//! against a tenth of its own size.

use schedpolicy_api::*;
use schedpolicy_engine::Engine;

use crate::workloads::{GIB, Workload, node_name, resources};
use crate::{header, median, race, time};

/// Each takes the scale. Unless its name says otherwise, 10 is 5,000 nodes, 150,000 containers and 10,000
/// takers.
pub const ROUNDS: [Workload<PlanRequest>; 9] = [
    ("Ten queues take their guarantees back from ten others", reclaim),
    ("The same with reservations, and every taker of another size", |scale| varied(reclaim(scale))),
    ("The same on all four grounds", |scale| on_all_grounds(varied(reclaim(scale)))),
    ("The same as the first, in gangs of 10", |scale| in_gangs(reclaim(scale))),
    ("Priority, with no queues", by_priority),
    ("Priority, in queues at their maximum", at_maximum),
    ("No taker has a ground", |scale| varied(without_guarantees(reclaim(scale)))),
    ("One gang takes half of 5,000 full nodes", one_gang),
    ("Reservations alone, in 10,000 leaves on 20,000 full nodes", many_reservations),
];

pub fn run(rows: &str) {
    header(&[
        "150,000 containers, 10,000 takers",
        "Promised",
        "Reserved",
        "Evicted",
        "ms",
        "Of no preemption",
        "Of a tenth of the size",
    ]);
    let engine = Engine::default();
    for (name, make) in ROUNDS.into_iter().filter(|(name, _)| name.contains(rows)) {
        let request = make(10);
        let tenth = make(1);
        let without = PlanRequest { preemption: None, ..request.clone() };
        let answer = engine.plan(&request).unwrap();
        assert!(answer.pending.iter().all(|pending| !pending.summary.contains("gave up")));
        let promised = answer.reservations.iter().filter(|r| r.promised).count();
        let reserved = answer.reservations.len() - promised;
        let evicted = answer.evictions.len();
        let [mut a, mut b, mut c] =
            [&request, &without, &tenth].map(|request| || time(|| engine.plan(request).unwrap()));
        let [ms, without, tenth] = race(7, [&mut a, &mut b, &mut c]).map(median);
        println!(
            "| {name} | {promised} | {reserved} | {evicted} | {ms:.0} | {:.1} | {:.1} |",
            ms / without,
            ms / tenth
        );
    }
}

/// Each node is full with 30 containers of three sizes, from the first ten of twenty queues.
fn reclaim(scale: usize) -> PlanRequest {
    let nodes = 500 * scale;
    let applications = 100 * scale;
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

/// With reservations, and every request of another size.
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

/// Each member needs a whole node, and their queue is guaranteed half of the cluster.
fn one_gang(scale: usize) -> PlanRequest {
    let mut request = reclaim(scale);
    let cluster = request.cluster.as_mut().unwrap();
    let members = cluster.nodes.len() / 2;
    // Applications and queues are in the same order. The first ten hold the cluster.
    let taker = 10;
    cluster.queues[taker].guaranteed =
        resources([240 * GIB * members as i64, 60_000 * members as i64, 0]);
    for idle in &mut cluster.queues[taker + 1..] {
        idle.guaranteed = None;
    }
    // The holders are guaranteed a twentieth in all, so that even their most urgent work has borrowed
    // more than the gang needs.
    for holder in &mut cluster.queues[..taker] {
        holder.guaranteed = resources([12 * GIB * members as i64 / 5, 600 * members as i64, 0]);
    }
    let member = |index| Candidate {
        id: format!("member-{index:05}"),
        application: cluster.applications[taker].id.clone(),
        resources: resources([240 * GIB, 60_000, 0]),
        gang: "gang".into(),
        ..Default::default()
    };
    request.candidates = (0..members).map(member).collect();
    request
}

/// The leaves are all that the default limit on queues allows, so they have no parents. Each has one
/// application, which holds two nodes and waits for a container of a size of its own.
fn many_reservations(scale: usize) -> PlanRequest {
    let leaves = 1000 * scale;
    let node = |index| Node {
        name: node_name(index),
        capacity: resources([240 * GIB, 60_000, 0]),
        allocated: resources([240 * GIB, 60_000, 0]),
        ..Default::default()
    };
    let queue = |index| Queue { name: format!("queue-{index:05}"), ..Default::default() };
    let application = |index| Application {
        id: format!("app-{index:05}"),
        queue: queue(index).name,
        allocated: resources([480 * GIB, 120_000, 0]),
        ..Default::default()
    };
    let candidate = |index| Candidate {
        id: format!("waiting-{index:05}"),
        application: application(index).id,
        ..Default::default()
    };
    let cluster = ClusterSnapshot {
        nodes: (0..2 * leaves).map(node).collect(),
        queues: (0..leaves).map(queue).collect(),
        applications: (0..leaves).map(application).collect(),
        ..Default::default()
    };
    varied(PlanRequest {
        cluster: Some(cluster),
        candidates: (0..leaves).map(candidate).collect(),
        ..Default::default()
    })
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
