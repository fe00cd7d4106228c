use std::io::Write;

use cotenant_snapshot::Cause;
use cotenant_snapshot::files::{decompressed, locate};
use cotenant_testkit::{Flavor, Server, eventually};

use crate::{read_all, save, server_with_every_type};

#[test]
fn compressed_snapshots_read_the_same_unless_cut() {
    let plain = save(&server_with_every_type(Flavor::Redis70, &[]));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&plain).unwrap();
    let keys = read_all(&plain[..]).unwrap().0.len();
    for packed in [gzip.finish().unwrap(), zstd::encode_all(&plain[..], 1).unwrap()] {
        assert_eq!(read_all(decompressed(&packed[..]).unwrap()).unwrap().0.len(), keys);
        for length in [packed.len() / 2, packed.len() - 1] {
            let error = read_all(decompressed(&packed[..length]).unwrap()).unwrap_err();
            assert!(matches!(error.cause(), Cause::Truncated), "{error}");
        }
    }
}

#[test]
fn an_aof_gives_its_base_and_the_size_of_what_came_later() {
    for flavor in Flavor::ALL {
        let server =
            Server::start_with(flavor, &["--appendonly", "yes", "--appendfsync", "always"]);
        let mut client = server.client();
        client.ok("SET early 1");
        client.run("BGREWRITEAOF");
        eventually("the rewrite ends", || client.info("aof_rewrite_in_progress").unwrap() == "0");
        client.ok("SET late 1");
        let name = if flavor == Flavor::Redis62 { "appendonly.aof" } else { "appendonlydir" };
        let located = locate(&server.dir().join(name)).unwrap();
        let (keys, metadata) = read_all(located.file).unwrap();
        assert_eq!((keys.len(), metadata.is_aof_base), (1, true));
        assert!(located.later_bytes + metadata.trailing_bytes > 30);
    }
}
