//! Who gains and who loses.

use schedpolicy_api::{CPU, display_amount};

use super::sections::places;
use super::view::Scope;
use super::{Page, bar, counted};
use crate::questions::comparison::{Change, Comparison, KUBERNETES, Side};
use crate::questions::what_if::WhatIf;

/// `hint` says how to get a more telling comparison.
pub fn comparison(comparison: &Comparison, hint: Option<&str>, scope: &Scope) -> Page {
    let Comparison { before, after, .. } = comparison;
    let mut page = Page::default();
    totals(&mut page, comparison);
    if comparison.cpu_demand_unknown {
        page.line("This says nothing of real cpu use: under Default, YARN rewrites every request to 1 vcore. Give real figures with `import yarn --cores QUEUE=CORES`.");
    }
    hint.into_iter().for_each(|hint| page.line(hint));
    if comparison.applications.is_empty() {
        page.line("Nothing waits for resources in this snapshot, so there is nothing to divide. `shares` shows who holds what.");
    }
    gains(&mut page, comparison, scope, |_| true);
    for side in [before, after] {
        let rows = side.overcommitted_nodes.iter().map(|node| {
            let name = if node.node.is_empty() { "(the cluster)" } else { &node.node };
            vec![
                name.to_owned(),
                display_amount(CPU, node.capacity_cpu_millis),
                display_amount(CPU, node.allocated_cpu_millis),
            ]
        });
        page.table(
            &format!("Cpus overcommitted ({})", side.label),
            &["node", "cores", "handed out"],
            rows,
        );
    }
    if before.label == "Default"
        && !comparison.cpu_demand_unknown
        && before.overcommitted_nodes.is_empty()
    {
        page.paragraph("Default's grants overcommit no node's cpus.");
    }
    let mut unmodelled: Vec<_> =
        before.unmodelled_candidates.iter().chain(&after.unmodelled_candidates).collect();
    unmodelled.sort_by_key(|&(constraint, ids)| (std::cmp::Reverse(ids.len()), constraint, ids));
    unmodelled.dedup();
    let rows = unmodelled
        .into_iter()
        .map(|(constraint, ids)| vec![constraint.clone(), scope.view.some_of(ids)]);
    page.table(
        "Never placed, because a constraint is not modelled",
        &["constraint", "candidates"],
        rows,
    );
    page.paragraph("This is one round from the snapshot; running work stays where it is.");
    page.line(format!("Not modelled: {}.", comparison.not_modelled.join(", ")));
    page
}

pub fn what_if<'a>(WhatIf { change, evicted, comparison }: &'a WhatIf, scope: &Scope<'a>) -> Page {
    let mut page = Page::default();
    for (verb, nodes) in [("Drained", &change.drained), ("Added", &change.added)] {
        if !nodes.is_empty() {
            page.line(format!(
                "{verb} {}: {}.",
                counted(nodes.len(), "node"),
                scope.view.some_of(nodes)
            ));
        }
    }
    let homeless = evicted.iter().filter(|container| container.node.is_none()).count();
    if !change.drained.is_empty() {
        let (all, calculator) = (counted(evicted.len(), "container"), comparison.after.calculator);
        page.line(format!(
            "{calculator}: of {all} evicted, {} would get another node and {homeless} would not.",
            evicted.len() - homeless
        ));
    }
    if change.unlisted != Default::default() {
        page.line(format!("They also hold {}, which the request does not list as containers, so it is not planned again.", change.unlisted));
    }
    let by_id = evicted.iter().map(|container| (container.id.as_str(), container));
    let mut workloads = scope.workloads(by_id, |container| container.node.is_some().to_string());
    workloads.sort_by_key(|workload| std::cmp::Reverse(workload.items.len()));
    let (placed, homeless): (Vec<_>, Vec<_>) =
        workloads.into_iter().partition(|workload| workload.items[0].node.is_some());
    page.workloads(
        "Evicted, with no node to go to",
        &["containers", "why"],
        &homeless,
        |workload| {
            vec![
                workload.items.len().to_string(),
                workload.items[0].why.clone().unwrap_or_default(),
            ]
        },
    );
    page.workloads("Evicted, and placed again", &["containers", "nodes"], &placed, |workload| {
        vec![
            workload.items.len().to_string(),
            places(scope.view, workload.items.iter().flat_map(|container| container.node.clone())),
        ]
    });
    if !comparison.applications.is_empty() {
        page.paragraph("Of what was waiting already:");
        totals(&mut page, comparison);
        gains(&mut page, comparison, scope, |change| change.before != change.after);
    } else if change.drained.is_empty() {
        page.line(format!(
            "{}: nothing waits in this snapshot, so nothing would use them.",
            comparison.after.calculator
        ));
    }
    page
}

fn totals(page: &mut Page, comparison: &Comparison) {
    for Side { label, calculator, granted, pending, .. } in [&comparison.before, &comparison.after]
    {
        let name = match *label {
            "Default" | "Dominant" => label.to_string(),
            KUBERNETES => "Kubernetes (priority, then age)".into(),
            _ => format!("{label} ({calculator})"),
        };
        page.line(format!(
            "{name}: {} granted, {pending} pending.",
            counted(*granted, "container")
        ));
    }
}

/// The largest changes first, whether gains or losses.
fn gains(
    page: &mut Page,
    comparison: &Comparison,
    scope: &Scope,
    is_of_interest: impl Fn(&Change) -> bool,
) {
    let queues = comparison.queues.iter().filter(|queue| scope.shows_queue(&queue.name)).collect();
    let applications =
        comparison.applications.iter().filter(|one| scope.shows_application(&one.name)).collect();
    for (noun, mut changes) in
        [("queue", queues), ("application", applications)] as [(_, Vec<&Change>); 2]
    {
        changes.retain(|change| is_of_interest(change));
        changes.sort_by_key(|change| std::cmp::Reverse(change.gain.abs()));
        let most = changes
            .iter()
            .map(|change| change.before.containers.max(change.after.containers))
            .fold(1, i64::max);
        let row = |change: &&Change| {
            let cell =
                |containers: i64| format!("{} {containers}", bar(containers as f64 / most as f64));
            let mut difference = change.after.resources.clone();
            difference.combine(change.before.resources.amounts(), i64::saturating_sub);
            let differing = difference.amounts().filter(|&(name, amount)| {
                amount != 0 && name != schedpolicy_import::kubernetes::PODS
            });
            let amounts = differing.map(|(name, amount)| {
                format!(
                    "{name} {}{}",
                    if amount < 0 { '-' } else { '+' },
                    display_amount(name, amount.saturating_abs())
                )
            });
            vec![
                if change.name.is_empty() { "(none)".into() } else { change.name.clone() },
                cell(change.before.containers),
                cell(change.after.containers),
                if change.gain == 0 { "=".into() } else { format!("{:+}", change.gain) },
                amounts.collect::<Vec<_>>().join(", "),
            ]
        };
        let header = [noun, comparison.before.label, comparison.after.label, "change", "resources"];
        page.table(&format!("Containers granted, by {noun}"), &header, changes.iter().map(row));
    }
}
