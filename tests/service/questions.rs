//! Operators' questions, put to a generated cluster of 300 nodes and 2,730 pending pods.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::commands::{json_of, run, run_at_width};

const TEAMS: usize = 30;
const LONG: &str = "feature-store-backfill-with-a-long-name";

fn node_name(index: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", index / 100, index % 100)
}

fn pod(team: usize, workload: &str, replica: usize, cpu: u32, mut spec: Value) -> Value {
    spec["containers"] =
        json!([{"name": "c", "resources": {"requests": {"cpu": cpu, "memory": "2Gi"}}}]);
    let created = format!("2026-01-01T00:{team:02}:00Z");
    let metadata = json!({"namespace": format!("team-{team:02}"), "name": format!("{workload}-7d9c5b7f4-x{replica:04}"), "creationTimestamp": created});
    json!({"kind": "Pod", "metadata": metadata, "spec": spec})
}

/// Each node has 16 cpus, of which an agent holds 1 and servers 14. Team 0 runs half of the servers.
static DUMP: LazyLock<String> = LazyLock::new(|| {
    let mut items = Vec::new();
    for index in 0..300 {
        let labels = json!({"topology.kubernetes.io/zone": format!("zone-{}", index % 3)});
        let allocatable = json!({"cpu": 16, "memory": "64Gi", "pods": 110});
        items.push(json!({"kind": "Node", "metadata": {"name": node_name(index), "labels": labels}, "status": {"allocatable": allocatable}}));
        let bound = json!({"nodeName": node_name(index)});
        items.push(pod(0, "server", index, 7, bound.clone()));
        items.push(pod(1 + index % (TEAMS - 2), "server", index, 7, bound.clone()));
        let agent = items.push_mut(pod(TEAMS - 1, "agent", index, 1, bound));
        agent["metadata"]["ownerReferences"] = json!([{"kind": "DaemonSet", "controller": true}]);
    }
    let claim = json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "v"}}]});
    let waiting = [
        (LONG, 60, 1, json!({})),
        ("worker", 20, 4, json!({})),
        ("whole-node", 3, 16, json!({})),
        ("giant", 3, 64, claim),
        ("picky", 5, 1, json!({"nodeSelector": {"disk": "ssd"}})),
    ];
    for team in 0..TEAMS {
        for (workload, replicas, cpu, spec) in &waiting {
            items.extend(
                (0..*replicas).map(|replica| pod(team, workload, replica, *cpu, spec.clone())),
            );
        }
    }
    json!({"kind": "List", "items": items}).to_string()
});

static REQUEST: LazyLock<String> = LazyLock::new(|| run("import kubernetes", &*DUMP).unwrap());

fn ask(arguments: &str) -> String {
    run(arguments, &*REQUEST).unwrap()
}

fn answer(arguments: &str) -> Value {
    json_of(&format!("{arguments} -o json"), &*REQUEST)
}

fn length(list: &Value) -> usize {
    list.as_array().unwrap().len()
}

#[test]
fn every_answer_fits_one_screen_names_its_calculator_and_breaks_no_word() {
    assert_eq!(length(&serde_json::from_str::<Value>(&REQUEST).unwrap()["candidates"]), 2730);
    let like = format!("what-if - --add 10 --like {}", node_name(0));
    for command in [
        "eval -",
        "plan -",
        "compare -",
        "compare - --baseline kubernetes",
        "shares -",
        "why - worker",
        "what-if - --drain zone-1",
        &like,
    ] {
        let unwrapped = ask(&format!("{command} --limit 0"));
        let words: BTreeSet<_> =
            unwrapped.split_whitespace().map(|word| word.trim_end_matches([':', ';'])).collect();
        for width in [80, 120] {
            let page = run_at_width(command, &*REQUEST, Some(width)).unwrap();
            assert!(page.lines().count() <= 100 && page.contains("Dominant"), "{page}");
            assert!(page.lines().all(|line| line.chars().count() <= width), "{page}");
            let tables = page
                .split("For the rest")
                .next()
                .unwrap()
                .lines()
                .filter(|line| !line.starts_with(" and "));
            for word in tables.flat_map(str::split_whitespace) {
                assert!(words.contains(word.trim_end_matches([':', ';'])), "{word:?} in {page}");
            }
        }
    }
}

