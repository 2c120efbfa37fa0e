//! Replays jobs over time: a scheduler's loop around `Plan`, one round after another.

mod books;
mod outcome;
mod pauses;
mod sizing;
mod workload;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use schedpolicy_api as api;
use schedpolicy_engine::Engine;

use crate::print;
use books::Books;
pub use outcome::{Outcome, QueueOutcome, STEPS, Waits};
use pauses::Pauses;
pub use workload::Workload;

/// Starts the ids that are made up for jobs. No name that a person types starts so.
const OWN: char = '\u{1}';
/// The end of a run whose job has no duration.
const NEVER: u64 = u64::MAX;

/// One stay of a job on the cluster. Times are seconds from the start.
pub struct Run {
    pub job: usize,
    pub time: Range<u64>,
    pub was_evicted: bool,
}

#[derive(Default)]
pub struct History {
    pub runs: Vec<Run>,
    /// By queue.
    pub shortfalls: Vec<Shortfalls>,
    /// By job, for those that not even the emptied cluster would take: why.
    pub never_fit: BTreeMap<usize, String>,
    pub end: u64,
}

/// When a queue had a job waiting, and did not hold its guarantee.
#[derive(Clone, Default)]
pub struct Shortfalls {
    /// The job would have stayed within the guarantee.
    pub owed: Vec<Range<u64>>,
    /// The job may also have been larger than the rest of the guarantee.
    pub below: Vec<Range<u64>>,
}

pub struct Simulation<'a> {
    workload: &'a Workload,
    engine: &'a Engine,
    round: u64,
    /// The next round's.
    request: api::PlanRequest,
    books: Books<'a>,
    /// By job: its position in the runs, and its grants.
    running: HashMap<usize, (usize, Vec<api::Grant>)>,
    /// By job.
    times_evicted: Vec<u32>,
    pauses: Pauses,
    named_applications: HashSet<&'a str>,
    submitted: usize,
    finished: usize,
    history: History,
}

/// Ids sort as jobs were submitted, which breaks ties.
fn id_of(job: usize) -> String {
    format!("{OWN}{job:09}")
}

fn job_of(id: &str) -> Option<usize> {
    id.strip_prefix(OWN)?.get(..9)?.parse().ok()
}

impl<'a> Simulation<'a> {
    pub fn new(workload: &'a Workload, engine: &'a Engine, round: u64) -> Self {
        let mut request = workload.request.clone();
        let books = Books::new(workload, &mut request.cluster.get_or_insert_default().containers);
        let applications =
            workload.request.cluster.iter().flat_map(|cluster| &cluster.applications);
        let start = request.cluster.as_ref().and_then(|cluster| cluster.now).unwrap_or_default();
        Self {
            workload,
            engine,
            round,
            request,
            books,
            running: HashMap::new(),
            times_evicted: vec![0; workload.jobs.len()],
            pauses: Pauses::new(start),
            named_applications: applications.map(|application| application.id.as_str()).collect(),
            submitted: 0,
            finished: 0,
            history: History {
                shortfalls: vec![Shortfalls::default(); workload.queues().len()],
                ..History::default()
            },
        }
    }

    /// `progress` is told how many jobs are done.
    pub fn run(mut self, until: u64, progress: impl Fn(usize)) -> Result<History> {
        let mut now = 0;
        while now < until {
            self.stop_ended(now);
            self.submit_due(now);
            let has_changed = !self.request.candidates.is_empty()
                && self.plan(now).with_context(|| format!("at {}", print::time(now)))?;
            progress(self.finished);
            // Until something happens, the rounds after a quiet one would all be the same.
            let Some(next) = (if has_changed { Some(now) } else { self.next_event(now) }) else {
                // Whatever waits now waits for good.
                self.note_shortfalls(now..NEVER);
                break;
            };
            let next = next.next_multiple_of(self.round).max(now + self.round);
            self.note_shortfalls(now..next);
            now = next;
        }
        let last_event = |run: &Run| match run.time.end {
            NEVER => run.time.start + self.round,
            end => end,
        };
        let last = self.history.runs.iter().map(last_event).max().unwrap_or(0);
        self.history.end =
            if self.request.candidates.is_empty() { last } else { last.max(now) }.min(until);
        Ok(self.history)
    }

