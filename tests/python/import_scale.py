"""Times `import kubernetes` on a made-up cluster of 5,000 nodes and 150,000 pods."""

import json
import os
import subprocess
import tempfile
import textwrap
import time

import yaml
from server import BINARY

NODES, PODS = 5000, 150_000
READY = [{"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}]
NODE = {
    "kind": "Node",
    "metadata": {"name": "node-NUMBER", "labels": {"kubernetes.io/hostname": "node-NUMBER"}},
    "status": {"allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110"}, "conditions": READY},
}


def pod(spec):
    container = {
        "name": "main",
        "image": "example/worker:1",
        "env": [{"name": f"SETTING_{index}", "value": "some value"} for index in range(8)],
        "resources": {"requests": {"cpu": "500m", "memory": "1536Mi"}},
    }
    labels = {"app": "worker", "pod-template-hash": "5d8f7c9b6d"}
    metadata = {"name": "pod-NUMBER", "namespace": "team-TEAM", "labels": labels}
    return {
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container], **spec},
        "status": {"conditions": READY * 4},
    }


def items(dump):
    """One pod in ten is pending."""
    node, running, pending = map(dump, [NODE, pod({"nodeName": "node-HOST"}), pod({})])
    yield from (node.replace("NUMBER", str(number)) for number in range(NODES))
    for number in range(PODS):
        text = (running if number % 10 else pending).replace("NUMBER", str(number))
        yield text.replace("TEAM", str(number % 499)).replace("HOST", str(number % NODES))


FORMATS = {
    "JSON": (
        '{"kind": "List", "items": [\n',
        lambda item: textwrap.indent(json.dumps(item, indent=4), " " * 8),
        ",\n",
        "]}",
    ),
    "YAML": (
        "kind: List\nitems:\n",
        lambda item: yaml.dump([json.loads(json.dumps(item))]),
        "",
        "",
    ),
}
for name, (head, dump, separator, tail) in FORMATS.items():
    with tempfile.NamedTemporaryFile("w") as file, tempfile.TemporaryFile() as output:
        file.writelines(
            (separator if index else head) + text for index, text in enumerate(items(dump))
        )
        print(tail, file=file, flush=True)
        start = time.perf_counter()
        process = subprocess.Popen([BINARY, "import", "kubernetes", file.name], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, size = time.perf_counter() - start, os.path.getsize(file.name)
        print(f"{name}: {size >> 20} MiB in {seconds:.1f} s, with {usage.ru_maxrss >> 10} MiB")
        output.seek(0)
        assert status == 0 and sum(b'"application":' in line for line in output) == PODS
        assert usage.ru_maxrss << 10 < 2 * size
