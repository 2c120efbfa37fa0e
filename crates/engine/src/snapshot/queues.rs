//! The queue tree.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt};
use schedpolicy_api::{self as api, ApplicationOrder};

use super::{ResourceNames, accumulate, check_name, check_percent};
use crate::error::{Error, Path, Result, known_enum, quoted};
use crate::resources::{Caps, Resources};
use crate::{Limit, Limits};

pub type QueueId = usize;
pub const ROOT: QueueId = 0;

#[derive(Default)]
pub struct Queue<'a> {
    pub name: &'a str,
    pub parent: QueueId,
    pub children: Range<QueueId>,
    pub depth: usize,
    pub weight: u32,
    pub priority: i32,
    pub guaranteed: Resources,
    pub maximum: Caps,
    /// Those of itself and its ancestors that have a maximum, from the bottom up.
    pub with_maxima: Vec<QueueId>,
    pub master_limit_percent: Option<u32>,
    pub master_maximum: Caps,
    /// By user. The empty name stands for every other user.
    pub user_limits: HashMap<&'a str, Caps>,
    /// The capacity that the guarantee and the limits were stated for, or zero.
    pub sized_for: Resources,
    pub fifo: bool,
    /// Some child is itself a parent.
    pub has_grandchildren: bool,
    /// Held by applications that the snapshot leaves out.
    pub other_allocated: Resources,
    /// The plain sum of all that is held below.
    pub used: Resources,
    /// In a leaf: the masters' part of `used`.
    pub masters: Resources,
}

impl Queue<'_> {
    pub fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    /// Makes the guarantee and the limits the same parts of `capacity` as they are of `sized_for`.
    pub fn scale_to(&mut self, capacity: &Resources) {
        let scaled = |id, amount: u64| match self.sized_for.get(id) {
            0 => amount,
            whole => {
                let exact = u128::from(amount) * u128::from(capacity.get(id)) / u128::from(whole);
                exact.min(i64::MAX as u128) as u64
            }
        };
        self.guaranteed =
            self.guaranteed.iter().map(|(id, amount)| (id, scaled(id, amount))).collect();
        for caps in
            self.user_limits.values_mut().chain([&mut self.maximum, &mut self.master_maximum])
        {
            for (id, cap) in &mut caps.0 {
                *cap = scaled(*id, *cap);
            }
        }
    }
}

pub struct Tree<'a> {
    /// The root, then level by level, siblings by name.
    pub queues: Vec<Queue<'a>>,
    /// By name.
    pub ids: HashMap<&'a str, QueueId>,
}

pub fn read<'a>(
    messages: &'a [api::Queue],
    names: &ResourceNames,
    limits: &Limits,
) -> Result<Tree<'a>> {
    let mut children = children_by_parent(messages)?;
    let mut tree =
        Tree { queues: vec![Queue::default()], ids: HashMap::with_capacity(messages.len()) };
    let mut parent = ROOT;
    while parent < tree.queues.len() {
        let first_child = tree.queues.len();
        let depth = tree.queues[parent].depth + 1;
        for index in children.remove(tree.queues[parent].name).unwrap_or_default() {
            let message = &messages[index];
            let is_parent = children.contains_key(message.name.as_str());
            limits.check(Limit::QueueDepth, depth, "parent").at("queues", index)?;
            let queue = read_one(message, is_parent, names).at("queues", index)?;
            tree.push(Queue { parent, depth, ..queue }, names).at("queues", index)?;
            tree.queues[parent].has_grandchildren |= is_parent;
        }
        tree.queues[parent].children = first_child..tree.queues.len();
        parent += 1;
    }
    match messages.iter().position(|message| !tree.ids.contains_key(message.name.as_str())) {
        Some(index) => Err(Error::invalid("parent", "leads into a cycle")).at("queues", index),
        None => Ok(tree),
    }
}

