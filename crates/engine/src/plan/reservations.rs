//! `hold_the_line`: each leaf's first unit that lacks only room keeps later candidates out of it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashSet};

use super::gang::Gangs;
use super::node_search::fraction;
use super::placer::Placer;
use super::sent_back::Places;
use crate::error::Result;
use crate::ledger::{Account, Allocation, BYTES_PER_NODE, Claim, Grant, Grants, Ledger};
use crate::resources::Resources;
use crate::rules::Rules;
use crate::rules::eligibility::Skip;
use crate::snapshot::{Candidate, CandidateId, NodeId, NodeResources, POOL, QueueId};

const STEPS_PER_NODE: usize = 4;
/// A reservation in growing lists and maps.
const BYTES_PER_CONTAINER: usize = 400;

/// The room for one container.
#[derive(Clone, Copy)]
pub struct Reserved<'a> {
    pub candidate: CandidateId,
    pub allocation: Allocation<'a>,
}

#[derive(Default)]
pub struct Reservations<'a> {
    /// The candidates whose next unit goes first for having had a reservation.
    pub seniors: HashSet<CandidateId>,
    /// In the order in which they were made.
    pub held: Vec<Reserved<'a>>,
    /// The candidate at whose turn the first was made.
    pub first_holder: Option<CandidateId>,
    /// They are no longer in the ledger.
    is_lifted: bool,
    sent_back: Places,
    /// By leaf: it has not had its turn to reserve.
    is_open: Vec<bool>,
    /// The emptied cluster with promises and reservations. No node is reserved past its capacity.
    only_reserved: Option<Ledger<'a>>,
}

impl<'a> Reservations<'a> {
    /// For a request that holds the line, once its promises are known.
    pub fn new(
        (seniors, sent_back): (HashSet<CandidateId>, Places),
        promises: &[Grants],
        cluster: &Placer<'a>,
    ) -> Result<Self> {
        let snapshot = cluster.rules.snapshot;
        cluster.budget.call.reserve(snapshot.nodes.resources.len() * BYTES_PER_NODE)?;
        let mut only_reserved = Ledger::emptied(snapshot);
        promises.iter().flatten().for_each(|&grant| only_reserved.apply(grant));
        Ok(Self {
            seniors,
            sent_back,
            is_open: vec![true; snapshot.queues.len()],
            only_reserved: Some(only_reserved),
            ..Self::default()
        })
    }

    #[inline]
    pub fn is_open_to(&self, leaf: QueueId) -> bool {
        self.is_open.get(leaf) == Some(&true)
    }

    /// Reserves room for the candidate's unit and returns it. That is none if others have reserved
    /// the nodes that it needs.
    pub fn reserve(
        &mut self,
        id: CandidateId,
        gangs: &Gangs,
        cluster: &mut Placer<'a>,
    ) -> Result<Vec<Reserved<'a>>> {
        let (rules, unit) = (cluster.rules, gangs.unit(&id));
        self.is_open[rules.snapshot.leaf_of(rules.candidate(id))] = false;
        cluster.budget.call.reserve(unit.len() * BYTES_PER_CONTAINER)?;
        let mut room = Vec::new();
        if !cluster.is_within_limits(unit) {
            for &candidate in unit {
                let allocation =
                    Allocation { request: rules.candidate(candidate), node: None, devices: 0 };
                cluster.claim(Claim::Reserved, allocation)?;
                room.push(Reserved { candidate, allocation });
            }
        } else if let Some(only_reserved) = &mut self.only_reserved {
            let mut chooser = NodeChooser { cluster, only_reserved, room: &mut room };
            let roles = gangs.of(id).map(|gang| &gang.roles[..]);
            let roles = roles.unwrap_or(std::slice::from_ref(&(0..1))).iter();
            if !chooser.reserve_all(roles.map(|role| &unit[role.clone()]), &mut self.sent_back)? {
                chooser.release_all()?;
            }
        }
        self.first_holder = self.first_holder.or((!room.is_empty()).then_some(id));
        self.held.extend(&room);
        Ok(room)
    }

    /// Takes them out of the ledger, once nobody else is to be kept out. They stay in the answer.
    pub fn lift(&mut self, cluster: &mut Placer<'a>) -> Result<()> {
        let held = if std::mem::replace(&mut self.is_lifted, true) { &[] } else { &self.held[..] };
        held.iter().try_for_each(|reserved| cluster.release(Claim::Reserved, reserved.allocation))
    }

    pub fn by_account(&self, ledger: &Ledger) -> ReservedByAccount<'a> {
        let mut all = ReservedByAccount::default();
        for &reserved @ Reserved { candidate, allocation } in &self.held {
            let (asked, node) = (&allocation.request.resources, allocation.node);
            for limit in ledger.limits_of(allocation.request) {
                all.limits.entry(limit).or_insert((candidate, Resources::default())).1.add(asked);
            }
            node.into_iter().for_each(|node| all.nodes.entry(node).or_default().push(reserved));
        }
        all
    }
}

/// Reservations, to be asked about beside a ledger that does not have them.
#[derive(Default)]
pub struct ReservedByAccount<'a> {
    nodes: HashMap<NodeId, Vec<Reserved<'a>>>,
    /// The first holder under each, and the sum of all.
    limits: HashMap<Account, (CandidateId, Resources)>,
}

