//! Finds nodes for a unit: each container in turn takes its node, and if that leaves one out, a search
//! backtracks.

use schedpolicy_api::Placement;
use smallvec::SmallVec;

use super::classes::Classes;
use super::held_back::{Blocker, HeldBack};
use super::least_missing::FormerNodes;
use super::node_search::{NodeSearch, Order, Search};
use super::out_of_room::OutOfRoom;
use super::site::{Among, Goal, LocalityDelay, Site};
use crate::constraints::Demand;
use crate::devices::DeviceSet;
use crate::error::Result;
use crate::snapshot::{CandidateId, Locality, NodeId, Target};
use crate::state::{Allocation, Ledger, Transaction, View};

const STEPS_PER_CHECK: usize = 4;

/// Those of one container or one gang.
pub type Allocations = SmallVec<[Allocation; 1]>;

pub enum Attempt {
    Fits(Allocations),
    DoesNotFit,
    GaveUp,
}

impl Attempt {
    pub fn allocations(self) -> Option<Allocations> {
        match self {
            Self::Fits(allocations) => Some(allocations),
            Self::DoesNotFit | Self::GaveUp => None,
        }
    }

    pub fn fits(&self) -> bool {
        matches!(self, Self::Fits(_))
    }
}

/// It keeps only what can be worked out again from the transaction.
pub struct Placer<'a> {
    pub(super) classes: &'a Classes<'a>,
    pub(super) searches: Searches<'a>,
    pub(super) check: NodeCheck<'a>,
    out_of_room: [OutOfRoom; View::COUNT],
    walk: Option<Walk>,
    /// For [`Goal::LeastMissing`].
    pub former_nodes: FormerNodes,
}

/// By view. Most rounds need only one.
pub(super) struct Searches<'a> {
    classes: &'a Classes<'a>,
    placement: Placement,
    by_view: [Option<NodeSearch<'a>>; View::COUNT],
}

impl<'a> Searches<'a> {
    pub fn of(&mut self, view: View, transaction: &mut Transaction) -> Result<&mut NodeSearch<'a>> {
        let search = self.as_it_was(view, transaction)?;
        search.catch_up(transaction);
        Ok(search)
    }

    fn as_it_was(
        &mut self,
        view: View,
        transaction: &mut Transaction,
    ) -> Result<&mut NodeSearch<'a>> {
        Ok(match &mut self.by_view[view as usize] {
            Some(search) => search,
            none => none.insert(NodeSearch::new(self.classes, self.placement, view, transaction)?),
        })
    }
}

/// A proof fills one node after another, so it need not bring the index up to date in between.
#[derive(Clone, Copy)]
struct Walk {
    /// The container that was last searched for, and the node that it found.
    id: CandidateId,
    node: NodeId,
}

/// Whether a node takes one container. Limits are checked for the unit as a whole.
pub(super) struct NodeCheck<'a> {
    classes: &'a Classes<'a>,
    pub held_back: HeldBack<'a>,
    /// Some node has had room, whatever locality made of it.
    has_seen_room: bool,
}

impl NodeCheck<'_> {
    /// With a `locality`, the node must have exactly that one.
    pub fn takes(
        &mut self,
        ledger: &Ledger,
        site: Site,
        id: CandidateId,
        node: NodeId,
        locality: Option<Locality>,
    ) -> Result<bool> {
        let Classes { rules, constraints, budget, .. } = *self.classes;
        budget.spend(STEPS_PER_CHECK)?;
        let candidate = rules.candidate(id);
        if !self.classes.allows(id, node)
            || !constraints.has_room(&ledger.node(site.view, node), &candidate.resources)
        {
            return Ok(false);
        }
        self.has_seen_room = true;
        let actual = candidate.locality(node, &rules.snapshot.nodes);
        if locality.is_some_and(|wanted| wanted != actual)
            || (site.delay == LocalityDelay::Obey && candidate.waits_at(actual))
        {
            return Ok(false);
        }
        let may_be_held_back = site.obeys_waiters() && self.held_back.may_be_held_back(id);
        Ok(!(may_be_held_back && self.held_back.is_held_back(ledger, id, node)?))
    }
}

impl<'a> Placer<'a> {
    pub fn new(classes: &'a Classes<'a>, placement: Placement) -> Result<Self> {
        Ok(Self {
            classes,
            searches: Searches { classes, placement, by_view: Default::default() },
            check: NodeCheck { classes, held_back: HeldBack::new(classes)?, has_seen_room: false },
            out_of_room: Default::default(),
            walk: None,
            former_nodes: FormerNodes::default(),
        })
    }

