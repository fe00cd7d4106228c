//! Two gateways in front of the same pools.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;

use cotenant_testkit::{Client, Pool, Process, Value, eventually, free_port};
use tempfile::TempDir;

pub struct Rig {
    pub ports: [u16; 2],
    _processes: Vec<Process>,
    dir: TempDir,
}

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, status: i32, telling: &str) -> Self {
        assert!(
            self.status == status && self.stderr.contains(telling),
            "{}\n{}",
            self.status,
            self.stderr
        );
        self
    }

    pub fn rows(&self) -> Vec<serde_json::Value> {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Rig {
    /// A pool whose name starts with `own` is exclusive, and the tenant `zip` compresses. Each
    /// tenant is given with its pool.
    pub fn start(pools: &[(&str, &dyn Pool)], tenants: &[(&str, &str)]) -> Self {
        let mut text = String::new();
        for (name, pool) in pools {
            let is_exclusive = name.starts_with("own");
            text += &format!("[pools.{name}]\n{}\nexclusive = {is_exclusive}\n", pool.settings());
        }
        for (id, pool) in tenants {
            text += &format!("[tenants.{id}]\npassword = 'secret'\npool = '{pool}'\n");
            text += &format!("compress = {}\n", *id == "zip");
        }
        let (dir, ports) = (TempDir::new().unwrap(), [free_port(), free_port()]);
        let mut rig = Self { ports, _processes: Vec::new(), dir };
        for (index, port) in ports.into_iter().enumerate() {
            let (admin_port, path) = (free_port(), rig.path(&format!("{index}.toml")));
            let admin =
                format!("[admin]\nlisten = '127.0.0.1:{admin_port}'\ntoken = 'secret-token'");
            fs::write(&path, format!("listen = '127.0.0.1:{port}'\nworkers = 2\n{admin}\n{text}"))
                .unwrap();
            let log = File::create(rig.path(&format!("{index}.log"))).unwrap();
            let mut serve = Command::new(env!("CARGO_BIN_EXE_cotenant"));
            let process = rig
                ._processes
                .push_mut(Process::spawn(serve.args(["serve", "--config"]).arg(path).stderr(log)));
            assert!(process.wait_for_port(admin_port) && process.wait_for_port(port));
            for (id, _) in tenants {
                let serves = || !matches!(rig.login(index, id).run("EXISTS k"), Value::Error(_));
                eventually("the tenant is served", serves);
            }
        }
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn login(&self, gateway: usize, tenant: &str) -> Client {
        let mut client = Client::connect(self.ports[gateway]);
        client.ok(&format!("AUTH {tenant} secret"));
        client
    }

    /// Runs `cotenant` for one of the gateways.
    pub fn run(&self, gateway: usize, line: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cotenant"));
        command.args(line.split(' ')).args(["--config", &format!("{gateway}.toml")]);
        let output = command.current_dir(&self.dir).stdin(Stdio::null()).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }

    /// The machine may be busy, so the pause may be long.
    pub fn migrate(&self, gateway: usize, line: &str) -> Outcome {
        self.run(gateway, &format!("migrate {line} --pace 100 --max-pause 8s --format json"))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for index in (0..2).filter(|_| thread::panicking()) {
            let log = fs::read_to_string(self.path(&format!("{index}.log"))).unwrap_or_default();
            eprintln!("The log of gateway {index}:\n{log}");
        }
    }
}
