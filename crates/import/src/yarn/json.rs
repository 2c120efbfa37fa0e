//! The ResourceManager's JSON, which has changed shape from release to release.

use std::fmt;

use schedpolicy_api::{self as api, CPU, MEMORY, parse_quantity};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::Error;

pub const MIB: i64 = 1 << 20;
/// What Hadoop 3 calls the GPUs that patched 2.x builds report in fields of their own.
pub const GPU: &str = "yarn.io/gpu";

/// JSON in which a repeated key makes a list, which is how Hadoop 2.7 prints some lists.
pub struct Reply(pub Value);

impl<'de> Deserialize<'de> for Reply {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ReplyVisitor).map(Self)
    }
}

struct ReplyVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for ReplyVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Reply(item)| item))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((key, Reply(value))) = entries.next_entry::<String, _>()? {
            match object.get_mut(&key) {
                Some(earlier) => {
                    let mut items = into_list(earlier.take());
                    items.extend(into_list(value));
                    *earlier = items.into();
                }
                None => drop(object.insert(key, value)),
            }
        }
        Ok(object.into())
    }
}

/// Some builds print a list of one as the bare object.
pub fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

pub fn into_list(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => list(&other).to_vec(),
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

/// A field without which an object means nothing.
pub fn required<'a>(object: &'a Value, field: &str, of_what: &str) -> Result<&'a str, Error> {
    let value = Some(text(&object[field])).filter(|value| !value.is_empty());
    value.ok_or_else(|| Error::Content(format!("{of_what} has no `{field}`")))
}

/// `None` if it is absent or `null`.
pub fn decimal(object: &Value, field: &str) -> Result<Option<f64>, Error> {
    let value = &object[field];
    let number = value.as_f64().or(text(value).parse().ok()).filter(|number| number.is_finite());
    if number.is_none() && !value.is_null() {
        return Err(Error::Content(format!("`{field}` is {value}, which is not a number")));
    }
    Ok(number)
}

/// The largest int64 survives being rewritten as a double.
pub fn number(object: &Value, field: &str) -> Result<Option<i64>, Error> {
    Ok(object[field].as_i64().or(decimal(object, field)?.map(|number| number as i64)))
}

/// A limit on a count. Hadoop prints the largest int for none.
pub fn count_limit(object: &Value, field: &str) -> Result<Option<i64>, Error> {
    Ok(number(object, field)?.filter(|limit| (0..i32::MAX.into()).contains(limit)))
}

/// A `ResourceInfo` that older replies lack.
pub fn optional_resources(object: &Value) -> Result<Option<api::Resources>, Error> {
    object.is_object().then(|| resources(object)).transpose()
}

/// A number, or an object around one.
pub fn priority(object: &Value) -> Result<i32, Error> {
    let holder = if object["priority"].is_object() { &object["priority"] } else { object };
    Ok(number(holder, "priority")?.unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into()) as i32)
}

pub fn is_false(value: &Value) -> bool {
    *value == false || *value == "false"
}

/// A node label expression. `None` if it is not set.
pub fn partition(value: &Value) -> Option<&str> {
    match value.as_str()?.trim() {
        "<Not set>" => None,
        "<DEFAULT_PARTITION>" => Some(""),
        label => Some(label),
    }
}

/// Memory in MiB, cores and GPUs, from the fields of these names. Amounts may be negative.
pub fn flat_resources(object: &Value, fields: [&str; 3]) -> Result<api::Resources, Error> {
    let amount = |((name, unit), field)| {
        Ok((name, number(object, field)?.unwrap_or(0).saturating_mul(unit)))
    };
    [(MEMORY, MIB), (CPU, 1000), (GPU, 1)].into_iter().zip(fields).map(amount).collect()
}

/// A `ResourceInfo`, with its custom types. Amounts may be negative.
pub fn resources(object: &Value) -> Result<api::Resources, Error> {
    let memory = if object.get("memorySize").is_some() { "memorySize" } else { "memory" };
    let cores = if object.get("virtualCores").is_some() { "virtualCores" } else { "vCores" };
    let mut resources = flat_resources(object, [memory, cores, "GPUs"])?;
    for custom in list(&object["resourceInformations"]["resourceInformation"]) {
        let name = required(custom, "name", "a resource type")?;
        if !["memory-mb", "vcores", MEMORY, CPU].contains(&name) {
            let amount =
                number(custom, "value")?.unwrap_or(0).saturating_mul(unit(text(&custom["units"]))?);
            resources.combine([(name, amount)], |_, amount| amount);
        }
    }
    Ok(resources)
}

/// The ResourceManager reports a type in one unit throughout, so units below one are kept as they are.
fn unit(units: &str) -> Result<i64, Error> {
    if units == "p" {
        return Ok(1);
    }
    let unit = parse_quantity(&format!("1{units}"), 0).map(|unit| unit.rounded_up);
    unit.map_err(|_| Error::Content(format!("a resource type has the unknown unit {units:?}")))
}

/// YARN prints -1 for "none". `None` if nothing is left.
pub fn positive(resources: &api::Resources) -> Option<api::Resources> {
    let positive: api::Resources = resources.amounts().filter(|&(_, amount)| amount > 0).collect();
    Some(positive).filter(|positive| *positive != api::Resources::default())
}
