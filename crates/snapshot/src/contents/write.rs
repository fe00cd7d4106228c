//! From contents to a payload's body, in the oldest encodings, which every server reads.

use super::{Contents, Member};
use crate::Kind;
use crate::strings::{write_length, write_string};

impl Contents {
    /// A type byte and the value. Below version 10 a stream loses its counters. Below version 12,
    /// and so on Valkey, a hash loses its fields' expiry times.
    pub fn encode(&self, rdb_version: u16) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::String(text) => {
                out.push(0);
                write_string(&mut out, text);
            }
            Self::List(elements) => {
                out.push(1);
                write_length(&mut out, elements.len() as u64);
                elements.iter().for_each(|element| write_string(&mut out, element));
            }
            Self::Members(kind, members) => {
                let earliest = self.first_field_expiry_ms().filter(|_| rdb_version >= 12);
                out.push(match kind {
                    Kind::Set => 2,
                    Kind::SortedSet => 5,
                    _ if earliest.is_some() => 24,
                    _ => 4,
                });
                out.extend(earliest.iter().flat_map(|at| at.to_le_bytes()));
                write_length(&mut out, members.len() as u64);
                for (name, member) in members {
                    if let Some(earliest) = earliest {
                        let offset = member.expires_at_ms.map(|at| at.abs_diff(earliest));
                        write_length(&mut out, offset.map_or(0, |it| it.saturating_add(1)));
                    }
                    write_string(&mut out, name);
                    match kind {
                        Kind::Set => {}
                        Kind::SortedSet => {
                            out.extend(
                                Member::parse_score(&member.value).unwrap_or(0.0).to_le_bytes(),
                            );
                        }
                        _ => write_string(&mut out, &member.value),
                    }
                }
            }
            Self::Stream(stream) => stream.write(rdb_version >= 10, &mut out),
        }
        out
    }
}
