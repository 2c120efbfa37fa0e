//! What nodes, queues, users and applications hold, and how much more each may take.

use std::borrow::Cow;

use foldhash::{HashMap, HashMapExt};

use super::claims::{Change, Claim, Claims, View, taken};
use crate::call::Call;
use crate::devices::DeviceSet;
use crate::error::Result;
use crate::resources::{Caps, ResourceId, Resources};
use crate::snapshot::{ApplicationId, Candidate, NodeId, NodeResources, QueueId, ROOT, Snapshot};

/// One account's [`Claims`] in a growing hash table.
const BYTES_PER_CLAIMS: usize = 1800;
/// A copy of a node, with its devices.
const BYTES_PER_NODE: usize = 256;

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

#[derive(Default)]
struct Masters {
    held: Resources,
    /// Granted masters that ask for nothing, and so do not show in `held`.
    weightless: i64,
}

struct UserAccount<'a> {
    maximum: &'a Caps,
    held: Resources,
}

struct ApplicationAccount<'a> {
    held: Resources,
    leaf: QueueId,
    with_maxima: &'a [QueueId],
    /// Only where a user limit applies.
    user: Option<usize>,
}

/// The sums of queues, masters, users and applications count promised containers as running. Those of
/// nodes do not.
pub struct Ledger<'a> {
    snapshot: &'a Snapshot<'a>,
    nodes: Cow<'a, [NodeResources]>,
    /// By queue: the plain sum of all that is held below it.
    queues: Vec<Resources>,
    /// By queue.
    masters: Vec<Masters>,
    users: Vec<UserAccount<'a>>,
    applications: Vec<ApplicationAccount<'a>>,
    /// By node, up to the last that has any.
    node_claims: Vec<Option<Box<Claims>>>,
    limit_claims: HashMap<Account, Claims>,
    /// Accounts that have come to have claims, and whose memory has not been asked for yet.
    new_claims: usize,
}

impl<'a> Ledger<'a> {
    /// What the snapshot says is held.
    pub fn new(snapshot: &'a Snapshot<'a>, call: &Call) -> Result<Self> {
        let mut ledger = Self::holding(snapshot, Resources::clone);
        for container in snapshot.containers.iter().filter(|container| container.is_terminating) {
            let request = &container.request;
            ledger.change_limit_claims(Claim::Terminating, Change::Add, request);
            if let Some(node) = container.node {
                let devices = container.devices;
                ledger.change_node(Change::Remove, request, node, devices);
                ledger.change_node_claims(Claim::Terminating, Change::Add, request, node, devices);
            }
            ledger.reserve_memory(call)?;
        }
        if matches!(ledger.nodes, Cow::Owned(_)) {
            call.reserve(ledger.nodes.len() * BYTES_PER_NODE)?;
        }
        Ok(ledger)
    }

    /// For what concerns queues alone.
    pub fn of_empty_queues(snapshot: &'a Snapshot<'a>) -> Self {
        Self::holding(snapshot, |_| Resources::default())
    }

    fn holding(snapshot: &'a Snapshot<'a>, held: impl Fn(&Resources) -> Resources) -> Self {
        let Snapshot { queues, applications, .. } = snapshot;
        let masters = queues.iter().map(|queue| held(&queue.masters));
        let mut ledger = Self {
            snapshot,
            nodes: Cow::Borrowed(&snapshot.nodes.resources),
            queues: queues.iter().map(|queue| held(&queue.used)).collect(),
            masters: masters.map(|held| Masters { held, weightless: 0 }).collect(),
            users: Vec::new(),
            applications: Vec::with_capacity(applications.len()),
            node_claims: Vec::new(),
            limit_claims: HashMap::new(),
            new_claims: 0,
        };
        let mut user_ids = HashMap::new();
        for application in applications {
            let leaf = application.queue;
            let held = held(&application.allocated);
            let limits = &queues[leaf].user_limits;
            let maximum = limits.get(application.user).or_else(|| limits.get(""));
            let mut user = None;
            if let Some(maximum) = maximum.filter(|_| !application.user.is_empty()) {
                let index = *user_ids.entry((leaf, application.user)).or_insert(ledger.users.len());
                if index == ledger.users.len() {
                    ledger.users.push(UserAccount { maximum, held: Resources::default() });
                }
                ledger.users[index].held.add(&held);
                user = Some(index);
            }
            let with_maxima = &queues[leaf].with_maxima;
            ledger.applications.push(ApplicationAccount { held, leaf, with_maxima, user });
        }
        ledger
    }

