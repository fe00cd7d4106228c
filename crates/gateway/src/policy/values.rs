//! The stored form of a request that meets compressed values or `max_collection`.

use std::borrow::Cow;

use cotenant_commands::policy::{StringUse, adds_elements};
use cotenant_commands::{Command, ForeignName, glob};
use cotenant_compression::{MARK, Shown, pack};
use cotenant_resp::{Encode, Request, RequestBuf, RequestLimits, RequestParser, parse_int};
use cotenant_scripts::Guard;
use cotenant_tenancy::config::Compression;

use crate::request::{NOT_AN_INTEGER, Scope, Stop, Translation};
use crate::stats::Limit;
use crate::tenant::LocalTenant;

const OVER_LIMIT: &[u8] = b"-ERR tenant quota exceeded: max_collection";

/// Fetches the whole value only if it is compressed, and otherwise runs the command.
const WHOLE_IF_COMPRESSED: &str = "if redis.pcall('getrange',KEYS[1],0,#ARGV[1]-1)==ARGV[1] then \
    return {redis.call('get',KEYS[1])} end return redis.pcall(ARGV[2],KEYS[1],unpack(ARGV,3))";

enum Plan {
    /// For a command that asks for a part of a value.
    Part(Shown),
    /// A request to send in place of the client's, and what to make of its reply.
    Unpack(Option<RequestBuf>, Shown),
    Guard(Guard),
}

impl LocalTenant {
    pub fn may_be_compressed(&self, key: &[u8]) -> bool {
        glob::matches_any(&self.policy.borrow().rules.policy.compression.stored_patterns, key)
    }

    /// The stored form of a string.
    pub fn packed<'a>(&self, key: &[u8], value: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.may_be_compressed(key) {
            return value.into();
        }
        let rules = &self.policy.borrow().rules.policy.compression;
        let is_wanted = value.len() >= rules.least_bytes && glob::matches_any(&rules.patterns, key);
        let stored = pack(value, is_wanted.then_some(rules.codec));
        self.counts.compression_saved_bytes.add(value.len().saturating_sub(stored.len()) as u64);
        stored
    }

    /// What gives the original values of an MGET, if any of them may be compressed.
    pub fn shown_of_many(&self, request: Request) -> Option<Shown> {
        if self.policy.borrow().rules.policy.compression.stored_patterns.is_empty() {
            return None;
        }
        let chosen = request.args_from(1).map(|key| self.may_be_compressed(key));
        chosen.clone().any(|is_chosen| is_chosen).then(|| Shown::Values(chosen.collect()))
    }
}

