//! TLS and mutual TLS, with the binary as the client too.

use std::process::Output;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::eventually;
use crate::support::{Server, schedpolicy};

type Authority = CertifiedIssuer<'static, KeyPair>;

pub struct Files(TempDir);

impl Files {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn authority(&self, name: &str) -> Authority {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority =
            CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(self.path(name), authority.pem()).unwrap();
        authority
    }

    /// Writes `FILE.crt` and `FILE.key`.
    pub fn issue(&self, authority: &Authority, file: &str, subject: &str) {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([subject.to_owned()])
            .unwrap()
            .signed_by(&key, authority)
            .unwrap();
        std::fs::write(self.path(&format!("{file}.crt")), certificate.pem()).unwrap();
        std::fs::write(self.path(&format!("{file}.key")), key.serialize_pem()).unwrap();
    }

    fn serve(&self, flags: &[&str]) -> Server {
        Server::start(
            &[
                &["--tls-cert", &self.path("server.crt"), "--tls-key", &self.path("server.key")],
                flags,
            ]
            .concat(),
        )
    }

    fn call(&self, server: &Server, trusted: &str, identity: Option<&str>) -> Output {
        let mut command = schedpolicy();
        command.args([
            "verify",
            "examples/request.json",
            "--server",
            &format!("https://{}", server.grpc),
            "--ca",
            &self.path(trusted),
        ]);
        if let Some(file) = identity {
            command.args([
                "--cert",
                &self.path(&format!("{file}.crt")),
                "--key",
                &self.path(&format!("{file}.key")),
            ]);
        }
        command.output().unwrap()
    }
}

#[tokio::test]
async fn a_new_certificate_is_picked_up_and_a_broken_one_is_not() {
    let files = Files::new();
    let (old, new) = (files.authority("old"), files.authority("new"));
    files.issue(&old, "server", "127.0.0.1");
    let server = files.serve(&[]);
    assert!(files.call(&server, "old", None).status.success());
    assert!(!files.call(&server, "new", None).status.success());
    assert!(
        !schedpolicy()
            .args(["verify", "examples/request.json", "--server", &server.url()])
            .output()
            .unwrap()
            .status
            .success()
    );

    std::fs::write(files.path("server.key"), "half written").unwrap();
    eventually("the damage is noticed", async || {
        server.metric(&["schedpolicy_tls_reload_failing"]) == 1.0
    })
    .await;
    assert!(files.call(&server, "old", None).status.success());
    files.issue(&new, "server", "127.0.0.1");
    eventually("the files are reloaded", async || {
        server.metric(&["schedpolicy_tls_reload_failing"]) == 0.0
    })
    .await;
    assert!(files.call(&server, "new", None).status.success());
}

#[tokio::test]
async fn mutual_tls_admits_only_its_authoritys_clients_and_limits_each_identity() {
    let files = Files::new();
    let (ours, theirs) = (files.authority("ours"), files.authority("theirs"));
    for (authority, file, subject) in [
        (&ours, "server", "127.0.0.1"),
        (&ours, "a", "a.test"),
        (&ours, "b", "b.test"),
        (&theirs, "stranger", "a.test"),
    ] {
        files.issue(authority, file, subject);
    }
    let server = files.serve(&["--tls-client-ca", &files.path("ours"), "--rate-limit", "1"]);
    assert!(!files.call(&server, "ours", None).status.success());
    assert!(!files.call(&server, "ours", Some("stranger")).status.success());
    assert_eq!(server.metric(&["schedpolicy_calls_total"]), 0.0);

    eventually("a new certificate of the same name is limited", async || {
        files.issue(&ours, "a", "a.test");
        String::from_utf8_lossy(&files.call(&server, "ours", Some("a")).stderr)
            .contains("over the rate limit")
    })
    .await;
    assert!(files.call(&server, "ours", Some("b")).status.success());
}

#[test]
fn a_half_given_configuration_refuses_to_start() {
    let files = Files::new();
    let authority = files.authority("ca");
    files.issue(&authority, "a", "a.test");
    files.issue(&authority, "b", "b.test");
    for (flags, complaint) in [
        (vec![("--tls-cert", "a.crt")], "--tls-key"),
        (vec![("--tls-key", "a.key")], "--tls-cert"),
        (vec![("--tls-client-ca", "ca")], "--tls-cert"),
        (vec![("--tls-cert", "a.crt"), ("--tls-key", "missing")], "cannot read"),
        (vec![("--tls-cert", "a.crt"), ("--tls-key", "b.key")], "do not work together"),
        (
            vec![("--tls-cert", "a.crt"), ("--tls-key", "a.key"), ("--tls-client-ca", "a.key")],
            "--tls-client-ca",
        ),
    ] {
        let output = Server::command()
            .args(flags.iter().flat_map(|(flag, file)| [flag.to_string(), files.path(file)]))
            .output()
            .unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(complaint),
            "{flags:?}: {output:?}"
        );
    }
}
