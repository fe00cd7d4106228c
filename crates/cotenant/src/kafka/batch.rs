//! `cotenant kafka batch`.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use cotenant_kafka::client::NewTopic;
use cotenant_kafka::engine::Closing;
use cotenant_kafka::sinks::{Batcher, Order};
use cotenant_tenancy::config::kafka::BatchOrder;
use cotenant_tenancy::{ByteSize, TimeSpan};

use super::reader::{SharedFlags, WriteFlags, partitions};
use super::setup::{Setup, missing};

#[derive(Args)]
#[group(id = "batch")]
pub struct Flags {
    /// The destination
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,
    /// Close a batch at this many records [default: 100]
    #[arg(long, value_name = "COUNT")]
    max_records: Option<NonZeroU32>,
    /// Close a batch at this size [default: 256kb]
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,
    /// Close a batch when its first record has waited this long [default: 1s]
    #[arg(long, value_name = "DURATION")]
    max_age: Option<TimeSpan>,
    /// spread: even out the partitions; key: keep each key's records in order [default: spread]
    #[arg(long)]
    order: Option<BatchOrder>,
    #[command(flatten)]
    write: WriteFlags,
    #[command(flatten)]
    shared: SharedFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    let setup = Setup::load(flags.shared.cluster())?;
    let file = &setup.kafka.batch;
    let mut reader = flags.shared.reader(&setup, &file.group)?;
    reader.exactly_once = flags.write.exactly_once || file.exactly_once;
    let to = NewTopic {
        name: flags.to.or(file.to.clone()).ok_or_else(|| missing("to", "kafka.batch"))?,
        partitions: partitions(flags.write.partitions.or(file.partitions)),
        replication: reader.side_topics.replication,
        ..NewTopic::default()
    };
    let closing = Closing {
        records: flags.max_records.or(file.max_records).map_or(100, |count| count.get() as usize),
        bytes: (flags.max_bytes.or(file.max_bytes))
            .map_or((reader.buffer_bytes / 4).min(256 << 10), ByteSize::as_usize),
        age: flags.max_age.or(file.max_age).map_or(Duration::from_secs(1), |age| age.0),
    };
    let order = match flags.order.or(file.order) {
        Some(BatchOrder::Key) => Order::Key,
        Some(BatchOrder::Spread) | None => Order::Spread,
    };
    let sink = Batcher::new(to, flags.write.create_topics || file.create_topics, closing, order);
    let tenants = async |setup: &Setup| {
        flags
            .shared
            .tenants(setup, Default::default(), |tenant| Ok(tenant.paused == Some(true)))
            .await
    };
    flags.shared.run.serve(&setup, reader, sink, tenants).await
}
