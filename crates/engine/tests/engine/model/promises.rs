//! What becomes of the reservations that are sent back.

use schedpolicy_api::*;

use super::devices::size;
use super::placement::may_be_on;
use super::{Placed, Round, World};

impl Round<'_> {
    /// The nodes and devices of a candidate's reservations that were sent back, sorted.
    pub fn sent_back(&self, candidate: &Candidate, promised: bool) -> Vec<(String, Vec<u32>)> {
        let own = self
            .request
            .reservations
            .iter()
            .filter(|r| r.candidate_id == candidate.id && r.promised == promised);
        let place = |r: &Reservation| {
            let devices = std::collections::BTreeSet::from_iter(
                r.devices.iter().copied().filter(|&at| at < 64),
            );
            let node = match self.world.cluster.nodes.is_empty() {
                true => String::new(),
                false if r.node.is_empty() && !promised => String::new(),
                false => self.world.node(&r.node)?.name.clone(),
            };
            Some((node, Vec::from_iter(devices)))
        };
        let mut places: Vec<_> = own.filter_map(place).collect();
        places.sort_by_key(|(node, devices)| {
            (node.clone(), devices.iter().map(|at| 1_u64 << at).sum::<u64>())
        });
        places
    }

    /// The world with the containers granted where they are promised, if they all fit there.
    fn in_place(&self, mut world: World, unit: &[Placed]) -> Option<World> {
        for Placed { request, node, devices } in unit {
            let node = node.as_ref()?;
            let round = Self { world, ..self.clone() }.without_delays();
            if round.refusal(request, node).is_some()
                || !(node.is_empty() || may_be_on(request, node))
            {
                return None;
            }
            world = World { policy: self.world.policy.clone(), ..round.world };
            let tightest = world.ways(request, node).remove(0);
            let has_room = |&at: &u32| {
                let node = world.with_claims(world.node(node).unwrap());
                let size = size(&node, &world.policy.device_resource).unwrap();
                let held = node.device_allocated.get(at as usize);
                held.is_some_and(|held| held + world.device_amount(request).min(size) <= size)
            };
            let keeps = devices.len() == tightest.len() && devices.iter().all(has_room);
            world.grant(request, node, if keeps { devices } else { &tightest });
        }
        Some(world)
    }

    pub fn keep_promises(&mut self) {
        let mut candidates: Vec<_> = self.request.candidates.iter().collect();
        candidates.sort_by_key(|candidate| &candidate.id);
        let (mut later, mut units, mut seen) = (self.world.settled(), Vec::new(), Vec::new());
        for candidate in candidates {
            let unit = self.unit(candidate);
            if seen.contains(&candidate.id) || self.sent_back(candidate, true).is_empty() {
                continue;
            }
            seen.extend(unit.iter().map(|member| member.id.clone()));
            let mut used = Vec::new();
            while self.remaining(candidate) > 0 {
                let mut next = |member: &Candidate| {
                    let earlier = used.iter().filter(|id| **id == member.id).count();
                    used.push(member.id.clone());
                    let (node, devices) = self.sent_back(member, true).get(earlier)?.clone();
                    Some(Placed { request: member.clone(), node: Some(node), devices })
                };
                let Some(mut promised) =
                    unit.iter().map(|member| next(member)).collect::<Option<Vec<_>>>()
                else {
                    break;
                };
                let Some(world) = self.in_place(later.clone(), &promised) else { continue };
                let devices = &world.granted_devices[later.granted.len()..];
                promised
                    .iter_mut()
                    .zip(devices)
                    .for_each(|(placed, devices)| placed.devices.clone_from(devices));
                later = world;
                self.world.promised.extend(promised.clone());
                units.push((unit.clone(), promised));
            }
        }
        for (unit, promised) in units {
            self.world.promised.drain(..promised.len());
            match self.in_place(self.world.clone(), &promised).or_else(|| self.place(&unit)) {
                Some(world) => self.world = world,
                None => self.world.promised.extend(promised),
            }
        }
    }
}
