//! Admission: a call waits once, for a core, and then takes the memory that it needs or is refused.

mod budget;
mod cores;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use rayon_core::ThreadPoolBuildError;
use tokio::sync::oneshot;
use tracing::{Instrument, Span, info_span};

use budget::Budget;
pub use budget::Lease;
use cores::{Core, Cores};

use crate::{CallError, Caller, Peer};

/// The program, its threads' stacks, and the allocator's rounding up to huge pages.
const BASELINE_BYTES: usize = 64 << 20;
/// Of the rest. What remains is for connections' buffers, tonic's copy of a request, and memory that
/// the allocator has not yet returned.
const BUDGET_PERCENT: usize = 80;
/// Of the budget.
const UPLOADS_PERCENT: usize = 20;
const LEAST_UPLOAD_BYTES: usize = 16 << 20;
/// Of the budget. Smaller calls leave their memory with the allocator, which spares the next one page faults.
const RELEASE_PERCENT: usize = 2;

#[derive(Clone, Copy)]
pub struct AdmissionSettings {
    /// What the process may use in all.
    pub memory_limit: usize,
    pub cores: usize,
    /// How long a call may wait for a core.
    pub wait: Duration,
    pub max_request_bytes: usize,
    /// Makes the allocator give its free memory back to the system.
    pub release_memory: fn(),
}

pub struct Admission {
    pub(crate) settings: AdmissionSettings,
    /// Decoded requests, the work on them, and answers that are not yet written.
    work: Arc<Budget>,
    /// Requests that are arriving or waiting. It is apart, or they could leave no room to work in.
    pub(crate) uploads: Arc<Budget>,
    cores: Arc<Cores>,
}

impl Admission {
    pub fn new(settings: AdmissionSettings) -> Result<Arc<Self>, ThreadPoolBuildError> {
        let budget = settings.memory_limit.saturating_sub(BASELINE_BYTES) / 100 * BUDGET_PERCENT;
        // More than one largest request for each core, and two to follow, could only wait.
        let enough = settings.max_request_bytes.saturating_mul(settings.cores + 2);
        let uploads = enough.max(LEAST_UPLOAD_BYTES).min(budget / 100 * UPLOADS_PERCENT);
        let of =
            |bytes| Budget::new(bytes, budget / 100 * RELEASE_PERCENT, settings.release_memory);
        Ok(Arc::new(Self {
            settings,
            work: of(budget - uploads),
            uploads: of(uploads),
            cores: Cores::new(settings.cores)?,
        }))
    }

    pub fn budget_bytes(&self) -> usize {
        self.work.bytes + self.uploads.bytes
    }

    pub fn admitted_bytes(&self) -> usize {
        self.work.lent_bytes() + self.uploads.lent_bytes()
    }

    /// For work that is certain to take less time than handing it to another thread.
    pub fn run_here<T>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Ticket) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        Ticket { memory: self.work.empty_lease(caller), core: None, caller: None }.run(work)
    }

    /// Runs `work` on a thread of its own when the caller's turn comes. The core and the memory are held
    /// until the work has really ended, even if the caller has gone. The second value that `work`
    /// returns is dropped after the first has been handed over.
    pub async fn run<T: Send + 'static, Garbage>(
        &self,
        peer: &Arc<Peer>,
        work: impl FnOnce(&Ticket) -> Result<(T, Garbage), CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        let turn = tokio::time::timeout(self.settings.wait, self.cores.take(peer));
        let core = turn.instrument(info_span!("wait")).await.ok().flatten();
        let core = core.ok_or(CallError::NoCores)?;
        let ((sender, outcome), (caller, _is_waiting)) = (oneshot::channel(), oneshot::channel());
        let (memory, span) = (self.work.empty_lease(&peer.caller), Span::current());
        let ticket = Ticket { memory, core: Some(core), caller: Some(caller) };
        tokio::task::spawn_blocking(move || {
            let (outcome, garbage) = match span.in_scope(|| ticket.run(work)) {
                Ok((outcome, garbage)) => (Ok(outcome), Some(garbage)),
                Err(error) => (Err(error), None),
            };
            drop((span, sender.send(outcome), garbage, ticket));
        });
        outcome.await.unwrap_or(Err(CallError::Internal))
    }
}

