//! `cotenant kafka route`.

use anyhow::Result;
use clap::Args;
use cotenant_kafka::Template;
use cotenant_kafka::sinks::{CreateTopics, Destination, Route};

use super::reader::{SharedFlags, WriteFlags, partitions};
use super::setup::{Setup, missing};

#[derive(Args)]
#[group(id = "route")]
pub struct Flags {
    /// The destination, such as 'orders.{tenant}'
    #[arg(long, value_name = "TEMPLATE")]
    to: Option<Template>,
    /// Create no topic for an undeclared tenant once this many match --to [default: 1000]
    #[arg(long, value_name = "COUNT")]
    max_topics: Option<usize>,
    #[command(flatten)]
    write: WriteFlags,
    #[command(flatten)]
    shared: SharedFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    let setup = Setup::load(flags.shared.cluster())?;
    let file = &setup.kafka.route;
    let mut reader = flags.shared.reader(&setup, &file.group)?;
    reader.exactly_once = flags.write.exactly_once || file.exactly_once;
    let to = setup.flag_or(&flags.to, &file.to)?.ok_or_else(|| missing("to", "kafka.route"))?;
    let create = (flags.write.create_topics || file.create_topics).then(|| CreateTopics {
        max: flags.max_topics.or(file.max_topics).unwrap_or(CreateTopics::default().max),
        partitions: partitions(flags.write.partitions.or(file.partitions)),
        replication: reader.side_topics.replication,
    });
    let tenants = async |setup: &Setup| {
        let destinations = flags.shared.tenants(setup, Default::default(), |tenant| {
            let topic = setup.flag_or(&None, &tenant.route_to)?;
            Ok(Destination { topic, paused: tenant.paused == Some(true) })
        });
        destinations.await
    };
    flags.shared.run.serve(&setup, reader, Route::new(to, create), tenants).await
}
