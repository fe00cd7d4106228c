//! Why a connection to a pool's server failed, with the setting to look at.

use std::io::{self, ErrorKind};

use rustls::AlertDescription::{
    BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, HandshakeFailure,
    UnknownCA,
};
use rustls::CertificateError::{NotValidForName, NotValidForNameContext, UnknownIssuer};
use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};

/// A Redis port without TLS takes a handshake for the start of a command, and waits for the rest.
pub const SILENT_SERVER: &str = "no answer to the TLS handshake: does this port take TLS?";

pub fn explain(error: &io::Error) -> String {
    let Some(cause) = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>())
    else {
        return match error.kind() {
            ErrorKind::UnexpectedEof => "the server closed the connection".into(),
            _ => error.to_string(),
        };
    };
    let hint = match cause {
        InvalidCertificate(UnknownIssuer) => "; set `tls_ca_file` to the server's authority",
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "; set `tls_server_name` to a name that it has"
        }
        AlertReceived(
            BadCertificate | CertificateExpired | CertificateRequired | CertificateUnknown
            | HandshakeFailure | UnknownCA,
        ) => "; the server may want a `tls_cert_file` from an authority that it trusts",
        InvalidMessage(_) => "; does this port take TLS?",
        _ => "",
    };
    format!("TLS: {cause}{hint}")
}
