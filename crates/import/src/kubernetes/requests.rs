//! What a pod asks for, summed as kube-scheduler sums it.

use std::collections::BTreeMap;
use std::fmt;

use schedpolicy_api::{CPU, MEMORY, QuantityError, parse_quantity};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

use super::fields::{Container, Spec, Status};

pub const PODS: &str = "pods";

/// A quantity in thousandths, which is as fine as the API server stores one. Sums are rounded up to
/// whole units only at the end.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millis(i128);

pub type ResourceList = BTreeMap<String, Millis>;

/// In the API's units.
pub fn amounts(list: &ResourceList) -> impl Iterator<Item = (&str, i64)> {
    list.iter().map(|(name, &Millis(millis))| {
        let amount = if name == CPU { millis } else { (millis + 999) / 1000 };
        (name.as_str(), i64::try_from(amount).unwrap_or(i64::MAX))
    })
}

fn combine(into: &mut ResourceList, other: &ResourceList, operation: fn(i128, i128) -> i128) {
    for (name, amount) in other {
        let Millis(own) = into.entry(name.clone()).or_default();
        *own = operation(*own, amount.0);
    }
}

pub fn of_pod(spec: &Spec, status: &Status) -> ResourceList {
    let (mut total, mut sidecars, mut startup) =
        (ResourceList::new(), ResourceList::new(), ResourceList::new());
    for container in &spec.containers {
        combine(&mut total, &while_running(container, status), i128::saturating_add);
    }
    for container in &spec.init_containers {
        if container.is_sidecar() {
            combine(&mut sidecars, &while_running(container, status), i128::saturating_add);
        } else {
            let mut beside_sidecars = sidecars.clone();
            combine(&mut beside_sidecars, &container.resources.asked(), i128::saturating_add);
            combine(&mut startup, &beside_sidecars, i128::max);
        }
    }
    combine(&mut total, &sidecars, i128::saturating_add);
    combine(&mut total, &startup, i128::max);

    let is_pod_level = |name: &str| name == CPU || name == MEMORY || name.starts_with("hugepages-");
    // A pod's own limit stands in only for what its containers do not ask for.
    for (name, &limit) in spec.resources.limits.iter().filter(|(name, _)| is_pod_level(name)) {
        total.entry(name.clone()).or_insert(limit);
    }
    total
        .extend(spec.resources.requests.clone().into_iter().filter(|(name, _)| is_pod_level(name)));
    combine(&mut total, &spec.overhead, i128::saturating_add);
    total.insert(PODS.into(), Millis(1000));
    total
}

/// During a resize, the largest of what it asks for, has been allotted and has.
fn while_running(container: &Container, status: &Status) -> ResourceList {
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    let own = statuses.find(|status| status.name == container.name);
    let Some((own, actual)) = own.and_then(|own| Some((own, own.resources.as_ref()?))) else {
        return container.resources.asked();
    };
    let is_infeasible = status.resize == "Infeasible"
        || status.conditions.iter().any(|condition| {
            condition.r#type == "PodResizePending" && condition.reason == "Infeasible"
        });
    let mut largest = if is_infeasible { ResourceList::new() } else { container.resources.asked() };
    combine(&mut largest, &actual.requests, i128::max);
    combine(&mut largest, &own.allocated_resources, i128::max);
    largest
}

impl<'de> Deserialize<'de> for Millis {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Quantity)
    }
}

struct Quantity;

impl Visitor<'_> for Quantity {
    type Value = Millis;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a quantity, such as 4Gi or 500m")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Millis, E> {
        let millis = match parse_quantity(text, 3) {
            Err(QuantityError::TooLarge) => {
                parse_quantity(text, 0).map(|whole| i128::from(whole.rounded_up) * 1000)
            }
            parsed => parsed.map(|millis| millis.rounded_up.into()),
        };
        millis.map(Millis).map_err(|error| E::custom(format_args!("{text:?} {error}")))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Millis, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Millis, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Millis, E> {
        self.visit_str(&format!("{number:?}"))
    }
}
