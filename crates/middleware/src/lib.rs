//! Tower layers for a unary gRPC service, and the admission of its calls. They raise a typed
//! [`CallError`], whose conversion to a `Status` is the one place that says what callers are told.

mod admission;
mod compression;
mod deadline;
mod download;
mod error;
mod metrics;
mod peer;
mod rate_limit;
mod telemetry;
mod upload;

use std::convert::Infallible;
use std::sync::Arc;

use tonic::Status;
use tonic::body::Body;
use tower::Layer;
use tower::util::BoxCloneSyncService;

pub use admission::{Admission, AdmissionSettings, Lease, Ticket};
pub use deadline::enforce_deadline;
pub use error::CallError;
pub use metrics::Metrics;
pub use peer::{Caller, Peer};
pub use rate_limit::RateLimit;
pub use telemetry::{CALL_SPAN, Telemetry};
pub use upload::{Received, Upload};

/// The server puts an `Arc<Peer>` in its extensions.
pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
pub type Outcome = Result<Response, CallError>;
/// Layers around a service.
pub type Stack = BoxCloneSyncService<Request, Response, Infallible>;

/// Makes a layer of an async function, which is given its state, a request and the rest of the stack.
pub fn layer<State: Clone + Send + Sync + 'static, F: Future<Output = Outcome> + Send + 'static>(
    state: State,
    handle: fn(State, Request, Stack) -> F,
) -> impl Layer<Stack, Service = Stack> {
    tower::layer::layer_fn(move |next: Stack| {
        let shared = Arc::new((state.clone(), next));
        Stack::new(tower::service_fn(move |request| {
            let (state, next) = (*shared).clone();
            async move {
                let outcome = handle(state, request, next).await;
                Ok(outcome.unwrap_or_else(|error| Status::from(error).into_http()))
            }
        }))
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    pub fn peer(host: u8) -> Arc<Peer> {
        Peer::new(Caller::Address([127, 0, 0, host].into()))
    }

    pub fn request(host: u8) -> http::request::Builder {
        http::Request::post("/s/M").extension(peer(host))
    }

    /// Answers with an empty body after so many seconds.
    pub fn working_for(seconds: u64) -> Stack {
        Stack::new(tower::service_fn(move |_| async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            Ok(Response::default())
        }))
    }
}
