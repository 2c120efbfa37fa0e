//! `compare`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use schedpolicy_api::{Calculator, PlanRequest};
use schedpolicy_client::Backend;
use schedpolicy_import::kubernetes::PODS;

use super::asking::FilteredDisplay;
use crate::questions::comparison::{
    Comparison, KUBERNETES, Round, by_priority_then_age, hides_cpu_demand,
};
use crate::{files, print, questions};

#[derive(clap::Args)]
pub struct Compare {
    /// A request to plan under the baseline and under Dominant; - reads standard input
    #[arg(value_name = "FILE")]
    before: PathBuf,
    /// A second request. Each is then planned under its own calculator
    after: Option<PathBuf>,
    /// What to set Dominant against: YARN's default, or kubernetes for priority and then age
    #[arg(
        long,
        env = "SCHEDPOLICY_BASELINE",
        conflicts_with = "after",
        hide_possible_values = true
    )]
    baseline: Option<Baseline>,
    #[command(flatten)]
    backend: Backend,
    #[command(flatten)]
    display: FilteredDisplay,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Baseline {
    Default,
    Kubernetes,
}

impl Compare {
    pub fn run(self) -> Result<()> {
        let request: PlanRequest = files::read_request(&self.before)?;
        let under = |calculator: Calculator| PlanRequest {
            calculator: calculator.into(),
            ..request.clone()
        };
        let rounds = match (&self.after, self.baseline) {
            (Some(after), _) => [
                self.plan("before", &self.before, request.clone())?,
                self.plan("after", after, files::read_request(after)?)?,
            ],
            (None, Some(Baseline::Kubernetes)) => {
                let dominant = self.plan("Dominant", &self.before, under(Calculator::Dominant))?;
                let baseline =
                    self.plan(KUBERNETES, &self.before, by_priority_then_age(&request))?;
                // Its grants are counted by the applications and queues that it has ignored.
                [Round { request: under(Calculator::Dominant), ..baseline }, dominant]
            }
            (None, _) => [
                self.plan("Default", &self.before, under(Calculator::Default))?,
                self.plan("Dominant", &self.before, under(Calculator::Dominant))?,
            ],
        };
        let is_against_default = rounds[0].label == "Default";
        let comparison = Comparison::new(&rounds, is_against_default && hides_cpu_demand(&request));
        let is_of_pods = request
            .policy
            .iter()
            .flat_map(|policy| &policy.unshared_resources)
            .any(|name| name == PODS);
        let hint = (is_against_default && is_of_pods).then_some("Default ignores cpu, which kube-scheduler never does. For what it does, add --baseline kubernetes.");
        let PlanRequest { cluster, candidates, .. } = &rounds[1].request;
        self.display.show(&comparison, (cluster, candidates), |scope| {
            print::comparison(&comparison, hint, scope)
        })
    }

    fn plan(&self, label: &'static str, file: &Path, request: PlanRequest) -> Result<Round> {
        let response =
            questions::plan(&self.backend, &request).with_context(|| files::name(file))?;
        Ok(Round { label, request, response })
    }
}
