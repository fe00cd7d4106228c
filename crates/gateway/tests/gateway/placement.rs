//! Whatever is edited or lost, a tenant is served from where its data is, or not at all.

use std::path::Path;

use cotenant_gateway::{Error, Gateway, TenantStatus};
use cotenant_tenancy::config::Config;
use cotenant_testkit::{
    Client, Cluster, Flavor, Pool, Replicated, Server, Value, eventually, free_port,
};
use tempfile::TempDir;

use crate::rig::login;

/// Two servers, and a folder for the local copy of the state.
struct Site {
    one: Server,
    two: Server,
    dir: TempDir,
    port: u16,
}

impl Site {
    fn new() -> Self {
        let [one, two] = [Flavor::Redis8, Flavor::Redis70].map(Server::start);
        Self { one, two, dir: TempDir::new().unwrap(), port: free_port() }
    }

    /// `<one>` and `<two>` in the text stand for the servers' settings.
    fn config(&self, text: &str) -> Config {
        let text =
            text.replace("<one>", &self.one.settings()).replace("<two>", &self.two.settings());
        let (port, dir) = (self.port, self.dir.path().join("copy"));
        let text = format!("listen = '127.0.0.1:{port}'\nworkers = 2\nstate_dir = {dir:?}\n{text}");
        Config::parse(Path::new("test.toml"), &text).unwrap()
    }

    fn start(&self, text: &str) -> Gateway {
        Gateway::start(&self.config(text)).unwrap()
    }

    fn login(&self) -> Client {
        login(self.port, "t")
    }

    fn lose_local_copy(&self) {
        std::fs::remove_dir_all(self.dir.path().join("copy")).unwrap();
    }
}

const BOTH: &str = "[pools.one]\n<one>\n[pools.two]\n<two>\n";
const RECORDS: &str = "cotenant:{state}:records";
const MARKERS: &str = "cotenant:owners";

fn file(pools: &str, settings: &str) -> String {
    format!("{pools}\n[tenants.t]\npassword = 'secret-t'\n{settings}\n")
}

fn status(gateway: &Gateway, id: &str) -> TenantStatus {
    gateway.status().tenants.into_iter().find(|tenant| tenant.id.as_str() == id).unwrap()
}

fn wait_for_notice(gateway: &Gateway, part: &str) {
    eventually(part, || status(gateway, "t").notice.is_some_and(|notice| notice.contains(part)));
}

fn wait_for_field(server: &Server, key: &str, field: &str) {
    eventually(field, || server.client().run(&format!("HEXISTS {key} {field}")).int() == 1);
}

#[test]
fn an_edited_file_does_not_move_a_tenant_whatever_else_is_lost() {
    let site = Site::new();
    let gateway = site.start(&file(BOTH, "pool = 'two'"));
    let mut client = site.login();
    client.ok("SET k v");
    wait_for_field(&site.two, MARKERS, "t");
    let tier = "tier = 'x'\n[tiers.x]\npools = ['one']";
    for edit in ["pool = 'one'", "pool = 'two'\nnaming = 'prefixed'", tier] {
        gateway.reload(&site.config(&file(BOTH, edit))).unwrap();
        wait_for_notice(&gateway, "cotenant migrate t --to");
        assert_eq!(client.run("GET k").text(), "v");
    }
    drop(gateway);
    for lost in [&[][..], &[RECORDS], &[RECORDS, MARKERS]] {
        site.lose_local_copy();
        for (server, key) in
            [&site.one, &site.two].into_iter().flat_map(|it| lost.iter().map(move |key| (it, key)))
        {
            server.client().run(&format!("DEL {key}"));
        }
        let _gateway = site.start(&file(BOTH, "pool = 'one'"));
        assert_eq!(site.login().run("GET k").text(), "v", "without {lost:?}");
        wait_for_field(&site.one, RECORDS, "placement/t");
        wait_for_field(&site.two, MARKERS, "t");
    }
}

#[test]
fn a_pinned_tenant_stays_pinned_and_a_cluster_can_hold_the_state() {
    let (site, cluster) = (Site::new(), Cluster::start(Flavor::Redis8, 2, &[]));
    let pools = format!("[pools.big]\n{}", cluster.settings());
    let gateway = site.start(&file(&pools, ""));
    site.login().ok("SET k v");
    drop(gateway);
    site.lose_local_copy();
    let gateway = site.start(&file(&pools, "placement = 'spread'"));
    assert_eq!(site.login().run("GET k").text(), "v");
    wait_for_notice(&gateway, "pinned");
}

