//! The engine from outside: against a naive model, against its laws, and on bad input.

#![allow(clippy::unwrap_used, clippy::panic)]

mod against_model;
mod devices;
mod entitlements;
mod explanations;
mod gangs;
mod generate;
mod inputs;
mod judge;
mod laws;
mod loops;
mod model;
mod moves;
mod over_time;
mod pauses;
mod planning;
mod preempting;
mod refusals;
mod scheduler;
mod spent_budgets;
mod warnings;
mod work_starts;

use schedpolicy_engine::Engine;

fn engine() -> Engine {
    Engine::default()
}

/// A message from its JSON form, in which resources may be written as people type them.
macro_rules! message {
    ($($json:tt)+) => { serde_json::from_value(serde_json::json!($($json)+)).unwrap() };
}
use message;
