//! The backlogs of the file's consumer groups, for a gateway's dashboard and alerts.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cotenant_monitor::{KafkaSource, TenantLag};
use cotenant_tenancy::config::Config;
use cotenant_tenancy::config::kafka::KafkaSection;

use super::setup::{ClusterFlags, Setup};

const PATIENCE: Duration = Duration::from_secs(60);

/// `None` unless the file names a topic and a group. The file is read again for each measurement.
pub fn source(config: &Config, path: &Path) -> Option<KafkaSource> {
    config.kafka.as_ref().filter(|kafka| kafka.from.is_some() && !groups(kafka).is_empty())?;
    let flags = ClusterFlags::of_file(path);
    Some(Arc::new(move || measure_in_time(&flags).map_err(|error| format!("{error:#}"))))
}

fn groups(kafka: &KafkaSection) -> BTreeSet<&String> {
    let own = [&kafka.route.group, &kafka.dispatch.group, &kafka.batch.group];
    let named = BTreeSet::from_iter(own.into_iter().flatten());
    // The general one may be in nobody's use, and then its backlog is the whole topic.
    if named.is_empty() { kafka.group.iter().collect() } else { named }
}

fn measure_in_time(flags: &ClusterFlags) -> Result<Vec<TenantLag>> {
    let runtime = crate::gateway::runtime()?;
    let lags = runtime.block_on(async { tokio::time::timeout(PATIENCE, measure(flags)).await });
    // A name may still be being looked up.
    runtime.shutdown_background();
    lags.context("measuring took over a minute; `cotenant kafka lag` has no such limit")?
}

async fn measure(flags: &ClusterFlags) -> Result<Vec<TenantLag>> {
    let setup = Setup::load(flags)?;
    let topic = setup.kafka.from.as_ref().context("[kafka] no longer has `from`")?;
    let (cluster, mut all) = (setup.connect(flags).await?, Vec::new());
    for group in groups(&setup.kafka) {
        let source = setup.flag_or(&None, &setup.kafka.tenant)?;
        let lags = cotenant_kafka::lag::measure(&cluster, topic, group, source).await?;
        all.extend(lags.into_iter().map(|lag| TenantLag {
            topic: topic.clone(),
            group: group.clone(),
            tenant: lag.tenant,
            backlog: lag.backlog,
            state: lag.state.into(),
            parked: lag.parked,
            age_seconds: lag.age_seconds,
            retention_left_seconds: lag.retention_left_seconds,
        }));
    }
    Ok(all)
}
