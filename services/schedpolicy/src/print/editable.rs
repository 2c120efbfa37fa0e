//! A request as YAML to edit, with resources written as people write them.

use std::mem::take;

use anyhow::Result;
use schedpolicy_api::EvaluateRequest;
use serde::Serialize;
use serde_json::{Map, Value};

/// The fields that hold `Resources` or `ResourceCaps`.
const RESOURCE_FIELDS: [&str; 10] = [
    "sizedFor",
    "capacity",
    "allocated",
    "resources",
    "guaranteed",
    "maximum",
    "masterMaximum",
    "masterAllocated",
    "otherAllocated",
    "otherMasterAllocated",
];

/// Lists go out item by item, so that a large request is never copied whole.
pub fn editable(mut request: EvaluateRequest) -> Result<()> {
    let mut cluster = request.cluster.take().unwrap_or_default();
    super::text("cluster:\n")?;
    list("  ", "nodes", take(&mut cluster.nodes))?;
    list("  ", "queues", take(&mut cluster.queues))?;
    list("  ", "applications", take(&mut cluster.applications))?;
    list("  ", "containers", take(&mut cluster.containers))?;
    write("  ", &cluster)?;
    list("", "candidates", take(&mut request.candidates))?;
    write("", &request)
}

fn list(indent: &str, name: &str, items: Vec<impl Serialize>) -> Result<()> {
    super::text(&format!("{indent}{name}:{}\n", if items.is_empty() { " []" } else { "" }))?;
    items.into_iter().try_for_each(|item| write(indent, &[item]))
}

/// A message with no field set writes nothing.
fn write(indent: &str, message: &impl Serialize) -> Result<()> {
    let mut value = serde_json::to_value(message)?;
    if value.as_object().is_some_and(Map::is_empty) {
        return Ok(());
    }
    retype_resources(&mut value);
    let yaml = serde_saphyr::to_string(&value)?;
    super::text(&yaml.lines().map(|line| format!("{indent}{line}\n")).collect::<String>())
}

fn retype_resources(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(retype_resources),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| match field {
            Value::Object(amounts) if RESOURCE_FIELDS.contains(&name.as_str()) => {
                *amounts = as_typed(take(amounts))
            }
            _ => retype_resources(field),
        }),
        _ => {}
    }
}

fn as_typed(resources: Map<String, Value>) -> Map<String, Value> {
    let number =
        |amount: &Value| amount.as_str().and_then(|text| text.parse::<i64>().ok()).unwrap_or(0);
    let field = |(name, value): (String, Value)| match (name.as_str(), number(&value)) {
        ("memoryBytes", bytes) => {
            let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() / 10).min(4) };
            let suffix = ["", "Ki", "Mi", "Gi", "Ti"][power as usize];
            (
                "memory".to_owned(),
                if power == 0 {
                    bytes.into()
                } else {
                    format!("{}{suffix}", bytes >> (10 * power)).into()
                },
            )
        }
        ("cpuMillis", millis) => (
            "cpu".to_owned(),
            if millis % 1000 == 0 { (millis / 1000).into() } else { format!("{millis}m").into() },
        ),
        _ => (
            name,
            value
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, amount)| (name.clone(), number(amount)))
                .collect(),
        ),
    };
    resources.into_iter().map(field).collect()
}