#[test]
fn the_rest_is_one_flag_away() {
    let page = ask("plan -");
    assert!(
        page.starts_with("Dominant: 300 containers granted, 2430 pending.")
            && page.lines().last().unwrap().contains("--all")
    );
    let words = page.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        words.contains("can never fit: label mismatch: disk 150")
            && words.contains("can never fit: no node has the cpu 90"),
        "{page}"
    );
    assert_eq!(ask("plan - --all").matches("-7d9c5b7f4-x").count(), 2730);
    let narrowed = ask("plan - --application team-07 --name picky");
    assert!(
        narrowed.contains("0 containers granted, 5 pending")
            && narrowed.contains("team-07/picky-7d9c5b7f4-*"),
        "{narrowed}"
    );
    assert!(
        run("plan - --application team-7", &*REQUEST)
            .unwrap_err()
            .contains("no application \"team-7\"")
    );
    assert_eq!(length(&answer("plan - --limit 1")["pending"]), 2430);
    assert!(ask("eval -").contains("Nodes were not checked for 2730 candidates"));
}

#[test]
fn why_gives_the_cause_who_is_ahead_and_whether_to_wait() {
    let why = answer("why - team-00/worker-7d9c5b7f4-x0003");
    assert_eq!(why["workloads"][0]["why"], "0 of 300 nodes: 300 lack cpu");
    assert_eq!(
        (&why["nodes"][0]["cause"], length(&why["nodes"][0]["nodes"])),
        (&json!("does not fit: cpu"), 300)
    );
    // The other teams' modelled pods, and its own smaller and earlier ones.
    assert_eq!(why["containersAhead"], 29 * 88 + 65 + 3);
    assert_eq!(why["ahead"][0]["rule"], "application share");
    for (name, can_help) in
        [("worker", true), ("picky", false), ("giant", false), ("whole-node", false)]
    {
        assert_eq!(
            answer(&format!("why - team-03/{name}"))["workloads"][0]["canWaitingHelp"],
            can_help,
            "{name}"
        );
    }
    assert!(ask("why - team-03/server").contains("runs"));
    assert!(run("why - nobody", &*REQUEST).unwrap_err().contains("\"nobody\""));
}

fn imported(kind: &str, file: &str, command: &str) -> String {
    run(command, run(&format!("import {kind} tests/inputs/{kind}/{file}"), "").unwrap()).unwrap()
}

#[test]
fn the_inputs_of_operators_questions_get_their_right_answers() {
    for (kind, file, command, expected) in [
        (
            "kubernetes",
            "claim-hides-cause.json",
            "plan -",
            "1 lacks cpu; it would not fit even the emptied cluster; not checked: volumes.",
        ),
        (
            "kubernetes",
            "claim-hides-cause.json",
            "why - db-0",
            "scheduler says: no node has enough cpu",
        ),
        ("kubernetes", "bound-but-pending.json", "why - web", "waits to start: ImagePullBackOff"),
        (
            "kubernetes",
            "drain.json",
            "what-if - --drain n1",
            "team/web-0  1           0 of 2 nodes: 1 unavailable, 1 lacks cpu",
        ),
        (
            "kubernetes",
            "drain.json",
            "what-if - --drain a --add 1 --like n1",
            "team/web-0  1           new-node-1",
        ),
        ("yarn", "over-share.json", "shares -", "root.etl holds 363% of its guarantee"),
        ("yarn", "over-share.json", "plan -", "363%"),
        (
            "yarn",
            "half-maximum.json",
            "what-if - --add 10 --like w2",
            "after (Default): 40 containers granted",
        ),
        ("yarn", "one-vcore.json", "compare -", "says nothing of real cpu use"),
        ("yarn", "fair-cpu.json", "compare -", "Default: 4 containers granted"),
    ] {
        let page = imported(kind, file, command);
        assert!(page.contains(expected), "{page}");
    }
    assert!(!imported("yarn", "one-vcore.json", "compare -").contains("overcommit"));
    assert!(
        imported("yarn", "one-vcore.json --cores etl=4", "compare -")
            .contains("Cpus overcommitted (Default)")
    );
}

