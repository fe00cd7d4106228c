//! The subcommands of FUNCTION, on the tenant's own libraries.
//!
//! Libraries live on the server, which saves and replicates them. Each command has a link of its
//! own, because the errors of a library that is loading can put extra frames on the wire.

use std::sync::Arc;
use std::time::Duration;

use cotenant_commands::{Command, Table};
use cotenant_resp::{Encode, Frame, Frames, Request};
use cotenant_scripts::{FunctionNames, Library, passed_trial, source_of_library};
use cotenant_snapshot::payload::{FUNCTIONS_RDB_VERSION, Payload, seal_libraries};

use super::copies::{change_everywhere, latest_copy};
use super::manage::{NOT_BUSY, is_plain_flush};
use super::pace::note_slow;
use crate::backend::on_errand;
use crate::backend::{Commands, Failure, LinkId, call};
use crate::client::ClientId;
use crate::request::{Answer, Scope, Stop, encoded};
use crate::worker::Worker;

/// Of all of a tenant's libraries as they are stored, which is at least three times their text.
const STORED_BYTES: usize = 16 << 20;
/// The server's own limit on loading a library.
const LOAD_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) type Reply = Result<Vec<u8>, Stop>;

impl Worker {
    pub(super) fn manage_functions(
        &mut self,
        id: ClientId,
        scope: Scope,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        if command.name == "function|kill" {
            return Err(Stop::error(NOT_BUSY));
        }
        self.require_idle(id)?;
        let turn = self.pace(&scope.tenant.shared, None)?;
        let (table, request) =
            (Arc::clone(&self.nodes[scope.tenant.node()].table), request.to_buf());
        let answer = Answer::later(async move {
            let _turn = turn;
            let work = async |link| {
                let names = &scope.tenant.scripts.function_names;
                let (libraries, request) =
                    (Libraries { link, names, table, scope: &scope }, request.request());
                match command.name {
                    "function|load" => libraries.load(request).await,
                    "function|delete" => libraries.delete(request.arg(2)).await,
                    "function|flush" => libraries.flush(request).await,
                    "function|list" => libraries.list(request).await,
                    "function|dump" => libraries.dump().await,
                    "function|restore" => libraries.restore(request).await,
                    _ => libraries.stats().await,
                }
            };
            let work_on = async |node| on_errand(node, scope.protocol, work).await;
            match command.name {
                "function|list" | "function|dump" | "function|stats" => {
                    work_on(latest_copy(&scope.tenant).await?).await
                }
                _ => change_everywhere(&scope.tenant, work_on).await,
            }
        })?;
        self.give(id, answer);
        Ok(())
    }
}

struct Libraries<'a> {
    link: LinkId,
    names: &'a FunctionNames,
    table: Arc<Table>,
    scope: &'a Scope,
}

/// A library's stored name and text.
pub(super) type Stored = (Vec<u8>, Vec<u8>);

/// From a reply to FUNCTION LIST WITHCODE.
pub(super) fn stored_in(listing: &[u8]) -> Vec<Stored> {
    let text = |library: Frame, name| Some(library.field(name)?.string()?.to_vec());
    let stored = |library| Some((text(library, "library_name")?, text(library, "library_code")?));
    Frames::new(listing).flat_map(Frame::items).filter_map(stored).collect()
}

