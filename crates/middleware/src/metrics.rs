//! The metrics of calls. Every series exists from the start, and no label comes from a caller.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use tonic::Code;

use crate::CallError;

const STATUSES: [(Code, &str); 7] = [
    (Code::Ok, "OK"),
    (Code::InvalidArgument, "INVALID_ARGUMENT"),
    (Code::ResourceExhausted, "RESOURCE_EXHAUSTED"),
    (Code::DeadlineExceeded, "DEADLINE_EXCEEDED"),
    (Code::Cancelled, "CANCELLED"),
    (Code::Unimplemented, "UNIMPLEMENTED"),
    (Code::Internal, "INTERNAL"),
];
const DURATION_BUCKETS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

/// OpenTelemetry's conventions count these, and not a caller's mistakes, as a server's errors.
pub fn is_servers_error(code: Code) -> bool {
    matches!(code, Code::Internal | Code::DeadlineExceeded | Code::Unimplemented)
}

type Labels = Vec<(&'static str, &'static str)>;

pub struct Metrics {
    methods: Vec<MethodMetrics>,
    refusals: Family<Labels, Counter>,
}

struct MethodMetrics {
    /// `package.Service/Method`.
    name: &'static str,
    /// In the order of `STATUSES`.
    outcomes: [(Counter, Histogram); STATUSES.len()],
    request_sizes: Histogram,
}

impl Metrics {
    /// `paths` are the gRPC paths of the methods.
    pub fn new(registry: &mut Registry, paths: &[&'static str]) -> Self {
        let calls = Family::<Labels, Counter>::default();
        let durations =
            Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(DURATION_BUCKETS));
        let sizes = Family::<Labels, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(256.0, 4.0, 10))
        });
        let refusals = Family::<Labels, Counter>::default();
        for reason in CallError::REFUSALS {
            drop(refusals.get_or_create(&vec![("reason", reason)]));
        }
        let method = |path: &&'static str| {
            let name = path.trim_start_matches('/');
            let outcomes = STATUSES.map(|(code, status)| {
                let mut labels = vec![("rpc_method", name), ("rpc_response_status_code", status)];
                let calls = calls.get_or_create_owned(&labels);
                labels.push(("rpc_system_name", "grpc"));
                labels.extend(is_servers_error(code).then_some(("error_type", status)));
                (calls, durations.get_or_create_owned(&labels))
            });
            MethodMetrics {
                name,
                outcomes,
                request_sizes: sizes.get_or_create_owned(&vec![("rpc_method", name)]),
            }
        };
        let methods = paths.iter().map(method).collect();
        registry.register("schedpolicy_calls", "Calls finished", calls);
        registry.register_with_unit(
            "rpc_server_call_duration",
            "Time from a call's headers to its answer",
            Unit::Seconds,
            durations,
        );
        registry.register_with_unit(
            "schedpolicy_request_size",
            "Size of the requests as they arrived",
            Unit::Bytes,
            sizes,
        );
        registry.register("schedpolicy_refusals", "Calls turned away", refusals.clone());
        Self { methods, refusals }
    }

    /// The method's number and its full name.
    pub(crate) fn method(&self, path: &str) -> Option<(usize, &'static str)> {
        self.methods
            .iter()
            .map(|method| method.name)
            .enumerate()
            .find(|&(_, name)| Some(name) == path.strip_prefix('/'))
    }

    pub(crate) fn observe_request(&self, path: &str, bytes: usize) {
        if let Some((method, _)) = self.method(path) {
            self.methods[method].request_sizes.observe(bytes as f64);
        }
    }

    /// Returns the status's name.
    pub(crate) fn observe_call(
        &self,
        method: usize,
        code: Code,
        refusal: Option<&'static str>,
        duration: Duration,
    ) -> &'static str {
        let status =
            STATUSES.iter().position(|&(other, _)| other == code).unwrap_or(STATUSES.len() - 1);
        let (calls, durations) = &self.methods[method].outcomes[status];
        calls.inc();
        durations.observe(duration.as_secs_f64());
        if let Some(reason) = refusal {
            self.refusals.get_or_create(&vec![("reason", reason)]).inc();
        }
        STATUSES[status].1
    }
}
