//! Why one workload waits.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, bail};
use schedpolicy_api::{
    self as api, Calculator, Candidate, EvaluateRequest, EvaluateResponse, Pending, PlanRequest,
    Reason, enum_words,
};
use schedpolicy_client::Backend;
use schedpolicy_engine::Method;
use serde::Serialize;

use super::unmodelled;
use super::what_if::belongs_to_node;
use super::workloads::{Index, Workload};

/// Each costs a call.
const MOST_AHEAD: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Why {
    pub calculator: &'static str,
    /// All that have the name, with the most containers waiting first.
    pub workloads: Vec<Waiting>,
    /// The rest is of the first workload's first candidate that waits, in the cluster as it is now.
    pub candidate: Option<String>,
    pub nodes: Vec<NodesWithCause>,
    /// How many containers go before it. Absent if a limit keeps it out of the line.
    pub containers_ahead: Option<u64>,
    pub ahead: Vec<Ahead>,
    /// Those with the name that have a node.
    pub running: Vec<Running>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    pub name: String,
    pub size: String,
    /// The node of each container that this round would grant.
    pub granted: Vec<String>,
    pub waiting: u64,
    pub why: String,
    /// Absent where a constraint that is not modelled decides that.
    pub can_waiting_help: Option<bool>,
    pub remark: String,
    #[serde(skip)]
    first_waiting: Option<String>,
}

#[derive(Serialize)]
pub struct NodesWithCause {
    /// Absent for those that would take it.
    pub cause: Option<String>,
    pub nodes: Vec<String>,
}

#[derive(Serialize)]
pub struct Ahead {
    pub name: String,
    pub containers: u64,
    pub rule: String,
}

#[derive(Serialize)]
pub struct Running {
    pub name: String,
    pub nodes: Vec<String>,
    pub remark: String,
}

fn count(candidate: &Candidate) -> u64 {
    candidate.count.unwrap_or(1).into()
}

/// The closest reading of the name that matches anything: an id, an application or queue, or part of an id.
fn matcher<'a>(
    name: &'a str,
    request: &PlanRequest,
    index: &'a Index,
) -> impl Fn(&Candidate) -> bool + use<'a> {
    let is_own_name =
        move |id: &str| id == name || id.split_once('/').is_some_and(|(_, own)| own == name);
    let running = request
        .cluster
        .iter()
        .flat_map(|cluster| &cluster.containers)
        .flat_map(|container| &container.request);
    let is_id =
        request.candidates.iter().chain(running).any(|candidate| is_own_name(&candidate.id));
    move |candidate| match () {
        () if index.is_application(name) => candidate.application == name,
        () if is_id => is_own_name(&candidate.id),
        () if index.is_queue(name) => {
            index.path(index.queue_of(&candidate.application)).any(|queue| queue == name)
        }
        () => candidate.id.contains(name.trim_end_matches('*')),
    }
}

pub fn ask(backend: &Backend, request: &PlanRequest, name: &str) -> Result<Why> {
    let answer = super::plan(backend, request)?;
    let index = Index::new(&request.cluster, &request.candidates);
    let is_meant = matcher(name, request, &index);
    let certain = unmodelled::certain_causes(backend, request)?;
    let pending: HashMap<_, _> =
        answer.pending.iter().map(|pending| (pending.candidate_id.as_str(), pending)).collect();
    let mut granted: HashMap<&str, Vec<&str>> = HashMap::new();
    answer
        .grants
        .iter()
        .for_each(|grant| granted.entry(&grant.candidate_id).or_default().push(&grant.node));

    let meant = request
        .candidates
        .iter()
        .filter(|candidate| is_meant(candidate))
        .map(|candidate| (candidate.id.as_str(), candidate));
    let workloads = index.group(meant, |_, candidate| candidate.unmodelled_constraint.clone());
    let mut workloads: Vec<_> =
        workloads.iter().map(|workload| waiting(workload, &granted, &pending, &certain)).collect();
    workloads.sort_by_key(|workload| std::cmp::Reverse(workload.waiting));

    let containers = request.cluster.iter().flat_map(|cluster| &cluster.containers);
    let running = containers.filter_map(|container| {
        Some((container.request.as_ref().filter(|request| is_meant(request))?, &container.node))
    });
    let running = index.group(
        running.map(|(request, node)| (request.id.as_str(), (request, node))),
        |_, (request, _)| request.remark.clone(),
    );
    let mut running: Vec<_> = (running.iter())
        .map(|all| Running {
            name: all.name(),
            nodes: all.items.iter().map(|&(_, node)| node.clone()).collect(),
            remark: all.first.remark.clone(),
        })
        .collect();
    running.sort_by_key(|running| running.remark.is_empty());
    if workloads.is_empty()
        && running.is_empty()
        && !index.is_application(name)
        && !index.is_queue(name)
    {
        bail!("no candidate, container, application or queue has {name:?} in its name");
    }

    let candidate = workloads.first().and_then(|workload| workload.first_waiting.clone());
    let mut why = Why {
        calculator: super::calculator_name(request),
        workloads,
        candidate,
        nodes: Vec::new(),
        containers_ahead: None,
        ahead: Vec::new(),
        running,
    };
    if let Some(candidate) = why.candidate.as_ref().and_then(|id| index.candidate(id)) {
        if why.workloads[0].can_waiting_help != Some(false)
            && never_fits_beside_daemons(backend, request, candidate)?
        {
            why.workloads[0].can_waiting_help = Some(false);
            why.workloads[0].why += "; no node has the room beside its DaemonSet and static pods";
        }
        let mut probe = Probe::new(backend, request);
        let candidate = Candidate { unmodelled_constraint: String::new(), ..candidate.clone() };
        why.nodes = probe.node_by_node(&candidate)?;
        (why.containers_ahead, why.ahead) =
            probe.ahead_of(&candidate, &request.candidates, &index)?;
    }
    Ok(why)
}

