//! History as columns, for charts.

use serde::{Deserialize, Serialize};

use crate::Rates;
use crate::activity::Activity;
use crate::history::{Frame, History, Range};

/// Each column has a value for each of `at_ms`. `None` is what is not known.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Series {
    pub span_ms: u64,
    pub at_ms: Vec<u64>,
    pub server_time: Vec<Option<f64>>,
    pub requests_per_second: Vec<Option<f64>>,
    pub errors_per_second: Vec<Option<f64>>,
    pub throttled: Vec<Option<f64>>,
    pub p50_us: Vec<Option<f64>>,
    pub p99_us: Vec<Option<f64>>,
    pub memory_bytes: Vec<Option<u64>>,
}

impl Series {
    pub(super) fn of(
        history: &History,
        range: Range,
        pick: impl Fn(&Frame) -> Option<Activity>,
    ) -> Self {
        let frames = history.frames(range);
        let rates = Vec::from_iter(frames.iter().map(|it| Some(pick(it)?.rates(it.seconds))));
        let column = |read: fn(Rates) -> Option<f64>| rates.iter().map(|it| read((*it)?)).collect();
        // Memory is noted only when it changes.
        let memory = frames.iter().scan(None, |last, frame| {
            *last = pick(frame).and_then(|activity| activity.memory_bytes.or(*last));
            Some(*last)
        });
        Self {
            span_ms: range.span_ms(),
            at_ms: frames.iter().map(|frame| frame.start_ms).collect(),
            server_time: column(|it| Some(it.server_time)),
            requests_per_second: column(|it| Some(it.requests_per_second)),
            errors_per_second: column(|it| Some(it.errors_per_second)),
            throttled: column(|it| Some(it.throttled)),
            p50_us: column(|it| it.p50_us),
            p99_us: column(|it| it.p99_us),
            memory_bytes: memory.collect(),
        }
    }
}
