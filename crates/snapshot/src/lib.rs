//! Redis and Valkey snapshots: a streaming RDB reader, DUMP payloads, and models of the memory
//! that the data takes in the server that wrote it.

pub mod contents;
mod error;
#[cfg(feature = "files")]
pub mod files;
mod input;
mod key;
mod lzf;
mod memory;
mod packed;
pub mod payload;
mod reader;
mod server;
mod strings;
mod value;
mod writer;

pub use error::{Cause, Error};
pub use key::{Head, Key, Kind, SizeSpread};
pub use memory::{Cost, Model, TableCost};
pub use reader::{Metadata, Reader};
pub use server::{Family, ServerVersion};
pub use writer::Writer;
