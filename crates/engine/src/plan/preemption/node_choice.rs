//! Which node a container takes: one that needs no victim, or else the one that loses least.

use schedpolicy_api::Ground;
use smallvec::{SmallVec, smallvec};

use super::Obstacle;
use super::holders::HolderId;
use super::room_index::ANY_GROUP;
use super::search::Search;
use super::statement::Purpose;
use crate::error::Result;
use crate::ledger::{Account, Allocation};
use crate::plan::reservations::ReservedByAccount;
use crate::plan::shapes::{FEW_NODES, Shapes};
use crate::rules::eligibility::Skip;
use crate::snapshot::{Candidate, CandidateId, Locality, NodeId, sorted_set};

/// A container takes the best of so many nodes, which are tried in the order of the least that they
/// could lose. It is fewer when many wait, which bounds the pass's work.
pub fn nodes_to_compare(waiting_containers: usize) -> usize {
    (32_768 / waiting_containers.max(1)).clamp(3, 16)
}

/// A container that needs a node.
pub struct Wanted<'a> {
    request: &'a Candidate<'a>,
    purpose: Purpose,
    /// The node that a moved victim leaves.
    leaves: Option<NodeId>,
}

/// The nodes of one locality, where they are few enough to list.
type Tier = (Option<Locality>, Option<Vec<NodeId>>);

impl<'a> Wanted<'a> {
    pub fn taker(shapes: &Shapes<'a>, id: CandidateId, is_first: bool) -> Self {
        Self {
            request: shapes.rules.candidate(id),
            purpose: Purpose::Taker(id, is_first),
            leaves: None,
        }
    }

    pub fn moved(id: HolderId, Allocation { request, node, .. }: Allocation<'a>) -> Self {
        Self { request, purpose: Purpose::Moved(id), leaves: node }
    }

    /// Best first. A moved victim has no preference.
    fn tiers(&self, shapes: &Shapes) -> SmallVec<[Tier; 1]> {
        let Purpose::Taker(id, _) = self.purpose else { return smallvec![(None, None)] };
        let filter = shapes.filter(id);
        let are_few =
            filter.length <= FEW_NODES && filter.length * 4 < shapes.rules.snapshot.nodes.all.len();
        let nodes =
            |locality| match (self.request.proposed_node(), &self.request.preference, locality) {
                (Some(only), ..) => Some(vec![only]),
                (_, Some(preference), Locality::NamedNode) => Some(preference.nodes.clone()),
                (_, Some(preference), Locality::Rack) => {
                    Some(sorted_set(shapes.sets.in_racks(&preference.racks)))
                }
                _ if self.request.is_strict() => Some(Vec::new()),
                _ => are_few.then(|| shapes.filter_sets[filter.set].iter().collect()),
            };
        let open = shapes.rules.localities(id).iter().filter(|&&at| !self.request.waits_at(at));
        open.map(|&locality| (Some(locality), nodes(locality))).collect()
    }

    fn may_use(&self, shapes: &Shapes<'a>, node: NodeId, locality: Option<Locality>) -> bool {
        let (rules, nodes) = (shapes.rules, &shapes.rules.snapshot.nodes);
        match self.purpose {
            Purpose::Taker(..) if nodes.all.is_empty() => true,
            Purpose::Taker(id, _) => {
                shapes.filter_sets[shapes.filter(id).set].contains(node)
                    && Some(self.request.locality(node, nodes)) == locality
                    && rules.check_constraints(Skip::LabelsAndTaints, id, node).is_ok()
            }
            Purpose::Moved(_) => {
                self.leaves != Some(node)
                    && rules.check_node(Skip::Nothing, self.request, node, || false).is_ok()
            }
        }
    }
}