impl Scope {
    /// Like `translate`. `None` for a request that needs nothing of this.
    pub fn translate_values(
        &self,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Option<Translation>, Stop> {
        let prepared = self.tenant.policy.borrow().clone();
        let policy = &prepared.rules.policy;
        let plan = match policy.max_collection.filter(|_| adds_elements(&command)) {
            Some(most) => Some(Plan::Guard(Guard::Growth(most))),
            None if policy.compression.stored_patterns.is_empty() => None,
            None => self.plan_for_strings(&policy.compression, &command, request)?,
        };
        Ok(match plan {
            None => None,
            Some(Plan::Unpack(changed, shown)) => {
                let request = changed.as_ref().map_or(request, RequestBuf::request);
                self.translate_names(command, request, out)?;
                Some(Translation::Shaped(Box::new(move |reply, out| shown.write(reply, out))))
            }
            Some(Plan::Part(shown)) => {
                let key = self.prefix().store(request.arg(1)).ok_or(ForeignName)?;
                let script = WHOLE_IF_COMPRESSED.as_bytes();
                let start = [b"EVAL", script, b"1", &key, MARK, request.arg(0)];
                out.bulks(&Vec::from_iter(start.into_iter().chain(request.args_from(2))));
                Some(Translation::Shaped(Box::new(move |reply, out| shown.write(reply, out))))
            }
            Some(Plan::Guard(guard)) => Some(self.guard(guard, command, request, out)?),
        })
    }

    fn plan_for_strings(
        &self,
        rules: &Compression,
        command: &Command,
        request: Request,
    ) -> Result<Option<Plan>, Stop> {
        let (Some(usage), mut keys) = (StringUse::of(command), Vec::new()) else { return Ok(None) };
        command.keys.for_each(request, |at| keys.push(at));
        let is_chosen = |at: &usize| self.tenant.may_be_compressed(request.arg(*at));

        let compares = |at| ["ifeq", "ifne", "ifdeq", "ifdne"].iter().any(|it| request.is(at, it));
        Ok(Some(match usage {
            StringUse::Follows if follows_into(&rules.stored_patterns, request, &keys) => {
                return Err(Stop::error(
                    "ERR the values may be stored compressed, so SORT cannot follow a pattern to them",
                ));
            }
            StringUse::Follows => return Ok(None),
            _ if !keys.iter().any(is_chosen) => return Ok(None),
            StringUse::Carries if keys.iter().all(is_chosen) => return Ok(None),
            StringUse::Stores(_) if command.name == "set" && (3..request.len()).any(compares) => {
                Plan::Guard(Guard::Compressed)
            }
            StringUse::Carries | StringUse::Inspects => Plan::Guard(Guard::Compressed),
            StringUse::Stores(behind) => {
                let mut args: Vec<Cow<[u8]>> = request.args_from(0).map(Cow::from).collect();
                for at in keys.into_iter().filter(|at| at + behind < request.len()) {
                    args[at + behind] =
                        self.tenant.packed(request.arg(at), request.arg(at + behind));
                }
                Plan::Unpack(Some(RequestBuf::new(&args)), Shown::Value)
            }
            StringUse::Gets => Plan::Unpack(None, Shown::Value),
            StringUse::GetsMany => {
                Plan::Unpack(None, Shown::Values(keys.iter().map(is_chosen).collect()))
            }
            StringUse::Measures => Plan::Part(Shown::Length),
            StringUse::GetsRange => {
                let ends = parse_int(request.arg(2)).zip(parse_int(request.arg(3)));
                let (first, last) = ends.ok_or_else(|| Stop::error(NOT_AN_INTEGER))?;
                Plan::Part(Shown::Range(first, last))
            }
        }))
    }

    pub fn guard(
        &self,
        guard: Guard,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        let (mut stored, mut parser) = (Vec::new(), RequestParser::default());
        self.translate_names(command, request, &mut stored)?;
        let limits = RequestLimits { bytes: stored.len(), arguments: stored.len() };
        let (stored, _) = parser.parse(&stored, limits).ok().flatten().expect("we have encoded it");
        guard.wrap(&command, stored, self.protocol, out).map_err(|error| Stop::Error(error.0))?;
        let stats = self.tenant.stats.clone();
        Ok(Translation::Shaped(Box::new(move |reply, out| {
            if reply.starts_with(OVER_LIMIT) {
                stats.refused(Limit::Collection, command.name);
            }
            Guard::restore(&command, reply, out);
        })))
    }
}

/// Whether a pattern of SORT may name a string that one of these globs matches.
fn follows_into(globs: &[String], sort: Request, keys: &[usize]) -> bool {
    fn start<'a>(text: &'a [u8], wild: &[u8]) -> &'a [u8] {
        text.split(|byte| wild.contains(byte)).next().unwrap_or_default()
    }
    let is_pattern = |at: &&usize| **at > 2 && !sort.is(**at - 1, "store");
    keys.iter().filter(is_pattern).map(|at| sort.arg(*at)).any(|pattern| {
        let head = start(pattern, b"*");
        let names_field = pattern[head.len()..].windows(3).any(|it| it.starts_with(b"->"));
        let overlaps = |glob: &[u8]| glob.starts_with(head) || head.starts_with(glob);
        !names_field && globs.iter().any(|glob| overlaps(start(glob.as_bytes(), b"*?[\\")))
    })
}
