"""Fake nodes on the real control plane of $KUBECONFIG, and the controller as a process beside it.

The controller runs as the chart's service account, under the chart's admission policies. No kubelet
runs the pods, so they stay bound until they are deleted. Use a test cluster.
"""

import collections
import concurrent.futures
import contextlib
import http.client
import json
import os
import re
import subprocess
import tempfile
import threading
import time
import urllib.request

from server import ROOT

CONTROLLER = os.environ.get(
    "SCHEDPOLICY_CONTROLLER", ROOT / "target/release/schedpolicy-controller"
)
GATE = "schedpolicy.io/queue"
PLANNED = "schedpolicy.io/planned-node"
GPU = "nvidia.com/gpu"
FAKE = "schedpolicy-fake"
QUEUES = "/apis/schedpolicy.io/v1alpha1/queues"
connections = threading.local()
proxy_address = None


def run(*command, given=None):
    return subprocess.check_output(command, input=given, text=True)


def api(method, path, body=None):
    if not hasattr(connections, "own"):
        connections.own = http.client.HTTPConnection(proxy_address)
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    connections.own.request(method, path, body and json.dumps(body), {"Content-Type": kind})
    response = connections.own.getresponse()
    text = response.read().decode()
    assert response.status < 300, f"{method} {path}: {text}"
    return text if path == "/metrics" else json.loads(text)


def in_parallel(work, items):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


def wait_until(what, condition, seconds=60):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, f"waited in vain for {what}"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def installed(*values):
    """The chart with no replicas. Yields a kubeconfig of its service account."""
    global proxy_address
    proxy = subprocess.Popen(["kubectl", "proxy", "--port=0"], stdout=subprocess.PIPE, text=True)
    proxy_address = proxy.stdout.readline().split()[-1]
    values = ["controller.enabled=true", "replicaCount=0", "controller.replicaCount=0", *values]
    run("helm", "install", "fake", ROOT / "helm/schedpolicy", "--set", ",".join(values))
    try:
        config = json.loads(run("kubectl", "config", "view", "--raw", "--minify", "-o", "json"))
        token = run("kubectl", "create", "token", "fake-schedpolicy-controller").strip()
        config["users"][0]["user"] = {"token": token}
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(config, file)
            file.flush()
            yield file.name
    finally:
        run("helm", "uninstall", "fake", "--no-hooks")
        proxy.terminate()


class Controller:
    def __init__(self, kubeconfig, *flags, **variables):
        own = ["--admin-listen=127.0.0.1:0", "--lease=fake-schedpolicy-controller"]
        self.process = subprocess.Popen(
            [CONTROLLER, *own, *flags],
            env={**os.environ, "KUBECONFIG": kubeconfig, **variables},
            stderr=subprocess.PIPE,
            text=True,
        )
        self.admin = json.loads(self.process.stderr.readline())["admin"]
        self.log = []
        threading.Thread(target=self.log.extend, args=[self.process.stderr], daemon=True).start()

    def get(self, path):
        return urllib.request.urlopen(f"http://{self.admin}{path}").read().decode()

    def metric(self, name):
        return float(
            re.search(rf"^schedpolicy_controller_{name} (\S+)", self.get("/metrics"), re.M)[1]
        )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        was_running = self.process.poll() is None
        self.process.terminate()
        status = self.process.wait()
        if failure:
            print(*self.log[-20:], sep="")
        assert failure or status == 0 or not was_running, f"the controller exited with {status}"


def add_nodes(sizes):
    """By name: cpu, memory and GPUs."""

    def add(name):
        cpu, memory, gpus = sizes[name]
        amounts = {"cpu": str(cpu), "memory": memory, GPU: str(gpus), "pods": "110"}
        ready = [{"type": "Ready", "status": "True"}]
        node = {
            "metadata": {"name": name, "labels": {FAKE: "yes", "kubernetes.io/hostname": name}},
            "spec": {"taints": [{"key": FAKE, "effect": "NoSchedule"}]},
            "status": {"capacity": amounts, "allocatable": amounts, "conditions": ready},
        }
        api("POST", "/api/v1/nodes", node)

    in_parallel(add, sizes)
    listed = f"/api/v1/nodes?labelSelector={FAKE}"
    wait_until("ready nodes", lambda: "not-ready" not in str(api("GET", listed)), 180)


def add_queue(name, **spec):
    metadata = {"name": name, "labels": {FAKE: "yes"}}
    api(
        "POST",
        QUEUES,
        {
            "apiVersion": "schedpolicy.io/v1alpha1",
            "kind": "Queue",
            "metadata": metadata,
            "spec": spec,
        },
    )


def status(queue):
    return api("GET", f"{QUEUES}/{queue}").get("status", {})


