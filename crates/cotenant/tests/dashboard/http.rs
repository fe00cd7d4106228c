//! Enough HTTP for the admin API, WebDriver and a webhook, all on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

/// The head and the body of a request or a response.
pub fn read_message(stream: &TcpStream) -> (String, String) {
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    let (mut reader, mut head, mut body) = (BufReader::new(stream), String::new(), String::new());
    while reader.read_line(&mut head).unwrap() > 2 {}
    let length = (head.to_ascii_lowercase().lines())
        .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
    (head, body)
}

/// The status and the body.
pub fn request(port: u16, method: &str, path: &str, token: &str, body: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let request = format!(
        "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {token}\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).unwrap();
    let (head, body) = read_message(&stream);
    (head[9..12].parse().unwrap(), body)
}
