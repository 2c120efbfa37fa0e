//! `eval` and `plan`.

use std::collections::HashMap;

use anyhow::Result;
use schedpolicy_api as api;
use schedpolicy_engine::Method;

use super::asking::{FilteredDisplay, Input};
use super::round_flags::RoundFlags;
use crate::questions::{self, unmodelled};
use crate::{files, print};

#[derive(clap::Args)]
pub struct Eval {
    /// Put the explanation in the JSON too
    #[arg(long, env = "SCHEDPOLICY_EXPLAIN")]
    explain: bool,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    display: FilteredDisplay,
}

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    round: RoundFlags,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    display: FilteredDisplay,
}

impl Eval {
    pub fn run(self) -> Result<()> {
        let mut request: api::EvaluateRequest = files::read_request(&self.input.file)?;
        request.calculator = self.input.calculator_or(request.calculator);
        if let Some(limit) = self.display.display.view.limit {
            // A table's rows are workloads, so it needs all the candidates.
            request.limit = if self.display.is_table() { 0 } else { limit };
        }
        // The bars are drawn from the explanation.
        request.explain |= self.explain || self.display.is_table();
        let response = self.input.ask(|backend| backend.ask(Method::Evaluate, &request))?;
        self.display.show(&response, (&request.cluster, &request.candidates), |scope| {
            print::evaluation(&request, &response, scope)
        })
    }
}

impl Plan {
    pub fn run(self) -> Result<()> {
        let mut request = self.input.plan_request()?;
        self.round.apply_to(&mut request)?;
        let response = self.input.ask(|backend| questions::plan(backend, &request))?;
        let certain = match self.display.is_table() {
            true => self.input.ask(|backend| unmodelled::certain_causes(backend, &request))?,
            false => HashMap::new(),
        };
        self.display.show(&response, (&request.cluster, &request.candidates), |scope| {
            print::plan(&request, &response, &certain, scope)
        })
    }
}
