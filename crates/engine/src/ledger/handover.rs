//! Room that is changing hands. A grant must fit now, beside terminating containers, and later, beside
//! promises and reservations. So an account is charged the larger of the two, never their sum.

use smallvec::SmallVec;

use crate::devices::{DeviceSet, numbers};
use crate::resources::Resources;

#[derive(Clone, Copy)]
pub enum Claim {
    Terminating,
    /// The ledger counts it as running as well.
    Promised,
    Reserved,
}

#[derive(Clone, Default)]
pub struct Handover {
    /// By claim.
    resources: [Resources; 3],
    /// By device, then by claim.
    devices: SmallVec<[[u64; 3]; 2]>,
    /// What it takes on top of all that counts as running.
    pub extra: Resources,
}

impl Handover {
    pub fn change(
        &mut self,
        claim: Claim,
        asked: &Resources,
        (set, device_amount): (DeviceSet, u64),
        change: fn(u64, u64) -> u64,
    ) {
        self.resources[claim as usize].merge(asked, change);
        let [terminating, promised, reserved] = &self.resources;
        self.extra = terminating.minus(promised);
        self.extra.merge(reserved, u64::max);
        let each = device_amount.div_ceil(set.count_ones().max(1).into());
        for number in numbers(set).map(|number| number as usize) {
            self.devices.resize(self.devices.len().max(number + 1), [0; 3]);
            let amount = &mut self.devices[number][claim as usize];
            *amount = change(*amount, each);
        }
    }

    /// Like `extra`, for a node's first devices.
    pub fn extra_by_device(&self) -> impl Iterator<Item = u64> {
        let extra = |&[terminating, promised, reserved]: &[u64; 3]| {
            terminating.saturating_sub(promised).max(reserved)
        };
        self.devices.iter().map(extra)
    }
}
