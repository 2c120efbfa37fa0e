//! Serves a unit container by container: each takes a vacancy, or else the node that loses least.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::Search;
use super::prospects::Scope;
use super::setbacks::NodeSearchKey;
use super::subsets::{Choice, Need, Subset};
use super::trial::Pick;
use crate::error::Result;
use crate::placement::{Allocations, Among};
use crate::plan::preempt::taking::{Taking, later, vacancy};
use crate::plan::preempt::victims::{Tier, VictimId};
use crate::resources::Resources;
use crate::snapshot::{CandidateId, Locality, NodeId, sorted_set};
use crate::state::Account;

/// Under a limit, the choices hold twice what is needed, and are so many more.
const SPARE_CHOICES: usize = 8;
/// A taker that may not use reserved room looks for it on the nodes of so many of its last victims.
const LAST_VICTIMS: usize = 64;
/// Each failure to move costs searches of its own, so only so many more nodes are tried.
const MOST_FAILED_MOVES: usize = 64;

/// One container that needs a node.
#[derive(Clone, Copy)]
struct Wanted {
    id: CandidateId,
    /// The victim of which it is a part, if it is not the taker's.
    moved: Option<VictimId>,
    with_moves: bool,
}

/// A search through nodes.
struct Scan {
    best: Option<(NodeId, Subset)>,
    compared: usize,
    failed: Vec<NodeId>,
    /// No node has a better tier.
    best_possible: Tier,
}

impl Search<'_, '_> {
    pub(super) fn serve_one_by_one(&mut self, with_moves: bool) -> Result<Option<Taking>> {
        // Victims on nodes mostly free room under the limits too, so those come last. But if nobody
        // under a limit may go, no node is worth a search.
        for limit in self.lacking_limits() {
            if self.choices_under(limit, 1)?.is_empty() {
                self.diagnose_limit(limit)?;
                return Ok(None);
            }
        }
        for &id in self.taker.unit.containers {
            let before = self.mark();
            if !self.make_room(Wanted { id, moved: None, with_moves })? {
                if !with_moves {
                    self.diagnose_nodes(id)?;
                }
                return Ok(None);
            }
            self.note_kept(before);
            if with_moves {
                self.correct_nodes_of_picks(before.picks);
            }
        }
        let picks_on_nodes = self.picks.len();
        for limit in self.lacking_limits() {
            if !self.make_room_under(limit)? {
                self.diagnose_limit(limit)?;
                return Ok(None);
            }
        }
        let frees_more_than_its_node = |pick: &Pick| {
            let victim = &self.victims.all[pick.victim];
            pick.is_moved || victim.has_master || victim.members.len() > 1
        };
        let may_have_too_many = self.placed.len() > 1
            || self.picks.len() > picks_on_nodes
            || self.picks.iter().any(frees_more_than_its_node);
        self.conclude(may_have_too_many && self.picks.len() > 1)
    }

    /// Places one container. If that fails, the caller rolls back.
    fn make_room(&mut self, wanted: Wanted) -> Result<bool> {
        if let Some(room) = self.vacancy_for(wanted.id)? {
            self.place(&room, wanted.moved);
            return Ok(true);
        }
        let request = self.round.rules.candidate(wanted.id);
        let localities = self.round.rules.localities(wanted.id).iter().copied();
        let localities: SmallVec<[_; 3]> = match wanted.moved {
            Some(_) => SmallVec::from_slice(&[None]),
            None => localities.filter(|&at| !request.waits_at(at)).map(Some).collect(),
        };
        for locality in localities {
            let mut best = self.best_node(Wanted { with_moves: false, ..wanted }, locality)?;
            if best.is_none() && wanted.with_moves {
                best = self.best_node(wanted, locality)?;
            }
            if let Some((node, subset)) = best {
                self.keep(&subset.picks)?;
                return self.place_and_rehome(wanted.id, node, wanted.moved, &subset.picks);
            }
        }
        Ok(false)
    }

