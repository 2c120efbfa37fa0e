"""Starts a server in a memory cgroup below this one's, and checks the limit that it finds."""

import json
import os
import pathlib
import subprocess
import sys

from server import BINARY

LIMIT = 300 << 20

groups = dict(line.split(":", 2)[1:] for line in open("/proc/self/cgroup").read().splitlines())
if "memory" in groups:
    own, setting = f"/sys/fs/cgroup/memory{groups['memory']}", "memory.limit_in_bytes"
else:
    own, setting = f"/sys/fs/cgroup{groups['']}", "memory.max"
group = pathlib.Path(own, f"schedpolicy-test-{os.getpid()}")
try:
    try:
        group.mkdir()
        (group / setting).write_text(str(LIMIT))
    except OSError as error:
        print(f"SKIPPED: cannot make a memory cgroup here: {error}")
        sys.exit()
    enter = ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "sh"]
    serve = [BINARY, "serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    with subprocess.Popen([*enter, *serve], stderr=subprocess.PIPE) as server:
        serving = server.stderr.readline()
        server.kill()
    assert json.loads(serving)["memory_limit"] == LIMIT, serving
    print("the server finds its own cgroup's limit")
finally:
    if group.exists():
        group.rmdir()
