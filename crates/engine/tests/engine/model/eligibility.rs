use std::collections::BTreeSet;

use schedpolicy_api::{label_requirement::Operator, *};

use super::{Placed, World, amounts, get, nanos, schedulable, sum};

pub type Refusal = (Reason, String);

fn entry<'a>(node: &Node, list: impl IntoIterator<Item = &'a String> + Clone) -> Option<String> {
    [&node.name, &node.rack]
        .into_iter()
        .find(|name| list.clone().into_iter().any(|entry| entry == *name))
        .cloned()
}

impl World {
    pub fn blacklist(&self, application: &Application) -> Option<ResolvedBlacklist> {
        let blacklist = application.blacklist.as_ref()?;
        let mut names: BTreeSet<String> = blacklist.current.iter().cloned().collect();
        let (mut additions, mut removals) = (BTreeSet::new(), BTreeSet::new());
        for update in &blacklist.updates {
            for name in &update.additions {
                names.insert(name.clone());
                additions.insert(name.clone());
                removals.remove(name);
            }
            for name in update.removals.iter().filter(|name| *name != "*") {
                names.remove(name);
                additions.remove(name);
                removals.insert(name.clone());
            }
        }

        let (nodes, excluded) = (&self.cluster.nodes, &self.cluster.excluded);
        let partial = self.cluster.totals.is_some();
        let usable = |node: &Node| {
            schedulable(node) && entry(node, excluded).is_none() && entry(node, &names).is_none()
        };
        let in_pool = |name: &String| match self.node(name) {
            Some(node) => usable(node),
            None => partial && !names.contains(name) && !excluded.contains(name),
        };
        let policy = self.policy.failures.unwrap_or_default();
        let window =
            i128::from(policy.window.map_or(3600, |window| window.seconds)) * 1_000_000_000;
        let failing_at = |now: i128| -> Vec<String> {
            let count = |name| {
                blacklist
                    .failures
                    .iter()
                    .filter(|f| f.node == name && now - nanos(&f.at.unwrap()) < window)
                    .count()
            };
            let all: BTreeSet<_> =
                blacklist.failures.iter().map(|failure| failure.node.clone()).collect();
            all.into_iter()
                .filter(|name| {
                    in_pool(name)
                        && count(name.clone()) >= policy.max_failures.unwrap_or(3) as usize
                })
                .collect()
        };
        let now = self.cluster.now.as_ref().map_or(0, nanos);
        let mut failing = failing_at(now);
        let expiries =
            blacklist.failures.iter().map(|failure| nanos(&failure.at.unwrap()) + window);
        let next_expiry =
            expiries.filter(|&time| time > now && failing_at(time).len() < failing.len()).min();
        let pool = if partial {
            self.node_count() as usize
        } else {
            nodes.iter().filter(|node| usable(node)).count()
        };
        let failures_ignored = match failing.len() {
            0 => false,
            1 => pool == 1,
            count => {
                pool > 0 && count * 100 >= policy.ignore_at_percent.unwrap_or(33) as usize * pool
            }
        };
        if failures_ignored {
            failing.clear();
        }
        let unmatched = |name: &&String| {
            !partial && nodes.iter().all(|node| node.name != **name && node.rack != **name)
        };
        Some(ResolvedBlacklist {
            application: application.id.clone(),
            unmatched: names.iter().filter(unmatched).cloned().collect(),
            usable_nodes: nodes
                .iter()
                .filter(|node| usable(node) && !failing.contains(&node.name))
                .count() as u32,
            names: names.into_iter().collect(),
            additions: additions.into_iter().collect(),
            removals: removals.into_iter().collect(),
            failing_nodes: failing,
            failures_ignored,
            next_expiry: next_expiry
                .map(|time| Timestamp { seconds: (time / 1_000_000_000) as i64, nanos: 0 }),
        })
    }

    /// The first resource that is asked for, checked, and more than `room`.
    pub fn lacking(&self, candidate: &Candidate, room: impl Fn(&str) -> i128) -> Option<String> {
        let asked =
            amounts(&candidate.resources).into_iter().map(|((_, name), amount)| (name, amount));
        asked
            .filter(|(name, _)| self.checks_cpu || name != "cpu")
            .find(|(name, amount)| *amount > room(name))
            .map(|(name, _)| name)
    }

    /// 0: a named node. 1: no preference, or no node. 2: its rack. 3: elsewhere.
    pub fn locality(&self, candidate: &Candidate, node: &str) -> u8 {
        let Locality { nodes, mut racks, .. } = candidate.locality.clone().unwrap_or_default();
        let Some(node) = self.node(node).filter(|_| nodes.len() + racks.len() > 0) else {
            return 1;
        };
        racks.extend(nodes.iter().filter_map(|name| self.node(name)).map(|node| node.rack.clone()));
        let in_rack = !node.rack.is_empty() && racks.contains(&node.rack);
        if nodes.contains(&node.name) {
            0
        } else if in_rack {
            2
        } else {
            3
        }
    }

