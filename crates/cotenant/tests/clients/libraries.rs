//! The programs in this folder's subfolders.
//!
//! Each takes `URL TAG`, uses the same names whatever its tag, and fails if it sees anything but
//! its own tag in them. Its last line is `passed`. Celery and RQ have transactions across slots, which no
//! cluster allows, so they do not run as spread tenants.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::pair::run_in_step;
use crate::runtimes::{installed, node, python, source};
use crate::tenants::{Backing, Tenants};

pub fn passes_as_two_tenants(backings: &[Backing], program: impl Fn() -> Command) {
    for backing in backings {
        println!("on {backing:?}");
        let tenants = Tenants::sharing(*backing);
        for printed in run_in_step(tenants.copies(&program)) {
            assert_eq!(printed.last().map(String::as_str), Some("passed"));
        }
    }
}

pub fn program(path: &str) -> PathBuf {
    source("tests/clients").join(path)
}

/// Runs a compiler that takes the path of its output last, and returns that path.
fn compile(compiler: &mut Command, name: &str) -> PathBuf {
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    assert!(compiler.arg(&output).status().unwrap().success(), "{compiler:?}");
    output
}

fn java(class: &str) -> Command {
    static CLASS_PATH: LazyLock<String> = LazyLock::new(|| {
        let jars = installed("java/libs").join("*");
        let files = program("java").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let sources = files.filter(|path| path.extension().is_some_and(|end| end == "java"));
        let mut javac = Command::new("javac");
        javac.args(sources).args(["-proc:none", "-cp"]).arg(&jars).arg("-d");
        format!("{}:{}", compile(&mut javac, "java-clients").display(), jars.display())
    });
    let mut java = Command::new("java");
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &CLASS_PATH, class]);
    java
}

#[test]
fn bullmq() {
    passes_as_two_tenants(&Backing::WHOLE, || node(&program("node/bullmq.js")));
}

#[test]
fn bullmq_spread_with_the_prefix_that_a_cluster_needs() {
    passes_as_two_tenants(&[Backing::SPREAD], || {
        let mut node = node(&program("node/bullmq.js"));
        node.env("QUEUE_PREFIX", "{bull}");
        node
    });
}

#[test]
fn celery() {
    passes_as_two_tenants(&Backing::WHOLE, || python(&program("python/celery_tasks.py")));
}

#[test]
fn rq() {
    passes_as_two_tenants(&Backing::WHOLE, || python(&program("python/rq_jobs.py")));
}

#[test]
fn jedis() {
    passes_as_two_tenants(&Backing::all(), || java("JedisProgram"));
}

#[test]
fn lettuce() {
    passes_as_two_tenants(&Backing::all(), || java("LettuceProgram"));
}

#[test]
fn redisson() {
    passes_as_two_tenants(&Backing::all(), || java("RedissonProgram"));
}

#[test]
fn go_redis() {
    let mut go = Command::new("go");
    go.current_dir(program("go")).args(["build", "-buildvcs=false", "-o"]);
    let binary = compile(&mut go, "go-redis");
    passes_as_two_tenants(&Backing::all(), || Command::new(&binary));
}
