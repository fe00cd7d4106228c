//! Families: the keys of one tenant and one pattern. They say whose keys leak or expire at once.

use foldhash::HashMap;

use super::bounded::Heaviest;
use super::patterns::Patterns;
use crate::report::Tally;
use crate::text;

/// A pattern's number and a tenant's.
pub type FamilyId = (u64, u32);

struct Member {
    pattern: Vec<u8>,
    tenant: Option<Box<[u8]>>,
    /// The tenant as its keys spell it, if it is the pattern's first `*`.
    spelling: Option<Box<[u8]>>,
    tally: Tally,
}

#[derive(Clone)]
pub struct Family {
    /// Such as `tenant:*:cart:*`.
    pub pattern: String,
    pub tenant: Option<String>,
    /// Such as `tenant:acme:cart:*`.
    pub name: String,
    pub tally: Tally,
}

pub struct Families(Heaviest<FamilyId, Member>);

impl Families {
    pub fn new() -> Self {
        Self(Heaviest::new(28_000, |member| member.tally.keys))
    }

    /// `tenant` is the tenant's id, and how the key spells it.
    #[inline]
    pub fn add(
        &mut self,
        id: FamilyId,
        tally: &Tally,
        tenant: Option<(&[u8], Option<&[u8]>)>,
        pattern: impl FnOnce() -> Vec<u8>,
    ) {
        let new = || Member {
            pattern: pattern(),
            tenant: tenant.map(|(id, _)| id.into()),
            spelling: tenant.and_then(|(_, spelling)| spelling).map(Into::into),
            tally: Tally::default(),
        };
        if let Some(member) = self.0.entry(id, new) {
            member.tally.add(tally);
        }
    }

    /// Names each family by its final pattern. Several ids may then name the same family.
    pub fn finish(self, patterns: &Patterns) -> HashMap<FamilyId, Family> {
        let named = |member: Member| {
            let pattern = text::name(&patterns.resolve(&member.pattern));
            let name = match &member.spelling {
                Some(spelling) if pattern.matches('*').count() > 1 || !pattern.ends_with('*') => {
                    pattern.replacen('*', &text::name(spelling), 1)
                }
                _ => pattern.clone(),
            };
            Family {
                pattern,
                name,
                tenant: member.tenant.map(|id| text::name(&id)),
                tally: member.tally,
            }
        };
        self.0.map.into_iter().map(|(id, member)| (id, named(member))).collect()
    }
}
