//! The memory and descriptors of the gateway that is never killed.

use std::fs;

use cotenant_testkit::Process;

use crate::report::Report;

/// With fewer, the early part would not have seen every fault.
const LEAST_SAMPLES: usize = 100;

pub fn descriptors(process: &Process) -> usize {
    fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count()
}

fn resident_kib(process: &Process) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[derive(Default)]
pub struct Footprint(Vec<[usize; 2]>);

impl Footprint {
    pub fn sample(&mut self, process: &Process, report: &Report) {
        let [kib, descriptors] = [resident_kib(process), descriptors(process)];
        let cpu = process.cpu_time().as_secs();
        report.say(format!("  {kib} KiB resident, {descriptors} descriptors, {cpu} s of CPU"));
        self.0.push([kib, descriptors]);
    }

    /// Compares the medians of the second fifth of the run and of the last.
    pub fn judge(&self, report: &Report) {
        let (count, fifth) = (self.0.len(), self.0.len() / 5);
        if count < LEAST_SAMPLES {
            return report
                .say("the run is too short to judge the growth of memory and descriptors");
        }
        for (column, (what, percent)) in
            [("resident KiB", 10), ("descriptors", 3)].iter().enumerate()
        {
            let [early, late] = [fifth, count - fifth].map(|first| {
                let mut values =
                    Vec::from_iter(self.0[first..][..fifth].iter().map(|it| it[column]));
                values.sort();
                values[fifth / 2]
            });
            report.say(format!("{what}: {early} early, {late} late"));
            if late * 100 > early * (100 + percent) {
                report.violation(format!("{what} grew from {early} to {late}"));
            }
        }
    }
}
