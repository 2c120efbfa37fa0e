//! Settings that few requests have.

use schedpolicy_api::*;

use super::{Generator, RESOURCES};

impl Generator {
    pub(super) fn add_rarities(&mut self, request: &mut EvaluateRequest) {
        if self.below(4) == 0 {
            self.add_rare_resources(request);
        }
        let cluster = request.cluster.as_mut().unwrap();
        for queue in &mut cluster.queues {
            queue.sized_for = self.sometimes(|g| g.resources(10, 50));
        }
        for container in &mut cluster.containers {
            container.open_ended = self.below(3) == 0;
            container.request.as_mut().unwrap().times_evicted = self.sometimes(|g| g.below(5));
        }
        for candidate in &mut request.candidates {
            candidate.never_preempts = self.sometimes(|g| g.below(3) == 0);
            candidate.times_evicted = self.sometimes(|g| g.below(5));
        }
    }

    /// With this many names, the engine keeps amounts as sparse lists.
    fn add_rare_resources(&mut self, request: &mut EvaluateRequest) {
        let cluster = request.cluster.as_mut().unwrap();
        let capacities = cluster.nodes.iter_mut().map(|node| &mut node.capacity);
        for capacity in
            capacities.chain(cluster.totals.iter_mut().map(|t| &mut t.capacity)).flatten()
        {
            capacity.extended.extend(self.rare_amounts(7, 8));
        }
        for queue in &mut cluster.queues {
            queue
                .guaranteed
                .iter_mut()
                .for_each(|all| all.extended.extend(self.rare_amounts(1, 8)));
            queue.maximum.iter_mut().for_each(|all| all.extended.extend(self.rare_amounts(1, 8)));
        }
        let running = cluster.containers.iter_mut().flat_map(|container| &mut container.request);
        for asked in request.candidates.iter_mut().chain(running).flat_map(|c| &mut c.resources) {
            asked.extended.extend(self.rare_amounts(1, 3));
        }
    }

    fn rare_amounts(&mut self, chance_in_eight: u32, most: u32) -> Vec<(String, i64)> {
        let amount = |name: &&str| {
            let is_present = self.below(8) < chance_in_eight;
            is_present.then(|| (name.to_string(), i64::from(1 + self.below(most))))
        };
        RESOURCES[4..].iter().filter_map(amount).collect()
    }
}
