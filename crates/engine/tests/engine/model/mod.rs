//! The rules of `docs/rules.md`, as plainly as they can be written: exact rationals, names instead
//! of ids, and everything worked out afresh at every step. It shares no code with the engine.

mod claims;
mod devices;
mod eligibility;
mod order;
mod pending;
mod placement;
mod plan;
mod promises;
mod reservations;
mod sized_for;

use std::collections::BTreeMap;

use num_rational::BigRational;
use schedpolicy_api::*;

pub use claims::Placed;
pub use order::Contender;
pub use placement::{in_one_gang, may_be_on};
use plan::Round;
pub use plan::plan;

/// Amounts by `(position, name)`, which orders them as memory, cpu, then the rest by name.
pub type Amounts<T = i128> = BTreeMap<(u8, String), T>;

pub fn key(name: &str) -> (u8, String) {
    (["memory", "cpu"].iter().position(|other| *other == name).unwrap_or(2) as u8, name.into())
}

pub fn amounts(resources: &Option<Resources>) -> Amounts {
    let all = resources.iter().flat_map(Resources::amounts);
    all.filter(|(_, amount)| *amount > 0).map(|(name, amount)| (key(name), amount.into())).collect()
}

pub fn get(amounts: &Amounts, name: &str) -> i128 {
    amounts.get(&key(name)).copied().unwrap_or(0)
}

pub fn sum(parts: impl IntoIterator<Item = Amounts>) -> Amounts {
    let mut sum = Amounts::new();
    parts.into_iter().flatten().for_each(|(name, amount)| *sum.entry(name).or_default() += amount);
    sum
}

pub fn rational(number: i128) -> BigRational {
    BigRational::from_integer(number.into())
}

pub fn rationals(amounts: &Amounts) -> Amounts<BigRational> {
    amounts.iter().map(|(name, amount)| (name.clone(), rational(*amount))).collect()
}

fn nanos(time: &Timestamp) -> i128 {
    i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos)
}

fn schedulable(node: &Node) -> bool {
    node.state <= NodeState::Schedulable as i32
}

/// A snapshot, and what has been granted on it.
#[derive(Clone)]
pub struct World {
    pub cluster: ClusterSnapshot,
    pub policy: Policy,
    pub dominant: bool,
    pub checks_cpu: bool,
    pub capacity: Amounts,
    pub granted: Vec<(Candidate, String)>,
    granted_devices: Vec<Vec<u32>>,
    /// The nodes' sums include these, and no others do.
    terminating: Vec<Placed>,
    promised: Vec<Placed>,
    reserved: Vec<Placed>,
}

impl World {
    pub fn new(cluster: &Option<ClusterSnapshot>, policy: &Option<Policy>, dominant: bool) -> Self {
        let checks_cpu = dominant || policy.as_ref().is_some_and(|policy| policy.check_cpu);
        let mut cluster = cluster.clone().unwrap_or_default();
        devices::fold_containers(&mut cluster, &policy.clone().unwrap_or_default().device_resource);
        let counted = |node: &Node| match node.state() {
            NodeState::Down => Amounts::new(),
            NodeState::Draining => (amounts(&node.capacity).into_iter())
                .map(|(name, amount)| {
                    (name.clone(), amount.min(get(&amounts(&node.allocated), &name.1)))
                })
                .collect(),
            _ => amounts(&node.capacity),
        };
        let capacity = match &cluster.totals {
            Some(totals) => amounts(&totals.capacity),
            None => sum(cluster.nodes.iter().map(counted)),
        };
        cluster.queues.iter_mut().for_each(|queue| sized_for::scale(queue, &capacity));
        let terminating =
            cluster.containers.iter().filter(|c| c.terminating).map(Placed::from).collect();
        Self {
            terminating,
            promised: Vec::new(),
            reserved: Vec::new(),
            cluster,
            policy: policy.clone().unwrap_or_default(),
            dominant,
            checks_cpu,
            capacity,
            granted: Vec::new(),
            granted_devices: Vec::new(),
        }
    }

    /// The same cluster with nothing running.
    fn emptied(&self) -> Self {
        let (granted, terminating, promised, reserved) = Default::default();
        let mut world = Self { granted, terminating, promised, reserved, ..self.clone() };
        world.granted_devices.clear();
        for node in &mut world.cluster.nodes {
            node.allocated = None;
            node.device_allocated.fill(0);
        }
        for application in &mut world.cluster.applications {
            (application.allocated, application.master_allocated) = (None, None);
        }
        for queue in &mut world.cluster.queues {
            (queue.other_allocated, queue.other_master_allocated) = (None, None);
        }
        world
    }

    /// The same cluster once all that will end by itself has ended.
    fn with_only_open_ended(&self) -> Self {
        let mut world = self.emptied();
        for container in self.cluster.containers.iter().filter(|c| c.open_ended && !c.terminating) {
            // A candidate may have the same id, and this is no grant to it.
            let request = &Candidate { id: String::new(), ..container.request.clone().unwrap() };
            // It counts as its sums do, so a master that holds nothing does not show.
            if !amounts(&request.resources).is_empty() {
                world.grant(request, &container.node, &container.devices);
            }
        }
        world
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.cluster.nodes.iter().find(|node| node.name == name)
    }

