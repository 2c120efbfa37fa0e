use schedpolicy_api::{Candidate, NodeState, Resources};
use schedpolicy_import::{Import, kubernetes::Importer};
use serde_json::{Value, json};

use crate::{encodings, message, plan, read};

fn import_files(label: Option<&str>, files: &[&[u8]]) -> Result<Import, String> {
    let mut importer = Importer::new(label.map(str::to_owned));
    files.iter().try_for_each(|file| importer.read(*file)).map_err(|error| error.to_string())?;
    Ok(importer.finish())
}

fn list(items: &[Value]) -> String {
    format!("{:#}", json!({"apiVersion": "v1", "items": items, "kind": "List"}))
}

fn import(items: &[Value]) -> Import {
    import_files(None, &[list(items).as_bytes()]).unwrap()
}

fn container(name: &str, cpu: &str, memory: &str) -> Value {
    json!({"name": name, "image": "i", "resources": {"requests": {"cpu": cpu, "memory": memory}}})
}

fn pod(name: &str, mut spec: Value) -> Value {
    spec.as_object_mut()
        .unwrap()
        .entry("containers")
        .or_insert(json!([container("main", "1", "1Gi")]));
    json!({"kind": "Pod", "metadata": {"name": name, "namespace": "ns", "labels": {"app": name}}, "spec": spec, "status": {"phase": "Pending"}})
}

fn node(name: &str, spec: Value, ready: &str) -> Value {
    let status = json!({"allocatable": {"cpu": "7910m", "memory": "8Gi", "pods": "110", "hugepages-2Mi": "0"}, "conditions": [{"type": "Ready", "status": ready}]});
    json!({"kind": "Node", "metadata": {"name": name}, "spec": spec, "status": status})
}

fn candidate(pod: Value) -> Candidate {
    import(&[pod]).request.candidates.remove(0)
}

fn asked(cpu: &str, memory: &str) -> Option<Resources> {
    message!({"cpu": cpu, "memory": memory, "pods": 1})
}

#[test]
fn requests_are_summed_as_the_scheduler_sums_them() {
    let mut sidecar = container("sidecar", "200m", "128Mi");
    sidecar["restartPolicy"] = "Always".into();
    let init = container("init", "3", "1Mi");
    for (spec, expected) in [
        (json!({"initContainers": [sidecar, init]}), asked("3200m", "1152Mi")),
        (json!({"initContainers": [init, sidecar]}), asked("3", "1152Mi")),
        (
            json!({"overhead": {"cpu": "250m"}, "resources": {"requests": {"cpu": "1500m"}}}),
            asked("1750m", "1Gi"),
        ),
        (
            json!({"containers": [container("a", "0", "500m"), container("b", "0", "500m"), {"name": "c"}]}),
            asked("0", "1"),
        ),
    ] {
        assert_eq!(candidate(pod("p", spec)).resources, expected);
    }
}

#[test]
fn a_resize_counts_the_largest_figure_unless_it_is_infeasible() {
    let held = |conditions: Value| {
        let mut pod =
            pod("p", json!({"nodeName": "n", "containers": [container("main", "4", "1Gi")]}));
        let status = json!({"name": "main", "resources": {"requests": {"cpu": "1", "memory": "3Gi"}}, "allocatedResources": {"cpu": "2"}});
        pod["status"] =
            json!({"phase": "Running", "containerStatuses": [status], "conditions": conditions});
        import(&[pod]).request.cluster.unwrap().applications.remove(0).allocated
    };
    assert_eq!(held(json!([])), asked("4", "3Gi"));
    assert_eq!(
        held(json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}])),
        asked("2", "3Gi")
    );
}

