//! Queue settings that are valid but almost surely not meant. A path names its queue instead of
//! numbering it, so that shuffling the request changes no warning.

use crate::call::Call;
use crate::error::{Result, quoted};
use crate::resources::{CPU, Caps, MEMORY, ResourceId, Resources};
use crate::snapshot::{QueueId, ROOT, Snapshot};

/// Sorted.
pub fn warnings(snapshot: &Snapshot, call: &Call) -> Result<Vec<String>> {
    if !snapshot.has_queues() {
        return Ok(Vec::new());
    }
    let is_known = known_resources(snapshot);
    let mut review = Review { snapshot, call, is_known, warnings: Vec::new() };
    // By queue: its children's guarantees, with those that they pass on.
    let mut guaranteed_below = vec![Resources::default(); snapshot.queues.len()];
    for (id, queue) in snapshot.queues.iter().enumerate().rev() {
        let below = guaranteed_below[id].clone();
        review.check_resources_are_known(id)?;
        review.check_guarantee_fits_maximum(id)?;
        review.check_guarantees_below_fit(id, &below)?;
        let passed_on = if queue.guaranteed.is_zero() { &below } else { &queue.guaranteed };
        guaranteed_below[queue.parent].add(passed_on);
    }
    review.warnings.sort_unstable();
    Ok(review.warnings)
}

/// By resource: something has it, holds it or asks for it.
fn known_resources(snapshot: &Snapshot) -> Vec<bool> {
    let of_nodes = snapshot.nodes.resources.iter().map(|node| &node.capacity);
    let of_cluster = [&snapshot.nodes.capacity, &snapshot.queues[ROOT].used];
    let asked = snapshot.candidates.iter().map(|candidate| &candidate.resources);
    let mut is_known = vec![false; snapshot.names.count()];
    for resources in of_nodes.chain(of_cluster).chain(asked) {
        for id in resources.ids() {
            is_known[id as usize] = true;
        }
    }
    is_known
}

struct Review<'a> {
    snapshot: &'a Snapshot<'a>,
    call: &'a Call<'a>,
    /// By resource.
    is_known: Vec<bool>,
    warnings: Vec<String>,
}

impl Review<'_> {
    fn check_resources_are_known(&mut self, id: QueueId) -> Result<()> {
        let queue = &self.snapshot.queues[id];
        let mut check = |field: &str, Caps(amounts): &Caps| {
            for &(resource, _) in amounts {
                if !self.is_known[resource as usize] {
                    self.warn(id, field, resource, "nothing has this resource or asks for it")?;
                }
            }
            Ok(())
        };
        for (user, maximum) in &queue.user_limits {
            check(&format!("user_limits[{}].maximum", quoted(user)), maximum)?;
        }
        check("guaranteed", &Caps(queue.guaranteed.iter().collect()))?;
        check("maximum", &queue.maximum)?;
        check("master_maximum", &queue.master_maximum)
    }

    fn check_guarantee_fits_maximum(&mut self, id: QueueId) -> Result<()> {
        let queue = &self.snapshot.queues[id];
        for (resource, amount) in queue.guaranteed.iter() {
            if let Some(maximum) = queue.maximum.get(resource)
                && amount > maximum
            {
                let problem = format!("{amount} is above the maximum, {maximum}");
                self.warn(id, "guaranteed", resource, &problem)?;
            }
        }
        Ok(())
    }

    fn check_guarantees_below_fit(&mut self, id: QueueId, below: &Resources) -> Result<()> {
        let queue = &self.snapshot.queues[id];
        for (resource, sum) in below.iter() {
            let (field, limit) = match id {
                ROOT => ("guaranteed", Some(self.snapshot.nodes.capacity.get(resource))),
                _ if queue.guaranteed.is_zero() => ("maximum", queue.maximum.get(resource)),
                _ => ("guaranteed", Some(queue.guaranteed.get(resource))),
            };
            if let Some(limit) = limit
                && sum > limit
                && self.is_known[resource as usize]
            {
                let problem = match id {
                    ROOT => format!("the guarantees add up to {sum}, and the cluster has {limit}"),
                    _ => {
                        format!("{limit} cannot honour the guarantees below, which add up to {sum}")
                    }
                };
                self.warn(id, field, resource, &problem)?;
            }
        }
        Ok(())
    }

    fn warn(
        &mut self,
        queue: QueueId,
        field: &str,
        resource: ResourceId,
        problem: &str,
    ) -> Result<()> {
        let resource = match resource {
            MEMORY => "memory_bytes".into(),
            CPU => "cpu_millis".into(),
            _ => format!("extended[{}]", quoted(self.snapshot.names.name(resource))),
        };
        let queue =
            if queue == ROOT { "*".into() } else { quoted(self.snapshot.queues[queue].name) };
        let warning = format!("cluster.queues[{queue}].{field}.{resource}: {problem}");
        self.call.reserve_strings([warning.as_str()])?;
        self.warnings.push(warning);
        Ok(())
    }
}
