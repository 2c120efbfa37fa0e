//! BestFit and FGD as Weng et al. describe them, and the tightest fit.

use std::collections::{BTreeMap, HashMap};

use super::books::{Free, Place};
use crate::openb::Pod;

pub enum Rule {
    BestFit,
    /// With the commonest shapes and their frequencies.
    Fgd(Vec<(Pod, f64)>),
    /// The least free GPU, cpu and memory, on the tightest device.
    Tightest,
}

impl Rule {
    pub fn fgd(trace: &[Pod]) -> Self {
        let mut counts = BTreeMap::<_, usize>::new();
        trace
            .iter()
            .for_each(|pod| *counts.entry(Pod { memory: 0, ..pod.clone() }).or_default() += 1);
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let mut covered = 0;
        counts.retain(|&(_, count)| {
            (covered * 100 < trace.len() * 95).then(|| covered += count).is_some()
        });
        Self::Fgd(
            counts.into_iter().map(|(pod, count)| (pod, count as f64 / covered as f64)).collect(),
        )
    }

    /// Smaller is better.
    fn cost(&self, node: &Free, pod: &Pod) -> Option<([i64; 3], Vec<u32>)> {
        let mut devices: Vec<_> = node.devices_for(pod)?.collect();
        let count = (pod.gpu as usize).div_ceil(1000);
        let Self::Fgd(shapes) = self else {
            devices.sort_by_key(|&device| node.gpus[device as usize]);
            devices.truncate(count);
            let left =
                ((node.cpu - pod.cpu) as f64 / 128e3 + (node.gpu() - pod.gpu) as f64 / 8e3) / 2.0;
            let is_tightest = matches!(self, Self::Tightest);
            let cost = if is_tightest {
                [node.gpu(), node.cpu, node.memory]
            } else {
                [-((100.0 * (1.0 - left)) as i64), 0, 0]
            };
            return Some((cost, devices));
        };
        let before = fragmentation(node, shapes);
        let cost = |devices: &[u32]| {
            let mut after = node.clone();
            after.start(pod, devices);
            let score = 100.0 / (1.0 + ((fragmentation(&after, shapes) - before) / 1000.0).exp());
            ([-(score as i64), 0, 0], devices.to_vec())
        };
        if (1..1000).contains(&pod.gpu) {
            devices.chunks(1).map(cost).min()
        } else {
            Some(cost(&devices[..count]))
        }
    }
}

fn fragmentation(node: &Free, shapes: &[(Pod, f64)]) -> f64 {
    let wasted = |shape: &Pod| match node.devices_for(shape).filter(|_| shape.gpu > 0) {
        Some(usable) => node.gpu() - usable.map(|device| node.gpus[device as usize]).sum::<i64>(),
        None => node.gpu(),
    };
    shapes.iter().map(|(shape, frequency)| frequency * wasted(shape) as f64).sum()
}

/// By node: how often it had changed when the cost was worked out, and the cost.
type Costs = Vec<Option<(u32, Option<([i64; 3], Vec<u32>)>)>>;

pub struct Baseline {
    rule: Rule,
    costs: HashMap<Pod, Costs>,
}

impl Baseline {
    pub fn new(rule: Rule) -> Self {
        Self { rule, costs: HashMap::new() }
    }

    /// `changes` counts, by node, the pods that have started or stopped there.
    pub fn choose(&mut self, pod: &Pod, nodes: &[Free], changes: &[u32]) -> Option<Place> {
        let costs = self.costs.entry(pod.clone()).or_insert_with(|| vec![None; nodes.len()]);
        for ((known, node), &changes) in costs.iter_mut().zip(nodes).zip(changes) {
            if known.as_ref().is_none_or(|known| known.0 != changes) {
                *known = Some((changes, self.rule.cost(node, pod)));
            }
        }
        let fitting = costs
            .iter()
            .enumerate()
            .filter_map(|(node, known)| Some((node, known.as_ref()?.1.as_ref()?)));
        fitting
            .min_by_key(|(_, (cost, _))| cost)
            .map(|(node, (_, devices))| (node, devices.clone()))
    }
}
