use std::cmp::Reverse;
use std::collections::BTreeMap;

use num_traits::ToPrimitive;
use schedpolicy_api::*;

use super::{Amounts, Round, World, amounts, get, rational, schedulable, sum};

/// Adds each listed container to the sums, but a terminating one only to its node's. Gives each its devices.
pub fn fold_containers(cluster: &mut ClusterSnapshot, device: &str) {
    let amount =
        |c: &Container| get(&amounts(&c.request.as_ref().unwrap().resources), device) as i64;
    let mut containers = std::mem::take(&mut cluster.containers);
    containers.sort_by_key(|c| {
        (c.devices.is_empty(), c.terminating, Reverse(amount(c)), c.request.clone().unwrap().id)
    });
    cluster
        .nodes
        .iter_mut()
        .for_each(|node| node.device_allocated.resize(node.device_count as usize, 0));
    for container in &mut containers {
        let request = container.request.clone().unwrap();
        let held = request.resources.unwrap_or_default();
        let add = |sum: &mut Option<Resources>| {
            sum.get_or_insert_default().combine(held.amounts(), |a, b| a + b)
        };
        if cluster.applications.iter().all(|a| a.id != request.application) {
            cluster.applications.push(Application::default());
        }
        let application =
            cluster.applications.iter_mut().find(|a| a.id == request.application).unwrap();
        if !container.terminating {
            add(&mut application.allocated);
        }
        if request.application_master && !container.terminating {
            add(&mut application.master_allocated);
        }
        let Some(node) = cluster.nodes.iter_mut().find(|node| node.name == container.node) else {
            continue;
        };
        add(&mut node.allocated);
        let mut devices = container.devices.clone();
        if let Some(size) = size(node, device).filter(|_| devices.is_empty()) {
            let mut emptiest: Vec<u32> = (0..node.device_count).collect();
            emptiest.sort_by_key(|&at| node.device_allocated[at as usize]);
            emptiest.truncate(((amount(container) + size - 1) / size) as usize);
            devices = ways(node, device, amount(container)).into_iter().next().unwrap_or(emptiest);
        }
        take(node, &devices, amount(container));
        container.devices = devices;
    }
    cluster.containers = containers;
}

pub fn size(node: &Node, device: &str) -> Option<i64> {
    (get(&amounts(&node.capacity), device) as i64).checked_div(node.device_count.into())
}

pub fn take(node: &mut Node, devices: &[u32], amount: i64) {
    devices
        .iter()
        .for_each(|&at| node.device_allocated[at as usize] += amount / devices.len() as i64);
}

/// The sets of devices that could take an amount, the tightest first.
fn ways(node: &Node, device: &str, amount: i64) -> Vec<Vec<u32>> {
    let Some(size) = size(node, device).filter(|_| amount > 0) else { return vec![vec![]] };
    let held = |at: &u32| node.device_allocated[*at as usize];
    let mut with_room: Vec<_> =
        (0..node.device_count).filter(|at| held(at) + amount.min(size) <= size).collect();
    with_room.sort_by_key(|at| Reverse(held(at)));
    match with_room.get(..(amount / size) as usize) {
        _ if amount < size => with_room.into_iter().map(|at| vec![at]).collect(),
        Some(whole) if amount % size == 0 => vec![whole.to_vec()],
        _ => vec![],
    }
}

impl World {
    pub fn device_amount(&self, candidate: &Candidate) -> i64 {
        get(&amounts(&candidate.resources), &self.policy.device_resource) as i64
    }

    pub fn ways(&self, candidate: &Candidate, node: &str) -> Vec<Vec<u32>> {
        let (device, amount) = (&self.policy.device_resource, self.device_amount(candidate));
        self.node(node).map_or(vec![vec![]], |node| ways(&self.with_claims(node), device, amount))
    }

    /// What the node lacks for it: a resource, or else room on its devices.
    pub fn node_lacks(&self, candidate: &Candidate, node: &Node) -> Option<String> {
        let (device, amount) = (&self.policy.device_resource, self.device_amount(candidate));
        self.lacking(candidate, |resource| self.free(node, resource)).or_else(|| {
            let words = match size(node, device)
                .filter(|_| ways(&self.with_claims(node), device, amount).is_empty())?
            {
                size if amount < size => "on any single device",
                size if amount % size == 0 => "in wholly free devices",
                _ => "in this amount, which is neither part of one device nor whole devices",
            };
            Some(format!("{device} {words}"))
        })
    }

    pub fn takes_part_of_a_device(&self, candidate: &Candidate, node: &str) -> bool {
        let size = self.node(node).and_then(|node| size(node, &self.policy.device_resource));
        size.is_some_and(|size| self.device_amount(candidate) < size)
    }

