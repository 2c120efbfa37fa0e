use schedpolicy_api::*;

use super::devices::size;
use super::placement::{in_one_gang, may_be_on};
use super::{Placed, Round, World, amounts};

impl<'a> Round<'a> {
    /// The nodes and devices of a candidate's reservations that were sent back, sorted.
    fn sent_back(&self, candidate: &Candidate, promised: bool) -> Vec<(String, Vec<u32>)> {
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

    pub fn is_senior(&self, candidate: &Candidate) -> bool {
        let mut unit = self
            .request
            .candidates
            .iter()
            .filter(|c| c.id == candidate.id || in_one_gang(c, candidate));
        self.request.hold_the_line
            && !self.have_had_a_turn.contains(&candidate.id)
            && unit.any(|member| !self.sent_back(member, false).is_empty())
    }

    /// The world with the containers granted where they are promised, if they all fit there.
    pub fn in_place(&self, mut world: World, unit: &[Placed]) -> Option<World> {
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

    pub fn reserve(&mut self, candidate: &'a Candidate) {
        self.have_reserved.push(self.world.leaf_of(candidate));
        let unit = self.unit(candidate);
        if !self.is_within_limits(&unit) {
            let under_limits = |&member: &&Candidate| Placed {
                request: member.clone(),
                node: None,
                devices: vec![],
            };
            return self.world.reserved.extend(unit.iter().map(under_limits));
        }
        let (before, mut without_node) = (self.world.reserved.len(), Vec::new());
        for replicas in unit.chunk_by(|a, b| a.id == b.id) {
            let mut had = self.sent_back(replicas[0], false).into_iter().map(|(node, _)| node);
            for &member in replicas {
                match had.find(|node| self.could_take(member, node)) {
                    Some(node) => self.reserve_on(member, node),
                    None => without_node.push(member),
                }
            }
        }
        for member in without_node {
            let names = self
                .world
                .cluster
                .nodes
                .iter()
                .map(|node| node.name.clone())
                .chain([String::new()]);
            let best = names
                .filter(|node| self.could_take(member, node))
                .min_by_key(|node| (self.missing(member, node), node.clone()));
            let Some(node) = best else { return self.world.reserved.truncate(before) };
            self.reserve_on(member, node);
        }
    }

    fn only_reserved(&self) -> World {
        let (promised, reserved) = (self.world.promised.clone(), self.world.reserved.clone());
        World { reserved: [promised, reserved].concat(), ..self.world.emptied() }
    }

    fn could_take(&self, member: &Candidate, name: &str) -> bool {
        let world = self.only_reserved();
        let Some(node) = world.node(name) else {
            return world.cluster.nodes.is_empty()
                && world.lacking(member, |resource| world.left(resource)).is_none();
        };
        may_be_on(member, name)
            && super::schedulable(node)
            && world.refusal_by_node(member, node).is_none()
    }

    fn missing(&self, member: &Candidate, name: &str) -> i128 {
        let world = &self.world;
        let Some(node) = world.node(name) else { return 0 };
        let part = |((_, resource), asked): ((u8, String), i128)| {
            let size = size(node, &resource).filter(|_| resource == world.policy.device_resource);
            let on_devices = size.map_or(i64::MAX, |size| {
                let held = world.with_claims(node).device_allocated;
                let whole = size * held.iter().filter(|&&held| held == 0).count() as i64;
                held.iter().map(|held| size - held).fold(whole, i64::max)
            });
            ((asked - world.free(node, &resource).min(on_devices.into())).max(0) << 40) / asked
        };
        amounts(&member.resources)
            .into_iter()
            .filter(|((_, name), _)| world.checks_cpu || name != "cpu")
            .map(part)
            .max()
            .unwrap_or(0)
    }

    /// Of the devices that are not reserved full: the fullest that has room now, or else the emptiest.
    fn reserve_on(&mut self, member: &Candidate, name: String) {
        let (world, amount, mut devices) =
            (&self.world, self.world.device_amount(member), Vec::new());
        let node = world.node(&name).filter(|_| amount > 0);
        if let Some((node, size)) =
            node.and_then(|node| Some((node, size(node, &world.policy.device_resource)?)))
        {
            let only_reserved = self.only_reserved();
            let reserved =
                only_reserved.with_claims(only_reserved.node(&name).unwrap()).device_allocated;
            let (held, most) = (world.with_claims(node).device_allocated, size - amount.min(size));
            devices.extend((0..node.device_count).filter(|&at| reserved[at as usize] <= most));
            devices.sort_by_key(|&at| (held[at as usize] > most, (held[at as usize] - most).abs()));
            devices.truncate((amount / size).max(1) as usize);
            devices.sort_unstable();
        }
        self.world.reserved.push(Placed { request: member.clone(), node: Some(name), devices });
    }
}
