//! The command line.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{ArgAction, Parser};
use schedpolicy_api as api;
use schedpolicy_client::Backend;

/// Queues, gangs and preemption on stock Kubernetes. It uses the pod's service account, or $KUBECONFIG.
#[derive(Parser)]
#[command(version)]
pub struct Flags {
    /// The address for /metrics, /livez and /readyz, in plain HTTP
    #[arg(
        long,
        env = "SCHEDPOLICY_ADMIN_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:9464"
    )]
    pub admin_listen: SocketAddr,
    /// What to log, such as debug or warn,schedpolicy=info
    #[arg(
        long,
        env = "SCHEDPOLICY_LOG",
        value_name = "FILTER",
        default_value = "info,kube_client=off"
    )]
    pub log: String,
    /// The Lease of the leader, in the controller's own namespace
    #[arg(
        long,
        env = "SCHEDPOLICY_LEASE",
        value_name = "NAME",
        default_value = "schedpolicy-controller"
    )]
    pub lease: String,
    /// How long after a leader's last sign of life another takes over
    #[arg(long, env = "SCHEDPOLICY_LEASE_SECONDS", value_name = "N", default_value = "15", value_parser = clap::value_parser!(u16).range(1..))]
    pub lease_seconds: u16,
    /// Tie each released pod to the node that Plan chose
    #[arg(long, env = "SCHEDPOLICY_PIN", value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    pub pin: bool,
    /// How long a released pod may find no node before it gives up its planned one
    #[arg(long, env = "SCHEDPOLICY_BIND_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration)]
    pub bind_timeout: Duration,
    /// Released pods that kube-scheduler has not yet tried; beyond this, its own queue would set the order
    #[arg(long, env = "SCHEDPOLICY_MAX_UNBOUND", value_name = "N", default_value = "300")]
    pub max_unbound: NonZeroUsize,
    /// Spread pods over the nodes instead of packing them
    #[arg(long, env = "SCHEDPOLICY_SPREAD")]
    pub spread: bool,
    /// Preempt on these grounds, with commas between them
    #[arg(
        long,
        env = "SCHEDPOLICY_GROUNDS",
        value_name = "LIST",
        value_delimiter = ',',
        ignore_case = true
    )]
    grounds: Vec<Ground>,
    /// Evict no pod that has run for less than this
    #[arg(long, env = "SCHEDPOLICY_MIN_RUNTIME", value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
    pub min_runtime: Duration,
    /// Lift every gate of ours, list the workloads whose templates carry one, and exit
    #[arg(long)]
    pub lift_gates: bool,
    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Ground {
    Guarantee = api::Ground::Guarantee as isize,
    Priority = api::Ground::Priority as isize,
    Share = api::Ground::Share as isize,
    Move = api::Ground::Move as isize,
}

impl Flags {
    pub fn preemption(&self) -> Option<api::Preemption> {
        let seconds = self.min_runtime.as_secs().min(i32::MAX as u64) as i64;
        (!self.grounds.is_empty()).then(|| api::Preemption {
            grounds: self.grounds.iter().map(|&ground| ground as i32).collect(),
            min_runtime: Some(api::Duration { seconds, nanos: 0 }),
        })
    }
}
