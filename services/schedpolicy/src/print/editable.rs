//! A request as YAML to edit, with resources written as people write them.

use anyhow::Result;
use schedpolicy_api::EvaluateRequest;
use serde::Serialize;
use serde_json::{Map, Value};

/// The fields that hold `Resources` or `ResourceCaps`.
const RESOURCE_FIELDS: [&str; 9] = [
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
    let cluster = request.cluster.take().unwrap_or_default();
    super::text("cluster:\n")?;
    list("  ", "nodes", cluster.nodes)?;
    list("  ", "queues", cluster.queues)?;
    list("  ", "applications", cluster.applications)?;
    list("", "candidates", std::mem::take(&mut request.candidates))?;
    if request == EvaluateRequest::default() {
        Ok(())
    } else {
        super::text(&serde_saphyr::to_string(&request)?)
    }
}

fn list(indent: &str, name: &str, items: Vec<impl Serialize>) -> Result<()> {
    super::text(&format!("{indent}{name}:{}\n", if items.is_empty() { " []" } else { "" }))?;
    for item in items {
        let mut item = serde_json::to_value(item)?;
        for field in RESOURCE_FIELDS {
            if let Some(Value::Object(resources)) = item.get_mut(field) {
                *resources = as_typed(std::mem::take(resources));
            }
        }
        let yaml = serde_saphyr::to_string(&[item])?;
        super::text(&yaml.lines().map(|line| format!("{indent}{line}\n")).collect::<String>())?;
    }
    Ok(())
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
