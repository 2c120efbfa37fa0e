//! What one call may still spend: memory, bytes of answer, and steps of search.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::{Limit, Limits};

/// Whoever runs a call: it can stop the work, and it grants the memory that the size of the request
/// does not predict.
pub trait Supervisor: Sync {
    fn is_cancelled(&self) -> bool;

    /// Asks for more memory before it is spent. It fails with `NoMemory` or `TooLarge`.
    fn reserve(&self, bytes: usize) -> Result<()>;

    /// Runs two independent parts of a large call, at once if it has a core to spare.
    fn run_both(&self, here: &mut dyn FnMut(), anywhere: &mut (dyn FnMut() + Send)) {
        here();
        anywhere();
    }
}

pub(crate) struct Unsupervised;

impl Supervisor for Unsupervised {
    fn is_cancelled(&self) -> bool {
        false
    }

    fn reserve(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }
}

/// Memory is asked for in steps of this size. The first is part of every call's estimate.
pub(crate) const RESERVATION_STEP: usize = 128 << 10;

/// Less work than this is done before another thread has woken.
const FEWEST_ITEMS_TO_SHARE: usize = 2000;

/// A string's tag and length on the wire, with its part of the enclosing message's other fields.
const WIRE_BYTES_PER_STRING: usize = 10;
/// A `String`, the allocator's rounding, and its part of the enclosing struct.
const HEAP_BYTES_PER_STRING: usize = 48;

pub(crate) struct Call<'a> {
    pub limits: &'a Limits,
    supervisor: &'a dyn Supervisor,
    answer_bytes: AtomicUsize,
    memory_bytes: AtomicUsize,
}

impl<'a> Call<'a> {
    pub fn new(limits: &'a Limits, supervisor: &'a dyn Supervisor) -> Self {
        Self { limits, supervisor, answer_bytes: 0.into(), memory_bytes: 0.into() }
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.supervisor.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// [`Self::check_cancelled`] for the `index`th turn of a tight loop.
    pub fn tick(&self, index: usize) -> Result<()> {
        if index.is_multiple_of(256) { self.check_cancelled() } else { Ok(()) }
    }

    /// Runs two parts of a call, which look at about `items` nodes or candidates each.
    pub fn join<A, B: Send>(
        &self,
        items: usize,
        mut here: impl FnMut() -> Result<A>,
        mut anywhere: impl FnMut() -> Result<B> + Send,
    ) -> (Result<A>, Result<B>) {
        if items < FEWEST_ITEMS_TO_SHARE {
            return (here(), anywhere());
        }
        let mut a = Err(Error::Cancelled);
        let mut b = Err(Error::Cancelled);
        self.supervisor.run_both(&mut || a = here(), &mut || b = anywhere());
        (a, b)
    }

    pub fn reserve(&self, bytes: usize) -> Result<()> {
        let before = self.memory_bytes.fetch_add(bytes, Relaxed);
        let steps = (before + bytes) / RESERVATION_STEP - before / RESERVATION_STEP;
        if steps == 0 { Ok(()) } else { self.supervisor.reserve(steps * RESERVATION_STEP) }
    }

    /// Accounts for strings that are about to be copied into the answer.
    pub fn reserve_strings<'s>(&self, strings: impl IntoIterator<Item = &'s str>) -> Result<()> {
        let (count, text) = strings.into_iter().fold((0, 0), |(n, sum), s| (n + 1, sum + s.len()));
        self.reserve_answer(
            text + count * WIRE_BYTES_PER_STRING,
            text + count * HEAP_BYTES_PER_STRING,
        )
    }

    /// Accounts for a part of the answer, which exists once as messages and once encoded.
    pub fn reserve_answer(&self, wire_bytes: usize, heap_bytes: usize) -> Result<()> {
        let total = self.answer_bytes.fetch_add(wire_bytes, Relaxed) + wire_bytes;
        self.limits.check(Limit::ResponseBytes, total, "response")?;
        self.check_cancelled()?;
        self.reserve(wire_bytes + heap_bytes)
    }
}

/// Stops a hostile search. It counts steps, not time, so it stops a request at the same point always.
pub(crate) struct SearchBudget<'a> {
    pub call: &'a Call<'a>,
    spent: Cell<usize>,
    is_limited: Cell<bool>,
}

impl<'a> SearchBudget<'a> {
    const STEPS_BETWEEN_CHECKS: usize = 4096;

    pub fn new(call: &'a Call<'a>) -> Self {
        Self { call, spent: Cell::new(0), is_limited: Cell::new(true) }
    }

    /// For work that has a bound of its own.
    pub fn unlimited(call: &'a Call<'a>) -> Self {
        Self { is_limited: Cell::new(false), ..Self::new(call) }
    }

    /// Fails once the budget is spent, and now and then looks whether the call is cancelled.
    pub fn spend(&self, steps: usize) -> Result<()> {
        let before = self.spent.get();
        let after = before + steps;
        self.spent.set(after);
        if self.is_limited.get() {
            self.call.limits.check(Limit::SearchSteps, after, "")?;
        }
        if before / Self::STEPS_BETWEEN_CHECKS == after / Self::STEPS_BETWEEN_CHECKS {
            return Ok(());
        }
        self.call.check_cancelled()
    }

    /// Runs a part of the call that has a budget of its own, of which it has `spent` so much. Returns
    /// None if that runs out.
    pub fn apart<T>(
        &self,
        spent: &mut usize,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        let spent_outside = self.spent.replace(*spent);
        let outcome = work();
        *spent = self.spent.replace(spent_outside);
        match outcome {
            Err(Error::OverLimit { limit: Limit::SearchSteps, .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Runs a part of the call that has a bound of its own.
    pub fn exempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let spent = self.spent.get();
        let was_limited = self.is_limited.replace(false);
        let outcome = work();
        self.is_limited.set(was_limited);
        self.spent.set(spent);
        outcome
    }
}