    pub(super) fn reserve_memory(&mut self, call: &Call) -> Result<()> {
        match std::mem::take(&mut self.new_claims) {
            0 => Ok(()),
            accounts => call.reserve(accounts * BYTES_PER_CLAIMS),
        }
    }

    pub(super) fn change_node(
        &mut self,
        change: Change,
        request: &Candidate,
        node: NodeId,
        devices: DeviceSet,
    ) {
        let node = &mut self.nodes.to_mut()[node];
        match change {
            Change::Add => node.add(&request.resources, devices, &self.snapshot.names),
            Change::Remove => node.subtract(&request.resources, devices, &self.snapshot.names),
        }
    }

    /// Changes what its queues, user and application hold.
    pub(super) fn change_usage(&mut self, change: Change, request: &Candidate) {
        let asked = &request.resources;
        let application = &mut self.applications[request.application];
        change.apply(&mut application.held, asked);
        if let Some(user) = application.user {
            change.apply(&mut self.users[user].held, asked);
        }
        if request.master {
            let masters = &mut self.masters[application.leaf];
            change.apply(&mut masters.held, asked);
            if asked.is_zero() {
                masters.weightless += change.sign();
            }
        }
        for queue in self.snapshot.path(application.leaf) {
            change.apply(&mut self.queues[queue], asked);
        }
    }

    pub(super) fn change_node_claims(
        &mut self,
        claim: Claim,
        change: Change,
        request: &Candidate,
        node: NodeId,
        devices: DeviceSet,
    ) {
        if self.node_claims.len() <= node {
            self.node_claims.resize_with(node + 1, || None);
        }
        self.new_claims += usize::from(self.node_claims[node].is_none());
        let claims = self.node_claims[node].get_or_insert_default();
        claims.change(claim, change, &request.resources);
        let amount = self.snapshot.names.device_amount(&request.resources);
        claims.change_devices(claim, change, devices, amount);
    }

    pub(super) fn change_limit_claims(&mut self, claim: Claim, change: Change, of: &Candidate) {
        let known = self.limit_claims.len();
        for account in self.limits_of(of) {
            self.limit_claims.entry(account).or_default().change(claim, change, &of.resources);
        }
        self.new_claims += self.limit_claims.len() - known;
    }

    /// Charges amounts that belong to no candidate to a leaf and its ancestors, the root included.
    pub fn apply_to_queues(&mut self, leaf: QueueId, amounts: &Resources) {
        for queue in self.snapshot.path(leaf).chain([ROOT]) {
            self.queues[queue].add(amounts);
        }
    }

