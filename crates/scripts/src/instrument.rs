//! Changes to a tenant's text, none of which moves anything to another line.
//!
//! Loops and functions count ticks. Globals that are not known to be harmless are read through
//! the sandbox. The runtime's own variables start with `cotenant_`, and the tenant's never do.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::lua::{Global, NotLua, Outline, outline};

/// Globals that reach nothing of the server's or a neighbour's.
#[rustfmt::skip]
pub(crate) const FREE_GLOBALS: [&str; 24] = [
    "ARGV", "KEYS", "_VERSION", "assert", "bit", "cmsgpack", "coroutine", "error", "gcinfo",
    "ipairs", "next", "os", "pairs", "pcall", "rawequal", "rawget", "select", "struct", "table",
    "tonumber", "tostring", "type", "unpack", "xpcall",
];

#[rustfmt::skip]
const FREE_API: [&str; 17] = [
    "LOG_DEBUG", "LOG_NOTICE", "LOG_VERBOSE", "LOG_WARNING", "REDIS_VERSION", "REDIS_VERSION_NUM",
    "REPL_ALL", "REPL_AOF", "REPL_NONE", "REPL_REPLICA", "REPL_SLAVE", "error_reply",
    "replicate_commands", "set_repl", "setresp", "sha1hex", "status_reply",
];

const RESERVED: &[u8] = b"cotenant_";

const TICK: &str =
    " cotenant_ticks=cotenant_ticks-1 if cotenant_ticks<0 then cotenant_check() end ";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Chunk {
    Script,
    Library,
}

pub(crate) struct Instrumented<'a> {
    /// Declares what the runtime provides, and the function `cotenant_body`.
    pub text: Vec<u8>,
    pub needs: Needs<'a>,
}

/// Which parts of the runtime a text can reach.
#[derive(Default)]
pub(crate) struct Needs<'a> {
    /// The strings in the text that may be names of commands.
    pub strings: BTreeSet<&'a [u8]>,
    /// It may call a command that it does not spell out.
    pub any_command: bool,
    pub guard: bool,
    pub pcall: bool,
    pub metatables: bool,
}

pub(crate) fn instrument(source: &[u8], chunk: Chunk) -> Result<Instrumented<'_>, NotLua> {
    let outline = outline(source)?;
    let mut editor = Editor { edits: Vec::new(), needs: Needs::default(), chunk };
    editor.needs.strings = outline.strings.iter().copied().filter(|s| s.len() < 32).collect();
    editor.keep_lines_of_tail_calls(&outline);
    // Of receivers that start at the same place, the outer one was noted later.
    for receiver in outline.repeated.iter().rev() {
        editor.surround(receiver.clone(), "cotenant_guard(':rep')(");
        editor.needs.guard = true;
    }
    editor.guard_globals(&outline.globals);
    for variable in outline.variables.iter().filter(|name| name.text.starts_with(RESERVED)) {
        let at = variable.start + RESERVED.len();
        editor.edits.push((at..at, "_".into()));
    }

    let mut text = b"local cotenant_ticks,cotenant_check,cotenant_call,cotenant_pcall,\
        cotenant_guard,cotenant_keep local function cotenant_body("
        .to_vec();
    text.extend(if outline.is_vararg { &b"...) "[..] } else { b") " });
    // A tick goes before whatever else starts where a body does.
    let ticks = outline.bodies.iter().map(|at| (*at..*at, TICK.to_owned()));
    let mut edits: Vec<_> = ticks.chain(editor.edits).collect();
    // In `f(x)g(y)`, what closes the first call goes before what opens the second.
    edits.sort_by_key(|(range, replacement)| (range.start, replacement != ")"));
    let mut copied = 0;
    for (range, replacement) in edits {
        text.extend(&source[copied..range.start]);
        text.extend(replacement.bytes());
        copied = range.end;
    }
    text.extend(&source[copied..]);
    text.extend(b"\nend ");
    Ok(Instrumented { text, needs: editor.needs })
}

struct Editor<'a> {
    /// Edits at the same place apply in this order.
    edits: Vec<(Range<usize>, String)>,
    needs: Needs<'a>,
    chunk: Chunk,
}

