//! Problems in a TOML file, each with its line and, where there is one, the fix.
//!
//! A diagnostic never quotes the line or the value: either could hold a password.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::de::DeserializeOwned;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub path: PathBuf,
    /// Line and column, from 1.
    pub position: Option<(usize, usize)>,
    pub message: String,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn in_file(path: &Path, message: impl Into<String>) -> Self {
        Self { path: path.into(), position: None, message: message.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some((line, column)) = self.position {
            write!(f, ":{line}:{column}")?;
        }
        write!(f, ": {}", self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Diagnostic {}

/// A file's text, for turning byte ranges into positions.
pub struct Source<'a> {
    pub path: &'a Path,
    text: &'a str,
    line_starts: Vec<usize>,
}

impl<'a> Source<'a> {
    pub fn new(path: &'a Path, text: &'a str) -> Self {
        let breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        Self { path, text, line_starts: std::iter::once(0).chain(breaks).collect() }
    }

    pub fn at(&self, span: Range<usize>, message: impl Into<String>) -> Diagnostic {
        let line = self.line_starts.partition_point(|start| *start <= span.start);
        let before = self.text.get(self.line_starts[line - 1]..span.start).unwrap_or_default();
        let column = before.trim_start_matches('\u{feff}').chars().count() + 1;
        Diagnostic { position: Some((line, column)), ..Diagnostic::in_file(self.path, message) }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        toml::from_str(self.text).map_err(|error| {
            let (message, help) = explain(error.message());
            let diagnostic = match error.span() {
                Some(span) => self.at(span, message),
                None => Diagnostic::in_file(self.path, message),
            };
            let line = diagnostic.position.and_then(|(line, _)| self.text.lines().nth(line - 1));
            let is_syntax = self.text.parse::<toml::Table>().is_err();
            let help = line.filter(|_| is_syntax).and_then(lookalike).map(String::from).or(help);
            Diagnostic { help, ..diagnostic }
        })
    }
}

/// Reads any TOML file of ours, such as a budget file.
pub fn parse_toml<T: DeserializeOwned>(path: &Path) -> Result<T, Diagnostic> {
    Source::new(path, &read(path)?).parse()
}

pub(super) fn read(path: &Path) -> Result<String, Diagnostic> {
    std::fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => Diagnostic::in_file(path, "it is not UTF-8 text")
            .help("save it as UTF-8; PowerShell's > and Notepad's \"Unicode\" write UTF-16"),
        _ => Diagnostic::in_file(path, format!("cannot read it: {error}")),
    })
}

/// What editors and web pages put in, and a line that looks right then has wrong.
fn lookalike(line: &str) -> Option<&'static str> {
    line.chars().find_map(|character| match character {
        '\r' => Some("save it with LF or CRLF line ends"),
        '“' | '”' | '‘' | '’' => Some("this line has curly quotes: type straight ones"),
        '\u{a0}' | '\u{200b}' => Some("this line has a no-break or zero-width space: retype it"),
        _ => None,
    })
}

/// Names the likely meaning of a misspelt name, or else all the choices.
pub fn suggest<'a>(wrong: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<&str> = choices.into_iter().collect();
    let likeness = |choice: &str| {
        strsim::normalized_damerau_levenshtein(&wrong.to_lowercase(), &choice.to_lowercase())
    };
    match choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) >= 0.6 => format!("did you mean `{best}`?"),
        Some(_) => format!("the choices here are {}", choices.join(", ")),
        None => "none is defined".into(),
    }
}

/// Rewords serde's messages, which quote values and know nothing of settings.
fn explain(message: &str) -> (String, Option<String>) {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field") {
        let name = quoted.next().unwrap_or_default();
        return (format!("unknown setting `{name}`"), Some(suggest(name, quoted)));
    }
    if message.starts_with("missing field") {
        return (format!("`{}` is missing", quoted.next().unwrap_or_default()), None);
    }
    let mismatch = message.starts_with("invalid type") || message.starts_with("invalid value");
    if let Some((_, expected)) = message.rsplit_once(", expected ").filter(|_| mismatch) {
        let (expected, help) = match expected {
            "a string" | "path string" => ("text", Some("put it in double quotes")),
            "a sequence" => ("a list", Some("write it as [\"first\", \"second\"]")),
            "a boolean" => ("true or false", Some("write it in lower case, without quotes")),
            "u16" | "u32" | "u64" | "usize" => ("a whole number, without quotes", None),
            "f64" => ("a number, without quotes", None),
            _ if expected.starts_with("a nonzero") => {
                ("a whole number from 1, without quotes", Some("leave it out for the default"))
            }
            _ if expected == "a map" || expected.starts_with("struct ") => {
                ("a section", Some("start it with a line such as [pools.main] or [tenants.acme]"))
            }
            _ => (expected, None),
        };
        return (format!("expected {expected}"), help.map(String::from));
    }
    if message.starts_with("key with no value") {
        return (message.into(), Some("a line is name = value, a [section] or a # comment".into()));
    }
    let unquoted = message.contains("must be quoted") || message.contains("invalid float");
    let help = "text, sizes and addresses go in double quotes, as in \"512mb\"";
    (message.into(), unquoted.then(|| help.into()))
}
