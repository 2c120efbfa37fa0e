//! A cluster's objects, and their mapping to the messages of a request.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use schedpolicy_api::{self as api, NodeState};

use super::constraints::OUTAGE_TAINTS;
use super::gangs::{self, Membership};
use super::item::{Budget, Item};
use super::pod::Pod;
use super::queue::Queue;
use super::requests::PODS;
use super::selectors::AntiAffinities;
use super::volumes::Storage;

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Each takes one of the names of resources that a request may have.
const MOST_HOST_PORTS: usize = 64;

#[derive(Default)]
pub struct Cluster {
    pub nodes: BTreeMap<String, api::Node>,
    pub pods: BTreeMap<String, Box<Pod>>,
    /// The queue of each namespace that names one.
    pub namespaces: BTreeMap<String, String>,
    pub queues: BTreeMap<String, Queue>,
    pub pod_groups: BTreeMap<String, u32>,
    pub budgets: BTreeMap<String, Budget>,
    storage: Storage,
}

/// Returns whether that changed anything.
fn set<T: PartialEq>(map: &mut BTreeMap<String, T>, key: String, value: Option<T>) -> bool {
    let is_changed = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    is_changed
}

impl Cluster {
    /// Returns whether it differs from what was known.
    pub fn apply(&mut self, item: Item) -> bool {
        match item {
            Item::Node(node) => set(&mut self.nodes, node.name.clone(), Some(*node)),
            Item::Pod(pod) => set(&mut self.pods, pod.id.clone(), Some(pod)),
            Item::Gone(id) => set(&mut self.pods, id, None),
            Item::Namespace { name, queue } => set(&mut self.namespaces, name, queue),
            Item::Queue(name, queue) => set(&mut self.queues, name, Some(queue)),
            Item::PodGroup { id, size } => set(&mut self.pod_groups, id, Some(size)),
            Item::Budget(id, budget) => set(&mut self.budgets, id, Some(budget)),
            Item::Claim(id, claim) => set(&mut self.storage.claims, id, Some(claim)),
            Item::Volume(name, terms) => set(&mut self.storage.volumes, name, Some(terms)),
            Item::StorageClass { name, class, is_default } => {
                if is_default {
                    self.storage.default_class.clone_from(&name);
                }
                set(&mut self.storage.classes, name, Some(class))
            }
            Item::Other { .. } => false,
        }
    }

    pub(super) fn lacks_claims(&self) -> bool {
        self.storage.claims.is_empty() && self.storage.classes.is_empty()
    }

    /// Those that hold resources, or wait for them.
    pub fn live_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(|pod| &**pod).filter(|pod| !pod.has_succeeded)
    }

    /// By the id of each waiting pod that cannot start alone.
    pub fn gangs(&self, is_waiting: impl Fn(&Pod) -> bool) -> HashMap<&str, Membership<'_>> {
        gangs::memberships(self.pods.values().map(|pod| &**pod), &self.pod_groups, is_waiting)
    }

    /// For a request about these pods.
    pub fn mapping<'a>(&'a self, waiting: impl Iterator<Item = &'a Pod>) -> Mapping<'a> {
        let mut anti_affinities = AntiAffinities::default();
        for pod in self.live_pods().filter(|pod| pod.is_bound() || pod.release.is_some()) {
            anti_affinities.add(pod.namespace(), &pod.constraints.anti_affinity);
        }
        let ports: BTreeSet<_> =
            waiting.flat_map(|pod| &pod.constraints.host_ports).map(String::as_str).collect();
        let host_ports = ports.into_iter().take(MOST_HOST_PORTS).collect();
        Mapping { cluster: self, anti_affinities, host_ports }
    }
}

pub struct Mapping<'a> {
    cluster: &'a Cluster,
    anti_affinities: AntiAffinities<'a>,
    /// Those that waiting pods ask for. Each is a resource of which every node has one.
    host_ports: BTreeSet<&'a str>,
}

impl<'a> Mapping<'a> {
    pub fn policy(&self) -> api::Policy {
        let unshared = [PODS].into_iter().chain(self.host_ports.iter().copied());
        api::Policy { unshared_resources: unshared.map(Into::into).collect(), ..Default::default() }
    }

