//! The node and device that lose the least value to the mix.
//!
//! A loss depends only on a node's *state* and the shape, and nodes share states. So each shape keeps
//! the states that have room for it in order, and catches up on those that have appeared since.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use foldhash::HashMap;

use super::mix::{DeviceMix, DeviceShape, MixKey, NodeRoom, commonest};
use crate::devices::DeviceSet;
use crate::error::Result;
use crate::placement::classes::Classes;
use crate::placement::preference::NodeScore;
use crate::resources::Resources;
use crate::snapshot::{CandidateId, NodeId, NodeResources};
use crate::state::{Ledger, View};

const BYTES_PER_STATE: usize = 1600;
const BYTES_PER_LOSS: usize = 240;
const STEPS_PER_VALUE: usize = 64;

type StateId = usize;

/// What makes two nodes that hold the same alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NodeKind {
    /// As `DeviceMix::allowed_on` gives it.
    allowed: u64,
    /// Equal for nodes that are in the same pending shapes' filters.
    filters: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct StateKey {
    kind: NodeKind,
    /// With its devices sorted.
    resources: NodeResources,
}

struct State {
    key: StateKey,
    room: NodeRoom,
    value: u128,
    score: NodeScore,
    nodes: BTreeSet<NodeId>,
    /// Its last position in `DevicePacking::appeared`.
    appeared_at: usize,
}

/// The smaller is preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_scarce: bool,
    loss: i128,
    score: NodeScore,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ranked {
    rank: Rank,
    appeared_at: usize,
}

#[derive(Clone, Copy, Default)]
struct LeastLoss {
    loss: i128,
    /// What the device to take holds, for a container that takes part of one.
    held_on_device: u64,
}

struct PendingShape<'a> {
    resources: &'a Resources,
    shape: DeviceShape,
    /// For the states that have room for it.
    losses: HashMap<StateId, LeastLoss>,
    /// Most states are never looked at again, so they are sorted only as far as a search goes.
    ranked: BinaryHeap<Reverse<Ranked>>,
    /// How much of `appeared` is in `ranked`.
    seen: usize,
}

pub struct DevicePacking<'a> {
    classes: &'a Classes<'a>,
    mix: DeviceMix<'a>,
    pending: Vec<PendingShape<'a>>,
    /// By the classes' own shape: its position in `pending`, if it is common enough to have one.
    positions: Vec<Option<usize>>,
    /// By node.
    kinds: Vec<NodeKind>,
    state_of: Vec<Option<StateId>>,
    states: Vec<State>,
    state_ids: HashMap<StateKey, StateId>,
    /// Each state, every time that it came to have a node. None once it has lost them all again.
    appeared: Vec<Option<StateId>>,
    /// The nodes that may have left their states, with their scores.
    changed: BTreeMap<NodeId, NodeScore>,
}

impl<'a> DevicePacking<'a> {
    /// It knows no node until [`Self::note_change`].
    pub fn new(classes: &'a Classes<'a>, ledger: &Ledger) -> Result<Option<Self>> {
        let rules = classes.rules;
        let candidates = &rules.snapshot.candidates;
        let Some(mix) = DeviceMix::new(classes, ledger)? else { return Ok(None) };
        let common = commonest(rules, (0..candidates.len()).map(|id| (id, classes.of(id).filter)));
        let known: HashMap<_, _> = common.iter().map(|&(key, _)| key).zip(0..).collect();
        let mut positions = vec![None; classes.shape_count];
        for (id, candidate) in candidates.iter().enumerate() {
            let key = MixKey { resources: &candidate.resources, filter: classes.of(id).filter };
            positions[classes.shape(id)] = known.get(&key).copied();
        }
        let pending: Vec<_> = (common.into_iter())
            .map(|(key, _)| PendingShape {
                resources: key.resources,
                shape: DeviceShape::new(rules, key),
                losses: HashMap::default(),
                ranked: BinaryHeap::new(),
                seen: 0,
            })
            .collect();
        let kinds = node_kinds(classes, &mix, &pending);
        Ok(Some(Self {
            classes,
            mix,
            pending,
            positions,
            state_of: vec![None; kinds.len()],
            kinds,
            states: Vec::new(),
            state_ids: HashMap::default(),
            appeared: Vec::new(),
            changed: BTreeMap::new(),
        }))
    }

