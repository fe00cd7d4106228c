//! A tenant's function libraries: wrapped and renamed on a shared pool, as they are on its own.

use std::collections::BTreeMap;

use cotenant_commands::Table;
use cotenant_resp::{Commands, Frame};
use cotenant_scripts::{FunctionNames, Library, source_of_library};
use cotenant_tenancy::config::Endpoint;

use crate::info::{is_withheld, table_of};
use crate::keyspace::bytes_of;
use crate::{Error, Keyspace, Result};

/// From a first line such as `#!lua name=library`.
fn name_of(source: &[u8]) -> Option<&[u8]> {
    let mut words = source.split(|byte| *byte == b'\n').next()?.split(u8::is_ascii_whitespace);
    words.find_map(|word| word.strip_prefix(b"name="))
}

impl Keyspace {
    /// The tenant's own texts, in order.
    pub(crate) async fn libraries(&mut self) -> Result<Vec<Vec<u8>>> {
        let at = self.primaries().await?.swap_remove(0);
        Ok(self.libraries_on(&at).await?.into_keys().collect())
    }

    /// Whether no other application can have keys or libraries on its servers.
    pub(crate) fn has_whole_server(&self) -> bool {
        self.is_exclusive() && self.namespace.channels().stored().is_empty()
    }

    /// Nothing says whose a library is where the tenant has only a prefix of an exclusive server.
    fn owns_its_libraries(&self) -> bool {
        !self.is_exclusive() || self.has_whole_server()
    }

    /// Whether `set_libraries` would take over, delete or replace any that are there now.
    pub(crate) async fn has_libraries_in_the_way(&mut self, sources: &[Vec<u8>]) -> Result<bool> {
        let (is_owner, present) = (self.owns_its_libraries(), self.libraries().await?);
        let clashes =
            |text: &Vec<u8>| sources.iter().any(|it| it != text && name_of(it) == name_of(text));
        Ok(present.iter().any(|text| is_owner || clashes(text)))
    }

    /// Deletes the function libraries that are known to be the tenant's.
    pub async fn purge_libraries(&mut self) -> Result<()> {
        self.set_libraries(&[]).await
    }

    /// Makes these the tenant's only libraries, on every primary, since slots can move to any.
    pub(crate) async fn set_libraries(&mut self, sources: &[Vec<u8>]) -> Result<()> {
        for at in self.pool.layout().await?.primaries() {
            let present = self.libraries_on(at).await?;
            let is_owner = self.owns_its_libraries();
            for (_, name) in present.iter().filter(|(it, _)| is_owner && !sources.contains(it)) {
                self.call_on(at, 0, &Commands::one(&[b"FUNCTION", &b"DELETE"[..], name])).await?;
            }
            let missing: Vec<_> = sources.iter().filter(|it| !present.contains_key(*it)).collect();
            self.load_libraries(at, &missing).await?;
        }
        Ok(())
    }

    pub(crate) async fn load_libraries(
        &mut self,
        at: &Endpoint,
        sources: &[&Vec<u8>],
    ) -> Result<()> {
        if sources.is_empty() {
            return Ok(());
        }
        let commands = self.ask(at, &Commands::one(&["COMMAND"])).await?;
        let table = table_of(commands.first()?);
        for source in sources {
            // A failed load can put extra frames on the wire, but then the job stops here.
            let text = self.stored_library(source, &table)?;
            let load = Commands::one(&[b"FUNCTION", &b"LOAD"[..], b"REPLACE", &text]);
            self.call_on(at, 0, &load).await?;
        }
        Ok(())
    }

    pub(crate) fn stored_library(&self, source: &[u8], table: &Table) -> Result<Vec<u8>> {
        if self.is_exclusive() {
            return Ok(source.to_vec());
        }
        let wrapped = Library::wrap(source, &FunctionNames::new(&self.tenant), table);
        wrapped.map(|library| library.stored).map_err(|rejected| {
            let why = rejected.0.escape_ascii();
            Error::Failed(format!("a shared pool cannot hold one of the function libraries: {why}"))
        })
    }

    /// The stored name of each of the tenant's texts.
    async fn libraries_on(&mut self, at: &Endpoint) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let pattern = match self.is_exclusive() {
            true => b"*".to_vec(),
            false => FunctionNames::new(&self.tenant).store(b"*"),
        };
        let list = [b"FUNCTION", &b"LIST"[..], b"LIBRARYNAME", &pattern, b"WITHCODE"];
        let replies = self.ask(at, &Commands::one(&list)).await?;
        // Redis 6.2 has no functions, and a user that may not list them cannot have loaded any.
        if is_withheld(replies.first()?) {
            return Ok(BTreeMap::new());
        }
        let read = |library: Frame| {
            let field = |name| bytes_of(library.field(name).ok_or_else(Error::malformed)?);
            let source = match field("library_code")? {
                text if self.is_exclusive() => Some(text),
                text => source_of_library(&text),
            };
            let later = || Error::Failed("a library was stored by a later cotenant".into());
            Ok((source.ok_or_else(later)?, field("library_name")?))
        };
        Error::check(replies.first()?, &self.pool.name)?.items().map(read).collect()
    }
}
