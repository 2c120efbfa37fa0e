//! The nodes from which a claim can be mounted.

use std::collections::BTreeMap;

use schedpolicy_api as api;

use super::fields::{Claim, Metadata, NodeSelector, objects};
use super::selectors::{self, Expression, Selector};

const TOPOLOGY_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];

objects! {
    struct VolumeSpec {
        node_affinity: VolumeAffinity,
    }

    struct VolumeAffinity {
        required: Option<NodeSelector>,
    }

    #[derive(PartialEq)]
    struct StorageClass {
        provisioner: String,
        volume_binding_mode: String,
        allowed_topologies: Vec<Topology>,
    }

    #[derive(PartialEq)]
    struct Topology {
        match_label_expressions: Vec<Expression>,
    }
}

/// Terms of which a node must match one. None if any node will do.
pub fn terms_of_volume(metadata: &Metadata, spec: VolumeSpec) -> Vec<Selector> {
    if let Some(required) = spec.node_affinity.required {
        return required.node_selector_terms;
    }
    // Older volumes have their zones in a label.
    let of_label = |key| {
        Some(Expression::one_of(
            key,
            metadata.labels.get(key)?.split("__").map(Into::into).collect(),
        ))
    };
    let match_expressions: Vec<_> = TOPOLOGY_LABELS.into_iter().filter_map(of_label).collect();
    Vec::from_iter(
        (!match_expressions.is_empty())
            .then(|| Selector { match_expressions, ..Selector::default() }),
    )
}

#[derive(Default)]
pub struct Storage {
    /// By `namespace/name`.
    pub claims: BTreeMap<String, Claim>,
    pub volumes: BTreeMap<String, Vec<Selector>>,
    pub classes: BTreeMap<String, StorageClass>,
    pub default_class: String,
}

impl Storage {
    /// Narrows a candidate to the nodes that can mount a claim, or names what is not known.
    pub fn require(
        &self,
        candidate: &mut api::Candidate,
        id: &str,
        template: Option<&Claim>,
    ) -> Result<(), String> {
        let claim = self.claims.get(id).or(template).ok_or("volumes.persistentVolumeClaim")?;
        if claim.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") {
            return Err("a ReadWriteOncePod claim".into());
        }
        let terms = match claim.volume_name.as_str() {
            "" => self.terms_of_new_volume(claim)?,
            name => self.volumes.get(name).ok_or("a volume that is not in the input")?.clone(),
        };
        if terms.is_empty() {
            return Ok(());
        }
        selectors::require(candidate, &terms)
            .map_err(|problem| format!("a volume's topology {problem}"))
    }

    fn terms_of_new_volume(&self, claim: &Claim) -> Result<Vec<Selector>, &'static str> {
        let class = claim.storage_class_name.as_ref().unwrap_or(&self.default_class);
        let class = self.classes.get(class).ok_or("a storage class that is not in the input")?;
        if class.volume_binding_mode != "WaitForFirstConsumer" {
            return Err("a claim that must be bound first");
        } else if class.provisioner == "kubernetes.io/no-provisioner" {
            return Err("a claim that needs an existing local volume");
        }
        let term = |topology: &Topology| Selector {
            match_expressions: (topology.match_label_expressions.iter())
                .map(|one| Expression::one_of(&one.key, one.values.clone()))
                .collect(),
            ..Selector::default()
        };
        Ok(class.allowed_topologies.iter().map(term).collect())
    }
}