impl<'a> Search<'a, '_> {
    /// Places a container where it needs no victim, and leaves the room of `reserved` alone.
    pub fn place_in_vacancy(
        &mut self,
        wanted: &Wanted<'a>,
        reserved: Option<&ReservedByAccount>,
    ) -> Result<bool> {
        let (shapes, asked, taker) =
            (self.shapes, &wanted.request.resources, self.grounds.taker.id);
        let (rules, mut devices) = (shapes.rules, 0);
        for (locality, among) in wanted.tiers(shapes) {
            let (vacant, ledger) = self.statement.vacant();
            let found = vacant.find((asked, ANY_GROUP), among.as_deref(), &mut |node| {
                self.notes.looks += 1;
                let beside = reserved
                    .and_then(|reserved| reserved.node_with_others(rules, ledger, node, taker));
                let room = beside.as_ref().unwrap_or(ledger.node(node));
                let fits = rules.node_lacks(room, asked).is_none()
                    && wanted.may_use(shapes, node, locality);
                devices = if fits { room.devices_for(asked, 0, &rules.snapshot.names) } else { 0 };
                Ok(fits)
            })?;
            if found.is_some() {
                self.statement.place(
                    Allocation { request: wanted.request, node: found, devices },
                    wanted.purpose,
                );
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Places a container with no victim, or else by evicting, or else by moving others.
    pub fn place(&mut self, wanted: &Wanted<'a>, may_move: bool) -> Result<bool> {
        if self.place_in_vacancy(wanted, None)? {
            return Ok(true);
        }
        let (ledger, tiers) = (&self.statement.ledger, wanted.tiers(self.shapes));
        let to_evict = self.exposure.groups_for(self.grounds, ledger);
        let to_move =
            if may_move && self.grounds.is_owed_on(Ground::Move, ledger) { ANY_GROUP } else { 0 };
        if to_evict | to_move == 0 {
            return Ok(self.refuse(Obstacle::NoGround));
        }
        for (groups, by_moving) in [(to_evict, false), (to_move, true)] {
            for tier in tiers.iter().filter(|_| groups != 0) {
                if let Some(node) = self.least_loss(wanted, tier, groups, by_moving)? {
                    return self.take(wanted, node, by_moving);
                }
            }
        }
        Ok(false)
    }

    fn take(&mut self, wanted: &Wanted<'a>, node: NodeId, by_moving: bool) -> Result<bool> {
        let Wanted { request, purpose, .. } = *wanted;
        let has_room = self.make_room(Account::Node(node), &request.resources, by_moving)?;
        if has_room {
            let devices = self.statement.ledger.devices_for(&request.resources, node, 0);
            self.statement.place(Allocation { request, node: Some(node), devices }, purpose);
        }
        Ok(has_room)
    }

    fn least_loss(
        &mut self,
        wanted: &Wanted<'a>,
        (locality, among): &Tier,
        groups: u64,
        by_moving: bool,
    ) -> Result<Option<NodeId>> {
        let (nodes, mut best, mut compared) = (&self.exposure.nodes, None, 0);
        let is_plain = !by_moving && wanted.leaves.is_none();
        nodes.find((&wanted.request.resources, groups), among.as_deref(), &mut |node| {
            if best.is_some_and(|best| best < (nodes.preference(node), node)) {
                return Ok(true);
            }
            self.notes.looks += 1;
            if (is_plain && self.known_failures.is_some_and(|failed| failed.contains(node)))
                || !wanted.may_use(self.shapes, node, *locality)
            {
                return Ok(false);
            }
            let mark = self.statement.mark();
            if self.take(wanted, node, by_moving)? && self.rehome_moved(mark)? {
                best = best.into_iter().chain([(self.loss_since(mark).preference(), node)]).min();
                compared += 1;
            } else if is_plain {
                self.notes.failed_nodes.push(node);
            }
            self.statement.roll_back(mark);
            Ok(compared == self.nodes_to_compare)
        })?;
        Ok(best.map(|(_, node)| node))
    }

    /// Whether a node that the taker has not used yet would have room if all its holders left.
    pub fn could_ever_preempt(&self, wanted: &Wanted<'a>) -> Result<bool> {
        for (locality, among) in wanted.tiers(self.shapes) {
            let mut is_unused = |node| {
                Ok(wanted.may_use(self.shapes, node, locality)
                    && !self.statement.has_placed_on(node, self.start))
            };
            let query = (&wanted.request.resources, ANY_GROUP);
            if self.exposure.nodes_at_first.find(query, among.as_deref(), &mut is_unused)?.is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
