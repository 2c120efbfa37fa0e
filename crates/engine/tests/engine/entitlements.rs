use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use schedpolicy_api::*;
use serde_json::{Value, json};

use crate::generate::{Generator, RESOURCES, seeds};
use crate::model::{Amounts, World, amounts, get, sum};
use crate::{engine, message};

/// Each leaf has one application, which asks for `count` containers of one shape.
fn request(capacity: Value, queues: Value, asks: &[(&str, Value, u32)]) -> PlanRequest {
    let applications: Vec<_> =
        asks.iter().map(|(leaf, ..)| json!({"id": leaf, "queue": leaf})).collect();
    let candidates: Vec<_> = asks.iter().map(|(leaf, shape, count)| json!({"id": leaf, "application": leaf, "resources": shape, "count": count})).collect();
    message!({"cluster": {"totals": {"capacity": capacity}, "queues": queues, "applications": applications}, "candidates": candidates})
}

/// By queue name.
fn entitled(request: &PlanRequest, resource: &str) -> Vec<i64> {
    engine()
        .plan(request)
        .unwrap()
        .queues
        .iter()
        .map(|queue| queue.entitled.as_ref().unwrap().amount(resource))
        .collect()
}

fn gpus(capacity: u32, queues: Value, asks: &[(&str, u32)]) -> Vec<i64> {
    let asks: Vec<_> = asks.iter().map(|&(leaf, count)| (leaf, json!({"gpu": 1}), count)).collect();
    entitled(&request(json!({"gpu": capacity}), queues, &asks), "gpu")
}

#[test]
fn capacity_is_divided_by_guarantee_priority_weight_maximum_and_demand() {
    let greedy = [("a", 100), ("b", 100), ("c", 100)];
    let queues = |a: Value| {
        let mut a = a;
        a["name"] = "a".into();
        json!([a, {"name": "b"}, {"name": "c"}])
    };
    assert_eq!(gpus(10, queues(json!({})), &greedy), [4, 3, 3]);
    assert_eq!(gpus(100, queues(json!({"weight": 2})), &greedy), [50, 25, 25]);
    assert_eq!(gpus(100, queues(json!({"weight": 0})), &greedy), [0, 50, 50]);
    assert_eq!(
        gpus(100, queues(json!({"priority": 1})), &[("a", 70), ("b", 100), ("c", 100)]),
        [70, 15, 15]
    );
    assert_eq!(gpus(100, queues(json!({"guaranteed": {"gpu": 60}})), &greedy), [60, 20, 20]);
    assert_eq!(gpus(90, queues(json!({"guaranteed": {"gpu": 10}})), &greedy), [30, 30, 30]);
    assert_eq!(gpus(100, queues(json!({"maximum": {"gpu": 10}})), &greedy), [10, 45, 45]);
    assert_eq!(
        gpus(100, queues(json!({"guaranteed": {"gpu": 60}})), &[("a", 4), ("b", 100), ("c", 16)]),
        [4, 80, 16]
    );
    let oversold = json!([{"name": "a", "guaranteed": {"gpu": 150}}, {"name": "b", "guaranteed": {"gpu": 50}}, {"name": "c"}]);
    assert_eq!(gpus(100, oversold, &greedy), [75, 25, 0]);
    let nested = json!([{"name": "a", "parent": "p"}, {"name": "b", "parent": "p", "weight": 3}, {"name": "c"}, {"name": "p", "maximum": {"gpu": 40}}]);
    assert_eq!(gpus(100, nested, &greedy), [10, 30, 60, 40]);
}

