//! The `apps` and `appattempts` replies.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use schedpolicy_api::{self as api, Resources, label_requirement::Operator};
use serde_json::Value;

use super::amounts::each;
use super::json::{self, flat_resources, number, positive, priority, required, resources, text};
use super::nodes::HOST_LABEL;
use super::queues::{Order, Queues};
use super::requests::{self, ANYWHERE};
use super::{Context, of_partition};
use crate::Error;

const STARTING: [&str; 4] = ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED"];
const ENDED: [&str; 3] = ["FINISHED", "FAILED", "KILLED"];

#[derive(Default)]
pub struct App {
    pub message: api::Application,
    pub candidates: Vec<api::Candidate>,
    pub name: String,
    pub diagnostics: String,
    /// It runs, or its master has a container.
    pub has_started: bool,
    pub reserved: Resources,
    pub running_containers: Option<i64>,
}

impl App {
    pub fn held(&self) -> Resources {
        self.message.allocated.clone().unwrap_or_default()
    }

    pub fn master_held(&self) -> Resources {
        self.message.master_allocated.clone().unwrap_or_default()
    }

    pub fn master_asked(&self) -> Resources {
        let master = self.candidates.iter().find(|candidate| candidate.application_master);
        master.and_then(|master| master.resources.clone()).unwrap_or_default()
    }
}

pub fn read(
    replies: &[Value],
    attempts: &[Value],
    queues: &mut Queues,
    context: &mut Context,
) -> Result<Vec<App>, Error> {
    let mut live = BTreeMap::new();
    for reply in replies.iter().filter(|reply| !ENDED.contains(&text(&reply["state"]))) {
        live.insert(required(reply, "id", "an application")?, reply);
    }
    let mut attempts = attempts_by_application(attempts, context)?;
    let mut reader = Reader {
        queues,
        context,
        paths: BTreeMap::new(),
        new_queues: Vec::new(),
        unsplit: Vec::new(),
        unlabelled: 0,
    };
    let mut apps = Vec::new();
    for (&id, reply) in &live {
        let app = reader.application(id, reply, &attempts.remove(id).unwrap_or_default());
        apps.push(app.map_err(|error| error.of(format!("application {id:?}")))?);
    }
    let Reader { new_queues, unsplit, unlabelled, .. } = reader;

    let notes = &mut context.notes;
    notes.about("no holdings by partition, so all is counted in the application's own", unsplit);
    notes.about(
        "queues that the scheduler reply lacks were added with default settings",
        new_queues,
    );
    notes.about("attempts of applications that are not running were skipped", attempts.keys());
    let ids = |keep: fn(&App) -> bool| {
        apps.iter().filter(move |app| keep(app)).map(|app| &app.message.id)
    };
    notes.about(
        "reservations are given up, and their requests planned afresh",
        ids(|app| positive(&app.reserved).is_some()),
    );
    notes.about(
        "locality delays are taken as 0, since the replies do not count missed offers",
        ids(|app| {
            app.candidates.iter().flat_map(|ask| &ask.locality).any(|locality| !locality.strict)
        }),
    );
    if unlabelled > 0 {
        notes.0.push(format!("{unlabelled} containers ask for no label and are not planned here, though they may borrow this partition if it is not exclusive"));
    }
    let silent = live.iter().filter(|(_, reply)| {
        text(&reply["state"]) == "ACCEPTED" && reply.get("resourceRequests").is_none()
    });
    notes.about(
        "waiting to start, but the reply lists no resourceRequests",
        silent.map(|(id, _)| id),
    );

    let listing =
        apps.iter().zip(live.values()).filter(|(_, reply)| reply.get("resourceRequests").is_some());
    let listed: BTreeSet<_> = listing.map(|(app, _)| app.message.queue.clone()).collect();
    if context.partition.is_empty() {
        apps.extend(unlisted_requests(queues, &listed, context));
    }
    Ok(apps)
}

