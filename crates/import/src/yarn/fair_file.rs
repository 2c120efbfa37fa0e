//! `fair-scheduler.xml`, the Fair Scheduler's allocation file.

use roxmltree::Node;
use schedpolicy_api::{CPU, MEMORY, ResourceCaps, Resources};

use super::Context;
use super::amounts::part;
use super::capacity_file::amount;
use super::fair_reply::{apply_policy, calculator};
use super::json::positive;
use super::queues::{Queue, Queues, ROOT, Scheduler};
use crate::Error;

/// Weights are read to a thousandth.
const WEIGHT_ONE: f64 = 1000.0;
const DEEPEST: usize = 64;

pub fn read(allocations: Node, replied: &Queues, context: &Context) -> Result<Queues, Error> {
    let mut file =
        File { allocations, capacity: &context.capacity, queues: Queues::new(Scheduler::Fair) };
    let is_root = |queue: &Node| {
        queue.attribute("name").is_some_and(|name| name.trim().eq_ignore_ascii_case(ROOT))
    };
    let root = children(allocations).find(is_root);
    file.queues.calculator = Some(calculator(file.policy(root)));
    file.queues.max_running_applications = number(root, "maxRunningApps")?.map(|most| most as i64);
    let users = allocations.children().filter(|node| node.has_tag_name("user"));
    let limits = users.map(|user| (user.attribute("name").unwrap_or(""), user, "maxRunningApps"));
    for (user, element, tag) in limits.chain([("", allocations, "userMaxAppsDefault")]) {
        let most = number(Some(element), tag)?;
        file.queues.max_running_of_users.extend(most.map(|most| (user.to_owned(), most as i64)));
    }
    file.add_children(root.unwrap_or(allocations), ROOT)?;
    // The scheduler makes the queues that applications name and the file lacks.
    for path in replied.all.keys() {
        if !file.queues.all.contains_key(path) {
            file.add(None, path)?;
        }
    }
    Ok(file.queues)
}

fn children<'a>(parent: Node<'a, 'a>) -> impl Iterator<Item = Node<'a, 'a>> {
    parent.children().filter(|node| node.has_tag_name("queue") || node.has_tag_name("pool"))
}

fn setting<'a>(element: Option<Node<'a, 'a>>, tag: &str) -> Option<&'a str> {
    let text = element?.children().rfind(|node| node.has_tag_name(tag))?.text()?;
    Some(text.trim()).filter(|text| !text.is_empty())
}

fn number(element: Option<Node>, tag: &str) -> Result<Option<f64>, Error> {
    let parse = |text: &str| {
        let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number.ok_or_else(|| {
            Error::Content(format!("<{tag}>: {text:?} is not a number of 0 or more"))
        })
    };
    setting(element, tag).map(parse).transpose()
}

struct File<'a> {
    allocations: Node<'a, 'a>,
    capacity: &'a Resources,
    queues: Queues,
}

impl<'a> File<'a> {
    fn policy(&self, element: Option<Node<'a, 'a>>) -> &'a str {
        let own = setting(element, "schedulingPolicy").or(setting(element, "schedulingMode"));
        own.or(setting(Some(self.allocations), "defaultQueueSchedulingPolicy")).unwrap_or("fair")
    }

    fn add_children(&mut self, parent: Node<'a, 'a>, parent_path: &str) -> Result<(), Error> {
        for child in children(parent) {
            let name = child.attribute("name").unwrap_or("").trim();
            if name.is_empty() || name.contains('.') {
                return Err(Error::Content(format!(
                    "a queue in {parent_path:?} is named {name:?}: it needs a name with no dot"
                )));
            } else if parent_path.matches('.').count() > DEEPEST {
                return Err(Error::Content(format!("more than {DEEPEST} levels of queues")));
            }
            let path = format!("{parent_path}.{name}");
            self.add(Some(child), &path).map_err(|error| error.of(format!("queue {path:?}")))?;
            self.add_children(child, &path)?;
        }
        Ok(())
    }

    fn add(&mut self, element: Option<Node<'a, 'a>>, path: &str) -> Result<(), Error> {
        let defaults = Some(self.allocations);
        let least = setting(element, "minResources");
        let most =
            setting(element, "maxResources").or(setting(defaults, "queueMaxResourcesDefault"));
        let most_running =
            number(element, "maxRunningApps")?.or(number(defaults, "queueMaxAppsDefault")?);
        let stated: Vec<_> = least.iter().chain(&most).collect();
        let is_in_percent = !stated.is_empty() && stated.iter().all(|text| text.contains('%'));
        let mut queue = Queue {
            weight: Some((number(element, "weight")?.unwrap_or(1.0) * WEIGHT_ONE).round() as u32),
            guaranteed: least
                .map(|text| self.amounts(text))
                .transpose()?
                .into_iter()
                .flatten()
                .collect(),
            maximum: most
                .map(|text| self.amounts(text).map(ResourceCaps::from_iter))
                .transpose()?,
            sized_for: positive(self.capacity).filter(|_| is_in_percent),
            max_running_applications: most_running.map(|most| most as i64),
            ..Queue::default()
        };
        apply_policy(&mut queue, self.policy(element), self.queues.calculator);
        self.queues.all.insert(path.to_owned(), queue);
        Ok(())
    }

    /// `8192 mb, 4 vcores`, `memory-mb=8192, vcores=50%`, `50% memory, 25% cpu` or `50%`.
    fn amounts(&self, text: &'a str) -> Result<Vec<(&'a str, i64)>, Error> {
        let part_of_all = |percent: &str| {
            let percent = percent.trim().strip_suffix('%')?.trim().parse::<f64>().ok()?;
            (0.0..=100.0).contains(&percent).then(|| part(self.capacity, percent / 100.0))
        };
        if let Some(parts) = part_of_all(text) {
            return Ok(self
                .capacity
                .amounts()
                .map(|(name, _)| (name, parts.amount(name)))
                .collect());
        }
        let one = |item: &'a str| {
            let unit_first = item.split_once('=');
            let (name, value) = unit_first.or_else(|| {
                let (value, unit) = item.split_at(item.find(char::is_alphabetic)?);
                Some((unit, value))
            })?;
            let name = match name.trim().to_lowercase().as_str() {
                "mb" | "memory" | "memory-mb" => MEMORY,
                "vcores" | "cpu" => CPU,
                _ => unit_first?.0.trim(),
            };
            match part_of_all(value) {
                Some(parts) => Some((name, parts.amount(name))),
                None => amount(if name == CPU { "vcores" } else { name }, value),
            }
        };
        let amounts: Option<_> = text.split(',').map(one).collect();
        amounts.ok_or_else(|| {
            Error::Content(format!(
                "{text:?} is not an amount such as \"8192 mb, 4 vcores\" or \"50%\""
            ))
        })
    }
}
