//! Validates a request and turns its names into small integers.

mod applications;
mod blacklist;
mod candidates;
mod containers;
mod failing_nodes;
mod likeness;
mod names;
mod nodes;
mod queues;
pub mod time;

use std::sync::LazyLock;

use foldhash::{HashSet, HashSetExt};
use schedpolicy_api as api;

pub use applications::{Application, ApplicationId};
pub use candidates::{Candidate, CandidateId, GangId, Locality, Preference, Target};
pub use containers::Container;
pub use likeness::{Likeness, Selectors};
pub use names::{ResourceNames, non_negative};
pub use nodes::{LocationId, NodeId, NodeResources, Nodes, POOL, sorted_set};
pub use queues::{Queue, QueueId, ROOT};

use crate::Limit;
use crate::call::Call;
use crate::error::{Error, Path, Result, quoted};
use crate::resources::Resources;
use failing_nodes::FailurePolicy;

pub struct Snapshot<'a> {
    pub names: ResourceNames<'a>,
    pub nodes: Nodes<'a>,
    /// The root, then level by level, siblings by name. With no queues the root is the only leaf.
    pub queues: Vec<Queue<'a>>,
    /// The last stands for the candidates that name none.
    pub applications: Vec<Application<'a>>,
    pub candidates: Vec<Candidate<'a>>,
    /// What they hold is already counted in the above.
    pub containers: Vec<Container<'a>>,
    /// The requests of containers that were moved and have left. They hold nothing. By id.
    pub departed: Vec<Candidate<'a>>,
    /// By name.
    pub budgets: Vec<&'a api::DisruptionBudget>,
    /// What the cluster has left.
    pub left: Resources,
    pub check_cpu: bool,
    pub numbering: Numbering,
}

/// How nodes, applications and candidates are numbered.
#[derive(Clone, Copy, PartialEq)]
pub enum Numbering {
    AsSent,
    /// Costs a sort, and makes even the number of search steps independent of the input's order.
    ByName,
}

impl Numbering {
    /// The items, each with its index in the request.
    fn apply<'a, T>(self, items: &'a [T], name: impl Fn(&'a T) -> &'a str) -> Vec<(usize, &'a T)> {
        let in_order = items.iter().enumerate();
        if self == Self::AsSent {
            return in_order.collect();
        }
        let mut names: Vec<_> = in_order.map(|(index, item)| (name(item), index)).collect();
        names.sort_by_key(|&(name, _)| name);
        names.into_iter().map(|(_, index)| (index, &items[index])).collect()
    }
}

struct NumberedLists<'a> {
    queues: queues::Tree<'a>,
    applications: applications::Numbered<'a>,
    candidates: Vec<(usize, &'a api::Candidate)>,
}

/// Tells whether each of a list's names is new, as they come in the order of their numbers.
struct SeenNames<'a> {
    numbering: Numbering,
    all: HashSet<&'a str>,
    last: Option<&'a str>,
}

impl<'a> SeenNames<'a> {
    fn new(numbering: Numbering, count: usize) -> Self {
        let kept = if numbering == Numbering::AsSent { count } else { 0 };
        Self { numbering, all: HashSet::with_capacity(kept), last: None }
    }

    fn insert(&mut self, name: &'a str) -> bool {
        match self.numbering {
            Numbering::AsSent => self.all.insert(name),
            Numbering::ByName => self.last.replace(name) != Some(name),
        }
    }
}

/// An application with a blacklist takes about as long to read as so many.
const CANDIDATES_PER_APPLICATION: usize = 5;

static NO_CLUSTER: LazyLock<api::ClusterSnapshot> = LazyLock::new(Default::default);
static NO_POLICY: LazyLock<api::Policy> = LazyLock::new(Default::default);

