//! The configuration file, as operators write it and get it wrong.

use std::path::Path;

use cotenant_tenancy::config::{Config, Diagnostic, ScriptUser, Topology, WhenFull};
use cotenant_tenancy::{ByteSize, Naming, PasswordHash};

const MINIMAL: &str = "listen = \"127.0.0.1:6380\"
[pools.main]
url = \"redis://127.0.0.1:6379\"
[tenants.acme]
password = \"hunter2\"
";

const EVERYTHING: &str = r#"
listen = "127.0.0.1:6380"
workers = 1
state_pool = "shared"
state_dir = "state"
[admin]
listen = "localhost:9380"
token = "hunter2"
[pools.shared]
url = "redis://ops:hunter2%2F@[::1]"
[pools.ha]
sentinels = ["127.0.0.1:26379"]
master = "main"
[pools.big]
cluster = ["node-1.internal:7000"]
[pools.legacy]
url = "rediss://127.0.0.1:6400"
exclusive = true
[tiers.free]
pools = ["shared", "ha"]
max_memory = "64mb"
naming = "Prefixed"
[tenants.acme]
password = "hunter2"
pool = "shared"
max_memory = "512 MB"
max_ops = 5000
when_full = "EVICT"
weight = 2
placement = "pinned"
naming = "transparent"
listen = "127.0.0.1:6381"
[tenants.small]
password_hash = "f52fbd32b2b3b86ff88ef6c490628285f482af15ddcb29541f94bcf526a3f6c7"
tier = "free"
"#;

fn parse(text: &str) -> Result<Config, Diagnostic> {
    Config::parse(Path::new("cotenant.toml"), text)
}

#[test]
fn every_setting_is_read() {
    let config = parse(EVERYTHING).unwrap();
    let (acme, small) = (&config.tenants["acme"], &config.tenants["small"]);
    assert_eq!((acme.max_memory, acme.when_full), (Some(ByteSize::mb(512)), WhenFull::Evict));
    assert_eq!((small.max_memory, small.naming), (Some(ByteSize::mb(64)), Naming::Prefixed));
    assert_eq!(small.pools[0], "shared");
    assert_eq!(small.password, Some(PasswordHash::of(b"hunter2")));
    let shared = &config.pools["shared"];
    assert_eq!(shared.password.as_ref().unwrap().expose(), "hunter2/");
    assert!(matches!(&shared.topology, Topology::Standalone(at) if at.to_string() == "[::1]:6379"));
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn only_a_real_file_has_a_state_dir_by_default() {
    let config = parse(MINIMAL).unwrap();
    assert_eq!((config.warnings, config.state.dir), (Vec::new(), None));
    let dir = tempfile::TempDir::new().unwrap();
    std::fs::write(dir.path().join("site.toml"), MINIMAL).unwrap();
    let config = Config::load(&dir.path().join("site.toml")).unwrap();
    assert_eq!(config.state.dir, Some(dir.path().join("site.state")));
}

#[test]
fn an_exclusive_pool_cannot_be_on_another_pools_server() {
    let with = |url: &str| {
        parse(&EVERYTHING.replace("rediss://127.0.0.1:6400", url)).map_err(|it| it.to_string())
    };
    assert!(with("redis://ops:hunter2@[::1]:6379").unwrap_err().contains("the same server"));
    assert!(with("redis://ops:hunter2@[::1]:6380").is_ok());
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let windows = format!("\u{feff}{}", EVERYTHING.replace('\n', "\r\n"));
    assert_eq!(format!("{:?}", parse(&windows)), format!("{:?}", parse(EVERYTHING)));
}

#[test]
fn errors_give_the_line_and_the_fix_but_never_a_secret() {
    let cases = [
        ("pasword = \"hunter2\"", 6, "did you mean `password`?"),
        ("MAX_MEMORY = \"1gb\"", 6, "did you mean `max_memory`?"),
        ("max_memory = \"1,5gb\"", 6, "write \"1.5gb\""),
        ("max_memory = 512mb", 6, "double quotes"),
        ("max_ops = 0", 6, "from 1"),
        ("max_bandwidth = \"10b\"", 6, "at least 1kb"),
        ("rate_burst = \"0s\"", 6, "from 10ms"),
        ("when_over_rate = \"rejected\"", 6, "did you mean `reject`?"),
        ("naming = \"prefix\"", 6, "did you mean `prefixed`?"),
        ("pool = \"mian\"", 6, "did you mean `main`?"),
        ("tier = \"free\"", 6, "no tier of this name"),
        ("password_env = \"hunter2\"", 6, "given twice"),
        ("listen = \"0.0.0.0:6380\"", 6, "used twice"),
        ("[tenants.b]\npassword = hunter2", 7, "double quotes"),
        ("[tenants.b]\npassword = 2222222", 7, "double quotes"),
        ("[tenants.b]\npassword = \"\"", 7, "is empty"),
        ("[tenants.b]\npassword_env = \"hunter2\"", 7, "not set"),
        ("[tenants.b]\npassword_hash = \"hunter2\"", 7, "64 hex digits"),
        ("[tenants.b]\nlisten = \"0.0.0.0:7000\"", 6, "on loopback"),
        ("[tenants.\"a:b\"]\npassword = \"hunter2\"", 6, "1 to 64"),
        ("[tenants]\nb = \"hunter2\"", 7, "expected a section"),
        ("[pools.b]\nurl = \"redis://:hunter2@host/3\"", 7, "no database"),
        ("[pools.b]\nurl = \"redis://:hunter2#@host\"", 7, "percent-encoded"),
        ("[pools.b]\nsentinels = [\"host:1\"]", 6, "`sentinels` with `master`"),
        ("[pools.b]\nurl = \"redis://host\"", 4, "set `pool` to one of b, main"),
        ("[admin]", 6, "no token"),
        ("[limits]\nbackend_timeout = 5", 7, "a unit"),
    ];
    for (addition, line, advice) in cases {
        let error = parse(&format!("{MINIMAL}{addition}\n")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("cotenant.toml:{line}:")), "{addition}: {error}");
        assert!(error.contains(advice), "{addition}: {error}");
        assert!(!error.contains("hunter2") && !error.contains("2222222"), "{error}");
    }
}

