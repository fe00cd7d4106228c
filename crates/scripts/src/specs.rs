//! The command table, in the form that lua/commands.lua reads.

use std::collections::BTreeSet;

use cotenant_commands::{Action, Command, Flags, Keys, Local, Names, Table};

use crate::instrument::Needs;
use crate::policy::traits;

/// Past this many comparisons, the general path is no slower.
const LONGEST_CHAIN: usize = 48;

/// What the runtime does with a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handling {
    Sent(Names),
    Restore,
    /// By lua/scoped.lua.
    Scoped,
    Refused,
}

impl Handling {
    pub fn of(command: &Command) -> Self {
        match command.action {
            _ if command.flags.has(Flags::NOSCRIPT) => Self::Refused,
            Action::Forward(_) if command.keys == Keys::Sort => Self::Scoped,
            Action::Forward(names) | Action::Block(names) => Self::Sent(names),
            // Inside a script these answer at once.
            Action::Wait => Self::Sent(Names::Nowhere),
            Action::Restore => Self::Restore,
            // The backend sees one subscription for a worker's many, of all tenants together.
            Action::Local(Local::PubSub) if command.name == "pubsub|numpat" => Self::Refused,
            Action::Move
            | Action::Copy
            | Action::Scan
            | Action::KeysMatching
            | Action::RandomKey
            | Action::DbSize
            | Action::FlushDb
            | Action::FlushAll
            | Action::Publish
            | Action::Local(Local::Select | Local::Info | Local::PubSub) => Self::Scoped,
            _ => Self::Refused,
        }
    }
}

/// The commands that one text can reach.
pub(crate) struct Specs<'a> {
    /// Those that it spells out, and how.
    named: Vec<(&'a str, &'a Command)>,
    reachable: Vec<&'a Command>,
}

impl<'a> Specs<'a> {
    pub fn new(table: &'a Table, needs: &Needs<'a>) -> Self {
        let spellings = needs.strings.iter().filter_map(|text| str::from_utf8(text).ok());
        let named: Vec<_> = (spellings.filter(|text| !text.contains('|')))
            .filter_map(|text| Some((text, table.get(text)?)))
            .collect();
        let names: BTreeSet<&str> = named.iter().map(|(_, command)| command.name).collect();
        // Those it names come first, where a search finds them soonest.
        let (mut reachable, others): (Vec<_>, Vec<_>) = (table.commands().iter())
            .filter(|command| is_plain_name(command.name))
            .partition(|command| names.contains(container(command.name).unwrap_or(command.name)));
        if needs.any_command {
            reachable.extend(others);
        }
        Self { named, reachable }
    }

    pub fn reach(&self, wanted: impl Fn(&Command) -> bool) -> bool {
        self.reachable.iter().any(|command| wanted(command))
    }

    /// The spellings of commands that need nothing but a prefix on these keys.
    pub fn simple(&self, keys: Keys) -> impl Iterator<Item = &str> {
        let is_simple = move |command: &Command| {
            command.keys == keys
                && !command.flags.has(Flags::CURSOR | Flags::FLAWED)
                && Handling::of(command) == Handling::Sent(Names::Nowhere)
                && is_plain_name(command.name)
        };
        let named = self.named.iter().filter(move |(_, command)| is_simple(command));
        named.map(|(spelling, _)| *spelling).take(LONGEST_CHAIN)
    }

    /// `,name=handling arity form a b c/traits` for each command.
    pub fn list(&self) -> String {
        self.reachable
            .iter()
            .map(|command| format!(",{}={}/{}", command.name, spec(command), traits(command)))
            .collect()
    }

    /// `,name,` for each command that is wanted.
    pub fn names(&self, wanted: impl Fn(&Command) -> bool) -> String {
        let commands = self.reachable.iter().filter(|command| wanted(command));
        commands.fold(",".into(), |list, command| list + command.name + ",")
    }

    /// `,name,` for each command that has subcommands.
    pub fn containers(&self) -> String {
        let names: BTreeSet<_> = self.reachable.iter().filter_map(|c| container(c.name)).collect();
        names.iter().fold(",".into(), |list, name| list + name + ",")
    }
}

fn container(name: &str) -> Option<&str> {
    Some(name.split_once('|')?.0)
}

/// A module may call its commands anything, and these names go into Lua text.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-|".contains(&byte))
}

fn spec(command: &Command) -> String {
    let handling = match Handling::of(command) {
        Handling::Refused => return format!("refused {}", command.arity),
        Handling::Scoped => return format!("scoped {}", command.arity),
        Handling::Restore => "restore",
        Handling::Sent(Names::Nowhere) => "plain",
        Handling::Sent(Names::First) => "first",
        Handling::Sent(Names::Streams) => "streams",
        Handling::Sent(Names::GroupError) => "group",
    };
    let form = match command.keys {
        Keys::None => "n".into(),
        Keys::Range { first, last, step } => format!("r {first} {last} {step}"),
        Keys::Counted { destination, count_at, step } => {
            format!("c {} {count_at} {step}", u8::from(destination))
        }
        Keys::Streams => "x".into(),
        Keys::GeoRadius { options_at } => format!("g {options_at}"),
        Keys::Sort => return format!("refused {}", command.arity),
    };
    format!("{handling} {} {form}", command.arity)
}
