//! Child processes that end with their test, and the ports they listen on.

use std::fs::{self, File};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// The locks on this process's ports.
static HELD_PORTS: Mutex<Vec<File>> = Mutex::new(Vec::new());

/// Where the `scripts/install-*` scripts put what they install.
pub fn tools_dir() -> PathBuf {
    if let Some(dir) = env::var_os("COTENANT_TOOLS") {
        return dir.into();
    }
    let home_cache = || env::home_dir().expect("a home directory").join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home_cache, PathBuf::from).join("cotenant")
}

/// A loopback port that no other test process is given while this one lives.
///
/// The ports lie below the kernel's ephemeral range, so an outgoing connection cannot take one
/// between this call and the bind. The port 10,000 above, a cluster's bus, is free too.
pub fn free_port() -> u16 {
    const FIRST: u32 = 11_000;
    const COUNT: u32 = 9_000;
    let dir = env::temp_dir().join("cotenant-test-ports");
    fs::create_dir_all(&dir).expect("create the port lock directory");
    let mut held = HELD_PORTS.lock().unwrap();
    let start = std::process::id() * 97 + held.len() as u32;
    for step in 0..COUNT {
        let port = (FIRST + (start + step) % COUNT) as u16;
        let lock = File::create(dir.join(port.to_string())).expect("create a port lock");
        if lock.try_lock().is_ok() && is_unused(port) && is_unused(port + 10_000) {
            held.push(lock);
            return port;
        }
    }
    panic!("no free port");
}

/// A child that another thread starts meanwhile has a copy of the listener for a moment, and would
/// be taken for the server. A shutdown, unlike a close, ends the listening for every copy.
fn is_unused(port: u16) -> bool {
    let stop = |listener| TcpStream::from(listener).shutdown(Shutdown::Both);
    TcpListener::bind(("127.0.0.1", port)).map(OwnedFd::from).and_then(stop).is_ok()
}

/// Polls `condition` until it holds. Panics, naming `what`, after a minute.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A child process that is killed when dropped.
pub struct Process(Child);

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        match command.spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("cannot start {:?}: {error}", command.get_program()),
        }
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.0
    }

    /// Waits until the port accepts connections. False if the process exited first.
    pub fn wait_for_port(&mut self, port: u16) -> bool {
        eventually(&format!("port {port} is open"), || {
            self.has_exited() || TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        !self.has_exited()
    }

    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().expect("poll a child").is_some()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || self.has_exited());
        self.0.wait().expect("wait for a child")
    }

    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    pub fn hang_up(&self) {
        self.signal(Signal::HUP);
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Returns once every thread has stopped. The others run on until one has taken the signal.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.0)), until).expect("wait for a child to stop");
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// The most resident memory that the process has had.
    pub fn peak_memory_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).expect("status");
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("VmHWM");
        line.trim().trim_end_matches(" kB").parse::<u64>().expect("a size") * 1024
    }

    /// User and system time of all live threads.
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).expect("list threads");
        let nanos = threads.filter_map(|thread| {
            let stat = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
            stat.split(' ').next()?.parse::<u64>().ok()
        });
        Duration::from_nanos(nanos.sum())
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).expect("signal a child");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
