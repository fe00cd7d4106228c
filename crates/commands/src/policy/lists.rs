//! Allow and deny lists, of commands, subcommands and ACL categories.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_tenancy::config::{Config, Diagnostic, Policy, suggest};

use crate::{Command, Flags, known_commands, overlay};

/// A bit for each known command, and one for all those of modules.
#[derive(Default)]
pub(super) struct CommandSet([u64; (Command::OF_A_MODULE as usize + 1) / 64]);

impl CommandSet {
    #[inline(always)]
    pub fn has(&self, command: &Command) -> bool {
        self.0[usize::from(command.number / 64) % self.0.len()] >> (command.number % 64) & 1 == 1
    }

    pub fn set(&mut self, command: &Command, is_member: bool) {
        self.set_bit(command.number, is_member);
    }

    pub fn set_modules(&mut self, are_members: bool) {
        self.set_bit(Command::OF_A_MODULE, are_members);
    }

    fn set_bit(&mut self, number: u16, is_set: bool) {
        self.0[usize::from(number / 64)] |= u64::from(is_set) << (number % 64);
    }
}

/// As in Redis, no list stops a client from logging in or leaving.
pub(super) fn denies(policy: &Policy, command: &Command) -> bool {
    let lists = |names: &[String]| names.iter().any(|name| covers(name, command));
    !command.flags.has(Flags::NO_AUTH)
        && (lists(&policy.deny) || policy.allow.as_deref().is_some_and(|allow| !lists(allow)))
}

fn covers(name: &str, command: &Command) -> bool {
    let Some(category) = name.strip_prefix('@') else {
        let rest = command.name.strip_prefix(name);
        return rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('|'));
    };
    match (category, known_commands().get(command.name)) {
        ("all", _) => true,
        (_, Some(known)) => known.categories.iter().any(|its| its == category),
        ("read", None) => command.flags.has(Flags::READONLY),
        ("write", None) => command.flags.has(Flags::WRITE),
        ("fast", None) => command.flags.has(Flags::FAST),
        ("slow", None) => !command.flags.has(Flags::FAST),
        _ => false,
    }
}

/// Fails at the first name in a list that is neither a command nor a category.
pub fn check_names(config: &Config) -> Result<(), Diagnostic> {
    check_listed(&config.command_names)
}

/// Each name comes with the error to give for it.
pub fn check_listed(names: &BTreeMap<String, Diagnostic>) -> Result<(), Diagnostic> {
    if names.is_empty() {
        return Ok(());
    }
    let categories = known_commands().values().flat_map(|command| &command.categories);
    let categories = categories.map(|name| format!("@{name}")).chain(["@all".into()]);
    let known: BTreeSet<String> = known_commands().keys().cloned().chain(categories).collect();
    let unknown = (names.iter())
        .filter(|(name, _)| !known.contains(*name) && !overlay::is_of_reviewed_family(name));
    let Some((name, error)) = unknown.min_by_key(|(_, error)| error.position) else {
        return Ok(());
    };
    let help = Some(suggest(name, known.iter().map(String::as_str)))
        .filter(|help| help.starts_with("did you mean"));
    let forms =
        "write a command, subcommand or ACL category: \"keys\", \"client|kill\", \"@write\"";
    Err(error.clone().help(help.as_deref().unwrap_or(forms)))
}
