//! The two things that are done to pods: release and eviction.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kube::api::{Api, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use schedpolicy_import::kubernetes::{Cluster, PLANNED_NODE, Pod, RELEASED_AT, Selector};
use serde_json::{Value, json};

use crate::snapshot::now;
use crate::watch::{Kind, Watched};

pub const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// A pod as it was when a decision was made.
#[derive(Clone)]
pub struct Target {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    resource_version: String,
}

pub enum Failure {
    /// The pod has changed or gone, and the watch will say how.
    Outdated,
    Refused(String),
}

/// One write to the API server.
pub async fn write<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(WRITE_TIMEOUT, request).await {
        Ok(Ok(written)) => Ok(written),
        Ok(Err(kube::Error::Api(status))) if [404, 409].contains(&status.code) => {
            Err(Failure::Outdated)
        }
        Ok(Err(kube::Error::Api(status))) => Err(Failure::Refused(status.message)),
        Ok(Err(error)) => Err(Failure::Refused(error.to_string())),
        Err(_) => Err(Failure::Refused("the API server did not answer".into())),
    }
}

impl Target {
    pub fn of(pod: &Pod) -> Self {
        let (namespace, name) = (pod.namespace().into(), pod.name().into());
        Self {
            namespace,
            name,
            uid: pod.uid.clone(),
            resource_version: pod.resource_version.clone(),
        }
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    fn api(&self, client: &kube::Client) -> Api<DynamicObject> {
        Api::namespaced_with(client.clone(), &self.namespace, &Kind::Pod.resource())
    }

    /// One patch, which applies only to the version that was planned, so no pod is released twice.
    pub async fn release(
        &self,
        client: &kube::Client,
        watched: &Watched,
        node: &str,
        pin: Option<Vec<Selector>>,
    ) -> Result<(), Failure> {
        let mut patch = json!({
            "metadata": {
                "resourceVersion": self.resource_version,
                "annotations": {PLANNED_NODE: node, RELEASED_AT: now().to_string()},
            },
            "spec": {"schedulingGates": null},
        });
        if let Some(terms) = pin {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            patch["spec"]["affinity"] = json!({"nodeAffinity": required});
        }
        let released = write(self.api(client).patch(
            &self.name,
            &PatchParams::default(),
            &Patch::Merge(patch),
        ))
        .await?;
        // The next round must count it, whether or not the watch has shown it by then.
        let (item, mut cluster) = (Kind::Pod.read(released), watched.cluster());
        if let Some(item) = item.filter(|_| {
            cluster
                .pods
                .get(&self.id())
                .is_some_and(|pod| pod.resource_version == self.resource_version)
        }) {
            cluster.apply(item);
        }
        Ok(())
    }

    /// Through the Eviction API, which enforces disruption budgets.
    pub async fn evict(&self, client: &kube::Client) -> Result<(), Failure> {
        let options = DeleteParams::default()
            .preconditions(Preconditions { uid: Some(self.uid.clone()), resource_version: None });
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.name}, "deleteOptions": options});
        write(self.api(client).create_subresource::<_, Value>(
            "eviction",
            &self.name,
            &PostParams::default(),
            &eviction,
        ))
        .await
        .map(drop)
    }
}

/// What has come of earlier writes and the watch does not show, by UID.
#[derive(Default)]
pub struct Setbacks {
    refused: HashMap<String, Refusal>,
    /// With the pod's id.
    evicted: HashMap<String, String>,
}

struct Refusal {
    id: String,
    message: String,
    at: Instant,
    backoff: Duration,
}

impl Setbacks {
    /// Such a pod is left alone for a while, or it would win the same room in every round.
    pub fn refuse(&mut self, pod: &Target, message: String) {
        let backoff = self
            .refused
            .get(&pod.uid)
            .map_or(FIRST_BACKOFF, |earlier| (earlier.backoff * 2).min(LONGEST_BACKOFF));
        self.refused.insert(
            pod.uid.clone(),
            Refusal { id: pod.id(), message, at: Instant::now(), backoff },
        );
    }

    pub fn evict(&mut self, pod: &Target) {
        self.evicted.insert(pod.uid.clone(), pod.id());
    }

    fn current(&self, uid: &str) -> Option<&Refusal> {
        self.refused.get(uid).filter(|refusal| refusal.at.elapsed() < refusal.backoff)
    }

    pub fn of_release(&self, uid: &str) -> Option<String> {
        self.current(uid)
            .map(|refusal| format!("its gate could not be lifted: {}", refusal.message))
    }

    pub fn refused_eviction(&self, uid: &str) -> bool {
        self.current(uid).is_some()
    }

    pub fn is_evicted(&self, uid: &str) -> bool {
        self.evicted.contains_key(uid)
    }

    pub fn forget_pods_not_in(&mut self, cluster: &Cluster) {
        let exists =
            |uid: &String, id: &String| cluster.pods.get(id).is_some_and(|pod| pod.uid == *uid);
        self.refused.retain(|uid, refusal| exists(uid, &refusal.id));
        self.evicted.retain(|uid, id| exists(uid, id));
    }
}
