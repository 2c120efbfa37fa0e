//! The tree of queues, whether it comes from a reply or a file. Queues are named by their full
//! paths, and `root` is the request's root.

use std::collections::BTreeMap;

use schedpolicy_api::{self as api, ApplicationOrder, Calculator, Resources};

use super::Context;
use super::amounts::{caps, each, in_every_resource, minus, plus};
use super::applications::App;
use super::json::positive;
use crate::Error;

pub const ROOT: &str = "root";

#[derive(Clone, Copy, PartialEq)]
pub enum Scheduler {
    Capacity,
    Fair,
    Fifo,
    Unknown,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    Fair,
    Fifo,
    /// The Capacity Scheduler's FIFO, the only order in which applications' priorities count.
    PriorityThenFifo,
}

#[derive(Clone, Default)]
pub struct Queue {
    pub weight: Option<u32>,
    pub priority: i32,
    pub guaranteed: Resources,
    pub maximum: Option<api::ResourceCaps>,
    /// Set where the amounts are percentages of this.
    pub sized_for: Option<Resources>,
    pub order: Order,
    pub master_limit: Option<Resources>,
    pub user_master_limit: Option<Resources>,
    pub users: Option<UserSettings>,
    pub max_running_applications: Option<i64>,
    /// Where requests with no label expression go.
    pub default_partition: String,
    pub usage: Usage,
    /// What a note says of the queue, if something waits in it.
    pub caveats: Vec<&'static str>,
}

#[derive(Clone)]
pub struct UserSettings {
    /// `minimum-user-limit-percent`, as a fraction.
    pub least_part: f64,
    /// `user-limit-factor`. Negative: only the queue's maximum limits a user.
    pub factor: f64,
    pub weights: BTreeMap<String, f64>,
}

/// A leaf's. Listed applications are taken out of it.
#[derive(Clone, Default)]
pub struct Usage {
    pub held: Resources,
    /// Older replies do not tell reservations apart.
    pub includes_reserved: bool,
    /// In the Capacity Scheduler, also masters that are let in and have no container yet.
    pub masters: Resources,
    pub pending_containers: i64,
}

