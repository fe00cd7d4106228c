//! Two gateway processes in front of a pool.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cotenant_testkit::{
    Client, Cluster, Flavor, Pool, Process, Server, Value, eventually, free_port,
};
use tempfile::TempDir;

use crate::{Outcome, command};

pub struct Gateway {
    pub process: Process,
    port: u16,
    admin_port: u16,
    config: PathBuf,
}

impl Gateway {
    fn spawn(config: &Path, ports: [u16; 2]) -> Process {
        let log = File::options().create(true).append(true).open(config.with_extension("log"));
        let mut serve = Command::new(env!("CARGO_BIN_EXE_cotenant"));
        serve.args(["serve", "--config"]).arg(config).stderr(log.unwrap());
        let mut process = Process::spawn(&mut serve);
        assert!(ports.into_iter().all(|port| process.wait_for_port(port)));
        process
    }

    pub fn restart(&mut self) {
        self.process = Self::spawn(&self.config, [self.admin_port, self.port]);
    }

    pub fn login(&self, tenant: &str) -> Client {
        let mut client = Client::connect(self.port);
        client.ok(&format!("AUTH {tenant} secret"));
        client
    }

    fn command(&self, line: &str) -> Command {
        command(&format!("{line} --config {}", self.config.display()))
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    pub fn start(&self, line: &str) -> Process {
        Process::spawn(self.command(line).stdout(Stdio::null()).stderr(Stdio::null()))
    }

    /// The status and the body. `line` is a method and what follows `/api/v1/`.
    pub fn api(&self, line: &str, body: &str) -> (u16, serde_json::Value) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.admin_port)).unwrap();
        let (start, length) = (line.replacen(' ', " /api/v1/", 1), body.len());
        let headers = "Authorization: Bearer secret-token\r\nContent-Type: application/json";
        write!(stream, "{start} HTTP/1.0\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}")
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let body = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1);
        (response[9..12].parse().unwrap(), body.unwrap())
    }

    /// The tenant's latest.
    pub fn job(&self, tenant: &str) -> serde_json::Value {
        self.api(&format!("GET jobs?tenant={tenant}"), "").1["jobs"][0].clone()
    }

    /// Splits `k` as fast as it can.
    #[track_caller]
    pub fn split(&self, tenant: &str) {
        self.run(&format!("key split {tenant} k --watch 1ms --pace 100")).ok();
    }
}

pub struct Rig<P> {
    pub gateways: [Gateway; 2],
    pub pool: P,
    pub dir: TempDir,
}

impl Rig<Server> {
    pub fn on_server(tenants: &[(&str, &str)]) -> Self {
        let server = Server::start(Flavor::Redis8);
        let settings = server.settings();
        Self::start(server, |_| settings.clone(), tenants)
    }
}

impl Rig<Cluster> {
    pub fn on_cluster(tenants: &[(&str, &str)]) -> Self {
        let cluster = Cluster::start(Flavor::Redis8, 3, &[]);
        let settings = cluster.settings();
        Self::start(cluster, |_| settings.clone(), tenants)
    }
}

impl<P: Pool> Rig<P> {
    /// `pools` gives what follows `[pools.main]` for each gateway. Each tenant has an id and settings.
    pub fn start(pool: P, pools: impl Fn(usize) -> String, tenants: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        let gateways = [0, 1].map(|index| {
            let (port, admin_port) = (free_port(), free_port());
            let config = dir.path().join(format!("{index}.toml"));
            let mut text = format!(
                "listen = '127.0.0.1:{port}'\nworkers = {}\n[admin]\nlisten = '127.0.0.1:{admin_port}'\n\
                 token = 'secret-token'\n[pools.main]\n{}\n",
                1 + index,
                pools(index)
            );
            for (id, settings) in tenants {
                text += &format!("[tenants.{id}]\npassword = 'secret'\npool = 'main'\n{settings}\n");
            }
            fs::write(&config, text).unwrap();
            let process = Gateway::spawn(&config, [admin_port, port]);
            let gateway = Gateway { process, port, admin_port, config };
            eventually("its tenants are placed", || {
                let (_, listing) = gateway.api("GET tenants", "");
                listing["tenants"].as_array().unwrap().iter().all(|tenant| tenant["epoch"] != 0)
            });
            gateway
        });
        Self { gateways, pool, dir }
    }

    pub fn logins(&self, tenant: &str) -> [Client; 2] {
        self.gateways.each_ref().map(|gateway| gateway.login(tenant))
    }

    pub fn parts(&self, tenant: &str) -> Vec<usize> {
        parts_on(&self.pool, tenant)
    }

    pub fn wait_until_no_parts(&self, tenant: &str) {
        eventually("the parts are freed", || self.parts(tenant).iter().all(|count| *count == 0));
    }
}

/// How many parts of split keys each server has.
pub fn parts_on(pool: &impl Pool, tenant: &str) -> Vec<usize> {
    let is_own = |key: &&Value| {
        let name = key.text();
        [format!("tenant:{tenant}@"), format!("tenant:{{{tenant}}}@")]
            .iter()
            .any(|it| name.starts_with(it))
    };
    let count = |server: &Server| {
        server.client().run("KEYS *@split*").items().iter().filter(is_own).count()
    };
    pool.servers().iter().map(count).collect()
}

impl<P> Drop for Rig<P> {
    fn drop(&mut self) {
        for gateway in self.gateways.iter().filter(|_| std::thread::panicking()) {
            let log = fs::read_to_string(gateway.config.with_extension("log"));
            eprintln!("{}", log.unwrap_or_default());
        }
    }
}
