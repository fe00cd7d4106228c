//! Reading a split key as the one key that it stands for.

use cotenant_resp::{Frames, Protocol, RequestBuf};
use cotenant_snapshot::Kind;
use cotenant_snapshot::contents::{Contents, Member, Members, Stream};
use cotenant_split::{Call, Split, Walk};

use crate::keys::Wire;
use crate::keyspace::bytes_of;
use crate::versions::has_field_expiry;
use crate::{Error, Keyspace, Result};

/// Whether this is what a split key has under its name.
pub(super) fn is_stub(stream: &Stream) -> bool {
    let is_marker = |name: &Vec<u8>| name == cotenant_split::STUB_FIELD.as_bytes();
    matches!(&stream.entries[..], [entry] if entry.fields.first().is_some_and(is_marker))
}

impl Keyspace {
    /// It fails with `KeyChanged` if the key is merged, deleted or given other buckets meanwhile.
    pub(super) async fn read_split(&mut self, split: &Split) -> Result<Contents> {
        let kind = Kind::from_name(split.kind.name());
        if kind == Kind::List {
            let request = RequestBuf::new(&[b"LRANGE", split.stored_key(), b"0", b"-1"]);
            let call = Call { name: "lrange", request, protocol: Protocol::Resp2 };
            let reply = split.on(&mut Wire(self)).execute(&[call]).await.concat();
            let reply = Frames::new(&reply).next().ok_or_else(Error::malformed)?;
            let all = Error::check(reply, &self.pool.name)?.items().map(bytes_of);
            let all = all.collect::<Result<Vec<_>>>()?;
            return if all.is_empty() { Err(Error::KeyChanged) } else { Ok(Contents::List(all)) };
        }
        let (mut walk, mut all) = (Walk::new(has_field_expiry(self.version())), Members::new());
        loop {
            self.pacer.wait().await;
            let page = match split.on(&mut Wire(self)).next_members(&mut walk).await {
                Err(cotenant_split::Error::Changed) => return Err(Error::KeyChanged),
                Ok(None) => return Ok(Contents::Members(kind, all)),
                page => page?.unwrap_or_default(),
            };
            for cotenant_split::Member { name, value, expires_at_ms } in page {
                let member = match value {
                    None => continue,
                    Some(score) if kind == Kind::SortedSet => {
                        Member::scored(Member::parse_score(&score).ok_or_else(Error::malformed)?)
                    }
                    Some(value) => Member { value, expires_at_ms },
                };
                all.insert(name, member);
            }
        }
    }
}
