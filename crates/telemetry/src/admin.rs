//! `/metrics`, `/livez` and `/readyz`, in plain HTTP.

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
use tokio::net::TcpStream;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MAX_HEAD_BYTES: usize = 16 << 10;

/// Read when it is scraped.
pub type Reading = Box<dyn Fn() -> usize + Send + Sync>;

pub struct Admin {
    pub ready: AtomicBool,
    registry: Registry,
    gauges: Vec<(Gauge, Reading)>,
}

impl Admin {
    /// `readings` are gauges, each with its name and help.
    pub fn new<const N: usize>(
        mut registry: Registry,
        readings: [(&str, &str, Reading); N],
    ) -> Self {
        let gauges = readings.map(|(name, help, reading)| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            (gauge, reading)
        });
        Self { ready: true.into(), registry, gauges: gauges.into() }
    }

    /// One request for each connection, which must come within `patience`. Returns whether it did.
    pub async fn serve(self: Arc<Self>, stream: TcpStream, patience: Duration) -> bool {
        let answer = |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(self.answer(request.uri().path())))
        };
        let connection = (http1::Builder::new().keep_alive(false).max_buf_size(MAX_HEAD_BYTES))
            .serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer));
        tokio::time::timeout(patience, connection).await.is_ok()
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
