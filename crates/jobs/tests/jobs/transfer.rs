//! Export and import.

use std::fs::{self, File};

use cotenant_jobs::Result;
use cotenant_jobs::migration::Place;
use cotenant_jobs::transfer::{Existing, Import, export};
use cotenant_tenancy::Naming;
use cotenant_testkit::sample_data::words;
use cotenant_testkit::{Cluster, Flavor, Server, Value};

use crate::direct::Direct;
use crate::directions::common_data;
use crate::host::{Host, runtime};

fn import(host: &Host, place: &Place, file: &[u8], existing: Existing) -> Result<()> {
    runtime().block_on(async {
        let mut target = host.keyspace(place);
        Import::check(&mut target, file, existing, None).await?.run(file, drop).await
    })
}

fn saved(server: &Server) -> Vec<u8> {
    server.client().ok("SAVE");
    fs::read(server.dir().join("dump.rdb")).unwrap()
}

#[test]
fn a_plain_server_loads_an_export_and_a_tenant_takes_its_snapshot() {
    let directions = [
        (Flavor::Valkey9, Flavor::Redis8, 12),
        (Flavor::Redis8, Flavor::Redis70, 10),
        (Flavor::Redis8, Flavor::Redis8, 14),
    ];
    for (from, to, version) in directions {
        let (cluster, mut plain, host) =
            (Cluster::start(from, 2, &[]), Server::start(to), Host::new());
        let [spread, pinned] = ["spread", "shared"].map(|how| host.add("a", &cluster, how));
        let mut data = common_data(from, to);
        data.retain(|command| to != Flavor::Redis70 || !command.contains(&"stream:3x16378".into()));
        host.direct(&spread).load(data);
        let library = "#!lua name=l\nredis.register_function('f', function() return 7 end)";
        plain.client().call(&["FUNCTION", "LOAD", library]);
        import(&host, &spread, &saved(&plain), Existing::Merge).unwrap();
        plain.client().ok("FUNCTION FLUSH");
        let expected = host.direct(&spread).data();

        let path = plain.dir().join("dump.rdb");
        let file = File::options().read(true).write(true).truncate(true).open(path).unwrap();
        let exported = runtime()
            .block_on(async { export(&mut host.keyspace(&spread), file, drop).await })
            .unwrap();
        assert_eq!((exported.totals.keys, exported.rdb_version), (expected.len() as u64, version));
        plain.restart();
        Direct::private(&plain).data().assert_same(&expected, 0);
        assert_eq!(plain.client().run("FCALL f 0"), Value::Int(7));

        import(&host, &pinned, &saved(&plain), Existing::Refuse).unwrap();
        host.direct(&pinned).data().assert_same(&expected, 0);
    }
}

#[test]
fn an_import_that_cannot_be_whole_changes_nothing() {
    let (plain, shared, host) =
        (Server::start(Flavor::Redis8), Server::start(Flavor::Redis70), Host::new());
    let place = host.add("a", &shared, "shared");
    host.direct(&place).run("SET mine 1");
    Direct::private(&plain).load(["SET a 1", "SET b 2"].map(words));
    let good = saved(&plain);
    let refusal = |place: &Place, file: &[u8], existing| {
        import(&host, place, file, existing).unwrap_err().to_string()
    };
    assert!(refusal(&place, &good, Existing::Refuse).contains("--replace"));
    assert!(refusal(&place, &good[..good.len() - 3], Existing::Erase).contains("cannot read"));
    let prefixed = Place { naming: Naming::Prefixed, ..place.clone() };
    assert!(refusal(&prefixed, &good, Existing::Erase).contains("prefix"));
    plain.client().run("HSETEX h EX 999 FIELDS 1 f v");
    assert!(refusal(&place, &saved(&plain), Existing::Erase).contains("cannot expire"));
    assert_eq!(shared.client().run("KEYS *"), Value::bulks(["tenant:acme:mine"]));

    import(&host, &place, &good, Existing::Merge).unwrap();
    assert_eq!(host.direct(&place).data().len(), 3);
    import(&host, &place, &good, Existing::Erase).unwrap();
    assert_eq!(host.direct(&place).data().len(), 2);
}
