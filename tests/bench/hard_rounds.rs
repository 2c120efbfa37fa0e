//! Rounds that defeat a simple search. Each is timed against a plain round with as many nodes and
//! containers, and against a tenth of its own size.

use schedpolicy_api::*;
use schedpolicy_engine::Engine;

use crate::workloads::{self, GIB, Workload, node_name, resources};
use crate::{header, median, race, time};

/// Each takes the scale: 10 is 5,000 nodes.
pub const ROUNDS: [Workload<PlanRequest>; 14] = [
    ("35,000 pods in 200 pools, half of them full", |scale| pools(scale, 3500, 20 * scale, true)),
    ("The same in 70 pools, spread", |scale| spread(pools(scale, 3500, 70, true))),
    ("50,000 pods in 10 pools, with 50 idle tolerations", idle_tolerations),
    ("30,000 pods that each select a hostname", |scale| hostnames(scale, false)),
    ("30,000 pods that each avoid a hostname", |scale| hostnames(scale, true)),
    ("10,000 tasks, half held back by larger ones", |scale| held_back(scale, 1)),
    ("The same in 100 applications", |scale| held_back(scale, 10 * scale)),
    ("50,000 tasks that prefer one of three zones, spread", zones),
    ("3,000 leaves under two parents, 50,000 containers", |scale| leaves(scale, 300, 5000)),
    ("1,000 leaves, 145,000 containers", |scale| leaves(scale, 100, 14_500)),
    ("3,000 leaves with guarantees, 50,000 containers", guaranteed_leaves),
    ("100,000 pods of nine shapes, every node out of something", |scale| exhausted(scale, 9)),
    ("The same with 100,000 shapes", |scale| exhausted(scale, 10_000 * scale)),
    ("500 gangs of 100, half of which do not fit", gangs),
];

pub fn run(rows: &str) {
    header(&["On 5,000 nodes", "Granted", "ms", "Of a plain round", "Of a tenth of the size"]);
    let engine = Engine::default();
    for (name, make) in ROUNDS.into_iter().filter(|(name, _)| name.contains(rows)) {
        let (request, tenth) = (make(10), make(1));
        let containers: usize =
            request.candidates.iter().map(|c| c.count.unwrap_or(1) as usize).sum();
        let plain = pods(10, containers / 10);
        let granted = engine.plan(&request).unwrap().grants.len();
        let [mut a, mut b, mut c] =
            [&request, &plain, &tenth].map(|request| || time(|| engine.plan(request).unwrap()));
        let [ms, plain, tenth] = race(7, [&mut a, &mut b, &mut c]).map(median);
        println!("| {name} | {granted} | {ms:.0} | {:.1} | {:.1} |", ms / plain, ms / tenth);
    }
}

/// The plain round: pods of nine shapes in 100 applications with no queues, all of which fit.
fn pods(scale: usize, count: usize) -> PlanRequest {
    let node = |index| Node {
        name: node_name(index),
        rack: format!("rack-{:04}", index / 40),
        capacity: resources([256 * GIB, 64_000, 0]),
        labels: [("hostname".into(), node_name(index)), ("os".into(), "linux".into())].into(),
        ..Default::default()
    };
    let application = |index| Application { id: format!("app-{index:05}"), ..Default::default() };
    let pod = |index: usize| Candidate {
        id: format!("pod-{index:07}"),
        application: format!("app-{:05}", index % (10 * scale)),
        resources: resources([GIB << (index % 3), 500 << (index / 3 % 3), 0]),
        ..Default::default()
    };
    let cluster = ClusterSnapshot {
        nodes: (0..500 * scale).map(node).collect(),
        applications: (0..10 * scale).map(application).collect(),
        ..Default::default()
    };
    let candidates = (0..count * scale).map(pod).collect();
    PlanRequest { cluster: Some(cluster), candidates, ..Default::default() }
}

fn nodes(request: &mut PlanRequest) -> impl Iterator<Item = (usize, &mut Node)> {
    request.cluster.as_mut().unwrap().nodes.iter_mut().enumerate()
}

fn spread(request: PlanRequest) -> PlanRequest {
    PlanRequest { placement: Placement::Spread.into(), ..request }
}

fn selector(key: &str, value: String) -> LabelRequirement {
    LabelRequirement { key: key.into(), values: vec![value], ..Default::default() }
}

fn pools(scale: usize, count: usize, pools: usize, half_full: bool) -> PlanRequest {
    let mut request = pods(scale, count);
    for (index, node) in nodes(&mut request) {
        node.labels.insert("pool".into(), format!("pool-{}", index % pools));
        node.allocated =
            node.capacity.clone().filter(|_| half_full && (index % pools).is_multiple_of(2));
    }
    for (index, pod) in request.candidates.iter_mut().enumerate() {
        pod.node_requirements = vec![selector("pool", format!("pool-{}", index / 7 % pools))];
    }
    request
}

