//! How much server time a tenant's requests take: the table's figure, plus what has been learnt.
//!
//! Times are in nanoseconds. Workers update an estimate without a lock, and may lose a sample.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cotenant_commands::{Action, Command, CostClass, Script};
use cotenant_resp::Request;

/// A request that may take this long goes by itself, and is timed.
pub const DEAR: u64 = 100_000;
/// The estimate for a class that the tenant has not used yet.
const UNTRIED: u32 = 1_000_001;
const PER_ARGUMENT: u64 = 50;
const FIRST_STEADY: u32 = 200;

/// What the server spends on reading or writing this many bytes. Timing does not see it.
#[inline(always)]
pub fn transfer(bytes: usize) -> u64 {
    bytes as u64 / 3
}

/// Requests that are sent together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub requests: u32,
    table: u64,
    /// The requests whose cost depends on the data: how many, their estimates, and a bit per class.
    varied: u32,
    learnt: u64,
    classes: u64,
}

impl Work {
    pub fn plain(requests: u32, table_cost: u64) -> Self {
        Self { requests, table: table_cost * u64::from(requests), ..Self::default() }
    }
    #[inline(always)]
    pub fn table_cost(command: &Command, arguments: usize) -> u64 {
        u64::from(command.cost.base_ns) + arguments as u64 * PER_ARGUMENT
    }

    #[inline(always)]
    pub fn add_steady(&mut self, table_cost: u64) {
        self.requests += 1;
        self.table += table_cost;
    }

    /// Says of the request just added that its cost depends on the data.
    #[inline(always)]
    pub fn add_learnt(&mut self, class: CostClass, learnt: u64) {
        self.varied += 1;
        self.learnt += learnt;
        self.classes |= 1 << class.index();
    }

    #[inline(always)]
    pub fn is_steady(&self) -> bool {
        self.varied == 0
    }

