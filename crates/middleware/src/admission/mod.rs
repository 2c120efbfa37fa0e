//! Admission by memory and by cores.
//!
//! Calls come in three classes. Each has cores of its own, and the larger ones must leave part of
//! the memory to the smaller, so that no class waits behind another.

mod budget;
mod compression;
mod ticket;
mod upload;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use rayon_core::{ThreadPoolBuildError, ThreadPoolBuilder};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, Span, info_span};

pub(crate) use budget::Lease;
use budget::{Budget, Trim};
use ticket::Cores;
pub use ticket::Ticket;
pub use upload::{Upload, UploadLayer};

use crate::{CallError, Shortage};

/// The program, its threads' stacks, and the allocator's rounding up to huge pages.
const BASELINE_BYTES: usize = 64 << 20;
/// Of the rest. What remains is for connections' buffers, and memory that the allocator has not yet
/// returned.
const BUDGET_PERCENT: usize = 80;
/// Of the budget.
const UPLOADS_PERCENT: usize = 20;
/// Of the budget. Smaller calls leave their memory with the allocator, which spares the next one page faults.
const TRIM_PERCENT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Cheaper to answer where it is than to hand to another thread.
    Tiny,
    Ordinary,
    Huge,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Tiny, Self::Ordinary, Self::Huge];

    pub fn max_bytes(self) -> usize {
        [16 << 10, 4 << 20, usize::MAX][self as usize]
    }

    fn of(bytes: usize) -> Self {
        Self::ALL.into_iter().find(|class| bytes <= class.max_bytes()).unwrap_or(Self::Huge)
    }

    /// How much of a budget may be lent in all when a call of this class asks for more.
    fn ceiling_percent(self) -> usize {
        [100, 96, 88][self as usize]
    }
}

#[derive(Clone, Copy)]
pub struct AdmissionSettings {
    /// What the process may use in all.
    pub memory_limit: usize,
    pub cores: usize,
    /// How long a call may wait for a core and for memory.
    pub wait: Duration,
    /// How long a request may take to arrive.
    pub transfer_timeout: Duration,
    pub max_request_bytes: usize,
    /// Makes the allocator give its free memory back to the system.
    pub release_memory: fn(),
}

pub struct Admission {
    settings: AdmissionSettings,
    /// Decoded requests, the work on them, and answers that are not yet written.
    work: Arc<Budget>,
    /// Requests that are arriving or waiting. It is apart, or they could leave no room to work in.
    uploads: Arc<Budget>,
    /// Uploads that take long count here too, so that they cannot hold all of `uploads`.
    slow_uploads: Arc<Budget>,
    ordinary_cores: Cores,
    huge_cores: Cores,
}

impl Admission {
    pub fn new(settings: AdmissionSettings) -> Result<Arc<Self>, ThreadPoolBuildError> {
        let helpers = Arc::new(ThreadPoolBuilder::new().num_threads(settings.cores).build()?);
        let cores =
            || Cores { free: Arc::new(Semaphore::new(settings.cores)), helpers: helpers.clone() };
        let budget = settings.memory_limit.saturating_sub(BASELINE_BYTES) / 100 * BUDGET_PERCENT;
        // More than one largest request for each core, and two to follow, could only wait.
        let enough = settings
            .max_request_bytes
            .max(Class::Ordinary.max_bytes())
            .saturating_mul(settings.cores + 2);
        let uploads = enough.min(budget / 100 * UPLOADS_PERCENT);
        let trim =
            Trim { from_bytes: budget / 100 * TRIM_PERCENT, release: settings.release_memory };
        Ok(Arc::new(Self {
            settings,
            work: Budget::new(budget - uploads, trim),
            uploads: Budget::new(uploads, trim),
            slow_uploads: Budget::new(uploads / 2, trim),
            ordinary_cores: cores(),
            huge_cores: cores(),
        }))
    }

    pub fn budget_bytes(&self) -> usize {
        self.work.bytes + self.uploads.bytes
    }

    pub fn admitted_bytes(&self) -> usize {
        self.work.lent() + self.uploads.lent()
    }

