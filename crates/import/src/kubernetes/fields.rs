//! The fields of nodes and pods that matter here, as Kubernetes prints them.

use std::collections::BTreeMap;

use schedpolicy_api::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::requests::ResourceList;
use super::selectors::Selector;

pub type Strings = BTreeMap<String, String>;

/// Structs in which any field may be absent or `null`, as Helm's output often has it.
macro_rules! objects {
    ($($(#[$about:meta])* struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$meta])* #[serde(deserialize_with = "super::fields::or_default")] pub $field: $type,)*
        }
    )*};
}
pub(super) use objects;

pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

objects! {
    struct Metadata {
        name: String,
        generate_name: String,
        namespace: String,
        uid: String,
        resource_version: String,
        generation: i64,
        labels: Strings,
        annotations: Strings,
        owner_references: Vec<OwnerReference>,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<IgnoredAny>,
    }

    struct OwnerReference {
        kind: String,
        uid: String,
        controller: bool,
    }

    /// A node's or a pod's.
    struct Spec {
        unschedulable: bool,
        taints: Vec<Taint>,
        node_name: String,
        priority: i32,
        preemption_policy: String,
        restart_policy: String,
        active_deadline_seconds: Option<i64>,
        scheduling_gates: Vec<Gate>,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: Requirements,
        overhead: ResourceList,
        host_network: bool,
        node_selector: Strings,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<Spread>,
        volumes: Vec<Volume>,
        resource_claims: Vec<IgnoredAny>,
    }

    struct Gate {
        name: String,
    }

    struct Taint {
        key: String,
        value: String,
        effect: String,
    }

    struct Container {
        name: String,
        resources: Requirements,
        restart_policy: String,
        ports: Vec<Port>,
    }

    struct Port {
        host_port: u16,
        container_port: u16,
        protocol: String,
    }

    struct Requirements {
        requests: ResourceList,
        limits: ResourceList,
    }

    struct Affinity {
        node_affinity: NodeAffinity,
        pod_affinity: PodAffinity,
        pod_anti_affinity: PodAffinity,
    }

    struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
    }

    struct NodeSelector {
        node_selector_terms: Vec<Selector>,
    }

    struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<PodTerm>,
    }

    #[derive(Clone, PartialEq)]
    struct PodTerm {
        label_selector: Option<Selector>,
        namespaces: Vec<String>,
        namespace_selector: Option<Selector>,
    }

    struct Toleration {
        key: String,
        operator: String,
        value: String,
        effect: String,
    }

    struct Spread {
        when_unsatisfiable: String,
    }

    struct Volume {
        name: String,
        persistent_volume_claim: Option<ClaimReference>,
        ephemeral: Option<Ephemeral>,
        #[serde(flatten)]
        other_sources: BTreeMap<String, IgnoredAny>,
    }

    struct ClaimReference {
        claim_name: String,
    }

    struct Ephemeral {
        volume_claim_template: ClaimTemplate,
    }

    struct ClaimTemplate {
        metadata: Metadata,
        spec: Claim,
    }

    #[derive(Clone, PartialEq)]
    struct Claim {
        volume_name: String,
        /// Absent: the default class.
        storage_class_name: Option<String>,
        access_modes: Vec<String>,
    }

    /// A node's or a pod's.
    struct Status {
        start_time: Option<Timestamp>,
        allocatable: Option<ResourceList>,
        phase: String,
        conditions: Vec<Condition>,
        /// Before Kubernetes 1.33.
        resize: String,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
    }

    struct Condition {
        r#type: String,
        status: String,
        reason: String,
        message: String,
    }

    struct ContainerStatus {
        name: String,
        resources: Option<Requirements>,
        allocated_resources: ResourceList,
        state: ContainerState,
    }

    struct ContainerState {
        waiting: Option<Condition>,
    }
}

impl Metadata {
    pub fn namespace(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { &self.namespace }
    }

    /// `namespace/name`.
    pub fn id(&self) -> String {
        let name = if self.name.is_empty() {
            self.generate_name.trim_end_matches('-')
        } else {
            &self.name
        };
        format!("{}/{name}", self.namespace())
    }
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Requirements {
    /// A missing request is the limit. The API server fills that in, but a manifest lacks it.
    pub fn asked(&self) -> ResourceList {
        self.limits
            .iter()
            .chain(&self.requests)
            .map(|(name, amount)| (name.clone(), *amount))
            .collect()
    }
}
