//! One entry of the table.

use crate::{Cost, Growth, Keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// In lower case; a subcommand is `object|encoding`.
    pub name: &'static str,
    /// Its place among the known commands, the same in every table.
    pub number: u16,
    /// The argument count with the name, or its minimum when negative.
    pub arity: i32,
    pub flags: Flags,
    pub keys: Keys,
    pub action: Action,
    pub cost: Cost,
    pub growth: Growth,
}

impl Command {
    /// The number of every command that is not among the known ones.
    pub const OF_A_MODULE: u16 = 511;

    #[inline(always)]
    pub fn accepts(&self, arguments: usize) -> bool {
        let (given, wanted) = (arguments as i64, i64::from(self.arity));
        given == wanted || (wanted < 0 && given >= -wanted)
    }
}

/// The flags of `COMMAND INFO` that matter here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u32);

impl Flags {
    pub const WRITE: Self = Self(1);
    pub const READONLY: Self = Self(1 << 1);
    /// May grow the data.
    pub const DENYOOM: Self = Self(1 << 2);
    pub const ADMIN: Self = Self(1 << 3);
    pub const NOSCRIPT: Self = Self(1 << 4);
    pub const BLOCKING: Self = Self(1 << 5);
    pub const FAST: Self = Self(1 << 6);
    pub const NO_AUTH: Self = Self(1 << 7);
    pub const NO_MULTI: Self = Self(1 << 8);
    pub const MODULE: Self = Self(1 << 9);
    /// Ours: each value in its reply is a hit, and each null a miss.
    pub const LOOKUP: Self = Self(1 << 10);
    /// Ours: it takes a cursor, which means something to one server only.
    pub const CURSOR: Self = Self(1 << 13);
    /// Ours: a read whose reply depends on nothing but its arguments and the data.
    pub const REPEATABLE: Self = Self(1 << 11);
    /// Ours: given a negative count, it returns that many members however few there are.
    pub const DRAWS: Self = Self(1 << 12);
    /// Ours: DEL, on a server that can free the memory on another thread instead.
    pub const AS_UNLINK: Self = Self(1 << 14);
    /// Ours: it can return all of a collection, and be read in slices instead.
    pub const WHOLE_READ: Self = Self(1 << 15);
    /// Ours: sent to Valkey 9 as it is, it can hang the server or put replies out of step.
    pub const FLAWED: Self = Self(1 << 16);

    const NAMES: [&str; 10] = [
        "write", "readonly", "denyoom", "admin", "noscript", "blocking", "fast", "no_auth",
        "no_multi", "module",
    ];

    pub fn from_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let bits = names.into_iter().filter_map(|name| Self::NAMES.iter().position(|n| *n == name));
        Self(bits.fold(0, |flags, bit| flags | 1 << bit))
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        (0..Self::NAMES.len()).filter(move |bit| self.0 >> bit & 1 == 1).map(|bit| Self::NAMES[bit])
    }

    #[inline(always)]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}

impl std::ops::BitOr for Flags {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What the gateway does with a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Prefix its keys and send it on.
    Forward(Names),
    /// The same, over a link of the client's own whenever it may block.
    Block(Names),
    /// Sent on only to a server that checks payloads deeply.
    Restore,
    Move,
    Copy,
    Scan,
    KeysMatching,
    RandomKey,
    DbSize,
    FlushDb,
    FlushAll,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Wait,
    Publish,
    Subscribe(Subscription),
    Unsubscribe(Subscription),
    Script(Script),
    /// Answered by the gateway, for this tenant.
    Local(Local),
    /// Has subcommands, and does nothing without one.
    Container,
    Refuse(Refusal),
}

/// Where a reply holds key names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    Nowhere,
    /// First in an array, as for BLPOP.
    First,
    /// Before each stream's entries, and in NOGROUP errors.
    Streams,
    /// In NOGROUP errors only.
    GroupError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subscription {
    Channel,
    Pattern,
    Shard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    /// EVAL, EVALSHA, FCALL and their read-only forms.
    Run,
    /// A subcommand of SCRIPT or FUNCTION.
    Manage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    Auth,
    Hello,
    Reset,
    Quit,
    Select,
    SwapDb,
    Info,
    Role,
    SlowLog,
    ConfigGet,
    ConfigSet,
    WhoAmI,
    Monitor,
    PubSub,
    /// A subcommand of CLIENT that concerns the caller alone.
    OwnClient,
    /// A subcommand of CLIENT that reaches the tenant's other clients.
    OtherClients,
    Tracking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It shows or changes the server as a whole.
    Administration,
    /// Tenants see a standalone server.
    Cluster,
    /// Nobody has reviewed where its names are.
    Unreviewed,
}
