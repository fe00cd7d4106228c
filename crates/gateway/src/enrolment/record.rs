//! What has been done to a tenant at run time, and what follows from it together with the file.
//!
//! This is a stored format: the state's record `tenant/<id>`, in JSON, with the version in `format`,
//! which is 1. It outlasts the tenant, to count those that have had the id.

use cotenant_pools::state::Place;
use cotenant_tenancy::PasswordHash;
use cotenant_tenancy::config::{self, Access, Bar, Rights, Settings};
use serde::{Deserialize, Serialize};

pub const TENANT: &str = "tenant";
pub const FORMAT: u32 = 1;
const MAX_PASSWORDS: usize = 8;
const MAX_RETIRED: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub life: u32,
    pub since_ms: i64,
    pub is_added: bool,
    /// For a tenant of the file, they take the place of the file's.
    pub settings: Settings,
    /// Oldest first.
    pub passwords: Vec<Password>,
    /// The hashes of the file's passwords that have been rotated, newest first. Once the file has
    /// another, that is the only one with full rights.
    #[serde(default)]
    pub retired: Vec<String>,
    /// Where earlier tenants have left keys under the id, because they could not be erased.
    #[serde(default)]
    pub abandoned: Vec<Place>,
    /// Its removal erases nothing.
    #[serde(default)]
    pub is_abandoning: bool,
    pub is_suspended: bool,
    pub is_removing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Password {
    pub hash: String,
    pub is_read_only: bool,
    pub ends_at_ms: Option<i64>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            format: FORMAT,
            life: 1,
            since_ms: 0,
            is_added: false,
            settings: Settings::new(),
            passwords: Vec::new(),
            retired: Vec::new(),
            abandoned: Vec::new(),
            is_abandoning: false,
            is_suspended: false,
            is_removing: false,
        }
    }
}

impl Record {
    /// What is left once the tenant has been removed.
    pub fn ended(self, now_ms: i64) -> Self {
        Self { life: self.life + 1, since_ms: now_ms, ..self.of_the_id() }
    }

    /// Only what outlasts a tenant.
    pub fn of_the_id(self) -> Self {
        let Self { life, since_ms, retired, abandoned, .. } = self;
        Self { life, since_ms, retired, abandoned, ..Self::default() }
    }

    /// Whether the file's password is the only one with full rights.
    pub fn follows_file(&self, of_file: Option<PasswordHash>) -> bool {
        !self.is_added && of_file.is_none_or(|hash| !self.retired.contains(&hash.to_hex()))
    }

    /// Those that are good now. `of_file` is the password that the file gives the tenant.
    pub fn passwords(&self, of_file: Option<PasswordHash>, now_ms: i64) -> Vec<Password> {
        let follows_file = self.follows_file(of_file);
        let of_file = of_file.filter(|_| follows_file).map(PasswordHash::to_hex);
        let of_file = of_file.map(|hash| Password { hash, is_read_only: false, ends_at_ms: None });
        let own = self.passwords.iter().filter(|it| it.is_read_only || !follows_file);
        let own = own.filter(|it| it.ends_at_ms.is_none_or(|end| now_ms < end));
        of_file.into_iter().chain(own.cloned()).collect()
    }

