"""The controller on a real control plane, with 8 fake nodes of 8 GPUs. See fake_cluster.py.

controller.py [TEST...]
"""

import http.server
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import threading
import time

import fake_cluster as cluster
from fake_cluster import (
    GATE,
    GPU,
    PLANNED,
    QUEUES,
    Controller,
    Namespace,
    add_queue,
    api,
    planned_node,
    run,
    status,
    wait_until,
)
from server import BINARY, serve

NODES = {f"fake-{index}": (64, "512Gi", 8) for index in range(8)}


def check_every_change(pods, before, pod):
    name = pod["metadata"]["name"]
    if (
        before
        and planned_node(before)
        and before["metadata"]["annotations"] != pod["metadata"]["annotations"]
    ):
        return f"{name} was released twice"
    if (
        planned_node(pod)
        and "matchFields" in str(pod["spec"].get("affinity"))
        and pod["spec"].get("nodeName", planned_node(pod)) != planned_node(pod)
    ):
        return f"{name} is not on its planned node"
    overfull = [node for node, gpus in pods.planned_gpus().items() if gpus > 8]
    return overfull and f"{overfull} are overcommitted after a change to {name}"


def start(*flags, **variables):
    return Controller(kubeconfig, "--lease-seconds=3", *flags, **variables)


def team(name, **spec):
    add_queue(name, **spec)
    return Namespace(name, name)


def gang(name, size):
    return {"labels": {"schedpolicy.io/gang": name, "schedpolicy.io/gang-size": str(size)}}


def message(namespace, pod):
    return namespace.events().get(pod, {}).get("message", "")


def settle(controller):
    """Until nothing has been written for a while."""
    count = None
    while count != (count := cluster.writes()):
        time.sleep(1.5)
    assert controller.metric("failed_rounds_total") == 0


def test_shares_follow_weights_and_an_idle_controller_writes_nothing():
    large, small, outside = team("large", weight=3), team("small"), Namespace("outside")
    outside.add_pods("own", 2, gpus=4)
    outside.add_pod("foreign-gate", schedulingGates=[{"name": GATE}])
    wait_until("outside pods", lambda: len(pods.bound(outside)) == 2)
    for namespace in [small, large]:
        namespace.add_pods("task", 50)
    with serve() as server, start(f"--server={server.grpc}") as controller:
        wait_until("shares", lambda: [len(pods.bound(large)), len(pods.bound(small))] == [42, 14])
        wait_until("statuses", lambda: status("small").get("pending") == 36)
        assert status("small")["held"] == f"memory 14Gi, cpu 14, {GPU} 14"
        print(run("kubectl", "get", "queues"))
        wait_until("events", lambda: len(small.events()) + len(large.events()) >= 44)
        assert all(
            f"lack {GPU}" in event["message"] or "reserved" in event["message"]
            for event in small.events().values()
        )
        assert controller.metric("embedded_rounds_total") == 0
        assert controller.get("/readyz") == controller.get("/livez") == "ok\n"
        settle(controller)
        before = cluster.writes()
        time.sleep(6)
        assert cluster.writes() == before > 0
        ask_the_command_line()
    with start() as controller:
        wait_until("a round", lambda: controller.metric("round_duration_seconds_count") > 0)
        time.sleep(2)
        assert cluster.writes() == before, "a new leader wrote what was there already"
    assert len(pods.released(outside)) == 2 and not any(map(planned_node, pods.of(outside)))


def ask_the_command_line():
    dump = run("kubectl", "get", "nodes,pods,namespaces,queues", "-A", "-o", "json")
    request = run(BINARY, "import", "kubernetes", given=dump)
    why = run(BINARY, "why", "-", "small", given=request)
    assert "36 wait" in why and GPU in why, why
    shares = json.loads(run(BINARY, "shares", "-", "-o", "json", given=request))
    assert {row["name"]: row["held"] for row in shares["queues"]}.items() >= {
        ("large", 42),
        ("small", 14),
    }
    drained = json.loads(
        run(BINARY, "what-if", "-", "--drain", "fake-0", "-o", "json", given=request)
    )
    assert drained["evicted"] and not any(pod["node"] for pod in drained["evicted"])


