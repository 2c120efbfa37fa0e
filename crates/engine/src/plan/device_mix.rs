//! What a node's free devices are worth to the work that the cluster gets: the *mix* of shapes, running
//! or pending, that use devices. `docs/rules.md` has the rule.
//!
//! Amounts are fixed-point fractions of a device, so that no choice of unit changes a decision.

use std::cmp::Reverse;

use ethnum::U256;
use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use super::shapes::Shapes;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::resources::{CPU, MEMORY, Resources};
use crate::rules::Rules;
use crate::snapshot::{NodeId, NodeResources};

/// A smaller mix says too little about what will come, and packs worse than none.
const FEWEST_CONTAINERS: u64 = 32;
/// Only the commonest shapes are weighed, and only the heaviest of those count.
pub const MOST_SHAPES: usize = 512;
const MOST_COUNTED: usize = u64::BITS as usize;
const DEVICE_BITS: u32 = 16;
const WEIGHT_BITS: u32 = 32;
/// A device that cpu or memory cannot feed loses one part in this many of its value.
const UNFED_PARTS: u64 = 8;

/// One container, with the checks that do not change worked out once.
pub struct DeviceShape {
    /// Without cpu where that is not checked.
    checked: Resources,
    /// Of the device resource.
    pub amount: u64,
    pub filter: usize,
}

impl DeviceShape {
    pub fn new(rules: &Rules, (resources, filter): (&Resources, usize)) -> Self {
        let checked = resources.iter().filter(|&(id, _)| rules.calculator.checks(id)).collect();
        Self { checked, amount: rules.snapshot.names.device_amount(resources), filter }
    }

    #[inline(always)]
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
        let (names, mut headroom) = (&rules.snapshot.names, node.capacity.minus(&node.held));
        headroom.combine(names.device.map(|id| (id, node.headroom(id, names))), u64::min);
        Self { headroom, device_size: node.devices.as_ref().map(|devices| devices.size) }
    }
}

pub struct DeviceMix<'a> {
    rules: &'a Rules<'a>,
    /// With their weights.
    counted: Vec<(DeviceShape, u64)>,
    /// The sum over the whole mix.
    total: Resources,
}

/// The commonest of some resources with their filters, first come first among equals.
pub fn commonest<'a>(
    all: impl Iterator<Item = ((&'a Resources, usize), u32)>,
) -> Vec<((&'a Resources, usize), u64)> {
    let (mut positions, mut counts) = (HashMap::new(), Vec::new());
    for (shape, count) in all {
        let position = *positions.entry(shape).or_insert(counts.len());
        counts.resize(counts.len().max(position + 1), (shape, 0));
        counts[position].1 += u64::from(count);
    }
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.truncate(MOST_SHAPES);
    counts
}

impl<'a> DeviceMix<'a> {
    pub fn new(rules: &'a Rules<'a>, shapes: &Shapes) -> Result<Option<Self>> {
        let (snapshot, nodes) = (rules.snapshot, &rules.snapshot.nodes.resources);
        let pending =
            snapshot.candidates.iter().enumerate().map(|(id, c)| (c, shapes.filter(id).set));
        let running = shapes
            .device_users
            .iter()
            .map(|&(id, filter)| (&snapshot.containers[id].request, filter));
        let mix =
            pending.chain(running).filter(|(c, _)| snapshot.names.device_amount(&c.resources) > 0);
        let (mut total, mut containers) = (Resources::default(), 0);
        for (candidate, _) in mix.clone() {
            total.add_times(&candidate.resources, candidate.count);
            containers += u64::from(candidate.count);
        }
        if containers < FEWEST_CONTAINERS {
            return Ok(None);
        }
        let emptied = Ledger::emptied(snapshot);
        let rooms: Vec<_> =
            (0..nodes.len()).map(|node| NodeRoom::new(rules, emptied.node(node))).collect();
        let mut counted = Vec::new();
        for (shape, count) in commonest(mix.map(|(c, filter)| ((&c.resources, filter), c.count))) {
            shapes.budget.spend(nodes.len())?;
            let shape = DeviceShape::new(rules, shape);
            let holding =
                shapes.filter_sets[shape.filter].iter().filter(|&node| shape.fits(&rooms[node]));
            let devices = holding
                .flat_map(|node| &nodes[node].devices)
                .map(|devices| devices.held.len() as u64);
            let weight = (count << WEIGHT_BITS).checked_div(devices.sum());
            counted.extend(weight.map(|weight| (shape, weight)));
        }
        counted.sort_by_key(|&(_, weight)| Reverse(weight));
        counted.truncate(MOST_COUNTED);
        Ok(Some(Self { rules, counted, total }))
    }

    /// One bit for each counted shape whose filter the node passes.
    pub fn allowed_on(&self, node: NodeId, shapes: &Shapes) -> u64 {
        let allows =
            self.counted.iter().map(|(shape, _)| shapes.filter_sets[shape.filter].contains(node));
        allows.enumerate().map(|(index, allows)| u64::from(allows) << index).sum()
    }

    /// The sum, over the `allowed` shapes of which one container fits, of weight x the free devices
    /// that the shape can reach, less a part for those that cpu and memory cannot feed.
    pub fn value(&self, node: &NodeResources, allowed: u64) -> u128 {
        let (Some(devices), names) = (&node.devices, &self.rules.snapshot.names) else { return 0 };
        let room = NodeRoom::new(self.rules, node);
        let in_devices = |free: u64| match free == devices.size {
            true => (free, 1 << DEVICE_BITS),
            false => (free, ((u128::from(free) << DEVICE_BITS) / u128::from(devices.size)) as u64),
        };
        let parts: SmallVec<[_; 8]> =
            devices.free().filter(|&free| free > 0).map(in_devices).collect();
        if parts.is_empty() {
            return 0;
        }
        let fed_by = |id| {
            let supplied = (U256::from(node.free(id))
                * U256::from(names.device_amount(&self.total)))
                << DEVICE_BITS;
            let fed =
                supplied.checked_div(U256::from(self.total.get(id)) * U256::from(devices.size))?;
            self.rules.calculator.checks(id).then(|| fed.try_into().unwrap_or(u64::MAX))
        };
        let fed = [MEMORY, CPU].into_iter().filter_map(fed_by).min().unwrap_or(u64::MAX);
        let worth = |(shape, weight): &(DeviceShape, u64)| {
            let each = shape.amount.min(devices.size);
            let mut reach: u64 =
                parts.iter().map(|&(free, part)| part * u64::from(free >= each)).sum();
            if shape.amount > devices.size {
                // Devices left over after the last whole container are of no use to it.
                reach -= reach % ((shape.amount / devices.size) << DEVICE_BITS);
            }
            u128::from(*weight) * u128::from((UNFED_PARTS - 1) * reach + reach.min(fed))
        };
        let allowed =
            self.counted.iter().enumerate().filter(|(index, _)| allowed >> index & 1 == 1);
        allowed.map(|(_, counted)| counted).filter(|(shape, _)| shape.fits(&room)).map(worth).sum()
    }
}