    pub fn classes(&self) -> Classes {
        Classes(self.classes)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Classes(u64);

impl Classes {
    pub fn has(self, class: CostClass) -> bool {
        self.0 >> class.index() & 1 == 1
    }

    pub fn has_whole_read(self) -> bool {
        CostClass::WHOLE_READS.into_iter().any(|class| self.has(class))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// By class. Every request costs the steady estimate, and a varied one its class's as well.
pub struct Estimates([AtomicU32; CostClass::COUNT]);

impl Default for Estimates {
    fn default() -> Self {
        let is_steady = |index| index == CostClass::STEADY.index();
        Self(std::array::from_fn(|at| if is_steady(at) { FIRST_STEADY } else { UNTRIED }.into()))
    }
}

impl Estimates {
    #[inline(always)]
    pub fn of(&self, class: CostClass) -> u64 {
        self.0[class.index()].load(Relaxed).into()
    }

    pub fn add(&self, work: &mut Work, command: &Command, request: Request) {
        work.add_steady(Work::table_cost(command, request.len()));
        let class = match command.action {
            Action::Script(Script::Run) => CostClass::of_script(request.arg(1)),
            _ => command.cost.class,
        };
        if class != CostClass::STEADY {
            work.add_learnt(class, self.of(class));
        }
    }

    #[inline(always)]
    pub fn total(&self, work: &Work) -> u64 {
        work.table + work.learnt + u64::from(work.requests) * self.of(CostClass::STEADY)
    }

    /// Learns from the time that the server took, and returns what to charge for the work.
    pub fn learn(&self, work: &Work, measured: u64) -> u64 {
        let (steady, beyond_table) =
            (self.of(CostClass::STEADY), measured.saturating_sub(work.table));
        if work.is_steady() {
            // More than this means that the server was interrupted, which is not the tenant's doing.
            let most = 2 * steady + 100;
            let sample = (beyond_table / u64::from(work.requests.max(1))).min(most);
            self.set(CostClass::STEADY.index(), (steady * 31 + sample + 16) / 32);
            // A run that is dear only for its length is no likelier to be slow than a short one.
            let is_dear = self.total(work) / u64::from(work.requests.max(1)) >= DEAR;
            return if is_dear { measured } else { self.total(work) };
        }
        // Every class in the run gets the blame. The innocent are cleared once they go singly.
        let sample =
            beyond_table.saturating_sub(steady * u64::from(work.requests)) / u64::from(work.varied);
        for index in (0..CostClass::COUNT).filter(|index| work.classes >> index & 1 == 1) {
            match self.0[index].load(Relaxed) {
                UNTRIED => self.set(index, sample),
                before => self.set(index, (u64::from(before) * 3 + sample) / 4),
            }
        }
        measured
    }

    fn set(&self, index: usize, estimate: u64) {
        self.0[index].store(estimate.try_into().unwrap_or(u32::MAX), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use cotenant_commands::Table;
    use cotenant_resp::RequestBuf;

    use super::*;

    fn work(estimates: &Estimates, table: &Table, lines: &[&str]) -> Work {
        let mut work = Work::default();
        for line in lines {
            let request = RequestBuf::new(&Vec::from_iter(line.split(' ')));
            estimates.add(&mut work, table.resolve(request.request()).unwrap(), request.request());
        }
        work
    }

    #[test]
    fn a_slow_command_hidden_in_a_run_is_found_and_the_others_are_cleared() {
        let (estimates, table) = (Estimates::default(), Table::known());
        let run = |lines: &[&str], time| estimates.learn(&work(&estimates, &table, lines), time);
        let is_dear = |line| estimates.total(&work(&estimates, &table, &[line])) >= DEAR;
        assert!(is_dear("sunion a b") && !is_dear("get a"), "until it has been tried");
        run(&["sunion a b"], 2000);
        run(&["lrange a 0 1"], 2000);
        assert!(!is_dear("sunion a b"));

        assert_eq!(run(&["get a", "sunion a b", "lrange a 0 1"], 50_000_000), 50_000_000);
        assert!(is_dear("sunion a b") && is_dear("lrange a 0 1") && !is_dear("get a"));
        (0..20).for_each(|_| _ = run(&["lrange a 0 1"], 2000));
        assert!(is_dear("sunion a b") && !is_dear("lrange a 0 1"));
    }

    #[test]
    fn steady_commands_converge_on_their_time_and_shrug_off_a_stall() {
        let (estimates, table) = (Estimates::default(), Table::known());
        let gets = work(&estimates, &table, &["get a"; 10]);
        (0..200).for_each(|_| _ = estimates.learn(&gets, 30_000));
        assert!(estimates.total(&gets).abs_diff(30_000) < 1000);
        assert!(estimates.learn(&gets, 1_000_000_000) < 35_000);
    }

    #[test]
    fn a_server_that_is_often_interrupted_does_not_make_long_runs_dearer() {
        let (estimates, table) = (Estimates::default(), Table::known());
        let gets = work(&estimates, &table, &["get a"; 1000]);
        let taken = estimates.total(&gets);
        let time = |run| if run % 8 == 0 { 50 * taken } else { taken };
        let charged: u64 = (0..800).map(|run| estimates.learn(&gets, time(run))).sum();
        assert!((taken..taken * 13 / 10).contains(&(charged / 800)), "{charged} for {taken} each");
    }

    #[test]
    fn scripts_are_told_apart() {
        let (estimates, table) = (Estimates::default(), Table::known());
        for (script, time) in [("eval slow 0", 9_000_000), ("eval quick 0", 9000)] {
            estimates.learn(&work(&estimates, &table, &[script]), time);
        }
        assert_eq!(estimates.total(&work(&estimates, &table, &["eval slow 0"])), 9_000_000);
        assert_eq!(estimates.total(&work(&estimates, &table, &["eval quick 0"])), 9000);
    }
}
