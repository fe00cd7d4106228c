//! Which server software wrote a snapshot or answers a connection.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Redis,
    Valkey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerVersion {
    pub family: Family,
    /// Major, minor and patch.
    pub number: [u16; 3],
}

impl ServerVersion {
    /// Reads a version such as `7.2.4`. A missing or odd patch number counts as 0.
    pub fn parse(family: Family, text: &str) -> Option<Self> {
        let mut parts = text.split(['.', '-']).map(|part| part.parse().ok());
        Some(Self {
            family,
            number: [parts.next()??, parts.next()??, parts.next().flatten().unwrap_or(0)],
        })
    }

    /// The usual writer of a format, for snapshots that do not name theirs.
    pub(crate) fn of_format(magic: Family, rdb_version: u16) -> Self {
        let [major, minor] = match (magic, rdb_version) {
            (Family::Valkey, _) => [9, 0],
            (_, ..=6) => [2, 8],
            (_, 7) => [3, 2],
            (_, 8) => [4, 0],
            (_, 9) => [6, 2],
            (_, 10) => [7, 0],
            (_, 11) => [7, 2],
            (_, 12) => [7, 4],
            (_, 13) => [8, 6],
            _ => [8, 8],
        };
        Self { family: magic, number: [major, minor, 0] }
    }

    pub fn is_redis_from(self, major: u16, minor: u16) -> bool {
        self.family == Family::Redis && self.number >= [major, minor, 0]
    }

    pub fn is_valkey_from(self, major: u16, minor: u16) -> bool {
        self.family == Family::Valkey && self.number >= [major, minor, 0]
    }

    /// For what both families have: Valkey began as Redis 7.2.
    pub fn is_from(self, major: u16, minor: u16) -> bool {
        self.number >= [major, minor, 0]
    }
}

impl fmt::Display for ServerVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.number;
        write!(f, "{:?} {major}.{minor}.{patch}", self.family)
    }
}
