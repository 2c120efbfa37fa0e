//! Traces over OTLP, when the standard `OTEL_*` variables ask for them. As their specification says, a
//! value that cannot be used is warned of, and never stops the program.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tracing::warn;

pub const SERVICE: &str = "schedpolicy";

pub struct Traces {
    provider: Option<SdkTracerProvider>,
    /// Continue callers' traces.
    pub propagate: bool,
}

impl Traces {
    pub fn from_environment(service: &'static str) -> Self {
        let exporter = is_wanted().then(exporter).and_then(|exporter| {
            exporter
                .inspect_err(|error| warn!(error = format!("{error:#}"), "traces are not exported"))
                .ok()
        });
        let provider = exporter.map(|exporter| {
            let provider = SdkTracerProvider::builder()
                .with_resource(resource(service))
                .with_sampler(sampler());
            provider.with_batch_exporter(exporter).build()
        });
        let propagators = choices("OTEL_PROPAGATORS", &["tracecontext", "baggage", "none"]);
        Self {
            provider,
            propagate: propagators.is_empty() || propagators.contains(&"tracecontext"),
        }
    }

    pub fn tracer(&self) -> Option<SdkTracer> {
        self.provider.as_ref().map(|provider| provider.tracer(SERVICE))
    }

    pub fn flush(self, patience: Duration) {
        if let Some(Err(error)) =
            self.provider.map(|provider| provider.shutdown_with_timeout(patience))
        {
            warn!(%error, "some spans were not exported");
        }
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The name of the variable for traces if that is set, or else of the general one.
fn otlp(suffix: &str) -> String {
    let for_traces =
        Some(format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}")).filter(|name| variable(name).is_some());
    for_traces.unwrap_or_else(|| format!("OTEL_EXPORTER_OTLP_{suffix}"))
}

/// Those of a list's values that are known, in any case.
fn choices(name: &str, known: &[&'static str]) -> Vec<&'static str> {
    let choice = |value: &str| {
        let choice = known.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value.trim()));
        if choice.is_none() {
            warn!(variable = name, value, supported = known.join(", "), "a value is ignored");
        }
        choice
    };
    variable(name).iter().flat_map(|list| list.split(',')).filter_map(choice).collect()
}

fn is_true(name: &str) -> bool {
    choices(name, &["true", "false"]) == ["true"]
}

fn is_wanted() -> bool {
    let exporters = choices("OTEL_TRACES_EXPORTER", &["otlp", "none"]);
    !is_true("OTEL_SDK_DISABLED")
        && (exporters.contains(&"otlp")
            || (exporters.is_empty() && variable(&otlp("ENDPOINT")).is_some()))
}

/// The SDK reads the endpoint, headers, timeout, compression and batching variables itself.
fn exporter() -> Result<SpanExporter> {
    let is_secure =
        variable(&otlp("ENDPOINT")).is_some_and(|endpoint| match endpoint.split_once("://") {
            Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
            None => !is_true(&otlp("INSECURE")),
        });
    let grpc = SpanExporter::builder().with_tonic().with_protocol(Protocol::Grpc);
    Ok(match choices(&otlp("PROTOCOL"), &["grpc", "http/protobuf"])[..] {
        ["http/protobuf"] if is_secure => {
            bail!("http/protobuf needs an http:// endpoint; for TLS use grpc")
        }
        ["http/protobuf"] => {
            SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).build()?
        }
        _ if is_secure => grpc.with_tls_config(tls()?).build()?,
        _ => grpc.build()?,
    })
}

fn tls() -> Result<ClientTlsConfig> {
    let read =
        |suffix| variable(&otlp(suffix)).map(|path| std::fs::read(&path).context(path)).transpose();
    let tls = match read("CERTIFICATE")? {
        Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    match (read("CLIENT_CERTIFICATE")?, read("CLIENT_KEY")?) {
        (Some(certificate), Some(key)) => Ok(tls.identity(Identity::from_pem(certificate, key))),
        (None, None) => Ok(tls),
        _ => bail!("{} and {} go together", otlp("CLIENT_CERTIFICATE"), otlp("CLIENT_KEY")),
    }
}

/// The SDK would read these too, but only in lower case.
fn sampler() -> Sampler {
    let known = [
        "always_on",
        "always_off",
        "traceidratio",
        "parentbased_always_on",
        "parentbased_always_off",
        "parentbased_traceidratio",
    ];
    let name = choices("OTEL_TRACES_SAMPLER", &known).pop().unwrap_or("parentbased_always_on");
    let root = match name.trim_start_matches("parentbased_") {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        _ => {
            let ratio = variable("OTEL_TRACES_SAMPLER_ARG").and_then(|ratio| ratio.parse().ok());
            Sampler::TraceIdRatioBased(
                ratio.filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or(1.0),
            )
        }
    };
    if name.starts_with("parentbased_") { Sampler::ParentBased(Box::new(root)) } else { root }
}

/// Each source overrides those before it.
fn resource(service: &'static str) -> Resource {
    Resource::builder_empty()
        .with_service_name(service)
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(
            variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)),
        )
        .build()
}
