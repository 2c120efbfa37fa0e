//! A pod, boiled down to what scheduling needs.

use schedpolicy_api::{self as api, Timestamp};

use super::constraints::Constraints;
use super::fields::{Metadata, OwnerReference, Spec, Status};
use super::gangs::Group;
use super::selectors::{Labels, Selector};
use super::{PLANNED_NODE, QUEUE, RELEASED_AT, requests};

/// The service refuses longer strings.
const LONGEST_REMARK_BYTES: usize = 1000;
/// Of the classes system-cluster-critical and system-node-critical.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Default, PartialEq)]
pub struct Pod {
    /// `namespace/name`.
    pub id: String,
    pub uid: String,
    pub resource_version: String,
    /// Empty until it is bound.
    pub node: String,
    pub gates: Vec<String>,
    pub owner: Owner,
    pub priority: i32,
    pub created_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub is_terminating: bool,
    /// It will not end by itself.
    pub is_open_ended: bool,
    /// It is kept only because its gang counts it.
    pub has_succeeded: bool,
    /// kube-scheduler has tried it, and found no node.
    pub is_unschedulable: bool,
    pub release: Option<Release>,
    /// What the cluster says of why it does not run.
    pub remark: String,
    pub(super) never_preempts: bool,
    pub(super) labels: Labels,
    pub(super) requests: Box<[(Box<str>, i64)]>,
    pub(super) constraints: Constraints,
    pub(super) group: Option<Group>,
    /// Of a manifest that stands for several pods.
    pub(super) replicas: Option<u32>,
}

#[derive(Clone, Default, PartialEq)]
pub enum Owner {
    #[default]
    None,
    /// One that would replace the pod, by its UID.
    Controller(String),
    /// A DaemonSet's or a static pod, which never leaves its node.
    Node,
}

/// What the controller wrote on a pod when it lifted the gate.
#[derive(Clone, PartialEq)]
pub struct Release {
    pub node: String,
    pub at: Timestamp,
    pub is_pinned: bool,
}

impl Pod {
    /// `None` for a pod that holds nothing and never will.
    pub(super) fn read(metadata: Metadata, mut spec: Spec, status: Status) -> Option<Self> {
        let (group, is_terminating) = (Group::of(&metadata), metadata.deletion_timestamp.is_some());
        let has_succeeded = status.phase == "Succeeded";
        if status.phase == "Failed"
            || (has_succeeded && group.is_none())
            || (is_terminating && spec.node_name.is_empty())
        {
            return None;
        }
        let requests = requests::amounts(&requests::of_pod(&spec, &status))
            .map(|(name, amount)| (name.into(), amount))
            .collect();
        let controller = metadata.owner_references.iter().find(|owner| owner.controller);
        let owner = controller.map_or(Owner::None, |owner| match owner.kind.as_str() {
            "DaemonSet" | "Node" => Owner::Node,
            _ => Owner::Controller(owner.uid.clone()),
        });
        let is_service = owner == Owner::Node || runs_until_deleted(&spec, controller);
        let mut pod = Self {
            id: metadata.id(),
            node: std::mem::take(&mut spec.node_name),
            gates: spec.scheduling_gates.drain(..).map(|gate| gate.name).collect(),
            owner,
            priority: spec.priority,
            never_preempts: spec.preemption_policy == "Never",
            created_at: metadata.creation_timestamp,
            started_at: status.start_time,
            is_terminating,
            is_open_ended: is_service && !is_terminating,
            has_succeeded,
            is_unschedulable: status
                .conditions
                .iter()
                .any(|condition| condition.reason == "Unschedulable"),
            release: None,
            remark: remark(&status),
            requests,
            constraints: Constraints::of(&metadata.name, spec),
            group,
            replicas: None,
            labels: metadata
                .labels
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        };
        let at = metadata.annotations.get(RELEASED_AT).and_then(|time| Timestamp::parse(time));
        if let Some((node, at)) =
            metadata.annotations.get(PLANNED_NODE).zip(at).filter(|_| pod.gates.is_empty())
        {
            let is_pinned = pod.constraints.candidate().node == *node;
            pod.release = Some(Release { node: node.clone(), at, is_pinned });
        }
        Some(pod)
    }

    pub fn namespace(&self) -> &str {
        self.id.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.id.split_once('/').map_or(&self.id, |(_, name)| name)
    }

    pub fn amounts(&self) -> impl Iterator<Item = (&str, i64)> {
        self.requests.iter().map(|(name, amount)| (&**name, *amount))
    }

    pub fn is_bound(&self) -> bool {
        !self.node.is_empty()
    }

    /// A node's own pod would only come back to it, and the cluster needs its critical ones.
    pub(super) fn is_never_a_victim(&self) -> bool {
        self.owner == Owner::Node || self.priority >= CRITICAL_PRIORITY
    }

    /// Ours is its only gate.
    pub fn waits_for_queue(&self) -> bool {
        self.gates == [QUEUE]
    }

    pub fn gang(&self) -> Option<&str> {
        self.group.as_ref().map(|group| group.name.as_str())
    }

    /// Its required node affinity, narrowed to one node. `None` if it already names one.
    pub fn affinity_to(&self, node: &str) -> Option<Vec<Selector>> {
        let any_node = [Selector::default()];
        let terms = self.constraints.node_affinity.as_deref().unwrap_or(&any_node);
        let is_free = terms.iter().all(|term| term.match_fields.is_empty());
        is_free.then(|| terms.iter().map(|term| term.on_node(node)).collect())
    }

    /// With its id, order and own constraints.
    pub(super) fn candidate(&self) -> api::Candidate {
        let mut candidate = api::Candidate {
            id: self.id.clone(),
            priority: Some(self.priority).filter(|&priority| priority != 0),
            count: self.replicas,
            never_preempts: self.never_preempts,
            ..self.constraints.candidate()
        };
        if self.is_bound() {
            // Its replacement could go anywhere, unless it belongs to the node.
            if self.owner == Owner::Node {
                candidate.node.clone_from(&self.node);
            } else if self.release.is_some() {
                candidate.node.clear();
            }
        } else {
            candidate.submitted_at = self.created_at;
        }
        candidate
    }
}

fn runs_until_deleted(spec: &Spec, controller: Option<&OwnerReference>) -> bool {
    let always_restarts = ["", "Always"].contains(&spec.restart_policy.as_str());
    // The workers of an MPIJob or the like may always restart, and still go when their job ends.
    let is_part_of_job = controller.is_some_and(|owner| owner.kind.ends_with("Job"));
    always_restarts && !is_part_of_job && spec.active_deadline_seconds.is_none()
}

fn remark(status: &Status) -> String {
    if status.phase != "Pending" {
        return String::new();
    }
    let refusal = status
        .conditions
        .iter()
        .find(|condition| condition.r#type == "PodScheduled" && condition.status == "False");
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let mut waiting = containers.filter_map(|container| container.state.waiting.as_ref());
    let mut remark = match (refusal, waiting.find(|waiting| waiting.reason != "PodInitializing")) {
        (Some(refusal), _) if refusal.reason == "SchedulingGated" => String::new(),
        (Some(refusal), _) => refusal.message.clone(),
        (_, Some(waiting)) if waiting.message.is_empty() => waiting.reason.clone(),
        (_, Some(waiting)) => format!("{}: {}", waiting.reason, waiting.message),
        (None, None) => String::new(),
    };
    remark.truncate(remark.floor_char_boundary(LONGEST_REMARK_BYTES));
    remark
}
