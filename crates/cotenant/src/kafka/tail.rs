//! `cotenant kafka tail`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use clap::Args;
use cotenant_kafka::record::{Record, RecordJson, Records, now_ms};
use cotenant_kafka::sinks::Tail;
use cotenant_kafka::{Error, Replay, TenantId, Tenants};
use cotenant_tenancy::TimeSpan;
use cotenant_tenancy::config::kafka::plain_text;
use serde_json::{Value, json};

use super::reader::RunFlags;
use super::setup::{Setup, missing};
use crate::output::{Format, RowWriter};

/// A number of seconds would be past the year 5000, and one of milliseconds before 1974.
const FIRST_IN_MILLISECONDS: i64 = 100_000_000_000;

#[derive(Args)]
#[group(id = "tail")]
pub struct Flags {
    /// The tenant. Its group is TENANT.tail.TOPIC unless --group names another
    #[arg(long, value_name = "TENANT")]
    only: Option<TenantId>,
    /// Replay from a time: 2027-01-02T15:04:05Z, a Unix time, or how long ago, as in 15m
    #[arg(long, value_name = "TIME", value_parser = parse_since, conflicts_with = "offset")]
    since: Option<Replay>,
    /// Replay from OFFSET in every partition, or from PARTITION:OFFSET,PARTITION:OFFSET
    #[arg(long, value_parser = parse_offset)]
    offset: Option<Replay>,
    /// How to print the records
    #[arg(long, value_enum, default_value = "jsonl", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    run: RunFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    let setup = Setup::load(&flags.run.source.cluster)?;
    let file = &setup.kafka.tail;
    let only = flags.only.or(file.only.clone()).ok_or_else(|| missing("only", "kafka.tail"))?;
    let own_group = format!("{only}.tail.{}", flags.run.source.topic(&setup)?);
    let group = flags.run.source.group.as_ref().or(file.group.as_ref()).unwrap_or(&own_group);
    let mut reader = flags.run.reader(&setup, group)?;
    reader.replay = match (flags.since.or(flags.offset), &file.since, &file.offset) {
        (Some(replay), _, _) => Some(replay),
        (None, Some(since), None) => {
            Some(parse_since(&plain_text(since.get_ref())).map_err(|e| setup.blame(since, e))?)
        }
        (None, None, Some(offset)) => {
            Some(parse_offset(&plain_text(offset.get_ref())).map_err(|e| setup.blame(offset, e))?)
        }
        (None, Some(since), Some(_)) => {
            return Err(setup.blame(since, "keep one of `since` and `offset`"));
        }
        (None, None, None) => None,
    };

    let format = flags.format;
    let writer = Arc::new(Mutex::new(Some(RowWriter::new(
        BufWriter::with_capacity(64 << 10, io::stdout()),
        format,
    ))));
    let shared = writer.clone();
    let sink = Tail::new(only, move |records: &Records| {
        let mut writer = shared.lock().map_err(|_| io::ErrorKind::Other)?;
        let writer = writer.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        records.iter().try_for_each(|record| match format {
            Format::Json | Format::Jsonl => writer.row(&RecordJson(record)),
            Format::Table | Format::Csv => writer.row(&columns(record)),
        })?;
        writer.flush()
    });
    let served =
        flags.run.serve(&setup, reader, sink, async |_: &Setup| Ok(Tenants::any(()))).await;
    if let Some(Error::Output(kind)) = served.as_ref().err().and_then(|error| error.downcast_ref())
    {
        return Err(io::Error::from(*kind)).context("cannot write the output");
    }
    served?;
    let last = writer.try_lock().ok().and_then(|mut writer| writer.take());
    Ok(last.map_or(Ok(()), RowWriter::finish)?)
}

/// The same columns for every record, whether its key and value are text or not.
fn columns(record: Record<'_>) -> Value {
    let fields = json!(RecordJson(record));
    let names =
        ["partition", "offset", "timestamp_ms", "key", "value", "key_base64", "value_base64"];
    let mut row: Value = names.into_iter().map(|name| (name, fields[name].clone())).collect();
    row["headers"] = fields["headers"].to_string().into();
    row
}

fn parse_since(text: &str) -> Result<Replay> {
    let text = text.trim();
    let ago = text.trim_end_matches(" ago").parse::<TimeSpan>();
    Ok(Replay::Since(match (text.parse::<i64>(), text.parse::<jiff::Timestamp>(), ago) {
        (Ok(seconds @ 0..FIRST_IN_MILLISECONDS), _, _) => seconds * 1000,
        (Ok(milliseconds @ 0..), _, _) => milliseconds,
        (_, Ok(time), _) => time.as_millisecond(),
        (_, _, Ok(ago)) => now_ms() - ago.0.as_millis() as i64,
        _ => match text.parse::<jiff::civil::DateTime>() {
            Ok(time) => bail!("that time has no zone: write {time}Z for UTC, or {time}+01:00"),
            Err(_) => {
                bail!("write a time such as 2027-01-02T15:04:05Z, or how long ago, as in 15m")
            }
        },
    }))
}

fn parse_offset(text: &str) -> Result<Replay> {
    let number = |text: &str| text.trim().parse::<i64>().ok().filter(|&number| number >= 0);
    let pair = |pair: &str| {
        let (partition, offset) = pair.split_once(':')?;
        Some((number(partition)?.try_into().ok()?, number(offset)?))
    };
    let pairs =
        || text.split(',').map(pair).collect::<Option<BTreeMap<_, _>>>().map(Replay::Offsets);
    number(text)
        .map(Replay::Offset)
        .or_else(pairs)
        .context("write OFFSET, or PARTITION:OFFSET,PARTITION:OFFSET")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_means_the_same_in_any_spelling_or_is_refused() {
        for text in
            ["2027-01-02T03:00:00Z", "2027-01-02 05:00+02:00", "1798858800", "1798858800000"]
        {
            assert_eq!(parse_since(text).unwrap(), Replay::Since(1_798_858_800_000), "{text}");
        }
        for (text, cause) in
            [("2027-01-02 03:00", "no zone"), ("2027-01-02", "no zone"), ("01/02/2027", "such as")]
        {
            assert!(parse_since(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
