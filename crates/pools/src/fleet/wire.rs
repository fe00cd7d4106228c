//! What gateways publish to each other: a RESP array of the format version (1), the kind, the
//! sender, its count of messages, a topic and a body. Other versions and kinds are ignored.

use cotenant_resp::{Commands, Encode, Frames};

const FORMAT: &[u8] = b"1";
/// Every gateway listens here, and on this followed by `:` and its name.
pub const CHANNEL: &str = "cotenant:fleet";

pub fn channel_of(gateway: &str) -> String {
    format!("{CHANNEL}:{gateway}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Heartbeat,
    Goodbye,
    Broadcast,
    Question,
    /// Its number is the question's.
    Answer,
}

const KINDS: [(Kind, &str); 5] = [
    (Kind::Heartbeat, "heartbeat"),
    (Kind::Goodbye, "goodbye"),
    (Kind::Broadcast, "broadcast"),
    (Kind::Question, "question"),
    (Kind::Answer, "answer"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub kind: Kind,
    pub from: &'a str,
    pub number: u64,
    pub topic: &'a str,
    pub body: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub fn bare(kind: Kind, from: &'a str) -> Self {
        Self { kind, from, number: 0, topic: "", body: b"" }
    }

    pub fn publish(&self, channel: &str) -> Commands {
        Commands::one(&[b"PUBLISH", channel.as_bytes(), &self.encode()])
    }

    fn encode(&self) -> Vec<u8> {
        let kind = KINDS[self.kind as usize].1.as_bytes();
        let (number, mut bytes) = (self.number.to_string(), Vec::new());
        let (from, topic) = (self.from.as_bytes(), self.topic.as_bytes());
        bytes.bulks(&[FORMAT, kind, from, number.as_bytes(), topic, self.body]);
        bytes
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut items = Frames::new(bytes).next()?.items();
        items.next()?.string().filter(|format| *format == FORMAT)?;
        let kind = items.next()?.text()?;
        Some(Self {
            kind: KINDS.iter().find(|(_, name)| *name == kind)?.0,
            from: items.next()?.text()?,
            number: items.next()?.text()?.parse().ok()?,
            topic: items.next()?.text()?,
            body: items.next()?.string()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn envelopes_survive_the_trip_and_damage_causes_no_panic() {
        for (kind, _) in KINDS {
            let sent = Envelope { kind, from: "a", number: 7, topic: "t", body: b"\r\n\xff" };
            let bytes = sent.encode();
            assert_eq!(Envelope::decode(&bytes), Some(sent));
            for at in 0..bytes.len() {
                assert_eq!(Envelope::decode(&bytes[..at]), None);
                for byte in 0..=255 {
                    let mut damaged = bytes.clone();
                    damaged[at] = byte;
                    Envelope::decode(&damaged);
                }
            }
        }
    }
}
