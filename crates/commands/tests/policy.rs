//! Policies applied to single requests.

use std::path::Path;

use cotenant_commands::policy::{Breach, Rules, check_names};
use cotenant_commands::{Flags, Table};
use cotenant_resp::RequestBuf;
use cotenant_tenancy::config::Config;
use rand::prelude::*;

const NOW_MS: i64 = 1_800_000_000_000;

fn config(settings: &str) -> Config {
    Config::parse(Path::new("c.toml"), &format!("[tenants.a]\n{settings}")).unwrap()
}

struct Judge(Rules, Table);

impl Judge {
    fn new(settings: &str) -> Self {
        let table = Table::known();
        Self(Rules::new(&config(settings).tenants["a"].policy, &table), table)
    }

    fn check(&self, line: &str) -> Result<(), Breach> {
        let buffer = RequestBuf::new(&Vec::from_iter(line.split(' ')));
        self.0.check(self.1.resolve(buffer.request()).unwrap(), buffer.request())
    }

    /// What is sent, with `; ` between commands.
    fn sent(&self, line: &str, chance: f64) -> String {
        let buffer = RequestBuf::new(&Vec::from_iter(line.split(' ')));
        let command = self.1.resolve(buffer.request()).unwrap();
        let Some(plan) = self.0.ttl_plan(command, buffer.request(), || NOW_MS, &mut || chance)
        else {
            return line.into();
        };
        let follow_ups = plan.follow_ups.into_iter().map(|follow_up| follow_up.request);
        let all = [plan.request.unwrap_or(buffer)].into_iter().chain(follow_ups);
        let lines = all.map(|sent| Vec::from_iter(sent.request().args_from(0)).join(&b' '));
        String::from_utf8(Vec::from_iter(lines).join(&b"; "[..])).unwrap()
    }
}

#[test]
fn the_deny_list_wins_and_logging_in_is_always_allowed() {
    let judge = Judge::new(
        "allow_commands = ['@READ', 'set', 'client']\ndeny_commands = ['@dangerous', 'CLIENT id']",
    );
    for line in ["get k", "set k v", "client setname x", "auth a b", "hello", "quit"] {
        assert_eq!(judge.check(line), Ok(()), "{line}");
    }
    for line in ["setex k 1 v", "keys *", "client id", "client kill x", "ping"] {
        assert_eq!(judge.check(line), Err(Breach::Denied), "{line}");
    }
}

#[test]
fn a_name_that_the_table_lacks_is_an_error_with_its_place() {
    let check = |list: &str| {
        check_names(&config(&format!("deny_commands = {list}"))).map_err(|error| error.to_string())
    };
    assert_eq!(check("['@all', 'config set', 'JSON.SET', 'vadd']"), Ok(()));
    let error = check("['get', 'flushal']").unwrap_err();
    assert!(error.starts_with("c.toml:2:25: ") && error.contains("`flushall`"), "{error}");
    assert!(check("['@writes']").unwrap_err().contains("`@write`"));
    assert!(check("['']").is_err() && check("['get|x']").is_err());
}

#[test]
fn limits_are_reached_exactly() {
    let judge = Judge::new("max_value = 8\nmax_elements = 2");
    for (at_limit, over) in [
        ("set k 12345678", "set k 123456789"),
        ("publish c 12345678", "publish c 123456789"),
        ("setrange k 7 x", "setrange k 8 x"),
        ("setbit k 63 1", "setbit k 64 1"),
        ("bitfield k set u8 #7 1", "bitfield k get u8 0 incrby u8 57 1"),
    ] {
        assert_eq!([judge.check(at_limit), judge.check(over)], [Ok(()), Err(Breach::Value(8))]);
    }
    for (start, element) in [
        ("del", " k"),
        ("mset", " k v"),
        ("sadd k", " m"),
        ("hset k", " f v"),
        ("xadd k *", " f v"),
        ("geoadd k", " 0 0 m"),
        ("subscribe", " c"),
    ] {
        let with = |count| judge.check(&format!("{start}{}", element.repeat(count)));
        assert_eq!([with(2), with(3)], [Ok(()), Err(Breach::Elements(2))], "{start}");
    }
    for line in ["set k v ex 10 nx get", "eval a-long-script-text 0 a b c", "get a-long-key-name"] {
        assert_eq!(judge.check(line), Ok(()), "{line}");
    }
}

#[test]
fn ttls_are_added_and_capped() {
    let judge = Judge::new(
        "default_ttl = '1m'\nmax_ttl = '100s'\n\
         ttl_rules = [{ pattern = 'free*', default_ttl = 'none', max_ttl = 'none' }]",
    );
    for (line, sent) in [
        ("set k v nx", "set k v PX 60000 nx"),
        ("set k v ifeq ex", "set k v PX 60000 ifeq ex"),
        ("set k v ex 5 ex\0x 500", "set k v ex 5 ex\0x 100"),
        ("set k v keepttl", "set k v keepttl; PEXPIRE k 60000 NX"),
        ("expireat k 1900000000", "expireat k 1800000100"),
        ("persist k", "persist k; PEXPIRE k 100000 NX"),
        ("mset free 1 k 2", "mset free 1 k 2; PEXPIRE k 60000 NX"),
        ("rename free k", "rename free k; PEXPIRE k 60000 NX; PEXPIRE k 100000 LT"),
        ("sort k by w* store d", "sort k by w* store d; PEXPIRE d 60000 NX"),
    ] {
        assert_eq!(judge.sent(line, 0.5), sent);
    }
    for line in ["set free v", "sort k", "getex k", "expire k -1", "setex k 9223372036854775807 v"]
    {
        assert_eq!(judge.sent(line, 0.5), line);
    }
}

#[test]
fn jitter_stays_under_the_maximum_and_never_shortens_an_allowed_ttl() {
    let judge = Judge::new("max_ttl = '100s'\nttl_jitter = '10%'");
    let ends = |line| [0.0, 1.0].map(|chance| judge.sent(line, chance));
    assert_eq!(ends("pexpire k 1000"), ["pexpire k 1000", "pexpire k 1100"]);
    assert_eq!(ends("expire k 95"), ["expire k 95", "expire k 100"]);
    assert_eq!(ends("expire k 500"), ["expire k 90", "expire k 100"]);
    assert_eq!(ends("set k v"), ["set k v PX 90000", "set k v PX 100000"]);
}

#[test]
fn no_arguments_make_a_policy_panic() {
    const WORDS: &str = "k 0 1 2 -1 ex pxat db store set u8 #9223372036854775807 absttl persist \
        9223372036854775807 9223370236854775807 -9223372036854775808 ifeq streams ";
    let words = Vec::from_iter(WORDS.split(' '));
    let rng = &mut StdRng::seed_from_u64(1);
    for settings in ["ttl_jitter = '100%'", "max_ttl = '1s'\nmax_value = 3\nmax_elements = 1"] {
        let (judge, mut changed) = (Judge::new(settings), 0);
        let writes = judge.1.commands().iter().filter(|command| command.flags.has(Flags::WRITE));
        for command in writes.cycle().take(100_000) {
            let mut args = Vec::from_iter(command.name.split('|'));
            args.extend((0..rng.random_range(0..7)).map(|_| *words.choose(rng).unwrap()));
            if judge.1.resolve(RequestBuf::new(&args).request()).is_ok() {
                let line = args.join(" ");
                let _ = judge.check(&line);
                changed += usize::from(judge.sent(&line, rng.random()) != line);
            }
        }
        assert!(changed > 20, "{changed}");
    }
}
