//! The rules of preemption in `docs/over-time.md`, judged with integers and by trying everything.
//! It shares no code with the engine, and knows nothing of how the engine searches.

mod amounts;
mod audit;
mod brute_force;
mod causes;
mod choice;
mod outcome;
mod room;
mod rules;
mod unit;

use std::rc::Rc;

use num_rational::Ratio;
use schedpolicy_api::*;

use crate::generate::RESOURCES;
use crate::model::{self, World};
use amounts::Amounts;
pub use brute_force::{Scene, subsets};
pub use outcome::Outcome;
use room::Space;
pub use rules::EVICTIONS_THAT_RESTRICT;
use unit::Work;
pub use unit::{Member, Unit};

/// Whether the weight is 0, and then the shares from the largest down.
type Share = (bool, Vec<Ratio<i128>>);

/// What stays the same throughout a round. Nodes and queues are known by their positions.
pub struct Judge {
    /// It says which nodes are open to whom, and has the queues at this cluster's size.
    world: World,
    /// As it was sent, so its sums are of the work that is not listed.
    sent: ClusterSnapshot,
    /// The members of gangs, running or waiting.
    in_gangs: Vec<Candidate>,
    capacity: Amounts,
    /// By node, beside the work that is not listed. With no nodes, the totals act as one.
    spaces: Vec<Space>,
    /// By queue.
    guarantees: Vec<Amounts>,
    unlisted: Vec<Amounts>,
    grounds: Vec<Ground>,
    min_runtime_seconds: i64,
}

impl Judge {
    pub fn new(request: &PlanRequest) -> Self {
        let dominant = request.calculator() != Calculator::Default;
        let world = World::new(&request.cluster, &request.policy, dominant);
        let sent = request.cluster.clone().unwrap_or_default();
        let without_containers = ClusterSnapshot { containers: vec![], ..sent.clone() };
        let unlisted = World::new(&Some(without_containers), &request.policy, dominant);
        let capacity = Amounts::from(&world.capacity);

        let mut spaces: Vec<_> = sent.nodes.iter().map(Space::of).collect();
        if spaces.is_empty() {
            spaces.push(Space::pool(capacity - Amounts::from(&unlisted.used(""))));
        }
        let queues = &world.cluster.queues;
        let preemption = request.preemption.clone().unwrap_or_default();
        let mut grounds: Vec<_> = preemption.grounds().collect();
        if grounds.is_empty() {
            grounds = vec![Ground::Guarantee, Ground::Priority];
        }
        let running = sent.containers.iter().filter(|c| !c.terminating).flat_map(|c| &c.request);
        let in_gangs = running.chain(&request.candidates).filter(|c| !c.gang.is_empty());
        Self {
            in_gangs: in_gangs.cloned().collect(),
            guarantees: queues.iter().map(|q| Amounts::from(&world.guarantee(q))).collect(),
            unlisted: queues.iter().map(|q| Amounts::from(&unlisted.used(&q.name))).collect(),
            min_runtime_seconds: preemption.min_runtime.map_or(0, |least| least.seconds),
            world,
            sent,
            capacity,
            spaces,
            grounds,
        }
    }

    /// One container that has no node yet.
    pub fn member(&self, request: &Candidate, listed: Option<&Container>) -> Member {
        let world = &self.world;
        let is_open =
            |node: &Node| model::may_be_on(request, &node.name) && world.is_open(request, node);
        let nodes = &world.cluster.nodes;
        let mut open_nodes: Vec<_> = (0..nodes.len()).filter(|&at| is_open(&nodes[at])).collect();
        if nodes.is_empty() && request.node.is_empty() {
            open_nodes.push(0);
        }
        if !request.unmodelled_constraint.is_empty() {
            open_nodes.clear();
        }
        let position = |queue| world.cluster.queues.iter().position(|q| q == queue).unwrap();
        let gang = self.in_gangs.iter().filter(|other| model::in_one_gang(other, request));
        let work = Work {
            request: request.clone(),
            listed: listed.cloned(),
            asks: Amounts::of(&request.resources),
            path: world.path(&world.leaf_of(request)).into_iter().map(position).collect(),
            priority: gang
                .map(|other| world.priority(other))
                .fold(world.priority(request), i32::max),
            user: world.application(&request.application).user,
            open_nodes,
        };
        Member { work: Rc::new(work), node: None, devices: Vec::new() }
    }

    /// None for a node that was not sent, or for no node.
    fn node_named(&self, name: &str) -> Option<usize> {
        match &self.sent.nodes[..] {
            [] => Some(0),
            nodes => nodes.iter().position(|node| node.name == name),
        }
    }

    fn queue(&self, queue: usize) -> &Queue {
        &self.world.cluster.queues[queue]
    }

    /// The shares of the cluster that a calculator looks at.
    fn shares(&self, held: Amounts, dominant: bool) -> impl Iterator<Item = Ratio<i128>> {
        let counts = move |&resource: &usize| match dominant {
            true => self.world.is_shared(RESOURCES[resource]),
            false => RESOURCES[resource] == "memory",
        };
        let share = move |at| Ratio::new_raw(i128::from(held[at]), i128::from(self.capacity[at]));
        self.capacity.resources().filter(counts).map(share)
    }

    fn share(&self, held: Amounts, weight: Option<u32>) -> Share {
        let divisor = i128::from(weight.unwrap_or(1).max(1));
        let weighted = |share: Ratio<i128>| Ratio::new_raw(*share.numer(), share.denom() * divisor);
        let mut shares: Vec<_> = self.shares(held, self.world.dominant).map(weighted).collect();
        shares.sort_by(|a, b| b.cmp(a));
        (weight == Some(0), shares)
    }
}
