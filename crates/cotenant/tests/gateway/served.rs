//! `cotenant serve` in front of a real server.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use cotenant_testkit::{Client, Flavor, Process, Server, eventually, free_port};

pub fn cotenant() -> Command {
    Command::new(env!("CARGO_BIN_EXE_cotenant"))
}

pub struct Served {
    pub process: Process,
    pub server: Server,
    pub port: u16,
    pub admin_port: u16,
}

impl Served {
    pub fn start() -> Self {
        let (server, port, admin_port) = (Server::start(Flavor::Redis8), free_port(), free_port());
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 2\n\
             [admin]\nlisten = '127.0.0.1:{admin_port}'\ntoken = 'secret-token'\n\
             [pools.main]\nurl = '{}'\n\
             [tenants.noisy]\npassword = 'secret-noisy'\n[tenants.quiet]\npassword = 'secret-quiet'\n",
            server.url()
        );
        fs::write(server.dir().join("cotenant.toml"), text).unwrap();
        let mut process = Process::spawn(
            cotenant()
                .args([
                    "serve",
                    "--config",
                    "cotenant.toml",
                    "--log-format",
                    "json",
                    "--log-level",
                    "debug",
                ])
                .current_dir(server.dir())
                .stderr(File::create(server.dir().join("gateway.log")).unwrap()),
        );
        assert!(process.wait_for_port(admin_port));
        let served = Self { process, server, port, admin_port };
        eventually("the gateway is ready", || served.get("/readyz", None).0 == 200);
        served
    }

    pub fn config_path(&self) -> PathBuf {
        self.server.dir().join("cotenant.toml")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.server.dir().join("gateway.log")).unwrap()
    }

    pub fn login(&self, tenant: &str) -> Client {
        let mut client = Client::connect(self.port);
        client.ok(&format!("AUTH {tenant} secret-{tenant}"));
        client
    }

    /// The status and the body.
    pub fn get(&self, path: &str, token: Option<&str>) -> (u16, String) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.admin_port)).unwrap();
        let header =
            token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{header}\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
    }
}
