//! Gives back the victims that a taking turns out not to need.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use schedpolicy_api::Ground;
use smallvec::SmallVec;

use super::taking::{Promise, Taken, Taking, is_overpromised, later, vacancy};
use super::victims::Member;
use crate::error::Result;
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::snapshot::{NodeId, QueueId};
use crate::state::{Account, Allocation, EntryId, Status, View};

/// Up to so many containers of several shapes are all placed afresh to spare a victim. Of more, only
/// those in its way are.
const MOST_PLACED_AFRESH: usize = 16;
const STEPS_PER_CONTAINER: usize = 16;

/// By node: positions among a taking's promises.
type PromisesByNode = HashMap<NodeId, SmallVec<[usize; 2]>>;

impl Taking {
    /// Gives back every victim without which all that is promised still fits, the costliest first.
    pub fn spare_unneeded(&mut self, round: &mut Round) -> Result<()> {
        self.spare_where(round, |_, _| true, |_| true)
    }

    /// The same after other takers have had their turns. A grant that was withdrawn stays so, and no
    /// victim returns if that could undo the ground of another's eviction.
    pub fn spare_running(
        &mut self,
        round: &mut Round,
        relied_on: &HashSet<(QueueId, Ground)>,
    ) -> Result<()> {
        let is_intact =
            |promise: &Promise| round.transaction.status(promise.entry) == Status::Promised;
        if self.evictions().next().is_none() || !self.live_promises().all(is_intact) {
            return Ok(());
        }
        let may_return = |round: &Round, victim: &Taken| {
            victim.running().next().is_some() && victim.leaves_grounds_intact(round, relied_on)
        };
        self.spare_where(round, may_return, |member| member.status == Status::Running)
    }

    fn spare_where(
        &mut self,
        round: &mut Round,
        may_return: impl Fn(&Round, &Taken) -> bool,
        returns: impl Fn(&Member) -> bool + Copy,
    ) -> Result<()> {
        let mut without_master: HashSet<_> = HashSet::default();
        let mut by_node = self.promises_by_node(round);
        let has_moves = self.has_moves();
        let mut end = self.victims.len();
        while end > 0 {
            let group = self.group_before(end);
            end = group.start;
            let victim = &self.victims[group.start];
            if victim.is_spared {
                continue;
            }
            let is_with_master = !victim.has_master
                && (without_master.contains(&victim.application)
                    || round.stopping.applications.contains_key(&victim.application));
            let application = victim.application;
            let has_master = victim.has_master;
            let is_spared = !is_with_master
                && may_return(round, victim)
                && self.try_to_spare(round, group.clone(), &mut by_node, returns)?;
            if has_master && is_spared {
                round.stopping.applications.remove(&application);
            } else if has_master {
                without_master.insert(application);
            }
            // What has been placed afresh may leave room for victims that were tried before.
            if is_spared && has_moves {
                end = self.victims.len();
            }
        }
        Ok(())
    }

    /// One victim, or all the masters of an application, which stay or go together.
    fn group_before(&self, end: usize) -> Range<usize> {
        let go_together =
            |a: &Taken, b: &Taken| a.has_master && b.has_master && a.application == b.application;
        end - self.victims[..end].chunk_by(go_together).next_back().map_or(1, <[_]>::len)..end
    }

    fn promises_by_node(&self, round: &Round) -> PromisesByNode {
        let mut by_node = PromisesByNode::default();
        for (position, promise) in self.promises.iter().enumerate() {
            if let Some(node) = round.transaction.allocation(promise.entry).node {
                by_node.entry(node).or_default().push(position);
            }
        }
        by_node
    }

    fn try_to_spare(
        &mut self,
        round: &mut Round,
        group: Range<usize>,
        by_node: &mut PromisesByNode,
        returns: impl Fn(&Member) -> bool,
    ) -> Result<bool> {
        if self.is_plainly_needed(round, &self.victims[group.start], by_node)? {
            return Ok(false);
        }
        let before = round.transaction.checkpoint();
        let mut returned = SmallVec::<[EntryId; 2]>::new();
        for victim in &self.victims[group.clone()] {
            if victim.ground == Ground::Move {
                for new_room in self.promises.iter().filter(|it| it.moved == Some(victim.id)) {
                    round.transaction.set_status(new_room.entry, Status::Withdrawn);
                }
            }
            for member in victim.members.iter().filter(|member| returns(member)) {
                round.transaction.set_status(member.entry, member.status);
                returned.push(member.entry);
            }
        }
        let outcome = self.make_way_for(round, &returned, by_node);
        let Ok(Some(relocated)) = outcome else {
            round.transaction.roll_back(before);
            return outcome.map(|_| false);
        };
        for (position, entry) in relocated {
            self.promises[position].entry = entry;
            if let Some(node) = round.transaction.allocation(entry).node {
                by_node.entry(node).or_default().push(position);
            }
        }
        for victim in &mut self.victims[group] {
            victim.is_spared = true;
        }
        Ok(true)
    }

