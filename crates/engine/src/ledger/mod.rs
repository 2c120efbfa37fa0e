//! What nodes, queues, users and applications hold, and how much more each may take.

mod handover;

use std::borrow::Cow;

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::call::Call;
use crate::devices::DeviceSet;
use crate::error::Result;
use crate::resources::{Caps, ResourceId, Resources};
use crate::snapshot::{
    ApplicationId, Candidate, CandidateId, Container, NodeId, NodeResources, QueueId, ROOT,
    Snapshot,
};
pub use handover::Claim;
use handover::Handover;

/// A [`Handover`] in a growing hash table.
const BYTES_PER_HANDOVER: usize = 1400;
/// A copy of a node, with its devices.
pub const BYTES_PER_NODE: usize = 256;

/// Something that holds resources under a limit. Every limit that a grant can use up is one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Account {
    Node(NodeId),
    Queue(QueueId),
    /// The application masters of a leaf.
    Masters(QueueId),
    /// One user's applications in a leaf, by their index in the ledger.
    User(usize),
}

/// One container on its node.
#[derive(Clone, Copy)]
pub struct Grant {
    pub candidate: CandidateId,
    pub node: NodeId,
    pub devices: DeviceSet,
}

/// Those of one container or one gang.
pub type Grants = SmallVec<[Grant; 1]>;

/// What one container takes, be it running, granted or reserved.
#[derive(Clone, Copy)]
pub struct Allocation<'a> {
    pub request: &'a Candidate<'a>,
    /// None if it takes room under its limits only.
    pub node: Option<NodeId>,
    pub devices: DeviceSet,
}

impl<'a> From<&'a Container<'a>> for Allocation<'a> {
    fn from(container: &'a Container<'a>) -> Self {
        Self { request: &container.request, node: container.node, devices: container.devices }
    }
}

#[derive(Clone, Default)]
struct Masters {
    held: Resources,
    /// Granted masters that ask for nothing, and so do not show in `held`.
    weightless: i32,
}

#[derive(Clone)]
struct UserAccount<'a> {
    maximum: &'a Caps,
    held: Resources,
}

#[derive(Clone)]
struct ApplicationAccount<'a> {
    held: Resources,
    leaf: QueueId,
    with_maxima: &'a [QueueId],
    /// Only where a user limit applies.
    user: Option<usize>,
}

#[derive(Clone)]
pub struct Ledger<'a> {
    snapshot: &'a Snapshot<'a>,
    nodes: Cow<'a, [NodeResources]>,
    /// By queue: the plain sum of all that is held below it.
    queues: Vec<Resources>,
    /// By queue.
    masters: Vec<Masters>,
    users: Vec<UserAccount<'a>>,
    applications: Vec<ApplicationAccount<'a>>,
    /// A node's `held` includes the extra of its handover. Other accounts' sums do not.
    handovers: HashMap<Account, Handover>,
}

impl<'a> Ledger<'a> {
    /// What the snapshot says is held.
    pub fn new(snapshot: &'a Snapshot<'a>, call: &Call) -> Result<Self> {
        let nodes = Cow::Borrowed(&snapshot.nodes.resources[..]);
        let mut ledger = Self::holding(snapshot, nodes, Resources::clone);
        for container in snapshot.containers.iter().filter(|container| container.is_terminating) {
            ledger.remove_from_node(container.into());
            ledger.claim(Claim::Terminating, container.into(), call)?;
        }
        if !ledger.handovers.is_empty() {
            call.reserve(ledger.nodes.len() * BYTES_PER_NODE)?;
        }
        Ok(ledger)
    }

    /// As it will be once terminating containers have left, with promises kept and no other reservation.
    pub fn settled(&self) -> Self {
        let mut ledger = Self { handovers: HashMap::new(), ..self.clone() };
        for (account, handover) in &self.handovers {
            if let Account::Node(node) = *account {
                charge_extra(&mut ledger.nodes.to_mut()[node], handover, u64::saturating_sub);
            }
        }
        ledger
    }

    /// The cluster as it would be if nothing ran.
    pub fn emptied(snapshot: &'a Snapshot<'a>) -> Self {
        let empty = |node: &NodeResources| {
            let mut node = NodeResources { held: Resources::default(), ..node.clone() };
            node.devices.iter_mut().for_each(|devices| devices.held.fill(0));
            node
        };
        Self::holding(snapshot, snapshot.nodes.resources.iter().map(empty).collect(), |_| {
            Resources::default()
        })
    }

    /// The same, for what concerns queues alone.
    pub fn of_empty_queues(snapshot: &'a Snapshot<'a>) -> Self {
        Self::holding(snapshot, Cow::default(), |_| Resources::default())
    }