/// Stand-ins for the containers that a queue counts as pending, where `apps` lists no requests.
fn unlisted_requests(
    queues: &Queues,
    listed: &BTreeSet<String>,
    context: &mut Context,
) -> Vec<App> {
    let unlisted = || {
        queues
            .all
            .iter()
            .filter(|(path, queue)| queue.usage.pending_containers > 0 && !listed.contains(*path))
    };
    context.notes.about(
        "containers wait, and `apps` does not list them",
        unlisted().map(|(path, queue)| format!("{} in {path}", queue.usage.pending_containers)),
    );
    let stand_in = |(path, queue): (&String, &super::queues::Queue)| {
        let id = format!("{path}/unlisted");
        let candidate = api::Candidate {
            id: id.clone(),
            application: id.clone(),
            count: Some(queue.usage.pending_containers.min(requests::LARGEST_COUNT) as u32),
            unmodelled_constraint: "the apps reply does not list these requests".into(),
            ..Default::default()
        };
        App {
            message: api::Application { id, queue: path.clone(), ..Default::default() },
            candidates: vec![candidate],
            ..App::default()
        }
    };
    unlisted().map(stand_in).collect()
}

/// The latest first. An attempt names its application only inside other ids.
fn attempts_by_application<'a>(
    attempts: &'a [Value],
    context: &mut Context,
) -> Result<BTreeMap<String, Vec<&'a Value>>, Error> {
    let (mut numbered, mut nameless) = (Vec::new(), Vec::new());
    for attempt in attempts {
        // appattempt_CLUSTER_APP_ATTEMPT, or container_[eEPOCH_]CLUSTER_APP_ATTEMPT_CONTAINER.
        let application = ["appAttemptId", "containerId"].into_iter().find_map(|field| {
            let mut parts =
                text(&attempt[field]).split('_').skip(1).skip_while(|part| part.starts_with('e'));
            Some(format!("application_{}_{}", parts.next()?, parts.next()?))
        });
        match application {
            Some(application) => numbered.push((number(attempt, "id")?, application, attempt)),
            None => nameless.push(attempt["id"].to_string()),
        }
    }
    context.notes.about("attempts with no appAttemptId or containerId were skipped", nameless);
    numbered.sort_by_key(|&(number, ..)| number);
    let mut by_application: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (_, application, attempt) in numbered.into_iter().rev() {
        by_application.entry(application).or_default().push(attempt);
    }
    Ok(by_application)
}

fn names(joined: &Value) -> Vec<String> {
    text(joined)
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty() && *name != ANYWHERE)
        .map(str::to_owned)
        .collect()
}

struct Reader<'a> {
    queues: &'a mut Queues,
    context: &'a Context<'a>,
    /// By the name that an application gives its queue.
    paths: BTreeMap<String, String>,
    new_queues: Vec<String>,
    /// Applications whose holdings the reply does not split by partition.
    unsplit: Vec<String>,
    /// Containers that ask for no label, where this partition has one.
    unlabelled: u64,
}