impl<'a> Snapshot<'a> {
    /// `moved` are sorted by id, and need a numbering by name. Those that cannot be read are dropped.
    pub fn new(
        cluster: Option<&'a api::ClusterSnapshot>,
        candidates: &'a [api::Candidate],
        moved: &'a [api::Candidate],
        policy: Option<&'a api::Policy>,
        numbering: Numbering,
        call: &Call,
    ) -> Result<Self> {
        let cluster = cluster.unwrap_or(&NO_CLUSTER);
        let policy = policy.unwrap_or(&NO_POLICY);
        let limits = call.limits;
        limits.check(Limit::Nodes, cluster.nodes.len(), "cluster.nodes")?;
        limits.check(Limit::Applications, cluster.applications.len(), "cluster.applications")?;
        limits.check(Limit::Queues, cluster.queues.len(), "cluster.queues")?;
        limits.check(Limit::RunningContainers, cluster.containers.len(), "cluster.containers")?;
        limits.check(Limit::Candidates, candidates.len(), "candidates")?;

        // 1. Resource names.
        let items = candidates.len().min(cluster.nodes.len() + cluster.applications.len());
        // The cluster goes to the second core throughout, which has decoded it and so has it in its cache.
        let (asked, present) = call.join(
            items,
            || names::distinct(names::in_candidates(candidates), limits),
            || names::distinct(names::in_cluster(cluster), limits),
        );
        let mut names = ResourceNames::new(present?.into_iter().chain(asked?), limits)?;
        names.unshare(&policy.unshared_resources).under("policy")?;
        names.set_device_resource(&policy.device_resource).under("policy.device_resource")?;

        // 2. Numbers for all that others refer to by name.
        let (numbered, nodes) = call.join(
            items,
            || {
                Ok(NumberedLists {
                    queues: queues::read(&cluster.queues, &names, limits).under("cluster")?,
                    applications: applications::number(&cluster.applications, numbering)
                        .under("cluster")?,
                    candidates: candidates::number(candidates, numbering)?,
                })
            },
            || Nodes::new(cluster, &names, numbering, call).under("cluster"),
        );
        let mut nodes = nodes?;
        let NumberedLists { queues: tree, applications, candidates } = numbered?;
        let mut queues = tree.queues;

        // 3. Applications and candidates. The second core takes the former, and enough of the latter to make half.
        let failures = FailurePolicy::new(cluster, policy)?;
        let reader = candidates::Reader {
            names: &names,
            nodes: &nodes,
            policy,
            priorities: applications.messages.iter().map(|(_, message)| message.priority).collect(),
            application_ids: applications.ids,
            has_queues: queues.len() > 1,
        };
        let application_reader =
            applications::Reader { names: &names, nodes: &nodes, failures, queue_ids: tree.ids };
        let half =
            (candidates.len() + CANDIDATES_PER_APPLICATION * applications.messages.len()) / 2;
        let (early, late) = candidates.split_at(half.min(candidates.len()));
        let (early, applications_and_late) = call.join(
            early.len(),
            || reader.read(early, candidates.len(), call),
            || {
                let applications =
                    application_reader.read(&applications.messages, &mut queues, call);
                Ok((applications.under("cluster")?, reader.read(late, late.len(), call)))
            },
        );
        let (mut applications, late) = applications_and_late?;
        let mut candidates = early?;
        candidates.append(&mut late?);

        // 4. Running containers, and the sums that they are part of.
        let budgets = containers::read_budgets(&cluster.budgets).under("cluster")?;
        let mut containers =
            containers::read(&cluster.containers, &budgets, &reader, numbering, call)
                .under("cluster")?;
        let unlisted = moved.iter().filter(|it| containers::find(&containers, &it.id).is_none());
        let mut departed: Vec<_> = unlisted.filter_map(|it| reader.read_one(it).ok()).collect();
        let listed = containers.iter_mut().map(|container| &mut container.request);
        let requests = candidates.iter_mut().chain(listed).chain(&mut departed);
        for (number, request) in requests.enumerate() {
            request.number = number;
        }
        containers::mark_started_gangs(&containers, &mut candidates);
        let held =
            containers::hold(&mut containers, &names, &mut nodes, &mut queues, &mut applications)
                .under("cluster")?;
        let free = nodes.add_up(cluster, &names).under("cluster")?;
        let capacity = nodes.capacity.clone();
        for queue in &mut queues {
            queue.scale_to(&capacity);
        }
        let left = if nodes.partial { capacity.minus(&held) } else { free };
        if nodes.all.is_empty() {
            nodes.resources.push(NodeResources { capacity, held, devices: None });
        }
        Ok(Self {
            names,
            nodes,
            queues,
            applications,
            candidates,
            containers,
            departed,
            budgets,
            left,
            check_cpu: policy.check_cpu,
            numbering,
        })
    }

