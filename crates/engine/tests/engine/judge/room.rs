//! What fits on nodes, on devices and under limits.

use schedpolicy_api::*;

use super::amounts::{CPU, GPU};
use super::{Amounts, Judge, Member, Work};
use crate::generate::RESOURCES;

/// What is free on one node. It is negative where the node is overfull.
#[derive(Clone)]
pub struct Space {
    free: Amounts,
    device_size: i64,
    free_on_devices: Vec<i64>,
}

impl Space {
    pub fn of(node: &Node) -> Self {
        let capacity = Amounts::of(&node.capacity);
        let device_size = capacity[GPU].checked_div(node.device_count.into()).unwrap_or(0);
        let free = |device| device_size - node.device_allocated.get(device).unwrap_or(&0);
        Self {
            free: capacity - Amounts::of(&node.allocated),
            device_size,
            free_on_devices: (0..node.device_count as usize).map(free).collect(),
        }
    }

    pub fn pool(free: Amounts) -> Self {
        Self { free, device_size: 0, free_on_devices: Vec::new() }
    }

    /// What is free in both.
    pub fn least(mut self, other: &Self) -> Self {
        self.free = self.free.least(other.free);
        for (own, other) in self.free_on_devices.iter_mut().zip(&other.free_on_devices) {
            *own = *other.min(own);
        }
        self
    }

    fn take(&mut self, member: &Member) {
        self.free = self.free - member.work.asks;
        for &device in &member.devices {
            self.free_on_devices[device as usize] -= member.work.asks[GPU].min(self.device_size);
        }
    }

    /// None if the amount is neither part of one device nor whole devices.
    fn devices_needed(&self, amount: i64) -> Option<usize> {
        match self.device_size {
            size if size == 0 || amount == 0 => Some(0),
            size if amount < size => Some(1),
            size => (amount % size == 0).then_some((amount / size) as usize),
        }
    }

    fn devices_with_room(&self, amount: i64) -> Vec<u32> {
        let has_room =
            |&at: &u32| self.free_on_devices[at as usize] >= amount.min(self.device_size);
        (0..self.free_on_devices.len() as u32).filter(has_room).collect()
    }

    /// Every choice of devices, but only one among devices that are equally full.
    fn choices(&self, amount: i64) -> Vec<Vec<u32>> {
        let mut devices = self.devices_with_room(amount);
        match self.devices_needed(amount) {
            Some(1) => {
                devices.sort_by_key(|&at| self.free_on_devices[at as usize]);
                devices.dedup_by_key(|at| self.free_on_devices[*at as usize]);
                devices.into_iter().map(|device| vec![device]).collect()
            }
            Some(count) if count <= devices.len() => vec![devices[..count].to_vec()],
            _ => Vec::new(),
        }
    }

    fn devices_admit(&self, member: &Member) -> bool {
        let amount = member.work.asks[GPU];
        let with_room = self.devices_with_room(amount);
        let usable = with_room.iter().filter(|device| member.devices.contains(device)).count();
        usable == member.devices.len() && self.devices_needed(amount) == Some(usable)
    }
}

impl Judge {
    pub fn spaces_beside(&self, held: &[&Member]) -> Vec<Space> {
        let mut spaces = self.spaces.clone();
        for member in held {
            member.node.into_iter().for_each(|node| spaces[node].take(member));
        }
        spaces
    }

    fn checked(&self, work: &Work) -> impl Iterator<Item = usize> {
        work.asks.resources().filter(|&resource| self.world.checks_cpu || resource != CPU)
    }

    /// The resources in which the containers, where they are, pass a node, a device or a limit.
    pub fn lacking(&self, held: &[&Member], new: &[&Member]) -> Vec<usize> {
        let mut lacking = self.over_limits(held, new);
        let mut spaces = self.spaces_beside(held);
        for member in new {
            let space = &mut spaces[member.node.unwrap()];
            let work = &member.work;
            lacking.extend(self.checked(work).filter(|&at| work.asks[at] > space.free[at]));
            lacking.extend((!space.devices_admit(member)).then_some(GPU));
            space.take(member);
        }
        lacking
    }

    /// On the same nodes, and on devices that have room already where there are any.
    pub fn on_free_devices(&self, held: &[&Member], new: &[Member]) -> Vec<Member> {
        let mut spaces = self.spaces_beside(held);
        let on_free = |member: &Member| {
            let space = &mut spaces[member.node.unwrap()];
            let free = space.choices(member.work.asks[GPU]).into_iter().next();
            let member = member.at(member.node, free.as_ref().unwrap_or(&member.devices));
            space.take(&member);
            member
        };
        new.iter().map(on_free).collect()
    }

    pub fn fit_where_they_are(&self, held: &[&Member], new: &[&Member]) -> bool {
        let is_open = |m: &&Member| m.node.is_some_and(|node| m.work.open_nodes.contains(&node));
        // A queue's first master may pass its limit, and any of them may have been first.
        let fits_if_first = |master: usize| {
            let mut new = new.to_vec();
            new[..=master].rotate_right(1);
            self.lacking(held, &new).is_empty()
        };
        let mut masters = (0..new.len()).filter(|&at| new[at].work.request.application_master);
        new.iter().all(is_open)
            && (self.lacking(held, new).is_empty() || masters.any(fits_if_first))
    }

