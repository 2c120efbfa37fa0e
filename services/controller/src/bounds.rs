//! Keeps requests within the service's limits, so that no pod can fail everyone's round.

use std::collections::HashSet;

use schedpolicy_api::{self as api, Resources};
use schedpolicy_import::kubernetes::{Cluster, Mapping, Pod};

const MOST_CONSTRAINTS: usize = 128;
const LONGEST_STRING_BYTES: usize = 1024;
/// Host ports count as resources, and the service takes only so many different sets of resources.
const MOST_PORT_SETS: usize = 64;

pub struct Bounds<'a> {
    pub mapping: Mapping<'a>,
    /// The most that any node has of each resource.
    largest: Resources,
    port_sets: HashSet<Vec<&'a str>>,
}

impl<'a> Bounds<'a> {
    pub fn new(cluster: &Cluster, mapping: Mapping<'a>) -> Self {
        let mut largest = Resources::default();
        let capacities = cluster.nodes.values().flat_map(|node| &node.capacity);
        largest.combine(capacities.flat_map(Resources::amounts), i64::max);
        Self { mapping, largest, port_sets: HashSet::new() }
    }

    /// A resource that the pod asks for and no node has.
    pub fn missing(&self, pod: &'a Pod) -> Option<&'a str> {
        let mut asked = pod.amounts().filter(|&(_, amount)| amount > 0).map(|(name, _)| name);
        asked.find(|name| self.largest.amount(name) == 0)
    }

    /// A pod that was put on its node by name may state any amount of anything.
    pub fn held(&self, pod: &'a Pod) -> impl Iterator<Item = (&'a str, i64)> {
        let amounts =
            pod.amounts().map(|(name, amount)| (name, amount.min(self.largest.amount(name))));
        amounts.chain(self.mapping.host_ports(pod).map(|port| (port, 1)))
    }

    /// Drops what Plan could not take, and returns whether the pod's candidate was whole without that.
    pub fn simplify(&mut self, pod: &'a Pod, candidate: &mut api::Candidate) -> bool {
        let mut is_whole = std::mem::take(&mut candidate.unmodelled_constraint).is_empty();
        let values = candidate.node_requirements.iter().flat_map(|requirement| &requirement.values);
        let lengths = values.map(|value| value.len().max(1));
        if candidate.node_requirements.len() > MOST_CONSTRAINTS
            || lengths.clone().sum::<usize>() > LONGEST_STRING_BYTES * 64
            || lengths.max() > Some(LONGEST_STRING_BYTES)
        {
            (candidate.node_requirements, is_whole) = (Vec::new(), false);
        }
        if candidate.tolerations.len() > MOST_CONSTRAINTS {
            // One that tolerates everything.
            (candidate.tolerations, is_whole) = (vec![api::Toleration::default()], false);
        }
        let ports: Vec<_> = self.mapping.host_ports(pod).collect();
        if pod.waits_for_queue() && !ports.is_empty() && !self.port_sets.contains(&ports) {
            if self.port_sets.len() < MOST_PORT_SETS {
                self.port_sets.insert(ports);
            } else {
                (candidate.resources, is_whole) = (Some(pod.amounts().collect()), false);
            }
        }
        is_whole
    }
}
