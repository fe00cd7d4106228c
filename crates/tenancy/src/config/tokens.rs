//! The file's further tokens for the admin API.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use super::file::{File, Setting};
use super::{Diagnostic, SecretSetting, Source};
use crate::{PasswordHash, Role, Secret, TenantId};

#[derive(Clone, Debug)]
pub struct Token {
    pub name: String,
    pub hash: PasswordHash,
    pub role: Role,
}

impl Token {
    /// The name of the one in `[admin]` itself.
    pub const MAIN: &str = "admin";
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TokenSection {
    token: Setting<Secret>,
    token_env: Setting<String>,
    token_file: Setting<PathBuf>,
    role: Option<String>,
    tenant: Option<TenantId>,
}

pub(super) type TokenSections = BTreeMap<Spanned<String>, TokenSection>;

/// All of the file's tokens, the main one first.
pub(super) fn resolve(
    source: &Source,
    file: &File,
    main: Option<&Secret>,
) -> Result<Vec<Token>, Diagnostic> {
    let main =
        main.map(|it| Token { name: Token::MAIN.into(), hash: it.hash(), role: Role::Admin });
    let mut tokens = Vec::from_iter(main);
    for (name, section) in file.admin.iter().flat_map(|admin| &admin.get_ref().tokens) {
        let error = |message: &str| source.at(name.span(), message);
        let TokenSection { token: inline, token_env: env, token_file, role, tenant } = section;
        let secret = SecretSetting { name: "token", inline, env, file: token_file }.read(source)?;
        let missing =
            || error("this has no token").help("add `token`, `token_env` or `token_file`");
        let hash = secret.ok_or_else(missing)?.get_ref().hash();
        if tokens.iter().any(|other| other.hash == hash || other.name == *name.get_ref()) {
            return Err(error("another token has the same name, or the same text"));
        }
        if tenant.as_ref().is_some_and(|id| !file.tenants.keys().any(|it| it.get_ref() == id)) {
            return Err(error("its tenant is not in this file")
                .help("for a tenant that the API added, use `cotenant token create`"));
        }
        let role = Role::parse(role.as_deref(), tenant.clone()).map_err(error)?;
        tokens.push(Token { name: name.get_ref().clone(), hash, role });
    }
    Ok(tokens)
}
