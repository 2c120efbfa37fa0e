//! The simulation's own record of what nodes, devices and queues hold. It shares nothing with the
//! engine, so a grant that cannot run is caught.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use schedpolicy_api::{self as api, CPU, Resources};
use schedpolicy_import::jobs::Job;

use super::Workload;

struct NodeBook<'a> {
    /// None for the pool of a cluster with no nodes.
    node: Option<&'a api::Node>,
    free: Resources,
    device_size: i64,
    free_by_device: Vec<i64>,
}

pub struct Books<'a> {
    workload: &'a Workload,
    device: &'a str,
    nodes: HashMap<&'a str, NodeBook<'a>>,
    /// By position in the file: what each holds, and its parent.
    queues: Vec<(Resources, Option<usize>)>,
    /// By job.
    leaves: Vec<Option<usize>>,
}

impl<'a> Books<'a> {
    /// Names the devices of listed containers that have none, so that the engine need not guess them.
    pub fn new(workload: &'a Workload, running: &mut [api::Container]) -> Self {
        let (request, queues) = (&workload.request, workload.queues());
        let device = request.policy.as_ref().map_or("", |policy| &policy.device_resource);
        let book = |node: &'a api::Node| {
            let mut free = node.capacity.clone().unwrap_or_default();
            let device_size =
                free.amount(device).checked_div(node.device_count.into()).unwrap_or(0);
            free.combine(node.allocated.iter().flat_map(Resources::amounts), i64::saturating_sub);
            let held = (0..node.device_count as usize)
                .map(|at| node.device_allocated.get(at).unwrap_or(&0));
            let free_by_device = held.map(|held| device_size - held).collect();
            (node.name.as_str(), NodeBook { node: Some(node), free, device_size, free_by_device })
        };
        let mut nodes: HashMap<_, _> =
            request.cluster.iter().flat_map(|cluster| &cluster.nodes).map(book).collect();
        if nodes.is_empty() {
            let mut free = workload.capacity.clone();
            let applications = request.cluster.iter().flat_map(|cluster| &cluster.applications);
            let held = applications
                .map(|a| &a.allocated)
                .chain(queues.iter().map(|queue| &queue.other_allocated));
            free.combine(held.flatten().flat_map(Resources::amounts), i64::saturating_sub);
            nodes.insert(
                "",
                NodeBook { node: None, free, device_size: 0, free_by_device: Vec::new() },
            );
        }
        let asked = |container: &api::Container| {
            container.request.iter().flat_map(|r| r.resources.clone()).next().unwrap_or_default()
        };
        running.sort_by_cached_key(|container| {
            (container.devices.is_empty(), Reverse(asked(container).amount(device)))
        });
        for container in running {
            let name = if nodes.contains_key("") { "" } else { container.node.as_str() };
            let (Some(book), asked) = (nodes.get_mut(name), asked(container)) else { continue };
            if container.devices.is_empty() {
                container.devices = book.some_devices(asked.amount(device));
            }
            book.change(&asked, &container.devices, device, -1);
        }

