//! Who reserves, and whether the place that the engine chose is one that the rules allow.

use schedpolicy_api::*;

use super::devices::size;
use super::placement::in_one_gang;
use super::{Placed, Round, World, amounts, get, sum};

impl<'a> Round<'a> {
    /// Each reservation that is sent back is good for one turn. A gang has only one.
    pub fn is_senior(&self, candidate: &Candidate) -> bool {
        let mut members = self
            .request
            .candidates
            .iter()
            .filter(|c| c.id == candidate.id || in_one_gang(c, candidate));
        let turns = self.turns.iter().filter(|id| **id == candidate.id).count();
        self.request.hold_the_line
            && members.any(|member| self.sent_back(member, false).len() > turns)
    }

    pub fn takes_a_turn_to_reserve(&self, candidate: &'a Candidate) -> bool {
        let reserved =
            self.world.reserved.iter().filter(|placed| placed.request.id == candidate.id);
        if !self.request.hold_the_line
            || self.could_not_reserve.contains(&candidate.id)
            || reserved.count() >= self.remaining(candidate) as usize
        {
            return false;
        }
        let unit = self.unit(candidate);
        let leaf = self.world.leaf_of(candidate);
        let shares_a_guarantee = self.guarantor(candidate).is_some_and(|queue| queue.name != leaf);
        (shares_a_guarantee || self.leaf_may_reserve(&unit)) && self.lacks_only_room(&unit)
    }

    fn leaf_may_reserve(&self, unit: &[&Candidate]) -> bool {
        let world = &self.world;
        let is_in_leaf = |placed: &Placed| world.leaf_of(&placed.request) == world.leaf_of(unit[0]);
        !world.reserved.iter().any(is_in_leaf) || self.is_within_beside_reservations(unit)
    }

    /// Its leaf, or else the nearest ancestor that states a guarantee.
    fn guarantor(&self, candidate: &Candidate) -> Option<&Queue> {
        let path = self.world.path(&self.world.leaf_of(candidate));
        path.into_iter().rfind(|queue| !self.world.guarantee(queue).is_empty())
    }

    fn is_within_beside_reservations(&self, unit: &[&Candidate]) -> bool {
        let Some(queue) = self.guarantor(unit[0]) else { return false };
        let reserved =
            self.reserved_within.iter().filter(|other| self.guarantor(other) == Some(queue));
        let used =
            sum(reserved.map(|c| amounts(&c.resources)).chain([self.world.used(&queue.name)]));
        let asked = sum(unit.iter().map(|member| amounts(&member.resources)));
        let mut guaranteed = self.world.guarantee(queue);
        guaranteed.retain(|resource, _| asked.contains_key(resource));
        !guaranteed.is_empty()
            && guaranteed
                .iter()
                .all(|((_, name), &most)| get(&used, name) + get(&asked, name) <= most)
    }

    fn lacks_only_room(&self, unit: &[&Candidate]) -> bool {
        let mut world = self.world.clone();
        let is_let_in = unit.iter().all(|&member| {
            let is_let_in = world.refusal_by_own_limits(member).is_none();
            world.granted.push((member.clone(), String::new()));
            is_let_in
        });
        let drained = Self { world: self.world.with_only_open_ended(), ..self.clone() };
        is_let_in
            && self.without_delays().place(unit).is_none()
            && drained.without_delays().place(unit).is_some()
    }

    /// The room that may still be reserved: what open-ended work and the earlier reservations leave.
    fn reservable(&self) -> Self {
        let world =
            World { reserved: self.world.reserved.clone(), ..self.world.with_only_open_ended() };
        Self { world, ..self.clone() }.without_delays()
    }

