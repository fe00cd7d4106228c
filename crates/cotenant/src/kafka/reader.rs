//! What the commands that read a topic share: their flags, and a process's life.

use std::net::SocketAddr;
use std::num::NonZeroU16;

use anyhow::{Context, Result, bail};
use clap::Args;
use cotenant_kafka::{NO_TENANT, Pipeline, Reader, Sink, TenantSource, Tenants};
use cotenant_tenancy::ByteSize;
use cotenant_tenancy::config::kafka::{KafkaTenantSection, Undeclared};
use tokio::signal::unix::{SignalKind, signal};

use super::metrics;
use super::setup::{AdminFlag, ClusterFlags, Setup, missing};

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct SourceFlags {
    /// The shared topic
    #[arg(long, value_name = "TOPIC")]
    from: Option<String>,
    /// The consumer group
    #[arg(long)]
    pub group: Option<String>,
    /// Where a record names its tenant: header:NAME, key, key-prefix:SEPARATOR or json:/POINTER
    #[arg(long, value_name = "WHERE")]
    tenant: Option<TenantSource>,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct RunFlags {
    /// Exit once the group has committed all that the topic held at the start
    #[arg(long)]
    until_idle: bool,
    /// Serve Prometheus metrics at /metrics on this address
    #[arg(long, value_name = "IP:PORT")]
    metrics: Option<SocketAddr>,
    /// Memory that tenants' lanes share [default: 32mb]
    #[arg(long, value_name = "SIZE")]
    buffer: Option<ByteSize>,
    /// Let a stopped tenant go on without the records that retention deleted
    #[arg(long, value_name = "TENANT")]
    accept_loss: Vec<String>,
    #[command(flatten)]
    pub source: SourceFlags,
}

/// For the commands that serve every tenant.
#[derive(Args)]
#[command(next_help_heading = "Tenants and side topics")]
pub struct SharedFlags {
    /// What to do with an id that is not declared: quarantine or accept
    /// [default: accept if none is declared]
    #[arg(long, value_name = "CHOICE")]
    undeclared: Option<Undeclared>,
    #[command(flatten)]
    admin: AdminFlag,
    /// For records with no valid tenant [default: cotenant.GROUP.TOPIC.quarantine]
    #[arg(long, value_name = "TOPIC")]
    quarantine_topic: Option<String>,
    /// For backlogs that retention is about to reach [default: cotenant.GROUP.TOPIC.spill]
    #[arg(long, value_name = "TOPIC")]
    spill_topic: Option<String>,
    /// For checkpoints too long for a commit [default: cotenant.GROUP.TOPIC.state]
    #[arg(long, value_name = "TOPIC")]
    state_topic: Option<String>,
    /// Replicas of the topics that this command creates [default: the broker's]
    #[arg(long, value_name = "COUNT")]
    replication: Option<NonZeroU16>,
    #[command(flatten)]
    pub run: RunFlags,
}

/// For the commands that write to topics.
#[derive(Args)]
pub struct WriteFlags {
    /// Create a destination that is missing, instead of waiting for it
    #[arg(long)]
    pub create_topics: bool,
    /// Partitions of each created destination [default: the broker's]
    #[arg(long, value_name = "COUNT")]
    pub partitions: Option<NonZeroU16>,
    /// Write in transactions, so that read_committed consumers see no repeats
    #[arg(long)]
    pub exactly_once: bool,
}

impl SourceFlags {
    pub fn topic(&self, setup: &Setup) -> Result<String> {
        self.from.clone().or(setup.kafka.from.clone()).ok_or_else(|| missing("from", "kafka"))
    }

    /// `own` is the group in the command's section of the file.
    pub fn group(&self, setup: &Setup, own: &Option<String>) -> Result<String> {
        let group = [&self.group, own, &setup.kafka.group].into_iter().flatten().next();
        group.cloned().ok_or_else(|| missing("group", "kafka"))
    }

    pub fn tenant(&self, setup: &Setup) -> Result<Option<TenantSource>> {
        setup.flag_or(&self.tenant, &setup.kafka.tenant)
    }
}

impl RunFlags {
    pub fn reader(&self, setup: &Setup, group: &str) -> Result<Reader> {
        let (source, file) = (&self.source, &setup.kafka);
        let tenant = source.tenant(setup)?.ok_or_else(|| missing("tenant", "kafka"))?;
        let mut reader = Reader::new(&source.topic(setup)?, group, tenant);
        reader.until_idle = self.until_idle || file.until_idle;
        reader.buffer_bytes =
            self.buffer.or(file.buffer).map_or(reader.buffer_bytes, ByteSize::as_usize);
        for name in self.accept_loss.iter().chain(&file.accept_loss) {
            let tenant = (name != NO_TENANT).then(|| name.parse()).transpose();
            reader.accept_loss.push(tenant.context("--accept-loss")?);
        }
        Ok(reader)
    }

    /// Runs until idle, SIGINT or SIGTERM. SIGHUP loads the file again and asks for new `tenants`.
    pub async fn serve<S: Sink>(
        &self,
        setup: &Setup,
        reader: Reader,
        sink: S,
        tenants: impl AsyncFn(&Setup) -> Result<Tenants<S::Settings>>,
    ) -> Result<()> {
        let first = tenants(setup).await?;
        sink.check(&reader, &first)?;
        let labels = [("group", reader.group.clone()), ("topic", reader.topic.clone())];
        let pipeline =
            Pipeline::new(&setup.connect(&self.source.cluster).await?, reader, sink, first)?;
        if let Some(address) = self.metrics.or(setup.kafka.metrics) {
            let pipeline = pipeline.clone();
            metrics::serve(address, labels, move || pipeline.status()).await?;
        }

        let (mut hangup, mut interrupt, mut terminate) = (
            signal(SignalKind::hangup())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        let reloads = async {
            while hangup.recv().await.is_some() {
                let reload = async {
                    let tenants = tenants(&Setup::load(&self.source.cluster)?).await?;
                    anyhow::Ok(pipeline.reload(tenants)?)
                };
                match reload.await {
                    Ok(()) => tracing::info!("reloaded the tenants' settings"),
                    Err(error) => tracing::error!("keeping the old settings: {error:#}"),
                }
            }
        };
        let stops = async {
            for _ in 0..2 {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
                pipeline.stop();
            }
        };
        tokio::select! {
            result = pipeline.run() => result?,
            () = stops => bail!("stopped without a last commit, so some records will be read again"),
            () = reloads => {}
        }
        let status = pipeline.status();
        let done: u64 = status.tenants.iter().map(|tenant| tenant.delivered).sum();
        tracing::info!("{done} records done, {} of them quarantined", status.quarantined);
        Ok(())
    }
}

impl SharedFlags {
    pub fn cluster(&self) -> &ClusterFlags {
        &self.run.source.cluster
    }

    pub fn reader(&self, setup: &Setup, own_group: &Option<String>) -> Result<Reader> {
        let mut reader = self.run.reader(setup, &self.run.source.group(setup, own_group)?)?;
        let (file, side) = (&setup.kafka, &mut reader.side_topics);
        // A group trims its spill topic, and overwrites the checkpoints in its state topic.
        let groups = [&file.group, &file.route.group, &file.dispatch.group, &file.batch.group];
        let other = groups.into_iter().flatten().find(|group| **group != reader.group);
        for (kind, flag, setting) in [
            ("spill", &self.spill_topic, &file.spill_topic),
            ("state", &self.state_topic, &file.state_topic),
        ] {
            if let (Some(other), None, Some(topic)) = (other, flag, setting) {
                bail!(
                    "the groups {:?} and {other:?} would lose records by sharing {topic}: leave \
                     {kind}_topic out of the file, and use --{kind}-topic or the default",
                    reader.group
                );
            }
        }
        for (name, flag, setting) in [
            (&mut side.quarantine, &self.quarantine_topic, &file.quarantine_topic),
            (&mut side.spill, &self.spill_topic, &file.spill_topic),
            (&mut side.state, &self.state_topic, &file.state_topic),
            (&mut side.dead_letter, &None, &file.dead_letter_topic),
        ] {
            flag.iter().chain(setting).take(1).for_each(|chosen| name.clone_from(chosen));
        }
        side.replication = replicas(self.replication.or(file.replication))?;
        Ok(reader)
    }

    /// Each valid tenant's settings, as `of` makes them. `flags` come before the file's defaults.
    pub async fn tenants<T>(
        &self,
        setup: &Setup,
        flags: KafkaTenantSection,
        of: impl FnMut(&KafkaTenantSection) -> Result<T>,
    ) -> Result<Tenants<T>> {
        let defaults = flags.or(&setup.kafka.defaults);
        let roster = setup.roster(&self.admin, &defaults).await?;
        roster.settings(self.undeclared.or(setup.kafka.undeclared), &defaults, of)
    }
}

pub fn replicas(count: Option<NonZeroU16>) -> Result<Option<i16>> {
    count.map(|count| i16::try_from(count.get()).context("that is too many replicas")).transpose()
}

pub fn partitions(count: Option<NonZeroU16>) -> Option<i32> {
    count.map(|count| count.get().into())
}