#[test]
fn editing_exclusive_neither_hides_keys_nor_shows_a_neighbours() {
    let site = Site::new();
    let exclusive = "[pools.one]\n<one>\n[pools.two]\n<two>\nexclusive = true\n";
    let gateway = site.start(&file(BOTH, "pool = 'two'"));
    site.login().ok("SET k v");
    wait_for_field(&site.two, MARKERS, "t");
    gateway.reload(&site.config(&file(exclusive, "pool = 'two'"))).unwrap();
    assert_eq!(site.login().run("KEYS *"), Value::bulks(["k"]));
    drop(gateway);
    site.lose_local_copy();
    site.one.client().ok("FLUSHALL");
    let gateway = site.start(&file(exclusive, "pool = 'two'"));
    assert_eq!(site.login().run("KEYS *"), Value::bulks(["k"]));
    drop(gateway);

    let site = Site::new();
    let gateway = site.start(&file(exclusive, "pool = 'two'"));
    site.login().ok("SET k v");
    let crowded = file(BOTH, "pool = 'two'\n[tenants.u]\npassword = 'secret-u'\npool = 'two'");
    gateway.reload(&site.config(&crowded)).unwrap();
    assert!(login(site.port, "u").run("SET k other").error().contains("backend unavailable"));
    assert_eq!(site.login().run("GET k").text(), "v");
    assert_eq!(site.two.client().run("KEYS *"), Value::bulks(["k"]));
}

#[test]
fn a_pool_that_holds_a_tenant_can_be_renamed_but_not_removed() {
    let site = Site::new();
    let gateway = site.start(&file(BOTH, "pool = 'two'"));
    site.login().ok("SET k v");
    wait_for_field(&site.two, MARKERS, "t");
    let without = file("[pools.one]\n<one>", "");
    assert!(matches!(gateway.reload(&site.config(&without)), Err(Error::WouldStrandData(..))));
    let mut client = site.login();
    gateway.reload(&site.config(&file(&BOTH.replace("s.two", "s.new"), "pool = 'new'"))).unwrap();
    assert_eq!(client.run("GET k").text(), "v");
    drop(gateway);

    let gateway = site.start(&without);
    assert!(site.login().run("SET k other").error().contains("backend unavailable"));
    wait_for_notice(&gateway, "not in the file");
}

#[test]
fn markers_that_disagree_get_the_tenant_refused_and_no_other() {
    let site = Site::new();
    for (pool, name) in [("[pools.one]\n<one>", &site.one), ("[pools.two]\n<two>", &site.two)] {
        let gateway = site.start(&file(pool, ""));
        site.login().ok("SET k v");
        wait_for_field(name, MARKERS, "t");
        drop(gateway);
        site.lose_local_copy();
    }
    let gateway =
        site.start(&file(BOTH, "pool = 'one'\n[tenants.u]\npassword = 'secret-u'\npool = 'one'"));
    let error = site.login().run("GET k").error().to_owned();
    assert!(error.contains("backend unavailable") && !error.contains("two"), "{error}");
    wait_for_notice(&gateway, "recorded both");
    login(site.port, "u").ok("SET k v");
}

#[test]
fn racing_gateways_agree_on_a_tiers_placements_and_a_new_pool_gets_only_new_tenants() {
    let (site, third) = (Site::new(), Server::start(Flavor::Valkey9));
    let text = |pools: &str, count: usize| {
        let tenants =
            (0..count).map(|n| format!("[tenants.t{n}]\npassword = 'secret-t{n}'\ntier = 'x'\n"));
        let third = third.settings();
        format!(
            "{BOTH}[pools.three]\n{third}\n[tiers.x]\npools = {pools}\n{}",
            String::from_iter(tenants)
        )
    };
    // As a gateway left it that kept no records.
    site.one.client().ok("SET tenant:t1:old v");
    let mut configs = [(); 2].map(|()| site.config(&text("['one', 'two']", 10_000)));
    let ports = [site.port, free_port()];
    configs[1].listen = Some(([127, 0, 0, 1], ports[1]).into());
    let gateways = std::thread::scope(|scope| {
        let starting =
            configs.each_ref().map(|config| scope.spawn(|| Gateway::start(config).unwrap()));
        starting.map(|thread| thread.join().unwrap())
    });
    let pools = |gateway: &Gateway| {
        eventually("all are placed", || gateway.status().tenants.iter().all(|it| it.epoch == 1));
        Vec::from_iter(gateway.status().tenants.into_iter().map(|tenant| tenant.pool))
    };
    let first = pools(&gateways[0]);
    assert!(first == pools(&gateways[1]));
    assert_eq!(first.iter().filter(|pool| *pool == "one").count(), 5000);
    eventually("its data is found", || login(ports[1], "t1").run("GET old") == Value::bulk("v"));

    gateways[0].reload(&site.config(&text("['three', 'one', 'two']", 10_003))).unwrap();
    let mut now = pools(&gateways[0]);
    assert_eq!(now.extract_if(.., |pool| pool == "three").count(), 3);
    assert!(now == first);
}

