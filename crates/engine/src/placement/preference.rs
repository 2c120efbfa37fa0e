//! Which of two nodes Pack and Spread prefer.

use schedpolicy_api::Placement;

use super::classes::Classes;
use crate::fraction::fraction;
use crate::resources::{CPU, MEMORY, ResourceId};
use crate::snapshot::NodeResources;

/// The smaller is preferred, in the order of the fields. The node's name breaks ties.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeScore {
    /// That keeps cpu-only work off GPU nodes while others have room.
    pub has_scarce: bool,
    /// For Spread, the utilisation of its fullest resource. For Pack, what is free of the shared
    /// extended resources that some candidate asks for, by the largest share of the cluster.
    share: u64,
    /// These two are for Pack alone.
    free_cpu: u64,
    free_memory: u64,
}

pub struct Scorer<'a> {
    classes: &'a Classes<'a>,
    pub placement: Placement,
    /// By resource: it is shared and extended, and some schedulable nodes lack it.
    is_scarce: Vec<bool>,
}

impl<'a> Scorer<'a> {
    pub fn new(classes: &'a Classes<'a>, placement: Placement) -> Self {
        let snapshot = classes.rules.snapshot;
        let mut nodes_with = vec![0; snapshot.names.count()];
        let mut schedulable = 0;
        for (node, resources) in snapshot.nodes.all.iter().zip(&snapshot.nodes.resources) {
            if node.schedulable {
                schedulable += 1;
                resources.capacity.ids().for_each(|id| nodes_with[id as usize] += 1);
            }
        }
        let mut scorer = Self { classes, placement, is_scarce: Vec::new() };
        let is_scarce = |(id, count)| scorer.is_shared_extended(id) && count < schedulable;
        scorer.is_scarce = (0..).zip(nodes_with).map(is_scarce).collect();
        scorer
    }

    fn is_shared_extended(&self, id: ResourceId) -> bool {
        id > CPU && self.classes.rules.snapshot.names.shared[id as usize]
    }

    pub fn score(&self, node: &NodeResources) -> NodeScore {
        let rules = self.classes.rules;
        let has_scarce = node.capacity.ids().any(|id| self.is_scarce[id as usize]);
        if self.placement == Placement::Spread {
            let utilisation = |(id, whole)| fraction(whole - node.free(id), whole);
            let fullest = rules.checked(&node.capacity).map(utilisation).max();
            return NodeScore { has_scarce, share: fullest.unwrap_or(0), ..NodeScore::default() };
        }
        let is_asked =
            |&id: &_| self.is_shared_extended(id) && self.classes.askers[id as usize] > 0;
        let free_share = |id| fraction(node.free(id), rules.snapshot.nodes.capacity.get(id));
        NodeScore {
            has_scarce,
            share: node.capacity.ids().filter(is_asked).map(free_share).max().unwrap_or(0),
            free_cpu: if rules.calculator.checks(CPU) { node.free(CPU) } else { 0 },
            free_memory: node.free(MEMORY),
        }
    }
}