    /// `rivals` are the candidates that could be on the same node.
    pub fn refusal(
        &self,
        candidate: &Candidate,
        node: &str,
        rivals: &[&Candidate],
    ) -> Option<Refusal> {
        self.refusal_alone(candidate, node).or_else(|| {
            let keeps_order = !candidate.application.is_empty()
                && !self.application(&candidate.application).prefer_locality;
            (rivals.iter())
                .filter(|other| {
                    keeps_order
                        && other.application == candidate.application
                        && other.priority_rank < candidate.priority_rank
                })
                .filter(|other| {
                    self.refusal_alone(other, node)
                        .is_some_and(|(reason, _)| reason == Reason::WaitingForLocality)
                })
                .min_by_key(|other| (other.priority_rank, &other.id))
                .map(|other| (Reason::BehindPriority, other.id.clone()))
        })
    }

    pub fn refusal_alone(&self, candidate: &Candidate, node: &str) -> Option<Refusal> {
        if !candidate.unmodelled_constraint.is_empty() {
            return Some((Reason::UnmodelledConstraint, candidate.unmodelled_constraint.clone()));
        }
        if node.is_empty() {
            return self.refusal_by_queue(candidate);
        }
        let Some(node) = self.node(node).filter(|node| schedulable(node)) else {
            return Some((Reason::NodeUnavailable, node.into()));
        };
        let locality = candidate.locality.clone().unwrap_or_default();
        let delay = match self.locality(candidate, &node.name) {
            2 if !locality.nodes.is_empty() => self.policy.node_locality_delay,
            3 => self.policy.node_locality_delay + self.policy.rack_locality_delay,
            _ => 0,
        };
        let waits = locality.missed_offers < delay.min(self.node_count());
        (self.refusal_by_node(candidate, node))
            .or_else(|| self.refusal_by_queue(candidate))
            .or(waits.then(|| (Reason::WaitingForLocality, node.name.clone())))
    }

    pub fn refusal_by_node(&self, candidate: &Candidate, node: &Node) -> Option<Refusal> {
        let mut refusals = self.constraints_broken(candidate, node);
        if refusals.iter().any(|refusal| refusal.0 == Reason::NodeFailing)
            && self.all_its_nodes_fail(candidate)
        {
            refusals.retain(|refusal| refusal.0 != Reason::NodeFailing);
        }
        let lacking = self.node_lacks(candidate, node);
        refusals.into_iter().chain(lacking.map(|name| (Reason::DoesNotFit, name))).next()
    }

    /// Whether the node would take it, given room and whatever its locality delays.
    pub fn is_open(&self, candidate: &Candidate, node: &Node) -> bool {
        let is_waived = |(reason, _): &Refusal| {
            *reason == Reason::NodeFailing && self.all_its_nodes_fail(candidate)
        };
        schedulable(node) && self.constraints_broken(candidate, node).iter().all(is_waived)
    }

    fn all_its_nodes_fail(&self, candidate: &Candidate) -> bool {
        let emptied = self.emptied();
        let holds_it =
            |node: &&Node| schedulable(node) && emptied.node_lacks(candidate, node).is_none();
        let failing: Vec<bool> = (emptied.cluster.nodes.iter().filter(holds_it))
            .map(|node| self.constraints_broken(candidate, node))
            .filter(|broken| broken.iter().all(|refusal| refusal.0 == Reason::NodeFailing))
            .map(|broken| !broken.is_empty())
            .collect();
        self.cluster.totals.is_none() && !failing.is_empty() && !failing.contains(&false)
    }

