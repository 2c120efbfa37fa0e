//! Terminating containers, promises and reservations: a grant must fit now, and also later.

use schedpolicy_api::*;

use super::devices::take;
use super::{Amounts, World, amounts, get};

#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    pub request: Candidate,
    /// None if it only takes room under its limits.
    pub node: Option<String>,
    pub devices: Vec<u32>,
}

impl From<&Container> for Placed {
    fn from(container: &Container) -> Self {
        let Container { request, node, devices, .. } = container.clone();
        Self { request: request.unwrap(), node: Some(node), devices }
    }
}

impl World {
    /// By the terminating, the promised and the reserved.
    pub fn claimed(&self, resource: &str, counts: impl Fn(&Placed) -> bool) -> [i128; 3] {
        [&self.terminating, &self.promised, &self.reserved].map(|all| {
            let counted = all.iter().filter(|placed| counts(placed));
            counted.map(|placed| get(&amounts(&placed.request.resources), resource)).sum()
        })
    }

    /// What a limit must leave room beside, given a sum that has the promises.
    pub fn taken(&self, held: &Amounts, resource: &str, counts: impl Fn(&Placed) -> bool) -> i128 {
        let ([terminating, promised, reserved], held) =
            (self.claimed(resource, counts), get(held, resource));
        (held - promised + terminating).max(held + reserved)
    }

    /// The node with each device as full as it is now or will be later.
    pub fn with_claims(&self, node: &Node) -> Node {
        let mut later = node.clone();
        for (all, sign) in [(&self.terminating, -1), (&self.promised, 1), (&self.reserved, 1)] {
            for placed in all.iter().filter(|placed| placed.node.as_ref() == Some(&node.name)) {
                take(&mut later, &placed.devices, sign * self.device_amount(&placed.request));
            }
        }
        let devices = later.device_allocated.iter_mut().zip(&node.device_allocated);
        devices.for_each(|(later, now)| *later = (*now).max(*later));
        later
    }

    /// Once the terminating containers have left.
    pub fn settled(&self) -> Self {
        let mut world = self.clone();
        for placed in std::mem::take(&mut world.terminating) {
            for node in world
                .cluster
                .nodes
                .iter_mut()
                .filter(|node| Some(&node.name) == placed.node.as_ref())
            {
                take(node, &placed.devices, -self.device_amount(&placed.request));
                let held = placed.request.resources.iter().flat_map(Resources::amounts);
                node.allocated.get_or_insert_default().combine(held, |sum, amount| sum - amount);
            }
        }
        world
    }
}