def test_a_guarantee_is_won_back_within_a_budget():
    borrower, owner = team("borrower"), team("owner", guaranteed={GPU: 32})
    with start("--grounds=guarantee") as controller:
        borrower.add_pods("guarded", 14, gpus=4, metadata={"labels": {"app": "guarded"}})
        borrower.add_pods("plain", 2, gpus=4)
        wait_until("a full cluster", lambda: len(pods.bound(borrower)) == 16)
        # The Eviction API checks budgets only for pods that run.
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        for pod in pods.of(borrower):
            api(
                "PATCH",
                f"{borrower.path}/pods/{pod['metadata']['name']}/status",
                {"status": running},
            )
        budgets = "/apis/policy/v1/namespaces/borrower/poddisruptionbudgets"
        spec = {"minAvailable": 11, "selector": {"matchLabels": {"app": "guarded"}}}
        api("POST", budgets, {"metadata": {"name": "guarded"}, "spec": spec})
        wait_until(
            "the budget",
            lambda: api("GET", f"{budgets}/guarded")["status"]["disruptionsAllowed"] == 3,
        )

        owner.add_pods("task", 10, gpus=4)
        wait_until("what the budget allows", lambda: len(pods.bound(owner)) == 5)
        settle(controller)
        assert [len(pods.bound(owner)), len(pods.of(borrower, "guarded"))] == [5, 11]
        assert any("budget" in event["message"] for event in owner.events().values())

        api("DELETE", f"{budgets}/guarded")
        wait_until("the guarantee", lambda: len(pods.bound(owner)) == 8)
        settle(controller)
        assert [len(pods.bound(owner)), len(pods.bound(borrower))] == [8, 8]
        assert controller.metric("preemptions_total") == len(borrower.events("Preempted")) == 8


def on_nodes(*names):
    """As a pod's affinity."""
    term = {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": names}]
    }
    required = {"nodeSelectorTerms": [term]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def priority_class(name, value, **fields):
    body = {"metadata": {"name": name}, "value": value, **fields}
    api("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
    return name


def test_a_pod_whose_policy_is_never_or_that_is_not_modelled_evicts_nobody():
    mixed, node = team("mixed"), on_nodes("fake-0")
    polite = priority_class("polite", 9, preemptionPolicy="Never")
    pushy = priority_class("pushy", 5)
    with start("--grounds=priority") as controller:
        mixed.add_pod("minor", gpus=8, affinity=node)
        wait_until("a full node", lambda: pods.bound(mixed))
        mixed.add_pod("polite", gpus=8, affinity=node, priorityClassName=polite)
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "mistyped"}}]
        mixed.add_pod("claim", gpus=8, affinity=node, priorityClassName=pushy, volumes=volumes)
        wait_until("reasons", lambda: message(mixed, "polite") and message(mixed, "claim"))
        settle(controller)
        assert controller.metric("preemptions_total") == 0
        mixed.add_pod("pushy", gpus=8, affinity=node, priorityClassName=pushy)
        wait_until("an eviction", lambda: not pods.of(mixed, "minor"))
    run("kubectl", "delete", "priorityclass", polite, pushy)


