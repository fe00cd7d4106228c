//! Puts the files in lua/ together on one line, leaving out the parts that a text cannot reach.
//!
//! Their names in capitals are filled in here: a part becomes a function, and `IS_X(name)` becomes
//! a chain of comparisons, which unlike a table costs nothing to set up on each call.

use std::sync::LazyLock;

use cotenant_commands::policy::{StringUse, TtlEffect, adds_elements};
use cotenant_commands::{Command, Flags, Growth, Keys, Table};

use crate::instrument::{FREE_GLOBALS, Needs};
use crate::lua::{Kind, Lexer};
use crate::specs::{Handling, Specs};

/// The tokens of one file.
pub(crate) type Part = LazyLock<Vec<&'static str>>;

static CORE: Part = Part::new(|| tokens(include_str!("../lua/core.lua")));
static COMMANDS: Part = Part::new(|| tokens(include_str!("../lua/commands.lua")));
pub(crate) static COMPRESSED: Part = Part::new(|| tokens(include_str!("../lua/compressed.lua")));
pub(crate) static GROWTH: Part = Part::new(|| tokens(include_str!("../lua/growth.lua")));
static GUARDED: Part = Part::new(|| tokens(include_str!("../lua/guarded.lua")));
static GLOB: Part = Part::new(|| tokens(include_str!("../lua/glob.lua")));
static LIBRARY: Part = Part::new(|| tokens(include_str!("../lua/library.lua")));
pub(crate) static MEND: Part = Part::new(|| tokens(crate::MEND));
static POLICY: Part = Part::new(|| tokens(include_str!("../lua/policy.lua")));
static SANDBOX: Part = Part::new(|| tokens(include_str!("../lua/sandbox.lua")));
static SCOPED: Part = Part::new(|| tokens(include_str!("../lua/scoped.lua")));
static SORT: Part = Part::new(|| tokens(include_str!("../lua/sort.lua")));
static TTL: Part = Part::new(|| tokens(include_str!("../lua/ttl.lua")));

fn tokens(source: &'static str) -> Vec<&'static str> {
    let mut lexer = Lexer::new(source.as_bytes());
    std::iter::repeat_with(|| lexer.token().expect("the runtime is Lua"))
        .take_while(|token| token.kind != Kind::End)
        .map(|token| &source[token.span()])
        .collect()
}

pub(crate) struct Runtime<'a> {
    needs: &'a Needs<'a>,
    specs: Specs<'a>,
    name_prefix: &'a str,
    is_trial: bool,
    out: String,
}

impl<'a> Runtime<'a> {
    pub fn new(table: &'a Table, needs: &'a Needs<'a>) -> Self {
        let specs = Specs::new(table, needs);
        Self { needs, specs, name_prefix: "", is_trial: false, out: String::new() }
    }

    pub fn for_script(mut self) -> String {
        // The core ends in `return run`.
        self.part(&CORE);
        self.out + "(cotenant_body,KEYS,ARGV)"
    }

    pub fn for_guard(mut self, check: &Part) -> String {
        for token in GUARDED.iter() {
            if *token == "CHECK" { self.function(check, true) } else { self.push(token) }
        }
        self.out
    }

    pub fn for_library(mut self, name_prefix: &'a str, is_trial: bool) -> String {
        (self.name_prefix, self.is_trial) = (name_prefix, is_trial);
        self.part(&LIBRARY);
        self.out
    }

    fn part(&mut self, part: &Part) {
        let mut tokens = part.iter();
        while let Some(token) = tokens.next() {
            let simple = |last| self.specs.simple(Keys::Range { first: 1, last, step: 1 });
            let chain = match *token {
                "IS_ONE_KEY" => name_is_among(simple(1)),
                "IS_TWO_KEYS" => name_is_among(simple(2)),
                "IS_ANY_KEYS" => name_is_among(simple(-1)),
                "IS_FREE_GLOBAL" => name_is_among(FREE_GLOBALS.into_iter()),
                _ => {
                    self.fill(token);
                    continue;
                }
            };
            // Its `(name)`.
            tokens.nth(2);
            self.push(&chain);
        }
    }

    fn fill(&mut self, token: &str) {
        match token {
            "CORE" => self.function(&CORE, true),
            "COMMANDS" => self.function(&COMMANDS, true),
            "GLOB" => self.function(&GLOB, true),
            "POLICY" => self.function(&POLICY, self.specs.reach(|_| true)),
            "TTL" => self.function(&TTL, self.specs.reach(|c| TtlEffect::of(c).is_some())),
            "GROWTH" => self.function(&GROWTH, self.specs.reach(adds_elements)),
            "COMPRESSED" => {
                self.function(&COMPRESSED, self.specs.reach(|c| StringUse::of(c).is_some()));
            }
            "MEND" => self.function(&MEND, self.specs.reach(|c| c.flags.has(Flags::FLAWED))),
            "FLAWED" => self.names(|c| c.flags.has(Flags::FLAWED)),
            "ADDING" => self.names(adds_elements),
            // lua/sort.lua has what it reads checked by itself.
            "ON_STRINGS" => self.names(|c| StringUse::of(c).is_some() && c.keys != Keys::Sort),
            "SANDBOX" => self.function(&SANDBOX, self.needs.guard),
            "SCOPED" => {
                self.function(&SCOPED, self.specs.reach(|c| Handling::of(c) == Handling::Scoped));
            }
            "SORT" => self.function(&SORT, self.specs.reach(|c| c.keys == Keys::Sort)),
            "SPECS" => self.push(&format!("'{}'", self.specs.list())),
            "CONTAINERS" => self.push(&format!("'{}'", self.specs.containers())),
            "GROWING" => self.names(|c| c.growth.is_refused_when_full()),
            "CREEPING" => self.names(|c| c.growth == Growth::Creeps),
            "WRITING" => self.names(|c| c.flags.has(Flags::WRITE)),
            "NAME_PREFIX" => self.push(&format!("'{}'", self.name_prefix)),
            "IS_TRIAL" => self.push(&self.is_trial.to_string()),
            "USES_GUARD" => self.push(&self.needs.guard.to_string()),
            "USES_METATABLES" => self.push(&self.needs.metatables.to_string()),
            "USES_PCALL" => self.push(&self.needs.pcall.to_string()),
            _ => self.push(token),
        }
    }

    fn names(&mut self, wanted: impl Fn(&Command) -> bool) {
        self.push(&format!("'{}'", self.specs.names(wanted)));
    }

    fn function(&mut self, part: &Part, is_reachable: bool) {
        self.push("(function(...)");
        if is_reachable {
            self.part(part);
        }
        self.push("end)");
    }

    /// With a space only where two tokens would otherwise run together.
    fn push(&mut self, token: &str) {
        let joins = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        if self.out.ends_with(joins) && token.starts_with(joins) {
            self.out.push(' ');
        }
        self.out.push_str(token);
    }
}

fn name_is_among<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("({}false)", names.map(|name| format!("name=='{name}'or ")).collect::<String>())
}
