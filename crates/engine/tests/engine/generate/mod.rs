//! Seeded requests. They are small and full of ties, so that every rule gets to decide.

mod contended;
mod fleet;
mod rarities;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use schedpolicy_api::*;

/// In the order in which the rules take them.
pub const RESOURCES: [&str; 9] = ["memory", "cpu", "gpu", "pods", "x1", "x2", "x3", "x4", "x5"];

/// `SCHEDPOLICY_TEST_SCALE=100` tries a hundred times as many, and `SCHEDPOLICY_TEST_SEED=7` only that one.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let all = 0..count * setting("SCHEDPOLICY_TEST_SCALE").unwrap_or(1);
    setting("SCHEDPOLICY_TEST_SEED").map_or(all, |seed| seed..seed + 1)
}

pub struct Generator {
    pub random: StdRng,
    /// By resource. A large unit with a little noise makes near-ties that a double cannot see.
    units: [i64; 4],
    noise: i64,
    /// How often an optional feature is used.
    spice: f64,
    seed: u64,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let (units, noise) = match seed % 4 {
            0 => ([1 << 54, (1 << 53) + 1, 3 << 50, 1], 2),
            _ => ([1; 4], 0),
        };
        let spice = *[0.05, 0.2, 0.4].choose(&mut random).unwrap();
        Self { random, units, noise, spice, seed }
    }

    /// For amounts that are added up for long: every fourth seed of `new` has huge ones.
    pub fn with_small_amounts(seed: u64) -> Self {
        Self::new(4 * seed + 1)
    }

    pub fn below(&mut self, end: u32) -> u32 {
        self.random.random_range(0..end)
    }

    pub fn sometimes<T: Default>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        if self.random.random_bool(self.spice) { make(self) } else { T::default() }
    }

    pub fn some<T>(&mut self, most: u32, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| make(self)).collect()
    }

    pub fn pick(&mut self, names: &[&str]) -> String {
        names.choose(&mut self.random).unwrap().to_string()
    }

    fn node(&mut self) -> String {
        format!("n{}", self.below(6))
    }

    fn place(&mut self) -> String {
        if self.below(4) == 0 { self.pick(&["r0", "r1", "r9"]) } else { self.node() }
    }

    fn time(&mut self) -> Option<Timestamp> {
        Some(Timestamp { seconds: 1200 * i64::from(self.below(6)), nanos: 0 })
    }

    fn weight(&mut self) -> Option<u32> {
        self.sometimes(|g| [0, 2, 3, u32::MAX].choose(&mut g.random).copied())
    }

    fn resources(&mut self, least: u32, most: u32) -> Option<Resources> {
        let amounts = [0, 1, 2, 3].map(|index| {
            let present = self.random.random_bool([0.9, 0.9, 0.4, 0.4][index]);
            let amount = i64::from(self.random.random_range(least..=most)) * self.units[index];
            (
                RESOURCES[index],
                if present && amount > 0 {
                    amount + self.random.random_range(0..=self.noise)
                } else {
                    0
                },
            )
        });
        Some(amounts.into_iter().collect())
    }

    fn caps(&mut self, least: u32, most: u32) -> Option<ResourceCaps> {
        let Resources { memory_bytes, cpu_millis, extended } = self.resources(least, most)?;
        Some(ResourceCaps {
            memory_bytes: Some(memory_bytes).filter(|&m| m > 0),
            cpu_millis: self.sometimes(|_| Some(cpu_millis)),
            extended,
        })
    }

    fn nodes(&mut self) -> Vec<Node> {
        let node = |index| Node {
            name: format!("n{index}"),
            rack: self.pick(&["r0", "r0", "r1", "", "n0"]),
            capacity: self.resources(4, 12),
            allocated: self.sometimes(|g| g.resources(0, 6)),
            state: self.sometimes(|g| g.below(4) as i32),
            labels: self.sometimes(|g| [("zone".into(), g.pick(&["a", "b"]))].into()),
            taints: self.sometimes(|g| {
                g.some(1, |g| Taint {
                    key: "t".into(),
                    value: g.pick(&["", "v"]),
                    effect: g.pick(&["e", "f"]),
                })
            }),
            ..Default::default()
        };
        (0..5).map(node).collect::<Vec<_>>()[..self.below(6) as usize].to_vec()
    }

    pub fn queues(&mut self) -> Vec<Queue> {
        let count = if self.below(3) == 0 { 0 } else { self.below(8) };
        let parents: Vec<_> = (0..count)
            .map(|index| self.below(index + 2).checked_sub(2).map(|parent| format!("q{parent}")))
            .collect();
        let queue = |(index, parent): (usize, &Option<String>)| {
            let name = format!("q{index}");
            let mut queue = Queue {
                parent: parent.clone().unwrap_or_default(),
                weight: self.weight(),
                priority: self.sometimes(|g| g.below(2) as i32),
                guaranteed: self.resources(0, 12).filter(|_| self.below(3) == 0),
                maximum: self.sometimes(|g| g.caps(2, 14)),
                ..Default::default()
            };
            if !parents.contains(&Some(name.clone())) {
                queue.master_limit_percent = self.sometimes(|g| Some(g.below(40)));
                if queue.master_limit_percent.is_none() {
                    queue.master_maximum = self.sometimes(|g| g.caps(0, 4));
                }
                for user in ["", "ann"] {
                    let maximum = self.sometimes(|g| g.caps(2, 10));
                    let limit = maximum.is_some().then(|| UserLimit { user: user.into(), maximum });
                    queue.user_limits.extend(limit);
                }
                queue.application_order = self.sometimes(|g| g.below(3) as i32);
                queue.other_allocated = self.sometimes(|g| g.resources(0, 3));
                queue.other_master_allocated = self.sometimes(|g| g.resources(0, 1));
            }
            Queue { name, ..queue }
        };
        parents.iter().enumerate().map(queue).collect()
    }

    fn application(&mut self, id: String, leaves: &[&str]) -> Application {
        let blacklist = |g: &mut Self| Blacklist {
            current: g.some(1, Self::place),
            updates: g.some(2, |g| BlacklistUpdate {
                additions: g.some(1, Self::place),
                removals: g.some(2, Self::place),
            }),
            failures: g.some(10, |g| NodeFailure { node: g.node(), at: g.time() }),
        };
        Application {
            id,
            queue: if leaves.is_empty() { String::new() } else { self.pick(leaves) },
            allocated: self.resources(0, 3),
            weight: self.weight(),
            priority: self.sometimes(|g| g.below(2) as i32),
            submitted_at: self.sometimes(Self::time),
            blacklist: self.sometimes(|g| Some(blacklist(g))),
            prefer_locality: self.sometimes(|_| true),
            master_allocated: self.sometimes(|g| g.resources(0, 1)),
            user: self.pick(&["", "ann", "ann", "bo"]),
        }
    }

    fn candidate(&mut self, id: String, applications: &[&str], proposes: f64) -> Candidate {
        let locality = |g: &mut Self| Locality {
            nodes: g.some(2, Self::node),
            racks: g.sometimes(|g| vec![g.pick(&["r0", "r1"])]),
            strict: g.sometimes(|_| true),
            missed_offers: g.below(4),
        };
        let requirement = |g: &mut Self| {
            let operator = g.below(5) as i32;
            LabelRequirement {
                key: "zone".into(),
                operator,
                values: if operator < 3 { vec![g.pick(&["a", "b"])] } else { vec![] },
            }
        };
        let toleration = |g: &mut Self| Toleration {
            key: g.pick(&["", "t", "u"]),
            value: g.sometimes(|_| Some("v".into())),
            effect: g.pick(&["", "e"]),
        };
        Candidate {
            id,
            application: self.pick(applications),
            resources: self.resources(0, 3),
            priority_rank: self.below(3) as i32,
            node: if self.random.random_bool(proposes) { self.node() } else { String::new() },
            locality: (self.below(3) == 0).then(|| locality(self)),
            application_master: self.sometimes(|_| true),
            node_requirements: self.sometimes(|g| g.some(2, requirement)),
            count: (self.below(2) == 0).then(|| 1 + self.below(5)),
            gang: self.sometimes(|g| g.pick(&["", "g", "h"])),
            priority: self.sometimes(|g| Some(g.below(3) as i32 - 1)),
            submitted_at: self.sometimes(Self::time),
            tolerations: self.some(1, toleration),
            unmodelled_constraint: self.sometimes(|g| g.sometimes(|g| g.pick(&["", "volumes"]))),
            ..Default::default()
        }
    }

    fn request(&mut self, proposes: f64) -> EvaluateRequest {
        let (nodes, queues) = (self.nodes(), self.queues());
        let leaves: Vec<_> = queues
            .iter()
            .map(|queue| queue.name.as_str())
            .filter(|name| queues.iter().all(|q| q.parent != *name))
            .collect();
        let applications: Vec<_> = (0..=self.below(6))
            .map(|index| self.application(format!("a{index}"), &leaves))
            .collect();
        let ids: Vec<_> = applications
            .iter()
            .map(|a| a.id.as_str())
            .chain(queues.is_empty().then_some(""))
            .collect();
        let mut candidates: Vec<Candidate> = Vec::new();
        for index in 0..self.below(14) {
            let mut candidate = self.candidate(format!("c{index}"), &ids, proposes);
            // Replicas, and equal sizes, which the engine shares work among.
            match (candidates.choose(&mut self.random), self.below(6)) {
                (Some(other), 0) => candidate = Candidate { id: candidate.id, ..other.clone() },
                (Some(other), 1) => candidate.resources.clone_from(&other.resources),
                _ => {}
            }
            candidates.push(candidate);
        }
        let has_totals = self.below(if nodes.is_empty() { 6 } else { 4 })
            >= if nodes.is_empty() { 1 } else { 3 };
        let cluster = ClusterSnapshot {
            totals: has_totals.then(|| ClusterTotals {
                capacity: self.resources(10, 50),
                node_count: nodes.len() as u32 + self.below(3),
            }),
            excluded: self.sometimes(|g| g.some(1, Self::place)),
            now: Some(Timestamp { seconds: 6000, nanos: 0 }),
            nodes,
            applications,
            queues,
            ..Default::default()
        };
        let failures = FailurePolicy {
            max_failures: Some(1 + self.below(3)).filter(|&most| most != 3),
            window: self.sometimes(|_| Some(Duration { seconds: 2400, nanos: 0 })),
            ignore_at_percent: self.sometimes(|g| Some(g.below(101))),
        };
        let policy = Policy {
            unshared_resources: self.some(1, |_| "pods".into()),
            failures: Some(failures),
            node_locality_delay: self.below(4),
            rack_locality_delay: self.below(3),
            device_resource: String::new(),
            check_cpu: candidates.len().is_multiple_of(4),
        };
        let mut request = EvaluateRequest {
            cluster: Some(cluster),
            candidates,
            policy: Some(policy),
            ..Default::default()
        };
        if self.below(3) == 0 {
            self.add_devices(&mut request);
        }
        self.add_containers(&mut request);
        // From a stream of their own, so that a seed that once found a fault keeps its request.
        let random = StdRng::seed_from_u64(!self.seed);
        Self { random, ..*self }.add_rarities(&mut request);
        request
    }

    fn add_devices(&mut self, request: &mut EvaluateRequest) {
        let unit = self.units[2];
        request.policy.as_mut().unwrap().device_resource = "gpu".into();
        let set = |resources: &mut Option<Resources>, amount| {
            resources.get_or_insert_default().combine([("gpu", amount)], |_, amount| amount)
        };
        for node in &mut request.cluster.as_mut().unwrap().nodes {
            node.device_count = self.below(4);
            if node.device_count > 0 {
                set(&mut node.capacity, unit * i64::from(node.device_count * (3 + self.below(2))));
                let held = |g: &mut Self| unit * i64::from(g.sometimes(|g| g.below(6)));
                node.device_allocated = (0..node.device_count).map(|_| held(self)).collect();
                set(&mut node.allocated, node.device_allocated.iter().sum());
            }
        }
        for candidate in &mut request.candidates {
            set(
                &mut candidate.resources,
                unit * [0, 1, 1, 2, 2, 3, 4, 5, 6, 8][self.below(10) as usize],
            );
        }
        // Enough of a mix for Pack to weigh.
        let many = request
            .candidates
            .iter_mut()
            .find(|c| c.gang.is_empty() && c.resources.as_ref().unwrap().amount("gpu") > 0);
        many.filter(|_| self.below(3) > 0).into_iter().for_each(|many| many.count = Some(32));
    }

    /// Some of the candidates also run already.
    fn add_containers(&mut self, request: &mut EvaluateRequest) {
        let cluster = request.cluster.as_mut().unwrap();
        for candidate in &request.candidates {
            let Some(node) = cluster.nodes.choose(&mut self.random).filter(|_| self.below(6) == 0)
            else {
                continue;
            };
            let amount = candidate.resources.as_ref().unwrap().amount("gpu");
            let size =
                node.capacity.as_ref().unwrap().amount("gpu").checked_div(node.device_count.into());
            let names_one =
                size.is_some_and(|size| (1..=size).contains(&amount)) && self.below(2) == 0;
            let devices = Vec::from_iter(names_one.then(|| self.below(node.device_count)));
            if size.is_none_or(|size| {
                amount < size || (amount % size == 0 && amount / size <= node.device_count.into())
            }) {
                let request = Some(Candidate { count: None, ..candidate.clone() });
                cluster.containers.push(Container {
                    request,
                    node: node.name.clone(),
                    devices,
                    terminating: self.below(3) == 0,
                    ..Default::default()
                });
            }
        }
    }

    pub fn evaluate(&mut self) -> EvaluateRequest {
        let proposes = [0.1, 0.8][self.below(2) as usize];
        self.request(proposes)
    }

    pub fn plan(&mut self) -> PlanRequest {
        let EvaluateRequest { cluster, candidates, policy, .. } = self.request(0.1);
        let (calculator, placement) = (self.below(3) as i32, self.below(3) as i32);
        let mut reservations = Vec::new();
        for candidate in &candidates {
            let (count, promised) = (self.sometimes(|g| g.below(4)), self.below(2) == 0);
            reservations.extend((0..count).map(|_| Reservation {
                candidate_id: candidate.id.clone(),
                node: if self.below(6) == 0 { String::new() } else { self.node() },
                devices: self.some(2, |g| g.below(4)),
                promised,
                ..Default::default()
            }));
        }
        PlanRequest {
            reservations,
            preemption: None,
            cluster,
            candidates,
            policy,
            calculator,
            placement,
            hold_the_line: self.below(3) == 0,
        }
    }

    /// Up to `most` rows: random, tied, nearly tied or of wildly different sizes.
    pub fn rank(&mut self, most: u32) -> RankRequest {
        let (rows, style) = (self.below(most + 1), self.below(5));
        let capacity = [0, 1, 2].map(|_| match (self.below(8), style) {
            (0, _) => 0,
            (_, 2) => (1 << 62) + i64::from(self.below(3)),
            _ => [12, 24, 1 << 40, i64::MAX][self.below(4) as usize],
        });
        let column = |g: &mut Self| -> Vec<i64> {
            let rows = if g.below(8) == 0 { 0 } else { rows };
            let amount = |_| match style {
                0 => g.random.random_range(0..1 << 40),
                1 => g.random.random_range(0..5),
                2 => (1 << 60) * g.random.random_range(1..=3) + g.random.random_range(0..40),
                3 => g.random.random_range(0..=i64::MAX) >> g.below(63),
                _ => i64::MAX - g.random.random_range(0..3),
            };
            (0..rows).map(amount).collect()
        };
        let has_capacity = self.below(8) > 0;
        RankRequest {
            capacity: has_capacity.then(|| RESOURCES.into_iter().zip(capacity).collect()),
            memory_bytes: column(self),
            cpu_millis: column(self),
            extended: ["pods", "gpu"]
                .map(|name| ExtendedColumn { name: name.into(), amounts: column(self) })
                .into(),
            weights: match self.below(3) {
                0 => (0..rows)
                    .map(|_| *[0, 1, 1, 2, 3, u32::MAX].choose(&mut self.random).unwrap())
                    .collect(),
                _ => Vec::new(),
            },
            ..Default::default()
        }
    }
}