#[test]
fn entitlements_follow_dominant_shares() {
    let asks = [
        ("a", json!({"memory": "4Gi", "cpu": 1}), 20),
        ("b", json!({"memory": "1Gi", "cpu": 3}), 20),
    ];
    let paper =
        request(json!({"memory": "18Gi", "cpu": 9}), json!([{"name": "a"}, {"name": "b"}]), &asks);
    assert_eq!(entitled(&paper, "memory"), [12 << 30, 2 << 30]);
    assert_eq!(entitled(&paper, "cpu"), [3000, 6000]);
    let under_default = PlanRequest { calculator: Calculator::Default.into(), ..paper };
    assert_eq!(entitled(&under_default, "memory"), [9 << 30, 9 << 30]);
    assert_eq!(entitled(&under_default, "cpu"), [0, 0]);

    let queues = json!([{"name": "a"}, {"name": "b"}, {"name": "c"}, {"name": "c1", "parent": "c"}, {"name": "c2", "parent": "c"}, {"name": "d"}]);
    let asks = [("a", "cpu"), ("b", "cpu"), ("c1", "cpu"), ("c2", "gpu"), ("d", "gpu")]
        .map(|(leaf, name)| (leaf, json!({name: 1}), 30));
    let tree = request(json!({"cpu": 30, "gpu": 30}), queues, &asks);
    assert_eq!(entitled(&tree, "cpu"), [10_000, 10_000, 10_000, 10_000, 0, 0]);
    assert_eq!(entitled(&tree, "gpu"), [0, 0, 15, 0, 15, 15]);
}

#[test]
fn entitlements_stay_within_capacity_maxima_and_demand_and_waste_nothing() {
    for seed in seeds(4000).chain([24493]) {
        let request = Generator::new(seed).plan();
        let world = World::new(&request.cluster, &request.policy, true);
        let report = engine().plan(&request).unwrap().queues;
        let entitled = |name: &str| {
            amounts(&report.iter().find(|queue| queue.queue == name).unwrap().entitled)
        };
        let of_children = |parent: &str| {
            sum(world
                .cluster
                .queues
                .iter()
                .filter(|q| q.parent == parent)
                .map(|q| entitled(&q.name)))
        };
        let within = |part: &Amounts, whole: &Amounts| {
            part.iter().all(|((_, name), amount)| *amount <= get(whole, name))
        };
        assert!(within(&of_children(""), &world.capacity), "seed {seed}");

        let mut demands = Vec::new();
        for queue in &world.cluster.queues {
            let own = entitled(&queue.name);
            let caps = queue.maximum.clone().unwrap_or_default();
            let standard = [("memory", caps.memory_bytes), ("cpu", caps.cpu_millis)];
            let mut caps = standard
                .into_iter()
                .chain(caps.extended.iter().map(|(name, cap)| (name.as_str(), Some(*cap))));
            assert!(
                caps.all(|(name, cap)| cap.is_none_or(|cap| get(&own, name) <= i128::from(cap))),
                "seed {seed}"
            );
            if world.cluster.queues.iter().any(|other| other.parent == queue.name) {
                assert_eq!(own, of_children(&queue.name), "seed {seed}");
                continue;
            }
            let is_here = |c: &&Candidate| {
                world
                    .cluster
                    .applications
                    .iter()
                    .any(|a| a.id == c.application && a.queue == queue.name)
            };
            let asked = request
                .candidates
                .iter()
                .filter(is_here)
                .filter(|c| c.unmodelled_constraint.is_empty());
            let demand = sum(asked
                .flat_map(|c| vec![amounts(&c.resources); c.count.unwrap_or(1) as usize])
                .chain([world.used(&queue.name)]));
            assert!(within(&own, &demand), "seed {seed}");
            demands.push(demand);
        }
        let (demand, unlimited) =
            (sum(demands), world.cluster.queues.iter().all(|queue| queue.maximum.is_none()));
        if unlimited
            && request.calculator() != Calculator::Default
            && seed % 4 != 0
            && within(&demand, &world.capacity)
        {
            assert_eq!(of_children(""), demand, "seed {seed}");
        }
    }
}

/// A random tree at equal priorities. Each leaf has an endless supply of tasks of one shape.
fn busy_tree(random: &mut StdRng) -> PlanRequest {
    let (mut queues, mut leaves) = (Vec::new(), Vec::new());
    for top in 0..random.random_range(2..=3) {
        let children = random.random_range(0..=3);
        queues.push(json!({"name": format!("q{top}"), "weight": random.random_range(1..=3)}));
        leaves.extend((children == 0).then(|| format!("q{top}")));
        for child in 0..children {
            leaves.push(format!("q{top}{child}"));
            queues.push(json!({"name": leaves.last(), "parent": format!("q{top}"), "weight": random.random_range(1..=2)}));
        }
    }
    let shapes = [
        json!({"cpu": 1}),
        json!({"gpu": 1}),
        json!({"cpu": 1, "memory": 2}),
        json!({"cpu": 2, "memory": 1}),
        json!({"gpu": 1, "memory": 1}),
    ];
    let asks: Vec<_> = leaves
        .iter()
        .map(|leaf| (leaf.as_str(), shapes[random.random_range(0..shapes.len())].clone(), 1000))
        .collect();
    request(json!({"memory": 900, "cpu": 600, "gpu": 300}), queues.into(), &asks)
}