    /// Finds room for a unit, under its limits and on nodes. It leaves the transaction as it was.
    pub fn place(
        &mut self,
        transaction: &mut Transaction,
        unit: Demand,
        site: Site,
    ) -> Result<Attempt> {
        if self.classes.constraints.check_limits(transaction.ledger(), site.view, unit).is_err() {
            self.check.held_back.begin(transaction);
            return Ok(Attempt::DoesNotFit);
        }
        self.place_on_nodes(transaction, unit.containers, site)
    }

    /// The same, for a caller that sees to the limits itself.
    pub fn place_on_nodes(
        &mut self,
        transaction: &mut Transaction,
        containers: &[CandidateId],
        site: Site,
    ) -> Result<Attempt> {
        let start = transaction.checkpoint();
        let placed = self.fill(transaction, containers, site);
        transaction.roll_back(start);
        let placed = placed?;
        if placed.len() == containers.len() {
            return Ok(Attempt::Fits(placed));
        }
        // Containers of one class find all the room that there is, in whatever order they take it.
        let has_one_role = self.classes.roles(containers).nth(1).is_none();
        if has_one_role || !matches!(site.among, Among::AllNodes) {
            return Ok(Attempt::DoesNotFit);
        }
        let attempt = self.backtrack(transaction, containers, site);
        transaction.roll_back(start);
        attempt
    }

    /// Gives each container its node until one finds none. Those that others follow stay in the
    /// transaction as trials.
    pub fn fill(
        &mut self,
        transaction: &mut Transaction,
        containers: &[CandidateId],
        site: Site,
    ) -> Result<Allocations> {
        self.check.held_back.begin(transaction);
        let watched_roles = self.watched_roles(containers, site);
        self.fill_watching(transaction, containers, site, &watched_roles)
    }

    pub(super) fn fill_watching(
        &mut self,
        transaction: &mut Transaction,
        containers: &[CandidateId],
        mut site: Site,
        watched_roles: &[CandidateId],
    ) -> Result<Allocations> {
        self.walk = None;
        let mut placed = Allocations::with_capacity(containers.len());
        for (position, &id) in containers.iter().enumerate() {
            let Some(allocation) = self.place_one(transaction, id, position, site)? else { break };
            placed.push(allocation);
            if placed.len() < containers.len() {
                self.try_out(transaction, allocation, site, watched_roles)?;
            }
            if let Goal::Any(_) = site.goal {
                site = site.near(allocation.node);
            }
        }
        Ok(placed)
    }

    /// A candidate for each of a gang's roles that a waiter may hold back.
    pub(super) fn watched_roles(&self, containers: &[CandidateId], site: Site) -> Vec<CandidateId> {
        if containers.len() == 1 || !site.obeys_waiters() {
            return Vec::new();
        }
        let roles = self.classes.roles(containers).map(|role| role[0]);
        roles.filter(|&id| self.check.held_back.may_be_held_back(id)).collect()
    }

    pub(super) fn try_out(
        &mut self,
        transaction: &mut Transaction,
        allocation: Allocation,
        site: Site,
        watched_roles: &[CandidateId],
    ) -> Result<()> {
        if let Some(node) = allocation.node.filter(|_| !watched_roles.is_empty()) {
            self.check.held_back.freeze(transaction.ledger(), watched_roles, node)?;
        }
        transaction.add(allocation, site.trial_status());
        Ok(())
    }

    fn place_one(
        &mut self,
        transaction: &mut Transaction,
        id: CandidateId,
        position: usize,
        site: Site,
    ) -> Result<Option<Allocation>> {
        if self.classes.constraints.check_request(id).is_err() {
            return Ok(None);
        }
        let mut wished_devices = 0;
        let node = match site.among {
            Among::Node(node) => self.if_it_takes(transaction, site, id, Some(node))?,
            Among::OwnNodes(own) => {
                wished_devices = own[position].devices;
                self.if_it_takes(transaction, site, id, own[position].node)?
            }
            _ if site.goal == Goal::LeastMissing => {
                return self.least_missing(transaction, id, site);
            }
            Among::AtLocality(locality) => self.find_at(transaction, id, locality, site)?,
            Among::AllNodes => self.find_anywhere(transaction, id, site)?,
        };
        let Some(node) = node else { return Ok(None) };
        let devices = self.devices_for(transaction.ledger(), id, node, wished_devices, site);
        Ok(Some(Allocation { request: id, node: Some(node), devices }))
    }

    fn if_it_takes(
        &mut self,
        transaction: &Transaction,
        site: Site,
        id: CandidateId,
        node: Option<NodeId>,
    ) -> Result<Option<NodeId>> {
        let Some(node) = node else { return Ok(None) };
        Ok(self.check.takes(transaction.ledger(), site, id, node, None)?.then_some(node))
    }

