//! Reading keys and counting them take about as long as each other, so each gets a thread.

use std::sync::mpsc;
use std::thread;

use cotenant_snapshot::{Head, Key};

use super::Scanner;

const BATCHES: usize = 4;
const BATCH_KEYS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// A larger buffer is not kept for the next key.
const KEPT_NAME_BYTES: usize = 512;

impl Scanner {
    /// Adds each key that `read` fills in, until it returns false.
    pub fn add_in_parallel<E>(
        &mut self,
        mut read: impl FnMut(&mut Key) -> Result<bool, E>,
    ) -> Result<(), E> {
        thread::scope(|scope| {
            let (send_full, full) = mpsc::channel::<(Vec<Key>, usize)>();
            let (send_empty, empty) = mpsc::channel();
            scope.spawn(move || {
                for (mut batch, count) in full {
                    for key in &mut batch[..count] {
                        self.add(key);
                        if !key.head.is_empty() || key.name.capacity() > KEPT_NAME_BYTES {
                            (key.head, key.name) = (Head::default(), Vec::new());
                        }
                    }
                    let _ = send_empty.send(batch);
                }
            });
            // If the other thread panics, `empty` ends and the scope passes the panic on.
            for mut batch in (0..BATCHES).map(|_| vec![Key::default(); BATCH_KEYS]).chain(empty) {
                let (mut count, mut bytes, mut has_more) = (0, 0, true);
                while has_more && count < BATCH_KEYS && bytes < BATCH_BYTES {
                    let key = &mut batch[count];
                    has_more = read(key)?;
                    bytes += key.name.len() + if key.head.is_empty() { 0 } else { Head::BYTES };
                    count += usize::from(has_more);
                }
                if send_full.send((batch, count)).is_err() || !has_more {
                    break;
                }
            }
            Ok(())
        })
    }
}
