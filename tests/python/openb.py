"""A real cluster, through grpcio: Alibaba's openb trace (Weng et al., USENIX ATC 2023).

    openb.py FOLDER    # with openb_node_list_all_node.csv and openb_pod_list_default.csv

Hadoop judges the orderings, and the plan's invariants are checked here. The trace names no tenants,
so the applications, racks and blacklists are made up.
"""

import collections
import csv
import math
import pathlib
import statistics
import subprocess
import sys
import time

import grpc
from schedpolicy.v1 import policy_pb2 as api
from schedpolicy.v1.policy_pb2_grpc import PolicyServiceStub
from server import ROOT, serve

APPLICATIONS = 50


def read(file, name, gpus):
    """By name: memory in bytes, cpu and GPUs in thousandths."""
    with open(pathlib.Path(sys.argv[1]) / file) as rows:
        return {
            row[name]: (int(row["memory_mib"]) << 20, int(row["cpu_milli"]), gpus(row))
            for row in csv.DictReader(rows)
        }


nodes = read("openb_node_list_all_node.csv", "sn", lambda row: int(row["gpu"]) * 1000)
pods = read(
    "openb_pod_list_default.csv", "name", lambda row: int(row["num_gpu"]) * int(row["gpu_milli"])
)
capacity = [sum(column) for column in zip(*nodes.values(), strict=True)]
rack = {name: f"rack-{index // 40}" for index, name in enumerate(nodes)}
owner = {name: f"app-{index % APPLICATIONS}" for index, name in enumerate(pods)}
closed = {
    f"app-{index}": {f"rack-{index % 38}", list(nodes)[index * 30]} for index in range(APPLICATIONS)
}


def resources(shape):
    return api.Resources(memory_bytes=shape[0], cpu_millis=shape[1], extended={"gpu": shape[2]})


def request(kind, with_applications):
    message = kind()
    for name, shape in nodes.items():
        message.cluster.nodes.add(name=name, rack=rack[name], capacity=resources(shape))
    for name, shape in pods.items():
        message.candidates.add(
            id=name, resources=resources(shape), application=owner[name] * with_applications
        )
    for name, names in closed.items() if with_applications else ():
        message.cluster.applications.add(id=name).blacklist.updates.add(additions=names)
    return message


def timed(title, method, message):
    times = []
    for _ in range(30):
        start = time.perf_counter()
        response = method(message, timeout=10)
        times.append((time.perf_counter() - start) * 1000)
    print(f"{title}: median {statistics.median(times):.1f} ms")
    return response


def fits(shape, free):
    return all(asked <= left for asked, left in zip(shape, free, strict=True))


def take(free, node, pod):
    free[node] = tuple(left - asked for left, asked in zip(free[node], pods[pod], strict=True))


def check_orderings(service):
    message = request(api.EvaluateRequest, True)
    for index, candidate in enumerate(message.candidates):
        candidate.node = message.cluster.nodes[index % len(nodes)].name
    response = timed("Evaluate with applications and blacklists", service.Evaluate, message)
    eligible = {
        c.id
        for c in message.candidates
        if fits(pods[c.id], nodes[c.node]) and not closed[c.application] & {c.node, rack[c.node]}
    }
    assert sorted(response.dominant_ordering.candidate_ids) == sorted(eligible)
    assert {
        blacklist.application: set(blacklist.names) for blacklist in response.blacklists
    } == closed

    response = timed(
        "Evaluate of the bare pods", service.Evaluate, request(api.EvaluateRequest, False)
    )
    row = {name: index for index, name in enumerate(pods)}
    commands = [["rows", *capacity, *(amount for shape in pods.values() for amount in shape)]]
    for calculator, ordering in enumerate([response.default_ordering, response.dominant_ordering]):
        assert sorted(ordering.candidate_ids) == sorted(pods)
        rows = [row[name] for name in ordering.candidate_ids]
        commands += [["swaps", calculator, *rows], ["swaps", calculator, *reversed(rows)]]
    script = "".join(" ".join(map(str, command)) + "\n" for command in commands)
    swaps = subprocess.check_output(
        [ROOT / "tests/hadoop/run", "Peer"], input=script, text=True
    ).split()[1:]
    print(
        f"neighbours that Hadoop would swap: {swaps[::2]}; in the reversed orderings: {swaps[1::2]}"
    )
    assert swaps[::2] == ["0", "0"] and "0" not in swaps[1::2]


