//! Pod groups as gangs. A group's size is a minimum: members beyond it start one by one.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::fields::Metadata;
use super::pod::{Owner, Pod};

/// Ours, Kueue's, coscheduling's and Volcano's. Each may be a label or an annotation.
const NAME_KEYS: [&str; 4] = [
    "schedpolicy.io/gang",
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
    "scheduling.k8s.io/group-name",
];
const SIZE_KEYS: [&str; 2] = ["schedpolicy.io/gang-size", "kueue.x-k8s.io/pod-group-total-count"];

/// That of any Kubernetes name. An annotation could be far longer.
const LONGEST_NAME_BYTES: usize = 253;

/// What a pod says of its group.
#[derive(Clone, PartialEq)]
pub struct Group {
    pub name: String,
    size: Option<u32>,
}

impl Group {
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let value = |key: &str| {
            metadata
                .labels
                .get(key)
                .or(metadata.annotations.get(key))
                .filter(|value| (1..=LONGEST_NAME_BYTES).contains(&value.len()))
        };
        let size = SIZE_KEYS.into_iter().find_map(value).and_then(|size| size.trim().parse().ok());
        Some(Self { name: NAME_KEYS.into_iter().find_map(value)?.clone(), size })
    }
}

/// Of a waiting pod that cannot start alone.
#[derive(Clone, Copy, PartialEq)]
pub enum Membership<'a> {
    Member { gang: &'a str, has_started: bool },
    TooFew { gang: &'a str, present: u32, size: u32 },
    SizeUnknown { gang: &'a str },
}

/// By pod id. `pod_groups` has sizes by `namespace/name`.
pub fn memberships<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    pod_groups: &BTreeMap<String, u32>,
    is_waiting: impl Fn(&Pod) -> bool,
) -> HashMap<&'a str, Membership<'a>> {
    let mut groups: HashMap<_, Vec<&Pod>> = HashMap::new();
    for (pod, group) in pods.filter_map(|pod| Some((pod, pod.group.as_ref()?))) {
        groups.entry((pod.namespace(), group.name.as_str())).or_default().push(pod);
    }
    let mut memberships = HashMap::new();
    for ((namespace, gang), members) in groups {
        let (mut waiting, mut others): (Vec<&Pod>, Vec<&Pod>) =
            members.into_iter().partition(|pod| is_waiting(pod));
        waiting.sort_by_key(|pod| (pod.created_at.map(|time| time.seconds), &pod.id));
        let owner =
            |pod: &'a Pod| if let Owner::Controller(uid) = &pod.owner { Some(uid) } else { None };
        let owners: HashSet<_> = waiting.iter().filter_map(|pod| owner(pod)).collect();
        // Pods that succeeded in an earlier run under the same name do not count.
        others.retain(|pod| match pod.has_succeeded {
            true => owner(pod).is_some_and(|uid| owners.contains(uid)),
            false => pod.gates.is_empty() && !pod.is_terminating,
        });
        let stated = waiting.iter().chain(&others).filter_map(|pod| pod.group.as_ref()?.size).min();
        let Some(size) = stated.or_else(|| pod_groups.get(&format!("{namespace}/{gang}")).copied())
        else {
            memberships.extend(
                waiting.iter().map(|pod| (pod.id.as_str(), Membership::SizeUnknown { gang })),
            );
            continue;
        };
        let count = |pod: &&Pod| pod.replicas.unwrap_or(1);
        let mut missing = size.saturating_sub(others.len() as u32);
        let present = waiting.iter().map(count).fold(others.len() as u32, u32::saturating_add);
        let membership = match present < size {
            true => Membership::TooFew { gang, present, size },
            false => Membership::Member { gang, has_started: !others.is_empty() },
        };
        for pod in &waiting {
            memberships.extend((missing > 0).then_some((pod.id.as_str(), membership)));
            missing = missing.saturating_sub(count(pod));
        }
    }
    memberships
}
