//! Compressed strings, against a private server that is given the same commands.

use cotenant_tenancy::config::Config;
use cotenant_testkit::{Client, Flavor, Pool, Server, Value, encode, eventually};
use rand::prelude::*;

use crate::rig::{Rig, login};

/// `K` stands for a key, `V` for a value and `N` for a number.
const SERVED: &str = "SET K V,SET K V GET,SET K V NX GET EX 1000,SETNX K V,GETSET K V,\
    SETEX K 1000 V,PSETEX K 1000000 V,MSET K V K V,MSET K V K,GET K,GETDEL K,GETEX K PERSIST,\
    MGET K K K,STRLEN K,GETRANGE K N N,SUBSTR K N N,GETRANGE K x 1,DEL K,SADD K m";

fn tenant(settings: &str) -> String {
    format!("[tenants.z]\npassword = 'secret-z'\npool = 'main'\n{settings}")
}

fn text(length: usize) -> Vec<u8> {
    b"{\"name\": \"value\"}, ".iter().copied().cycle().take(length).collect()
}

fn until_compressing<P: Pool>(rig: &Rig<P>) -> Client {
    let mut client = rig.login("z");
    eventually("values are compressed", || {
        client.call(&[b"SET", &b"z:probe"[..], &text(5000)]);
        rig.gateway.status().totals.compression_saved_bytes > 0
    });
    client
}

fn stored_form(server: &Server, key: &str) -> Vec<u8> {
    server.client().run(&format!("GET tenant:z:{key}")).bytes().to_vec()
}

fn compare(clients: &mut [Client; 2], templates: &str, values: &[Vec<u8>], seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    for _ in 0..600 {
        let template = templates.split(',').choose(rng).unwrap();
        let words = template.split(' ').map(|word| match word {
            "K" => ["z:1", "z:2", "z:3", "plain"].choose(rng).unwrap().as_bytes().to_vec(),
            "V" => values.choose(rng).unwrap().clone(),
            "N" => [-9000, -30, -2, -1, 0, 1, 70, 9000].choose(rng).unwrap().to_string().into(),
            word => word.into(),
        });
        let request: Vec<Vec<u8>> = words.collect();
        let [ours, theirs] = clients.each_mut().map(|client| client.call(&request));
        assert_eq!(ours, theirs, "{template}");
    }
}

#[test]
fn strings_behave_as_on_a_private_server_and_outlive_the_setting() {
    let rig = Rig::with(Flavor::Redis8, &tenant("compress = ['z:*']\ncompress_from = 64"));
    let oracle = Server::start(Flavor::Redis8);
    let mut clients = [until_compressing(&rig), oracle.client()];
    let packed = stored_form(&rig.server, "z:probe");
    assert!(packed.len() < 200);
    let noise: Vec<u8> = StdRng::seed_from_u64(1).random_iter().take(500).collect();
    let values = [Vec::new(), text(10), text(64), text(3000), noise, packed[..30].into(), packed];
    let templates = format!("{SERVED},MSETNX K V K V,MSETEX 2 K V K V EX 1000");
    compare(&mut clients, &templates, &values, 1);
    clients.iter_mut().for_each(|client| drop(client.run("HELLO 3")));
    compare(&mut clients, &format!("{templates},MULTI,EXEC"), &values, 2);
    clients[0].run("DISCARD");

    // Neither a reload nor a gateway that never had the setting shows the stored bytes.
    rig.gateway.reload(&rig.config(&tenant(""))).unwrap();
    let (_other, port) = rig.second_gateway(&tenant(""));
    for client in [&mut clients[0], &mut login(port, "z")] {
        assert_eq!(client.run("GET z:probe").bytes(), text(5000));
        client.call(&[b"SET", &b"z:later"[..], &text(5000)]);
        assert_eq!(stored_form(&rig.server, "z:later"), text(5000));
    }
}

#[test]
fn limits_go_by_the_original_size_and_a_plain_value_is_not_fetched_whole() {
    let rig = Rig::with(
        Flavor::Redis8,
        &tenant(
            "compress = true\ncoalesce_reads = false\n[limits]\nmax_request = '8mb'\nclient_buffer = '24mb'",
        ),
    );
    let (mut client, value) = (until_compressing(&rig), text(1 << 20));
    client.call(&[b"SET", &b"k"[..], &value]);
    client.run("GET k");
    client.write(&encode(&["GET", "k"]).repeat(60));
    std::thread::sleep(std::time::Duration::from_millis(500));
    (0..60).for_each(|_| assert!(client.read().bytes() == value));

    client.run("SETBIT bits 8000000 1");
    let sent =
        || rig.server.client().info("total_net_output_bytes").unwrap().parse::<u64>().unwrap();
    let before = sent();
    assert_eq!(client.run("STRLEN bits").int(), 1_000_001);
    assert_eq!(client.run("GETRANGE bits 0 0").bytes(), [0]);
    assert!(sent() - before < 500_000);

    let alone = "listen = 1\n[pools.own]\nurl = 'redis://localhost'\nexclusive = true\n\
        [tenants.z]\npassword = 'x'\npool = 'own'\ncompress = true";
    let refusal = Config::parse("test.toml".as_ref(), &alone.replace("= 1", "= '127.0.0.1:1'"));
    assert!(refusal.unwrap_err().to_string().contains("needs a shared pool"));
}