    /// Those of its host ports that count as resources.
    pub fn host_ports(&self, pod: &'a Pod) -> impl Iterator<Item = &'a str> {
        let is_own = |port: &&str| pod.constraints.host_ports.iter().any(|own| own == port);
        self.host_ports.iter().copied().filter(is_own)
    }

    pub fn amounts(&self, pod: &'a Pod) -> impl Iterator<Item = (&'a str, i64)> {
        pod.amounts().chain(self.host_ports(pod).map(|port| (port, 1)))
    }

    /// Without an application or a gang.
    pub fn candidate(&self, pod: &'a Pod) -> api::Candidate {
        let mut candidate =
            api::Candidate { resources: Some(self.amounts(pod).collect()), ..pod.candidate() };
        let mut unmodelled = None;
        for (name, template) in &pod.constraints.claims {
            let id = format!("{}/{name}", pod.namespace());
            unmodelled = unmodelled.or(self
                .cluster
                .storage
                .require(&mut candidate, &id, template.as_ref())
                .err());
        }
        if !pod.is_bound() && self.anti_affinities.select(pod.namespace(), &pod.labels) {
            unmodelled = Some("another pod's podAntiAffinity".into());
        } else if !pod.is_bound()
            && pod
                .constraints
                .host_ports
                .iter()
                .any(|port| !self.host_ports.contains(port.as_str()))
        {
            unmodelled = Some(format!("more than {MOST_HOST_PORTS} different host ports"));
        }
        if candidate.unmodelled_constraint.is_empty() {
            candidate.unmodelled_constraint = unmodelled.unwrap_or_default();
        }
        candidate
    }

    /// A pod that holds room on `node`.
    pub fn container(&self, pod: &'a Pod, application: &str, node: &str) -> api::Container {
        let in_namespace = format!("{}/", pod.namespace());
        let budgets = self
            .cluster
            .budgets
            .range(in_namespace.clone()..)
            .take_while(|(id, _)| id.starts_with(&in_namespace));
        let covering = budgets.filter(|(_, budget)| {
            budget.selector.as_ref().is_some_and(|all| all.selects(&pod.labels))
        });
        let budgets: Vec<_> = covering.map(|(id, _)| id.clone()).collect();
        let gang = pod.gang().unwrap_or("").to_owned();
        api::Container {
            request: Some(api::Candidate {
                application: application.into(),
                gang,
                ..self.candidate(pod)
            }),
            node: node.into(),
            started_at: pod.started_at.or(pod.release.as_ref().map(|release| release.at)),
            terminating: pod.is_terminating,
            // The Eviction API refuses a pod with two budgets.
            non_preemptible: budgets.len() > 1 || pod.is_never_a_victim(),
            budgets,
            open_ended: pod.is_open_ended,
            ..Default::default()
        }
    }

    pub fn budgets(&self) -> Vec<api::DisruptionBudget> {
        let message = |(name, budget): (&String, &Budget)| api::DisruptionBudget {
            name: name.clone(),
            evictions_allowed: budget.evictions_allowed,
        };
        self.cluster.budgets.iter().map(message).collect()
    }

    /// kube-scheduler goes by taints, and not by a node's state. But such a node would count as
    /// capacity, so it is opened only if some candidate tolerates what closed it.
    pub fn nodes(&self, candidates: &[api::Candidate]) -> Vec<api::Node> {
        let tolerations = candidates.iter().flat_map(|candidate| &candidate.tolerations);
        let tolerated: BTreeSet<_> = tolerations
            .filter(|one| one.effect != "NoExecute")
            .map(|one| one.key.as_str())
            .collect();
        let message = |node: &api::Node| {
            let mut node = node.clone();
            let closing: &[&str] =
                if node.state() == NodeState::Down { &OUTAGE_TAINTS } else { &[CORDON_TAINT] };
            let mut taints = node
                .taints
                .iter()
                .map(|taint| taint.key.as_str())
                .filter(|key| closing.contains(key));
            if taints.any(|key| tolerated.contains(key) || tolerated.contains("")) {
                node.set_state(NodeState::Unspecified);
            }
            let ports = self.host_ports.iter().map(|&port| (port, 1));
            node.capacity.get_or_insert_default().combine(ports, |_, one| one);
            node
        };
        self.cluster.nodes.values().map(message).collect()
    }
}