def test_a_replacement_inherits_the_evictions_and_stops_preempting_at_three():
    ranked, nodes = team("ranked"), {"fake-0", "fake-1"}
    middle, urgent = priority_class("middle", 5), priority_class("urgent", 9)
    labels = {"app": "middle"}
    spec = cluster.pod_spec(8, affinity=on_nodes(*nodes), priorityClassName=middle)
    template = {"metadata": {"labels": labels}, "spec": spec}
    replica_set = {
        "metadata": {"name": "middle"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    replica_sets = "/apis/apps/v1/namespaces/ranked/replicasets"
    api("POST", replica_sets, replica_set)

    def evict_middle():
        """Its replacement can then run only in place of a minor pod."""
        own = wait_until("the replica", lambda: pods.bound(ranked, "middle"))[0]["spec"]["nodeName"]
        ranked.add_pod("minor", gpus=8, affinity=on_nodes(*nodes - {own}))
        wait_until("two full nodes", lambda: pods.bound(ranked, "minor"))
        ranked.add_pod("urgent", gpus=8, affinity=on_nodes(own), priorityClassName=urgent)
        wait_until("the urgent pod", lambda: pods.bound(ranked, "urgent"))

    with start("--grounds=priority") as controller:
        for _ in range(2):
            evict_middle()
            wait_until("the minor pod to go", lambda: not pods.of(ranked, "minor"))
            wait_until("the replacement", lambda: pods.bound(ranked, "middle"))
            api("DELETE", f"{ranked.path}/pods/urgent")
            wait_until("the urgent pod to go", lambda: not pods.of(ranked, "urgent"))
        evict_middle()
        last = wait_until("the replacement", lambda: pods.of(ranked, "middle"))[0]
        wait_until("a reason", lambda: message(ranked, last["metadata"]["name"]))
        settle(controller)
        assert pods.bound(ranked, "minor") and controller.metric("preemptions_total") == 5
    with start("--grounds=priority"):
        wait_until("a new leader to forget", lambda: pods.bound(ranked, "middle"))
    api("DELETE", f"{replica_sets}/middle")
    run("kubectl", "delete", "priorityclass", middle, urgent)


def test_a_moved_pods_replacement_gets_its_new_room():
    moved, rival = team("moved", guaranteed={GPU: 16}), team("eager", priority=1)
    with start("--grounds=move") as controller:
        rival.add_pods("full", 6, gpus=8, affinity=on_nodes(*list(NODES)[2:]))
        rival.add_pod("most", gpus=4, affinity=on_nodes("fake-1"))
        wait_until("the rival", lambda: len(pods.bound(rival)) == 7)
        rival.add_pod("blocker", gpus=4, affinity=on_nodes("fake-1"))
        wait_until("one free node", lambda: pods.bound(rival, "blocker"))
        moved.add_pod("small", gpus=4, terminationGracePeriodSeconds=600)
        wait_until("the small pod", lambda: pods.bound(moved))
        api("DELETE", f"{rival.path}/pods/blocker")
        moved.add_pod("whole", gpus=8)
        wait_until("a move", lambda: controller.metric("preemptions_total") == 1)
        rival.add_pod("late", gpus=4)
        wait_until("a reason", lambda: message(rival, "late"))
        moved.add_pod("replacement", gpus=4)
        settle(controller)
        api("DELETE", f"{moved.path}/pods/small?gracePeriodSeconds=0")
        wait_until("both", lambda: pods.bound(moved, "whole") and pods.bound(moved, "replacement"))
        assert planned_node(pods.of(moved, "replacement")[0]) == "fake-1"
        assert not pods.released(rival, "late") and controller.metric("preemptions_total") == 1


def test_a_jobs_room_is_waited_for_and_a_services_is_not():
    outside, inside, asker = Namespace("unqueued"), team("inside"), team("asker", priority=1)
    with start() as controller:
        outside.add_pod("service", affinity=on_nodes("fake-0"))
        inside.add_pod("service", affinity=on_nodes("fake-1"))
        inside.add_pod("job", affinity=on_nodes("fake-2"), restartPolicy="Never")
        wait_until("one on each node", lambda: len(pods.bound(outside) + pods.bound(inside)) == 3)
        asker.add_pod("whole", gpus=8, affinity=on_nodes("fake-0", "fake-1"))
        wait_until("a reason", lambda: message(asker, "whole"))
        asker.add_pod("other", gpus=8, affinity=on_nodes("fake-2"))
        wait_until("another reason", lambda: message(asker, "other"))
        for node in ["fake-0", "fake-1", "fake-2"]:
            inside.add_pod(f"small-{node}", affinity=on_nodes(node))
        wait_until("those beside services", lambda: len(pods.bound(inside, "small")) == 2)
        settle(controller)
        assert not pods.released(inside, "small-fake-2")
        api("DELETE", f"{inside.path}/pods/job")
        wait_until("the job's room", lambda: pods.bound(asker, "other"))


def test_of_two_rival_gangs_one_starts_whole():
    first, second = team("first"), team("second")
    kueue = {
        "labels": {"kueue.x-k8s.io/pod-group-name": "b"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "5"},
    }
    with start() as controller:
        first.add_job("a", 5, 8, gang("a", 5))
        second.add_job("b", 5, 8, kueue)
        wait_until("a gang", lambda: len(pods.bound(first)) + len(pods.bound(second)) == 5)
        settle(controller)
        winner, loser = sorted([first, second], key=lambda team: -len(pods.released(team)))
        assert [len(pods.released(winner)), len(pods.released(loser))] == [5, 0]
        assert (
            all("3 of 5" in event["message"] for event in loser.events().values())
            and loser.events()
        )
        api("DELETE", f"/apis/batch/v1/namespaces/{winner.name}/jobs?propagationPolicy=Background")
        wait_until("the other gang", lambda: len(pods.bound(loser)) == 5)


def test_a_gang_waits_for_its_size_and_its_members():
    kind = {
        "metadata": {
            "name": "podgroups.scheduling.x-k8s.io",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": "scheduling.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [
                {
                    "name": "v1alpha1",
                    "served": True,
                    "storage": True,
                    "schema": {
                        "openAPIV3Schema": {
                            "type": "object",
                            "x-kubernetes-preserve-unknown-fields": True,
                        }
                    },
                }
            ],
        },
    }
    api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", kind)
    grouped, member = team("grouped"), {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
    grouped.add_pods("member", 2, metadata=member)
    with start():
        wait_until("a word on its size", lambda: "is unknown" in message(grouped, "member-0"))
        group = {
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": "g"},
            "spec": {"minMember": 3},
        }
        api("POST", "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/grouped/podgroups", group)
        wait_until(
            "a word on its members", lambda: "only 2 of the 3" in message(grouped, "member-0")
        )
        assert not pods.released(grouped)
        grouped.add_pod("last", metadata=member)
        wait_until("the gang", lambda: len(pods.bound(grouped)) == 3)
    run("kubectl", "delete", "crd", "podgroups.scheduling.x-k8s.io")


def test_a_tenant_cannot_jump_the_queue():
    tenant = team("tenant", maximum={GPU: 1})
    run(
        "kubectl", "create", "rolebinding", "edit", "-n", "tenant", "--clusterrole=edit", "--user=t"
    )

    def refusal(*arguments, given=None):
        command = ["kubectl", "--as=t", "-n", "tenant", *arguments]
        result = subprocess.run(command, input=json.dumps(given), text=True, capture_output=True)
        return result.stderr if result.returncode else None

    def create(name, metadata=(), **spec):
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, **dict(metadata)},
            "spec": cluster.pod_spec(1, **spec),
        }
        return refusal("create", "-f", "-", given=pod)

    with start():
        assert create("first") is None
        wait_until("the first", lambda: pods.bound(tenant))
        assert create("second") is None
        assert "Use a nodeSelector" in create("placed", nodeName="fake-0")
        assert "Only the controller" in create("forged", {"annotations": {PLANNED: "fake-0"}})
        lift = '{"spec": {"schedulingGates": null}}'
        assert "the pod's turn" in refusal("patch", "pod", "second", "--type=merge", "-p", lift)
        assert "Only the controller" in refusal("annotate", "pod", "first", f"{PLANNED}-")
        assert "cannot change" in refusal("label", "pod", "first", "schedpolicy.io/gang=late")
        assert refusal("label", "pod", "first", "second", "harmless=yes") is None
        wait_until("a reason", lambda: "maximum" in message(tenant, "second"))

        # As on a cluster that has no MutatingAdmissionPolicy.
        binding = run("kubectl", "get", "mutatingadmissionpolicybindings", "-o", "json")
        run("kubectl", "delete", "-f", "-", given=binding)
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "bare"},
            "spec": cluster.pod_spec(1),
        }
        dry_run = ["create", "--dry-run=server", "-f", "-"]
        assert "Add to the pod's spec" in wait_until(
            "a refusal", lambda: refusal(*dry_run, given=pod)
        )
        run("kubectl", "create", "-f", "-", given=binding)
        wait_until("the gate to be added again", lambda: not refusal(*dry_run, given=pod))
        assert len(pods.released(tenant)) == 1


