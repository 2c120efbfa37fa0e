//! The replies of a ResourceManager's REST API as a request, for one node-label partition.

mod applications;
mod json;
mod nodes;
mod queues;

use std::collections::BTreeSet;
use std::io::Read;

use schedpolicy_api as api;
use serde_json::Value;

use crate::{Error, Import, document, some_of};
use json::list;

const EXPECTED: &str =
    "a JSON reply of /ws/v1/cluster/nodes, /apps, /scheduler or /apps/ID/appattempts";

/// Gathers replies, in any order.
#[derive(Default)]
pub struct Importer {
    /// `None` until such a reply is read.
    nodes: Option<Vec<Value>>,
    apps: Option<Vec<Value>>,
    scheduler: Option<Value>,
    attempts: Vec<Value>,
}

/// What the parts of an import share.
struct Context<'a> {
    /// Empty for the default partition.
    partition: &'a str,
    has_other_partitions: bool,
    notes: Vec<String>,
}

impl Context<'_> {
    fn note_about<T: AsRef<str>>(&mut self, what: &str, names: impl IntoIterator<Item = T>) {
        let names = some_of(names);
        self.notes.extend((!names.is_empty()).then(|| format!("{what}: {names}")));
    }
}

impl Importer {
    pub fn read(&mut self, file: impl Read) -> Result<(), Error> {
        let mut is_empty = true;
        document::read_each(file, EXPECTED, document::Origin::Cluster, |reply| {
            is_empty = false;
            self.add(reply)
        })?;
        if is_empty { Err(document::nothing(EXPECTED)) } else { Ok(()) }
    }

    fn add(&mut self, mut reply: Value) -> Result<(), Error> {
        // Each comes as a list, or as the reply about one.
        let mut take = |many: &str, one: &str| match reply.get_mut(many) {
            Some(wrapper) => {
                Some(json::into_list(wrapper.get_mut(one).map(Value::take).unwrap_or_default()))
            }
            None => reply.get_mut(one).map(|one| vec![one.take()]),
        };
        if let Some(nodes) = take("nodes", "node") {
            self.nodes.get_or_insert_default().extend(nodes);
        } else if let Some(apps) = take("apps", "app") {
            self.apps.get_or_insert_default().extend(apps);
        } else if let Some(attempts) = take("appAttempts", "appAttempt") {
            self.attempts.extend(attempts);
        } else if let Some(scheduler) =
            reply.pointer_mut("/scheduler/schedulerInfo").map(Value::take)
        {
            if self.scheduler.as_ref().is_some_and(|earlier| *earlier != scheduler) {
                return Err(Error::Content(
                    "a second, different scheduler reply: give one cluster's replies at a time"
                        .into(),
                ));
            }
            self.scheduler = Some(scheduler);
        } else {
            let found = match reply["RemoteException"]["message"].as_str() {
                Some(message) => format!("the ResourceManager's error {message:?}"),
                None => "something else".into(),
            };
            return Err(Error::Unexpected { expected: EXPECTED, found });
        }
        Ok(())
    }

    /// `partition` is a node label, or empty for the nodes that have none.
    pub fn finish(self, partition: &str) -> Result<Import, Error> {
        let all_nodes = self.nodes.as_deref().unwrap_or_default();
        let mut others: BTreeSet<_> = all_nodes.iter().map(nodes::partition).collect();
        let named = |partition: &&str| format!("--partition {partition:?}");
        if !others.remove(partition) && !others.is_empty() {
            let choices = some_of(others.iter().map(named));
            return Err(Error::Content(format!(
                "no node is in the partition {partition:?}: choose {choices}"
            )));
        }
        let mut context =
            Context { partition, has_other_partitions: !others.is_empty(), notes: Vec::new() };
        context.note_about(
            &format!("this is the partition {partition:?} alone; the others need"),
            others.iter().map(named),
        );
        let replies = [
            ("nodes", self.nodes.is_none()),
            ("apps", self.apps.is_none()),
            ("scheduler", self.scheduler.is_none()),
        ];
        context.note_about(
            "replies that were not given",
            replies.iter().filter(|reply| reply.1).map(|reply| reply.0),
        );

        let mut nodes = nodes::read(all_nodes, &mut context)?;
        let mut queues = queues::Queues::read(self.scheduler.as_ref(), &nodes, &mut context)?;
        let apps = self.apps.as_deref().unwrap_or_default();
        let (applications, candidates) =
            applications::read(apps, &self.attempts, &mut queues, &mut context)?;
        if candidates.iter().any(|candidate| !candidate.node_requirements.is_empty()) {
            nodes.iter_mut().for_each(|node| {
                drop(node.labels.insert(nodes::HOST_LABEL.into(), node.name.clone()))
            });
        }
        let cluster = api::ClusterSnapshot {
            nodes,
            applications,
            queues: queues.finish(),
            ..Default::default()
        };
        let request =
            api::EvaluateRequest { cluster: Some(cluster), candidates, ..Default::default() };
        Ok(Import { request, notes: context.notes })
    }
}

/// The entry of a per-partition list, such as `queueCapacitiesByPartition`.
fn of_partition<'a>(entries: &'a Value, partition: &str) -> Option<&'a Value> {
    list(entries)
        .iter()
        .find(|entry| json::partition(&entry["partitionName"]).unwrap_or("") == partition)
}
