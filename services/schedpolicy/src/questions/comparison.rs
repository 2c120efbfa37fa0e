//! Two plans side by side. This is also the JSON that `compare` prints.

use std::collections::{BTreeMap, HashMap};

use schedpolicy_api::{
    Calculator, Candidate, ClusterSnapshot, PlanRequest, PlanResponse, Resources,
};
use serde::Serialize;

/// The label of [`by_priority_then_age`].
pub const KUBERNETES: &str = "Kubernetes";

const NOT_MODELLED_OF_KUBERNETES: &[&str] = &[
    "kube-scheduler's preemption",
    "its back-off after a failed attempt",
    "its preferences among nodes",
];
const NOT_MODELLED: &[&str] = &[
    "user limits that the request does not state",
    "limits on running applications",
    "preemption and reservations",
    "rounding up to a minimum allocation",
    "the order in which nodes heartbeat",
];

pub struct Round {
    pub label: &'static str,
    pub request: PlanRequest,
    pub response: PlanResponse,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub before: Side,
    pub after: Side,
    /// Largest gain first, then by name.
    pub queues: Vec<Change>,
    pub applications: Vec<Change>,
    pub not_modelled: &'static [&'static str],
    /// The request is of a cluster under Default, where YARN rewrites every request to one core.
    pub cpu_demand_unknown: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Side {
    pub label: &'static str,
    pub calculator: &'static str,
    pub granted: u64,
    pub pending: u64,
    /// Worst first. Only Default, which does not check cpu, has any.
    pub overcommitted_nodes: Vec<Overcommit>,
    /// By constraint: the candidates that it keeps from ever being placed.
    pub unmodelled_candidates: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overcommit {
    /// Empty for a snapshot with totals and no nodes.
    pub node: String,
    pub capacity_cpu_millis: i64,
    pub allocated_cpu_millis: i64,
}

#[derive(Default, Serialize)]
pub struct Change {
    pub name: String,
    pub before: Granted,
    pub after: Granted,
    /// In containers.
    pub gain: i64,
}

#[derive(Default, PartialEq, Serialize)]
pub struct Granted {
    pub containers: i64,
    pub resources: Resources,
}

impl Comparison {
    pub fn new([before, after]: &[Round; 2], cpu_demand_unknown: bool) -> Self {
        let ([queues, applications], [queues_after, applications_after]) =
            (before.tally(), after.tally());
        Self {
            before: before.side(),
            after: after.side(),
            queues: changes(queues, queues_after),
            applications: changes(applications, applications_after),
            not_modelled: if before.label == KUBERNETES {
                NOT_MODELLED_OF_KUBERNETES
            } else {
                NOT_MODELLED
            },
            cpu_demand_unknown,
        }
    }
}

/// What kube-scheduler does: priority, then age, with no queues, shares or gangs, on the emptiest node.
pub fn by_priority_then_age(request: &PlanRequest) -> PlanRequest {
    let mut cluster = request.cluster.clone().unwrap_or_default();
    let applications = std::mem::take(&mut cluster.applications);
    let priorities: HashMap<_, _> =
        applications.iter().map(|one| (&one.id, one.priority)).collect();
    let alone = |candidate: &Candidate| Candidate {
        priority: candidate.priority.or(priorities.get(&candidate.application).copied()),
        application: String::new(),
        gang: String::new(),
        priority_rank: 0,
        ..candidate.clone()
    };
    cluster.queues.clear();
    cluster
        .containers
        .iter_mut()
        .flat_map(|container| &mut container.request)
        .for_each(|running| running.application.clear());
    PlanRequest {
        cluster: Some(cluster),
        candidates: request.candidates.iter().map(alone).collect(),
        policy: request.policy.clone(),
        calculator: Calculator::Dominant.into(),
        placement: schedpolicy_api::Placement::Spread.into(),
        ..Default::default()
    }
}

pub fn hides_cpu_demand(request: &PlanRequest) -> bool {
    let mut cores = request
        .candidates
        .iter()
        .flat_map(|candidate| &candidate.resources)
        .map(|size| size.cpu_millis)
        .peekable();
    request.calculator() == Calculator::Default
        && !request.policy.as_ref().is_some_and(|policy| policy.check_cpu)
        && cores.peek().is_some()
        && cores.all(|millis| millis == 1000)
}

type Tally<'a> = BTreeMap<&'a str, Granted>;

fn changes<'a>(mut before: Tally<'a>, after: Tally<'a>) -> Vec<Change> {
    let change = |name: &str, before: Granted, after: Granted| Change {
        name: name.to_owned(),
        gain: after.containers - before.containers,
        before,
        after,
    };
    let mut changes: Vec<_> = after
        .into_iter()
        .map(|(name, after)| change(name, before.remove(name).unwrap_or_default(), after))
        .collect();
    changes
        .extend(before.into_iter().map(|(name, before)| change(name, before, Granted::default())));
    changes.sort_by(|a, b| b.gain.cmp(&a.gain).then_with(|| a.name.cmp(&b.name)));
    changes
}

