//! The parts that `eval` and `plan` share.

use schedpolicy_api::{QueueEntitlement, Reason, ResolvedBlacklist};

use super::{plain, resources, section, words};

pub fn reason(reason: i32, subject: &str) -> String {
    let reason = Reason::try_from(reason)
        .map_or_else(|_| format!("reason {reason}"), |reason| words(reason.as_str_name()));
    if subject.is_empty() { reason } else { format!("{reason}: {subject}") }
}

pub fn queues(title: &str, queues: &[QueueEntitlement]) -> String {
    let row = |queue: &QueueEntitlement| {
        let [holds, entitled] = [&queue.allocated, &queue.entitled]
            .map(|amounts| resources(&amounts.clone().unwrap_or_default()));
        vec![queue.queue.clone(), holds, entitled]
    };
    section(title, &["queue", "holds", "entitled to"], queues.iter().map(row))
}

pub fn warnings(warnings: &[String]) -> String {
    let lines: String = warnings.iter().map(|warning| format!(" {}\n", plain(warning))).collect();
    if lines.is_empty() { lines } else { format!("\nWarnings\n{lines}") }
}

pub fn blacklists(blacklists: &[ResolvedBlacklist]) -> String {
    let row = |blacklist: &ResolvedBlacklist| {
        let lists = [
            ("added", &blacklist.additions),
            ("removed", &blacklist.removals),
            ("no such node or rack", &blacklist.unmatched),
            ("failing", &blacklist.failing_nodes),
        ];
        let remarks = (lists.into_iter().filter(|(_, names)| !names.is_empty()))
            .map(|(what, names)| format!("{what}: {}", names.join(", ")))
            .chain(
                blacklist.failures_ignored.then(|| "failures ignored: too many nodes fail".into()),
            )
            .chain(blacklist.next_expiry.map(|time| format!("next expiry {time}")));
        vec![
            blacklist.application.clone(),
            blacklist.names.join(", "),
            blacklist.usable_nodes.to_string(),
            remarks.collect::<Vec<_>>().join("; "),
        ]
    };
    section(
        "Blacklists",
        &["application", "listed", "usable nodes", ""],
        blacklists.iter().map(row),
    )
}
