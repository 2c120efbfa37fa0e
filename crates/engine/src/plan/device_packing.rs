//! Pack where there are devices: the node and device that lose the least value to the mix.
//!
//! A loss depends only on a node's *state* and the shape, and nodes share states. So each shape keeps
//! the states that have room for it in order, and catches up on those that have appeared since.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};

use foldhash::HashMap;

use super::device_mix::{DeviceMix, DeviceShape, NodeRoom, commonest};
use super::node_index::Preference;
use super::node_search::first_accepted;
use super::shapes::Shapes;
use crate::devices::DeviceSet;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::resources::Resources;
use crate::rules::Rules;
use crate::snapshot::{CandidateId, NodeId, NodeResources};

const BYTES_PER_STATE: usize = 1600;
const BYTES_PER_LOSS: usize = 240;
const STEPS_PER_VALUE: usize = 64;

struct State {
    /// With its devices sorted.
    resources: NodeResources,
    room: NodeRoom,
    /// As `DeviceMix::allowed_on` gives it.
    allowed: u64,
    value: u128,
    has_scarce: bool,
    preference: Preference,
    nodes: BTreeSet<NodeId>,
    /// Its last position in `DevicePacking::appeared`.
    appeared_at: usize,
}

/// Whether it has scarce resources, the loss, and Pack's own preference.
type Rank = (bool, i128, Preference);

struct PendingShape<'a> {
    resources: &'a Resources,
    shape: DeviceShape,
    /// By state, where it has room: the least loss, and what the device to take then holds.
    losses: HashMap<usize, (i128, u64)>,
    /// The positions in `appeared` of the states that have room for it. Most are never looked at
    /// again, so they are sorted only as far as a search goes.
    ranked: BinaryHeap<Reverse<(Rank, usize)>>,
    /// How much of `appeared` is in `ranked`.
    seen: usize,
}

pub struct DevicePacking<'a> {
    rules: &'a Rules<'a>,
    shapes: &'a Shapes<'a>,
    mix: DeviceMix<'a>,
    pending: Vec<PendingShape<'a>>,
    /// By the engine's own shape: its position in `pending`, if it is common enough to have one.
    positions: Vec<Option<u32>>,
    /// By node: `allowed`, and a number that is equal for nodes in the same pending shapes' filters.
    kinds: Vec<(u64, usize)>,
    states: Vec<State>,
    state_ids: HashMap<((u64, usize), NodeResources), usize>,
    /// By node.
    state_of: Vec<Option<usize>>,
    /// Each state, every time that it came to have a node. None once it has lost them all again.
    appeared: Vec<Option<u32>>,
}

impl<'a> DevicePacking<'a> {
    /// It knows no node until [`Self::set`].
    pub fn new(rules: &'a Rules<'a>, shapes: &'a Shapes<'a>) -> Result<Option<Self>> {
        let (candidates, node_count) = (&rules.snapshot.candidates, rules.snapshot.nodes.all.len());
        let Some(mix) = DeviceMix::new(rules, shapes)? else { return Ok(None) };
        let shape_of = |id: CandidateId| (&candidates[id].resources, shapes.filter(id).set);
        let common =
            commonest((0..candidates.len()).map(|id| (shape_of(id), candidates[id].count)));
        let known: HashMap<_, u32> = common.iter().map(|&(shape, _)| shape).zip(0..).collect();
        let mut positions = vec![None; shapes.count];
        (0..candidates.len())
            .for_each(|id| positions[shapes.of(id)] = known.get(&shape_of(id)).copied());

        let (mut kinds, mut splits) = (vec![0; node_count], HashMap::default());
        for filter in common.iter().map(|&((_, filter), _)| filter).collect::<BTreeSet<_>>() {
            let first_new = node_count * (filter + 1);
            splits.clear();
            for node in shapes.filter_sets[filter].iter() {
                kinds[node] = *splits.entry(kinds[node]).or_insert(first_new + node);
            }
        }
        let pending = common.into_iter().map(|((resources, filter), _)| PendingShape {
            resources,
            shape: DeviceShape::new(rules, (resources, filter)),
            losses: HashMap::default(),
            ranked: BinaryHeap::new(),
            seen: 0,
        });
        Ok(Some(Self {
            rules,
            shapes,
            pending: pending.collect(),
            positions,
            kinds: (0..node_count)
                .map(|node| (mix.allowed_on(node, shapes), kinds[node]))
                .collect(),
            mix,
            states: Vec::new(),
            state_ids: HashMap::default(),
            state_of: vec![None; node_count],
            appeared: Vec::new(),
        }))
    }

