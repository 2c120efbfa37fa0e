//! Who must be told when an account runs short. A watcher names the amounts that it counts on, so a
//! grant that leaves enough for all of them costs one comparison, however many they are.

use foldhash::{HashMap, HashSet};

use crate::call::Call;
use crate::error::Result;
use crate::plan::round::Round;
use crate::resources::{ResourceId, Resources};
use crate::rules::leaf_order::AskId;
use crate::snapshot::QueueId;
use crate::state::{Account, Allocation, View};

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
    fn add_on(&mut self, account: Account, amounts: &Resources, watcher: Watcher) {
        let watch = self.by_account.entry(account).or_default();
        if watch.watchers.is_empty() {
            self.bytes += BYTES_PER_ACCOUNT;
        }
        if watch.watchers.insert(watcher) {
            self.bytes += BYTES_PER_WATCHER;
        }
        watch.largest.merge(amounts, u64::max);
    }

    pub fn reserve_memory(&mut self, call: &Call) -> Result<()> {
        if self.bytes > self.reserved_bytes {
            call.reserve(self.bytes - self.reserved_bytes)?;
            self.reserved_bytes = self.bytes;
        }
        Ok(())
    }

    /// Tells the watcher when these containers may no longer fit their nodes and limits together.
    pub fn add(&mut self, round: &Round, watcher: Watcher, room: &[Allocation]) {
        let asked = |allocation: Allocation| &round.rules.candidate(allocation.request).resources;
        if let &[only] = room {
            round
                .transaction
                .accounts_of(only)
                .for_each(|account| self.add_on(account, asked(only), watcher));
            return;
        }
        let mut sums = HashMap::<Account, Resources>::default();
        for &allocation in room {
            for account in round.transaction.accounts_of(allocation) {
                sums.entry(account).or_default().add(asked(allocation));
            }
        }
        let snapshot = round.rules.snapshot;
        for (account, mut sum) in sums {
            // No one amount says that several containers fit a node's devices, so any grant there tells.
            if let Account::Node(node) = account
                && snapshot.nodes.resources[node].devices.is_some()
                && let Some(device) = snapshot.names.device.filter(|&id| sum.get(id) > 0)
            {
                sum.set(device, u64::MAX);
            }
            self.add_on(account, &sum, watcher);
        }
    }

    /// Moves to `stale` the watchers of every account that a grant or a reservation has left short.
    pub fn notify(&mut self, round: &Round, taken: Allocation, stale: &mut Vec<Watcher>) {
        let ledger = round.transaction.ledger();
        for account in round.transaction.accounts_of(taken) {
            let Some(watch) = self.by_account.get(&account) else { continue };
            if round.constraints.lacking(ledger, View::Now, account, &watch.largest).is_some() {
                let watchers = self.by_account.remove(&account).unwrap_or_default().watchers;
                self.bytes -= BYTES_PER_ACCOUNT + watchers.len() * BYTES_PER_WATCHER;
                stale.extend(watchers);
            }
        }
    }
}