#[test]
fn pods_hold_wait_or_are_left_out_by_their_state() {
    let mut pods = [
        pod("bound", json!({"nodeName": "ready"})),
        pod("done", json!({"nodeName": "ready"})),
        pod("deleted", json!({})),
        pod("gated", json!({"schedulingGates": [{"name": "g"}]})),
        pod("waiting", json!({"priority": 1000})),
    ];
    pods[1]["status"]["phase"] = "Succeeded".into();
    pods[2]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    pods[4]["metadata"]["creationTimestamp"] = "2026-01-01T12:00:00Z".into();
    let nodes = [
        node("cordoned", json!({"unschedulable": true}), "True"),
        node("lost", json!({}), "Unknown"),
        node("ready", json!({}), "True"),
    ];
    let Import { request, notes } = import(&[&pods[..], &nodes].concat());

    let waiting = json!({"id": "ns/waiting", "application": "ns", "priority": 1000, "submittedAt": "2026-01-01T12:00:00Z", "resources": asked("1", "1Gi")});
    assert_eq!(request.candidates, [message!(waiting)]);
    assert_eq!(request.policy.unwrap().unshared_resources, ["pods"]);
    let schedpolicy_api::ClusterSnapshot { nodes, containers, applications, .. } =
        request.cluster.unwrap();
    assert_eq!(
        nodes.iter().map(|node| node.state()).collect::<Vec<_>>(),
        [NodeState::Draining, NodeState::Down, NodeState::Unspecified]
    );
    assert_eq!(nodes[2].capacity, message!({"cpu": "7910m", "memory": "8Gi", "pods": 110}));
    let bound = json!({"id": "ns/bound", "application": "ns", "resources": asked("1", "1Gi")});
    assert_eq!(containers, [message!({"request": bound, "node": "ready", "openEnded": true})]);
    assert_eq!((&nodes[2].allocated, &applications[0].allocated), (&None, &None));
    assert_eq!(notes, ["left out until their scheduling gates are lifted: ns/gated"]);
}

fn node_affinity(terms: Value) -> Value {
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
}

#[test]
fn selectors_affinity_taints_and_tolerations_carry_over() {
    let term = json!({
        "matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["a"]}],
        "matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}],
    });
    let tolerations = json!([{"operator": "Exists"}, {"key": "k", "effect": "NoSchedule"}, {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}]);
    let usual = candidate(pod("p", json!({"tolerations": [tolerations[2]]})));
    assert_eq!(usual.tolerations, []);
    let spec = json!({"nodeSelector": {"disk": "ssd"}, "affinity": node_affinity(json!([term])), "tolerations": tolerations});
    let expected = message!({
        "id": "ns/p", "application": "ns", "resources": asked("1", "1Gi"), "node": "n",
        "nodeRequirements": [{"key": "disk", "operator": "OPERATOR_IN", "values": ["ssd"]}, {"key": "zone", "operator": "OPERATOR_NOT_IN", "values": ["a"]}],
        "tolerations": [{}, {"key": "k", "value": "", "effect": "NoSchedule"}, {"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}],
    });
    assert_eq!(candidate(pod("p", spec)), expected);

    let taints = json!([{"key": "hard", "value": "v", "effect": "NoExecute"}, {"key": "soft", "effect": "PreferNoSchedule"}]);
    let nodes =
        import(&[node("n", json!({"taints": taints}), "True")]).request.cluster.unwrap().nodes;
    assert_eq!(nodes[0].taints, [message!(taints[0])]);
}

#[test]
fn what_is_not_modelled_is_named_and_preferences_are_not() {
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]});
    let exists = json!({"matchExpressions": [{"key": "k", "operator": "Exists"}]});
    for (spec, constraint) in [
        (json!({"affinity": {"podAffinity": required}}), "podAffinity"),
        (json!({"affinity": {"podAntiAffinity": required}}), "podAntiAffinity"),
        (
            json!({"affinity": node_affinity(json!([exists, exists]))}),
            "nodeAffinity with several terms",
        ),
        (
            json!({"affinity": node_affinity(json!([{"matchExpressions": [{"key": "k", "operator": "Gt", "values": ["1"]}]}]))}),
            "nodeAffinity with Gt or Lt",
        ),
        (
            json!({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}),
            "topologySpreadConstraints",
        ),
        (
            json!({"volumes": [{"name": "v", "persistentVolumeClaim": {}}]}),
            "volumes.persistentVolumeClaim",
        ),
        (json!({"resourceClaims": [{"name": "gpu"}]}), "resourceClaims"),
        (
            json!({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}}),
            "",
        ),
        (
            json!({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}], "volumes": [{"name": "v", "projected": {}}]}),
            "",
        ),
    ] {
        let Import { request, notes } = import(&[pod("p", spec)]);
        assert_eq!(request.candidates[0].unmodelled_constraint, constraint);
        assert_eq!(
            notes.contains(&format!("never shown as placed, because of {constraint}: ns/p")),
            !constraint.is_empty()
        );
    }
}

