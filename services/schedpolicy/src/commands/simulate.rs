//! `simulate`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use schedpolicy_api::PlanRequest;
use schedpolicy_engine::{Engine, Limits};
use schedpolicy_import::jobs;

use super::round_flags::{RoundFlags, duration};
use super::{Calculator, Output};
use crate::simulation::{History, Outcome, Simulation, Workload};
use crate::{files, print};

#[derive(clap::Args)]
#[command(override_usage = "schedpolicy simulate [OPTIONS] CLUSTER [CLUSTER] JOBS")]
pub struct Simulate {
    /// CLUSTER is a request file with the nodes and queues; give two to see them side by side. JOBS is
    /// a CSV file; - reads standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Tables for people, or JSON
    #[arg(long, short, env = "SCHEDPOLICY_OUTPUT", default_value = "table")]
    output: Output,
    /// Also write a page with charts to this file
    #[arg(long, env = "SCHEDPOLICY_REPORT", value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Use this calculator, whatever the file says
    #[arg(long, env = "SCHEDPOLICY_CALCULATOR")]
    calculator: Option<Calculator>,
    #[command(flatten)]
    flags: RoundFlags,
    /// The time from one round to the next, which is also how long an evicted job takes to stop
    #[arg(long, env = "SCHEDPOLICY_ROUND", value_name = "DURATION", default_value = "60s", value_parser = duration)]
    round: Duration,
    /// Leave the time before this out of the figures, while the cluster fills
    #[arg(long, env = "SCHEDPOLICY_FROM", value_name = "DURATION", default_value = "0s", value_parser = duration)]
    from: Duration,
    /// Stop at this time, and not when the last job has ended
    #[arg(long, env = "SCHEDPOLICY_UNTIL", value_name = "DURATION", value_parser = duration)]
    until: Option<Duration>,
    #[command(flatten)]
    view: print::View,
    #[command(flatten)]
    limits: Limits,
}

const LONGEST_ROUND: Duration = Duration::from_hours(24);

impl Simulate {
    pub fn run(self) -> Result<()> {
        let Some((jobs_file, clusters @ ([_] | [_, _]))) = self.files.split_last() else {
            bail!("give one or two cluster files, and then the jobs");
        };
        ensure!(
            (Duration::from_secs(1)..=LONGEST_ROUND).contains(&self.round)
                && self.round.subsec_nanos() == 0,
            "--round must be a whole number of seconds, from 1s to 24h"
        );
        ensure!(
            self.until.is_none_or(|until| until.as_secs() > self.from.as_secs()),
            "--until must come after --from"
        );
        let report = self.report.as_deref();
        let is_input = |input: &PathBuf| {
            input.canonicalize().is_ok_and(|input| {
                report
                    .is_some_and(|report| report.canonicalize().is_ok_and(|report| report == input))
            })
        };
        ensure!(!self.files.iter().any(is_input), "--report would overwrite an input");
        let (jobs, notes) = files::read(jobs_file, |file| jobs::read(file))?;
        print::notes(notes.iter().map(|note| format!("{}: {note}", files::name(jobs_file))));

        let mut outcomes = Vec::new();
        for path in clusters {
            outcomes.push(self.replay(path, jobs_file, &jobs)?);
        }
        // Side by side, both are measured over the same time.
        let end = outcomes.iter().map(|(_, history)| history.end).max().unwrap_or_default();
        let window = self.from.as_secs()..self.until.map_or(end.max(1), |until| until.as_secs());
        ensure!(
            !window.is_empty(),
            "--from is past the end of the last job, at {}",
            print::time(end)
        );
        let outcomes: Vec<_> = (clusters.iter().zip(&outcomes))
            .map(|(path, (workload, history))| {
                Outcome::new(files::name(path), workload, history, window.clone())
            })
            .collect();
        if let Some(path) = report {
            std::fs::write(path, print::report(&outcomes))
                .with_context(|| path.display().to_string())?;
        }
        match self.output {
            Output::Table => print::text(&print::simulation(&outcomes).render(&self.view)),
            Output::Json => print::json(&serde_json::json!({ "clusters": outcomes })),
        }
    }

    fn replay(
        &self,
        path: &Path,
        jobs_file: &Path,
        jobs: &[jobs::Job],
    ) -> Result<(Workload, History)> {
        let mut request: PlanRequest = files::read_request(path)?;
        request.calculator =
            self.calculator.map_or(request.calculator, |calculator| calculator as i32);
        self.flags.apply_to(&mut request)?;
        let engine = Engine { limits: self.limits.clone() };
        let (workload, notes) =
            Workload::new(request, &engine).with_context(|| files::name(path))?;
        print::notes(notes.iter().map(|note| format!("{}: {note}", files::name(path))));
        let workload = (workload.with_jobs(jobs))
            .with_context(|| format!("{} on {}", files::name(jobs_file), files::name(path)))?;

        let bar = ProgressBar::new(jobs.len() as u64)
            .with_style(ProgressStyle::with_template(
                "replaying {wide_bar} {pos} of {len} jobs done",
            )?)
            .with_finish(ProgressFinish::AndClear);
        let until = self.until.map_or(u64::MAX, |until| until.as_secs());
        let history = Simulation::new(&workload, &engine, self.round.as_secs())
            .run(until, |finished| bar.set_position(finished as u64))
            .with_context(|| files::name(path))?;
        Ok((workload, history))
    }
}
