//! Leader election by a Lease. Clocks are never compared: a lease has run out when it has stayed
//! unchanged for its duration.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

use crate::flags::Flags;

pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
}

/// With the time at which the write that made it was sent.
pub struct Held(Lease, Instant);

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Election {
    pub fn new(client: &kube::Client, flags: &Flags) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        Self {
            leases: Api::default_namespaced(client.clone()),
            name: flags.lease.clone(),
            // A restarted container has the same name, and must not take the old one's lease for its own.
            identity: format!(
                "{host}_{}_{}",
                std::process::id(),
                Timestamp::now().as_millisecond()
            ),
            duration: Duration::from_secs(flags.lease_seconds.into()),
        }
    }

    fn period(&self) -> Duration {
        self.duration / 5
    }

    pub async fn win(&self) -> Held {
        let mut unchanged_since = (None, Instant::now());
        loop {
            match timeout(self.duration, self.try_to_win(&mut unchanged_since)).await {
                Ok(Ok(Some(held))) => return held,
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                Ok(Err(error)) => warn!(%error, "cannot take the lease"),
                Ok(Ok(None)) | Err(_) => {}
            }
            sleep(self.period()).await;
        }
    }

    async fn try_to_win(
        &self,
        (version, since): &mut (Option<String>, Instant),
    ) -> kube::Result<Option<Held>> {
        let Some(lease) = self.leases.get_opt(&self.name).await? else {
            let (sent, metadata) = (
                Instant::now(),
                ObjectMeta { name: Some(self.name.clone()), ..Default::default() },
            );
            let lease = self.as_ours(Lease { metadata, spec: None });
            return Ok(Some(Held(self.leases.create(&PostParams::default(), &lease).await?, sent)));
        };
        if *version != lease.metadata.resource_version {
            (*version, *since) = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
        if holder(&lease).is_some() && since.elapsed().as_secs() < u64::from(seconds.unsigned_abs())
        {
            return Ok(None);
        }
        self.write(lease).await.map(Some)
    }

    fn as_ours(&self, mut lease: Lease) -> Lease {
        let (is_new, now) = (holder(&lease) != Some(&self.identity), MicroTime(Timestamp::now()));
        let spec: &mut LeaseSpec = lease.spec.get_or_insert_default();
        if is_new {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
        }
        spec.lease_duration_seconds = Some(self.duration.as_secs() as i32);
        spec.renew_time = Some(now);
        lease
    }

    /// It fails if anyone has written the lease since it was read.
    async fn write(&self, lease: Lease) -> kube::Result<Held> {
        let sent = Instant::now();
        Ok(Held(
            self.leases.replace(&self.name, &PostParams::default(), &self.as_ours(lease)).await?,
            sent,
        ))
    }

    /// Renews until that fails. It gives up well before another replica may take over.
    pub async fn keep(&self, mut held: Held) -> Result<()> {
        loop {
            sleep(self.period()).await;
            match timeout_at(held.1 + self.duration * 2 / 3, self.write(held.0.clone())).await {
                Ok(Ok(renewed)) => held = renewed,
                Ok(Err(kube::Error::Api(status))) if [404, 409].contains(&status.code) => {
                    bail!("the lease was taken away")
                }
                Ok(Err(error)) if held.1.elapsed() < self.duration / 2 => {
                    warn!(%error, "cannot renew the lease")
                }
                Ok(Err(_)) | Err(_) => bail!("the lease could not be renewed in time"),
            }
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self) {
        let resign = async {
            let mut lease = self.leases.get(&self.name).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        // If this fails, the lease runs out by itself.
        _ = timeout(self.period(), resign).await;
    }
}
