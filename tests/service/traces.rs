//! Spans, as an OTLP receiver gets them.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};
use tonic::{Request, Response, Status};

use crate::example;
use crate::lifecycle::{exits_cleanly, signal};
use crate::support::Server;
use crate::tls::Files;

#[derive(Default)]
struct Receiver(Mutex<Vec<ResourceSpans>>);

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.0.lock().unwrap().extend(request.into_inner().resource_spans);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

async fn spans(variables: &[(&str, &str)], sampled: bool) -> Vec<Span> {
    let exported = export(variables, sampled, None).await;
    exported
        .into_iter()
        .flat_map(|resource| resource.scope_spans)
        .flat_map(|scope| scope.spans)
        .collect()
}

/// What one call exports. Only the flush at exit can have sent it. `PORT` in a value is the receiver's.
async fn export(
    variables: &[(&str, &str)],
    sampled: bool,
    tls: Option<ServerTlsConfig>,
) -> Vec<ResourceSpans> {
    let (receiver, incoming) =
        (Arc::new(Receiver::default()), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let address = incoming.local_addr().unwrap();
    let endpoint = format!("http://{address}");
    let collector = tls
        .into_iter()
        .fold(tonic::transport::Server::builder(), |server, tls| server.tls_config(tls).unwrap());
    tokio::spawn(
        collector.serve_with_incoming(TraceServiceServer::from_arc(receiver.clone()), incoming),
    );
    let variables = variables
        .iter()
        .map(|&(name, value)| (name, value.replace("PORT", &address.port().to_string())));
    let mut command = Server::command();
    command
        .args(["--drain", "0s"])
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .env("OTEL_BSP_SCHEDULE_DELAY", "600000");
    let mut server = Server::spawn(command.envs(variables));

    let mut request = Request::new(example());
    let traceparent = format!("00-{}-{}-0{}", "ab".repeat(16), "cd".repeat(8), u8::from(sampled));
    request.metadata_mut().insert("traceparent", traceparent.parse().unwrap());
    server.client().await.evaluate(request).await.unwrap();
    signal(&server, "TERM");
    exits_cleanly(&mut server).await;
    receiver.0.lock().unwrap().clone()
}

#[tokio::test]
async fn a_call_continues_its_callers_trace_and_has_a_child_for_each_phase() {
    let mut spans = spans(&[], true).await;
    spans.sort_by_key(|span| span.start_time_unix_nano);
    let names: Vec<_> = spans.iter().map(|span| span.name.as_str()).collect();
    assert_eq!(
        names,
        [
            "schedpolicy.v1.PolicyService/Evaluate",
            "receive",
            "screen",
            "decode",
            "validate",
            "decide",
            "encode"
        ]
    );
    assert!(spans.iter().all(|span| span.trace_id == [0xab; 16]));
    assert_eq!(spans[0].parent_span_id, [0xcd; 8]);
    assert!(spans[1..].iter().all(|span| span.parent_span_id == spans[0].span_id));
    let status =
        spans[0].attributes.iter().find(|attribute| attribute.key == "rpc.response.status_code");
    assert!(format!("{status:?}").contains("\"OK\""));
}

#[tokio::test]
async fn the_standard_variables_and_the_callers_choice_are_obeyed() {
    assert_eq!(spans(&[], false).await, []);
    assert_eq!(spans(&[("OTEL_SDK_DISABLED", "true")], true).await, []);
    assert_eq!(spans(&[("OTEL_TRACES_EXPORTER", "none")], true).await, []);
    assert_ne!(spans(&[("OTEL_PROPAGATORS", "none")], true).await[0].trace_id, [0xab; 16]);
}

#[tokio::test]
async fn values_may_have_any_case_and_unknown_ones_are_ignored() {
    assert_eq!(spans(&[("OTEL_TRACES_EXPORTER", "None")], true).await, []);
    assert_eq!(spans(&[("OTEL_TRACES_SAMPLER", "ALWAYS_OFF")], true).await, []);
    for variable in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "GRPC"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_TRACES_EXPORTER", "console,OTLP"),
        ("OTEL_PROPAGATORS", "b3,TraceContext"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "brotli"),
    ] {
        assert_eq!(spans(&[variable], true).await[0].trace_id, [0xab; 16], "{variable:?}");
    }
    assert_eq!(spans(&[("OTEL_EXPORTER_OTLP_ENDPOINT", "not a url")], true).await, []);
}

#[tokio::test]
async fn an_endpoint_with_no_scheme_has_tls_unless_it_is_insecure() {
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:PORT");
    assert_ne!(spans(&[endpoint, ("OTEL_EXPORTER_OTLP_INSECURE", "TRUE")], true).await, []);

    let files = Files::new();
    let authority = files.authority("ca");
    ["collector", "client"].into_iter().for_each(|name| files.issue(&authority, name, "127.0.0.1"));
    let [ca, certificate, key] = ["ca", "collector.crt", "collector.key"]
        .map(|name| std::fs::read(files.path(name)).unwrap());
    let mutual = ServerTlsConfig::new()
        .identity(Identity::from_pem(certificate, key))
        .client_ca_root(Certificate::from_pem(ca));
    let variables = [
        endpoint,
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", &files.path("ca")),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &files.path("client.crt")),
        ("OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", &files.path("client.key")),
    ];
    assert_ne!(export(&variables, true, Some(mutual)).await, []);
}

#[tokio::test]
async fn the_users_resource_attributes_win() {
    let name_and_version = async |attributes| {
        let exported = export(&[("OTEL_RESOURCE_ATTRIBUTES", attributes)], true, None).await;
        let all = &exported[0].resource.as_ref().unwrap().attributes;
        ["service.name", "service.version"]
            .map(|key| format!("{:?}", all.iter().find(|one| one.key == key)))
            .join(" ")
    };
    let found = name_and_version("k8s.service.name=other,service.version=7.7").await;
    assert!(found.contains("\"schedpolicy\"") && found.contains("\"7.7\""), "{found}");
    assert!(name_and_version("service.name=mine").await.contains("\"mine\""));
}
