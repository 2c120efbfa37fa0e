//! Replicas as workloads: candidates of one application and size whose names differ only at the end.

use std::collections::HashMap;

use schedpolicy_api::{Candidate, ClusterSnapshot};

const SEPARATORS: [char; 2] = ['-', '/'];

/// A request's candidates and containers, by id.
pub struct Index<'a> {
    candidates: HashMap<&'a str, &'a Candidate>,
    queues: HashMap<&'a str, &'a str>,
    parents: HashMap<&'a str, &'a str>,
}

impl<'a> Index<'a> {
    pub fn new(cluster: &'a Option<ClusterSnapshot>, candidates: &'a [Candidate]) -> Self {
        let running = cluster
            .iter()
            .flat_map(|cluster| &cluster.containers)
            .flat_map(|container| &container.request);
        let applications = cluster.iter().flat_map(|cluster| &cluster.applications);
        let queues = cluster.iter().flat_map(|cluster| &cluster.queues);
        Self {
            candidates: running
                .chain(candidates)
                .map(|candidate| (candidate.id.as_str(), candidate))
                .collect(),
            queues: applications
                .map(|application| (application.id.as_str(), application.queue.as_str()))
                .collect(),
            parents: queues.map(|queue| (queue.name.as_str(), queue.parent.as_str())).collect(),
        }
    }

    pub fn candidate(&self, id: &str) -> Option<&'a Candidate> {
        self.candidates.get(id).copied()
    }

    pub fn queue_of(&self, application: &str) -> &'a str {
        self.queues.get(application).copied().unwrap_or("")
    }

    pub fn is_queue(&self, name: &str) -> bool {
        self.parents.contains_key(name)
    }

    pub fn is_application(&self, id: &str) -> bool {
        self.queues.contains_key(id)
    }

    /// A queue and its ancestors. The request must have been answered, or they could form a cycle.
    pub fn path<'s>(&'s self, queue: &'s str) -> impl Iterator<Item = &'s str> {
        std::iter::successors(Some(queue), |queue| self.parents.get(queue).copied())
            .take_while(|queue| !queue.is_empty())
    }

    /// In the order of their first items. Those of one workload are kept apart where `detail` differs.
    pub fn group<T, D: Eq + std::hash::Hash>(
        &self,
        items: impl IntoIterator<Item = (&'a str, T)>,
        detail: impl Fn(&str, &T) -> D,
    ) -> Vec<Workload<'a, T>> {
        let (mut workloads, mut positions) = (Vec::<Workload<T>>::new(), HashMap::new());
        for (id, item) in items {
            let Some(candidate) = self.candidate(id) else { continue };
            let size: Vec<_> = candidate.resources.iter().flat_map(|size| size.amounts()).collect();
            let key = (&candidate.application, stem(id), size, detail(id, &item));
            let position = *positions.entry(key).or_insert(workloads.len());
            match workloads.get_mut(position) {
                Some(workload) => workload.add(id, item),
                None => workloads.push(Workload {
                    first: candidate,
                    common: id,
                    is_one: true,
                    items: vec![item],
                }),
            }
        }
        workloads
    }
}

/// Without the numbers and random letters that Kubernetes and YARN put at the end of a name.
fn stem(id: &str) -> &str {
    let is_made_up = |part: &str| {
        part.contains(|c: char| c.is_ascii_digit())
            || part.is_empty()
            || (part.len() >= 5 && !part.contains(['a', 'e', 'i', 'o', 'u', 'y']))
    };
    let mut stem = id;
    while let Some((rest, _)) = stem.rsplit_once(SEPARATORS).filter(|&(_, last)| is_made_up(last)) {
        stem = rest;
    }
    stem
}

pub struct Workload<'a, T> {
    pub first: &'a Candidate,
    /// What all its ids start with.
    common: &'a str,
    pub is_one: bool,
    pub items: Vec<T>,
}

impl<T> Workload<'_, T> {
    fn add(&mut self, id: &str, item: T) {
        self.is_one &= id == self.first.id;
        let same =
            self.common.bytes().zip(id.bytes()).take_while(|(one, other)| one == other).count();
        self.common = &self.common[..self.common.floor_char_boundary(same)];
        self.items.push(item);
    }

    /// An id, or such as `team/web-*`.
    pub fn name(&self) -> String {
        match self.common.rfind(SEPARATORS) {
            _ if self.is_one => self.first.id.clone(),
            Some(at) if at >= stem(&self.first.id).len() => format!("{}*", &self.common[..=at]),
            _ => format!("{}*", self.common),
        }
    }

    pub fn size(&self) -> String {
        let mut size = self.first.resources.clone().unwrap_or_default();
        size.extended.remove(schedpolicy_import::kubernetes::PODS);
        size.to_string()
    }
}