class Namespace:
    def __init__(self, name, queue=None):
        self.name, self.path = name, f"/api/v1/namespaces/{name}"
        security = {
            f"pod-security.kubernetes.io/{mode}": "privileged" for mode in ["enforce", "warn"]
        }
        labels = {FAKE: "yes", **security, **({GATE: queue} if queue else {})}
        api("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        wait_until("a service account", lambda: api("GET", f"{self.path}/serviceaccounts")["items"])
        # Only pods with an owner are pinned, and this one makes no pods of its own.
        owner = api("POST", f"{self.path}/configmaps", {"metadata": {"name": "owner"}})["metadata"]
        self.owner = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "name": "owner",
            "uid": owner["uid"],
            "controller": True,
        }

    def add_pod(self, name, gpus=1, metadata=(), **spec):
        metadata = {"name": name, "ownerReferences": [self.owner], **dict(metadata)}
        return api(
            "POST", f"{self.path}/pods", {"metadata": metadata, "spec": pod_spec(gpus, **spec)}
        )

    def add_pods(self, prefix, count, gpus=1, metadata=(), **spec):
        in_parallel(
            lambda index: self.add_pod(f"{prefix}-{index}", gpus, metadata, **spec), range(count)
        )

    def add_job(self, name, count, gpus, metadata=()):
        template = {"metadata": dict(metadata), "spec": pod_spec(gpus, restartPolicy="Never")}
        job = {"metadata": {"name": name}, "spec": {"parallelism": count, "template": template}}
        api("POST", f"/apis/batch/v1/namespaces/{self.name}/jobs", job)

    def events(self, reason="WaitingInQueue"):
        events = api("GET", f"{self.path}/events?fieldSelector=reason={reason}")["items"]
        return {event["involvedObject"]["name"]: event for event in events}


def pod_spec(gpus, cpu="1", memory="1Gi", **rest):
    resources = {"requests": {"cpu": cpu, "memory": memory}, "limits": {GPU: str(gpus)}}
    return {
        "containers": [{"name": "main", "image": "none", "resources": resources}],
        "nodeSelector": {FAKE: "yes"},
        "tolerations": [{"key": FAKE, "operator": "Exists"}],
        "terminationGracePeriodSeconds": 0,
        **rest,
    }


def gpus_of(pod):
    return int(pod["spec"]["containers"][0]["resources"].get("limits", {}).get(GPU, 0))


def planned_node(pod):
    return pod["metadata"].get("annotations", {}).get(PLANNED)


class Pods:
    """Follows every change to a pod. `check` is called after each, and must not raise."""

    def __init__(self, check):
        self.all, self.faults, self.check = {}, [], check
        version = api("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
        threading.Thread(target=self.follow, args=[version], daemon=True).start()

    @staticmethod
    def changes(version):
        """The API server ends a watch that falls behind, so each goes on where the last stopped."""
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                watch = f"http://{proxy_address}/api/v1/pods?watch=1&resourceVersion={version}"
                for event in map(json.loads, urllib.request.urlopen(watch)):
                    version = event["object"]["metadata"]["resourceVersion"]
                    yield event

    def follow(self, version):
        for event in self.changes(version):
            pod = event["object"]
            uid = pod["metadata"]["uid"]
            before = self.all.get(uid)
            if event["type"] == "DELETED" or pod["status"].get("phase") in ["Succeeded", "Failed"]:
                self.all.pop(uid, None)
                continue
            self.all[uid] = pod
            if fault := self.check(self, before, pod):
                self.faults.append(fault)

    def of(self, namespace, prefix=""):
        return [
            pod
            for pod in list(self.all.values())
            if pod["metadata"]["namespace"] == namespace.name
            and pod["metadata"]["name"].startswith(prefix)
        ]

    def bound(self, namespace, prefix=""):
        return [pod for pod in self.of(namespace, prefix) if "nodeName" in pod["spec"]]

    def released(self, namespace, prefix=""):
        return [pod for pod in self.of(namespace, prefix) if "schedulingGates" not in pod["spec"]]

    def planned_gpus(self):
        by_node = collections.Counter()
        for pod in list(self.all.values()):
            by_node[pod["spec"].get("nodeName") or planned_node(pod)] += gpus_of(pod)
        by_node.pop(None, None)
        return by_node


def clear():
    """Namespaces take a while to go, so each test has names of its own."""
    for namespace in api("GET", f"/api/v1/namespaces?labelSelector={FAKE}")["items"]:
        name = namespace["metadata"]["name"]
        if namespace["status"]["phase"] == "Active":
            api("DELETE", f"/apis/batch/v1/namespaces/{name}/jobs?propagationPolicy=Background")
            api("DELETE", f"/api/v1/namespaces/{name}/pods?gracePeriodSeconds=0")
            api("DELETE", f"/api/v1/namespaces/{name}")
    api("DELETE", f"{QUEUES}?labelSelector={FAKE}")


def remove_nodes():
    api("DELETE", f"/api/v1/nodes?labelSelector={FAKE}")


def answered(labels):
    """How many requests with such labels the API server has answered."""
    metrics = api("GET", "/metrics")
    return sum(map(int, re.findall(rf"^apiserver_request_total.*{labels}.* (\d+)$", metrics, re.M)))


def writes():
    """Of the kinds that we write."""
    return answered(r'resource="(?:queues|events|pods)".*verb="(?:PATCH|APPLY|POST)"')
