//! The cases in `tests/cases`. Each has `about`, `rpc` and `request`, and any of:
//! - `response`: each field shown must be equal; a list must match in length and order;
//! - `granted`, `reserved`: how many grants, or reservations, each candidate gets;
//! - `granted_on`, `reserved_on`: the nodes of those, sorted, for the candidates named;
//! - `evicted`: how many containers each application loses;
//! - `warns`: a warning must hold this text;
//! - `invalid`: the path that INVALID_ARGUMENT must name.

use std::collections::BTreeMap;

use schedpolicy_engine::Engine;
use serde_json::{Value, json};
use tonic::Code;
use tonic_types::StatusExt;

use crate::support::Server;
use crate::{message, read};

/// Proto3 JSON leaves out what is at its default.
fn matches(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, value)| matches(value, &actual[name]))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| matches(a, b))
        }
        (_, Value::Null) => [json!([]), json!(0), json!(false), json!("")].contains(expected),
        _ => expected == actual,
    }
}

async fn run(file: &str) {
    let server = Server::start(&[]);
    let mut client = server.client().await;
    let cases: Vec<Value> =
        serde_json::from_str(&read(&format!("tests/cases/{file}.json"))).unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let (about, request) = (&case["about"], case["request"].clone());
        let outcome = match case["rpc"].as_str().unwrap() {
            "Evaluate" => client
                .evaluate(tonic::Request::new(message(request)))
                .await
                .map(|answer| json!(answer.get_ref())),
            "Plan" => client
                .plan(tonic::Request::new(message(request)))
                .await
                .map(|answer| json!(answer.get_ref())),
            other => panic!("{about}: unknown rpc {other}"),
        };
        if let Some(path) = case["invalid"].as_str() {
            let status = outcome.unwrap_err();
            assert_eq!(status.code(), Code::InvalidArgument, "{about}");
            assert!(status.message().contains(path), "{about}: {status}");
            assert!(
                status.get_details_bad_request().unwrap().field_violations[0]
                    .field
                    .starts_with(path),
                "{about}"
            );
            continue;
        }
        let response = outcome.unwrap_or_else(|status| panic!("{about}: {status}"));
        let expectations =
            ["response", "granted", "granted_on", "reserved", "reserved_on", "evicted", "warns"];
        assert!(expectations.iter().any(|key| case.get(key).is_some()), "{about} expects nothing");
        if let Some(text) = case["warns"].as_str() {
            assert!(response["warnings"].to_string().contains(text), "{about}: {response:#}");
        }
        assert!(
            case.get("response").is_none_or(|expected| matches(expected, &response)),
            "{about}: {response:#}"
        );
        let application_of = |id: &Value| {
            let containers = case["request"]["cluster"]["containers"].as_array().unwrap();
            let victim = containers.iter().find(|container| container["request"]["id"] == *id);
            victim.unwrap()["request"]["application"].clone()
        };
        for (key, list) in
            [("granted", "grants"), ("reserved", "reservations"), ("evicted", "evictions")]
        {
            let mut counts: BTreeMap<String, u32> = BTreeMap::new();
            for entry in response[list].as_array().into_iter().flatten() {
                let name =
                    entry.get("containerId").map_or(entry["candidateId"].clone(), application_of);
                *counts.entry(name.as_str().unwrap().into()).or_default() += 1;
            }
            assert!(
                case.get(key).is_none_or(|expected| json!(counts) == *expected),
                "{about}: {key} {counts:?}"
            );
        }
        for (key, list) in [("granted_on", "grants"), ("reserved_on", "reservations")] {
            for (id, expected) in case[key].as_object().into_iter().flatten() {
                let entries = response[list].as_array().into_iter().flatten();
                let own = entries.filter(|entry| entry["candidateId"] == *id);
                let mut nodes: Vec<_> =
                    own.map(|entry| entry["node"].as_str().unwrap_or("")).collect();
                nodes.sort_unstable();
                assert_eq!(json!(nodes), *expected, "{about}: {key} {id}");
            }
        }
    }
}

#[tokio::test]
async fn calculators() {
    run("calculators").await;
}

#[tokio::test]
async fn blacklists() {
    run("blacklists").await;
}

#[tokio::test]
async fn locality() {
    run("locality").await;
}

#[tokio::test]
async fn queues() {
    run("queues").await;
}

#[tokio::test]
async fn rules() {
    run("rules").await;
}

#[tokio::test]
async fn over_time() {
    run("over-time").await;
}

#[tokio::test]
async fn preemption() {
    run("preemption").await;
}

/// The rows of the table in `docs/over-time.md`.
#[test]
fn the_worked_example_of_preemption() {
    let evicted = |fields: Value, preemption: Value| {
        let mut request: Value = serde_saphyr::from_str(&read("examples/preemption.yaml")).unwrap();
        let job = request["candidates"][0].as_object_mut().unwrap();
        job.extend(fields.as_object().unwrap().clone());
        request["preemption"] = preemption;
        let answer = Engine::default().plan(&message(request)).unwrap();
        let mut victims: Vec<_> = answer.evictions.into_iter().map(|e| e.container_id).collect();
        victims.sort();
        let moves = answer.reservations.iter().flat_map(|promise| &promise.moves);
        victims.extend(moves.map(|room| format!("{} to {}", room.container_id, room.node)));
        victims.join(", ")
    };
    let on_a100 = json!({"nodeRequirements": [{"key": "model", "values": ["a100"]}]});
    for (fields, victims) in [
        (json!({}), "sweep-2"),
        (json!({"resources": {"gpu": 2}}), "tuning"),
        (json!({"resources": {"gpu": 4}}), "sweep-1, sweep-2, tuning"),
        (on_a100.clone(), ""),
        (json!({"count": 5, "gang": "g"}), ""),
    ] {
        assert_eq!(evicted(fields.clone(), json!({})), victims, "{fields}");
    }
    assert_eq!(
        evicted(
            on_a100,
            json!({"grounds": ["GROUND_GUARANTEE", "GROUND_PRIORITY", "GROUND_MOVE"]})
        ),
        "paper, sweep-1, sweep-2, tuning, paper to t4-1"
    );
}

#[tokio::test]
async fn invalid() {
    run("invalid").await;
}
