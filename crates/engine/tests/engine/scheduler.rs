//! A caller that does as `docs/over-time.md` says, on a seeded cluster. A round takes a second.

use std::collections::BTreeMap;

use schedpolicy_api::*;

use crate::engine;
use crate::generate::Generator;

pub struct Scheduler {
    pub request: PlanRequest,
    pub generator: Generator,
    /// The least and the most rounds that a job runs for. None: for ever.
    pub run_time: Option<[u32; 2]>,
    /// Whether some of what starts is non_preemptible, open-ended or under a budget.
    pub marks_containers: bool,
    /// The round in which each running job ends.
    ends: BTreeMap<String, i64>,
    names_given: usize,
}

/// A gang ends as one.
fn job_of(container: &Container) -> &String {
    let request = container.request.as_ref().unwrap();
    if request.gang.is_empty() { &request.id } else { &request.gang }
}

impl Scheduler {
    pub fn new(request: PlanRequest, generator: Generator) -> Self {
        Self {
            request,
            generator,
            run_time: None,
            marks_containers: true,
            ends: BTreeMap::new(),
            names_given: 0,
        }
    }

    /// Nothing arrives or ends. Some of the work fills the cluster before the rest comes.
    pub fn contended(seed: u64) -> Self {
        let mut generator = Generator::with_small_amounts(seed);
        let mut request = generator.contended();
        let (early, late) = request.candidates.drain(..).partition(|_| generator.below(2) == 0);
        request.candidates = early;
        let mut scheduler = Self::new(request, generator);
        scheduler.obey(&scheduler.plan());
        scheduler.request.candidates.extend::<Vec<_>>(late);
        scheduler.request.preemption = Some(scheduler.generator.preemption());
        scheduler
    }

    /// Two of the applications have filled it, so there is work that borrows.
    pub fn fleet(seed: u64, node_count: u32) -> Self {
        let mut generator = Generator::with_small_amounts(seed);
        let mut scheduler = Self::new(generator.fleet(node_count), generator);
        scheduler.run_time = Some([2, 12]);
        scheduler.submit_jobs(3 * node_count as usize);
        let early = [0, 1].map(|_| format!("a{}", scheduler.generator.below(4)));
        for candidate in &mut scheduler.request.candidates {
            let application = usize::from(candidate.application.as_str() < "a4");
            candidate.application.clone_from(&early[application]);
        }
        scheduler.obey(&scheduler.plan());
        scheduler.request.candidates.clear();
        scheduler.request.reservations.clear();
        scheduler
    }

    pub fn cluster(&mut self) -> &mut ClusterSnapshot {
        self.request.cluster.as_mut().unwrap()
    }

    pub fn plan(&self) -> PlanResponse {
        engine().plan(&self.request).unwrap()
    }

    /// Jobs arrive until this many candidates wait.
    pub fn submit_jobs(&mut self, backlog: usize) {
        while self.request.candidates.len() < backlog {
            self.names_given += 1;
            let job = self.generator.job(&format!("j{:03}", self.names_given));
            self.request.candidates.extend(job);
        }
    }

    /// Starts what is granted. Victims take a few rounds to stop, and then ask again.
    pub fn obey(&mut self, answer: &PlanResponse) {
        self.cluster().now.as_mut().unwrap().seconds += 1;
        answer.grants.iter().for_each(|grant| self.start(grant));
        self.request.candidates.retain(|candidate| candidate.count != Some(0));
        self.request.reservations.clone_from(&answer.reservations);

        let Self { request, generator, ends, .. } = self;
        let cluster = request.cluster.as_mut().unwrap();
        for container in &mut cluster.containers {
            let id = &container.request.as_ref().unwrap().id;
            container.terminating |=
                answer.evictions.iter().any(|eviction| eviction.container_id == *id);
        }
        let now = cluster.now.unwrap().seconds;
        let has_ended = |c: &Container| ends.get(job_of(c)).is_some_and(|&end| end <= now);
        cluster.containers.retain(|c| c.terminating || c.open_ended || !has_ended(c));

        let all_stop = generator.below(2) == 0;
        let has_stopped = |c: &mut Container| {
            let is_alone = c.request.as_ref().unwrap().gang.is_empty();
            c.terminating && (all_stop || (is_alone && generator.below(2) == 0))
        };
        for victim in cluster.containers.extract_if(.., has_stopped) {
            let again = victim.request.unwrap();
            request.candidates.push(Candidate { times_evicted: again.times_evicted + 1, ..again });
        }
    }

    fn start(&mut self, grant: &Grant) {
        let Self { request, generator, .. } = self;
        let cluster = request.cluster.as_mut().unwrap();
        let candidate = request.candidates.iter_mut().find(|c| c.id == grant.candidate_id).unwrap();
        candidate.count = Some(candidate.count.unwrap_or(1) - 1);
        self.names_given += 1;
        let id = format!("r{:03}", self.names_given);
        let mut one_in = |chances| self.marks_containers && generator.below(chances) == 0;
        let container = Container {
            request: Some(Candidate { id, count: None, ..candidate.clone() }),
            node: grant.node.clone(),
            devices: grant.devices.clone(),
            started_at: cluster.now,
            non_preemptible: one_in(12),
            open_ended: candidate.gang.is_empty() && one_in(12),
            budgets: Vec::from_iter(one_in(6).then(|| "budget".into())),
            terminating: false,
        };
        if let Some([least, most]) = self.run_time {
            let rounds = least + generator.below(most - least + 1);
            let end = cluster.now.unwrap().seconds + i64::from(rounds) - 1;
            self.ends.insert(job_of(&container).clone(), end);
        }
        cluster.containers.push(container);
    }

    /// Nothing is under way, and no minimum run time is about to end.
    pub fn is_at_rest(&self, answer: &PlanResponse) -> bool {
        let cluster = self.request.cluster.as_ref().unwrap();
        let is_settled = |c: &Container| {
            !c.terminating && c.started_at.unwrap().seconds + 3 < cluster.now.unwrap().seconds
        };
        answer.grants.is_empty()
            && answer.evictions.is_empty()
            && answer.reservations.iter().all(|reservation| !reservation.promised)
            && cluster.containers.iter().all(is_settled)
    }

    /// Shows `look` each round until the cluster is at rest, and says whether it came to rest.
    pub fn run_to_rest(&mut self, mut look: impl FnMut(&PlanRequest, &PlanResponse)) -> bool {
        let mut last = None;
        for _ in 0..200 {
            let answer = self.plan();
            if last.as_ref() != Some(&answer) {
                look(&self.request, &answer);
            }
            if self.is_at_rest(&answer) {
                return true;
            }
            self.obey(&answer);
            last = Some(answer);
        }
        false
    }

    /// Shows `look` some rounds with preemption, in which jobs come, go and give up waiting.
    pub fn run_in_motion(
        &mut self,
        rounds: u32,
        mut look: impl FnMut(&PlanRequest, &PlanResponse),
    ) {
        self.request.preemption = Some(self.generator.preemption());
        let node_count = self.cluster().nodes.len();
        for _ in 0..rounds {
            let impatient = format!("a{}", self.generator.below(12));
            let Self { request, .. } = self;
            let is_new = |c: &Candidate| c.id.starts_with('j');
            request.candidates.retain(|c| !(is_new(c) && c.application == impatient));
            let arrivals = self.generator.below(2 + node_count as u32 / 4) as usize;
            self.submit_jobs((self.request.candidates.len() + arrivals).min(4 + node_count));
            let answer = self.plan();
            look(&self.request, &answer);
            self.obey(&answer);
        }
    }
}
