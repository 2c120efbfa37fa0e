//! Candidates, and where they would rather run.

use foldhash::HashMap;
use schedpolicy_api::{self as api, label_requirement::Operator};

use super::nodes::sorted_set;
use super::time::{self, NEVER, Nanos};
use super::{ApplicationId, LocationId, NodeId, Nodes, Numbering, ResourceNames};
use super::{SeenNames, check_name, check_not_empty};
use crate::call::Call;
use crate::error::{Error, Path, Result, known_enum, quoted};
use crate::resources::Resources;

pub type CandidateId = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GangId<'a> {
    application: ApplicationId,
    name: &'a str,
}

/// The node that a candidate proposes.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Unset,
    Node(NodeId),
    NotSent,
}

/// How well a node suits a candidate, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Locality {
    NamedNode,
    NoPreference,
    Rack,
    Elsewhere,
}

/// Every list is sorted.
pub struct Preference {
    pub nodes: Vec<NodeId>,
    pub named_racks: Vec<LocationId>,
    /// The racks that it names, and those of the nodes that it names.
    pub racks: Vec<LocationId>,
    pub strict: bool,
    /// It waits rather than take anything worse.
    pub worst_accepted: Locality,
}

pub struct Candidate<'a> {
    pub message: &'a api::Candidate,
    pub id: &'a str,
    /// As [`Snapshot::request`](super::Snapshot::request) knows it.
    pub number: CandidateId,
    pub application: ApplicationId,
    pub resources: Resources,
    pub target: Target,
    pub preference: Option<Box<Preference>>,
    /// Its own, else its application's.
    pub priority: i32,
    pub rank: i32,
    pub submitted: Nanos,
    pub master: bool,
    pub count: u32,
    pub times_evicted: u32,
    /// These repeat what `message` says, which is rarely in the processor's cache.
    pub is_unmodelled: bool,
    pub has_requirements: bool,
    pub has_tolerations: bool,
    pub never_preempts: bool,
    pub in_gang: bool,
    /// Some of its gang is running.
    pub completes_gang: bool,
}

impl<'a> Candidate<'a> {
    pub fn locality(&self, node: NodeId, nodes: &Nodes) -> Locality {
        match &self.preference {
            None => Locality::NoPreference,
            Some(preference) if preference.nodes.binary_search(&node).is_ok() => {
                Locality::NamedNode
            }
            Some(preference) if is_in(node, &preference.racks, nodes) => Locality::Rack,
            Some(_) => Locality::Elsewhere,
        }
    }

    pub fn is_strict(&self) -> bool {
        self.preference.as_ref().is_some_and(|preference| preference.strict)
    }

    pub fn strictly_refuses(&self, node: NodeId, nodes: &Nodes) -> bool {
        self.preference.as_ref().is_some_and(|preference| {
            preference.strict
                && preference.nodes.binary_search(&node).is_err()
                && !is_in(node, &preference.named_racks, nodes)
        })
    }

    pub fn proposed_node(&self) -> Option<NodeId> {
        match self.target {
            Target::Node(node) => Some(node),
            Target::Unset | Target::NotSent => None,
        }
    }

    /// As a list of one.
    pub fn locality_as_proposed(&self, nodes: &Nodes) -> &'static [Locality] {
        use Locality::*;
        let locality = self.proposed_node().map_or(NoPreference, |node| self.locality(node, nodes));
        std::slice::from_ref(&[NamedNode, NoPreference, Rack, Elsewhere][locality as usize])
    }

    pub fn gang(&self) -> Option<GangId<'a>> {
        self.in_gang.then(|| GangId { application: self.application, name: &self.message.gang })
    }

    pub fn is_in_gang_with(&self, other: &Self) -> bool {
        self.in_gang && self.gang() == other.gang()
    }

    pub fn waits_at(&self, locality: Locality) -> bool {
        self.preference.as_ref().is_some_and(|preference| locality > preference.worst_accepted)
    }
}

fn is_in(node: NodeId, racks: &[LocationId], nodes: &Nodes) -> bool {
    nodes.all[node].rack.is_some_and(|rack| racks.binary_search(&rack).is_ok())
}

pub struct Reader<'a, 'r> {
    pub names: &'r ResourceNames<'a>,
    pub nodes: &'r Nodes<'a>,
    pub policy: &'a api::Policy,
    /// By application, without the one that stands for none.
    pub priorities: Vec<i32>,
    pub application_ids: HashMap<&'a str, ApplicationId>,
    pub has_queues: bool,
}

