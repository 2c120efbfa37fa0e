//! The admin port shares no limit with `PolicyService`, and overload does not make a replica
//! unready: that would only move its load onto the others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::registry::Registry;
use schedpolicy_middleware::Admission;
use schedpolicy_telemetry::{Admin, Logs, Reading};

use super::listener::Connections;
use super::tls::Tls;

pub fn new(
    registry: Registry,
    admission: Arc<Admission>,
    connections: Arc<Connections>,
    tls: Option<Arc<Tls>>,
    logs: &Logs,
) -> Admin {
    let budget = admission.budget_bytes();
    let is_stale = move || tls.as_ref().is_some_and(|tls| tls.stale.load(Relaxed)).into();
    let readings: [(&str, &str, Reading); 5] = [
        logs.lost_lines(),
        (
            "schedpolicy_memory_budget_bytes",
            "Memory that admission may lend to calls",
            Box::new(move || budget),
        ),
        (
            "schedpolicy_memory_admitted_bytes",
            "Memory that is lent to calls",
            Box::new(move || admission.admitted_bytes()),
        ),
        ("schedpolicy_connections", "Open gRPC connections", Box::new(move || connections.count())),
        (
            "schedpolicy_tls_reload_failing",
            "1 while the TLS files cannot be used and older ones are served",
            Box::new(is_stale),
        ),
    ];
    Admin::new(registry, readings)
}
