//! Where a record names its tenant.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use cotenant_tenancy::TenantId;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess};
use serde_json::value::RawValue;

use crate::record::Record;

/// Written `header:NAME`, `key`, `key-prefix:SEPARATOR` or `json:POINTER`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TenantSource {
    Header(String),
    Key,
    KeyPrefix(String),
    /// The steps of an RFC 6901 pointer into the value.
    Json(Vec<String>),
    /// The last header of this name: on a record that we set aside, the one that we added.
    LastHeader(String),
}

/// Why a record has no tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoTenant {
    #[error("missing-tenant")]
    Missing,
    #[error("invalid-tenant")]
    Invalid,
    #[error("ambiguous-tenant")]
    Ambiguous,
    #[error("invalid-json")]
    NotJson,
}

impl TenantSource {
    /// A well-formed tenant id. Only `Json` looks at the value.
    pub fn tenant_of<'a>(&self, record: Record<'a>) -> Result<Cow<'a, [u8]>, NoTenant> {
        let id: Cow<'a, [u8]> = match self {
            Self::Header(name) => only_header(record, name)?.into(),
            Self::LastHeader(name) => {
                let last = record.headers().filter(|h| h.name == name.as_bytes()).last();
                last.and_then(|header| header.value).ok_or(NoTenant::Missing)?.into()
            }
            Self::Key => record.key().ok_or(NoTenant::Missing)?.into(),
            Self::KeyPrefix(separator) => {
                let key = record.key().ok_or(NoTenant::Missing)?;
                let end = memchr::memmem::find(key, separator.as_bytes());
                key[..end.ok_or(NoTenant::Missing)?].into()
            }
            Self::Json(path) => json_id(record.value().ok_or(NoTenant::Missing)?, path)?,
        };
        if TenantId::is_valid(&id) { Ok(id) } else { Err(NoTenant::Invalid) }
    }
}

fn only_header<'a>(record: Record<'a>, name: &str) -> Result<&'a [u8], NoTenant> {
    let mut values = record.headers().filter(|h| h.name == name.as_bytes()).map(|h| h.value);
    let first = values.next().ok_or(NoTenant::Missing)?;
    if values.any(|value| value != first) {
        return Err(NoTenant::Ambiguous);
    }
    first.ok_or(NoTenant::Missing)
}

fn json_id<'a>(value: &'a [u8], path: &[String]) -> Result<Cow<'a, [u8]>, NoTenant> {
    let mut json = serde_json::Deserializer::from_slice(value);
    let mut found = Err(NoTenant::Missing);
    let search = Search { path, found: &mut found };
    search.deserialize(&mut json).and_then(|()| json.end()).map_err(|_| NoTenant::NotJson)?;
    match found?.as_bytes() {
        b"null" => Err(NoTenant::Missing),
        escaped if escaped.contains(&b'\\') => serde_json::from_slice::<String>(escaped)
            .map(|id| id.into_bytes().into())
            .map_err(|_| NoTenant::Invalid),
        [b'"', id @ .., b'"'] => Ok(id.into()),
        digits if digits.iter().all(u8::is_ascii_digit) => Ok(digits.into()),
        _ => Err(NoTenant::Invalid),
    }
}

/// Walks a JSON text without building it, and notes the text at `path`.
struct Search<'s, 'a> {
    path: &'s [String],
    found: &'s mut Result<&'a str, NoTenant>,
}

impl<'a> Search<'_, 'a> {
    fn deeper(&mut self) -> Search<'_, 'a> {
        Search { path: &self.path[1..], found: self.found }
    }
}

impl<'a> DeserializeSeed<'a> for Search<'_, 'a> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'a>>(self, json: D) -> Result<(), D::Error> {
        if !self.path.is_empty() {
            return json.deserialize_any(self);
        }
        let text = <&RawValue as de::Deserialize>::deserialize(json)?.get();
        *self.found = match *self.found {
            Err(NoTenant::Missing) => Ok(text),
            Ok(earlier) if earlier == text => Ok(text),
            _ => Err(NoTenant::Ambiguous),
        };
        Ok(())
    }
}

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

macro_rules! nothing_inside {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'a> de::Visitor<'a> for Search<'_, 'a> {
    type Value = ();

    nothing_inside!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some(Name(name)) = map.next_key()? {
            if name == self.path[0] {
                map.next_value_seed(self.deeper())?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'a>>(mut self, mut items: S) -> Result<(), S::Error> {
        let wanted = self.path[0].parse::<usize>().ok();
        for index in 0.. {
            let item = if wanted == Some(index) {
                items.next_element_seed(self.deeper())?
            } else {
                items.next_element::<IgnoredAny>()?.map(drop)
            };
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }
}

impl FromStr for TenantSource {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, argument) = text.split_once(':').unwrap_or((text, ""));
        match (kind.to_ascii_lowercase().as_str(), argument) {
            ("key", "") => Ok(Self::Key),
            ("header", name) if !name.is_empty() => Ok(Self::Header(name.into())),
            ("last-header", name) if !name.is_empty() => Ok(Self::LastHeader(name.into())),
            ("key-prefix", separator) if !separator.is_empty() => {
                Ok(Self::KeyPrefix(separator.into()))
            }
            ("json", pointer) if pointer.starts_with('/') => {
                let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
                Ok(Self::Json(pointer[1..].split('/').map(unescape).collect()))
            }
            _ => Err(crate::Error::Settings(format!(
                "{text:?} does not say where the tenant is: write header:NAME, key, \
                 key-prefix:SEPARATOR or json:/POINTER"
            ))),
        }
    }
}

impl fmt::Display for TenantSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::LastHeader(name) => write!(f, "last-header:{name}"),
            Self::Key => f.write_str("key"),
            Self::KeyPrefix(separator) => write!(f, "key-prefix:{separator}"),
            Self::Json(path) => {
                f.write_str("json:")?;
                let escape = |step: &String| step.replace('~', "~0").replace('/', "~1");
                path.iter().try_for_each(|step| write!(f, "/{}", escape(step)))
            }
        }
    }
}
