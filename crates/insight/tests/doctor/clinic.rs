//! Examining a server, and applying what the doctor prints.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use cotenant_insight::doctor::{Facts, NodeFacts, Options, collect, diagnose};
use cotenant_insight::live::WalkOptions;
use cotenant_insight::{Check, Finding, Severity};
pub use cotenant_testkit::sample_data::repeat;
use cotenant_testkit::sample_data::words;
use cotenant_testkit::{Client, Flavor, Server};

pub struct Patient {
    pub url: String,
    pub options: Options,
    /// For the shell that runs the fixes.
    pub env: Vec<(&'static str, String)>,
    flavor: Flavor,
}

impl Patient {
    pub fn new(server: &Server) -> Self {
        let walk = Some(WalkOptions { duty: 1.0, ..Default::default() });
        let options = Options { watch: Duration::from_millis(100), walk, ..Default::default() };
        Self { url: server.url(), options, env: Vec::new(), flavor: server.flavor() }
    }

    pub fn with_env(mut self, name: &'static str, value: impl ToString) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    pub fn log_in(&mut self, user: &str, password: &str) {
        let address = self.url.rsplit(['@', '/']).next().unwrap();
        self.url = format!("redis://{user}:{password}@{address}");
        self.env.push(("REDISCLI_AUTH", password.into()));
    }

    pub fn facts(&self) -> Facts {
        collect(&self.url.parse().unwrap(), &self.options, &mut ()).unwrap()
    }

    pub fn findings(&self) -> Vec<Finding> {
        diagnose(&self.facts(), &self.options).findings
    }

    /// Examines until `wanted` gives something, since servers take a moment to show a change.
    #[track_caller]
    fn until<T>(&self, what: String, wanted: impl Fn(&[Finding]) -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(90);
        loop {
            let findings = self.findings();
            if let Some(found) = wanted(&findings) {
                return found;
            }
            assert!(Instant::now() < deadline, "{what}: {findings:#?}");
        }
    }

    /// Waits for a finding of this kind and severity that mentions `text`.
    #[track_caller]
    pub fn shows(&self, check: Check, severity: Severity, text: &str) -> Finding {
        let is_it = |found: &&Finding| {
            (found.check, found.severity) == (check, severity)
                && format!("{found:?}").contains(text)
        };
        let finding = self.until(format!("no {severity} {check} with `{text}`"), |all| {
            all.iter().find(is_it).cloned()
        });
        assert!(!finding.evidence.is_empty() && !finding.fix.is_empty(), "{finding:#?}");
        finding
    }

    #[track_caller]
    pub fn is_rid_of(&self, check: Check) {
        self.until(format!("{check} stays"), |all| {
            all.iter().all(|found| found.check != check).then_some(())
        });
    }

    #[track_caller]
    pub fn apply(&self, finding: &Finding) {
        assert!(!finding.commands.is_empty(), "{finding:#?}");
        let programs = self.flavor.program("redis-cli").with_file_name("");
        let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
        for command in &finding.commands {
            let mut shell = Command::new("sh");
            shell
                .args(["-c", command])
                .env("PATH", &path)
                .env_remove("REDISCLI_AUTH")
                .envs(self.env.clone());
            let output = shell.output().unwrap();
            let text = String::from_utf8_lossy(&output.stdout);
            let is_refused = ["ERR", "NOPERM", "NOAUTH"].iter().any(|code| text.starts_with(code));
            assert!(
                output.status.success() && !is_refused,
                "{command}: {text}{}",
                output.stderr.escape_ascii()
            );
        }
    }

    /// For a finding whose commands are the whole fix.
    #[track_caller]
    pub fn is_cured_of(&self, check: Check, severity: Severity, text: &str) {
        self.apply(&self.shows(check, severity, text));
        self.is_rid_of(check);
    }

    /// The finding of this kind, if the first node's facts were as `edit` leaves them.
    pub fn supposing(&self, check: Check, edit: impl FnOnce(&mut NodeFacts)) -> Option<Finding> {
        let mut facts = self.facts();
        edit(&mut facts.nodes[0]);
        diagnose(&facts, &self.options).findings.into_iter().find(|found| found.check == check)
    }
}

pub fn start(args: &[&str]) -> (Server, Patient) {
    let server = Server::start_with(Flavor::Redis8, args);
    let patient = Patient::new(&server);
    (server, patient)
}

/// An application that sends batches of `lines` until it is dropped, or for five minutes.
pub struct Traffic(Arc<AtomicBool>, Option<thread::JoinHandle<()>>);

impl Traffic {
    pub fn start(server: &Server, lines: impl IntoIterator<Item = String>) -> Self {
        let (is_stopped, mut client) =
            (Arc::new(AtomicBool::new(false)), Client::connect(server.port()));
        let (stop, commands) =
            (is_stopped.clone(), Vec::from_iter(lines.into_iter().map(|line| words(&line))));
        let deadline = Instant::now() + Duration::from_secs(300);
        let thread = thread::spawn(move || {
            while !is_stopped.load(Ordering::Relaxed) && Instant::now() < deadline {
                client.pipeline(commands.iter().cycle().take(500).cloned());
                thread::sleep(Duration::from_millis(10));
            }
        });
        Self(stop, Some(thread))
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        let _ = self.1.take().unwrap().join();
    }
}
