//! Looking up a request's command.

use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex};

use cotenant_resp::Request;

use crate::redis6::{unknown_command, unknown_subcommand};
use crate::{
    Action, Command, Cost, Growth, Keys, Refusal, Reported, cost, known_commands, overlay,
};

/// Why a request names no command that can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unresolved {
    Unknown,
    UnknownSubcommand,
    /// With the command's name.
    WrongArity(&'static str),
}

/// The commands of one server.
pub struct Table {
    /// Sorted by name.
    commands: Vec<Command>,
    levels: Vec<Level>,
    /// Open addressing by `hash`: an index into `commands`, plus one.
    slots: Box<[u16; SLOTS]>,
    pub(crate) is_redis_6: bool,
}

#[derive(Clone, Copy)]
enum Level {
    Plain,
    Container,
    Subcommand,
}

const SLOTS: usize = 8192;

impl Table {
    /// Every command of every supported server.
    pub fn known() -> Self {
        Self::new(known_commands().values())
    }

    /// The commands that a server has, with its own arities and flags.
    pub fn new<'a>(reported: impl IntoIterator<Item = &'a Reported>) -> Self {
        let mut commands: Vec<Command> = reported.into_iter().take(SLOTS / 2).map(review).collect();
        commands.sort_by_key(|command| command.name);
        let containers: BTreeSet<&str> =
            commands.iter().filter_map(|command| Some(command.name.split_once('|')?.0)).collect();
        let has_unlink = commands.iter().any(|command| command.name == "unlink");
        let mut slots = Box::new([0; SLOTS]);
        let mut levels = Vec::new();
        for (index, command) in commands.iter_mut().enumerate() {
            command.flags = command.flags | cost::slicing(command.name, has_unlink);
            let is_container = containers.contains(command.name);
            levels.push(match is_container {
                true => Level::Container,
                false if command.name.contains('|') => Level::Subcommand,
                false => Level::Plain,
            });
            if is_container && !command.accepts(1) {
                command.action = Action::Container;
            }
            let mut slot = hash(command.name.as_bytes());
            while slots[slot] != 0 {
                slot = (slot + 1) % SLOTS;
            }
            slots[slot] = index as u16 + 1;
        }
        Self { commands, levels, slots, is_redis_6: false }
    }

    /// The error in the words of the server.
    pub fn message(&self, unresolved: Unresolved, request: Request) -> Vec<u8> {
        match unresolved {
            Unresolved::WrongArity(name) => {
                format!("ERR wrong number of arguments for '{name}' command").into_bytes()
            }
            Unresolved::UnknownSubcommand => unknown_subcommand(request, false),
            Unresolved::Unknown => unknown_command(request, self.is_redis_6),
        }
    }

    pub fn commands(&self) -> &[Command] {
        &self.commands
    }

    /// By its name in any letter case, such as `GET` or `object|encoding`.
    pub fn get(&self, name: &str) -> Option<&Command> {
        self.find(name.as_bytes()).map(|index| &self.commands[index])
    }

    /// The command or subcommand of a request that is not empty.
    #[inline(always)]
    pub fn resolve(&self, request: Request) -> Result<&Command, Unresolved> {
        let mut index = self.find(request.arg(0)).ok_or(Unresolved::Unknown)?;
        match self.levels[index] {
            Level::Container if request.len() > 1 => {
                index =
                    self.find_subcommand(index, request).ok_or(Unresolved::UnknownSubcommand)?;
            }
            Level::Subcommand => return Err(Unresolved::Unknown),
            _ => {}
        }
        let command = &self.commands[index];
        match command.accepts(request.len()) {
            true => Ok(command),
            false => Err(Unresolved::WrongArity(command.name)),
        }
    }

    #[inline(always)]
    fn find(&self, name: &[u8]) -> Option<usize> {
        let mut slot = hash(name);
        loop {
            let index = usize::from(self.slots[slot % SLOTS].checked_sub(1)?);
            let known = self.commands[index].name.as_bytes();
            if known.len() == name.len()
                && known.iter().zip(name).all(|(known, given)| *known == given.to_ascii_lowercase())
            {
                return Some(index);
            }
            slot += 1;
        }
    }

    /// For Redis 6.2, a wrong one is left to its container.
    #[inline(never)]
    fn find_subcommand(&self, container: usize, request: Request) -> Option<usize> {
        let subcommand = Some(request.arg(1)).filter(|name| name.len() < 64);
        let found = subcommand.and_then(|name| self.find(&[request.arg(0), b"|", name].concat()));
        match self.is_redis_6 {
            true => {
                found.filter(|at| self.commands[*at].accepts(request.len())).or(Some(container))
            }
            false => found,
        }
    }
}

/// Ignores letter case. The table's contents are fixed, so clients cannot crowd it.
#[inline(always)]
fn hash(name: &[u8]) -> usize {
    let folded =
        name.iter().take(32).fold(0u32, |sum, byte| sum.rotate_left(5) ^ u32::from(byte | 32));
    (folded.wrapping_mul(0x9E37_79B1) >> (32 - SLOTS.ilog2())) as usize
}

fn review(reported: &Reported) -> Command {
    let reviewed = known_commands().get(&reported.name);
    // A later server that moves a command's keys has made it a command nobody has reviewed.
    let is_reviewed = match reviewed {
        Some(known) => overlay::keys(known) == overlay::keys(reported),
        None => overlay::is_reviewed_module(reported),
    };
    let keys = overlay::keys(reported).unwrap_or(Keys::None);
    Command {
        name: reviewed.map_or_else(|| intern(&reported.name), |known| known.name.as_str()),
        number: number(&reported.name),
        arity: reported.arity,
        flags: reported.flags | overlay::flags(&reported.name) | overlay::repeatable(reported),
        cost: Cost::of(&reported.name, reported.flags),
        growth: Growth::of(&reported.name, reported.flags, keys),
        keys,
        action: match is_reviewed {
            true => overlay::action(reported),
            false => Action::Refuse(Refusal::Unreviewed),
        },
    }
}

fn number(name: &String) -> u16 {
    static NAMES: LazyLock<Vec<&String>> = LazyLock::new(|| known_commands().keys().collect());
    assert!(NAMES.len() < Command::OF_A_MODULE.into(), "`Command::OF_A_MODULE` must be raised");
    NAMES.binary_search(&name).map_or(Command::OF_A_MODULE, |at| at as u16)
}

/// Keeps each name that a server reports, once, so that a `Command` can be copied freely.
fn intern(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let interned = names.get(name).copied().unwrap_or_else(|| String::from(name).leak());
    names.insert(interned);
    interned
}
