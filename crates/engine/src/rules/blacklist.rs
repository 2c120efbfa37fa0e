//! An application's blacklist after its updates (YARN-771), and the nodes that its failures close.
//! The work follows the length of the lists, never the number of nodes.

use std::cmp::Reverse;

use schedpolicy_api as api;
use smallvec::SmallVec;

use crate::call::Call;
use crate::error::{Error, Path, Result};
use crate::snapshot::time::{self, Nanos, SECOND};
use crate::snapshot::{
    LocationId, NodeId, Nodes, check_closable, check_not_empty, check_percent, sorted_set,
};

const DEFAULT_MAX_FAILURES: u32 = 3;
const DEFAULT_WINDOW: Nanos = 3600 * SECOND;
const DEFAULT_IGNORE_AT_PERCENT: u32 = 33;

pub struct FailurePolicy {
    now: Nanos,
    max_failures: usize,
    window: Nanos,
    ignore_at_percent: u64,
}

impl FailurePolicy {
    pub fn new(cluster: &api::ClusterSnapshot, policy: &api::Policy) -> Result<Self> {
        let now = time::read("cluster.now", &cluster.now)?;
        let mut blacklists = cluster.applications.iter().flat_map(|a| &a.blacklist);
        if now.is_none() && blacklists.any(|blacklist| !blacklist.failures.is_empty()) {
            return Err(Error::invalid(
                "cluster.now",
                "is required when an application reports failures",
            ));
        }
        let api::FailurePolicy { max_failures, window, ignore_at_percent } =
            policy.failures.unwrap_or_default();
        if max_failures == Some(0) {
            return Err(Error::invalid("policy.failures.max_failures", "must be at least 1"));
        }
        let window = window.map(|window| time::read_duration("policy.failures.window", window));
        let percent = ignore_at_percent.unwrap_or(DEFAULT_IGNORE_AT_PERCENT);
        Ok(Self {
            now: now.unwrap_or_default(),
            max_failures: max_failures.unwrap_or(DEFAULT_MAX_FAILURES) as usize,
            window: window.transpose()?.unwrap_or(DEFAULT_WINDOW),
            ignore_at_percent: check_percent("policy.failures.ignore_at_percent", percent)?.into(),
        })
    }

    /// MapReduce's rule: when many nodes fail, the application is probably at fault.
    fn ignores(&self, failing: u64, pool: u64) -> bool {
        let one_of_several = failing == 1 && pool > 1;
        failing > 0 && pool > 0 && !one_of_several && failing * 100 >= self.ignore_at_percent * pool
    }
}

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
        let mut recent = Vec::new();
        for (index, failure) in failures.iter().enumerate() {
            let at = time_of(failure).at("failures", index)?;
            if policy.now - at < policy.window {
                recent.push((failure.node.as_str(), Reverse(at)));
            }
        }
        recent.sort_unstable();
        for of_one_node in recent.chunk_by(|a, b| a.0 == b.0) {
            // The node stops failing when this one expires.
            if let Some(&(name, Reverse(at))) = of_one_node.get(policy.max_failures - 1)
                && self.is_in_pool(name, nodes)
            {
                self.failing_names.push(name);
                let expiry = at + policy.window;
                self.next_expiry = Some(self.next_expiry.map_or(expiry, |other| other.min(expiry)));
            }
        }
        let pool = if nodes.partial { nodes.cluster_size } else { self.usable_nodes };
        self.failures_ignored = policy.ignores(self.failing_names.len() as u64, pool.into());
        if self.failures_ignored {
            self.failing_names.clear();
        }
        self.failing = sorted_set(self.failing_names.iter().filter_map(|name| nodes.find(name)));
        self.usable_nodes -= self.failing.len() as u32;
        Ok(())
    }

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

fn time_of(failure: &api::NodeFailure) -> Result<Nanos> {
    if failure.node.is_empty() {
        return Err(Error::empty("node"));
    }
    time::read("at", &failure.at)?.ok_or_else(|| Error::invalid("at", "is required"))
}
