//! The `nodes` reply.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schedpolicy_api::{self as api, NodeState};
use serde_json::Value;

use super::Context;
use super::json::{flat_resources, list, number, positive, required, resources, text};
use crate::Error;

/// Lets a master's requirement name the hosts that the ResourceManager keeps masters off.
pub const HOST_LABEL: &str = "yarn/host";

pub fn partition(node: &Value) -> &str {
    list(&node["nodeLabels"]).first().map_or("", text)
}

fn state(node: &Value) -> Result<NodeState, Error> {
    match text(&node["state"]) {
        "RUNNING" => Ok(NodeState::Unspecified),
        "DECOMMISSIONING" => Ok(NodeState::Draining),
        "NEW" | "UNHEALTHY" | "DECOMMISSIONED" | "LOST" | "REBOOTED" | "SHUTDOWN" => {
            Ok(NodeState::Down)
        }
        other => Err(Error::Content(format!(
            "the node {} has the unknown `state` {other:?}",
            node["id"]
        ))),
    }
}

/// One node for each host, because requests and blacklists name hosts.
pub fn read(all: &[Value], context: &mut Context) -> Result<Vec<api::Node>, Error> {
    let mut by_host: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for node in all {
        let freshness =
            (state(node)?, Reverse(number(node, "lastHealthUpdate")?), text(&node["id"]));
        by_host
            .entry(required(node, "nodeHostName", "a node")?)
            .or_default()
            .push((freshness, node));
    }
    let (mut nodes, mut doubled) = (Vec::new(), Vec::new());
    for (host, mut entries) in by_host {
        entries.sort_by_key(|&(freshness, _)| freshness);
        let ((_, _, id), node) = entries[0];
        if partition(node) == context.partition {
            if entries
                .iter()
                .any(|&((state, _, other), _)| state == NodeState::Unspecified && other != id)
            {
                doubled.push(host);
            }
            nodes.push(
                read_one(host, node)
                    .map_err(|error| Error::Content(format!("node {host:?}: {error}")))?,
            );
        }
    }
    context
        .notes
        .about("running on several ports, of which only the latest to report is used", doubled);
    Ok(nodes)
}

/// As the engine counts it.
pub fn capacity(nodes: &[api::Node]) -> api::Resources {
    let counted = nodes.iter().filter_map(|node| match node.state() {
        NodeState::Down => None,
        NodeState::Draining => node.allocated.as_ref(),
        _ => node.capacity.as_ref(),
    });
    counted.flat_map(api::Resources::amounts).collect()
}

fn read_one(host: &str, node: &Value) -> Result<api::Node, Error> {
    let either = |field, flat_fields| {
        node.get(field).map_or_else(|| flat_resources(node, flat_fields), resources)
    };
    let used = either("usedResource", ["usedMemoryMB", "usedVirtualCores", "usedGPUs"])?;
    let capacity = match node.get("totalResource") {
        Some(total) => resources(total)?,
        None => {
            // What is available is negative on an overcommitted node.
            let available = either(
                "availableResource",
                ["availMemoryMB", "availableVirtualCores", "availableGPUs"],
            )?;
            used.amounts().chain(available.amounts()).collect()
        }
    };
    Ok(api::Node {
        name: host.to_owned(),
        rack: text(&node["rack"]).to_owned(),
        capacity: positive(&capacity),
        allocated: positive(&used),
        state: state(node)?.into(),
        ..Default::default()
    })
}
