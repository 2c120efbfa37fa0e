//! Seeded requests, with memory, cpu and GPUs.

use std::path::Path;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use schedpolicy_api::*;

use crate::openb;

const MIB: i64 = 1 << 20;
pub const GIB: i64 = 1 << 30;

pub type Shape = [i64; 3];
/// A name, and the request at some scale.
pub type Workload<Request> = (&'static str, fn(usize) -> Request);

pub fn resources(shape: Shape) -> Option<Resources> {
    Some(["memory", "cpu", "gpu"].into_iter().zip(shape).collect())
}

fn table(capacity: Shape, rows: impl Iterator<Item = Shape>) -> RankRequest {
    let rows: Vec<_> = rows.collect();
    let [memory_bytes, cpu_millis, amounts] =
        [0, 1, 2].map(|column| rows.iter().map(|row| row[column]).collect());
    let extended = vec![ExtendedColumn { name: "gpu".into(), amounts }];
    RankRequest {
        capacity: resources(capacity),
        memory_bytes,
        cpu_millis,
        extended,
        ..Default::default()
    }
}

/// Up to 256 GiB by the MiB, 64 cores by the millicore and 8 whole GPUs. Each resource is the
/// dominant one of about a third of the rows, so that many tie on GPUs and go on to the second share.
pub fn random_rows(count: usize) -> RankRequest {
    let mut random = StdRng::seed_from_u64(1);
    let row = |_| {
        [
            random.random_range(1..=256 * 1024) * MIB,
            random.random_range(1..=64_000),
            random.random_range(0..=8),
        ]
    };
    table([5003 * 256 * GIB, 4999 * 64_000, 5009 * 8], (0..count).map(row))
}

/// The first shares of all rows agree in their first 40 bits, on either of two resources.
pub fn near_ties(count: usize) -> RankRequest {
    let mut random = StdRng::seed_from_u64(2);
    let mut near = move || (1 << 60) + random.random_range(0..1 << 16);
    table(
        [(1 << 62) + 1, 1 << 30, (1 << 62) + 3],
        (0..count).map(|_| [near(), near() % 1000, near()]),
    )
}

pub fn openb_rows(folder: &Path, count: usize) -> RankRequest {
    let nodes = openb::machines(folder);
    let total = |amount: fn(&openb::Machine) -> i64| nodes.iter().map(amount).sum();
    let capacity =
        [total(|node| node.memory), total(|node| node.cpu), total(|node| 1000 * node.gpus as i64)];
    let pods = openb::pods(folder, "default");
    table(capacity, pods.iter().map(|pod| [pod.memory, pod.cpu, pod.gpu]).cycle().take(count))
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:06}")
}

/// Every other node has GPUs, counted in thousandths.
fn nodes(count: usize) -> Vec<Node> {
    let node = |index| Node {
        name: node_name(index),
        rack: format!("rack-{:04}", index / 40),
        capacity: resources([256 * GIB, 64_000, 8000 * (index as i64 % 2)]),
        ..Default::default()
    };
    (0..count).map(node).collect()
}

/// A fifth ask for a GPU. With 20 to a node, `size` 1 takes about two thirds of the cluster.
fn container(random: &mut StdRng, size: i64, few_shapes: bool) -> Shape {
    let mut amount = |most: i64| {
        if few_shapes {
            most * random.random_range(1..=4) / 5
        } else {
            random.random_range(1..=most)
        }
    };
    let shape = [amount(16 * 1024) * MIB, amount(4000), amount(1500)];
    [shape[0], shape[1], if random.random_bool(0.2) { shape[2] } else { 0 }]
        .map(|amount| amount * size)
}

/// Each application has a blacklist, and each candidate proposes a node.
pub fn evaluate(
    node_count: usize,
    application_count: usize,
    candidate_count: usize,
) -> EvaluateRequest {
    let mut random = StdRng::seed_from_u64(3);
    let mut nodes = nodes(node_count);
    nodes.iter_mut().for_each(|node| node.allocated = resources(container(&mut random, 8, false)));
    let application = |index| {
        let mut names =
            |count| (0..count).map(|_| node_name(random.random_range(0..node_count))).collect();
        let updates = vec![BlacklistUpdate { additions: names(1), removals: names(1) }];
        let blacklist = Some(Blacklist { current: names(3), updates, failures: Vec::new() });
        Application {
            id: format!("app-{index:05}"),
            allocated: resources(container(&mut random, 40, false)),
            blacklist,
            ..Default::default()
        }
    };
    let applications: Vec<_> = (0..application_count).map(application).collect();
    let candidate = |index| Candidate {
        id: format!("container-{index:07}"),
        application: applications[random.random_range(0..application_count)].id.clone(),
        resources: resources(container(&mut random, 1, false)),
        node: node_name(random.random_range(0..node_count)),
        ..Default::default()
    };
    let candidates = (0..candidate_count).map(candidate).collect();
    EvaluateRequest {
        cluster: Some(ClusterSnapshot { nodes, applications, ..Default::default() }),
        candidates,
        ..Default::default()
    }
}

/// `parents` queues of `children` leaves each, and the applications dealt out among the leaves.
pub fn add_queues(cluster: &mut ClusterSnapshot, parents: usize, children: usize) {
    let leaf = |index: usize| format!("q{}.{}", index / children % parents, index % children);
    let queue = |name, parent, index: usize| Queue {
        name,
        parent,
        weight: Some(1 + index as u32 % 3),
        ..Default::default()
    };
    cluster.queues =
        (0..parents).map(|index| queue(format!("q{index}"), String::new(), index)).collect();
    cluster.queues.extend(
        (0..parents * children)
            .map(|index| queue(leaf(index), format!("q{}", index / children), index)),
    );
    cluster
        .applications
        .iter_mut()
        .enumerate()
        .for_each(|(index, application)| application.queue = leaf(index));
}

/// 1,000 applications in 10 x 10 queues. `count` containers share a candidate.
pub fn plan(node_count: usize, containers: usize, count: usize, size: i64) -> PlanRequest {
    let mut random = StdRng::seed_from_u64(4);
    let applications = (0..1000)
        .map(|index| Application { id: format!("app-{index:05}"), ..Default::default() })
        .collect();
    let mut cluster =
        ClusterSnapshot { nodes: nodes(node_count), applications, ..Default::default() };
    add_queues(&mut cluster, 10, 10);
    let candidate = |index| Candidate {
        id: format!("container-{index:07}"),
        application: format!("app-{:05}", index % 1000),
        resources: resources(container(&mut random, size, count > 1)),
        count: Some(count as u32),
        ..Default::default()
    };
    PlanRequest {
        cluster: Some(cluster),
        candidates: (0..containers / count).map(candidate).collect(),
        ..Default::default()
    }
}
