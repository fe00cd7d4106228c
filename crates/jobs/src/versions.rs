//! What each version of a server can hold, and how to give it a value that another has dumped.

use cotenant_snapshot::contents::{Contents, Members, Stream};
use cotenant_snapshot::payload::Payload;
use cotenant_snapshot::{Family, ServerVersion};

use crate::info::Info;
use crate::{Error, Keyspace, Result};

/// Strings, modules' values, and collections that have no listpack in them.
const TIMELESS_TYPES: [u8; 6] = [0, 2, 4, 5, 7, 11];
const OLDEST_RDB_VERSION: u16 = 9;

pub(crate) fn has_field_expiry(server: ServerVersion) -> bool {
    server.is_redis_from(7, 4) || server.is_valkey_from(9, 0)
}

fn newest_rdb_version(server: ServerVersion) -> u16 {
    match server.family {
        Family::Valkey if server.is_from(9, 0) => 80,
        Family::Valkey => 11,
        _ => [((8, 8), 14), ((8, 6), 13), ((7, 4), 12), ((7, 2), 11), ((7, 0), 10)]
            .into_iter()
            .find(|((major, minor), _)| server.is_from(*major, *minor))
            .map_or(OLDEST_RDB_VERSION, |(_, version)| version),
    }
}

pub(crate) enum Conversion {
    /// The target takes it as it is, or nobody else can read it.
    None,
    /// Another payload, and the fields whose expiry times must be set afterwards.
    Payload(Vec<u8>, Members),
    ByCommands(Box<Stream>),
}

/// For a payload from a server of another version.
pub(crate) fn convert(dumped: Payload, target: ServerVersion) -> Conversion {
    if dumped.body.first().is_some_and(|it| TIMELESS_TYPES.contains(it)) {
        let payload = Payload { rdb_version: OLDEST_RDB_VERSION, ..dumped };
        return Conversion::Payload(payload.seal(), Members::new());
    }
    let Ok(Some(contents)) = dumped.contents() else { return Conversion::None };
    // The families parted after version 11.
    let is_readable = dumped.rdb_version <= newest_rdb_version(target)
        && (dumped.rdb_version <= 11 || dumped.family() == target.family);
    match (contents.packs_differently(), contents) {
        (false, _) if is_readable => Conversion::None,
        (true, Contents::Stream(stream)) => Conversion::ByCommands(stream),
        (_, contents) => {
            let rdb_version = newest_rdb_version(target).min(10);
            let payload = Payload { body: &contents.encode(rdb_version), rdb_version }.seal();
            let mut expiring = match contents {
                Contents::Members(_, members) => members,
                _ => Members::new(),
            };
            expiring.retain(|_, member| member.expires_at_ms.is_some());
            Conversion::Payload(payload, expiring)
        }
    }
}

impl Keyspace {
    pub(crate) async fn learn_versions(&mut self) -> Result<()> {
        let infos = Info::read_all(self, &["server"]).await?;
        self.versions = infos.iter().map(Info::version).collect::<Result<_>>()?;
        self.versions.sort_by_key(|version| version.number);
        self.versions.dedup();
        Ok(())
    }

    /// The oldest among its primaries.
    pub(crate) fn version(&self) -> ServerVersion {
        *self.versions.first().expect("the versions have been learnt")
    }

    pub(crate) fn require_field_expiry(&self) -> Result<()> {
        has_field_expiry(self.version()).then_some(()).ok_or_else(|| {
            let (pool, version) = (&self.pool.name, self.version());
            Error::Failed(format!("pool {pool} has {version}, where a hash's fields cannot expire"))
        })
    }
}
