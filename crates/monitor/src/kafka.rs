//! Tenants' backlogs in Kafka. The leader measures them, and tells the others.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::history::STEP;
use crate::{Monitor, encode, now_ms, on_own_thread};

const TOPIC: &str = "monitor-kafka";
const LEAST_PAUSE: Duration = Duration::from_secs(15);
/// Measuring reads the backlog, so the pause is this many times what it took.
const PAUSE_FACTOR: u32 = 10;
const LISTED: usize = 500;

/// Measures the backlogs. It may block, but must give up in the end.
pub type KafkaSource = Arc<dyn Fn() -> Result<Vec<TenantLag>, String> + Send + Sync>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TenantLag {
    pub topic: String,
    pub group: String,
    /// `None` for the records that have no valid tenant id.
    pub tenant: Option<TenantId>,
    pub backlog: u64,
    pub state: String,
    pub parked: bool,
    pub age_seconds: Option<f64>,
    pub retention_left_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KafkaLag {
    pub is_configured: bool,
    /// `None` before the first measurement.
    pub measured_ms: Option<u64>,
    /// Why the latest attempt failed. The figures are then older.
    pub problem: Option<String>,
    /// The parked first, and then the largest.
    pub tenants: Vec<TenantLag>,
    pub omitted: usize,
}

impl KafkaLag {
    fn take(&mut self, outcome: Result<Vec<TenantLag>, String>) {
        match outcome {
            Ok(mut tenants) => {
                tenants.sort_by_key(|lag| std::cmp::Reverse((lag.parked, lag.backlog)));
                self.omitted = tenants.len().saturating_sub(LISTED);
                tenants.truncate(LISTED);
                (self.tenants, self.measured_ms, self.problem) = (tenants, Some(now_ms()), None);
            }
            Err(problem) => self.problem = Some(problem),
        }
    }
}

impl Monitor {
    pub fn kafka_lag(&self) -> KafkaLag {
        self.kafka.lock().clone()
    }

    pub(crate) async fn keep_measuring_kafka(self: Arc<Self>, source: KafkaSource) {
        self.kafka.lock().is_configured = true;
        let (mut news, mut due) = (self.gateway.fleet().subscribe(TOPIC), Instant::now());
        loop {
            tokio::select! {
                Some(message) = news.recv() => {
                    if let Ok(lag) = serde_json::from_slice(&message.body) {
                        *self.kafka.lock() = lag;
                    }
                }
                () = sleep(STEP) => {}
            }
            if Instant::now() >= due && self.leads() {
                let (start, source) = (Instant::now(), source.clone());
                let outcome = on_own_thread("kafka-lag", move || source()).await;
                self.kafka.lock().take(outcome);
                self.gateway.fleet().broadcast(TOPIC, &encode(&self.kafka_lag()));
                due = Instant::now() + LEAST_PAUSE.max(start.elapsed() * PAUSE_FACTOR);
            }
        }
    }
}
