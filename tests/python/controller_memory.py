"""The controller's peak memory with 5,000 nodes and 150,000 pods. See fake_cluster.py.

    controller_memory.py [FLAG...]    # of the controller

A real API server would take too long to fill. So a relay in front of it lists copies of one real
node and one real running pod, and passes all else on.
"""

import http.server
import json
import shutil
import sys
import tempfile
import threading
import time
import urllib.parse
import urllib.request

import fake_cluster as cluster
from server import peak_mib, serve

NODES, PODS, WAITING = 5000, 150_000, 1000


def copy(kind, index):
    text = originals[kind if kind == "nodes" else index < WAITING]
    return text.replace("the-node", f"node-{index % NODES}").replace("the-pod", f"pod-{index}")


class Relay(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urllib.parse.urlparse(self.path)
        query, kind = dict(urllib.parse.parse_qsl(url.query)), url.path.removeprefix("/api/v1/")
        if kind not in ["nodes", "pods"]:
            return self.pass_on()
        self.send_response(200)
        self.end_headers()
        if "watch" in query:
            return time.sleep(280)
        first, count = int(query.get("continue", 0)), NODES if kind == "nodes" else PODS
        end = min(first + int(query["limit"]), count)
        metadata = json.dumps({"resourceVersion": "1", "continue": str(end) if end < count else ""})
        items = ",".join(copy(kind, index) for index in range(first, end))
        self.wfile.write(f'{{"metadata": {metadata}, "items": [{items}]}}'.encode())

    def pass_on(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        headers = {"Content-Type": self.headers.get("Content-Type", "application/json")}
        request = urllib.request.Request(
            f"http://{cluster.proxy_address}{self.path}", body, headers, method=self.command
        )
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        self.send_response(response.status)
        self.end_headers()
        shutil.copyfileobj(response, self.wfile)

    do_POST = do_PUT = do_PATCH = pass_on

    def log_message(self, *_):
        pass


with cluster.installed(), serve() as server, tempfile.NamedTemporaryFile("w") as kubeconfig:
    try:
        cluster.add_queue("large")
        namespace = cluster.Namespace("large", "large")
        cluster.add_nodes({"the-node": (64, "512Gi", 8)})
        labels = {f"example.com/label-{index}": f"value-{index}" for index in range(28)}
        node = cluster.api("PATCH", "/api/v1/nodes/the-node", {"metadata": {"labels": labels}})
        labels = dict(list(labels.items())[:6])
        waiting = namespace.add_pod("the-pod", gpus=0, cpu="2", metadata={"labels": labels})
        running = json.loads(json.dumps(waiting))
        del running["spec"]["schedulingGates"]
        running["spec"]["nodeName"], running["status"] = "the-node", {"phase": "Running"}
        waiting["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "32"
        originals = {
            "nodes": json.dumps(node),
            True: json.dumps(waiting),
            False: json.dumps(running),
        }

        relay = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay)
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        address = {"server": f"http://127.0.0.1:{relay.server_port}"}
        config = {
            "clusters": [{"name": "c", "cluster": address}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        json.dump(config, kubeconfig)
        kubeconfig.flush()
        with cluster.Controller(
            kubeconfig.name, f"--server={server.grpc}", *sys.argv[1:]
        ) as controller:
            rounds = "round_duration_seconds_count"
            cluster.wait_until("rounds", lambda: controller.metric(rounds) >= 3, 250)
            assert controller.metric("waiting_pods") == WAITING
            assert controller.metric("failed_rounds_total") == 0
            seconds = controller.metric("round_duration_seconds_sum") / controller.metric(rounds)
            print(f"peak memory {peak_mib(controller.process)} MiB; a round takes {seconds:.2f} s")
    finally:
        cluster.clear()
        cluster.remove_nodes()
