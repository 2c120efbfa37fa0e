//! `PolicyService`: its middleware, and the hand-over to the engine.

use std::sync::Arc;

use bytes::Bytes;
use prometheus_client::registry::Registry;
use schedpolicy_api::encoded::policy_service_server::{PolicyService, PolicyServiceServer};
use schedpolicy_engine::{
    Engine, Error, Garbage, LARGEST_QUICK_REQUEST, Method, Screened, Supervisor,
};
use schedpolicy_middleware::{
    Admission, CallError, Metrics, Peer, RateLimit, Received, Stack, Telemetry, Ticket, Upload,
    enforce_deadline, layer,
};
use tonic::{Request, Response, Status};
use tower::ServiceBuilder;
use tracing::info_span;

use super::Flags;

pub fn stack(
    flags: &Flags,
    registry: &mut Registry,
    admission: Arc<Admission>,
    rate_limit: Arc<RateLimit>,
    propagate: bool,
) -> Stack {
    let metrics = Arc::new(Metrics::new(registry, &Method::ALL.map(Method::path)));
    let handler = Handler {
        engine: Arc::new(Engine { limits: flags.limits.clone() }),
        admission: admission.clone(),
    };
    let telemetry = Arc::new(Telemetry { metrics: metrics.clone(), propagate });
    let upload = Arc::new(Upload { admission, metrics, patience: flags.transfer_timeout });
    ServiceBuilder::new()
        // Outermost, so that every refusal is counted. It follows an answer until that has been read.
        .layer(layer(telemetry, Telemetry::handle))
        // Before a byte of the body is read.
        .layer(layer(rate_limit, RateLimit::handle))
        // Covers the upload and the wait, as well as the work.
        .layer(layer(flags.call_timeout, enforce_deadline))
        // Bounds the request's size and memory, so tonic's own limit is not needed.
        .layer(layer(upload, Upload::handle))
        .service(Stack::new(
            PolicyServiceServer::new(handler).max_decoding_message_size(usize::MAX),
        ))
}

struct Handler {
    engine: Arc<Engine>,
    admission: Arc<Admission>,
}

#[tonic::async_trait]
impl PolicyService for Handler {
    async fn evaluate(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Status> {
        Ok(self.handle(Method::Evaluate, request).await?)
    }

    async fn rank(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Status> {
        Ok(self.handle(Method::Rank, request).await?)
    }

    async fn plan(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Status> {
        Ok(self.handle(Method::Plan, request).await?)
    }
}

impl Handler {
    async fn handle(
        &self,
        method: Method,
        request: Request<Bytes>,
    ) -> Result<Response<Bytes>, CallError> {
        let (_, mut extensions, message) = request.into_parts();
        let received: Received = extensions.remove().ok_or(CallError::Internal)?;
        let peer = Peer::of(&extensions)?;
        if message.len() <= LARGEST_QUICK_REQUEST && !received.is_compressed() {
            let request = info_span!("screen")
                .in_scope(|| self.engine.screen(method, &message))
                .map_err(translate)?;
            if request.is_quick() {
                return self
                    .admission
                    .run_here(&peer.caller, |ticket| Ok(answer(&self.engine, request, ticket)?.0));
            }
        }
        let engine = self.engine.clone();
        let work = move |ticket: &Ticket| {
            let screen = || {
                let message = received.decompress(message, ticket)?;
                engine.screen_supervised(method, message, &Supervision(ticket)).map_err(translate)
            };
            answer(&engine, info_span!("screen").in_scope(screen)?, ticket)
        };
        self.admission.run(peer, work).await
    }
}

/// Also returns what is left to free.
fn answer(
    engine: &Engine,
    request: Screened<impl AsRef<[u8]>>,
    ticket: &Ticket,
) -> Result<(Response<Bytes>, Garbage), CallError> {
    ticket.memory.grow(request.memory_bytes())?;
    let mut bytes = Vec::new();
    let garbage =
        request.answer(&engine.limits, &Supervision(ticket), &mut bytes).map_err(translate)?;
    // tonic makes a copy of these bytes.
    let memory = Arc::new(ticket.memory.split_off(2 * bytes.len()));
    let mut response = Response::new(bytes.into());
    response.extensions_mut().insert(memory);
    Ok((response, garbage))
}

struct Supervision<'a>(&'a Ticket);

impl Supervisor for Supervision<'_> {
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    fn run_both(&self, here: &mut dyn FnMut(), anywhere: &mut (dyn FnMut() + Send)) {
        self.0.run_both(here, anywhere);
    }

    fn reserve(&self, bytes: usize) -> Result<(), Error> {
        self.0.memory.grow(bytes).map_err(|refusal| match refusal {
            CallError::TooLarge { needed_bytes, allowed_bytes } => {
                Error::TooLarge { needed_bytes, allowed_bytes }
            }
            _ => Error::NoMemory,
        })
    }
}

fn translate(error: Error) -> CallError {
    match error {
        Error::Invalid { field, problem } => CallError::Invalid { field, problem },
        Error::OverLimit { limit, .. } => {
            CallError::OverLimit { limit: limit.name(), message: error.to_string() }
        }
        Error::Cancelled => CallError::Cancelled,
        Error::NoMemory => CallError::NoMemory,
        Error::TooLarge { needed_bytes, allowed_bytes } => {
            CallError::TooLarge { needed_bytes, allowed_bytes }
        }
        _ => CallError::Internal,
    }
}
