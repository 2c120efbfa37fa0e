//! An answer to `Plan`.

use std::collections::{BTreeMap, HashMap};

use schedpolicy_api::{Pending, PlanResponse, Reason};

use super::{counted, plain, section, sections, words};

pub fn plan(response: &PlanResponse) -> String {
    let pending: u64 = response.pending.iter().map(|pending| u64::from(pending.count)).sum();
    let mut text =
        format!("{} granted, {pending} pending.\n", counted(response.grants.len(), "container"));
    if !response.held_for.is_empty() {
        text += &format!("Room is reserved for {} first.\n", plain(&response.held_for));
    }

    let (mut order, mut nodes) = (Vec::new(), HashMap::<_, BTreeMap<(&str, &[u32]), usize>>::new());
    for grant in &response.grants {
        let of_candidate = nodes.entry(&grant.candidate_id).or_default();
        order.extend(of_candidate.is_empty().then_some(&grant.candidate_id));
        *of_candidate.entry((&grant.node, &grant.devices)).or_default() += 1;
    }
    let granted = order.into_iter().map(|id| {
        let named = nodes[id].iter().filter(|((node, _), _)| !node.is_empty());
        let places = named.map(|((node, devices), &count)| {
            let place = place(node, devices);
            if count == 1 { place } else { format!("{place} ×{count}") }
        });
        vec![
            id.clone(),
            nodes[id].values().sum::<usize>().to_string(),
            places.collect::<Vec<_>>().join(", "),
        ]
    });
    text += &section(
        "Granted, in the order of their first grants",
        &["candidate", "containers", "nodes"],
        granted,
    );

    let evictions = response.evictions.iter().map(|eviction| {
        vec![
            eviction.container_id.clone(),
            eviction.candidate_id.clone(),
            words(eviction.ground().as_str_name()),
        ]
    });
    text += &section("Evict", &["container", "for", "ground"], evictions);
    let reservations = response.reservations.iter().map(|reservation| {
        let until = if reservation.promised { "being vacated" } else { "held until it is free" };
        let node = place(&reservation.node, &reservation.devices);
        vec![
            reservation.candidate_id.clone(),
            if node.is_empty() { "-".into() } else { node },
            until.into(),
        ]
    });
    text += &section("Reserved", &["candidate", "node", "room"], reservations);

    let pending = response.pending.iter().map(|pending| {
        vec![pending.candidate_id.clone(), pending.count.to_string(), why_pending(pending)]
    });
    text += &section("Pending", &["candidate", "containers", "why"], pending);
    text + &sections::queues("Queues", &response.queues)
        + &sections::blacklists(&response.blacklists)
        + &sections::warnings(&response.warnings)
}

fn place(node: &str, devices: &[u32]) -> String {
    if devices.is_empty() { node.to_owned() } else { format!("{node} {devices:?}") }
}

pub fn why_pending(pending: &Pending) -> String {
    let reason = sections::reason(pending.reason, &pending.subject);
    let why = match pending.reason() {
        _ if pending.summary.is_empty() => reason,
        Reason::NoEligibleNode => pending.summary.clone(),
        // A gang's summary also says whether it could ever fit.
        _ => return format!("{reason}; {}", pending.summary),
    };
    if pending.never_fits { why + "; it would not fit even the emptied cluster" } else { why }
}
