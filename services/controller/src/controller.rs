//! The leader's loop: after every change, ask Plan and carry out its answer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, stream};
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use schedpolicy_api::{self as api, PlanResponse, enum_words};
use schedpolicy_import::kubernetes::{Owner, Pod};
use serde_json::json;
use tokio::task::block_in_place;
use tracing::{Instrument, info, info_span, warn};

use crate::NAME;
use crate::events::{Events, Notice};
use crate::evictions::{EvictionCounts, Workload};
use crate::flags::Flags;
use crate::metrics::Metrics;
use crate::pods::{Failure, Setbacks, Target, write};
use crate::queues::Tree;
use crate::service::Service;
use crate::snapshot::{Builder, Snapshot, is_stuck};
use crate::watch::{Kind, Watched};

pub const ROUND_SPAN: &str = "round";
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// Timeouts and minimum run times pass with no change to any object.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const STATUS_PERIOD: Duration = Duration::from_secs(1);
const WRITES_AT_ONCE: usize = 8;

pub struct Controller {
    client: kube::Client,
    flags: Flags,
    metrics: Metrics,
    service: Service,
    watched: Arc<Watched>,
    events: Arc<Events>,
    tree: Tree,
    setbacks: Setbacks,
    eviction_counts: EvictionCounts,
    reservations: Vec<api::Reservation>,
    warnings: Vec<String>,
}

impl Controller {
    pub fn new(client: kube::Client, flags: Flags, metrics: Metrics) -> Result<Self> {
        Ok(Self {
            service: Service::new(&flags.backend, metrics.embedded_rounds.clone())?,
            eviction_counts: EvictionCounts::new(flags.min_runtime),
            client,
            flags,
            metrics,
            watched: Arc::default(),
            events: Arc::default(),
            tree: Tree::default(),
            setbacks: Setbacks::default(),
            reservations: Vec::new(),
            warnings: Vec::new(),
        })
    }

    pub async fn run(mut self) -> Result<()> {
        let mut kinds = vec![Kind::Node, Kind::Pod, Kind::Namespace, Kind::Queue, Kind::PodGroup];
        kinds.extend(self.flags.preemption().map(|_| Kind::Budget));
        self.watched = Watched::start(&self.client, &kinds);
        self.events = Events::start(self.client.clone(), self.metrics.failed_writes.clone()).await;
        let (mut statuses_written, mut pause) = (None::<Instant>, LONGEST_PAUSE);
        loop {
            _ = tokio::time::timeout(pause, self.watched.changed.notified()).await;
            if !self.watched.is_complete() {
                continue;
            }
            let thinking = self.round().await;
            pause = STATUS_PERIOD;
            if statuses_written.is_none_or(|time| time.elapsed() >= STATUS_PERIOD) {
                self.write_statuses().await;
                (statuses_written, pause) = (Some(Instant::now()), LONGEST_PAUSE);
            }
            // Watches need the cluster too, so rounds take at most half of the time.
            tokio::time::sleep(thinking.max(SHORTEST_PAUSE)).await;
        }
    }

    /// Returns how long it took to decide.
    async fn round(&mut self) -> Duration {
        self.evict_stuck_pods().await;
        let start = Instant::now();
        let snapshot = block_in_place(|| {
            let cluster = self.watched.cluster();
            self.tree.update(&cluster);
            self.setbacks.forget_pods_not_in(&cluster);
            self.eviction_counts.update(&cluster, start);
            Builder {
                cluster: &cluster,
                tree: &self.tree,
                flags: &self.flags,
                setbacks: &self.setbacks,
                eviction_counts: &self.eviction_counts,
            }
            .build(self.reservations.iter().any(|promise| !promise.moves.is_empty()))
        });
        self.metrics
            .waiting_pods
            .set(snapshot.as_ref().map_or(0, |snapshot| snapshot.waiting.len() as i64));
        let Some(mut snapshot) = snapshot else {
            self.reservations.clear();
            self.events.replace_waiting(Vec::new());
            return start.elapsed();
        };
        let span = info_span!(ROUND_SPAN, waiting = snapshot.waiting.len());
        let answer = self.decide(&mut snapshot).instrument(span.clone()).await;
        let thinking = start.elapsed();
        match answer {
            Ok(answer) => self.carry_out(snapshot, answer).instrument(span).await,
            Err(error) => {
                warn!(error = format!("{error:#}"), "the round got no answer");
                self.metrics.failed_rounds.inc();
                return thinking.max(LONGEST_PAUSE);
            }
        }
        self.metrics.round_seconds.observe(start.elapsed().as_secs_f64());
        thinking
    }

