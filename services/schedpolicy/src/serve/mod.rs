//! `serve`: wiring, start and shutdown.

mod batched;
mod flags;
mod grpc;
mod listener;
mod policy;
mod tls;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::registry::Registry;
use schedpolicy_middleware::{Admission, AdmissionSettings, CALL_SPAN, RateLimit};
use schedpolicy_telemetry::{Admin, Logs, Reading, Traces};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use flags::Flags;

use listener::{Closing, Closings, Connections, bind};
use tls::Tls;

/// Covers a connection's flow-control window, its buffers and its streams.
const MEMORY_PER_CONNECTION: usize = 2 << 20;
const ADMIN_CONNECTIONS: usize = 128;
/// For the standard streams, the runtime, the listeners, TLS files and the trace exporter.
const OTHER_DESCRIPTORS: usize = 24;
const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(1);
/// For calls in flight, and again for traces, after Ctrl-C.
const INTERRUPTED_PATIENCE: Duration = Duration::from_millis(500);
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);

pub fn run(flags: Flags) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(flags.cores())
        .enable_all()
        .build()?;
    let logs = Logs::new(&flags.log)?;
    let traces = {
        let _exporter_needs_a_runtime = runtime.enter();
        logs.during_setup(|| Traces::from_environment("schedpolicy"))
    };
    logs.install(&traces, CALL_SPAN)?;
    let flush_patience = runtime.block_on(serve(&flags, &logs, traces.propagate))?;
    traces.flush(flush_patience);
    runtime.shutdown_background();
    Ok(())
}

/// Returns how long traces may take to flush.
async fn serve(flags: &Flags, logs: &Logs, propagate: bool) -> Result<Duration> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let memory_limit = flags.memory_limit()?;
    let cores = flags.cores();
    let tls = Tls::load(flags)?.map(Arc::new);
    let admission = Admission::new(AdmissionSettings {
        memory_limit,
        cores,
        wait: flags.admission_wait,
        max_request_bytes: flags.limits.max_request_bytes,
        release_memory: || mimalloc::collect(true),
    })?;
    let rate_limit = Arc::new(RateLimit::new(flags.rate_limit));
    let mut registry = Registry::default();
    let policy =
        policy::stack(flags, &mut registry, admission.clone(), rate_limit.clone(), propagate);

    // The gRPC port can never use up the descriptors that probes need.
    let descriptors =
        (rlimit::increase_nofile_limit(u64::MAX)? as usize).saturating_sub(OTHER_DESCRIPTORS);
    let admin_connections = (descriptors / 8).clamp(1, ADMIN_CONNECTIONS);
    let max_connections = (flags.max_connections.get().min(memory_limit / MEMORY_PER_CONNECTION))
        .min(descriptors.saturating_sub(admin_connections).max(1));
    let closings = Closings::new(&mut registry);
    let grpc_socket = bind("--listen", flags.listen).await?;
    let admin_socket = bind("--admin-listen", flags.admin_listen).await?;
    let grpc_address = grpc_socket.local_addr()?;
    let admin_address = admin_socket.local_addr()?;
    let callers = Connections::new(max_connections, closings.clone());
    let probes = Connections::new(admin_connections, closings.clone());
    let admin = Arc::new(admin(registry, admission, callers.clone(), tls.clone(), logs));
    let stopping = CancellationToken::new();
    let (server, health) = grpc::Server::new(flags, policy, tls.clone(), stopping.clone()).await?;

    let serve = move |stream, connection| server.clone().serve(stream, connection);
    let serving =
        tokio::spawn(callers.clone().accept(grpc_socket, callers.clone(), stopping.clone(), serve));
    let answering = admin.clone();
    let patience = flags.transfer_timeout;
    tokio::spawn(probes.accept(
        admin_socket,
        callers,
        CancellationToken::new(),
        move |stream, _| {
            let served = answering.clone().serve(stream, patience);
            async { (!served.await).then_some(Closing::Stalled) }
        },
    ));
    info!(grpc = %grpc_address, admin = %admin_address, tls = tls.is_some(), memory_limit, cores, max_connections, "serving");
    tokio::spawn(async move {
        loop {
            sleep(HOUSEKEEPING_PERIOD).await;
            rate_limit.sweep();
            closings.log();
            if let Some(tls) = tls.clone() {
                drop(tokio::task::spawn_blocking(move || tls.reload()).await);
            }
        }
    });

    let drain = async {
        terminate.recv().await;
        info!("draining");
        admin.ready.store(false, Relaxed);
        grpc::set_health(&health, false).await;
        // Endpoints and load balancers take a moment to learn that this replica is not ready.
        sleep(flags.drain).await;
        stopping.cancel();
        sleep(flags.shutdown_timeout).await;
        warn!("calls were still in flight after --shutdown-timeout");
    };
    tokio::pin!(serving);
    let flush_patience = tokio::select! {
        () = drain => FLUSH_PATIENCE,
        _ = &mut serving => FLUSH_PATIENCE,
        _ = interrupt.recv() => {
            stopping.cancel();
            drop(timeout(INTERRUPTED_PATIENCE, serving).await);
            INTERRUPTED_PATIENCE
        }
    };
    info!("stopped");
    Ok(flush_patience)
}

/// The admin port shares no limit with `PolicyService`, and overload does not make a replica unready:
/// that would only move its load onto the others.
fn admin(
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
