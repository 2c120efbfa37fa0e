//! YARN's limits on users and on running applications, in the request's terms.

use std::collections::{BTreeMap, HashMap};

use schedpolicy_api::{self as api, Calculator, Resources};

use super::Context;
use super::amounts::{caps, each, fits, in_every_resource, minus, part, plus, share};
use super::applications::App;
use super::json::positive;
use super::queues::{Queue, Queues, ROOT, Scheduler, UserSettings, ancestry};

/// Marks the requests of applications that YARN does not let start yet, whatever room there is.
pub fn hold_back_applications(
    queues: &Queues,
    apps: &mut [App],
    calculator: Calculator,
    context: &mut Context,
) {
    let mut in_order: Vec<_> = apps.iter_mut().collect();
    in_order.sort_by_key(|app| {
        (!is_let_in(app, queues), app.message.submitted_at.map(|time| (time.seconds, time.nanos)))
    });
    let (mut running, mut by_cause) = (Running::default(), BTreeMap::<_, Vec<_>>::new());
    for app in in_order {
        match (!is_let_in(app, queues)).then(|| running.obstacle(app, queues, calculator)).flatten()
        {
            None => running.add(app),
            Some(cause) => {
                app.candidates
                    .iter_mut()
                    .for_each(|ask| ask.unmodelled_constraint.clone_from(&cause));
                by_cause.entry(cause).or_default().push(app.message.id.clone());
            }
        }
    }
    by_cause
        .into_iter()
        .for_each(|(cause, ids)| context.notes.about(&format!("held back by {cause}"), ids));
}

fn is_let_in(app: &App, queues: &Queues) -> bool {
    app.has_started || (!queues.is_edited && app.diagnostics.contains("Application is Activated"))
}

/// The applications that have been let in.
#[derive(Default)]
struct Running {
    by_queue: HashMap<String, i64>,
    by_user: HashMap<String, i64>,
    /// By leaf, then by user.
    masters: HashMap<String, HashMap<String, Resources>>,
}

impl Running {
    fn add(&mut self, app: &App) {
        let api::Application { queue, user, .. } = &app.message;
        ancestry(queue).for_each(|path| *self.by_queue.entry(path.to_owned()).or_default() += 1);
        *self.by_user.entry(user.clone()).or_default() += 1;
        let masters =
            self.masters.entry(queue.clone()).or_default().entry(user.clone()).or_default();
        *masters = plus(masters, &plus(&app.master_held(), &app.master_asked()));
    }

    fn obstacle(&self, app: &App, queues: &Queues, calculator: Calculator) -> Option<String> {
        let api::Application { queue, user, .. } = &app.message;
        let setting =
            if queues.scheduler == Scheduler::Fair { "maxApps" } else { "maxParallelApps" };
        let is_full = |limit: Option<i64>, count: Option<&i64>| {
            limit.is_some_and(|limit| *count.unwrap_or(&0) >= limit)
        };
        let limit_of = |path: &str| match path {
            ROOT => queues.max_running_applications,
            _ => queues.all.get(path)?.max_running_applications,
        };
        if let Some(path) =
            ancestry(queue).find(|&path| is_full(limit_of(path), self.by_queue.get(path)))
        {
            return Some(format!("{setting} of {path}"));
        }
        let of_users = &queues.max_running_of_users;
        // No reply has users' limits, but the Fair Scheduler says when one binds.
        let is_reported =
            !queues.is_edited && app.diagnostics.contains("maximum limit of runnable applications");
        if is_reported
            || is_full(of_users.get(user).or(of_users.get("")).copied(), self.by_user.get(user))
        {
            return Some(format!("{setting} of the user {user}"));
        }
        // A queue's first master is always let in.
        let own = self.masters.get(queue)?.get(user).cloned().unwrap_or_default();
        let limit = queues.all.get(queue)?.user_master_limit.as_ref()?;
        let asked = positive(&app.master_asked())?;
        (!fits(&plus(&own, &asked), limit, calculator))
            .then(|| format!("the master limit of the user {user} in {queue}"))
    }
}

#[derive(Default)]
struct User {
    held: Resources,
    /// What it holds and asks for.
    demand: Resources,
    sizes: Vec<Resources>,
}

