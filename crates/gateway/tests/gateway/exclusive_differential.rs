//! On an exclusive pool too, a tenant gets the replies of a server that it is connected to itself.

use cotenant_testkit::{Flavor, Server};

use crate::differential::compare;
use crate::exclusive::exclusive;
use crate::{functions, scripts};

/// A high `hz` makes the blocking commands time out promptly.
const ARGS: [&str; 2] = ["--hz", "500"];

fn the_replies_are_the_server_s(flavor: Flavor) {
    let first_seed = std::env::var("SEED").map_or(0, |seed| seed.parse::<u64>().unwrap());
    for is_resp3 in [false, true] {
        let [server, private] = [(); 2].map(|()| Server::start_with(flavor, &ARGS));
        let (rig, mut direct) = (exclusive(server, ""), private.client());
        let mut ours = if is_resp3 { rig.login_resp3("a") } else { rig.login("a") };
        direct.run(if is_resp3 { "HELLO 3" } else { "HELLO 2" });
        scripts::compare_scripts(&mut ours, &mut direct);
        if flavor != Flavor::Redis62 {
            functions::compare_functions(&mut ours, &mut direct);
        }
        compare(first_seed + u64::from(is_resp3), &mut ours, &mut direct);

        let stored = |server: &Server| {
            let mut client = server.client();
            let keys = (0..16).map(|database| {
                client.ok(&format!("SELECT {database}"));
                let mut keys = client.run("KEYS *").items().to_vec();
                keys.sort();
                keys
            });
            keys.collect::<Vec<_>>()
        };
        assert_eq!(stored(&rig.server), stored(&private));
    }
}

#[test]
fn on_redis_6() {
    the_replies_are_the_server_s(Flavor::Redis62);
}

#[test]
fn on_redis_7() {
    the_replies_are_the_server_s(Flavor::Redis70);
}

#[test]
fn on_redis_8() {
    the_replies_are_the_server_s(Flavor::Redis8);
}

#[test]
fn on_valkey_9() {
    the_replies_are_the_server_s(Flavor::Valkey9);
}