    /// Candidates are numbered first, then the listed containers, then the departed.
    pub fn request(&self, id: CandidateId) -> &Candidate<'a> {
        self.candidates.get(id).unwrap_or_else(|| {
            let position = id - self.candidates.len();
            match self.containers.get(position) {
                Some(container) => &container.request,
                None => &self.departed[position - self.containers.len()],
            }
        })
    }

    /// Needs a numbering by name.
    pub fn find_candidate(&self, id: &str) -> Option<CandidateId> {
        self.candidates.binary_search_by_key(&id, |candidate| candidate.id).ok()
    }

    /// Needs a numbering by name.
    pub fn find_container(&self, id: &str) -> Option<&Container<'a>> {
        containers::find(&self.containers, id)
    }

    pub fn has_departed(&self, id: CandidateId) -> bool {
        id >= self.candidates.len() + self.containers.len()
    }

    pub fn request_count(&self) -> usize {
        self.candidates.len() + self.containers.len() + self.departed.len()
    }

    pub fn has_queues(&self) -> bool {
        self.queues.len() > 1
    }

    pub fn application_of(&self, candidate: &Candidate) -> &Application<'a> {
        &self.applications[candidate.application]
    }

    pub fn leaf_of(&self, candidate: &Candidate) -> QueueId {
        self.application_of(candidate).queue
    }

    /// The queue and its ancestors, without the root.
    pub fn path(&self, queue: QueueId) -> impl Iterator<Item = QueueId> + Clone {
        std::iter::successors(Some(queue), |&id| Some(self.queues[id].parent))
            .take_while(|&id| id != ROOT)
    }

    pub fn blacklists(&self, call: &Call) -> Result<Vec<api::ResolvedBlacklist>> {
        let mut resolved: Vec<_> = (self.applications.iter())
            .filter_map(|application| Some((application.id, application.blacklist.as_deref()?)))
            .collect();
        resolved.sort_unstable_by_key(|&(id, _)| id);
        resolved.into_iter().map(|(id, blacklist)| blacklist.report(id, call)).collect()
    }
}

/// Adds `amounts` to a sum that the API's int64 must be able to hold.
fn accumulate(
    sum: &mut Resources,
    amounts: &Resources,
    names: &ResourceNames,
    field: &str,
) -> Result<()> {
    sum.add(amounts);
    let Some((id, _)) = sum.iter().find(|&(_, amount)| amount > i64::MAX as u64) else {
        return Ok(());
    };
    let name = quoted(names.name(id));
    Err(Error::invalid(field, format_args!("brings the sum of {name} past 2^63 - 1")))
}

/// Checks an id or a name; `is_new` says that it was not seen before.
fn check_name(field: &str, name: &str, is_new: bool) -> Result<()> {
    if name.is_empty() {
        Err(Error::empty(field))
    } else if is_new {
        Ok(())
    } else {
        Err(Error::repeated(field, name))
    }
}

pub fn check_percent(field: &str, percent: u32) -> Result<u32> {
    if percent > 100 {
        return Err(Error::invalid(field, format_args!("{percent} is over 100")));
    }
    Ok(percent)
}

pub fn check_not_empty(field: &str, names: &[String]) -> Result<()> {
    match names.iter().position(String::is_empty) {
        Some(index) => Err(Error::empty(format_args!("{field}[{index}]"))),
        None => Ok(()),
    }
}

/// Checks a list of nodes and racks to close.
pub fn check_closable(field: &str, names: &[String]) -> Result<()> {
    match names.iter().position(|name| name == "*") {
        Some(index) => Err(Error::invalid(
            format_args!("{field}[{index}]"),
            "\"*\" is not allowed: name the nodes or racks",
        )),
        None => check_not_empty(field, names),
    }
}
