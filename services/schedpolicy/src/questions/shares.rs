//! Who holds more than their guarantee, or their share.

use std::collections::HashMap;

use anyhow::Result;
use schedpolicy_api::{
    Calculator, ClusterSnapshot, MEMORY, NodeState, PlanRequest, QueueEntitlement, Resources,
};
use schedpolicy_client::Backend;
use serde::Serialize;

use super::workloads::Index;

#[derive(Serialize)]
pub struct Shares {
    pub calculator: &'static str,
    /// The furthest over first.
    pub queues: Vec<Holder>,
    pub applications: Vec<Holder>,
}

/// In the resource in which its ratio is largest.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub name: String,
    pub resource: String,
    pub held: i64,
    /// Its guarantee, or else its part by weight among those that hold or ask for something.
    pub due: i64,
    pub is_guaranteed: bool,
    /// Absent where nothing is due.
    pub ratio: Option<f64>,
    pub waiting: u64,
}

pub fn ask(backend: &Backend, request: &mut PlanRequest) -> Result<Shares> {
    // With no candidates, the answer's holdings are the snapshot's.
    let candidates = std::mem::take(&mut request.candidates);
    let answer = super::plan(backend, request);
    request.candidates = candidates;
    Ok(Shares::new(request, &answer?.queues))
}

/// Held against guaranteed, in the resource where that is largest. Under Default only memory counts.
pub fn against(held: &Resources, due: &Resources, counts: impl Fn(&str) -> bool) -> Option<Holder> {
    let ratios = due
        .amounts()
        .filter(|&(name, due)| due > 0 && counts(name))
        .map(|(name, due)| (held.amount(name) as f64 / due as f64, name, due));
    let (ratio, resource, due) =
        ratios.reduce(|largest, next| if next.0 > largest.0 { next } else { largest })?;
    Some(Holder {
        resource: resource.into(),
        held: held.amount(resource),
        due,
        ratio: Some(ratio),
        ..Holder::default()
    })
}

/// By queue, at the cluster's size.
pub fn guarantees<'a>(
    cluster: &'a Option<ClusterSnapshot>,
    answer: &'a [QueueEntitlement],
) -> HashMap<&'a str, &'a Resources> {
    let stated = cluster
        .iter()
        .flat_map(|cluster| &cluster.queues)
        .map(|queue| (&queue.name, &queue.guaranteed));
    let scaled = answer.iter().map(|queue| (&queue.queue, &queue.guaranteed));
    stated
        .chain(scaled)
        .filter_map(|(name, guaranteed)| Some((name.as_str(), guaranteed.as_ref()?)))
        .collect()
}

fn capacity(cluster: &ClusterSnapshot) -> Resources {
    let nodes = cluster.nodes.iter().filter(|node| node.state() != NodeState::Down);
    let summed = || nodes.flat_map(|node| &node.capacity).flat_map(Resources::amounts).collect();
    cluster
        .totals
        .as_ref()
        .map_or_else(summed, |totals| totals.capacity.clone().unwrap_or_default())
}

/// A queue or an application.
#[derive(Default)]
struct Member<'a> {
    parent: &'a str,
    weight: f64,
    held: Resources,
    waiting: u64,
}

impl Member<'_> {
    fn is_active(&self) -> bool {
        self.waiting > 0 || self.held != Resources::default()
    }
}

