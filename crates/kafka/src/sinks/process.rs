//! Batches as JSON lines to long-running child processes.
//!
//! A process gets one batch at a time, so a handler can be a plain loop, and a tenant that hangs
//! it takes only that process down.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use super::{Call, Handler, HandlerError};
use crate::{Error, Result};

const ANSWER_BYTES: u64 = 64 << 10;
/// A further process is started only when no other has come free for this long.
const WAIT_FOR_IDLE: Duration = Duration::from_millis(25);

pub struct ProcessHandler {
    command: Vec<String>,
    directory: PathBuf,
    idle: Mutex<Vec<Worker>>,
    returned: Notify,
    /// Held by the call that gets the next process, so that a burst does not start them all.
    next_in_line: tokio::sync::Mutex<()>,
    processes: Semaphore,
    /// Retries may have half of the processes.
    retries: Semaphore,
}

struct Worker {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

#[derive(Deserialize)]
struct Answer {
    ok: bool,
    error: Option<String>,
}

impl ProcessHandler {
    /// Starts the program in `directory`, without a shell, and up to `processes` copies as needed.
    pub fn start(command: Vec<String>, directory: &Path, processes: usize) -> Result<Self> {
        let processes = processes.clamp(1, 1024);
        let handler = Self {
            command,
            directory: Path::new(".").join(directory),
            idle: Mutex::default(),
            returned: Notify::new(),
            next_in_line: Default::default(),
            processes: Semaphore::new(processes),
            retries: Semaphore::new(processes.div_ceil(2)),
        };
        let first = handler.spawn().map_err(|error| Error::Settings(error.to_string()))?;
        handler.idle.lock().push(first);
        Ok(handler)
    }

    fn spawn(&self) -> io::Result<Worker> {
        let (program, arguments) = self
            .command
            .split_first()
            .ok_or_else(|| io::Error::other("a handler's command is empty"))?;
        let mut child = Command::new(program)
            .args(arguments)
            .current_dir(&self.directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C is for cotenant, which lets the batches in flight finish first.
            .process_group(0)
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot start {program:?}: {error}")))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, output) = pipes.expect("both were asked for");
        Ok(Worker { child, input, output: BufReader::new(output) })
    }

    async fn worker(&self) -> io::Result<Worker> {
        let _turn = self.next_in_line.lock().await;
        loop {
            let idle = self.idle.lock().pop();
            match idle {
                Some(mut worker) => {
                    if worker.child.try_wait()?.is_none() {
                        return Ok(worker);
                    }
                }
                None if timeout(WAIT_FOR_IDLE, self.returned.notified()).await.is_ok() => {}
                None => return self.spawn(),
            }
        }
    }
}

/// A worker in the middle of a call. If the call ends badly or is dropped, it is killed with all
/// that it started. An idle one only has its input closed, and exits by itself.
struct Busy(Option<Worker>);

impl Drop for Busy {
    fn drop(&mut self) {
        let id = self.0.as_ref().and_then(|worker| worker.child.id());
        if let Some(group) = id.and_then(|id| rustix::process::Pid::from_raw(id as i32)) {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}

impl Worker {
    async fn ask(&mut self, line: &[u8]) -> Result<Answer, HandlerError> {
        const GONE: &str = "the handler exited without answering";
        self.input.write_all(line).await.or(Err(GONE))?;
        let mut answer = Vec::new();
        if (&mut self.output).take(ANSWER_BYTES).read_until(b'\n', &mut answer).await? == 0 {
            return Err(GONE.into());
        }
        // A second line would be taken for the answer to the next batch.
        let answer =
            serde_json::from_slice(&answer).ok().filter(|_| self.output.buffer().is_empty());
        answer.ok_or(r#"the handler must print one line for each batch, such as {"ok":true}, and log to stderr"#.into())
    }
}

impl Handler for ProcessHandler {
    async fn handle(&self, call: Call<'_>) -> Result<(), HandlerError> {
        let _retry = if call.attempt > 1 { Some(self.retries.acquire().await?) } else { None };
        let _process = self.processes.acquire().await?;
        let mut busy = Busy(None);
        let worker = busy.0.insert(self.worker().await?);
        let mut line = call.to_json();
        line.push(b'\n');
        let answer =
            timeout(call.timeout, worker.ask(&line)).await.map_err(|_| call.timed_out())??;
        self.idle.lock().extend(busy.0.take());
        self.returned.notify_one();
        if answer.ok {
            Ok(())
        } else {
            Err(answer.error.unwrap_or_else(|| "refused".into()).into())
        }
    }

    /// Waiting for a process does not count against a call.
    fn keeps_time(&self) -> bool {
        true
    }
}