def test_a_new_leader_finishes_what_a_killed_one_began():
    whole, rival = team("whole", priority=1), team("rival")
    whole.add_pods("member", 120, gpus=0, cpu="4", metadata=gang("all", 120))
    with start() as leader:
        wait_until("a release", lambda: pods.released(whole))
        leader.process.kill()
        leader.process.wait()
    time.sleep(1)
    assert len(pods.released(whole)) < 120, "the leader was killed too late to test anything"
    # It now goes first, and would take the room that the rest of the gang needs.
    api("PATCH", f"{QUEUES}/rival", {"spec": {"priority": 2}})
    rival.add_pods("task", 60, gpus=0, cpu="4")
    with start() as one, start() as other:
        wait_until("the gang", lambda: len(pods.bound(whole)) == 120)
        wait_until("the rest of the room", lambda: len(pods.bound(rival)) == 8)
        assert one.metric("leader") + other.metric("leader") == 1
        assert len(pods.released(rival)) == 8


def test_the_embedded_engine_stands_in_and_traces_continue_into_the_service():
    batches = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            batches.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    collector = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    traced = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
    }

    def trace_ids(span):
        # A span's first field is its trace's id of 16 bytes, and the second its own of 8.
        pattern = rb"\x0a\x10(.{16})\x12\x08"
        return {
            found
            for batch in batches
            if span in batch
            for found in re.findall(pattern, batch, re.S)
        }

    steady = team("steady")
    address = "127.0.0.1:50999"
    command = [BINARY, "serve", "--listen", address, "--admin-listen", "127.0.0.1:0", "--log=warn"]
    server = subprocess.Popen(command, env=traced)
    try:
        with start(f"--server={address}", **traced) as controller:
            steady.add_pods("before", 2)
            wait_until("releases", lambda: len(pods.bound(steady)) == 2)
            wait_until(
                "one trace",
                lambda: trace_ids(b"schedpolicy-controller") & trace_ids(b"PolicyService/Plan"),
            )
            assert controller.metric("embedded_rounds_total") == 0
            server.kill()
            steady.add_pods("during", 2)
            wait_until("releases without the service", lambda: len(pods.bound(steady)) == 4)
            assert controller.metric("embedded_rounds_total") > 0
            server = subprocess.Popen(command)
            steady.add_pod("too-large", gpus=9)
            wait_until("the service", lambda: "answers again" in "".join(controller.log))
    finally:
        server.kill()


