//! `verify`: what `helm test` runs, and what watches an upgrade from inside a cluster.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use schedpolicy_api::{EvaluateRequest, EvaluateResponse};
use schedpolicy_engine::Method;
use tokio::task::JoinSet;

use crate::{files, print};
use schedpolicy_client::Backend;

#[derive(clap::Args)]
pub struct Verify {
    /// An Evaluate request, in JSON or YAML; - reads standard input
    file: PathBuf,
    /// Keep calling for this long. The first failure ends it
    #[arg(long, env = "SCHEDPOLICY_DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Call on this many connections at once, each about 500 times a second at most
    #[arg(long, env = "SCHEDPOLICY_CONNECTIONS", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    connections: u8,
    #[command(flatten)]
    backend: Backend,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let request: EvaluateRequest = files::read_request(&self.file)?;
        let expected = self
            .backend
            .ask_in_process(Method::Evaluate, &request)
            .with_context(|| files::name(&self.file))?;
        let shared = Arc::new((self, request, expected));
        let calls = schedpolicy_client::runtime()?.block_on(async {
            let callers = (0..shared.0.connections).map(|_| shared.clone());
            let mut callers: JoinSet<_> = callers
                .map(|shared| async move { shared.0.keep_calling(&shared.1, &shared.2).await })
                .collect();
            let mut calls = 0;
            while let Some(outcome) = callers.join_next().await {
                calls += outcome??;
            }
            anyhow::Ok(calls)
        })?;
        print::text(&format!("{} answered as expected\n", print::counted(calls, "call")))
    }

    async fn keep_calling(
        &self,
        request: &EvaluateRequest,
        expected: &EvaluateResponse,
    ) -> Result<usize> {
        let (channel, start) = (self.backend.connect().await?, Instant::now());
        let mut calls = 0;
        while calls == 0 || start.elapsed() < self.duration {
            calls += 1;
            let response = self.backend.call(channel.clone(), Method::Evaluate, request).await;
            let response: EvaluateResponse =
                response.with_context(|| format!("call {calls} failed"))?;
            ensure!(
                response == *expected,
                "call {calls}: the server's answer differs from this binary's"
            );
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(calls)
    }
}