#[test]
fn a_running_pods_anti_affinity_binds_the_pods_that_it_selects() {
    let repelled = |term: Value| {
        let affinity =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let pods = [
            pod("running", json!({"nodeName": "n", "affinity": affinity})),
            pod("a", json!({})),
            pod("b", json!({})),
        ];
        import(&pods)
            .request
            .candidates
            .iter()
            .map(|candidate| !candidate.unmodelled_constraint.is_empty())
            .collect::<Vec<_>>()
    };
    assert_eq!(repelled(json!({"labelSelector": {"matchLabels": {"app": "a"}}})), [true, false]);
    assert_eq!(
        repelled(
            json!({"labelSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["a"]}]}})
        ),
        [false, true]
    );
    assert_eq!(repelled(json!({"labelSelector": {}, "namespaces": ["other"]})), [false, false]);
    assert_eq!(
        repelled(json!({"labelSelector": {}, "namespaces": ["other"], "namespaceSelector": {}})),
        [true, true]
    );
}

#[test]
fn a_label_can_be_the_unit_of_fairness() {
    let mut pods = [pod("a", json!({})), pod("b", json!({}))];
    pods[1]["metadata"]["labels"] = Value::Null;
    let candidates =
        import_files(Some("app"), &[list(&pods).as_bytes()]).unwrap().request.candidates;
    assert_eq!([&candidates[0].application, &candidates[1].application], ["a", "namespace/ns"]);
}

#[test]
fn together_or_apart_in_any_form_is_the_same() {
    let (node, pods) =
        (node("n", json!({}), "True"), [pod("a", json!({"nodeName": "n"})), pod("b", json!({}))]);
    let together = list(&[&pods[..], std::slice::from_ref(&node)].concat());
    let expected = import_files(None, &[together.as_bytes()]);
    let (node_file, pod_file) = (node.to_string(), list(&pods));
    let from_api_server =
        pod_file.replace("\"kind\": \"Pod\",", "").replace("\"List\"", "\"PodList\"");
    let yaml = serde_saphyr::to_string(&serde_json::from_str::<Value>(&together).unwrap()).unwrap();
    let joined = format!("{pod_file}\n{node_file}");
    for files in [
        vec![&node_file, &pod_file],
        vec![&from_api_server, &node_file],
        vec![&joined],
        vec![&together, &pod_file],
    ] {
        assert_eq!(
            import_files(None, &files.iter().map(|file| file.as_bytes()).collect::<Vec<_>>()),
            expected
        );
    }
    for bytes in encodings(&together).into_iter().chain(encodings(&yaml)) {
        assert_eq!(import_files(None, &[&bytes]), expected);
    }
}

#[test]
fn a_wrong_file_is_told_what_was_expected() {
    let unauthorised = r#"{"kind": "Status", "status": "Failure", "message": "Unauthorized"}"#;
    let table = "NAME   STATUS   ROLES\nnode-0   Ready    <none>\n";
    for text in [
        "",
        "<html><body>Log in</body></html>",
        table,
        "Name: node-0\nRoles: <none>\n",
        r#"{"nodes": null}"#,
        "[1]",
        unauthorised,
        "{\"items\": [{",
    ] {
        let error = import_files(None, &[text.as_bytes()]).unwrap_err();
        assert!(error.contains("expected the output of `kubectl get nodes,pods"), "{error}");
    }
}

fn input(names: &[&str]) -> Import {
    let texts: Vec<_> =
        names.iter().map(|name| read(&format!("inputs/kubernetes/{name}"))).collect();
    import_files(None, &texts.iter().map(String::as_bytes).collect::<Vec<_>>()).unwrap()
}

/// The node of each grant.
fn placed(import: &Import) -> Vec<String> {
    plan(import).grants.into_iter().map(|grant| grant.node).collect()
}

#[test]
fn inputs_as_people_have_them_are_read_and_planned_rightly() {
    for (names, granted, pending, note) in [
        (&["limits-only.node.json", "limits-only.pod.yaml"][..], 0, 1, ""),
        (&["pod-group.json"], 0, 2, "sizes of these pod groups are unknown"),
        (&["bound-but-pending.json"], 0, 0, "wait to start there: team/web (ImagePullBackOff)"),
        (&["notready-tolerated.json"], 1, 0, ""),
        (&["init-host-port.json"], 1, 0, ""),
        (&["first-page.json"], 0, 1, "a list is cut short"),
        (&["cluster-info-dump.txt"], 1, 0, ""),
        (&["bare-array.json"], 1, 0, ""),
        (&["no-kind.json"], 1, 0, ""),
        (&["limits-only.node.json", "empty-affinity.yaml"], 1, 0, ""),
        (&["other-kind.json"], 1, 0, "skipped: ResourceSlice"),
    ] {
        let import = input(names);
        let answer = plan(&import);
        assert_eq!((answer.grants.len(), answer.pending.len()), (granted, pending), "{names:?}");
        assert!(
            import.notes.concat().contains(note) && import.notes.is_empty() == note.is_empty(),
            "{:?}",
            import.notes
        );
    }
}

#[test]
fn the_order_of_an_objects_keys_does_not_matter() {
    let items = [node("n", json!({}), "True"), pod("p", json!({"priority": 3}))];
    let reversed = items
        .each_ref()
        .map(|item| Value::from_iter(item.as_object().unwrap().clone().into_iter().rev()));
    assert_eq!(import(&reversed), import(&items));
}

fn in_zone(name: &str, zone: &str) -> Value {
    let mut node = node(name, json!({}), "True");
    node["metadata"]["labels"] = json!({"topology.kubernetes.io/zone": zone});
    node
}

#[test]
fn a_host_port_is_held_by_one_pod_on_each_node() {
    let on_port = |name, port: Value, mut spec: Value| {
        spec["containers"] = json!([{"name": "c", "ports": [port]}]);
        pod(name, spec)
    };
    let import = import(&[
        in_zone("m", "a"),
        in_zone("n", "a"),
        on_port("running", json!({"hostPort": 80}), json!({"nodeName": "m"})),
        on_port("a", json!({"containerPort": 80}), json!({"hostNetwork": true})),
        on_port("b", json!({"hostPort": 80, "protocol": "TCP"}), json!({})),
        on_port("c", json!({"hostPort": 80, "protocol": "UDP"}), json!({})),
    ]);
    let answer = plan(&import);
    assert_eq!(answer.grants.iter().find(|grant| grant.candidate_id == "ns/a").unwrap().node, "n");
    assert_eq!(answer.grants.len(), 2);
    assert_eq!(answer.pending[0].summary, "0 of 2 nodes: 2 lack hostPort/80");
}

#[test]
fn a_claim_is_followed_to_its_volume_or_its_class() {
    let zone =
        |name| json!([{"key": "topology.kubernetes.io/zone", "operator": "In", "values": [name]}]);
    let object = |kind, name, spec| json!({"kind": kind, "metadata": {"name": name, "namespace": "ns"}, "spec": spec});
    let class = |name, mode, default: bool| {
        let annotations =
            json!({"storageclass.kubernetes.io/is-default-class": default.to_string()});
        let topologies =
            json!([{"matchLabelExpressions": zone("c")}, {"matchLabelExpressions": zone("d")}]);
        json!({"kind": "StorageClass", "metadata": {"name": name, "annotations": annotations}, "volumeBindingMode": mode, "allowedTopologies": topologies})
    };
    let affinity = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": zone("b")}]}}});
    for (claim, nodes, unmodelled) in [
        (json!({"volumeName": "zonal"}), &["in-b"][..], ""),
        (json!({"volumeName": "anywhere"}), &["in-a"], ""),
        (json!({}), &["in-d"], ""),
        (json!({"storageClassName": "eager"}), &[], "a claim that must be bound first"),
        (json!({"volumeName": "missing"}), &[], "a volume that is not in the input"),
    ] {
        let import = import(&[
            in_zone("in-a", "a"),
            in_zone("in-b", "b"),
            in_zone("in-d", "d"),
            object("PersistentVolume", "zonal", affinity.clone()),
            object("PersistentVolume", "anywhere", json!({})),
            class("lazy", "WaitForFirstConsumer", true),
            class("eager", "Immediate", false),
            object("PersistentVolumeClaim", "data", claim),
            pod(
                "db",
                json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}),
            ),
        ]);
        assert_eq!(placed(&import), nodes);
        assert_eq!(import.request.candidates[0].unmodelled_constraint, unmodelled);
        assert_eq!(import.request.cluster.unwrap().nodes[0].rack, "a");
    }
}

