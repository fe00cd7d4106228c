//! What a server says about its commands, live or as recorded in `reported.tsv`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use cotenant_resp::Frame;

use crate::{Flags, Keys};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reported {
    pub name: String,
    pub arity: i32,
    pub flags: Flags,
    /// `None` where the server's description is not exact.
    pub keys: Option<Keys>,
    /// ACL categories, without the `@`.
    pub categories: Vec<String>,
}

/// The commands of the supported servers, by name.
pub fn known_commands() -> &'static BTreeMap<String, Reported> {
    static KNOWN: LazyLock<BTreeMap<String, Reported>> = LazyLock::new(|| {
        let rows = include_str!("reported.tsv").lines().filter(|line| !line.starts_with('#'));
        rows.map(|row| Reported::from_row(row).expect("reported.tsv is well formed"))
            .map(|command| (command.name.clone(), command))
            .collect()
    });
    &KNOWN
}

impl Reported {
    /// Every command and subcommand in the reply to `COMMAND`.
    pub fn from_reply(reply: Frame) -> Vec<Self> {
        let subcommands = reply.items().filter_map(|entry| entry.item(9)).flat_map(Frame::items);
        reply.items().chain(subcommands).filter_map(Self::from_entry).collect()
    }

    fn from_entry(entry: Frame) -> Option<Self> {
        let words =
            |index| entry.item(index).into_iter().flat_map(Frame::items).flat_map(Frame::text);
        let movable = words(2).any(|flag| flag == "movablekeys");
        Some(Self {
            name: entry.item(0)?.text()?.to_ascii_lowercase(),
            arity: number(entry.item(1))?,
            flags: Flags::from_names(words(2)),
            keys: if movable { counted_keys(entry) } else { key_range(entry) },
            categories: words(6).map(|name| name.trim_start_matches('@').to_owned()).collect(),
        })
    }

    fn from_row(row: &str) -> Option<Self> {
        let mut cells = row.split('\t');
        Some(Self {
            name: cells.next()?.to_owned(),
            arity: cells.next()?.parse().ok()?,
            keys: Keys::parse(cells.next()?),
            flags: Flags::from_names(cells.next()?.split(' ')),
            categories: cells.next()?.split_whitespace().map(String::from).collect(),
        })
    }
}

/// A row of `reported.tsv`.
impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.keys.map_or("inexact".into(), |keys| keys.to_string());
        let flags = self.flags.names().collect::<Vec<_>>().join(" ");
        write!(f, "{}\t{}\t{keys}\t{flags}\t{}", self.name, self.arity, self.categories.join(" "))
    }
}

fn number<T: TryFrom<i64>>(frame: Option<Frame>) -> Option<T> {
    frame?.int()?.try_into().ok()
}

fn key_range(entry: Frame) -> Option<Keys> {
    match (number(entry.item(3))?, number(entry.item(4))?, number(entry.item(5))?) {
        (0, _, _) => Some(Keys::None),
        (_, _, 0) => None,
        (first, last, step) => Some(Keys::Range { first, last, step }),
    }
}

/// Recognises a key count followed by its keys, after an optional destination.
fn counted_keys(entry: Frame) -> Option<Keys> {
    let specs: Vec<Frame> = entry.item(8)?.items().collect();
    let detail =
        |spec: Frame, part, name| number::<u8>(spec.field(part)?.field("spec")?.field(name));
    let start = |spec| detail(spec, "begin_search", "index");
    let find = |spec, name| detail(spec, "find_keys", name);
    let (destination, counted) = match specs[..] {
        [counted] => (false, counted),
        [first, counted] if (start(first)?, find(first, "lastkey")?) == (1, 0) => (true, counted),
        _ => return None,
    };
    let (count_at, step) = (start(counted)?, find(counted, "keystep")?);
    let exact = (find(counted, "keynumidx")?, find(counted, "firstkey")?) == (0, 1) && step > 0;
    exact.then_some(Keys::Counted { destination, count_at, step })
}
