//! What has happened, and what should not have. A violation is noted, and the run goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Mutex;
use std::time::Instant;

/// Further ones are only counted.
const VIOLATIONS_SHOWN: usize = 300;

pub struct Report {
    start: Instant,
    violations: Mutex<BTreeSet<String>>,
    counts: Mutex<BTreeMap<String, usize>>,
    /// The latest fault, to which clients' errors are put down.
    pub fault: Mutex<String>,
}

impl Report {
    pub fn new() -> Self {
        let (violations, counts, fault) = Default::default();
        Self { start: Instant::now(), violations, counts, fault }
    }

    pub fn time(&self, at: Instant) -> String {
        format!("{:.2} s", (at - self.start).as_secs_f64())
    }

    pub fn say(&self, text: impl Display) {
        println!("{:>10}  {text}", self.time(Instant::now()));
    }

    pub fn count(&self, what: impl Display, count: usize) {
        *self.counts.lock().unwrap().entry(what.to_string()).or_default() += count;
    }

    pub fn violation(&self, text: String) {
        let mut violations = self.violations.lock().unwrap();
        if violations.insert(text.clone()) && violations.len() <= VIOLATIONS_SHOWN {
            self.say(format!("VIOLATION: {text}"));
        }
    }

    pub fn conclude(&self) {
        for (what, count) in self.counts.lock().unwrap().iter() {
            println!("{count:>10}  {what}");
        }
        let violations = self.violations.lock().unwrap().clone();
        self.say(format!("{} violations", violations.len()));
        assert!(violations.is_empty(), "among them: {:?}", violations.first());
    }
}