    fn next_event(&self, now: u64) -> Option<u64> {
        let reservations = &self.request.reservations;
        let of_pauses = self.pauses.next_change(reservations, now);
        match self.next_event_of_jobs(now) {
            Some(of_jobs) => Some(of_jobs.min(of_pauses.unwrap_or(NEVER))),
            // A reservation for room that never comes would pause and resume without end.
            None if self.pauses.have_all_been_in_vain(reservations) => None,
            None => of_pauses,
        }
    }

    fn next_event_of_jobs(&self, now: u64) -> Option<u64> {
        let least = self.request.preemption.as_ref().and_then(|preemption| preemption.min_runtime);
        let least = least.map_or(0, |least| least.seconds as u64 + u64::from(least.nanos > 0));
        let runs = self.running.values().map(|&(run, _)| &self.history.runs[run].time);
        let changes =
            runs.flat_map(|time| [time.end, time.start.saturating_add(least).min(time.end)]);
        let arrival = self.workload.jobs.get(self.submitted).map(|job| job.submitted);
        changes.chain(arrival).filter(|&time| time > now && time != NEVER).min()
    }

    fn timestamp(&self, time: u64) -> Option<api::Timestamp> {
        let start = self.workload.request.cluster.as_ref()?.now?;
        Some(api::Timestamp { seconds: start.seconds + time as i64, ..start })
    }

    fn candidate(&self, id: usize) -> api::Candidate {
        let job = &self.workload.jobs[id];
        api::Candidate {
            id: id_of(id),
            application: if job.application.is_empty() {
                id_of(id)
            } else {
                job.application.clone()
            },
            resources: Some(job.resources.clone()),
            node_requirements: job.requirements.clone(),
            count: Some(job.gang_size),
            gang: if job.gang_size > 1 { id_of(id) } else { String::new() },
            priority: job.priority,
            never_preempts: job.never_preempts,
            times_evicted: self.times_evicted[id],
            submitted_at: self.timestamp(job.submitted),
            ..Default::default()
        }
    }

    fn submit_due(&mut self, now: u64) {
        let workload = self.workload;
        while let Some(job) = workload.jobs.get(self.submitted).filter(|job| job.submitted <= now) {
            let candidate = self.candidate(self.submitted);
            if job.application.is_empty() || self.named_applications.insert(&job.application) {
                self.request.cluster.get_or_insert_default().applications.push(api::Application {
                    id: candidate.application.clone(),
                    queue: if workload.queues().is_empty() {
                        String::new()
                    } else {
                        job.queue.clone()
                    },
                    submitted_at: candidate.submitted_at,
                    ..Default::default()
                });
            }
            self.request.candidates.push(candidate);
            self.submitted += 1;
        }
    }

    /// A job that was evicted waits again, and starts over.
    fn stop_ended(&mut self, now: u64) {
        let ended = self.running.extract_if(|_, (run, _)| self.history.runs[*run].time.end <= now);
        let ended: BTreeMap<_, _> = ended.collect();
        for (&id, (run, grants)) in &ended {
            grants.iter().for_each(|grant| self.books.stop(id, grant));
            match self.history.runs[*run].was_evicted {
                true => self.request.candidates.push(self.candidate(id)),
                false => self.finished += 1,
            }
        }
        let (cluster, runs) = (self.request.cluster.get_or_insert_default(), &self.history.runs);
        let run_of = |id: &str| Some(&runs[ended.get(&job_of(id)?)?.0]);
        cluster
            .containers
            .retain(|container| container.request.iter().all(|r| run_of(&r.id).is_none()));
        cluster
            .applications
            .retain(|application| run_of(&application.id).is_none_or(|run| run.was_evicted));
    }

