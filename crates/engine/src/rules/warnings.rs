//! Queue settings that are valid but almost surely not meant. A path names its queue instead of
//! numbering it, so that shuffling the request changes no warning.

use crate::call::Call;
use crate::error::{Result, quoted};
use crate::resources::{CPU, MEMORY, ResourceId, Resources};
use crate::snapshot::{QueueId, ROOT, Snapshot};

/// Sorted.
pub fn warnings(snapshot: &Snapshot, call: &Call) -> Result<Vec<String>> {
    let Snapshot { queues, nodes, names, candidates, .. } = snapshot;
    if !snapshot.has_queues() {
        return Ok(Vec::new());
    }
    let mut is_known = vec![false; names.count()];
    (nodes
        .resources
        .iter()
        .map(|node| &node.capacity)
        .chain([&nodes.capacity, &queues[ROOT].used]))
    .chain(candidates.iter().map(|candidate| &candidate.resources))
    .flat_map(Resources::ids)
    .for_each(|id| is_known[id as usize] = true);

    let mut warnings = Vec::new();
    let mut warn = |queue: QueueId, field: &str, id: ResourceId, problem: String| {
        let resource = match id {
            MEMORY => "memory_bytes".into(),
            CPU => "cpu_millis".into(),
            _ => format!("extended[{}]", quoted(names.name(id))),
        };
        let queue = if queue == ROOT { "*".into() } else { quoted(queues[queue].name) };
        warnings.push(format!("cluster.queues[{queue}].{field}.{resource}: {problem}"));
        call.reserve_strings(warnings.last().map(String::as_str))
    };
    // By queue: its children's guarantees, with those that they pass on.
    let mut promised_below = vec![Resources::default(); queues.len()];
    for (id, queue) in queues.iter().enumerate().rev() {
        let of_users = (queue.user_limits.iter())
            .map(|(user, caps)| (format!("user_limits[{}].maximum", quoted(user)), caps.0.clone()));
        let own = [
            ("guaranteed".into(), queue.guaranteed.iter().collect()),
            ("maximum".into(), queue.maximum.0.clone()),
            ("master_maximum".into(), queue.master_maximum.0.clone()),
        ];
        for (field, amounts) in of_users.chain(own) {
            for (resource, _) in amounts.into_iter().filter(|&(id, _)| !is_known[id as usize]) {
                warn(id, &field, resource, "nothing has this resource or asks for it".into())?;
            }
        }
        for (resource, amount) in queue.guaranteed.iter() {
            if let Some(maximum) = queue.maximum.get(resource).filter(|&maximum| amount > maximum) {
                warn(
                    id,
                    "guaranteed",
                    resource,
                    format!("{amount} is above the maximum, {maximum}"),
                )?;
            }
        }

        let below = std::mem::take(&mut promised_below[id]);
        for (resource, sum) in below.iter().filter(|&(id, _)| is_known[id as usize]) {
            let (field, limit) = match id {
                ROOT => ("guaranteed", Some(nodes.capacity.get(resource))),
                _ if queue.guaranteed.is_zero() => ("maximum", queue.maximum.get(resource)),
                _ => ("guaranteed", Some(queue.guaranteed.get(resource))),
            };
            if let Some(limit) = limit.filter(|&limit| sum > limit) {
                let problem = match id {
                    ROOT => format!("the guarantees add up to {sum}, and the cluster has {limit}"),
                    _ => {
                        format!("{limit} cannot honour the guarantees below, which add up to {sum}")
                    }
                };
                warn(id, field, resource, problem)?;
            }
        }
        let passed_on = if queue.guaranteed.is_zero() { &below } else { &queue.guaranteed };
        promised_below[queue.parent].add(passed_on);
    }
    warnings.sort_unstable();
    Ok(warnings)
}
