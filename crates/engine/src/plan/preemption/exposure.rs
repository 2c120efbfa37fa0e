//! The holders that are neither safe nor gone, by node and by limit, and the room that they stand for.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use schedpolicy_api::Ground;

use super::grounds::Grounds;
use super::holders::{HolderId, Holders};
use super::room_index::{ANY_GROUP, RoomIndex};
use super::statement::Statement;
use crate::error::Result;
use crate::ledger::{Account, Ledger};
use crate::plan::shapes::Shapes;
use crate::resources::Resources;
use crate::snapshot::{NodeId, QueueId};

/// A holder's entry in the set of one limit.
const BYTES_PER_ENTRY: usize = 24;

pub struct Exposure<'a> {
    holders: &'a Holders<'a>,
    on_nodes: Vec<BTreeSet<HolderId>>,
    under_limits: HashMap<Account, BTreeSet<HolderId>>,
    /// By node: its capacity less what is fixed or safe.
    room: Vec<Resources>,
    /// By node: the groups of the leaves that had a holder there.
    groups: Vec<u64>,
    /// Nodes by that room, less what takers have been given. Those that could lose least come first.
    pub nodes: RoomIndex<'a>,
    /// Nodes by their room before any holder was safe.
    pub nodes_at_first: RoomIndex<'a>,
    /// Some of its containers stay, so its master must.
    pub staying_applications: FixedBitSet,
    /// By leaf: the lowest priority of its holders.
    lowest_priorities: Vec<i32>,
    /// By queue: it or an ancestor has a sibling of smaller priority.
    outranks_any: Vec<bool>,
}

fn group_of(leaf: QueueId) -> u64 {
    1 << (leaf % u64::BITS as usize)
}

impl<'a> Exposure<'a> {
    pub fn new(shapes: &'a Shapes<'a>, holders: &'a Holders<'a>) -> Result<Self> {
        let (snapshot, budget, fixed) = (shapes.rules.snapshot, shapes.budget, &holders.fixed);
        let (queues, node_count) = (&snapshot.queues, snapshot.nodes.resources.len());
        let (mut on_nodes, mut groups) = (vec![Vec::new(); node_count], vec![0; node_count]);
        let mut under_limits = HashMap::<_, Vec<_>>::default();
        let mut lowest_priorities = vec![i32::MAX; queues.len()];
        for (id, holder) in holders.all.iter().enumerate() {
            lowest_priorities[holder.leaf] =
                lowest_priorities[holder.leaf].min(holder.loss.priority);
            for node in holder.members().filter_map(|member| member.allocation.node) {
                on_nodes[node].push(id);
                groups[node] |= group_of(holder.leaf);
            }
            for limit in fixed.limits_in(holder.application, holder.loss.has_master) {
                budget.call.reserve(BYTES_PER_ENTRY)?;
                under_limits.entry(limit).or_default().push(id);
            }
        }
        let mut outranks_any = vec![false; queues.len()];
        for (id, parent) in queues.iter().enumerate() {
            let lowest = parent.children.clone().map(|child| queues[child].priority).min();
            for child in parent.children.clone() {
                outranks_any[child] = outranks_any[id] || Some(queues[child].priority) > lowest;
            }
        }
        let mut staying_applications = FixedBitSet::with_capacity(snapshot.applications.len());
        let has_fixed = |&id: &usize| !fixed.held_by_application(id).is_zero();
        staying_applications.extend(holders.by_application.keys().copied().filter(has_fixed));
        staying_applications.extend(holders.fixed_applications.iter().copied());

        let nodes = (0..node_count).map(|node| fixed.node(node));
        let room: Vec<_> = nodes.map(|node| node.capacity.minus(&node.held)).collect();
        let mut nodes_at_first = RoomIndex::new(shapes.rules, &shapes.askers, budget)?;
        nodes_at_first.refresh(|node, id| room[node].get(id), |_| (Default::default(), ANY_GROUP));
        Ok(Self {
            holders,
            on_nodes: on_nodes.into_iter().map(BTreeSet::from_iter).collect(),
            under_limits: (under_limits.into_iter())
                .map(|(limit, ids)| (limit, BTreeSet::from_iter(ids)))
                .collect(),
            room,
            groups,
            nodes: RoomIndex::new(shapes.rules, &shapes.askers, budget)?,
            nodes_at_first,
            staying_applications,
            lowest_priorities,
            outranks_any,
        })
    }

    /// In the order in which they make way.
    pub fn holders_in(&self, account: Account) -> impl Iterator<Item = HolderId> + Clone {
        let ids = match account {
            Account::Node(node) => Some(&self.on_nodes[node]),
            limit => self.under_limits.get(&limit),
        };
        ids.into_iter().flatten().copied()
    }

    pub fn make_safe(&mut self, id: HolderId) {
        self.remove(id);
        let holder = &self.holders.all[id];
        self.staying_applications.insert(holder.application);
        for (node, held) in holder.by_node() {
            self.room[node].subtract(held);
        }
    }

    pub fn remove(&mut self, id: HolderId) {
        let holder = &self.holders.all[id];
        for (node, _) in holder.by_node() {
            self.nodes.note_change(Some(node));
            self.on_nodes[node].remove(&id);
        }
        for limit in self.holders.fixed.limits_in(holder.application, holder.loss.has_master) {
            self.under_limits.get_mut(&limit).map(|ids| ids.remove(&id));
        }
    }

    pub fn refresh(&mut self, statement: &Statement) {
        let room = |node: NodeId, id| {
            self.room[node].get(id).saturating_sub(statement.placed_on(node).get(id))
        };
        self.nodes.refresh(room, |node| match self.on_nodes[node].first() {
            Some(&first) => (self.holders.all[first].loss.lower_bound(), self.groups[node]),
            None => ([u64::MAX; 3], 0),
        });
    }

    /// The groups of the leaves in which the taker may have a ground to evict.
    pub fn groups_for(&self, grounds: Grounds, ledger: &Ledger) -> u64 {
        let (leaf, by_priority) = (grounds.taker.leaf, grounds.settings.allows(Ground::Priority));
        if grounds.is_owed_on(Ground::Guarantee, ledger)
            || (grounds.settings.allows(Ground::Share) && grounds.rules.snapshot.has_queues())
            || (by_priority && self.outranks_any[leaf])
        {
            ANY_GROUP
        } else if by_priority && self.lowest_priorities[leaf] < grounds.taker.priority {
            group_of(leaf)
        } else {
            0
        }
    }
}
