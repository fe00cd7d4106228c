//! Run with `--nocapture` to see the errors.

use std::collections::BTreeMap;

use cotenant_snapshot::{Key, Model};
use cotenant_testkit::sample_data::{load, tenants};
use cotenant_testkit::{Client, Flavor, Server, eventually};

use crate::{read_all, save, server_with_every_type};

/// The relative error of each key against MEMORY USAGE, by type and in ascending order.
fn errors_by_type(client: &mut Client, keys: &[Key]) -> BTreeMap<String, Vec<f64>> {
    let keys = keys.iter().filter(|key| key.db == 0 && key.kind.length_command().is_some());
    let usage = keys.clone().map(|key| vec![&b"MEMORY"[..], b"USAGE", &key.name, b"SAMPLES", b"0"]);
    let mut errors = BTreeMap::<String, Vec<f64>>::new();
    for (key, reply) in keys.zip(client.pipeline(usage)) {
        let error = (key.cost.reported as f64 / reply.int() as f64 - 1.0).abs();
        errors.entry(key.kind.name().into()).or_default().push(error);
    }
    errors.values_mut().for_each(|errors| errors.sort_by(f64::total_cmp));
    errors
}

/// Without what connections hold, which comes and goes.
fn used_memory(client: &mut Client) -> f64 {
    let mut field = |name| client.info(name).unwrap().parse::<f64>().unwrap();
    field("used_memory") - field("mem_clients_normal")
}

#[test]
fn a_mixed_data_set_costs_what_the_server_says() {
    for flavor in Flavor::ALL {
        let server = Server::start(flavor);
        let mut client = server.client();
        let empty = used_memory(&mut client);
        load(&mut server.client(), tenants(100_000, true));
        let (keys, metadata) = read_all(&save(&server)[..]).unwrap();
        let expiring = keys.iter().filter(|key| key.expires_at_ms.is_some()).count();
        let tables = Model::new(metadata.server).tables(keys.len() as u64, expiring as u64, None);
        let total =
            keys.iter().map(|key| key.cost.allocated).sum::<u64>() + tables.keys + tables.expiries;
        // The server frees its old tables in the background.
        let mut error = 0.0;
        eventually("the total is within 3% of used_memory", || {
            error = total as f64 / (used_memory(&mut client) - empty) - 1.0;
            error.abs() < 0.03
        });
        println!("{}: total {:+.2}%", metadata.server, 100.0 * error);
        for (kind, errors) in errors_by_type(&mut client, &keys) {
            let (median, p90) = (errors[errors.len() / 2], errors[errors.len() * 9 / 10]);
            println!("  {kind}: median {:.2}%, p90 {:.2}%", 100.0 * median, 100.0 * p90);
            // A table that is still being rehashed has two arrays, which no snapshot shows.
            assert!(median < 0.02 && p90 < 0.1, "{flavor:?} {kind}: {median}, {p90}");
        }
    }
}

#[test]
fn every_encoding_costs_what_the_server_says() {
    for flavor in Flavor::ALL {
        let mut server = server_with_every_type(flavor, &[]);
        let (keys, metadata) = read_all(&save(&server)[..]).unwrap();
        // Loading drops what a snapshot cannot show: half-finished rehashing and spare room.
        server.restart();
        for (kind, errors) in errors_by_type(&mut server.client(), &keys) {
            let (median, worst) = (errors[errors.len() / 2], errors[errors.len() - 1]);
            println!(
                "{} {kind}: median {:.2}%, worst {:.2}%",
                metadata.server,
                100.0 * median,
                100.0 * worst
            );
            assert!(median < 0.02, "{flavor:?} {kind}: {errors:?}");
        }
    }
}
