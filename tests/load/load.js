// Run by tests/python/load.py. Every answer is checked, and the thresholds are on outcomes, not times.
import grpc from "k6/net/grpc";
import http from "k6/http";
import { sleep } from "k6";
import { Counter, Trend } from "k6/metrics";

const overload = __ENV.PHASE === "overload";
const duration = `${__ENV.SECONDS}s`;
const scenario = (exec, vus) => ({ executor: "constant-vus", exec, vus, duration });

export const options = {
  scenarios: {
    small: scenario("small", overload ? 2 : 8),
    probes: scenario("probes", 1),
    ...(overload ? { slow: scenario("slow", 24), large: scenario("large", 6) } : {}),
  },
  thresholds: {
    wrong: ["count==0"],
    right: ["count>0"],
    small_answered: ["count>0"],
    refused: [overload ? "count>0" : "count==0"],
    probes_failed: ["count==0"],
  },
  summaryTrendStats: ["med", "p(99)"],
};

const [right, wrong, refused, smallAnswered, probesFailed] = [
  "right", "wrong", "refused", "small_answered", "probes_failed",
].map((name) => new Counter(name));
const smallDuration = new Trend("small_duration", true);

const client = new grpc.Client();
client.load(["../../proto"], "schedpolicy/v1/policy.proto");

// Returns whether the call was answered. `summarise` boils an answer down to what `expected` is.
function call(method, request, summarise, expected) {
  if (__ITER === 0) client.connect(__ENV.GRPC, { plaintext: true });
  const response = client.invoke(`schedpolicy.v1.PolicyService/${method}`, request, { timeout: "20s" });
  const hint = [response.trailers, response.headers].flatMap((all) => all["grpc-retry-pushback-ms"] ?? []);
  if (response.status === grpc.StatusResourceExhausted && Number(hint[0]) > 0) {
    refused.add(1);
    return false;
  }
  const answer = response.status === grpc.StatusOK ? summarise(response.message) : response.error;
  const isRight = JSON.stringify(answer) === JSON.stringify(expected);
  (isRight ? right : wrong).add(1);
  if (!isRight) console.error(`${method}: ${JSON.stringify(answer)}`);
  return isRight;
}

// Memory grows with a candidate's number and cpu, which dominates, falls: the orderings are opposite.
function opposed(count, limit) {
  const numbers = Array.from({ length: count }, (_, number) => number);
  const resources = (number) => ({ memoryBytes: 1 + number, cpuMillis: count - number });
  const request = {
    cluster: { totals: { capacity: { memoryBytes: 1e12, cpuMillis: count } } },
    candidates: numbers.map((number) => ({ id: `c${number}`, resources: resources(number) })),
    limit,
  };
  const ids = numbers.map((number) => `c${number}`);
  return { request, expected: [ids.slice(0, limit), ids.reverse().slice(0, limit)] };
}

const orderings = (answer) => [answer.defaultOrdering.candidateIds, answer.dominantOrdering.candidateIds];
const twenty = opposed(20, 20);
let many;

const drfPaper = {
  cluster: { totals: { capacity: { memoryBytes: 18, cpuMillis: 9 } }, applications: [{ id: "A" }, { id: "B" }] },
  candidates: [
    { id: "A", application: "A", resources: { memoryBytes: 4, cpuMillis: 1 }, count: 20 },
    { id: "B", application: "B", resources: { memoryBytes: 1, cpuMillis: 3 }, count: 20 },
  ],
};
const columns = { capacity: { memoryBytes: 100, cpuMillis: 10 }, memoryBytes: [50, 10], cpuMillis: [1, 6] };

export function small() {
  const start = Date.now();
  const answered = [
    () => call("Evaluate", twenty.request, orderings, twenty.expected),
    () => call("Rank", columns, (answer) => [answer.defaultOrder, answer.dominantOrder], [[1, 0], [0, 1]]),
    () => call("Plan", drfPaper, (answer) => answer.grants.map((grant) => grant.candidateId).join(""), "ABABA"),
  ][__ITER % 3]();
  smallAnswered.add(answered ? 1 : 0);
  smallDuration.add(Date.now() - start);
}

// Cheap to ask and to answer, but a core and 60 MB for a while: a gang that fails at its last container.
export function slow() {
  const request = {
    cluster: { nodes: [{ name: "n", capacity: { cpuMillis: 349999 } }] },
    candidates: [{ id: "c", gang: "g", count: 350000, resources: { cpuMillis: 1 } }],
  };
  call("Plan", request, (answer) => [answer.grants, answer.pending[0].reason], [[], "REASON_GANG_INCOMPLETE"]);
}

export function large() {
  many ??= opposed(30000, 10);
  call("Evaluate", many.request, orderings, many.expected);
}

export function probes() {
  for (const path of ["livez", "readyz"]) {
    probesFailed.add(http.get(`http://${__ENV.ADMIN}/${path}`, { timeout: "5s" }).status === 200 ? 0 : 1);
  }
  sleep(0.2);
}

export function handleSummary({ metrics }) {
  const count = (name) => metrics[name]?.values.count ?? 0;
  const times = metrics[overload ? "small_duration" : "grpc_req_duration"].values;
  return {
    stdout:
      `${__ENV.PHASE}: ${count("right")} right (${metrics.right?.values.rate.toFixed(0)}/s), ${count("refused")} refused, ` +
      `${count("wrong")} wrong, ${count("probes_failed")} probes failed; ` +
      `small calls p50 ${times.med.toFixed(1)} ms, p99 ${times["p(99)"].toFixed(1)} ms\n`,
  };
}