    fn vacancy_for(&mut self, id: CandidateId) -> Result<Option<Allocations>> {
        // The search began by looking for one.
        if self.is_fresh() && self.may_use_reserved_room && self.needs_one_node_only() {
            return Ok(None);
        }
        let site = later(self.round, &[id]);
        let room = vacancy(self.round, &[id], site, self.may_use_reserved_room)?;
        if room.is_some()
            || self.may_use_reserved_room
            || !self.round.transaction.has_reservations()
        {
            return Ok(room);
        }
        let last = self.picks.iter().rev().take(LAST_VICTIMS);
        let members = last.flat_map(|pick| &self.victims.all[pick.victim].members);
        let nodes = members.filter_map(|member| member.node);
        for node in nodes.collect::<Vec<_>>() {
            if let Some(room) = self.room_on(id, node)? {
                return Ok(Some(room));
            }
        }
        Ok(None)
    }

    fn room_on(&mut self, id: CandidateId, node: NodeId) -> Result<Option<Allocations>> {
        let there = later(self.round, &[id]).among(Among::Node(node));
        Ok(self.round.place_on_nodes(&[id], there)?.allocations())
    }

    /// Places a container on a node that `picks` have cleared, and finds new room for those that move.
    pub(super) fn place_and_rehome(
        &mut self,
        id: CandidateId,
        node: NodeId,
        moved: Option<VictimId>,
        picks: &[Pick],
    ) -> Result<bool> {
        let Some(room) = self.room_on(id, node)? else { return Ok(false) };
        self.place(&room, moved);
        for &Pick { victim, .. } in picks.iter().filter(|pick| pick.is_moved) {
            for member in &self.victims.all[victim].members {
                let id = self.round.transaction.allocation(member.entry).request;
                if !self.make_room(Wanted { id, moved: Some(victim), with_moves: false })? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn best_node(
        &mut self,
        wanted: Wanted,
        locality: Option<Locality>,
    ) -> Result<Option<(NodeId, Subset)>> {
        let shape = self.round.classes.shape(wanted.id);
        let looks_before = self.looks;
        let mut scan = Scan {
            best: None,
            compared: 0,
            failed: Vec::new(),
            best_possible: self.best_possible_tier(wanted),
        };
        let scopes = if wanted.with_moves {
            SmallVec::from_slice(&[Scope::Unprotected])
        } else {
            self.scopes.clone()
        };
        let mut has_seen_all = true;
        for scope in scopes {
            scan.compared = 0;
            has_seen_all &= self.scan(&mut scan, wanted, scope, locality)?;
            let is_of_others = |(_, subset): &(_, Subset)| {
                subset.loss.tier < Tier::of_kinship(self.taker.path.len())
            };
            // Of its own leaf's work, only a grant or a promise could be a better victim.
            if scan.best.as_ref().is_some_and(is_of_others)
                && !self.victims.leaves_with_unstarted.contains(&self.taker.leaf)
            {
                break;
            }
        }

        // What was learnt on behalf of a victim that moves holds only until that is rolled back.
        if wanted.moved.is_none() && !wanted.with_moves {
            let tier =
                scan.best.as_ref().map(|(_, subset)| subset.loss.tier).filter(|_| has_seen_all);
            let is_for_all_nodes = locality == Some(Locality::NoPreference)
                && self.round.classes.of(wanted.id).alone.is_none();
            if let Some(tier) = tier.filter(|_| is_for_all_nodes) {
                self.best_tiers.insert(shape, tier);
                if self.is_fresh() && self.taker.unit.containers.len() == 1 {
                    let looks = self.looks - looks_before;
                    self.shared
                        .setbacks
                        .note_best_tier(self.round, self.reach, wanted.id, tier, looks);
                }
            }
            if self.is_fresh() && self.own_gang.is_none() {
                self.shared.setbacks.note_failed_nodes(
                    self.round,
                    self.node_search_key(wanted.id),
                    &scan.failed,
                    self.closest_obstacle,
                )?;
            }
            if self.taker.unit.containers.len() > 1 {
                self.failed_nodes.extend(scan.failed.iter().map(|&node| (shape, node)));
            }
        }
        Ok(scan.best)
    }

    fn node_search_key(&self, id: CandidateId) -> NodeSearchKey {
        let asked = self.taker.unit.asked.clone();
        NodeSearchKey { reach: self.reach, shape: self.round.classes.shape(id), asked }
    }

    fn best_possible_tier(&self, wanted: Wanted) -> Tier {
        let level = self.shared.first_level_with_a_ground(self.round, self.settings, self.taker);
        let by_grounds = Tier::of_kinship(level.unwrap_or(self.taker.path.len()));
        let in_this_trial = self.best_tiers.get(&self.round.classes.shape(wanted.id)).copied();
        let for_like_takers = self.shared.setbacks.best_tier(self.round, self.reach, wanted.id);
        in_this_trial.into_iter().chain(for_like_takers).fold(by_grounds, Tier::max)
    }

    /// Returns whether it has gone through all the scope's nodes.
    fn scan(
        &mut self,
        scan: &mut Scan,
        wanted: Wanted,
        scope: Scope,
        locality: Option<Locality>,
    ) -> Result<bool> {
        let Wanted { id, moved, with_moves } = wanted;
        let rules = self.round.rules;
        let request = rules.candidate(id);
        let shape = self.round.classes.shape(id);
        let key = self.node_search_key(id);
        let most_nodes = match with_moves || moved.is_some() {
            true => self.shared.effort.nodes_with_moves(self.taker.unit.containers.len()),
            false => self.shared.effort.nodes,
        };
        let mut cursor = self.shared.prospects.cursor(self.round, scope, id, locality);
        loop {
            let is_good_enough = |(_, best): &(_, Subset)| {
                with_moves || moved.is_some() || best.loss.tier <= scan.best_possible
            };
            if (scan.compared >= most_nodes && scan.best.as_ref().is_some_and(is_good_enough))
                || (with_moves && scan.failed.len() >= self.shared.effort.nodes + MOST_FAILED_MOVES)
            {
                return Ok(false);
            }
            let known_failures = self.shared.setbacks.failed_nodes(&key);
            self.closest_obstacle =
                self.closest_obstacle.max(known_failures.and_then(|it| it.obstacle));
            let has_failed = |node| {
                known_failures.is_some_and(|known| known.nodes.contains(node))
                    || self.failed_nodes.contains(&(shape, node))
            };
            let is_wanted = |node| {
                locality.is_none_or(|at| at == request.locality(node, &rules.snapshot.nodes))
                    && (with_moves || !has_failed(node))
            };
            let next = self.shared.prospects.next(
                self.round,
                &mut cursor,
                &request.resources,
                is_wanted,
            )?;
            let Some(node) = next else { return Ok(true) };
            self.looks += 1;

            if moved.is_none()
                && !self.shared.prospects.is_in_its_place(self.round, self.victims, scope, node)
                && self.correct(scope, node)
                && cursor.follows_the_index()
            {
                continue;
            }
            let failed_before = scan.failed.len();
            self.try_node(scan, wanted, node)?;
            // Entries are left alone while a move is being tried out, since most such tries fail.
            if moved.is_none() && scan.failed.len() > failed_before {
                self.correct(scope, node);
            }
        }
    }

    /// Searches for victims' new room correct nothing, and would meet these nodes again and again.
    fn correct_nodes_of_picks(&mut self, first: usize) {
        let victims = self.picks[first..].iter().map(|pick| &self.victims.all[pick.victim]);
        let nodes = victims.flat_map(|victim| &victim.members).filter_map(|member| member.node);
        for node in sorted_set(nodes) {
            for scope in self.scopes.clone() {
                self.correct(scope, node);
            }
        }
    }

    /// Returns whether the node now comes later in the order.
    fn correct(&mut self, scope: Scope, node: NodeId) -> bool {
        if !self.is_fresh() {
            self.shared.prospects.unsettle(scope, node);
        }
        self.shared.prospects.correct(self.round, self.victims, scope, node)
    }

    fn try_node(&mut self, scan: &mut Scan, wanted: Wanted, node: NodeId) -> Result<()> {
        let victims = self.victims;
        let lacked =
            self.lacked(Account::Node(node), &self.round.rules.candidate(wanted.id).resources);
        if lacked.is_zero() {
            // It has room, which only a reservation can have kept from the container.
            return Ok(());
        }
        let holds_some =
            |&id: &VictimId| lacked.ids().any(|it| victims.held_on(id, node).get(it) > 0);
        let choices = self.choices(
            victims.on_nodes[node].iter().copied().filter(holds_some),
            &lacked,
            wanted.with_moves,
        )?;
        let bound = scan.best.as_ref().map(|(_, subset)| subset.loss);
        let outcome = self.cheapest(Need::Node { id: wanted.id, node }, &choices, lacked, bound)?;
        if let Some(subset) = outcome.cheapest {
            scan.best = Some((node, subset));
        }
        if outcome.was_bounded {
            scan.compared += 1;
        } else {
            scan.failed.push(node);
        }
        Ok(())
    }

    fn make_room_under(&mut self, limit: Account) -> Result<bool> {
        if !self.lacking_limits().contains(&limit) {
            return Ok(true);
        }
        let before = self.mark();
        let choices = self.choices_under(limit, usize::MAX)?;
        let lacked = self.shortfall(limit, self.taker.unit.asked);
        let Some(subset) = self.cheapest(Need::Limit(limit), &choices, lacked, None)?.cheapest
        else {
            return Ok(false);
        };
        self.keep(&subset.picks)?;
        self.note_kept(before);
        Ok(true)
    }

    /// The first of the victims under a limit that hold what it lacks: ample, but at `most` so many.
    pub(super) fn choices_under(&mut self, limit: Account, most: usize) -> Result<Vec<Choice>> {
        let shortfall = self.shortfall(limit, self.taker.unit.asked);
        let mut still_wanted = shortfall.clone();
        still_wanted.add(&shortfall);
        let mut spare_choices = SPARE_CHOICES.max(self.shared.effort.nodes);
        let mut choices = Vec::new();
        let mut looks = 0;
        self.list_under(limit);
        for &id in self.shared.under_limits[&limit].iter().rev() {
            looks += 1;
            let held: &Resources = &self.victims.all[id].held;
            if matches!(limit, Account::Masters(_)) || shortfall.ids().any(|it| held.get(it) > 0) {
                let known = choices.len();
                self.add_choices(id, false, &mut choices);
                if choices.len() > known && !choices[known].is_deferred {
                    spare_choices -= usize::from(still_wanted.is_zero());
                    still_wanted.subtract(held);
                    if spare_choices == 0 || choices.len() >= most {
                        break;
                    }
                }
            }
        }
        self.looks += looks;
        self.round.budget.spend(8 * looks)?;
        self.put_in_order(&mut choices, &shortfall);
        Ok(choices)
    }

    /// Makes sure that `under_limits` has the limit's victims.
    pub(super) fn list_under(&mut self, limit: Account) {
        let shared = &mut *self.shared;
        let ids = shared.under_limits.entry(limit).or_insert_with(|| {
            let ledger = self.round.transaction.ledger();
            let top = match limit {
                Account::Queue(queue) => queue,
                _ => self.taker.leaf,
            };
            let mut queues = vec![top];
            let mut ids = Vec::new();
            while let Some(queue) = queues.pop() {
                queues.extend(self.round.rules.snapshot.queues[queue].children.clone());
                ids.extend(self.victims.in_leaves[queue].iter().copied().filter(|&id| {
                    let victim = &self.victims.all[id];
                    ledger.limits_in(victim.application, victim.has_master).any(|own| own == limit)
                }));
            }
            let ranks = shared.prospects.ranks(self.round, self.victims, &shared.excess);
            ids.sort_by_cached_key(|&id| Reverse(ranks[id]));
            ids
        });
        // Those that have gone are mostly among the first to go.
        let head = ids.len().saturating_sub(4 * SPARE_CHOICES.max(shared.effort.nodes));
        ids.extract_if(head.., |id| shared.gone.contains(*id)).for_each(drop);
    }
}
