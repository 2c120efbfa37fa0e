//! The watched cluster as a request.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use schedpolicy_api::{self as api, Resources};
use schedpolicy_import::kubernetes::{Cluster, Membership, NO_QUEUE, Owner, Pod};

use crate::bounds::Bounds;
use crate::evictions::EvictionCounts;
use crate::flags::Flags;
use crate::pods::{Setbacks, Target};
use crate::queues::Tree;

pub struct Snapshot {
    /// Without reservations.
    pub request: api::PlanRequest,
    /// By id: every pod that waits behind our gate.
    pub waiting: HashMap<String, Waiting>,
    /// Released pods that kube-scheduler has not yet tried.
    pub unbound: usize,
}

pub struct Waiting {
    pub target: Target,
    pub may_pin: bool,
    pub completes_gang: bool,
    /// Why Plan is not asked about it.
    pub obstacle: Option<String>,
}

pub fn now() -> api::Timestamp {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    api::Timestamp { seconds: since_epoch.as_secs() as i64, nanos: 0 }
}

/// A released pod that kube-scheduler has long found no node for.
pub fn is_stuck(pod: &Pod, timeout: Duration) -> bool {
    let is_overdue = pod
        .release
        .as_ref()
        .is_some_and(|release| now().seconds - release.at.seconds > timeout.as_secs() as i64);
    !pod.is_bound() && pod.is_unschedulable && is_overdue
}

/// Open-ended pods that cannot be victims are listed as one container for each of these, which
/// tells reservations not to wait for their room and keeps the request small.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Services<'a> {
    node: &'a str,
    application: &'a str,
}

impl Services<'_> {
    fn container(&self, held: Option<Resources>) -> api::Container {
        let request = api::Candidate {
            // No pod's id has a space.
            id: format!("services {}/{}", self.application, self.node),
            application: self.application.into(),
            resources: held,
            ..Default::default()
        };
        api::Container {
            request: Some(request),
            node: self.node.into(),
            non_preemptible: true,
            open_ended: true,
            ..Default::default()
        }
    }
}

pub struct Builder<'a> {
    pub cluster: &'a Cluster,
    pub tree: &'a Tree,
    pub flags: &'a Flags,
    pub setbacks: &'a Setbacks,
    pub eviction_counts: &'a EvictionCounts,
}

impl<'a> Builder<'a> {
    /// `None` if no pod waits, unless room is being kept for moved pods, which may be about to.
    pub fn build(&self, has_moves: bool) -> Option<Snapshot> {
        let is_waiting = |pod: &Pod| {
            pod.waits_for_queue() && self.cluster.namespaces.contains_key(pod.namespace())
        };
        let pods: Vec<_> = self.cluster.live_pods().filter(|pod| is_waiting(pod)).collect();
        if pods.is_empty() && !has_moves {
            return None;
        }
        let refusals: BTreeMap<_, _> = (self.cluster.namespaces.iter())
            .map(|(namespace, queue)| (namespace.as_str(), self.tree.refusal(queue)))
            .collect();
        let mut bounds = Bounds::new(self.cluster, self.cluster.mapping(pods.iter().copied()));
        let (candidates, waiting) =
            self.candidates(&pods, &mut bounds, &refusals, &self.cluster.gangs(is_waiting));
        let mut cluster = api::ClusterSnapshot {
            nodes: bounds.mapping.nodes(&candidates),
            queues: self.tree.messages.clone(),
            budgets: bounds.mapping.budgets(),
            now: Some(now()),
            ..Default::default()
        };
        let unbound = self.add_holdings(&mut cluster, &mut bounds, &refusals);
        let placement =
            if self.flags.spread { api::Placement::Spread } else { api::Placement::Pack };
        let request = api::PlanRequest {
            cluster: Some(cluster),
            candidates,
            policy: Some(bounds.mapping.policy()),
            placement: placement.into(),
            hold_the_line: true,
            preemption: self.flags.preemption(),
            ..Default::default()
        };
        Some(Snapshot { request, waiting, unbound })
    }

