//! For whom room is reserved, to be asked once the reservations have been lifted.

use foldhash::{HashMap, HashSet};

use crate::constraints::Demand;
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::snapshot::CandidateId;
use crate::state::{Account, Allocation, Status, View};

struct Reserved {
    first_holder: CandidateId,
    sum: Resources,
}

#[derive(Default)]
pub struct ReservedRoom {
    all: HashSet<CandidateId>,
    by_account: HashMap<Account, Reserved>,
    first: Option<CandidateId>,
}

impl ReservedRoom {
    pub fn new(round: &Round, first: Option<CandidateId>) -> Self {
        let mut room = Self { first, ..Self::default() };
        for entry in round.transaction.entries_with(Status::Reserved) {
            let allocation = round.transaction.allocation(entry);
            let id = allocation.request;
            let request = round.rules.candidate(id);
            room.all.insert(id);
            for account in round.transaction.accounts_of(allocation) {
                let unreserved = Reserved { first_holder: id, sum: Resources::default() };
                room.by_account.entry(account).or_insert(unreserved).sum.add(&request.resources);
            }
        }
        room
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has_reservation(&self, id: CandidateId) -> bool {
        self.all.contains(&id)
    }

    /// For which other unit the room that would take this one is kept.
    pub fn in_the_way(
        &self,
        round: &Round,
        unit: Demand,
        room: &[Allocation],
    ) -> Option<CandidateId> {
        let ledger = round.transaction.ledger();
        let under_limits = round.constraints.limits_of(ledger, unit).filter_map(|limit| {
            let reserved = self.by_account.get(&limit)?;
            let left =
                |id| ledger.headroom(View::Now, limit, id).saturating_sub(reserved.sum.get(id));
            round.rules.first_over(unit.asked, left).map(|_| reserved.first_holder)
        });
        let nodes = room.iter().filter_map(|allocation| allocation.node);
        let on_nodes = nodes.filter_map(|node| self.by_account.get(&Account::Node(node)));
        let on_nodes = on_nodes.map(|reserved| reserved.first_holder);
        let mut holders = under_limits.chain(on_nodes).chain(self.first);
        let own = round.units.leader(unit.containers[0]);
        holders.find(|&holder| round.units.leader(holder) != own)
    }
}
