//! Who may log in as a tenant, beyond what the file says.

use std::sync::Arc;

use super::Tenant;
use crate::PasswordHash;

#[derive(Clone, Debug)]
pub struct Access {
    /// Besides `Tenant::password`.
    pub passwords: Vec<(PasswordHash, Rights)>,
    /// Why nobody may log in.
    pub bar: Option<Bar>,
    /// Whether the API added it, so that no file declares it.
    pub is_added: bool,
    /// Counts the tenants that have had this id, from 1.
    pub life: u32,
    /// When the last of the earlier ones was gone, in Unix milliseconds, or 0.
    pub since_ms: i64,
}

impl Default for Access {
    fn default() -> Self {
        Self { passwords: Vec::new(), bar: None, is_added: false, life: 1, since_ms: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rights {
    #[default]
    Full,
    ReadOnly,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bar {
    Suspended,
    /// Its data is being erased.
    Removing,
    /// Its settings do not fit this gateway's file, for this reason.
    Invalid(Arc<str>),
}

impl Tenant {
    pub fn has_passwords(&self) -> bool {
        self.password.is_some() || !self.access.passwords.is_empty()
    }

    /// `None` if it is none of the tenant's passwords.
    pub fn rights_of(&self, given: PasswordHash) -> Option<Rights> {
        let main = self.password.map(|hash| (hash, Rights::Full));
        let mut all = main.iter().chain(&self.access.passwords);
        all.find(|(hash, _)| *hash == given).map(|(_, rights)| *rights)
    }
}