#[test]
fn a_transactions_replies_stop_growing_at_their_limit() {
    let rig = Rig::with(Flavor::Redis8, &tenant("compress = true"));
    let mut client = until_compressing(&rig);
    client.call(&[b"SET", &b"k"[..], &vec![0; 4 << 20]]);
    let requests = [vec![vec!["MULTI"]], vec![vec!["GET", "k"]; 40], vec![vec!["EXEC"]]].concat();
    let replies = client.pipeline(requests).pop().unwrap();
    assert_eq!(replies.items()[31].bytes().len(), 4 << 20);
    assert!(replies.items()[39].error().contains("128 MiB"));
}

#[test]
fn values_are_compressed_over_all_shards_and_hot_ones_are_served_whole() {
    let settings =
        "placement = 'spread'\ncompress = ['z:*']\ncompress_with = 'ZSTD'\nnear_cache = true";
    let rig = Rig::on_cluster(Flavor::Valkey9, &tenant(settings));
    let oracle = Server::start(Flavor::Valkey9);
    let mut clients = [until_compressing(&rig), oracle.client()];
    compare(&mut clients, SERVED, &[text(10), text(3000)], 3);
    let before = rig.gateway.status().totals.cached_reads;
    eventually("the near cache has it", || {
        let replies = clients[0].pipeline(vec![vec!["GET", "z:probe"]; 50]);
        assert!(replies.iter().all(|reply| reply.bytes() == text(5000)));
        rig.gateway.status().totals.cached_reads > before + 200
    });
}

#[test]
fn what_needs_the_original_bytes_on_the_server_is_refused_and_changes_nothing() {
    const REFUSED: &str = "INCRBYFLOAT K 1,APPEND K x,SETRANGE K 1 x,SETBIT K 1 1,GETBIT K 1,BITCOUNT K,BITPOS K 1,\
        BITFIELD K OVERFLOW FAIL INCRBY u2 0 9 GET u8 0,BITOP NOT out K,LCS plain K,DIGEST K,\
        DELEX K IFEQ x,SET K y IFNE x,DUMP K,COPY K plain REPLACE,RENAME K plain";
    const IN_SCRIPTS: &str =
        "GET K,MGET plain K,STRLEN K,SET K x GET,RENAME K z:2,SORT list BY nosort GET z:*";
    let rig = Rig::with(Flavor::Redis8, &tenant("compress = ['z:*']"));
    let oracle = Server::start(Flavor::Redis8);
    let mut clients = [until_compressing(&rig), oracle.client()];
    let in_script = |request: &str| format!("EVAL return(redis.call(unpack(ARGV))) 0 {request}");
    let both_ways = || REFUSED.split(',').flat_map(|it| [it.to_string(), in_script(it)]);
    clients[0].run("RPUSH list probe");
    let others = IN_SCRIPTS.split(',').map(in_script).chain(["SORT list BY z:*".into()]);
    for request in both_ways().chain(others) {
        let reply = clients[0].run(&request.replace(" K", " z:probe"));
        assert!(format!("{reply:?}").contains("stored compressed"), "{request}: {reply:?}");
    }
    clients[0].call(&[b"SET", &b"lookalike"[..], &stored_form(&rig.server, "z:probe")]);
    assert!(clients[0].run("RENAME lookalike z:2").error().contains("stored compressed"));
    clients[0].ok("RENAME z:probe z:renamed");
    assert_eq!(clients[0].run("GET z:renamed").bytes(), text(5000));

    // On a value that is stored as it is, they all work.
    for request in both_ways() {
        let [ours, theirs] = clients.each_mut().map(|client| {
            client.ok("MSET z:short abc plain abd");
            [client.run(&request.replace(" K", " z:short")), client.run("MGET z:short plain out")]
        });
        assert_eq!(ours, theirs, "{request}");
    }
    assert_eq!(clients[0].run(&in_script("SET z:renamed short")), Value::ok());
}