    /// Runs `work` once a core of its class is free. The core and the ticket's memory are held until
    /// the work has really ended, even if the caller has gone. The second value that `work` returns
    /// is dropped after the first has been handed over.
    pub async fn run<T: Send + 'static, Garbage>(
        &self,
        class: Class,
        work: impl FnOnce(&Ticket) -> Result<(T, Garbage), CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        let give_up = Instant::now() + self.settings.wait;
        let cores = match class {
            Class::Tiny => None,
            Class::Ordinary => Some(self.ordinary_cores.clone()),
            Class::Huge => Some(self.huge_cores.clone()),
        };
        let ticket =
            Ticket::new(class, self.work.lease(class.ceiling_percent()), cores.clone(), give_up);
        let guarded = |ticket: &Ticket| {
            catch_unwind(AssertUnwindSafe(|| work(ticket))).unwrap_or(Err(CallError::Internal))
        };
        let Some(cores) = cores else { return guarded(&ticket).map(|(outcome, _)| outcome) };
        let core =
            timeout_at(give_up, cores.free.acquire_owned()).instrument(info_span!("wait")).await;
        let core = core.ok().and_then(Result::ok).ok_or(CallError::Overloaded(Shortage::Cores))?;

        let _cancel_when_dropped = ticket.canceller();
        let (sender, receiver) = oneshot::channel();
        let span = Span::current();
        tokio::task::spawn_blocking(move || {
            let (outcome, garbage) = match span.in_scope(|| guarded(&ticket)) {
                Ok((outcome, garbage)) => (Ok(outcome), Some(garbage)),
                Err(error) => (Err(error), None),
            };
            drop((span, sender.send(outcome), garbage, ticket, core));
        });
        receiver.await.unwrap_or(Err(CallError::Internal))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const MIB: usize = 1 << 20;

    pub fn admission() -> Arc<Admission> {
        Admission::new(AdmissionSettings {
            memory_limit: BASELINE_BYTES + 200 * MIB,
            cores: 1,
            wait: Duration::from_millis(20),
            transfer_timeout: Duration::from_secs(10),
            max_request_bytes: 8 * MIB,
            release_memory: || {},
        })
        .unwrap()
    }

    async fn run(admission: &Admission, class: Class, bytes: usize) -> Result<(), CallError> {
        admission.run(class, move |ticket| ticket.reserve_waiting(bytes).map(|()| ((), ()))).await
    }

    #[tokio::test]
    async fn a_huge_call_holds_its_core_and_memory_until_it_ends_and_holds_up_no_smaller_class() {
        let admission = admission();
        let ((started, has_started), (finish, may_finish), (ended, has_ended)) =
            (oneshot::channel(), mpsc::channel(), oneshot::channel());
        let huge = admission.run(Class::Huge, move |ticket| {
            ticket.reserve_waiting(119 * MIB)?;
            started.send(()).unwrap();
            may_finish.recv().unwrap();
            Ok(((), ended.send(ticket.is_cancelled())))
        });
        tokio::select! {
            _ = huge => unreachable!(),
            _ = has_started => {}
        }

        assert_eq!(
            run(&admission, Class::Huge, 0).await,
            Err(CallError::Overloaded(Shortage::Cores))
        );
        assert_eq!(
            run(&admission, Class::Ordinary, 15 * MIB).await,
            Err(CallError::Overloaded(Shortage::Memory))
        );
        assert_eq!(run(&admission, Class::Tiny, 15 * MIB).await, Ok(()));
        assert_eq!(run(&admission, Class::Ordinary, 5 * MIB).await, Ok(()));
        finish.send(()).unwrap();
        assert!(has_ended.await.unwrap(), "its caller had gone");
        drop(admission.huge_cores.free.acquire().await);
        drop(admission.ordinary_cores.free.acquire().await);
        assert_eq!(admission.admitted_bytes(), 0);
    }

    #[tokio::test]
    async fn what_could_never_fit_is_over_a_limit() {
        let outcome = run(&admission(), Class::Huge, 130 * MIB).await;
        assert!(matches!(outcome, Err(CallError::OverLimit { limit: "memory_limit", .. })));
    }

    #[tokio::test]
    async fn a_panic_fails_only_its_call() {
        for class in Class::ALL {
            let outcome: Result<(), _> =
                admission().run(class, |_| -> Result<((), ()), _> { panic!("bug") }).await;
            assert_eq!(outcome, Err(CallError::Internal));
        }
    }
}
