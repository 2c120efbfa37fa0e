//! An application's `resourceRequests`.

use std::collections::{BTreeMap, BTreeSet};

use schedpolicy_api as api;
use serde_json::Value;

use super::json::{self, is_false, list, number, positive, priority, resources, text};
use crate::Error;

/// The resource name of the entry that carries a request's count.
pub const ANYWHERE: &str = "*";
pub const LARGEST_COUNT: i64 = u32::MAX as i64;

/// Each with its node label expression, if it has one.
pub fn read<'a>(
    application: &str,
    entries: &'a Value,
) -> Result<Vec<(Option<&'a str>, api::Candidate)>, Error> {
    let mut requests: BTreeMap<_, Vec<(&Value, i64)>> = BTreeMap::new();
    for entry in list(entries) {
        if let Some(count) = number(entry, "numContainers")?.filter(|&count| count > 0) {
            // Clients that set no id send 0 or -1.
            let key = (priority(entry)?, number(entry, "allocationRequestId")?.unwrap_or(0));
            requests.entry(key).or_default().push((entry, count.min(LARGEST_COUNT)));
        }
    }
    let mut candidates = Vec::new();
    for ((rank, request_id), entries) in requests {
        let (totals, places): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(entry, _)| ["", ANYWHERE].contains(&name(entry)));
        let parts = totals.into_iter().flat_map(|(entry, total)| {
            let strict = name(entry) == ANYWHERE && is_false(&entry["relaxLocality"]);
            split_by_places(total, strict, &places).into_iter().map(move |part| (entry, part))
        });
        for (index, (entry, (count, locality))) in parts.enumerate() {
            let suffix = if index == 0 { String::new() } else { format!("/{index}") };
            let candidate = api::Candidate {
                id: format!("{application}/{rank}/{request_id}{suffix}"),
                application: application.to_owned(),
                resources: positive(&resources(&entry["capability"])?),
                priority_rank: rank,
                count: Some(count as u32),
                locality: Some(locality).filter(|locality| *locality != api::Locality::default()),
                unmodelled_constraint: unmodelled(entry).to_owned(),
                ..Default::default()
            };
            candidates.push((json::partition(&entry["nodeLabelExpression"]), candidate));
        }
    }
    Ok(candidates)
}

fn name(entry: &Value) -> &str {
    text(&entry["resourceName"])
}

/// YARN counts how many containers are wanted on each host and rack, and a candidate has one list
/// of places. So places are dealt out over the containers in turn, each as often as it is wanted,
/// and containers with the same places make one candidate.
fn split_by_places(
    total: i64,
    strict: bool,
    places: &[(&Value, i64)],
) -> Vec<(i64, api::Locality)> {
    let is_rack = |place: &str| place.starts_with('/');
    // A rack that does not relax locality was only inferred from a host.
    let wanted = places
        .iter()
        .filter(|(entry, _)| !is_rack(name(entry)) || !is_false(&entry["relaxLocality"]));
    let wanted: BTreeMap<_, _> =
        wanted.map(|&(entry, count)| (name(entry), count.min(total))).collect();

    let (mut next_of_kind, mut starts, mut runs) = ([0; 2], BTreeSet::from([0]), Vec::new());
    for (place, count) in wanted {
        let next = &mut next_of_kind[usize::from(is_rack(place))];
        runs.push((place, *next, *next + count));
        *next = (*next + count) % total;
        starts.insert(*next);
    }
    let empty = api::Locality { strict, ..Default::default() };
    let mut parts: BTreeMap<_, _> = starts.iter().map(|&start| (start, empty.clone())).collect();
    for (place, first, end) in runs {
        // A run that passes the last container goes on from the first.
        for containers in [first..end, 0..(end - total).max(0)] {
            for (_, part) in parts.range_mut(containers) {
                if is_rack(place) { &mut part.racks } else { &mut part.nodes }
                    .push(place.to_owned());
            }
        }
    }
    let ends = starts.into_iter().skip(1).chain([total]);
    parts.into_iter().zip(ends).map(|((start, part), end)| (end - start, part)).collect()
}

fn unmodelled(entry: &Value) -> &'static str {
    if !text(&entry["placementConstraint"]).is_empty() {
        "placementConstraint"
    } else if entry["executionTypeRequest"]["executionType"] == "OPPORTUNISTIC" {
        "opportunistic execution"
    } else {
        ""
    }
}