    /// The resources in which the new containers pass a maximum, a user limit or a master limit.
    pub fn over_limits(&self, held: &[&Member], new: &[&Member]) -> Vec<usize> {
        let mut over = Vec::new();
        for (at, member) in new.iter().enumerate() {
            let others = || held.iter().chain(&new[..at]).map(|other| &*other.work);
            let work = &*member.work;
            let mut check = |caps: &ResourceCaps, used: Amounts| {
                let passes = |&resource: &usize| {
                    let cap = caps.amount(RESOURCES[resource]);
                    cap.is_some_and(|cap| used[resource] + work.asks[resource] > cap)
                };
                over.extend(self.checked(work).filter(passes));
            };
            for &queue in &work.path {
                let Some(maximum) = &self.queue(queue).maximum else { continue };
                let below = others().filter(|other| other.path.contains(&queue));
                check(maximum, self.unlisted[queue] + below.map(|other| other.asks).sum());
            }
            let Some(&leaf) = work.path.last() else { continue };
            let leaf = self.queue(leaf);
            let in_leaf = || others().filter(|other| other.path == work.path);
            let applications = || self.sent.applications.iter().filter(|a| a.queue == leaf.name);

            if let Some(limit) = user_limit(leaf, &work.user) {
                let listed =
                    in_leaf().filter(|other| other.user == work.user).map(|other| other.asks);
                let unlisted = applications().filter(|a| a.user == work.user);
                check(limit, listed.chain(unlisted.map(|a| Amounts::of(&a.allocated))).sum());
            }
            if work.request.application_master {
                let masters = || in_leaf().filter(|other| other.request.application_master);
                let unlisted = applications().map(|a| Amounts::of(&a.master_allocated));
                let used = Amounts::of(&leaf.other_master_allocated)
                    + unlisted.chain(masters().map(|master| master.asks)).sum();
                if !used.is_empty() || masters().any(|master| master.listed.is_none()) {
                    check(&self.master_limit(work, leaf), used);
                }
            }
        }
        over
    }

    fn master_limit(&self, work: &Work, leaf: &Queue) -> ResourceCaps {
        let Some(percent) = leaf.master_limit_percent else {
            return leaf.master_maximum.clone().unwrap_or_default();
        };
        let limit = |(resource, name)| {
            let maxima =
                work.path.iter().filter_map(|&at| self.queue(at).maximum.as_ref()?.amount(name));
            (name, maxima.fold(self.capacity[resource], i64::min) * i64::from(percent) / 100)
        };
        RESOURCES.into_iter().enumerate().map(limit).collect()
    }

    /// Whether `accept` takes any placement of the new containers beside those that are held.
    pub fn any_placement(
        &self,
        held: &[&Member],
        new: &[&Member],
        accept: &mut dyn FnMut(&[Member]) -> bool,
    ) -> bool {
        self.over_limits(held, new).is_empty()
            && self.any_placement_in(&mut self.spaces_beside(held), new, accept)
    }

    pub fn fit_somewhere(&self, held: &[&Member], new: &[&Member]) -> bool {
        self.any_placement(held, new, &mut |_| true)
    }

    pub fn any_placement_in(
        &self,
        spaces: &mut [Space],
        new: &[&Member],
        accept: &mut dyn FnMut(&[Member]) -> bool,
    ) -> bool {
        let fits_alone = |member| self.place(spaces, &[member], &mut Vec::new(), &mut |_| true);
        new.iter().copied().all(fits_alone) && self.place(spaces, new, &mut Vec::new(), accept)
    }

    fn place(
        &self,
        spaces: &mut [Space],
        left: &[&Member],
        placed: &mut Vec<Member>,
        accept: &mut dyn FnMut(&[Member]) -> bool,
    ) -> bool {
        let Some((next, rest)) = left.split_first() else { return accept(placed) };
        let work = &next.work;
        // Replicas are interchangeable, so they take their nodes in order.
        let replica = placed.last().filter(|last| last.is(next));
        let first_node = replica.and_then(|replica| replica.node).unwrap_or(0);
        for &node in work.open_nodes.iter().filter(|&&node| node >= first_node) {
            if self.checked(work).any(|resource| work.asks[resource] > spaces[node].free[resource])
            {
                continue;
            }
            for devices in spaces[node].choices(work.asks[GPU]) {
                let member = next.at(Some(node), &devices);
                let before = spaces[node].clone();
                spaces[node].take(&member);
                placed.push(member);
                let is_accepted = self.place(spaces, rest, placed, accept);
                placed.pop();
                spaces[node] = before;
                if is_accepted {
                    return true;
                }
            }
        }
        false
    }
}

fn user_limit<'a>(leaf: &'a Queue, user: &str) -> Option<&'a ResourceCaps> {
    let entry = |user: &str| leaf.user_limits.iter().find(|limit| limit.user == user);
    entry(user).or(entry("")).filter(|_| !user.is_empty())?.maximum.as_ref()
}