fn idle_tolerations(scale: usize) -> PlanRequest {
    let mut request = pools(scale, 5000, 10, false);
    for (_, node) in nodes(&mut request).take(3) {
        node.taints.push(Taint { key: "control-plane".into(), ..Default::default() });
    }
    for (index, pod) in request.candidates.iter_mut().enumerate() {
        pod.tolerations
            .push(Toleration { key: format!("team-{}", index / 70 % 50), ..Default::default() });
    }
    request
}

fn hostnames(scale: usize, avoids: bool) -> PlanRequest {
    let mut request = pods(scale, 3000);
    for (index, pod) in request.candidates.iter_mut().enumerate() {
        let mut hostname = selector("hostname", node_name(7 * index % (500 * scale)));
        hostname.operator = if avoids { label_requirement::Operator::NotIn.into() } else { 0 };
        pod.node_requirements = vec![selector("os", "linux".into()), hostname];
    }
    request
}

/// The replicas of the large tasks' data are on full nodes, and one node in five has room only for
/// a small task.
fn held_back(scale: usize, applications: usize) -> PlanRequest {
    let mut request = pods(scale, 1000);
    request.policy = Some(Policy { node_locality_delay: 40, ..Default::default() });
    for (index, node) in nodes(&mut request) {
        let free = [0, 3, 100, 100, 100][index % 5];
        node.allocated = resources([(256 - free) * GIB, 0, 0]);
    }
    for (index, task) in request.candidates.iter_mut().enumerate() {
        let is_large = index % 2 == 0;
        let replicas =
            [0, 1, 2].map(|replica| node_name(5 * ((index + 37 * replica) % (100 * scale))));
        task.application = format!("app-{:05}", index / 2 % applications);
        task.resources = resources([if is_large { 4 * GIB } else { 2 * GIB }, 1000, 0]);
        task.priority_rank = (!is_large).into();
        task.locality = is_large.then(|| Locality { nodes: replicas.into(), ..Default::default() });
    }
    request
}

fn zones(scale: usize) -> PlanRequest {
    let mut request = pods(scale, 5000);
    nodes(&mut request)
        .for_each(|(index, node)| node.rack = format!("zone-{}", index * 3 / (500 * scale)));
    for (index, task) in request.candidates.iter_mut().enumerate() {
        let racks = vec![format!("zone-{}", [0, 1, 2, 2, 2][index / 7 % 5])];
        task.locality = Some(Locality { racks, ..Default::default() });
    }
    spread(request)
}

fn leaves(scale: usize, leaves: usize, containers: usize) -> PlanRequest {
    let mut request = pods(scale, containers);
    let cluster = request.cluster.as_mut().unwrap();
    let application = |index| Application { id: format!("app-{index:05}"), ..Default::default() };
    cluster.applications = (0..leaves * scale).map(application).collect();
    workloads::add_queues(cluster, 2, leaves * scale / 2);
    for (index, pod) in request.candidates.iter_mut().enumerate() {
        pod.application = format!("app-{:05}", index % (leaves * scale));
    }
    request
}

fn guaranteed_leaves(scale: usize) -> PlanRequest {
    let mut request = leaves(scale, 300, 5000);
    for (index, queue) in request.cluster.as_mut().unwrap().queues.iter_mut().enumerate().skip(2) {
        queue.guaranteed = resources([0, 1000 * (1 + index as i64 % 23), 0]);
        queue.priority = index as i32 % 2;
    }
    request
}

fn exhausted(scale: usize, shapes: usize) -> PlanRequest {
    let mut request = pods(scale, 10_000);
    request.policy = Some(Policy { unshared_resources: vec!["pods".into()], ..Default::default() });
    for (index, node) in nodes(&mut request) {
        node.capacity.as_mut().unwrap().extended.insert("pods".into(), 110);
        let jitter = index as i64 % 97;
        let mut used = [("memory", (20 + jitter) * GIB), ("cpu", 300 * jitter), ("pods", 30)];
        used[index % 3].1 = [256 * GIB - jitter, 64_000 - jitter, 110][index % 3];
        node.allocated = Some(used.into_iter().collect());
    }
    for (index, pod) in request.candidates.iter_mut().enumerate() {
        let asked = pod.resources.as_mut().unwrap();
        asked.extended.insert("pods".into(), 1);
        asked.memory_bytes += (index % shapes / 9) as i64;
    }
    request
}

/// A leader and 99 workers each, as Kubernetes has them: one candidate for each pod.
fn gangs(scale: usize) -> PlanRequest {
    let mut request = pods(scale, 5000);
    for (index, pod) in request.candidates.iter_mut().enumerate() {
        let cpu = if index % 100 == 0 { 20_000 } else { 12_000 };
        pod.application = format!("app-{:05}", index / 100 % (10 * scale));
        (pod.gang, pod.resources) = (format!("gang-{}", index / 100), resources([8 * GIB, cpu, 0]));
    }
    request
}