/// The messages in the order of their numbers, each with its index in the request.
pub fn number(
    messages: &[api::Candidate],
    numbering: Numbering,
) -> Result<Vec<(usize, &api::Candidate)>> {
    let numbered = numbering.apply(messages, |candidate| &candidate.id);
    let mut ids = SeenNames::new(numbering, messages.len());
    for &(index, api::Candidate { id, .. }) in &numbered {
        check_name("id", id, ids.insert(id)).at("candidates", index)?;
    }
    Ok(numbered)
}

impl<'a> Reader<'a, '_> {
    pub fn read(
        &self,
        numbered: &[(usize, &'a api::Candidate)],
        capacity: usize,
        call: &Call,
    ) -> Result<Vec<Candidate<'a>>> {
        let mut candidates = Vec::with_capacity(capacity);
        for &(index, message) in numbered {
            call.tick(index)?;
            candidates.push(self.read_one(message).at("candidates", index)?);
        }
        Ok(candidates)
    }

    pub fn read_one(&self, message: &'a api::Candidate) -> Result<Candidate<'a>> {
        if message.count == Some(0) {
            return Err(Error::invalid("count", "must be at least 1"));
        }
        for (index, requirement) in message.node_requirements.iter().enumerate() {
            check_requirement(requirement).at("node_requirements", index)?;
        }
        let application = self.application(&message.application)?;
        let preference = message.locality.as_ref().map(|locality| self.preference(locality));
        Ok(Candidate {
            message,
            id: &message.id,
            number: 0,
            application,
            resources: self.names.read("resources", &message.resources)?,
            target: match message.node.as_str() {
                "" => Target::Unset,
                name => self.nodes.find(name).map_or(Target::NotSent, Target::Node),
            },
            preference: preference.transpose().under("locality")?.flatten(),
            priority: message.priority.or(self.priorities.get(application).copied()).unwrap_or(0),
            rank: message.priority_rank,
            submitted: time::read("submitted_at", &message.submitted_at)?.unwrap_or(NEVER),
            master: message.application_master,
            count: message.count.unwrap_or(1),
            times_evicted: message.times_evicted,
            is_unmodelled: !message.unmodelled_constraint.is_empty(),
            has_requirements: !message.node_requirements.is_empty(),
            has_tolerations: !message.tolerations.is_empty(),
            never_preempts: message.never_preempts,
            in_gang: !message.gang.is_empty(),
            completes_gang: false,
        })
    }

    fn application(&self, id: &str) -> Result<ApplicationId> {
        match id {
            "" if self.has_queues => {
                Err(Error::invalid("application", "is required when the snapshot has queues"))
            }
            "" => Ok(self.priorities.len()),
            _ => (self.application_ids.get(id).copied()).ok_or_else(|| {
                Error::invalid("application", format!("unknown application {}", quoted(id)))
            }),
        }
    }

    fn preference(&self, locality: &api::Locality) -> Result<Option<Box<Preference>>> {
        check_not_empty("nodes", &locality.nodes)?;
        check_not_empty("racks", &locality.racks)?;
        let names_none = locality.nodes.is_empty() && locality.racks.is_empty();
        if (names_none && !locality.strict) || self.nodes.all.is_empty() {
            return Ok(None);
        }
        let nodes = sorted_set(locality.nodes.iter().filter_map(|name| self.nodes.find(name)));
        let named_racks = self.nodes.known_locations(locality.racks.iter().map(String::as_str));
        let implied_racks = nodes.iter().filter_map(|&node| self.nodes.all[node].rack);
        let racks = sorted_set(implied_racks.chain(named_racks.iter().copied()));

        let waited = |delay: u32| locality.missed_offers >= delay.min(self.nodes.cluster_size);
        let node_delay = self.policy.node_locality_delay;
        let worst_accepted = if waited(node_delay.saturating_add(self.policy.rack_locality_delay)) {
            Locality::Elsewhere
        } else if waited(node_delay) || locality.nodes.is_empty() {
            Locality::Rack
        } else {
            Locality::NamedNode
        };
        Ok(Some(Box::new(Preference {
            nodes,
            named_racks,
            racks,
            strict: locality.strict,
            worst_accepted,
        })))
    }
}

fn check_requirement(requirement: &api::LabelRequirement) -> Result<()> {
    if requirement.key.is_empty() {
        return Err(Error::empty("key"));
    }
    let operator = known_enum("operator", requirement.operator)?;
    if matches!(operator, Operator::Exists | Operator::DoesNotExist)
        && !requirement.values.is_empty()
    {
        return Err(Error::invalid(
            "values",
            format_args!("would be ignored by {}", operator.as_str_name()),
        ));
    }
    Ok(())
}