/// What an admitted call holds while it works.
pub struct Ticket {
    pub memory: Lease,
    /// Neither is set for work that runs on the runtime's own thread.
    core: Option<Core>,
    /// Closed once nobody waits for the outcome.
    caller: Option<oneshot::Sender<()>>,
}

impl Ticket {
    fn run<T>(&self, work: impl FnOnce(&Self) -> Result<T, CallError>) -> Result<T, CallError> {
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or(Err(CallError::Internal))
    }

    /// The deadline has passed, or the caller has hung up.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.caller.as_ref().is_some_and(oneshot::Sender::is_closed)
    }

    /// Runs both at once if a second core is free, and else one after the other.
    pub fn run_both(&self, here: &mut dyn FnMut(), anywhere: &mut (dyn FnMut() + Send)) {
        if let Some(second) = self.core.as_ref().and_then(Core::another) {
            second.helpers().in_place_scope(|scope| {
                scope.spawn(|_| anywhere());
                here();
            });
        } else {
            here();
            anywhere();
        }
    }
}

#[cfg(test)]
pub mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::tests::peer;

    const MIB: usize = 1 << 20;

    /// It has 136 MiB for work, and 24 for uploads.
    pub fn admission() -> Arc<Admission> {
        Admission::new(AdmissionSettings {
            memory_limit: BASELINE_BYTES + 200 * MIB,
            cores: 1,
            wait: Duration::from_millis(20),
            max_request_bytes: 8 * MIB,
            release_memory: || {},
        })
        .unwrap()
    }

    async fn run(admission: &Admission, peer: &Arc<Peer>, bytes: usize) -> Result<(), CallError> {
        admission.run(peer, move |ticket| Ok((ticket.memory.grow(bytes)?, ()))).await
    }

    #[tokio::test]
    async fn a_call_holds_its_core_and_memory_until_it_ends_and_leaves_some_for_smaller_ones() {
        let (admission, busy) = (admission(), peer(1));
        let ((started, has_started), (finish, may_finish), (ended, has_ended)) =
            (oneshot::channel(), mpsc::channel(), oneshot::channel());
        let huge = admission.run(&busy, move |ticket| {
            ticket.memory.grow(120 * MIB)?;
            started.send(()).unwrap();
            may_finish.recv().unwrap();
            Ok(((), ended.send(ticket.is_cancelled())))
        });
        tokio::select! {
            _ = huge => unreachable!(),
            _ = has_started => {}
        }

        assert_eq!(run(&admission, &busy, 0).await, Err(CallError::NoCores));
        let reserve = |host, bytes| {
            admission.run_here(&peer(host).caller, |ticket| ticket.memory.grow(bytes))
        };
        assert_eq!(reserve(1, 5 * MIB), Ok(()));
        assert_eq!(reserve(1, 10 * MIB), Err(CallError::NoMemory));
        assert_eq!(reserve(2, 10 * MIB), Ok(()));
        finish.send(()).unwrap();
        assert!(has_ended.await.unwrap(), "its caller had gone");
        drop(admission.cores.take(&busy).await);
        assert_eq!(admission.admitted_bytes(), 0);
    }

    #[tokio::test]
    async fn what_could_never_fit_is_over_a_limit() {
        let outcome = run(&admission(), &peer(1), 121 * MIB).await;
        assert!(matches!(outcome, Err(CallError::TooLarge { .. })));
    }

    #[tokio::test]
    async fn a_panic_fails_only_its_call() {
        let work = |_: &Ticket| -> Result<((), ()), _> { panic!("bug") };
        assert_eq!(admission().run(&peer(1), work).await, Err(CallError::Internal));
        assert_eq!(admission().run_here(&peer(1).caller, work), Err(CallError::Internal));
    }
}