impl Editor<'_> {
    fn surround(&mut self, range: Range<usize>, opening: &str) {
        self.edits.push((range.start..range.start, format!(" {opening}")));
        self.edits.push((range.end..range.end, ")".into()));
    }

    /// The real functions are written in C, so calling one in tail position keeps the caller's
    /// frame. Their stand-ins are Lua, and would lose it.
    fn keep_lines_of_tail_calls(&mut self, outline: &Outline) {
        for (call, [first, last]) in &outline.tail_calls {
            let is_library = matches!(*first, b"redis" | b"server" | b"cjson" | b"math" | b"_G");
            let name = last.to_ascii_lowercase();
            if is_library || name.ends_with(b"call") || name == b"rep" {
                self.surround(call.clone(), "cotenant_keep(");
            }
        }
    }

    fn guard_globals(&mut self, globals: &[Global]) {
        // Settings and seeds are private to a run, so all uses of such a library must agree.
        let any = |wanted: &dyn Fn(&str, Option<&str>) -> bool| {
            globals.iter().map(parts).any(|(name, field)| wanted(name, field))
        };
        let own_json = any(&|name, field| {
            name == "_G" || name == "cjson" && !matches!(field, Some("encode" | "decode" | "null"))
        });
        let own_math = any(&|name, field| {
            name == "_G" || name == "math" && matches!(field, None | Some("randomseed"))
        });
        let has_views = any(&|name, field| {
            matches!((name, field), ("_G", _) | ("redis" | "server" | "string", None))
        });
        for global in globals {
            let (name, field) = parts(global);
            self.needs.metatables |= name == "setmetatable" || name == "_G";
            match (name, field) {
                ("redis" | "server", Some(field)) if FREE_API.contains(&field) => {}
                ("redis" | "server", Some(field @ ("call" | "pcall"))) => self.call(global, field),
                ("redis" | "server", Some("register_function")) => {
                    self.guard(global.name.span(), name);
                }
                ("redis" | "server", Some(field @ ("log" | "acl_check_cmd"))) => {
                    self.needs.any_command |= field == "acl_check_cmd";
                    self.guard_field(global, &format!("redis.{field}"));
                }
                ("string", Some("rep")) => self.guard_field(global, "string.rep"),
                ("string", Some(_)) => {}
                ("cjson", _) if !own_json => {}
                ("math", _) if !own_math => {}
                ("setmetatable" | "rawset", _) if !(has_views || own_json || own_math) => {}
                (name, _) if FREE_GLOBALS.contains(&name) => {}
                (name, _) => {
                    let reaches_server = matches!(name, "redis" | "server" | "_G");
                    self.needs.any_command |= reaches_server;
                    self.needs.pcall |= reaches_server;
                    self.guard(global.name.span(), name);
                }
            }
        }
    }

    fn call(&mut self, global: &Global, method: &str) {
        self.needs.any_command |= global.first_argument.is_none();
        self.needs.pcall |= method == "pcall";
        match global.field {
            // Elsewhere the real one may not exist, which must be an error.
            Some([dot, field]) if self.chunk == Chunk::Script && global.name.text == b"redis" => {
                self.edits.push((global.name.span(), " ".into()));
                self.edits.push((dot.span(), String::new()));
                self.edits.push((field.span(), format!("cotenant_{method}")));
            }
            _ => self.guard_field(global, &format!("redis.{method}")),
        }
    }

    fn guard_field(&mut self, global: &Global, name: &str) {
        let last = global.field.map_or(global.name, |[_, field]| field);
        self.guard(global.name.start..last.span().end, name);
    }

    fn guard(&mut self, range: Range<usize>, name: &str) {
        self.needs.guard = true;
        self.surround(range, &format!("cotenant_guard('{name}',"));
    }
}

fn parts<'a>(global: &Global<'a>) -> (&'a str, Option<&'a str>) {
    let word = |name| str::from_utf8(name).expect("names are ASCII");
    (word(global.name.text), global.field.map(|[_, field]| word(field.text)))
}
