//! The tree of queues that is in force, and each Queue's status.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::Timestamp;
use schedpolicy_api::{self as api, Resources};
use schedpolicy_engine::{Engine, Error};
use schedpolicy_import::kubernetes::{Cluster, PODS, QueueSpec};
use serde_json::{Value, json};

/// Specs by name.
type Specs = BTreeMap<String, Value>;

#[derive(Default)]
pub struct Tree {
    /// The last good ones.
    in_force: Option<Specs>,
    pub messages: Vec<api::Queue>,
    /// Why the cluster's own Queues are not in force, with the name of the one at fault.
    problem: Option<(String, String)>,
    seen: Option<Specs>,
}

/// The engine says what a tree is.
fn validate(specs: &Specs) -> Result<Vec<api::Queue>, (String, String)> {
    let message = |(name, spec): (&String, _)| {
        QueueSpec::message(name, spec).map_err(|error| (name.clone(), error.to_string()))
    };
    let queues: Vec<_> = specs.iter().map(message).collect::<Result<_, _>>()?;
    let cluster = api::ClusterSnapshot { queues: queues.clone(), ..Default::default() };
    let Err(error) =
        Engine::default().plan(&api::PlanRequest { cluster: Some(cluster), ..Default::default() })
    else {
        return Ok(queues);
    };
    let path = match &error {
        Error::Invalid { field, .. } | Error::OverLimit { field, .. } => {
            field.strip_prefix("cluster.queues[")
        }
        _ => None,
    };
    let at_fault = path.and_then(|path| queues.get(path.split_once(']')?.0.parse::<usize>().ok()?));
    let name = at_fault.map(|queue| queue.name.clone()).unwrap_or_default();
    let message = error.to_string();
    let in_spec = message.split_once("].").map(|(_, rest)| format!("queue {name}: spec.{rest}"));
    Err((name, in_spec.unwrap_or(message)))
}

impl Tree {
    pub fn update(&mut self, cluster: &Cluster) {
        let specs: Specs =
            cluster.queues.iter().map(|(name, queue)| (name.clone(), queue.spec.clone())).collect();
        if self.seen.as_ref() == Some(&specs) {
            return;
        }
        match validate(&specs) {
            Ok(messages) => {
                (self.messages, self.in_force, self.problem) = (messages, Some(specs.clone()), None)
            }
            Err(problem) => self.problem = Some(problem),
        }
        self.seen = Some(specs);
        // A new leader finds the last good tree in the statuses.
        if self.in_force.is_none() {
            let paths =
                cluster.queues.values().filter_map(|queue| queue.status["inForce"].as_object());
            let stored: Specs =
                paths.flatten().map(|(name, spec)| (name.clone(), spec.clone())).collect();
            (self.messages, self.in_force) = validate(&stored)
                .map_or((Vec::new(), Some(Specs::new())), |messages| (messages, Some(stored)));
        }
    }

    /// Why pods cannot go in a queue, if they cannot.
    pub fn refusal(&self, queue: &str) -> Option<String> {
        if self.spec(queue).is_none() {
            Some(format!("the namespace's queue {queue} does not exist, or is not ready"))
        } else if self.messages.iter().any(|other| other.parent == queue) {
            Some(format!("the namespace's queue {queue} has queues below it: name one of those"))
        } else {
            None
        }
    }

    fn spec(&self, name: &str) -> Option<(&String, &Value)> {
        self.in_force.as_ref()?.get_key_value(name)
    }

    /// A queue and its ancestors.
    fn path(&self, name: &str) -> impl Iterator<Item = (&String, &Value)> {
        std::iter::successors(self.spec(name), |(_, spec)| self.spec(spec["parent"].as_str()?))
    }

    /// The statuses that differ from what the Queues have.
    pub fn changed_statuses(&self, cluster: &Cluster) -> Vec<(String, Value)> {
        let mut by_namespace: HashMap<&str, Usage> = HashMap::new();
        for pod in
            cluster.live_pods().filter(|pod| cluster.namespaces.contains_key(pod.namespace()))
        {
            let usage = by_namespace.entry(pod.namespace()).or_default();
            if pod.is_bound() || pod.release.is_some() {
                usage.held.combine(pod.amounts(), i64::saturating_add);
            }
            usage.pending += u64::from(pod.waits_for_queue());
        }
        let mut by_queue: HashMap<&str, Usage> = HashMap::new();
        for (namespace, usage) in by_namespace {
            for (name, _) in self.path(&cluster.namespaces[namespace]) {
                let sum = by_queue.entry(name).or_default();
                sum.held.combine(usage.held.amounts(), i64::saturating_add);
                sum.pending += usage.pending;
            }
        }
        let guarantees: HashMap<_, _> =
            self.messages.iter().map(|queue| (&queue.name, &queue.guaranteed)).collect();
        let statuses = cluster.queues.iter().filter_map(|(name, queue)| {
            let Usage { mut held, pending } = by_queue.remove(name.as_str()).unwrap_or_default();
            let admitted = held.extended.remove(PODS).unwrap_or(0);
            let is_in_force = self.spec(name).is_some_and(|(_, spec)| *spec == queue.spec);
            let mut ready = self.condition(name, is_in_force);
            let before = &queue.status["conditions"][0];
            ready["observedGeneration"] = queue.generation.into();
            ready["lastTransitionTime"] = match before["status"] == ready["status"] {
                true => before["lastTransitionTime"].clone(),
                false => format!("{:.0}", Timestamp::now()).into(),
            };
            let or_empty = |spec: &Value| if spec.is_null() { json!({}) } else { spec.clone() };
            let status = json!({
                "guaranteed": guarantees.get(name).copied().cloned().flatten().unwrap_or_default().to_string(),
                "held": held.to_string(),
                "admitted": admitted,
                "pending": pending,
                "inForce": self.path(name).map(|(name, spec)| (name.clone(), or_empty(spec))).collect::<serde_json::Map<_, _>>(),
                "conditions": [ready],
            });
            (status != queue.status).then(|| (name.clone(), status))
        });
        statuses.collect()
    }

    fn condition(&self, name: &str, is_in_force: bool) -> Value {
        let (status, reason, message) = match &self.problem {
            Some((at_fault, problem)) if at_fault == name || !is_in_force => {
                ("False", "BrokenTree", format!("{problem}. The last good tree stays in force."))
            }
            _ => ("True", "InForce", String::new()),
        };
        json!({"type": "Ready", "status": status, "reason": reason, "message": message})
    }
}

#[derive(Default)]
struct Usage {
    held: Resources,
    pending: u64,
}
