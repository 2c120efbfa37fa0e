//! Callers that stall or break the protocol, through a bare HTTP/2 client.

use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use schedpolicy_api::RankRequest;
use schedpolicy_engine::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::Server;
use crate::{eventually, example};

pub async fn connect(server: &Server) -> SendRequest<Bytes> {
    let (client, connection) =
        h2::client::handshake(TcpStream::connect(&server.grpc).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Sends a call's headers, and the header of a message of `length` bytes.
pub async fn begin(
    client: SendRequest<Bytes>,
    length: usize,
    timeout: &str,
) -> (ResponseFuture, h2::SendStream<Bytes>) {
    let request = http::Request::post(format!("http://test{}", Method::Rank.path()))
        .header("content-type", "application/grpc");
    let request = request.header("grpc-timeout", timeout).body(()).unwrap();
    let (response, mut body) = client.ready().await.unwrap().send_request(request, false).unwrap();
    body.send_data([&[0][..], &(length as u32).to_be_bytes()].concat().into(), false).unwrap();
    (response, body)
}

#[tokio::test]
async fn stalled_uploads_take_no_memory_and_time_out() {
    let server = Server::start(&["--transfer-timeout", "2s"]);
    let (client, mut stalled) = (connect(&server).await, Vec::new());
    for _ in 0..50 {
        stalled.push(begin(client.clone(), 60 << 20, "1H").await);
    }
    server
        .client()
        .await
        .rank(RankRequest { weights: vec![1; 100_000], ..Default::default() })
        .await
        .unwrap();
    eventually("little is held", async || {
        server.metric(&["schedpolicy_memory_admitted_bytes"]) < 1e6
    })
    .await;
    for (response, _body) in stalled {
        assert_eq!(response.await.unwrap().headers()["grpc-status"], "4");
    }
    assert_eq!(server.metric(&["schedpolicy_refusals_total", "SLOW_UPLOAD"]), 50.0);
}

#[tokio::test]
async fn the_callers_own_deadline_gives_deadline_exceeded() {
    let server = Server::start(&["--transfer-timeout", "10m"]);
    let (response, _body) = begin(connect(&server).await, 1, "20m").await;
    assert_eq!(response.await.unwrap().headers()["grpc-status"], "4");
}

#[tokio::test]
async fn an_answer_that_nobody_reads_is_on_the_books_until_its_connection_is_closed() {
    let server = Server::start(&["--transfer-timeout", "3s"]);
    let request = RankRequest { weights: vec![1; 100_000], ..Default::default() }.encode_to_vec();
    let (response, mut body) = begin(connect(&server).await, request.len(), "1H").await;
    body.send_data(request.into(), true).unwrap();
    let _unread = response.await.unwrap();
    assert!(server.metric(&["schedpolicy_memory_admitted_bytes"]) > 500_000.0);
    eventually("the connection is closed", async || {
        server.metric(&["schedpolicy_connections "]) == 0.0
    })
    .await;
    eventually("its memory is back", async || {
        server.metric(&["schedpolicy_memory_admitted_bytes"]) == 0.0
    })
    .await;
    eventually("it is counted", async || {
        server.metric(&["schedpolicy_refusals_total", "SLOW_DOWNLOAD"]) == 1.0
    })
    .await;
    assert_eq!(server.metric(&["schedpolicy_calls_total", "\"OK\""]), 0.0);
    assert_eq!(server.metric(&["schedpolicy_connections_closed_total", "STALLED"]), 1.0);
}

#[tokio::test]
async fn idle_connections_make_way_for_new_ones_and_busy_ones_stay() {
    let server = Server::start(&["--max-connections", "5", "--transfer-timeout", "10m"]);
    let (response, mut body) = begin(connect(&server).await, 0, "1H").await;
    eventually("the call is open", async || {
        server.metric(&["schedpolicy_memory_admitted_bytes"]) > 0.0
    })
    .await;
    let mut idle = Vec::new();
    for _ in 0..50 {
        idle.push(TcpStream::connect(&server.grpc).await.unwrap());
    }
    server.client().await.evaluate(example()).await.unwrap();
    assert!(server.metric(&["schedpolicy_connections "]) <= 5.0);
    body.send_data(Bytes::new(), true).unwrap();
    assert!(response.await.unwrap().headers().get("grpc-status").is_none());
}

#[tokio::test]
async fn an_old_connection_is_retired_without_failing_its_call() {
    let server = Server::start(&["--max-connection-age", "300ms", "--transfer-timeout", "10m"]);
    let client = connect(&server).await;
    let (response, mut body) = begin(client.clone(), 0, "1H").await;
    eventually("GOAWAY arrives", async || client.clone().ready().await.is_err()).await;
    body.send_data(Bytes::new(), true).unwrap();
    assert!(response.await.unwrap().headers().get("grpc-status").is_none());
}

#[tokio::test]
async fn an_answer_that_is_read_slowly_but_steadily_arrives_whole() {
    let server = Server::start(&["--transfer-timeout", "2s"]);
    let request = RankRequest { weights: vec![1; 100_000], ..Default::default() }.encode_to_vec();
    let (response, mut body) = begin(connect(&server).await, request.len(), "1H").await;
    body.send_data(request.into(), true).unwrap();
    let (mut answer, mut length) = (response.await.unwrap().into_body(), 0);
    while let Some(piece) = answer.data().await.transpose().unwrap() {
        // 125 KB a second, which takes twice the timeout.
        tokio::time::sleep(Duration::from_micros(8 * piece.len() as u64)).await;
        answer.flow_control().release_capacity(piece.len()).unwrap();
        length += piece.len();
    }
    assert!(length > 500_000);
    assert_eq!(answer.trailers().await.unwrap().unwrap()["grpc-status"], "0");
}

#[tokio::test]
async fn probes_survive_any_limit_on_descriptors_and_what_is_cut_off_is_logged() {
    for limit in [20, 64] {
        let mut shell = Command::new("/bin/sh");
        shell.args([
            "-c",
            &format!("ulimit -n {limit} && exec \"$@\""),
            "sh",
            env!("CARGO_BIN_EXE_schedpolicy"),
        ]);
        let (server, mut idle) = (Server::spawn(&mut Server::serving(shell)), Vec::new());
        for _ in 0..100 {
            idle.push(TcpStream::connect(&server.grpc).await.unwrap());
            assert!(server.get("/livez").starts_with("HTTP/1.1 200"));
        }
        server.client().await.evaluate(example()).await.unwrap();
        assert!(server.metric(&["schedpolicy_connections_closed_total"]) >= f64::from(100 - limit));
        eventually("it is logged", async || {
            server.log.lock().unwrap().contains("connections were cut off")
        })
        .await;
    }
}

#[tokio::test]
async fn what_is_not_grpc_gets_an_http_error() {
    let server = Server::start(&[]);
    let (client, rank, long) = (connect(&server).await, Method::Rank.path(), "x".repeat(17_000));
    for (method, path, content_type, metadata, status) in [
        ("GET", "/healthz", "", "", 415),
        ("POST", rank, "application/json", "", 415),
        ("POST", rank, "application/grpc-web", "", 415),
        ("GET", rank, "application/grpc", "", 405),
        ("POST", rank, "application/grpc+proto", &long[..15_000], 200),
        ("POST", rank, "application/grpc", &long, 431),
    ] {
        let request = http::Request::builder().method(method).uri(format!("http://test{path}"));
        let request = request
            .header("content-type", content_type)
            .header("x-long", metadata)
            .body(())
            .unwrap();
        let (response, _) =
            client.clone().ready().await.unwrap().send_request(request, true).unwrap();
        assert_eq!(response.await.unwrap().status(), status, "{method} {path} {content_type}");
    }
}

#[tokio::test]
async fn a_connection_that_keeps_breaking_its_streams_is_ended() {
    let server = Server::start(&[]);
    let (mut reader, mut writer) = TcpStream::connect(&server.grpc).await.unwrap().into_split();
    let mut frames = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
    for stream in (1..18_000_u32).step_by(2) {
        // A whole HEADERS frame with a path and no method.
        frames.extend([&[0, 0, 1, 1, 5][..], &stream.to_be_bytes(), &[0x84]].concat());
    }
    let mut answers = Vec::new();
    let exchange =
        async { tokio::join!(writer.write_all(&frames), reader.read_to_end(&mut answers)) };
    assert!(tokio::time::timeout(Duration::from_secs(60), exchange).await.is_ok(), "it stays open");
    assert!(answers.len() > 1024 * 13, "it ended after {} bytes, before the limit", answers.len());
}
