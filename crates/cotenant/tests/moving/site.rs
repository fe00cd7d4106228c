//! Two gateway processes with the tenant `t`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Process, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Site {
    pub gateways: [Gateway; 2],
}

pub struct Gateway {
    pub process: Process,
    pub port: u16,
    admin_port: u16,
    dir: TempDir,
}

impl Site {
    /// `pools` gives each gateway's `[pools]` sections. The tenant starts on `first`.
    pub fn start(first: &str, pools: impl Fn(usize) -> String) -> Self {
        let tenant = format!("[tenants.t]\npassword = 'secret'\npool = '{first}'");
        Self::with_sections(|index| format!("{}\n{tenant}", pools(index)))
    }

    /// `sections` gives each gateway's pools and tenants.
    pub fn with_sections(sections: impl Fn(usize) -> String) -> Self {
        let site = Self { gateways: [0, 1].map(|index| Gateway::start(&sections(index))) };
        site.gateways.iter().for_each(Gateway::wait_until_ready);
        site
    }

    pub fn ports(&self) -> [u16; 2] {
        self.gateways.each_ref().map(|gateway| gateway.port)
    }

    pub fn login(&self) -> Client {
        self.gateways[0].connect("t")
    }
}

impl Gateway {
    fn start(sections: &str) -> Self {
        let (port, admin_port, dir) = (free_port(), free_port(), TempDir::new().unwrap());
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 2\n\
             [admin]\nlisten = '127.0.0.1:{admin_port}'\ntoken = 'token'\n{sections}\n"
        );
        fs::write(dir.path().join("cotenant.toml"), text).unwrap();
        Self { process: Self::spawn(&dir), port, admin_port, dir }
    }

    fn spawn(dir: &TempDir) -> Process {
        let log = File::options().create(true).append(true).open(dir.path().join("log")).unwrap();
        // A long run uses a copy, which no build replaces.
        let copy = std::env::var_os("COTENANT_BINARY");
        let mut command = Command::new(copy.unwrap_or(env!("CARGO_BIN_EXE_cotenant").into()));
        command.args(["serve", "--config", "cotenant.toml"]).current_dir(dir.path());
        Process::spawn(command.stderr(log))
    }

    /// Replaces text in its file, and waits until the log has one more line with `outcome`.
    pub fn reload(&self, from: &str, to: &str, outcome: &str) {
        let (path, count) =
            (self.dir.path().join("cotenant.toml"), || self.log().matches(outcome).count());
        let before = count();
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
        self.process.hang_up();
        eventually("it has read its file", || count() > before);
    }

    pub fn connect(&self, tenant: &str) -> Client {
        let mut client = Client::connect(self.port);
        client.ok(&format!("AUTH {tenant} secret"));
        client
    }

    pub fn restart(&mut self) {
        self.process = Self::spawn(&self.dir);
        self.wait_until_ready();
    }

    fn wait_until_ready(&self) {
        eventually("the gateway listens", || {
            TcpStream::connect(("127.0.0.1", self.admin_port)).is_ok()
        });
        eventually("the tenant is placed", || self.tenant()["epoch"] != 0);
    }

    pub fn metrics(&self) -> String {
        self.request("GET", "/metrics", &Value::Null)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn tenant(&self) -> Value {
        self.call("GET", "tenants", &Value::Null)["tenants"][0].clone()
    }

    /// Begins a move. By default it is unpaced and its pause may be long: the machine may be busy.
    pub fn migrate(&self, to: &str, mut options: Value) {
        for (name, default) in [("max_pause_ms", 10_000), ("pace", 100)] {
            options[name] = options.get(name).cloned().unwrap_or(json!(default));
        }
        self.call("POST", "tenants/t/migration", &json!({"to": to, "options": options}));
    }

    pub fn order(&self, order: &str) {
        self.call("POST", &format!("tenants/t/migration/{order}"), &json!({}));
    }

    pub fn latest_move(&self) -> Value {
        self.call("GET", "tenants/t/migration", &Value::Null)["latest"].clone()
    }

    pub fn wait_for_obstacle(&self, text: &str) {
        eventually(text, || {
            self.latest_move()["obstacle"].as_str().is_some_and(|it| it.contains(text))
        });
    }

    pub fn wait_for_phase(&self, phase: &str) -> Value {
        let deadline = Instant::now() + Duration::from_secs(180);
        loop {
            let latest = self.latest_move();
            if latest["phase"] == phase {
                return latest;
            }
            let is_hopeless = latest["phase"] == "failed" || Instant::now() > deadline;
            assert!(!is_hopeless, "not {phase}: {latest}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        serde_json::from_str(&self.request(method, &format!("/api/v1/{path}"), body)).unwrap()
    }

    fn request(&self, method: &str, path: &str, body: &Value) -> String {
        self.try_request(method, path, body).unwrap_or_else(|it| panic!("{method} {path}: {it}"))
    }

    /// The body, or the whole response if it is a refusal.
    pub fn try_request(&self, method: &str, path: &str, body: &Value) -> Result<String, String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.admin_port)).unwrap();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let headers = "Authorization: Bearer token\r\nContent-Type: application/json";
        let length = body.len();
        let request = format!(
            "{method} {path} HTTP/1.0\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        if !response[9..].starts_with('2') {
            return Err(response);
        }
        Ok(response.split_once("\r\n\r\n").unwrap().1.into())
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the gateway on port {}:\n{}", self.port, self.log());
        }
    }
}
