//! `Evaluate` against the floor. The client sends encoded bytes and decodes nothing, so that its
//! own work flatters neither.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use schedpolicy_api::EvaluateRequest;
use schedpolicy_engine::{Engine, Method};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tonic::transport::Channel;

use crate::support::{Raw, Server};
use crate::{floor, header, median, race, take_turns, time, workloads};

fn encoded(request: &EvaluateRequest) -> (Raw, Raw) {
    (Raw::of(request), Raw::of(&Engine::default().evaluate(request).unwrap()))
}

pub fn evaluate(runtime: &Runtime) {
    header(&[
        "Nodes / applications / candidates",
        "Request, MB",
        "Floor p50, ms",
        "p50, ms",
        "p99, ms",
        "p50 / floor",
        "Peak memory, MiB",
    ]);
    let [usual, tenfold] = [1, 10].map(|scale| {
        let (request, answer) =
            encoded(&workloads::evaluate(5000 * scale, 1000 * scale, 10_000 * scale));
        let servers = [floor::start(&answer), Server::start(&[])];
        let [mut call_floor, mut call_us] = servers.each_ref().map(|server| {
            let (channel, request, answer) =
                (runtime.block_on(server.channel()), &request, &answer);
            move || {
                // A round's pause, in which each server frees what it has left over.
                std::thread::sleep(Duration::from_millis(2 * scale as u64));
                let mut response = Raw::default();
                let elapsed = time(|| {
                    response = runtime
                        .block_on(request.clone().send(channel.clone(), Method::Evaluate))
                        .unwrap()
                });
                assert!(response.0 == answer.0);
                elapsed
            }
        });
        let [floor, us] = race(500 / scale, [&mut call_floor, &mut call_us]);
        let (p99, floor, p50, peak) =
            (us[us.len() * 99 / 100], median(floor), median(&us), servers[1].peak_bytes() as f64);
        let (size, megabytes) = (
            format!("{} / {} / {}", 5000 * scale, 1000 * scale, 10_000 * scale),
            request.0.len() as f64 / 1e6,
        );
        println!(
            "| {size} | {megabytes:.1} | {floor:.2} | {p50:.2} | {p99:.2} | {:.2} | {:.0} |",
            p50 / floor,
            peak / 1_048_576.0
        );
        (p50, peak)
    });
    println!(
        "\nTen times the size takes {:.1} times the time and {:.1} times the memory.",
        tenfold.0 / usual.0,
        tenfold.1 / usual.1
    );
}

pub fn small_calls(runtime: &Runtime, released: Option<&Path>) {
    let (request, answer) = encoded(&workloads::evaluate(1, 4, 20));
    // High enough never to refuse, but on.
    let start = |mut command: Command| Server::spawn(command.args(["--rate-limit", "10000000"]));
    // Any gRPC server will do to swallow the spans.
    let collector = floor::start(&Raw::default());
    let mut tracing = Server::command();
    tracing.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
    tracing.env("OTEL_TRACES_SAMPLER", "parentbased_always_off");
    let mut servers = vec![
        ("Bare tonic handler", floor::start(&answer)),
        ("schedpolicy", start(Server::command())),
        ("schedpolicy with an OTLP exporter, calls not sampled", start(tracing)),
    ];
    servers
        .extend(released.map(|binary| ("Released", start(Server::serving(Command::new(binary))))));

    let mut contenders: Vec<_> = (servers.iter())
        .map(|(_, server)| {
            let (channels, request, answer) =
                ([(); 2].map(|()| runtime.block_on(server.channel())), &request, &answer);
            move || runtime.block_on(calls_per_second(&channels, request, answer))
        })
        .collect();
    let rates: Vec<_> = take_turns(15, &mut contenders).iter().map(median).collect();
    header(&["Server", "Calls a second", "Of the bare handler"]);
    for ((name, _), rate) in servers.iter().zip(&rates) {
        println!("| {name} | {rate:.0} | {:.0}% |", 100.0 * rate / rates[0]);
    }
}

async fn calls_per_second(channels: &[Channel], request: &Raw, answer: &Raw) -> f64 {
    const CALLERS: usize = 32;
    const CALLS_EACH: usize = 600;
    let start = Instant::now();
    let callers = channels.iter().cycle().take(CALLERS).map(|channel| {
        let (channel, request, answer) = (channel.clone(), request.clone(), answer.clone());
        async move {
            for _ in 0..CALLS_EACH {
                assert!(
                    request.clone().send(channel.clone(), Method::Evaluate).await.unwrap().0
                        == answer.0
                );
            }
        }
    });
    callers.collect::<JoinSet<_>>().join_all().await;
    (CALLERS * CALLS_EACH) as f64 / start.elapsed().as_secs_f64()
}
