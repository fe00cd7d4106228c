//! The reader and the memory models, against real servers and against bad input.

mod calibration;
mod contents;
mod damage;
mod files;
mod formats;
mod payloads;
mod real_servers;

use std::fs;
use std::io::Read;

use cotenant_snapshot::{Error, Key, Metadata, Reader};
use cotenant_testkit::sample_data::{every_type, load};
use cotenant_testkit::{Flavor, Server};

fn read_all(source: impl Read) -> Result<(Vec<Key>, Metadata), Error> {
    let (mut reader, mut keys) = (Reader::new(source)?, Vec::new());
    let mut key = Key::default();
    while reader.read_key(&mut key)? {
        keys.push(key.clone());
    }
    Ok((keys, reader.metadata().clone()))
}

fn save(server: &Server) -> Vec<u8> {
    server.client().ok("SAVE");
    fs::read(server.dir().join("dump.rdb")).unwrap()
}

fn server_with_every_type(flavor: Flavor, args: &[&str]) -> Server {
    let server = Server::start_with(flavor, args);
    load(&mut server.client(), every_type(flavor));
    server
}
