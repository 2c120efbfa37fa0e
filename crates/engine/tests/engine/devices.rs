//! Devices and listed containers, as a user sees them.

use schedpolicy_api::*;
use schedpolicy_engine::Error;
use serde_json::{Value, json};

use crate::{engine, message};

fn request(node: Value, containers: Value, candidates: Value) -> Value {
    let mut whole = json!({"name": "n", "capacity": {"cpu": 8, "gpu": 2000}, "deviceCount": 2});
    whole.as_object_mut().unwrap().extend(node.as_object().unwrap().clone());
    json!({"cluster": {"nodes": [whole], "containers": containers}, "candidates": candidates, "policy": {"deviceResource": "gpu"}})
}

fn running(id: &str, gpu: i64, devices: &[u32]) -> Value {
    json!({"request": {"id": id, "resources": {"gpu": gpu}}, "node": "n", "devices": devices})
}

#[test]
fn pending_tells_no_free_gpu_from_gpu_that_is_free_in_pieces() {
    let candidates: Value = [400, 1000, 1500, 2000]
        .map(|gpu| json!({"id": gpu.to_string(), "resources": {"gpu": gpu}}))
        .into();
    let summaries = |held: [i64; 2]| {
        let containers = json!([running("a", held[0], &[0]), running("b", held[1], &[1])]);
        let response =
            engine().plan(&message!(request(json!({}), containers, candidates.clone()))).unwrap();
        let says = |p: Pending| {
            (p.candidate_id, p.summary.replace("0 of 1 node: 1 lacks ", ""), p.never_fits)
        };
        response.pending.into_iter().map(says).collect::<Vec<_>>()
    };
    let says = |id: &str, summary: &str, never| (id.to_owned(), summary.to_owned(), never);
    assert_eq!(summaries([700, 700])[3], says("400", "gpu on any single device", false));
    assert_eq!(summaries([900, 900])[3], says("400", "gpu", false));
    let uneven = "gpu in this amount, which is neither part of one device nor whole devices";
    let expected = [
        says("1000", "gpu in wholly free devices", false),
        says("1500", uneven, true),
        says("2000", "gpu", false),
    ];
    assert_eq!(summaries([10, 10]), expected);
}

#[test]
fn an_overfull_device_is_no_error_and_takes_nothing() {
    let request = request(
        json!({}),
        json!([running("a", 700, &[0]), running("b", 700, &[0])]),
        json!([{"id": "c", "resources": {"gpu": 100}}]),
    );
    assert_eq!(engine().plan(&message!(request)).unwrap().grants[0].devices, [1]);
}

#[test]
fn contradictions_are_refused_with_their_path() {
    let node = |node: Value| request(node, json!([]), json!([]));
    let container = |container: Value| {
        request(json!({}), json!([running("first", 0, &[]), container]), json!([]))
    };
    let mut without_policy = node(json!({}));
    without_policy["policy"] = json!({});
    for (request, path) in [
        (node(json!({"deviceCount": 3})), "cluster.nodes[0].device_count"),
        (node(json!({"deviceCount": 100})), "cluster.nodes[0].device_count"),
        (without_policy, "cluster.nodes[0].device_count"),
        (node(json!({"allocated": {"gpu": 5}})), "cluster.nodes[0].device_allocated"),
        (
            node(json!({"allocated": {"gpu": 5}, "deviceAllocated": [5]})),
            "cluster.nodes[0].device_allocated",
        ),
        (node(json!({"deviceAllocated": [5, 0]})), "cluster.nodes[0].device_allocated"),
        (node(json!({"deviceAllocated": [5, -5]})), "cluster.nodes[0].device_allocated[1]"),
        (container(running("a", 5, &[2])), "cluster.containers[1].devices[0]"),
        (container(running("a", 2000, &[1, 1])), "cluster.containers[1].devices[1]"),
        (container(running("a", 500, &[0, 1])), "cluster.containers[1].devices"),
        (container(running("a", 2000, &[0])), "cluster.containers[1].devices"),
        (container(running("a", 1500, &[])), "cluster.containers[1].request.resources"),
        (container(running("first", 5, &[])), "cluster.containers[1].request.id"),
        (
            container(json!({"request": {"id": "g", "count": 2}, "node": "n"})),
            "cluster.containers[1].request.count",
        ),
        (
            container(json!({"request": {"id": "g", "application": "x"}, "node": "n"})),
            "cluster.containers[1].request.application",
        ),
        (container(json!({"request": {"id": "g"}, "node": "gone"})), "cluster.containers[1].node"),
        (container(json!({"node": "n"})), "cluster.containers[1].request"),
        (json!({"policy": {"deviceResource": "cpu"}}), "policy.device_resource"),
    ] {
        let errors =
            [engine().plan(&message!(request)).err(), engine().evaluate(&message!(request)).err()];
        for error in errors {
            assert!(
                matches!(&error, Some(Error::Invalid { field, .. }) if field == path),
                "{path}: {error:?}"
            );
        }
    }
}
