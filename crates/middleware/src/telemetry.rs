//! A span, metrics and a debug line for each call. None of them holds anything from the request's
//! body, not even an error's message, which can quote it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tokio::time::Instant;
use tonic::{Code, Status};
use tower::ServiceExt;
use tracing::{Instrument, Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::metrics::is_servers_error;
use crate::{CallError, Metrics, Outcome, Peer, Request, Stack, download};

/// The name of the span around a whole call. It is entered only if the call is sampled.
pub const CALL_SPAN: &str = "call";

pub struct Telemetry {
    pub metrics: Arc<Metrics>,
    /// Continue the trace in the caller's `traceparent`.
    pub propagate: bool,
}

impl Telemetry {
    pub async fn handle(self: Arc<Self>, request: Request, next: Stack) -> Outcome {
        let Some((method, name)) = self.metrics.method(request.uri().path()) else {
            return Ok(next.oneshot(request).await?);
        };
        let peer = Peer::of(request.extensions())?.clone();
        let mut call = OpenCall {
            id: peer.open_call(),
            peer,
            metrics: self.metrics.clone(),
            method,
            name,
            span: self.span(name, request.headers()),
            start: Instant::now(),
            answered_after: None,
            outcome: OnceLock::new(),
        };
        let response = next.oneshot(request).instrument(call.span.clone()).await?;
        call.answered_after = Some(call.start.elapsed());
        let Some(status) = response.extensions().get::<Status>() else {
            return Ok(download::in_pieces(response, call));
        };
        call.end_with(status.code(), CallError::behind(status).and_then(CallError::refusal));
        Ok(response)
    }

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

/// Lives until the last byte of the answer has been written. It is recorded when it is dropped, so that
/// a call whose caller hangs up counts too.
pub(crate) struct OpenCall {
    /// Among the peer's calls.
    id: u64,
    peer: Arc<Peer>,
    metrics: Arc<Metrics>,
    method: usize,
    name: &'static str,
    span: Span,
    start: Instant,
    answered_after: Option<Duration>,
    /// The status, and the reason if it is a refusal.
    outcome: OnceLock<(Code, Option<&'static str>)>,
}

impl OpenCall {
    pub fn note_progress(&self) {
        self.peer.note_progress(self.id);
    }

    pub fn end_with(&self, code: Code, refusal: Option<&'static str>) {
        self.outcome.get_or_init(|| (code, refusal));
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.peer.close_call(self.id);
        let is_unread = self.answered_after.is_some() && self.peer.has_stalled();
        let cut_off = if is_unread { CallError::DownloadStalled } else { CallError::Cancelled };
        let (code, refusal) = self.outcome.take().unwrap_or((cut_off.code(), cut_off.refusal()));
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

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::{BodyExt, Empty};
    use prometheus_client::{encoding::text::encode, registry::Registry};
    use tonic::body::Body;

    use super::*;
    use crate::Response;
    use crate::tests::request;

    #[tokio::test(start_paused = true)]
    async fn answers_refusals_and_hang_ups_are_all_counted() {
        let mut registry = Registry::default();
        let telemetry = Arc::new(Telemetry {
            metrics: Arc::new(Metrics::new(&mut registry, &["/s/M"])),
            propagate: true,
        });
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
            telemetry.clone().handle(request(1).body(Body::empty()).unwrap(), Stack::new(work))
        };
        call(None).await.unwrap().into_body().collect().await.unwrap();
        call(Some(CallError::NoCores)).await.unwrap();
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
