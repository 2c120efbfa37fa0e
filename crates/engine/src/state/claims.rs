//! Room that is changing hands, and the views that count it in different ways.
//!
//! A grant must fit now, beside terminating containers, and later, beside promises and reservations.
//! So it finds an account charged the larger of the two, never their sum.

use crate::devices::{DeviceSet, numbers};
use crate::resources::Resources;

/// The room that a unit is placed in.
#[derive(Clone, Copy, PartialEq)]
pub enum View {
    /// What a grant may take.
    Now,
    /// Once terminating containers have left and promised ones have started.
    Later,
    /// The same, less what is reserved.
    LaterUnreserved,
    /// Once everything has ended but the open-ended containers.
    Lasting,
    /// The same, less what is reserved.
    LastingUnreserved,
    /// As if nothing ran.
    Emptied,
}

impl View {
    pub const COUNT: usize = 6;

    /// Whether work that will end by itself takes room in it.
    pub fn counts_running(self) -> bool {
        matches!(self, Self::Now | Self::Later | Self::LaterUnreserved)
    }
}

#[derive(Clone, Copy)]
pub enum Claim {
    Terminating,
    Promised,
    Reserved,
    /// The part of what is running that will not end by itself.
    OpenEnded,
    /// A trial placement in a view that leaves running work out.
    Supposed,
}

const KINDS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Add,
    Remove,
}

impl Change {
    pub fn amount(self, sum: u64, amount: u64) -> u64 {
        match self {
            Self::Add => sum.saturating_add(amount),
            Self::Remove => sum.saturating_sub(amount),
        }
    }

    pub fn apply(self, sum: &mut Resources, amounts: &Resources) {
        match self {
            Self::Add => sum.add(amounts),
            Self::Remove => sum.subtract(amounts),
        }
    }

    pub fn sign(self) -> i64 {
        if self == Self::Add { 1 } else { -1 }
    }
}

/// The claims on one node, or under one limit.
#[derive(Default)]
pub struct Claims {
    /// By claim.
    resources: [Resources; KINDS],
    /// By device, then by claim. Devices past the last that was claimed are left out.
    devices: Vec<[u64; KINDS]>,
}

impl Claims {
    pub fn change(&mut self, claim: Claim, change: Change, asked: &Resources) {
        change.apply(&mut self.resources[claim as usize], asked);
    }

    /// Spreads an amount evenly over some devices.
    pub fn change_devices(&mut self, claim: Claim, change: Change, set: DeviceSet, amount: u64) {
        let each = amount.div_ceil(set.count_ones().max(1).into());
        for number in numbers(set).map(|number| number as usize) {
            if self.devices.len() <= number {
                self.devices.resize(number + 1, [0; KINDS]);
            }
            let claimed = &mut self.devices[number][claim as usize];
            *claimed = change.amount(*claimed, each);
        }
    }

    pub fn of(&self, claim: Claim) -> &Resources {
        &self.resources[claim as usize]
    }

    pub fn on_device(&self, device: usize, claim: Claim) -> u64 {
        self.devices.get(device).map_or(0, |claimed| claimed[claim as usize])
    }

    /// The resources that any claim names. One may come twice.
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.resources.iter().flat_map(Resources::ids)
    }
}

/// How much of one resource, or of one device, a view finds taken.
pub fn taken(view: View, running: u64, claimed: impl Fn(Claim) -> u64) -> u64 {
    let both = |first, second| u64::saturating_add(claimed(first), claimed(second));
    let awaited = || both(Claim::Promised, Claim::Reserved);
    match view {
        View::Now => running.saturating_add(claimed(Claim::Terminating).max(awaited())),
        View::Later => running.saturating_add(claimed(Claim::Promised)),
        View::LaterUnreserved => running.saturating_add(awaited()),
        View::Lasting => both(Claim::OpenEnded, Claim::Supposed),
        View::LastingUnreserved => both(Claim::OpenEnded, Claim::Reserved),
        View::Emptied => claimed(Claim::Supposed),
    }
}
