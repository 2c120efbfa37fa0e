//! This build against another, both as servers. The client sends encoded bytes and decodes nothing.

use std::process::Command;

use schedpolicy_api::{EvaluateRequest, RankRequest};
use schedpolicy_engine::Method;
use tokio::runtime::Runtime;
use tonic::Code;
use tonic::transport::Channel;

use crate::support::{Raw, Server};
use crate::{Flags, hard_rounds, header, median, preemption, race, rounds, time, workloads};

const FEWEST_TURNS: usize = 9;

pub fn side_by_side(runtime: &Runtime, flags: &Flags) {
    let Some(binary) = &flags.released else { return println!("Skipped: it needs --released.") };
    let servers = [Server::spawn(&mut Server::serving(Command::new(binary))), Server::start(&[])];
    let channels = servers.each_ref().map(|server| runtime.block_on(server.channel()));
    header(&["Call", "Released, ms", "This build, ms", "Ratio"]);
    let compare = |method: Method, name: &str, request: Raw| {
        let row = format!("{method:?}: {name}");
        if !row.contains(&flags.rows) {
            return;
        }
        let send =
            |channel: &Channel| runtime.block_on(request.clone().send(channel.clone(), method));
        let [mut released, mut ours] =
            channels.each_ref().map(|channel| || time(|| send(channel).unwrap()));
        if let Err(status) = send(&channels[0]) {
            let is_refusal =
                matches!(status.code(), Code::InvalidArgument | Code::ResourceExhausted);
            assert!(is_refusal, "{row}: {status}");
            let [ours] = race(FEWEST_TURNS, [&mut ours]).map(median);
            return println!("| {row} | refused | {ours:.2} | |");
        }
        let turns = ((1500.0 / released()) as usize).clamp(FEWEST_TURNS, 1000);
        let [released, ours] = race(turns, [&mut released, &mut ours]).map(median);
        println!("| {row} | {released:.2} | {ours:.2} | {:.2} |", ours / released);
    };

    let random = workloads::random_rows(100_000);
    compare(Method::Rank, "100,000 random rows", Raw::of(&random));
    compare(Method::Rank, "the same, `limit: 10`", Raw::of(&RankRequest { limit: 10, ..random }));
    compare(Method::Rank, "100,000 near-ties", Raw::of(&workloads::near_ties(100_000)));
    if let Some(folder) = &flags.openb {
        compare(
            Method::Rank,
            "100,000 openb rows",
            Raw::of(&workloads::openb_rows(folder, 100_000)),
        );
    }
    let with_queues = |mut request: EvaluateRequest, parents, children| {
        workloads::add_queues(request.cluster.as_mut().unwrap(), parents, children);
        Raw::of(&request)
    };
    let small = workloads::evaluate(1, 4, 20);
    let usual = workloads::evaluate(5000, 1000, 10_000);
    compare(Method::Evaluate, "20 candidates", Raw::of(&small));
    compare(Method::Evaluate, "the same, in 2 x 2 queues", with_queues(small, 2, 2));
    compare(Method::Evaluate, "10,000 candidates", Raw::of(&usual));
    compare(Method::Evaluate, "the same, in 10 x 10 queues", with_queues(usual, 10, 10));
    for (name, make) in rounds::EVALUATIONS {
        compare(Method::Evaluate, name, Raw::of(&make(1)));
    }
    compare(Method::Plan, "100 containers", Raw::of(&workloads::plan(5000, 100, 1, 1)));
    for (name, make) in rounds::PLANS {
        compare(Method::Plan, name, Raw::of(&make(1)));
    }
    for (name, make) in hard_rounds::ROUNDS.into_iter().chain(preemption::ROUNDS) {
        compare(Method::Plan, name, Raw::of(&make(10)));
    }
}
