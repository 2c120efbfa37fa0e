"""The controller beside kube-scheduler alone, on a real control plane. See fake_cluster.py.

    controller_bench.py FOLDER    # with the openb trace (Weng et al., USENIX ATC 2023)

500 of its GPU nodes get 5,000 of its whole-GPU pods, from four teams in turn, as fast as the API
server takes them.
"""

import contextlib
import csv
import datetime
import pathlib
import random
import sys
import time

import fake_cluster as cluster
from server import serve

WEIGHTS = {"a": 4, "b": 3, "c": 2, "d": 1}


def rows(name):
    with open(pathlib.Path(sys.argv[1]) / name) as file:
        return list(csv.DictReader(file))


draw = random.Random(1)
with_gpus = [row for row in rows("openb_node_list_all_node.csv") if row["gpu"] != "0"]
nodes = {
    row["sn"]: (f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi", int(row["gpu"]))
    for row in draw.sample(with_gpus, 500)
}
shapes = draw.choices(
    [row for row in rows("openb_pod_list_default.csv") if row["gpu_milli"] == "1000"], k=5000
)
all_gpus = sum(gpus for *_, gpus in nodes.values())


def bound_at(pod):
    times = {one["type"]: one["lastTransitionTime"] for one in pod["status"]["conditions"]}
    return datetime.datetime.fromisoformat(times["PodScheduled"]).timestamp() + 0.5


def fill(label, has_queues):
    teams = []
    for name, weight in WEIGHTS.items():
        if has_queues:
            cluster.add_queue(name, weight=weight)
        teams.append(cluster.Namespace(f"{label}-{name}", name if has_queues else None))

    def submit(index):
        shape = shapes[index]
        cpu, memory = f"{shape['cpu_milli']}m", f"{shape['memory_mib']}Mi"
        teams[index % len(teams)].add_pod(
            f"pod-{index}", int(shape["num_gpu"]), cpu=cpu, memory=memory
        )

    start = time.time()
    cluster.in_parallel(submit, range(len(shapes)))
    submitted, bindings = time.time() - start, None
    while bindings != (bindings := cluster.answered('subresource="binding"')):
        time.sleep(20)
    bound = [
        cluster.api("GET", f"{team.path}/pods?fieldSelector=spec.nodeName!=")["items"]
        for team in teams
    ]
    times = sorted(bound_at(pod) for pods in bound for pod in pods)
    # The last few trickle in, so the rate is that of the first 95%.
    most = len(times) * 95 // 100
    rate = most / (times[most - 1] - start)
    held = [sum(map(cluster.gpus_of, pods)) for pods in bound]
    print(
        f"{label}: {len(times)} pods bound, {rate:.1f} a second",
        f"(submitted in {submitted:.0f} s);",
        f"{sum(held) / all_gpus:.1%} of {all_gpus} GPUs in use;",
        "shares",
        ", ".join(f"{gpus / sum(held):.1%}" for gpus in held),
        flush=True,
    )
    return rate


with cluster.installed() as kubeconfig, serve() as server:
    try:
        cluster.add_nodes(nodes)
        rates = []
        for label, has_queues in [("controller", True), ("alone", False)]:
            running = (
                cluster.Controller(kubeconfig, f"--server={server.grpc}")
                if has_queues
                else contextlib.nullcontext()
            )
            with running:
                rates.append(fill(label, has_queues))
            cluster.clear()
        print(f"the controller reaches {rates[0] / rates[1]:.0%} of kube-scheduler's own rate")
    finally:
        cluster.remove_nodes()
