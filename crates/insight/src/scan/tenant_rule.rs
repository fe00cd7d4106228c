//! Which tenant a key belongs to, by its name.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

const MAX_ID_BYTES: usize = 128;

/// The start of a key with `<id>` where the tenant's id stands, and `*` for one varying part:
/// `tenant:<id>`, `<id>/` or `*:org-<id>.`. With nothing after `<id>`, the id ends at a colon.
///
/// Hash-tag braces around the id or the whole start, and a database suffix such as `@3`, are not
/// part of the id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TenantRule {
    text: String,
    /// The literal runs before the id, with a `*` between each two.
    before: Vec<Vec<u8>>,
    after: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner<'a> {
    pub id: &'a [u8],
    /// Where the id stands in the key, with its braces and its suffix.
    pub span: Range<usize>,
}

impl Default for TenantRule {
    fn default() -> Self {
        "tenant:<id>".parse().expect("the default rule is valid")
    }
}

impl FromStr for TenantRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [before, after] = text.split("<id>").collect::<Vec<_>>()[..] else {
            return Err("a rule has `<id>` once, where the tenant stands, as in `tenant:<id>`");
        };
        // Braces are optional in every rule, and whatever follows the id's end is not looked at.
        let (before, after) = match (before.strip_suffix('{'), after.strip_prefix('}')) {
            (Some(before), Some(after)) => (before, after),
            _ => (before, after),
        };
        if before.ends_with('*') || before.contains("**") || after.starts_with('*') {
            return Err(
                "a `*` in a rule needs a separator after it and before it, as in `*:<id>:`",
            );
        }
        let after = after.split('*').next().unwrap_or_default().into();
        Ok(Self { text: text.into(), before: before.split('*').map(Into::into).collect(), after })
    }
}

impl fmt::Display for TenantRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TenantRule {
    #[inline]
    pub fn owner<'a>(&self, key: &'a [u8]) -> Option<Owner<'a>> {
        let first = &self.before[0];
        // Comparing with an empty vector is slow; see `cotenant_tenancy::Prefix`.
        let in_tag = !(first.is_empty() || key.starts_with(first));
        let mut rest = match in_tag {
            true => key.strip_prefix(b"{")?.strip_prefix(&first[..])?,
            false => &key[first.len()..],
        };
        for literal in &self.before[1..] {
            rest = &rest[memchr::memmem::find(rest, literal)? + literal.len()..];
        }
        let length = match &self.after[..] {
            // Without a prefix, only the colon tells a tenant from a plain key.
            [] if rest.len() == key.len() => rest.iter().position(|&byte| byte == b':')?,
            [] => rest.iter().position(|&byte| byte == b':').unwrap_or(rest.len()),
            after => memchr::memmem::find(rest, after)?,
        };
        let start = key.len() - rest.len();
        let mut id = without_database(&rest[..length]);
        let mut end = start + length;
        if let [b'{', inner @ .., b'}'] = id {
            id = without_database(inner);
        } else if in_tag && let Some(brace) = id.iter().position(|&byte| byte == b'}') {
            (id, end) = (without_database(&id[..brace]), start + brace);
        }
        (1..=MAX_ID_BYTES).contains(&id.len()).then_some(Owner { id, span: start..end })
    }
}

#[inline]
fn without_database(id: &[u8]) -> &[u8] {
    let digits = id.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    id[..id.len() - digits].strip_suffix(b"@").filter(|_| digits > 0).unwrap_or(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(rule: &str, key: &str) -> Option<String> {
        let owner = rule.parse::<TenantRule>().unwrap().owner(key.as_bytes())?;
        Some(String::from_utf8(owner.id.into()).unwrap())
    }

    #[test]
    fn the_default_rule_knows_every_stored_form() {
        for id_part in ["acme", "acme@3", "{acme}", "{acme}@3", "{acme@3}", "acme:d0tw"] {
            assert_eq!(id("tenant:<id>", &format!("tenant:{id_part}:k")).unwrap(), "acme");
        }
        assert_eq!(id("tenant:<id>", "{tenant:acme}:k").unwrap(), "acme");
        assert_eq!(id("tenant:<id>", "tenant:acme").unwrap(), "acme");
        for key in ["", "tenant:", "tenant::k", "tenant:{}:k", "tenants:a:k", "x:tenant:a:k"] {
            assert_eq!(id("tenant:<id>", key), None, "{key}");
        }
    }

    #[test]
    fn other_rules_choose_the_prefix_and_the_end() {
        assert_eq!(id("<id>", "acme:k").unwrap(), "acme");
        assert_eq!(id("<id>", "plain"), None);
        assert_eq!(id("*:org-<id>/*", "prod:org-7/users").unwrap(), "7");
        assert_eq!(id("app:{<id>}:", "app:{a@b.c}:k").unwrap(), "a@b.c");
        for rule in ["tenant:", "<id>:<id>", "*<id>", "<id>*"] {
            assert!(rule.parse::<TenantRule>().is_err(), "{rule}");
        }
    }
}