impl Shares {
    fn new(request: &PlanRequest, answer: &[QueueEntitlement]) -> Self {
        let none = ClusterSnapshot::default();
        let cluster = request.cluster.as_ref().unwrap_or(&none);
        let (queues, applications) = members(request, cluster, answer);
        let mut sibling_weights: HashMap<&str, f64> = HashMap::new();
        for member in
            queues.values().chain(applications.values()).filter(|member| member.is_active())
        {
            *sibling_weights.entry(member.parent).or_default() += member.weight;
        }
        let part_of_cluster = |member| {
            let path =
                std::iter::successors(Some(member), |member: &&Member| queues.get(member.parent));
            let part = |member: &Member| {
                let own_if_idle = if member.is_active() { 0.0 } else { member.weight };
                member.weight
                    / (sibling_weights.get(member.parent).unwrap_or(&0.0) + own_if_idle).max(1.0)
            };
            path.map(part).product::<f64>()
        };
        let (capacity, guarantees) = (capacity(cluster), guarantees(&request.cluster, answer));
        let unshared: Vec<_> =
            request.policy.iter().flat_map(|policy| &policy.unshared_resources).collect();
        let counts = |name: &str| name == MEMORY || request.calculator() != Calculator::Default;
        let is_shared = |name: &str| counts(name) && unshared.iter().all(|other| *other != name);
        let holder = |name: &str, member, guaranteed: Option<&&Resources>| {
            let part = part_of_cluster(member);
            let by_weight = capacity
                .amounts()
                .map(|(name, all)| (name, (all as f64 * part).round() as i64))
                .collect();
            let of_guarantee =
                guaranteed.and_then(|guaranteed| against(&member.held, guaranteed, counts));
            let is_guaranteed = of_guarantee.is_some();
            let otherwise = || Holder {
                resource: MEMORY.into(),
                held: member.held.memory_bytes,
                ..Holder::default()
            };
            let holder = of_guarantee
                .or_else(|| against(&member.held, &by_weight, is_shared))
                .unwrap_or_else(otherwise);
            Holder { name: name.into(), is_guaranteed, waiting: member.waiting, ..holder }
        };
        let sorted = |mut holders: Vec<Holder>| {
            let ratio = |holder: &Holder| {
                holder.ratio.unwrap_or(if holder.held > 0 { f64::INFINITY } else { 0.0 })
            };
            holders.sort_by(|a, b| ratio(b).total_cmp(&ratio(a)).then_with(|| a.name.cmp(&b.name)));
            holders
        };
        Self {
            calculator: super::calculator_name(request),
            queues: sorted(
                queues
                    .iter()
                    .map(|(name, queue)| holder(name, queue, guarantees.get(name)))
                    .collect(),
            ),
            applications: sorted(
                applications
                    .iter()
                    .filter(|(_, member)| member.is_active())
                    .map(|(id, member)| holder(id, member, None))
                    .collect(),
            ),
        }
    }
}

type Members<'a> = HashMap<&'a str, Member<'a>>;

/// The queues, and the applications.
fn members<'a>(
    request: &PlanRequest,
    cluster: &'a ClusterSnapshot,
    answer: &[QueueEntitlement],
) -> (Members<'a>, Members<'a>) {
    let member = |parent: &'a str, weight: Option<u32>, held: &Option<Resources>| Member {
        parent,
        weight: weight.unwrap_or(1).into(),
        held: held.clone().unwrap_or_default(),
        waiting: 0,
    };
    let held: HashMap<_, _> = answer.iter().map(|queue| (&queue.queue, &queue.allocated)).collect();
    let mut queues: Members = (cluster.queues.iter())
        .map(|queue| {
            (
                queue.name.as_str(),
                member(
                    &queue.parent,
                    queue.weight,
                    held.get(&queue.name).copied().unwrap_or(&None),
                ),
            )
        })
        .collect();
    let mut applications: Members = (cluster.applications.iter())
        .map(|one| (one.id.as_str(), member(&one.queue, one.weight, &one.allocated)))
        .collect();
    for running in cluster
        .containers
        .iter()
        .filter(|container| !container.terminating)
        .flat_map(|container| &container.request)
    {
        if let Some(application) = applications.get_mut(running.application.as_str()) {
            application.held.combine(
                running.resources.iter().flat_map(Resources::amounts),
                i64::saturating_add,
            );
        }
    }
    let index = Index::new(&request.cluster, &[]);
    for candidate in &request.candidates {
        let count = u64::from(candidate.count.unwrap_or(1));
        applications
            .get_mut(candidate.application.as_str())
            .into_iter()
            .for_each(|application| application.waiting += count);
        for name in index.path(index.queue_of(&candidate.application)) {
            queues.get_mut(name).into_iter().for_each(|queue| queue.waiting += count);
        }
    }
    (queues, applications)
}
