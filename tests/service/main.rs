//! The built binary from outside: over real sockets, and on the command line.

#![allow(clippy::unwrap_used, clippy::panic)]

mod calls;
mod cases;
mod commands;
mod connections;
mod docs;
mod hadoop;
mod lifecycle;
mod questions;
mod simulate;
#[allow(dead_code, reason = "the benchmark uses the rest")]
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod traces;

use std::time::Duration;

use schedpolicy_api::{EvaluateRequest, PlanRequest};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn message<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", support::ROOT)).unwrap()
}

fn example() -> EvaluateRequest {
    serde_json::from_str(&read("examples/request.json")).unwrap()
}

/// A plan that a server with `ENDLESS` works on until it is stopped: every grant looks at all the
/// nodes that the candidate names.
fn endless_plan() -> PlanRequest {
    let names: Vec<_> = (0..20_000).map(|index| format!("n{index}")).collect();
    let nodes: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
    message(
        json!({"cluster": {"nodes": nodes}, "candidates": [{"id": "c", "count": 1_000_000, "locality": {"nodes": names}}]}),
    )
}

const ENDLESS: [&str; 4] = ["--max-search-steps", "1000000000000", "--call-timeout", "10m"];

/// Waits for something that must happen. The bound is only there so that a failure ends.
async fn eventually(what: &str, mut happened: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if happened().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("never happened: {what}");
}