    fn holding(
        snapshot: &'a Snapshot<'a>,
        nodes: Cow<'a, [NodeResources]>,
        held: impl Fn(&Resources) -> Resources,
    ) -> Self {
        let Snapshot { queues, applications, .. } = snapshot;
        let masters = queues.iter().map(|queue| held(&queue.masters));
        let mut ledger = Self {
            snapshot,
            nodes,
            queues: queues.iter().map(|queue| held(&queue.used)).collect(),
            masters: masters.map(|held| Masters { held, weightless: 0 }).collect(),
            users: Vec::new(),
            handovers: HashMap::new(),
            applications: Vec::with_capacity(applications.len()),
        };
        let mut user_ids = HashMap::new();
        for application in applications {
            let (limits, name) = (&queues[application.queue].user_limits, application.user);
            let held = held(&application.allocated);
            let maximum = limits.get(name).or_else(|| limits.get("")).filter(|_| !name.is_empty());
            let user = maximum.map(|maximum| {
                let user = *user_ids.entry((application.queue, name)).or_insert_with(|| {
                    ledger.users.push(UserAccount { maximum, held: Resources::default() });
                    ledger.users.len() - 1
                });
                ledger.users[user].held.add(&held);
                user
            });
            let (leaf, with_maxima) = (application.queue, &queues[application.queue].with_maxima);
            ledger.applications.push(ApplicationAccount { held, leaf, with_maxima, user });
        }
        ledger
    }

    /// One container on a node, on the tightest of its devices.
    #[inline]
    pub fn grant(&self, candidate: CandidateId, node: NodeId) -> Grant {
        let asked = &self.snapshot.candidates[candidate].resources;
        Grant { candidate, node, devices: self.devices_for(asked, node, 0) }
    }

    /// The `wished` devices if they can take the container, or else the tightest.
    #[inline]
    pub fn devices_for(&self, asked: &Resources, node: NodeId, wished: DeviceSet) -> DeviceSet {
        self.nodes[node].devices_for(asked, wished, &self.snapshot.names)
    }

