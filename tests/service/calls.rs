//! What becomes of a call: limits, deadlines, compression, and what is counted and logged.

use std::time::Duration;

use schedpolicy_api::{RankRequest, policy_service_client::PolicyServiceClient};
use schedpolicy_engine::{Engine, Method};
use serde_json::json;
use tonic::codec::CompressionEncoding;
use tonic::transport::Endpoint;
use tonic::{Code, Status};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};
use tonic_types::StatusExt;

use crate::support::{Raw, Server};
use crate::{ENDLESS, endless_plan, eventually, example, message};

fn reason(status: &Status) -> (Code, String) {
    (status.code(), status.get_details_error_info().unwrap().reason)
}

#[tokio::test]
async fn health_reflection_and_probes_need_no_configuration() {
    let server = Server::start(&[]);
    let check = HealthCheckRequest { service: "schedpolicy.v1.PolicyService".into() };
    let mut health =
        HealthClient::new(server.channel().await).send_compressed(CompressionEncoding::Gzip);
    assert_eq!(health.check(check).await.unwrap().get_ref().status(), ServingStatus::Serving);
    let mut reflection = ServerReflectionClient::new(server.channel().await)
        .send_compressed(CompressionEncoding::Gzip);
    let details = ["ErrorInfo", "BadRequest", "RetryInfo"].map(|name| format!("google.rpc.{name}"));
    let files =
        details.map(|name| (MessageRequest::FileContainingSymbol(name), "FileDescriptorResponse"));
    for (request, expected) in
        [(MessageRequest::ListServices(String::new()), "schedpolicy.v1.PolicyService")]
            .into_iter()
            .chain(files)
    {
        let request =
            ServerReflectionRequest { message_request: Some(request), ..Default::default() };
        let answers =
            reflection.server_reflection_info(tonic::codegen::tokio_stream::once(request)).await;
        assert!(format!("{:?}", answers.unwrap().into_inner().message().await).contains(expected));
    }
    for (path, status) in [("/livez", 200), ("/readyz", 200), ("/metrics", 200), ("/", 404)] {
        assert!(server.get(path).starts_with(&format!("HTTP/1.1 {status}")), "{path}");
    }
}

#[tokio::test]
async fn every_size_of_call_gets_the_engines_answer_compressed_or_not() {
    let server = Server::start(&[]);
    for rows in [10, 10_000, 500_000] {
        let request = RankRequest {
            memory_bytes: (0..rows).map(|row| i64::MAX - row % 7).collect(),
            limit: 100,
            ..Default::default()
        };
        let expected = Engine::default().rank(&request).unwrap();
        for encoding in [None, Some(CompressionEncoding::Gzip), Some(CompressionEncoding::Zstd)] {
            let mut client = encoding
                .into_iter()
                .fold(server.client().await, PolicyServiceClient::send_compressed);
            assert_eq!(client.rank(request.clone()).await.unwrap().into_inner(), expected);
        }
    }
    eventually("all memory is given back", async || {
        server.metric(&["schedpolicy_memory_admitted_bytes"]) == 0.0
    })
    .await;
}

#[tokio::test]
async fn bytes_that_are_no_request_are_invalid() {
    let server = Server::start(&[]);
    let (truncated, not_utf8, unknown_field) =
        (&[0x12, 0x05, 0x0a][..], &[0x12, 0x03, 0x0a, 0x01, 0xff][..], &[0x78, 0x01][..]);
    for bytes in [truncated, not_utf8, unknown_field] {
        let status =
            Raw(bytes.into()).send(server.channel().await, Method::Evaluate).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument, "{status}");
    }
}

