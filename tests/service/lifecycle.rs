//! Starting and stopping.

use std::process::Command;

use bytes::Bytes;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::connections::{begin, connect};
use crate::support::{Server, schedpolicy};
use crate::{ENDLESS, endless_plan, eventually, example};

pub fn signal(server: &Server, name: &str) {
    assert!(
        Command::new("sh")
            .arg("-c")
            .arg(format!("kill -{name} {}", server.process.id()))
            .status()
            .unwrap()
            .success()
    );
}

pub async fn exits_cleanly(server: &mut Server) {
    eventually("the server exits", async || server.process.try_wait().unwrap().is_some()).await;
    assert!(server.process.wait().unwrap().success());
}

#[tokio::test]
async fn after_sigterm_it_is_not_ready_and_still_serves_and_ctrl_c_ends_the_wait() {
    let mut server = Server::start(&["--drain", "10m"]);
    let mut health = HealthClient::new(server.channel().await);
    let mut watch = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    signal(&server, "TERM");
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert!(
        server.get("/readyz").starts_with("HTTP/1.1 503")
            && server.get("/livez").starts_with("HTTP/1.1 200")
    );
    server.client().await.evaluate(example()).await.unwrap();
    signal(&server, "INT");
    exits_cleanly(&mut server).await;
}

#[tokio::test]
async fn calls_in_flight_finish_and_a_health_watch_does_not_hold_the_exit() {
    let mut server =
        Server::start(&["--drain", "0s", "--shutdown-timeout", "10m", "--transfer-timeout", "10m"]);
    let mut health = HealthClient::new(server.channel().await);
    let _watch = health.watch(HealthCheckRequest::default()).await.unwrap();
    let (response, mut body) = begin(connect(&server).await, 0, "1H").await;
    eventually("the call is open", async || {
        server.metric(&["schedpolicy_memory_admitted_bytes"]) > 0.0
    })
    .await;
    signal(&server, "TERM");
    eventually("it stops accepting", async || std::net::TcpStream::connect(&server.grpc).is_err())
        .await;

    body.send_data(Bytes::new(), true).unwrap();
    let mut answer = response.await.unwrap().into_body();
    answer.data().await.unwrap().unwrap();
    assert_eq!(answer.trailers().await.unwrap().unwrap()["grpc-status"], "0");
    exits_cleanly(&mut server).await;
}

#[tokio::test]
async fn work_that_will_not_end_is_left_after_the_shutdown_timeout() {
    let mut server =
        Server::start(&[&ENDLESS[..], &["--drain", "0s", "--shutdown-timeout", "100ms"]].concat());
    let mut client = server.client().await;
    let call = tokio::spawn(async move { client.plan(endless_plan()).await });
    eventually("the plan is under way", async || {
        server.metric(&["schedpolicy_memory_admitted_bytes"]) > 7e7
    })
    .await;
    signal(&server, "TERM");
    exits_cleanly(&mut server).await;
    assert!(call.await.unwrap().is_err());
}

#[test]
fn a_port_in_use_is_named() {
    let server = Server::start(&[]);
    let output =
        schedpolicy().arg("serve").env("SCHEDPOLICY_LISTEN", &server.grpc).output().unwrap();
    assert!(!output.status.success());
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains(&format!("cannot listen on {} (--listen)", server.grpc))
    );
}

#[tokio::test]
#[allow(clippy::await_holding_lock, reason = "the lock is what stops the pipe's reader")]
async fn a_full_log_pipe_holds_up_neither_calls_nor_the_exit() {
    let mut server = Server::start(&["--log", "debug", "--drain", "0s", "--rate-limit", "0"]);
    let (log, mut client) = (server.log.clone(), server.client().await);
    let _unread = log.lock().unwrap();
    while server.metric(&["schedpolicy_log_lines_lost"]) == 0.0 {
        for _ in 0..100 {
            let call = tokio::time::timeout(
                std::time::Duration::from_secs(60),
                client.evaluate(example()),
            );
            call.await.unwrap().unwrap();
        }
    }
    signal(&server, "TERM");
    exits_cleanly(&mut server).await;
}

#[test]
fn a_closed_standard_error_changes_no_outcome() {
    for (arguments, code) in
        [("eval no-such-file", 1), ("import kubernetes examples/kubernetes.yaml", 0), ("--typo", 2)]
    {
        let (_, closed) = std::io::pipe().unwrap();
        let output = schedpolicy().args(arguments.split(' ')).stderr(closed).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments}");
    }
}
