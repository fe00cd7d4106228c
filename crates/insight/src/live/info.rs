//! Named values, from INFO, CONFIG GET and the like.

use std::collections::BTreeMap;

use cotenant_snapshot::{Family, ServerVersion};

use super::target::join_address;

#[derive(Clone, Debug, Default)]
pub struct Fields(pub BTreeMap<String, String>);

impl Fields {
    pub fn of_info(text: &str) -> Self {
        Self::split(text.lines(), ':')
    }

    fn split<'a>(pairs: impl Iterator<Item = &'a str>, separator: char) -> Self {
        let pairs = pairs.filter_map(|pair| pair.split_once(separator));
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Empty if it is missing.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        self.text(name).parse().ok()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.text(name).parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// The lines such as `db0:keys=1,expires=0` whose name has `prefix`, by the rest of the name.
    pub(crate) fn records(&self, prefix: &str) -> impl Iterator<Item = (&str, Self)> {
        self.0.iter().filter_map(move |(name, value)| {
            let name = name.strip_prefix(prefix).filter(|_| value.contains('='))?;
            Some((name, Self::split(value.split(','), '=')))
        })
    }

    /// Valkey also gives a Redis version, for old clients.
    pub(crate) fn server(&self) -> Option<ServerVersion> {
        ServerVersion::parse(Family::Valkey, self.text("valkey_version"))
            .or_else(|| ServerVersion::parse(Family::Redis, self.text("redis_version")))
    }

    /// `standalone`, `cluster` or `sentinel`.
    pub(crate) fn mode(&self) -> &str {
        self.text("redis_mode").max(self.text("server_mode"))
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.text("role") == "slave"
    }

    /// The replicas that a primary lists, by address.
    pub(crate) fn replicas(&self) -> impl Iterator<Item = (String, Self)> {
        self.records("slave").map(|(_, replica)| (replica.address(), replica))
    }

    pub(crate) fn address(&self) -> String {
        join_address(self.text("ip"), self.text("port"))
    }

    /// The number of keys in each database.
    pub(crate) fn databases(&self) -> impl Iterator<Item = (u32, u64)> {
        self.records("db").filter_map(|(db, about)| Some((db.parse().ok()?, about.count("keys")?)))
    }
}
