//! What each user may do, worked out from ACL LIST. Password hashes are not kept.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Default)]
pub struct Acl {
    /// The enabled ones.
    pub users: Vec<User>,
    /// The commands of each category that a rule names.
    pub categories: BTreeMap<String, BTreeSet<String>>,
    /// Commands that were renamed, or that this version lacks.
    pub missing: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct User {
    pub name: String,
    pub has_password: bool,
    /// Without their `~` or `%R~`.
    pub key_patterns: Vec<String>,
    pub has_all_channels: bool,
    /// The command rules of the user, and then of each selector.
    pub rule_sets: Vec<Vec<String>>,
}

impl User {
    /// None if the user is switched off.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix("user ")?.split(' ');
        let name = words.next()?.into();
        let mut user =
            Self { name, has_password: true, rule_sets: vec![Vec::new()], ..Self::default() };
        for mut word in words {
            if let Some(first) = word.strip_prefix('(') {
                user.rule_sets.push(Vec::new());
                word = first;
            }
            if user.rule_sets.len() > 1 {
                word = word.strip_suffix(')').unwrap_or(word);
            }
            match word.as_bytes() {
                b"off" => return None,
                b"nopass" => user.has_password = false,
                b"&*" => user.has_all_channels = true,
                [b'~' | b'%', ..] => {
                    user.key_patterns.extend(word.split_once('~').map(|(_, keys)| keys.into()))
                }
                [b'+' | b'-', ..] => user.rule_sets.last_mut()?.push(word.into()),
                _ => {}
            }
        }
        Some(user)
    }

    pub fn is_confined(&self) -> bool {
        !self.key_patterns.is_empty() && !self.key_patterns.iter().any(|pattern| pattern == "*")
    }

    pub fn categories(&self) -> impl Iterator<Item = &str> {
        let rules = self.rule_sets.iter().flatten();
        rules.filter_map(|rule| rule[1..].strip_prefix('@')).filter(|name| *name != "all")
    }
}

/// `config` of `config|set`.
pub fn container(command: &str) -> &str {
    command.split('|').next().unwrap_or(command)
}

impl Acl {
    pub fn open_users(&self) -> impl Iterator<Item = &User> {
        self.users.iter().filter(|user| !user.has_password)
    }

    /// Those of `commands` that `user` may run. The last rule that covers a command decides.
    pub fn allowed<'a>(&self, user: &User, commands: &[&'a str]) -> Vec<&'a str> {
        let may_run = |command: &&str| {
            let names = [*command, container(command)];
            let covers = |rule: &&String| match rule[1..].strip_prefix('@') {
                Some("all") => true,
                Some(category) => (self.categories.get(category))
                    .is_some_and(|members| names.iter().any(|name| members.contains(*name))),
                None => names.contains(&&rule[1..]),
            };
            let allows = |rules: &Vec<String>| {
                rules.iter().rfind(covers).is_some_and(|rule| rule.starts_with('+'))
            };
            !self.missing.contains(names[1]) && user.rule_sets.iter().any(allows)
        };
        commands.iter().copied().filter(may_run).collect()
    }
}

/// They stop the server, erase it, or take it over.
pub const DANGEROUS: [&str; 5] = ["flushall", "flushdb", "keys", "shutdown", "config|set"];

pub const SCRIPTING: [&str; 6] =
    ["eval", "evalsha", "eval_ro", "evalsha_ro", "fcall", "function|load"];

/// Key patterns do not apply to these, so they show or change what belongs to other users.
pub const LEAKY: [&str; 19] = [
    "scan",
    "keys",
    "randomkey",
    "flushall",
    "flushdb",
    "swapdb",
    "monitor",
    "psync",
    "sync",
    "slowlog|get",
    "pubsub|channels",
    "client|tracking",
    "client|list",
    "client|kill",
    "script|flush",
    "function|load",
    "function|flush",
    "config|set",
    "acl|setuser",
];
