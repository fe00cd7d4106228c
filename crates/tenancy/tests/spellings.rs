//! Files as people and their editors write them.

use cotenant_tenancy::ByteSize;
use cotenant_tenancy::config::{Config, WhenFull};

const FILE: &str = "listen = \"127.0.0.1:6380\"\n[alerts]\nskew = 2.5\n\
    [pools.main]\nurl = \"redis://127.0.0.1\"\n\
    [tenants.acme]\npassword = \"hunter2\"\nmax_memory = \"64mb\"\nwhen_full = \"evict-volatile\"\n";

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Config::load(file.path()).map_err(|error| error.to_string())
}

#[test]
fn other_spellings_mean_the_same() {
    for (usual, other) in [
        ("listen", "\u{feff}listen"),
        ("\n", "\r\n"),
        ("64mb", "64 MiB"),
        ("64mb", "65536\u{a0}KB"),
        ("evict-volatile", "EVICT_VOLATILE"),
    ] {
        let tenant = load(FILE.replace(usual, other)).unwrap().tenants.pop_first().unwrap().1;
        assert_eq!(tenant.max_memory, Some(ByteSize::mb(64)), "{other}");
        assert_eq!(tenant.when_full, WhenFull::EvictVolatile, "{other}");
    }
}

#[test]
fn a_refusal_names_what_cannot_be_seen() {
    for (usual, other, expected) in [
        ("\n", "\r", "LF or CRLF"),
        ("password ", "password\u{a0}", "no-break"),
        ("\"hunter2\"", "“hunter2”", "curly quotes"),
        ("password =", "password:", "name = value"),
        ("2.5", "\"2.5\"", "a number, without quotes"),
    ] {
        let error = load(FILE.replace(usual, other)).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
    let utf16 =
        format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert!(load(utf16).unwrap_err().contains("save it as UTF-8"));
}
