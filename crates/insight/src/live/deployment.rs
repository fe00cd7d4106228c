//! The nodes behind one URL, which may name a server, a cluster node or a Sentinel.

use std::ops::RangeInclusive;

use super::target::{join_address, split_address};
use super::{Connection, Fields, Target};
use crate::Error;
use cotenant_tenancy::slots::SLOTS;

#[derive(Clone, Debug, Default)]
pub struct Deployment {
    pub shards: Vec<Shard>,
    /// Every line of CLUSTER NODES. Empty unless this is a cluster.
    pub cluster: Vec<ClusterNode>,
    pub watch: Option<Watch>,
}

/// One set of keys.
#[derive(Clone, Debug, Default)]
pub struct Shard {
    /// The primary; or the node that the URL names, when that is a replica outside a cluster.
    pub primary: String,
    pub replicas: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ClusterNode {
    pub id: String,
    pub address: String,
    pub flags: Vec<String>,
    pub primary_id: Option<String>,
    pub slots: Vec<RangeInclusive<u16>>,
    /// Slots in mid-move, such as `42->-id`. A node lists only its own.
    pub open_slots: Vec<String>,
}

/// A primary, as its Sentinels see it.
#[derive(Clone, Debug)]
pub struct Watch {
    /// From SENTINEL MASTER.
    pub primary: Fields,
    /// The address of each Sentinel, the one asked first, and whether it is up.
    pub sentinels: Vec<(String, bool)>,
}

impl ClusterNode {
    /// `asked` is the address of the node that gave `text`, which may not know its own.
    pub(crate) fn parse_all(text: &str, asked: &str) -> Vec<Self> {
        text.lines().filter_map(|line| Self::parse(line, asked)).collect()
    }

    fn parse(line: &str, asked: &str) -> Option<Self> {
        let [id, place, flags, primary, _, _, _, _, slots @ ..] =
            &line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let flags: Vec<String> = flags.split(',').map(String::from).collect();
        // `ip:port@bus`, and then perhaps `,hostname`, which is what a certificate names.
        let (ip, port) = place.split('@').next()?.rsplit_once(':')?;
        let hostname = place.split(',').nth(1).filter(|name| !name.is_empty());
        let address = match (hostname.unwrap_or(ip), split_address(asked)) {
            ("", Some((host, _))) if flags[0] == "myself" => join_address(host, port),
            ("", None) if flags[0] == "myself" => asked.into(),
            (host, _) => join_address(host, port),
        };
        let range = |word: &&str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            Some(first.parse().ok()?..=last.parse().ok().filter(|&last| last < SLOTS as u16)?)
        };
        let open = slots.iter().filter_map(|word| word.strip_prefix('[')?.strip_suffix(']'));
        Some(Self {
            id: id.to_string(),
            address,
            flags,
            primary_id: (*primary != "-").then(|| primary.to_string()),
            slots: slots.iter().filter_map(range).collect(),
            open_slots: open.map(String::from).collect(),
        })
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    pub fn is_down(&self) -> bool {
        ["fail", "noaddr", "handshake"].iter().any(|flag| self.has_flag(flag))
    }

    pub fn each_slot(&self) -> impl Iterator<Item = u16> + Clone {
        self.slots.iter().cloned().flatten()
    }
}

impl Deployment {
    pub fn discover(target: &Target) -> Result<Self, Error> {
        let mut seed = Connection::open(target, &target.address)?;
        let info = seed.info()?;
        match info.mode() {
            "sentinel" => Self::of_sentinel(&mut seed, target),
            _ if target.master.is_some() => Err(Error::Input(format!(
                "{} is not a Sentinel, so it takes no ?master=",
                seed.address
            ))),
            "cluster" => {
                let nodes = seed.need(&["CLUSTER", "NODES"])?.into_text();
                Ok(Self::of_cluster(ClusterNode::parse_all(&nodes, &seed.address)))
            }
            _ => {
                let replicas = info.replicas().map(|(address, _)| address).collect();
                Ok(Self {
                    shards: vec![Shard { primary: seed.address, replicas }],
                    ..Self::default()
                })
            }
        }
    }

    fn of_cluster(mut cluster: Vec<ClusterNode>) -> Self {
        cluster.sort_by_key(|node| {
            (node.each_slot().next().unwrap_or(u16::MAX), node.address.clone())
        });
        let shard = |primary: &ClusterNode| Shard {
            primary: primary.address.clone(),
            replicas: (cluster.iter())
                .filter(|node| node.primary_id.as_ref() == Some(&primary.id) && !node.is_down())
                .map(|node| node.address.clone())
                .collect(),
        };
        let primaries = cluster.iter().filter(|node| node.has_flag("master"));
        let shards =
            primaries.filter(|node| !node.is_down() || !node.slots.is_empty()).map(shard).collect();
        Self { shards, cluster, watch: None }
    }

    fn of_sentinel(sentinel: &mut Connection, target: &Target) -> Result<Self, Error> {
        let address = sentinel.address.clone();
        let mut list = |words: &[&str]| -> Result<Vec<Fields>, Error> {
            Ok(sentinel.need(words)?.into_items().map(|item| item.into_fields()).collect())
        };
        let mut primaries = list(&["SENTINEL", "MASTERS"])?;
        let names: Vec<String> = primaries.iter().map(|p| p.text("name").into()).collect();
        primaries.retain(|primary| {
            target.master.as_ref().is_none_or(|name| primary.text("name") == name)
        });
        let Ok([primary]) = <[Fields; 1]>::try_from(primaries) else {
            let names = names.join(", ");
            return Err(Error::Input(format!(
                "the Sentinel at {address} watches [{names}]: add ?master=NAME to the URL"
            )));
        };
        let is_up = |node: &Fields| !node.text("flags").contains("down");
        let replicas = list(&["SENTINEL", "REPLICAS", primary.text("name")])?;
        let others = list(&["SENTINEL", "SENTINELS", primary.text("name")])?;
        let others = others.iter().map(|other| (other.address(), is_up(other)));
        let shard = Shard {
            primary: primary.address(),
            replicas: replicas
                .iter()
                .filter(|replica| is_up(replica))
                .map(Fields::address)
                .collect(),
        };
        let watch =
            Watch { primary, sentinels: [(address, true)].into_iter().chain(others).collect() };
        Ok(Self { shards: vec![shard], cluster: Vec::new(), watch: Some(watch) })
    }

    pub fn is_cluster(&self) -> bool {
        !self.cluster.is_empty()
    }
}