    pub fn note_change(&mut self, node: NodeId, score: NodeScore) {
        self.changed.insert(node, score);
    }

    fn key_of(&self, node: NodeId, resources: &NodeResources) -> StateKey {
        let mut resources = resources.clone();
        if let Some(devices) = &mut resources.devices {
            devices.held.sort_unstable();
        }
        StateKey { kind: self.kinds[node], resources }
    }

    fn update_state(&mut self, ledger: &Ledger, node: NodeId, score: NodeScore) -> Result<()> {
        let call = self.classes.budget.call;
        let key = self.key_of(node, &ledger.node(View::Now, node));
        let id = self.state_ids.get(&key).copied().unwrap_or(self.states.len());
        if id == self.states.len() {
            self.state_ids.insert(key.clone(), id);
            self.states.push(State {
                room: NodeRoom::new(self.classes.rules, &key.resources),
                value: self.mix.value(&key.resources, key.kind.allowed),
                key,
                score,
                nodes: BTreeSet::new(),
                appeared_at: 0,
            });
            call.reserve(BYTES_PER_STATE)?;
        }
        match self.state_of[node].replace(id) {
            Some(old) if old == id => return Ok(()),
            Some(old) => {
                let old = &mut self.states[old];
                old.nodes.remove(&node);
                if old.nodes.is_empty() {
                    self.appeared[old.appeared_at] = None;
                }
            }
            None => {}
        }
        if self.states[id].nodes.is_empty() {
            self.states[id].appeared_at = self.appeared.len();
            self.appeared.push(Some(id));
        }
        self.states[id].nodes.insert(node);
        call.reserve(2 * size_of::<Option<StateId>>())
    }

    /// Brings a shape's order of states up to date.
    fn catch_up(&mut self, ledger: &Ledger, position: usize) -> Result<()> {
        while let Some((node, score)) = self.changed.pop_first() {
            self.update_state(ledger, node, score)?;
        }
        let pending = &mut self.pending[position];
        let filter = &self.classes.groups.filter(pending.shape.filter).nodes;
        let news = &self.appeared[pending.seen..];
        let losses_before = pending.losses.len();
        let ranked_before = pending.ranked.len();
        for &id in news.iter().flatten() {
            let state = &self.states[id];
            let is_allowed = || state.nodes.first().is_some_and(|&node| filter.contains(node));
            if pending.shape.fits(&state.room) && is_allowed() {
                let least = || {
                    least_loss(
                        &self.mix,
                        &state.key,
                        state.value,
                        pending.resources,
                        pending.shape.amount,
                    )
                };
                let loss = pending.losses.entry(id).or_insert_with(least).loss;
                let rank = Rank { has_scarce: state.score.has_scarce, loss, score: state.score };
                pending.ranked.push(Reverse(Ranked { rank, appeared_at: state.appeared_at }));
            }
        }
        pending.seen = self.appeared.len();
        let budget = self.classes.budget;
        budget.spend(news.len() + (pending.losses.len() - losses_before) * STEPS_PER_VALUE)?;
        budget.call.reserve((pending.ranked.len() - ranked_before) * BYTES_PER_LOSS)
    }

    /// Whether the candidate's shape is common enough to be placed so.
    pub fn knows(&self, id: CandidateId) -> bool {
        self.positions[self.classes.shape(id)].is_some()
    }

    /// The best node with room for the candidate that `accept` takes.
    pub fn find(
        &mut self,
        ledger: &Ledger,
        id: CandidateId,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        let Some(position) = self.positions[self.classes.shape(id)] else { return Ok(None) };
        self.catch_up(ledger, position)?;
        let mut passed = Vec::new();
        let found = self.find_in_order(position, &mut passed, accept);
        self.pending[position].ranked.extend(passed);
        found
    }

