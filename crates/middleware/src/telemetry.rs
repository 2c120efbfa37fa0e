//! A span, metrics and a debug line for each call. None of them holds anything from the request's
//! body, not even an error's message, which can quote it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::{Code, Status};
use tracing::{Instrument, Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::layer::{Middleware, Next, Request, Response};
use crate::metrics::is_servers_error;
use crate::{CallError, Metrics, Peer};

/// The name of the span around a whole call. It is entered only if the call is sampled.
pub const CALL_SPAN: &str = "call";

pub struct Telemetry {
    pub metrics: Arc<Metrics>,
    /// Continue the trace in the caller's `traceparent`.
    pub propagate: bool,
}

impl Middleware for Telemetry {
    async fn handle(&self, request: Request, next: impl Next) -> Result<Response, CallError> {
        let Some((method, name)) = self.metrics.method(request.uri().path()) else {
            return Ok(next.run(request).await);
        };
        let mut record = Record {
            metrics: self.metrics.clone(),
            peer: Peer::of(request.extensions())?.clone(),
            method,
            name,
            span: self.span(name, request.headers()),
            start: Instant::now(),
            answered_after: None,
            outcome: None,
        };
        let response = next.run(request).instrument(record.span.clone()).await;
        record.answered_after = Some(record.start.elapsed());
        let Some(status) = response.extensions().get::<Status>() else {
            return Ok(response.map(|body| Body::new(Recorded { body, record })));
        };
        record.outcome =
            Some((status.code(), CallError::behind(status).and_then(CallError::refusal)));
        Ok(response)
    }
}

impl Telemetry {
    fn span(&self, name: &'static str, headers: &http::HeaderMap) -> Span {
        let span = tracing::info_span!(
            CALL_SPAN,
            otel.name = name,
            otel.kind = "server",
            otel.status_code = Empty,
            rpc.system.name = "grpc",
            rpc.method = name,
            rpc.response.status_code = Empty,
            "error.type" = Empty,
        );
        if span.is_disabled() {
            return span;
        } else if self.propagate {
            // This fails only when no tracer is installed, and then there is nothing to continue.
            _ = span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(headers)));
        }
        if span.context().span().span_context().is_sampled() { span } else { Span::none() }
    }
}

/// Records when it is dropped, so that a call whose caller hangs up counts too.
struct Record {
    metrics: Arc<Metrics>,
    peer: Arc<Peer>,
    method: usize,
    name: &'static str,
    span: Span,
    start: Instant,
    answered_after: Option<Duration>,
    /// The status, and the reason if it is a refusal.
    outcome: Option<(Code, Option<&'static str>)>,
}

impl Drop for Record {
    fn drop(&mut self) {
        let is_unread = self.answered_after.is_some() && self.peer.has_stalled();
        let cut_off = if is_unread { CallError::DownloadStalled } else { CallError::Cancelled };
        let (code, refusal) = self.outcome.unwrap_or((cut_off.code(), cut_off.refusal()));
        let duration = self.answered_after.unwrap_or_else(|| self.start.elapsed());
        let status = self.metrics.observe_call(self.method, code, refusal, duration);
        self.span.record("rpc.response.status_code", status);
        if is_servers_error(code) {
            self.span.record("otel.status_code", "error").record("error.type", status);
        }
        tracing::debug!(
            method = self.name,
            status,
            refusal,
            seconds = duration.as_secs_f64(),
            "call"
        );
    }
}

/// An answer, which is a success only once all of it has gone out.
struct Recorded {
    body: Body,
    record: Record,
}

impl http_body::Body for Recorded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(trailers) = frame.iter().flatten().find_map(Frame::trailers_ref) {
            let status = trailers.get(Status::GRPC_STATUS);
            self.record.outcome = status.map(|status| (Code::from_bytes(status.as_bytes()), None));
        }
        Poll::Ready(frame)
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Empty};
    use prometheus_client::{encoding::text::encode, registry::Registry};

    use super::*;
    use crate::Shortage;
    use crate::layer::tests::request;

    #[tokio::test(start_paused = true)]
    async fn answers_refusals_and_hang_ups_are_all_counted() {
        let mut registry = Registry::default();
        let telemetry = Telemetry {
            metrics: Arc::new(Metrics::new(&mut registry, &["/s/M"])),
            propagate: true,
        };
        let call = |error: Option<CallError>| {
            let work = tower::service_fn(move |_| {
                let trailers = http::HeaderMap::from_iter([(Status::GRPC_STATUS, 0.into())]);
                let answer =
                    Body::new(Empty::<Bytes>::new().with_trailers(async { Some(Ok(trailers)) }));
                let response = error
                    .clone()
                    .map_or(Response::new(answer), |error| Status::from(error).into_http());
                async {
                    tokio::time::sleep(Duration::from_secs(2)).await;
                    Ok(response)
                }
            });
            telemetry.handle(request(1).body(Body::empty()).unwrap(), work)
        };
        call(None).await.unwrap().into_body().collect().await.unwrap();
        call(Some(CallError::Overloaded(Shortage::Cores))).await.unwrap();
        call(Some(CallError::DeadlineExceeded)).await.unwrap();
        tokio::time::timeout(Duration::from_secs(1), call(None)).await.unwrap_err();
        drop(call(None).await.unwrap());

        let mut text = String::new();
        encode(&mut text, &registry).unwrap();
        for line in [
            r#"schedpolicy_calls_total{rpc_method="s/M",rpc_response_status_code="OK"} 1"#,
            r#"schedpolicy_calls_total{rpc_method="s/M",rpc_response_status_code="CANCELLED"} 2"#,
            r#"schedpolicy_calls_total{rpc_method="s/M",rpc_response_status_code="INTERNAL"} 0"#,
            r#"rpc_server_call_duration_seconds_sum{rpc_method="s/M",rpc_response_status_code="OK",rpc_system_name="grpc"} 2.0"#,
            r#"rpc_server_call_duration_seconds_count{rpc_method="s/M",rpc_response_status_code="DEADLINE_EXCEEDED",rpc_system_name="grpc",error_type="DEADLINE_EXCEEDED"} 1"#,
            r#"schedpolicy_refusals_total{reason="NO_CORES"} 1"#,
        ] {
            assert!(text.lines().any(|other| other == line), "{line} is not in\n{text}");
        }
    }
}
