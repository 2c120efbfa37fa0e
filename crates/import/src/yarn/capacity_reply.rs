//! The Capacity Scheduler's `scheduler` reply.

use schedpolicy_api::{CPU, Calculator, Resources};
use serde_json::Value;

use super::amounts::{MILLION, caps, each, minus, part, share};
use super::json::{
    self, count_limit, decimal, list, number, optional_resources, positive, required, resources,
    text,
};
use super::queues::{Order, Queue, Queues, ROOT, Scheduler, Usage, UserSettings, last_part};
use super::{Context, of_partition};
use crate::Error;

pub fn read(reply: &Value, context: &Context) -> Result<Queues, Error> {
    let of_root =
        of_partition(&reply["capacities"]["queueCapacitiesByPartition"], context.partition);
    let whole = optional_resources(&of_root["effectiveMaxResource"])?;
    let mut reader = Reader {
        queues: Queues::new(Scheduler::Capacity),
        partition: context.partition,
        whole: whole.as_ref().and_then(positive).unwrap_or_else(|| context.capacity.clone()),
    };
    reader.queues.max_running_applications = count_limit(reply, "maxParallelApps")?;
    reader.add_children(reply, ROOT)?;
    Ok(reader.queues)
}

/// A part of the most that the queue may have, or in a labelled partition, of its guarantee.
pub fn master_limit(
    fraction: f64,
    [guaranteed, maximum]: [&Resources; 2],
    partition: &str,
) -> Resources {
    let most = each(guaranteed, maximum, i64::max);
    part(if partition.is_empty() { &most } else { guaranteed }, fraction)
}

struct Reader<'a> {
    queues: Queues,
    partition: &'a str,
    /// What percentages are of.
    whole: Resources,
}

impl Reader<'_> {
    fn add_children(&mut self, parent: &Value, parent_path: &str) -> Result<(), Error> {
        for child in list(&parent["queues"]["queue"]) {
            let path =
                format!("{parent_path}.{}", last_part(required(child, "queueName", "a queue")?));
            let by_priority = text(&parent["orderingPolicyInfo"]) == "priority-utilization";
            let queue = self
                .queue(child, by_priority)
                .map_err(|error| error.of(format!("queue {path:?}")))?;
            self.queues.all.insert(path.clone(), queue);
            self.add_children(child, &path)?;
        }
        Ok(())
    }

    fn queue(&mut self, reply: &Value, by_priority: bool) -> Result<Queue, Error> {
        let shares = match reply.pointer("/capacities/queueCapacitiesByPartition") {
            // A queue with no entry for a partition cannot use it.
            Some(entries) => of_partition(entries, self.partition),
            None if self.partition.is_empty() => reply,
            None => return Err(Error::Content("the reply has no capacities by partition".into())),
        };
        let fraction = |field| {
            Ok::<_, Error>(decimal(shares, field)?.map(|percent| (percent / 100.0).clamp(0.0, 1.0)))
        };
        // The percentages are for display: in absolute mode they fit only one resource.
        let amounts = |field, percent_field| {
            let by_percent = part(&self.whole, fraction(percent_field)?.unwrap_or(0.0));
            Ok::<_, Error>(optional_resources(&shares[field])?.unwrap_or(by_percent))
        };
        let guaranteed = amounts("effectiveMinResource", "absoluteCapacity")?;
        let maximum = amounts("effectiveMaxResource", "absoluteMaxCapacity")?;
        let is_absolute = reply["isAbsoluteResource"] == true || reply["mode"] == "absolute";
        let mut queue = Queue {
            weight: Some((fraction("absoluteCapacity")?.unwrap_or(0.0) * MILLION).round() as u32),
            priority: number(reply, "queuePriority")?.filter(|_| by_priority).unwrap_or(0) as i32,
            maximum: caps(&maximum, &self.whole),
            sized_for: positive(&self.whole).filter(|_| !is_absolute),
            max_running_applications: count_limit(reply, "maxParallelApps")?,
            default_partition: json::partition(&reply["defaultNodeLabelExpression"])
                .unwrap_or("")
                .into(),
            master_limit: fraction("maxAMLimitPercentage")?
                .map(|fraction| master_limit(fraction, [&guaranteed, &maximum], self.partition)),
            guaranteed,
            ..Queue::default()
        };
        if list(&reply["queues"]["queue"]).is_empty() {
            self.fill_leaf(&mut queue, reply)?;
        }
        Ok(queue)
    }

    fn fill_leaf(&mut self, queue: &mut Queue, reply: &Value) -> Result<(), Error> {
        let by_partition = reply.pointer("/resources/resourceUsagesByPartition");
        let usage = by_partition.map(|entries| of_partition(entries, self.partition));
        let field = |name, older_name| match usage {
            Some(usage) => &usage[name],
            None if self.partition.is_empty() => &reply[older_name],
            None => &Value::Null,
        };
        queue.usage = Usage {
            held: minus(
                &resources(field("used", "resourcesUsed"))?,
                &resources(field("reserved", ""))?,
            ),
            includes_reserved: usage.is_none(),
            masters: resources(field("amUsed", "usedAMResource"))?,
            pending_containers: number(reply, "pendingContainers")?.unwrap_or(0),
        };
        if let Some(limit) = positive(&resources(field("amLimit", "AMResourceLimit"))?) {
            self.look_for_calculator(&limit);
            queue.master_limit = Some(limit);
        }
        queue.user_master_limit =
            positive(&resources(field("userAmLimit", "userAMResourceLimit"))?);

        let policy = text(&reply["orderingPolicyInfo"]).to_lowercase();
        queue.order = if policy.contains("fair") { Order::Fair } else { Order::PriorityThenFifo };
        if policy.is_empty() {
            queue.caveats.push("the reply names no ordering policy, so FIFO is assumed");
        }
        if reply["preemptionDisabled"] == false {
            queue.caveats.push("the stock preemption monitor is on, and is not modelled");
        }
        if let Some(factor) = decimal(reply, "userLimitFactor")? {
            let weight = |user: &Value| {
                Ok((
                    text(&user["username"]).to_owned(),
                    decimal(user, "userWeight")?.unwrap_or(1.0),
                ))
            };
            queue.users = Some(UserSettings {
                least_part: decimal(reply, "userLimit")?.unwrap_or(100.0) / 100.0,
                factor,
                weights: list(&reply["users"]["user"])
                    .iter()
                    .map(weight)
                    .collect::<Result<_, Error>>()?,
            });
        }
        Ok(())
    }

    /// Default leaves one core in every limit that it works out, and Dominant the same part as of memory.
    fn look_for_calculator(&mut self, master_limit: &Resources) {
        let in_proportion =
            part(&self.whole, share(master_limit, &self.whole, Calculator::Default));
        if master_limit.amount(CPU) > 1000 {
            self.queues.calculator = Some((Calculator::Dominant, "its master limits count cores"));
        } else if in_proportion.amount(CPU) >= 4000 {
            self.queues
                .calculator
                .get_or_insert((Calculator::Default, "its master limits count no cores"));
        }
    }
}
