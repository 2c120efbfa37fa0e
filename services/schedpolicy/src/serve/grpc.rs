//! One gRPC connection, from its handshake to its end, and the routing of its calls. The server
//! drives hyper itself, because tonic's cannot reload certificates or close a stalled connection.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use schedpolicy_api::{FILE_DESCRIPTOR_SET, policy_service_server::SERVICE_NAME};
use schedpolicy_middleware::{Caller, Peer, Stack};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, interval, timeout};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::{Gzip, Zstd};
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::ServiceExt;
use tracing::debug;

use super::Flags;
use super::batched::Batched;
use super::listener::{Closing, Connection};
use super::tls::{self, Tls};

const MAX_STREAMS: u32 = 100;
/// Large frames and windows shorten a large call; a connection can make the server buffer one window.
const WINDOW_BYTES: u32 = 1 << 20;
const FRAME_BYTES: u32 = 256 << 10;
const METADATA_BYTES: u32 = 16 << 10;
/// Streams that the server may have to reset before it ends a connection (RUSTSEC-2024-0003). Callers
/// that give up on calls under overload cause some, so it is well above h2's default.
const MAX_ERROR_RESETS: usize = 8192;
/// Health and reflection requests hold one name each.
const SMALL_MESSAGE_BYTES: usize = 1024;
const CHECK_PERIOD: Duration = Duration::from_millis(500);
/// After GOAWAY, a connection with no `PolicyService` call for this long is closed. An open
/// `Health/Watch` stream would otherwise keep it for ever.
const LINGER: Duration = Duration::from_secs(1);

pub struct Server {
    policy: Stack,
    /// Health and reflection, which no limit on `PolicyService` touches.
    others: Routes,
    tls: Option<Arc<Tls>>,
    stopping: CancellationToken,
    transfer_timeout: Duration,
    max_age: Duration,
}

pub async fn set_health(health: &HealthReporter, serving: bool) {
    for service in ["", SERVICE_NAME] {
        health
            .set_service_status(
                service,
                if serving { ServingStatus::Serving } else { ServingStatus::NotServing },
            )
            .await;
    }
}

impl Server {
    pub async fn new(
        flags: &Flags,
        policy: Stack,
        tls: Option<Arc<Tls>>,
        stopping: CancellationToken,
    ) -> Result<(Arc<Self>, HealthReporter)> {
        let (reporter, health) = tonic_health::server::health_reporter();
        set_health(&reporter, true).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        };
        // The generated servers have these methods, but no trait for them.
        macro_rules! small {
            ($server:expr) => {
                $server
                    .max_decoding_message_size(SMALL_MESSAGE_BYTES)
                    .accept_compressed(Gzip)
                    .accept_compressed(Zstd)
            };
        }
        let others = Routes::new(small!(health))
            .add_service(small!(reflection().build_v1()?))
            .add_service(small!(reflection().build_v1alpha()?))
            .prepare();
        let server = Self {
            policy,
            others,
            tls,
            stopping,
            transfer_timeout: flags.transfer_timeout,
            max_age: flags.max_connection_age,
        };
        Ok((Arc::new(server), reporter))
    }

    /// Returns why the server has cut the connection off, if it has.
    pub async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        connection: Arc<Connection>,
    ) -> Option<Closing> {
        let address = Caller::Address(connection.address.ip().to_canonical());
        let peer = |caller| connection.peer.get_or_init(|| Peer::new(caller)).clone();
        let Some(tls) = &self.tls else { return self.speak_http2(stream, peer(address)).await };
        let handshake = timeout(self.transfer_timeout, tls.acceptor().accept(stream));
        match self.stopping.run_until_cancelled(handshake).await? {
            Ok(Ok(stream)) => {
                let caller = tls::identity(stream.get_ref().1).map_or(address, Caller::Identity);
                self.speak_http2(stream, peer(caller)).await
            }
            Ok(Err(error)) => {
                debug!(peer = %connection.address, %error, "TLS handshake failed");
                None
            }
            Err(_) => Some(Closing::Stalled),
        }
    }

    async fn speak_http2(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Arc<Peer>,
    ) -> Option<Closing> {
        let route = hyper::service::service_fn(|request| self.clone().route(request, peer.clone()));
        let [stream, mut written] = Batched::pair(stream);
        let mut connection = pin!(
            http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(MAX_STREAMS)
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES)
                .max_frame_size(FRAME_BYTES)
                .auto_date_header(false)
                .max_header_list_size(METADATA_BYTES)
                .max_local_error_reset_streams(MAX_ERROR_RESETS)
                // Callers whose deadlines pass reset their streams, which must not end the connection.
                .max_pending_accept_reset_streams(4 * MAX_STREAMS as usize)
                .serve_connection(TokioIo::new(stream), route)
        );
        let mut retire = pin!(timeout(self.max_age, self.stopping.cancelled()));
        let mut checks = interval(CHECK_PERIOD);
        let mut retired_at = None::<Instant>;
        loop {
            let ended = poll_fn(|context| {
                let may_grow = || peer.calls_concurrently();
                match (connection.as_mut().poll(context), written.poll_send(context, may_grow)) {
                    (Poll::Ready(_), _) | (_, Poll::Ready(Err(_))) => Poll::Ready(()),
                    _ => Poll::Pending,
                }
            });
            tokio::select! {
                biased;
                () = ended => return None,
                _ = &mut retire, if retired_at.is_none() => {
                    connection.as_mut().graceful_shutdown();
                    retired_at = Some(Instant::now());
                }
                _ = checks.tick() => {
                    if peer.check_for_stall(self.transfer_timeout) {
                        return Some(Closing::Stalled);
                    } else if retired_at.is_some_and(|at| at.elapsed() >= LINGER) && peer.is_idle_for(LINGER) {
                        return None;
                    }
                }
            }
        }
    }

    async fn route(
        self: Arc<Self>,
        mut request: http::Request<Incoming>,
        peer: Arc<Peer>,
    ) -> Result<http::Response<Body>, Infallible> {
        if let Some(refusal) = refuse_unless_grpc(&request) {
            return Ok(refusal);
        }
        let service = request.uri().path().split('/').nth(1);
        if service != Some(SERVICE_NAME) {
            return self.others.clone().oneshot(request.map(Body::new)).await;
        }
        request.extensions_mut().insert(peer);
        let mut response = self.policy.clone().oneshot(request.map(Body::new)).await?;
        let accepted = const { HeaderName::from_static("grpc-accept-encoding") };
        response.headers_mut().insert(accepted, const { HeaderValue::from_static("gzip,zstd") });
        Ok(response)
    }
}

/// gRPC puts its errors under HTTP 200, which other clients would take for success.
fn refuse_unless_grpc(request: &http::Request<Incoming>) -> Option<http::Response<Body>> {
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|all| all.split(';').next()).unwrap_or_default().trim();
    let is_grpc = ["application/grpc", "application/grpc+proto"]
        .iter()
        .any(|ours| media_type.eq_ignore_ascii_case(ours));
    let status = match is_grpc {
        false => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        true if request.method() != http::Method::POST => StatusCode::METHOD_NOT_ALLOWED,
        true => return None,
    };
    let text = "this port speaks only gRPC; probes and metrics are on the admin port\n";
    let mut response = http::Response::new(Body::new(text.to_owned()));
    *response.status_mut() = status;
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
    Some(response)
}
