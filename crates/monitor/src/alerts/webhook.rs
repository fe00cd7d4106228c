//! One POST to the webhook. Its URL is a secret, so no error repeats any of it. Redirects are not
//! followed.

use std::io;
use std::time::Duration;

use cotenant_insight::text::time;
use cotenant_tenancy::Secret;
use cotenant_tenancy::config::ClientTls;
use cotenant_tls::{Connector, Transport};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::{Position, Url};

use super::Alert;

const PATIENCE: Duration = Duration::from_secs(10);

/// `text` is what Slack and its kin show, and they read `<`, `>` and `&` as markup.
fn payload(alerts: &[Alert]) -> Value {
    let status = |alert: &Alert| if alert.resolved_ms.is_some() { "resolved" } else { "firing" };
    let lines = alerts.iter().map(|it| format!("[{}] {}: {}", status(it), it.kind, it.summary));
    let text = Vec::from_iter(lines).join("\n");
    let described = alerts.iter().map(|alert| {
        json!({
            "id": alert.id,
            "kind": alert.kind,
            "status": status(alert),
            "summary": alert.summary,
            "pool": alert.pool,
            "tenant": alert.tenant,
            "key": alert.key,
            "since": time(alert.since_ms as i64),
            "resolved": alert.resolved_ms.map(|at| time(at as i64)),
        })
    });
    json!({
        "version": 1,
        "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "alerts": Vec::from_iter(described),
    })
}

pub async fn send(url: &Secret, alerts: &[Alert]) -> Result<(), String> {
    let url = Url::parse(url.expose()).map_err(|_| "its URL is not valid")?;
    match timeout(PATIENCE, post(&url, &payload(alerts).to_string())).await {
        Ok(Ok(200..300)) => Ok(()),
        Ok(Ok(status)) => Err(format!("it answered with HTTP {status}")),
        Ok(Err(problem)) => Err(problem),
        Err(_) => Err(format!("it gave no answer in {} s", PATIENCE.as_secs())),
    }
}

async fn post(url: &Url, body: &str) -> Result<u16, String> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let socket = (TcpStream::connect((host, url.port_or_known_default().unwrap_or(80))).await)
        .map_err(|error| format!("it cannot be reached: {error}"))?;
    let mut stream: Box<dyn Transport> = match url.scheme() {
        "https" => (Connector::start(&ClientTls::default()).connect(host, socket).await)
            .map_err(|error| format!("TLS failed: {error}").replace(host, "its host"))?,
        _ => Box::new(socket),
    };
    let request = format!(
        "POST {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: cotenant\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        &url[Position::BeforePath..Position::AfterQuery],
        &url[Position::BeforeHost..Position::AfterPort],
        body.len(),
    );
    let exchange = async {
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        let mut line = Vec::new();
        BufReader::new(stream.take(1024)).read_until(b'\n', &mut line).await?;
        Ok::<_, io::Error>(line)
    };
    let line = exchange.await.map_err(|error| format!("the request failed: {error}"))?;
    status(&line).ok_or("its answer is not HTTP".into())
}

fn status(line: &[u8]) -> Option<u16> {
    let words = line.strip_prefix(b"HTTP/1.")?.split(u8::is_ascii_whitespace).nth(1)?;
    str::from_utf8(words).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use cotenant_tenancy::config::AlertKind;

    use super::*;

    #[test]
    fn a_key_name_cannot_page_a_whole_channel() {
        let sent = payload(&[Alert::new(AlertKind::HotKey, "acme", "Key <!channel>".into())]);
        assert_eq!(sent["text"], "[firing] hot-key: Key &lt;!channel&gt;");
        assert_eq!(sent["alerts"][0]["summary"], "Key <!channel>");
    }

    #[test]
    fn only_a_status_line_has_a_status() {
        assert_eq!(status(b"HTTP/1.1 204\r\n"), Some(204));
        assert_eq!([&b""[..], b"HTTP/1.1", b"-ERR 200 OK"].map(status), [None; 3]);
    }
}
