//! The engine from outside: against a naive model, against its laws, and on bad input.

#![allow(clippy::unwrap_used, clippy::panic)]

mod against_model;
mod contended;
mod devices;
mod entitlements;
mod explanations;
mod gangs;
mod generate;
mod laws;
mod model;
mod over_time;
mod planning;
mod preempting;
mod refusals;
mod warnings;

use schedpolicy_engine::Engine;

fn engine() -> Engine {
    Engine::default()
}

/// A message from its JSON form, in which resources may be written as people type them.
macro_rules! message {
    ($($json:tt)+) => { serde_json::from_value(serde_json::json!($($json)+)).unwrap() };
}
use message;