    /// Obeys one answer. Returns whether the next round could differ, even if nothing else happens.
    fn plan(&mut self, now: u64) -> Result<bool> {
        self.request.cluster.get_or_insert_default().now = self.timestamp(now);
        let answer = self.engine.plan(&self.request)?;
        let has_changed =
            answer.reservations != self.request.reservations || !answer.evictions.is_empty();
        self.pauses.note(&answer);
        self.request.reservations = answer.reservations;

        let mut evicted = BTreeMap::<_, u32>::new();
        for eviction in &answer.evictions {
            *evicted
                .entry(job_of(&eviction.container_id).context("a fixed container was evicted")?)
                .or_default() += 1;
        }
        for (id, count) in evicted {
            let (job, run) = (&self.workload.jobs[id], self.running.get(&id));
            let &(run, _) =
                run.with_context(|| format!("job {} was evicted, and does not run", job.id))?;
            ensure!(
                count == job.gang_size,
                "{count} of the {} containers of job {} were evicted",
                job.gang_size,
                job.id
            );
            self.history.runs[run].time.end = now + self.round;
            self.history.runs[run].was_evicted = true;
            self.times_evicted[id] += 1;
        }

        let mut granted = BTreeMap::<_, Vec<_>>::new();
        for grant in answer.grants {
            granted
                .entry(job_of(&grant.candidate_id).context("an unknown job was granted")?)
                .or_default()
                .push(grant);
        }
        let mut leaving: HashSet<_> = granted.keys().copied().collect();
        for (id, grants) in granted {
            self.start(id, grants, now)?;
        }
        for pending in answer.pending.into_iter().filter(|pending| pending.never_fits) {
            let why = pending.to_string().replace(&pending.candidate_id, "the job");
            leaving.extend(job_of(&pending.candidate_id));
            self.history.never_fit.extend(job_of(&pending.candidate_id).map(|id| (id, why)));
        }
        if !leaving.is_empty() {
            self.request
                .candidates
                .retain(|c| job_of(&c.id).is_none_or(|id| !leaving.contains(&id)));
        }
        Ok(has_changed || !leaving.is_empty())
    }

    fn start(&mut self, id: usize, grants: Vec<api::Grant>, now: u64) -> Result<()> {
        let job = &self.workload.jobs[id];
        ensure!(
            grants.len() == job.gang_size as usize,
            "job {} got {} of its {} containers",
            job.id,
            grants.len(),
            job.gang_size
        );
        for (number, grant) in grants.iter().enumerate() {
            (self.books.start(id, grant)).with_context(|| {
                format!("job {} was granted node {:?}, where it cannot run", job.id, grant.node)
            })?;
            let request = api::Candidate {
                id: format!("{}/{number}", id_of(id)),
                count: None,
                ..self.candidate(id)
            };
            let container = api::Container {
                request: Some(request),
                node: grant.node.clone(),
                devices: grant.devices.clone(),
                started_at: self.timestamp(now),
                open_ended: job.is_open_ended,
                ..Default::default()
            };
            self.request.cluster.get_or_insert_default().containers.push(container);
        }
        self.running.insert(id, (self.history.runs.len(), grants));
        let end = job.duration.map_or(NEVER, |duration| now + duration);
        self.history.runs.push(Run { job: id, time: now..end, was_evicted: false });
        Ok(())
    }

    fn note_shortfalls(&mut self, time: Range<u64>) {
        for id in self.request.candidates.iter().filter_map(|candidate| job_of(&candidate.id)) {
            for queue in self.books.path(id) {
                let Shortfalls { owed, below } = &mut self.history.shortfalls[queue];
                extend_if(owed, &time, || self.books.is_within_guarantee(id, queue));
                extend_if(below, &time, || self.books.is_below_guarantee(id, queue));
            }
        }
    }
}

fn extend_if(times: &mut Vec<Range<u64>>, time: &Range<u64>, holds: impl Fn() -> bool) {
    match times.last_mut() {
        Some(last) if last.end == time.end => {}
        _ if !holds() => {}
        Some(last) if last.end == time.start => last.end = time.end,
        _ => times.push(time.clone()),
    }
}
