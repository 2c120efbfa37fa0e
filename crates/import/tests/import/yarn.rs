//! `tests/yarn` has a real ResourceManager's replies, and what it granted next. `tests/inputs/yarn`
//! has made-up replies, each for one fault.

use std::collections::BTreeMap;

use schedpolicy_api::{self as api, Calculator, NodeState, Reason};
use schedpolicy_import::Import;
use schedpolicy_import::yarn::{Importer, Options};
use serde_json::{Value, json};

use crate::{encodings, message, plan, read};

fn import_with(
    options: &Options,
    files: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Result<Import, String> {
    let mut importer = Importer::default();
    let read = files.into_iter().try_for_each(|file| importer.read(file.as_ref()));
    read.and_then(|()| importer.finish(options)).map_err(|error| error.to_string())
}

fn import_files(
    partition: &str,
    files: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Result<Import, String> {
    import_with(&Options { partition: partition.into(), ..Options::default() }, files)
}

fn input(name: &str, partition: &str) -> Import {
    import_files(partition, [read(&format!("inputs/yarn/{name}.json"))]).unwrap()
}

fn recorded(name: &str) -> [String; 3] {
    ["nodes", "apps", "scheduler"].map(|reply| read(&format!("yarn/{name}/{reply}.json")))
}

/// A recording, after a change to its nodes, apps and scheduler replies.
fn changed(name: &str, change: impl FnOnce([&mut Value; 3])) -> Result<Import, String> {
    let [mut nodes, mut apps, mut scheduler] =
        recorded(name).map(|text| serde_json::from_str::<Value>(&text).unwrap());
    change([
        &mut nodes["nodes"]["node"],
        &mut apps["apps"],
        &mut scheduler["scheduler"]["schedulerInfo"],
    ]);
    import_files("", [nodes, apps, scheduler].map(|reply| reply.to_string()))
}

fn granted_by_queue(import: &Import) -> BTreeMap<String, i64> {
    let applications = &import.request.cluster.as_ref().unwrap().applications;
    let mut counts = BTreeMap::new();
    for grant in plan(import).grants {
        let owner =
            applications.iter().find(|app| grant.candidate_id.starts_with(&app.id)).unwrap();
        *counts.entry(owner.queue.clone()).or_default() += 1;
    }
    counts
}

fn nodes_granted(import: &Import) -> Vec<String> {
    plan(import).grants.into_iter().map(|grant| grant.node).collect()
}

fn notes(import: &Import) -> String {
    import.notes.join("\n")
}

#[test]
fn plan_predicts_what_the_stock_scheduler_granted() {
    for (name, file, calculator) in [
        ("capacity-percent", None, Calculator::Default),
        ("capacity-weight", None, Calculator::Dominant),
        ("capacity-absolute", None, Calculator::Dominant),
        ("capacity-waiting", None, Calculator::Default),
        ("fair", None, Calculator::Default),
        ("edited-capacity", Some("capacity-scheduler.xml"), Calculator::Default),
        ("edited-absolute", Some("capacity-scheduler.xml"), Calculator::Dominant),
        ("edited-fair", Some("fair-scheduler.xml"), Calculator::Default),
    ] {
        let file = file.map(|file| read(&format!("yarn/{name}/{file}")));
        let import = import_files("", recorded(name).into_iter().chain(file)).unwrap();
        assert_eq!(import.request.calculator(), calculator, "{name}");
        let granted: BTreeMap<String, i64> =
            serde_json::from_str(&read(&format!("yarn/{name}/granted.txt"))).unwrap();
        let predicted = granted_by_queue(&import);
        for (queue, count) in &granted {
            assert!(
                (count - predicted.get(queue).unwrap_or(&0)).abs() <= 1,
                "{name}: {granted:?} {predicted:?}"
            );
        }
    }
}

#[test]
fn limits_bind_as_they_do_in_hadoop() {
    for (name, partition, granted, reason) in [
        ("waiting-master", "", 1, None),
        ("absolute-maximum", "", 20, None),
        ("labelled-master-limit", "gpu", 1, Some(Reason::OverMasterLimit)),
        ("reserved", "", 1, None),
        ("user-limit", "", 1, Some(Reason::OverUserLimit)),
        ("fair-max-apps", "", 0, Some(Reason::UnmodelledConstraint)),
        ("fair-cpu", "", 4, Some(Reason::NoEligibleNode)),
        ("default-calculator", "", 24, Some(Reason::NoEligibleNode)),
        ("half-maximum", "", 0, Some(Reason::OverQueueMaximum)),
    ] {
        let answer = plan(&input(name, partition));
        assert_eq!(
            (answer.grants.len(), answer.pending.first().map(api::Pending::reason)),
            (granted, reason),
            "{name}"
        );
    }
}

#[test]
fn order_and_places_are_hadoops() {
    assert_eq!(nodes_granted(&input("system-blacklist", "")), ["good"]);
    assert_eq!(nodes_granted(&input("host-counts", "")), ["h1", "h2"]);
    let grants = plan(&input("fair-priority", "")).grants;
    assert_eq!(
        grants.iter().map(|grant| &grant.candidate_id[..18]).collect::<Vec<_>>(),
        ["application_1_0002"; 2]
    );
    assert_eq!(
        granted_by_queue(&input("fair-weights", "")),
        message!({"root.prod": 24, "root.dev": 8})
    );
}

#[test]
fn notes_name_what_binds_and_nothing_else() {
    for (name, partition, note) in [
        ("no-ordering-policy", "", "no ordering policy, so FIFO is assumed: root.q"),
        ("fair-max-apps", "", "held back by maxApps of root.etl: application_1700000000000_0002"),
        ("user-limit", "", "more than their user limit: u1 in root.etl"),
        ("default-calculator", "", "Default: some nodes have handed out more vcores"),
        ("one-vcore", "", "rewrites every request to 1 vcore"),
        ("requests-not-listed", "", "`apps` does not list them: 40 in root.etl"),
        ("all-nodes-labelled", "CORE", "8 containers ask for no label"),
        ("reserved", "", "reservations are given up"),
    ] {
        assert!(notes(&input(name, partition)).contains(note), "{name}");
    }
    assert_eq!(
        input("absolute-maximum", "").notes,
        ["the calculator is Dominant: some containers have more than 1 vcore"]
    );
    for (name, partition, count) in
        [("requests-not-listed", "", 40), ("all-nodes-labelled", "CORE", 8)]
    {
        assert_eq!(plan(&input(name, partition)).pending[0].count, count);
    }
}

#[test]
fn no_queue_is_lost() {
    let queues = |name| input(name, "").request.cluster.unwrap().queues;
    let names = |name| queues(name).into_iter().map(|queue| queue.name).collect::<Vec<_>>();
    assert_eq!(names("fair27-repeated-keys"), ["root.p", "root.p.a", "root.p.b"]);
    assert_eq!(
        names("unlisted-queue"),
        ["root.default", "root.o", "root.team", "root.team.default"]
    );
    assert_eq!(queues("unlisted-queue")[0].weight, Some(700_000));
}

#[test]
fn percentages_follow_the_size_of_the_cluster_and_absolute_amounts_do_not() {
    let grown = |mut import: Import| {
        let nodes = &mut import.request.cluster.as_mut().unwrap().nodes;
        let like = api::Node { allocated: None, ..nodes[1].clone() };
        nodes.extend(
            (0..10).map(|index| api::Node { name: format!("new-{index}"), ..like.clone() }),
        );
        granted_by_queue(&import)
    };
    assert_eq!(grown(input("half-maximum", ""))["root.etl"], 40);
    let absolute = import_files("", recorded("capacity-absolute")).unwrap();
    assert_eq!(granted_by_queue(&absolute), grown(absolute));
}

#[test]
fn real_cores_can_be_given_by_queue_or_application() {
    let with = |name: &str| {
        let options = Options { cores: vec![(name.into(), 4000)], ..Options::default() };
        import_with(&options, [read("inputs/yarn/one-vcore.json")]).map(|import| import.request)
    };
    let request = with("etl").unwrap();
    assert_eq!(request.candidates[0].resources, message!({"memory": "8Gi", "cpu": 4}));
    let cluster = request.cluster.as_ref().unwrap();
    assert_eq!(cluster.nodes[0].allocated, message!({"memory": "18Gi", "cpu": 9}));
    assert_eq!(cluster.applications[0].allocated, cluster.nodes[0].allocated);
    for name in ["root.etl", "job-1", "application_1700000000000_0001"] {
        assert_eq!(with(name).unwrap(), request);
    }
    assert!(with("elt").unwrap_err().contains("\"elt\" is no application"));
}

#[test]
fn a_host_is_one_node_in_its_best_state() {
    let import = changed("fair", |[nodes, ..]| {
        let entries =
            [("a", "RUNNING"), ("a", "LOST"), ("b", "DECOMMISSIONING"), ("c", "UNHEALTHY")];
        for (index, (host, state)) in entries.into_iter().enumerate() {
            (nodes[index]["nodeHostName"], nodes[index]["state"]) = (host.into(), state.into());
        }
    });
    let nodes = import.unwrap().request.cluster.unwrap().nodes;
    let states: Vec<_> = nodes.iter().map(api::Node::state).collect();
    assert_eq!(states, [NodeState::Unspecified, NodeState::Draining, NodeState::Down]);
}

#[test]
fn custom_types_are_read_in_their_units() {
    let import = changed("capacity-weight", |[nodes, ..]| {
        *nodes = nodes[0].take();
        let types = &mut nodes["totalResource"]["resourceInformations"]["resourceInformation"];
        types.as_array_mut().unwrap().push(json!({"name": "disk", "units": "G", "value": 5}));
    });
    assert_eq!(
        import.unwrap().request.cluster.unwrap().nodes[0].capacity,
        message!({"memory": "64Gi", "cpu": 32, "extended": {"yarn.io/gpu": 8, "disk": "5G"}})
    );
}

#[test]
fn what_unlisted_applications_hold_stays_with_their_queues() {
    let finished =
        json!({"app": {"id": "application_1_0001", "state": "FINISHED", "allocatedMB": -1}});
    for none in [Value::Null, json!({}), json!({"app": []}), finished] {
        let cluster = changed("capacity-percent", |[_, apps, _]| *apps = none)
            .unwrap()
            .request
            .cluster
            .unwrap();
        assert!(
            cluster.applications.iter().all(|application| application.id.ends_with("/unlisted"))
        );
        assert_eq!(cluster.queues[0].other_allocated, message!({"memory": "13Gi", "cpu": 7}));
    }
    let whole = import_files("", recorded("capacity-waiting")).unwrap().request.cluster.unwrap();
    assert!(
        whole
            .queues
            .iter()
            .all(|queue| queue.other_allocated.is_none() && queue.other_master_allocated.is_none())
    );
}

#[test]
fn a_short_queue_name_must_be_unambiguous() {
    let import = changed("capacity-percent", |[_, apps, scheduler]| {
        apps["app"] = json!({"id": "a", "state": "RUNNING", "queue": "train"});
        let queues = scheduler["queues"]["queue"].as_array_mut().unwrap();
        queues.iter_mut().find(|queue| queue["queueName"] == "etl").unwrap()["queueName"] =
            "train".into();
    });
    assert!(
        import.unwrap_err().contains(r#"could be any of ["root.research.train", "root.train"]"#)
    );
}

fn candidates(entries: Value) -> Vec<api::Candidate> {
    let reply = json!({"app": {"id": "a", "state": "RUNNING", "resourceRequests": entries}});
    import_files("", [reply.to_string()]).unwrap().request.candidates
}

fn entry(name: &str, count: u32, relax: bool) -> Value {
    json!({"priority": {"priority": 1}, "resourceName": name, "numContainers": count, "relaxLocality": relax})
}

#[test]
fn no_place_gets_more_containers_than_are_wanted_there() {
    for (total, wanted) in
        [(3, [3, 3, 3]), (4, [3, 2, 3]), (10, [1, 2, 0]), (2, [1, 1, 1]), (1, [5, 1, 1])]
    {
        let hosts =
            wanted.iter().enumerate().map(|(host, &count)| entry(&format!("h{host}"), count, true));
        let parts = candidates(hosts.chain([entry("*", total, true)]).collect());
        assert_eq!(parts.iter().map(api::Candidate::count).sum::<u32>(), total);
        for (host, count) in wanted.into_iter().enumerate() {
            let names_it = |part: &&api::Candidate| {
                part.locality.iter().any(|places| places.nodes.contains(&format!("h{host}")))
            };
            assert_eq!(
                parts.iter().filter(names_it).map(api::Candidate::count).sum::<u32>(),
                count.min(total)
            );
        }
    }
}

#[test]
fn inferred_racks_are_dropped_and_constraints_are_named() {
    let constrained = json!({"priority": 4, "allocationRequestId": 7, "numContainers": 2, "relaxLocality": false, "placementConstraint": "notin,node,web"});
    let expected: Vec<api::Candidate> = message!([
        {"id": "a/1/0", "application": "a", "priorityRank": 1, "count": 1, "locality": {"nodes": ["h"], "racks": ["/asked"], "strict": true}},
        {"id": "a/4/7", "application": "a", "priorityRank": 4, "count": 2, "unmodelledConstraint": "placementConstraint"},
    ]);
    let entries = [
        entry("h", 1, true),
        entry("/inferred", 1, false),
        entry("/asked", 1, true),
        entry("*", 1, false),
        constrained,
    ];
    assert_eq!(candidates(json!(entries)), expected);
}

#[test]
fn the_latest_attempts_blacklist_binds() {
    let attempts = json!({"appAttempts": {"appAttempt": [
        {"id": 2, "containerId": "container_e17_9_0001_02_000001", "blacklistedNodes": "h1, /r2", "nodesBlacklistedBySystem": "h3"},
        {"id": 1, "containerId": "container_9_0001_01_000001", "blacklistedNodes": "old"},
    ]}});
    let app = json!({"app": {"id": "application_9_0001", "state": "RUNNING", "resourceRequests": entry("*", 1, true)}});
    let request = import_files("", [attempts.to_string(), app.to_string()]).unwrap().request;
    assert_eq!(
        request.cluster.unwrap().applications[0].blacklist,
        message!({"current": ["h1", "/r2"]})
    );
    assert_eq!(request.candidates[0].node_requirements, []);
}

#[test]
fn one_partition_is_imported_at_a_time_and_the_others_are_named() {
    let import =
        changed("capacity-percent", |[nodes, ..]| nodes[0]["nodeLabels"] = json!(["gpu"])).unwrap();
    assert_eq!(import.request.cluster.unwrap().nodes.len(), 3);
    assert!(import.notes[0].ends_with(r#"--partition "gpu""#));
    let labelled = read("inputs/yarn/labelled-master-limit.json");
    assert!(import_files("", [labelled]).unwrap_err().contains(r#"choose --partition "gpu""#));
}

#[test]
fn files_may_come_in_any_order_and_any_encoding() {
    let (replies, xml) = (recorded("edited-fair"), read("yarn/edited-fair/fair-scheduler.xml"));
    let expected = import_files("", replies.iter().chain([&xml]));
    assert_eq!(import_files("", [&xml].into_iter().chain(replies.iter().rev())), expected);
    for files in encodings(&replies.concat()).into_iter().zip(encodings(&xml)) {
        assert_eq!(import_files("", <[_; 2]>::from(files)), expected);
    }
}

#[test]
fn a_file_that_the_resource_manager_would_refuse_is_refused() {
    for (name, file, old, new, cause) in [
        (
            "edited-capacity",
            "capacity",
            ">80<",
            ">70<",
            "root.team.queues: their capacities add up to 90",
        ),
        (
            "edited-capacity",
            "capacity",
            ">1w<",
            ">much<",
            "root.b.capacity: \"much\" is not a percentage",
        ),
        ("edited-capacity", "capacity", ">1w<", ">10<", "root.queues: they mix"),
        ("edited-capacity", "capacity", "a,b,team", "a,team", "\"root.b\" has applications"),
        ("edited-capacity", "capacity", "</configuration>", "", "broken XML"),
        (
            "edited-capacity",
            "capacity",
            "yarn.scheduler.capacity.",
            "yarn.",
            "is it capacity-scheduler.xml?",
        ),
        ("edited-fair", "fair", ">4<", ">four<", "queue \"root.b\": <weight>: \"four\""),
        ("edited-fair", "fair", "25% memory", "25 bytes", "is not an amount such as"),
    ] {
        let xml = read(&format!("yarn/{name}/{file}-scheduler.xml")).replace(old, new);
        let error = import_files("", recorded(name).into_iter().chain([xml])).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_wrong_file_is_told_what_was_expected() {
    let error_reply = r#"{"RemoteException": {"message": "not found"}}"#;
    for text in [
        "",
        "<?xml version=\"1.0\"?><nodes/>",
        "This is standby RM.",
        r#"{"clusterMetrics": {}}"#,
        error_reply,
    ] {
        assert!(
            import_files("", [text])
                .unwrap_err()
                .starts_with("expected a JSON reply of /ws/v1/cluster/nodes"),
            "{text}"
        );
    }
    let broken = |reply: usize, field: &'static str| {
        changed("fair", move |[nodes, apps, _]| {
            [&mut nodes[0], &mut apps["app"][0]][reply][field] = "lots".into()
        })
        .unwrap_err()
    };
    assert!(broken(0, "state").contains("`state`") && broken(1, "state").contains("`state`"));
    assert!(
        broken(1, "allocatedMB").ends_with(r#"`allocatedMB` is "lots", which is not a number"#)
    );
    assert_eq!(
        import_files("", [read("inputs/yarn/capacity-not-a-number.json")]).unwrap_err(),
        r#"queue "root.etl": `absoluteCapacity` is "NaN", which is not a number"#
    );
}

#[test]
fn preemptions_are_spread_over_an_applications_containers() {
    let times_evicted = |state: &str, running: u32, asked: u32| {
        let import = changed("capacity-percent", |[_, apps, _]| {
            let app = &mut apps["app"][0];
            app["state"] = state.into();
            app["runningContainers"] = running.into();
            app["numAMContainerPreempted"] = 1.into();
            app["numNonAMContainerPreempted"] = 3.into();
            app["resourceRequests"] = json!([entry("*", asked, true)]);
        });
        import.unwrap().request.candidates.iter().map(|candidate| candidate.times_evicted).max()
    };
    assert_eq!(times_evicted("RUNNING", 998, 3), Some(0));
    assert_eq!(times_evicted("RUNNING", 1, 1), Some(3));
    assert_eq!(times_evicted("ACCEPTED", 0, 1), Some(1), "a master has a count of its own");
}
