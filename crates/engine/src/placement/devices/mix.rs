//! What a node's free devices are worth to the work that the cluster gets: the *mix* of shapes, running
//! or pending, that use devices. `docs/rules.md` has the rule.
//!
//! Amounts are fixed-point fractions of a device, so that no choice of unit changes a decision.

use std::cmp::Reverse;

use ethnum::U256;
use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::devices::Devices;
use crate::error::Result;
use crate::placement::classes::Classes;
use crate::placement::node_groups::FilterId;
use crate::resources::{CPU, MEMORY, Resources};
use crate::rules::Rules;
use crate::snapshot::{CandidateId, NodeId, NodeResources};
use crate::state::{Ledger, View};

/// A smaller mix says too little about what will come, and packs worse than none.
const FEWEST_CONTAINERS: u64 = 32;
/// Only the commonest shapes are weighed, and only the heaviest of those count.
const MOST_SHAPES: usize = 512;
const MOST_COUNTED: usize = u64::BITS as usize;
const DEVICE_BITS: u32 = 16;
const WEIGHT_BITS: u32 = 32;
/// A device that cpu or memory cannot feed loses one part in this many of its value.
const UNFED_PARTS: u64 = 8;

/// A shape as the mix sees it: blacklists play no part.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MixKey<'a> {
    pub resources: &'a Resources,
    pub filter: FilterId,
}

/// One container, with the checks that do not change worked out once.
pub struct DeviceShape {
    /// Without cpu where that is not checked.
    checked: Resources,
    /// Of the device resource.
    pub amount: u64,
    pub filter: FilterId,
}

impl DeviceShape {
    pub fn new(rules: &Rules, MixKey { resources, filter }: MixKey) -> Self {
        let checked = rules.checked(resources).collect();
        Self { checked, amount: rules.snapshot.names.device_amount(resources), filter }
    }

    pub fn fits(&self, node: &NodeRoom) -> bool {
        let divides = |size| self.amount <= size || self.amount.is_multiple_of(size);
        node.headroom.covers(&self.checked) && node.device_size.is_none_or(divides)
    }
}

/// The most that one container could take on a node.
pub struct NodeRoom {
    headroom: Resources,
    device_size: Option<u64>,
}

impl NodeRoom {
    pub fn new(rules: &Rules, node: &NodeResources) -> Self {
        let names = &rules.snapshot.names;
        let mut headroom = node.capacity.minus(&node.held);
        headroom.combine(names.device.map(|id| (id, node.headroom(id, names))), u64::min);
        Self { headroom, device_size: node.devices.as_ref().map(|devices| devices.size) }
    }
}

struct WeightedShape {
    shape: DeviceShape,
    weight: u64,
}

pub struct DeviceMix<'a> {
    classes: &'a Classes<'a>,
    counted: Vec<WeightedShape>,
    /// The sum over the whole mix.
    total: Resources,
}

/// The commonest shapes of some requests, each with its containers. First come first among equals.
pub fn commonest<'a>(
    rules: &Rules<'a>,
    requests: impl Iterator<Item = (CandidateId, FilterId)>,
) -> Vec<(MixKey<'a>, u64)> {
    let mut positions = HashMap::new();
    let mut counts = Vec::new();
    for (id, filter) in requests {
        let request = rules.candidate(id);
        let key = MixKey { resources: &request.resources, filter };
        let position = *positions.entry(key).or_insert(counts.len());
        if position == counts.len() {
            counts.push((key, 0));
        }
        counts[position].1 += u64::from(request.count);
    }
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.truncate(MOST_SHAPES);
    counts
}