    pub fn constraints_broken(&self, candidate: &Candidate, node: &Node) -> Vec<Refusal> {
        let blacklist =
            self.blacklist(&self.application(&candidate.application)).unwrap_or_default();
        let fails = |requirement: &&LabelRequirement| {
            let label = node.labels.get(&requirement.key);
            let listed = requirement.values.iter().any(|value| Some(value) == label);
            match requirement.operator() {
                Operator::Unspecified | Operator::In => !listed,
                Operator::NotIn => listed,
                Operator::Exists => label.is_none(),
                Operator::DoesNotExist => label.is_some(),
            }
        };
        let untolerated = |taint: &&Taint| {
            !candidate.tolerations.iter().any(|t| {
                ["", &taint.key].contains(&&*t.key)
                    && [None, Some(&taint.value)].contains(&t.value.as_ref())
                    && ["", &taint.effect].contains(&&*t.effect)
            })
        };
        let locality = candidate.locality.clone().unwrap_or_default();
        let strays = locality.strict
            && !locality.nodes.contains(&node.name)
            && !locality.racks.contains(&node.rack);
        let name = || node.name.clone();
        [
            (Reason::NodeExcluded, entry(node, &self.cluster.excluded)),
            (Reason::Blacklisted, entry(node, &blacklist.names)),
            (Reason::NodeFailing, blacklist.failing_nodes.contains(&node.name).then(name)),
            (
                Reason::LabelMismatch,
                candidate.node_requirements.iter().find(fails).map(|r| r.key.clone()),
            ),
            (
                Reason::UntoleratedTaint,
                node.taints.iter().find(untolerated).map(|taint| taint.key.clone()),
            ),
            (Reason::LocalityRequired, strays.then(name)),
        ]
        .into_iter()
        .filter_map(|(reason, subject)| Some((reason, subject?)))
        .collect()
    }

    fn refusal_by_queue(&self, candidate: &Candidate) -> Option<Refusal> {
        let path = self.path(&self.application(&candidate.application).queue);
        for queue in path.iter().rev() {
            let room = |resource: &str| {
                let is_below =
                    |placed: &Placed| self.path(&self.leaf_of(&placed.request)).contains(queue);
                cap(&queue.maximum, resource).map_or(i128::MAX, |cap| {
                    cap - self.taken(&self.used(&queue.name), resource, is_below)
                })
            };
            if self.lacking(candidate, room).is_some() {
                return Some((Reason::OverQueueMaximum, queue.name.clone()));
            }
        }
        self.refusal_by_own_limits(candidate)
    }

    /// Those of masters and of its user.
    pub fn refusal_by_own_limits(&self, candidate: &Candidate) -> Option<Refusal> {
        let path = self.path(&self.leaf_of(candidate));
        let leaf = path.last()?;
        if candidate.application_master && self.is_over_master_limit(candidate, &path) {
            return Some((Reason::OverMasterLimit, leaf.name.clone()));
        }
        let user = self.application(&candidate.application).user;
        let limit = |user: &str| leaf.user_limits.iter().find(|limit| limit.user == user);
        let limit = limit(&user).or(limit("")).filter(|_| !user.is_empty())?;
        let held = sum((self.cluster.applications.iter())
            .filter(|a| a.queue == leaf.name && a.user == user)
            .map(|a| self.held(&a.id)));
        let is_users = |placed: &Placed| {
            let application = self.application(&placed.request.application);
            application.queue == leaf.name && application.user == user
        };
        let room = |name: &str| {
            cap(&limit.maximum, name)
                .map_or(i128::MAX, |cap| cap - self.taken(&held, name, is_users))
        };
        self.lacking(candidate, room).map(|_| (Reason::OverUserLimit, leaf.name.clone()))
    }

    fn is_over_master_limit(&self, candidate: &Candidate, path: &[&Queue]) -> bool {
        let leaf = path[path.len() - 1];
        let is_master_here = |c: &Candidate| {
            c.application_master && self.application(&c.application).queue == leaf.name
        };
        let running = self
            .cluster
            .applications
            .iter()
            .filter(|a| a.queue == leaf.name)
            .map(|a| amounts(&a.master_allocated));
        let masters = sum(running
            .chain([amounts(&leaf.other_master_allocated), self.granted_where(is_master_here)]));
        let taken = |resource: &str| {
            self.taken(&masters, resource, |placed| is_master_here(&placed.request))
        };
        let has_master = crate::generate::RESOURCES.into_iter().any(|resource| taken(resource) > 0)
            || self.granted.iter().any(|(c, _)| is_master_here(c))
            || self.promised.iter().any(|placed| is_master_here(&placed.request));
        let room = |resource: &str| {
            let base = path
                .iter()
                .filter_map(|queue| cap(&queue.maximum, resource))
                .fold(get(&self.capacity, resource), i128::min);
            let limit = (leaf.master_limit_percent.map(|percent| base * i128::from(percent) / 100))
                .or(cap(&leaf.master_maximum, resource));
            limit.map_or(i128::MAX, |limit| limit - taken(resource))
        };
        has_master && self.lacking(candidate, room).is_some()
    }
}

fn cap(caps: &Option<ResourceCaps>, resource: &str) -> Option<i128> {
    let caps = caps.as_ref()?;
    let cap = match resource {
        "memory" => caps.memory_bytes,
        "cpu" => caps.cpu_millis,
        _ => caps.extended.get(resource).copied(),
    };
    cap.map(i128::from)
}