impl Round {
    fn cluster(&self) -> impl Iterator<Item = &ClusterSnapshot> {
        self.request.cluster.iter()
    }

    /// Each grant's candidate and node.
    fn grants(&self) -> impl Iterator<Item = (&Candidate, &str)> {
        let candidates: HashMap<_, _> =
            self.request.candidates.iter().map(|candidate| (&candidate.id, candidate)).collect();
        self.response.grants.iter().filter_map(move |grant| {
            Some((*candidates.get(&grant.candidate_id)?, grant.node.as_str()))
        })
    }

    /// What the queues and the applications that asked for something were granted.
    fn tally(&self) -> [Tally<'_>; 2] {
        let mut applications: Tally = self
            .request
            .candidates
            .iter()
            .map(|c| (c.application.as_str(), Granted::default()))
            .collect();
        for (candidate, _) in self.grants() {
            applications.entry(&candidate.application).or_default().add(1, &candidate.resources);
        }
        let parents: HashMap<_, _> = self
            .cluster()
            .flat_map(|cluster| &cluster.queues)
            .map(|queue| (&queue.name, &queue.parent))
            .collect();
        let mut queues = Tally::new();
        for application in self.cluster().flat_map(|cluster| &cluster.applications) {
            let Some(granted) = applications.get(application.id.as_str()) else { continue };
            let path = std::iter::successors(Some(&application.queue), |queue| {
                parents.get(queue).copied()
            });
            for queue in path.filter(|queue| !queue.is_empty()) {
                queues.entry(queue).or_default().add(granted.containers, [&granted.resources]);
            }
        }
        [queues, applications]
    }

    fn side(&self) -> Side {
        let mut unmodelled_candidates: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for candidate in self
            .request
            .candidates
            .iter()
            .filter(|candidate| !candidate.unmodelled_constraint.is_empty())
        {
            unmodelled_candidates
                .entry(candidate.unmodelled_constraint.clone())
                .or_default()
                .push(candidate.id.clone());
        }
        Side {
            label: self.label,
            calculator: super::calculator_name(&self.request),
            granted: self.response.grants.len() as u64,
            pending: self.response.pending.iter().map(|pending| u64::from(pending.count)).sum(),
            overcommitted_nodes: if self.request.calculator() == Calculator::Default
                && !self.request.policy.as_ref().is_some_and(|policy| policy.check_cpu)
            {
                self.overcommitted()
            } else {
                Vec::new()
            },
            unmodelled_candidates,
        }
    }

    /// The nodes on which this round's grants pass the cpu that there is.
    fn overcommitted(&self) -> Vec<Overcommit> {
        let cpu = |resources: &Option<Resources>| {
            resources.as_ref().map_or(0, |resources| resources.cpu_millis)
        };
        let mut granted: HashMap<&str, i64> = HashMap::new();
        for (candidate, node) in
            self.grants().filter(|(candidate, _)| cpu(&candidate.resources) > 0)
        {
            let sum = granted.entry(node).or_default();
            *sum = sum.saturating_add(cpu(&candidate.resources));
        }
        for container in self.cluster().flat_map(|cluster| &cluster.containers) {
            let held = container.request.as_ref().map_or(0, |request| cpu(&request.resources));
            // A grant with no node is in the totals, where every container counts.
            let node = if granted.contains_key("") { "" } else { &container.node };
            granted.entry(node).and_modify(|sum| *sum = sum.saturating_add(held));
        }
        let nodes = self
            .cluster()
            .flat_map(|cluster| &cluster.nodes)
            .map(|node| (node.name.as_str(), cpu(&node.capacity), cpu(&node.allocated)));
        let pool = self.cluster().filter_map(|cluster| {
            let held = cluster
                .applications
                .iter()
                .map(|a| &a.allocated)
                .chain(cluster.queues.iter().map(|q| &q.other_allocated));
            Some((
                "",
                cpu(&cluster.totals.as_ref()?.capacity),
                held.map(cpu).fold(0, i64::saturating_add),
            ))
        });
        let mut overcommitted: Vec<_> = (nodes.chain(pool))
            .filter_map(|(node, capacity_cpu_millis, held)| {
                let allocated_cpu_millis = held.saturating_add(*granted.get(node)?);
                (allocated_cpu_millis > capacity_cpu_millis).then(|| Overcommit {
                    node: node.to_owned(),
                    capacity_cpu_millis,
                    allocated_cpu_millis,
                })
            })
            .collect();
        overcommitted.sort_by_cached_key(|node| {
            (node.capacity_cpu_millis - node.allocated_cpu_millis, node.node.clone())
        });
        overcommitted
    }
}

impl Granted {
    fn add<'a>(&mut self, containers: i64, resources: impl IntoIterator<Item = &'a Resources>) {
        self.containers += containers;
        self.resources
            .combine(resources.into_iter().flat_map(Resources::amounts), i64::saturating_add);
    }
}
