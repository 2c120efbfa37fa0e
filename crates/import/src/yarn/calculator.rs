//! Which calculator the cluster uses, which no reply says, and the cores that Default hides.

use schedpolicy_api::{self as api, CPU, Calculator};

use super::applications::App;
use super::queues::{Queues, Scheduler, ancestry, last_part};
use super::{Context, Options};
use crate::Error;

const ONE_CORE: i64 = 1000;

pub fn choose(
    options: &Options,
    queues: &Queues,
    nodes: &[api::Node],
    apps: &[App],
    context: &mut Context,
) -> Calculator {
    let (calculator, evidence) = match options.calculator {
        Some(calculator) => (calculator, "as given"),
        None => queues.calculator.unwrap_or_else(|| guess(nodes, apps, context)),
    };
    let name = if calculator == Calculator::Default { "Default" } else { "Dominant" };
    context.notes.0.push(format!("the calculator is {name}: {evidence}"));
    let hides_cores = calculator == Calculator::Default && queues.scheduler != Scheduler::Fair;
    if hides_cores
        && options.cores.is_empty()
        && asked_cores(apps).next().is_some()
        && has_one_core_each(apps)
    {
        context.notes.0.push("Default rewrites every request to 1 vcore, so the real demand for cpu is unknown: give it with --cores".into());
    }
    calculator
}

fn guess(nodes: &[api::Node], apps: &[App], context: &Context) -> (Calculator, &'static str) {
    let cpu = |resources: &Option<api::Resources>| {
        resources.as_ref().map_or(0, |resources| resources.amount(CPU))
    };
    if nodes.iter().any(|node| cpu(&node.allocated) > cpu(&node.capacity)) {
        (Calculator::Default, "some nodes have handed out more vcores than they have")
    } else if !context.capacity.extended.is_empty() {
        (Calculator::Dominant, "Default does not start with a third resource type")
    } else if has_one_core_each(apps) {
        (Calculator::Default, "assumed, as no container has more than 1 vcore; see --calculator")
    } else {
        (Calculator::Dominant, "some containers have more than 1 vcore")
    }
}

fn asked_cores(apps: &[App]) -> impl Iterator<Item = i64> {
    apps.iter()
        .flat_map(|app| &app.candidates)
        .filter_map(|ask| Some(ask.resources.as_ref()?.cpu_millis))
}

fn has_one_core_each(apps: &[App]) -> bool {
    let holds_no_more = |app: &App| {
        app.running_containers
            .is_none_or(|count| app.held().cpu_millis <= count.max(0).saturating_mul(ONE_CORE))
    };
    asked_cores(apps).all(|millis| millis <= ONE_CORE) && apps.iter().all(holds_no_more)
}

/// Of several names that match an application, the last counts. Masters keep their one core.
pub fn set_cores(
    cores: &[(String, i64)],
    apps: &mut [App],
    nodes: &mut [api::Node],
    context: &mut Context,
) -> Result<(), Error> {
    let matches = |name: &str, app: &App| {
        let mut queues = ancestry(&app.message.queue);
        name == app.message.id
            || name == app.name
            || queues.any(|path| name == path || name == last_part(path))
    };
    if let Some((name, _)) =
        cores.iter().find(|(name, _)| !apps.iter().any(|app| matches(name, app)))
    {
        return Err(Error::Content(format!(
            "--cores: {name:?} is no application, and no queue that has one"
        )));
    }
    let (mut added, mut unknown) = (0_i128, Vec::new());
    for app in apps {
        let Some(&(_, millis)) = cores.iter().rfind(|(name, _)| matches(name, app)) else {
            unknown.extend((!cores.is_empty()).then(|| app.message.id.clone()));
            continue;
        };
        let tasks = app.candidates.iter_mut().filter(|ask| !ask.application_master);
        tasks.flat_map(|ask| &mut ask.resources).for_each(|size| size.cpu_millis = millis);
        if let Some(held) = &mut app.message.allocated {
            let containers = app.running_containers.unwrap_or(held.cpu_millis / ONE_CORE);
            let real = (containers - 1).max(0).saturating_mul(millis).saturating_add(ONE_CORE);
            added += i128::from(real) - i128::from(held.cpu_millis);
            held.cpu_millis = real;
        }
    }
    context.notes.about("no --cores for these, so they keep the vcores of the reply", unknown);
    let before: i128 =
        nodes.iter().flat_map(|node| &node.allocated).map(|held| i128::from(held.cpu_millis)).sum();
    if added != 0 && before > 0 {
        context.notes.0.push("the replies do not say whose containers a node runs, so the cores of those that run are spread evenly".into());
        for held in nodes.iter_mut().flat_map(|node| &mut node.allocated) {
            let scaled = i128::from(held.cpu_millis).saturating_mul(before + added) / before;
            held.cpu_millis = scaled.clamp(0, i64::MAX.into()) as i64;
        }
    }
    Ok(())
}
