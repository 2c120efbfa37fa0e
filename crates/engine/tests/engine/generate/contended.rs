//! Requests with more work than room.

use schedpolicy_api::*;

use super::Generator;

impl Generator {
    /// A third have every constraint that there is. The rest are tiny and dense, where loops are likeliest.
    pub fn contended(&mut self) -> PlanRequest {
        let mut request = if self.below(3) == 0 { self.plan() } else { tiny(self) };
        let cluster = request.cluster.as_mut().unwrap();
        cluster.containers.clear();
        if cluster.nodes.is_empty() {
            cluster.totals.get_or_insert_default();
        }
        cluster.budgets = self.budgets();
        request.reservations.clear();
        request
    }

    pub fn budgets(&mut self) -> Vec<DisruptionBudget> {
        vec![DisruptionBudget { name: "budget".into(), evictions_allowed: self.below(3) }]
    }

    pub fn preemption(&mut self) -> Preemption {
        let grounds = [Ground::Guarantee, Ground::Priority, Ground::Share, Ground::Move];
        Preemption {
            grounds: grounds.into_iter().filter(|_| self.below(4) > 0).map(i32::from).collect(),
            min_runtime: (self.below(6) == 0).then_some(Duration { seconds: 3, nanos: 0 }),
        }
    }
}

fn tiny(g: &mut Generator) -> PlanRequest {
    let (has_gpus, has_devices) = (g.below(2) == 0, g.below(2) == 0);
    let resources = |cpu: u32, gpu: u32| {
        let amounts = [("memory", cpu), ("cpu", cpu), ("gpu", if has_gpus { gpu } else { 0 })];
        Some(amounts.into_iter().map(|(name, amount)| (name, amount.into())).collect::<Resources>())
    };
    let node = |index, g: &mut Generator| Node {
        name: format!("n{index}"),
        capacity: resources(4 + g.below(5), 4),
        device_count: if has_gpus && has_devices { 2 } else { 0 },
        ..Default::default()
    };
    let nodes = (0..=g.below(3)).map(|index| node(index, g)).collect();
    let tree = [("a", ""), ("b", ""), ("c", ""), ("c1", "c"), ("c2", "c")];
    let tree = &tree[..[2, 3, 5][g.below(3) as usize]];
    let queue = |&(name, parent): &(&str, &str)| Queue {
        name: name.into(),
        parent: parent.into(),
        guaranteed: resources(g.below(2) * g.below(10), g.below(2) * g.below(6)),
        maximum: g.sometimes(|g| {
            Some(ResourceCaps { memory_bytes: Some((4 + g.below(8)).into()), ..Default::default() })
        }),
        priority: g.sometimes(|_| 1),
        weight: g.sometimes(|_| Some(2)),
        ..Default::default()
    };
    let queues = tree.iter().map(queue).collect();
    let leaves: Vec<_> = tree
        .iter()
        .map(|queue| queue.0)
        .filter(|&name| tree.iter().all(|queue| queue.1 != name))
        .collect();
    let application = |index| Application {
        id: format!("a{index}"),
        queue: g.pick(&leaves),
        ..Default::default()
    };
    let applications = (0..5).map(application).collect();
    let candidate = |index, g: &mut Generator| Candidate {
        id: format!("c{index}"),
        application: format!("a{}", g.below(5)),
        resources: resources(1 + g.below(4), [0, 1, 1, 2, 4][g.below(5) as usize]),
        count: Some(1 + g.below(2) * g.below(3)),
        priority: Some((g.below(2) * g.below(3)) as i32),
        gang: g.sometimes(|g| g.pick(&["g", "h"])),
        application_master: g.below(10) == 0,
        never_preempts: g.below(16) == 0,
        times_evicted: g.sometimes(|g| g.below(4)),
        ..Default::default()
    };
    PlanRequest {
        cluster: Some(ClusterSnapshot {
            nodes,
            queues,
            applications,
            now: Some(Timestamp::default()),
            ..Default::default()
        }),
        candidates: (0..4 + g.below(8)).map(|index| candidate(index, g)).collect(),
        policy: Some(Policy { device_resource: "gpu".into(), ..Default::default() }),
        calculator: g.below(3) as i32,
        hold_the_line: g.below(2) == 0,
        ..Default::default()
    }
}
