//! A fleet of two GPU models that teams share, and the jobs that come to it.

use schedpolicy_api::*;

use super::Generator;

/// So a job can take half of one.
const DEVICE: u32 = 2;
const APPLICATIONS: u32 = 8;

fn resources(memory: u32, cpu: u32, gpu: u32) -> Option<Resources> {
    let amounts = [("memory", memory), ("cpu", cpu), ("gpu", gpu)];
    let present = amounts.into_iter().filter(|&(_, amount)| amount > 0);
    Some(present.map(|(name, amount)| (name, amount.into())).collect())
}

impl Generator {
    /// With nothing running, and nothing asked for.
    pub fn fleet(&mut self, node_count: u32) -> PlanRequest {
        let node = |index: u32| {
            let device_count = [2, 2, 4][self.below(3) as usize];
            Node {
                name: format!("n{index}"),
                capacity: resources(8 + 4 * self.below(2), 8, device_count * DEVICE),
                labels: [("model".into(), ["a100", "t4"][index as usize % 2].into())].into(),
                device_count,
                ..Default::default()
            }
        };
        let nodes: Vec<_> = (0..node_count).map(node).collect();
        let gpus = nodes.iter().map(|node| node.device_count * DEVICE).sum();
        let queues = self.teams(8 * node_count, gpus);
        let names = queues.iter().map(|queue| queue.name.as_str());
        let leaves: Vec<_> =
            names.filter(|&name| queues.iter().all(|q| q.parent != name)).collect();
        let application = |index: u32| Application {
            id: format!("a{index}"),
            queue: leaves[index as usize % leaves.len()].into(),
            ..Default::default()
        };
        PlanRequest {
            cluster: Some(ClusterSnapshot {
                applications: (0..APPLICATIONS).map(application).collect(),
                now: Some(Timestamp::default()),
                budgets: self.budgets(),
                nodes,
                queues,
                ..Default::default()
            }),
            policy: Some(Policy { device_resource: "gpu".into(), ..Default::default() }),
            placement: 1 + self.below(2) as i32,
            hold_the_line: self.below(3) == 0,
            ..Default::default()
        }
    }

    fn teams(&mut self, cpus: u32, gpus: u32) -> Vec<Queue> {
        let tree = [("qa", ""), ("qb", ""), ("qc", ""), ("qc1", "qc"), ("qc2", "qc")];
        let tree = &tree[..[2, 3, 5, 5][self.below(4) as usize]];
        let queue = |&(name, parent): &(&str, &str)| {
            let guaranteed_cpus = if self.below(3) == 0 { cpus * self.below(6) / 8 } else { 0 };
            let maximum = |g: &mut Self| i64::from(gpus * (3 + g.below(5)) / 8);
            Queue {
                name: name.into(),
                parent: parent.into(),
                guaranteed: resources(0, guaranteed_cpus, gpus * self.below(6) / 8),
                maximum: self.sometimes(|g| Some([("gpu", maximum(g))].into_iter().collect())),
                priority: self.sometimes(|g| g.below(2) as i32),
                weight: self.sometimes(|_| Some(2)),
                ..Default::default()
            }
        };
        tree.iter().map(queue).collect()
    }

    /// One container, some replicas, or a gang of one shape or of two.
    pub fn job(&mut self, name: &str) -> Vec<Candidate> {
        let common = Candidate {
            application: format!("a{}", self.below(APPLICATIONS)),
            priority: Some((self.below(2) * self.below(3)) as i32),
            never_preempts: self.below(20) == 0,
            times_evicted: self.sometimes(|g| g.below(4)),
            ..Default::default()
        };
        let in_gang = Candidate { gang: format!("gang-{name}"), ..common.clone() };
        let count = Some(2 + self.below(2));
        match self.below(8) {
            0 => vec![Candidate { count, ..self.shape(name, &common) }],
            1 => vec![Candidate { count, ..self.shape(name, &in_gang) }],
            2 => {
                let launcher = self.shape(&format!("{name}-launcher"), &in_gang);
                vec![
                    launcher,
                    Candidate { count: Some(1 + self.below(2)), ..self.shape(name, &in_gang) },
                ]
            }
            _ => vec![self.shape(name, &common)],
        }
    }

    fn shape(&mut self, id: &str, common: &Candidate) -> Candidate {
        let gpu = [0, 1, 2, 2, 2, 4, 4, 8][self.below(8) as usize];
        let model = LabelRequirement {
            key: "model".into(),
            values: vec![self.pick(&["a100", "t4"])],
            ..Default::default()
        };
        Candidate {
            id: id.into(),
            resources: resources(1 + self.below(4), 1 + self.below(4), gpu),
            node_requirements: Vec::from_iter((self.below(3) == 0).then_some(model)),
            ..common.clone()
        }
    }
}