#[test]
fn tenants_of_other_pools_are_served_while_the_state_pool_is_down_and_then_restore_it() {
    let mut site = Site::new();
    let gateway = site.start(&file(BOTH, "pool = 'two'"));
    site.login().ok("SET k v");
    wait_for_field(&site.two, MARKERS, "t");
    site.one.process().kill();
    site.login().ok("SET k w");
    drop(gateway);
    for has_local_copy in [true, false] {
        let newcomer = "pool = 'one'\n[tenants.u]\npassword = 'secret-u'\npool = 'two'";
        let gateway =
            site.start(&file(BOTH, if has_local_copy { newcomer } else { "pool = 'one'" }));
        assert_eq!(site.login().run("GET k").text(), "w");
        if has_local_copy {
            login(site.port, "u").ok("SET k v");
            drop(gateway);
            site.lose_local_copy();
        } else {
            site.one.restart();
            wait_for_field(&site.one, RECORDS, "placement/t");
        }
    }
}

#[test]
fn the_state_outlasts_a_failover_that_loses_its_latest_writes() {
    let (site, mut state) = (Site::new(), Replicated::start(Flavor::Redis8, 1, 1, &[]));
    let pools = format!("[pools.state]\n{}\n{BOTH}", state.settings());
    let gateway = site.start(&file(&pools, "pool = 'two'"));
    site.login().ok("SET k v");
    wait_for_field(&state.nodes[1], RECORDS, "placement/t");
    let mut replica = state.nodes[1].client();
    eventually("the Sentinel knows the replica", || {
        let replicas = state.sentinels.nodes[0].client().run("SENTINEL REPLICAS main");
        format!("{replicas:?}").contains("master-link-status")
    });
    state.nodes[0].process().kill();
    replica.ok("CONFIG SET replica-read-only no");
    replica.ok("FLUSHALL");
    state.fail_over_quickly();
    site.login().ok("SET k w");
    wait_for_field(&state.nodes[1], RECORDS, "placement/t");

    // A choice between pools is a write that all gateways must agree on.
    let newcomer = "pool = 'one'\n[tiers.any]\npools = ['one', 'two']\n\
                    [tenants.u]\npassword = 'secret-u'\ntier = 'any'";
    gateway.reload(&site.config(&file(&pools, newcomer))).unwrap();
    eventually("it is served", || login(site.port, "u").run("SET k u") == Value::ok());
    wait_for_field(&state.nodes[1], RECORDS, "placement/u");
    drop(gateway);
    site.lose_local_copy();
    let _gateway = site.start(&file(&pools, newcomer));
    assert_eq!(site.login().run("GET k").text(), "w");
    assert_eq!(login(site.port, "u").run("GET k").text(), "u");
}

#[test]
fn an_exclusive_pool_is_refused_on_another_name_of_a_shared_pools_server() {
    let site = Site::new();
    let alias = format!("url = 'redis://localhost:{}'\nexclusive = true", site.one.port());
    let pools = format!("[pools.one]\n<one>\n[pools.alias]\n{alias}");
    let both = "pool = 'one'\n[tenants.u]\npassword = 'secret-u'\npool = 'alias'";
    let gateway = site.start(&file(&pools, both));
    site.login().ok("SET k v");
    assert!(login(site.port, "u").run("KEYS *").error().contains("backend unavailable"));
    eventually("the status says why", || {
        let pools = gateway.status().pools;
        pools.iter().flat_map(|pool| &pool.problem).any(|it| it.contains("pool `one` has the same"))
    });
}

#[test]
fn evicted_records_and_markers_come_back() {
    let site = Site::new();
    let _gateway = site.start(&file(BOTH, "pool = 'one'"));
    wait_for_field(&site.one, MARKERS, "t");
    let mut direct = site.one.client();
    direct.ok("CONFIG SET maxmemory-policy allkeys-random maxmemory 1");
    eventually("all is evicted", || direct.run("DBSIZE").int() == 0);
    direct.ok("CONFIG SET maxmemory 0");
    wait_for_field(&site.one, RECORDS, "placement/t");
    wait_for_field(&site.one, MARKERS, "t");
}
