//! Every rule of schedpolicy, with no I/O, clock or async: a request goes in, and an answer or an
//! error that names a field comes out.
//!
//! ```
//! use schedpolicy_api::{RankRequest, Resources};
//!
//! let request = RankRequest {
//!     capacity: Some(Resources::from_iter([("memory", 100), ("cpu", 10)])),
//!     memory_bytes: vec![50, 10],
//!     cpu_millis: vec![1, 6],
//!     ..Default::default()
//! };
//! let response = schedpolicy_engine::Engine::default().rank(&request)?;
//! assert_eq!(response.default_order, [1, 0]);
//! assert_eq!(response.dominant_order, [0, 1]);
//! # Ok::<(), schedpolicy_engine::Error>(())
//! ```

mod call;
mod constraints;
mod devices;
mod entitlement;
mod error;
mod evaluate;
mod fraction;
mod limits;
mod placement;
mod plan;
mod prefetch;
mod rank;
mod resources;
mod rules;
mod snapshot;
mod state;
mod tournament;
mod wire;

use schedpolicy_api as api;

pub use call::Supervisor;
use call::{Call, Unsupervised};
pub use error::Error;
pub use limits::{Limit, Limits};
pub use wire::{Garbage, LARGEST_QUICK_REQUEST, Method, Screened};

/// Answers requests within its limits. It keeps no state.
#[derive(Clone, Debug, Default)]
pub struct Engine {
    pub limits: Limits,
}

impl Engine {
    pub fn evaluate(&self, request: &api::EvaluateRequest) -> Result<api::EvaluateResponse, Error> {
        evaluate::evaluate(request, &Call::new(&self.limits, &Unsupervised))
    }

    pub fn rank(&self, request: &api::RankRequest) -> Result<api::RankResponse, Error> {
        rank::rank(request, &Call::new(&self.limits, &Unsupervised))
    }

    pub fn plan(&self, request: &api::PlanRequest) -> Result<api::PlanResponse, Error> {
        plan::plan(request, &Call::new(&self.limits, &Unsupervised))
    }

    /// Answers an encoded request exactly as the server does, with its limits on lists and strings.
    pub fn answer(&self, method: Method, request: &[u8]) -> Result<Vec<u8>, Error> {
        let mut response = Vec::new();
        self.screen(method, request)?.answer(&self.limits, &Unsupervised, &mut response)?;
        Ok(response)
    }

    /// Checks an encoded request against the contract and the limits, without decoding it.
    pub fn screen<B: AsRef<[u8]>>(&self, method: Method, request: B) -> Result<Screened<B>, Error> {
        self.screen_supervised(method, request, &Unsupervised)
    }

    /// The same, on two cores if the request is large and the supervisor has one to spare.
    pub fn screen_supervised<B: AsRef<[u8]>>(
        &self,
        method: Method,
        request: B,
        supervisor: &dyn Supervisor,
    ) -> Result<Screened<B>, Error> {
        Screened::new(method, request, &Call::new(&self.limits, supervisor))
    }
}
