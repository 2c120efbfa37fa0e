//! Tower layers for a unary gRPC service, and the admission of its calls. They raise a typed
//! [`CallError`], whose conversion to a `Status` is the one place that says what callers are told.

mod admission;
mod compression;
mod deadline;
mod download;
mod error;
mod layer;
mod metrics;
mod peer;
mod rate_limit;
mod telemetry;
mod upload;

pub use admission::{Admission, AdmissionSettings, Lease, Refusal, Ticket};
pub use deadline::Deadline;
pub use download::Download;
pub use error::{CallError, Shortage};
pub use layer::{Request, Response, layer};
pub use metrics::Metrics;
pub use peer::{Caller, Peer};
pub use rate_limit::RateLimit;
pub use telemetry::{CALL_SPAN, Telemetry};
pub use upload::{Received, Upload};