impl ReservedByAccount<'_> {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.limits.is_empty()
    }

    pub fn first_holder_on(&self, node: NodeId) -> Option<CandidateId> {
        Some(self.nodes.get(&node)?[0].candidate)
    }

    /// The node with the reservations of units other than the candidate's, if it has any at all.
    pub fn node_with_others(
        &self,
        rules: &Rules,
        ledger: &Ledger,
        node: NodeId,
        id: CandidateId,
    ) -> Option<NodeResources> {
        let (all, mut room) = (self.nodes.get(&node)?, ledger.node(node).clone());
        for &Reserved { candidate, allocation: Allocation { request, devices, .. } } in all {
            if candidate != id && !request.is_in_gang_with(rules.candidate(id)) {
                room.add(&request.resources, devices, &rules.snapshot.names);
            }
        }
        Some(room)
    }

    /// The first holder under a limit that would have too little left for the container. `own` is
    /// what its unit has reserved itself.
    pub fn holder_in_the_way(
        &self,
        rules: &Rules,
        ledger: &Ledger,
        next: &Candidate,
        own: &Resources,
    ) -> Option<CandidateId> {
        ledger.limits_of(next).find_map(|limit| {
            let (holder, sum) = self.limits.get(&limit)?;
            let room = |id| {
                ledger.headroom(limit, id).saturating_sub(sum.get(id).saturating_sub(own.get(id)))
            };
            rules.first_over(&next.resources, room).map(|_| *holder)
        })
    }
}

struct NodeChooser<'a, 'r> {
    cluster: &'r mut Placer<'a>,
    only_reserved: &'r mut Ledger<'a>,
    room: &'r mut Vec<Reserved<'a>>,
}

impl NodeChooser<'_, '_> {
    /// The nodes that the containers had, then those where least is missing. Returns whether all have one.
    fn reserve_all<'u>(
        &mut self,
        roles: impl Iterator<Item = &'u [CandidateId]>,
        had: &mut Places,
    ) -> Result<bool> {
        let without_node =
            roles.map(|role| self.keep_nodes(role, had)).collect::<Result<Vec<_>>>()?;
        for role in without_node {
            if !self.choose_nodes(role)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns those that had none, or can no longer use it.
    fn keep_nodes(
        &mut self,
        containers: &[CandidateId],
        had: &mut Places,
    ) -> Result<Vec<CandidateId>> {
        let mut without_node = Vec::new();
        for replicas in containers.chunk_by(|a, b| a == b) {
            let mut nodes = had.remove(&replicas[0]).unwrap_or_default().into_iter();
            for &id in replicas {
                match nodes.find(|&(node, _)| self.could_take(id, node)) {
                    Some((node, _)) => self.reserve(id, node)?,
                    None => without_node.push(id),
                }
            }
        }
        Ok(without_node)
    }

    /// For containers that no check can tell apart.
    fn choose_nodes(&mut self, without_node: Vec<CandidateId>) -> Result<bool> {
        let Some(&first) = without_node.first() else { return Ok(true) };
        let mut nodes = self.by_least_missing(first)?;
        for id in without_node {
            let mut best_first = std::iter::from_fn(|| nodes.pop());
            let Some(Reverse((_, node))) = best_first.find(|entry| self.could_take(id, entry.0.1))
            else {
                return Ok(false);
            };
            self.reserve(id, node)?;
            nodes.push(Reverse((self.missing(id, node), node)));
        }
        Ok(true)
    }

    fn by_least_missing(&self, id: CandidateId) -> Result<BinaryHeap<Reverse<(u64, NodeId)>>> {
        let Placer { rules, shapes, budget, .. } = *self.cluster;
        let (entry, filter) = (|node| Reverse((self.missing(id, node), node)), shapes.filter(id));
        let pool = rules.snapshot.nodes.all.is_empty().then_some(POOL);
        if let Some(only) = rules.candidate(id).proposed_node().or(pool) {
            return Ok([entry(only)].into());
        }
        budget.spend(STEPS_PER_NODE * filter.length)?;
        Ok(shapes.filter_sets[filter.set].iter().map(entry).collect())
    }

    /// Once all that runs there has ended.
    fn could_take(&self, id: CandidateId, node: NodeId) -> bool {
        let (rules, candidate) = (self.cluster.rules, self.cluster.rules.candidate(id));
        rules.node_lacks(self.only_reserved.node(node), &candidate.resources).is_none()
            && candidate.proposed_node().is_none_or(|proposed| proposed == node)
            && (rules.snapshot.nodes.all.is_empty()
                || rules.check_constraints(Skip::Nothing, id, node).is_ok())
    }

    /// The largest part that the node lacks of any resource asked for.
    #[inline]
    fn missing(&self, id: CandidateId, node: NodeId) -> u64 {
        let Placer { rules, ref ledger, .. } = *self.cluster;
        let checked =
            rules.candidate(id).resources.iter().filter(|&(id, _)| rules.calculator.checks(id));
        let part = |(id, asked): (_, u64)| match ledger.headroom(Account::Node(node), id) {
            room if room >= asked => 0,
            room => fraction(asked - room, asked),
        };
        checked.map(part).max().unwrap_or(0)
    }

    fn reserve(&mut self, candidate: CandidateId, node: NodeId) -> Result<()> {
        let rules = self.cluster.rules;
        let amount = rules.snapshot.names.device_amount(&rules.candidate(candidate).resources);
        let [now, reserved] =
            [&self.cluster.ledger, self.only_reserved].map(|all| all.node(node).devices.as_ref());
        let devices = now
            .zip(reserved)
            .map_or(0, |(now, reserved)| now.tightest_among(reserved.with_room(amount), amount));
        let allocation = self.cluster.ledger.allocation(Grant { candidate, node, devices });
        self.only_reserved.add_to_node(allocation);
        self.room.push(Reserved { candidate, allocation });
        self.cluster.claim(Claim::Reserved, allocation)
    }

    fn release_all(&mut self) -> Result<()> {
        self.room.drain(..).try_for_each(|Reserved { allocation, .. }| {
            self.only_reserved.remove_from_node(allocation);
            self.cluster.release(Claim::Reserved, allocation)
        })
    }
}
