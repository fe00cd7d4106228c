//! One Apache Kafka broker, from the jars that `scripts/install-kafka` installs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use tempfile::TempDir;

use crate::{Process, eventually, free_port, tools_dir};

/// A broker with three client listeners on loopback.
///
/// On the plain one everybody is a super user. On the SASL ones, with and without TLS, ACLs
/// apply to every user but `admin`.
pub struct Broker {
    process: Option<Process>,
    dir: TempDir,
    ports: [u16; 4],
    node_id: u32,
}

impl Broker {
    pub const ADMIN_PASSWORD: &str = "admin-secret";

    /// A cluster of one, which is its own controller.
    pub fn start() -> Self {
        Self::start_node(1, free_port())
    }

    /// A second broker for this one's cluster.
    pub fn start_peer(&self) -> Self {
        Self::start_node(self.node_id + 1, self.ports[3])
    }

    fn start_node(node_id: u32, controller_port: u16) -> Self {
        let dir = TempDir::with_prefix("cotenant-kafka-").expect("create a directory");
        let ports = [free_port(), free_port(), free_port(), controller_port];
        let mut broker = Self { process: None, dir, ports, node_id };
        broker.make_certificate();
        fs::write(broker.file("server.properties"), broker.properties()).expect("write settings");
        let scram = format!("SCRAM-SHA-512=[name=admin,password={}]", Self::ADMIN_PASSWORD);
        let as_controller = ["--standalone", "--add-scram", &scram];
        succeed(
            Self::java()
                .args(["-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format"])
                .args(if node_id == 1 { &as_controller[..] } else { &[] })
                .args(["-t", "Y290ZW5hbnQtYnJva2VyMQ", "-c"])
                .arg(broker.file("server.properties")),
        );
        broker.resume();
        broker
    }

    /// One broker for all the tests of a process.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<(Broker, Child)> = OnceLock::new();
        let start = || {
            let broker = Self::start();
            // A static is never dropped, so a shell cleans up when its input closes with us.
            let janitor = Command::new("sh")
                .args(["-c", r#"read -r _; kill -9 "$0"; sleep 1; rm -rf "$1""#])
                .arg(broker.process.as_ref().expect("just started").id().to_string())
                .arg(broker.dir.path())
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn();
            (broker, janitor.expect("start a shell"))
        };
        &SHARED.get_or_init(start).0
    }

    /// `java`, with Kafka's jars on the class path.
    pub fn java() -> Command {
        let libs = tools_dir().join("kafka/libs");
        assert!(libs.is_dir(), "{} is missing: run scripts/install-kafka", libs.display());
        let mut java = Command::new("java");
        java.env("CLASSPATH", libs.join("*")).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        java
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[0])
    }

    pub fn sasl_address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[1])
    }

    pub fn tls_address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[2])
    }

    /// The self-signed certificate of the TLS listener, which also demands it of clients. Its key is
    /// `key.pem` beside it.
    pub fn certificate(&self) -> PathBuf {
        self.file("certificate.pem")
    }

    /// A line for each transactional id, with its state.
    pub fn transactions(&self) -> String {
        succeed(
            Self::java()
                .args(["-XX:TieredStopAtLevel=1", "org.apache.kafka.tools.TransactionsCommand"])
                .args(["--bootstrap-server", &self.address(), "list"]),
        )
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts the broker on the data and ports that it had, and waits until it serves.
    pub fn resume(&mut self) {
        let log = File::create(self.file("log")).expect("create the log");
        let mut process = Process::spawn(
            Self::java()
                .args(["-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"])
                .arg("-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info")
                .arg("kafka.Kafka")
                .arg(self.file("server.properties"))
                .stdout(log.try_clone().expect("share the log"))
                .stderr(log),
        );
        eventually("the broker starts", || {
            let log = fs::read_to_string(self.file("log")).unwrap_or_default();
            assert!(!process.has_exited(), "the broker exited:\n{log}");
            log.contains("Kafka Server started")
        });
        self.process = Some(process);
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn make_certificate(&self) {
        succeed(
            Command::new("openssl")
                .current_dir(self.dir.path())
                .args("req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=broker".split(' '))
                .args(["-addext", "subjectAltName=IP:127.0.0.1"])
                .args(["-addext", "basicConstraints=CA:FALSE"])
                .args(["-keyout", "key.pem", "-out", "certificate.pem"]),
        );
        let read = |path: &Path| fs::read(path).expect("read a PEM file");
        let store = [read(&self.file("key.pem")), read(&self.certificate())].concat();
        fs::write(self.file("keystore.pem"), store).expect("write the key store");
    }

    fn properties(&self) -> String {
        let [plain, sasl, tls, controller] = self.ports.map(|port| format!("127.0.0.1:{port}"));
        let mut listeners = format!("PLAIN://{plain},SASL://{sasl},TLS://{tls}");
        let mut roles = "broker";
        if self.node_id == 1 {
            listeners += &format!(",CONTROLLER://{controller}");
            roles = "broker,controller";
        }
        include_str!("broker.properties")
            .replace("{roles}", roles)
            .replace("{id}", &self.node_id.to_string())
            .replace("{listeners}", &listeners)
            .replace("{controller}", &controller)
            .replace("{password}", Self::ADMIN_PASSWORD)
            .replace("{dir}", self.dir.path().to_str().expect("a UTF-8 path"))
    }
}

/// Prints the end of its log if a test fails.
impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.file("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().filter(|line| !line.starts_with('\t')).collect();
            eprintln!("--- log of Kafka\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
