//! Queues that state `sized_for`, at the size of the cluster that is replayed.

use schedpolicy_api::{self as api, CPU, MEMORY, NodeState, Resources};

/// Each with its guarantee and its maximum scaled, which is all that the books and figures read.
pub fn scaled_queues(cluster: &api::ClusterSnapshot) -> Vec<api::Queue> {
    let capacity = capacity(cluster);
    cluster.queues.iter().map(|queue| scaled(queue.clone(), &capacity)).collect()
}

fn scaled(mut queue: api::Queue, capacity: &Resources) -> api::Queue {
    let Some(sized_for) = queue.sized_for.take() else { return queue };
    let scale = |name: &str, amount: i64| match sized_for.amount(name) {
        0 => amount,
        whole => {
            let exact = i128::from(amount) * i128::from(capacity.amount(name)) / i128::from(whole);
            exact.try_into().unwrap_or(i64::MAX)
        }
    };
    if let Some(guaranteed) = &mut queue.guaranteed {
        *guaranteed =
            guaranteed.amounts().map(|(name, amount)| (name, scale(name, amount))).collect();
    }
    if let Some(maximum) = &mut queue.maximum {
        maximum.memory_bytes = maximum.memory_bytes.map(|amount| scale(MEMORY, amount));
        maximum.cpu_millis = maximum.cpu_millis.map(|amount| scale(CPU, amount));
        maximum.extended.iter_mut().for_each(|(name, amount)| *amount = scale(name, *amount));
    }
    queue
}

/// A draining node counts as far as it is allocated.
fn capacity(cluster: &api::ClusterSnapshot) -> Resources {
    if let Some(totals) = &cluster.totals {
        return totals.capacity.clone().unwrap_or_default();
    }
    let mut capacity = Resources::default();
    for node in &cluster.nodes {
        let counted = match node.state() {
            NodeState::Unspecified | NodeState::Schedulable => {
                node.capacity.clone().unwrap_or_default()
            }
            NodeState::Draining => held_on(node, &cluster.containers),
            NodeState::Down => continue,
        };
        capacity.combine(counted.amounts(), i64::saturating_add);
    }
    capacity
}

/// Up to its capacity.
fn held_on(node: &api::Node, containers: &[api::Container]) -> Resources {
    let own = containers.iter().filter(|container| container.node == node.name);
    let listed = own.flat_map(|container| &container.request).flat_map(|asked| &asked.resources);
    let held: Resources = listed.chain(&node.allocated).flat_map(Resources::amounts).collect();
    let capacity = node.capacity.iter().flat_map(Resources::amounts);
    capacity.map(|(name, all)| (name, all.min(held.amount(name)))).collect()
}
