//! Runs two copies of a program in step.
//!
//! A copy that prints the line `meet` waits for a line on its input, which comes once the other
//! copy has printed it too. So each can look at its data knowing that the other has written its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use cotenant_testkit::Process;

/// Ends a test that hangs. No healthy run comes near it.
const PATIENCE: Duration = Duration::from_secs(180);

/// Panics unless both copies succeed. Returns what each printed.
pub fn run_in_step(commands: [Command; 2]) -> [Vec<String>; 2] {
    let mut copies = commands.map(Running::start);
    loop {
        match copies.each_mut().map(Running::reaches_meeting) {
            [true, true] => copies.iter_mut().for_each(Running::release),
            [false, false] => return copies.map(|copy| copy.printed),
            _ => panic!("one copy ended while the other waits for it"),
        }
    }
}

struct Running {
    process: Process,
    lines: Receiver<String>,
    printed: Vec<String>,
}

impl Running {
    fn start(mut command: Command) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let output = BufReader::new(process.child().stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { process, lines, printed: Vec::new() }
    }

    /// False if the program ends, with success, instead.
    fn reaches_meeting(&mut self) -> bool {
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) if line == "meet" => return true,
                Ok(line) => self.printed.push(line),
                Err(RecvTimeoutError::Timeout) => panic!("it hangs after {:#?}", self.printed),
                Err(RecvTimeoutError::Disconnected) => {
                    assert!(self.process.wait().success(), "it failed after {:#?}", self.printed);
                    return false;
                }
            }
        }
    }

    fn release(&mut self) {
        self.process.child().stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
}
