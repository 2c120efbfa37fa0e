//! Evictions and placements, on a ledger of the cluster as it will be once the victims have left.
//! They can be rolled back to a mark.

use foldhash::HashMap;
use schedpolicy_api::Ground;
use smallvec::SmallVec;

use super::holders::{HolderId, Holders, Origin};
use super::room_index::{ANY_GROUP, RoomIndex};
use crate::error::Result;
use crate::ledger::{Account, Allocation, Grant, Grants, Ledger};
use crate::plan::shapes::Shapes;
use crate::resources::Resources;
use crate::rules::Rules;
use crate::snapshot::{CandidateId, NodeId};

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Exposed,
    Safe,
    Evicted,
    /// It has left its nodes, and keeps its room under its limits.
    Moved,
}

#[derive(Clone, Copy)]
pub struct Victim {
    pub holder: HolderId,
    pub taker: CandidateId,
    pub ground: Ground,
    is_spared: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A container of this candidate, and whether it is the first of its unit.
    Taker(CandidateId, bool),
    /// The new room of a moved victim.
    Moved(HolderId),
}

#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub allocation: Allocation<'a>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Default)]
pub struct Mark {
    victims: usize,
    placements: usize,
}

pub struct Statement<'a> {
    rules: &'a Rules<'a>,
    holders: &'a Holders<'a>,
    pub ledger: Ledger<'a>,
    /// By holder.
    pub states: Vec<State>,
    victims: Vec<Victim>,
    placements: Vec<Placement<'a>>,
    /// By node: the positions of its placements, and their sum.
    on_nodes: Vec<(SmallVec<[u32; 2]>, Resources)>,
    /// By limit: the resources of it that takers count on.
    counted_on: HashMap<Account, Resources>,
    /// By budget.
    evictions_left: Vec<i64>,
    vacant: RoomIndex<'a>,
}

impl<'a> Statement<'a> {
    pub fn new(
        shapes: &'a Shapes<'a>,
        holders: &'a Holders<'a>,
        ledger: Ledger<'a>,
    ) -> Result<Self> {
        let snapshot = shapes.rules.snapshot;
        Ok(Self {
            rules: shapes.rules,
            holders,
            ledger,
            states: vec![State::Exposed; holders.all.len()],
            victims: Vec::new(),
            placements: Vec::new(),
            on_nodes: vec![Default::default(); snapshot.nodes.resources.len()],
            counted_on: HashMap::default(),
            evictions_left: snapshot.budgets.iter().map(|b| b.evictions_allowed.into()).collect(),
            vacant: RoomIndex::new(shapes.rules, &shapes.askers, shapes.budget)?,
        })
    }

    pub fn mark(&self) -> Mark {
        Mark { victims: self.victims.len(), placements: self.placements.len() }
    }

    /// Those not spared.
    pub fn victims_since(&self, mark: Mark) -> impl DoubleEndedIterator<Item = &Victim> {
        self.victims[mark.victims..].iter().filter(|victim| !victim.is_spared)
    }

    /// Spared or not.
    pub fn has_evicted_since(&self, mark: Mark) -> bool {
        self.victims.len() > mark.victims
    }

    pub fn placements_since(&self, mark: Mark) -> &[Placement<'a>] {
        &self.placements[mark.placements..]
    }

    pub fn placed_on(&self, node: NodeId) -> &Resources {
        &self.on_nodes[node].1
    }

    /// Whether anything has been placed on the node since the mark.
    pub fn has_placed_on(&self, node: NodeId, mark: Mark) -> bool {
        self.on_nodes[node].0.last().is_some_and(|&last| last as usize >= mark.placements)
    }

    /// The nodes by what they have free, in the order of their names.
    pub fn vacant(&mut self) -> (&RoomIndex<'a>, &Ledger<'a>) {
        let room = |node, id| self.ledger.headroom(Account::Node(node), id);
        self.vacant.refresh(room, |_| (Default::default(), ANY_GROUP));
        (&self.vacant, &self.ledger)
    }

    pub fn evict(&mut self, holder: HolderId, taker: CandidateId, ground: Ground) {
        self.set_state(holder, if ground == Ground::Move { State::Moved } else { State::Evicted });
        self.victims.push(Victim { holder, taker, ground, is_spared: false });
    }

    /// Puts a holder into the ledger and the budgets, or takes it out.
    fn set_state(&mut self, id: HolderId, state: State) {
        let (before, is_back) =
            (std::mem::replace(&mut self.states[id], state), state == State::Exposed);
        for member in self.holders.all[id].members() {
            match is_back {
                true => self.ledger.add_to_node(member.allocation),
                false => self.ledger.remove_from_node(member.allocation),
            }
            if state == State::Evicted {
                self.ledger.undo_in_limits(member.allocation.request);
            } else if before == State::Evicted {
                self.ledger.apply_to_limits(member.allocation.request);
            }
            self.vacant.note_change(member.allocation.node);
        }
        for budget in budgets_of(self.rules, self.holders, id) {
            self.evictions_left[budget] += if is_back { 1 } else { -1 };
        }
    }

