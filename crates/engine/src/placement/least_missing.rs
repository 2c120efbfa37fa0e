//! A reservation's node: of those that could hold it once their work has ended, the one where least
//! is missing now.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use foldhash::HashMap;

use super::node_search::{Order, Search};
use super::placer::Placer;
use super::site::{Goal, Site};
use crate::devices::DeviceSet;
use crate::error::Result;
use crate::resources::{ResourceId, Resources};
use crate::rules::Rules;
use crate::snapshot::{CandidateId, Locality, NodeId};
use crate::state::{Allocation, Ledger, Transaction, View};

/// What is free is counted in so many parts of the container.
const PARTS: u64 = 1024;

/// How many parts of a container there is `room` for, in the resource of which there are fewest.
pub fn parts_of(rules: &Rules, asked: &Resources, room: impl Fn(ResourceId) -> u64) -> u64 {
    let parts = |(resource, amount): (_, u64)| {
        (u128::from(room(resource).min(amount)) * u128::from(PARTS) / u128::from(amount)) as u64
    };
    rules.checked(asked).map(parts).min().unwrap_or(PARTS)
}

/// The same for what a node has free now.
pub fn gathered(rules: &Rules, ledger: &Ledger, id: CandidateId, node: NodeId) -> u64 {
    let node = ledger.node(View::Now, node);
    let room = |resource| node.headroom(resource, &rules.snapshot.names);
    parts_of(rules, &rules.candidate(id).resources, room)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Prospect {
    gathered: u64,
    node: Reverse<NodeId>,
}

/// The nodes of the reservations that were sent back, by candidate. What each has gathered only falls
/// during a round, so it is brought up to date when the node comes first.
#[derive(Default)]
pub struct FormerNodes(HashMap<CandidateId, BinaryHeap<Prospect>>);

impl FormerNodes {
    pub fn of(reserved: &[Allocation]) -> Self {
        let mut former = Self::default();
        for &Allocation { request, node, .. } in reserved {
            let prospect = node.map(|node| Prospect { gathered: u64::MAX, node: Reverse(node) });
            former.0.entry(request).or_default().extend(prospect);
        }
        former
    }
}

impl Placer<'_> {
    pub(super) fn least_missing(
        &mut self,
        transaction: &mut Transaction,
        id: CandidateId,
        site: Site,
    ) -> Result<Option<Allocation>> {
        let rules = self.classes.rules;
        let former = self.best_former_node(transaction.ledger(), id, site)?;
        let mut best = match former {
            Some(node) => node,
            None => {
                let anywhere = Site { goal: Goal::Best, ..site };
                let placed = self.place_on_nodes(transaction, &[id], anywhere)?.allocations();
                let Some(node) = placed.and_then(|placed| placed[0].node) else { return Ok(None) };
                node
            }
        };
        // A bisection that first asks for any better node, since mostly there is none.
        let mut least = gathered(rules, transaction.ledger(), id, best) + 1;
        let mut most = PARTS;
        let mut wanted = least;
        while least <= most {
            match self.with_gathered(transaction, id, wanted, site)? {
                Some(node) => {
                    best = node;
                    least = gathered(rules, transaction.ledger(), id, node) + 1;
                }
                None => most = wanted - 1,
            }
            wanted = least.midpoint(most).max(least);
        }
        if Some(best) == former {
            self.former_nodes.0.get_mut(&id).and_then(BinaryHeap::pop);
        }
        let devices = devices_to_reserve(rules, transaction.ledger(), id, best, site.view);
        Ok(Some(Allocation { request: id, node: Some(best), devices }))
    }

    fn best_former_node(
        &mut self,
        ledger: &Ledger,
        id: CandidateId,
        site: Site,
    ) -> Result<Option<NodeId>> {
        let Some(former) = self.former_nodes.0.get_mut(&id) else { return Ok(None) };
        while let Some(mut first) = former.peek_mut() {
            let Reverse(node) = first.node;
            if !self.check.takes(ledger, site, id, node, None)? {
                PeekMut::pop(first);
                continue;
            }
            let gathered = gathered(self.classes.rules, ledger, id, node);
            if gathered == first.gathered {
                return Ok(Some(node));
            }
            first.gathered = gathered;
        }
        Ok(None)
    }

    /// A node that takes the container on the site, and that has so many parts of it free now.
    fn with_gathered(
        &mut self,
        transaction: &mut Transaction,
        id: CandidateId,
        parts: u64,
        site: Site,
    ) -> Result<Option<NodeId>> {
        let rules = self.classes.rules;
        let candidate = rules.candidate(id);
        let part_of = |asked| (u128::from(asked) * u128::from(parts)).div_ceil(PARTS.into()) as u64;
        let amounts: Resources =
            candidate.resources.iter().map(|(id, asked)| (id, part_of(asked))).collect();
        let localities: &[_] = match candidate.is_strict() {
            true => &[Locality::NamedNode, Locality::Rack],
            false => &[Locality::Elsewhere],
        };
        let nodes = self.searches.of(View::Now, transaction)?;
        let ledger = transaction.ledger();
        for &locality in localities {
            let search =
                Search { id, amounts: &amounts, locality, among: None, order: Order::ByScore };
            let found = nodes.find(ledger, search, &mut |node| {
                Ok(self.check.takes(ledger, site, id, node, None)?
                    && gathered(rules, ledger, id, node) >= parts)
            })?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}

/// Of the devices that are not reserved full: the fullest that has room now, or else the emptiest.
fn devices_to_reserve(
    rules: &Rules,
    ledger: &Ledger,
    id: CandidateId,
    node: NodeId,
    view: View,
) -> DeviceSet {
    let amount = rules.snapshot.names.device_amount(&rules.candidate(id).resources);
    if amount == 0 {
        return 0;
    }
    match (&ledger.node(View::Now, node).devices, &ledger.node(view, node).devices) {
        (Some(now), Some(lasting)) => now.tightest_among(lasting.with_room(amount), amount),
        _ => 0,
    }
}
