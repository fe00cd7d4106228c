//! A pipeline of commands, encoded.

use crate::{Encode, Frames};

/// Commands that have one reply each.
#[derive(Clone, Default)]
pub struct Commands {
    pub bytes: Vec<u8>,
    pub count: u32,
}

impl Commands {
    pub fn one<T: AsRef<[u8]>>(args: &[T]) -> Self {
        Self::default().and(args)
    }

    pub fn and<T: AsRef<[u8]>>(mut self, args: &[T]) -> Self {
        self.add(args);
        self
    }

    pub fn add<T: AsRef<[u8]>>(&mut self, args: &[T]) {
        self.bytes.bulks(args);
        self.count += 1;
    }

    /// Adds one command that is already encoded.
    pub fn add_encoded(&mut self, command: &[u8]) {
        self.bytes.extend(command);
        self.count += 1;
    }

    pub fn then(mut self, later: &Self) -> Self {
        self.bytes.extend(&later.bytes);
        self.count += later.count;
        self
    }

    pub fn iter(&self) -> Frames<'_> {
        Frames::new(&self.bytes)
    }
}
