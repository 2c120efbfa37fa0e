//! What one unit has been promised, and who goes for it.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use schedpolicy_api::Ground;
use smallvec::SmallVec;

use super::victims::{Member, VictimId};
use crate::error::Result;
use crate::placement::{Allocations, Site};
use crate::plan::round::{Move, Round};
use crate::resources::Resources;
use crate::snapshot::{ApplicationId, CandidateId, NodeId, QueueId};
use crate::state::{Account, EntryId, Status, View};

/// Up to so many containers of several shapes are all placed afresh to spare a victim. Of more, only
/// those in its way are.
const MOST_PLACED_AFRESH: usize = 16;
const STEPS_PER_CONTAINER: usize = 16;

pub struct Eviction {
    /// Its position in the snapshot.
    pub container: usize,
    pub taker: CandidateId,
    pub ground: Ground,
}

pub struct Taken {
    /// Among the victims of the pass in which it was taken.
    pub id: VictimId,
    pub members: SmallVec<[Member; 1]>,
    pub application: ApplicationId,
    pub has_master: bool,
    pub ground: Ground,
    /// The taker's queue on whose usage a ground other than PRIORITY rests.
    pub relies_on: Option<QueueId>,
    pub is_spared: bool,
}

impl Taken {
    fn running(&self) -> impl Iterator<Item = EntryId> {
        let running = self.members.iter().filter(|member| member.status == Status::Running);
        running.map(|member| member.entry)
    }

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
            let used = transaction.ledger().held_by_queue(queue);
            passes_a_guarantee |= rules.guarantee(queue).any(|(id, guaranteed)| {
                held.get(id) > 0 && used.get(id).saturating_add(held.get(id)) > guaranteed
            });
            let is_relied_on = |ground| relied_on.contains(&(queue, ground));
            let must_stay_within = is_relied_on(Ground::Guarantee) || is_relied_on(Ground::Move);
            !(is_relied_on(Ground::Share) || (must_stay_within && passes_a_guarantee))
        })
    }
}

#[derive(Clone, Copy)]
pub struct Promise {
    pub entry: EntryId,
    /// The victim whose new room it is, if it is not the taker's own.
    pub moved: Option<VictimId>,
}

pub struct Taking {
    pub taker: CandidateId,
    pub promises: SmallVec<[Promise; 1]>,
    /// Those that cost more come later, and masters after the rest of their applications.
    pub victims: Vec<Taken>,
    pub may_use_reserved_room: bool,
    /// It takes a queue under its guarantee in something that it asks for.
    pub goes_under: bool,
}

/// By node: positions among a taking's promises.
type PromisesByNode = HashMap<NodeId, SmallVec<[usize; 2]>>;

impl Taking {
    pub fn leaving(&self) -> impl Iterator<Item = &Taken> {
        self.victims.iter().filter(|victim| !victim.is_spared)
    }

    fn live_promises(&self) -> impl Iterator<Item = &Promise> {
        let is_leaving = move |id| self.leaving().any(|victim| victim.id == id);
        self.promises.iter().filter(move |promise| promise.moved.is_none_or(is_leaving))
    }

    fn has_moves(&self) -> bool {
        self.promises.iter().any(|promise| promise.moved.is_some())
    }

    pub fn promised_entries(&self) -> impl Iterator<Item = EntryId> {
        self.live_promises().map(|promise| promise.entry)
    }

    pub fn evictions(&self) -> impl Iterator<Item = Eviction> {
        self.leaving().flat_map(move |victim| {
            let ground = victim.ground;
            victim.running().map(move |container| Eviction { container, taker: self.taker, ground })
        })
    }

    /// Also those of victims that had not started, which are ordinary promises.
    pub fn moves(&self) -> impl Iterator<Item = Move> {
        let for_victims = self.live_promises().filter(|promise| promise.moved.is_some());
        let taker = Some(self.taker);
        for_victims.map(move |promise| Move { new_room: promise.entry, taker, kept_until: None })
    }

    pub fn applications(&self) -> impl Iterator<Item = ApplicationId> {
        self.leaving().map(|victim| victim.application)
    }

    pub fn queues_relied_on(&self) -> impl Iterator<Item = (QueueId, Ground)> {
        self.leaving().filter_map(|victim| Some((victim.relies_on?, victim.ground)))
    }

    pub fn note_stopping(&self, round: &mut Round) {
        let containers = &round.rules.snapshot.containers;
        for victim in self.leaving() {
            let Some(entry) = victim.running().next() else { continue };
            if let Some(gang) = containers[entry].request.gang() {
                round.stopping.gangs.insert(gang, self.taker);
            }
            if victim.has_master {
                round.stopping.applications.insert(victim.application, self.taker);
            }
        }
    }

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
        // Mostly there is no other room, which is quicker to learn before anything is withdrawn.
        if let (&[position], &[node]) = (positions.as_slice(), crowded.as_slice())
            && round.rules.snapshot.nodes.resources[node].devices.is_none()
        {
            let only = [round.transaction.allocation(self.promises[position].entry).request];
            if !round.place_on_nodes(&only, later(round, &only))?.fits() {
                return Ok(None);
            }
        }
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

    /// Whether it takes reserved room only on nodes and under limits where it evicts, or may take any.
    pub fn respects_reservations(&self, round: &Round) -> bool {
        if self.may_use_reserved_room || !round.transaction.has_reservations() {
            return true;
        }
        let members = self.leaving().flat_map(|victim| &victim.members);
        let evicts_in: HashSet<_> = members.flat_map(|it| accounts_of(round, it.entry)).collect();
        self.promised_entries().flat_map(|entry| accounts_of(round, entry)).all(|account| {
            // A leaf's first master is past its limit with or without reservations.
            evicts_in.contains(&account)
                || !is_overpromised(round, View::LaterUnreserved, account)
                || is_overpromised(round, View::Later, account)
        })
    }
}

fn accounts_of<'a>(round: &Round<'a>, entry: EntryId) -> impl Iterator<Item = Account> + 'a {
    round.transaction.accounts_of(round.transaction.allocation(entry))
}

fn is_overpromised(round: &Round, view: View, account: Account) -> bool {
    let is_checked = |resource| round.rules.calculator.checks(resource);
    round.transaction.ledger().is_overpromised(view, account, is_checked)
}

/// Room on nodes that is free or being vacated. What is reserved is the last resort.
pub fn vacancy(
    round: &mut Round,
    containers: &[CandidateId],
    site: Site,
    may_use_reserved_room: bool,
) -> Result<Option<Allocations>> {
    let anywhere = round.place_on_nodes(containers, site)?.allocations();
    if anywhere.is_none() || !round.transaction.has_reservations() {
        return Ok(anywhere);
    }
    let beside = round.place_on_nodes(containers, site.in_view(View::LaterUnreserved))?;
    Ok(beside.allocations().or(anywhere.filter(|_| may_use_reserved_room)))
}

/// Where containers go once the victims have left. One that has been running waits for no better
/// locality.
pub fn later(round: &Round, containers: &[CandidateId]) -> Site<'static> {
    let is_moved = |&id: &CandidateId| id >= round.rules.snapshot.candidates.len();
    let site = Site::best(View::Later);
    if containers.iter().all(is_moved) { site.without_delay() } else { site }
}
