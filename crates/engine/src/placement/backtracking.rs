//! Backtracking, within a bound, for a gang whose members get in each other's way.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::node_search::{Order, Search};
use super::placer::{Allocations, Attempt, Placer};
use super::site::Site;
use crate::error::Result;
use crate::resources::Resources;
use crate::snapshot::{CandidateId, NodeId};
use crate::state::{Allocation, Checkpoint, Ledger, Transaction, View};

/// Beyond those that the site allows.
const MOST_LOOKS_PER_CONTAINER: usize = 32;

#[derive(Clone, Copy)]
struct Place {
    node: NodeId,
    /// For a container that takes part of one.
    device: Option<usize>,
}

/// Containers of one class, and where one of them could go. The best place comes first.
struct Role {
    /// Where they start and end among the gang's containers.
    start: usize,
    end: usize,
    places: Vec<Place>,
}

/// A container that has been placed.
struct Step {
    /// Its position among its role's places. Within a role these never fall.
    place: usize,
    allocation: Allocation,
    before: Checkpoint,
}

struct Options {
    roles: Vec<Role>,
    roles_on: HashMap<NodeId, Vec<usize>>,
    looks_left: usize,
}

impl Placer<'_> {
    /// The first placement that there is, trying each container's nodes best first. It leaves trials
    /// in the transaction.
    pub(super) fn backtrack(
        &mut self,
        transaction: &mut Transaction,
        containers: &[CandidateId],
        site: Site,
    ) -> Result<Attempt> {
        let watched_roles = self.watched_roles(containers, site);
        for role in self.classes.roles(containers) {
            let start = transaction.checkpoint();
            let alone = self.fill_watching(transaction, role, site.near(None), &watched_roles)?;
            transaction.roll_back(start);
            if alone.len() < role.len() {
                return Ok(Attempt::DoesNotFit);
            }
        }
        let Some(options) = self.options(transaction, containers, site)? else {
            return Ok(Attempt::GaveUp);
        };
        if !self.have_enough_in_all(transaction.ledger(), containers, &options, site.view) {
            return Ok(Attempt::DoesNotFit);
        }
        self.search(transaction, containers, options, site, &watched_roles)
    }

    /// None if listing them takes all the looks.
    fn options(
        &mut self,
        transaction: &mut Transaction,
        containers: &[CandidateId],
        site: Site,
    ) -> Result<Option<Options>> {
        let looks_left = site.most_looks + MOST_LOOKS_PER_CONTAINER * containers.len();
        let mut options = Options { roles: Vec::new(), roles_on: HashMap::default(), looks_left };
        for role in self.classes.roles(containers) {
            // With a node for every container, a role can always go where no other has gone.
            let nodes = self.best_nodes(transaction, role[0], containers.len(), site)?;
            if nodes.len() > options.looks_left {
                return Ok(None);
            }
            options.looks_left -= nodes.len();
            let mut places = Vec::new();
            for node in nodes {
                options.roles_on.entry(node).or_default().push(options.roles.len());
                places.extend(self.places_on(transaction.ledger(), role[0], node, site.view));
            }
            let start = options.roles.last().map_or(0, |last| last.end);
            options.roles.push(Role { start, end: start + role.len(), places });
        }
        Ok(Some(options))
    }

    fn best_nodes(
        &mut self,
        transaction: &mut Transaction,
        id: CandidateId,
        most: usize,
        site: Site,
    ) -> Result<Vec<NodeId>> {
        let rules = self.classes.rules;
        let amounts = &rules.candidate(id).resources;
        let nodes = self.searches.of(site.view, transaction)?;
        let ledger = transaction.ledger();
        let mut best = Vec::new();
        for &locality in rules.localities(id) {
            let search = Search { id, amounts, locality, among: None, order: Order::BestFirst };
            let last = nodes.find(ledger, search, &mut |node| {
                if self.check.takes(ledger, site, id, node, Some(locality))? {
                    best.push(node);
                }
                Ok(best.len() == most)
            })?;
            if last.is_some() {
                break;
            }
        }
        Ok(best)
    }

    /// The fullest device first.
    fn places_on(&self, ledger: &Ledger, id: CandidateId, node: NodeId, view: View) -> Vec<Place> {
        let rules = self.classes.rules;
        let amount = rules.snapshot.names.device_amount(&rules.candidate(id).resources);
        let room = ledger.node(view, node);
        let Some(devices) = room.devices.as_ref().filter(|it| (1..it.size).contains(&amount))
        else {
            return vec![Place { node, device: None }];
        };
        let mut with_room: Vec<_> =
            (0..devices.held.len()).filter(|at| devices.have_room(1 << at, amount)).collect();
        with_room.sort_by_key(|&at| Reverse(devices.held[at]));
        with_room.into_iter().map(|at| Place { node, device: Some(at) }).collect()
    }

    fn have_enough_in_all(
        &self,
        ledger: &Ledger,
        containers: &[CandidateId],
        options: &Options,
        view: View,
    ) -> bool {
        let rules = self.classes.rules;
        let mut asked = Resources::default();
        for &id in containers {
            asked.add(&rules.candidate(id).resources);
        }
        let mut free = Resources::default();
        for &node in options.roles_on.keys() {
            let node = ledger.node(view, node);
            free.add(&node.capacity.minus(&node.held));
        }
        rules.first_over(&asked, |resource| free.get(resource)).is_none()
    }

    fn search(
        &mut self,
        transaction: &mut Transaction,
        containers: &[CandidateId],
        mut options: Options,
        site: Site,
        watched_roles: &[CandidateId],
    ) -> Result<Attempt> {
        let mut steps: Vec<Step> = Vec::new();
        let mut role = 0;
        let mut next_place = 0;
        // Roles before this one have been whole since the roles before them last moved.
        let mut whole_roles = 0;
        while role < options.roles.len() {
            if options.looks_left == 0 {
                return Ok(Attempt::GaveUp);
            }
            options.looks_left -= 1;
            if let Some(&place) = options.roles[role].places.get(next_place) {
                let id = containers[steps.len()];
                let Some(allocation) = self.take(transaction.ledger(), id, place, site)? else {
                    next_place += 1;
                    continue;
                };
                steps.push(Step {
                    place: next_place,
                    allocation,
                    before: transaction.checkpoint(),
                });
                self.try_out(transaction, allocation, site, watched_roles)?;
                if steps.len() == options.roles[role].end {
                    role += 1;
                    whole_roles = role;
                    next_place = 0;
                }
                continue;
            }

            // A role's first try takes all the room that it has, so then only an earlier role can help.
            if role >= whole_roles {
                steps.truncate(options.roles[role].start);
            }
            let Some(last) = steps.pop() else { return Ok(Attempt::DoesNotFit) };
            transaction.roll_back(last.before);
            if steps.len() < options.roles[role].start {
                role -= 1;
            }
            let alike = options.count_alike(transaction.ledger(), role, last.place, site.view);
            next_place = last.place + alike;
            options.looks_left = options.looks_left.saturating_sub(alike / 8);
        }
        Ok(Attempt::Fits(steps.iter().map(|step| step.allocation).collect::<Allocations>()))
    }

    fn take(
        &mut self,
        ledger: &Ledger,
        id: CandidateId,
        Place { node, device }: Place,
        site: Site,
    ) -> Result<Option<Allocation>> {
        if !self.check.takes(ledger, site, id, node, None)? {
            return Ok(None);
        }
        let rules = self.classes.rules;
        let wished = device.map_or(0, |at| 1 << at);
        let asked = &rules.candidate(id).resources;
        let devices =
            ledger.node(site.view, node).devices_for(asked, wished, &rules.snapshot.names);
        let is_as_wished = device.is_none() || devices == wished;
        Ok(is_as_wished.then_some(Allocation { request: id, node: Some(node), devices }))
    }
}

impl Options {
    /// How many of a role's places, from `first` on, are just like it. If that one has led nowhere,
    /// so would they.
    fn count_alike(&self, ledger: &Ledger, role: usize, first: usize, view: View) -> usize {
        let likeness = |place: &Place| {
            let room = ledger.node(view, place.node);
            let on_device = room.devices.as_ref().zip(place.device).map(|(all, at)| all.held[at]);
            (room, &self.roles_on[&place.node], on_device)
        };
        let places = &self.roles[role].places[first..];
        let tried = likeness(&places[0]);
        places.iter().take_while(|place| likeness(place) == tried).count()
    }
}
