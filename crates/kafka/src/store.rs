//! Checkpoints in Kafka: beside the group's offsets or, if too long for that, in a state topic.

use std::collections::BTreeMap;

use crate::checkpoint::{Checkpoint, Note};
use crate::client::{Cluster, Commit, NewTopic};
use crate::pipeline::Output;
use crate::record::{Compression, Content, Records, now_ms};
use crate::{Error, Result};

/// The checkpoint that a commit stands for, or `None` if it has only an offset to go by.
pub(crate) async fn load(
    cluster: &Cluster,
    partition: i32,
    commit: &Commit,
) -> Result<Option<Checkpoint>> {
    Ok(match decode(&commit.metadata, partition)? {
        None => None,
        // A tool that moves an offset may carry its metadata along.
        Some(Note::Whole(checkpoint)) => Some(checkpoint).filter(|c| c.offset() == commit.offset),
        Some(Note::Stored { topic, offset }) => {
            let (at, checkpoint) = read_stored(cluster, &topic, offset, partition).await?;
            Some(checkpoint).filter(|c| at > offset || c.offset() == commit.offset)
        }
    })
}

fn decode(text: &str, partition: i32) -> Result<Option<Note>> {
    Note::decode(text).map_err(|error| {
        Error::Data(format!("cannot read the checkpoint of partition {partition}: {error}"))
    })
}

/// If compaction took the record that the commit names, the next one is there and no less true.
async fn read_stored(
    cluster: &Cluster,
    topic: &str,
    offset: i64,
    partition: i32,
) -> Result<(i64, Checkpoint)> {
    let key = partition.to_string();
    let gone = || {
        Error::Data(format!(
            "the checkpoint of partition {partition} is gone from {topic}: to go on with repeats, \
             reset the group to its current offsets"
        ))
    };
    match cluster.current_partition_count(topic).await {
        Err(error) if error.is_missing_topic() => return Err(gone()),
        other => other?,
    };
    let mut reader = cluster.read_on(topic, 0, offset).await?;
    while let Some(slice) = reader.next().await? {
        if let Some(record) = slice.records.iter().find(|r| r.key() == Some(key.as_bytes())) {
            let text = String::from_utf8_lossy(record.value().unwrap_or_default());
            let Some(Note::Whole(checkpoint)) = decode(&text, partition)? else { break };
            return Ok((record.offset, checkpoint));
        }
    }
    Err(gone())
}

/// Writes encoded checkpoints to the state topic, and returns the notes that point at them.
pub(crate) async fn write_stored(
    output: &Output,
    notes: BTreeMap<i32, String>,
) -> Result<BTreeMap<i32, String>> {
    let (cluster, producer, topics) =
        (&output.cluster, &output.producer, &output.reader.side_topics);
    let config = [
        ("cleanup.policy", "compact"),
        ("segment.bytes", "16777216"),
        ("max.message.bytes", "8388608"),
    ];
    let mut topic = NewTopic {
        name: topics.state.clone(),
        partitions: Some(1),
        replication: topics.replication,
        config: config.map(|(name, value)| (name.into(), value.into())).into(),
    };
    if cluster.partition_count(&topic.name).await.is_err() {
        topic.replication = output.replication(topic.replication).await?;
        cluster.ensure_topic(&topic).await?;
    }
    let writes = notes.into_iter().map(|(partition, note)| {
        let (key, mut records) = (partition.to_string(), Records::default());
        let content =
            Content { key: Some(key.as_bytes()), value: Some(note.as_bytes()), headers: &[] };
        records.push_new(now_ms(), content);
        (partition, producer.write_as(Compression::Zstd, &topic.name, 0, records.into()))
    });
    let mut pointers = BTreeMap::new();
    for (partition, write) in writes.collect::<Vec<_>>() {
        let offset = write.await.map_err(|failure| failure.error)? - 1;
        pointers.insert(partition, Note::Stored { topic: topic.name.clone(), offset }.encode());
    }
    Ok(pointers)
}
