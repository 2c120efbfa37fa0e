//! Why a workload waits.

use super::sections::places;
use super::{Page, View, counted};
use crate::questions::why::{Waiting, Why};

pub fn why(why: &Why, view: &View) -> Page {
    let mut page = Page::default();
    match why.workloads.first() {
        Some(first) => describe(&mut page, first, why.calculator, view),
        None => page.line(format!("{}: nothing of that name waits for a node.", why.calculator)),
    }
    let causes = why.nodes.iter().map(|nodes| {
        let cause = nodes.cause.clone().unwrap_or("would take it now, if nobody went first".into());
        vec![cause, nodes.nodes.len().to_string(), view.some_of(&nodes.nodes)]
    });
    let candidate = why.candidate.as_deref().unwrap_or("");
    page.table(
        &format!("Node by node, for {candidate}, before this round's grants"),
        &["cause", "nodes", ""],
        causes,
    );
    match why.containers_ahead {
        Some(0) => page.paragraph("Nothing is ahead of it in the line."),
        None if why.candidate.is_some() => {
            page.paragraph("It is not in the line, because a limit keeps it out.")
        }
        _ => {}
    }
    let ahead = why
        .ahead
        .iter()
        .map(|ahead| vec![ahead.name.clone(), ahead.containers.to_string(), ahead.rule.clone()]);
    let title = format!(
        "Ahead of it: {}, and first these",
        counted(why.containers_ahead.unwrap_or(0), "container")
    );
    page.table(&title, &["workload", "containers", "by the rule"], ahead);

    let others = why.workloads.iter().skip(1).map(|other| {
        let why = if other.waiting == 0 { "would be granted now" } else { &other.why };
        vec![other.name.clone(), other.waiting.to_string(), why.into()]
    });
    page.table(
        "Others of that name; ask about one for its details",
        &["workload", "waiting", "why"],
        others,
    );
    let running = why
        .running
        .iter()
        .filter(|running| why.workloads.is_empty() || !running.remark.is_empty())
        .map(|running| {
            let state = if running.remark.is_empty() {
                "runs".into()
            } else {
                format!("waits to start: {}", running.remark)
            };
            vec![running.name.clone(), places(view, running.nodes.iter().cloned()), state]
        });
    page.table("These have a node", &["workload", "nodes", "state"], running);
    page
}

fn describe(page: &mut Page, workload: &Waiting, calculator: &str, view: &View) {
    let Waiting { name, size, granted, waiting, why, remark, .. } = workload;
    let verb = if *waiting == 1 { "waits" } else { "wait" };
    page.line(format!(
        "{name} ({size}), under {calculator}: {} would be granted now, {waiting} {verb}.",
        granted.len()
    ));
    let nodes = places(view, granted.iter().cloned());
    if !nodes.is_empty() {
        page.line(format!("Granted on: {nodes}."));
    }
    if *waiting > 0 {
        page.line(format!("Why: {why}."));
        page.line(match workload.can_waiting_help {
            Some(true) if *waiting > 1 => {
                "Waiting can help: each would fit the emptied cluster, though perhaps not all at once."
            }
            Some(true) => "Waiting can help: it would fit the emptied cluster.",
            Some(false) => "Waiting will not help.",
            None => "Whether waiting can help is not known, since not everything was checked.",
        });
    }
    if !remark.is_empty() {
        page.line(format!("The cluster's scheduler says: {remark}"));
    }
}
