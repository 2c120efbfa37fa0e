//! The connection to the API server.

use std::sync::Arc;

use anyhow::{Context, Result};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::{Client, Config};
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

pub async fn connect() -> Result<Client> {
    let mut config = Config::infer().await.context("no cluster to connect to")?;
    // A budget's refusal of an eviction would be retried, and hold up the round.
    config.default_retry = false;
    let client = Client::try_from(config.clone())?;
    let client = match client.apiserver_version().await {
        Ok(_) => return Ok(client),
        // Small clusters serve their CA's own certificate. kubectl takes that, and rustls does not.
        Err(error) if format!("{error:?}").contains("CaUsedAsEndEntity") => {
            trusting_only_its_own_certificate(&config)?
        }
        Err(_) => client,
    };
    client
        .apiserver_version()
        .await
        .with_context(|| format!("cannot reach {}", config.cluster_url))?;
    Ok(client)
}

fn trusting_only_its_own_certificate(config: &Config) -> Result<Client> {
    let mut tls = config.rustls_client_config()?;
    let algorithms = tls.crypto_provider().signature_verification_algorithms;
    let certificates = config.root_cert.clone().unwrap_or_default();
    tls.dangerous().set_certificate_verifier(Arc::new(Pinned { certificates, algorithms }));
    let https = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_only()
        .enable_http1()
        .build();
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(https));
    Ok(Client::new(service, &config.default_namespace))
}

/// The server must present one of these very certificates, and prove that it has the key.
#[derive(Debug)]
struct Pinned {
    certificates: Vec<Vec<u8>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.certificates.iter().any(|trusted| trusted[..] == presented[..]) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