    async fn decide(
        &mut self,
        Snapshot { request, waiting, .. }: &mut Snapshot,
    ) -> Result<PlanResponse> {
        // A gang that was released in part was granted whole, perhaps to another leader, so it is asked about first.
        let rest: Vec<_> = request
            .candidates
            .iter()
            .filter(|pod| waiting[&pod.id].completes_gang)
            .cloned()
            .collect();
        if !rest.is_empty() {
            let (all, preemption) =
                (std::mem::replace(&mut request.candidates, rest), request.preemption.take());
            let grants = self.service.plan(&self.flags.backend, request).await?.grants;
            if !grants.is_empty() {
                let (reservations, warnings) = (self.reservations.clone(), self.warnings.clone());
                return Ok(PlanResponse { grants, reservations, warnings, ..Default::default() });
            }
            (request.candidates, request.preemption) = (all, preemption);
        }
        request.reservations.clone_from(&self.reservations);
        self.service.plan(&self.flags.backend, request).await
    }

    async fn carry_out(&mut self, snapshot: Snapshot, answer: PlanResponse) {
        let Snapshot { request, waiting, unbound } = snapshot;
        let room = self.flags.max_unbound.get().saturating_sub(unbound);
        let grants = first_whole_gangs(&answer.grants, &request.candidates, room);
        drop(request);
        for warning in answer.warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            warn!(warning, "the answer has a warning");
        }
        let causes = answer
            .pending
            .iter()
            .map(|pending| (&waiting[&pending.candidate_id], pending.to_string()));
        let obstacles = waiting.values().filter_map(|pod| Some((pod, pod.obstacle.clone()?)));
        self.events.replace_waiting(
            causes
                .chain(obstacles)
                .map(|(pod, why)| Notice::waiting(pod.target.clone(), why))
                .collect(),
        );