        let positions: HashMap<_, _> =
            queues.iter().map(|queue| queue.name.as_str()).zip(0..).collect();
        let account = |queue: &api::Queue| {
            let held = workload.held_at_start.get(&queue.name).cloned().unwrap_or_default();
            (held, positions.get(queue.parent.as_str()).copied())
        };
        let leaves =
            workload.jobs.iter().map(|job| positions.get(job.queue.as_str()).copied()).collect();
        Self { workload, device, nodes, queues: queues.iter().map(account).collect(), leaves }
    }

    /// A job's queue and its ancestors, as positions in the file.
    pub fn path(&self, job: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.leaves[job], |&queue| self.queues[queue].1)
    }

    /// Fails if the container cannot run there.
    pub fn start(&mut self, id: usize, grant: &api::Grant) -> Result<()> {
        let Job { resources: asked, requirements, .. } = &self.workload.jobs[id];
        let book = self.nodes.get(grant.node.as_str()).context("there is no such node")?;
        if let Some(node) = book.node {
            ensure!(
                node.state <= api::NodeState::Schedulable as i32,
                "the node is not schedulable"
            );
            ensure!(node.taints.is_empty(), "the node is tainted");
            for requirement in requirements {
                let label = node.labels.get(&requirement.key).map(String::as_str);
                ensure!(
                    requirement.operator().holds(label, &requirement.values),
                    "the node's {} is wrong",
                    requirement.key
                );
            }
        }
        let each = asked.amount(self.device).min(book.device_size);
        let has_room =
            |&at: &u32| book.free_by_device.get(at as usize).is_some_and(|&free| free >= each);
        let usable = grant.devices.iter().filter(|at| has_room(at)).count() as i64;
        ensure!(
            book.device_size == 0
                || (usable * each == asked.amount(self.device)
                    && grant.devices.is_sorted_by(|a, b| a < b)),
            "the devices {:?} cannot hold it",
            grant.devices
        );
        let checks_cpu = self.workload.request.calculator() != api::Calculator::Default;
        for (name, amount) in
            asked.amounts().filter(|&(name, amount)| amount > 0 && (checks_cpu || name != CPU))
        {
            ensure!(amount <= book.free.amount(name), "the node has too little {name}");
            for at in self.path(id) {
                let queue = &self.workload.queues()[at];
                let most = queue.maximum.as_ref().and_then(|maximum| maximum.amount(name));
                let room = most.map_or(i64::MAX, |most| most - self.queues[at].0.amount(name));
                ensure!(amount <= room, "queue {} would be over its maximum of {name}", queue.name);
            }
        }
        self.change(id, grant, 1);
        Ok(())
    }

    pub fn stop(&mut self, id: usize, grant: &api::Grant) {
        self.change(id, grant, -1);
    }

    fn change(&mut self, id: usize, grant: &api::Grant, sign: i64) {
        let asked = &self.workload.jobs[id].resources;
        if let Some(book) = self.nodes.get_mut(grant.node.as_str()) {
            book.change(asked, &grant.devices, self.device, -sign);
        }
        for at in self.path(id).collect::<Vec<_>>() {
            self.queues[at]
                .0
                .combine(asked.amounts(), |held, amount| held.saturating_add(sign * amount));
        }
    }

    /// Whether the job asks for a guaranteed resource, and the queue would stay within all of those.
    pub fn is_within_guarantee(&self, id: usize, queue: usize) -> bool {
        let job = &self.workload.jobs[id];
        let whole = |name| job.resources.amount(name).saturating_mul(job.gang_size.into());
        let mut unused = self.unused_guarantees(id, queue).peekable();
        unused.peek().is_some() && unused.all(|(name, unused)| whole(name) <= unused)
    }

    /// Whether the queue holds less than it is guaranteed of something that the job asks for.
    pub fn is_below_guarantee(&self, id: usize, queue: usize) -> bool {
        self.unused_guarantees(id, queue).any(|(_, unused)| unused > 0)
    }

    /// Of the resources that the job asks for.
    fn unused_guarantees(&self, id: usize, queue: usize) -> impl Iterator<Item = (&str, i64)> {
        let asked = &self.workload.jobs[id].resources;
        let guaranteed = &self.workload.queues()[queue].guaranteed;
        let amounts = guaranteed.iter().flat_map(Resources::amounts);
        amounts
            .filter(|&(name, amount)| amount > 0 && asked.amount(name) > 0)
            .map(move |(name, amount)| (name, amount - self.queues[queue].0.amount(name)))
    }
}

impl NodeBook<'_> {
    /// The fullest with room, then the emptiest without.
    fn some_devices(&self, amount: i64) -> Vec<u32> {
        let mut devices: Vec<_> = (0..).zip(&self.free_by_device).collect();
        let each = amount.min(self.device_size);
        devices.sort_by_key(|&(_, &free)| if free >= each { Ok(free) } else { Err(Reverse(free)) });
        devices
            .into_iter()
            .map(|(at, _)| at)
            .take(amount.checked_div(each).unwrap_or(0) as usize)
            .collect()
    }

    fn change(&mut self, asked: &Resources, devices: &[u32], device: &str, sign: i64) {
        self.free.combine(asked.amounts(), |free, amount| free.saturating_add(sign * amount));
        for &at in devices {
            self.free_by_device[at as usize] += sign * asked.amount(device).min(self.device_size);
        }
    }
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_that_cannot_run_is_refused() {
        let cluster = "{policy: {deviceResource: gpu}, cluster: {queues: [{name: q, maximum: {memory: 5}}], nodes: [
            {name: a, capacity: {memory: 9, cpu: 1, gpu: 20}, deviceCount: 2, labels: {zone: x}},
            {name: b, capacity: {memory: 9, cpu: 9, gpu: 20}, deviceCount: 2, labels: {zone: x}}, {name: c}]}}";
        let jobs = "queue,submitted,duration,memory,cpu,gpu,requires\nq,0,1,2,1,6,zone=x";
        let request = schedpolicy_import::read_request(cluster.as_bytes()).unwrap();
        let (jobs, _) = schedpolicy_import::jobs::read(jobs.as_bytes()).unwrap();
        let workload =
            Workload::new(request, &Default::default()).unwrap().0.with_jobs(&jobs).unwrap();
        let mut books = Books::new(&workload, &mut []);
        for (node, devices, error) in [
            ("a", vec![0], ""),
            ("a", vec![0], "the devices [0] cannot hold it"),
            ("a", vec![1], "the node has too little cpu"),
            ("b", vec![], "the devices [] cannot hold it"),
            ("c", vec![], "the node's zone is wrong"),
            ("b", vec![0], ""),
            ("b", vec![1], "queue q would be over its maximum of memory"),
        ] {
            let outcome =
                books.start(0, &api::Grant { node: node.into(), devices, ..Default::default() });
            assert_eq!(outcome.err().map(|error| error.to_string()).unwrap_or_default(), error);
        }
    }
}
