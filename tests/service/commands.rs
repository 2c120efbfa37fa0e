//! `eval`, `plan`, `compare` and `import`, as a user runs them.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::read;
use crate::support::{Server, schedpolicy};

/// Standard output, or else standard error.
pub fn run(arguments: &str, input: impl AsRef<[u8]>) -> Result<String, String> {
    run_at_width(arguments, input, None)
}

pub fn run_at_width(
    arguments: &str,
    input: impl AsRef<[u8]>,
    width: Option<usize>,
) -> Result<String, String> {
    let mut command = schedpolicy();
    let mut process = command
        .env_remove("COLUMNS")
        .envs(width.map(|width| ("COLUMNS", width.to_string())))
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that fails early closes its input.
    _ = process.stdin.take().unwrap().write_all(input.as_ref());
    let output = process.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub fn json_of(arguments: &str, input: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&run(arguments, input).unwrap()).unwrap()
}

#[test]
fn the_readme_shows_what_eval_prints() {
    assert!(
        read("README.md")
            .contains(&run_at_width("eval examples/cluster.yaml", "", Some(100)).unwrap())
    );
}

#[test]
fn a_server_gives_what_the_process_gives() {
    let server = Server::start(&[]);
    for command in ["eval", "plan", "compare", "shares", "eval --output json"] {
        for file in ["examples/cluster.yaml", "examples/queues.yaml", "examples/request.json"] {
            let local = run(&format!("{command} {file}"), "").unwrap();
            assert_eq!(
                run(&format!("{command} - --server {}", server.url()), read(file)),
                Ok(local)
            );
        }
    }
    let invalid = "candidates: [{id: a, application: nobody}]";
    for error in
        [run("eval -", invalid), run(&format!("eval - --server {}", server.url()), invalid)]
    {
        assert!(
            error.unwrap_err().contains(
                "standard input: candidates[0].application: unknown application \"nobody\""
            )
        );
    }
}

#[test]
fn flags_override_the_file() {
    let answer =
        json_of("eval examples/request.json -o json --calculator default --limit 1 --explain", "");
    assert_eq!(answer["defaultOrdering"]["candidateIds"], json!(["cpu-heavy"]));
    assert!(
        answer["defaultOrdering"]["explanation"].is_object()
            && answer["dominantOrdering"].is_null()
    );
    let request =
        read("examples/cluster.yaml") + "placement: PLACEMENT_SPREAD\nholdTheLine: true\n";
    let flagged = json_of("plan examples/cluster.yaml -o json --spread --hold-the-line", "");
    assert_eq!(flagged, json_of("plan - -o json", request));
    assert_ne!(flagged, json_of("plan examples/cluster.yaml -o json", ""));
}

#[test]
fn errors_name_the_file_and_the_line() {
    assert!(
        run("eval missing.yaml", "").unwrap_err().starts_with("error: missing.yaml: No such file")
    );
    let error = run("eval -", "candidates:\n  - id: a\n    resorces: {cpu: 1}\n").unwrap_err();
    assert!(error.contains("resorces") && error.contains("line 3"), "{error}");
}

#[test]
fn a_users_strings_cannot_steer_the_terminal() {
    let name = "a\u{1b}[2J\u{9b}\u{202e}\r\nb";
    let request = json!({
        "cluster": {"nodes": [{"name": name}], "queues": [{"name": name}], "applications": [{"id": name, "queue": name, "blacklist": {"current": [name]}}]},
        "candidates": [{"id": name, "application": name}, {"id": "b", "application": name, "unmodelledConstraint": name}],
    });
    let outputs = ["eval -", "plan -", "compare -", "why - b", "shares -", "eval - -o json"]
        .map(|command| run(command, request.to_string()).unwrap());
    let error = run("eval -", json!({name: 1}).to_string()).unwrap_err();
    for text in outputs.into_iter().chain([error]) {
        assert!(
            text.contains("\\u001b") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']),
            "{text:?}"
        );
    }
    assert_eq!(
        json_of("eval - -o json", request.to_string())["dominantOrdering"]["candidateIds"][0],
        name
    );
}

#[test]
fn long_names_in_any_script_come_out_whole() {
    let ids: Vec<_> = (0..200).map(|index| format!("{}{index:03}", "节点é".repeat(50))).collect();
    let request = json!({"candidates": ids.iter().map(|id| json!({"id": id})).collect::<Vec<_>>()});
    assert_eq!(
        json_of("eval - -o json", request.to_string())["defaultOrdering"]["candidateIds"],
        json!(ids)
    );
}

#[test]
fn compare_shows_who_gains_and_what_default_overcommits() {
    let comparison = json_of("compare examples/cluster.yaml --output json", "");
    let gains: Vec<_> = comparison["applications"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| json!([change["name"], change["gain"]]))
        .collect();
    assert_eq!(json!(gains), json!([["etl", 2], ["train", 0], ["encode", -10]]));
    let worst = json!({"node": "cpu-2", "capacityCpuMillis": 16_000, "allocatedCpuMillis": 52_000});
    assert_eq!(comparison["before"]["overcommittedNodes"][0], worst);
    assert_eq!(comparison["after"]["overcommittedNodes"], json!([]));
}