    /// The first of a victim's budgets that is overspent.
    pub fn overspent(&self, id: HolderId) -> Option<usize> {
        budgets_of(self.rules, self.holders, id).filter(|&at| self.evictions_left[at] < 0).min()
    }

    /// Judges the last `most` victims since the mark again, now that the others are gone too.
    /// Returns whether each still has a ground.
    pub fn judge_again(
        &mut self,
        mark: Mark,
        most: usize,
        ground: impl Fn(&Ledger, HolderId) -> Option<Ground>,
    ) -> bool {
        let victims = self.victims[mark.victims..].iter_mut().rev();
        victims.filter(|victim| !victim.is_spared && victim.ground != Ground::Move).take(most).all(
            |victim| {
                ground(&self.ledger, victim.holder).map(|ground| victim.ground = ground).is_some()
            },
        )
    }

    /// Takes room on its node. Its limits are charged with [`Self::charge_limits`].
    pub fn place(&mut self, allocation: Allocation<'a>, purpose: Purpose) {
        self.placements.push(Placement { allocation, purpose });
        self.attach(self.placements.len() - 1);
    }

    fn attach(&mut self, position: usize) {
        let allocation = self.placements[position].allocation;
        let Some(node) = allocation.node else { return };
        let (positions, sum) = &mut self.on_nodes[node];
        positions.insert(positions.partition_point(|&at| at < position as u32), position as u32);
        sum.add(&allocation.request.resources);
        self.ledger.add_to_node(allocation);
        self.vacant.note_change(Some(node));
    }

    /// Returns whether it was still attached.
    fn detach(&mut self, position: usize) -> bool {
        let allocation = self.placements[position].allocation;
        let Some(node) = allocation.node else { return false };
        let (positions, sum) = &mut self.on_nodes[node];
        let Ok(index) = positions.binary_search(&(position as u32)) else { return false };
        positions.remove(index);
        sum.subtract(&allocation.request.resources);
        self.ledger.remove_from_node(allocation);
        self.vacant.note_change(Some(node));
        true
    }

    pub fn charge_limits(&mut self, containers: &[CandidateId]) {
        for request in containers.iter().map(|&id| self.rules.candidate(id)) {
            self.ledger.apply_to_limits(request);
            for limit in self.ledger.limits_of(request) {
                self.counted_on.entry(limit).or_default().merge(&request.resources, u64::max);
            }
        }
    }

    pub fn roll_back(&mut self, mark: Mark) {
        (mark.placements..self.placements.len())
            .rev()
            .for_each(|position| _ = self.detach(position));
        self.placements.truncate(mark.placements);
        for position in (mark.victims..self.victims.len()).rev() {
            if let Victim { holder, is_spared: false, .. } = self.victims[position] {
                self.set_state(holder, State::Exposed);
            }
        }
        self.victims.truncate(mark.victims);
    }

    /// Gives back, the last first, each victim since the mark without which `still_fits` holds. It is
    /// asked with the holders put back. Returns whether any was spared.
    pub fn spare_where(
        &mut self,
        mark: Mark,
        mut still_fits: impl FnMut(&mut Self, &[HolderId]) -> bool,
    ) -> bool {
        let (mut has_spared, mut end) = (false, self.victims.len());
        while end > mark.victims {
            // An application's masters are evicted one after another, and stay or go together.
            let master_of = |victim: &Victim| {
                let holder = &self.holders.all[victim.holder];
                holder.loss.has_master.then_some(holder.application)
            };
            let mut groups = self.victims[mark.victims..end]
                .chunk_by(|a, b| master_of(a).is_some() && master_of(a) == master_of(b));
            let group = end - groups.next_back().map_or(1, <[_]>::len)..end;
            end = group.start;
            let victims = self.victims[group.clone()].iter().filter(|victim| !victim.is_spared);
            let ids: SmallVec<[_; 2]> = victims.map(|victim| victim.holder).collect();
            let Some(&first) = ids.first().filter(|&&first| !self.goes_with_master(first)) else {
                continue;
            };
            let state = self.states[first];
            let new_room = self.new_room_of(first, mark);
            ids.iter().for_each(|&id| self.set_state(id, State::Exposed));
            if still_fits(self, &ids) {
                self.victims[group].iter_mut().for_each(|victim| victim.is_spared = true);
                has_spared = true;
            } else {
                ids.iter().for_each(|&id| self.set_state(id, state));
                new_room.into_iter().for_each(|position| self.attach(position));
            }
        }
        has_spared
    }

