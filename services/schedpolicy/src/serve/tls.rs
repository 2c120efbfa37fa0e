//! TLS and mutual TLS, from files that may change while the server runs.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, ServerConnection};
use tracing::{info, warn};
use x509_parser::extensions::GeneralName;

use super::Flags;

/// Paths, or what the files at those paths hold.
#[derive(PartialEq)]
struct Files<T> {
    cert: T,
    key: T,
    client_ca: Option<T>,
}

struct Loaded {
    contents: Files<Vec<u8>>,
    acceptor: TlsAcceptor,
}

pub struct Tls {
    paths: Files<PathBuf>,
    in_use: Mutex<Loaded>,
    /// The files as they are now cannot be used.
    pub stale: AtomicBool,
}

impl Tls {
    pub fn load(flags: &Flags) -> Result<Option<Self>> {
        let Some((cert, key)) = flags.tls_cert.clone().zip(flags.tls_key.clone()) else {
            return Ok(None);
        };
        let paths = Files { cert, key, client_ca: flags.tls_client_ca.clone() };
        let contents = paths.read()?;
        let acceptor = contents.acceptor()?;
        Ok(Some(Self {
            paths,
            in_use: Mutex::new(Loaded { contents, acceptor }),
            stale: false.into(),
        }))
    }

    fn in_use(&self) -> MutexGuard<'_, Loaded> {
        self.in_use.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.in_use().acceptor.clone()
    }

    /// Files that do not work, perhaps because only one has been written yet, change nothing.
    pub fn reload(&self) {
        let reloaded = self.load_if_changed();
        let was_stale = self.stale.swap(reloaded.is_err(), Relaxed);
        if !was_stale && let Err(error) = reloaded {
            warn!(error = format!("{error:#}"), "keeping the TLS files that were loaded before");
        }
    }

    /// Compares contents, because Kubernetes swaps a Secret's files in through symbolic links.
    fn load_if_changed(&self) -> Result<()> {
        let contents = self.paths.read()?;
        if contents != self.in_use().contents {
            let acceptor = contents.acceptor()?;
            *self.in_use() = Loaded { contents, acceptor };
            info!("reloaded the TLS files");
        }
        Ok(())
    }
}

impl Files<PathBuf> {
    fn read(&self) -> Result<Files<Vec<u8>>> {
        let read = |path: &Path| {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Files {
            cert: read(&self.cert)?,
            key: read(&self.key)?,
            client_ca: self.client_ca.as_deref().map(read).transpose()?,
        })
    }
}

impl Files<Vec<u8>> {
    fn acceptor(&self) -> Result<TlsAcceptor> {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
        )]
        let provider = Arc::new(ring::default_provider());
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates(pem).context("--tls-client-ca")? {
                    roots.add(certificate).context("--tls-client-ca")?;
                }
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()?
            }
        };
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .context("--tls-key: expected an unencrypted private key in PEM")?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(&self.cert).context("--tls-cert")?, key)
            .context("--tls-cert and --tls-key do not work together")?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "expected a certificate in PEM");
    Ok(certificates)
}

/// Of a verified client certificate: its first URI name, else its first DNS name, else its subject.
pub fn identity(connection: &ServerConnection) -> Option<Arc<str>> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(connection.peer_certificates()?.first()?).ok()?;
    let alternatives = certificate.subject_alternative_name().ok().flatten();
    let names = alternatives
        .iter()
        .flat_map(|extension| &extension.value.general_names)
        .filter_map(|name| match name {
            GeneralName::URI(uri) => Some((0, uri.to_string())),
            GeneralName::DNSName(host) => Some((1, host.to_string())),
            _ => None,
        });
    let (_, name) = names
        .chain([(2, certificate.subject().to_string())])
        .min_by_key(|&(preference, _)| preference)?;
    (!name.is_empty()).then(|| name.into())
}
