//! Bytes of memory, lent out and given back.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{CallError, Caller};

/// A call must leave free this part of what it holds, and this part of what its caller holds in all.
/// So a large call leaves room for smaller ones, and a caller for the others.
const LEFT_FREE: usize = 16;

#[derive(Default)]
struct Lent {
    in_all: usize,
    by_caller: HashMap<Caller, usize>,
}

pub struct Budget {
    pub bytes: usize,
    lent: Mutex<Lent>,
    /// An allocator keeps freed memory for a while, and a call of another shape may not be able to reuse
    /// it. So before a lease of this size is lent out again, `release` gives its memory to the system.
    release_from_bytes: usize,
    release: fn(),
}

impl Budget {
    pub fn new(bytes: usize, release_from_bytes: usize, release: fn()) -> Arc<Self> {
        Arc::new(Self { bytes, release_from_bytes, release, lent: Mutex::default() })
    }

    fn lent(&self) -> MutexGuard<'_, Lent> {
        self.lent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lent_bytes(&self) -> usize {
        self.lent().in_all
    }

    pub fn empty_lease(self: &Arc<Self>, caller: &Caller) -> Lease {
        Lease { budget: self.clone(), caller: caller.clone(), bytes: 0.into() }
    }
}

pub struct Lease {
    budget: Arc<Budget>,
    caller: Caller,
    bytes: AtomicUsize,
}

impl Lease {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn could_grow(&self, more: usize) -> Result<(), CallError> {
        let (needed_bytes, allowed_bytes) =
            (self.bytes() + more, self.budget.bytes / (LEFT_FREE + 2) * LEFT_FREE);
        if needed_bytes <= allowed_bytes {
            Ok(())
        } else {
            Err(CallError::TooLarge { needed_bytes, allowed_bytes })
        }
    }

    /// It never waits: two calls could each hold what the other needs.
    pub fn grow(&self, more: usize) -> Result<(), CallError> {
        self.could_grow(more)?;
        let mut lent = self.budget.lent();
        let of_caller = lent.by_caller.get(&self.caller).unwrap_or(&0) + more;
        if lent.in_all + more + (self.bytes() + more + of_caller) / LEFT_FREE > self.budget.bytes {
            return Err(CallError::NoMemory);
        }
        lent.in_all += more;
        lent.by_caller.extend((of_caller > 0).then(|| (self.caller.clone(), of_caller)));
        self.bytes.fetch_add(more, Relaxed);
        Ok(())
    }

    /// Moves up to `bytes` into a lease of their own.
    pub fn split_off(&self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes());
        self.bytes.fetch_sub(bytes, Relaxed);
        Self { budget: self.budget.clone(), caller: self.caller.clone(), bytes: bytes.into() }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.bytes() >= self.budget.release_from_bytes {
            (self.budget.release)();
        }
        let mut lent = self.budget.lent();
        lent.in_all -= self.bytes();
        match lent.by_caller.get_mut(&self.caller) {
            Some(held) if *held > self.bytes() => *held -= self.bytes(),
            _ => drop(lent.by_caller.remove(&self.caller)),
        }
    }
}
