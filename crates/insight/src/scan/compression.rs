//! What compressing long strings in the application would save, from samples of each pattern.

use cotenant_snapshot::Key;

use super::bounded::Heaviest;

/// Values of one pattern are alike: after the first few, one in this many is compressed.
const FIRST_SAMPLES: u64 = 64;
const SAMPLE_ONE_IN: u64 = 64;
/// A value this long weighs too much to be guessed from others.
const ALWAYS_SAMPLED_BYTES: u64 = 256 << 10;
/// A smaller saving is not worth the work.
const LEAST_SAVING: f64 = 0.1;

#[derive(Default)]
struct Samples {
    seen: u64,
    bytes: f64,
    saved_bytes: f64,
}

pub struct Compression {
    compressor: zstd::bulk::Compressor<'static>,
    by_pattern: Heaviest<u64, Samples>,
}

impl Compression {
    pub fn new() -> Self {
        let compressor = zstd::bulk::Compressor::new(1).expect("level 1 exists");
        Self { compressor, by_pattern: Heaviest::new(7000, |samples| samples.seen) }
    }

    /// For a key that has a head.
    pub fn saving(&mut self, key: &Key, pattern: u64) -> u64 {
        let (mut unkept, length) = (Samples::default(), key.elements as f64);
        let samples = self.by_pattern.entry(pattern, Samples::default).unwrap_or(&mut unkept);
        samples.seen += 1;
        let is_huge = key.elements >= ALWAYS_SAMPLED_BYTES;
        if !is_huge && samples.seen > FIRST_SAMPLES && !samples.seen.is_multiple_of(SAMPLE_ONE_IN) {
            return (length * samples.saved_bytes / samples.bytes) as u64;
        }
        let head = key.head.bytes();
        let packed = self.compressor.compress(&head).map_or(head.len(), |packed| packed.len());
        let saving = 1.0 - packed as f64 / head.len() as f64;
        let saved = if saving >= LEAST_SAVING { length * saving } else { 0.0 };
        if !is_huge {
            samples.bytes += length;
            samples.saved_bytes += saved;
        }
        saved as u64
    }
}