impl Libraries<'_> {
    /// The reply to the last of the commands, unless any of them fails.
    async fn run(&self, commands: Commands) -> Reply {
        let replies = call(self.link, commands).await?;
        let last = Frames::new(&replies).last().ok_or(Failure::MayHaveRun)?;
        match Frames::new(&replies).chain(last.items()).find_map(Frame::error) {
            Some(error) => Err(Stop::Error(self.names.show_error(error))),
            None => Ok(last.raw().to_vec()),
        }
    }

    async fn listing(&self, pattern: &[u8], with_code: bool) -> Reply {
        let pattern = self.names.store(pattern);
        let words = [b"FUNCTION", &b"LIST"[..], b"LIBRARYNAME", &pattern, b"WITHCODE"];
        self.run(Commands::one(&words[..4 + usize::from(with_code)])).await
    }

    async fn stored(&self) -> Result<Vec<Stored>, Stop> {
        Ok(stored_in(&self.listing(b"*", true).await?))
    }

    /// Wraps a library, and has the server check it without keeping it.
    async fn vet(&self, source: &[u8], replaces: bool) -> Result<Library, Stop> {
        let library = Library::wrap(source, self.names, &self.table)?;
        match self.run(load_command(&library.trial, replaces)).await {
            Err(Stop::Error(error)) if !passed_trial(&error) => {
                if error.ends_with(b"FUNCTION LOAD timeout") {
                    note_slow(&self.scope.tenant, LOAD_TIMEOUT);
                }
                Err(Stop::Error(error))
            }
            _ => Ok(library),
        }
    }

    async fn load(&self, request: Request<'_>) -> Reply {
        let last = request.len() - 1;
        if let Some(at) = (2..last).find(|at| !request.is(*at, "replace")) {
            return Err(Stop::error([b"ERR Unknown option given: ", request.arg(at)].concat()));
        }
        let library = self.vet(request.arg(last), last > 2).await?;
        check_room(&self.stored().await?, std::slice::from_ref(&library))?;
        self.run(load_command(&library.stored, last > 2)).await?;
        encoded(|out| out.bulk(self.names.show(&library.name).unwrap_or_default()))
    }

    async fn delete(&self, name: &[u8]) -> Reply {
        self.run(Commands::one(&[b"FUNCTION", &b"DELETE"[..], &self.names.store(name)])).await
    }

    async fn flush(&self, request: Request<'_>) -> Reply {
        if !is_plain_flush(request) {
            return Err(Stop::error(match request.len() {
                3 => "ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into(),
                _ => too_many_arguments(request),
            }));
        }
        self.run(deletions(&self.stored().await?).and(&["EXEC"])).await?;
        encoded(Encode::ok)
    }

    async fn list(&self, request: Request<'_>) -> Reply {
        let (mut pattern, mut with_code, mut at) = (None, false, 2);
        while at < request.len() {
            if !with_code && request.is(at, "withcode") {
                with_code = true;
            } else if pattern.is_none() && request.is(at, "libraryname") {
                at += 1;
                let missing = || Stop::error("ERR library name argument was not given");
                pattern = Some(request.get(at).ok_or_else(missing)?);
            } else {
                return Err(Stop::error([b"ERR Unknown argument ", request.arg(at)].concat()));
            }
            at += 1;
        }
        let listing = self.listing(pattern.unwrap_or(b"*"), with_code).await?;
        let mut out = Vec::new();
        Frames::new(&listing).try_for_each(|libraries| self.show_all(libraries, &mut out))?;
        Ok(out)
    }

    /// A list of libraries or of functions, as the tenant knows them.
    fn show_all(&self, list: Frame, out: &mut Vec<u8>) -> Result<(), Stop> {
        out.raw(list.header());
        for item in list.items() {
            out.raw(item.header());
            for (field, value) in item.pairs() {
                out.raw(field.raw());
                match (field.text(), value.string()) {
                    (Some("library_name" | "name"), Some(name)) => {
                        out.bulk(self.names.show(name).unwrap_or_default());
                    }
                    (Some("library_code"), Some(stored)) => out.bulk(source(stored)?),
                    (Some("functions"), _) => self.show_all(value, out)?,
                    _ => out.raw(value.raw()),
                }
            }
        }
        Ok(())
    }

    async fn stats(&self) -> Reply {
        let (listing, protocol) = (self.listing(b"*", false).await?, self.scope.protocol);
        let libraries = || Frames::new(&listing).flat_map(Frame::items);
        let functions = libraries().filter_map(|it| it.field("functions")).flat_map(Frame::items);
        encoded(|out| {
            out.map(protocol, 2);
            out.bulk("running_script");
            out.null(protocol);
            out.bulk("engines");
            out.map(protocol, 1);
            out.bulk("LUA");
            out.map(protocol, 2);
            out.bulk("libraries_count");
            out.int(libraries().count() as i64);
            out.bulk("functions_count");
            out.int(functions.count() as i64);
        })
    }

    /// The payload holds the tenant's own texts, so any server can restore it.
    async fn dump(&self) -> Reply {
        let stored = self.stored().await?;
        let sources = stored.iter().map(|(_, text)| source(text)).collect::<Result<Vec<_>, _>>()?;
        encoded(|out| out.bulk(seal_libraries(sources, FUNCTIONS_RDB_VERSION)))
    }

    async fn restore(&self, request: Request<'_>) -> Reply {
        let (flushes, replaces) = (request.is(3, "flush"), request.is(3, "replace"));
        if request.len() > 4 {
            return Err(Stop::error(too_many_arguments(request)));
        } else if request.len() == 4 && !(flushes || replaces || request.is(3, "append")) {
            return Err(Stop::error(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
        let sources = Payload::open(request.arg(2)).and_then(|it| it.libraries(STORED_BYTES / 3));
        let (old, mut new) = (self.stored().await?, Vec::new());
        for source in sources.map_err(|error| Stop::error(format!("ERR {error}")))? {
            new.push(self.vet(&source, true).await?);
            check_room(if flushes { &[] } else { &old }, &new)?;
        }
        let restore = |commands: Commands, texts: Vec<&Vec<u8>>, replaces: bool| {
            let payload = seal_libraries(texts, FUNCTIONS_RDB_VERSION);
            let policy: &[u8] = if replaces { b"REPLACE" } else { b"APPEND" };
            commands.and(&[b"FUNCTION", &b"RESTORE"[..], &payload, policy])
        };
        let texts = new.iter().map(|library| &library.stored).collect();
        let replacement = restore(deletions(if flushes { &old } else { &[] }), texts, replaces);
        if let Err(error) = self.run(replacement.and(&["EXEC"])).await {
            // A transaction has no rollback.
            if flushes {
                let texts = old.iter().map(|(_, text)| text).collect();
                self.run(restore(Commands::default(), texts, true)).await?;
            }
            return Err(error);
        }
        encoded(Encode::ok)
    }
}

fn load_command(text: &[u8], replaces: bool) -> Commands {
    let start = [&b"FUNCTION"[..], b"LOAD", b"REPLACE"];
    Commands::one(&[&start[..2 + usize::from(replaces)], &[text]].concat())
}

/// An open transaction that deletes these libraries.
fn deletions(libraries: &[Stored]) -> Commands {
    libraries.iter().fold(Commands::one(&["MULTI"]), |commands, (name, _)| {
        commands.and(&[b"FUNCTION", &b"DELETE"[..], name])
    })
}

fn check_room(old: &[Stored], new: &[Library]) -> Result<(), Stop> {
    let kept =
        old.iter().filter(|(name, _)| !new.iter().any(|it| it.name.eq_ignore_ascii_case(name)));
    let texts = kept.map(|(_, text)| text).chain(new.iter().map(|library| &library.stored));
    match texts.map(Vec::len).sum::<usize>() > STORED_BYTES {
        true => Err(Stop::error("ERR tenant quota exceeded: its libraries would take over 16 MiB")),
        false => Ok(()),
    }
}

fn source(stored: &[u8]) -> Reply {
    source_of_library(stored)
        .ok_or_else(|| Stop::error("ERR a library is stored in a format that this gateway lacks"))
}

fn too_many_arguments(request: Request) -> String {
    let name = request.arg(1).escape_ascii();
    format!("ERR unknown subcommand or wrong number of arguments for '{name}'. Try FUNCTION HELP.")
}