    /// Takes the unit's reservations from the front of those that are offered, and checks them.
    pub fn reserve(
        &mut self,
        candidate: &'a Candidate,
        offered: &mut Vec<&Reservation>,
    ) -> Result<(), String> {
        let unit = self.unit(candidate);
        let waits_for_a_maximum = !self.is_within_limits(&unit);
        let has_room = match waits_for_a_maximum {
            true => self.reservable().is_within_limits(&unit),
            false => self.reservable().place(&unit).is_some(),
        };
        if !has_room || !self.leaf_may_reserve(&unit) {
            self.could_not_reserve.extend(unit.iter().map(|member| member.id.clone()));
            return Ok(());
        }
        if self.is_within_beside_reservations(&unit) {
            self.reserved_within.extend(&unit);
        }

        // Members of several shapes may have to give way to each other.
        let has_one_shape = unit.iter().all(|member| member.id == candidate.id);
        let mut left = unit;
        while !left.is_empty() {
            let next =
                left.iter().position(|m| offered.first().is_some_and(|r| r.candidate_id == m.id));
            let member = left
                .remove(next.ok_or(format!("{} could reserve next, and does not", candidate.id))?);
            let Reservation { node, devices, .. } = offered.remove(0).clone();
            if !waits_for_a_maximum {
                self.check_place(member, &node, &devices)?;
            }
            if !waits_for_a_maximum && has_one_shape {
                self.check_least_is_missing(member, &node)?;
            }
            self.world.reserved.push(match waits_for_a_maximum {
                true => Placed { request: member.clone(), node: None, devices: vec![] },
                false => Placed { request: member.clone(), node: Some(node), devices },
            });
        }
        Ok(())
    }

    fn check_place(&self, member: &Candidate, name: &str, devices: &[u32]) -> Result<(), String> {
        let reservable = self.reservable();
        let world = &reservable.world;
        let has_room = |&device: &u32| {
            let node = world.with_claims(world.node(name).unwrap());
            let size = size(&node, &world.policy.device_resource).unwrap();
            node.device_allocated[device as usize] + world.device_amount(member).min(size) <= size
        };
        let is_allowed = reservable.nodes_for(member).iter().any(|node| node == name)
            && world.ways(member, name)[0].len() == devices.len()
            && devices.is_sorted_by(|a, b| a < b)
            && devices.iter().all(has_room);
        is_allowed.then_some(()).ok_or(format!("{} may not reserve {name} {devices:?}", member.id))
    }

    fn check_least_is_missing(&self, member: &Candidate, chosen: &str) -> Result<(), String> {
        let mut had: Vec<_> =
            self.sent_back(member, false).into_iter().map(|(node, _)| node).collect();
        for placed in self.world.reserved.iter().filter(|placed| placed.request.id == member.id) {
            if let Some(at) = had.iter().position(|node| Some(node) == placed.node.as_ref()) {
                had.remove(at);
            }
        }
        let merit =
            |node: &str| (self.gathered(member, node), had.iter().any(|other| other == node));
        let nodes = self.reservable().nodes_for(member);
        match nodes.iter().find(|node| merit(node) > merit(chosen)) {
            Some(better) => Err(format!(
                "{} reserves {chosen} {:?}, and not {better} {:?}",
                member.id,
                merit(chosen),
                merit(better)
            )),
            None => Ok(()),
        }
    }

    /// How much of the container the node has free, in 1,024ths.
    fn gathered(&self, member: &Candidate, name: &str) -> i128 {
        let world = &self.world;
        let Some(node) = world.node(name) else { return 0 };
        let part = |((_, resource), asked): ((u8, String), i128)| {
            let size = size(node, &resource).filter(|_| resource == world.policy.device_resource);
            let on_devices = size.map_or(i64::MAX, |size| {
                let free =
                    world.with_claims(node).device_allocated.into_iter().map(|held| size - held);
                let whole = free.clone().filter(|&free| free == size).sum();
                free.fold(whole, i64::max)
            });
            1024 * world.free(node, &resource).min(on_devices.into()).min(asked) / asked
        };
        let mut checked = amounts(&member.resources);
        checked.retain(|(_, name), _| world.checks_cpu || name != "cpu");
        checked.into_iter().map(part).min().unwrap_or(1024)
    }
}