impl Reader<'_> {
    fn application(&mut self, id: &str, reply: &Value, attempts: &[&Value]) -> Result<App, Error> {
        let name = text(&reply["queue"]);
        let path = match self.paths.entry(name.to_owned()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                new.insert(self.queues.resolve(name, &mut self.new_queues)?).clone()
            }
        };
        let queue = self.queues.all.get(&path);
        let home = json::partition(&reply["appNodeLabelExpression"])
            .or(queue.map(|queue| queue.default_partition.as_str()))
            .unwrap_or("")
            .to_owned();
        let has_priority = queue.is_none_or(|queue| queue.order == Order::PriorityThenFifo);
        let [held, master, reserved] = self.holdings(id, reply, &home)?;
        let current =
            attempts.first().map_or_else(Vec::new, |latest| names(&latest["blacklistedNodes"]));
        let started = number(reply, "startedTime")?.filter(|&millis| millis > 0);
        let state = text(&reply["state"]);
        if state != "RUNNING" && !STARTING.contains(&state) {
            return Err(Error::Content(format!("its `state` {state:?} is unknown")));
        }
        let mut app = App {
            message: api::Application {
                id: id.to_owned(),
                queue: path,
                user: text(&reply["user"]).to_owned(),
                allocated: positive(&held),
                // `amUsed` is set before the master has a container.
                master_allocated: positive(&each(&master, &held, i64::min)),
                priority: if has_priority { priority(reply)? } else { 0 },
                submitted_at: started.map(|millis| api::Timestamp {
                    seconds: millis / 1000,
                    nanos: (millis % 1000) as i32 * 1_000_000,
                }),
                blacklist: (!current.is_empty())
                    .then(|| api::Blacklist { current, ..Default::default() }),
                ..Default::default()
            },
            candidates: self.candidates(id, reply, &home)?,
            name: text(&reply["name"]).to_owned(),
            diagnostics: text(&reply["diagnostics"]).to_owned(),
            has_started: state == "RUNNING" || positive(&held).is_some(),
            reserved,
            running_containers: number(reply, "runningContainers")?,
        };
        // Until its master runs, an application can ask for nothing else.
        if state != "RUNNING" && reply["unmanagedApplication"] != true {
            mark_as_master(&mut app.candidates, attempts);
        }
        count_evictions(&mut app, reply)?;
        self.queues.attribute(&app);
        Ok(app)
    }

    /// In this partition: all that it holds, its master, and what is reserved for it.
    fn holdings(&mut self, id: &str, reply: &Value, home: &str) -> Result<[Resources; 3], Error> {
        if let Some(entries) = reply.pointer("/resourceInfo/resourceUsagesByPartition") {
            let usage = of_partition(entries, self.context.partition);
            return Ok([
                resources(&usage["used"])?,
                resources(&usage["amUsed"])?,
                resources(&usage["reserved"])?,
            ]);
        }
        let held = flat_resources(reply, ["allocatedMB", "allocatedVCores", "allocatedGPUs"])?;
        let reserved = flat_resources(reply, ["reservedMB", "reservedVCores", "reservedGPUs"])?;
        let is_the_only_partition = self.context.other_partitions.is_empty();
        if !is_the_only_partition && positive(&held).is_some() {
            self.unsplit.push(id.to_owned());
        }
        Ok(match is_the_only_partition || home == self.context.partition {
            true => [held, Resources::default(), positive(&reserved).unwrap_or_default()],
            false => Default::default(),
        })
    }

    fn candidates(
        &mut self,
        id: &str,
        reply: &Value,
        home: &str,
    ) -> Result<Vec<api::Candidate>, Error> {
        let mut candidates = Vec::new();
        for (label, mut candidate) in requests::read(id, &reply["resourceRequests"])? {
            let partition = label.unwrap_or(home);
            if partition == self.context.partition {
                candidates.push(candidate);
            } else if partition.is_empty() {
                self.unlabelled += u64::from(candidate.count());
                // With no unlabelled node, borrowing is all that they can wait for.
                if !self.context.other_partitions.contains("") {
                    candidate.unmodelled_constraint = "borrowing a labelled partition".into();
                    candidates.push(candidate);
                }
            }
        }
        Ok(candidates)
    }
}

/// YARN counts preemptions by application, so they are spread over all that it runs and asks for:
/// one that lost 3 of 1,000 containers has not had any of them evicted three times.
fn count_evictions(app: &mut App, reply: &Value) -> Result<(), Error> {
    let of_masters = number(reply, "numAMContainerPreempted")?.unwrap_or(0);
    let of_others = number(reply, "numNonAMContainerPreempted")?.unwrap_or(0);
    let masters = i64::from(reply["unmanagedApplication"] != true);
    let running = app.running_containers.unwrap_or(0).saturating_sub(masters).max(0);
    let asked = app.candidates.iter().map(|candidate| i64::from(candidate.count()));
    let containers = asked.fold(running, i64::saturating_add).max(1);
    for candidate in &mut app.candidates {
        let times = if candidate.application_master { of_masters } else { of_others / containers };
        candidate.times_evicted = times.clamp(0, u32::MAX.into()) as u32;
    }
    Ok(())
}

fn mark_as_master(candidates: &mut [api::Candidate], attempts: &[&Value]) {
    // Only attempts that had a master report the system's list.
    let reported = attempts.iter().find_map(|attempt| attempt.get("nodesBlacklistedBySystem"));
    let avoid = reported.map(names).filter(|hosts| !hosts.is_empty()).map(|values| {
        api::LabelRequirement { key: HOST_LABEL.into(), operator: Operator::NotIn.into(), values }
    });
    for candidate in candidates {
        candidate.application_master = true;
        candidate.node_requirements.extend(avoid.clone());
    }
}
