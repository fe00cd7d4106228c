//! `cotenant kafka lag`.

use anyhow::Result;
use clap::Args;

use super::reader::SourceFlags;
use super::setup::Setup;
use crate::output::{self, FormatFlag};

#[derive(Args)]
#[group(id = "lag")]
pub struct Flags {
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    source: SourceFlags,
}

pub async fn run(Flags { output, source }: Flags) -> Result<()> {
    let setup = Setup::load(&source.cluster)?;
    let (topic, group, tenant) =
        (source.topic(&setup)?, source.group(&setup, &None)?, source.tenant(&setup)?);
    let cluster = setup.connect(&source.cluster).await?;
    let lags = cotenant_kafka::lag::measure(&cluster, &topic, &group, tenant).await?;
    if lags.is_empty() {
        eprintln!("No tenant has a backlog.");
    }
    Ok(output::print(output.format, lags)?)
}
