//! Selectors of nodes and of pods.

use std::collections::{BTreeMap, BTreeSet};

use schedpolicy_api::{self as api, label_requirement::Operator};
use serde::Serialize;

use super::fields::{PodTerm, Strings, objects};

const NODE_NAME: &str = "metadata.name";

/// Far smaller than a map, for the few labels of a pod.
pub type Labels = Box<[(Box<str>, Box<str>)]>;

pub fn label<'a>(labels: &'a Labels, key: &str) -> Option<&'a str> {
    labels.iter().find(|(other, _)| &**other == key).map(|(_, value)| &**value)
}

objects! {
    #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
    struct Selector {
        #[serde(skip_serializing)]
        match_labels: Strings,
        match_expressions: Vec<Expression>,
        match_fields: Vec<Expression>,
    }

    #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
    struct Expression {
        key: String,
        operator: String,
        values: Vec<String>,
    }
}

impl Expression {
    pub fn one_of(key: &str, values: Vec<String>) -> Self {
        Self { key: key.into(), operator: "In".into(), values }
    }

    fn operator(&self) -> Option<Operator> {
        match self.operator.as_str() {
            "In" => Some(Operator::In),
            "NotIn" => Some(Operator::NotIn),
            "Exists" => Some(Operator::Exists),
            "DoesNotExist" => Some(Operator::DoesNotExist),
            _ => None,
        }
    }
}

impl Selector {
    /// This term of a node affinity, narrowed to one node.
    pub fn on_node(&self, name: &str) -> Self {
        let mut narrowed = self.clone();
        narrowed.match_fields.push(Expression::one_of(NODE_NAME, vec![name.into()]));
        narrowed
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| label(labels, key) == Some(value))
            && self.match_expressions.iter().all(|expression| {
                let value = label(labels, &expression.key);
                expression
                    .operator()
                    .is_none_or(|operator| operator.holds(value, &expression.values))
            })
    }
}

/// Narrows a candidate to the nodes that any of `terms` allows, or says what cannot be expressed.
pub fn require(candidate: &mut api::Candidate, terms: &[Selector]) -> Result<(), &'static str> {
    let term = as_one_term(terms).ok_or("with several terms")?;
    match term.match_fields.as_slice() {
        [] if term.match_expressions.is_empty() => return Err("with an empty term"),
        [] => {}
        // How a DaemonSet and our controller pin their pods.
        [field] if field.key == NODE_NAME && field.operator == "In" && field.values.len() == 1 => {
            candidate.node.clone_from(&field.values[0]);
        }
        _ => return Err("on fields"),
    }
    for expression in term.match_expressions {
        let operator = expression.operator().ok_or("with Gt or Lt")?.into();
        let Expression { key, values, .. } = expression;
        candidate.node_requirements.push(api::LabelRequirement { key, operator, values });
    }
    Ok(())
}

/// Terms that each list values of the same label, such as one for each zone, are one term.
fn as_one_term(terms: &[Selector]) -> Option<Selector> {
    let (first, others) = terms.split_first()?;
    let mut merged = first.clone();
    for other in others {
        match (&mut merged.match_expressions[..], &other.match_expressions[..]) {
            ([all], [more])
                if [&all.operator, &more.operator] == ["In"; 2]
                    && all.key == more.key
                    && first.match_fields.is_empty()
                    && other.match_fields.is_empty() =>
            {
                all.values.extend(more.values.iter().cloned());
            }
            _ => return None,
        }
    }
    Some(merged)
}

/// The anti-affinity of the pods that run. It binds the pending pods that it selects, too.
#[derive(Default)]
pub struct AntiAffinities<'a> {
    /// By namespace and by one label that a selected pod must have. An empty string stands for any.
    selectors: BTreeMap<[&'a str; 3], BTreeSet<&'a Selector>>,
}

impl<'a> AntiAffinities<'a> {
    pub fn add(&mut self, own_namespace: &'a str, terms: &'a [PodTerm]) {
        for PodTerm { label_selector, namespaces, namespace_selector } in terms {
            let Some(selector) = label_selector else { continue };
            let namespaces = match namespace_selector {
                // Namespaces' labels are not kept.
                Some(_) => vec![""],
                None if namespaces.is_empty() => vec![own_namespace],
                None => namespaces.iter().map(String::as_str).collect(),
            };
            let first = selector.match_labels.first_key_value();
            let [key, value] = first.map_or([""; 2], |(key, value)| [key, value]);
            for namespace in namespaces {
                self.selectors.entry([namespace, key, value]).or_default().insert(selector);
            }
        }
    }

    pub fn select(&self, namespace: &'a str, labels: &'a Labels) -> bool {
        let pairs = labels.iter().map(|(key, value)| (&**key, &**value)).chain([("", "")]);
        let keys =
            pairs.flat_map(|(key, value)| [namespace, ""].map(|namespace| [namespace, key, value]));
        keys.filter_map(|key| self.selectors.get(&key))
            .flatten()
            .any(|selector| selector.selects(labels))
    }
}
