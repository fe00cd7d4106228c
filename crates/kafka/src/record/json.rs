//! Records as handlers and `tail` see them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{Header, Record};

/// Serializes bytes that are UTF-8 under their name, and others under `NAME_base64`.
pub struct RecordJson<'a>(pub Record<'a>);

impl Serialize for RecordJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let record = self.0;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("partition", &record.partition)?;
        map.serialize_entry("offset", &record.offset)?;
        map.serialize_entry("timestamp_ms", &record.timestamp_ms)?;
        put_bytes(&mut map, "key", record.key())?;
        put_bytes(&mut map, "value", record.value())?;
        map.serialize_entry("headers", &record.headers().collect::<Vec<_>>())?;
        map.end()
    }
}

impl Serialize for Header<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        put_bytes(&mut map, "name", Some(self.name))?;
        put_bytes(&mut map, "value", self.value)?;
        map.end()
    }
}

fn put_bytes<M: SerializeMap>(
    map: &mut M,
    name: &str,
    data: Option<&[u8]>,
) -> Result<(), M::Error> {
    match data.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => map.serialize_entry(name, &text),
        Err(bytes) => {
            map.serialize_entry(&format!("{name}_base64"), &BASE64_STANDARD.encode(bytes))
        }
    }
}
