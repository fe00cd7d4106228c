//! While one shard of a cluster is frozen or dead, quotas hold on the other and nobody waits.

use cotenant_testkit::{Cluster, Flavor, Process, Value, encode, eventually};

use crate::site::*;

/// Two shards. The one that fails is not that of tenant `t` when it is pinned.
struct Shards {
    site: Site<Cluster>,
    failing: usize,
    /// Hash tags for a spread tenant.
    there: String,
    here: String,
    empty: u64,
}

impl Shards {
    fn start(shape: fn(Flavor) -> Shape, settings: &str) -> Self {
        let cluster = Cluster::start(Flavor::Redis8, 2, &["--cluster-node-timeout", "600000"]);
        let shard_of = |key: &str| cluster.owner(cluster.slot_of(key));
        let failing = 1 - shard_of("t");
        let there = (0..).map(|n| format!("{{{n}}}")).find(|tag| shard_of(tag) == failing).unwrap();
        let mut site = Site::on(Box::new(cluster), shape(Flavor::Redis8));
        site.add_gateway(settings);
        Self { empty: site.empty(), site, failing, there, here: "{t}".into() }
    }

    /// Two fifths of the quota.
    fn fill_there(&self) {
        let values = (0..800).map(|n| set(format!("{}{n}", self.there), 10_000));
        assert_accepted(&mut self.site.login("t"), values);
        eventually("it is counted", || self.site.status("t").keys == Some(800));
    }

    fn fail(&mut self, fault: impl FnOnce(&mut Process)) {
        let node = &mut self.site.pool.nodes[self.failing];
        let used = node.client().info("used_memory").unwrap().parse().unwrap();
        self.site.silent = Some((self.failing, used));
        fault(node.process());
    }

    /// Each of the writes takes nearly all credit.
    fn overwrite_here(&self) {
        let mut client = self.site.login("t");
        assert_accepted(&mut client, (0..8).map(|_| set(&self.here, 1 << 20)));
        assert_eq!(client.call(&["DEL", &self.here]), Value::Int(1));
    }

    fn freeze(&mut self) {
        self.fail(|process| process.freeze());
        self.overwrite_here();
        assert!(self.site.is_measured(), "the writes waited until the shard was given up");
    }

    fn thaw(&mut self) {
        self.site.pool.nodes[self.failing].process().thaw();
        self.site.silent = None;
    }

    fn flood(&self, tag: &str, what: &str) {
        self.site.flood("t", |n| set(format!("{tag}{what}{n}"), 10_000));
        self.site.assert_at_quota(what, self.empty);
    }
}

#[test]
fn a_pinned_tenant_is_held_to_its_quota_beside_a_frozen_shard() {
    let mut shards = Shards::start(Shape::Pinned, WITH_QUOTA);
    shards.freeze();
    shards.flood("", "frozen");
    shards.thaw();
}

#[test]
fn a_spread_tenant_keeps_what_it_holds_on_a_frozen_shard_and_is_caught_up_with() {
    let mut shards = Shards::start(Shape::Spread, WITH_QUOTA);
    shards.fill_there();
    shards.freeze();
    shards.flood(&shards.here, "frozen");
    shards.thaw();

    let mut client = shards.site.login("t");
    assert_accepted(&mut client, (0..400).map(|n| words(format!("DEL {}{n}", shards.there))));
    eventually("there is room", || client.run("SET k v") == Value::ok());
    shards.flood(&shards.there, "thawed");
}

#[test]
fn writes_to_a_dead_shard_fail_and_its_keys_count_until_it_is_back_without_them() {
    let mut shards = Shards::start(Shape::Spread, WITH_QUOTA);
    shards.fill_there();
    shards.flood(&shards.here, "before");
    shards.fail(Process::kill);
    eventually("it is given up", || !shards.site.is_measured());

    let (mut client, here) = (shards.site.login("t"), &shards.here);
    assert!(is_oom(&client.call(&set(here, 1))));
    assert_accepted(&mut client, (0..4000).map(|n| words(format!("DEL {here}before{n}"))));
    shards.overwrite_here();
    assert!(client.call(&set(&shards.there, 1)).error().starts_with("ERR backend"));
    shards.flood(here, "dead");

    shards.site.pool.nodes[shards.failing].restart();
    shards.site.silent = None;
    eventually("there is room", || client.call(&set(&shards.there, 1)) == Value::ok());
    assert!(shards.site.is_measured());
    shards.flood(&shards.there, "back");
}

#[test]
fn a_flood_gains_nothing_from_a_shard_that_is_slow_to_answer() {
    let mut shards = Shards::start(Shape::Spread, WITH_QUOTA);
    let mut flooder = shards.site.login("t");
    shards.freeze();
    for n in 0..200 {
        flooder.write(&encode(&words(format!("SETBIT {}{n} 2000000 1", shards.there))));
    }
    shards.overwrite_here();
    shards.thaw();
    assert!(is_oom(&(0..200).map(|_| flooder.read()).last().unwrap()));
    shards.site.assert_at_quota("a flood of a frozen shard", shards.empty);
}

#[test]
fn eviction_goes_on_beside_a_frozen_shard() {
    let mut shards = Shards::start(Shape::Spread, &format!("{WITH_QUOTA}\nwhen_full = 'evict'"));
    shards.fill_there();
    shards.freeze();
    let values = (0..3000).map(|n| set(format!("{}{n}", shards.here), 10_000));
    assert_accepted(&mut shards.site.login("t"), values);
    shards.site.assert_at_quota("eviction", shards.empty);
    shards.thaw();
}