fn waiting(
    workload: &Workload<&Candidate>,
    granted: &HashMap<&str, Vec<&str>>,
    pending: &HashMap<&str, &Pending>,
    certain: &HashMap<String, Pending>,
) -> Waiting {
    let ids = || workload.items.iter().map(|candidate| candidate.id.as_str());
    let first = ids().find_map(|id| pending.get(id));
    let can_waiting_help = first.and_then(|first| match certain.get(&first.candidate_id) {
        Some(cause) => cause.never_fits.then_some(false),
        None => match first.reason() {
            Reason::UnmodelledConstraint | Reason::SearchGaveUp => None,
            _ => Some(!first.never_fits),
        },
    });
    let mut remarks = workload.items.iter().map(|candidate| &candidate.remark);
    Waiting {
        name: workload.name(),
        size: workload.size(),
        granted: ids()
            .filter_map(|id| granted.get(id))
            .flatten()
            .map(|&node| node.to_owned())
            .collect(),
        waiting: ids()
            .filter_map(|id| pending.get(id))
            .map(|pending| u64::from(pending.count))
            .sum(),
        why: first.map(|first| unmodelled::describe(first, certain)).unwrap_or_default(),
        can_waiting_help,
        remark: remarks.find(|remark| !remark.is_empty()).cloned().unwrap_or_default(),
        first_waiting: first.map(|first| first.candidate_id.clone()),
    }
}

/// The engine's emptied cluster is without them too, but they never leave.
fn never_fits_beside_daemons(
    backend: &Backend,
    request: &PlanRequest,
    candidate: &Candidate,
) -> Result<bool> {
    let Some(mut cluster) =
        request.cluster.clone().filter(|cluster| cluster.containers.iter().any(belongs_to_node))
    else {
        return Ok(false);
    };
    let mut nodes: HashMap<_, _> =
        cluster.nodes.iter_mut().map(|node| (&node.name, &mut node.capacity)).collect();
    for daemon in cluster
        .containers
        .extract_if(.., |container| belongs_to_node(container) && container.devices.is_empty())
    {
        let held = daemon
            .request
            .iter()
            .flat_map(|request| &request.resources)
            .flat_map(api::Resources::amounts);
        if let Some(Some(capacity)) = nodes.get_mut(&daemon.node) {
            capacity.combine(held, |all, own| (all - own).max(0));
        }
    }
    let is_with_it = |other: &&Candidate| {
        other.id == candidate.id
            || (!other.gang.is_empty()
                && (&other.application, &other.gang) == (&candidate.application, &candidate.gang))
    };
    let modelled =
        |other: &Candidate| Candidate { unmodelled_constraint: String::new(), ..other.clone() };
    let candidates = request.candidates.iter().filter(is_with_it).map(modelled).collect();
    let alone = PlanRequest {
        cluster: Some(cluster),
        candidates,
        policy: request.policy.clone(),
        calculator: request.calculator,
        ..Default::default()
    };
    Ok(super::plan(backend, &alone)?.pending.iter().any(|pending| pending.never_fits))
}