/// From an empty cluster, in containers that are small beside it.
#[test]
fn plan_grants_the_entitlements_on_trees_with_guarantees_priorities_and_maxima() {
    for seed in seeds(150).chain([408, 1274]) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut request = busy_tree(&mut random);
        let cluster = request.cluster.as_mut().unwrap();
        let capacity = cluster.totals.clone().unwrap().capacity.unwrap();
        for queue in &mut cluster.queues {
            let name = RESOURCES[random.random_range(0..3)];
            let amount = capacity.amount(name) / 30 * random.random_range(1..=15);
            queue.guaranteed =
                random.random_bool(0.4).then(|| [(name, amount)].into_iter().collect());
            queue.priority = random.random_bool(0.2).into();
            let gpus = [("gpu".into(), random.random_range(30..200))].into();
            queue.maximum = random
                .random_bool(0.2)
                .then(|| ResourceCaps { extended: gpus, ..Default::default() });
        }
        request.candidates.iter_mut().for_each(|c| c.count = Some(random.random_range(50..1000)));
        for queue in engine().plan(&request).unwrap().queues {
            let (granted, entitled) = (queue.allocated.unwrap(), queue.entitled.unwrap());
            for (name, whole) in capacity.amounts() {
                let gap = (granted.amount(name) - entitled.amount(name)).abs();
                assert!(
                    gap * 50 <= whole,
                    "seed {seed}: {} has {granted:?} of {entitled:?}\n{}",
                    queue.queue,
                    json!(request)
                );
            }
        }
    }
}

#[test]
fn shares_settle_at_the_entitlements_and_no_leaf_starves() {
    const ROUNDS: usize = 80;
    const MEASURED_ROUNDS: usize = 20;
    for seed in seeds(25).chain([90]) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut request = busy_tree(&mut random);
        let capacity = request.cluster.clone().unwrap().totals.unwrap().capacity.unwrap();
        let mut running: Vec<i64> = vec![0; request.candidates.len()];
        // The first leaf starts with a third of the cluster or more, as after a night alone.
        running[0] = 300;
        let mut served: BTreeMap<String, usize> = BTreeMap::new();
        let mut gaps: BTreeMap<(String, &str), f64> = BTreeMap::new();
        for round in 0..ROUNDS {
            let applications = &mut request.cluster.as_mut().unwrap().applications;
            for ((application, candidate), tasks) in
                applications.iter_mut().zip(&request.candidates).zip(&mut running)
            {
                *tasks = (0..*tasks).filter(|_| random.random_bool(0.85)).count() as i64;
                let shape = candidate.resources.as_ref().unwrap();
                application.allocated =
                    Some(shape.amounts().map(|(name, amount)| (name, amount * *tasks)).collect());
            }
            let response = engine().plan(&request).unwrap();
            for grant in &response.grants {
                running[request
                    .candidates
                    .iter()
                    .position(|c| c.id == grant.candidate_id)
                    .unwrap()] += 1;
            }
            if round >= ROUNDS - MEASURED_ROUNDS {
                response
                    .grants
                    .into_iter()
                    .for_each(|grant| *served.entry(grant.candidate_id).or_default() += 1);
                for (queue, &name) in response
                    .queues
                    .iter()
                    .flat_map(|queue| RESOURCES[..3].iter().map(move |name| (queue, name)))
                {
                    let gap = queue.allocated.as_ref().unwrap().amount(name)
                        - queue.entitled.as_ref().unwrap().amount(name);
                    *gaps.entry((queue.queue.clone(), name)).or_default() +=
                        gap as f64 / capacity.amount(name) as f64 / MEASURED_ROUNDS as f64;
                }
            }
        }
        assert_eq!(served.len(), request.candidates.len(), "seed {seed}: a leaf starved");
        assert!(
            gaps.values().all(|gap| gap.abs() < 0.03),
            "seed {seed}: {gaps:.3?}\n{}",
            json!(request)
        );
    }
}
