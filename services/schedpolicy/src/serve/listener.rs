//! Accepts connections, up to a number. A new one displaces the longest idle rather than being
//! turned away, so that connections that do nothing cannot lock callers out.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use schedpolicy_middleware::Peer;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

const ACCEPT_BACKOFF: Duration = Duration::from_millis(10);

/// Why the server cuts a connection off.
#[derive(Clone, Copy)]
pub enum Closing {
    Displaced,
    NoDescriptors,
    Stalled,
}

/// By `Closing`.
const REASONS: [&str; 3] = ["DISPLACED", "NO_DESCRIPTORS", "STALLED"];

/// Counts the connections that are cut off, on both ports.
pub struct Closings {
    counts: [Counter; 3],
    logged: Mutex<[u64; 3]>,
}

impl Closings {
    pub fn new(registry: &mut Registry) -> Arc<Self> {
        let family = Family::<[(&str, &str); 1], Counter>::default();
        let counts = REASONS.map(|reason| family.get_or_create_owned(&[("reason", reason)]));
        registry.register(
            "schedpolicy_connections_closed",
            "Connections that the server cut off",
            family,
        );
        Arc::new(Self { counts, logged: Mutex::default() })
    }

    fn count(&self, closing: Closing) {
        self.counts[closing as usize].inc();
    }

    /// One line for each reason since the last call, so that a flood of connections is not one of logs.
    pub fn log(&self) {
        let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
        for ((reason, total), logged) in
            REASONS.iter().zip(self.counts.iter().map(Counter::get)).zip(&mut *logged)
        {
            let count = total - std::mem::replace(logged, total);
            if count > 0 {
                warn!(reason, count, "connections were cut off");
            }
        }
    }
}

pub struct Connection {
    pub address: SocketAddr,
    /// Set once it is known who is calling.
    pub peer: OnceLock<Arc<Peer>>,
    opened: Instant,
}

type Open = HashMap<u64, (Arc<Connection>, JoinHandle<()>)>;

#[derive(Default)]
pub struct Connections(Mutex<Open>);

impl Connections {
    fn open(&self) -> MutexGuard<'_, Open> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self) -> usize {
        self.open().len()
    }

    /// Returns once its descriptor is free, with whether there was any. One with a call open goes only
    /// if all have one.
    async fn close_idlest(&self) -> bool {
        let activity = |one: &Connection| {
            one.peer.get().map_or((false, one.opened), |peer| peer.last_active())
        };
        let idlest = {
            let mut open = self.open();
            let id = open
                .iter()
                .min_by_key(|(_, (connection, _))| activity(connection))
                .map(|(&id, _)| id);
            id.and_then(|id| open.remove(&id))
        };
        let Some((_, task)) = idlest else { return false };
        task.abort();
        drop(task.await);
        true
    }
}

pub struct Listener {
    socket: TcpListener,
    most: usize,
    pub connections: Arc<Connections>,
    /// Those that make way when the process is out of descriptors: by default its own.
    pub expendable: Arc<Connections>,
    closings: Arc<Closings>,
}

impl Listener {
    pub async fn bind(
        flag: &str,
        address: SocketAddr,
        most: usize,
        closings: Arc<Closings>,
    ) -> Result<Self> {
        let socket = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address} ({flag})"))?;
        let connections = Arc::<Connections>::default();
        Ok(Self { socket, most, expendable: connections.clone(), connections, closings })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    /// Accepts until `stopping`, and returns when the last connection has ended.
    pub async fn run<F>(
        self,
        stopping: CancellationToken,
        serve: impl Fn(TcpStream, Arc<Connection>) -> F,
    ) where
        F: Future<Output = Option<Closing>> + Send + 'static,
    {
        let tasks = TaskTracker::new();
        for id in 0.. {
            let Some(accepted) = stopping.run_until_cancelled(self.socket.accept()).await else {
                break;
            };
            let (stream, address) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    self.recover_from(error).await;
                    continue;
                }
            };
            if self.connections.count() >= self.most && self.connections.close_idlest().await {
                self.closings.count(Closing::Displaced);
            }
            drop(stream.set_nodelay(true));
            let connection =
                Arc::new(Connection { address, peer: OnceLock::new(), opened: Instant::now() });
            let (serving, connections, closings) = (
                serve(stream, connection.clone()),
                self.connections.clone(),
                self.closings.clone(),
            );
            // The lock is held until it is listed, or a task that ends at once would stay on the list.
            let mut open = self.connections.open();
            let task = tasks.spawn(async move {
                serving.await.into_iter().for_each(|closing| closings.count(closing));
                connections.open().remove(&id);
            });
            open.insert(id, (connection, task));
        }
        drop(self.socket);
        tasks.close();
        tasks.wait().await;
    }

    async fn recover_from(&self, error: std::io::Error) {
        // ENFILE and EMFILE, which are the same on every Unix.
        let has_no_descriptors = matches!(error.raw_os_error(), Some(23 | 24));
        if has_no_descriptors
            && (self.expendable.close_idlest().await || self.connections.close_idlest().await)
        {
            self.closings.count(Closing::NoDescriptors);
        } else {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
        }
    }
}
