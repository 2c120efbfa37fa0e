//! Where a pod may run: what the API can express, and the name of what it cannot. Preferences do
//! not stop a pod from being placed, and are left out.

use schedpolicy_api::{self as api, label_requirement::Operator};

use super::fields::{Claim, PodTerm, Spec, Strings, Toleration};
use super::selectors::{self, Selector};

/// The sources that any node can mount.
const PORTABLE_VOLUMES: [&str; 10] = [
    "configMap",
    "secret",
    "emptyDir",
    "projected",
    "downwardAPI",
    "hostPath",
    "nfs",
    "image",
    "gitRepo",
    "csi",
];
/// Every pod gets a toleration of these for NoExecute.
pub const OUTAGE_TAINTS: [&str; 2] =
    ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

#[derive(Clone, Default, PartialEq)]
pub struct Constraints {
    node_selector: Vec<(String, String)>,
    /// The terms of its required node affinity.
    pub node_affinity: Option<Vec<Selector>>,
    tolerations: Vec<api::Toleration>,
    pub anti_affinity: Vec<PodTerm>,
    /// As names of resources, of which each node has one.
    pub host_ports: Vec<String>,
    /// By name, each with what it would be made from if it does not exist.
    pub claims: Vec<(String, Option<Claim>)>,
    unmodelled: Option<String>,
}

impl Constraints {
    pub fn of(pod_name: &str, spec: Spec) -> Self {
        let (unmodelled, host_ports) = (unmodelled(&spec), host_ports(&spec));
        let claims = spec.volumes.into_iter().filter_map(|volume| match volume.ephemeral {
            Some(own) => {
                Some((format!("{pod_name}-{}", volume.name), Some(own.volume_claim_template.spec)))
            }
            None => Some((volume.persistent_volume_claim?.claim_name, None)),
        });
        Self {
            node_selector: Strings::into_iter(spec.node_selector).collect(),
            node_affinity: spec.affinity.node_affinity.required.map(|all| all.node_selector_terms),
            tolerations: tolerations(spec.tolerations),
            anti_affinity: spec.affinity.pod_anti_affinity.required,
            host_ports,
            claims: claims.collect(),
            unmodelled,
        }
    }

    /// A candidate with only the constraints that need no other object.
    pub fn candidate(&self) -> api::Candidate {
        let requirement = |(key, value): &(String, String)| api::LabelRequirement {
            key: key.clone(),
            operator: Operator::In.into(),
            values: vec![value.clone()],
        };
        let mut candidate = api::Candidate {
            node_requirements: self.node_selector.iter().map(requirement).collect(),
            tolerations: self.tolerations.clone(),
            ..Default::default()
        };
        let affinity = self
            .node_affinity
            .as_ref()
            .and_then(|terms| selectors::require(&mut candidate, terms).err());
        let affinity = affinity.map(|problem| format!("nodeAffinity {problem}"));
        candidate.unmodelled_constraint = self.unmodelled.clone().or(affinity).unwrap_or_default();
        candidate
    }
}

fn tolerations(all: Vec<Toleration>) -> Vec<api::Toleration> {
    let is_of_outage = |toleration: &Toleration| OUTAGE_TAINTS.contains(&toleration.key.as_str());
    // The usual ones open no node, unless the pod may also be scheduled during an outage.
    let are_of_use = all
        .iter()
        .any(|other| (other.key.is_empty() || is_of_outage(other)) && other.effect != "NoExecute");
    let kept = all.into_iter().filter(|toleration| are_of_use || !is_of_outage(toleration));
    let mut tolerations: Vec<_> = kept
        .filter_map(|Toleration { key, operator, value, effect }| match operator.as_str() {
            "Exists" => Some(api::Toleration { key, value: None, effect }),
            "" | "Equal" => Some(api::Toleration { key, value: Some(value), effect }),
            // Without it the pod can only have fewer nodes.
            _ => None,
        })
        .collect();
    tolerations.shrink_to_fit();
    tolerations
}

/// An init container that ends gives its ports back, so only sidecars count.
fn host_ports(spec: &Spec) -> Vec<String> {
    let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
    let ports = spec.containers.iter().chain(sidecars).flat_map(|container| &container.ports);
    let name = |port: &super::fields::Port| {
        let number = if spec.host_network { port.container_port } else { port.host_port };
        (number != 0).then(|| match port.protocol.as_str() {
            "" | "TCP" => format!("hostPort/{number}"),
            protocol => format!("hostPort/{number}-{protocol}"),
        })
    };
    ports.filter_map(name).collect()
}

fn unmodelled(spec: &Spec) -> Option<String> {
    let mut spreads = spec.topology_spread_constraints.iter();
    let checks = [
        ("podAffinity", !spec.affinity.pod_affinity.required.is_empty()),
        ("podAntiAffinity", !spec.affinity.pod_anti_affinity.required.is_empty()),
        (
            "topologySpreadConstraints",
            spreads.any(|spread| spread.when_unsatisfiable != "ScheduleAnyway"),
        ),
        ("resourceClaims", !spec.resource_claims.is_empty()),
    ];
    let mut sources = spec.volumes.iter().flat_map(|volume| volume.other_sources.keys());
    let volume = || {
        sources
            .find(|source| !PORTABLE_VOLUMES.contains(&source.as_str()))
            .map(|source| format!("volumes.{source}"))
    };
    checks.into_iter().find_map(|(name, applies)| applies.then(|| name.to_owned())).or_else(volume)
}
