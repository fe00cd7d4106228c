//! TLS settings. They only name files: what serves or connects reads them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;

use super::file::{File, PoolSection, Setting, TenantSection};
use super::values::{Listen, Verify};
use super::{Diagnostic, Source};

type Result<T> = std::result::Result<T, Diagnostic>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsSection {
    pub listen: Setting<Listen>,
    cert_file: Spanned<PathBuf>,
    key_file: Spanned<PathBuf>,
    client_ca_file: Setting<PathBuf>,
    client_crl_file: Setting<PathBuf>,
    require_client_cert: Setting<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AdminTlsSection {
    cert_file: Spanned<PathBuf>,
    key_file: Spanned<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct PemFile {
    pub path: PathBuf,
    /// Where it is named, and by which setting. By a common slip the "path" is the key itself.
    setting: Diagnostic,
}

impl PemFile {
    /// A file that a command-line flag names.
    pub fn of_flag(flag: &str, path: &Path) -> Self {
        Self { path: path.into(), setting: Diagnostic::in_file(path, flag) }
    }

    fn new(source: &Source, setting: &str, path: &Spanned<PathBuf>) -> Self {
        let folder = source.path.parent().unwrap_or(Path::new(""));
        Self { path: folder.join(path.get_ref()), setting: source.at(path.span(), setting) }
    }

    /// `what` goes on from the setting's name, as in "holds no certificate".
    pub fn problem(&self, what: impl std::fmt::Display) -> Diagnostic {
        Diagnostic { message: format!("`{}` {what}", self.setting.message), ..self.setting.clone() }
    }
}

impl PartialEq for PemFile {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct KeyPair {
    pub cert: PemFile,
    pub key: PemFile,
}

/// How a port of ours takes TLS.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerTls {
    /// A second port for all tenants. If there is one, the first stays plain.
    pub listen: Option<SocketAddr>,
    pub own: KeyPair,
    pub client_ca: Option<PemFile>,
    pub client_crl: Option<PemFile>,
    pub require_client_cert: bool,
}

/// How to reach a server by TLS. The default trusts the system's authorities.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientTls {
    pub ca: Option<PemFile>,
    pub own: Option<KeyPair>,
    /// Expected of every server, in place of the host that it is reached by.
    pub server_name: Option<String>,
    pub verify: Verify,
    /// The server must show the first certificate of `ca` itself, and nothing else is checked.
    pub is_pinned: bool,
}

impl ServerTls {
    fn new(source: &Source, cert: &Spanned<PathBuf>, key: &Spanned<PathBuf>) -> Self {
        let (cert, key) =
            (PemFile::new(source, "cert_file", cert), PemFile::new(source, "key_file", key));
        let own = KeyPair { cert, key };
        Self { listen: None, own, client_ca: None, client_crl: None, require_client_cert: false }
    }

    /// For a client that reads the same file: it trusts the certificate there, under any name.
    pub fn for_local_client(&self) -> ClientTls {
        ClientTls { ca: Some(self.own.cert.clone()), is_pinned: true, ..ClientTls::default() }
    }
}

impl AdminTlsSection {
    pub fn resolve(&self, source: &Source) -> ServerTls {
        ServerTls::new(source, &self.cert_file, &self.key_file)
    }
}

impl TlsSection {
    pub fn resolve(&self, source: &Source) -> Result<ServerTls> {
        let Self { client_ca_file: ca, client_crl_file: crl, require_client_cert: require, .. } =
            self;
        let required = require.as_ref().filter(|require| *require.get_ref());
        let needing_ca = crl.as_ref().map(Spanned::span).or(required.map(Spanned::span));
        if let (None, Some(span)) = (ca, needing_ca) {
            return Err(source.at(span, "this needs `client_ca_file`"));
        }
        Ok(ServerTls {
            listen: self.listen.as_ref().map(|listen| listen.get_ref().0),
            client_ca: ca.as_ref().map(|path| PemFile::new(source, "client_ca_file", path)),
            client_crl: crl.as_ref().map(|path| PemFile::new(source, "client_crl_file", path)),
            require_client_cert: require.as_ref().map_or(ca.is_some(), |given| *given.get_ref()),
            ..ServerTls::new(source, &self.cert_file, &self.key_file)
        })
    }
}

/// For the pool's servers and for its Sentinels. `by_url` is what its URL says, if it has one.
pub(super) fn of_pool(
    source: &Source,
    section: &PoolSection,
    by_url: Option<bool>,
) -> Result<[Option<ClientTls>; 2]> {
    let PoolSection { tls_ca_file: ca, tls_cert_file: cert, tls_key_file: key, .. } = section;
    let detail = ([ca, cert, key].into_iter().flatten().map(Spanned::span))
        .chain(section.tls_server_name.iter().map(Spanned::span))
        .chain(section.tls_verify.iter().map(Spanned::span))
        .next();
    let servers = match (&section.tls, by_url) {
        (Some(tls), Some(by_url)) if *tls.get_ref() != by_url => {
            return Err((source.at(tls.span(), "this disagrees with the URL"))
                .help("leave it out: rediss:// is with TLS, and redis:// without"));
        }
        (Some(tls), _) => *tls.get_ref(),
        (None, _) => by_url.unwrap_or(detail.is_some()),
    };
    let sentinels = section.sentinel_tls.filter(|_| section.sentinels.is_some()).unwrap_or(servers);
    if let Some(span) = detail.filter(|_| !servers && !sentinels) {
        return Err((source.at(span, "this pool does not use TLS"))
            .help("start its URL with rediss://, or set tls = true if it has no URL"));
    }
    let own = match (cert, key) {
        (Some(cert), Some(key)) => Some(KeyPair {
            cert: PemFile::new(source, "tls_cert_file", cert),
            key: PemFile::new(source, "tls_key_file", key),
        }),
        (None, None) => None,
        (Some(one), None) | (None, Some(one)) => {
            return Err(source.at(one.span(), "`tls_cert_file` and `tls_key_file` go together"));
        }
    };
    if let Some(verify) = &section.tls_verify
        && (*verify.get_ref(), ca) == (Verify::Ca, &None)
    {
        return Err((source.at(verify.span(), "this needs `tls_ca_file`"))
            .help("anyone can get a certificate from one of the system's authorities"));
    }
    if let Some(name) = section.tls_server_name.as_ref().filter(|name| !is_host(name.get_ref())) {
        return Err(source.at(name.span(), "expected a host name or an IP address, with no port"));
    }
    let tls = ClientTls {
        ca: ca.as_ref().map(|path| PemFile::new(source, "tls_ca_file", path)),
        own,
        server_name: section.tls_server_name.clone().map(Spanned::into_inner),
        verify: section.tls_verify.clone().map(Spanned::into_inner).unwrap_or_default(),
        is_pinned: false,
    };
    Ok([servers, sentinels].map(|is_on| is_on.then(|| tls.clone())))
}

fn is_host(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    name.split('.').all(is_label) || name.parse::<std::net::IpAddr>().is_ok()
}

/// The form in which names are compared: host names ignore case, and URIs do not.
pub fn client_name(name: &str) -> String {
    if name.contains(':') { name.into() } else { name.to_ascii_lowercase() }
}

impl super::Tenant {
    /// Whether it asks for nothing of a client that comes through its own loopback port.
    pub fn is_open(&self) -> bool {
        self.password.is_none() && self.client_names.is_empty()
    }
}

/// The names in a client's certificate that log it in as this tenant.
pub(super) fn client_names(own: &TenantSection) -> Vec<String> {
    own.client_names.iter().map(|name| client_name(name.get_ref())).collect()
}

pub(super) fn check_tenants(source: &Source, file: &File) -> Result<()> {
    let mut owners = BTreeMap::new();
    for (id, tenant) in &file.tenants {
        match &tenant.tls {
            Some(tls) if tenant.listen.is_none() => {
                return Err(source.at(tls.span(), "`tls` is for a tenant with its own `listen`"));
            }
            Some(tls) if *tls.get_ref() && file.tls.is_none() => {
                return Err(source.at(tls.span(), "this needs a [tls] section"));
            }
            _ => {}
        }
        for name in &tenant.client_names {
            let (text, problem) = (name.get_ref(), |message| source.at(name.span(), message));
            if file.tls.as_ref().is_none_or(|tls| tls.client_ca_file.is_none()) {
                return Err(problem("this needs `client_ca_file` in [tls]".to_owned()));
            }
            let is_valid =
                if text.contains(':') { url::Url::parse(text).is_ok() } else { is_host(text) };
            if !is_valid || text.contains('*') || text.parse::<std::net::IpAddr>().is_ok() {
                return Err(problem("expected a DNS name or a URI, with no wildcard".to_owned()));
            }
            if let Some(owner) = owners.insert(client_name(text), id).filter(|owner| *owner != id) {
                return Err(problem(format!("tenant `{}` has this name too", owner.get_ref())));
            }
        }
    }
    Ok(())
}

pub(super) fn warnings(source: &Source, file: &File) -> Vec<Diagnostic> {
    let settings = file.pools.values().flat_map(|pool| &pool.tls_verify);
    let unverified = settings.filter(|verify| *verify.get_ref() == Verify::None);
    let message = "anyone who can intercept this pool's connections gets its password and data";
    unverified.map(|verify| source.at(verify.span(), message)).collect()
}
