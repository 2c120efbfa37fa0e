//! Gets an answer, from the engine in this process or from a server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_http::HeaderInjector;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use prost::Message;
use schedpolicy_engine::{Engine, Limits, Method};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tracing_opentelemetry::OpenTelemetrySpanExt;

#[derive(Args)]
pub struct Backend {
    /// Ask this server, such as http://127.0.0.1:50051, instead of answering in process
    #[arg(long, env = "SCHEDPOLICY_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// Trust this CA for an https server, instead of the system's
    #[arg(long, env = "SCHEDPOLICY_CA", value_name = "PEM", requires = "server")]
    ca: Option<PathBuf>,
    /// Present this client certificate
    #[arg(long, env = "SCHEDPOLICY_CERT", value_name = "PEM", requires_all = ["server", "key"])]
    cert: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, env = "SCHEDPOLICY_KEY", value_name = "PEM", requires = "cert")]
    key: Option<PathBuf>,
    /// The deadline of a call to the server
    #[arg(long, env = "SCHEDPOLICY_TIMEOUT", value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    limits: Limits,
}

impl Backend {
    pub fn ask<Response: Message + Default>(
        &self,
        method: Method,
        request: &impl Message,
    ) -> Result<Response> {
        if self.server.is_none() {
            return self.ask_in_process(method, request);
        }
        runtime()?.block_on(async { self.call(self.connect().await?, method, request).await })
    }

    /// Goes through the encoded form, so that a file meets the same checks as a call.
    pub fn ask_in_process<Response: Message + Default>(
        &self,
        method: Method,
        request: &impl Message,
    ) -> Result<Response> {
        let response =
            Engine { limits: self.limits.clone() }.answer(method, &request.encode_to_vec())?;
        Ok(Response::decode(response.as_slice())?)
    }

    pub async fn connect(&self) -> Result<Channel> {
        let (endpoint, url) = self.endpoint()?;
        let connected = endpoint.connect().await;
        connected
            .map_err(|error| anyhow!("cannot connect to {url}: {}", anyhow!(error).root_cause()))
    }

    /// With its URL. It reads the TLS files.
    pub fn endpoint(&self) -> Result<(Endpoint, String)> {
        let server = self.server.as_deref().context("--server is required")?;
        let wants_tls = self.ca.is_some() || self.cert.is_some();
        let url = match server.split_once("://") {
            None => format!("{}://{server}", if wants_tls { "https" } else { "http" }),
            Some(("http", _)) if wants_tls => {
                bail!("--ca and --cert need an https:// server, not {server}")
            }
            Some(("http" | "https", _)) => server.to_owned(),
            Some(_) => bail!("--server must be an http:// or https:// URL, not {server}"),
        };
        let mut endpoint =
            Endpoint::from_shared(url.clone()).with_context(|| format!("--server {server}"))?;
        if url.starts_with("https") {
            endpoint = endpoint.tls_config(self.tls()?)?;
        }
        Ok((endpoint.connect_timeout(self.timeout), url))
    }

    fn tls(&self) -> Result<ClientTlsConfig> {
        let read = |path: &PathBuf| std::fs::read(path).with_context(|| path.display().to_string());
        let tls = match &self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(ca)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match self.cert.as_ref().zip(self.key.as_ref()) {
            Some((cert, key)) => tls.identity(Identity::from_pem(read(cert)?, read(key)?)),
            None => tls,
        })
    }

    pub async fn call<Response: Message + Default>(
        &self,
        channel: Channel,
        method: Method,
        request: &impl Message,
    ) -> Result<Response> {
        let mut client = tonic::client::Grpc::new(channel)
            .max_decoding_message_size(self.limits.max_response_bytes);
        let mut headers = http::HeaderMap::new();
        let trace = tracing::Span::current().context();
        TraceContextPropagator::new().inject_context(&trace, &mut HeaderInjector(&mut headers));
        let mut request = tonic::Request::from_parts(
            MetadataMap::from_headers(headers),
            Default::default(),
            request.encode_to_vec().into(),
        );
        request.set_timeout(self.timeout);
        client.ready().await?;
        let path = http::uri::PathAndQuery::from_static(method.path());
        match client.unary(request, path, schedpolicy_api::encoded::Codec).await {
            Ok(response) => Ok(Response::decode(response.into_inner())?),
            Err(status) => {
                let outline = format!("{} ({:?})", status.message(), status.code());
                let cause = std::iter::successors(std::error::Error::source(&status), |error| {
                    error.source()
                })
                .last();
                Err(cause
                    .map_or_else(|| anyhow!("{outline}"), |cause| anyhow!("{outline}: {cause}")))
            }
        }
    }
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}
