"""Finds the largest Plan, shaped like a real Kubernetes cluster's, that a memory limit admits.

sizing.py MEMORY_MIB NODES
"""

import sys

import grpc
from schedpolicy.v1 import policy_pb2 as api
from server import peak_mib, serve

MEMORY_MIB, NODES = map(int, sys.argv[1:])
STEP = 1000


def resources(gib, millis, pods):
    extended = {"pods": pods, "ephemeral-storage": gib << 30}
    return api.Resources(memory_bytes=gib << 30, cpu_millis=millis, extended=extended)


def node(number):
    labels = {f"topology.example.com/label-{key}": f"value-{number % 7}" for key in range(29)}
    name = f"ip-10-{number}.eu-west-1.compute.internal"
    labels["kubernetes.io/hostname"] = name
    return api.Node(name=name, capacity=resources(256, 64000, 110), labels=labels)


def pod(number):
    """With the two tolerations that Kubernetes adds and one more, and two selectors."""
    keys = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "dedicated"]
    return api.Candidate(
        id=f"namespace-{number % 200}/workload-7d9f8c6b5-{number:06}",
        application=f"namespace-{number % 200}",
        resources=resources(1 + number % 4, 250, 1),
        tolerations=[api.Toleration(key=key, effect="NoExecute") for key in keys],
        node_requirements=[
            api.LabelRequirement(
                key=f"topology.example.com/label-{key}", values=[f"value-{number % 7}"]
            )
            for key in range(2)
        ],
    )


applications = [api.Application(id=f"namespace-{number}") for number in range(200)]
cluster = api.ClusterSnapshot(nodes=map(node, range(NODES)), applications=applications)
# Encoded messages can be joined, which is much faster than building each request.
head = api.PlanRequest(cluster=cluster).SerializeToString()
pieces = [
    api.PlanRequest(candidates=map(pod, range(first, first + STEP))).SerializeToString()
    for first in range(0, min(MEMORY_MIB * 300, 300_000), STEP)
]

with serve("--memory-limit", f"{MEMORY_MIB}Mi") as server:
    channel = grpc.insecure_channel(server.grpc, [("grpc.max_receive_message_length", -1)])
    plan = channel.unary_unary("/schedpolicy.v1.PolicyService/Plan")
    fits, refused, refusal = 0, len(pieces) + 1, "nothing that was tried"
    while refused - fits > 1:
        middle = (fits + refused) // 2
        try:
            plan(head + b"".join(pieces[:middle]), timeout=60)
            fits = middle
        except grpc.RpcError as error:
            # Memory that the last call has not yet given back is no limit.
            if "retry" not in error.details():
                refused, refusal = middle, error.details()
    print(f"{NODES} nodes and {fits * STEP} pods, peak {peak_mib(server)} MiB; then: {refusal}")
