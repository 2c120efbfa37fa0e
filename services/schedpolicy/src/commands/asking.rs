//! What the commands that put a request to the engine have in common.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use schedpolicy_api::{Candidate, ClusterSnapshot, PlanRequest};
use schedpolicy_client::Backend;
use serde::Serialize;

use super::{Calculator, Output};
use crate::print::{Filter, Page, Scope, View};
use crate::questions::workloads::Index;
use crate::{files, print};

#[derive(clap::Args)]
pub struct Input {
    /// The request, in JSON or YAML; - reads standard input
    pub file: PathBuf,
    /// Use this calculator, whatever the file says
    #[arg(long, env = "SCHEDPOLICY_CALCULATOR")]
    calculator: Option<Calculator>,
    #[command(flatten)]
    pub backend: Backend,
}

impl Input {
    pub fn calculator_or(&self, in_file: i32) -> i32 {
        self.calculator.map_or(in_file, |calculator| calculator as i32)
    }

    pub fn plan_request(&self) -> Result<PlanRequest> {
        let request: PlanRequest = files::read_request(&self.file)?;
        Ok(PlanRequest { calculator: self.calculator_or(request.calculator), ..request })
    }

    /// An error names the file.
    pub fn ask<T>(&self, question: impl FnOnce(&Backend) -> Result<T>) -> Result<T> {
        question(&self.backend).with_context(|| files::name(&self.file))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Display {
    /// Tables for people, or the whole answer in JSON
    #[arg(long, short, env = "SCHEDPOLICY_OUTPUT", default_value = "table")]
    pub output: Output,
    #[command(flatten)]
    pub view: View,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct FilteredDisplay {
    #[command(flatten)]
    pub display: Display,
    #[command(flatten)]
    filter: Filter,
}

impl Display {
    pub fn show(&self, answer: &impl Serialize, page: impl FnOnce(&View) -> Page) -> Result<()> {
        match self.output {
            Output::Table => print::text(&page(&self.view).render(&self.view)),
            Output::Json => print::json(answer),
        }
    }
}

impl FilteredDisplay {
    pub fn is_table(&self) -> bool {
        self.display.output == Output::Table
    }

    pub fn show<'a>(
        &'a self,
        answer: &impl Serialize,
        (cluster, candidates): (&'a Option<ClusterSnapshot>, &'a [Candidate]),
        page: impl FnOnce(&Scope<'a>) -> Page,
    ) -> Result<()> {
        if !self.is_table() {
            ensure!(
                !self.filter.is_set(),
                "--queue, --application and --name are for tables: the JSON is always whole"
            );
            return print::json(answer);
        }
        let view = &self.display.view;
        let page = page(&self.filter.scope(Index::new(cluster, candidates), view)?);
        print::text(&page.render(&View { has_filters: true, ..*view }))
    }
}