impl<'a> Tree<'a> {
    fn push(&mut self, mut queue: Queue<'a>, names: &ResourceNames) -> Result<()> {
        let id = self.queues.len();
        if !queue.maximum.is_empty() {
            queue.with_maxima.push(id);
        }
        queue.with_maxima.extend(&self.queues[queue.parent].with_maxima);
        let held = queue.other_allocated.clone();
        self.ids.insert(queue.name, id);
        self.queues.push(queue);
        hold(&mut self.queues, id, &held, names, "other_allocated")
    }
}

/// Counts a holding in a leaf and above it. An error names `field`.
pub fn hold(
    queues: &mut [Queue],
    leaf: QueueId,
    held: &Resources,
    names: &ResourceNames,
    field: &str,
) -> Result<()> {
    let mut id = leaf;
    loop {
        accumulate(&mut queues[id].used, held, names, field)?;
        if id == ROOT {
            return Ok(());
        }
        id = queues[id].parent;
    }
}

/// Indexes into `messages`, sorted by name, under the name of their parent.
fn children_by_parent(messages: &[api::Queue]) -> Result<HashMap<&str, Vec<usize>>> {
    let mut known = HashMap::with_capacity(messages.len());
    for (index, message) in messages.iter().enumerate() {
        let is_new = known.insert(message.name.as_str(), index).is_none();
        check_name("name", &message.name, is_new).at("queues", index)?;
    }
    let mut children: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, api::Queue { parent, .. }) in messages.iter().enumerate() {
        if !parent.is_empty() && !known.contains_key(parent.as_str()) {
            let problem = format!("unknown queue {}", quoted(parent));
            return Err(Error::invalid("parent", problem)).at("queues", index);
        }
        children.entry(parent).or_default().push(index);
    }
    for siblings in children.values_mut() {
        siblings.sort_unstable_by_key(|&index| &messages[index].name);
    }
    Ok(children)
}

fn read_one<'a>(
    message: &'a api::Queue,
    is_parent: bool,
    names: &ResourceNames,
) -> Result<Queue<'a>> {
    let fifo = known_enum("application_order", message.application_order)
        .map(|order: ApplicationOrder| order == ApplicationOrder::Fifo)?;
    let other_allocated = names.read("other_allocated", &message.other_allocated)?;
    let other_masters = names.read("other_master_allocated", &message.other_master_allocated)?;
    if is_parent {
        let for_leaves = [
            ("master_limit_percent", message.master_limit_percent.is_some()),
            ("master_maximum", message.master_maximum.is_some()),
            ("user_limits", !message.user_limits.is_empty()),
            ("application_order", fifo),
            ("other_allocated", !other_allocated.is_zero()),
            ("other_master_allocated", !other_masters.is_zero()),
        ];
        if let Some((field, _)) = for_leaves.into_iter().find(|&(_, is_set)| is_set) {
            return Err(Error::invalid(field, "is for leaf queues only"));
        }
    }
    if message.master_limit_percent.is_some() && message.master_maximum.is_some() {
        return Err(Error::invalid("master_maximum", "cannot be set beside master_limit_percent"));
    }
    let mut user_limits = HashMap::new();
    for (index, api::UserLimit { user, maximum }) in message.user_limits.iter().enumerate() {
        let maximum = names.read_caps("maximum", maximum).at("user_limits", index)?;
        if user_limits.insert(user.as_str(), maximum).is_some() {
            return Err(Error::repeated("user", user)).at("user_limits", index);
        }
    }
    let percent = message.master_limit_percent.map(|p| check_percent("master_limit_percent", p));
    Ok(Queue {
        name: &message.name,
        weight: message.weight.unwrap_or(1),
        priority: message.priority,
        guaranteed: names.read("guaranteed", &message.guaranteed)?,
        maximum: names.read_caps("maximum", &message.maximum)?,
        master_maximum: names.read_caps("master_maximum", &message.master_maximum)?,
        user_limits,
        sized_for: names.read("sized_for", &message.sized_for)?,
        master_limit_percent: percent.transpose()?,
        fifo,
        other_allocated,
        masters: other_masters,
        ..Queue::default()
    })
}
