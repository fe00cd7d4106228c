//! Reading certificates and keys. No error repeats anything from a file.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use cotenant_tenancy::config::{Diagnostic, KeyPair, PemFile};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use webpki::{EndEntityCert, KeyUsage};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub fn read(file: &PemFile) -> Result<Vec<u8>, Diagnostic> {
    let mut bytes = Vec::new();
    match File::open(&file.path).and_then(|f| f.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(count) if count as u64 > MAX_FILE_BYTES => Err(file.problem("is larger than 16 MiB")),
        Ok(_) => Ok(bytes),
        Err(error) => Err((file.problem(format!("cannot be read: {error}")))
            .help("give a file's path; a relative one starts at the configuration file's folder")),
    }
}

/// At least one.
pub fn items<T: PemObject>(file: &PemFile, kind: &str) -> Result<Vec<T>, Diagnostic> {
    let bytes = read(file)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    match T::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(items) if !items.is_empty() => Ok(items),
        _ if String::from_utf8_lossy(text).contains("ENCRYPTED") => Err(file
            .problem("holds a key with a passphrase")
            .help("remove it with `openssl pkey -in OLD -out NEW`")),
        Ok(_) => Err(file.problem(format!("holds no {kind} in PEM form"))),
        Err(_) => Err(file.problem("is damaged or cut short")),
    }
}

pub fn certificates(file: &PemFile) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    items(file, "certificate")
}

pub fn authorities(file: &PemFile) -> Result<RootCertStore, Diagnostic> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates(file)?) {
        (_, 0) => Ok(roots),
        _ => Err(file.problem("holds a damaged certificate")),
    }
}

pub fn own_certificate(pair: &KeyPair) -> Result<Arc<SingleCertAndKey>, Diagnostic> {
    let chain = certificates(&pair.cert)?;
    let key = items::<PrivateKeyDer>(&pair.key, "private key")?.swap_remove(0);
    let key = crate::provider().key_provider.load_private_key(key).map_err(|_| {
        (pair.key.problem("holds a key that cannot be used"))
            .help("use RSA with 2,048 to 4,096 bits, ECDSA with P-256 or P-384, or Ed25519")
    })?;
    let leaf = EndEntityCert::try_from(&chain[0]).map_err(|error| {
        (pair.cert.problem(format!("holds a certificate that cannot be used: {error}")))
            .help("it must be of X.509 version 3, as any with a subjectAltName is")
    })?;
    // With no authority to lead to this always fails, but the dates are looked at first.
    let usage = KeyUsage::server_auth();
    let path = leaf.verify_for_usage(&[], &[], &[], UnixTime::now(), usage, None, None);
    if matches!(path, Err(webpki::Error::CertExpired { .. })) {
        return Err(pair.cert.problem("holds a certificate that has expired"));
    }
    let certified = CertifiedKey::new(chain.clone(), key);
    certified.keys_match().map_err(|_| {
        (pair.key.problem("is not the key of the certificate"))
            .help("a file with a chain starts with the certificate of this key")
    })?;
    Ok(Arc::new(certified.into()))
}