    fn candidates(
        &self,
        pods: &[&'a Pod],
        bounds: &mut Bounds<'a>,
        refusals: &BTreeMap<&str, Option<String>>,
        gangs: &HashMap<&str, Membership>,
    ) -> (Vec<api::Candidate>, HashMap<String, Waiting>) {
        let (mut candidates, mut waiting, mut held_gangs) =
            (Vec::new(), HashMap::new(), HashMap::new());
        for &pod in pods {
            let mut candidate = api::Candidate {
                application: pod.namespace().into(),
                times_evicted: self.eviction_counts.of(&pod.uid),
                ..bounds.mapping.candidate(pod)
            };
            let is_modelled = bounds.simplify(pod, &mut candidate);
            // It may be unable to run where its victims were.
            candidate.never_preempts |= !is_modelled;
            let membership = gangs.get(pod.id.as_str());
            let obstacle = (refusals[pod.namespace()].clone())
                .or_else(|| self.setbacks.of_release(&pod.uid))
                .or_else(|| bounds.missing(pod).map(|name| format!("no node has {name}")))
                .or_else(|| membership.and_then(obstacle_of_gang));
            if let Some(&Membership::Member { gang, .. }) = membership {
                candidate.gang = gang.into();
                held_gangs.extend(obstacle.as_ref().map(|why| {
                    ((pod.namespace(), gang), format!("{} of its gang waits: {why}", pod.name()))
                }));
            }
            let may_pin =
                self.flags.pin && is_modelled && matches!(pod.owner, Owner::Controller(_));
            let completes_gang =
                matches!(membership, Some(Membership::Member { has_started: true, .. }));
            candidates.extend(obstacle.is_none().then_some(candidate));
            waiting.insert(
                pod.id.clone(),
                Waiting { target: Target::of(pod), may_pin, completes_gang, obstacle },
            );
        }
        candidates.retain(|candidate| {
            let obstacle =
                held_gangs.get(&(candidate.application.as_str(), candidate.gang.as_str()));
            waiting.entry(candidate.id.clone()).and_modify(|pod| pod.obstacle = obstacle.cloned());
            obstacle.is_none()
        });
        (candidates, waiting)
    }

    /// Returns how many released pods kube-scheduler has yet to try.
    fn add_holdings(
        &self,
        snapshot: &mut api::ClusterSnapshot,
        bounds: &mut Bounds<'a>,
        refusals: &BTreeMap<&str, Option<String>>,
    ) -> usize {
        let application = |namespace: &str| api::Application {
            id: namespace.into(),
            queue: self.cluster.namespaces[namespace].clone(),
            ..Default::default()
        };
        let in_queues = refusals.iter().filter(|(_, refusal)| refusal.is_none());
        let mut applications: BTreeMap<_, _> =
            in_queues.map(|(&namespace, _)| (namespace, application(namespace))).collect();
        let index_of: HashMap<_, _> =
            self.cluster.nodes.keys().map(String::as_str).zip(0..).collect();
        let preempts = self.flags.preemption().is_some();
        let mut unbound = 0;
        let mut services = BTreeMap::new();
        for pod in self.cluster.live_pods() {
            let node_name = match &pod.release {
                _ if pod.is_bound() => pod.node.as_str(),
                // It still counts for its queue, but keeps no node from others.
                Some(_) if is_stuck(pod, self.flags.bind_timeout) => "",
                Some(release) => {
                    let is_recent = now().seconds - release.at.seconds
                        <= self.flags.bind_timeout.as_secs() as i64;
                    unbound += usize::from(is_recent && !pod.is_unschedulable);
                    &release.node
                }
                None => continue,
            };
            let node = index_of.get(node_name).map(|&index: &usize| &mut snapshot.nodes[index]);
            let application = applications.get_mut(pod.namespace());
            let add_to = |sum: &mut Option<Resources>| {
                sum.get_or_insert_default().combine(bounds.held(pod), i64::saturating_add)
            };
            match node {
                None => {}
                // Its room is never there for others, not even on the emptied cluster.
                Some(node) if pod.owner == Owner::Node => {
                    let capacity = node.capacity.get_or_insert_default();
                    capacity.combine(bounds.held(pod), |all, own| all.saturating_sub(own).max(0));
                }
                Some(_) if preempts && application.is_some() => {
                    snapshot.containers.push(self.container(pod, bounds, node_name));
                    continue;
                }
                Some(_) if pod.is_open_ended => {
                    let application = application.map_or(NO_QUEUE, |_| pod.namespace());
                    add_to(services.entry(Services { node: node_name, application }).or_default());
                    continue;
                }
                Some(node) => add_to(&mut node.allocated),
            }
            if let Some(application) = application {
                add_to(&mut application.allocated);
            }
        }
        // A listed container needs an application, and that needs a queue.
        if services.keys().any(|all| all.application == NO_QUEUE) {
            snapshot.queues.push(api::Queue { name: NO_QUEUE.into(), ..Default::default() });
            let outside = api::Application {
                id: NO_QUEUE.into(),
                queue: NO_QUEUE.into(),
                ..Default::default()
            };
            applications.insert(NO_QUEUE, outside);
        }
        snapshot.containers.extend(services.into_iter().map(|(all, held)| all.container(held)));
        snapshot.applications = applications.into_values().collect();
        unbound
    }

    fn container(&self, pod: &'a Pod, bounds: &mut Bounds<'a>, node: &str) -> api::Container {
        let mut container = bounds.mapping.container(pod, pod.namespace(), node);
        container.terminating |= self.setbacks.is_evicted(&pod.uid);
        container.open_ended &= !container.terminating;
        container.non_preemptible |= self.setbacks.refused_eviction(&pod.uid);
        if let Some(request) = &mut container.request {
            request.times_evicted = self.eviction_counts.of(&pod.uid);
            request.resources = Some(bounds.held(pod).filter(|&(_, amount)| amount > 0).collect());
            // Only a pod that would be replaced, and that we could place, may be moved.
            if !bounds.simplify(pod, request) || pod.owner == Owner::None {
                request.unmodelled_constraint = "it could not be placed again".into();
            }
        }
        container
    }
}

fn obstacle_of_gang(membership: &Membership) -> Option<String> {
    match membership {
        Membership::Member { .. } => None,
        Membership::TooFew { gang, present, size } => {
            Some(format!("only {present} of the {size} pods of the gang {gang} exist"))
        }
        Membership::SizeUnknown { gang } => Some(format!(
            "the size of the gang {gang} is unknown: give its pods the label schedpolicy.io/gang-size, or create its PodGroup"
        )),
    }
}
