//! Tenants that share a server get, byte for byte, the replies of servers of their own.

use std::thread;

use cotenant_commands::{Action, Keys, Table};
use cotenant_testkit::{Client, Flavor, Server, Value, encode};

use crate::rig::{Rig, TENANTS};
use crate::workload::Workload;

const BATCHES: usize = 400;

fn shown(args: &[Vec<u8>]) -> String {
    args.iter().map(|arg| format!("\"{}\"", arg.escape_ascii())).collect::<Vec<_>>().join(" ")
}

/// Removes what two private servers would not agree on either: the order of a hash table.
fn normalize(args: &[Vec<u8>], reply: Value) -> Value {
    let unordered = ["keys", "sunion", "sinter", "sdiff", "smembers"];
    match reply {
        Value::Array(mut items) | Value::Set(mut items)
            if unordered.iter().any(|name| args[0].eq_ignore_ascii_case(name.as_bytes())) =>
        {
            items.sort();
            Value::Set(items)
        }
        // Redis 8.8 leaves out the second half for a command without arguments.
        Value::Error(text) => Value::Error(text.replace(", with args beginning with: ", "")),
        other => other,
    }
}

pub fn compare(seed: u64, shared: &mut Client, private: &mut Client) {
    compare_kept(seed, shared, private, |_| true);
}

/// With only the commands that `keep` accepts.
pub fn compare_kept(
    seed: u64,
    shared: &mut Client,
    private: &mut Client,
    mut keep: impl FnMut(&[Vec<u8>]) -> bool,
) {
    let mut workload = Workload::new(seed);
    let mut queued: Option<Vec<Vec<Vec<u8>>>> = None;
    let mut may_be_in_multi = false;
    for _ in 0..BATCHES {
        let mut batch = workload.batch();
        // The one documented difference that this workload can meet.
        batch.retain(|args| {
            let is = |name: &str| args[0].eq_ignore_ascii_case(name.as_bytes());
            may_be_in_multi = is("multi") || (may_be_in_multi && !is("exec") && !is("discard"));
            !(is("swapdb") && may_be_in_multi) && keep(args)
        });
        let batch: Vec<_> = batch
            .into_iter()
            .flat_map(|args| {
                // SWAPDB aborts every watch here, and in Redis only those of existing keys.
                let unwatch =
                    args[0].eq_ignore_ascii_case(b"swapdb").then(|| vec![b"unwatch".to_vec()]);
                unwatch.into_iter().chain([args])
            })
            .collect();
        let wire: Vec<u8> = batch.iter().flat_map(|args| encode(args)).collect();
        shared.write(&wire);
        private.write(&wire);
        for args in batch {
            let (mut ours, mut theirs) = (shared.read(), private.read());
            if theirs == Value::Simple("QUEUED".into()) {
                queued.get_or_insert_default().push(args.clone());
            } else if ["exec", "discard"]
                .iter()
                .any(|end| args[0].eq_ignore_ascii_case(end.as_bytes()))
            {
                let commands = queued.take().unwrap_or_default();
                for reply in [&mut ours, &mut theirs] {
                    if let Value::Array(items) = reply {
                        let pairs = commands.iter().zip(items.iter_mut());
                        pairs.for_each(|(args, item)| *item = normalize(args, item.clone()));
                    }
                }
                let commands: Vec<_> = commands.iter().map(|args| shown(args)).collect();
                assert_eq!(ours, theirs, "seed {seed}: {commands:#?}");
            }
            assert_eq!(
                normalize(&args, ours),
                normalize(&args, theirs),
                "seed {seed}: {}",
                shown(&args)
            );
        }
    }
}

fn tenants_get_the_replies_of_private_servers(flavor: Flavor) {
    // A high `hz` makes the blocking commands time out promptly.
    let start = || Server::start_with(flavor, &["--hz", "500"]);
    let server = start();
    let url = server.url();
    let rig = Rig::on(server, &url, "[tenants.b]\npassword = 'secret-b'");
    let first_seed = std::env::var("SEED").map_or(0, |seed| seed.parse::<u64>().unwrap());
    thread::scope(|scope| {
        for (index, tenant) in TENANTS.into_iter().chain(["b"]).enumerate() {
            let (rig, start) = (&rig, &start);
            scope.spawn(move || {
                let private = start();
                let (mut shared, mut direct) = (rig.login(tenant), private.client());
                if index % 2 == 1 {
                    shared = rig.login_resp3(tenant);
                    direct.run("HELLO 3");
                }
                compare(first_seed + index as u64, &mut shared, &mut direct);
            });
        }
    });
    let stored = rig.server.client().run("KEYS *");
    assert!(stored.items().len() > 20);
    for key in stored.items().iter().map(Value::text) {
        assert!(key.starts_with("tenant:") || key.starts_with("cotenant:"), "{key}");
    }
}

#[test]
fn on_redis_7() {
    tenants_get_the_replies_of_private_servers(Flavor::Redis70);
}

#[test]
fn on_redis_8() {
    tenants_get_the_replies_of_private_servers(Flavor::Redis8);
}

#[test]
fn on_valkey_9() {
    tenants_get_the_replies_of_private_servers(Flavor::Valkey9);
}

#[test]
fn the_workload_has_every_command_with_keys() {
    let table = Table::known();
    let with_keys = table.commands().iter().filter(|command| {
        command.keys != Keys::None
            && !matches!(command.action, Action::Refuse(_) | Action::Script(_))
    });
    // These report the clock, and have tests of their own.
    let timed = ["object|freq", "object|idletime"];
    let missing =
        with_keys.map(|c| c.name).filter(|name| !Workload::covers(name) && !timed.contains(name));
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
}