    /// The accounts that limit a candidate on any node, in the order in which they are checked.
    pub fn limits_of(&self, candidate: &Candidate) -> impl Iterator<Item = Account> + use<'a> {
        self.limits_in(candidate.application, candidate.master)
    }

    pub fn limits_in(
        &self,
        application: ApplicationId,
        is_master: bool,
    ) -> impl Iterator<Item = Account> + use<'a> {
        let ApplicationAccount { leaf, with_maxima, user, .. } = self.applications[application];
        let queues = with_maxima.iter().copied().map(Account::Queue);
        queues.chain(is_master.then_some(Account::Masters(leaf))).chain(user.map(Account::User))
    }

    fn claims(&self, account: Account) -> Option<&Claims> {
        match account {
            Account::Node(node) => self.node_claims.get(node)?.as_deref(),
            limit => self.limit_claims.get(&limit),
        }
    }

    /// A node, holding all that the view finds taken.
    #[inline]
    pub fn node(&self, view: View, node: NodeId) -> Cow<'_, NodeResources> {
        match self.claims(Account::Node(node)) {
            None if view.counts_running() => Cow::Borrowed(&self.nodes[node]),
            claims => Cow::Owned(with_claims(view, &self.nodes[node], claims)),
        }
    }

    /// How much more of a resource one container may take. `u64::MAX` where there is no limit.
    pub fn headroom(&self, view: View, account: Account, resource: ResourceId) -> u64 {
        if let Account::Node(node) = account {
            return self.node(view, node).headroom(resource, &self.snapshot.names);
        }
        match self.limit(account, resource) {
            Some(limit) => limit.saturating_sub(self.taken(view, account, resource)),
            None => u64::MAX,
        }
    }

    /// How much of each resource must be freed in the account before what is `asked` fits.
    pub fn shortfall(&self, view: View, account: Account, asked: &Resources) -> Resources {
        let lacking = |(resource, amount): (ResourceId, u64)| {
            let needed = self.taken(view, account, resource).saturating_add(amount);
            (resource, needed.saturating_sub(self.limit(account, resource).unwrap_or(u64::MAX)))
        };
        asked.iter().map(lacking).collect()
    }

    fn limit(&self, account: Account, resource: ResourceId) -> Option<u64> {
        match account {
            Account::Node(node) => Some(self.nodes[node].capacity.get(resource)),
            Account::Queue(queue) => self.snapshot.queues[queue].maximum.get(resource),
            Account::Masters(leaf) => self.master_limit(leaf, resource),
            Account::User(user) => self.users[user].maximum.get(resource),
        }
    }

    fn master_limit(&self, leaf: QueueId, resource: ResourceId) -> Option<u64> {
        let Snapshot { queues, nodes, .. } = self.snapshot;
        let Some(percent) = queues[leaf].master_limit_percent else {
            return queues[leaf].master_maximum.get(resource);
        };
        let above = queues[leaf].with_maxima.iter();
        let maxima = above.filter_map(|&queue| queues[queue].maximum.get(resource));
        let most = maxima.fold(nodes.capacity.get(resource), u64::min);
        Some((u128::from(most) * u128::from(percent) / 100) as u64)
    }

    fn taken(&self, view: View, account: Account, resource: ResourceId) -> u64 {
        let claims = self.claims(account);
        let claimed = |claim| claims.map_or(0, |claims| claims.of(claim).get(resource));
        let less_promised =
            |held: &Resources| held.get(resource).saturating_sub(claimed(Claim::Promised));
        let running = match account {
            Account::Node(node) => self.nodes[node].held.get(resource),
            Account::Queue(queue) => less_promised(&self.queues[queue]),
            Account::Masters(leaf) => less_promised(&self.masters[leaf].held),
            Account::User(user) => less_promised(&self.users[user].held),
        };
        taken(view, running, claimed)
    }

    pub fn has_masters(&self, view: View, leaf: QueueId) -> bool {
        let account = Account::Masters(leaf);
        let masters = &self.masters[leaf];
        let claimed = self.claims(account).into_iter().flat_map(Claims::ids);
        let mut resources = masters.held.ids().chain(claimed);
        (view.counts_running() && masters.weightless > 0)
            || resources.any(|resource| self.taken(view, account, resource) > 0)
    }

    /// Whether the account is past its limit in something that is promised in it, and that is `checked`.
    pub fn is_overpromised(
        &self,
        view: View,
        account: Account,
        checked: impl Fn(ResourceId) -> bool,
    ) -> bool {
        let Some(claims) = self.claims(account) else { return false };
        let is_over = |resource| {
            let limit = self.limit(account, resource).unwrap_or(u64::MAX);
            checked(resource) && self.taken(view, account, resource) > limit
        };
        if claims.of(Claim::Promised).ids().any(is_over) {
            return true;
        }
        let Account::Node(node) = account else { return false };
        let Some(devices) = &self.nodes[node].devices else { return false };
        devices.held.iter().enumerate().any(|(device, &running)| {
            let claimed = |claim| claims.on_device(device, claim);
            claimed(Claim::Promised) > 0 && taken(view, running, claimed) > devices.size
        })
    }

    pub fn held_by_queue(&self, queue: QueueId) -> &Resources {
        &self.queues[queue]
    }

    pub fn held_by_application(&self, application: ApplicationId) -> &Resources {
        &self.applications[application].held
    }
}

fn with_claims(view: View, running: &NodeResources, claims: Option<&Claims>) -> NodeResources {
    let mut node = running.clone();
    let Some(claims) = claims else {
        node.held = Resources::default();
        if let Some(devices) = &mut node.devices {
            devices.held.fill(0);
        }
        return node;
    };
    // A node can hold a resource that it has none of, but then nothing that asks for it fits there.
    for resource in running.capacity.ids() {
        let claimed = |claim| claims.of(claim).get(resource);
        node.held.set(resource, taken(view, running.held.get(resource), claimed));
    }
    if let Some(devices) = &mut node.devices {
        for (device, held) in devices.held.iter_mut().enumerate() {
            *held = taken(view, *held, |claim| claims.on_device(device, claim));
        }
    }
    node
}
