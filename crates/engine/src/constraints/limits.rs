//! The limits of queues, masters and users. They go resource by resource, never by share.

use schedpolicy_api::Reason;

use super::{Constraints, Refusal, Verdict};
use crate::resources::{ResourceId, Resources};
use crate::snapshot::{Candidate, CandidateId, QueueId};
use crate::state::{Account, Ledger, View};

/// Containers of one application that are to start together.
#[derive(Clone, Copy)]
pub struct Demand<'d> {
    /// Never empty.
    pub containers: &'d [CandidateId],
    /// By all of them.
    pub asked: &'d Resources,
    pub has_master: bool,
}

impl<'d> Demand<'d> {
    pub fn of_one(candidate: &'d Candidate) -> Self {
        let containers = std::slice::from_ref(&candidate.number);
        Self { containers, asked: &candidate.resources, has_master: candidate.master }
    }
}

impl<'a> Constraints<'a> {
    pub fn check_limits(&self, ledger: &Ledger, view: View, demand: Demand) -> Verdict<'a> {
        let snapshot = self.rules.snapshot;
        let refuse =
            |reason, queue: QueueId| Err(Refusal { reason, subject: snapshot.queues[queue].name });
        for account in self.limits_of(ledger, demand) {
            match account {
                _ if self.admits(ledger, view, account, demand) => {}
                Account::Queue(queue) => return refuse(Reason::OverQueueMaximum, queue),
                Account::Masters(leaf) => return refuse(Reason::OverMasterLimit, leaf),
                Account::User(_) | Account::Node(_) => {
                    let leaf = snapshot.leaf_of(self.rules.candidate(demand.containers[0]));
                    return refuse(Reason::OverUserLimit, leaf);
                }
            }
        }
        Ok(())
    }

    /// In the order in which they are checked.
    pub fn limits_of<'l>(
        &self,
        ledger: &Ledger<'l>,
        demand: Demand,
    ) -> impl Iterator<Item = Account> + use<'l> {
        let application = self.rules.candidate(demand.containers[0]).application;
        ledger.limits_in(application, demand.has_master)
    }

    /// Whether one limit has room for all the containers.
    pub fn admits(&self, ledger: &Ledger, view: View, limit: Account, demand: Demand) -> bool {
        let Account::Masters(leaf) = limit else {
            return self.lacking(ledger, view, limit, demand.asked).is_none();
        };
        // The first master is always let in, or a small queue could never start anything.
        let mut is_first = !ledger.has_masters(view, leaf);
        let mut earlier = Resources::default();
        let requests = demand.containers.iter().map(|&id| self.rules.candidate(id));
        for master in requests.filter(|request| request.master) {
            let room = |id| ledger.headroom(view, limit, id).saturating_sub(earlier.get(id));
            if !is_first && self.rules.first_over(&master.resources, room).is_some() {
                return false;
            }
            earlier.add(&master.resources);
            is_first = false;
        }
        true
    }

    /// The first resource of which the account cannot take what is asked.
    pub fn lacking(
        &self,
        ledger: &Ledger,
        view: View,
        account: Account,
        asked: &Resources,
    ) -> Option<ResourceId> {
        if let Account::Node(node) = account {
            let node = ledger.node(view, node);
            return self
                .rules
                .first_over(asked, |id| node.headroom(id, &self.rules.snapshot.names));
        }
        self.rules.first_over(asked, |id| ledger.headroom(view, account, id))
    }
}
