"""A scheduler's loop over a simulated cluster, in which one node fails every task.

The service remembers nothing, so the loop carries blacklists, missed offers, reservations and
counts of evictions between rounds. When an urgent job arrives, it stops those evicted for it.

    pip install -r examples/python/requirements.txt
    examples/python/generate
    PYTHONPATH=examples/python/generated python3 examples/python/scheduler.py 127.0.0.1:50051
"""

import sys
import time
from itertools import count

import grpc
from schedpolicy.v1 import policy_pb2 as api
from schedpolicy.v1.policy_pb2_grpc import PolicyServiceStub

GIB = 1 << 30
DEADLINE_SECONDS = 2.0
ATTEMPTS = 5
MAX_ROUNDS = 50
BROKEN_NODE = "node-1"
TASK_ROUNDS = 3
URGENT_ROUND = 3
container_numbers = count()


def plan(service: PolicyServiceStub, request: api.PlanRequest) -> api.PlanResponse:
    """Retries when the server says when. A negative hint, or none, means that it would not help."""
    for _ in range(ATTEMPTS - 1):
        try:
            return service.Plan(request, timeout=DEADLINE_SECONDS)
        except grpc.RpcError as error:
            trailers = {entry.key: entry.value for entry in error.trailing_metadata() or ()}
            delay_ms = int(trailers.get("grpc-retry-pushback-ms", -1))
            if delay_ms < 0:
                raise
            print(f"  the server is busy; retrying in {delay_ms} ms")
            time.sleep(delay_ms / 1000)
    return service.Plan(request, timeout=DEADLINE_SECONDS)


def first_request() -> api.PlanRequest:
    """Three nodes with room for two tasks each. The data of `scan` lies on the broken one."""
    capacity = api.Resources(memory_bytes=8 * GIB, cpu_millis=2000)
    task = api.Resources(memory_bytes=GIB, cpu_millis=1000)
    nodes = [api.Node(name=f"node-{n}", rack=f"rack-{n}", capacity=capacity) for n in (1, 2, 3)]
    applications = [api.Application(id=name) for name in ("scan", "train", "serve")]
    agent = api.Container(
        request=api.Candidate(id="agent", resources=api.Resources(memory_bytes=GIB)),
        node="node-2",
        non_preemptible=True,
        open_ended=True,  # It never ends, so no reservation may wait for its room.
    )
    near_data = api.Locality(nodes=[BROKEN_NODE])
    return api.PlanRequest(
        cluster=api.ClusterSnapshot(nodes=nodes, applications=applications, containers=[agent]),
        candidates=[
            api.Candidate(
                id="map", application="scan", resources=task, count=8, locality=near_data
            ),
            api.Candidate(id="step", application="train", resources=task, count=10),
        ],
        policy=api.Policy(node_locality_delay=2, rack_locality_delay=1),
        hold_the_line=True,
        preemption=api.Preemption(grounds=[api.GROUND_PRIORITY]),
    )


def urgent_job() -> api.Candidate:
    """It needs a whole node, and already knows of the broken one."""
    whole_node = api.Resources(memory_bytes=GIB, cpu_millis=2000)
    healthy = api.Locality(nodes=["node-2", "node-3"], strict=True, missed_offers=3)
    return api.Candidate(
        id="urgent",
        application="serve",
        resources=whole_node,
        count=1,
        priority=9,
        locality=healthy,
    )


def collect_ended(request: api.PlanRequest) -> None:
    """One round is one second. An evicted container takes a round to stop, and then asks again."""
    request.cluster.now.seconds += 1
    for container in list(request.cluster.containers):
        age = request.cluster.now.seconds - container.started_at.seconds
        if container.terminating:
            again = container.request
            again.times_evicted += 1
            request.candidates.append(again)
            print(f"  {again.id} asks again, after eviction {again.times_evicted}")
        elif age >= TASK_ROUNDS and not container.open_ended:
            print(f"  {container.request.id} finished on {container.node}")
        else:
            continue
        request.cluster.containers.remove(container)


def run_round(service: PolicyServiceStub, request: api.PlanRequest) -> None:
    """Turns the request into the next round's."""
    response = plan(service, request)
    collect_ended(request)
    applications = {application.id: application for application in request.cluster.applications}
    candidates = {candidate.id: candidate for candidate in request.candidates}

    # The answer has applied the updates: its names are the list from now on.
    for blacklist in response.blacklists:
        applications[blacklist.application].blacklist.CopyFrom(
            api.Blacklist(current=blacklist.names)
        )

    for pending in response.pending:
        if any(nodes.reason == api.REASON_WAITING_FOR_LOCALITY for nodes in pending.nodes):
            candidates[pending.candidate_id].locality.missed_offers += 1
            print(f"  {pending.candidate_id} waits: {pending.summary}")

    for grant in response.grants:
        candidate = candidates[grant.candidate_id]
        if grant.node == BROKEN_NODE:
            applications[candidate.application].blacklist.updates.add(additions=[grant.node])
            print(f"  {candidate.id} failed on {grant.node}")
        else:
            candidate.count -= 1
            container = request.cluster.containers.add(
                request=candidate, node=grant.node, started_at=request.cluster.now
            )
            container.request.id = f"{candidate.id}-{next(container_numbers)}"
            container.request.count = 1

    victims = {eviction.container_id: eviction.candidate_id for eviction in response.evictions}
    for container in request.cluster.containers:
        if container.request.id in victims:
            container.terminating = True
            print(f"  {container.request.id} is evicted for {victims[container.request.id]}")

    # Whole, with their moves and their progress.
    del request.reservations[:]
    request.reservations.extend(response.reservations)

    unfinished = [candidate for candidate in request.candidates if candidate.count > 0]
    del request.candidates[:]
    request.candidates.extend(unfinished)


def main(address: str) -> None:
    # gRPC's default of 4 MiB is too little for the answer about a large cluster.
    options = [("grpc.max_receive_message_length", 128 << 20)]
    with grpc.insecure_channel(address, options=options) as channel:
        service, request = PolicyServiceStub(channel), first_request()
        for number in range(1, MAX_ROUNDS + 1):
            print(f"round {number}")
            if number == URGENT_ROUND:
                request.candidates.append(urgent_job())
            run_round(service, request)
            tasks = [each for each in request.cluster.containers if not each.open_ended]
            if not request.candidates and not tasks:
                print(f"all tasks finished in {number} rounds")
                return
    sys.exit(f"tasks were left after {MAX_ROUNDS} rounds")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051")