    #[inline]
    pub fn allocation(&self, Grant { candidate, node, devices }: Grant) -> Allocation<'a> {
        Allocation { request: &self.snapshot.candidates[candidate], node: Some(node), devices }
    }

    #[inline]
    pub fn apply(&mut self, grant: Grant) {
        self.apply_to_limits(&self.snapshot.candidates[grant.candidate]);
        self.add_to_node(self.allocation(grant));
    }

    pub fn undo(&mut self, grant: Grant) {
        self.undo_in_limits(&self.snapshot.candidates[grant.candidate]);
        self.remove_from_node(self.allocation(grant));
    }

    /// Charges only its queues, user and application.
    #[inline]
    pub fn apply_to_limits(&mut self, candidate: &Candidate) {
        if candidate.master && candidate.resources.is_zero() {
            self.masters[self.snapshot.leaf_of(candidate)].weightless += 1;
        }
        self.change(candidate, Resources::add);
    }

    pub fn undo_in_limits(&mut self, candidate: &Candidate) {
        if candidate.master && candidate.resources.is_zero() {
            self.masters[self.snapshot.leaf_of(candidate)].weightless -= 1;
        }
        self.change(candidate, Resources::subtract);
    }

    #[inline]
    pub fn add_to_node(&mut self, Allocation { request, node, devices }: Allocation) {
        if let Some(node) = node {
            self.nodes.to_mut()[node].add(&request.resources, devices, &self.snapshot.names);
        }
    }

    #[inline]
    pub fn remove_from_node(&mut self, Allocation { request, node, devices }: Allocation) {
        if let Some(node) = node {
            self.nodes.to_mut()[node].subtract(&request.resources, devices, &self.snapshot.names);
        }
    }

    /// Takes room on its node and under its limits. Shares and guarantees do not see that.
    pub fn claim(&mut self, claim: Claim, allocation: Allocation, call: &Call) -> Result<()> {
        let known = self.handovers.len();
        self.change_claim(claim, allocation, u64::saturating_add);
        call.reserve((self.handovers.len() - known) * BYTES_PER_HANDOVER)
    }

    pub fn release(&mut self, claim: Claim, allocation: Allocation) {
        self.change_claim(claim, allocation, u64::saturating_sub);
    }

    fn change_claim(&mut self, claim: Claim, allocation: Allocation, change: fn(u64, u64) -> u64) {
        let Allocation { request, node, devices } = allocation;
        let asked = &request.resources;
        for account in self.limits_of(request) {
            self.handovers.entry(account).or_default().change(claim, asked, (0, 0), change);
        }
        if let Some(node) = node {
            let handover = self.handovers.entry(Account::Node(node)).or_default();
            let on_devices = (devices, self.snapshot.names.device_amount(asked));
            charge_extra(&mut self.nodes.to_mut()[node], handover, u64::saturating_sub);
            handover.change(claim, asked, on_devices, change);
            charge_extra(&mut self.nodes.to_mut()[node], handover, u64::saturating_add);
        }
    }

    #[inline]
    fn change(&mut self, candidate: &Candidate, change: impl Fn(&mut Resources, &Resources)) {
        let application = &mut self.applications[candidate.application];
        let (asked, leaf) = (&candidate.resources, application.leaf);
        change(&mut application.held, asked);
        if let Some(user) = application.user {
            change(&mut self.users[user].held, asked);
        }
        if candidate.master {
            change(&mut self.masters[leaf].held, asked);
        }
        self.snapshot.path(leaf).for_each(|queue| change(&mut self.queues[queue], asked));
    }

    /// Charges amounts that belong to no candidate to a leaf and its ancestors, the root included.
    pub fn apply_to_queues(&mut self, leaf: QueueId, amounts: &Resources) {
        self.snapshot.path(leaf).chain([ROOT]).for_each(|queue| self.queues[queue].add(amounts));
    }

    #[inline]
    pub fn has_limits(&self, candidate: &Candidate) -> bool {
        self.limits_of(candidate).next().is_some()
    }

    /// The accounts that limit a candidate on any node, in the order in which they are checked.
    #[inline]
    pub fn limits_of(&self, candidate: &Candidate) -> impl Iterator<Item = Account> + use<'a> {
        self.limits_in(candidate.application, candidate.master)
    }

    #[inline]
    pub fn limits_in(
        &self,
        application: ApplicationId,
        is_master: bool,
    ) -> impl Iterator<Item = Account> + use<'a> {
        let ApplicationAccount { leaf, with_maxima, user, .. } = self.applications[application];
        (with_maxima.iter().copied().map(Account::Queue))
            .chain(is_master.then_some(Account::Masters(leaf)))
            .chain(user.map(Account::User))
    }

    /// How much more of a resource the account may take. `u64::MAX` where it has no limit.
    #[inline]
    pub fn headroom(&self, account: Account, resource: ResourceId) -> u64 {
        let (limit, held) = match account {
            Account::Node(node) => {
                return self.nodes[node].headroom(resource, &self.snapshot.names);
            }
            Account::Queue(queue) => {
                (self.snapshot.queues[queue].maximum.get(resource), &self.queues[queue])
            }
            Account::Masters(leaf) => (self.master_limit(leaf, resource), &self.masters[leaf].held),
            Account::User(user) => (self.users[user].maximum.get(resource), &self.users[user].held),
        };
        let extra = || self.handovers.get(&account).map_or(0, |other| other.extra.get(resource));
        limit.map_or(u64::MAX, |limit| {
            limit.saturating_sub(held.get(resource)).saturating_sub(extra())
        })
    }

    fn master_limit(&self, leaf: QueueId, resource: ResourceId) -> Option<u64> {
        let Snapshot { queues, nodes, .. } = self.snapshot;
        // The first master is always let in, or a small queue could never start anything.
        let (masters, handover) =
            (&self.masters[leaf], self.handovers.get(&Account::Masters(leaf)));
        if masters.weightless <= 0
            && masters.held.is_zero()
            && handover.is_none_or(|handover| handover.extra.is_zero())
        {
            return None;
        }
        let of_the_queue = queues[leaf].master_limit_percent.map(|percent| {
            let maxima =
                queues[leaf].with_maxima.iter().filter_map(|&id| queues[id].maximum.get(resource));
            let most = maxima.fold(nodes.capacity.get(resource), u64::min);
            (u128::from(most) * u128::from(percent) / 100) as u64
        });
        of_the_queue.or(queues[leaf].master_maximum.get(resource))
    }

    /// Whether the limits of queues and users would let all these containers in.
    pub fn is_within_limits(
        &mut self,
        containers: &[CandidateId],
        lets_in: impl Fn(&Self, &Candidate) -> bool,
    ) -> bool {
        let candidates = &self.snapshot.candidates;
        let containers = containers.iter().map(|&id| &candidates[id]);
        let let_in = containers.clone().take_while(|candidate| {
            lets_in(self, candidate).then(|| self.apply_to_limits(candidate)).is_some()
        });
        let count = let_in.count();
        containers.clone().take(count).for_each(|candidate| self.undo_in_limits(candidate));
        count == containers.len()
    }

    #[inline]
    pub fn node(&self, node: NodeId) -> &NodeResources {
        &self.nodes[node]
    }

    #[inline]
    pub fn held_by_queue(&self, queue: QueueId) -> &Resources {
        &self.queues[queue]
    }

    #[inline]
    pub fn held_by_application(&self, application: ApplicationId) -> &Resources {
        &self.applications[application].held
    }
}

fn charge_extra(node: &mut NodeResources, handover: &Handover, change: fn(u64, u64) -> u64) {
    node.held.merge(&handover.extra, change);
    let devices = node.devices.iter_mut().flat_map(|devices| &mut devices.held);
    devices.zip(handover.extra_by_device()).for_each(|(held, extra)| *held = change(*held, extra));
}
