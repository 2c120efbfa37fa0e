//! An answer to `Plan`.

use std::cmp::Reverse;
use std::collections::HashMap;

use schedpolicy_api::{Pending, PlanRequest, PlanResponse, Reason, Reservation, enum_words};

use super::sections::places;
use super::view::Scope;
use super::{Page, counted};
use crate::questions::workloads::Workload;
use crate::questions::{calculator_name, unmodelled};

/// `certain` has the causes behind constraints that are not modelled.
pub fn plan(
    request: &PlanRequest,
    response: &PlanResponse,
    certain: &HashMap<String, Pending>,
    scope: &Scope,
) -> Page {
    let (mut page, calculator) = (Page::default(), calculator_name(request));
    let granted = scope.workloads(
        response.grants.iter().map(|grant| (grant.candidate_id.as_str(), grant)),
        |_| String::new(),
    );
    let cause =
        |pending: &Pending| main_cause(certain.get(&pending.candidate_id).unwrap_or(pending));
    let mut pending = scope.workloads(
        response.pending.iter().map(|pending| (pending.candidate_id.as_str(), pending)),
        |pending| cause(pending),
    );
    let containers = |workload: &Workload<&Pending>| {
        workload.items.iter().map(|pending| u64::from(pending.count)).sum::<u64>()
    };
    pending.sort_by_key(|workload| Reverse(containers(workload)));
    page.line(format!(
        "{calculator}: {} granted, {} pending{}.",
        counted(granted.iter().map(|workload| workload.items.len()).sum::<usize>(), "container"),
        pending.iter().map(containers).sum::<u64>(),
        if scope.is_filtered() { ", of those shown" } else { "" },
    ));
    if !response.held_for.is_empty() {
        page.line(format!("Room is reserved for {} first.", response.held_for));
    }
    if pending.len() > 1 {
        page.causes(
            "Pending, by cause",
            pending.iter().map(|workload| (cause(workload.items[0]), containers(workload))),
        );
    }
    page.workloads("Pending, the most first", &["containers", "why"], &pending, |workload| {
        vec![containers(workload).to_string(), unmodelled::describe(workload.items[0], certain)]
    });
    page.workloads(
        "Granted, in the order of their first grants",
        &["containers", "nodes"],
        &granted,
        |workload| {
            let nodes = workload.items.iter().map(|grant| place(&grant.node, &grant.devices));
            vec![workload.items.len().to_string(), places(scope.view, nodes)]
        },
    );

    let evictions =
        response.evictions.iter().map(|eviction| (eviction.container_id.as_str(), eviction));
    let evicted = scope.workloads(evictions, |eviction| eviction.ground.to_string());
    page.workloads("Evict", &["containers", "for", "ground"], &evicted, |workload| {
        let takers =
            places(scope.view, workload.items.iter().map(|eviction| eviction.candidate_id.clone()));
        vec![
            workload.items.len().to_string(),
            takers,
            enum_words(workload.items[0].ground().as_str_name()),
        ]
    });
    moves(&mut page, &response.reservations, scope);
    reservations(&mut page, &response.reservations, scope);
    page.queues(calculator, &response.queues, &request.cluster, scope);
    page.blacklists(&response.blacklists, scope);
    page.warnings(&response.warnings);
    page
}

fn moves(page: &mut Page, reservations: &[Reservation], scope: &Scope) {
    let moves = reservations.iter().flat_map(|reservation| &reservation.moves);
    let moved =
        scope.workloads(moves.map(|room| (room.container_id.as_str(), room)), |_| String::new());
    page.workloads("Moved", &["containers", "new room"], &moved, |workload| {
        let nodes = workload.items.iter().map(|room| place(&room.node, &room.devices));
        vec![workload.items.len().to_string(), places(scope.view, nodes)]
    });
}

fn reservations(page: &mut Page, reservations: &[Reservation], scope: &Scope) {
    // Only a candidate's first reservation has its progress.
    let pauses: HashMap<_, _> = reservations
        .iter()
        .filter_map(|room| Some((&room.candidate_id, room.progress.as_ref()?.paused_until?)))
        .collect();
    let state = |room: &Reservation| match pauses.get(&room.candidate_id) {
        _ if room.promised => "being vacated".into(),
        Some(until) => format!("given back: paused until {until}"),
        None => "held until it is free".into(),
    };
    let by_candidate = reservations.iter().map(|room| (room.candidate_id.as_str(), room));
    let reserved = scope.workloads(by_candidate, |room| state(room));
    page.workloads("Reserved", &["nodes", "room"], &reserved, |workload| {
        let nodes =
            places(scope.view, workload.items.iter().map(|room| place(&room.node, &room.devices)));
        vec![if nodes.is_empty() { "-".into() } else { nodes }, state(workload.items[0])]
    });
}

fn place(node: &str, devices: &[u32]) -> String {
    if devices.is_empty() { node.to_owned() } else { format!("{node} {devices:?}") }
}

/// Of the nodes' reasons it takes room, if some node has no other objection.
fn main_cause(pending: &Pending) -> String {
    let lacking = pending.nodes.iter().find(|nodes| nodes.reason() == Reason::DoesNotFit);
    let cause = match (pending.reason(), lacking, pending.nodes.first()) {
        (Reason::UnmodelledConstraint, ..) => return pending.to_string(),
        (Reason::NoEligibleNode, Some(nodes), _) => format!("no node has the {}", nodes.subject),
        (Reason::NoEligibleNode, None, Some(nodes)) => {
            Reason::describe(nodes.reason, &nodes.subject)
        }
        // These have a candidate or a gang as their subject, and would each be a cause of its own.
        (
            Reason::GangIncomplete
            | Reason::LineHeld
            | Reason::BehindPriority
            | Reason::NodeUnavailable,
            ..,
        ) => Reason::describe(pending.reason, ""),
        _ => Reason::describe(pending.reason, &pending.subject),
    };
    if pending.never_fits { format!("can never fit: {cause}") } else { cause }
}