    /// Moves the states that it looks at to `passed`.
    fn find_in_order(
        &mut self,
        position: usize,
        passed: &mut Vec<Reverse<Ranked>>,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        let ranked = &mut self.pending[position].ranked;
        while let Some(&Reverse(Ranked { rank, .. })) = ranked.peek() {
            self.classes.budget.spend(16)?;
            let mut tied = Vec::new();
            while ranked.peek().is_some_and(|next| next.0.rank == rank)
                && let Some(next) = ranked.pop()
            {
                if let Some(state) = self.appeared[next.0.appeared_at] {
                    tied.push(self.states[state].nodes.iter().peekable());
                    passed.push(next);
                }
            }
            // The nodes of states that rank alike, merged by name.
            loop {
                let heads = tied.iter_mut().filter_map(|nodes| Some((**nodes.peek()?, nodes)));
                let Some((node, rest)) = heads.min_by_key(|&(node, _)| node) else { break };
                rest.next();
                if accept(node)? {
                    return Ok(Some(node));
                }
            }
        }
        Ok(None)
    }

    /// The device of a node that loses least, for a candidate that takes part of one.
    pub fn device_for(
        &self,
        id: CandidateId,
        node: NodeId,
        room: &NodeResources,
    ) -> Option<DeviceSet> {
        let pending = &self.pending[self.positions[self.classes.shape(id)]?];
        let amount = pending.shape.amount;
        let devices =
            room.devices.as_ref().filter(|devices| (1..devices.size).contains(&amount))?;
        let state = self.state_of[node].filter(|_| !self.changed.contains_key(&node));
        let least =
            state.and_then(|state| pending.losses.get(&state).copied()).unwrap_or_else(|| {
                let key = self.key_of(node, room);
                let value = self.mix.value(&key.resources, key.kind.allowed);
                least_loss(&self.mix, &key, value, pending.resources, amount)
            });
        Some(1 << devices.held.iter().position(|&held| held == least.held_on_device)?)
    }
}

fn node_kinds(classes: &Classes, mix: &DeviceMix, pending: &[PendingShape]) -> Vec<NodeKind> {
    let node_count = classes.rules.snapshot.nodes.all.len();
    let kind = |node| NodeKind { allowed: mix.allowed_on(node), filters: 0 };
    let mut kinds: Vec<_> = (0..node_count).map(kind).collect();
    // Each filter splits every set of like nodes into those that pass it and the rest.
    let mut next_number = 1;
    for filter in pending.iter().map(|it| it.shape.filter).collect::<BTreeSet<_>>() {
        let mut passing = HashMap::default();
        for node in classes.groups.filter(filter).nodes.iter() {
            let unused = next_number + passing.len();
            kinds[node].filters = *passing.entry(kinds[node].filters).or_insert(unused);
        }
        next_number += passing.len();
    }
    kinds
}

/// Over the devices that could take the `amount`, the fuller first among equals.
fn least_loss(
    mix: &DeviceMix,
    state: &StateKey,
    value: u128,
    asked: &Resources,
    amount: u64,
) -> LeastLoss {
    let Some(before) = &state.resources.devices else { return LeastLoss::default() };
    let mut after = state.resources.clone();
    after.held.add(asked);
    let mut loss_with = |set: DeviceSet| {
        if let Some(devices) = &mut after.devices {
            devices.held.copy_from_slice(&before.held);
            devices.change(set, amount, u64::saturating_add);
        }
        value as i128 - mix.value(&after, state.kind.allowed) as i128
    };
    if !(1..before.size).contains(&amount) {
        return LeastLoss { loss: loss_with(before.tightest(amount)), held_on_device: 0 };
    }
    let fullest_first = (0..before.held.len()).rev();
    let distinct = fullest_first.filter(|&at| before.held.get(at + 1) != Some(&before.held[at]));
    let with_room = distinct.filter(|&at| before.have_room(1 << at, amount));
    let losses =
        with_room.map(|at| LeastLoss { loss: loss_with(1 << at), held_on_device: before.held[at] });
    losses.min_by_key(|least| least.loss).unwrap_or_default()
}