def check_plan(service, title, message):
    """Replays the grants: each fits, and goes to the poorest application that can be served."""
    response = timed(title, service.Plan, message)
    free, waiting = dict(nodes), collections.defaultdict(dict)
    for candidate in message.candidates:
        waiting[candidate.application][candidate.id] = None
    held = dict.fromkeys(waiting, (0, 0, 0))

    def is_open(application, node):
        return not closed.get(application, set()) & {node, rack[node]}

    def can_be_served(application):
        shapes = {pods[pod] for pod in waiting[application]}
        rooms = {left for node, left in free.items() if is_open(application, node)}
        return any(fits(shape, room) for shape in shapes for room in rooms)

    def shares(application):
        whole = capacity[0] * capacity[1] * capacity[2]
        return sorted(
            (amount * whole // of for amount, of in zip(held[application], capacity, strict=True)),
            reverse=True,
        ), application

    for grant in response.grants:
        pod, node = grant.candidate_id, grant.node
        application = owner[pod] if message.cluster.applications else ""
        while (poorest := min(held, key=shares)) != application:
            assert not can_be_served(poorest), f"{poorest} was passed over"
            del held[poorest]
        assert fits(pods[pod], free[node]) and is_open(application, node)
        if nodes[node][2] and not pods[pod][2]:
            plain = (name for name in nodes if not nodes[name][2] and is_open(application, name))
            assert not any(fits(pods[pod], free[name]) for name in plain), f"{pod} is on a GPU node"
        del waiting[application][pod]
        take(free, node, pod)
        held[application] = tuple(map(sum, zip(held[application], pods[pod], strict=True)))
    assert not any(map(can_be_served, waiting))
    assert [pending.candidate_id for pending in response.pending] == sorted(
        pod for pods in waiting.values() for pod in pods
    )


def check_devices(service, message):
    """Replays the grants on each GPU: a part of one, or whole unused ones."""
    message.policy.device_resource = "gpu"
    for node in message.cluster.nodes:
        node.device_count = nodes[node.name][2] // 1000
    response = timed("Plan with devices, in the trace's order", service.Plan, message)
    free, used = dict(nodes), collections.Counter()
    for grant in response.grants:
        pod, node = grant.candidate_id, grant.node
        assert fits(pods[pod], free[node])
        assert len(grant.devices) == math.ceil(pods[pod][2] / 1000)
        take(free, node, pod)
        for device in grant.devices:
            used[node, device] += min(pods[pod][2], 1000)
            assert device < nodes[node][2] // 1000 and used[node, device] <= 1000
    allocated = 1 - sum(left[2] for left in free.values()) / capacity[2]
    print(f"  {len(response.grants)} of {len(pods)} pods placed, {allocated:.1%} of the GPUs")


with serve() as server, grpc.insecure_channel(server.grpc) as channel:
    service = PolicyServiceStub(channel)
    check_orderings(service)
    in_arrival_order = request(api.PlanRequest, False)
    for index, candidate in enumerate(in_arrival_order.candidates):
        candidate.submitted_at.seconds = index
    for title, message in [
        ("Plan of the bare pods, in the trace's order", in_arrival_order),
        ("Plan of the bare pods, smallest first", request(api.PlanRequest, False)),
        ("Plan with applications and blacklists", request(api.PlanRequest, True)),
    ]:
        check_plan(service, title, message)
    check_devices(service, in_arrival_order)