impl<'a> DeviceMix<'a> {
    pub fn new(classes: &'a Classes<'a>, ledger: &Ledger) -> Result<Option<Self>> {
        let rules = classes.rules;
        let snapshot = rules.snapshot;
        let pending = (0..snapshot.candidates.len()).map(|id| (id, classes.of(id).filter));
        let uses_devices = |id| snapshot.names.device_amount(&rules.candidate(id).resources) > 0;
        let pending = pending.filter(|&(id, _)| uses_devices(id));
        let mix = pending.chain(classes.device_users.iter().copied());
        let mut total = Resources::default();
        let mut containers = 0;
        for request in mix.clone().map(|(id, _)| rules.candidate(id)) {
            total.add_times(&request.resources, request.count);
            containers += u64::from(request.count);
        }
        if containers < FEWEST_CONTAINERS {
            return Ok(None);
        }

        let nodes = &snapshot.nodes.resources;
        let when_empty = |node| NodeRoom::new(rules, &ledger.node(View::Emptied, node));
        let rooms: Vec<_> = (0..nodes.len()).map(when_empty).collect();
        let mut counted = Vec::new();
        for (key, count) in commonest(rules, mix) {
            classes.budget.spend(nodes.len())?;
            let shape = DeviceShape::new(rules, key);
            let allowed = classes.groups.filter(shape.filter).nodes.iter();
            let holding = allowed.filter(|&node| shape.fits(&rooms[node]));
            let devices = holding.flat_map(|node| &nodes[node].devices);
            let devices = devices.map(|devices| devices.held.len() as u64).sum();
            if let Some(weight) = (count << WEIGHT_BITS).checked_div(devices) {
                counted.push(WeightedShape { shape, weight });
            }
        }
        counted.sort_by_key(|counted| Reverse(counted.weight));
        counted.truncate(MOST_COUNTED);
        Ok(Some(Self { classes, counted, total }))
    }

    /// One bit for each counted shape whose filter the node passes.
    pub fn allowed_on(&self, node: NodeId) -> u64 {
        let mut allowed = 0;
        for (index, counted) in self.counted.iter().enumerate() {
            let filter = self.classes.groups.filter(counted.shape.filter);
            allowed |= u64::from(filter.nodes.contains(node)) << index;
        }
        allowed
    }

    /// The sum, over the `allowed` shapes of which one container fits, of weight x the free devices
    /// that the shape can reach, less a part for those that cpu and memory cannot feed.
    pub fn value(&self, node: &NodeResources, allowed: u64) -> u128 {
        let Some(devices) = &node.devices else { return 0 };
        let free = devices.free().filter(|&free| free > 0);
        let free: SmallVec<[_; 8]> = free.map(|free| FreeDevice::new(free, devices)).collect();
        if free.is_empty() {
            return 0;
        }
        let room = NodeRoom::new(self.classes.rules, node);
        let fed = self.fed(node, devices);
        let mut value = 0;
        for (index, WeightedShape { shape, weight }) in self.counted.iter().enumerate() {
            if allowed >> index & 1 == 1 && shape.fits(&room) {
                let reach = reach(shape, &free, devices.size);
                let worth = (UNFED_PARTS - 1) * reach + reach.min(fed);
                value += u128::from(*weight) * u128::from(worth);
            }
        }
        value
    }

    /// The devices that the node's free cpu and memory would supply, at the mix's overall ratios.
    fn fed(&self, node: &NodeResources, devices: &Devices) -> u64 {
        let rules = self.classes.rules;
        let total_devices = U256::from(rules.snapshot.names.device_amount(&self.total));
        let fed_by = |id| {
            let supplied = (U256::from(node.free(id)) * total_devices) << DEVICE_BITS;
            let per_device = U256::from(self.total.get(id)) * U256::from(devices.size);
            Some(supplied.checked_div(per_device)?.try_into().unwrap_or(u64::MAX))
        };
        let feeding = [MEMORY, CPU].into_iter().filter(|&id| rules.calculator.checks(id));
        feeding.filter_map(fed_by).min().unwrap_or(u64::MAX)
    }
}

struct FreeDevice {
    amount: u64,
    /// The same, as a part of the device.
    part: u64,
}

impl FreeDevice {
    fn new(amount: u64, devices: &Devices) -> Self {
        let part = (u128::from(amount) << DEVICE_BITS) / u128::from(devices.size);
        Self { amount, part: part as u64 }
    }
}

/// What is free on the devices that have room for the shape.
fn reach(shape: &DeviceShape, free: &[FreeDevice], size: u64) -> u64 {
    let each = shape.amount.min(size);
    let reach = free.iter().filter(|device| device.amount >= each).map(|device| device.part).sum();
    if shape.amount <= size {
        return reach;
    }
    // Devices left over after the last whole container are of no use to it.
    reach - reach % ((shape.amount / size) << DEVICE_BITS)
}
