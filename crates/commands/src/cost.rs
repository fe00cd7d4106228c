//! What a command costs a server, as far as the table can say.

use crate::Flags;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    /// The least that it takes, without its arguments and its reply.
    pub base_ns: u16,
    pub class: CostClass,
}

/// Commands whose further cost depends on the data in the same way, and so is learnt together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CostClass(u8);

/// One class a line. The first seven are named in `CostClass`.
const KINDS: [&str; 33] = [
    "hkeys",
    "hvals",
    "hgetall",
    "smembers",
    "lrange",
    "zrange zrevrange",
    "zrangebyscore zrevrangebyscore",
    "zrangebylex zrevrangebylex",
    "zrangestore",
    "hscan sscan zscan",
    "hrandfield srandmember zrandmember",
    "spop zpopmin zpopmax lmpop zmpop",
    "lindex lset linsert lpos",
    "lrem",
    "ltrim",
    "sinter sintercard sinterstore",
    "sunion sunionstore sdiff sdiffstore",
    "zinter zintercard zinterstore",
    "zunion zunionstore zdiff zdiffstore",
    "zremrangebylex zremrangebyrank zremrangebyscore",
    "sort sort_ro",
    "bitcount bitpos bitop",
    "setbit setrange bitfield",
    "pfcount pfmerge",
    "lcs",
    "copy dump restore",
    "memory|usage",
    "georadius georadius_ro georadiusbymember georadiusbymember_ro geosearch geosearchstore",
    "xrange xrevrange",
    "xread xreadgroup",
    "xtrim xpending xautoclaim xinfo|stream",
    "publish spublish",
    "scan keys dbsize randomkey flushdb flushall",
];

/// Not flagged as fast, though their time goes only with the size of the request and the reply.
const STEADY: &str = "set setex psetex mset msetex msetnx getrange substr del rename lmove \
    rpoplpush blmove brpoplpush blpop brpop geoadd geodist geohash geopos exec wait waitaof";

const WHOLE_READS: &str =
    "hgetall hkeys hvals smembers lrange zrange zrevrange zrangebyscore zrevrangebyscore";

impl CostClass {
    pub const COUNT: usize = 64;
    /// Commands that take about the same time whatever the data.
    pub const STEADY: Self = Self(0);
    pub const HKEYS: Self = Self(1);
    pub const HVALS: Self = Self(2);
    pub const WHOLE_READS: [Self; 7] =
        [Self(1), Self(2), Self(3), Self(4), Self(5), Self(6), Self(7)];
    const OTHER: Self = Self(KINDS.len() as u8 + 1);
    const FIRST_SCRIPT: u8 = Self::OTHER.0 + 1;

    /// Scripts are spread over the remaining classes by their text, SHA or name.
    pub fn of_script(script: &[u8]) -> Self {
        let ends = script.iter().take(40).chain(script.iter().rev().take(40));
        let hash = ends.fold(script.len() as u32, |hash, byte| {
            (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193)
        });
        Self(Self::FIRST_SCRIPT + (hash % (Self::COUNT as u32 - Self::FIRST_SCRIPT as u32)) as u8)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

impl Cost {
    pub(crate) fn of(name: &str, flags: Flags) -> Self {
        let class = match KINDS.iter().position(|kind| lists(kind, name)) {
            Some(kind) => CostClass(kind as u8 + 1),
            None if flags.has(Flags::FAST) || lists(STEADY, name) => CostClass::STEADY,
            None => CostClass::OTHER,
        };
        let base_ns = match name.as_bytes().first() {
            // Skip lists and radix trees.
            Some(b'z' | b'x') => 300,
            _ if flags.has(Flags::WRITE) => 150,
            _ => 80,
        };
        Self { base_ns, class }
    }
}

/// The flags that say how a long command can be cut short.
pub(crate) fn slicing(name: &str, has_unlink: bool) -> Flags {
    match name {
        "del" if has_unlink => Flags::AS_UNLINK,
        _ if lists(WHOLE_READS, name) => Flags::WHOLE_READ,
        _ => Flags::default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Table;

    #[test]
    fn every_listed_name_is_a_command() {
        let table = Table::known();
        for name in KINDS.iter().chain(&[STEADY, WHOLE_READS]).flat_map(|names| names.split(' ')) {
            assert!(table.get(name).is_some(), "{name}");
        }
        let class = |name| table.get(name).unwrap().cost.class;
        assert_eq!([class("get"), class("set")], [CostClass::STEADY; 2]);
        assert_eq!([class("hkeys"), class("hvals")], [CostClass::HKEYS, CostClass::HVALS]);
        assert_eq!(class("command|docs"), CostClass::OTHER);
        assert!(WHOLE_READS.split(' ').all(|name| CostClass::WHOLE_READS.contains(&class(name))));
    }

    #[test]
    fn scripts_use_all_the_classes_that_commands_leave() {
        let classes = (0..1000).map(|n| CostClass::of_script(format!("return {n}").as_bytes()).0);
        let used: std::collections::BTreeSet<u8> = classes.collect();
        assert!(used.into_iter().eq(CostClass::FIRST_SCRIPT..CostClass::COUNT as u8));
    }
}