def test_a_broken_tree_leaves_the_last_good_one_in_force():
    add_queue("top", maximum={GPU: 2})
    leaf = team("leaf", parent="top")

    def ready():
        return status("leaf").get("conditions", [{}])[0]

    with start():
        wait_until("a good tree", lambda: ready().get("status") == "True")
        api("DELETE", f"{QUEUES}/top")
        wait_until("a condition", lambda: ready()["status"] == "False")
        assert 'spec.parent: unknown queue "top"' in ready()["message"]
    leaf.add_pods("task", 3)
    lost = Namespace("lost", "no-such-queue")
    lost.add_pod("task")
    with start() as controller:
        wait_until("the old maximum", lambda: len(pods.bound(leaf)) == 2)
        wait_until("a reason", lambda: "does not exist" in message(lost, "task"))
        settle(controller)
        assert len(pods.released(leaf)) == 2
        add_queue("top")
        wait_until(
            "the mended tree", lambda: len(pods.bound(leaf)) == 3 and ready()["status"] == "True"
        )


def test_only_what_is_modelled_is_pinned_and_a_lost_pin_is_planned_again():
    placed = team("placed")
    term = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}
    placed.add_pod(
        "apart",
        gpus=0,
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    )
    placed.add_pod("bare", gpus=0, metadata={"ownerReferences": []})
    terms = [
        {
            "matchExpressions": [
                {"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}
            ]
        }
        for name in ["fake-3", "fake-4"]
    ]
    placed.add_pod(
        "either",
        gpus=0,
        affinity={
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}
            }
        },
    )
    # No scheduler serves this name, so the test can play kube-scheduler's part.
    placed.add_pod("unlucky", gpus=0, schedulerName="nobody")
    with start("--bind-timeout=1s") as controller:
        wait_until(
            "releases", lambda: len(pods.bound(placed)) == 3 and len(pods.released(placed)) == 4
        )
        pinned = {
            pod["metadata"]["name"] for pod in pods.of(placed) if "matchFields" in str(pod["spec"])
        }
        assert pinned == {"either", "unlucky"}
        refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        api("PATCH", f"{placed.path}/pods/unlucky/status", {"status": {"conditions": [refused]}})
        wait_until("an eviction", lambda: not pods.of(placed, "unlucky"))
        wait_until("its event", lambda: list(placed.events("LostItsNode")) == ["unlucky"])
        assert controller.metric("stuck_evictions_total") == 1


