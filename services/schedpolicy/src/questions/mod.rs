//! Operators' questions. Each is put to the engine as one or more requests, and its answer is also
//! the JSON that the command prints.

pub mod comparison;
pub mod shares;
pub mod unmodelled;
pub mod what_if;
pub mod why;
pub mod workloads;

use anyhow::Result;
use schedpolicy_api::{Calculator, PlanRequest, PlanResponse};
use schedpolicy_client::Backend;
use schedpolicy_engine::Method;

pub fn plan(backend: &Backend, request: &PlanRequest) -> Result<PlanResponse> {
    backend.ask(Method::Plan, request)
}

/// The one that `Plan` uses.
pub fn calculator_name(request: &PlanRequest) -> &'static str {
    if request.calculator() == Calculator::Default { "Default" } else { "Dominant" }
}
