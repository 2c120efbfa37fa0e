//! What nodes, queues, users and applications hold, and how much more each may take.

use std::borrow::Cow;

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::devices::DeviceSet;
use crate::resources::{Caps, ResourceId, Resources};
use crate::snapshot::{
    ApplicationId, Candidate, CandidateId, NodeId, NodeResources, QueueId, ROOT, Snapshot,
};

/// A snapshot with no nodes is one pool, which goes by this id.
pub const POOL: NodeId = 0;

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

#[derive(Clone, Default)]
struct Masters {
    held: Resources,
    /// Those that were running count as one.
    count: u32,
}

#[derive(Clone)]
struct UserAccount<'a> {
    maximum: &'a Caps,
    held: Resources,
}

#[derive(Clone)]
struct ApplicationAccount {
    held: Resources,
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
    applications: Vec<ApplicationAccount>,
}

impl<'a> Ledger<'a> {
    /// What the snapshot says is held.
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        Self::holding(snapshot, Cow::Borrowed(&snapshot.nodes.resources), Resources::clone)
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
            masters: masters
                .map(|held| Masters { count: (!held.is_zero()).into(), held })
                .collect(),
            users: Vec::new(),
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
            ledger.applications.push(ApplicationAccount { held, user });
        }
        ledger
    }

    /// One container on a node, on the tightest of its devices.
    #[inline]
    pub fn grant(&self, candidate: CandidateId, node: NodeId) -> Grant {
        let amount =
            self.snapshot.names.device_amount(&self.snapshot.candidates[candidate].resources);
        let devices = self.nodes[node].devices.as_ref().filter(|_| amount > 0);
        Grant { candidate, node, devices: devices.map_or(0, |devices| devices.tightest(amount)) }
    }

    #[inline]
    pub fn apply(&mut self, grant: Grant) {
        self.apply_to_limits(&self.snapshot.candidates[grant.candidate]);
        self.change_node(grant, Resources::add, u64::saturating_add);
    }

    pub fn undo(&mut self, grant: Grant) {
        self.undo_in_limits(&self.snapshot.candidates[grant.candidate]);
        self.change_node(grant, Resources::subtract, u64::saturating_sub);
    }

    /// Charges only its queues, user and application.
    #[inline]
    pub fn apply_to_limits(&mut self, candidate: &Candidate) {
        self.masters[self.snapshot.leaf_of(candidate)].count += u32::from(candidate.master);
        self.change(candidate, Resources::add);
    }

    pub fn undo_in_limits(&mut self, candidate: &Candidate) {
        self.masters[self.snapshot.leaf_of(candidate)].count -= u32::from(candidate.master);
        self.change(candidate, Resources::subtract);
    }

    #[inline]
    fn change_node(
        &mut self,
        grant: Grant,
        change: impl Fn(&mut Resources, &Resources),
        change_device: fn(u64, u64) -> u64,
    ) {
        let (node, asked) = (
            &mut self.nodes.to_mut()[grant.node],
            &self.snapshot.candidates[grant.candidate].resources,
        );
        change(&mut node.held, asked);
        if let Some(devices) = &mut node.devices {
            devices.change(grant.devices, self.snapshot.names.device_amount(asked), change_device);
        }
    }

    #[inline]
    fn change(&mut self, candidate: &Candidate, change: impl Fn(&mut Resources, &Resources)) {
        let (asked, leaf) = (&candidate.resources, self.snapshot.leaf_of(candidate));
        let application = &mut self.applications[candidate.application];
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

    /// The accounts that limit a candidate on any node, in the order in which they are checked.
    #[inline]
    pub fn limits_of(&self, candidate: &Candidate) -> impl Iterator<Item = Account> + use<'a> {
        let (snapshot, leaf) = (self.snapshot, self.snapshot.leaf_of(candidate));
        (snapshot.path(leaf).filter(|&queue| !snapshot.queues[queue].maximum.is_empty()))
            .map(Account::Queue)
            .chain(candidate.master.then_some(Account::Masters(leaf)))
            .chain(self.applications[candidate.application].user.map(Account::User))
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
        limit.map_or(u64::MAX, |limit| limit.saturating_sub(held.get(resource)))
    }

    fn master_limit(&self, leaf: QueueId, resource: ResourceId) -> Option<u64> {
        let Snapshot { queues, nodes, .. } = self.snapshot;
        // The first master is always let in, or a small queue could never start anything.
        if self.masters[leaf].count == 0 {
            return None;
        }
        let of_the_queue = queues[leaf].master_limit_percent.map(|percent| {
            let maxima = self.snapshot.path(leaf).filter_map(|id| queues[id].maximum.get(resource));
            let most = maxima.fold(nodes.capacity.get(resource), u64::min);
            (u128::from(most) * u128::from(percent) / 100) as u64
        });
        of_the_queue.or(queues[leaf].master_maximum.get(resource))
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
