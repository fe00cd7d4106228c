//! The letters of `notify-keyspace-events`.

use std::fmt;

/// In the order that Redis prints them. `A` stands for those before `n`.
const LETTERS: &[u8] = b"g$lshzxetdanocKEm";
const ALL: u32 = (1 << 11) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventClasses(u32);

impl EventClasses {
    pub fn parse(text: &[u8]) -> Option<Self> {
        text.iter().try_fold(0, |bits, letter| Some(bits | bits_of(*letter)?)).map(Self)
    }

    pub fn has(self, letter: u8) -> bool {
        bits_of(letter).is_some_and(|bits| self.0 & bits == bits)
    }

    pub fn includes(self, event: &[u8]) -> bool {
        self.has(class_of(event))
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// What the server must send so that these can be made: the same classes, by keyspace.
    pub fn needed_of_server(self) -> Self {
        let [keyspace, keyevent] = [b'K', b'E'].map(|letter| bits_of(letter).unwrap_or(0));
        let classes = self.0 & !(keyspace | keyevent);
        // Only `restore` shows that a key which is new to a node has merely moved there.
        let generic = bits_of(b'g').filter(|_| self.has(b'n')).unwrap_or(0);
        Self(if classes == 0 || classes == self.0 { 0 } else { classes | generic | keyspace })
    }
}

fn bits_of(letter: u8) -> Option<u32> {
    (letter == b'A')
        .then_some(ALL)
        .or_else(|| Some(1 << LETTERS.iter().position(|l| *l == letter)?))
}

fn class_of(event: &[u8]) -> u8 {
    match event {
        b"del" | b"expire" | b"persist" | b"restore" | b"copy_to" => b'g',
        b"rename_from" | b"rename_to" | b"move_from" | b"move_to" => b'g',
        b"set" | b"setrange" | b"setbit" | b"append" | b"pfadd" => b'$',
        b"incrby" | b"decrby" | b"incrbyfloat" | b"increx" => b'$',
        b"rpush" | b"rpop" | b"sortstore" => b'l',
        b"georadiusstore" | b"geosearchstore" => b'z',
        b"expired" => b'x',
        b"evicted" => b'e',
        b"keymiss" => b'm',
        b"new" => b'n',
        b"overwritten" => b'o',
        b"type_changed" => b'c',
        _ if event.contains(&b'.') => b'd',
        [kind @ (b'l' | b's' | b'h' | b'z'), ..] => *kind,
        [b'x', ..] => b't',
        [b'a', b'r', ..] => b'a',
        _ => b'd',
    }
}

impl fmt::Display for EventClasses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (all, rest) = if self.has(b'A') { ("A", Self(self.0 & !ALL)) } else { ("", *self) };
        let letters =
            LETTERS.iter().filter(|letter| rest.has(**letter)).map(|letter| char::from(*letter));
        write!(f, "{all}{}", letters.collect::<String>())
    }
}
