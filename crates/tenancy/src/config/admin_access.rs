//! The `[admin]` section alone, for commands that talk to a running gateway.
//!
//! The rest of the file is not read, so the tenants' and pools' secrets need not be at hand.

use std::path::Path;

use serde::Deserialize;

use super::file::{AdminSection, Setting};
use super::{Admin, Diagnostic, Source, diagnostic, resolve};

#[derive(Deserialize)]
struct OnlyAdmin {
    admin: Setting<AdminSection>,
}

impl Admin {
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        let text = diagnostic::read(path)?;
        let source = Source::new(path, &text);
        let section = source.parse::<OnlyAdmin>()?.admin.ok_or_else(|| {
            Diagnostic::in_file(path, "there is no [admin] section, so the gateway has no API")
                .help("add [admin] with a `token`, and restart the gateway")
        })?;
        resolve::admin(&source, &section)
    }
}
