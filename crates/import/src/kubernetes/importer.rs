//! `kubectl get nodes,pods -A -o json` (or `-o yaml`), and manifests beside it, as a request.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use schedpolicy_api as api;

use super::NO_QUEUE;
use super::cluster::{Cluster, Mapping};
use super::gangs::Membership;
use super::item::Item;
use super::list::Document;
use super::pod::Pod;
use super::queue::QueueSpec;
use super::selectors::label;
use crate::document::{Origin, Text};
use crate::{Error, Import, Notes};

const EXPECTED: &str = "the output of `kubectl get nodes,pods -A -o json` or `-o yaml`";

/// Gathers objects from any number of files.
#[derive(Default)]
pub struct Importer {
    /// The pod label whose values are the units of fairness, instead of namespaces.
    group_by_label: Option<String>,
    cluster: Cluster,
    other_kinds: BTreeSet<String>,
    is_cut_short: bool,
}

impl Importer {
    pub fn new(group_by_label: Option<String>) -> Self {
        Self { group_by_label, ..Self::default() }
    }

    pub fn read(&mut self, file: impl Read) -> Result<(), Error> {
        let text =
            Text::open(file)?.without_lines_between("==== START logs for ", "==== END logs for ");
        text.each(EXPECTED, Origin::Cluster, |Document { items, is_cut_short }| {
            self.is_cut_short |= is_cut_short;
            items.into_iter().try_for_each(|item| self.add(item))
        })
    }

    fn add(&mut self, mut item: Item) -> Result<(), Error> {
        match &mut item {
            Item::Other { kind } if ["", "Status"].contains(&kind.as_str()) => {
                let found = "no Kubernetes nodes or pods".into();
                return Err(Error::Unexpected { expected: EXPECTED, found });
            }
            Item::Other { kind } => drop(self.other_kinds.insert(kind.clone())),
            // A manifest may have the name of a pod, or of a manifest of another kind.
            Item::Pod(pod) if pod.replicas.is_some() => {
                while self.cluster.pods.get(&pod.id).is_some_and(|other| other != pod) {
                    pod.id += "+";
                }
            }
            _ => {}
        }
        self.cluster.apply(item);
        Ok(())
    }

    pub fn finish(self) -> Import {
        let (cluster, mut notes) = (&self.cluster, Notes::default());
        let waiting: Vec<_> = cluster.live_pods().filter(|pod| is_waiting(pod)).collect();
        let mapping = cluster.mapping(waiting.iter().copied());
        let mut applications = Applications { importer: &self, all: BTreeMap::new() };
        let candidates = self.candidates(&waiting, &mapping, &mut applications, &mut notes);

        let (mut containers, mut missing_nodes) = (Vec::new(), BTreeSet::new());
        for pod in cluster.live_pods().filter(|pod| pod.is_bound()) {
            let application = applications.of(pod);
            if cluster.nodes.contains_key(&pod.node) {
                let container =
                    containers.push_mut(mapping.container(pod, &application.id, &pod.node));
                container.request.get_or_insert_default().remark.clone_from(&pod.remark);
            } else {
                application
                    .allocated
                    .get_or_insert_default()
                    .combine(pod.amounts(), i64::saturating_add);
                missing_nodes.insert(&pod.node);
            }
        }
        notes.about("pods run on nodes that are not in the input", missing_nodes);
        self.note_what_is_left_out(&mut notes);

        let applications: Vec<_> = applications.all.into_values().collect();
        let snapshot = api::ClusterSnapshot {
            nodes: mapping.nodes(&candidates),
            queues: self.queues(&applications),
            applications,
            containers,
            budgets: mapping.budgets(),
            ..Default::default()
        };
        let request = api::EvaluateRequest {
            cluster: Some(snapshot),
            candidates,
            policy: Some(mapping.policy()),
            ..Default::default()
        };
        Import { request, notes: notes.0 }
    }

