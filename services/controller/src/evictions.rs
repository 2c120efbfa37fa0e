//! How often each pod has been preempted. An evicted pod is gone for good, so its count passes to
//! the pod that replaces it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use schedpolicy_import::kubernetes::{Cluster, Owner, Pod};

const SHORTEST_MEMORY: Duration = Duration::from_hours(1);
/// Pods that evict each other in turn each run for the minimum, and a count must outlast a lap.
const MINIMUM_RUNTIMES_REMEMBERED: u32 = 10;
const MOST_UNCLAIMED: usize = 100_000;

/// What a pod and its replacement have in common.
#[derive(PartialEq, Eq, Hash)]
pub enum Workload {
    Gang { namespace: String, name: String },
    Owner { uid: String },
    BarePod { id: String },
}

impl Workload {
    pub fn of(pod: &Pod) -> Self {
        match (pod.gang(), &pod.owner) {
            (Some(name), _) => Self::Gang { namespace: pod.namespace().into(), name: name.into() },
            (None, Owner::Controller(uid)) => Self::Owner { uid: uid.clone() },
            (None, _) => Self::BarePod { id: pod.id.clone() },
        }
    }
}

#[derive(Clone, Copy)]
struct Count {
    times: u32,
    last: Instant,
}

pub struct EvictionCounts {
    /// How long a count lasts after it last rose.
    memory: Duration,
    by_uid: HashMap<String, Count>,
    /// Of evicted pods whose replacements have not come yet, the oldest first.
    unclaimed: VecDeque<(Workload, Count)>,
}

impl EvictionCounts {
    pub fn new(min_runtime: Duration) -> Self {
        let memory = min_runtime.saturating_mul(MINIMUM_RUNTIMES_REMEMBERED).max(SHORTEST_MEMORY);
        Self { memory, by_uid: HashMap::new(), unclaimed: VecDeque::new() }
    }

    pub fn of(&self, uid: &str) -> u32 {
        self.by_uid.get(uid).map_or(0, |count| count.times)
    }

    pub fn add_preemption(&mut self, uid: &str, workload: Workload, now: Instant) {
        let count = Count { times: self.of(uid).saturating_add(1), last: now };
        self.by_uid.insert(uid.into(), count);
        self.pass_on(uid, workload);
    }

    /// Keeps the count of a pod that is gone for its replacement.
    pub fn pass_on(&mut self, uid: &str, workload: Workload) {
        self.unclaimed.extend(self.by_uid.remove(uid).map(|count| (workload, count)));
        if self.unclaimed.len() > MOST_UNCLAIMED {
            self.unclaimed.pop_front();
        }
    }

    /// Forgets what is old or gone, and gives each unclaimed count to one pod that waits.
    pub fn update(&mut self, cluster: &Cluster, now: Instant) {
        let memory = self.memory;
        let is_recent = |count: &Count| now.duration_since(count.last) < memory;
        self.unclaimed.retain(|(_, count)| is_recent(count));
        if !self.by_uid.is_empty() {
            let live: HashSet<_> = cluster.live_pods().map(|pod| &pod.uid).collect();
            self.by_uid.retain(|uid, count| is_recent(count) && live.contains(uid));
        }
        if self.unclaimed.is_empty() {
            return;
        }
        let mut heirs = self.waiting_without_count(cluster);
        for (workload, count) in std::mem::take(&mut self.unclaimed) {
            match heirs.get_mut(&workload).and_then(Vec::pop) {
                Some(heir) => _ = self.by_uid.insert(heir.uid.clone(), count),
                None => self.unclaimed.push_back((workload, count)),
            }
        }
    }

    /// The newest last.
    fn waiting_without_count<'a>(&self, cluster: &'a Cluster) -> HashMap<Workload, Vec<&'a Pod>> {
        let mut pods: Vec<_> = cluster
            .live_pods()
            .filter(|pod| pod.waits_for_queue() && !self.by_uid.contains_key(&pod.uid))
            .collect();
        pods.sort_by_key(|pod| pod.created_at.map(|time| time.seconds));
        let mut by_workload: HashMap<_, Vec<_>> = HashMap::new();
        for pod in pods {
            by_workload.entry(Workload::of(pod)).or_default().push(pod);
        }
        by_workload
    }
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use schedpolicy_import::kubernetes::{Item, QUEUE};
    use serde_json::{Value, json};

    use super::*;

    struct Scene {
        cluster: Cluster,
        counts: EvictionCounts,
        now: Instant,
    }

    fn owned_by(uid: &str) -> Value {
        json!({"ownerReferences": [{"kind": "ReplicaSet", "uid": uid, "controller": true}]})
    }

    impl Scene {
        fn new(min_runtime: Duration) -> Self {
            let counts = EvictionCounts::new(min_runtime);
            Self { cluster: Cluster::default(), counts, now: Instant::now() }
        }

        /// Adds a pod that waits, and returns its count.
        fn create(&mut self, name: &str, mut metadata: Value) -> u32 {
            metadata["name"] = name.into();
            metadata["uid"] = name.into();
            let pod = json!({"metadata": metadata, "spec": {"schedulingGates": [{"name": QUEUE}]}});
            self.cluster.apply(Item::read("Pod", &pod).unwrap());
            self.pass(Duration::ZERO);
            self.counts.of(name)
        }

        fn preempt(&mut self, name: &str) {
            let pod = self.cluster.pods.remove(&format!("default/{name}")).unwrap();
            self.counts.add_preemption(name, Workload::of(&pod), self.now);
        }

        fn pass(&mut self, time: Duration) {
            self.now += time;
            self.counts.update(&self.cluster, self.now);
        }
    }

    #[test]
    fn a_count_passes_to_one_replacement_of_the_same_owner() {
        let mut scene = Scene::new(Duration::ZERO);
        for name in ["a", "b", "c"] {
            scene.create(name, owned_by("web"));
        }
        for name in ["a", "b", "c"] {
            scene.preempt(name);
        }
        assert_eq!(scene.create("stranger", owned_by("other")), 0);
        assert_eq!(["d", "e", "f"].map(|name| scene.create(name, owned_by("web"))), [1, 1, 1]);
        scene.preempt("d");
        assert_eq!(["g", "h"].map(|name| scene.create(name, owned_by("web"))), [2, 0]);
    }

    #[test]
    fn a_gang_keeps_its_count_under_a_new_owner() {
        let member = |owner| {
            let mut metadata = owned_by(owner);
            metadata["labels"] = json!({"schedpolicy.io/gang": "train"});
            metadata
        };
        let mut scene = Scene::new(Duration::ZERO);
        scene.create("a", member("first"));
        scene.preempt("a");
        assert_eq!(scene.create("b", member("second")), 1);
    }

    #[test]
    fn counts_are_forgotten_after_an_hour_or_ten_minimum_runtimes() {
        for (min_runtime, memory) in [(0, 60), (30, 300)] {
            let mut scene = Scene::new(Duration::from_mins(min_runtime));
            for (name, owner) in [("a", "web"), ("b", "deleted")] {
                scene.create(name, owned_by(owner));
                scene.preempt(name);
            }
            scene.pass(Duration::from_mins(memory - 1));
            assert_eq!(scene.create("c", owned_by("web")), 1);
            scene.pass(Duration::from_mins(1));
            assert!(scene.counts.by_uid.is_empty() && scene.counts.unclaimed.is_empty());
        }
    }
}
