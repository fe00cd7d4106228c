//! The patterns in examples/patterns.

use std::process::{Command, Stdio};

use cotenant_testkit::Flavor;

use crate::libraries::{passes_as_two_tenants, program};
use crate::runtimes::{python, source};
use crate::tenants::{Backing, Tenants};

fn with_patterns(script: &str) -> Command {
    let mut python = python(&program(script));
    python.env("PYTHONPATH", source("../../examples/patterns"));
    python
}

#[test]
fn caches_locks_limiters_and_counters() {
    passes_as_two_tenants(&Backing::WHOLE, || with_patterns("python/patterns.py"));
}

#[test]
fn redlock_needs_most_of_its_pools() {
    let mut tenants = Tenants::apart(&[
        ("north", Flavor::Redis70),
        ("south", Flavor::Redis8),
        ("west", Flavor::Valkey9),
    ]);
    let urls = ["north", "south", "west"].map(|tenant| tenants.url(tenant));
    let contest = || {
        let mut contest = with_patterns("python/redlock_contest.py");
        let output = contest.args(&urls).stderr(Stdio::inherit()).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(contest(), "granted refused granted\n");
    tenants.pools[0].process().kill();
    assert_eq!(contest(), "granted refused granted\n");
    tenants.pools[1].process().kill();
    assert_eq!(contest(), "refused refused refused\n");
    assert!(tenants.pools[2].client().run("KEYS *lock:payroll").items().is_empty());
}
