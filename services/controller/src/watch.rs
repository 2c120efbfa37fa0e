//! Keeps a boiled-down copy of the cluster's objects.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, watcher as watch};
use schedpolicy_import::kubernetes::{Cluster, Item};
use tokio::sync::Notify;
use tracing::warn;

const LOOK_FOR_MISSING_KIND_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Node,
    Pod,
    Namespace,
    Queue,
    PodGroup,
    Budget,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        let (group, version, kind) = match self {
            Self::Node => ("", "v1", "Node"),
            Self::Pod => ("", "v1", "Pod"),
            Self::Namespace => ("", "v1", "Namespace"),
            Self::Queue => ("schedpolicy.io", "v1alpha1", "Queue"),
            Self::PodGroup => ("scheduling.x-k8s.io", "v1alpha1", "PodGroup"),
            Self::Budget => ("policy", "v1", "PodDisruptionBudget"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }

    fn objects(self, cluster: &mut Cluster) -> &mut dyn Objects {
        match self {
            Self::Node => &mut cluster.nodes,
            Self::Pod => &mut cluster.pods,
            Self::Namespace => &mut cluster.namespaces,
            Self::Queue => &mut cluster.queues,
            Self::PodGroup => &mut cluster.pod_groups,
            Self::Budget => &mut cluster.budgets,
        }
    }

    /// One that cannot be read is left out, and must not stop the others.
    pub fn read(self, mut object: DynamicObject) -> Option<Item> {
        object.metadata.managed_fields = None;
        object.data["metadata"] = serde_json::to_value(object.metadata).ok()?;
        let item = Item::read(&self.resource().kind, &object.data);
        item.inspect_err(|error| warn!(error, "an object is ignored")).ok()
    }
}

/// The objects of one kind, by `namespace/name` or name.
trait Objects {
    fn remove(&mut self, id: &str);
    fn keep_only(&mut self, ids: &HashSet<String>);
}

impl<T> Objects for BTreeMap<String, T> {
    fn remove(&mut self, id: &str) {
        Self::remove(self, id);
    }

    fn keep_only(&mut self, ids: &HashSet<String>) {
        self.retain(|id, _| ids.contains(id));
    }
}

fn id(object: &DynamicObject) -> String {
    let name = object.metadata.name.as_deref().unwrap_or("");
    object
        .metadata
        .namespace
        .as_ref()
        .map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"))
}

#[derive(Default)]
pub struct Watched {
    cluster: Mutex<Cluster>,
    /// The kinds whose lists are not complete.
    listing: Mutex<HashSet<Kind>>,
    pub changed: Notify,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watched {
    pub fn start(client: &kube::Client, kinds: &[Kind]) -> Arc<Self> {
        let watched = Arc::new(Self {
            listing: Mutex::new(kinds.iter().copied().collect()),
            ..Self::default()
        });
        for &kind in kinds {
            tokio::spawn(
                watched.clone().follow(kind, Api::all_with(client.clone(), &kind.resource())),
            );
        }
        watched
    }

    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        lock(&self.cluster)
    }

    pub fn is_complete(&self) -> bool {
        lock(&self.listing).is_empty()
    }

    async fn follow(self: Arc<Self>, kind: Kind, api: Api<DynamicObject>) {
        let mut events = watch(api, watcher::Config::default()).default_backoff().boxed();
        let mut listed = HashSet::new();
        while let Some(event) = events.next().await {
            let is_changed = match event {
                Ok(Event::Init) => {
                    lock(&self.listing).insert(kind);
                    listed.clear();
                    false
                }
                Ok(Event::InitApply(object)) => {
                    listed.insert(id(&object));
                    self.apply(kind, object);
                    false
                }
                Ok(Event::InitDone) => self.end_list(kind, &std::mem::take(&mut listed)),
                Ok(Event::Apply(object)) => self.apply(kind, object),
                Ok(Event::Delete(object)) => {
                    kind.objects(&mut self.cluster()).remove(&id(&object));
                    true
                }
                // Coscheduling's kind is there only if someone installs it.
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if status.code == 404 && kind == Kind::PodGroup =>
                {
                    self.end_list(kind, &HashSet::new());
                    self.changed.notify_one();
                    tokio::time::sleep(LOOK_FOR_MISSING_KIND_EVERY).await;
                    false
                }
                Err(error) => {
                    warn!(kind = kind.resource().kind, %error, "a watch failed");
                    false
                }
            };
            if is_changed {
                self.changed.notify_one();
            }
        }
    }

    fn apply(&self, kind: Kind, object: DynamicObject) -> bool {
        kind.read(object).is_some_and(|item| self.cluster().apply(item))
    }

    fn end_list(&self, kind: Kind, listed: &HashSet<String>) -> bool {
        kind.objects(&mut self.cluster()).keep_only(listed);
        lock(&self.listing).remove(&kind);
        true
    }
}