#[test]
fn a_manifest_becomes_a_candidate_and_a_live_workload_does_not() {
    let template =
        json!({"spec": {"containers": [container("c", "3", "1Gi")], "tolerations": null}});
    let workload = |kind, mut spec: Value| {
        spec["template"] = template.clone();
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec})
    };
    let counts = |items: &[Value]| {
        import(items).request.candidates.iter().map(Candidate::count).collect::<Vec<_>>()
    };
    let mut deployment = workload("Deployment", json!({"replicas": 3}));
    assert_eq!(placed(&import(&[in_zone("n", "a"), deployment.clone()])), ["n", "n"]);
    assert_eq!(counts(&[deployment.clone(), workload("StatefulSet", json!({}))]), [3, 1]);
    assert_eq!(counts(&[workload("Job", json!({"parallelism": 8, "completions": 5}))]), [5]);
    assert!(counts(&[workload("Deployment", json!({"replicas": 0}))]).is_empty());
    deployment["metadata"]["uid"] = "1".into();
    assert!(counts(&[deployment]).is_empty());
}

#[test]
fn a_pod_group_is_a_gang_of_as_many_as_it_still_needs() {
    let gangs = |size: u32, running: u32| {
        let member = |index: u32| {
            let mut pod = pod(
                &format!("p{index}"),
                if index < running { json!({"nodeName": "n"}) } else { json!({}) },
            );
            pod["metadata"]["labels"] = json!({"scheduling.x-k8s.io/pod-group": "g"});
            pod
        };
        let group = json!({"kind": "PodGroup", "metadata": {"name": "g", "namespace": "ns"}, "spec": {"minMember": size}});
        let candidates =
            import(&(0..3).map(member).chain([group]).collect::<Vec<_>>()).request.candidates;
        candidates
            .into_iter()
            .map(|candidate| candidate.gang + &candidate.unmodelled_constraint)
            .collect::<Vec<_>>()
    };
    assert_eq!(gangs(3, 0), ["g", "g", "g"]);
    assert_eq!(gangs(2, 0), ["g", "g", ""]);
    assert_eq!(gangs(2, 1), ["g", ""]);
    assert_eq!(gangs(4, 2), ["only 3 of the 4 pods of g exist"]);
}

