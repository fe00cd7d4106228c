//! Gateways as processes, and their API and command line.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use cotenant_pools::state::Store;
use cotenant_testkit::{Client, Process, Server, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_cotenant");
pub const TOKEN: &str = "secret-token";

pub fn pool(name: &str, server: &Server) -> String {
    format!("[pools.{name}]\nurl = '{}'\n", server.url())
}

/// A gateway that stood still, and is named as unconfirmed, has so long to follow a change.
fn wait_for_the_unconfirmed() {
    std::thread::sleep(Store::FRESHNESS);
}

pub struct Site {
    pub process: Option<Process>,
    pub dir: TempDir,
    pub port: u16,
    pub admin_port: u16,
}

impl Site {
    /// `rest` is the file's pools, tiers and tenants.
    pub fn start(rest: &str) -> Self {
        let mut site = Self::unstarted(rest);
        site.run(Command::new(PROGRAM));
        site
    }

    pub fn unstarted(rest: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let site = Self { process: None, dir, port: free_port(), admin_port: free_port() };
        site.write(rest);
        site
    }

    pub fn write(&self, rest: &str) {
        let Self { port, admin_port, .. } = self;
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 2\n\
             [admin]\nlisten = '127.0.0.1:{admin_port}'\ntoken = '{TOKEN}'\n{rest}"
        );
        fs::write(self.dir.path().join("cotenant.toml"), text).unwrap();
    }

    #[track_caller]
    pub fn reload(&self, rest: &str) {
        self.write(rest);
        self.cli("reload");
    }

    pub fn run(&mut self, mut program: Command) {
        let log = File::options().create(true).append(true).open(self.dir.path().join("log"));
        program.args(["serve", "--config", "cotenant.toml", "--log-format", "json"]);
        let mut process = Process::spawn(program.current_dir(&self.dir).stderr(log.unwrap()));
        assert!(process.wait_for_port(self.admin_port), "{}", self.log());
        self.process = Some(process);
        eventually("it is ready", || self.exchange("GET /readyz", "", b"").0 == 200);
    }

    pub fn crash_and_restart(&mut self) {
        self.process = None;
        self.run(Command::new(PROGRAM));
    }

    pub fn meet(&self, gateways: u64) {
        eventually("they meet", || {
            self.ok("GET /state", json!(null))["state"]["gateways"] == gateways
        });
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    /// `line` is a method and a whole path.
    pub fn exchange(&self, line: &str, token: &str, body: &[u8]) -> (u16, Vec<u8>) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.admin_port)).unwrap();
        let login = if token.is_empty() {
            String::new()
        } else {
            format!("Authorization: Bearer {token}\r\n")
        };
        let head = format!("{line} HTTP/1.0\r\n{login}Content-Length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let mut response = Vec::new();
        stream.read_to_end(&mut response).unwrap();
        let start = response.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
        (str::from_utf8(&response[9..12]).unwrap().parse().unwrap(), response[start..].to_vec())
    }

    /// The path in `line` is below `/api/v1`.
    pub fn call_as(&self, token: &str, line: &str, body: Value) -> (u16, Value) {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (status, reply) =
            self.exchange(&line.replacen(' ', " /api/v1", 1), token, body.as_bytes());
        let reply: Value = serde_json::from_slice(&reply).unwrap();
        if reply["unconfirmed"][0].is_string() {
            wait_for_the_unconfirmed();
        }
        (status, reply)
    }

    pub fn status(&self, token: &str, line: &str) -> u16 {
        self.call_as(token, line, Value::Null).0
    }

    #[track_caller]
    pub fn ok(&self, line: &str, body: Value) -> Value {
        let (status, reply) = self.call_as(TOKEN, line, body);
        assert!((200..300).contains(&status), "{line}: {status} {reply}");
        reply
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, body: Value, status: u16, why: &str) {
        let reply = self.call_as(TOKEN, line, body);
        assert!(reply.0 == status && reply.1.to_string().contains(why), "{line}: {reply:?}");
    }

    /// Standard output if it succeeds, and standard error if not.
    pub fn try_cli(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(PROGRAM);
        command
            .args(line.split(' '))
            .env("COTENANT_CONFIG", "cotenant.toml")
            .current_dir(&self.dir);
        let output = command.stdin(Stdio::null()).output().unwrap();
        if String::from_utf8_lossy(&output.stderr).contains("has not confirmed this") {
            wait_for_the_unconfirmed();
        }
        let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    #[track_caller]
    pub fn cli(&self, line: &str) -> String {
        self.try_cli(line).unwrap()
    }

    /// With the name and the password in a URL. The error is the gateway's refusal.
    pub fn try_login(&self, url: &str) -> Result<Client, String> {
        let url = url::Url::parse(url).unwrap();
        let mut client = Client::connect(self.port);
        match client.call(&["AUTH", url.username(), url.password().unwrap()]) {
            reply if reply == cotenant_testkit::Value::ok() => Ok(client),
            reply => Err(reply.error().into()),
        }
    }

    #[track_caller]
    pub fn login(&self, url: &str) -> Client {
        self.try_login(url).unwrap()
    }

    #[track_caller]
    pub fn turns_away(&self, url: &str, why: &str) {
        let error = self.try_login(url).err().expect("a refusal");
        assert!(error.contains(why), "{error}");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            log.lines().rev().take(15).for_each(|line| eprintln!("{line}"));
        }
    }
}

#[track_caller]
pub fn assert_revoked(client: &mut Client) {
    assert!(client.read().error().contains("revoked"));
    assert!(client.is_closed());
}
