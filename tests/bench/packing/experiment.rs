//! Pods arrive on openb's GPU nodes, and one that finds no room is not tried again.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use schedpolicy_api::*;
use schedpolicy_engine::Engine;

use super::baselines::Baseline;
use super::books::{Free, Place};
use crate::openb::{Machine, Pod};
use crate::workloads::{node_name, resources};

const ARRIVALS_WITH_DEPARTURES: usize = 20_000;
const ARRIVALS_PER_ROUND: usize = 50;

pub struct Experiment<'a> {
    trace: &'a [Pod],
    random: StdRng,
    nodes: Vec<Free<'a>>,
    /// By node: how many pods have started or stopped there.
    changes: Vec<u32>,
    capacity: i64,
    /// The pods that have arrived and not left.
    offered: Vec<(&'a Pod, Option<Place>)>,
}

impl<'a> Experiment<'a> {
    pub fn new(machines: &'a [&'a Machine], trace: &'a [Pod], seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut nodes: Vec<_> = machines.iter().map(|machine| Free::empty(machine)).collect();
        nodes.shuffle(&mut random);
        let (capacity, changes) = (nodes.iter().map(Free::gpu).sum(), vec![0; nodes.len()]);
        Self { trace, random, nodes, changes, capacity, offered: Vec::new() }
    }

    /// The shuffled trace, cut or padded with random copies until it asks for this much of the GPUs.
    pub fn arrivals(&mut self, percent: i64) -> Vec<&'a Pod> {
        let mut pods: Vec<_> = self.trace.iter().collect();
        pods.shuffle(&mut self.random);
        let copies = std::iter::repeat_with(|| self.trace.choose(&mut self.random).unwrap());
        let mut asked = 0;
        let is_wanted = |pod: &&Pod| {
            asked += pod.gpu;
            asked * 100 <= self.capacity * percent
        };
        pods.into_iter().chain(copies).take_while(is_wanted).collect()
    }

    /// The percentage of the GPUs that is allocated at each whole percent of arrived load, to 130.
    pub fn without_departures(mut self, mut baseline: Option<Baseline>) -> Vec<f64> {
        let pods = self.arrivals(130);
        self.offer(&pods, &mut baseline);
        let (mut curve, mut arrived, mut allocated) = (Vec::new(), 0, 0);
        for (pod, place) in &self.offered {
            arrived += pod.gpu;
            allocated += pod.gpu * i64::from(place.is_some());
            let percent = 100.0 * allocated as f64 / self.capacity as f64;
            curve.resize(1 + (100 * arrived / self.capacity) as usize, percent);
        }
        curve.resize(131, 100.0 * allocated as f64 / self.capacity as f64);
        curve
    }

    /// Random pods leave so that the load stays at 100%. The mean allocation over the second half.
    pub fn with_departures(mut self, mut baseline: Option<Baseline>) -> f64 {
        let pods = self.arrivals(100);
        self.offer(&pods, &mut baseline);
        let (rounds, mut sum) = (ARRIVALS_WITH_DEPARTURES / ARRIVALS_PER_ROUND, 0);
        for round in 0..rounds {
            let pods: Vec<_> = (0..ARRIVALS_PER_ROUND)
                .map(|_| self.trace.choose(&mut self.random).unwrap())
                .collect();
            let offered = self.offered.iter().map(|(pod, _)| pod).chain(&pods);
            let mut load: i64 = offered.map(|pod| pod.gpu).sum();
            while load > self.capacity {
                let (pod, place) =
                    self.offered.swap_remove(self.random.random_range(0..self.offered.len()));
                load -= pod.gpu;
                if let Some((node, devices)) = place {
                    self.nodes[node].stop(pod, &devices);
                    self.changes[node] += 1;
                }
            }
            self.offer(&pods, &mut baseline);
            sum += i64::from(round >= rounds / 2)
                * (self.capacity - self.nodes.iter().map(Free::gpu).sum::<i64>());
        }
        100.0 * sum as f64 / (rounds / 2) as f64 / self.capacity as f64
    }

    /// With no baseline, the pods are one round of `Plan`.
    fn offer(&mut self, pods: &[&'a Pod], baseline: &mut Option<Baseline>) {
        let mut planned = vec![None; pods.len()];
        if baseline.is_none() {
            for grant in Engine::default().plan(&self.request(pods)).unwrap().grants {
                let node = grant.node.trim_start_matches("node-").parse().unwrap();
                planned[grant.candidate_id.parse::<usize>().unwrap()] = Some((node, grant.devices));
            }
        }
        for (&pod, planned) in pods.iter().zip(planned) {
            let place = baseline
                .as_mut()
                .map_or(planned, |rule| rule.choose(pod, &self.nodes, &self.changes));
            if let Some((node, devices)) = &place {
                self.nodes[*node].start(pod, devices);
                self.changes[*node] += 1;
            }
            self.offered.push((pod, place));
        }
    }

    pub fn request(&self, pods: &[&Pod]) -> PlanRequest {
        let node = |(index, Free { machine, .. }): (usize, &Free)| Node {
            name: node_name(index),
            capacity: resources([machine.memory, machine.cpu, 1000 * machine.gpus as i64]),
            device_count: machine.gpus as u32,
            labels: [("model".into(), machine.model.clone())].into(),
            ..Default::default()
        };
        let candidate = |(index, pod): (usize, &Pod)| {
            let models = LabelRequirement {
                key: "model".into(),
                values: pod.models.clone(),
                ..Default::default()
            };
            Candidate {
                id: format!("{index:06}"),
                resources: resources([pod.memory, pod.cpu, pod.gpu]),
                priority_rank: index as i32,
                node_requirements: Vec::from_iter((!pod.models.is_empty()).then_some(models)),
                ..Default::default()
            }
        };
        let container = |(index, (pod, place)): (usize, &(&Pod, Option<Place>))| {
            let (node, devices) = place.clone()?;
            Some(Container {
                request: Some(candidate((index, pod))),
                node: node_name(node),
                devices,
                ..Default::default()
            })
        };
        PlanRequest {
            cluster: Some(ClusterSnapshot {
                nodes: self.nodes.iter().enumerate().map(node).collect(),
                containers: self.offered.iter().enumerate().filter_map(container).collect(),
                ..Default::default()
            }),
            candidates: pods.iter().copied().enumerate().map(candidate).collect(),
            policy: Some(Policy { device_resource: "gpu".into(), ..Default::default() }),
            ..Default::default()
        }
    }
}
