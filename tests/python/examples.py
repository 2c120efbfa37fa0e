"""Runs the client examples, and the README's grpcurl call, against a server."""

import json
import subprocess
import sys

from server import ROOT, serve


def run(*command, **options):
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True, **options)


# The low rate limit makes the loop retry.
with serve("--rate-limit", "3") as server:
    log = run(sys.executable, "examples/python/scheduler.py", server.grpc).stdout
for expected in ["retrying in", "map waits", "map failed on node-1", "all tasks finished"]:
    assert expected in log, f"no {expected!r} in\n{log}"
assert log.count(" finished on ") == 19, log
assert log.count(" is evicted for urgent") == 2, "a promise was not carried over"
assert log.count(" asks again, after eviction 1") == 2, log
assert "failed" not in log.split("round 2")[1], "the blacklist was not carried over"

fallback = ["cargo", "run", "--quiet", "--example", "fallback", "--"]
with serve() as server:
    served = run(*fallback, f"http://{server.grpc}")
    method = "schedpolicy.v1.PolicyService/Evaluate"
    request = (ROOT / "examples/request.json").read_text()
    answer = json.loads(
        run("grpcurl", "-plaintext", "-d", "@", server.grpc, method, input=request).stdout
    )
embedded = run(*fallback, f"http://{server.grpc}")
assert "by the service" in served.stderr and "by the embedded engine" in embedded.stderr
assert served.stdout == embedded.stdout and served.stdout.count("start") == 5
assert answer["dominantOrdering"]["candidateIds"] == ["memory-heavy", "cpu-heavy"]
print("the examples work")
