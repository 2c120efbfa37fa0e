//! An application's blacklist after its updates (YARN-771), and the nodes that its failures close.
//! The work follows the length of the lists, never the number of nodes.

use schedpolicy_api as api;
use smallvec::SmallVec;

use super::failing_nodes::FailurePolicy;
use super::time::{self, Nanos};
use super::{LocationId, NodeId, Nodes, check_closable, check_not_empty, sorted_set};
use crate::call::Call;
use crate::error::{Path, Result};

/// What last happened to a name.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Kept,
    Added,
    Removed,
}

struct Entry<'a> {
    name: &'a str,
    change: Change,
    unmatched: bool,
}

/// Every list is sorted.
#[derive(Default)]
pub struct Blacklist<'a> {
    entries: Vec<Entry<'a>>,
    /// The nodes and racks on the list.
    pub listed: SmallVec<[LocationId; 4]>,
    /// The nodes sent that failures close.
    pub failing: Vec<NodeId>,
    failing_names: Vec<&'a str>,
    failures_ignored: bool,
    next_expiry: Option<Nanos>,
    usable_nodes: u32,
}

impl<'a> Blacklist<'a> {
    pub fn resolve(
        message: &'a api::Blacklist,
        nodes: &Nodes,
        policy: &FailurePolicy,
    ) -> Result<Self> {
        let mut blacklist = Self { entries: apply_updates(message)?, ..Self::default() };
        for entry in blacklist.entries.iter_mut().filter(|entry| entry.change != Change::Removed) {
            let location = nodes.location(entry.name);
            entry.unmatched = location.is_none() && !nodes.partial;
            blacklist.listed.extend(location);
        }
        blacklist.listed.sort_unstable();
        blacklist.usable_nodes = nodes.open_count - blacklist.open_nodes_listed(nodes);
        if !message.failures.is_empty() {
            blacklist.count_failures(&message.failures, nodes, policy)?;
        }
        Ok(blacklist)
    }

    fn open_nodes_listed(&self, nodes: &Nodes) -> u32 {
        let closed_by = |&location: &LocationId| {
            let location = &nodes.locations[location as usize];
            let on_its_own = location.node.map(|id| &nodes.all[id]).is_some_and(|node| {
                node.is_open()
                    && node.rack.is_none_or(|rack| self.listed.binary_search(&rack).is_err())
            });
            location.open_members + u32::from(on_its_own)
        };
        self.listed.iter().map(closed_by).sum()
    }

    fn count_failures(
        &mut self,
        failures: &'a [api::NodeFailure],
        nodes: &Nodes,
        policy: &FailurePolicy,
    ) -> Result<()> {
        let mut failing = policy.failing_nodes(failures)?;
        failing.retain(|node| self.is_in_pool(node.name, nodes));
        self.failing_names = failing.iter().map(|node| node.name).collect();
        self.next_expiry = failing.iter().map(|node| node.until).min();
        let pool = if nodes.partial { nodes.cluster_size } else { self.usable_nodes };
        self.failures_ignored = policy.ignores(self.failing_names.len() as u64, pool.into());
        if self.failures_ignored {
            self.failing_names.clear();
        }
        self.failing = sorted_set(self.failing_names.iter().filter_map(|name| nodes.find(name)));
        self.usable_nodes -= self.failing.len() as u32;
        Ok(())
    }

    /// Whether the application could use the node, but for its failures.
    fn is_in_pool(&self, name: &str, nodes: &Nodes) -> bool {
        if let Some(node) = nodes.find(name).map(|id| &nodes.all[id]) {
            return node.is_open() && node.entry_in(&self.listed).is_none();
        }
        let entry = self.entries.binary_search_by_key(&name, |entry| entry.name);
        let listed = entry.is_ok_and(|index| self.entries[index].change != Change::Removed);
        nodes.partial && !listed && nodes.excluded.binary_search(&name).is_err()
    }

    pub fn report(&self, application: &str, call: &Call) -> Result<api::ResolvedBlacklist> {
        let select = |wanted: fn(&Entry) -> bool| {
            self.entries.iter().filter(move |e| wanted(e)).map(|e| e.name)
        };
        let lists = [
            select(|entry| entry.change != Change::Removed),
            select(|entry| entry.change == Change::Added),
            select(|entry| entry.change == Change::Removed),
            select(|entry| entry.unmatched),
        ];
        let failing = self.failing_names.iter().copied();
        call.reserve_strings(
            lists.clone().into_iter().flatten().chain(failing.clone()).chain([application]),
        )?;
        let [names, additions, removals, unmatched] =
            lists.map(|list| list.map(str::to_owned).collect());
        Ok(api::ResolvedBlacklist {
            application: application.to_owned(),
            names,
            additions,
            removals,
            unmatched,
            failing_nodes: failing.map(str::to_owned).collect(),
            failures_ignored: self.failures_ignored,
            next_expiry: self.next_expiry.map(time::write),
            usable_nodes: self.usable_nodes,
        })
    }
}

/// The later update wins, and within one update removal wins.
fn apply_updates<'a>(message: &'a api::Blacklist) -> Result<Vec<Entry<'a>>> {
    let updated =
        message.updates.iter().map(|update| update.additions.len() + update.removals.len());
    let mut entries = Vec::with_capacity(message.current.len() + updated.sum::<usize>());
    let mut record = |names: &'a [String], change| {
        let names = names.iter().filter(|name| *name != "*");
        entries.extend(names.map(|name| Entry { name, change, unmatched: false }));
    };
    check_closable("current", &message.current)?;
    record(&message.current, Change::Kept);
    for (index, update) in message.updates.iter().enumerate() {
        check_closable("additions", &update.additions).at("updates", index)?;
        check_not_empty("removals", &update.removals).at("updates", index)?;
        record(&update.additions, Change::Added);
        record(&update.removals, Change::Removed);
    }
    entries.reverse();
    entries.sort_by_key(|entry| entry.name);
    entries.dedup_by_key(|entry| entry.name);
    Ok(entries)
}