pub struct Queues {
    pub scheduler: Scheduler,
    /// By path, without the root.
    pub all: BTreeMap<String, Queue>,
    /// With how it is known.
    pub calculator: Option<(Calculator, &'static str)>,
    /// By user, over all queues. The empty name stands for every other user.
    pub max_running_of_users: BTreeMap<String, i64>,
    pub max_running_applications: Option<i64>,
    /// The settings are a file's, so what the ResourceManager has decided no longer holds.
    pub is_edited: bool,
}

pub fn parent_of(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// The path and its ancestors, with the root.
pub fn ancestry(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(parent_of(path)))
        .take_while(|path| !path.is_empty())
}

pub fn last_part(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

impl Queues {
    pub fn new(scheduler: Scheduler) -> Self {
        Self {
            scheduler,
            all: BTreeMap::new(),
            calculator: None,
            max_running_of_users: BTreeMap::new(),
            max_running_applications: None,
            is_edited: false,
        }
    }

    pub fn of_fifo_scheduler() -> Self {
        let only = Queue { order: Order::Fifo, ..Queue::default() };
        Self {
            all: [(format!("{ROOT}.default"), only)].into(),
            calculator: Some((Calculator::Default, "the FIFO Scheduler has no other")),
            ..Self::new(Scheduler::Fifo)
        }
    }

    /// All the paths below a queue.
    pub fn below(&self, path: &str) -> impl Iterator<Item = &String> {
        let prefix = format!("{path}.");
        let from_prefix = self.all.range(prefix.clone()..).map(|(path, _)| path);
        from_prefix.take_while(move |path| path.starts_with(&prefix))
    }

    pub fn children<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a String> {
        self.below(path).filter(move |below| parent_of(below) == path)
    }

    pub fn is_leaf(&self, path: &str) -> bool {
        self.below(path).next().is_none()
    }

    /// A file's queues, holding what the reply's do.
    pub fn with_usage_of(mut self, replied: Self) -> Result<Self, Error> {
        self.is_edited = true;
        for (path, Queue { usage, .. }) in replied.all {
            let is_leaf = self.is_leaf(&path);
            match self.all.get_mut(&path) {
                Some(queue) if is_leaf => queue.usage = usage,
                _ if positive(&usage.held).is_none() => {}
                _ => return Err(not_a_leaf(&path)),
            }
        }
        Ok(self)
    }

    /// The path of the leaf that an application names, in full or by its last part. It is empty if
    /// there are no queues. A leaf made since the reply is added, and named in `added`.
    pub fn resolve(&mut self, name: &str, added: &mut Vec<String>) -> Result<String, Error> {
        if self.all.is_empty() || self.scheduler == Scheduler::Fifo {
            return Ok(self.all.keys().next().cloned().unwrap_or_default());
        }
        let below_root = name.strip_prefix("root.").unwrap_or(name);
        let path = format!("{ROOT}.{}", if name.is_empty() { "default" } else { below_root });
        if !name.contains('.') {
            let is_meant = |path: &&String| last_part(path) == name && self.is_leaf(path);
            match self.all.keys().filter(is_meant).collect::<Vec<_>>()[..] {
                [] => {}
                [path] => return Ok(path.clone()),
                ref several => {
                    let problem = format!("its queue {name:?} could be any of {several:?}");
                    return Err(Error::Content(problem));
                }
            }
        }
        let is_known = self.all.contains_key(&path);
        if !self.is_leaf(&path)
            || (!is_known && self.is_edited && self.scheduler == Scheduler::Capacity)
        {
            return Err(not_a_leaf(&path));
        }
        if !is_known {
            for missing in ancestry(&path).filter(|&path| path != ROOT) {
                self.all.entry(missing.to_owned()).or_default();
            }
            added.push(path.clone());
        }
        Ok(path)
    }

    /// Takes what an application holds out of what its queue is known to hold besides.
    pub fn attribute(&mut self, app: &App) {
        let Some(queue) = self.all.get_mut(&app.message.queue) else { return };
        let Queue { usage, master_limit, .. } = queue;
        usage.held = minus(&usage.held, &app.held());
        if usage.includes_reserved {
            usage.held = minus(&usage.held, &app.reserved);
        }
        if self.scheduler == Scheduler::Capacity {
            // Masters that were let in start even if the limit has shrunk since.
            if let Some(limit) = master_limit.as_mut().filter(|_| !self.is_edited) {
                *limit = each(limit, &usage.masters, i64::max);
            }
            usage.masters = minus(&usage.masters, &plus(&app.master_held(), &app.master_asked()));
        }
    }

    pub fn note_what_binds(&self, apps: &[App], context: &mut Context) {
        let mut by_caveat: BTreeMap<&str, std::collections::BTreeSet<&str>> = BTreeMap::new();
        for app in apps.iter().filter(|app| !app.candidates.is_empty()) {
            for (path, queue) in
                ancestry(&app.message.queue).filter_map(|path| self.all.get_key_value(path))
            {
                for caveat in &queue.caveats {
                    by_caveat.entry(caveat).or_default().insert(path);
                }
            }
        }
        by_caveat.into_iter().for_each(|(caveat, paths)| context.notes.about(caveat, paths));
    }

    pub fn finish(
        self,
        mut user_limits: BTreeMap<String, Vec<api::UserLimit>>,
        calculator: Calculator,
        capacity: &Resources,
    ) -> Vec<api::Queue> {
        let message = |(path, queue): (&String, &Queue)| {
            let for_any = api::Queue {
                name: path.clone(),
                parent: Some(parent_of(path)).filter(|&parent| parent != ROOT).unwrap_or("").into(),
                weight: queue.weight,
                priority: queue.priority,
                guaranteed: positive(&queue.guaranteed),
                maximum: queue.maximum.clone(),
                sized_for: queue.sized_for.clone(),
                ..Default::default()
            };
            if !self.is_leaf(path) {
                return for_any;
            }
            // Under Default the limit's other amounts mean nothing, but Dominant may be tried on it.
            let master_limit = queue.master_limit.as_ref().map(|limit| match calculator {
                Calculator::Dominant => limit.clone(),
                _ => in_every_resource(limit, capacity, calculator),
            });
            let order = if queue.order == Order::Fair {
                ApplicationOrder::Unspecified
            } else {
                ApplicationOrder::Fifo
            };
            api::Queue {
                application_order: order.into(),
                other_allocated: positive(&queue.usage.held),
                other_master_allocated: positive(&queue.usage.masters),
                master_maximum: master_limit.and_then(|limit| caps(&limit, capacity)),
                user_limits: user_limits.remove(path).unwrap_or_default(),
                ..for_any
            }
        };
        self.all.iter().map(message).collect()
    }
}

fn not_a_leaf(path: &str) -> Error {
    Error::Content(format!("the queue {path:?} has applications, so it must be there as a leaf"))
}
