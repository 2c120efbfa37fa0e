//! `why`, `shares` and `what-if`.

use std::collections::HashMap;

use anyhow::Result;
use schedpolicy_api::{PlanRequest, PlanResponse};
use schedpolicy_client::Backend;

use super::asking::{Display, FilteredDisplay, Input};
use super::round_flags::RoundFlags;
use crate::print;
use crate::questions::comparison::{Comparison, Round};
use crate::questions::what_if::{Change, Evicted};
use crate::questions::{self, shares, unmodelled, what_if, why};

/// The default limit on a request's nodes.
const MOST_ADDED_NODES: i64 = 100_000;

#[derive(clap::Args)]
pub struct Why {
    #[command(flatten)]
    round: RoundFlags,
    #[command(flatten)]
    input: Input,
    /// A pod or candidate, an application or namespace, a queue, or part of a pod's name
    #[arg(help_heading = None)]
    name: String,
    #[command(flatten)]
    display: Display,
}

#[derive(clap::Args)]
pub struct Shares {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    display: FilteredDisplay,
}

#[derive(clap::Args)]
pub struct WhatIf {
    /// Take out these nodes, racks, zones or nodes with LABEL=VALUE, and plan what ran there again
    #[arg(
        long,
        env = "SCHEDPOLICY_DRAIN_NODES",
        value_name = "LIST",
        value_delimiter = ',',
        required_unless_present = "add"
    )]
    drain: Vec<String>,
    /// Add this many empty nodes
    #[arg(long, env = "SCHEDPOLICY_ADD", value_name = "N", requires = "like", value_parser = clap::value_parser!(u32).range(1..=MOST_ADDED_NODES))]
    add: Option<u32>,
    /// The node that they are copies of
    #[arg(long, env = "SCHEDPOLICY_LIKE", value_name = "NODE", requires = "add")]
    like: Option<String>,
    #[command(flatten)]
    round: RoundFlags,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    display: FilteredDisplay,
}

impl Why {
    pub fn run(self) -> Result<()> {
        let mut request = self.input.plan_request()?;
        self.round.apply_to(&mut request)?;
        let answer = self.input.ask(|backend| why::ask(backend, &request, &self.name))?;
        self.display.show(&answer, |view| print::why(&answer, view))
    }
}

impl Shares {
    pub fn run(self) -> Result<()> {
        let mut request = self.input.plan_request()?;
        let answer = self.input.ask(|backend| shares::ask(backend, &mut request))?;
        self.display.show(&answer, (&request.cluster, &[]), |scope| print::shares(&answer, scope))
    }
}

impl WhatIf {
    pub fn run(self) -> Result<()> {
        let mut request = self.input.plan_request()?;
        self.round.apply_to(&mut request)?;
        let (answer, [before, _]) = self.input.ask(|backend| self.ask(backend, request))?;
        let PlanRequest { cluster, candidates, .. } = &before.request;
        self.display.show(&answer, (cluster, candidates), |scope| print::what_if(&answer, scope))
    }

    fn ask(
        &self,
        backend: &Backend,
        request: PlanRequest,
    ) -> Result<(what_if::WhatIf, [Round; 2])> {
        let (mut changed, mut change) = (request.clone(), Change::default());
        let before =
            Round { label: "before", response: questions::plan(backend, &request)?, request };
        // Added first, so that a node can be replaced by copies of itself.
        if let Some((count, like)) = self.add.zip(self.like.as_ref()) {
            change.add(&mut changed, count, like)?;
        }
        change.drain(&mut changed, &self.drain)?;
        let mut response = questions::plan(backend, &changed)?;
        let evicted = split_off_evicted(
            backend,
            &mut changed,
            &mut response,
            before.request.candidates.len(),
        )?;
        let rounds = [before, Round { label: "after", request: changed, response }];
        Ok((
            what_if::WhatIf { change, evicted, comparison: Comparison::new(&rounds, false) },
            rounds,
        ))
    }
}

/// Takes the candidates from `first` on out of a request and its answer.
fn split_off_evicted(
    backend: &Backend,
    request: &mut PlanRequest,
    response: &mut PlanResponse,
    first: usize,
) -> Result<Vec<Evicted>> {
    let own: Vec<_> = request.candidates.drain(..first).collect();
    let certain = unmodelled::certain_causes(backend, request)?;
    let evicted = std::mem::replace(&mut request.candidates, own);
    let mut evicted: Vec<_> = evicted
        .into_iter()
        .map(|container| Evicted { id: container.id, node: None, why: None })
        .collect();
    let positions: HashMap<_, _> =
        evicted.iter().map(|container| container.id.clone()).zip(0_usize..).collect();
    for grant in response.grants.extract_if(.., |grant| positions.contains_key(&grant.candidate_id))
    {
        evicted[positions[&grant.candidate_id]].node = Some(grant.node);
    }
    for pending in
        response.pending.extract_if(.., |pending| positions.contains_key(&pending.candidate_id))
    {
        evicted[positions[&pending.candidate_id]].why =
            Some(unmodelled::describe(&pending, &certain));
    }
    Ok(evicted)
}
