//! A cluster file and a list of jobs, checked against each other.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail};
use schedpolicy_api as api;
use schedpolicy_engine::Engine;
use schedpolicy_import::jobs::{GPU, Job};

use super::sizing::scaled_queues;

pub struct Workload {
    /// With no candidates. What it holds stays for the whole replay.
    pub request: api::PlanRequest,
    /// In the order of submission. Each has its queue, and the cluster's name for GPUs.
    pub jobs: Vec<Job>,
    /// What the queues hold of that, by name.
    pub held_at_start: HashMap<String, api::Resources>,
    pub capacity: api::Resources,
    /// The resource that the `gpu` column stands for.
    pub gpu: String,
    queues: Vec<api::Queue>,
}

impl Workload {
    /// Also returns notes for the user.
    pub fn new(mut request: api::PlanRequest, engine: &Engine) -> Result<(Self, Vec<String>)> {
        let mut notes = Vec::new();
        let cluster = request.cluster.get_or_insert_default();
        if cluster.nodes.is_empty() && cluster.totals.is_none() {
            bail!("has no nodes and no totals");
        }
        cluster.now.get_or_insert_default();
        let mut answer = engine.plan(&request)?;
        if !request.candidates.is_empty() {
            notes.push("its candidates are left out: only the jobs are replayed".into());
        }
        notes.append(&mut answer.warnings);
        (request.candidates, request.reservations) = Default::default();
        let cluster = request.cluster.get_or_insert_default();
        cluster.containers.retain(|container| !container.terminating);
        for container in &mut cluster.containers {
            container.non_preemptible = true;
            container.open_ended = true;
        }
        let queues = scaled_queues(cluster);
        let holds_any = |node: &api::Node| {
            node.allocated.iter().flat_map(|all| all.amounts()).any(|(_, amount)| amount > 0)
        };
        if !cluster.containers.is_empty() || cluster.nodes.iter().any(holds_any) {
            notes.push("what runs in it has no end, so it stays for the whole replay".into());
        }

        let schedulable =
            cluster.nodes.iter().filter(|node| node.state <= api::NodeState::Schedulable as i32);
        let capacity: api::Resources = match &cluster.totals {
            Some(totals) => totals.capacity.clone().unwrap_or_default(),
            None => {
                schedulable.flat_map(|node| &node.capacity).flat_map(|all| all.amounts()).collect()
            }
        };
        let device = request
            .policy
            .iter()
            .map(|policy| &policy.device_resource)
            .filter(|name| !name.is_empty());
        let named: Vec<_> =
            capacity.extended.keys().filter(|name| name.ends_with("/gpu")).collect();
        let only = named.first().copied().filter(|_| named.len() == 1);
        let gpu = device
            .chain(only)
            .next()
            .filter(|_| capacity.amount(GPU) == 0)
            .map_or(GPU, |name| name)
            .to_owned();
        let holdings = engine.plan(&request)?.queues.into_iter();
        let held_at_start =
            holdings.map(|queue| (queue.queue, queue.allocated.unwrap_or_default())).collect();
        Ok((Self { request, jobs: Vec::new(), held_at_start, capacity, gpu, queues }, notes))
    }

    pub fn with_jobs(mut self, jobs: &[Job]) -> Result<Self> {
        let cluster = self.request.cluster.get_or_insert_default();
        let mut leaves: BTreeSet<_> =
            cluster.queues.iter().map(|queue| queue.name.as_str()).collect();
        cluster.queues.iter().for_each(|queue| _ = leaves.remove(queue.parent.as_str()));
        let mut queues_by_application: HashMap<_, _> =
            cluster.applications.iter().map(|a| (a.id.as_str(), a.queue.as_str())).collect();
        for job in jobs {
            let known = queues_by_application.get(job.application.as_str()).copied();
            let queue = known.filter(|_| job.queue.is_empty()).unwrap_or(&job.queue);
            let queue = if leaves.is_empty() { "" } else { queue };
            let at = || format!("row {}, column queue", job.row);
            if !leaves.is_empty() && !leaves.contains(queue) {
                let shown: Vec<_> = leaves.iter().take(10).copied().collect();
                bail!("{}: {queue:?} is not a leaf queue, such as {}", at(), shown.join(", "));
            } else if let Some(other) = known.filter(|&other| other != queue) {
                bail!("{}: application {:?} is already in queue {other:?}", at(), job.application);
            } else if !job.application.is_empty() {
                queues_by_application.insert(&job.application, queue);
            }
            let amounts = job.resources.amounts();
            let resources = amounts
                .map(|(name, amount)| (if name == GPU { &self.gpu } else { name }, amount))
                .collect();
            // With no queues in the cluster, the column still groups the figures.
            let queue = if leaves.is_empty() { &job.queue } else { queue }.to_owned();
            self.jobs.push(Job { queue, resources, ..job.clone() });
        }
        Ok(self)
    }

    /// With their guarantees and maxima at the cluster's size.
    pub fn queues(&self) -> &[api::Queue] {
        &self.queues
    }
}
