//! The replies of a ResourceManager's REST API as a request, for one node-label partition.

mod amounts;
mod applications;
mod calculator;
mod capacity_file;
mod capacity_reply;
mod fair_file;
mod fair_reply;
mod json;
mod limits;
mod nodes;
mod queues;
mod requests;

use std::collections::BTreeSet;
use std::io::Read;

use schedpolicy_api as api;
use serde_json::Value;

use crate::document::{self, Text};
use crate::{Error, Import, Notes, some_of};
use json::{Reply, list, text};
use queues::{Queues, Scheduler};

const EXPECTED: &str = "a JSON reply of /ws/v1/cluster/nodes, /apps, /scheduler or \
    /apps/ID/appattempts, or a scheduler's XML file";
const LARGEST_XML_BYTES: u64 = 64 << 20;

/// Gathers replies, in any order.
#[derive(Default)]
pub struct Importer {
    /// `None` until such a reply is read.
    nodes: Option<Vec<Value>>,
    apps: Option<Vec<Value>>,
    scheduler: Option<Value>,
    attempts: Vec<Value>,
    /// `capacity-scheduler.xml` or `fair-scheduler.xml`.
    queue_file: Option<String>,
}

/// What the replies do not say.
#[derive(Default)]
pub struct Options {
    /// A node label, or empty for the nodes that have none.
    pub partition: String,
    pub calculator: Option<api::Calculator>,
    /// The millicores that each container of a queue or an application really uses.
    pub cores: Vec<(String, i64)>,
}

/// What the parts of an import share.
struct Context<'a> {
    partition: &'a str,
    /// The other partitions that have nodes.
    other_partitions: BTreeSet<&'a str>,
    /// Of this partition.
    capacity: api::Resources,
    notes: Notes,
}

impl Importer {
    pub fn read(&mut self, file: impl Read) -> Result<(), Error> {
        let text = Text::open(file)?;
        if text.is_markup() {
            return self.add_queue_file(text.into_string(LARGEST_XML_BYTES)?);
        }
        text.each(EXPECTED, document::Origin::Cluster, |Reply(reply)| self.add(reply))
    }

    fn add_queue_file(&mut self, xml: String) -> Result<(), Error> {
        if !["<configuration", "<allocations"].iter().any(|root| xml.contains(root)) {
            return Err(document::markup(EXPECTED));
        }
        parse_xml(&xml)?;
        match self.queue_file.replace(xml) {
            None => Ok(()),
            Some(_) => Err(Error::Content("a second XML file: give one scheduler's".into())),
        }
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

    pub fn finish(self, options: &Options) -> Result<Import, Error> {
        let mut context = self.context(&options.partition)?;
        let mut nodes = nodes::read(self.nodes.as_deref().unwrap_or_default(), &mut context)?;
        context.capacity = nodes::capacity(&nodes);
        let mut queues = self.queues(&mut context)?;
        let apps = self.apps.as_deref().unwrap_or_default();
        let mut apps = applications::read(apps, &self.attempts, &mut queues, &mut context)?;

        let calculator = calculator::choose(options, &queues, &nodes, &apps, &mut context);
        calculator::set_cores(&options.cores, &mut apps, &mut nodes, &mut context)?;
        limits::hold_back_applications(&queues, &mut apps, calculator, &mut context);
        let user_limits = limits::of_users(&queues, &apps, calculator, &mut context);
        queues.note_what_binds(&apps, &mut context);

        let mut candidates = Vec::new();
        let mut applications = Vec::new();
        for app in apps {
            candidates.extend(app.candidates);
            applications.push(app.message);
        }
        if candidates.iter().any(|candidate| !candidate.node_requirements.is_empty()) {
            nodes.iter_mut().for_each(|node| {
                drop(node.labels.insert(nodes::HOST_LABEL.into(), node.name.clone()))
            });
        }
        let check_cpu = queues.scheduler == Scheduler::Fair;
        let queues = queues.finish(user_limits, calculator, &context.capacity);
        let request = api::EvaluateRequest {
            cluster: Some(api::ClusterSnapshot {
                nodes,
                applications,
                queues,
                ..Default::default()
            }),
            candidates,
            calculator: calculator.into(),
            policy: check_cpu.then(|| api::Policy { check_cpu, ..Default::default() }),
            ..Default::default()
        };
        Ok(Import { request, notes: context.notes.0 })
    }

    fn context<'a>(&'a self, partition: &'a str) -> Result<Context<'a>, Error> {
        let mut others: BTreeSet<_> = self.nodes.iter().flatten().map(nodes::partition).collect();
        let named = |partition: &&str| format!("--partition {partition:?}");
        if !others.remove(partition) && !others.is_empty() {
            let choices = some_of(others.iter().map(named));
            return Err(Error::Content(format!(
                "no node is in the partition {partition:?}: choose {choices}"
            )));
        }
        let mut notes = Notes::default();
        notes.about(
            &format!("this is the partition {partition:?} alone; the others need"),
            others.iter().map(named),
        );
        let replies = [
            ("nodes", self.nodes.is_none()),
            ("apps", self.apps.is_none()),
            ("scheduler", self.scheduler.is_none()),
        ];
        notes.about(
            "replies that were not given",
            replies.iter().filter(|reply| reply.1).map(|reply| reply.0),
        );
        Ok(Context { partition, other_partitions: others, capacity: Default::default(), notes })
    }

    /// As the reply has them, or as the file would make them.
    fn queues(&self, context: &mut Context) -> Result<Queues, Error> {
        let replied = match &self.scheduler {
            None => Queues::new(Scheduler::Unknown),
            Some(reply) if reply.get("rootQueue").is_some() => {
                fair_reply::read(&reply["rootQueue"])?
            }
            Some(reply) => match text(&reply["type"]) {
                "fifoScheduler" => Queues::of_fifo_scheduler(),
                // The manual's own example names no type.
                "capacityScheduler" | "" if reply.get("queues").is_some() => {
                    capacity_reply::read(reply, context)?
                }
                other => {
                    return Err(Error::Content(format!(
                        "the scheduler {other:?} is not the Capacity, Fair or FIFO Scheduler"
                    )));
                }
            },
        };
        let Some(xml) = &self.queue_file else { return Ok(replied) };
        let xml = parse_xml(xml)?;
        let edited = match xml.root_element() {
            root if root.has_tag_name("allocations") => fair_file::read(root, &replied, context),
            root => capacity_file::read(root, &replied, context),
        };
        edited?.with_usage_of(replied)
    }
}

fn parse_xml(xml: &str) -> Result<roxmltree::Document<'_>, Error> {
    // Hadoop's own files often have an empty `<!DOCTYPE configuration>`.
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    roxmltree::Document::parse_with_options(xml.trim_start(), options)
        .map_err(|error| Error::Content(format!("broken XML: {error}")))
}

/// The entry of a per-partition list, such as `queueCapacitiesByPartition`.
fn of_partition<'a>(entries: &'a Value, partition: &str) -> &'a Value {
    let is_meant =
        |entry: &&Value| json::partition(&entry["partitionName"]).unwrap_or("") == partition;
    list(entries).iter().find(is_meant).unwrap_or(&Value::Null)
}
