use std::cmp::Reverse;
use std::collections::BTreeSet;

use schedpolicy_api::*;

use super::eligibility::Refusal;
use super::{Round, World, amounts, get, rationals, schedulable};

impl<'a> Round<'a> {
    /// One entry for each container that must be granted together, in the order of placing.
    pub fn unit(&self, candidate: &'a Candidate) -> Vec<&'a Candidate> {
        let members = self.request.candidates.iter().filter(|c| in_one_gang(c, candidate));
        let mut unit: Vec<_> =
            members.flat_map(|c| vec![c; c.count.unwrap_or(1) as usize]).collect();
        let world = &self.world;
        let own = [Reason::LabelMismatch, Reason::UntoleratedTaint, Reason::LocalityRequired];
        let allowed = |c: &Candidate| {
            let allows = |node: &&Node| {
                let broken = world.constraints_broken(c, node);
                let is_closed = |reason| own.contains(reason) || *reason == Reason::NodeExcluded;
                schedulable(node)
                    && may_be_on(c, &node.name)
                    && !broken.iter().any(|(reason, _)| is_closed(reason))
            };
            world.cluster.nodes.iter().filter(allows).count()
        };
        unit.sort_by_cached_key(|c| {
            let size = world.size(&rationals(&amounts(&c.resources)), None);
            (allowed(c), Reverse(size), c.id.clone())
        });
        if unit.is_empty() { vec![candidate] } else { unit }
    }

    /// A snapshot with no nodes has one with an empty name.
    pub fn refusal(&self, candidate: &Candidate, node: &str) -> Option<Refusal> {
        let world = &self.world;
        if node.is_empty() {
            let lacking = world.lacking(candidate, |resource| world.left(resource));
            return match world.refusal_alone(candidate, &candidate.node) {
                first @ Some((Reason::UnmodelledConstraint | Reason::NodeUnavailable, _)) => first,
                other => lacking.map(|name| (Reason::DoesNotFit, name)).or(other),
            };
        }
        let mut rivals = self.asking();
        rivals.retain(|other| may_be_on(other, node) && !in_one_gang(other, candidate));
        world.refusal(candidate, node, &rivals)
    }

    /// The nodes that take one container, best first.
    pub fn nodes_for(&self, candidate: &Candidate) -> Vec<String> {
        let mut nodes: Vec<_> = self.world.cluster.nodes.iter().collect();
        nodes.retain(|node| may_be_on(candidate, &node.name));
        nodes.sort_by_cached_key(|node| {
            let (locality, (has_scarce, fit)) =
                (self.world.locality(candidate, &node.name), self.preference(node));
            let loss = self.least_loss(candidate, &node.name).filter(|_| locality % 2 == 1);
            (locality, has_scarce, loss.map(|(loss, _)| loss), fit, &node.name)
        });
        let pool = self.world.cluster.nodes.is_empty().then(String::new);
        let names = nodes.into_iter().map(|node| node.name.clone()).chain(pool);
        names.filter(|node| self.refusal(candidate, node).is_none()).collect()
    }

    fn preference(&self, node: &Node) -> (bool, [i128; 3]) {
        let (world, capacity) = (&self.world, amounts(&node.capacity));
        let fraction = |part: i128, whole: i128| (part << 40) / whole.max(part).max(1);
        let names = || capacity.keys().map(|(_, name)| name.as_str());
        let extended = || {
            names().filter(|name| {
                !["memory", "cpu"].contains(name)
                    && !world.policy.unshared_resources.iter().any(|other| other == name)
            })
        };
        let is_scarce = |name: &str| {
            let lacks = |node: &Node| get(&amounts(&node.capacity), name) == 0;
            world.cluster.nodes.iter().any(|node| schedulable(node) && lacks(node))
        };
        let is_asked = |name: &&str| {
            self.request.candidates.iter().any(|c| get(&amounts(&c.resources), name) > 0)
        };
        let fit = if self.request.placement() == Placement::Spread {
            let used = |name| {
                fraction(get(&capacity, name) - world.free(node, name), get(&capacity, name))
            };
            let checked = names().filter(|&name| world.checks_cpu || name != "cpu");
            [checked.map(used).max().unwrap_or(0), 0, 0]
        } else {
            let free = |name| fraction(world.free(node, name), get(&world.capacity, name));
            [
                extended().filter(is_asked).map(free).max().unwrap_or(0),
                if world.checks_cpu { world.free(node, "cpu") } else { 0 },
                world.free(node, "memory"),
            ]
        };
        (extended().any(is_scarce), fit)
    }

    /// Each container on its best node; failing that, the first placement of all that there are.
    /// Who is behind whom is judged before any is placed.
    pub fn place(&self, unit: &[&Candidate]) -> Option<World> {
        let options: Vec<_> = unit.iter().map(|member| self.nodes_for(member)).collect();
        if options.iter().any(Vec::is_empty) || !self.is_within_limits(unit) {
            return None;
        }
        let mut trial = self.clone();
        let greedily = unit.iter().zip(&options).all(|(&member, options)| {
            let best = trial.nodes_for(member).into_iter().find(|node| options.contains(node));
            let best = best.and_then(|node| Some((trial.least_loss(member, &node)?.1, node)));
            best.map(|(devices, node)| trial.world.grant(member, &node, &devices)).is_some()
        });
        let places = |(member, nodes): (&&Candidate, Vec<String>)| {
            let on = |node: String| {
                self.world.ways(member, &node).into_iter().map(move |way| (node.clone(), way))
            };
            nodes.into_iter().flat_map(on).collect()
        };
        let places: Vec<_> = unit.iter().zip(options).map(places).collect();
        if greedily { Some(trial.world) } else { self.search(unit, &places, &mut BTreeSet::new()) }
    }

    fn search(
        &self,
        unit: &[&Candidate],
        places: &[Vec<Place>],
        tried: &mut BTreeSet<Vec<(String, Place)>>,
    ) -> Option<World> {
        let Some((&member, rest)) = unit.split_first() else { return Some(self.world.clone()) };
        let placed = self.world.granted.iter().zip(&self.world.granted_devices);
        let mut placed: Vec<_> =
            placed.map(|((c, node), way)| (c.id.clone(), (node.clone(), way.clone()))).collect();
        placed.sort();
        if !tried.insert(placed) {
            return None;
        }
        places[0].iter().filter(|(node, _)| self.refusal(member, node).is_none()).find_map(
            |(node, way)| {
                // Whole devices are all alike, so any free ones will do.
                let ways = self.world.ways(member, node);
                let way = if self.world.takes_part_of_a_device(member, node) {
                    ways.iter().find(|other| *other == way)?
                } else {
                    &ways[0]
                };
                let mut trial = self.clone();
                trial.world.grant(member, node, way);
                trial.search(rest, &places[1..], tried)
            },
        )
    }
}

/// A node, and devices on it.
type Place = (String, Vec<u32>);

pub fn may_be_on(candidate: &Candidate, node: &str) -> bool {
    candidate.node.is_empty() || candidate.node == node
}

pub fn in_one_gang(a: &Candidate, b: &Candidate) -> bool {
    !a.gang.is_empty() && (&a.application, &a.gang) == (&b.application, &b.gang)
}