    fn candidates<'a>(
        &'a self,
        waiting: &[&'a Pod],
        mapping: &Mapping<'a>,
        applications: &mut Applications,
        notes: &mut Notes,
    ) -> Vec<api::Candidate> {
        let gangs = self.cluster.gangs(is_waiting);
        let mut unsized_gangs = BTreeSet::new();
        let mut candidates = Vec::with_capacity(waiting.len());
        for &pod in waiting {
            let candidate = candidates.push_mut(mapping.candidate(pod));
            candidate.application.clone_from(&applications.of(pod).id);
            candidate.remark.clone_from(&pod.remark);
            match gangs.get(pod.id.as_str()) {
                None => {}
                Some(&Membership::Member { gang, .. }) => candidate.gang = gang.into(),
                Some(&Membership::SizeUnknown { gang }) => {
                    unsized_gangs.insert(format!("{}/{gang}", pod.namespace()));
                    candidate.gang = gang.into();
                }
                Some(Membership::TooFew { gang, present, size }) => {
                    candidate.unmodelled_constraint =
                        format!("only {present} of the {size} pods of {gang} exist");
                }
            }
        }
        notes.about(
            "the sizes of these pod groups are unknown, so each is taken whole; add podgroups",
            unsized_gangs,
        );
        let mut unmodelled: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for candidate in
            candidates.iter().filter(|candidate| !candidate.unmodelled_constraint.is_empty())
        {
            unmodelled.entry(&candidate.unmodelled_constraint).or_default().push(&candidate.id);
        }
        for (constraint, pods) in unmodelled {
            notes.about(&format!("never shown as placed, because of {constraint}"), pods);
        }
        candidates
    }

    fn note_what_is_left_out(&self, notes: &mut Notes) {
        let pods = || self.cluster.live_pods();
        let gated = pods().filter(|pod| !pod.is_bound() && !is_waiting(pod));
        notes.about("left out until their scheduling gates are lifted", gated.map(|pod| &pod.id));
        let starting = pods().filter(|pod| pod.is_bound() && !pod.remark.is_empty());
        let reason =
            |pod: &Pod| format!("{} ({})", pod.id, pod.remark.split(':').next().unwrap_or(""));
        notes.about("pods that have a node, and wait to start there", starting.map(reason));
        notes.about("objects of other kinds were skipped", &self.other_kinds);
        let lacks_claims = self.cluster.lacks_claims()
            && pods().any(|pod| !pod.is_bound() && !pod.constraints.claims.is_empty());
        for (applies, note) in [
            (lacks_claims, "to check volumes, add pvc,pv,storageclasses to `kubectl get`".into()),
            (
                self.is_cut_short,
                "a list is cut short: it is one page of several, so the answers will be wrong"
                    .into(),
            ),
            (self.cluster.nodes.is_empty(), format!("the input has no nodes; expected {EXPECTED}")),
            (
                pods().next().is_none(),
                format!("the input has no running or pending pods; expected {EXPECTED}"),
            ),
        ] {
            notes.0.extend(applies.then_some(note));
        }
    }

    fn queues(&self, applications: &[api::Application]) -> Vec<api::Queue> {
        let queues = self
            .cluster
            .queues
            .iter()
            .filter_map(|(name, queue)| QueueSpec::message(name, &queue.spec).ok());
        let outside = applications.iter().any(|application| application.queue == NO_QUEUE);
        queues
            .chain(outside.then(|| api::Queue { name: NO_QUEUE.into(), ..Default::default() }))
            .collect()
    }
}

fn is_waiting(pod: &Pod) -> bool {
    !pod.is_bound() && !pod.has_succeeded && (pod.gates.is_empty() || pod.waits_for_queue())
}

struct Applications<'a> {
    importer: &'a Importer,
    all: BTreeMap<String, api::Application>,
}

impl Applications<'_> {
    fn of(&mut self, pod: &Pod) -> &mut api::Application {
        let Importer { cluster, group_by_label, .. } = self.importer;
        let namespace = pod.namespace();
        let id = match group_by_label.as_ref().map(|key| label(&pod.labels, key).unwrap_or("")) {
            None => namespace.to_owned(),
            // A label's value cannot hold a slash, so these cannot be taken for one.
            Some("") => format!("namespace/{namespace}"),
            Some(value) if cluster.queues.is_empty() => value.to_owned(),
            Some(value) => format!("{namespace}/{value}"),
        };
        self.all.entry(id).or_insert_with_key(|id| {
            let is_leaf = |name: &&String| {
                cluster.queues.contains_key(*name)
                    && cluster.queues.values().all(|other| other.spec["parent"] != **name)
            };
            let otherwise = if cluster.queues.is_empty() { "" } else { NO_QUEUE };
            let queue =
                cluster.namespaces.get(namespace).filter(is_leaf).map_or(otherwise, String::as_str);
            api::Application { id: id.clone(), queue: queue.into(), ..Default::default() }
        })
    }
}
