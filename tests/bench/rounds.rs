//! The engine alone, on one core, at a usual size and at ten times that.

use schedpolicy_api::*;
use schedpolicy_engine::Engine;

use crate::workloads::Workload;
use crate::{header, median, race, time, workloads};

/// Each takes the scale: 1 is 100,000 containers on 5,000 nodes.
pub const PLANS: [Workload<PlanRequest>; 7] = [
    ("100 containers to a shape", |scale| plain(scale, 100, 1)),
    ("All shapes differ", |scale| plain(scale, 1, 1)),
    ("All shapes differ, spread", |scale| spread(plain(scale, 1, 1))),
    ("All shapes differ, the cluster fills", |scale| plain(scale, 1, 3)),
    ("All shapes differ, the cluster fills, spread", |scale| spread(plain(scale, 1, 3))),
    ("10 to a shape, two ranks, each waiting for three named nodes", |scale| {
        wait_for_locality(plain(scale, 10, 1))
    }),
    ("Gangs of 20, in two shapes", |scale| in_gangs(plain(scale, 10, 1))),
];

fn plain(scale: usize, count: usize, size: i64) -> PlanRequest {
    workloads::plan(5000 * scale, 100_000 * scale, count, size)
}

fn spread(request: PlanRequest) -> PlanRequest {
    PlanRequest { placement: Placement::Spread.into(), ..request }
}

fn in_gangs(mut request: PlanRequest) -> PlanRequest {
    for (index, candidate) in request.candidates.iter_mut().enumerate() {
        candidate.gang = format!("gang-{}", index / 2000);
    }
    request
}

pub fn plan(rows: &str) {
    header(&["100,000 containers on 5,000 nodes", "Granted", "ms", "Ten times both, ms", "Ratio"]);
    let engine = Engine::default();
    for (name, make) in PLANS.into_iter().filter(|(name, _)| name.contains(rows)) {
        let [usual, tenfold] = [1, 10].map(make);
        let granted = engine.plan(&usual).unwrap().grants.len();
        let [usual, tenfold] = race(
            3,
            [&mut || time(|| engine.plan(&usual).unwrap()), &mut || {
                time(|| engine.plan(&tenfold).unwrap())
            }],
        )
        .map(median);
        println!("| {name} | {granted} | {usual:.0} | {tenfold:.0} | {:.1} |", tenfold / usual);
    }
}

fn wait_for_locality(mut request: PlanRequest) -> PlanRequest {
    let nodes = &request.cluster.as_ref().unwrap().nodes;
    request.policy = Some(Policy { node_locality_delay: 40, ..Default::default() });
    for (index, candidate) in request.candidates.iter_mut().enumerate() {
        let nodes = (0..3)
            .map(|replica| nodes[(7 * index + 1333 * replica) % nodes.len()].name.clone())
            .collect();
        (candidate.priority_rank, candidate.locality) =
            (index as i32 / 1000 % 2, Some(Locality { nodes, ..Default::default() }));
    }
    request
}

/// Shapes of `Evaluate` that would show a cost of one size times another.
pub const EVALUATIONS: [Workload<EvaluateRequest>; 3] = [
    ("10,000 applications that each blacklist a rack of 10,000 nodes", one_rack),
    ("50,000 candidates over 25 resource names", many_names),
    ("1,000 leaf queues and applications, oversubscribed", many_queues),
];

pub fn scale(rows: &str) {
    header(&["Evaluate", "ms", "Ten times both, ms", "Ratio"]);
    let engine = Engine::default();
    for (name, make) in EVALUATIONS.into_iter().filter(|(name, _)| name.contains(rows)) {
        let [usual, tenfold] = [make(1), make(10)];
        let [usual, tenfold] = race(
            5,
            [&mut || time(|| engine.evaluate(&usual).unwrap()), &mut || {
                time(|| engine.evaluate(&tenfold).unwrap())
            }],
        )
        .map(median);
        println!("| {name} | {usual:.1} | {tenfold:.1} | {:.1} |", tenfold / usual);
    }
}

fn one_rack(scale: usize) -> EvaluateRequest {
    let mut request = workloads::evaluate(10_000 * scale, 10_000 * scale, 10_000 * scale);
    let cluster = request.cluster.as_mut().unwrap();
    cluster.nodes.iter_mut().for_each(|node| node.rack = "rack".into());
    cluster
        .applications
        .iter_mut()
        .flat_map(|application| &mut application.blacklist)
        .for_each(|list| list.current.push("rack".into()));
    request
}

fn many_names(scale: usize) -> EvaluateRequest {
    let mut request = workloads::evaluate(250, 100, 50_000 * scale);
    let name = |index: usize| format!("device-{}", index % (25 * scale));
    for (index, node) in request.cluster.as_mut().unwrap().nodes.iter_mut().enumerate() {
        node.capacity.as_mut().unwrap().extended.insert(name(index), 8);
    }
    for (index, candidate) in request.candidates.iter_mut().enumerate() {
        candidate.node.clear();
        candidate.resources.as_mut().unwrap().extended.insert(name(index), 1);
    }
    request
}

fn many_queues(scale: usize) -> EvaluateRequest {
    let mut request = workloads::evaluate(1000 * scale, 1000 * scale, 5000 * scale);
    workloads::add_queues(request.cluster.as_mut().unwrap(), 2, 499 * scale);
    request
}
