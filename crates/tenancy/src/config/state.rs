//! Where what happens at run time is kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::file::File;
use super::{Diagnostic, Pool, Source};

#[derive(Clone, Debug)]
pub struct State {
    pub pool: Option<String>,
    /// The names of all pools as the file orders them, for the default.
    pub pool_order: Vec<String>,
    /// `None` for a configuration that is not from a file, unless it names one.
    pub dir: Option<PathBuf>,
}

pub(super) fn resolve(
    source: &Source,
    file: &File,
    pools: &BTreeMap<String, Pool>,
) -> Result<State, Diagnostic> {
    if let Some(name) = file.state_pool.as_ref().filter(|name| pools[name.get_ref()].exclusive) {
        return Err((source
            .at(name.span(), "this pool is exclusive, so its tenant would see the state"))
        .help("name a shared pool, or leave `state_pool` out"));
    }
    let mut order = Vec::from_iter(file.pools.keys());
    order.sort_by_key(|name| name.span().start);
    let folder = source.path.parent().unwrap_or(Path::new(""));
    Ok(State {
        pool: file.state_pool.as_ref().map(|name| name.get_ref().clone()),
        pool_order: order.into_iter().map(|name| name.get_ref().clone()).collect(),
        dir: file.state_dir.as_ref().map(|dir| folder.join(dir.get_ref())),
    })
}

/// Beside the file, unless that is a pipe or a device.
pub(super) fn default_dir(file: &Path) -> Option<PathBuf> {
    (file.is_file() && !file.starts_with("/dev")).then(|| file.with_extension("state"))
}
