//! The figures of a replay. Times are seconds, and amounts are in the units of the API.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use schedpolicy_api::{self as api, CPU, MEMORY};
use serde::Serialize;

use super::{History, Workload};

/// Use over time is the mean in each of so many equal parts of the window.
pub const STEPS: usize = 288;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub cluster: String,
    pub settings: String,
    pub from_seconds: u64,
    pub until_seconds: u64,
    /// For each resource that some job asks for.
    pub resources: BTreeMap<String, Allocation>,
    /// By name.
    pub queues: Vec<QueueOutcome>,
    pub jobs: Vec<JobOutcome>,
}

/// Parts of the cluster's capacity over the window.
#[derive(Serialize)]
pub struct Allocation {
    /// To the jobs.
    pub allocated: f64,
    /// To runs that were then evicted.
    pub lost: f64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueOutcome {
    pub name: String,
    /// Submitted in the window.
    pub jobs: usize,
    pub never_started: usize,
    pub wait_seconds: Option<Waits>,
    /// These are parts of the window. None if it has no guarantee.
    pub owed: Option<f64>,
    pub below: Option<f64>,
    pub evictions: usize,
    /// The time that evicted jobs had run, added up.
    pub lost_seconds: u64,
    /// Those that it is guaranteed, or else the one that it holds most of.
    pub resources: Vec<Use>,
    #[serde(skip)]
    pub owed_times: Vec<Range<u64>>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Waits {
    pub median: u64,
    pub p95: u64,
    pub longest: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Use {
    pub resource: String,
    pub guaranteed: i64,
    pub mean_held: f64,
    /// The amount times the seconds for which evicted runs held it.
    pub lost: f64,
    #[serde(skip)]
    pub over_time: Vec<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobOutcome {
    pub id: String,
    /// From its submission to its first start.
    pub wait_seconds: Option<u64>,
    pub evictions: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub never_fits: Option<String>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

/// What some jobs did in the window.
struct Group<'a> {
    workload: &'a Workload,
    window: &'a Range<u64>,
    runs: Vec<&'a super::Run>,
}

impl Group<'_> {
    fn usage(&self, resource: &str, guaranteed: i64, fixed: i64) -> Use {
        let step = (self.window.end - self.window.start) as f64 / STEPS as f64;
        let (mut over_time, mut lost) = (vec![fixed as f64; STEPS], 0.0);
        for run in &self.runs {
            let job = &self.workload.jobs[run.job];
            let amount = job.resources.amount(resource) as f64 * f64::from(job.gang_size);
            lost +=
                if run.was_evicted { amount * overlap(&run.time, self.window) as f64 } else { 0.0 };
            let [start, end] = [run.time.start, run.time.end]
                .map(|time| time.saturating_sub(self.window.start) as f64 / step);
            for (at, mean) in
                over_time.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize)
            {
                *mean += amount * (end.min(at as f64 + 1.0) - start.max(at as f64));
            }
        }
        let mean_held = over_time.iter().sum::<f64>() / STEPS as f64;
        Use { resource: resource.to_owned(), guaranteed, mean_held, lost, over_time }
    }
}

impl Outcome {
    pub fn new(
        cluster: String,
        workload: &Workload,
        history: &History,
        window: Range<u64>,
    ) -> Self {
        let outcome = |(id, job): (usize, &schedpolicy_import::jobs::Job)| JobOutcome {
            id: job.id.clone(),
            wait_seconds: None,
            evictions: 0,
            never_fits: history.never_fit.get(&id).cloned(),
        };
        let mut jobs: Vec<_> = workload.jobs.iter().enumerate().map(outcome).collect();
        for run in &history.runs {
            jobs[run.job]
                .wait_seconds
                .get_or_insert(run.time.start - workload.jobs[run.job].submitted);
            jobs[run.job].evictions += usize::from(run.was_evicted);
        }
        let all = Group { workload, window: &window, runs: history.runs.iter().collect() };
        let length = (window.end - window.start) as f64;
        let is_asked = |&(name, capacity): &(&str, i64)| {
            capacity > 0 && workload.jobs.iter().any(|job| job.resources.amount(name) > 0)
        };
        let allocation = |(name, capacity): (&str, i64)| {
            let Use { mean_held, lost, .. } = all.usage(name, 0, 0);
            (
                name.to_owned(),
                Allocation {
                    allocated: mean_held / capacity as f64,
                    lost: lost / length / capacity as f64,
                },
            )
        };
        Self {
            cluster,
            settings: settings(&workload.request),
            from_seconds: window.start,
            until_seconds: window.end,
            resources: workload.capacity.amounts().filter(is_asked).map(allocation).collect(),
            queues: by_queue(workload, history, &jobs, &window),
            jobs,
        }
    }
}

fn by_queue(
    workload: &Workload,
    history: &History,
    jobs: &[JobOutcome],
    window: &Range<u64>,
) -> Vec<QueueOutcome> {
    let known: HashMap<_, _> = workload
        .queues()
        .iter()
        .zip(&history.shortfalls)
        .map(|both| (both.0.name.as_str(), both))
        .collect();
    let parent = |name: &&str| {
        known.get(name).map(|(queue, _)| queue.parent.as_str()).filter(|name| !name.is_empty())
    };
    let path = |id: usize| std::iter::successors(Some(workload.jobs[id].queue.as_str()), parent);
    let mut members: BTreeMap<_, (Vec<_>, Vec<_>)> =
        known.keys().map(|&name| (name, Default::default())).collect();
    for id in (0..jobs.len()).filter(|&id| window.contains(&workload.jobs[id].submitted)) {
        path(id).for_each(|name| members.entry(name).or_default().0.push(id));
    }
    for run in &history.runs {
        path(run.job).for_each(|name| members.entry(name).or_default().1.push(run));
    }

    let outcome = |(name, (ids, runs)): (&str, (Vec<usize>, Vec<&super::Run>))| {
        let group = Group { workload, window, runs };
        let fixed =
            |resource| workload.held_at_start.get(name).map_or(0, |held| held.amount(resource));
        let guaranteed = known
            .get(name)
            .iter()
            .flat_map(|(queue, _)| &queue.guaranteed)
            .flat_map(api::Resources::amounts)
            .collect::<Vec<_>>();
        let guaranteed = guaranteed.into_iter().filter(|&(_, amount)| amount > 0);
        let mut resources: Vec<_> = guaranteed
            .map(|(resource, amount)| group.usage(resource, amount, fixed(resource)))
            .collect();
        let shortfalls =
            known.get(name).map(|&(_, shortfalls)| shortfalls.clone()).unwrap_or_default();
        let part_of_window = |times: &[Range<u64>]| {
            let seconds: u64 = times.iter().map(|time| overlap(time, window)).sum();
            (!resources.is_empty()).then(|| seconds as f64 / (window.end - window.start) as f64)
        };
        let (owed, below) = (part_of_window(&shortfalls.owed), part_of_window(&shortfalls.below));
        if resources.is_empty() {
            let all = [MEMORY, CPU, &workload.gpu]
                .map(|resource| group.usage(resource, 0, fixed(resource)));
            let share = |used: &Use| {
                used.mean_held / workload.capacity.amount(&used.resource).max(1) as f64
            };
            resources.extend(all.into_iter().max_by(|a, b| share(a).total_cmp(&share(b))));
        }
        // A job that has not started counts with its wait so far.
        let wait =
            |&id: &usize| jobs[id].wait_seconds.unwrap_or(window.end - workload.jobs[id].submitted);
        let mut waits: Vec<_> =
            ids.iter().filter(|&&id| jobs[id].never_fits.is_none()).map(wait).collect();
        waits.sort_unstable();
        let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1];
        let evicted =
            group.runs.iter().filter(|run| run.was_evicted).map(|run| overlap(&run.time, window));
        QueueOutcome {
            name: name.to_owned(),
            jobs: ids.len(),
            never_started: ids.iter().filter(|&&id| jobs[id].wait_seconds.is_none()).count(),
            wait_seconds: waits.last().map(|&longest| Waits {
                median: percentile(50),
                p95: percentile(95),
                longest,
            }),
            owed,
            below,
            evictions: evicted.clone().filter(|&seconds| seconds > 0).count(),
            lost_seconds: evicted.sum(),
            resources,
            owed_times: shortfalls.owed,
        }
    };
    members.into_iter().map(outcome).collect()
}

/// "Dominant, reservations, preemption on guarantee and priority".
fn settings(request: &api::PlanRequest) -> String {
    let calculator =
        if request.calculator() == api::Calculator::Default { "Default" } else { "Dominant" };
    let reservations = if request.hold_the_line { "reservations" } else { "no reservations" };
    let grounds = request.preemption.as_ref().map(|preemption| {
        preemption
            .grounds()
            .map(|ground| schedpolicy_api::enum_words(ground.as_str_name()))
            .collect::<Vec<_>>()
            .join(", ")
    });
    match grounds.as_deref() {
        None => format!("{calculator}, {reservations}, no preemption"),
        Some("") => format!("{calculator}, {reservations}, preemption on its default grounds"),
        Some(grounds) => format!("{calculator}, {reservations}, preemption on {grounds}"),
    }
}
