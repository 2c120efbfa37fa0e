//! Who must be told when an account runs short. A watcher names the amounts that it counts on, so a
//! grant that leaves enough for all of them costs one comparison, however many they are.

use foldhash::{HashMap, HashSet};

use super::placer::Placer;
use crate::call::Call;
use crate::error::Result;
use crate::ledger::{Account, Allocation};
use crate::resources::{ResourceId, Resources};
use crate::rules::leaf_order::AskId;
use crate::snapshot::{CandidateId, NodeId, QueueId};

/// Entries in growing hash tables.
const BYTES_PER_ACCOUNT: usize = 512;
const BYTES_PER_WATCHER: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Watcher {
    /// An ask that is out of line, and may come back.
    Parked(AskId),
    /// A leaf, whose first ask must stay grantable.
    Leaf(QueueId),
    /// A resource, which counts in parents' shares while some grantable ask wants it.
    Resource(ResourceId),
}

#[derive(Default)]
struct Watch {
    /// The most that any of them counts on.
    largest: Resources,
    /// Some may have moved on since. Telling those does no harm.
    watchers: HashSet<Watcher>,
}

#[derive(Default)]
pub struct Watches {
    by_account: HashMap<Account, Watch>,
    /// What the tables take now, and the most that they have taken, which is reserved.
    bytes: usize,
    reserved_bytes: usize,
}

impl Watches {
    #[inline]
    fn add_on(&mut self, account: Account, amounts: &Resources, watcher: Watcher) {
        let watch = self.by_account.entry(account).or_default();
        self.bytes += usize::from(watch.watchers.is_empty()) * BYTES_PER_ACCOUNT;
        self.bytes += usize::from(watch.watchers.insert(watcher)) * BYTES_PER_WATCHER;
        watch.largest.merge(amounts, u64::max);
    }

    pub fn reserve_memory(&mut self, call: &Call) -> Result<()> {
        match self.bytes.saturating_sub(self.reserved_bytes) {
            0 => Ok(()),
            more => call.reserve(more).map(|()| self.reserved_bytes += more),
        }
    }

    /// Tells the watcher when these containers may no longer fit their nodes and limits together.
    #[inline]
    pub fn add(
        &mut self,
        watcher: Watcher,
        containers: impl ExactSizeIterator<Item = (CandidateId, Option<NodeId>)>,
        cluster: &Placer,
    ) {
        let (is_alone, mut sums) = (containers.len() == 1, None);
        for (id, node) in containers {
            let candidate = cluster.rules.candidate(id);
            cluster.ledger.limits_of(candidate).chain(node.map(Account::Node)).for_each(
                |account| {
                    if is_alone {
                        self.add_on(account, &candidate.resources, watcher);
                    } else {
                        let sums: &mut HashMap<_, Resources> = sums.get_or_insert_default();
                        sums.entry(account).or_default().add(&candidate.resources);
                    }
                },
            );
        }
        let Some(sums) = sums else { return };
        for (account, mut sum) in sums {
            // No one amount says that several containers fit a node's devices, so any grant there tells.
            let has_devices = matches!(account, Account::Node(node) if cluster.ledger.node(node).devices.is_some());
            let device =
                cluster.rules.snapshot.names.device.filter(|&id| has_devices && sum.get(id) > 0);
            sum.combine(device.map(|id| (id, u64::MAX)), u64::max);
            self.add_on(account, &sum, watcher);
        }
    }

    /// Moves to `stale` the watchers of every account that a grant or a reservation has left short.
    #[inline]
    pub fn notify(&mut self, taken: Allocation, cluster: &Placer, stale: &mut Vec<Watcher>) {
        let (rules, ledger) = (cluster.rules, &cluster.ledger);
        ledger.limits_of(taken.request).chain(taken.node.map(Account::Node)).for_each(|account| {
            let is_short = |watch: &Watch| rules.lacking(ledger, account, &watch.largest).is_some();
            if self.by_account.get(&account).is_some_and(is_short) {
                let watchers = self.by_account.remove(&account).unwrap_or_default().watchers;
                self.bytes -= BYTES_PER_ACCOUNT + watchers.len() * BYTES_PER_WATCHER;
                stale.extend(watchers);
            }
        });
    }
}