        let releases: Vec<_> = {
            let cluster = self.watched.cluster();
            let release = |grant: &&api::Grant| {
                let pod = &waiting[&grant.candidate_id];
                let now = cluster.pods.get(&grant.candidate_id).filter(|_| pod.may_pin);
                (
                    pod.target.clone(),
                    grant.node.clone(),
                    now.and_then(|pod| pod.affinity_to(&grant.node)),
                )
            };
            grants.iter().map(release).collect()
        };
        let (client, watched) = (&self.client, &self.watched);
        let releases = stream::iter(releases).map(|(pod, node, pin)| async move {
            (pod.release(client, watched, &node, pin).await, pod)
        });
        for (outcome, pod) in releases.buffered(WRITES_AT_ONCE).collect::<Vec<_>>().await {
            if self.succeeded(outcome, &pod, "release") {
                self.metrics.releases.inc();
            }
        }
        // Evictions rest on all the grants being made.
        if grants.len() == answer.grants.len() {
            self.preempt(&answer.evictions).await;
        }
        (self.reservations, self.warnings) = (answer.reservations, answer.warnings);
    }

    fn succeeded(&mut self, outcome: Result<(), Failure>, pod: &Target, action: &str) -> bool {
        let is_done = outcome.is_ok();
        if let Err(Failure::Refused(error)) = outcome {
            warn!(pod = pod.id(), action, error, "a write was refused");
            self.metrics.failed_writes.inc();
            self.setbacks.refuse(pod, error);
        }
        is_done
    }

    async fn preempt(&mut self, evictions: &[api::Eviction]) {
        for eviction in evictions {
            let (victim, workload) = match self.watched.cluster().pods.get(&eviction.container_id) {
                Some(pod) => (Target::of(pod), Workload::of(pod)),
                None => continue,
            };
            let uid = victim.uid.clone();
            let ground = enum_words(eviction.ground().as_str_name());
            let message =
                format!("evicted for {}, on the ground of {ground}", eviction.candidate_id);
            if self.evict(Notice { pod: victim, reason: "Preempted", message }).await {
                self.metrics.preemptions.inc();
                self.eviction_counts.add_preemption(&uid, workload, Instant::now());
            }
        }
    }

    /// A pin cannot be undone, so such a pod is evicted with its gang, and its owner replaces them.
    async fn evict_stuck_pods(&mut self) {
        let victims: Vec<_> = {
            let cluster = self.watched.cluster();
            let is_ours = |pod: &&Pod| {
                cluster.namespaces.contains_key(pod.namespace())
                    && matches!(pod.owner, Owner::Controller(_))
                    && pod.release.is_some()
            };
            let is_lost = |pod: &Pod| {
                pod.release.as_ref().is_some_and(|release| release.is_pinned)
                    && is_stuck(pod, self.flags.bind_timeout)
            };
            let lost = cluster.live_pods().filter(|pod| is_lost(pod)).filter(is_ours);
            let gangs: HashSet<_> =
                lost.filter_map(|pod| Some((pod.namespace(), pod.gang()?))).collect();
            let goes = |pod: &&Pod| {
                is_lost(pod)
                    || pod.gang().is_some_and(|gang| gangs.contains(&(pod.namespace(), gang)))
            };
            let is_due = |pod: &&Pod| {
                !pod.is_terminating
                    && !self.setbacks.is_evicted(&pod.uid)
                    && !self.setbacks.refused_eviction(&pod.uid)
            };
            cluster
                .live_pods()
                .filter(goes)
                .filter(is_ours)
                .filter(is_due)
                .map(|pod| (Target::of(pod), Workload::of(pod)))
                .collect()
        };
        for (pod, workload) in victims {
            let uid = pod.uid.clone();
            let message = "evicted to be planned again: the node that it, or a pod of its gang, was pinned to has no room".into();
            if self.evict(Notice { pod, reason: "LostItsNode", message }).await {
                self.metrics.stuck_evictions.inc();
                self.eviction_counts.pass_on(&uid, workload);
            }
        }
    }

    async fn evict(&mut self, notice: Notice) -> bool {
        let outcome = notice.pod.evict(&self.client).await;
        let is_done = self.succeeded(outcome, &notice.pod, "eviction");
        if is_done {
            info!(pod = notice.pod.id(), "{}", notice.message);
            self.setbacks.evict(&notice.pod);
            self.events.add(notice);
        }
        is_done
    }

    async fn write_statuses(&self) {
        let statuses = block_in_place(|| self.tree.changed_statuses(&self.watched.cluster()));
        let queues: &Api<DynamicObject> =
            &Api::all_with(self.client.clone(), &Kind::Queue.resource());
        let writes = stream::iter(statuses).for_each_concurrent(WRITES_AT_ONCE, |(name, status)| async move {
            let queue = json!({"apiVersion": "schedpolicy.io/v1alpha1", "kind": "Queue", "status": status});
            if let Err(Failure::Refused(error)) = write(queues.patch_status(&name, &PatchParams::apply(NAME).force(), &Patch::Apply(queue))).await {
                warn!(queue = name, error, "cannot write a status");
                self.metrics.failed_writes.inc();
            }
        });
        writes.await;
    }
}

/// The first `count` grants, and the rest of any gang among them.
fn first_whole_gangs<'a>(
    grants: &'a [api::Grant],
    candidates: &[api::Candidate],
    count: usize,
) -> Vec<&'a api::Grant> {
    let members = candidates.iter().filter(|candidate| !candidate.gang.is_empty());
    let gangs: HashMap<_, _> =
        members.map(|member| (&member.id, (&member.application, &member.gang))).collect();
    let (first, rest) = grants.split_at(count.min(grants.len()));
    let begun: HashSet<_> =
        first.iter().filter_map(|grant| gangs.get(&grant.candidate_id)).collect();
    let is_begun = |grant: &&api::Grant| {
        gangs.get(&grant.candidate_id).is_some_and(|gang| begun.contains(gang))
    };
    first.iter().chain(rest.iter().filter(is_begun)).collect()
}
