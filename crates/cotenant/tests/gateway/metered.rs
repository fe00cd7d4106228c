//! `cotenant serve` with prices, in front of any pool, and started as often as a test likes.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Output;

use cotenant_testkit::{Client, Pool, Process, eventually, free_port};
use serde_json::Value;
use tempfile::TempDir;

use crate::served::cotenant;

pub struct Metered {
    pub process: Process,
    pub dir: TempDir,
    pub port: u16,
    pub admin_port: u16,
}

fn serve(dir: &TempDir, port: u16) -> Process {
    let log = File::options().create(true).append(true).open(dir.path().join("log")).unwrap();
    let mut command = cotenant();
    command.args(["serve", "-c", "c.toml", "--log-format", "json"]).current_dir(dir).stderr(log);
    let mut process = Process::spawn(&mut command);
    assert!(process.wait_for_port(port), "{:?}", fs::read_to_string(dir.path().join("log")));
    process
}

impl Metered {
    /// `extra` continues the section of tenant `acme`.
    pub fn start(pool: &dyn Pool, extra: &str) -> Self {
        let (dir, port, admin_port) = (TempDir::new().unwrap(), free_port(), free_port());
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 2\n\
             [admin]\nlisten = '127.0.0.1:{admin_port}'\ntoken = 'secret-token'\n\
             [pools.main]\n{}\n\
             [usage]\ncurrency = 'EUR'\n[prices]\nmillion_requests = 100\n\
             [tiers.gold]\nprices = {{ million_requests = '250.5' }}\n\
             [tenants.idle]\npassword = 'secret-idle'\n\
             [tenants.acme]\npassword = 'secret-acme'\ntier = 'gold'\nplacement = 'spread'\n{extra}",
            pool.settings()
        );
        fs::write(dir.path().join("c.toml"), text).unwrap();
        Self { process: serve(&dir, admin_port), dir, port, admin_port }.ready()
    }

    fn ready(self) -> Self {
        eventually("the gateway has its state pool", || self.usage(&[]).status.success());
        self
    }

    pub fn restart(mut self) -> Self {
        self.process.wait();
        self.process = serve(&self.dir, self.admin_port);
        self.ready()
    }

    pub fn login(&self, tenant: &str) -> Client {
        let mut client = Client::connect(self.port);
        client.ok(&format!("AUTH {tenant} secret-{tenant}"));
        client
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn usage(&self, args: &[&str]) -> Output {
        cotenant()
            .args(["usage", "-c", "c.toml"])
            .args(args)
            .current_dir(&self.dir)
            .output()
            .unwrap()
    }

    /// The line of `acme`, over a period that a new month does not cut.
    pub fn bill(&self) -> Value {
        let output = self.usage(&["acme", "--from", "1d", "--format", "jsonl"]);
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    pub fn billed_requests(&self) -> u64 {
        self.bill()["requests"].as_u64().unwrap()
    }

    pub fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.admin_port)).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\nAuthorization: Bearer secret-token\r\n\r\n")
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response.split_once("\r\n\r\n").unwrap().1.into()
    }
}
