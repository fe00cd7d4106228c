//! Settings that are given at run time, and the file's tokens.

use std::path::Path;

use cotenant_tenancy::config::{Config, ScriptUser, Tenant};
use cotenant_tenancy::{ByteSize, PasswordHash, Role};

const FILE: &str = "listen = '127.0.0.1:0'\n[pools.main]\nurl = 'redis://a'\n\
    [tiers.free]\nmax_memory = '64mb'\nmax_ttl = '1h'\nttl_rules = [{ pattern = 'a*' }]\n\
    [tenants.acme]\npassword = 'pw'\ntier = 'free'\nweight = 3\n\
    backend_user = 'u'\nbackend_password = 'secret'\n";

fn with(declared: Option<&str>, settings: &str) -> Result<Tenant, String> {
    let config = Config::parse(Path::new("test.toml"), FILE).unwrap();
    let declared = declared.map(|id| id.parse().unwrap());
    config.tenant_with(declared.as_ref(), &settings.parse().unwrap(), |_| Ok(()))
}

#[test]
fn settings_lie_over_the_tenants_section_and_its_tier() {
    let acme = with(Some("acme"), "max_keys = 5\nweight = 2").unwrap();
    assert_eq!((acme.max_memory, acme.max_keys, acme.weight), (Some(ByteSize::mb(64)), Some(5), 2));
    assert_eq!(acme.password, Some(PasswordHash::of(b"pw")));
    assert!(matches!(acme.scripts.user, ScriptUser::Supplied { .. }));
    let new = with(None, "tier = 'free'\nmax_memory = '1 GB'").unwrap();
    assert_eq!((new.max_memory, new.password), (Some(ByteSize::mb(1024)), None));
    assert_eq!(new.policy, acme.policy);
}

#[test]
fn a_refusal_names_the_setting() {
    for (settings, expected) in [
        ("max_memroy = '1mb'", "did you mean `max_memory`?"),
        ("max_memory = '0mb'", "`max_memory` cannot be zero"),
        ("max_ops = 'many'", "`max_ops`: expected a whole number"),
        ("tier = 'fre'", "`tier`: there is no tier of this name (did you mean `free`?)"),
        ("tier = 'free'\ndefault_ttl = '2h'", "longer than `max_ttl`"),
        ("password_file = 'x'", "`password_file`: passwords are not settings"),
        ("backend_password_env = 'X'", "only the file"),
        ("listen = '127.0.0.1:1'", "only the file"),
    ] {
        let error = with(None, settings).unwrap_err();
        assert!(error.contains(expected), "{settings}: {error}");
    }
    assert!(with(None, r#""a\nlisten" = 1"#).is_err());
}

#[test]
fn the_files_tokens_need_a_role_and_a_text_of_their_own() {
    let tokens = |section: &str| {
        let text = format!("{FILE}[admin]\ntoken = 'main'\n[admin.tokens.x]\n{section}");
        Config::parse(Path::new("test.toml"), &text).map(|it| it.tokens).map_err(|it| it.message)
    };
    assert_eq!(tokens("token = 't'\nrole = 'Read_Only'").unwrap()[1].role, Role::ReadOnly);
    assert_eq!(tokens("token = 't'\ntenant = 'acme'").unwrap()[1].role.as_str(), "tenant");
    for (section, expected) in [
        ("token = 't'", "role"),
        ("role = 'admin'", "no token"),
        ("token = 'main'\nrole = 'read-only'", "the same"),
        ("token = 't'\ntenant = 'other'", "not in this file"),
        ("token = 't'\ntenant = 'acme'\nrole = 'admin'", "role"),
    ] {
        assert!(tokens(section).unwrap_err().contains(expected), "{section}");
    }
}
