//! The Fair Scheduler's `scheduler` reply.

use schedpolicy_api::Calculator;
use serde_json::Value;

use super::amounts::caps;
use super::json::{
    MIB, count_limit, list, number, optional_resources, positive, required, resources, text,
};
use super::queues::{Order, Queue, Queues, ROOT, Scheduler, Usage, last_part};
use crate::Error;

pub fn read(root: &Value) -> Result<Queues, Error> {
    let mut queues = Queues::new(Scheduler::Fair);
    queues.calculator = Some(calculator(text(&root["schedulingPolicy"])));
    queues.max_running_applications = count_limit(root, "maxApps")?;
    add_children(&mut queues, root, ROOT)?;
    Ok(queues)
}

/// A request has one calculator, so the root's policy stands for all.
pub fn calculator(root_policy: &str) -> (Calculator, &'static str) {
    match root_policy.to_lowercase() {
        policy if policy == "drf" || policy.contains("dominant") => {
            (Calculator::Dominant, "the root's policy is drf")
        }
        _ => (Calculator::Default, "the root's policy is fair; cpu must still fit"),
    }
}

pub fn apply_policy(queue: &mut Queue, policy: &str, of_root: Option<(Calculator, &str)>) {
    if policy.to_lowercase().contains("fifo") {
        queue.order = Order::Fifo;
    } else if !policy.is_empty() && Some(calculator(policy)) != of_root {
        queue.caveats.push("ordered by the root's policy here, though their own differs");
    }
}

fn add_children(queues: &mut Queues, parent: &Value, parent_path: &str) -> Result<(), Error> {
    let mut siblings = Vec::new();
    for child in children(parent) {
        let path = format!("{parent_path}.{}", last_part(required(child, "queueName", "a queue")?));
        let (mut queue, steady) =
            queue(child).map_err(|error| error.of(format!("queue {path:?}")))?;
        apply_policy(&mut queue, text(&child["schedulingPolicy"]), queues.calculator);
        add_children(queues, child, &path)?;
        siblings.push((path, queue, steady));
    }
    // The reply has no weights, but steady shares are in proportion to them, unless a limit holds one.
    let is_at_maximum = |queue: &Queue, steady| {
        queue.maximum.as_ref().and_then(|most| most.memory_bytes).is_some_and(|most| steady >= most)
    };
    let is_free = |queue: &Queue, steady| {
        !is_at_maximum(queue, steady) && steady > queue.guaranteed.memory_bytes
    };
    let free = siblings.iter().filter(|(_, queue, steady)| is_free(queue, *steady));
    let usual = free.map(|(.., steady)| *steady).min();
    for (path, mut queue, steady) in siblings {
        let weight = match usual {
            None => None,
            Some(_) if is_free(&queue, steady) => Some(steady),
            Some(usual) if is_at_maximum(&queue, steady) => Some(steady.max(usual)),
            // Queues that applications create have no steady share.
            Some(usual) if steady == 0 => Some(usual),
            Some(usual) => Some(steady.min(usual)),
        };
        if !is_free(&queue, steady) {
            queue
                .caveats
                .push("weights that the reply does not show are guessed; add fair-scheduler.xml");
        }
        queue.weight = weight.map(|bytes| u32::try_from(bytes / MIB).unwrap_or(u32::MAX));
        queues.all.insert(path, queue);
    }
    Ok(())
}

/// With the memory of its steady fair share.
fn queue(reply: &Value) -> Result<(Queue, i64), Error> {
    let cluster = resources(&reply["clusterResources"])?;
    let mut queue = Queue {
        guaranteed: resources(&reply["minResources"])?,
        maximum: optional_resources(&reply["maxResources"])?.and_then(|most| caps(&most, &cluster)),
        max_running_applications: count_limit(reply, "maxApps")?,
        ..Queue::default()
    };
    if children(reply).is_empty() {
        queue.master_limit = positive(&resources(&reply["amMaxResources"])?);
        queue.usage = Usage {
            held: resources(&reply["usedResources"])?,
            includes_reserved: false,
            masters: resources(&reply["amUsedResources"])?,
            pending_containers: number(reply, "pendingContainers")?.unwrap_or(0),
        };
    }
    Ok((queue, resources(&reply["steadyFairResources"])?.memory_bytes))
}

/// A list in 2.7, and wrapped in an object since.
fn children(queue: &Value) -> &[Value] {
    let children = &queue["childQueues"];
    if children.as_object().is_some_and(|object| !object.contains_key("queueName")) {
        list(&children["queue"])
    } else {
        list(children)
    }
}
