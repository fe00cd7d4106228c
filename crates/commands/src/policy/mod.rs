//! What a tenant's policy makes of a request: whether it may run, and with which TTLs.

mod lists;
mod sizes;
mod ttl;
mod values;

use cotenant_resp::Request;
use cotenant_tenancy::config::Policy;

use crate::{Command, Flags, Keys, Table, glob};
use lists::CommandSet;
pub use lists::{check_listed, check_names};
pub use sizes::{element_width, holds_values};
pub use ttl::{FollowUp, Targets, TtlEffect, TtlPlan};
pub use values::{StringUse, adds_elements};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    Denied,
    /// With the limit.
    Value(usize),
    Elements(usize),
    /// Only the server can find this one.
    Collection(usize),
}

/// A policy, prepared for use on every request.
pub struct Rules {
    pub policy: Policy,
    denied: CommandSet,
    /// Commands that need more than their sizes compared.
    singled_out: CommandSet,
    /// Those among them that need nothing more unless their values may be compressed.
    for_compression: CommandSet,
    max_value: usize,
    max_elements: usize,
}

impl Rules {
    pub fn new(policy: &Policy, known: &Table) -> Self {
        let (mut denied, mut singled_out) = (CommandSet::default(), CommandSet::default());
        let mut for_compression = CommandSet::default();
        let has_lists = policy.allow.is_some() || !policy.deny.is_empty();
        for command in known.commands().iter().filter(|_| *policy != Policy::default()) {
            denied.set(command, has_lists && lists::denies(policy, command));
            let needs_a_look = denied.has(command)
                || (policy.max_value.is_some() && sizes::reaches_by_offset(command))
                || (policy.replica_reads.is_some() && command.flags.has(Flags::READONLY))
                || (policy.max_collection.is_some() && adds_elements(command))
                || (!policy.ttl.is_empty() && TtlEffect::of(command).is_some());
            let meets_compression =
                !policy.compression.stored_patterns.is_empty() && StringUse::of(command).is_some();
            singled_out.set(command, needs_a_look || meets_compression);
            for_compression.set(command, meets_compression && !needs_a_look);
        }
        singled_out.set_modules(has_lists || !policy.ttl.is_empty());
        Self {
            policy: policy.clone(),
            denied,
            singled_out,
            for_compression,
            max_value: policy.max_value.map_or(usize::MAX, |size| size.as_usize()),
            max_elements: policy.max_elements.unwrap_or(usize::MAX),
        }
    }

    /// True only if the request is allowed and needs no TTL. A few comparisons, for the fast path.
    #[inline(always)]
    pub fn waves_through(&self, command: &Command, request: Request) -> bool {
        (!self.singled_out.has(command) || self.spares(command, request))
            & (request.bytes().len() <= self.max_value)
            & (request.len() <= self.max_elements)
    }

    #[inline(never)]
    fn spares(&self, command: &Command, request: Request) -> bool {
        let patterns = &self.policy.compression.stored_patterns;
        let mut is_spared = self.for_compression.has(command) && command.keys != Keys::Sort;
        if is_spared {
            let visit = |at| is_spared &= !glob::matches_any(patterns, request.arg(at));
            command.keys.for_each(request, visit);
        }
        is_spared
    }

    pub fn denies(&self, command: &Command) -> bool {
        match command.number {
            Command::OF_A_MODULE => lists::denies(&self.policy, command),
            _ => self.denied.has(command),
        }
    }

    pub fn check(&self, command: &Command, request: Request) -> Result<(), Breach> {
        if self.waves_through(command, request) {
            Ok(())
        } else if self.denies(command) {
            Err(Breach::Denied)
        } else if sizes::largest_value(command, request) > self.max_value {
            Err(Breach::Value(self.max_value))
        } else if sizes::elements(command, request) > self.max_elements {
            Err(Breach::Elements(self.max_elements))
        } else {
            Ok(())
        }
    }

    /// For a key that is being set without a TTL.
    pub fn default_ttl_ms(&self, key: &[u8], chance: impl FnOnce() -> f64) -> Option<i64> {
        ttl::default_ms(ttl::rule_of(&self.policy.ttl, key)?, chance)
    }

    /// How the TTL rules change a request, if they do. `chance` is from 0 to 1, for the jitter.
    pub fn ttl_plan(
        &self,
        command: &Command,
        request: Request,
        now_ms: impl FnOnce() -> i64,
        chance: &mut dyn FnMut() -> f64,
    ) -> Option<TtlPlan> {
        if self.policy.ttl.is_empty() || !self.singled_out.has(command) {
            return None;
        }
        ttl::plan(&self.policy.ttl, command, request, now_ms(), chance)
    }
}

/// Whether a name is among some that are separated by spaces.
fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}
