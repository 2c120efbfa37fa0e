use schedpolicy_api::{EvaluateRequest, Resources};
use schedpolicy_import::read_request;

use crate::encodings;

fn read(text: impl AsRef<[u8]>) -> Result<EvaluateRequest, String> {
    read_request(text.as_ref()).map_err(|error| error.to_string())
}

fn resources(yaml: &str) -> Result<Resources, String> {
    Ok(read(format!("candidates:\n  - id: a\n    resources: {yaml}\n"))?.candidates[0]
        .resources
        .clone()
        .unwrap())
}

const JSON: &str = r#"{
  "cluster": {"now": "2026-01-01T12:00:00Z", "nodes": [{"name": "nœud", "labels": {"spot": "no", "v": "1.10"}}]},
  "candidates": [{"id": "007", "priorityRank": 2, "resources": {"memoryBytes": "4294967296", "cpuMillis": "500", "extended": {"nvidia.com/gpu": "1"}}}],
  "policy": {"failures": {"window": "5400s"}}
}"#;
const YAML: &str = "\
# A comment.
cluster:
  now: 2026-01-01T13:00:00+01:00
  nodes: [{name: nœud, labels: {spot: no, v: 1.10}}]
  applications:
candidates:
  - {id: 007, priority_rank: 2, resources: {memory: 4Gi, cpu: 500m, nvidia.com/gpu: 1}}
policy: {failures: {window: 1h 30m}}
";

#[test]
fn json_and_yaml_read_alike_however_they_are_saved() {
    let expected = read(JSON).unwrap();
    assert_eq!(
        serde_json::to_value(&expected).unwrap(),
        serde_json::from_str::<serde_json::Value>(JSON).unwrap()
    );
    for text in [JSON, YAML, &format!("---\n{YAML}")] {
        for bytes in encodings(text) {
            assert_eq!(read(&bytes).as_ref(), Ok(&expected), "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

#[test]
fn resources_may_be_typed_in_any_usual_way() {
    for (yaml, name, amount) in [
        ("{cpu: 0.1}", "cpu", 100),
        ("{cpu: 2}", "cpu", 2000),
        ("{cpu: '1.5'}", "cpu", 1500),
        ("{memory: 1e9}", "memory", 1_000_000_000),
        ("{memory: 1.5Gi}", "memory", 3 << 29),
        ("{memory: 1.1Ki}", "memory", 1127),
        ("{memory_bytes: 9007199254740993}", "memory", 9_007_199_254_740_993),
        ("{hugepages-2Mi: 4Mi}", "hugepages-2Mi", 4 << 20),
        ("{extended: {licences: 3}}", "licences", 3),
    ] {
        assert_eq!(resources(yaml), Ok(Resources::from_iter([(name, amount)])), "{yaml}");
    }
}

#[test]
fn what_could_be_a_slip_is_refused_with_its_line() {
    for (yaml, complaint) in [
        ("{memroy: 4Gi}", "unknown field \"memroy\""),
        ("{cpus: 1}", "unknown field \"cpus\""),
        ("{memory: 4GB}", "not a quantity"),
        ("{memory: 512m}", "write Mi or M"),
        ("{gpu: 0.5}", "not a whole number"),
        ("{cpu: 0.0001}", "finer than"),
        ("{cpu: -1}", "negative"),
        ("{cpu: 1, cpuMillis: 1}", "given twice"),
        ("{gpu: 1, extended: {gpu: 1}}", "given twice"),
    ] {
        let error = resources(yaml).unwrap_err();
        assert!(error.contains(complaint) && error.contains("line 3"), "{yaml}: {error}");
    }
    let error = read(JSON.replace("priorityRank", "priorityRnak")).unwrap_err();
    assert!(error.contains("unknown field `priorityRnak`") && error.contains("line 3"), "{error}");
}

#[test]
fn a_file_that_is_not_one_request_says_so() {
    for (text, found) in [
        (&b""[..], "an empty file"),
        (b"# only a comment\n", "an empty file"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"{}\n{}", "several"),
        (b"limit: 1\n---\nlimit: 2", "several"),
        (b"\x1f\x8b\x08\0", "binary"),
        (b"candidates: [{id: caf\xe9}]", "expected one request"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(found), "{error}");
    }
}

#[test]
fn anchors_are_followed_but_not_without_end() {
    let request =
        read("candidates: [{id: a, resources: &small {cpu: 1}}, {id: b, resources: *small}]")
            .unwrap();
    assert_eq!(request.candidates[1].resources, request.candidates[0].resources);
    let many = |item: &str| vec![item; 2000].join(",");
    assert!(
        read(format!("candidates: [&c {{locality: {{nodes: [{}]}}}}, {}]", many("n"), many("*c")))
            .is_err()
    );
}

#[test]
fn aliases_may_be_many_but_not_expand_without_bound() {
    let read = |text: String| {
        schedpolicy_import::read_request::<schedpolicy_api::EvaluateRequest>(text.as_bytes())
    };
    let replicas = "- {<<: *pod, id: b}\n".repeat(60_000);
    assert_eq!(
        read(format!("candidates:\n- &pod {{id: a, resources: {{cpu: 1}}}}\n{replicas}"))
            .unwrap()
            .candidates
            .len(),
        60_001
    );

    let bomb =
        format!("cluster:\n  excluded: [&long {}{}]", "x".repeat(1 << 20), ", *long".repeat(4000));
    let error = read(bomb).unwrap_err().to_string();
    assert!(error.contains("limit") || error.contains("budget"), "{error}");
}
