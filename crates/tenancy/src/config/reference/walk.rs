//! Lists the settings that a type takes, by offering it a document one key at a time.

use std::any::type_name;
use std::cell::RefCell;

use serde::de::value::{BorrowedStrDeserializer, Error};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

/// Stands for the name of a pool, tier, tenant or token.
pub const ANY: &str = "NAME";

/// Each setting's dotted path, with the name of its Rust type.
pub fn settings<T: DeserializeOwned>() -> Vec<(String, &'static str)> {
    let mut settings = Vec::new();
    walk::<T>(&mut Vec::new(), &mut settings);
    settings
}

fn walk<T: DeserializeOwned>(path: &mut Vec<&str>, settings: &mut Vec<(String, &'static str)>) {
    let found = RefCell::default();
    // A probe never gives a value, so this always ends in an error.
    let _ = T::deserialize(Probe { path, found: &found });
    let Found { keys, type_name } = found.into_inner();
    if keys.is_empty() {
        settings.push((path.join("."), type_name));
    }
    for key in keys {
        path.push(key);
        walk::<T>(path, settings);
        path.pop();
    }
}

#[derive(Default)]
struct Found {
    keys: &'static [&'static str],
    type_name: &'static str,
}

/// A document that has only `path`. It notes what is asked for at its end.
#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [&'a str],
    found: &'a RefCell<Found>,
}

impl Probe<'_> {
    fn table<'de, V>(self, keys: &'static [&'static str], visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        if self.path.is_empty() {
            self.found.borrow_mut().keys = keys;
            return self.deserialize_any(visitor);
        }
        visitor.visit_map(self)
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(de::Error::custom("the end of the path"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.table(&[ANY], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match name.ends_with("Spanned") {
            true => visitor.visit_map(Positioned { value_field: fields[2], probe: self }),
            false => self.table(fields, visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct tuple tuple_struct enum identifier ignored_any
    }
}

impl<'de> de::SeqAccess<'de> for Probe<'_> {
    type Error = Error;

    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Error>
    where
        S: DeserializeSeed<'de>,
    {
        seed.deserialize(*self).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Probe<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        // TOML's own deserializer, since a key may want its position too.
        let key = toml::de::DeValue::String(self.path[0].to_owned().into());
        let key = de::IntoDeserializer::into_deserializer(toml::Spanned::new(0..0, key));
        seed.deserialize(key).map(Some).map_err(de::Error::custom)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.found.borrow_mut().type_name = type_name::<S::Value>();
        seed.deserialize(Probe { path: &self.path[1..], ..*self })
    }
}

/// `Spanned` reads a table of a start, an end and a value, in any order.
struct Positioned<'a> {
    value_field: &'static str,
    probe: Probe<'a>,
}

impl<'de> de::MapAccess<'de> for Positioned<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        seed.deserialize(BorrowedStrDeserializer::new(self.value_field)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.probe)
    }
}
