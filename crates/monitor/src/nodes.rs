//! Each pool's servers: their memory and load, how uneven those are, and failovers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_insight::live::Fields;
use cotenant_pools::{Client, Discovered, Error, Layout, Pool};
use cotenant_resp::Commands;
use cotenant_tenancy::config::{Endpoint, Topology};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::history::STEP;
use crate::{Monitor, now_ms};

/// Servers are asked at every step while somebody looks, and otherwise this often.
const UNWATCHED: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(3);
/// Small amounts differ by chance, so the heaviest must be this far above the others.
const LEAST_EXCESS_BYTES: f64 = (16 << 20) as f64;
const LEAST_EXCESS_OPS: f64 = 1000.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeLoad {
    pub address: String,
    pub is_primary: bool,
    /// Why it could not be asked.
    pub problem: Option<String>,
    pub memory_bytes: Option<u64>,
    pub max_memory_bytes: Option<u64>,
    pub clients: Option<u64>,
    pub ops_per_second: Option<f64>,
    /// Seconds of CPU in each second.
    pub cpu: Option<f64>,
}

/// The primary that carries the most.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skew {
    pub node: String,
    /// Against the mean of the other primaries, and at most 100.
    pub times_others: f64,
}

impl Skew {
    fn among(nodes: &[NodeLoad], read: fn(&NodeLoad) -> Option<f64>, least: f64) -> Option<Self> {
        let primaries = nodes.iter().filter(|node| node.is_primary);
        let amounts = Vec::from_iter(primaries.filter_map(|node| Some((node, read(node)?))));
        let (node, most) = amounts.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let rest = amounts.iter().map(|(_, amount)| amount).sum::<f64>() - most;
        let others = rest / (amounts.len() - 1) as f64;
        let times_others = (most / others).min(100.0);
        (amounts.len() > 1 && most - others >= least)
            .then(|| Self { node: node.address.clone(), times_others })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PoolLoad {
    pub name: String,
    pub topology: String,
    pub is_exclusive: bool,
    /// Why this gateway cannot use one of its primaries.
    pub problem: Option<String>,
    pub nodes: Vec<NodeLoad>,
    pub memory_skew: Option<Skew>,
    pub load_skew: Option<Skew>,
    /// Those that this gateway has seen.
    pub failovers: u64,
    /// When the last was, and the primary that it replaced.
    pub last_failover: Option<(u64, String)>,
}

#[derive(Default)]
pub struct Nodes {
    pools: Mutex<BTreeMap<String, PoolLoad>>,
    looked_at: Mutex<Option<Instant>>,
}

struct Probe {
    client: Client,
    /// Commands and seconds of CPU so far.
    last: Option<(Instant, [Option<f64>; 2])>,
}

impl Probe {
    async fn read(&mut self, at: &Endpoint, is_primary: bool) -> NodeLoad {
        let node = NodeLoad { address: at.to_string(), is_primary, ..NodeLoad::default() };
        let ask = async {
            let reply = self.client.call_on(at, &Commands::one(&["INFO"])).await?;
            let [info] = Error::check_all(&reply)?;
            Ok::<_, Error>(Fields::of_info(info.text().unwrap_or_default()))
        };
        let info = match timeout(PATIENCE, ask).await {
            Ok(Ok(info)) => info,
            Ok(Err(error)) => return NodeLoad { problem: Some(error.to_string()), ..node },
            Err(_) => return NodeLoad { problem: Some("it does not answer".into()), ..node },
        };
        let cpu = info.number("used_cpu_sys").zip(info.number("used_cpu_user"));
        let sums = [info.number("total_commands_processed"), cpu.map(|(sys, user)| sys + user)];
        let last = self.last.replace((Instant::now(), sums));
        let rate = |which: usize| {
            let (then, before) = last?;
            let more = sums[which]? - before[which]?;
            (more >= 0.0).then(|| (more / then.elapsed().as_secs_f64() * 1e3).round() / 1e3)
        };
        NodeLoad {
            memory_bytes: info.count("used_memory"),
            max_memory_bytes: info.count("maxmemory").filter(|bytes| *bytes > 0),
            clients: info.count("connected_clients"),
            ops_per_second: rate(0).or(info.number("instantaneous_ops_per_sec")),
            cpu: rate(1),
            ..node
        }
    }
}

type Probes = HashMap<(String, Endpoint), Probe>;

impl Monitor {
    pub fn pools(&self) -> Vec<PoolLoad> {
        let loads = self.nodes.pools.lock();
        let current = |(pool, problem): (Arc<Pool>, _)| {
            Some(PoolLoad { problem, ..loads.get(&pool.name)?.clone() })
        };
        self.gateway.pools().into_iter().filter_map(current).collect()
    }

    /// Like `pools`, for somebody who will soon look again.
    pub(crate) fn watch_pools(&self) -> Vec<PoolLoad> {
        *self.nodes.looked_at.lock() = Some(Instant::now());
        self.pools()
    }

    pub(crate) async fn keep_probing(self: Arc<Self>) {
        let (mut layouts, mut probes, mut probed_at) = (HashMap::new(), Probes::new(), None);
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| at.elapsed() < UNWATCHED);
        loop {
            let pools = self.follow_layouts(&mut layouts);
            let is_wanted = self.gateway.config().admin.is_some() || self.leads();
            let is_watched = is_recent(*self.nodes.looked_at.lock());
            if is_wanted && (is_watched || !is_recent(probed_at)) {
                probes = self.probe(&pools, probes).await;
                probed_at = Some(Instant::now());
            }
            sleep(STEP).await;
        }
    }

    /// Returns the pools whose servers are known.
    fn follow_layouts(
        &self,
        layouts: &mut HashMap<String, (Arc<Pool>, Arc<Layout>)>,
    ) -> Vec<(Arc<Pool>, Arc<Layout>)> {
        let loads = &mut *self.nodes.pools.lock();
        let (mut old_loads, old_layouts) = (std::mem::take(loads), std::mem::take(layouts));
        for (pool, _) in self.gateway.pools() {
            let name = pool.name.clone();
            let topology = match pool.settings.topology {
                Topology::Standalone(_) => "standalone",
                Topology::Sentinel(_) => "sentinel",
                Topology::Cluster(_) => "cluster",
            };
            let mut load = PoolLoad {
                name: name.clone(),
                topology: topology.into(),
                is_exclusive: pool.settings.exclusive,
                ..old_loads.remove(&name).unwrap_or_default()
            };
            if let Discovered::Layout(now) = pool.discovered() {
                if let Some((_, old)) =
                    old_layouts.get(&name).filter(|it| Arc::ptr_eq(&it.0, &pool))
                {
                    for primary in old.primaries().filter(|it| now.has_deposed(old, it)) {
                        load.failovers += 1;
                        load.last_failover = Some((now_ms(), primary.to_string()));
                    }
                }
                layouts.insert(name.clone(), (pool, now));
            }
            loads.insert(name, load);
        }
        layouts.values().cloned().collect()
    }

    async fn probe(&self, pools: &[(Arc<Pool>, Arc<Layout>)], mut old: Probes) -> Probes {
        let mut reads = JoinSet::new();
        for (pool, layout) in pools {
            let shards = layout.shards.iter();
            let nodes = shards.flat_map(|it| [&it.primary].into_iter().chain(&it.replicas));
            for (order, at) in nodes.enumerate() {
                let (place, is_primary) = ((pool.name.clone(), at.clone()), layout.has_primary(at));
                let kept = old.remove(&place).filter(|it| Arc::ptr_eq(&it.client.pool, pool));
                let mut probe = kept.unwrap_or_else(|| Probe { client: pool.client(), last: None });
                reads.spawn(async move {
                    (order, probe.read(&place.1, is_primary).await, place, probe)
                });
            }
        }
        let mut reads = reads.join_all().await;
        reads.sort_by_key(|(order, ..)| *order);
        for load in self.nodes.pools.lock().values_mut() {
            let own = reads.iter().filter(|(_, _, (pool, _), _)| *pool == load.name);
            load.nodes = own.map(|(_, node, ..)| node.clone()).collect();
            let memory = |node: &NodeLoad| node.memory_bytes.map(|bytes| bytes as f64);
            load.memory_skew = Skew::among(&load.nodes, memory, LEAST_EXCESS_BYTES);
            load.load_skew = Skew::among(&load.nodes, |it| it.ops_per_second, LEAST_EXCESS_OPS);
        }
        reads.into_iter().map(|(_, _, place, probe)| (place, probe)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skew_compares_the_heaviest_primary_with_the_others_and_ignores_trifles() {
        let skew = |rates: &[f64]| {
            let node = |(at, rate): (usize, &f64)| NodeLoad {
                is_primary: at < 3,
                ops_per_second: Some(*rate),
                ..NodeLoad::default()
            };
            let nodes = Vec::from_iter(rates.iter().enumerate().map(node));
            Skew::among(&nodes, |it| it.ops_per_second, 1000.0).map(|skew| skew.times_others)
        };
        assert_eq!(skew(&[500.0, 6000.0, 1500.0, 1e9]), Some(6.0));
        assert_eq!(skew(&[5000.0, 0.0]), Some(100.0));
        assert_eq!([skew(&[900.0, 1.0]), skew(&[1e6]), skew(&[])], [None, None, None]);
    }
}
