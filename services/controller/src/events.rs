//! One Event for each waiting pod, written at a steady pace and only when its reason changes.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::api::{
    Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tracing::warn;

use crate::NAME;
use crate::pods::{Failure, Target, write};
use crate::watch::lock;

const PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(50);
/// The API server drops an Event after an hour.
const WRITE_AGAIN_AFTER: Duration = Duration::from_secs(55 * 60);
const LONGEST_MESSAGE_BYTES: usize = 1024;
const WAITING: &str = "WaitingInQueue";

pub struct Notice {
    pub pod: Target,
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub fn waiting(pod: Target, message: String) -> Self {
        Self { pod, reason: WAITING, message }
    }
}

/// A message without its counts of nodes, which change all the time on a busy cluster.
fn gist(message: &str) -> String {
    let mut words: Vec<_> = message
        .split([' ', ',', ':', ';'])
        .filter(|word| word.contains(char::is_alphabetic))
        .map(|word| word.trim_end_matches('s'))
        .collect();
    words.sort_unstable();
    words.join(" ")
}

#[derive(Default)]
pub struct Events {
    /// By pod UID: the gist of its Event, and when that was written.
    written: Mutex<HashMap<String, (String, Instant)>>,
    /// Of waiting pods. Each round replaces them.
    due: Mutex<VecDeque<Notice>>,
    /// Of evictions, which go first.
    once: Mutex<VecDeque<Notice>>,
}

fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Event"))
}

impl Events {
    /// Reads what earlier leaders wrote.
    pub async fn start(client: kube::Client, failed_writes: Counter) -> Arc<Self> {
        let events = Arc::new(Self::default());
        if let Err(error) = events.read_earlier(&client).await {
            warn!(%error, "cannot read earlier Events, so they will be written again");
        }
        tokio::spawn(events.clone().write_all(client, failed_writes));
        events
    }

    async fn read_earlier(&self, client: &kube::Client) -> kube::Result<()> {
        let api: Api<DynamicObject> = Api::all_with(client.clone(), &resource());
        let mut page = ListParams::default().fields(&format!("reason={WAITING}")).limit(500);
        loop {
            let list = api.list(&page).await?;
            for event in list.items.iter().map(|event| &event.data) {
                let text =
                    |pointer| event.pointer(pointer).and_then(|value| value.as_str()).unwrap_or("");
                let age = text("/lastTimestamp")
                    .parse()
                    .map(|time| Timestamp::now().duration_since(time).unsigned_abs());
                if let Some(at) =
                    age.ok().map(|age| Instant::now().checked_sub(age).unwrap_or_else(Instant::now))
                {
                    lock(&self.written)
                        .insert(text("/involvedObject/uid").into(), (gist(text("/message")), at));
                }
            }
            match list.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => page = page.continue_token(&token),
                None => return Ok(()),
            }
        }
    }

    /// `notices` are of all the pods that wait now, for a known reason.
    pub fn replace_waiting(&self, mut notices: Vec<Notice>) {
        let mut written = lock(&self.written);
        written.retain(|_, (_, at)| at.elapsed() < WRITE_AGAIN_AFTER);
        notices.iter_mut().for_each(|notice| {
            notice.message.truncate(notice.message.floor_char_boundary(LONGEST_MESSAGE_BYTES))
        });
        notices.retain(|notice| {
            written
                .get(&notice.pod.uid)
                .is_none_or(|(earlier, _)| *earlier != gist(&notice.message))
        });
        // A pod with no Event yet goes before one whose Event is out of date.
        notices.sort_by_cached_key(|notice| written.get(&notice.pod.uid).map(|&(_, at)| at));
        *lock(&self.due) = notices.into();
    }

    pub fn add(&self, notice: Notice) {
        lock(&self.once).push_back(notice);
    }

    async fn write_all(self: Arc<Self>, client: kube::Client, failed_writes: Counter) {
        loop {
            tokio::time::sleep(PAUSE_BETWEEN_WRITES).await;
            let next = lock(&self.once).pop_front();
            let Some(Notice { pod, reason, message }) =
                next.or_else(|| lock(&self.due).pop_front())
            else {
                continue;
            };
            if reason == WAITING {
                lock(&self.written).insert(pod.uid.clone(), (gist(&message), Instant::now()));
            }
            let (name, now) = (
                format!("{}.{}", pod.uid, reason.to_lowercase()),
                format!("{:.0}", Timestamp::now()),
            );
            let event = json!({
                "apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
                "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
                "type": if reason == WAITING { "Normal" } else { "Warning" },
                "reason": reason, "message": message, "source": {"component": NAME},
                "firstTimestamp": now, "lastTimestamp": now, "count": 1,
            });
            let api: Api<DynamicObject> =
                Api::namespaced_with(client.clone(), &pod.namespace, &resource());
            if let Err(Failure::Refused(error)) =
                write(api.patch(&name, &PatchParams::apply(NAME).force(), &Patch::Apply(event)))
                    .await
            {
                warn!(pod = pod.id(), error, "cannot write an Event");
                failed_writes.inc();
                lock(&self.written).remove(&pod.uid);
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
        }
    }
}
