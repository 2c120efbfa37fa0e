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
        for (index, reason) in REASONS.into_iter().enumerate() {
            let total = self.counts[index].get();
            let count = total - logged[index];
            logged[index] = total;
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

struct Served {
    connection: Arc<Connection>,
    task: JoinHandle<()>,
}

/// By a serial number.
type Open = HashMap<u64, Served>;

pub async fn bind(flag: &str, address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}

/// Those of one port.
pub struct Connections {
    most: usize,
    open: Mutex<Open>,
    closings: Arc<Closings>,
}

impl Connections {
    pub fn new(most: usize, closings: Arc<Closings>) -> Arc<Self> {
        Arc::new(Self { most, open: Mutex::default(), closings })
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self) -> usize {
        self.open().len()
    }

    /// Returns once its descriptor is free, with whether there was any. One with a call open goes only
    /// if all have one.
    async fn close_idlest(&self, why: Closing) -> bool {
        let activity = |one: &Connection| {
            one.peer.get().map_or((false, one.opened), |peer| peer.last_active())
        };
        let idlest = {
            let mut open = self.open();
            let id = open
                .iter()
                .min_by_key(|(_, served)| activity(&served.connection))
                .map(|(&id, _)| id);
            id.and_then(|id| open.remove(&id))
        };
        let Some(Served { task, .. }) = idlest else { return false };
        task.abort();
        drop(task.await);
        self.closings.count(why);
        true
    }

    /// Accepts until `stopping`, and returns when the last connection has ended. When the process is out
    /// of descriptors, the `expendable` make way first.
    pub async fn accept<F: Future<Output = Option<Closing>> + Send + 'static>(
        self: Arc<Self>,
        socket: TcpListener,
        expendable: Arc<Self>,
        stopping: CancellationToken,
        serve: impl Fn(TcpStream, Arc<Connection>) -> F,
    ) {
        let tasks = TaskTracker::new();
        for id in 0.. {
            let (stream, address) = match stopping.run_until_cancelled(socket.accept()).await {
                None => break,
                Some(Ok(accepted)) => accepted,
                Some(Err(error)) => {
                    self.recover_from(error, &expendable).await;
                    continue;
                }
            };
            if self.count() >= self.most {
                self.close_idlest(Closing::Displaced).await;
            }
            drop(stream.set_nodelay(true));
            let connection =
                Arc::new(Connection { address, peer: OnceLock::new(), opened: Instant::now() });
            let serving = serve(stream, connection.clone());
            let this = self.clone();
            // The lock is held until it is listed, or a task that ends at once would stay on the list.
            let mut open = self.open();
            let task = tasks.spawn(async move {
                if let Some(closing) = serving.await {
                    this.closings.count(closing);
                }
                this.open().remove(&id);
            });
            open.insert(id, Served { connection, task });
        }
        drop(socket);
        tasks.close();
        tasks.wait().await;
    }

    async fn recover_from(&self, error: std::io::Error, expendable: &Self) {
        // ENFILE and EMFILE, which are the same on every Unix.
        let has_made_way = matches!(error.raw_os_error(), Some(23 | 24))
            && (expendable.close_idlest(Closing::NoDescriptors).await
                || self.close_idlest(Closing::NoDescriptors).await);
        if !has_made_way {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
        }
    }
}
