//! `/metrics`, `/livez` and `/readyz`. They share no limit with `PolicyService`, and overload does
//! not make a replica unready: that would only move its load onto the others.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use schedpolicy_middleware::Admission;
use tokio::net::TcpStream;
use tracing_appender::non_blocking::ErrorCounter;

use super::listener::{Closing, Connections};
use super::tls::Tls;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MAX_HEAD_BYTES: usize = 16 << 10;

/// Read when it is scraped.
type Reading = Box<dyn Fn() -> usize + Send + Sync>;

pub struct Admin {
    pub ready: AtomicBool,
    registry: Registry,
    gauges: Vec<(Gauge, Reading)>,
}

impl Admin {
    pub fn new(
        mut registry: Registry,
        admission: Arc<Admission>,
        connections: Arc<Connections>,
        tls: Option<Arc<Tls>>,
        lost_log_lines: ErrorCounter,
    ) -> Self {
        let budget = admission.budget_bytes();
        let is_stale = move || tls.as_ref().is_some_and(|tls| tls.stale.load(Relaxed)).into();
        let readings: [(&str, &str, Reading); 5] = [
            (
                "schedpolicy_log_lines_lost",
                "Lines dropped since the start because standard error was not read",
                Box::new(move || lost_log_lines.dropped_lines()),
            ),
            (
                "schedpolicy_memory_budget_bytes",
                "Memory that admission may lend to calls",
                Box::new(move || budget),
            ),
            (
                "schedpolicy_memory_admitted_bytes",
                "Memory that is lent to calls",
                Box::new(move || admission.admitted_bytes()),
            ),
            (
                "schedpolicy_connections",
                "Open gRPC connections",
                Box::new(move || connections.count()),
            ),
            (
                "schedpolicy_tls_reload_failing",
                "1 while the TLS files cannot be used and older ones are served",
                Box::new(is_stale),
            ),
        ];
        let gauges = readings.map(|(name, help, reading)| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            (gauge, reading)
        });
        Self { ready: true.into(), registry, gauges: gauges.into() }
    }

    /// One request for each connection, which must come within `patience`.
    pub async fn serve(self: Arc<Self>, stream: TcpStream, patience: Duration) -> Option<Closing> {
        let answer = |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(self.answer(request.uri().path())))
        };
        let connection = (http1::Builder::new().keep_alive(false).max_buf_size(MAX_HEAD_BYTES))
            .serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer));
        tokio::time::timeout(patience, connection).await.err().map(|_| Closing::Stalled)
    }

    fn answer(&self, path: &str) -> Response<String> {
        let (status, text) = match path {
            "/metrics" => return self.metrics(),
            "/readyz" if !self.ready.load(Relaxed) => {
                (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
            }
            "/readyz" | "/livez" => (StatusCode::OK, "ok\n"),
            _ => (StatusCode::NOT_FOUND, "try /metrics, /livez or /readyz\n"),
        };
        let mut response = Response::new(text.to_owned());
        *response.status_mut() = status;
        response
    }

    fn metrics(&self) -> Response<String> {
        for (gauge, reading) in &self.gauges {
            gauge.set(reading() as i64);
        }
        let mut response = Response::new(String::new());
        if encode(response.body_mut(), &self.registry).is_err() {
            *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
        }
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(OPENMETRICS));
        response
    }
}
