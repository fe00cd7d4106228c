//! A real Redis or Valkey server with its own port and directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{Client, Process, Value, eventually, free_port, tools_dir};

/// The server builds that `scripts/install-servers` provides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Redis62,
    Redis70,
    Redis8,
    /// In neither list: it is here for its flaws.
    Valkey90,
    Valkey9,
}

impl Flavor {
    pub const ALL: [Self; 4] = [Self::Redis62, Self::Redis70, Self::Redis8, Self::Valkey9];
    /// Those that can back a shared pool.
    pub const SHARED: [Self; 3] = [Self::Redis70, Self::Redis8, Self::Valkey9];

    pub fn name(self) -> &'static str {
        match self {
            Self::Redis62 => "redis-6.2",
            Self::Redis70 => "redis-7.0",
            Self::Redis8 => "redis-8",
            Self::Valkey90 => "valkey-9.0",
            Self::Valkey9 => "valkey-9",
        }
    }

    /// The path of `redis-server`, `redis-cli` and so on. Valkey installs these names too.
    pub fn program(self, name: &str) -> PathBuf {
        let path = tools_dir().join("servers").join(self.name()).join("bin").join(name);
        assert!(path.exists(), "{} is missing: run scripts/install-servers", path.display());
        path
    }
}

pub struct Server {
    process: Process,
    flavor: Flavor,
    port: u16,
    args: Vec<String>,
    dir: TempDir,
}

impl Server {
    pub fn start(flavor: Flavor) -> Self {
        Self::start_with(flavor, &[])
    }

    /// `args` are the server's own, such as `["--maxmemory", "10mb"]`.
    pub fn start_with(flavor: Flavor, args: &[&str]) -> Self {
        let (port, dir) = (free_port(), TempDir::new().expect("a temporary directory"));
        let args: Vec<String> = args.iter().map(|arg| arg.to_string()).collect();
        Self { process: launch(flavor, port, dir.path(), &args), flavor, port, args, dir }
    }

    /// A Sentinel, which rewrites its `config` file.
    pub fn start_sentinel(flavor: Flavor, config: &Path) -> Self {
        Self::start_with(flavor, &[config.to_str().expect("a UTF-8 path"), "--sentinel"])
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port)
    }

    /// A field of `INFO commandstats`, such as `calls` or `usec`. It is 0 for a command never run.
    pub fn statistic(&self, command: &str, field: &str) -> u64 {
        let line = self.client().info(&format!("cmdstat_{command}")).unwrap_or_default();
        let value = line.split(',').find_map(|part| part.strip_prefix(field)?.strip_prefix('='));
        value.map_or(0, |value| value.parse().expect("a number"))
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Kills the server, if it still runs, and starts it on the same port and directory.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(self.flavor, self.port, self.dir.path(), &self.args);
    }
}

fn launch(flavor: Flavor, port: u16, dir: &Path, args: &[String]) -> Process {
    // A configuration file must come first.
    let has_file = args.first().is_some_and(|arg| !arg.starts_with("--"));
    let (file, args) = args.split_at(has_file.into());
    let mut process = Process::spawn(
        Command::new(flavor.program("redis-server"))
            .args(file)
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            .args(["--save", "", "--logfile", "server.log"])
            .args(args)
            .current_dir(dir)
            .stdin(Stdio::null()),
    );
    if !process.wait_for_port(port) {
        let log = fs::read_to_string(dir.join("server.log")).unwrap_or_default();
        panic!("{} exited at start:\n{log}", flavor.name());
    }
    eventually(
        "the server has loaded its data",
        || !matches!(Client::connect(port).run("PING"), Value::Error(e) if e.starts_with("LOADING")),
    );
    process
}