/// Evaluates other candidates against the request's cluster.
struct Probe<'a> {
    backend: &'a Backend,
    request: EvaluateRequest,
}

impl<'a> Probe<'a> {
    fn new(backend: &'a Backend, request: &PlanRequest) -> Self {
        let calculator = if request.calculator() == Calculator::Default {
            Calculator::Default
        } else {
            Calculator::Dominant
        };
        let request = EvaluateRequest {
            cluster: request.cluster.clone(),
            policy: request.policy.clone(),
            calculator: calculator.into(),
            ..Default::default()
        };
        Self { backend, request }
    }

    fn evaluate(&mut self, candidates: Vec<Candidate>, explain: bool) -> Result<api::Ordering> {
        (self.request.candidates, self.request.explain) = (candidates, explain);
        let answer: EvaluateResponse = self.backend.ask(Method::Evaluate, &self.request)?;
        Ok(answer.dominant_ordering.or(answer.default_ordering).unwrap_or_default())
    }

    /// The commonest cause first.
    fn node_by_node(&mut self, candidate: &Candidate) -> Result<Vec<NodesWithCause>> {
        let nodes =
            self.request.cluster.iter().flat_map(|cluster| &cluster.nodes).map(|node| &node.name);
        let nodes = nodes.filter(|&node| candidate.node.is_empty() || candidate.node == *node);
        let on_each = nodes
            .map(|node| Candidate {
                id: node.clone(),
                node: node.clone(),
                remark: String::new(),
                ..candidate.clone()
            })
            .collect();
        let ordering = self.evaluate(on_each, false)?;
        let mut by_cause: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for api::Rejection { candidate_id: node, reason, subject } in ordering.rejections {
            let cause = Reason::describe(reason, if subject == node { "" } else { &subject });
            by_cause.entry(Some(cause)).or_default().push(node);
        }
        ordering
            .candidate_ids
            .into_iter()
            .for_each(|node| by_cause.entry(None).or_default().push(node));
        let mut causes: Vec<_> =
            by_cause.into_iter().map(|(cause, nodes)| NodesWithCause { cause, nodes }).collect();
        causes.iter_mut().for_each(|cause| cause.nodes.sort());
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.nodes.len()));
        Ok(causes)
    }

    fn ahead_of(
        &mut self,
        candidate: &Candidate,
        all: &[Candidate],
        index: &Index,
    ) -> Result<(Option<u64>, Vec<Ahead>)> {
        let anywhere = |candidate: &Candidate| Candidate {
            node: String::new(),
            remark: String::new(),
            ..candidate.clone()
        };
        let others = all.iter().filter(|other| other.id != candidate.id);
        let order =
            self.evaluate(others.chain([candidate]).map(anywhere).collect(), false)?.candidate_ids;
        let Some(position) = order.iter().position(|id| *id == candidate.id) else {
            return Ok((None, Vec::new()));
        };
        let before: HashSet<_> = order[..position].iter().collect();
        let mut before: Vec<_> = all
            .iter()
            .filter(|other| before.contains(&other.id))
            .filter_map(|other| index.candidate(&other.id))
            .collect();
        let place: HashMap<_, _> = order.iter().zip(0..).collect();
        before.sort_by_key(|other| place.get(&other.id).copied().unwrap_or(0_usize));
        let containers = before.iter().map(|other| count(other)).sum();
        let workloads = index
            .group(before.into_iter().map(|other| (other.id.as_str(), count(other))), |_, _| ());
        let mut ahead = Vec::new();
        for workload in workloads.iter().take(MOST_AHEAD) {
            // An explanation names only the rule between neighbours, so the two are ordered alone.
            let pair = self.evaluate(vec![anywhere(workload.first), anywhere(candidate)], true)?;
            let steps = pair.explanation.unwrap_or_default().steps;
            let rule = match steps.get(1).filter(|step| step.candidate_id == candidate.id) {
                Some(step) if step.queue.is_empty() => enum_words(step.rule().as_str_name()),
                Some(step) => {
                    format!("{}, against {}", enum_words(step.rule().as_str_name()), step.queue)
                }
                None => "queue share, given what else waits".into(),
            };
            ahead.push(Ahead {
                name: workload.name(),
                containers: workload.items.iter().sum(),
                rule,
            });
        }
        Ok((Some(containers), ahead))
    }
}
