//! `kubectl get nodes,pods -A -o json` (or `-o yaml`) as a request.

mod constraints;
mod objects;
mod requests;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Read;

use schedpolicy_api as api;

use crate::{Error, Import, document, some_of};
use constraints::Repellers;
use objects::{Document, Item, Labels, Pod};
use requests::PODS;

const EXPECTED: &str = "the output of `kubectl get nodes,pods -A -o json` or `-o yaml`";

/// Gathers nodes and pods from any number of files.
#[derive(Default)]
pub struct Importer {
    /// The pod label whose values are the units of fairness, instead of namespaces.
    group_by_label: Option<String>,
    nodes: BTreeMap<String, api::Node>,
    seen_pods: HashSet<String>,
    running: Vec<api::Container>,
    /// Each with what it holds on nodes that are not in the input.
    applications: BTreeMap<String, api::Resources>,
    pending: Vec<(api::Candidate, Labels)>,
    repellers: Repellers,
    gated: BTreeSet<String>,
    other_kinds: BTreeSet<String>,
}

impl Importer {
    pub fn new(group_by_label: Option<String>) -> Self {
        Self { group_by_label, ..Self::default() }
    }

    pub fn read(&mut self, file: impl Read) -> Result<(), Error> {
        let mut is_empty = true;
        document::read_each(
            file,
            EXPECTED,
            document::Origin::Cluster,
            |Document { kind, items }| {
                is_empty = false;
                if kind.is_empty() {
                    return Err(Error::Unexpected {
                        expected: EXPECTED,
                        found: "no Kubernetes nodes or pods".into(),
                    });
                }
                items.into_iter().for_each(|item| self.add(item));
                Ok(())
            },
        )?;
        if is_empty { Err(document::nothing(EXPECTED)) } else { Ok(()) }
    }

    fn add(&mut self, item: Item) {
        match item {
            Item::Node(node) => drop(self.nodes.insert(node.name.clone(), *node)),
            Item::Pod(pod) if self.seen_pods.insert(pod.id.clone()) => self.add_pod(*pod),
            Item::Pod(_) | Item::Gone => {}
            Item::Other(kind) => drop(self.other_kinds.insert(kind)),
        }
    }

    fn add_pod(&mut self, pod: Pod) {
        let namespace = constraints::namespace_of(&pod.id);
        let application = match &self.group_by_label {
            None => namespace.to_owned(),
            // A label's value cannot hold a slash, so this cannot be taken for one.
            Some(key) => (objects::label(&pod.labels, key).filter(|value| !value.is_empty()))
                .map_or_else(|| format!("namespace/{namespace}"), str::to_owned),
        };
        let resources =
            Some(pod.requests.iter().map(|(name, amount)| (&**name, *amount)).collect());
        let candidate = match pod.state {
            objects::State::Bound { node, priority, repels, started_at, terminating } => {
                self.repellers.add(namespace, repels);
                let request =
                    api::Candidate { id: pod.id, resources, priority, ..Default::default() };
                let container = api::Container {
                    request: Some(request),
                    node,
                    started_at,
                    terminating,
                    ..Default::default()
                };
                self.running.push_mut(container).request.get_or_insert_default()
            }
            objects::State::Gated => {
                self.gated.insert(pod.id);
                return;
            }
            objects::State::Pending(waiting) => {
                &mut self
                    .pending
                    .push_mut((api::Candidate { id: pod.id, resources, ..*waiting }, pod.labels))
                    .0
            }
        };
        candidate.application.clone_from(&application);
        self.applications.entry(application).or_default();
    }

    pub fn finish(mut self) -> Import {
        let mut missing_nodes = BTreeSet::new();
        for container in
            self.running.extract_if(.., |container| !self.nodes.contains_key(&container.node))
        {
            let api::Candidate { application, resources, .. } =
                container.request.unwrap_or_default();
            let held = self.applications.entry(application).or_default();
            held.combine(resources.unwrap_or_default().amounts(), i64::saturating_add);
            missing_nodes.insert(container.node);
        }
        self.running.sort_by_cached_key(|container| {
            container.request.as_ref().map(|request| request.id.clone())
        });
        self.pending.sort_unstable_by(|a, b| a.0.id.cmp(&b.0.id));
        let mut unmodelled: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (candidate, labels) in &mut self.pending {
            if candidate.unmodelled_constraint.is_empty()
                && self.repellers.repel(&candidate.id, labels)
            {
                candidate.unmodelled_constraint = "another pod's podAntiAffinity".into();
            }
            if !candidate.unmodelled_constraint.is_empty() {
                unmodelled
                    .entry(candidate.unmodelled_constraint.clone())
                    .or_default()
                    .push(&candidate.id);
            }
        }

        let mut notes: Vec<_> = (unmodelled.into_iter())
            .map(|(constraint, pods)| {
                format!("never placed, because {constraint} is not modelled: {}", some_of(pods))
            })
            .collect();
        for (names, what) in [
            (some_of(&self.gated), "left out until their scheduling gates are lifted"),
            (some_of(&missing_nodes), "pods run on nodes that are not in the input"),
            (some_of(&self.other_kinds), "objects of other kinds were skipped"),
        ] {
            notes.extend((!names.is_empty()).then(|| format!("{what}: {names}")));
        }
        for (is_missing, kind) in [
            (self.nodes.is_empty(), "nodes"),
            (self.seen_pods.is_empty(), "running or pending pods"),
        ] {
            notes.extend(
                is_missing.then(|| format!("the input has no {kind}; expected {EXPECTED}")),
            );
        }

        let application = |(id, held): (String, api::Resources)| api::Application {
            id,
            allocated: Some(held).filter(|held| *held != api::Resources::default()),
            ..Default::default()
        };
        let request = api::EvaluateRequest {
            cluster: Some(api::ClusterSnapshot {
                nodes: self.nodes.into_values().collect(),
                applications: self.applications.into_iter().map(application).collect(),
                containers: self.running,
                ..Default::default()
            }),
            candidates: self.pending.into_iter().map(|(candidate, _)| candidate).collect(),
            policy: Some(api::Policy {
                unshared_resources: vec![PODS.into()],
                ..Default::default()
            }),
            ..Default::default()
        };
        Import { request, notes }
    }
}