    fn node_count(&self) -> u32 {
        let sent = self.cluster.nodes.iter().filter(|node| schedulable(node)).count() as u32;
        self.cluster.totals.as_ref().map_or(sent, |totals| totals.node_count)
    }

    pub fn application(&self, id: &str) -> Application {
        self.cluster.applications.iter().find(|a| a.id == id).cloned().unwrap_or_default()
    }

    /// From the top down to the queue.
    pub fn path(&self, queue: &str) -> Vec<&Queue> {
        let Some(queue) = self.cluster.queues.iter().find(|other| other.name == queue) else {
            return vec![];
        };
        [self.path(&queue.parent), vec![queue]].concat()
    }

    /// Promises count as running.
    fn granted_where(&self, wanted: impl Fn(&Candidate) -> bool) -> Amounts {
        let promised = self.promised.iter().map(|placed| &placed.request);
        let all = self.granted.iter().map(|(c, _)| c).chain(promised);
        sum(all.filter(|c| wanted(c)).map(|c| amounts(&c.resources)))
    }

    fn held(&self, application: &str) -> Amounts {
        sum([
            amounts(&self.application(application).allocated),
            self.granted_where(|c| c.application == application),
        ])
    }

    /// The empty name is the whole cluster.
    pub fn used(&self, queue: &str) -> Amounts {
        let is_below = |leaf: &str| {
            queue.is_empty() || self.path(leaf).iter().any(|other| other.name == queue)
        };
        let applications = self
            .cluster
            .applications
            .iter()
            .filter(|a| is_below(&a.queue))
            .map(|a| amounts(&a.allocated));
        let others = self
            .cluster
            .queues
            .iter()
            .filter(|q| is_below(&q.name))
            .map(|q| amounts(&q.other_allocated));
        sum(applications
            .chain(others)
            .chain([self.granted_where(|c| is_below(&self.application(&c.application).queue))]))
    }

    fn free(&self, node: &Node, resource: &str) -> i128 {
        let granted = self.granted.iter().filter(|(_, name)| *name == node.name);
        let used =
            sum(granted.map(|(c, _)| amounts(&c.resources)).chain([amounts(&node.allocated)]));
        let [terminating, promised, reserved] =
            self.claimed(resource, |placed| placed.node.as_ref() == Some(&node.name));
        let now = get(&used, resource);
        (get(&amounts(&node.capacity), resource) - now.max(now - terminating + promised + reserved))
            .max(0)
    }

    fn left(&self, resource: &str) -> i128 {
        match self.cluster.totals {
            Some(_) => {
                get(&self.capacity, resource)
                    - self.taken(&self.used(""), resource, |placed| placed.node.is_some())
            }
            None => self
                .cluster
                .nodes
                .iter()
                .filter(|node| schedulable(node))
                .map(|node| self.free(node, resource))
                .sum(),
        }
    }

    pub fn servable<'a>(&self, eligible: &[&'a Candidate]) -> Vec<&'a Candidate> {
        eligible
            .iter()
            .copied()
            .filter(|c| self.lacking(c, |name| self.left(name)).is_none())
            .collect()
    }

    /// An answer to `Evaluate`, without explanation or entitlements.
    pub fn ordering(&self, candidates: &[Candidate]) -> Ordering {
        let mut candidates: Vec<&Candidate> = candidates.iter().collect();
        candidates.sort_by_key(|candidate| &candidate.id);
        let (mut eligible, mut rejections) = (Vec::new(), Vec::new());
        for &candidate in &candidates {
            let rivals: Vec<_> =
                candidates.iter().copied().filter(|other| other.node == candidate.node).collect();
            match self.refusal(candidate, &candidate.node, &rivals) {
                None => eligible.push((candidate, self.locality(candidate, &candidate.node))),
                Some((reason, subject)) => {
                    rejections.push(Rejection {
                        candidate_id: candidate.id.clone(),
                        reason: reason.into(),
                        subject,
                    });
                }
            }
        }
        let servable = self.servable(&eligible.iter().map(|(c, _)| *c).collect::<Vec<_>>());
        let mut contenders: Vec<_> = (eligible.into_iter())
            .map(|(candidate, locality)| Contender {
                candidate,
                locality,
                asked: amounts(&candidate.resources),
                has_reservation: false,
            })
            .collect();
        let mut candidate_ids = Vec::new();
        while let Some(first) = self.first("", &contenders, &servable) {
            let id = first.candidate.id.clone();
            contenders.retain(|contender| contender.candidate.id != id);
            candidate_ids.push(id);
        }
        Ordering {
            eligible_count: candidate_ids.len() as u32,
            rejected_count: rejections.len() as u32,
            candidate_ids,
            rejections,
            ..Default::default()
        }
    }
}