#[test]
fn shares_put_the_furthest_over_first() {
    let first = &answer("shares -")["applications"][0];
    let expected = json!({"name": "team-00", "resource": "cpu", "held": 2_100_000, "due": 160_000, "isGuaranteed": false, "ratio": 13.125, "waiting": 91});
    assert_eq!(*first, expected);
}

#[test]
fn a_daemon_sets_pods_go_and_come_with_their_nodes() {
    let drained = answer("what-if - --drain zone-1");
    assert_eq!((length(&drained["drained"]), length(&drained["evicted"])), (100, 200));
    assert_eq!(drained["comparison"]["after"]["granted"], 200);
    let added = answer(&format!("what-if - --add 10 --like {}", node_name(0)));
    let cpu = |side: &str| {
        let applications = added["comparison"]["applications"].as_array().unwrap().iter();
        applications
            .filter_map(|one| one[side]["resources"]["cpuMillis"].as_str()?.parse::<u64>().ok())
            .sum::<u64>()
    };
    assert_eq!(cpu("after") - cpu("before"), 10 * 15_000);
}

#[test]
fn kubernetes_as_the_baseline_serves_the_oldest_first() {
    let comparison = answer("compare - --baseline kubernetes");
    let served = |side: &str| {
        let applications = comparison["applications"].as_array().unwrap().iter();
        applications
            .filter(|one| one[side]["containers"] != 0)
            .map(|one| one["name"].as_str().unwrap())
            .collect::<BTreeSet<_>>()
    };
    assert_eq!(served("before"), ["team-00", "team-01", "team-02", "team-03", "team-04"].into());
    assert!(!served("after").contains("team-00") && served("after").len() > 20);
    assert_eq!(comparison["before"]["granted"], comparison["after"]["granted"]);
    assert_eq!(comparison["notModelled"][0], "kube-scheduler's preemption");
}

#[test]
fn a_folder_is_read_whole_and_a_manifest_in_it_is_tried() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("logs")).unwrap();
    std::fs::write(folder.path().join("logs/logs.txt"), "not JSON").unwrap();
    std::fs::write(folder.path().join("dump.json"), crate::read("examples/kubernetes.yaml"))
        .unwrap();
    std::fs::write(folder.path().join("new.yaml"), crate::read("examples/deployment.yaml"))
        .unwrap();
    let request = run(&format!("import kubernetes {}", folder.path().display()), "").unwrap();
    assert_eq!(
        request,
        run("import kubernetes examples/kubernetes.yaml examples/deployment.yaml", "").unwrap()
    );
    let workload = &json_of("why - search -o json", request)["workloads"][0];
    assert_eq!(length(&workload["granted"]) as u64 + workload["waiting"].as_u64().unwrap(), 4);
}

#[test]
fn the_examples_of_the_page_on_questions_run() {
    let folder = tempfile::tempdir().unwrap();
    let (page, binary) = (crate::read("docs/questions.md"), env!("CARGO_BIN_EXE_schedpolicy"));
    let commands = page.lines().filter(|line| line.starts_with("schedpolicy ")).collect::<Vec<_>>();
    assert!(commands.len() > 5);
    let script = format!(
        "ln -s '{}/examples' . && schedpolicy() {{ '{binary}' \"$@\"; }}\n\
        schedpolicy import kubernetes examples/kubernetes.yaml >cluster.json\n{}",
        crate::support::ROOT,
        commands.join("\n")
    );
    let output = std::process::Command::new("sh")
        .args(["-ec", &script])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_drained_pod_preempts_as_its_policy_and_its_evictions_allow() {
    let why = |fields: &str| {
        let request = format!(
            "
cluster:
  nodes: [{{name: a, capacity: {{cpu: 1}}}}, {{name: b, capacity: {{cpu: 1}}}}]
  containers:
    - {{node: a, request: {{id: urgent, priority: 5, resources: {{cpu: 1}}, {fields}}}}}
    - {{node: b, request: {{id: minor, resources: {{cpu: 1}}}}}}"
        );
        let answer = json_of("what-if - --drain a --grounds priority -o json", request);
        answer["evicted"][0]["why"].as_str().unwrap().to_owned()
    };
    // A drain is no preemption, so it does not make the third.
    assert!(why("timesEvicted: 2").starts_with("reserved"));
    for fields in ["timesEvicted: 3", "neverPreempts: true"] {
        assert!(!why(fields).starts_with("reserved"), "{fields}");
    }
}
