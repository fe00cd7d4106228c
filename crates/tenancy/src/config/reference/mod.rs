//! Generates the reference in docs/configuration.md. The settings and their types come from the types
//! that read the file, and their defaults and meanings from `settings.txt`.

mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::Config;
use super::file::File;

/// The first whose Rust name is in a setting's type describes it.
const TYPES: [(&str, &str); 18] = [
    ("KeyChoice", "boolean or list"),
    ("Vec<", "list"),
    ("Secret", "secret"),
    ("ByteSize", "size"),
    ("TimeSpan", "duration"),
    ("Ttl", "duration"),
    ("Listen", "address"),
    ("PathBuf", "path"),
    ("Price", "number"),
    ("f64", "number"),
    ("bool", "boolean"),
    ("u16", "integer"),
    ("u32", "integer"),
    ("u64", "integer"),
    ("usize", "integer"),
    ("String", "text"),
    ("Percent", "text"),
    ("cotenant_tenancy", "text"),
];

enum Line {
    Prose(&'static str),
    Setting { path: String, default: &'static str, meaning: &'static str },
}

fn lines() -> Vec<Line> {
    let (mut section, mut lines) = ("", Vec::new());
    for line in include_str!("settings.txt").lines().filter(|line| !line.starts_with("//")) {
        if let Some(name) = line.strip_prefix('@') {
            section = name;
        } else if let [name, default, meaning] = line.splitn(3, '|').collect::<Vec<_>>()[..] {
            let path = format!("{section}{}", name.trim());
            lines.push(Line::Setting { path, default: default.trim(), meaning: meaning.trim() });
        } else {
            lines.push(Line::Prose(line));
        }
    }
    lines
}

fn page(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name)
}

fn types() -> BTreeMap<String, &'static str> {
    walk::settings::<File>().into_iter().collect()
}

fn is_for_kafka(path: &str) -> bool {
    path.split('.').any(|key| key == "kafka")
}

/// Where a setting is described: a secret's three forms are one, and a tier's are the tenant's.
fn entry_of(path: &str, types: &BTreeMap<String, &str>) -> String {
    let secret = ["_env", "_file"].iter().find_map(|form| path.strip_suffix(form));
    let path = secret.filter(|secret| types.contains_key(*secret)).unwrap_or(path);
    let of_tenant = path.strip_prefix("tiers.").map(|rest| format!("tenants.{rest}"));
    let path = of_tenant.filter(|it| types.contains_key(it)).unwrap_or(path.into());
    match path.split_once(".ttl_rules.") {
        Some((tenant, _)) => format!("{tenant}.ttl_rules"),
        None => path.replace("tenants.NAME.prices", "prices"),
    }
}

#[test]
fn each_setting_is_described_and_each_description_has_a_setting() {
    let types = types();
    let entries = types.keys().map(|path| entry_of(path, &types));
    let (for_kafka, entries): (BTreeSet<_>, BTreeSet<_>) = entries.partition(|it| is_for_kafka(it));
    let described = BTreeSet::from_iter(lines().into_iter().filter_map(|line| match line {
        Line::Setting { path, .. } => Some(path),
        Line::Prose(_) => None,
    }));
    let unmatched = Vec::from_iter(entries.symmetric_difference(&described));
    assert!(unmatched.is_empty(), "add to or remove from reference/settings.txt: {unmatched:?}");

    let pages = ["kafka-reference.md", "kafka-provisioning.md"];
    let text = pages.map(|name| fs::read_to_string(page(name)).unwrap()).concat();
    let code = text.split('`').skip(1).step_by(2).collect::<Vec<_>>().join(" ").replace('-', "_");
    let words = code.split(|it: char| !it.is_alphanumeric() && it != '_');
    let words = BTreeSet::from_iter(words.map(|word| word.trim_start_matches('_')));
    let is_named = |path: &&String| words.contains(path.rsplit('.').next().unwrap());
    let unnamed = Vec::from_iter(for_kafka.iter().filter(|path| !is_named(path)));
    assert!(unnamed.is_empty(), "describe in {pages:?}: {unnamed:?}");
}

#[test]
fn giving_a_setting_its_stated_default_changes_nothing() {
    // It has what other settings need before they take effect.
    const BASE: &str = "listen = '127.0.0.1:1'\nadmin.token = 'a'\nadmin.tokens.NAME.token = 'b'\n\
        admin.tokens.NAME.role = 'admin'\npools.NAME.url = 'rediss://host'\n\
        tenants.NAME.password = 'c'\n";
    const FEATURES: &str = "tenants.NAME.replica_reads = true\ntenants.NAME.near_cache = true\n\
        tenants.NAME.compress = true\n";
    let read = |text: &str| {
        let mut config = Config::parse(Path::new(""), text).unwrap();
        config.written = Config::parse(Path::new(""), "").unwrap().written;
        format!("{config:#?}")
    };
    for line in lines() {
        let Line::Setting { path, default, .. } = line else { continue };
        let value = default.strip_prefix('`').and_then(|it| it.strip_suffix('`'));
        let Some(value) = value.filter(|value| !value.contains('`')) else { continue };
        let others = FEATURES.lines().filter(|line| !line.starts_with(&format!("{path} ")));
        let base = others.fold(BASE.to_owned(), |text, line| text + line + "\n");
        assert!(read(&base) == read(&format!("{base}{path} = {value}")), "{path} is not {value}");
    }
}

#[test]
fn the_reference_is_up_to_date() {
    const MARK: &str = "<!-- Generated from crates/tenancy/src/config/reference/settings.txt -->\n";
    let (types, file) = (types(), page("configuration.md"));
    let stored = fs::read_to_string(&file).unwrap();
    let mut text = format!("{}{MARK}", stored.split(MARK).next().unwrap());
    for line in lines() {
        match line {
            Line::Prose(prose) => text += prose,
            Line::Setting { path, default, meaning } => {
                if !text.ends_with("|\n") {
                    text += "| Setting | Type | Default | Meaning |\n|---|---|---|---|\n";
                }
                let rust_name = types.get(&path).unwrap_or(&"Vec<a section>");
                let (_, kind) = TYPES.iter().find(|(name, _)| rust_name.contains(name)).unwrap();
                let name = path.rsplit('.').next().unwrap();
                text += &format!("| `{name}` | {kind} | {default} | {meaning} |");
            }
        }
        text.push('\n');
    }
    cotenant_testkit::assert_generated(file, &text);
}
