//! A certificate authority, run by the `openssl` that comes with the servers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

use crate::{Flavor, Server, free_port};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const SETTINGS: &str = "[ca]\ndefault_ca = own\n[own]\ndatabase = index\nserial = serial\n\
    crlnumber = crlnumber\nnew_certs_dir = .\ncertificate = ca.crt\nprivate_key = ca.key\n\
    default_md = sha256\ndefault_crl_days = 2\ncopy_extensions = copy\nunique_subject = no\n\
    policy = any\n[any]\ncommonName = supplied\n[req]\ndistinguished_name = any\n";

pub struct Authority {
    pub cert: PathBuf,
    dir: TempDir,
    issued: AtomicUsize,
}

pub struct Issued {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Authority {
    #[expect(clippy::new_without_default, reason = "it runs a program")]
    pub fn new() -> Self {
        let dir = TempDir::new().expect("a temporary directory");
        let files = [("ca.cnf", SETTINGS), ("index", ""), ("serial", "01"), ("crlnumber", "01")];
        for (name, text) in files {
            fs::write(dir.path().join(name), text).expect("write an authority's file");
        }
        let authority = Self { cert: dir.path().join("ca.crt"), dir, issued: 0.into() };
        let name = authority.dir.path().file_name().expect("a name").display();
        authority.openssl(&format!(
            "req -x509 {NEW_KEY} -subj /CN=ca{name} -addext basicConstraints=critical,CA:TRUE \
             -addext subjectAltName=DNS:localhost -keyout ca.key -out ca.crt"
        ));
        authority
    }

    /// Its own certificate, which has the name `localhost`.
    pub fn self_signed(&self) -> Issued {
        Issued { cert: self.cert.clone(), key: self.dir.path().join("ca.key") }
    }

    /// `names` are as in `DNS:localhost,IP:127.0.0.1`. The common name is always `common`.
    pub fn issue(&self, names: &str) -> Issued {
        self.issue_for(names, "-days 2")
    }

    pub fn issue_expired(&self, names: &str) -> Issued {
        self.issue_for(names, "-startdate 20200101000000Z -enddate 20200102000000Z")
    }

    fn issue_for(&self, names: &str, period: &str) -> Issued {
        let n = self.issued.fetch_add(1, Relaxed);
        self.openssl(&format!(
            "req {NEW_KEY} -subj /CN=common -addext subjectAltName={names} \
             -keyout {n}.key -out {n}.csr"
        ));
        self.openssl(&format!("ca -batch -notext {period} -in {n}.csr -out {n}.crt"));
        let path = |kind| self.dir.path().join(format!("{n}.{kind}"));
        Issued { cert: path("crt"), key: path("key") }
    }

    /// Adds these to its revocation list, and returns the list's path.
    pub fn revoke(&self, revoked: &[&Issued]) -> PathBuf {
        revoked.iter().for_each(|one| self.openssl(&format!("ca -revoke {}", one.cert.display())));
        self.openssl("ca -gencrl -out ca.crl");
        self.dir.path().join("ca.crl")
    }

    /// For a client that trusts this authority, and may show a certificate of any.
    pub fn client_config(&self, own: Option<&Issued>) -> Arc<ClientConfig> {
        let read = |path: &Path| CertificateDer::from_pem_file(path).expect("a certificate");
        let mut roots = RootCertStore::empty();
        roots.add(read(&self.cert)).expect("an authority");
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.expect("the default versions").with_root_certificates(roots);
        let Some(own) = own else { return builder.with_no_client_auth().into() };
        let key = PrivateKeyDer::from_pem_file(&own.key).expect("a key");
        builder.with_client_auth_cert(vec![read(&own.cert)], key).expect("a pair").into()
    }

    /// A server that takes TLS on the port returned, and plain connections on its usual one.
    pub fn server(&self, flavor: Flavor, own: &Issued, args: &[&str]) -> (Server, u16) {
        let (port, [ca, cert, key]) =
            (free_port(), [&self.cert, &own.cert, &own.key].map(|p| p.display()));
        let tls = format!(
            "--tls-port {port} --tls-ca-cert-file {ca} --tls-cert-file {cert} --tls-key-file {key}"
        );
        let args: Vec<&str> = args.iter().copied().chain(tls.split(' ')).collect();
        (Server::start_with(flavor, &args), port)
    }

    fn openssl(&self, line: &str) {
        let mut command = Command::new(Flavor::Redis8.program("openssl"));
        command.args(line.split(' ')).args(["-config", "ca.cnf"]).current_dir(self.dir.path());
        let output = command.output().expect("run openssl");
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