#[test]
fn a_pod_preempts_unless_its_policy_is_never() {
    let never_preempts =
        |policy: Value| candidate(pod("p", json!({"preemptionPolicy": policy}))).never_preempts;
    let policies = [json!("Never"), json!("PreemptLowerPriority"), Value::Null];
    assert_eq!(policies.map(never_preempts), [true, false, false]);
}

/// The container of a pod whose controller is of this kind, if that is not empty.
fn running(owner: &str, mut spec: Value) -> schedpolicy_api::Container {
    spec["nodeName"] = "n".into();
    let mut pod = pod("p", spec);
    pod["metadata"]["ownerReferences"] = json!([{"kind": owner, "controller": !owner.is_empty()}]);
    import(&[node("n", json!({}), "True"), pod]).request.cluster.unwrap().containers.remove(0)
}

#[test]
fn pods_that_will_not_end_by_themselves_are_open_ended() {
    for (owner, spec, expected) in [
        ("ReplicaSet", json!({"restartPolicy": "Always"}), true),
        ("", json!({}), true),
        ("DaemonSet", json!({"restartPolicy": "Always"}), true),
        ("Node", json!({"restartPolicy": "OnFailure"}), true),
        ("Job", json!({"restartPolicy": "OnFailure"}), false),
        ("MPIJob", json!({"restartPolicy": "Always"}), false),
        ("", json!({"restartPolicy": "Never"}), false),
        ("", json!({"restartPolicy": "Always", "activeDeadlineSeconds": 600}), false),
    ] {
        assert_eq!(running(owner, spec.clone()).open_ended, expected, "{owner} {spec}");
    }
}

#[test]
fn a_nodes_own_pods_and_critical_ones_are_never_victims() {
    for (owner, priority, expected) in [
        ("DaemonSet", 0, true),
        ("Node", 0, true),
        ("ReplicaSet", 2_000_000_000, true),
        ("ReplicaSet", 1_000_000_000, false),
    ] {
        let container = running(owner, json!({"priority": priority}));
        assert_eq!(container.non_preemptible, expected, "{owner} {priority}");
    }
}
