//! All that a round changes. Every container that holds or awaits room is an *entry* with a status.
//! The ledger, the demand that remains and the disruption budgets all follow from the statuses, so
//! rolling those back restores everything.

use super::claims::{Change, Claim, View};
use super::ledger::{Account, Ledger};
use super::standings::Standings;
use crate::call::Call;
use crate::devices::DeviceSet;
use crate::error::Result;
use crate::snapshot::{CandidateId, Container, NodeId, Snapshot};

/// An entry in growing lists, with its changes in the log.
const BYTES_PER_ENTRY: usize = 128;
/// A copy of a node, with its devices, and its place in the lists of changes.
const BYTES_PER_NODE: usize = 320;

/// The snapshot's containers come first, under their own positions.
pub type EntryId = usize;

/// The room of one container.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub request: CandidateId,
    /// None if it takes room under its limits only.
    pub node: Option<NodeId>,
    pub devices: DeviceSet,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Running,
    /// It was so in the snapshot.
    Terminating,
    /// Terminating because of this round.
    Evicted,
    Granted,
    Promised,
    Reserved,
    /// Being tried out. It takes room on its node as if it ran, and under no limit.
    Trial,
    /// The same, in the views that leave running work out.
    Supposed,
    /// It has left its node, and keeps its room under its limits.
    Moving,
    /// It holds nothing.
    Withdrawn,
}

impl Status {
    fn claim(self) -> Option<Claim> {
        match self {
            Self::Terminating | Self::Evicted => Some(Claim::Terminating),
            Self::Promised => Some(Claim::Promised),
            Self::Reserved => Some(Claim::Reserved),
            Self::Supposed => Some(Claim::Supposed),
            Self::Running | Self::Granted | Self::Trial | Self::Moving | Self::Withdrawn => None,
        }
    }

    fn runs_on_its_node(self) -> bool {
        matches!(self, Self::Running | Self::Granted | Self::Trial)
    }

    /// Whether shares and guarantees see it.
    fn counts_as_running(self) -> bool {
        matches!(self, Self::Running | Self::Granted | Self::Promised | Self::Moving)
    }
}

#[derive(Clone, Copy)]
pub struct Checkpoint {
    log_length: usize,
    epoch: usize,
}

enum Undo {
    RemoveLast,
    Restore { entry: EntryId, status: Status },
}

pub struct Transaction<'a> {
    snapshot: &'a Snapshot<'a>,
    call: &'a Call<'a>,
    ledger: Ledger<'a>,
    /// By entry.
    allocations: Vec<Allocation>,
    statuses: Vec<Status>,
    /// By candidate: containers neither granted nor promised.
    remaining: Vec<u32>,
    /// By disruption budget.
    evictions_left: Vec<i64>,
    reservations: usize,
    /// Empty in a round that does not preempt.
    standings: Standings,

    log: Vec<Undo>,
    /// The most entries that memory has been asked for.
    paid_entries: usize,
    epoch: usize,
    epochs_begun: usize,
    /// By view: the nodes that have changed since it last asked.
    changed_nodes: [Vec<NodeId>; View::COUNT],
    /// By node: a bit for each view that need not be told of its next change.
    views_told: Vec<u8>,
    /// The candidates that have come to ask for nothing more, or to ask again.
    changed_demands: Vec<CandidateId>,
}

