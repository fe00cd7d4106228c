//! The pools, and what can be done to their servers.

use std::thread;
use std::time::{Duration, Instant};

use cotenant_testkit::{Cluster, Flavor, Pool, Replicated, Server, eventually};

/// It keeps the state too.
pub const SENTINEL: &str = "sentinel";
pub const CLUSTER: &str = "cluster";
pub const EXCLUSIVE: &str = "exclusive";

pub struct Servers {
    replicated: Replicated,
    cluster: Cluster,
    exclusive: Server,
}

fn is_primary(server: &Server) -> bool {
    // Sentinel closes the connections of the replica that it promotes.
    let mut client = server.client();
    client.send("ROLE");
    client.try_read().is_ok_and(|role| role.items()[0].text() == "master")
}

/// The indices of each primary that has a replica, and of that replica.
fn pairs(nodes: &[Server]) -> Vec<[usize; 2]> {
    let pair = |(replica, node): (usize, &Server)| {
        let port = node.client().info("master_port")?;
        Some([nodes.iter().position(|it| it.port().to_string() == port)?, replica])
    };
    nodes.iter().enumerate().filter_map(pair).collect()
}

/// Kills a primary whose replica has been cut off for `lag`. Returns a time before which the
/// replica had every acknowledged write, and the time of death.
///
/// Replication keeps order, so the first is when the last mark that reached the replica was sent.
/// A mark is a function library's name, which needs no slot and passes no gateway.
fn kill(nodes: &mut [Server], [primary, replica]: [usize; 2], lag: Duration) -> [Instant; 2] {
    let (mut client, mut marks) = (nodes[primary].client(), Vec::new());
    let mut mark = || {
        let text = format!(
            "#!lua name=mark\nredis.register_function('mark{}', function() end)",
            marks.len()
        );
        marks.push(Instant::now());
        client.call(&["FUNCTION", "LOAD", "REPLACE", &text]).text();
    };
    mark();
    nodes[primary].wait_for_replica(&nodes[replica]);
    mark();
    if !lag.is_zero() {
        nodes[primary].client().ok("ACL SETUSER default -psync -sync");
        nodes[primary].client().run("CLIENT KILL TYPE replica");
        thread::sleep(lag);
        mark();
    }
    nodes[primary].process().kill();
    let (killed, mut client) = (Instant::now(), nodes[replica].client());
    eventually("the replica is alone", || client.info("master_link_status").unwrap() == "down");
    let library = client.run("FUNCTION LIST LIBRARYNAME mark");
    let function = &library.items()[0].field("functions").unwrap().items()[0];
    [
        marks[function.field("name").unwrap().text()["mark".len()..].parse::<usize>().unwrap()],
        killed,
    ]
}

impl Servers {
    /// `replicas` of the cluster's three shards have one.
    pub fn start(replicas: usize) -> Self {
        let args = ["--repl-diskless-sync-delay", "0"];
        let replicated = thread::spawn(move || Replicated::start(Flavor::Redis8, 1, 3, &args));
        // Redis 8.8 can hang in a failover by hand: see docs/pools.md.
        let mut cluster = Cluster::start(Flavor::Valkey9, 3, &[]);
        (0..replicas).for_each(|shard| _ = cluster.add_replica(shard));
        let exclusive = Server::start(Flavor::Redis8);
        Self { replicated: replicated.join().unwrap(), cluster, exclusive }
    }

    fn pools(&self) -> [(&'static str, &dyn Pool); 3] {
        [(SENTINEL, &self.replicated), (CLUSTER, &self.cluster), (EXCLUSIVE, &self.exclusive)]
    }

    pub fn sections(&self) -> String {
        let section = |(name, pool): (_, &dyn Pool)| {
            format!("[pools.{name}]\n{}\nexclusive = {}\n", pool.settings(), name == EXCLUSIVE)
        };
        self.pools().map(section).concat()
    }

    /// Every primary's keys, with their pools.
    pub fn keys(&self) -> Vec<(&'static str, String)> {
        let mut all = Vec::new();
        for (name, pool) in self.pools() {
            for server in pool.servers().iter().filter(|it| is_primary(it)) {
                all.extend(
                    server.client().run("KEYS *").items().iter().map(|key| (name, key.text())),
                );
            }
        }
        all
    }

    /// The Sentinels replace it, and it comes back empty as a replica.
    pub fn kill_sentinel_primary(&mut self, lag: Duration) -> [Instant; 2] {
        let pool = &mut self.replicated;
        let pair @ [old, new] = pairs(&pool.nodes)[0];
        let gap = kill(&mut pool.nodes, pair, lag);
        pool.fail_over_quickly();
        let port = pool.nodes[new].port().to_string();
        for sentinel in &pool.sentinels.nodes {
            eventually("the Sentinels have switched", || {
                sentinel.client().run("SENTINEL MASTER main").field("port").unwrap().text() == port
            });
        }
        // A busy machine must cause no failover whose loss is not measured.
        for sentinel in &pool.sentinels.nodes {
            sentinel.client().ok("SENTINEL SET main down-after-milliseconds 30000");
        }
        pool.nodes[old].restart();
        pool.nodes[old].client().run(&format!("REPLICAOF 127.0.0.1 {port}"));
        pool.nodes[new].wait_for_replica(&pool.nodes[old]);
        gap
    }

    /// Its replica is told to take over, since a short node timeout would let a busy machine cause
    /// other failovers.
    pub fn kill_cluster_primary(&mut self, choice: usize, lag: Duration) -> [Instant; 2] {
        let pair @ [old, new] = self.cluster_pair(choice);
        let nodes = &mut self.cluster.nodes;
        let gap = kill(nodes, pair, lag);
        thread::sleep(Duration::from_millis(500));
        nodes[new].client().ok("CLUSTER FAILOVER TAKEOVER");
        nodes[old].restart();
        self.wait_for_swap(pair);
        gap
    }

    pub fn hand_over(&self, choice: usize) {
        let pair @ [_, new] = self.cluster_pair(choice);
        let (replica, mut asked) = (&self.cluster.nodes[new], None::<Instant>);
        eventually("the replica is promoted", || {
            // Redis gives an attempt up after five seconds.
            if asked.is_none_or(|at| at.elapsed() > Duration::from_secs(6)) {
                replica.client().run("CLUSTER FAILOVER");
                asked = Some(Instant::now());
            }
            is_primary(replica)
        });
        self.wait_for_swap(pair);
    }

    fn cluster_pair(&self, choice: usize) -> [usize; 2] {
        let pairs = pairs(&self.cluster.nodes);
        pairs[choice % pairs.len()]
    }

    fn wait_for_swap(&self, [old, new]: [usize; 2]) {
        self.cluster.nodes[new].wait_for_replica(&self.cluster.nodes[old]);
        self.cluster.settle();
    }

    /// Moves the slot of `key` to another primary.
    pub fn reshard(&self, key: &str, choice: usize, is_atomic: bool) {
        let cluster = &self.cluster;
        let slot = cluster.slot_of(key);
        let owner = cluster.owner(slot);
        let others =
            (0..cluster.nodes.len()).filter(|it| *it != owner && is_primary(&cluster.nodes[*it]));
        let to = Vec::from_iter(others)[choice % 2];
        if is_atomic {
            cluster.move_atomically(slot, slot, to);
        } else {
            let moving = cluster.begin_move(slot, to);
            for _ in 0..5 {
                moving.step(1);
                thread::sleep(Duration::from_millis(100));
            }
            moving.finish();
        }
        cluster.settle();
    }
}
