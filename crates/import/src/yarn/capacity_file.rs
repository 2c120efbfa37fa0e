//! `capacity-scheduler.xml`, worked out as the ResourceManager would at start.

use std::collections::BTreeMap;

use roxmltree::Node;
use schedpolicy_api::{CPU, Calculator, MEMORY, Resources, parse_quantity};

use super::Context;
use super::amounts::{MILLION, caps, each, part, plus, share};
use super::capacity_reply::master_limit;
use super::json::{MIB, positive};
use super::queues::{Order, Queue, Queues, ROOT, Scheduler, UserSettings, last_part, parent_of};
use crate::Error;

const PREFIX: &str = "yarn.scheduler.capacity.";
/// The default of `yarn.scheduler.minimum-allocation-mb`, to which master limits are rounded up.
const MINIMUM_ALLOCATION: i64 = 1024 * MIB;
const DEEPEST: usize = 64;
/// The switch that lets a parent create queues, and where their settings are.
const TEMPLATES: [(&str, &str); 3] = [
    ("auto-create-child-queue.enabled", "leaf-queue-template"),
    ("auto-queue-creation-v2.enabled", "auto-queue-creation-v2.leaf-template"),
    ("auto-queue-creation-v2.enabled", "auto-queue-creation-v2.template"),
];

pub fn read(configuration: Node, replied: &Queues, context: &Context) -> Result<Queues, Error> {
    let mut properties = BTreeMap::new();
    for property in configuration.children().filter(|node| node.has_tag_name("property")) {
        let field = |name| {
            let element = property.children().find(|node| node.has_tag_name(name));
            element.and_then(|node| node.text()).or(property.attribute(name)).unwrap_or("").trim()
        };
        if let Some(key) = field("name").strip_prefix(PREFIX).filter(|_| !field("value").is_empty())
        {
            properties.insert(key, field("value"));
        }
    }
    let mut file = File { properties, replied, context, queues: Queues::new(Scheduler::Capacity) };
    if file.get(ROOT, "queues").is_none() {
        return Err(Error::Content(format!(
            "the XML file has no {PREFIX}root.queues: is it capacity-scheduler.xml?"
        )));
    }
    let is_dominant =
        file.properties.get("resource-calculator").is_some_and(|class| class.contains("Dominant"));
    let calculator = if is_dominant { Calculator::Dominant } else { Calculator::Default };
    if !is_dominant && !context.capacity.extended.is_empty() {
        return Err(Error::Content(format!(
            "the nodes have a third resource type, so {PREFIX}resource-calculator must be the DominantResourceCalculator"
        )));
    }
    file.queues.calculator = Some((calculator, "capacity-scheduler.xml says so"));
    file.queues.max_running_applications =
        file.or_global(ROOT, "max-parallel-apps")?.map(|most| most as i64);
    for key in file.properties.keys() {
        if let Some(user) =
            key.strip_prefix("user.").and_then(|key| key.strip_suffix("max-parallel-apps"))
        {
            let most = file.number("", key)?.unwrap_or_default() as i64;
            file.queues.max_running_of_users.insert(user.trim_end_matches('.').into(), most);
        }
    }
    file.add_children(ROOT, [&context.capacity; 2], calculator)?;
    Ok(file.queues)
}

enum Capacity {
    Percent(f64),
    Weight(f64),
    Absolute(Resources),
}

struct File<'a> {
    /// Without the prefix.
    properties: BTreeMap<&'a str, &'a str>,
    replied: &'a Queues,
    context: &'a Context<'a>,
    queues: Queues,
}

fn key(path: &str, setting: &str) -> String {
    if path.is_empty() { setting.to_owned() } else { format!("{path}.{setting}") }
}

fn invalid(path: &str, setting: &str, problem: impl std::fmt::Display) -> Error {
    Error::Content(format!("{PREFIX}{}: {problem}", key(path, setting)))
}