    fn goes_with_master(&self, id: HolderId) -> bool {
        let (all, holder) = (&self.holders.all, &self.holders.all[id]);
        let last = self.holders.by_application.get(&holder.application).and_then(|ids| ids.last());
        !holder.loss.has_master
            && last.is_some_and(|&master| {
                all[master].loss.has_master && self.states[master] == State::Evicted
            })
    }

    /// Detaches and returns the placements that a moved victim has been given.
    fn new_room_of(&mut self, id: HolderId, mark: Mark) -> Vec<usize> {
        let end = if self.states[id] == State::Moved { self.placements.len() } else { 0 };
        let positions = mark.placements..end;
        positions
            .filter(|&at| self.placements[at].purpose == Purpose::Moved(id) && self.detach(at))
            .collect()
    }

    /// Gives back every victim since the mark that no placement needs.
    pub fn spare_all_unneeded(&mut self, mark: Mark) {
        while self.spare_where(mark, |this, ids| {
            this.fits_limits_beside(ids) && this.fits_nodes_beside(ids)
        }) {}
    }

    fn fits_limits_beside(&mut self, ids: &[HolderId]) -> bool {
        let (rules, holders) = (self.rules, self.holders);
        let requests =
            ids.iter().flat_map(|&id| holders.all[id].members()).map(|m| m.allocation.request);
        requests.into_iter().all(|request| {
            self.ledger.undo_in_limits(request);
            let fits = self.ledger.limits_of(request).all(|limit| {
                let Some(counted_on) = self.counted_on.get(&limit) else { return true };
                let room = |id| {
                    if counted_on.get(id) > 0 { self.ledger.headroom(limit, id) } else { u64::MAX }
                };
                rules.first_over(&request.resources, room).is_none()
            });
            self.ledger.apply_to_limits(request);
            fits
        })
    }

    /// If the placements on the holders' nodes all fit again, they are left on the devices that take them.
    fn fits_nodes_beside(&mut self, ids: &[HolderId]) -> bool {
        let (names, mut moves) = (&self.rules.snapshot.names, Vec::new());
        let members = ids.iter().flat_map(|&id| self.holders.all[id].members());
        for node in members.filter_map(|member| member.allocation.node) {
            let (positions, sum) = &self.on_nodes[node];
            let now = self.ledger.node(node);
            let is_overfull =
                |id| self.rules.calculator.checks(id) && now.held.get(id) > now.capacity.get(id);
            if sum.ids().any(is_overfull) {
                return false;
            } else if now.devices.is_none() || names.device_amount(sum) == 0 {
                continue;
            }
            let placed =
                positions.iter().map(|&at| (at as usize, self.placements[at as usize].allocation));
            let mut trial = now.clone();
            placed
                .clone()
                .for_each(|(_, own)| trial.subtract(&own.request.resources, own.devices, names));
            for (position, Allocation { request, devices, .. }) in placed {
                if self.rules.node_lacks(&trial, &request.resources).is_some() {
                    return false;
                }
                let devices = trial.devices_for(&request.resources, devices, names);
                trial.add(&request.resources, devices, names);
                moves.push((position, devices));
            }
        }
        for (position, devices) in moves {
            self.ledger.remove_from_node(self.placements[position].allocation);
            self.placements[position].allocation.devices = devices;
            self.ledger.add_to_node(self.placements[position].allocation);
        }
        true
    }

    /// By unit.
    pub fn promises(&self) -> Vec<Grants> {
        let mut units: Vec<Grants> = Vec::new();
        for placement in &self.placements {
            if let Placement {
                allocation: Allocation { node: Some(node), devices, .. },
                purpose: Purpose::Taker(candidate, is_first),
            } = *placement
            {
                units.extend(is_first.then(Grants::new));
                units
                    .last_mut()
                    .into_iter()
                    .for_each(|unit| unit.push(Grant { candidate, node, devices }));
            }
        }
        units
    }
}

/// Once for each container that spends it.
fn budgets_of<'a>(
    rules: &Rules<'a>,
    holders: &'a Holders<'a>,
    id: HolderId,
) -> impl Iterator<Item = usize> + use<'a> {
    let snapshot = rules.snapshot;
    holders.all[id].members().filter(|_| !snapshot.budgets.is_empty()).flat_map(move |member| {
        match member.origin {
            Origin::Container(at) => snapshot.containers[at].budgets.iter().copied(),
            Origin::Promise(_) | Origin::Grant(_) => [].iter().copied(),
        }
    })
}
