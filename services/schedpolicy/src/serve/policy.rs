//! `PolicyService`: its middleware, and the hand-over to the engine.

use std::sync::{Arc, OnceLock};

use hyper::body::Incoming;
use prometheus_client::registry::Registry;
use schedpolicy_engine::{Engine, Error, Garbage, Method, Supervisor};
use schedpolicy_middleware::{
    Admission, Answer, CallError, Class, DeadlineLayer, FRAME_HEADER_BYTES, Metrics,
    RateLimitLayer, TelemetryLayer, Ticket, Upload, UploadLayer,
};
use tower::ServiceBuilder;
use tower::util::BoxCloneSyncService;
use tracing::info_span;

use super::Flags;

/// A `Plan` for more is a huge call, however few bytes it takes to ask.
const MOST_ORDINARY_CONTAINERS: usize = 50_000;

/// Its requests carry their [`Method`] and their `Arc<Peer>` as extensions.
pub type PolicyService = BoxCloneSyncService<http::Request<Incoming>, Answer, CallError>;

pub fn stack(
    flags: &Flags,
    registry: &mut Registry,
    admission: Arc<Admission>,
    rate_limit: RateLimitLayer,
    propagate: bool,
) -> PolicyService {
    let metrics = Arc::new(Metrics::new(registry, &Method::ALL.map(Method::path)));
    let handler = Arc::new(Handler {
        engine: Engine { limits: flags.limits.clone() },
        admission: admission.clone(),
        metrics: metrics.clone(),
    });
    BoxCloneSyncService::new(
        ServiceBuilder::new()
            // Outermost, so that every refusal is counted.
            .layer(TelemetryLayer { metrics, propagate })
            // Before a byte of the body is read.
            .layer(rate_limit)
            // Covers the upload and the wait, as well as the work.
            .layer(DeadlineLayer { longest: flags.call_timeout })
            // Bounds the request's size, and the memory and time that it takes to arrive.
            .layer(UploadLayer(admission))
            .service_fn(move |request| handler.clone().handle(request)),
    )
}

struct Handler {
    engine: Engine,
    admission: Arc<Admission>,
    metrics: Arc<Metrics>,
}

impl Handler {
    async fn handle(self: Arc<Self>, request: http::Request<Upload>) -> Result<Answer, CallError> {
        let method: Method = *request.extensions().get().ok_or(CallError::Internal)?;
        let upload = Arc::new(request.into_body());
        self.metrics.observe_request(method.path(), upload.wire_bytes());
        // A plan's search is not bounded by its size, so it never runs on the runtime's threads.
        let may_do = |class: &Class| {
            upload.wire_bytes() <= class.max_bytes()
                && (method, *class) != (Method::Plan, Class::Tiny)
        };
        // What a call really needs shows only once it is decompressed and counted.
        for class in Class::ALL.into_iter().filter(may_do) {
            let (handler, upload) = (self.clone(), upload.clone());
            if let Some(answer) = self
                .admission
                .run(class, move |ticket| handler.work(method, &upload, ticket))
                .await?
            {
                return Ok(answer);
            }
        }
        Err(CallError::Internal)
    }

    /// The answer, unless the call belongs in a larger class; and what is left to free.
    fn work(
        &self,
        method: Method,
        upload: &Upload,
        ticket: &Ticket,
    ) -> Result<(Option<Answer>, Option<Garbage>), CallError> {
        let supervision = Supervision { ticket, refusal: OnceLock::new() };
        let screening = info_span!("screen").entered();
        let Some(message) = upload.message(ticket)? else { return Ok((None, None)) };
        let request =
            self.engine.screen(method, message).map_err(|error| supervision.translate(error))?;
        if method == Method::Plan
            && ticket.class < Class::Huge
            && request.containers() > MOST_ORDINARY_CONTAINERS
        {
            return Ok((None, None));
        }
        drop(screening);
        ticket.reserve_waiting(request.memory_bytes())?;
        let mut frame = vec![0; FRAME_HEADER_BYTES];
        let garbage = request
            .answer(&self.engine.limits, &supervision, &mut frame)
            .map_err(|error| supervision.translate(error))?;
        Ok((Some(ticket.answer(frame)?), Some(garbage)))
    }
}

struct Supervision<'a> {
    ticket: &'a Ticket,
    /// Whether the memory that was refused could ever be had.
    refusal: OnceLock<CallError>,
}

impl Supervisor for Supervision<'_> {
    fn is_cancelled(&self) -> bool {
        self.ticket.is_cancelled()
    }

    fn run_both(&self, here: &mut dyn FnMut(), anywhere: &mut (dyn FnMut() + Send)) {
        self.ticket.run_both(here, anywhere);
    }

    fn reserve(&self, bytes: usize) -> bool {
        self.ticket.reserve(bytes).map_err(|refusal| self.refusal.set(refusal)).is_ok()
    }
}

impl Supervision<'_> {
    fn translate(&self, error: Error) -> CallError {
        match error {
            Error::Invalid { field, problem } => CallError::Invalid { field, problem },
            Error::OverLimit { limit, .. } => {
                CallError::OverLimit { limit: limit.name(), message: error.to_string() }
            }
            Error::Cancelled => CallError::Cancelled,
            _ => self.refusal.get().cloned().unwrap_or(CallError::Internal),
        }
    }
}
