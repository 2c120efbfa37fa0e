//! Applications, and what they add to their queues.

use foldhash::{HashMap, HashMapExt};
use schedpolicy_api as api;

use super::blacklist::Blacklist;
use super::failing_nodes::FailurePolicy;
use super::time::{self, NEVER, Nanos};
use super::{
    Nodes, Numbering, Queue, QueueId, ROOT, ResourceNames, accumulate, check_name, queues,
};
use crate::call::Call;
use crate::error::{Error, Path, Result, quoted};
use crate::resources::Resources;

pub type ApplicationId = usize;

#[derive(Default)]
pub struct Application<'a> {
    pub id: &'a str,
    pub queue: QueueId,
    pub user: &'a str,
    pub allocated: Resources,
    pub weight: u32,
    pub submitted: Nanos,
    pub prefer_locality: bool,
    pub blacklist: Option<Box<Blacklist<'a>>>,
}

impl Application<'_> {
    /// Whether a candidate that waits for locality holds back those of larger rank (YARN-6443).
    pub fn keeps_rank_order(&self) -> bool {
        !self.id.is_empty() && !self.prefer_locality
    }
}

pub struct Reader<'a, 'r> {
    pub names: &'r ResourceNames<'a>,
    pub nodes: &'r Nodes<'a>,
    pub failures: FailurePolicy,
    pub queue_ids: HashMap<&'a str, QueueId>,
}

pub struct Numbered<'a> {
    /// In the order of their numbers, each with its index in the request.
    pub messages: Vec<(usize, &'a api::Application)>,
    pub ids: HashMap<&'a str, ApplicationId>,
}

pub fn number(messages: &[api::Application], numbering: Numbering) -> Result<Numbered<'_>> {
    let numbered = numbering.apply(messages, |application| &application.id);
    let mut ids = HashMap::with_capacity(messages.len());
    for (number, &(index, api::Application { id, .. })) in numbered.iter().enumerate() {
        let is_new = ids.insert(id.as_str(), number).is_none();
        check_name("id", id, is_new).at("applications", index)?;
    }
    Ok(Numbered { messages: numbered, ids })
}

impl<'a> Reader<'a, '_> {
    pub fn read(
        &self,
        numbered: &[(usize, &'a api::Application)],
        queues: &mut [Queue],
        call: &Call,
    ) -> Result<Vec<Application<'a>>> {
        let mut applications = Vec::with_capacity(numbered.len() + 1);
        for &(index, message) in numbered {
            call.tick(index)?;
            applications.push(self.read_one(message, queues).at("applications", index)?);
        }
        applications.push(Application { weight: 1, submitted: NEVER, ..Application::default() });
        Ok(applications)
    }

    fn read_one(
        &self,
        message: &'a api::Application,
        queues: &mut [Queue],
    ) -> Result<Application<'a>> {
        let queue = self.leaf(&message.queue, queues).under("queue")?;
        let allocated = self.names.read("allocated", &message.allocated)?;
        let master = self.names.read("master_allocated", &message.master_allocated)?;
        accumulate(&mut queues[queue].masters, &master, self.names, "master_allocated")?;
        queues::hold(queues, queue, &allocated, self.names, "allocated")?;
        let blacklist = (message.blacklist.as_ref()).map(|blacklist| {
            Blacklist::resolve(blacklist, self.nodes, &self.failures).map(Box::new)
        });
        Ok(Application {
            id: &message.id,
            queue,
            user: &message.user,
            allocated,
            weight: message.weight.unwrap_or(1),
            submitted: time::read("submitted_at", &message.submitted_at)?.unwrap_or(NEVER),
            prefer_locality: message.prefer_locality,
            blacklist: blacklist.transpose().under("blacklist")?,
        })
    }

    fn leaf(&self, name: &str, queues: &[Queue]) -> Result<QueueId> {
        let problem = match self.queue_ids.get(name) {
            Some(&id) if queues[id].is_leaf() => return Ok(id),
            Some(_) => format!("{} is a parent queue; applications live in leaves", quoted(name)),
            None if !name.is_empty() => format!("unknown queue {}", quoted(name)),
            None if self.queue_ids.is_empty() => return Ok(ROOT),
            None => "is required when the snapshot has queues".to_owned(),
        };
        Err(Error::invalid("", problem))
    }
}
