use std::fmt;
use std::rc::Rc;

use schedpolicy_api::*;

use super::Amounts;
use crate::model::in_one_gang;

/// What a container is, wherever it runs.
pub struct Work {
    pub request: Candidate,
    /// None if it waits, or is only granted or promised.
    pub listed: Option<Container>,
    pub asks: Amounts,
    /// Its queues, from the top down.
    pub path: Vec<usize>,
    /// In a gang, the largest of its members'.
    pub priority: i32,
    pub user: String,
    /// The nodes that would take it if they had room, whatever its locality delays.
    pub open_nodes: Vec<usize>,
}

/// One container. With no node it takes room only under its limits.
#[derive(Clone)]
pub struct Member {
    pub work: Rc<Work>,
    pub node: Option<usize>,
    pub devices: Vec<u32>,
}

impl Member {
    pub fn id(&self) -> &str {
        &self.work.request.id
    }

    /// The same container or a replica of it, wherever it is.
    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.work, &other.work)
    }

    pub fn at(&self, node: Option<usize>, devices: &[u32]) -> Self {
        Self { work: self.work.clone(), node, devices: devices.to_vec() }
    }
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        self.is(other) && self.node == other.node && self.devices == other.devices
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} on {:?} {:?}", self.id(), self.node, self.devices)
    }
}

/// One container, or a whole gang.
#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub members: Vec<Member>,
}

impl Unit {
    /// Puts the members of each gang together.
    pub fn group(members: impl IntoIterator<Item = Member>) -> Vec<Self> {
        let mut units: Vec<Self> = Vec::new();
        for member in members {
            match units.iter_mut().find(|unit| unit.is_gang_of(&member.work.request)) {
                Some(gang) => gang.members.push(member),
                None => units.push(Self { members: vec![member] }),
            }
        }
        units
    }

    pub fn requests(&self) -> impl Iterator<Item = &Candidate> {
        self.members.iter().map(|member| &member.work.request)
    }

    pub fn listed(&self) -> impl Iterator<Item = &Container> {
        self.members.iter().flat_map(|member| &member.work.listed)
    }

    pub fn first(&self) -> &Candidate {
        &self.members[0].work.request
    }

    pub fn has(&self, id: &str) -> bool {
        self.members.iter().any(|member| member.id() == id)
    }

    pub fn is_gang_of(&self, request: &Candidate) -> bool {
        in_one_gang(self.first(), request)
    }

    pub fn is_among(&self, units: &[&Unit]) -> bool {
        units.iter().any(|other| std::ptr::eq(*other, self))
    }

    pub fn is_on(&self, node: Option<usize>) -> bool {
        self.members.iter().any(|member| member.node == node)
    }

    pub fn path(&self) -> &[usize] {
        &self.members[0].work.path
    }

    /// How many queues hold both.
    pub fn shared_depth(&self, other: &Unit) -> usize {
        self.path().iter().zip(other.path()).take_while(|(own, other)| own == other).count()
    }

    pub fn asks(&self) -> Amounts {
        self.members.iter().map(|member| member.work.asks).sum()
    }

    pub fn priority(&self) -> i32 {
        self.members[0].work.priority
    }

    pub fn has_master(&self) -> bool {
        self.requests().any(|request| request.application_master)
    }

    pub fn never_preempts(&self) -> bool {
        self.requests().any(|request| request.never_preempts)
    }

    pub fn times_evicted(&self) -> u32 {
        self.requests().map(|request| request.times_evicted).max().unwrap()
    }

    pub fn goes_with_a_master(&self, victims: &[&Unit]) -> bool {
        victims
            .iter()
            .any(|other| !other.is_among(&[self]) && other.has_master() && self.depends_on(other))
    }

    /// Whether it could not start without the other: its own gang, or its master.
    pub fn depends_on(&self, other: &Unit) -> bool {
        self.is_gang_of(other.first())
            || (other.has_master() && other.first().application == self.first().application)
    }
}

pub fn members<'a>(units: &[&'a Unit]) -> Vec<&'a Member> {
    units.iter().flat_map(|unit| &unit.members).collect()
}
