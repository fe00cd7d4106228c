//! The source's own word on which keys have changed: CLIENT TRACKING in BCAST mode.
//!
//! It reports expiry and writers that the gateways do not know of. It does not say which member
//! has changed, nor in which database, and it misses what happens to a stream's groups.

use cotenant_pools::Connection;
use cotenant_resp::{Commands, Frame, Frames, Protocol};

use crate::{Error, Keyspace, Result};

pub(super) struct Feed(Vec<Connection>);

#[derive(Default)]
pub(super) struct Reported {
    /// As they are stored.
    pub keys: Vec<Vec<u8>>,
    pub has_flushed: bool,
}

impl Feed {
    pub async fn open(source: &Keyspace) -> Result<Self> {
        let prefixes = match source.is_exclusive() {
            true => vec![source.namespace.channels().stored().to_vec()],
            false => source.namespace.roots().into(),
        };
        let mut words = vec![&b"CLIENT"[..], b"TRACKING", b"ON", b"BCAST"];
        words.extend(prefixes.iter().flat_map(|prefix| [&b"PREFIX"[..], prefix]));
        let (tracking, mut connections) = (Commands::one(&words), Vec::new());
        for at in source.primaries().await? {
            let mut connection = source.pool.dialer.open(&at, Protocol::Resp3).await?;
            let reply = connection.call(&tracking).await?;
            Frames::new(&reply).try_for_each(|it| Error::check(it, &source.pool.name).map(drop))?;
            connections.push(connection);
        }
        Ok(Self(connections))
    }

    /// Every change made before this call that no earlier call has given.
    pub async fn take(&mut self) -> Result<Reported> {
        let mut reported = Reported::default();
        // A server sends its reports after the replies of the same turn.
        for _ in 0..2 {
            for connection in &mut self.0 {
                connection.send(&Commands::one(&["PING"])).await?;
            }
            for connection in &mut self.0 {
                while reported.add(&connection.receive(1).await?) {}
            }
        }
        Ok(reported)
    }
}

impl Reported {
    /// Returns whether the frame is a push.
    fn add(&mut self, frame: &[u8]) -> bool {
        let Some(push) = Frames::new(frame).find(|frame| frame.kind() == b'>') else {
            return false;
        };
        if let Some(keys) = push.item(1) {
            self.has_flushed |= keys.is_null();
            self.keys.extend(keys.items().filter_map(Frame::string).map(<[u8]>::to_vec));
        }
        true
    }
}
