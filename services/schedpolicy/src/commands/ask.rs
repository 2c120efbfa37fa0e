//! `eval` and `plan`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use prost::Message;
use schedpolicy_api as api;
use schedpolicy_engine::Method;
use serde::Serialize;

use super::round_flags::RoundFlags;
use super::{Calculator, Output};
use crate::client::Backend;
use crate::{files, print};

#[derive(clap::Args)]
struct Ask {
    /// The request, in JSON or YAML; - reads standard input
    file: PathBuf,
    /// Tables for people, or the response in proto3 JSON
    #[arg(long, short, env = "SCHEDPOLICY_OUTPUT", default_value = "table")]
    output: Output,
    /// Use this calculator, whatever the file says
    #[arg(long, env = "SCHEDPOLICY_CALCULATOR")]
    calculator: Option<Calculator>,
    #[command(flatten)]
    backend: Backend,
}

#[derive(clap::Args)]
pub struct Eval {
    /// Show only the first so many of each ordering
    #[arg(long, env = "SCHEDPOLICY_LIMIT", value_name = "N")]
    limit: Option<u32>,
    /// Put the explanation in the JSON too
    #[arg(long, env = "SCHEDPOLICY_EXPLAIN")]
    explain: bool,
    #[command(flatten)]
    ask: Ask,
}

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    round: RoundFlags,
    #[command(flatten)]
    ask: Ask,
}

impl Eval {
    pub fn run(self) -> Result<()> {
        let mut request: api::EvaluateRequest = files::read_request(&self.ask.file)?;
        request.calculator = self.ask.calculator_or(request.calculator);
        request.limit = self.limit.unwrap_or(request.limit);
        // The bars are drawn from the explanation.
        request.explain |= self.explain || self.ask.output == Output::Table;
        let owners =
            request.candidates.iter().map(|c| (c.id.clone(), c.application.clone())).collect();
        self.ask.show(Method::Evaluate, request, |response| print::evaluation(response, &owners))
    }
}

impl Plan {
    pub fn run(self) -> Result<()> {
        let mut request: api::PlanRequest = files::read_request(&self.ask.file)?;
        request.calculator = self.ask.calculator_or(request.calculator);
        self.round.apply_to(&mut request)?;
        self.ask.show(Method::Plan, request, print::plan)
    }
}

impl Ask {
    fn calculator_or(&self, in_file: i32) -> i32 {
        self.calculator.map_or(in_file, |calculator| calculator as i32)
    }

    fn show<Response>(
        &self,
        method: Method,
        request: impl Message + 'static,
        tables: impl Fn(&Response) -> String,
    ) -> Result<()>
    where
        Response: Message + Default + Serialize + 'static,
    {
        let response =
            self.backend.ask(method, request).with_context(|| files::name(&self.file))?;
        match self.output {
            Output::Table => print::text(&tables(&response)),
            Output::Json => print::json(&response),
        }
    }
}