#[test]
fn compare_takes_two_requests() {
    let equal_weights = read("examples/queues.yaml").replace("weight: 3", "weight: 1");
    let queues = &json_of("compare examples/queues.yaml - --output json", equal_weights)["queues"];
    let gains: Vec<_> = queues
        .as_array()
        .unwrap()
        .iter()
        .map(|change| json!([change["name"], change["gain"]]))
        .collect();
    assert_eq!(
        json!(gains),
        json!([
            ["research", 4],
            ["research.training", 4],
            ["research.notebooks", 0],
            ["production", -8]
        ])
    );
}

#[test]
fn an_import_pipes_into_a_comparison_as_json_and_as_yaml() {
    for import in
        ["import kubernetes examples/kubernetes.yaml", "import yarn examples/yarn --cores train=4"]
    {
        let [json, yaml] =
            ["json", "yaml"].map(|format| run(&format!("{import} --output {format}"), "").unwrap());
        let comparison = json_of("compare - -o json", &json);
        assert!(
            comparison["before"]["granted"].as_u64() > comparison["after"]["granted"].as_u64(),
            "{comparison:#}"
        );
        assert_eq!(json_of("compare - -o json", &yaml), comparison);
        assert_eq!(json_of("eval - -o json", &yaml), json_of("eval - -o json", &json));
    }
}

#[test]
fn names_that_yaml_would_take_for_something_else_survive_the_yaml_output() {
    let names =
        ["no", "null", "1e3", "0x10", "007", "a: b", "#c", "two\nlines", "2026-01-01", "~", " x"];
    let node = |name: &str| json!({"kind": "Node", "metadata": {"name": name, "labels": {name: name, "empty": ""}}});
    let list = json!({"kind": "List", "items": names.map(node)}).to_string();
    let [json, yaml] = ["json", "yaml"]
        .map(|format| run(&format!("import kubernetes -o {format}"), &list).unwrap());
    let request = |text: String| {
        schedpolicy_import::read_request::<schedpolicy_api::EvaluateRequest>(text.as_bytes())
            .unwrap()
    };
    assert_eq!(request(yaml), request(json));
}

#[test]
fn an_imported_daemon_is_not_evicted() {
    let evictions = |owner: &str| {
        let dump = read("tests/inputs/plan/daemon.json").replace("DaemonSet", owner);
        let request = run("import kubernetes", dump).unwrap();
        json_of("plan - --grounds priority -o json", request)["evictions"].clone()
    };
    assert_eq!([evictions("DaemonSet"), evictions("Node")], [Value::Null, Value::Null]);
    assert_eq!(evictions("ReplicaSet")[0]["containerId"], "sys/logs-x");
}

/// The words of the first row that starts with `start`, in the table with this title.
fn row<'a>(page: &'a str, title: &str, start: &str) -> Vec<&'a str> {
    let mut table = page.lines().skip_while(|line| !line.starts_with(title));
    let row = table.find(|line| line.trim_start().starts_with(start));
    row.unwrap_or_else(|| panic!("no {start} under {title} in\n{page}"))
        .split_whitespace()
        .collect()
}

#[test]
fn plan_shows_where_a_moved_container_goes() {
    let request = "
cluster:
  nodes: [{name: a, capacity: {gpu: 4}}, {name: b, capacity: {gpu: 2}}]
  queues: [{name: q, guaranteed: {gpu: 6}}]
  applications: [{id: app, queue: q}]
  containers: [{node: a, request: {id: small, application: app, resources: {gpu: 1}}}]
candidates: [{id: whole, application: app, resources: {gpu: 4}}]";
    let page = run("plan - --grounds move", request).unwrap();
    assert_eq!(row(&page, "Moved", "small"), ["small", "1", "b"]);
    assert_eq!(row(&page, "Reserved", "whole"), ["whole", "a", "being", "vacated"]);
}

#[test]
fn plan_shows_a_pause() {
    let mut request = json!({
        "cluster": {
            "now": "2026-01-01T00:00:00Z",
            "nodes": [{"name": "a", "capacity": {"gpu": 4}, "allocated": {"gpu": 1}}],
        },
        "candidates": [{"id": "whole", "resources": {"gpu": 4}}],
        "holdTheLine": true,
    });
    request["reservations"] = json_of("plan - -o json", request.to_string())["reservations"].take();
    request["cluster"]["now"] = "2026-01-01T04:00:00Z".into();
    let page = run("plan -", request.to_string()).unwrap();
    assert_eq!(
        row(&page, "Reserved", "whole").join(" "),
        "whole - given back: paused until 2026-01-01T08:00:00Z"
    );
}

#[test]
fn plan_tells_an_entitlement_that_is_absent_from_one_of_nothing() {
    let request = "
cluster:
  nodes: [{name: a, capacity: {cpu: 4, gpu: 4}}]
  queues: [{name: q}]
  applications: [{id: app, queue: q}]
candidates:
  - {id: a, application: app, resources: {cpu: 1}}
  - {id: b, application: app, resources: {gpu: 1}}";
    let page = run("plan - --max-resource-mixes 1", request).unwrap();
    assert!(row(&page, "Queues", "q ").ends_with(&["not", "worked", "out"]), "{page}");
    assert!(page.contains("Warnings"), "{page}");
    assert!(!run("plan -", request).unwrap().contains("not worked out"));
}
