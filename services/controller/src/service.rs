//! Gets a plan from the service, or from the embedded engine while the service is away.

use std::time::{Duration, Instant};

use anyhow::Result;
use prometheus_client::metrics::counter::Counter;
use schedpolicy_api::{PlanRequest, PlanResponse};
use schedpolicy_client::Backend;
use schedpolicy_engine::Method;
use tonic::transport::Channel;
use tracing::{info, warn};

/// Longer than any retry hint that the service gives.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub struct Service {
    channel: Option<Channel>,
    failed_at: Option<Instant>,
    embedded_rounds: Counter,
}

impl Service {
    /// Fails on a bad URL or TLS file, which waiting would not mend.
    pub fn new(backend: &Backend, embedded_rounds: Counter) -> Result<Self> {
        backend.server.as_ref().map(|_| backend.endpoint()).transpose()?;
        Ok(Self { channel: None, failed_at: None, embedded_rounds })
    }

    pub async fn plan(&mut self, backend: &Backend, request: &PlanRequest) -> Result<PlanResponse> {
        if backend.server.is_some()
            && self.failed_at.is_none_or(|time| time.elapsed() >= TRY_AGAIN_AFTER)
        {
            match self.call(backend, request).await {
                Ok(answer) => {
                    if self.failed_at.take().is_some() {
                        info!("the service answers again");
                    }
                    return Ok(answer);
                }
                Err(error) if self.failed_at.replace(Instant::now()).is_none() => {
                    warn!(error = format!("{error:#}"), "deciding with the embedded engine");
                }
                Err(_) => {}
            }
        }
        self.embedded_rounds.inc();
        tokio::task::block_in_place(|| backend.ask_in_process(Method::Plan, request))
    }

    /// After a failure it connects afresh, which also reads renewed certificates.
    async fn call(&mut self, backend: &Backend, request: &PlanRequest) -> Result<PlanResponse> {
        let channel = match self.channel.take() {
            Some(channel) => channel,
            None => backend.connect().await?,
        };
        let answer = backend.call(channel.clone(), Method::Plan, request).await?;
        self.channel = Some(channel);
        Ok(answer)
    }
}
