//! The other end of a connection: who it is, and whether it is doing anything.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::CallError;

const RECENT_CALLS: u64 = 16;

/// Whom limits and fair shares apply to. It never comes from anything that the caller can set per call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    /// From a verified client certificate.
    Identity(Arc<str>),
    Address(IpAddr),
}

pub struct Peer {
    pub caller: Caller,
    /// The cores that its calls hold.
    pub(crate) cores: AtomicUsize,
    has_stalled: AtomicBool,
    activity: Mutex<Activity>,
}

struct Activity {
    last: Instant,
    next_call: u64,
    /// The last call that began while another was open.
    last_overlap: Option<u64>,
    /// The open calls. Those that have an answer say when a piece of it was last taken.
    calls: BTreeMap<u64, Option<Instant>>,
}

impl Peer {
    pub fn new(caller: Caller) -> Arc<Self> {
        Arc::new(Self {
            caller,
            cores: 0.into(),
            has_stalled: false.into(),
            activity: Mutex::new(Activity {
                last: Instant::now(),
                next_call: 0,
                last_overlap: None,
                calls: BTreeMap::new(),
            }),
        })
    }

    pub fn of(extensions: &http::Extensions) -> Result<&Arc<Self>, CallError> {
        extensions.get().ok_or(CallError::Internal)
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a call is open, and when one last began or ended.
    pub fn last_active(&self) -> (bool, Instant) {
        let activity = self.activity();
        (!activity.calls.is_empty(), activity.last)
    }

    /// Whether any of its last few calls began while another was open.
    pub fn calls_concurrently(&self) -> bool {
        let activity = self.activity();
        activity.last_overlap.is_some_and(|id| activity.next_call - id <= RECENT_CALLS)
    }

    pub fn is_idle_for(&self, duration: Duration) -> bool {
        let (busy, last) = self.last_active();
        !busy && last.elapsed() >= duration
    }

    /// Whether an answer has made no progress for so long. If so, the connection is to be closed.
    pub fn check_for_stall(&self, duration: Duration) -> bool {
        let is_stalled =
            self.activity().calls.values().flatten().any(|last| last.elapsed() >= duration);
        self.has_stalled.fetch_or(is_stalled, Relaxed) || is_stalled
    }

    pub(crate) fn has_stalled(&self) -> bool {
        self.has_stalled.load(Relaxed)
    }

    /// Returns its id.
    pub(crate) fn open_call(&self) -> u64 {
        let mut activity = self.activity();
        let id = activity.next_call;
        activity.next_call += 1;
        activity.last = Instant::now();
        if !activity.calls.is_empty() {
            activity.last_overlap = Some(id);
        }
        activity.calls.insert(id, None);
        id
    }

    pub(crate) fn note_progress(&self, call: u64) {
        self.activity().calls.insert(call, Some(Instant::now()));
    }

    pub(crate) fn close_call(&self, call: u64) {
        let mut activity = self.activity();
        activity.calls.remove(&call);
        activity.last = Instant::now();
    }
}