#[tokio::test]
async fn a_limit_is_named_and_says_never_to_retry() {
    let large = RankRequest { memory_bytes: vec![1; 1_000_000], ..Default::default() };
    for (flags, limit) in [
        (["--max-candidates", "999999"], "max_candidates"),
        (["--max-request-bytes", "1000"], "max_request_bytes"),
        (["--max-response-bytes", "1000"], "max_response_bytes"),
        (["--memory-limit", "128Mi"], "memory_limit"),
    ] {
        let server = Server::start(&flags);
        let status = server.client().await.rank(large.clone()).await.unwrap_err();
        assert_eq!(reason(&status), (Code::ResourceExhausted, "OVER_LIMIT".into()));
        assert!(status.message().contains(limit), "{status}");
        assert_eq!(status.get_details_error_info().unwrap().metadata["limit"], limit);
        assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "-1");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn empty_messages_and_compression_bombs_take_little_memory() {
    let server = Server::start(&[]);
    let nested = |tags: &[u8], innermost: u8| {
        tags.iter().rev().fold([innermost, 0].repeat(30 << 20), |payload, &tag| {
            let mut field = vec![tag];
            prost::encode_length_delimiter(payload.len(), &mut field).unwrap();
            [field, payload].concat()
        })
    };
    // Candidates; nodes; one candidate's requirements and tolerations; one application's updates.
    for (tags, innermost) in [
        (&[][..], 0x12),
        (&[0x0a], 0x0a),
        (&[0x12], 0x42),
        (&[0x12], 0x6a),
        (&[0x0a, 0x1a, 0x3a], 0x12),
    ] {
        let status = Raw(nested(tags, innermost).into())
            .send(server.channel().await, Method::Evaluate)
            .await
            .unwrap_err();
        assert!(
            [Code::InvalidArgument, Code::ResourceExhausted].contains(&status.code()),
            "{status}"
        );
    }
    let bomb = RankRequest { weights: vec![0; 70 << 20], ..Default::default() };
    let status = server
        .client()
        .await
        .send_compressed(CompressionEncoding::Zstd)
        .rank(bomb)
        .await
        .unwrap_err();
    assert!(status.message().contains("max_request_bytes"), "{status}");
    assert!(server.peak_bytes() < 512 << 20, "{} bytes", server.peak_bytes());
}

#[tokio::test]
async fn the_rate_limit_holds_across_connections_and_spares_health_checks_and_other_callers() {
    let server = Server::start(&["--rate-limit", "1"]);
    let mut refused = None;
    eventually("a call on a new connection is refused", async || {
        let mut request = tonic::Request::new(example());
        request.metadata_mut().insert(
            "x-forwarded-for",
            format!("192.0.2.{}", rand::random::<u8>()).parse().unwrap(),
        );
        refused = server.client().await.evaluate(request).await.err();
        refused.is_some()
    })
    .await;
    let status = refused.unwrap();
    assert_eq!(reason(&status), (Code::ResourceExhausted, "RATE_LIMITED".into()));
    assert!(
        status.get_details_retry_info().unwrap().retry_delay.unwrap() <= Duration::from_secs(1)
    );
    assert_eq!(server.metric(&["schedpolicy_refusals_total", "RATE_LIMITED"]), 1.0);

    let mut health = HealthClient::new(server.channel().await);
    for _ in 0..10 {
        health.check(HealthCheckRequest::default()).await.unwrap();
    }
    if cfg!(target_os = "linux") {
        let other =
            Endpoint::from_shared(server.url()).unwrap().local_address(Some([127, 0, 0, 2].into()));
        PolicyServiceClient::new(other.connect().await.unwrap()).evaluate(example()).await.unwrap();
    }
}

#[tokio::test]
async fn a_connection_that_holds_all_the_cores_waits_first_and_its_work_stops_when_it_hangs_up() {
    let server =
        Server::start(&[&ENDLESS[..], &["--cores", "2", "--admission-wait", "5s"]].concat());
    let (mut greedy, mut other) = (server.client().await, server.client().await);
    let plans = [greedy.clone(), greedy.clone()]
        .map(|mut client| tokio::spawn(async move { client.plan(endless_plan()).await }));
    eventually("both plans are under way", async || {
        server.metric(&["schedpolicy_memory_admitted_bytes"]) > 3.4e8
    })
    .await;

    let small = || tonic::Request::new(message(json!({"candidates": [{"id": "c"}]})));
    let (refused, ()) = tokio::join!(greedy.plan(small()), async {
        for _ in 0..28 {
            other.plan(small()).await.unwrap();
        }
    });
    let status = refused.unwrap_err();
    assert_eq!(reason(&status), (Code::ResourceExhausted, "NO_CORES".into()));
    assert!(status.get_details_retry_info().is_some());
    greedy.evaluate(example()).await.unwrap();
    assert!(server.get("/readyz").starts_with("HTTP/1.1 200"));

    plans.iter().for_each(|plan| plan.abort());
    eventually("the work stops", async || {
        server.metric(&["schedpolicy_memory_admitted_bytes"]) == 0.0
    })
    .await;
    assert_eq!(server.metric(&["schedpolicy_calls_total", "CANCELLED"]), 2.0);
}

#[tokio::test]
async fn a_deadline_stops_the_work() {
    let server = Server::start(&[ENDLESS[0], ENDLESS[1], "--call-timeout", "1s"]);
    assert_eq!(
        server.client().await.plan(endless_plan()).await.unwrap_err().code(),
        Code::DeadlineExceeded
    );
    eventually("the work stops", async || {
        server.metric(&["schedpolicy_memory_admitted_bytes"]) == 0.0
    })
    .await;
}

#[tokio::test]
async fn calls_are_counted_and_logged_without_their_contents() {
    let server = Server::spawn(Server::command().env("SCHEDPOLICY_LOG", "trace"));
    let mut client = server.client().await;
    client
        .evaluate(tonic::Request::new(message(json!({"candidates": [{"id": "secret"}]}))))
        .await
        .unwrap();
    let repeated = json!({"candidates": [{"id": "secret"}, {"id": "secret"}]});
    assert!(
        client
            .evaluate(tonic::Request::new(message(repeated)))
            .await
            .unwrap_err()
            .message()
            .contains("secret")
    );

    let ok = ["schedpolicy_calls_total", "/Evaluate", "\"OK\""];
    eventually("the answer is counted", async || server.metric(&ok) == 1.0).await;
    assert_eq!(
        server.metric(&["rpc_server_call_duration_seconds_count", "/Evaluate", "INVALID_ARGUMENT"]),
        1.0
    );
    assert_eq!(server.metric(&["schedpolicy_request_size_bytes_sum"]), 30.0);
    eventually("the call is logged", async || {
        server.log.lock().unwrap().contains("INVALID_ARGUMENT")
    })
    .await;
    let log = server.log.lock().unwrap().clone();
    assert!(log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
    assert!(!log.contains("secret") && !server.get("/metrics").contains("secret"));
}
