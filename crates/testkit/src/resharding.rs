//! Moving a cluster's slots, step by step, as `redis-cli --cluster` does.

use crate::{Cluster, Flavor, Server, Value, eventually};

/// A slot that has been marked as moving.
pub struct SlotMove<'a> {
    cluster: &'a Cluster,
    slot: u16,
    from: usize,
    to: usize,
}

impl Cluster {
    pub fn slot_of(&self, key: &str) -> u16 {
        self.nodes[0].client().call(&["CLUSTER", "KEYSLOT", key]).int() as u16
    }

    /// The index of the node that says that the slot is its own.
    pub fn owner(&self, slot: u16) -> usize {
        let owns = |index: &usize| {
            let (id, ranges) = (self.id(*index), self.nodes[*index].client().run("CLUSTER SLOTS"));
            ranges.items().iter().map(Value::items).any(|range| {
                (range[0].int()..=range[1].int()).contains(&slot.into())
                    && range[2].items()[2].text() == id
            })
        };
        (0..self.nodes.len()).find(owns).expect("the slot has an owner")
    }

    pub fn begin_move(&self, slot: u16, to: usize) -> SlotMove<'_> {
        let from = self.owner(slot);
        self.nodes[to].client().ok(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self.nodes[from].client().ok(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        SlotMove { cluster: self, slot, from, to }
    }

    /// By the atomic migration of Redis 8.4 and Valkey 9.
    pub fn move_atomically(&self, first: u16, last: u16, to: usize) {
        let (node, command) = match self.nodes[0].flavor() {
            Flavor::Valkey9 => (
                self.owner(first),
                format!("CLUSTER MIGRATESLOTS SLOTSRANGE {first} {last} NODE {}", self.id(to)),
            ),
            _ => (to, format!("CLUSTER MIGRATION IMPORT {first} {last}")),
        };
        let reply = self.nodes[node].client().run(&command);
        assert!(!matches!(reply, Value::Error(_)), "{reply:?}");
        let id = self.id(to);
        eventually("every node knows the new owner", || {
            self.nodes.iter().all(|node| {
                node.client().run("CLUSTER SLOTS").items().iter().map(Value::items).any(|range| {
                    range[0].int() <= first.into()
                        && range[1].int() >= last.into()
                        && range[2].items()[2].text() == id
                })
            })
        });
    }
}

impl SlotMove<'_> {
    /// Moves up to `count` keys, and returns whether there were any.
    pub fn step(&self, count: usize) -> bool {
        let mut source = self.cluster.nodes[self.from].client();
        let keys = source.run(&format!("CLUSTER GETKEYSINSLOT {} {count}", self.slot));
        if keys.items().is_empty() {
            return false;
        }
        let port = self.cluster.nodes[self.to].port().to_string();
        let start = ["MIGRATE", "127.0.0.1", &port, "", "0", "30000", "KEYS"].map(str::as_bytes);
        let reply = source
            .call(&Vec::from_iter(start.into_iter().chain(keys.items().iter().map(Value::bytes))));
        assert!(matches!(reply, Value::Simple(_)), "{reply:?}");
        true
    }

    pub fn finish(self) {
        while self.step(100) {}
        let assign = format!("CLUSTER SETSLOT {} NODE {}", self.slot, self.cluster.id(self.to));
        self.cluster.nodes[self.to].client().ok(&assign);
        // A node that has just lost its last slot has become a replica, and refuses this.
        for node in &self.cluster.nodes {
            node.client().run(&assign);
        }
        // A node that took the slot before hearing of this epoch would lose it again, keys and all.
        let epoch = |node: &Server, name: &str| -> Option<u64> {
            let info = node.client().run("CLUSTER INFO").text();
            info.lines().find_map(|line| line.strip_prefix(name)?.parse().ok())
        };
        let (nodes, to) = (&self.cluster.nodes, self.to);
        let claimed = epoch(&nodes[to], "cluster_my_epoch:");
        eventually("every node has heard of the new owner's epoch", || {
            nodes.iter().all(|node| epoch(node, "cluster_current_epoch:") >= claimed)
        });
    }
}
