//! Running containers. Each is added to what its node, devices, application and queues hold.

use std::cmp::Reverse;

use foldhash::HashSet;
use schedpolicy_api as api;

use super::candidates::Reader;
use super::time::{self, Nanos};
use super::{Application, Candidate, NodeId, Nodes, Numbering, Queue, ResourceNames};
use super::{ROOT, SeenNames, accumulate, check_name, queues, sorted_set};
use crate::call::Call;
use crate::devices::{DeviceSet, Devices, Misfit};
use crate::error::{Error, Path, Result, quoted};
use crate::resources::Resources;

pub struct Container<'a> {
    pub request: Candidate<'a>,
    /// Its position in the request.
    index: usize,
    /// None if it runs on a node that was not sent.
    pub node: Option<NodeId>,
    pub devices: DeviceSet,
    pub started: Nanos,
    pub is_terminating: bool,
    pub is_preemptible: bool,
    pub is_open_ended: bool,
    /// Positions in the snapshot's `budgets`.
    pub budgets: Box<[usize]>,
}

/// Sorted by name.
pub fn read_budgets(messages: &[api::DisruptionBudget]) -> Result<Vec<&api::DisruptionBudget>> {
    let mut budgets = Vec::with_capacity(messages.len());
    let mut names = SeenNames::new(Numbering::ByName, messages.len());
    for (index, budget) in Numbering::ByName.apply(messages, |budget| &budget.name) {
        check_name("name", &budget.name, names.insert(&budget.name)).at("budgets", index)?;
        budgets.push(budget);
    }
    Ok(budgets)
}

pub fn read<'a>(
    messages: &'a [api::Container],
    budgets: &[&api::DisruptionBudget],
    reader: &Reader<'a, '_>,
    numbering: Numbering,
    call: &Call,
) -> Result<Vec<Container<'a>>> {
    let mut ids = SeenNames::new(numbering, messages.len());
    let mut read_one = |index, message: &'a api::Container| {
        call.tick(index)?;
        let request =
            message.request.as_ref().ok_or_else(|| Error::invalid("request", "is required"))?;
        check_name("request.id", &request.id, ids.insert(request.id.as_str()))?;
        if request.count.is_some_and(|count| count != 1) {
            return Err(Error::invalid("request.count", "must be absent: list each container"));
        }
        let request = reader.read_one(request).under("request")?;
        let node = reader.nodes.find(&message.node);
        if node.is_none() && !reader.nodes.partial {
            let problem =
                format!("unknown node {}, and the snapshot has no totals", quoted(&message.node));
            return Err(Error::invalid("node", problem));
        }
        let amount = reader.names.device_amount(&request.resources);
        let devices = node.map(|node| {
            read_devices(&message.devices, amount, reader.nodes.resources[node].devices.as_deref())
        });
        let budget = |(index, name): (usize, &String)| {
            let unknown = || Error::invalid("", format!("unknown budget {}", quoted(name)));
            budgets
                .binary_search_by_key(&name, |budget| &budget.name)
                .map_err(|_| unknown())
                .at("budgets", index)
        };
        let budgets = message.budgets.iter().enumerate().map(budget).collect::<Result<Vec<_>>>()?;
        Ok(Container {
            request,
            index,
            node: node.or_else(|| reader.nodes.find_or_pool("")),
            devices: devices.transpose()?.unwrap_or(0),
            started: time::read("started_at", &message.started_at)?.unwrap_or(Nanos::MIN),
            is_terminating: message.terminating,
            is_preemptible: !message.non_preemptible,
            is_open_ended: message.open_ended,
            budgets: sorted_set(budgets.into_iter()).into(),
        })
    };
    let id =
        |message: &'a api::Container| message.request.as_ref().map_or("", |request| &request.id);
    let mut containers = Vec::with_capacity(messages.len());
    for (index, message) in numbering.apply(messages, id) {
        containers.push(read_one(index, message).at("containers", index)?);
    }
    Ok(containers)
}

/// They are sorted by id.
pub fn find<'c, 'a>(containers: &'c [Container<'a>], id: &str) -> Option<&'c Container<'a>> {
    let position = containers.binary_search_by_key(&id, |container| container.request.id).ok()?;
    Some(&containers[position])
}

fn read_devices(numbers: &[u32], amount: u64, devices: Option<&Devices>) -> Result<DeviceSet> {
    let count = devices.map_or(0, |devices| devices.held.len());
    let mut set: DeviceSet = 0;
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

/// A terminating container is held only by its node. Returns all that the cluster holds, with those.
pub fn hold(
    containers: &mut [Container],
    names: &ResourceNames,
    nodes: &mut Nodes,
    queues: &mut [Queue],
    applications: &mut [Application],
) -> Result<Resources> {
    const FIELD: &str = "request.resources";
    let (nothing, mut in_all, mut without_devices) =
        (Resources::default(), queues[ROOT].used.clone(), Vec::new());
    for container in containers {
        let Container { request, index, node, devices, is_terminating, .. } = &*container;
        let (held, application) = (&request.resources, &mut applications[request.application]);
        accumulate(&mut in_all, held, names, FIELD).at("containers", *index)?;
        if !is_terminating {
            let masters = if request.master { held } else { &nothing };
            accumulate(&mut queues[application.queue].masters, masters, names, FIELD)
                .at("containers", *index)?;
            queues::hold(queues, application.queue, held, names, FIELD).at("containers", *index)?;
            application.allocated.add(held);
        }
        let Some(on_node) = node.and_then(|node| nodes.resources.get_mut(node)) else { continue };
        accumulate(&mut on_node.held, held, names, FIELD).at("containers", *index)?;
        match (&mut on_node.devices, names.device_amount(held)) {
            (None, _) | (_, 0) => {}
            (Some(_), amount) if *devices == 0 => without_devices.push((amount, container)),
            (Some(on_node), amount) => on_node.change(*devices, amount, u64::saturating_add),
        }
    }
    without_devices.sort_unstable_by_key(|(amount, container)| {
        (container.node, container.is_terminating, Reverse(*amount), container.request.id)
    });
    for (amount, container) in without_devices {
        if let Some(devices) = container.node.and_then(|id| nodes.resources[id].devices.as_mut()) {
            container.devices = devices.tightest(amount);
            devices.change(container.devices, amount, u64::saturating_add);
        }
    }
    Ok(in_all)
}

pub fn mark_started_gangs(containers: &[Container], candidates: &mut [Candidate]) {
    let running = containers.iter().filter(|container| !container.is_terminating);
    let started: HashSet<_> = running.filter_map(|container| container.request.gang()).collect();
    if !started.is_empty() {
        for candidate in candidates {
            candidate.completes_gang = candidate.gang().is_some_and(|gang| started.contains(&gang));
        }
    }
}
