//! Tokens of the admin API that were made at run time.
//!
//! Stored format: the state's record `token/<name>`, in JSON, has the token's hash. A token's text
//! begins with its name, so finding it takes no search.

use cotenant_jobs::now_ms;
use cotenant_pools::state::Change;
use cotenant_tenancy::config::Bar;
use cotenant_tenancy::{PasswordHash, Role, Secret, TenantId};
use serde::{Deserialize, Serialize};

use super::{Denial, Result, Tenants, Unconfirmed, no_tenant};

const TOKEN: &str = "token";

#[derive(Clone, Serialize, Deserialize)]
pub struct IssuedToken {
    hash: String,
    pub role: Role,
    pub created_at_ms: i64,
    /// The name of the token that made it.
    pub created_by: String,
}

impl Tenants {
    pub fn tokens(&self) -> Vec<(String, IssuedToken)> {
        self.shared.store.list(TOKEN).into_iter().map(|(name, it)| (name, it.value)).collect()
    }

    /// The name and the role of the token with this text.
    pub fn token(&self, text: &[u8]) -> Option<(String, Role)> {
        let (name, _) = str::from_utf8(text).ok()?.split_once('.')?;
        let token = self.shared.store.get::<IssuedToken>(TOKEN, name)?.value;
        (PasswordHash::try_from(token.hash).ok()? == PasswordHash::of(text))
            .then(|| (name.into(), token.role))
    }

    /// `by` is the name of the caller's token.
    pub async fn issue_token(
        &self,
        name: &str,
        role: &Role,
        by: &str,
    ) -> Result<(Secret, Unconfirmed)> {
        if !TenantId::is_valid(name.as_bytes()) {
            let form = "a token's name is 1 to 64 of the characters A-Z, a-z, 0-9, _ and -";
            return Err(Denial::Invalid(form.into()));
        }
        let text = Secret::new(format!("{name}.{}", hex::encode(rand::random::<[u8; 24]>())));
        let (hash, created_by) = (text.hash().to_hex(), by.into());
        let token = IssuedToken { hash, role: role.clone(), created_at_ms: now_ms(), created_by };
        let plan = || async {
            let directory = self.shared.directory();
            if self.is_in_file(name) || self.shared.store.get::<IssuedToken>(TOKEN, name).is_some()
            {
                return Err(Denial::Conflict(format!("there already is a token `{name}`")));
            }
            if let Some(id) = role.tenant() {
                let access = directory.tenants.get(id).map(|it| it.settings().access.clone());
                access.filter(|it| it.bar != Some(Bar::Removing)).ok_or_else(|| no_tenant(id))?;
            }
            Ok(vec![Change::put(TOKEN, name, 0, &token)])
        };
        Ok((text, self.commit(plan).await?))
    }

    pub async fn revoke_token(&self, name: &str) -> Result<Unconfirmed> {
        let plan = || async {
            match self.shared.store.get::<IssuedToken>(TOKEN, name) {
                Some(token) => Ok(vec![Change::remove(TOKEN, name, token.version)]),
                None if self.is_in_file(name) => Err(Denial::Conflict(format!(
                    "the file declares `{name}`: take it out and reload"
                ))),
                // What was given may be a token's text.
                None => Err(Denial::NotFound(
                    "there is no token of this name: a token's name is the part before its dot"
                        .into(),
                )),
            }
        };
        self.make_lasting(self.commit(plan).await).await
    }

    fn is_in_file(&self, name: &str) -> bool {
        self.shared.directory().file.tokens.iter().any(|token| token.name == name)
    }

    pub(super) fn plan_end_of_tokens(&self, id: &TenantId) -> Vec<Change> {
        let tokens = self.shared.store.list::<IssuedToken>(TOKEN).into_iter();
        let own = tokens.filter(|(_, token)| token.value.role.tenant() == Some(id));
        own.map(|(name, token)| Change::remove(TOKEN, &name, token.version)).collect()
    }
}
