//! Calls per second and caller. Unlike tower's own, it refuses at once instead of waiting.

use std::num::NonZeroU32;
use std::sync::Arc;

use governor::middleware::NoOpMiddleware;
use governor::state::keyed::DefaultKeyedStateStore;
use governor::{Quota, RateLimiter, clock::Clock};
use tower::ServiceExt;

use crate::{CallError, Caller, Outcome, Peer, Request, Stack};

/// Tokio's, so that tests can pause it.
struct TokioClock;

impl Clock for TokioClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        tokio::time::Instant::now().into_std()
    }
}

type Limiter = RateLimiter<
    Caller,
    DefaultKeyedStateStore<Caller>,
    TokioClock,
    NoOpMiddleware<std::time::Instant>,
>;

pub struct RateLimit {
    per_second: u32,
    limiter: Option<Limiter>,
}

impl RateLimit {
    /// The burst is one second's worth. 0 turns the limit off.
    pub fn new(per_second: u32) -> Self {
        let limiter = |rate| Limiter::new(Quota::per_second(rate), Default::default(), TokioClock);
        Self { per_second, limiter: NonZeroU32::new(per_second).map(limiter) }
    }

    /// Forgets the callers whose allowance is full again. Call it now and then.
    pub fn sweep(&self) {
        if let Some(limiter) = &self.limiter {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }

    pub async fn handle(self: Arc<Self>, request: Request, next: Stack) -> Outcome {
        if let Some(limiter) = &self.limiter {
            limiter.check_key(&Peer::of(request.extensions())?.caller).map_err(|refusal| {
                CallError::RateLimited {
                    per_second: self.per_second,
                    retry_after: refusal.wait_time_from(TokioClock.now()),
                }
            })?;
        }
        Ok(next.oneshot(request).await?)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::tests::{request, working_for};

    async fn call(layer: &Arc<RateLimit>, host: u8) -> Result<(), CallError> {
        layer
            .clone()
            .handle(request(host).body(Default::default()).unwrap(), working_for(0))
            .await
            .map(drop)
    }

    #[tokio::test(start_paused = true)]
    async fn each_caller_gets_a_burst_of_one_second_and_then_the_rate() {
        let layer = Arc::new(RateLimit::new(4));
        for _ in 0..4 {
            assert_eq!(call(&layer, 1).await, Ok(()));
        }
        let retry_after = Duration::from_millis(250);
        assert_eq!(
            call(&layer, 1).await,
            Err(CallError::RateLimited { per_second: 4, retry_after })
        );
        assert_eq!(call(&layer, 2).await, Ok(()));
        tokio::time::advance(retry_after).await;
        assert_eq!(call(&layer, 1).await, Ok(()));
        assert!(call(&layer, 1).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn zero_is_no_limit() {
        let layer = Arc::new(RateLimit::new(0));
        for _ in 0..100 {
            assert_eq!(call(&layer, 1).await, Ok(()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn callers_that_have_gone_are_forgotten() {
        let layer = Arc::new(RateLimit::new(1));
        call(&layer, 1).await.unwrap();
        tokio::time::advance(Duration::from_secs(3)).await;
        call(&layer, 2).await.unwrap();
        layer.sweep();
        assert_eq!(layer.limiter.as_ref().unwrap().len(), 1);
    }
}