    /// The usual case, seen without changing anything: one promise has its room, and fits nowhere else.
    fn is_plainly_needed(
        &self,
        round: &mut Round,
        victim: &Taken,
        by_node: &PromisesByNode,
    ) -> Result<bool> {
        let Some(entry) = victim.running().next().filter(|_| victim.ground != Ground::Move) else {
            return Ok(false);
        };
        let Allocation { request, node: Some(node), .. } = round.transaction.allocation(entry)
        else {
            return Ok(false);
        };
        let room = round.transaction.ledger().node(View::Later, node);
        if room.devices.is_some()
            || round.constraints.has_room(&room, &round.rules.candidate(request).resources)
        {
            return Ok(false);
        }
        let [position] = self.to_place_afresh(round, &[node], by_node)[..] else {
            return Ok(false);
        };
        let promised = [round.transaction.allocation(self.promises[position].entry).request];
        Ok(!round.place_on_nodes(&promised, later(round, &promised))?.fits())
    }

    /// Finds other room for the promises that the `returned` containers are in the way of. Returns
    /// their positions with their new entries, or None if some promise cannot be kept.
    fn make_way_for(
        &self,
        round: &mut Round,
        returned: &[EntryId],
        by_node: &PromisesByNode,
    ) -> Result<Option<Vec<(usize, EntryId)>>> {
        round.budget.spend(STEPS_PER_CONTAINER * returned.len())?;
        let mut crowded = SmallVec::<[NodeId; 2]>::new();
        for &entry in returned {
            let allocation = round.transaction.allocation(entry);
            let request = round.rules.candidate(allocation.request);
            let mut limits = round.transaction.ledger().limits_of(request);
            if limits.any(|limit| is_overpromised(round, View::Later, limit)) {
                return Ok(None);
            }
            crowded.extend(
                allocation
                    .node
                    .filter(|&it| is_overpromised(round, View::Later, Account::Node(it))),
            );
        }
        if crowded.is_empty() {
            return Ok(Some(Vec::new()));
        }

        let positions = self.to_place_afresh(round, &crowded, by_node);
        let mut containers = Vec::with_capacity(positions.len());
        for &position in &positions {
            let entry = self.promises[position].entry;
            containers.push(round.transaction.allocation(entry).request);
            round.transaction.set_status(entry, Status::Withdrawn);
        }
        // What is still in the way there belongs to other takers.
        let is_overpromised =
            |&node: &NodeId| is_overpromised(round, View::Later, Account::Node(node));
        if containers.is_empty() || crowded.iter().any(is_overpromised) {
            return Ok(None);
        }
        let site = later(round, &containers);
        let site = if self.has_moves() { site } else { site.briefly() };
        let Some(room) = vacancy(round, &containers, site, self.may_use_reserved_room)? else {
            return Ok(None);
        };
        let entries = room.into_iter().map(|it| round.transaction.add(it, Status::Promised));
        Ok(Some(positions.into_iter().zip(entries).collect()))
    }

    fn to_place_afresh(
        &self,
        round: &Round,
        crowded: &[NodeId],
        by_node: &PromisesByNode,
    ) -> Vec<usize> {
        let allocation =
            |position: usize| round.transaction.allocation(self.promises[position].entry);
        let class = |position| round.classes.of(allocation(position).request);
        let count = self.promises.len();
        let mut positions: Vec<_> =
            if count <= MOST_PLACED_AFRESH && (1..count).any(|it| class(it) != class(0)) {
                (0..count).collect()
            } else {
                let on = |&node: &NodeId| {
                    let listed = by_node.get(&node).into_iter().flatten().copied();
                    listed.filter(move |&position| allocation(position).node == Some(node))
                };
                crowded.iter().flat_map(on).collect()
            };
        positions
            .retain(|&it| round.transaction.status(self.promises[it].entry) == Status::Promised);
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}

impl Taken {
    /// Whether its return would leave the queues that were relied on within their guarantees, and
    /// their shares as they are.
    fn leaves_grounds_intact(&self, round: &Round, relied_on: &HashSet<(QueueId, Ground)>) -> bool {
        // A moved victim has never ceased to count.
        if self.ground == Ground::Move {
            return true;
        }
        let Round { rules, transaction, .. } = round;
        let mut held = Resources::default();
        for entry in self.running() {
            held.add(&rules.candidate(transaction.allocation(entry).request).resources);
        }
        let mut passes_a_guarantee = false;
        rules.snapshot.path(rules.snapshot.applications[self.application].queue).all(|queue| {
            passes_a_guarantee |=
                rules.first_past_guarantee(transaction.ledger(), queue, &held).is_some();
            let is_relied_on = |ground| relied_on.contains(&(queue, ground));
            let must_stay_within = is_relied_on(Ground::Guarantee) || is_relied_on(Ground::Move);
            !(is_relied_on(Ground::Share) || (must_stay_within && passes_a_guarantee))
        })
    }
}
