//! BullMQ, Celery and RQ, driven by the programs of the other tests. Each checks its own results.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

use cotenant_testkit::Process;

use crate::runtimes::{node, python, source};
use crate::site::Site;

pub const BULLMQ: &str = "bullmq";
/// Their programs take no errors, so they run only through faults that cause none.
pub const PYTHON: [(&str, &str); 2] = [("celery", "celery_tasks.py"), ("rq", "rq_jobs.py")];

pub struct Framework(Process);

fn url(tenant: &str, port: u16) -> String {
    format!("redis://{tenant}:secret@127.0.0.1:{port}")
}

impl Framework {
    fn start(site: &Site, tenant: &str, command: &mut Command) -> Self {
        site.gateways[0].connect(tenant).ok("FLUSHALL");
        Self(Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped())))
    }

    /// It adds jobs through one gateway and works them through the other, until it is finished.
    pub fn bullmq(site: &Site) -> Self {
        let mut program = node(&source("tests/clients/node/bullmq_moving.js"));
        program.args(site.ports().map(|port| url(BULLMQ, port))).arg("faults");
        Self::start(site, BULLMQ, &mut program).once_it_says("running")
    }

    pub fn python(site: &Site, (tenant, file): (&str, &str)) -> Self {
        let mut program = python(&source("tests/clients/python").join(file));
        program.args([&url(tenant, site.ports()[0]), tenant]);
        let mut framework = Self::start(site, tenant, &mut program).once_it_says("meet");
        // It has no twin to wait for.
        framework.0.child().stdin.as_mut().unwrap().write_all(&[b'\n'; 16]).unwrap();
        framework
    }

    fn once_it_says(mut self, word: &str) -> Self {
        let mut lines = BufReader::new(self.0.child().stdout.as_mut().unwrap()).lines();
        assert_eq!(lines.next().expect("the framework has failed").unwrap(), word);
        self
    }

    pub fn finish(mut self) {
        drop(self.0.child().stdin.take());
        self.0.wait();
        let mut printed = String::new();
        self.0.child().stdout.as_mut().unwrap().read_to_string(&mut printed).unwrap();
        assert_eq!(printed.lines().last(), Some("passed"), "the framework has failed");
    }
}
