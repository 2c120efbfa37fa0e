//! `Queue` of `schedpolicy.io/v1alpha1`.

use schedpolicy_api as api;
use serde::Deserialize;
use serde_json::Value;

use super::fields::objects;
use super::requests::{ResourceList, amounts};

#[derive(PartialEq)]
pub struct Queue {
    pub generation: i64,
    /// As they were written, to be stored and compared.
    pub spec: Value,
    pub status: Value,
}

objects! {
    struct QueueSpec {
        parent: String,
        weight: Option<u32>,
        priority: i32,
        guaranteed: ResourceList,
        maximum: ResourceList,
    }
}

impl QueueSpec {
    pub fn message(name: &str, spec: &Value) -> Result<api::Queue, serde_json::Error> {
        let Self { parent, weight, priority, guaranteed, maximum } =
            Option::deserialize(spec)?.unwrap_or_default();
        Ok(api::Queue {
            name: name.to_owned(),
            parent,
            weight,
            priority,
            guaranteed: (!guaranteed.is_empty()).then(|| amounts(&guaranteed).collect()),
            maximum: (!maximum.is_empty()).then(|| amounts(&maximum).collect()),
            ..Default::default()
        })
    }
}
