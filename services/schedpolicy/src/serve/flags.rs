//! The server's settings. `docs/configuration.md` is generated from them.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use humantime::parse_duration;
use schedpolicy_engine::Limits;
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate};

/// Below this the program itself leaves no room for calls.
const LEAST_MEMORY: ByteSize = ByteSize::mib(128);

#[derive(clap::Args)]
pub struct Flags {
    /// The address for gRPC
    #[arg(
        long,
        env = "SCHEDPOLICY_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:50051"
    )]
    pub listen: SocketAddr,
    /// The address for /metrics, /livez and /readyz, in plain HTTP
    #[arg(
        long,
        env = "SCHEDPOLICY_ADMIN_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:9464"
    )]
    pub admin_listen: SocketAddr,
    /// Calls per second for each caller, with a burst of one second's worth; 0 is no limit
    #[arg(long, env = "SCHEDPOLICY_RATE_LIMIT", value_name = "N", default_value_t = 10_000)]
    pub rate_limit: u32,
    /// What to log, such as debug or warn,schedpolicy=info
    #[arg(long, env = "SCHEDPOLICY_LOG", value_name = "FILTER", default_value = "info")]
    pub log: String,

    /// Serve TLS with this certificate chain, reloaded when the file changes
    #[arg(
        long,
        env = "SCHEDPOLICY_TLS_CERT",
        value_name = "PEM",
        requires = "tls_key",
        help_heading = "TLS"
    )]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(
        long,
        env = "SCHEDPOLICY_TLS_KEY",
        value_name = "PEM",
        requires = "tls_cert",
        help_heading = "TLS"
    )]
    pub tls_key: Option<PathBuf>,
    /// Require client certificates signed by this CA
    #[arg(
        long,
        env = "SCHEDPOLICY_TLS_CLIENT_CA",
        value_name = "PEM",
        requires = "tls_cert",
        help_heading = "TLS"
    )]
    pub tls_client_ca: Option<PathBuf>,

    /// The memory that the process may use, such as 2Gi; by default its cgroup's limit, else the machine's memory
    #[arg(long, env = "SCHEDPOLICY_MEMORY_LIMIT", value_name = "BYTES", value_parser = parse_memory, help_heading = "Server limits")]
    pub memory_limit: Option<usize>,
    /// The cores to share among callers; by default those available
    #[arg(long, env = "SCHEDPOLICY_CORES", value_name = "N", help_heading = "Server limits")]
    pub cores: Option<NonZeroUsize>,
    /// How long a call may wait for a core
    #[arg(long, env = "SCHEDPOLICY_ADMISSION_WAIT", value_name = "DURATION", default_value = "500ms", value_parser = parse_duration, help_heading = "Server limits")]
    pub admission_wait: Duration,
    /// The deadline of a call that sets none, or a later one
    #[arg(long, env = "SCHEDPOLICY_CALL_TIMEOUT", value_name = "DURATION", default_value = "30s", value_parser = parse_duration, help_heading = "Server limits")]
    pub call_timeout: Duration,
    /// How long a handshake may take, and how long a request or an answer may make no progress
    #[arg(long, env = "SCHEDPOLICY_TRANSFER_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = parse_duration, help_heading = "Server limits")]
    pub transfer_timeout: Duration,
    /// Open connections, and at most one for each 2 MiB of memory and what descriptors allow; a new one displaces the longest idle
    #[arg(
        long,
        env = "SCHEDPOLICY_MAX_CONNECTIONS",
        value_name = "N",
        default_value = "1024",
        help_heading = "Server limits"
    )]
    pub max_connections: NonZeroUsize,
    /// After this long a connection is asked to reconnect, which also spreads callers over new replicas
    #[arg(long, env = "SCHEDPOLICY_MAX_CONNECTION_AGE", value_name = "DURATION", default_value = "5m", value_parser = parse_duration, help_heading = "Server limits")]
    pub max_connection_age: Duration,
    /// After SIGTERM, how long to keep serving while not ready
    #[arg(long, env = "SCHEDPOLICY_DRAIN", value_name = "DURATION", default_value = "3s", value_parser = parse_duration, help_heading = "Server limits")]
    pub drain: Duration,
    /// After that, how long calls in flight may take to finish
    #[arg(long, env = "SCHEDPOLICY_SHUTDOWN_TIMEOUT", value_name = "DURATION", default_value = "15s", value_parser = parse_duration, help_heading = "Server limits")]
    pub shutdown_timeout: Duration,

    #[command(flatten)]
    pub limits: Limits,
}

fn parse_memory(text: &str) -> Result<usize, String> {
    match text.parse::<ByteSize>()? {
        size if size < LEAST_MEMORY => Err(format!("the server needs at least {LEAST_MEMORY}")),
        size => Ok(size.as_u64() as usize),
    }
}

impl Flags {
    pub fn memory_limit(&self) -> Result<usize> {
        if let Some(limit) = self.memory_limit {
            return Ok(limit);
        }
        let mut system = sysinfo::System::new()
            .context("cannot tell how much memory there is: set --memory-limit")?;
        system.refresh_memory();
        let own = sysinfo::get_current_pid()?;
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[own]),
            false,
            ProcessRefreshKind::nothing(),
        );
        let cgroup =
            system.process(own).and_then(Process::cgroup_limits).or_else(|| system.cgroup_limits());
        Ok(cgroup.map_or(system.total_memory(), |cgroup| cgroup.total_memory) as usize)
    }

    pub fn cores(&self) -> usize {
        self.cores.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }
}