#[test]
fn a_secret_file_is_found_beside_the_configuration_and_trimmed() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("secret"), "\u{feff}hunter2\r\n").unwrap();
    let text = MINIMAL.replace("password = \"hunter2\"", "password_file = \"secret\"");
    let config = Config::parse(&dir.path().join("cotenant.toml"), &text).unwrap();
    assert_eq!(config.tenants["acme"].password, Some(PasswordHash::of(b"hunter2")));
}

#[test]
fn a_file_for_kafka_alone_needs_no_pool_or_password() {
    let config = parse("[kafka]\n[tenants.acme]\n").unwrap();
    assert_eq!((config.listen, config.tenants["acme"].pools.len()), (None, 0));
}

#[test]
fn raising_the_request_limit_makes_room_for_it() {
    let limits = parse(&format!("{MINIMAL}[limits]\nmax_request = \"512mb\"")).unwrap().limits;
    assert!(limits.client_buffer > ByteSize::mb(1024));
    assert!(limits.total_buffer.0 > limits.client_buffer.0);
}

#[test]
fn script_settings_are_inherited_and_checked() {
    let with = |settings: &str| {
        let tier = "[tiers.free]\nscript_budget = \"50ms\"\ntrusted = true\n";
        let parsed = Config::parse(Path::new("c.toml"), &format!("{MINIMAL}{settings}\n{tier}"));
        parsed.map(|config| config.tenants["acme"].scripts.clone())
    };
    let (default, free) = (with("").unwrap(), with("tier = \"free\"\nscripts = false").unwrap());
    assert_eq!((default.enabled, default.budget.as_millis(), default.cooldown), (true, 4500, 20));
    assert_eq!((free.enabled, free.budget.as_millis()), (false, 50));
    assert_eq!((default.user, free.user), (ScriptUser::Provisioned, ScriptUser::Trusted));
    for wrong in ["script_budget = \"0s\"", "backend_user = \"u\"", "backend_password = \"p\""] {
        assert!(with(wrong).is_err(), "{wrong}");
    }
}
