//! Seeded clusters that are full, and a scheduler that feeds answers back into them.

use schedpolicy_api::*;

use crate::engine;
use crate::generate::Generator;

const GROUNDS: [Ground; 4] = [Ground::Guarantee, Ground::Priority, Ground::Share, Ground::Move];

pub struct Scheduler {
    pub request: PlanRequest,
    generator: Generator,
    started: usize,
}

impl Scheduler {
    /// A third have every constraint that there is. The rest are tiny and dense, where loops are likeliest.
    pub fn new(seed: u64) -> Self {
        // Every fourth seed of the generator has amounts too large to add up for long.
        let mut generator = Generator::new(4 * seed + 1);
        let mut request =
            if seed.is_multiple_of(3) { generator.plan() } else { tiny(&mut generator) };
        let cluster = request.cluster.as_mut().unwrap();
        cluster.containers.clear();
        if cluster.nodes.is_empty() {
            cluster.totals.get_or_insert_default();
        }
        cluster.budgets =
            vec![DisruptionBudget { name: "b".into(), evictions_allowed: generator.below(3) }];
        request.reservations.clear();

        // Some fill the cluster before the others come.
        let (early, late) = request.candidates.drain(..).partition(|_| generator.below(2) == 0);
        request.candidates = early;
        let mut scheduler = Self { request, generator, started: 0 };
        scheduler.obey(&engine().plan(&scheduler.request).unwrap());
        let Self { request, generator, .. } = &mut scheduler;
        request.candidates.extend::<Vec<_>>(late);
        let grounds =
            GROUNDS.into_iter().filter(|_| generator.below(4) > 0).map(i32::from).collect();
        let min_runtime = (generator.below(6) == 0).then_some(Duration { seconds: 3, nanos: 0 });
        request.preemption = Some(Preemption { grounds, min_runtime });
        scheduler
    }

    /// Starts what is granted. Victims take a few rounds to stop, and then ask again.
    pub fn obey(&mut self, answer: &PlanResponse) {
        let Self { request, generator, started } = self;
        let cluster = request.cluster.as_mut().unwrap();
        let now = cluster.now.as_mut().unwrap();
        now.seconds += 1;
        for grant in &answer.grants {
            let candidate =
                request.candidates.iter_mut().find(|c| c.id == grant.candidate_id).unwrap();
            candidate.count = Some(candidate.count.unwrap_or(1) - 1);
            *started += 1;
            cluster.containers.push(Container {
                request: Some(Candidate {
                    id: format!("r{started:03}"),
                    count: None,
                    ..candidate.clone()
                }),
                node: grant.node.clone(),
                devices: grant.devices.clone(),
                started_at: Some(*now),
                non_preemptible: generator.below(12) == 0,
                budgets: Vec::from_iter((generator.below(6) == 0).then(|| "b".into())),
                ..Default::default()
            });
        }
        request.candidates.retain(|candidate| candidate.count != Some(0));
        for container in &mut cluster.containers {
            let id = &container.request.as_ref().unwrap().id;
            container.terminating |=
                answer.evictions.iter().any(|eviction| eviction.container_id == *id);
        }
        let stop = generator.below(2) == 0;
        let has_left = |c: &mut Container| {
            c.terminating
                && (stop
                    || (c.request.as_ref().unwrap().gang.is_empty() && generator.below(2) == 0))
        };
        request
            .candidates
            .extend(cluster.containers.extract_if(.., has_left).flat_map(|c| c.request));
        request.reservations.clone_from(&answer.reservations);
    }

    /// Nothing is under way, and no minimum run time is about to end.
    pub fn is_at_rest(&self, answer: &PlanResponse) -> bool {
        let cluster = self.request.cluster.as_ref().unwrap();
        let is_settled = |c: &Container| {
            !c.terminating && c.started_at.unwrap().seconds + 3 < cluster.now.unwrap().seconds
        };
        answer.grants.is_empty()
            && answer.evictions.is_empty()
            && answer.reservations.iter().all(|reservation| !reservation.promised)
            && cluster.containers.iter().all(is_settled)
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
