"""The controller beside kube-scheduler alone, on a real control plane. See fake_cluster.py.

    controller_bench.py FOLDER    # with the openb trace (Weng et al., USENIX ATC 2023)

500 of its GPU nodes get 5,000 of its whole-GPU pods, from four teams in turn, as fast as the API
server takes them.
"""

import contextlib
import csv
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


def fill(label, pods, has_queues):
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

    pods.bound_at.clear()
    start = time.monotonic()
    cluster.in_parallel(submit, range(len(shapes)))
    submitted = time.monotonic() - start
    while time.monotonic() - max(pods.bound_at.values()) < 15:
        time.sleep(1)
    # The last few trickle in, so the rate is that of the first 95%.
    times = sorted(pods.bound_at.values())[: len(pods.bound_at) * 95 // 100]
    rate = len(times) / (times[-1] - start)
    held = [sum(map(cluster.gpus_of, pods.bound(team))) for team in teams]
    print(
        f"{label}: {len(pods.bound_at)} pods bound, {rate:.1f} a second",
        f"(submitted in {submitted:.0f} s);",
        f"{sum(held) / all_gpus:.1%} of {all_gpus} GPUs in use;",
        "shares",
        ", ".join(f"{gpus / sum(held):.1%}" for gpus in held),
        flush=True,
    )
    return rate


with cluster.installed() as kubeconfig, serve() as server:
    pods = cluster.Pods()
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
                rates.append(fill(label, pods, has_queues))
            cluster.clear()
        print(f"the controller reaches {rates[0] / rates[1]:.0%} of kube-scheduler's own rate")
    finally:
        cluster.remove_nodes()
