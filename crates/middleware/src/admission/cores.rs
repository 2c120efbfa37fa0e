//! Turns on the cores, fairly among callers.
//!
//! Work cannot be interrupted, so those that have nothing at work may start beyond the cores and share
//! them through the operating system.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon_core::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use tokio::sync::oneshot;

use crate::{Caller, Peer};

pub struct Cores {
    count: usize,
    state: Mutex<State>,
    helpers: ThreadPool,
}

#[derive(Default)]
struct State {
    in_use: usize,
    by_caller: HashMap<Caller, usize>,
    /// In the order of arrival. None of them could start now.
    waiting: Vec<(Arc<Peer>, oneshot::Sender<Core>)>,
}

impl State {
    /// By its caller, and by its connection.
    fn held(&self, peer: &Peer) -> [usize; 2] {
        [self.by_caller.get(&peer.caller).copied().unwrap_or(0), peer.cores.load(Relaxed)]
    }
}

impl Cores {
    pub fn new(count: usize) -> Result<Arc<Self>, ThreadPoolBuildError> {
        let helpers = ThreadPoolBuilder::new().num_threads(count).build()?;
        Ok(Arc::new(Self { count, state: Mutex::default(), helpers }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Up to twice the cores for a connection that holds none, and three times for such a caller.
    fn may_start(&self, state: &State, peer: &Peer) -> bool {
        let idle = state.held(peer).into_iter().filter(|&held| held == 0).count();
        state.in_use < self.count * (1 + idle)
    }

    fn start(self: &Arc<Self>, state: &mut State, peer: &Arc<Peer>) -> Core {
        state.in_use += 1;
        *state.by_caller.entry(peer.caller.clone()).or_default() += 1;
        peer.cores.fetch_add(1, Relaxed);
        Core { cores: self.clone(), peer: peer.clone() }
    }

    pub async fn take(self: &Arc<Self>, peer: &Arc<Peer>) -> Option<Core> {
        let (sender, turn) = oneshot::channel();
        {
            let mut state = self.state();
            if self.may_start(&state, peer) {
                return Some(self.start(&mut state, peer));
            } else if state.waiting.len() == state.waiting.capacity() {
                state.waiting.retain(|(_, sender)| !sender.is_closed());
            }
            state.waiting.push((peer.clone(), sender));
        }
        turn.await.ok()
    }
}

pub struct Core {
    cores: Arc<Cores>,
    peer: Arc<Peer>,
}

impl Core {
    /// The threads on which a call uses its second core.
    pub fn helpers(&self) -> &ThreadPool {
        &self.cores.helpers
    }

    /// A second one for the same call, if one is free.
    pub fn another(&self) -> Option<Self> {
        let mut state = self.cores.state();
        (state.in_use < self.cores.count).then(|| self.cores.start(&mut state, &self.peer))
    }
}

impl Drop for Core {
    /// The next turns go to whoever holds the fewest.
    fn drop(&mut self) {
        let (mut state, mut turns) = (self.cores.state(), Vec::new());
        state.in_use -= 1;
        self.peer.cores.fetch_sub(1, Relaxed);
        match state.by_caller.get_mut(&self.peer.caller) {
            Some(held) if *held > 1 => *held -= 1,
            _ => drop(state.by_caller.remove(&self.peer.caller)),
        }
        state.waiting.retain(|(_, sender)| !sender.is_closed());
        loop {
            let ready = state
                .waiting
                .iter()
                .enumerate()
                .filter(|(_, (peer, _))| self.cores.may_start(&state, peer));
            let Some((next, _)) = ready.min_by_key(|(_, (peer, _))| state.held(peer)) else {
                break;
            };
            let (peer, sender) = state.waiting.remove(next);
            turns.push((sender, self.cores.start(&mut state, &peer)));
        }
        // A core that nobody takes is dropped, which needs the lock.
        drop(state);
        turns.into_iter().for_each(|(sender, core)| drop(sender.send(core)));
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::time::Duration;

    use super::*;
    use crate::tests::peer;

    async fn soon(turn: impl Future<Output = Option<Core>>) -> Option<Core> {
        tokio::time::timeout(Duration::from_secs(1), turn).await.ok().flatten()
    }

    #[tokio::test(start_paused = true)]
    async fn neither_a_connection_nor_a_caller_can_shut_out_the_others() {
        let (cores, greedy) = (Cores::new(2).unwrap(), peer(1));
        let mut held = vec![cores.take(&greedy).await, cores.take(&greedy).await];
        assert!(soon(cores.take(&greedy)).await.is_none());
        held.extend([soon(cores.take(&peer(1))).await, soon(cores.take(&peer(1))).await]);
        assert!(soon(cores.take(&peer(1))).await.is_none());
        held.extend([soon(cores.take(&peer(2))).await, soon(cores.take(&peer(3))).await]);
        assert!(soon(cores.take(&peer(4))).await.is_none());
        assert!(held.drain(..).all(|core| core.is_some()));
        let state = cores.state();
        assert_eq!((state.in_use, state.by_caller.len()), (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn whoever_holds_more_waits_longer() {
        let (cores, greedy, modest) = (Cores::new(4).unwrap(), peer(1), peer(2));
        let mut held = Vec::new();
        for peer in [&modest, &greedy, &greedy, &greedy] {
            held.push(cores.take(peer).await);
        }
        let (mut earlier, mut later) = (pin!(cores.take(&greedy)), pin!(cores.take(&modest)));
        assert!(soon(&mut earlier).await.is_none() && soon(&mut later).await.is_none());
        held.pop();
        let turn = soon(later).await;
        assert!(turn.is_some() && soon(earlier).await.is_none());
    }
}
