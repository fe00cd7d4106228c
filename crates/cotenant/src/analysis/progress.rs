//! How far a long scan has got, on stderr: a bar in a terminal, and now and then a line in a log.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use cotenant_insight::sources::{Observer, Unit};
use cotenant_insight::text::{count, size};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::inert;

const LOG_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Progress(Option<Node>);

struct Node {
    bar: ProgressBar,
    unit: Unit,
    logged: Instant,
}

impl Observer for Progress {
    fn begin(&mut self, node: &str, unit: Unit, total: Option<u64>) {
        let template = match (unit, total) {
            (Unit::Keys, _) => "{prefix} {wide_bar} {human_pos} of {human_len} keys, {eta} left",
            (Unit::Bytes, Some(_)) => "{prefix} {wide_bar} {bytes} of {total_bytes}, {eta} left",
            (Unit::Bytes, None) => "{prefix} {bytes}, {bytes_per_sec}",
        };
        let bar = (total.map_or_else(ProgressBar::no_length, ProgressBar::new))
            .with_style(ProgressStyle::with_template(template).expect("a valid template"))
            .with_prefix(inert(node).into_owned())
            .with_finish(ProgressFinish::AndClear);
        self.0 = Some(Node { bar, unit, logged: Instant::now() });
    }

    fn progress(&mut self, done: u64) {
        let Some(Node { bar, unit, logged }) = &mut self.0 else { return };
        bar.set_position(done);
        if logged.elapsed() >= LOG_EVERY && !io::stderr().is_terminal() {
            *logged = Instant::now();
            let (amount, noun): (fn(u64) -> String, _) =
                if *unit == Unit::Keys { (count, " keys") } else { (size, "") };
            let total =
                bar.length().map(|total| format!(" of {}", amount(total))).unwrap_or_default();
            eprintln!("{}: read {}{total}{noun}", bar.prefix(), amount(done));
        }
    }
}
