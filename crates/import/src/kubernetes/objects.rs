//! The fields of nodes and pods that matter here. Each object is boiled down to an [`Item`] as soon
//! as it is read, so that a large list never lies in memory whole.

use std::collections::BTreeMap;

use schedpolicy_api::{self as api, NodeState};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::constraints::{self, Affinity, PodTerm, Spread, Toleration};
use super::requests::{self, ResourceList};

/// Far smaller than a map, for the few labels of a pod.
pub type Labels = Box<[(Box<str>, Box<str>)]>;

pub fn label<'a>(labels: &'a Labels, key: &str) -> Option<&'a str> {
    labels.iter().find(|(other, _)| &**other == key).map(|(_, value)| &**value)
}

/// A list, or one object.
#[derive(Deserialize)]
#[serde(try_from = "Object")]
pub struct Document {
    pub kind: String,
    pub items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(try_from = "Object")]
pub enum Item {
    Node(Box<api::Node>),
    Pod(Box<Pod>),
    /// A pod that holds nothing and never will.
    Gone,
    Other(String),
}

pub struct Pod {
    /// `namespace/name`.
    pub id: String,
    pub labels: Labels,
    pub requests: Box<[(Box<str>, i64)]>,
    pub state: State,
}

pub enum State {
    Bound {
        started_at: Option<api::Timestamp>,
        terminating: bool,
        node: String,
        priority: Option<i32>,
        repels: Vec<PodTerm>,
    },
    Gated,
    /// Without its id, application and resources.
    Pending(Box<api::Candidate>),
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a Kubernetes object or list")]
pub struct Object {
    kind: String,
    items: Option<Vec<Item>>,
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    creation_timestamp: Option<api::Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
}

/// A node's or a pod's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
    node_name: String,
    priority: i32,
    scheduling_gates: Vec<IgnoredAny>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Requirements,
    pub overhead: ResourceList,
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<Spread>,
    pub volumes: Vec<BTreeMap<String, IgnoredAny>>,
    pub resource_claims: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub resources: Requirements,
    pub restart_policy: String,
    pub ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub host_port: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: ResourceList,
}

/// A node's or a pod's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    start_time: Option<api::Timestamp>,
    allocatable: Option<ResourceList>,
    phase: String,
    pub conditions: Vec<Condition>,
    /// Before Kubernetes 1.33.
    pub resize: String,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    status: String,
    pub reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub resources: Option<Requirements>,
    pub allocated_resources: ResourceList,
}

impl TryFrom<Object> for Document {
    type Error = String;

    fn try_from(mut object: Object) -> Result<Self, String> {
        let kind = object.kind.clone();
        let items = match object.items.take() {
            Some(items) => items,
            None if kind.is_empty() || kind.ends_with("List") => Vec::new(),
            None => vec![object.try_into()?],
        };
        Ok(Self { kind, items })
    }
}

impl TryFrom<Object> for Item {
    type Error = String;

    fn try_from(object: Object) -> Result<Self, String> {
        // The items of a NodeList or a PodList, straight from the API server, name no kind.
        let kind = match object.kind.as_str() {
            "" if object.status.allocatable.is_some() => "Node",
            "" if !object.spec.containers.is_empty() => "Pod",
            "" => "unnamed",
            kind => kind,
        };
        match kind {
            "Node" | "Pod" if object.metadata.name.is_empty() => {
                Err(format!("a {kind} has no metadata.name"))
            }
            "Node" => Ok(Self::Node(Box::new(node(object)))),
            "Pod" => Ok(pod(object).map_or(Self::Gone, |pod| Self::Pod(Box::new(pod)))),
            _ => Ok(Self::Other(kind.to_owned())),
        }
    }
}

fn node(Object { metadata, spec, status, .. }: Object) -> api::Node {
    let is_ready = status
        .conditions
        .iter()
        .all(|condition| condition.r#type != "Ready" || condition.status == "True");
    let state = match (is_ready, spec.unschedulable) {
        (true, false) => NodeState::Unspecified,
        (true, true) => NodeState::Draining,
        (false, _) => NodeState::Down,
    };
    let taints = spec.taints.into_iter().filter(|taint| taint.effect != "PreferNoSchedule");
    api::Node {
        name: metadata.name,
        capacity: Some(requests::amounts(&status.allocatable.unwrap_or_default()).collect()),
        state: state.into(),
        labels: metadata.labels.unwrap_or_default(),
        taints: taints
            .map(|Taint { key, value, effect }| api::Taint { key, value, effect })
            .collect(),
        ..Default::default()
    }
}

fn pod(Object { metadata, spec, status, .. }: Object) -> Option<Pod> {
    let is_bound = !spec.node_name.is_empty();
    if ["Succeeded", "Failed"].contains(&status.phase.as_str())
        || (!is_bound && metadata.deletion_timestamp.is_some())
    {
        return None;
    }
    let requests = requests::amounts(&requests::of_pod(&spec, &status))
        .map(|(name, amount)| (name.into(), amount))
        .collect();
    let priority = Some(spec.priority).filter(|&priority| priority != 0);
    let state = if is_bound {
        State::Bound {
            node: spec.node_name,
            priority,
            repels: spec.affinity.pod_anti_affinity.required,
            started_at: status.start_time,
            terminating: metadata.deletion_timestamp.is_some(),
        }
    } else if !spec.scheduling_gates.is_empty() {
        State::Gated
    } else {
        State::Pending(Box::new(api::Candidate {
            priority,
            submitted_at: metadata.creation_timestamp,
            ..constraints::of_pod(spec)
        }))
    };
    Some(Pod {
        id: format!("{}/{}", metadata.namespace.as_deref().unwrap_or("default"), metadata.name),
        labels: metadata
            .labels
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
        requests,
        state,
    })
}
