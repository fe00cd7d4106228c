//! `cotenant serve`, and load that lasts as long as a test needs it.

use std::fs::{self, File};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Process, eventually, free_port};
use serde_json::Value;
use tempfile::TempDir;

use crate::http::request;

pub const TOKEN: &str = "secret-token";

pub struct Gateway {
    pub process: Process,
    pub port: u16,
    pub admin_port: u16,
    pub dir: TempDir,
}

/// Its password is `pw`.
pub fn tenant(id: &str, settings: &str) -> String {
    format!("[tenants.{id}]\npassword = 'pw'\n{settings}\n")
}

impl Gateway {
    /// `sections` has the pools and the tenants.
    pub fn start(sections: &str) -> Self {
        let (dir, port, admin_port) = (TempDir::new().unwrap(), free_port(), free_port());
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 1\n\
             [admin]\nlisten = '127.0.0.1:{admin_port}'\ntoken = '{TOKEN}'\n{sections}"
        );
        fs::write(dir.path().join("c.toml"), text).unwrap();
        let log = File::create(dir.path().join("log")).unwrap();
        let process = Process::spawn(Self::command(&dir, "serve").stderr(log));
        let mut gateway = Self { process, port, admin_port, dir };
        assert!(gateway.process.wait_for_port(admin_port), "{}", gateway.log());
        eventually("it is ready", || gateway.call("GET", "/readyz", "").0 == 200);
        gateway
    }

    pub fn command(dir: &TempDir, name: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cotenant"));
        command.args([name, "-c", "c.toml"]).current_dir(dir);
        command
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        request(self.admin_port, method, path, TOKEN, body)
    }

    /// `path` follows `/api/v1/`.
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.call("GET", &format!("/api/v1/{path}"), "");
        assert_eq!(status, 200, "{body}");
        body.parse().unwrap()
    }

    pub fn login(&self, tenant: &str) -> Client {
        let mut client = Client::connect(self.port);
        client.ok(&format!("AUTH {tenant} pw"));
        client
    }
}

/// Stops when it is dropped, and after three minutes at the latest.
pub struct Load(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Load {
    pub fn start(mut client: Client, requests: Vec<Vec<Vec<u8>>>, pause_ms: u64) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let (stopped, deadline) = (stop.clone(), Instant::now() + Duration::from_secs(180));
        let thread = thread::spawn(move || {
            while !stopped.load(Relaxed) && Instant::now() < deadline {
                client.pipeline(requests.iter().cloned());
                thread::sleep(Duration::from_millis(pause_ms));
            }
        });
        Self(stop, Some(thread))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
        let outcome = self.1.take().map(JoinHandle::join);
        assert!(thread::panicking() || matches!(outcome, Some(Ok(()))));
    }
}

pub fn words(command: &str, key: &[u8]) -> Vec<Vec<u8>> {
    vec![command.into(), key.into()]
}

/// Adds fields with values of 100 bytes.
pub fn fill_hash(client: &mut Client, key: &[u8], fields: std::ops::Range<usize>) {
    for first in fields.step_by(1000) {
        let pairs = (first..first + 1000).flat_map(|n| [n.to_string(), format!("{n:0100}")]);
        client.call(&[words("HSET", key), pairs.map(Vec::from).collect()].concat()).int();
    }
}
