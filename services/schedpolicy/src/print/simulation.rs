//! The figures of one replay, or of two side by side.

use std::collections::BTreeSet;

use schedpolicy_api::{CPU, MEMORY, display_amount as amount};

use super::{Page, counted, percent, short, time};
use crate::simulation::{Outcome, QueueOutcome, Waits};

const SHOWN_JOBS: usize = 5;

/// A table's title, header and rows.
pub type Table = (&'static str, &'static [&'static str], Vec<Vec<String>>);

pub fn simulation(outcomes: &[Outcome]) -> Page {
    let mut page = Page::default();
    headlines(outcomes).iter().for_each(|line| page.line(line));
    for (title, header, rows) in tables(outcomes) {
        page.table(title, header, rows);
    }
    page
}

pub fn headlines(outcomes: &[Outcome]) -> Vec<String> {
    let Outcome { jobs, from_seconds, until_seconds, .. } = &outcomes[0];
    let mut lines = vec![format!(
        "{}, from {} to {}.",
        counted(jobs.len(), "job"),
        time(*from_seconds),
        time(*until_seconds)
    )];
    for (outcome, label) in
        outcomes.iter().zip(if outcomes.len() == 1 { ["", ""] } else { ["Before: ", "After: "] })
    {
        lines.push(format!("{label}{} ({}).", outcome.cluster, outcome.settings));
    }
    lines
}

pub fn queue_names(outcomes: &[Outcome]) -> BTreeSet<&str> {
    outcomes.iter().flat_map(|outcome| &outcome.queues).map(|queue| queue.name.as_str()).collect()
}

pub fn queue_in<'a>(outcome: &'a Outcome, name: &str) -> Option<&'a QueueOutcome> {
    let position = outcome.queues.binary_search_by_key(&name, |queue| &queue.name).ok()?;
    Some(&outcome.queues[position])
}

pub fn label(queue: &str) -> &str {
    if queue.is_empty() { "(no queue)" } else { queue }
}

/// "4", or "4 → 5" where two clusters differ.
fn each(outcomes: &[Outcome], cell: impl Fn(&Outcome) -> Option<String>) -> String {
    let mut cells: Vec<_> =
        outcomes.iter().map(|outcome| cell(outcome).unwrap_or("-".into())).collect();
    cells.dedup();
    cells.join(" → ")
}

pub fn tables(outcomes: &[Outcome]) -> [Table; 5] {
    let (mut waits, mut held, mut evictions) = (Vec::new(), Vec::new(), Vec::new());
    for name in queue_names(outcomes) {
        let cell = |cell: &dyn Fn(&QueueOutcome) -> Option<String>| {
            each(outcomes, |outcome| cell(queue_in(outcome, name)?))
        };
        let wait = |which: fn(Waits) -> u64| cell(&|queue| queue.wait_seconds.map(which).map(time));
        waits.push(vec![
            label(name).to_owned(),
            cell(&|queue| Some(queue.jobs.to_string())),
            wait(|waits| waits.median),
            wait(|waits| waits.p95),
            wait(|waits| waits.longest),
            cell(&|queue| Some(queue.never_started.to_string())),
        ]);
        let queues = || outcomes.iter().filter_map(|outcome| queue_in(outcome, name));
        let resources: BTreeSet<_> = queues()
            .flat_map(|queue| &queue.resources)
            .map(|used| used.resource.as_str())
            .collect();
        for &resource in &resources {
            let find = |queue: &QueueOutcome| {
                let used = queue.resources.iter().find(|used| used.resource == resource)?;
                Some((used.mean_held, used.guaranteed, used.lost))
            };
            held.push(vec![
                label(name).to_owned(),
                cell(&|queue| queue.below.map(percent)),
                cell(&|queue| queue.owed.map(percent)),
                resource.to_owned(),
                cell(&|queue| Some(mean(resource, find(queue)?.0))),
                cell(&|queue| Some(amount(resource, find(queue).filter(|used| used.1 > 0)?.1))),
            ]);
            if queues().any(|queue| queue.evictions > 0) {
                evictions.push(vec![
                    label(name).to_owned(),
                    cell(&|queue| Some(queue.evictions.to_string())),
                    cell(&|queue| Some(time(queue.lost_seconds))),
                    cell(&|queue| Some(mean(resource, find(queue)?.2 / 3600.0)))
                        + &format!(" {resource}-hours"),
                ]);
            }
        }
    }
    let resources: BTreeSet<_> =
        outcomes.iter().flat_map(|outcome| outcome.resources.keys()).collect();
    let allocation = resources.into_iter().map(|name| {
        let cell = |part: fn(f64, f64) -> f64| {
            each(outcomes, |outcome| {
                outcome.resources.get(name).map(|all| percent(part(all.allocated, all.lost)))
            })
        };
        vec![
            name.clone(),
            cell(|allocated, _| allocated),
            cell(|_, lost| lost),
            cell(|allocated, lost| allocated - lost),
        ]
    });
    [
        (
            "Waits, until a job first starts",
            &["queue", "jobs", "median", "p95", "longest", "not started"],
            waits,
        ),
        (
            "Guarantees (below it while a job waits; owed if that job would be within it)",
            &["queue", "below", "owed", "resource", "mean held", "guaranteed"],
            held,
        ),
        ("Evictions", &["queue", "jobs evicted", "run time lost", "work lost"], evictions),
        ("Cluster", &["resource", "allocated", "lost", "put to use"], allocation.collect()),
        ("Jobs that can never start", &["job", "why"], never_fit(outcomes)),
    ]
}

fn mean(resource: &str, mean: f64) -> String {
    let is_small_count = mean < 100.0 && ![MEMORY, CPU].contains(&resource);
    if is_small_count { short(mean) } else { amount(resource, mean.round() as i64) }
}

fn never_fit(outcomes: &[Outcome]) -> Vec<Vec<String>> {
    let jobs = &outcomes[0].jobs;
    let mut ids = (0..jobs.len())
        .filter(|&id| outcomes.iter().any(|outcome| outcome.jobs[id].never_fits.is_some()));
    let row = |id: usize| {
        vec![jobs[id].id.clone(), each(outcomes, |outcome| outcome.jobs[id].never_fits.clone())]
    };
    let mut rows: Vec<_> = ids.by_ref().take(SHOWN_JOBS).map(row).collect();
    let more = ids.count();
    rows.extend((more > 0).then(|| vec![format!("and {more} more"), "see --output json".into()]));
    rows
}