    pub fn grant(&mut self, candidate: &Candidate, node: &str, devices: &[u32]) {
        let amount = self.device_amount(candidate);
        self.cluster
            .nodes
            .iter_mut()
            .filter(|n| n.name == node)
            .for_each(|node| take(node, devices, amount));
        self.granted.push((candidate.clone(), node.into()));
        self.granted_devices.push(devices.to_vec());
    }
}

/// Each shape's example, the nodes that its labels and taints allow, and its weight; and the sum of all.
pub type Mix = (Vec<(Candidate, Vec<String>, i128)>, Amounts);

pub fn mix(request: &PlanRequest, world: &World) -> Option<Mix> {
    let running = world.cluster.containers.iter().flat_map(|c| &c.request);
    let all: Vec<_> =
        request.candidates.iter().chain(running).filter(|c| world.device_amount(c) > 0).collect();
    let all: Vec<_> =
        all.into_iter().flat_map(|c| vec![c; c.count.unwrap_or(1) as usize]).collect();
    let mut shapes = BTreeMap::<_, (&Candidate, i128)>::new();
    for &candidate in &all {
        let closing = [Reason::NodeExcluded, Reason::LabelMismatch, Reason::UntoleratedTaint];
        let allows = |node: &&Node| {
            schedulable(node)
                && world
                    .constraints_broken(candidate, node)
                    .iter()
                    .all(|no| !closing.contains(&no.0))
        };
        let nodes: Vec<_> =
            world.cluster.nodes.iter().filter(allows).map(|node| node.name.clone()).collect();
        shapes.entry((amounts(&candidate.resources), nodes)).or_insert((candidate, 0)).1 += 1;
    }
    let emptied = world.emptied();
    let weigh = |((_, nodes), (example, count)): ((Amounts, Vec<String>), (&Candidate, i128))| {
        let holding = emptied.cluster.nodes.iter().filter(|node| {
            nodes.contains(&node.name) && emptied.node_lacks(example, node).is_none()
        });
        let devices: i128 = holding.map(|node| i128::from(node.device_count)).sum();
        Some((example.clone(), nodes, (count << 32).checked_div(devices)?))
    };
    let applies = all.len() >= 32 && request.placement() != Placement::Spread;
    applies.then(|| {
        (
            shapes.into_iter().filter_map(weigh).collect(),
            sum(all.iter().map(|c| amounts(&c.resources))),
        )
    })
}

impl Round<'_> {
    fn value(&self, world: &World, node: &str) -> i128 {
        let (Some((shapes, total)), Some(node)) = (&*self.mix, world.node(node)) else { return 0 };
        let device = &world.policy.device_resource;
        let Some(size) = size(node, device) else { return 0 };
        let feeding = ["memory", "cpu"]
            .into_iter()
            .filter(|&name| get(total, name) > 0 && (world.checks_cpu || name != "cpu"));
        let fed = feeding.map(|name| {
            let supplied = rational(world.free(node, name)) * rational(get(total, device))
                / rational(get(total, name));
            (supplied / rational(size.into()) * rational(1 << 16)).to_integer().to_i128().unwrap()
        });
        let fed = fed.min().unwrap_or(i128::MAX);
        let worth = |(shape, nodes, weight): &(Candidate, Vec<String>, i128)| {
            let fits = nodes.contains(&node.name) && world.node_lacks(shape, node).is_none();
            let free = world.with_claims(node).device_allocated.into_iter().map(|held| size - held);
            let reachable =
                free.filter(|&free| fits && free >= world.device_amount(shape).min(size));
            let reach: i128 =
                reachable.map(|free| (i128::from(free) << 16) / i128::from(size)).sum();
            let step = i128::from(world.device_amount(shape) / size) << 16;
            let reach = if step > 0 { reach / step * step } else { reach };
            weight * (7 * reach + reach.min(fed))
        };
        shapes.iter().map(worth).sum()
    }

    /// The least value that the node would lose to one container, and the devices for that.
    pub fn least_loss(&self, candidate: &Candidate, node: &str) -> Option<(i128, Vec<u32>)> {
        let loss = |devices: Vec<u32>| {
            let after = self.mix.as_ref().as_ref().map(|_| {
                let mut after = self.world.clone();
                after.grant(candidate, node, &devices);
                self.value(&after, node)
            });
            (self.value(&self.world, node) - after.unwrap_or(0), devices)
        };
        self.world.ways(candidate, node).into_iter().map(loss).min_by_key(|(loss, _)| *loss)
    }
}
