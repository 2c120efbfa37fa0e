//! Running containers. Each is added to what its node, devices, application and queues hold.

use std::cmp::Reverse;

use foldhash::{HashSet, HashSetExt};
use schedpolicy_api as api;

use super::candidates::Reader;
use super::{Application, Candidate, NodeId, Nodes, Numbering, Queue, ResourceNames};
use super::{accumulate, check_name, queues};
use crate::call::Call;
use crate::devices::{DeviceSet, Devices, Misfit};
use crate::error::{Error, Path, Result, quoted};
use crate::resources::Resources;

pub struct Container<'a> {
    pub request: Candidate<'a>,
    /// Its position in the request.
    index: usize,
    /// None if it runs on a node that was not sent.
    node: Option<NodeId>,
    devices: DeviceSet,
}

pub fn read<'a>(
    messages: &'a [api::Container],
    reader: &Reader<'a, '_>,
    numbering: Numbering,
    call: &Call,
) -> Result<Vec<Container<'a>>> {
    let mut ids = HashSet::with_capacity(messages.len());
    let mut read_one = |index, message: &'a api::Container| {
        call.tick(index)?;
        let request =
            message.request.as_ref().ok_or_else(|| Error::invalid("request", "is required"))?;
        check_name("request.id", &request.id, ids.insert(request.id.as_str()))?;
        if request.count.is_some_and(|count| count != 1) {
            return Err(Error::invalid("request.count", "must be absent: list each container"));
        }
        let (request, node) =
            (reader.read_one(request).under("request")?, reader.nodes.find(&message.node));
        if node.is_none() && !reader.nodes.partial {
            let problem =
                format!("unknown node {}, and the snapshot has no totals", quoted(&message.node));
            return Err(Error::invalid("node", problem));
        }
        let amount = reader.names.device_amount(&request.resources);
        let devices = node.map(|node| {
            read_devices(&message.devices, amount, reader.nodes.resources[node].devices.as_deref())
        });
        Ok(Container { devices: devices.transpose()?.unwrap_or(0), request, index, node })
    };
    let id =
        |message: &'a api::Container| message.request.as_ref().map_or("", |request| &request.id);
    let mut containers = Vec::with_capacity(messages.len());
    for (index, message) in numbering.apply(messages, id) {
        containers.push(read_one(index, message).at("containers", index)?);
    }
    Ok(containers)
}

fn read_devices(numbers: &[u32], amount: u64, devices: Option<&Devices>) -> Result<DeviceSet> {
    let (count, mut set) = (devices.map_or(0, |devices| devices.held.len()), 0 as DeviceSet);
    for (index, &number) in numbers.iter().enumerate() {
        let problem = match number as usize {
            number if number >= count => format!("its node has {count} devices, counted from 0"),
            number if set >> number & 1 == 1 => format!("{number} is repeated"),
            _ => {
                set |= 1 << number;
                continue;
            }
        };
        return Err(Error::invalid("", problem)).at("devices", index);
    }
    match devices.map(|devices| devices.size) {
        Some(size) if Misfit::of(amount, size) == Misfit::NotWholeDevices => {
            let problem =
                format!("{amount} is neither part of one device of {size} nor whole devices");
            Err(Error::invalid("request.resources", problem))
        }
        Some(size) if set != 0 && amount.div_ceil(size) != u64::from(set.count_ones()) => {
            let problem = format!(
                "names {}, and {amount} takes {} of {size}",
                numbers.len(),
                amount.div_ceil(size)
            );
            Err(Error::invalid("devices", problem))
        }
        _ => Ok(set),
    }
}

pub fn hold(
    containers: &[Container],
    names: &ResourceNames,
    nodes: &mut Nodes,
    queues: &mut [Queue],
    applications: &mut [Application],
) -> Result<()> {
    let (nothing, mut without_devices) = (Resources::default(), Vec::new());
    for Container { request, index, node, devices } in containers {
        let (held, application) = (&request.resources, &mut applications[request.application]);
        let parts = [held, if request.master { held } else { &nothing }]
            .map(|part| (part, "request.resources"));
        queues::hold(queues, application.queue, parts, names).at("containers", *index)?;
        application.allocated.add(held);
        let Some(node) = *node else { continue };
        let on_node = &mut nodes.resources[node];
        accumulate(&mut on_node.held, held, names, "request.resources").at("containers", *index)?;
        match (&mut on_node.devices, names.device_amount(held)) {
            (None, _) | (_, 0) => {}
            (Some(_), amount) if *devices == 0 => without_devices.push((node, Reverse(amount))),
            (Some(on_node), amount) => on_node.change(*devices, amount, u64::saturating_add),
        }
    }
    // Containers of one amount are interchangeable, so the order of the list cannot matter.
    without_devices.sort_unstable();
    for (node, Reverse(amount)) in without_devices {
        if let Some(devices) = &mut nodes.resources[node].devices {
            devices.change(devices.tightest(amount), amount, u64::saturating_add);
        }
    }
    Ok(())
}
