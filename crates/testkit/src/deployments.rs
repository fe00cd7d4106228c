//! Several servers that work together: replicas, Sentinels and clusters.

use std::fs;

use tempfile::TempDir;

use crate::{Flavor, Server, eventually};

impl Server {
    /// Starts a replica of this server and waits until it has the data.
    pub fn start_replica(&self, args: &[&str]) -> Server {
        self.client().ok("CONFIG SET repl-diskless-sync-delay 0");
        let port = self.port().to_string();
        let args = [args, &["--replicaof", "127.0.0.1", &port]].concat();
        let replica = Server::start_with(self.flavor(), &args);
        self.wait_for_replica(&replica);
        replica
    }

    /// Waits until `replica` has all that was written here so far.
    pub fn wait_for_replica(&self, replica: &Server) {
        let (mut primary, mut client) = (self.client(), replica.client());
        let offset = |text: Option<String>| text.and_then(|text| text.parse::<i64>().ok());
        let written = offset(primary.info("master_repl_offset"));
        let online = format!("port={},state=online", replica.port());
        eventually("the replica is in sync", || {
            client.info("master_link_status").as_deref() == Some("up")
                && offset(client.info("slave_repl_offset")) >= written
                && primary.run("INFO replication").text().contains(&online)
        });
    }
}

/// Sentinels that watch one primary under the name `main`.
pub struct Sentinels {
    pub nodes: Vec<Server>,
    _configs: TempDir,
}

impl Sentinels {
    /// Waits until each knows the others and the primary's replicas.
    pub fn start(primary: &Server, count: usize, quorum: usize) -> Self {
        let configs = TempDir::new().expect("a temporary directory");
        let start = |index: usize| {
            let path = configs.path().join(format!("{index}.conf"));
            let monitor = format!("sentinel monitor main 127.0.0.1 {} {quorum}\n", primary.port());
            fs::write(&path, monitor).expect("write a Sentinel's file");
            Server::start_sentinel(primary.flavor(), &path)
        };
        let nodes: Vec<Server> = (0..count).map(start).collect();
        let replicas = primary.client().info("connected_slaves");
        for node in &nodes {
            eventually("the Sentinels have met", || {
                let main = node.client().run("SENTINEL MASTER main");
                let field = |name| main.field(name).map(|value| value.text());
                field("num-other-sentinels") == Some((count - 1).to_string())
                    && field("num-slaves") == replicas
            });
        }
        Self { nodes, _configs: configs }
    }
}

pub struct Cluster {
    /// The primaries in the order of their slots, then the nodes added later.
    pub nodes: Vec<Server>,
    args: Vec<String>,
}

impl Cluster {
    pub const SLOTS: usize = 16_384;

    /// Primaries with equal shares of the slots.
    pub fn start(flavor: Flavor, primaries: usize, args: &[&str]) -> Self {
        let ends: Vec<usize> = (1..=primaries).map(|n| n * Self::SLOTS / primaries).collect();
        Self::start_with_slots(flavor, &ends, args)
    }

    /// One primary for each of `ends`, holding the slots from the previous end up to its own.
    pub fn start_with_slots(flavor: Flavor, ends: &[usize], args: &[&str]) -> Self {
        let own = ["--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0"];
        let args = [args, &own].concat();
        let mut cluster =
            Self { nodes: Vec::new(), args: args.iter().map(|&a| a.into()).collect() };
        for (index, (first, end)) in [0].iter().chain(ends).zip(ends).enumerate() {
            let node = Server::start_with(flavor, &args);
            let slots: Vec<String> = (*first..*end).map(|slot| slot.to_string()).collect();
            node.client().ok(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            node.client().ok(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            cluster.join(node);
        }
        cluster.settle();
        cluster
    }

    /// Adds a node with no slots, and returns its index.
    pub fn add_node(&mut self) -> usize {
        let args: Vec<&str> = self.args.iter().map(String::as_str).collect();
        self.join(Server::start_with(self.nodes[0].flavor(), &args));
        self.settle();
        self.nodes.len() - 1
    }

    /// Adds a replica of the node at `primary`, and returns its index.
    pub fn add_replica(&mut self, primary: usize) -> usize {
        let index = self.add_node();
        self.nodes[index].client().ok(&format!("CLUSTER REPLICATE {}", self.id(primary)));
        self.nodes[primary].wait_for_replica(&self.nodes[index]);
        self.settle();
        index
    }

    pub fn id(&self, index: usize) -> String {
        self.nodes[index].client().run("CLUSTER MYID").text()
    }

    /// Runs commands, each at the primary that owns its key, and fails on any error.
    pub fn load<T: AsRef<[u8]> + Clone>(&self, commands: impl IntoIterator<Item = Vec<T>>) {
        let mut left: Vec<Vec<T>> = commands.into_iter().collect();
        for node in &self.nodes {
            let mut replies = node.client().pipeline(left.iter().cloned()).into_iter();
            left.retain(|_| match replies.next() {
                Some(crate::Value::Error(error)) if error.starts_with("MOVED") => true,
                Some(crate::Value::Error(error)) => panic!("{error}"),
                _ => false,
            });
        }
        assert!(left.is_empty(), "no node took {} commands", left.len());
    }

    /// Waits until all nodes serve, and agree on each other's roles and slots.
    pub fn settle(&self) {
        let view = |node: &Server| {
            let text = node.client().run("CLUSTER NODES").text();
            let line = |line: &str| {
                let words: Vec<&str> = line.split(' ').collect();
                format!("{} {} {:?}", words[0], words[3], &words[8..])
            };
            let mut lines: Vec<String> = text.lines().map(line).collect();
            lines.sort();
            lines
        };
        let serves = |node: &Server| node.client().run("CLUSTER INFO").text().contains("state:ok");
        eventually("the cluster agrees", || {
            let first = view(&self.nodes[0]);
            first.len() == self.nodes.len()
                && self.nodes.iter().all(|node| view(node) == first && serves(node))
        });
    }

    fn join(&mut self, node: Server) {
        for other in &self.nodes {
            node.client().ok(&format!("CLUSTER MEET 127.0.0.1 {}", other.port()));
        }
        self.nodes.push(node);
    }
}