impl<'a> File<'a> {
    fn get(&self, path: &str, setting: &str) -> Option<&'a str> {
        let own = self.properties.get(key(path, setting).as_str());
        let from_template = || {
            let mut templates = self.templates(parent_of(path)).filter(|_| self.is_created(path));
            templates.find_map(|template| {
                self.properties.get(format!("{}.{template}.{setting}", parent_of(path)).as_str())
            })
        };
        own.or_else(from_template).copied()
    }

    fn templates(&self, parent: &str) -> impl Iterator<Item = &'static str> {
        let is_on = move |switch| {
            self.properties
                .get(key(parent, switch).as_str())
                .is_some_and(|on| on.eq_ignore_ascii_case("true"))
        };
        TEMPLATES.into_iter().filter(move |(switch, _)| is_on(switch)).map(|(_, template)| template)
    }

    fn listed(&self, parent: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let names = self.properties.get(key(parent, "queues").as_str()).copied().unwrap_or("");
        names.split(',').map(str::trim).filter(|name| !name.is_empty())
    }

    /// Whether the ResourceManager made it for an application.
    fn is_created(&self, path: &str) -> bool {
        !self.listed(parent_of(path)).any(|name| name == last_part(path))
    }

    fn number(&self, path: &str, setting: &str) -> Result<Option<f64>, Error> {
        let parse = |text: &str| {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite());
            number.ok_or_else(|| invalid(path, setting, format_args!("{text:?} is not a number")))
        };
        self.get(path, setting).map(parse).transpose()
    }

    fn or_global(&self, path: &str, setting: &str) -> Result<Option<f64>, Error> {
        Ok(self.number(path, setting)?.or(self.number("", setting)?))
    }

    fn in_partition(&self, setting: &str) -> String {
        match self.context.partition {
            "" => setting.to_owned(),
            label => format!("accessible-node-labels.{label}.{setting}"),
        }
    }

    fn capacity(&self, path: &str, setting: &str) -> Result<Option<Capacity>, Error> {
        let setting = self.in_partition(setting);
        let parse = |text: &str| {
            let number = |text: &str| {
                text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
            };
            if let Some(list) = text.strip_prefix('[') {
                absolute(list.strip_suffix(']')?).map(Capacity::Absolute)
            } else if let Some(weight) = text.strip_suffix('w') {
                number(weight).map(Capacity::Weight)
            } else {
                number(text).filter(|&percent| percent <= 100.0).map(Capacity::Percent)
            }
        };
        let expected =
            "is not a percentage, a weight such as 3w, or amounts such as [memory=8192,vcores=4]";
        let set = self.get(path, &setting).filter(|text| text.parse() != Ok(-1.0));
        set.map(|text| {
            parse(text).ok_or_else(|| invalid(path, &setting, format_args!("{text:?} {expected}")))
        })
        .transpose()
    }

    fn add_children(
        &mut self,
        parent: &str,
        [guaranteed, maximum]: [&Resources; 2],
        calculator: Calculator,
    ) -> Result<(), Error> {
        if parent.matches('.').count() > DEEPEST {
            return Err(invalid(parent, "queues", format_args!("more than {DEEPEST} levels")));
        }
        let mut paths: Vec<_> = self.listed(parent).map(|name| key(parent, name)).collect();
        if self.templates(parent).next().is_some() {
            paths.extend(self.replied.children(parent).cloned());
        }
        paths.sort();
        paths.dedup();
        let whole = &self.context.capacity;
        let by_priority = self.get(parent, "ordering-policy") == Some("priority-utilization");
        for (path, (guaranteed, is_absolute)) in
            paths.iter().zip(self.guarantees(parent, &paths, guaranteed)?)
        {
            let maximum = match self.capacity(path, "maximum-capacity")? {
                Some(Capacity::Percent(percent)) => part(maximum, percent / 100.0),
                Some(Capacity::Absolute(most)) => {
                    each(maximum, &most, |above, own| if own > 0 { above.min(own) } else { above })
                }
                Some(Capacity::Weight(_)) => {
                    return Err(invalid(path, "maximum-capacity", "cannot be a weight"));
                }
                None => maximum.clone(),
            };
            let mut queue = Queue {
                weight: Some((share(&guaranteed, whole, calculator) * MILLION).round() as u32),
                priority: self.number(path, "priority")?.filter(|_| by_priority).unwrap_or(0.0)
                    as i32,
                guaranteed: guaranteed.clone(),
                maximum: caps(&maximum, whole),
                sized_for: positive(whole).filter(|_| !is_absolute),
                max_running_applications: self
                    .or_global(path, "max-parallel-apps")?
                    .map(|most| most as i64),
                default_partition: self
                    .get(path, "default-node-label-expression")
                    .unwrap_or("")
                    .into(),
                ..Queue::default()
            };
            self.fill_leaf(path, &mut queue, &maximum)?;
            self.queues.all.insert(path.clone(), queue);
            self.add_children(path, [&guaranteed, &maximum], calculator)?;
        }
        Ok(())
    }

    /// Each child's, and whether it is in absolute amounts.
    fn guarantees(
        &self,
        parent: &str,
        paths: &[String],
        of_parent: &Resources,
    ) -> Result<Vec<(Resources, bool)>, Error> {
        let (mut percents, mut weights, mut amounts) = (0.0, 0.0, Resources::default());
        let mut capacities = Vec::new();
        for path in paths {
            let is_flexible = self.is_created(path)
                && self.templates(parent).any(|template| template.contains("v2"));
            let unset = if is_flexible { Capacity::Weight(1.0) } else { Capacity::Percent(0.0) };
            match capacities.push_mut(self.capacity(path, "capacity")?.unwrap_or(unset)) {
                Capacity::Percent(percent) => percents += *percent,
                Capacity::Weight(weight) => weights += *weight,
                Capacity::Absolute(own) => amounts = plus(&amounts, own),
            }
        }
        if [percents > 0.0, weights > 0.0, positive(&amounts).is_some()]
            .into_iter()
            .filter(|&is_used| is_used)
            .count()
            > 1
        {
            return Err(invalid(
                parent,
                "queues",
                "they mix percentages, weights and amounts, which is not modelled",
            ));
        }
        if percents > 0.0
            && (percents - 100.0).abs() > 0.05
            && self.templates(parent).next().is_none()
        {
            return Err(invalid(
                parent,
                "queues",
                format_args!("their capacities add up to {percents}, not 100"),
            ));
        }
        let guarantee = |capacity| match capacity {
            Capacity::Percent(percent) => (part(of_parent, percent / 100.0), false),
            Capacity::Weight(weight) => {
                (part(of_parent, if weights > 0.0 { weight / weights } else { 0.0 }), false)
            }
            // Amounts that the parent cannot cover shrink alike.
            Capacity::Absolute(own) => {
                let covered = |(name, amount): (_, i64)| {
                    let (all, asked) = (of_parent.amount(name), amounts.amount(name).max(1));
                    (
                        name,
                        (i128::from(amount) * i128::from(all.min(asked)) / i128::from(asked))
                            as i64,
                    )
                };
                (own.amounts().map(covered).collect(), true)
            }
        };
        Ok(capacities.into_iter().map(guarantee).collect())
    }

    fn fill_leaf(&self, path: &str, queue: &mut Queue, maximum: &Resources) -> Result<(), Error> {
        let is_fair = self
            .get(path, "ordering-policy")
            .is_some_and(|policy| policy.to_lowercase().contains("fair"));
        queue.order = if is_fair { Order::Fair } else { Order::PriorityThenFifo };
        let is_flexible = self.is_created(path)
            && self.templates(parent_of(path)).any(|template| template.contains("v2"));
        let factor = self.or_global(path, "user-limit-factor")?.unwrap_or(if is_flexible {
            -1.0
        } else {
            1.0
        });
        let least_part =
            self.or_global(path, "minimum-user-limit-percent")?.unwrap_or(100.0) / 100.0;
        let mut weights = BTreeMap::new();
        for above in super::queues::ancestry(path) {
            let prefix = key(above, "user-settings.");
            let keys = self
                .properties
                .range(prefix.as_str()..)
                .map_while(|(key, _)| Some((key, key.strip_prefix(&prefix)?)));
            for (key, user) in
                keys.filter_map(|(key, rest)| Some((key, rest.strip_suffix(".weight")?)))
            {
                weights.entry(user.to_owned()).or_insert(self.number("", key)?.unwrap_or(1.0));
            }
        }
        queue.users = Some(UserSettings { least_part, factor, weights });

        let setting = "maximum-am-resource-percent";
        let fraction =
            self.number(path, &self.in_partition(setting))?.or(self.or_global(path, setting)?);
        let fraction = fraction.unwrap_or(if is_flexible { 1.0 } else { 0.1 });
        let limit = master_limit(fraction, [&queue.guaranteed, maximum], self.context.partition);
        queue.master_limit = Some(rounded_up(limit));
        let of_user = part(&queue.guaranteed, fraction * if factor < 0.0 { 1.0 } else { factor });
        queue.user_master_limit = Some(rounded_up(of_user));
        Ok(())
    }
}

fn rounded_up(mut limit: Resources) -> Resources {
    let up = |amount: i64, step: i64| amount.saturating_add(step - 1) / step * step;
    (limit.memory_bytes, limit.cpu_millis) =
        (up(limit.memory_bytes, MINIMUM_ALLOCATION), up(limit.cpu_millis, 1000));
    limit
}

/// `memory=8192,vcores=4,yarn.io/gpu=1`.
fn absolute(list: &str) -> Option<Resources> {
    list.split(',')
        .map(|pair| pair.split_once('=').and_then(|(name, value)| amount(name, value)))
        .collect()
}

/// A resource in the request's name and unit. Memory with no unit is in MiB.
pub fn amount<'a>(name: &'a str, value: &str) -> Option<(&'a str, i64)> {
    let value = value.replace(' ', "");
    let number = parse_quantity(&value, 0).ok()?.rounded_up;
    let amount = match name.trim() {
        "memory" | "memory-mb" if value.ends_with(char::is_alphabetic) => (MEMORY, number),
        "memory" | "memory-mb" => (MEMORY, number.checked_mul(MIB)?),
        "vcores" => (CPU, number.checked_mul(1000)?),
        other => (other, number),
    };
    (number >= 0).then_some(amount)
}
