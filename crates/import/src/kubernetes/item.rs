//! One object, boiled down as soon as it is read, so that a large list never lies in memory whole.

use schedpolicy_api::{self as api, NodeState};
use serde::Deserialize;
use serde_json::Value;

use super::fields::{Claim, Metadata, Spec, Status, Taint};
use super::pod::Pod;
use super::queue::{Queue, QueueSpec};
use super::selectors::Selector;
use super::volumes::{StorageClass, terms_of_volume};
use super::{QUEUE, requests, workloads};

const ZONE: &str = "topology.kubernetes.io/zone";
const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
const OTHER_KINDS: [&str; 7] = [
    "Namespace",
    "Queue",
    "PodGroup",
    "PodDisruptionBudget",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "StorageClass",
];

/// Namespaced objects go by `namespace/name`.
pub enum Item {
    Node(Box<api::Node>),
    Pod(Box<Pod>),
    /// A pod that holds nothing and never will.
    Gone(String),
    Namespace {
        name: String,
        queue: Option<String>,
    },
    Queue(String, Queue),
    PodGroup {
        id: String,
        size: u32,
    },
    Budget(String, Budget),
    Claim(String, Claim),
    Volume(String, Vec<Selector>),
    StorageClass {
        name: String,
        class: StorageClass,
        is_default: bool,
    },
    Other {
        kind: String,
    },
}

#[derive(PartialEq)]
pub struct Budget {
    pub selector: Option<Selector>,
    pub evictions_allowed: u32,
}

fn field<'a, T: Deserialize<'a> + Default>(value: &'a Value) -> Result<T, String> {
    Option::deserialize(value).map(Option::unwrap_or_default).map_err(|error| error.to_string())
}

impl Item {
    pub(super) fn is_read(kind: &str) -> bool {
        OTHER_KINDS.contains(&kind) || workloads::KINDS.contains(&kind)
    }

    /// An empty `kind` is worked out for nodes and pods.
    pub fn read(kind: &str, object: &Value) -> Result<Self, String> {
        let (spec, status) = (&object["spec"], &object["status"]);
        let kind = match kind {
            "" if status["allocatable"].is_object() => "Node",
            "" if spec["containers"].is_array() => "Pod",
            kind => kind,
        };
        if !Self::is_read(kind) && !["Node", "Pod"].contains(&kind) {
            return Ok(Self::Other { kind: kind.into() });
        }
        let mut metadata: Metadata = field(&object["metadata"])?;
        let (id, name) = (metadata.id(), metadata.name.clone());
        let count = |value: &Value| value.as_u64().unwrap_or(0).min(u32::MAX.into()) as u32;
        let read = || {
            Ok(match kind {
                "Node" | "Pod" => Self::node_or_pod(kind, metadata, field(spec)?, field(status)?)?,
                "Namespace" => Self::Namespace { name, queue: metadata.labels.remove(QUEUE) },
                // Other projects have a kind of this name too.
                "Queue"
                    if object["apiVersion"]
                        .as_str()
                        .is_none_or(|version| version.starts_with("schedpolicy.io/")) =>
                {
                    QueueSpec::message(&name, spec).map_err(|error| error.to_string())?;
                    Self::Queue(
                        name,
                        Queue {
                            generation: metadata.generation,
                            spec: spec.clone(),
                            status: status.clone(),
                        },
                    )
                }
                "PodGroup" => Self::PodGroup { id: metadata.id(), size: count(&spec["minMember"]) },
                "PodDisruptionBudget" => {
                    let evictions_allowed = count(&status["disruptionsAllowed"]);
                    Self::Budget(
                        metadata.id(),
                        Budget { selector: field(&spec["selector"])?, evictions_allowed },
                    )
                }
                "PersistentVolumeClaim" => Self::Claim(metadata.id(), field(spec)?),
                "PersistentVolume" => Self::Volume(name, terms_of_volume(&metadata, field(spec)?)),
                "StorageClass" => {
                    let is_default = metadata
                        .annotations
                        .get(DEFAULT_CLASS)
                        .is_some_and(|value| value == "true");
                    Self::StorageClass { name, class: field(object)?, is_default }
                }
                // One that has a UID is in the cluster, and its pods speak for it.
                _ if workloads::KINDS.contains(&kind) && metadata.uid.is_empty() => {
                    let id = metadata.id();
                    workloads::pod(metadata, field(spec)?)
                        .map_or(Self::Gone(id), |pod| Self::Pod(Box::new(pod)))
                }
                _ => Self::Other { kind: kind.into() },
            })
        };
        read().map_err(|error: String| format!("{kind} {id:?}: {error}"))
    }

    pub(super) fn node_or_pod(
        kind: &str,
        metadata: Metadata,
        spec: Spec,
        status: Status,
    ) -> Result<Self, String> {
        if metadata.name.is_empty() && metadata.generate_name.is_empty() {
            return Err(format!("a {kind} has no metadata.name"));
        } else if kind == "Node" {
            return Ok(Self::Node(Box::new(node(metadata, spec, status))));
        }
        let id = metadata.id();
        Ok(Pod::read(metadata, spec, status).map_or(Self::Gone(id), |pod| Self::Pod(Box::new(pod))))
    }
}

fn node(metadata: Metadata, spec: Spec, status: Status) -> api::Node {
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
        rack: metadata.labels.get(ZONE).cloned().unwrap_or_default(),
        capacity: Some(requests::amounts(&status.allocatable.unwrap_or_default()).collect()),
        state: state.into(),
        labels: metadata.labels,
        taints: taints
            .map(|Taint { key, value, effect }| api::Taint { key, value, effect })
            .collect(),
        ..Default::default()
    }
}