    /// Adds a password. The earlier ones with the same rights end at `overlap_ends_ms` at the latest.
    pub fn rotate(
        &mut self,
        new: Password,
        of_file: Option<PasswordHash>,
        (now_ms, overlap_ends_ms): (i64, i64),
    ) -> Result<(), &'static str> {
        let (mut all, is_read_only) = (self.passwords(of_file, now_ms), new.is_read_only);
        if all.iter().any(|it| it.hash == new.hash && it.is_read_only != is_read_only) {
            return Err("a read-only password must differ from those with full rights");
        }
        for old in all.iter_mut().filter(|it| it.is_read_only == is_read_only) {
            old.ends_at_ms = Some(old.ends_at_ms.unwrap_or(i64::MAX).min(overlap_ends_ms));
        }
        all.retain(|it| it.hash != new.hash && it.ends_at_ms.is_none_or(|end| now_ms < end));
        if all.len() >= MAX_PASSWORDS {
            return Err("a tenant has at most 8 passwords at a time: revoke the old ones first");
        }
        all.push(new);
        self.passwords.retain(|it| it.is_read_only != is_read_only);
        self.passwords.extend(all.into_iter().filter(|it| it.is_read_only == is_read_only));
        of_file.into_iter().filter(|_| !is_read_only).for_each(|hash| self.retire(hash));
        Ok(())
    }

    /// No file gives the tenant this password any more.
    pub fn retire(&mut self, of_file: PasswordHash) {
        if !self.is_added {
            let hash = of_file.to_hex();
            self.retired.retain(|it| *it != hash);
            self.retired.insert(0, hash);
            self.retired.truncate(MAX_RETIRED);
        }
    }

    /// When the next password ends.
    pub fn next_end_ms(&self, now_ms: i64) -> Option<i64> {
        self.passwords.iter().filter_map(|it| it.ends_at_ms).filter(|end| now_ms < *end).min()
    }

    /// Gives a tenant its passwords, and says whether it may log in.
    pub fn apply_to(&self, tenant: &mut config::Tenant, now_ms: i64) {
        let decode = |it: Password| {
            let rights = if it.is_read_only { Rights::ReadOnly } else { Rights::Full };
            Some((PasswordHash::try_from(it.hash).ok()?, rights))
        };
        let passwords = self.passwords(tenant.password, now_ms).into_iter();
        let mut passwords = Vec::from_iter(passwords.filter_map(decode));
        let newest = passwords.iter().rposition(|(_, rights)| *rights == Rights::Full);
        // Without its password it must not be taken for a tenant that needs none.
        let unguessable = tenant.password.map(|_| PasswordHash::of(&rand::random::<[u8; 32]>()));
        tenant.password = newest.map(|at| passwords.remove(at).0).or(unguessable);
        let bar = match (self.is_removing, self.is_suspended) {
            (true, _) => Some(Bar::Removing),
            (_, true) => Some(Bar::Suspended),
            _ => tenant.access.bar.take(),
        };
        let Self { is_added, life, since_ms, .. } = *self;
        tenant.access = Access { passwords, bar, is_added, life, since_ms };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(text: &str) -> PasswordHash {
        PasswordHash::of(text.as_bytes())
    }

    fn password(text: &str) -> Password {
        Password {
            hash: hash(text).to_hex(),
            is_read_only: text.starts_with("ro"),
            ends_at_ms: None,
        }
    }

    fn good(record: &Record, of_file: &str, now_ms: i64) -> String {
        let passwords = record.passwords(Some(hash(of_file)), now_ms);
        let is_good = |text: &&str| passwords.iter().any(|it| it.hash == hash(text).to_hex());
        Vec::from_iter(["file", "edited", "a", "b", "ro"].into_iter().filter(is_good)).join(" ")
    }

    #[test]
    fn an_overlap_ends_and_is_never_prolonged() {
        let (mut record, file) = (Record::default(), Some(hash("file")));
        record.rotate(password("a"), file, (0, 10)).unwrap();
        record.rotate(password("ro"), file, (1, 1)).unwrap();
        record.rotate(password("b"), file, (5, 20)).unwrap();
        assert_eq!(
            [9, 10, 20].map(|at| good(&record, "file", at)),
            ["file a b ro", "a b ro", "b ro"]
        );
        assert_eq!([9, 10, 20].map(|at| record.next_end_ms(at)), [Some(10), Some(20), None]);
    }

    #[test]
    fn a_new_password_in_the_file_ends_all_others_with_full_rights() {
        let (mut record, file) = (Record::default(), Some(hash("file")));
        record.rotate(password("ro"), file, (0, 0)).unwrap();
        assert_eq!(good(&record, "file", 1), "file ro");
        record.rotate(password("a"), file, (0, 10)).unwrap();
        assert_eq!(good(&record, "edited", 1), "edited ro");
        record.rotate(password("b"), Some(hash("edited")), (2, 5)).unwrap();
        assert_eq!(good(&record, "edited", 3), "edited b ro");
        assert_eq!(good(&record, "file", 5), "b ro");
        assert_eq!(good(&record.ended(6), "file", 7), "");
    }

    #[test]
    fn passwords_are_bounded_and_have_one_meaning() {
        let mut record = Record { is_added: true, ..Record::default() };
        let mut rotate = |new| record.rotate(new, None, (0, 10));
        (0..8).for_each(|number| rotate(password(&number.to_string())).unwrap());
        assert!(rotate(password("8")).is_err());
        assert!(rotate(Password { is_read_only: true, ..password("7") }).is_err());
        assert!(rotate(password("7")).is_ok());
    }
}