/// The Capacity Scheduler's user limits, by leaf.
pub fn of_users(
    queues: &Queues,
    apps: &[App],
    calculator: Calculator,
    context: &mut Context,
) -> BTreeMap<String, Vec<api::UserLimit>> {
    let capacity = &context.capacity;
    let mut leaves: BTreeMap<&str, BTreeMap<&str, User>> = BTreeMap::new();
    for app in apps.iter().filter(|app| !app.message.user.is_empty()) {
        let user =
            leaves.entry(&app.message.queue).or_default().entry(&app.message.user).or_default();
        user.held = plus(&user.held, &app.held());
        user.demand = plus(&user.demand, &app.held());
        for ask in app.candidates.iter().filter(|ask| ask.unmodelled_constraint.is_empty()) {
            let size = ask.resources.clone().unwrap_or_default();
            user.demand = plus(&user.demand, &part(&size, ask.count().into()));
            user.sizes.push(size);
        }
    }
    let (mut limits, mut binding) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (path, users) in leaves {
        let Some(queue @ Queue { users: Some(settings), .. }) = queues.all.get(path) else {
            continue;
        };
        let for_weight_one = limit_in(queue, settings, &users, capacity, calculator);
        for (name, user) in users {
            let weighted = part(&for_weight_one, settings.weight(name));
            let limit = in_every_resource(&weighted, capacity, calculator);
            let Some(maximum) = caps(&one_container_past(&limit, &user, calculator), capacity)
            else {
                continue;
            };
            if !user.sizes.is_empty() && !fits(&user.demand, &limit, calculator) {
                binding.push(format!("{name} in {path}"));
            }
            limits
                .entry(path.to_owned())
                .or_default()
                .push(api::UserLimit { user: name.to_owned(), maximum: Some(maximum) });
        }
    }
    context.notes.about("users who ask for more than their user limit", binding);
    limits
}

impl UserSettings {
    fn weight(&self, user: &str) -> f64 {
        self.weights.get(user).copied().unwrap_or(1.0)
    }
}

/// Where Hadoop's limit ends up if the queue fills. Until then it rises with what the queue holds.
fn limit_in(
    queue: &Queue,
    settings: &UserSettings,
    users: &BTreeMap<&str, User>,
    capacity: &Resources,
    calculator: Calculator,
) -> Resources {
    let at_most = |(name, all)| {
        (name, queue.maximum.as_ref().and_then(|caps| caps.amount(name)).unwrap_or(all))
    };
    let full: Resources = capacity.amounts().map(at_most).collect();
    let mut limit = capacity.clone();
    if settings.factor >= 0.0 && positive(&queue.guaranteed).is_some() {
        limit = part(&queue.guaranteed, settings.factor);
    }
    // Users who want less than an equal part leave the rest to the others.
    let mut demands: Vec<_> = (users.iter())
        .map(|(name, user)| (settings.weight(name), &user.demand))
        .map(|(weight, demand)| (share(demand, &full, calculator) / weight, weight, demand))
        .collect();
    demands.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut left, mut weights) = (full.clone(), demands.iter().map(|user| user.1).sum::<f64>());
    for (wanted, weight, demand) in &demands[..demands.len().saturating_sub(1)] {
        let equal_part = (share(&left, &full, calculator) / weights).max(settings.least_part);
        if *wanted > equal_part {
            let shared = part(&full, equal_part);
            let is_lower =
                share(&shared, capacity, calculator) < share(&limit, capacity, calculator);
            return if is_lower && equal_part < 1.0 { shared } else { limit };
        }
        (left, weights) = (minus(&left, demand), weights - weight);
    }
    limit
}

/// YARN refuses only a user that is already over its limit, so one container may pass it.
fn one_container_past(limit: &Resources, user: &User, calculator: Calculator) -> Resources {
    let extreme = |choose: fn(i64, i64) -> i64| {
        user.sizes
            .iter()
            .cloned()
            .reduce(|one, other| each(&one, &other, choose))
            .unwrap_or_default()
    };
    let with_smallest = plus(limit, &extreme(i64::min));
    match fits(&user.held, limit, calculator) {
        true => each(&with_smallest, &plus(&user.held, &extreme(i64::max)), i64::max),
        false => with_smallest,
    }
}
