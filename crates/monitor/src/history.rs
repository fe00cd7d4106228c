//! The activity of all gateways over the last day, in memory that tenants cannot grow.
//!
//! The newest frames have every active tenant. Older ones keep those that mattered most.

use std::collections::{HashMap, VecDeque};
use std::str::FromStr;
use std::time::Duration;

use cotenant_tenancy::TenantId;

use crate::activity::Activity;

pub const STEP: Duration = Duration::from_secs(2);
/// The frames that make up the present.
const RECENT_FRAMES: usize = 10;
const KEPT_TENANTS: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Range {
    #[default]
    Minutes,
    Hour,
    Day,
}

impl Range {
    const ALL: [Self; 3] = [Self::Minutes, Self::Hour, Self::Day];

    pub fn step_ms(self) -> u64 {
        [STEP.as_millis() as u64, 30_000, 900_000][self as usize]
    }

    pub fn span_ms(self) -> u64 {
        [300_000, 3_600_000, 86_400_000][self as usize]
    }
}

impl FromStr for Range {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let at = ["5m", "1h", "24h"].iter().position(|name| name.eq_ignore_ascii_case(text));
        at.map(|at| Self::ALL[at]).ok_or("`range` is 5m, 1h or 24h")
    }
}

#[derive(Clone, Default)]
pub struct Frame {
    pub start_ms: u64,
    pub seconds: f64,
    pub total: Activity,
    pub tenants: HashMap<TenantId, Activity>,
    is_trimmed: bool,
}

impl Frame {
    /// `None` if it is no longer known.
    pub fn of(&self, tenant: &str) -> Option<Activity> {
        self.tenants.get(tenant).copied().or((!self.is_trimmed).then(Activity::default))
    }

    pub fn add<'a>(
        &mut self,
        total: &Activity,
        tenants: impl IntoIterator<Item = (&'a TenantId, &'a Activity)>,
    ) {
        self.total.add(total);
        for (id, activity) in tenants {
            self.tenants.entry(id.clone()).or_default().add(activity);
        }
    }

    fn extend(&mut self, later: &Self) {
        self.seconds += later.seconds;
        self.add(&later.total, &later.tenants);
    }

    fn trim(&mut self) {
        if self.tenants.len() <= KEPT_TENANTS {
            return;
        }
        let mut all = Vec::from_iter(std::mem::take(&mut self.tenants));
        let importance = |it: &(_, Activity)| it.1.importance(&self.total);
        all.select_nth_unstable_by(KEPT_TENANTS, |a, b| importance(b).total_cmp(&importance(a)));
        all.truncate(KEPT_TENANTS);
        (self.tenants, self.is_trimmed) = (all.into_iter().collect(), true);
    }
}

#[derive(Default)]
pub struct History {
    /// What has arrived since the last `close`.
    pub incoming: Frame,
    /// By range, oldest first.
    frames: [VecDeque<Frame>; 3],
    /// The sum of the recent frames, once somebody has asked.
    recent: Option<Frame>,
}

impl History {
    /// Files what has arrived, as the activity of `seconds` that began about `start_ms`.
    pub fn close(&mut self, start_ms: u64, seconds: f64) {
        let closed = Frame { seconds, ..std::mem::take(&mut self.incoming) };
        self.recent = None;
        for (range, frames) in Range::ALL.into_iter().zip(&mut self.frames) {
            let start_ms = start_ms - start_ms % range.step_ms();
            // The clock has been set back by more than a hiccup.
            frames.retain(|frame| frame.start_ms <= start_ms + range.step_ms());
            if frames.back().is_none_or(|last| last.start_ms < start_ms) {
                frames.retain(|frame| frame.start_ms + range.span_ms() > start_ms);
                frames.push_back(Frame { start_ms, ..Frame::default() });
                let whole = if range == Range::Minutes { RECENT_FRAMES } else { 1 };
                frames.iter_mut().rev().skip(whole).take(1).for_each(Frame::trim);
            }
            frames.back_mut().expect("there is one by now").extend(&closed);
        }
    }

    /// For a tenant that is gone, whose id may be given to another.
    pub fn forget(&mut self, tenant: &TenantId) {
        let frames = self.frames.iter_mut().flatten().chain([&mut self.incoming]);
        frames.chain(&mut self.recent).for_each(|frame| _ = frame.tenants.remove(tenant));
    }

    pub fn frames(&self, range: Range) -> &VecDeque<Frame> {
        &self.frames[range as usize]
    }

    pub fn recent(&mut self) -> &Frame {
        let frames = &self.frames[Range::Minutes as usize];
        self.recent.get_or_insert_with(|| {
            let mut sum = Frame::default();
            frames
                .range(frames.len().saturating_sub(RECENT_FRAMES)..)
                .for_each(|it| sum.extend(it));
            sum
        })
    }

    /// A tenant's server time in calm times: the lower quartile of the last hour, or of what there is.
    pub fn usual_server_time(&self, tenant: &str) -> Option<f64> {
        let range = if self.frames(Range::Hour).len() > 10 { Range::Hour } else { Range::Minutes };
        let load = |frame: &Frame| Some(frame.of(tenant)?.rates(frame.seconds).server_time);
        let mut loads = Vec::from_iter(self.frames(range).iter().filter_map(load));
        loads.sort_by(f64::total_cmp);
        loads.get(loads.len() / 4).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(history: &mut History, number: u64, tenants: u64) {
        for n in 0..tenants {
            let activity = Activity { requests: n + 1, ..Activity::default() };
            history.incoming.add(&activity, [(&format!("t{n}").parse().unwrap(), &activity)]);
        }
        history.close(number * 2000, 2.0);
    }

    #[test]
    fn old_frames_keep_the_largest_tenants_and_exact_totals() {
        let mut history = History::default();
        (0..40).for_each(|number| step(&mut history, number, 300));
        assert_eq!(history.recent().of("t0").unwrap().requests, RECENT_FRAMES as u64);
        for range in [Range::Minutes, Range::Hour] {
            let oldest = &history.frames(range)[0];
            assert_eq!(oldest.tenants.len(), KEPT_TENANTS);
            assert_eq!(oldest.of("t0"), None);
            assert_eq!(oldest.of("t299").unwrap().rates(oldest.seconds).requests_per_second, 150.0);
            assert_eq!(oldest.total.rates(oldest.seconds).requests_per_second, 22_575.0);
        }
    }

    #[test]
    fn frames_are_bounded_whatever_the_clock_does() {
        let mut history = History::default();
        (0..50_000).for_each(|number| step(&mut history, number, 1));
        assert_eq!(Range::ALL.map(|range| history.frames(range).len()), [150, 120, 96]);
        assert_eq!(history.frames(Range::Day)[0].of("idle"), Some(Activity::default()));
        step(&mut history, 5, 1);
        assert_eq!(Range::ALL.map(|range| history.frames(range).len()), [1, 1, 1]);
    }
}
