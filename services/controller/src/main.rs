//! Lifts the scheduling gates of pods, in the order and onto the nodes that `Plan` decides.

mod api_server;
mod bounds;
mod controller;
mod events;
mod evictions;
mod flags;
mod lease;
mod metrics;
mod pods;
mod queues;
mod service;
mod snapshot;
mod uninstall;
mod watch;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use schedpolicy_telemetry::{Admin, Logs, Traces};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

use api_server::connect;
use controller::{Controller, ROUND_SPAN};
use flags::Flags;
use lease::Election;
use metrics::Metrics;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NAME: &str = "schedpolicy-controller";
const PROBE_PATIENCE: Duration = Duration::from_secs(10);
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);

fn main() -> ExitCode {
    match start(Flags::parse()) {
        Ok(code) => code,
        Err(problem) => {
            eprintln!("error: {problem:#}");
            ExitCode::FAILURE
        }
    }
}

fn start(flags: Flags) -> Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    if flags.lift_gates {
        return runtime
            .block_on(async { uninstall::lift_gates(connect().await?).await })
            .map(|()| ExitCode::SUCCESS);
    }
    let logs = Logs::new(&flags.log)?;
    let traces = {
        let _exporter_needs_a_runtime = runtime.enter();
        logs.during_setup(|| Traces::from_environment(NAME))
    };
    logs.install(&traces, ROUND_SPAN)?;
    let outcome = runtime.block_on(run(flags, &logs));
    if let Err(problem) = &outcome {
        error!(error = format!("{problem:#}"), "stopped");
    }
    traces.flush(FLUSH_PATIENCE);
    runtime.shutdown_background();
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run(flags: Flags, logs: &Logs) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client = connect().await?;
    let (metrics, registry) = Metrics::new();
    let listener = TcpListener::bind(flags.admin_listen).await.context("--admin-listen")?;
    let election = Election::new(&client, &flags);
    let controller = Controller::new(client, flags, metrics.clone())?;
    info!(admin = %listener.local_addr()?, "waiting to lead");
    tokio::spawn(serve_probes(listener, Arc::new(Admin::new(registry, [logs.lost_lines()]))));

    let lead = async {
        let lease = election.win().await;
        info!("leading");
        metrics.is_leader.set(1);
        // Watches start only now, so that they show all that the last leader did.
        let (mut rounds, keeper) = (tokio::spawn(controller.run()), election.keep(lease));
        let _stop_with_the_lease = AbortOnDrop(rounds.abort_handle());
        tokio::select! {
            lost = keeper => lost,
            ended = &mut rounds => ended?,
        }
    };
    tokio::select! {
        outcome = lead => return outcome,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    election.resign().await;
    Ok(())
}

struct AbortOnDrop(tokio::task::AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn serve_probes(listener: TcpListener, admin: Arc<Admin>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(admin.clone().serve(stream, PROBE_PATIENCE))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
