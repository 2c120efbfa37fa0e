//! Backtracking, within a bound, for a gang whose members get in each other's way.

use std::cmp::Reverse;

use foldhash::{HashMap, HashMapExt};

use super::gang::{Attempt, Gang, NodeCheck};
use super::placer::Placer;
use crate::error::Result;
use crate::ledger::Grant;
use crate::snapshot::{CandidateId, NodeId};

/// The search gives up after looking at so many nodes, and so many more for each container.
const MOST_LOOKS: usize = 4096;
const MOST_LOOKS_PER_CONTAINER: usize = 32;

/// A node, and one of its devices for a container that takes part of one.
type Place = (NodeId, Option<usize>);

/// The fullest device first.
fn places_on(placer: &Placer, id: CandidateId, node: NodeId) -> Vec<Place> {
    let amount = placer.rules.snapshot.names.device_amount(&placer.rules.candidate(id).resources);
    let devices = placer.ledger.node(node).devices.as_ref();
    let Some(devices) = devices.filter(|devices| (1..devices.size).contains(&amount)) else {
        return vec![(node, None)];
    };
    let mut with_room: Vec<_> =
        (0..devices.held.len()).filter(|at| devices.have_room(1 << at, amount)).collect();
    with_room.sort_by_key(|&at| Reverse(devices.held[at]));
    with_room.into_iter().map(|at| (node, Some(at))).collect()
}

/// The first placement that there is, trying each container's nodes best first. Nothing stays applied.
pub fn search(gang: &Gang, placer: &mut Placer, check: &NodeCheck) -> Result<Attempt> {
    if !placer.is_within_limits(&gang.containers) {
        return Ok(Attempt::DoesNotFit);
    }
    for role in 0..gang.roles.len() {
        let fits_alone = gang.fill(placer, check, role..role + 1)?;
        placer.roll_back();
        if !fits_alone {
            return Ok(Attempt::DoesNotFit);
        }
    }
    let size = gang.containers.len();
    let mut looks_left = MOST_LOOKS + MOST_LOOKS_PER_CONTAINER * size;
    let (mut options, mut roles_on) = (Vec::new(), HashMap::<NodeId, Vec<usize>>::new());
    for (role, positions) in gang.roles.iter().enumerate() {
        // With a node for every container, a role can always go where no other has gone.
        let nodes = check.options(placer, role, gang.containers[positions.start], size)?;
        let Some(left) = looks_left.checked_sub(nodes.len()) else { return Ok(Attempt::GaveUp) };
        looks_left = left;
        nodes.iter().for_each(|&node| roles_on.entry(node).or_default().push(role));
        let id = gang.containers[positions.start];
        options.push(
            nodes.into_iter().flat_map(|node| places_on(placer, id, node)).collect::<Vec<_>>(),
        );
    }
    let free = |id| {
        roles_on.keys().map(|&node| placer.ledger.node(node).free(id)).fold(0, u64::saturating_add)
    };
    if placer.rules.first_over(&gang.asked, free).is_some() {
        return Ok(Attempt::DoesNotFit);
    }

    // For each container placed, its position in its role's options. Within a role they never fall.
    let (mut chosen, mut next, mut role) = (Vec::new(), 0, 0);
    // Roles before this one have been whole since the roles before them last moved.
    let mut whole_roles = 0;
    while role < gang.roles.len() && looks_left > 0 {
        looks_left -= 1;
        if let Some(&(node, device)) = options[role].get(next) {
            let id = gang.containers[chosen.len()];
            let amount =
                placer.rules.snapshot.names.device_amount(&placer.rules.candidate(id).resources);
            let devices = placer.ledger.node(node).devices.as_ref();
            let has_room =
                devices.zip(device).is_none_or(|(devices, at)| devices.have_room(1 << at, amount));
            if !has_room || !check.takes(&placer.ledger, role, id, node)? {
                next += 1;
                continue;
            }
            let grant = placer.ledger.grant(id, node);
            placer.apply(Grant { devices: device.map_or(grant.devices, |at| 1 << at), ..grant });
            chosen.push(next);
            if chosen.len() == gang.roles[role].end {
                (role, whole_roles, next) = (role + 1, role + 1, 0);
            }
            continue;
        }
        // A role's first try takes all the room that it has, so then only an earlier role can help.
        let kept = if role < whole_roles { chosen.len() } else { gang.roles[role].start };
        chosen.drain(kept..).for_each(|_| placer.undo());
        let Some(last) = chosen.pop() else { return Ok(Attempt::DoesNotFit) };
        placer.undo();
        role -= usize::from(chosen.len() < gang.roles[role].start);
        // A node just like the one that led nowhere leads nowhere either.
        let likeness = |&(node, device): &Place| {
            let resources = placer.ledger.node(node);
            (
                resources,
                &roles_on[&node],
                resources.devices.as_ref().zip(device).map(|(all, at)| all.held[at]),
            )
        };
        let tried = likeness(&options[role][last]);
        let is_alike = |place: &&Place| likeness(place) == tried;
        next = last + options[role][last..].iter().take_while(is_alike).count();
        looks_left = looks_left.saturating_sub((next - last) / 8);
    }
    let grants = placer.roll_back();
    Ok(if grants.len() == size { Attempt::Fits(grants) } else { Attempt::GaveUp })
}
