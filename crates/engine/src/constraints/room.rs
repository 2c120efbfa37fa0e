//! Whether a container fits what a node has free, and its devices.

use schedpolicy_api::Reason;

use super::{Constraints, Refusal, Verdict};
use crate::devices::Misfit;
use crate::resources::Resources;
use crate::snapshot::NodeResources;

impl<'a> Constraints<'a> {
    /// Names the first resource of which the node has too little, or else what its devices lack.
    pub fn check_room(&self, node: &NodeResources, asked: &Resources) -> Verdict<'a> {
        let names = &self.rules.snapshot.names;
        let lacks = |subject| Err(Refusal { reason: Reason::DoesNotFit, subject });
        if let Some(resource) = self.rules.first_over(asked, |resource| node.free(resource)) {
            return lacks(names.name(resource));
        }
        let amount = names.device_amount(asked);
        let Some(devices) = node.devices.as_ref().filter(|_| amount > 0) else { return Ok(()) };
        let misfit = Misfit::of(amount, devices.size);
        if misfit == Misfit::NotWholeDevices || amount > devices.largest_request() {
            return lacks(&names.misfits[misfit as usize]);
        }
        Ok(())
    }

    pub fn has_room(&self, node: &NodeResources, asked: &Resources) -> bool {
        self.check_room(node, asked).is_ok()
    }
}