    fn find_anywhere(
        &mut self,
        transaction: &mut Transaction,
        id: CandidateId,
        mut site: Site,
    ) -> Result<Option<NodeId>> {
        if let Goal::Any(hint) = site.goal {
            if let Some(node) = self.if_it_takes(transaction, site, id, hint)? {
                return Ok(Some(node));
            }
            site = site.near(None);
        }
        for &locality in self.classes.rules.localities(id) {
            if let Some(node) = self.find_at(transaction, id, locality, site)? {
                return Ok(Some(node));
            }
        }
        Ok(None)
    }

    /// A node at exactly this locality.
    fn find_at(
        &mut self,
        transaction: &mut Transaction,
        id: CandidateId,
        locality: Locality,
        site: Site,
    ) -> Result<Option<NodeId>> {
        let classes = self.classes;
        let candidate = classes.rules.candidate(id);
        let epoch = transaction.epoch();
        let out_of_room = &self.out_of_room[site.view as usize];
        if (site.delay == LocalityDelay::Obey && candidate.waits_at(locality))
            || out_of_room.has_shape(classes, id, epoch)
        {
            return Ok(None);
        }
        let searches_all_nodes = candidate.target == Target::Unset
            && matches!(locality, Locality::NoPreference | Locality::Elsewhere)
            && !candidate.is_strict();
        if let Goal::Any(hint) = site.goal {
            if let Some(node) = hint.filter(|_| searches_all_nodes)
                && self.check.takes(transaction.ledger(), site, id, node, Some(locality))?
            {
                return Ok(Some(node));
            }
            if out_of_room.has_smaller(classes, id, epoch) {
                return Ok(None);
            }
        }

        // What is learnt beside trials would not outlast them.
        let may_remember = searches_all_nodes && transaction.is_committed();
        let mut among = None;
        if may_remember && site.obeys_waiters() && self.check.held_back.may_be_held_back(id) {
            among = Some(self.check.held_back.nodes_left_to(transaction, id)?);
        }
        let is_same_search =
            |walk: &Walk| classes.of(id).alone.is_none() && classes.of(walk.id) == classes.of(id);
        let order = match site.goal {
            Goal::Any(_) => {
                Order::WorstFirst { after: self.walk.filter(is_same_search).map(|it| it.node) }
            }
            Goal::Best | Goal::LeastMissing => Order::BestFirst,
        };
        let search =
            Search { id, amounts: &candidate.resources, locality, among: among.as_ref(), order };
        self.check.has_seen_room = false;
        let nodes = match self.walk {
            Some(_) => self.searches.as_it_was(site.view, transaction)?,
            None => self.searches.of(site.view, transaction)?,
        };
        let ledger = transaction.ledger();
        let mut accept = |node| self.check.takes(ledger, site, id, node, Some(locality));
        let found = nodes.find(ledger, search, &mut accept)?;
        if let (Goal::Any(_), Some(node)) = (site.goal, found) {
            self.walk = Some(Walk { id, node });
        }
        if may_remember && among.is_none() && !self.check.has_seen_room {
            self.out_of_room[site.view as usize].insert(classes, id, epoch);
        }
        Ok(found)
    }

    /// The `wished` devices if they have room; for a grant, the one that loses least; else the tightest.
    fn devices_for(
        &mut self,
        ledger: &Ledger,
        id: CandidateId,
        node: NodeId,
        mut wished: DeviceSet,
        site: Site,
    ) -> DeviceSet {
        let rules = self.classes.rules;
        let asked = &rules.candidate(id).resources;
        if rules.snapshot.names.device_amount(asked) == 0 {
            return 0;
        }
        let room = ledger.node(site.view, node);
        if site.goal == Goal::Best
            && wished == 0
            && let Some(Some(search)) = self.searches.by_view.get(site.view as usize)
            && let Some(packing) = &search.packing
        {
            wished = packing.device_for(id, node, &room).unwrap_or(0);
        }
        room.devices_for(asked, wished, &rules.snapshot.names)
    }

    /// Those that held the last placement back.
    pub fn take_blockers(&mut self) -> Vec<Blocker> {
        std::mem::take(&mut self.check.held_back.blockers)
    }

    pub fn may_be_held_back(&self, id: CandidateId) -> bool {
        self.check.held_back.may_be_held_back(id)
    }

    /// The waiter that keeps a candidate off a node, if any.
    pub fn holding_back(
        &mut self,
        transaction: &mut Transaction,
        id: CandidateId,
        node: NodeId,
    ) -> Result<Option<CandidateId>> {
        self.check.held_back.begin(transaction);
        self.check.held_back.holding_back(transaction.ledger(), id, node)
    }
}
