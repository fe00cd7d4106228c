//! Reaching a server or a cluster that has no gateway.

use anyhow::{anyhow, bail, ensure};
use cotenant_insight::live::Target;
use cotenant_jobs::Keyspace;
use cotenant_pools::Pool;
use cotenant_resp::{Commands, Frames};
use cotenant_tenancy::config::{self, ClientTls, Topology};
use cotenant_tenancy::{KeyLayout, Naming};

const CONNECTION_NAME: &str = "cotenant-purge";

pub async fn reach(url: &str, database: u8) -> anyhow::Result<Keyspace> {
    let target: Target = url.parse()?;
    let path = url::Url::parse(url.trim())?.path().trim_matches('/').to_owned();
    ensure!(!target.address.starts_with('/'), "give a redis:// or rediss:// URL");
    ensure!(
        path.is_empty() || path == database.to_string(),
        "the URL names another database than --db, which is {database}"
    );
    let endpoint =
        config::Endpoint::try_from(target.address.clone()).map_err(|why| anyhow!("{why}"))?;
    let mut settings = config::Pool {
        topology: Topology::Standalone(endpoint.clone()),
        tls: target.tls.then(ClientTls::default),
        exclusive: true,
        username: target.username,
        password: target.password,
    };
    let mut pool = Pool::start(&target.address, &settings, CONNECTION_NAME);
    let reply = pool.client().call_on(&endpoint, &Commands::one(&["INFO", "server"])).await?;
    let info = Frames::new(&reply).next().and_then(|info| info.text()).unwrap_or_default();
    if info.contains("_mode:sentinel") {
        bail!("that is a Sentinel: give the URL of the primary");
    } else if info.contains("_mode:cluster") {
        settings.topology = Topology::Cluster(vec![endpoint]);
        pool = Pool::start(&target.address, &settings, CONNECTION_NAME);
    }
    Ok(Keyspace::new(pool, &"server".parse()?, KeyLayout::Bare, Naming::Transparent))
}
