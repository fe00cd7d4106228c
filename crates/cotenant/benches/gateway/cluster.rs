//! The cluster path beside Envoy's cluster mode, on three shards.

use cotenant_testkit::{Cluster, Flavor};

use crate::at_least;
use crate::load::{LOADS, Load, Work, cpu_table};
use crate::proxies::Proxy;

pub fn compare_with_envoy() {
    // A tenant has one placement, whatever a second gateway's file says.
    let [first, second] = [(); 2].map(|()| Cluster::start(Flavor::Redis8, 3, &[]));
    let ours = |cluster: &Cluster, name| {
        Proxy::cotenant_with(cluster, name, 1, &format!("placement = '{name}'"))
    };
    let (spread, pinned, envoy) =
        (ours(&first, "spread"), ours(&second, "pinned"), Proxy::envoy_on_cluster(&first));
    let mget = Load {
        name: "MGET of 100 keys, depth 16",
        work: Work::Mget { keys: 100 },
        depth: 16,
        requests: 4000,
    };
    let loads = [LOADS[0], LOADS[2], LOADS[3], mget];
    for (load, row) in loads.iter().zip(cpu_table(&loads, &[&spread, &pinned, &envoy])).skip(1) {
        at_least(
            &format!("{}: Envoy / the dearer placement", load.name),
            row[2] / row[0].max(row[1]),
            2.0,
        );
    }
}