    /// The node is new, or holds something else than it did.
    pub fn set(
        &mut self,
        node: NodeId,
        ledger: &Ledger,
        has_scarce: bool,
        preference: Preference,
    ) -> Result<()> {
        let (mut resources, kind) = (ledger.node(node).clone(), self.kinds[node]);
        resources.devices.iter_mut().for_each(|devices| devices.held.sort_unstable());
        let known = self.states.len();
        let id = *self.state_ids.entry((kind, resources)).or_insert_with_key(|(_, resources)| {
            let (resources, allowed) = (resources.clone(), kind.0);
            let (value, nodes) = (self.mix.value(&resources, allowed), BTreeSet::new());
            let room = NodeRoom::new(self.rules, &resources);
            self.states.push(State {
                resources,
                room,
                allowed,
                value,
                has_scarce,
                preference,
                nodes,
                appeared_at: 0,
            });
            known
        });
        if let Some(old) = self.state_of[node].replace(id).map(|old| &mut self.states[old]) {
            old.nodes.remove(&node);
            self.appeared[old.appeared_at].take_if(|_| old.nodes.is_empty());
        }
        if self.states[id].nodes.is_empty() {
            self.states[id].appeared_at = self.appeared.len();
            self.appeared.push(Some(id as u32));
        }
        self.states[id].nodes.insert(node);
        self.shapes.budget.call.reserve(16 + (self.states.len() - known) * BYTES_PER_STATE)
    }

    /// Brings a shape's order of states up to date.
    fn catch_up(&mut self, position: usize) -> Result<()> {
        let (shape, budget) = (&mut self.pending[position], self.shapes.budget);
        let (news, known) = (&self.appeared[shape.seen..], shape.losses.len());
        let ranked_before = shape.ranked.len();
        for (id, state) in news.iter().flatten().map(|&id| (id as usize, &self.states[id as usize]))
        {
            let is_allowed =
                |&node: &NodeId| self.shapes.filter_sets[shape.shape.filter].contains(node);
            if shape.shape.fits(&state.room) && state.nodes.first().is_some_and(is_allowed) {
                let least = || least_loss(&self.mix, self.rules, state, shape.resources);
                let (loss, _) = *shape.losses.entry(id).or_insert_with(least);
                shape
                    .ranked
                    .push(Reverse(((state.has_scarce, loss, state.preference), state.appeared_at)));
            }
        }
        shape.seen = self.appeared.len();
        budget.spend(news.len() + (shape.losses.len() - known) * STEPS_PER_VALUE)?;
        budget.call.reserve((shape.ranked.len() - ranked_before) * BYTES_PER_LOSS)
    }

    /// Whether the candidate's shape is common enough to be placed so.
    pub fn knows(&self, id: CandidateId) -> bool {
        self.positions[self.shapes.of(id)].is_some()
    }

    /// The best node with room for the candidate that `accept` takes.
    pub fn find(
        &mut self,
        id: CandidateId,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        let Some(position) = self.positions[self.shapes.of(id)].map(|at| at as usize) else {
            return Ok(None);
        };
        self.catch_up(position)?;
        let (ranked, mut taken, mut found) = (&mut self.pending[position].ranked, Vec::new(), None);
        while let Some(&Reverse((rank, _))) = ranked.peek().filter(|_| found.is_none()) {
            // The nodes of states that rank alike, merged by name.
            let mut tied = Vec::new();
            while let Some(entry) =
                ranked.peek_mut().filter(|entry| entry.0.0 == rank).map(PeekMut::pop)
            {
                if let Some(state) = self.appeared[entry.0.1] {
                    tied.push(self.states[state as usize].nodes.iter().peekable());
                    taken.push(entry);
                }
            }
            self.shapes.budget.spend(16)?;
            let merged = std::iter::from_fn(|| {
                let heads = tied.iter_mut().filter_map(|nodes| Some((**nodes.peek()?, nodes)));
                heads.min_by_key(|&(node, _)| node)?.1.next().copied()
            });
            found = first_accepted(merged, accept)?;
        }
        ranked.extend(taken);
        Ok(found)
    }

    /// The device of a node that loses least, for a candidate that takes part of one.
    pub fn device_for(&self, id: CandidateId, node: NodeId, ledger: &Ledger) -> Option<DeviceSet> {
        let pending = &self.pending[self.positions[self.shapes.of(id)]? as usize];
        let (devices, state) = (ledger.node(node).devices.as_ref()?, self.state_of[node]?);
        (1..devices.size).contains(&pending.shape.amount).then_some(())?;
        let least = || least_loss(&self.mix, self.rules, &self.states[state], pending.resources);
        let (_, held) = pending.losses.get(&state).copied().unwrap_or_else(least);
        Some(1 << devices.held.iter().position(|&other| other == held)?)
    }
}

/// Over the devices that could take it, the fuller first among equals.
fn least_loss(mix: &DeviceMix, rules: &Rules, state: &State, asked: &Resources) -> (i128, u64) {
    let (mut after, amount) = (state.resources.clone(), rules.snapshot.names.device_amount(asked));
    after.held.add(asked);
    let Some(before) = &state.resources.devices else { return (0, 0) };
    let mut loss_with = |set: DeviceSet| {
        if let Some(devices) = &mut after.devices {
            devices.held.copy_from_slice(&before.held);
            devices.change(set, amount, u64::saturating_add);
        }
        state.value as i128 - mix.value(&after, state.allowed) as i128
    };
    if !(1..before.size).contains(&amount) {
        return (loss_with(before.tightest(amount)), 0);
    }
    let distinct = (0..before.held.len())
        .rev()
        .filter(|&at| before.held.get(at + 1) != Some(&before.held[at]));
    let with_room = distinct.filter(|&at| before.have_room(1 << at, amount));
    with_room
        .map(|at| (loss_with(1 << at), before.held[at]))
        .min_by_key(|&(loss, _)| loss)
        .unwrap_or_default()
}
