//! The parts that several commands share.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schedpolicy_api::{ClusterSnapshot, MEMORY, QueueEntitlement, ResolvedBlacklist};

use super::Page;
use super::view::{Scope, View};
use crate::questions::shares::{against, guarantees};
use crate::questions::workloads::Workload;

impl Page {
    /// One row for each workload, after its name.
    pub fn workloads<T>(
        &mut self,
        title: &str,
        header: &[&str],
        workloads: &[Workload<T>],
        cells: impl Fn(&Workload<T>) -> Vec<String>,
    ) {
        self.is_abridged |= workloads.iter().any(|workload| !workload.is_one);
        let rows =
            workloads.iter().map(|workload| [vec![workload.name()], cells(workload)].concat());
        self.table(title, &[&["workload"], header].concat(), rows);
    }

    /// The commonest first. Each item is a cause and its containers.
    pub fn causes(&mut self, title: &str, items: impl Iterator<Item = (String, u64)>) {
        let mut sums: BTreeMap<String, u64> = BTreeMap::new();
        items.for_each(|(cause, count)| *sums.entry(cause).or_default() += count);
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|&(_, count)| Reverse(count));
        self.table(
            title,
            &["cause", "count"],
            sums.into_iter().map(|(cause, count)| vec![cause, count.to_string()]),
        );
    }

    /// Those that hold the most against their guarantees come first.
    pub fn queues(
        &mut self,
        calculator: &str,
        queues: &[QueueEntitlement],
        cluster: &Option<ClusterSnapshot>,
        scope: &Scope,
    ) {
        let guarantees = guarantees(cluster, queues);
        let row = |queue: &QueueEntitlement| {
            let [mut held, mut entitled] = [&queue.allocated, &queue.entitled]
                .map(|amounts| amounts.clone().unwrap_or_default());
            let counts = |name: &str| name == MEMORY || calculator != "Default";
            let ratio = guarantees
                .get(queue.queue.as_str())
                .and_then(|due| against(&held, due, counts)?.ratio);
            let of_guarantee = ratio.map_or("-".into(), whole_percent);
            for amounts in [&mut held, &mut entitled] {
                amounts.extended.remove(schedpolicy_import::kubernetes::PODS);
            }
            let afresh = match queue.entitled {
                Some(_) => entitled.to_string(),
                None => "not worked out".into(),
            };
            (
                ratio.unwrap_or(0.0),
                vec![queue.queue.clone(), held.to_string(), of_guarantee, afresh],
            )
        };
        let mut rows: Vec<_> =
            queues.iter().filter(|queue| scope.shows_queue(&queue.queue)).map(row).collect();
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        let header = ["queue", "holds", "of guarantee", "if divided afresh"];
        self.table(
            &format!("Queues under {calculator}"),
            &header,
            rows.into_iter().map(|(_, row)| row),
        );
    }

    pub fn warnings(&mut self, warnings: &[String]) {
        self.table("Warnings", &["warning"], warnings.iter().map(|warning| vec![warning.clone()]));
    }

    pub fn blacklists(&mut self, blacklists: &[ResolvedBlacklist], scope: &Scope) {
        let row = |blacklist: &ResolvedBlacklist| {
            let lists = [
                ("added", &blacklist.additions),
                ("removed", &blacklist.removals),
                ("no such node or rack", &blacklist.unmatched),
                ("failing", &blacklist.failing_nodes),
            ];
            let remarks = (lists.into_iter().filter(|(_, names)| !names.is_empty()))
                .map(|(what, names)| format!("{what}: {}", scope.view.some_of(names)))
                .chain(
                    blacklist
                        .failures_ignored
                        .then(|| "failures ignored: too many nodes fail".into()),
                )
                .chain(blacklist.next_expiry.map(|time| format!("next expiry {time}")));
            vec![
                blacklist.application.clone(),
                scope.view.some_of(&blacklist.names),
                blacklist.usable_nodes.to_string(),
                remarks.collect::<Vec<_>>().join("; "),
            ]
        };
        let shown =
            blacklists.iter().filter(|blacklist| scope.shows_application(&blacklist.application));
        self.table("Blacklists", &["application", "listed", "usable nodes", ""], shown.map(row));
    }
}

pub fn whole_percent(ratio: f64) -> String {
    format!("{:.0}%", (ratio * 100.0).round())
}

/// "n1 ×3, n2", the commonest first.
pub fn places(view: &View, places: impl IntoIterator<Item = String>) -> String {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    places
        .into_iter()
        .filter(|place| !place.is_empty())
        .for_each(|place| *counts.entry(place).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    view.some_of(
        counts
            .into_iter()
            .map(|(place, count)| if count == 1 { place } else { format!("{place} ×{count}") }),
    )
}
