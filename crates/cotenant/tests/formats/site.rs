//! A gateway process with the configuration under which the fixtures were written.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use cotenant_testkit::{Client, Flavor, Pool, Process, Server, eventually, free_port};

/// With the longest retention, so that the usage in the fixtures is read for ten years.
const TENANTS: &str = "
[usage]
retention = '3660d'
[tenants.acme]
password = 'the-same-password'
pool = 'main'
compress = true
[tenants.zip]
password = 'the-same-password'
pool = 'main'
compress = true
compress_with = 'zstd'
[tenants.mover]
password = 'the-same-password'
pool = 'old'
";

pub struct Site {
    pub gateway: Option<Process>,
    pub main: Server,
    _old: Server,
    port: u16,
    admin_port: u16,
}

pub fn cotenant(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cotenant"));
    command.args(line.split(' ')).stdin(Stdio::null());
    command
}

#[track_caller]
pub fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path() {
            path if path.is_dir() => copy_folder(&path, &to.join(entry.file_name())),
            path => drop(fs::copy(path, to.join(entry.file_name())).unwrap()),
        }
    }
}

impl Site {
    /// With empty servers, and no gateway yet.
    pub fn new(flavor: Flavor) -> Self {
        let ([main, old], port) = ([flavor; 2].map(Server::start), free_port());
        let admin_port = free_port();
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 1\nstate_pool = 'main'\nstate_dir = 'state'\n\
             [admin]\nlisten = '127.0.0.1:{admin_port}'\ntoken = 'secret-token'\n\
             [pools.main]\n{}\n[pools.old]\n{}\n{TENANTS}",
            main.settings(),
            old.settings()
        );
        fs::write(main.dir().join("cotenant.toml"), text).unwrap();
        Self { gateway: None, main, _old: old, port, admin_port }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.main.dir().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = cotenant(&format!("{line} --config cotenant.toml"));
        command.current_dir(self.main.dir());
        command
    }

    pub fn serve(&mut self) {
        let gateway =
            self.gateway.insert(Process::spawn(&mut self.command("serve --log-level error")));
        assert!(gateway.wait_for_port(self.port));
        eventually("the admin API answers", || self.output("tenant list").status.success());
    }

    pub fn output(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    #[track_caller]
    pub fn rows(&self, line: &str) -> Vec<serde_json::Value> {
        let text = printed(self.output(&format!("{line} --format jsonl")));
        text.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
    }

    /// `line` is a method and what follows `/api/v1/`.
    pub fn api(&self, line: &str) -> serde_json::Value {
        let mut stream = TcpStream::connect(("127.0.0.1", self.admin_port)).unwrap();
        let start = line.replacen(' ', " /api/v1/", 1);
        write!(stream, "{start} HTTP/1.0\r\nAuthorization: Bearer secret-token\r\n\r\n").unwrap();
        let response = std::io::read_to_string(stream).unwrap();
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    pub fn stranger(&self) -> Client {
        Client::connect(self.port)
    }

    pub fn login(&self, tenant: &str) -> Client {
        let mut client = self.stranger();
        let login = format!("AUTH {tenant} the-same-password");
        eventually("it may log in", || client.run(&login) == cotenant_testkit::Value::ok());
        client
    }
}
