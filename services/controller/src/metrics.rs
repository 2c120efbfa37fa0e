//! The controller's metrics. Every series exists from the start.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

#[derive(Clone)]
pub struct Metrics {
    pub is_leader: Gauge,
    pub waiting_pods: Gauge,
    pub round_seconds: Histogram,
    pub embedded_rounds: Counter,
    pub failed_rounds: Counter,
    pub releases: Counter,
    pub preemptions: Counter,
    pub stuck_evictions: Counter,
    pub failed_writes: Counter,
}

impl Metrics {
    pub fn new() -> (Self, Registry) {
        let mut registry = Registry::with_prefix("schedpolicy_controller");
        let mut counter = |name: &str, help: &str| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        let metrics = Self {
            is_leader: Gauge::default(),
            waiting_pods: Gauge::default(),
            round_seconds: Histogram::new(exponential_buckets(0.001, 2.5, 12)),
            embedded_rounds: counter("embedded_rounds", "Rounds decided by the embedded engine"),
            failed_rounds: counter("failed_rounds", "Rounds that got no answer"),
            releases: counter("releases", "Pods whose gate was lifted"),
            preemptions: counter("preemptions", "Pods evicted to make room"),
            stuck_evictions: counter(
                "stuck_evictions",
                "Pods evicted because a pinned node had no room",
            ),
            failed_writes: counter(
                "failed_writes",
                "Writes that the API server refused or did not answer",
            ),
        };
        registry.register("leader", "1 while this replica leads", metrics.is_leader.clone());
        registry.register("waiting_pods", "Pods behind our gate", metrics.waiting_pods.clone());
        registry.register(
            "round_duration_seconds",
            "Rounds with waiting pods, writes included",
            metrics.round_seconds.clone(),
        );
        (metrics, registry)
    }
}
