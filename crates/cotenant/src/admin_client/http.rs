//! One HTTP/1.1 exchange. It follows no redirect and uses no proxy, so the token goes only to the
//! address that was given.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use cotenant_tenancy::Secret;
use cotenant_tenancy::config::ClientTls;
use cotenant_tls::Connector;
use rustls::StreamOwned;
use url::{Position, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: u64 = 1 << 30;

pub struct Origin {
    url: Url,
    tls: Option<Arc<Connector>>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.as_str().trim_end_matches('/'))
    }
}

impl Origin {
    /// Without `trust`, it trusts the system's authorities.
    pub fn new(url: Url, trust: Option<ClientTls>) -> anyhow::Result<Self> {
        let is_tls = url.scheme() == "https";
        ensure!(is_tls || trust.is_none(), "--admin-ca needs an https:// address");
        Ok(Self { tls: is_tls.then(|| Connector::start(&trust.unwrap_or_default())), url })
    }

    /// The path and query of a request, below the URL's own path.
    pub fn target(
        &self,
        path: impl IntoIterator<Item: AsRef<str>>,
        query: &[(&str, &str)],
    ) -> String {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url[Position::BeforePath..Position::AfterQuery].to_owned()
    }

    /// Returns the status and the body.
    pub fn exchange(
        &self,
        method: &str,
        target: &str,
        token: &Secret,
        body: &str,
        timeout: Duration,
    ) -> anyhow::Result<(u16, Vec<u8>)> {
        let request = format!(
            "{method} {target} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            &self.url[Position::BeforeHost..Position::AfterPort],
            token.expose(),
            body.len(),
        );
        let socket = self.connect(timeout).with_context(|| {
            format!("cannot reach the admin API at {self} (is `cotenant serve` running?)")
        })?;
        let response = match &self.tls {
            None => round_trip(socket, &request),
            Some(tls) => {
                let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
                round_trip(StreamOwned::new(tls.session(host)?, socket), &request)
            }
        };
        let response = response.map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                io::Error::other(format!("no answer in {} s", timeout.as_secs()))
            }
            // `main` would take a broken pipe for a closed stdout, and exit quietly.
            _ => io::Error::other(error.to_string()),
        });
        let response = response.with_context(|| format!("the request to {self} failed"))?;
        parse(&response).with_context(|| {
            format!("{self} gave no whole HTTP response: check the port, and http:// or https://")
        })
    }

    fn connect(&self, timeout: Duration) -> io::Result<TcpStream> {
        let mut result = Err(io::Error::other("the name has no address"));
        for address in self.url.socket_addrs(|| None)? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let socket = result?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(socket)
    }
}

fn round_trip(mut stream: impl Read + Write, request: &str) -> io::Result<Vec<u8>> {
    stream.write_all(request.as_bytes())?;
    stream.flush()?;
    let mut response = Vec::new();
    match stream.take(MAX_RESPONSE_BYTES).read_to_end(&mut response) {
        // Many servers end TLS without notice. `parse` finds a body that was cut short.
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(response),
    }
}

fn parse(response: &[u8]) -> Option<(u16, Vec<u8>)> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(response).ok()? else { return None };
    let header = |name: &str| {
        let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(header.value).ok()
    };
    let rest = &response[length..];
    let body = match (header("transfer-encoding"), header("content-length")) {
        (Some(_), _) => join_chunks(rest)?,
        (None, Some(length)) => rest.get(..length.parse().ok()?)?.to_vec(),
        (None, None) => rest.to_vec(),
    };
    Some((head.code?, body))
}

fn join_chunks(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    while let httparse::Status::Complete((start, size)) = httparse::parse_chunk_size(rest).ok()? {
        if size == 0 {
            return Some(body);
        }
        let (chunk, after) = rest[start..].split_at_checked(size.try_into().ok()?)?;
        body.extend_from_slice(chunk);
        rest = after.strip_prefix(b"\r\n")?;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_read_only_when_it_is_whole() {
        for response in [
            "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n[1,2,3]",
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\n[1,\r\n4\r\n2,3]\r\n0\r\n",
        ] {
            assert_eq!(parse(response.as_bytes()), Some((200, b"[1,2,3]".to_vec())));
            for cut in 0..response.len() {
                assert_eq!(parse(&response.as_bytes()[..cut]), None, "{cut}");
            }
        }
        assert_eq!(parse(b"-ERR unknown command\r\n"), None);
    }

    #[test]
    fn names_cannot_change_the_route() {
        let origin = Origin::new("http://host/base/".parse().unwrap(), None).unwrap();
        assert_eq!(origin.target(["a/b?", "c"], &[("k", "x&y")]), "/base/a%2Fb%3F/c?k=x%26y");
    }
}