def test_a_daemon_sets_room_is_never_waited_for():
    system, waiter = Namespace("daemons"), team("waiter")
    template = {"metadata": {"labels": {"app": "agent"}}, "spec": cluster.pod_spec(0)}
    daemons = {
        "metadata": {"name": "agent"},
        "spec": {"selector": {"matchLabels": {"app": "agent"}}, "template": template},
    }
    api("POST", "/apis/apps/v1/namespaces/daemons/daemonsets", daemons)
    wait_until("its pods", lambda: len(pods.bound(system)) == len(NODES))
    waiter.add_pod("whole-node", gpus=0, cpu="64")
    waiter.add_pods("nearly", len(NODES), gpus=0, cpu="63")
    with start():
        wait_until("the others", lambda: len(pods.bound(waiter)) == len(NODES))
        wait_until("a reason", lambda: "even the emptied cluster" in message(waiter, "whole-node"))
    api("DELETE", "/apis/apps/v1/namespaces/daemons/daemonsets/agent")


def test_no_pod_can_fail_the_round_of_others():
    outside, odd, usual = Namespace("outside"), team("odd"), team("usual")

    def asking(limits, ports=()):
        ports = [{"containerPort": port, "hostPort": port} for port in ports]
        return [{"name": "main", "image": "none", "resources": {"limits": limits}, "ports": ports}]

    unknown = {f"example.com/r{index}": "1" for index in range(300)}
    outside.add_pod("names", containers=asking(unknown), nodeName="fake-0")
    for node in ["fake-0", "fake-1"]:
        outside.add_pod(f"huge-{node}", containers=asking({"memory": "7Ei"}), nodeName=node)
    odd.add_pod("names", containers=asking(unknown))

    # Each has another set of ports, and fits no node.
    def add(index):
        ports = [8000 + bit for bit in range(11) if index >> bit & 1]
        odd.add_pod(f"ports-{index}", containers=asking({"cpu": "65"}, ports))

    cluster.in_parallel(add, range(1100))
    usual.add_pods("usual", 4)
    with start() as controller:
        wait_until("the usual pods", lambda: len(pods.bound(usual)) == 4)
        assert controller.metric("failed_rounds_total") == 0
        api("DELETE", f"{odd.path}/pods?fieldSelector=metadata.name!=names")
        wait_until("a reason", lambda: "no node has example.com/r" in message(odd, "names"))


def test_another_api_servers_certificate_is_refused():
    with tempfile.NamedTemporaryFile() as other, tempfile.NamedTemporaryFile("w") as file:
        new = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test-cluster"
        subprocess.run(
            ["openssl", "req", *new.split(), "-keyout", os.devnull, "-out", other.name],
            capture_output=True,
            check=True,
        )
        config = json.loads(pathlib.Path(kubeconfig).read_text())
        server = config["clusters"][0]["cluster"]["server"]
        config["clusters"][0]["cluster"] = {"server": server, "certificate-authority": other.name}
        json.dump(config, file)
        file.flush()
        result = subprocess.run(
            [cluster.CONTROLLER],
            env={"KUBECONFIG": file.name},
            capture_output=True,
            text=True,
            timeout=30,
        )
    assert result.returncode == 1 and "UnknownIssuer" in result.stderr, result.stderr


with cluster.installed("controller.preemption.enabled=true") as kubeconfig:
    pods = cluster.Pods(check_every_change)
    try:
        cluster.add_nodes(NODES)
        for name, test in list(globals().items()):
            if name.startswith("test_") and any(word in name for word in sys.argv[1:] or [""]):
                began = time.monotonic()
                test()
                assert not pods.faults, pods.faults
                cluster.clear()
                wait_until(
                    "an empty cluster",
                    lambda: (
                        not any(cluster.FAKE in str(pod["spec"]) for pod in list(pods.all.values()))
                    ),
                )
                print(f"ok: {name} ({time.monotonic() - began:.0f} s)", flush=True)
    finally:
        cluster.clear()
        cluster.remove_nodes()
