//! A request with nodes drained or added.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use schedpolicy_api::{
    Candidate, ClusterSnapshot, Container, Node, NodeState, PlanRequest, Resources,
};
use serde::Serialize;

use super::comparison::Comparison;

const NEW_NODE: &str = "new-node-";
const HOST_LABELS: [&str; 2] = ["kubernetes.io/hostname", "yarn/host"];
/// What a node has only while it is cordoned or unwell.
const TAINTS_OF_STATE: &str = "node.kubernetes.io/";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WhatIf {
    #[serde(flatten)]
    pub change: Change,
    pub evicted: Vec<Evicted>,
    /// Of what was waiting already.
    pub comparison: Comparison,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub drained: Vec<String>,
    pub added: Vec<String>,
    /// Held on drained nodes as sums, so it cannot be planned again.
    pub unlisted: Resources,
}

#[derive(Serialize)]
pub struct Evicted {
    pub id: String,
    /// Where it would go.
    pub node: Option<String>,
    /// Or why it would not.
    pub why: Option<String>,
}

/// A DaemonSet's or a static pod.
pub fn belongs_to_node(container: &Container) -> bool {
    container.request.as_ref().is_some_and(|request| request.node == container.node)
}

fn cluster(request: &mut PlanRequest) -> Result<&mut ClusterSnapshot> {
    request
        .cluster
        .as_mut()
        .filter(|cluster| !cluster.nodes.is_empty())
        .context("the request has no nodes")
}

impl Change {
    /// `places` are nodes, racks or `LABEL=VALUE`. What ran there comes after the request's own candidates.
    pub fn drain(&mut self, request: &mut PlanRequest, places: &[String]) -> Result<()> {
        let cluster = cluster(request)?;
        let is_new = |node: &Node| !self.added.is_empty() && node.name.starts_with(NEW_NODE);
        let is_in = |node: &Node, place: &String| {
            let has_label = place
                .split_once('=')
                .is_some_and(|(key, value)| node.labels.get(key).is_some_and(|own| own == value));
            !is_new(node)
                && (node.name == *place || (node.rack == *place && !place.is_empty()) || has_label)
        };
        if let Some(place) =
            places.iter().find(|place| !cluster.nodes.iter().any(|node| is_in(node, place)))
        {
            bail!("--drain: no node has the name, rack, zone or label {place:?}");
        }
        for node in
            cluster.nodes.iter_mut().filter(|node| places.iter().any(|place| is_in(node, place)))
        {
            self.unlisted
                .combine(node.allocated.iter().flat_map(Resources::amounts), i64::saturating_add);
            resize(&mut cluster.totals, node, -1);
            node.set_state(NodeState::Down);
            self.drained.push(node.name.clone());
        }
        let drained: HashSet<_> = self.drained.iter().collect();
        let evicted: Vec<_> = cluster
            .containers
            .extract_if(.., |container| drained.contains(&container.node))
            .collect();
        let comes_back =
            |container: &Container| !container.terminating && !belongs_to_node(container);
        let again = evicted.into_iter().filter(comes_back).flat_map(|container| container.request);
        request
            .candidates
            .extend(again.map(|request| Candidate { remark: String::new(), ..request }));
        Ok(())
    }

    /// Empty ones, apart from what runs on every such node.
    pub fn add(&mut self, request: &mut PlanRequest, count: u32, like: &str) -> Result<()> {
        let cluster = cluster(request)?;
        let model = cluster
            .nodes
            .iter()
            .find(|node| node.name == like)
            .with_context(|| format!("--like: there is no node {like:?}"))?;
        let mut model =
            Node { allocated: None, device_allocated: Vec::new(), state: 0, ..model.clone() };
        model.taints.retain(|taint| !taint.key.starts_with(TAINTS_OF_STATE));
        let daemons: Vec<_> = cluster
            .containers
            .iter()
            .filter(|container| container.node == like && belongs_to_node(container))
            .cloned()
            .collect();
        ensure!(
            cluster.nodes.iter().all(|node| !node.name.starts_with(NEW_NODE)),
            "--add: a node's name already starts with {NEW_NODE}"
        );
        for name in (1..=count).map(|number| format!("{NEW_NODE}{number}")) {
            let mut node = Node { name: name.clone(), ..model.clone() };
            node.labels
                .iter_mut()
                .filter(|(key, _)| HOST_LABELS.contains(&key.as_str()))
                .for_each(|(_, host)| host.clone_from(&name));
            resize(&mut cluster.totals, &node, 1);
            cluster.nodes.push(node);
            for mut daemon in daemons.iter().cloned() {
                let request = daemon.request.get_or_insert_default();
                (request.id, request.node, daemon.node) =
                    (format!("{}-{name}", request.id), name.clone(), name.clone());
                cluster.containers.push(daemon);
            }
            self.added.push(name);
        }
        Ok(())
    }
}

fn resize(totals: &mut Option<schedpolicy_api::ClusterTotals>, node: &Node, nodes: i32) {
    let is_counted = matches!(node.state(), NodeState::Unspecified | NodeState::Schedulable);
    if let Some(totals) = totals.as_mut().filter(|_| is_counted) {
        totals.node_count = totals.node_count.saturating_add_signed(nodes);
        let amounts = node.capacity.iter().flat_map(Resources::amounts);
        totals.capacity.get_or_insert_default().combine(amounts, |all, own| {
            all.saturating_add(own.saturating_mul(nodes.into())).max(0)
        });
    }
}