impl<'a> Transaction<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, preempts: bool, call: &'a Call<'a>) -> Result<Self> {
        let node_count = snapshot.nodes.resources.len();
        let listed = snapshot.containers.len();
        call.reserve(node_count * BYTES_PER_NODE + listed * BYTES_PER_ENTRY)?;
        let allowed = snapshot.budgets.iter().map(|budget| budget.evictions_allowed.into());
        let mut transaction = Self {
            snapshot,
            call,
            ledger: Ledger::new(snapshot, call)?,
            allocations: Vec::with_capacity(listed),
            statuses: Vec::with_capacity(listed),
            remaining: snapshot.candidates.iter().map(|candidate| candidate.count).collect(),
            evictions_left: allowed.collect(),
            reservations: 0,
            standings: if preempts {
                Standings::new(snapshot, call)?
            } else {
                Standings::default()
            },
            log: Vec::new(),
            paid_entries: listed,
            epoch: 0,
            epochs_begun: 0,
            changed_nodes: Default::default(),
            views_told: vec![u8::MAX; node_count],
            changed_demands: Vec::new(),
        };
        for container in &snapshot.containers {
            transaction.list(container)?;
        }
        Ok(transaction)
    }

    /// The ledger has its room already.
    fn list(&mut self, container: &Container) -> Result<()> {
        let request = self.snapshot.candidates.len() + self.allocations.len();
        let allocation = Allocation { request, node: container.node, devices: container.devices };
        self.allocations.push(allocation);
        if container.is_terminating {
            self.statuses.push(Status::Terminating);
            return Ok(());
        }
        self.statuses.push(Status::Running);
        self.standings.change(Change::Add, request, self.snapshot);
        if container.is_open_ended {
            self.change_claims(Claim::OpenEnded, Change::Add, allocation);
        }
        self.ledger.reserve_memory(self.call)
    }

    pub fn add(&mut self, allocation: Allocation, status: Status) -> EntryId {
        let entry = self.allocations.len();
        self.allocations.push(allocation);
        self.statuses.push(status);
        self.charge(entry, Change::Add);
        self.log.push(Undo::RemoveLast);
        entry
    }

    pub fn set_status(&mut self, entry: EntryId, status: Status) {
        self.log.push(Undo::Restore { entry, status: self.statuses[entry] });
        self.replace_status(entry, status);
        self.epochs_begun += 1;
        self.epoch = self.epochs_begun;
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { log_length: self.log.len(), epoch: self.epoch }
    }

    pub fn roll_back(&mut self, checkpoint: Checkpoint) {
        while self.log.len() > checkpoint.log_length
            && let Some(undo) = self.log.pop()
        {
            match undo {
                Undo::Restore { entry, status } => self.replace_status(entry, status),
                Undo::RemoveLast => {
                    self.charge(self.statuses.len() - 1, Change::Remove);
                    self.allocations.pop();
                    self.statuses.pop();
                }
            }
        }
        self.epoch = checkpoint.epoch;
    }

    /// Rolls back to the last commit.
    pub fn abort(&mut self) {
        self.epochs_begun += 1;
        let epoch = self.epochs_begun;
        self.roll_back(Checkpoint { log_length: 0, epoch });
    }

    /// No earlier checkpoint may be rolled back to.
    pub fn commit(&mut self) -> Result<()> {
        self.log.clear();
        if self.paid_entries < self.statuses.len() {
            let more = self.statuses.len() - self.paid_entries + 256;
            self.call.reserve(more * BYTES_PER_ENTRY)?;
            self.paid_entries += more;
        }
        self.ledger.reserve_memory(self.call)?;
        self.call.check_cancelled()
    }

    fn replace_status(&mut self, entry: EntryId, status: Status) {
        self.charge(entry, Change::Remove);
        self.statuses[entry] = status;
        self.charge(entry, Change::Add);
    }

    /// Adds or removes all that follows from an entry's status.
    fn charge(&mut self, entry: EntryId, change: Change) {
        let status = self.statuses[entry];
        if status == Status::Withdrawn {
            return;
        }
        let allocation = self.allocations[entry];
        let request = self.snapshot.request(allocation.request);
        if let Some(node) = allocation.node {
            self.note_change(node);
            if status.runs_on_its_node() {
                self.ledger.change_node(change, request, node, allocation.devices);
            }
        }
        if let Some(claim) = status.claim() {
            self.change_claims(claim, change, allocation);
        }
        if status.counts_as_running() {
            self.ledger.change_usage(change, request);
            self.change_demand(allocation.request, change);
            self.standings.change(change, allocation.request, self.snapshot);
        }
        match status {
            Status::Reserved => {
                self.reservations = self.reservations.wrapping_add_signed(change.sign() as isize);
            }
            Status::Running => {
                let container = &self.snapshot.containers[entry];
                for &budget in &container.budgets {
                    self.evictions_left[budget] += change.sign();
                }
                if container.is_open_ended {
                    self.change_claims(Claim::OpenEnded, change, allocation);
                }
            }
            _ => {}
        }
    }

    fn change_claims(&mut self, claim: Claim, change: Change, allocation: Allocation) {
        let request = self.snapshot.request(allocation.request);
        if let Some(node) = allocation.node {
            self.ledger.change_node_claims(claim, change, request, node, allocation.devices);
        }
        if !matches!(claim, Claim::Supposed) {
            self.ledger.change_limit_claims(claim, change, request);
        }
    }

    fn change_demand(&mut self, id: CandidateId, change: Change) {
        let Some(remaining) = self.remaining.get_mut(id) else { return };
        let was_met = *remaining == 0;
        match change {
            Change::Add => *remaining -= 1,
            Change::Remove => *remaining += 1,
        }
        // Only those that wait for locality are of interest, and they have a preference.
        if was_met != (*remaining == 0) && self.snapshot.candidates[id].preference.is_some() {
            self.changed_demands.push(id);
        }
    }

    fn note_change(&mut self, node: NodeId) {
        let mut untold = !self.views_told[node];
        self.views_told[node] = u8::MAX;
        while untold != 0 {
            self.changed_nodes[untold.trailing_zeros() as usize].push(node);
            untold &= untold - 1;
        }
    }

    /// From now on, [`Self::next_changed_node`] reports to this view.
    pub fn follow(&mut self, view: View) {
        for told in &mut self.views_told {
            *told &= !(1 << view as u8);
        }
    }

    pub fn next_changed_node(&mut self, view: View) -> Option<NodeId> {
        let node = self.changed_nodes[view as usize].pop()?;
        self.views_told[node] &= !(1 << view as u8);
        Some(node)
    }

    pub fn next_changed_demand(&mut self) -> Option<CandidateId> {
        self.changed_demands.pop()
    }

    /// Within one epoch, entries are only added, and so room only shrinks.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    pub fn is_committed(&self) -> bool {
        self.log.is_empty()
    }

    pub fn ledger(&self) -> &Ledger<'a> {
        &self.ledger
    }

    pub fn standings(&self) -> &Standings {
        &self.standings
    }

    pub fn entry_count(&self) -> usize {
        self.statuses.len()
    }

    pub fn allocation(&self, entry: EntryId) -> Allocation {
        self.allocations[entry]
    }

    /// Its limits, and its node.
    pub fn accounts_of(&self, allocation: Allocation) -> impl Iterator<Item = Account> + use<'a> {
        let limits = self.ledger.limits_of(self.snapshot.request(allocation.request));
        limits.chain(allocation.node.map(Account::Node))
    }

    pub fn status(&self, entry: EntryId) -> Status {
        self.statuses[entry]
    }

    /// In the order in which they were added.
    pub fn entries_with(&self, status: Status) -> impl Iterator<Item = EntryId> + Clone {
        (0..self.statuses.len()).filter(move |&entry| self.statuses[entry] == status)
    }

    pub fn remaining(&self, id: CandidateId) -> u32 {
        self.remaining[id]
    }

    pub fn all_remaining(&self) -> &[u32] {
        &self.remaining
    }

    /// The candidates with containers that are neither granted nor promised.
    pub fn waiting(&self) -> Vec<CandidateId> {
        (0..self.remaining.len()).filter(|&id| self.remaining[id] > 0).collect()
    }

    pub fn has_reservations(&self) -> bool {
        self.reservations > 0
    }

    /// Negative if a disruption budget is overspent.
    pub fn evictions_left(&self, budget: usize) -> i64 {
        self.evictions_left[budget]
    }
}
