//! From the file as written to a configuration whose parts agree with each other.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

use toml::Spanned;

use super::diagnostic::suggest;
use super::file::{
    AdminSection, File, LimitsSection, PoolSection, Setting, TenantSection, TierSection,
};
use super::values::ServerUrl;
use super::{
    Admin, Config, Diagnostic, Limits, Pool, SecretSetting, Sentinels, Source, Tenant, Tier,
    Topology,
};
use crate::{ByteSize, TenantId, TimeSpan};

type Result<T> = std::result::Result<T, Diagnostic>;

const MAX_WORKERS: u32 = 1024;

pub(super) fn config(source: &Source, file: File) -> Result<Config> {
    check_gateway(source, &file)?;
    check_addresses(source, &file)?;
    super::tls::check_tenants(source, &file)?;
    let mut warnings = super::tls::warnings(source, &file);

    let mut pools = BTreeMap::new();
    for (name, section) in &file.pools {
        let pool = pool(source, name, section)?;
        if let Some((other, _)) = pools.iter().find(|(_, other)| would_expose(&pool, other)) {
            let message =
                format!("pool `{other}` has the same server, and one of them is exclusive");
            return Err((source.at(name.span(), message)).help(
                "an exclusive pool's tenant sees every key: give that pool a server of its own",
            ));
        }
        pools.insert(name.get_ref().clone(), pool);
    }
    let tier_pools = file.tiers.values().flat_map(|tier| &tier.pools).flat_map(Spanned::get_ref);
    for name in tier_pools.chain(&file.state_pool) {
        find(source, "pool", name, &pools)?;
    }

    let mut tenants = BTreeMap::new();
    let mut owners = BTreeMap::new();
    for (id, section) in &file.tenants {
        let tenant = tenant(source, &file, &pools, id, section)?;
        if let [pool] = &tenant.pools[..]
            && pools[pool].exclusive
            && let Some(owner) = owners.insert(pool.clone(), id.get_ref())
        {
            let message = format!("pool `{pool}` is exclusive, and `{owner}` already uses it");
            return Err(source.at(id.span(), message).help("give this tenant another pool"));
        }
        tenants.insert(id.get_ref().clone(), tenant);
    }

    warnings.sort_by_key(|warning| warning.position);
    let admin = file.admin.as_ref().map(|section| admin(source, section)).transpose()?;
    Ok(Config {
        listen: value(&file.listen).map(|listen| listen.0),
        workers: value(&file.workers).map(|workers| workers.get() as usize),
        state: super::state::resolve(source, &file, &pools)?,
        tokens: super::tokens::resolve(source, &file, admin.as_ref().map(|admin| &admin.token))?,
        admin,
        tls: file.tls.as_ref().map(|section| section.resolve(source)).transpose()?,
        limits: limits(source, &file.limits)?,
        metrics_tenants: file.metrics.max_tenants.unwrap_or(500),
        alerts: file.alerts.resolve(source)?,
        scans: file.scans.resolve(source)?,
        billing: super::billing::resolve(source, &file)?,
        command_names: super::policy::command_names(source, &file),
        pools,
        tiers: file.tiers.into_iter().map(|(name, section)| (name, tier(section))).collect(),
        tenants,
        written: super::Written::read(source)?.into(),
        kafka: file.kafka,
        warnings,
    })
}

fn value<T: Clone>(setting: &Setting<T>) -> Option<T> {
    setting.as_ref().map(|setting| setting.get_ref().clone())
}

fn find<'a, T>(
    source: &Source,
    kind: &str,
    name: &Spanned<String>,
    defined: &'a BTreeMap<String, T>,
) -> Result<&'a T> {
    defined.get(name.get_ref()).ok_or_else(|| {
        (source.at(name.span(), format!("there is no {kind} of this name")))
            .help(suggest(name.get_ref(), defined.keys().map(String::as_str)))
    })
}

fn check_gateway(source: &Source, file: &File) -> Result<()> {
    match (&file.listen, file.pools.keys().next(), &file.workers) {
        (Some(listen), None, _) => Err((source.at(listen.span(), "the gateway has no pool"))
            .help("add [pools.main] with url = \"redis://127.0.0.1:6379\"")),
        (None, Some(pool), _) => Err((source.at(pool.span(), "`listen` is missing"))
            .help("add listen = \"127.0.0.1:6380\" at the top of the file, before any [section]")),
        (_, _, Some(workers)) if workers.get_ref().get() > MAX_WORKERS => {
            Err(source.at(workers.span(), format!("`workers` is at most {MAX_WORKERS}")))
        }
        _ => Ok(()),
    }
}

fn check_addresses(source: &Source, file: &File) -> Result<()> {
    let admin = file.admin.iter().flat_map(|admin| &admin.get_ref().listen);
    let own_ports = file.tenants.values().flat_map(|tenant| &tenant.listen);
    let mut taken: BTreeMap<u16, Vec<SocketAddr>> = BTreeMap::new();
    let tls = file.tls.iter().flat_map(|tls| &tls.listen);
    for listen in file.listen.iter().chain(tls).chain(admin).chain(own_ports) {
        let address = listen.get_ref().0;
        let overlaps = |other: &SocketAddr| {
            *other == address || other.ip().is_unspecified() || address.ip().is_unspecified()
        };
        let same_port = taken.entry(address.port()).or_default();
        if address.port() != 0 && same_port.iter().any(overlaps) {
            let message = format!("port {} is used twice", address.port());
            return Err(source.at(listen.span(), message).help("each `listen` needs its own port"));
        }
        same_port.push(address);
    }
    Ok(())
}

pub(super) fn admin(source: &Source, section: &Spanned<AdminSection>) -> Result<Admin> {
    let AdminSection { listen, token, token_env, token_file, tls, .. } = section.get_ref();
    let token = SecretSetting { name: "token", inline: token, env: token_env, file: token_file };
    let token = token.read(source)?.ok_or_else(|| {
        (source.at(section.span(), "the admin listener has no token"))
            .help("add `token`, `token_env` or `token_file`")
    })?;
    let listen = value(listen).map_or((Ipv4Addr::LOCALHOST, 9380).into(), |listen| listen.0);
    let tenant_url = section.get_ref().tenant_url.as_ref().map(|text| {
        let url = ServerUrl::parse(text.get_ref()).ok();
        let url = url.filter(|url| url.username.is_none() && url.password.is_none());
        let form = "expected a URL without a login, such as \"rediss://cache.example.com:6380\"";
        url.map(|url| (url.endpoint, url.tls)).ok_or_else(|| source.at(text.span(), form))
    });
    Ok(Admin {
        listen,
        tenant_url: tenant_url.transpose()?,
        token: token.into_inner(),
        tls: tls.as_ref().map(|tls| tls.resolve(source)),
    })
}

fn limits(source: &Source, section: &LimitsSection) -> Result<Limits> {
    let default = Limits::default();
    let size = |setting: &Setting<ByteSize>, default: ByteSize| match setting {
        Some(size) if size.get_ref().0 < 64 << 10 => {
            Err(source.at(size.span(), "this limit is at least 64kb"))
        }
        _ => Ok(value(setting).unwrap_or(default)),
    };
    let time = |setting: &Setting<TimeSpan>, default| match setting {
        Some(time) if time.get_ref().0.is_zero() => {
            Err(source.at(time.span(), "this timeout cannot be zero"))
        }
        _ => Ok(value(setting).map_or(default, |time| time.0)),
    };
    // Each default leaves room for the limit inside it, so raising one setting is enough.
    let room_for = |inner: ByteSize, thirds: u64| ByteSize((inner.0 / 3).saturating_mul(thirds));
    let max_request = size(&section.max_request, default.max_request)?;
    let client = size(&section.client_buffer, default.client_buffer.max(room_for(max_request, 9)))?;
    let tenant = size(&section.tenant_buffer, default.tenant_buffer.max(room_for(client, 4)))?;
    let total = size(&section.total_buffer, default.total_buffer.max(room_for(tenant, 3)))?;
    if let Some(size) = section.max_request.as_ref().filter(|_| max_request > ByteSize::mb(1024)) {
        return Err(source.at(size.span(), "`max_request` is at most 1gb, as in Redis"));
    }
    Ok(Limits {
        max_clients: section.max_clients.map_or(default.max_clients, |n| n.get() as usize),
        max_request,
        client_buffer: client,
        subscriber_buffer: size(&section.subscriber_buffer, default.subscriber_buffer)?,
        tenant_buffer: tenant,
        total_buffer: total,
        tenant_links: section.tenant_links.map_or(default.tenant_links, |n| n.get() as usize),
        login_timeout: time(&section.login_timeout, default.login_timeout)?,
        stall_timeout: time(&section.stall_timeout, default.stall_timeout)?,
        backend_timeout: time(&section.backend_timeout, default.backend_timeout)?,
        drain_timeout: time(&section.drain_timeout, default.drain_timeout)?,
    })
}

fn pool(source: &Source, name: &Spanned<String>, section: &PoolSection) -> Result<Pool> {
    if !TenantId::is_valid(name.get_ref().as_bytes()) {
        let message = "a pool's name is 1 to 64 of the characters A-Z, a-z, 0-9, _ and -";
        return Err(source.at(name.span(), message));
    }
    let PoolSection { url, url_env, url_file, password, password_env, password_file, .. } = section;
    let url = SecretSetting { name: "url", inline: url, env: url_env, file: url_file };
    let password = SecretSetting {
        name: "password",
        inline: password,
        env: password_env,
        file: password_file,
    };
    let (url, password) = (url.read(source)?, password.read(source)?);
    let with = |topology, tls| Pool {
        topology,
        tls,
        exclusive: value(&section.exclusive).unwrap_or(false),
        username: section.username.clone(),
        password: value(&password),
    };
    let listed = |setting: &Setting<Vec<_>>| value(setting).filter(|list| !list.is_empty());
    match (url, listed(&section.sentinels), value(&section.master), listed(&section.cluster)) {
        (Some(text), None, None, None) => {
            let url = ServerUrl::parse(text.get_ref().expose())
                .map_err(|message| source.at(text.span(), message))?;
            let [tls, _] = super::tls::of_pool(source, section, Some(url.tls))?;
            let pool = with(Topology::Standalone(url.endpoint), tls);
            if (url.password.is_some() && pool.password.is_some())
                || (url.username.is_some() && pool.username.is_some())
            {
                return Err((source.at(text.span(), "the pool's login is given twice"))
                    .help("keep it either in the URL or in `username` and `password`"));
            }
            let (username, password) =
                (url.username.or(pool.username), url.password.or(pool.password));
            Ok(Pool { username, password, ..pool })
        }
        (None, Some(addresses), Some(master), None) => {
            let password = SecretSetting {
                name: "sentinel_password",
                inline: &section.sentinel_password,
                env: &section.sentinel_password_env,
                file: &section.sentinel_password_file,
            };
            let (username, password) =
                (section.sentinel_username.clone(), value(&password.read(source)?));
            let [of_servers, tls] = super::tls::of_pool(source, section, None)?;
            let sentinels =
                Sentinels { addresses, master, tls: tls.map(Box::new), username, password };
            Ok(with(Topology::Sentinel(sentinels), of_servers))
        }
        (None, None, None, Some(seeds)) => {
            let [tls, _] = super::tls::of_pool(source, section, None)?;
            Ok(with(Topology::Cluster(seeds), tls))
        }
        _ => Err((source.at(name.span(), "it is not clear where this pool's servers are"))
            .help("give exactly one of `url`, `cluster`, or `sentinels` with `master`")),
    }
}

fn tier(section: TierSection) -> Tier {
    let pools = value(&section.pools).unwrap_or_default();
    Tier { pools: pools.into_iter().map(Spanned::into_inner).collect(), kafka: section.kafka }
}

pub(super) fn tenant(
    source: &Source,
    file: &File,
    pools: &BTreeMap<String, Pool>,
    id: &Spanned<TenantId>,
    own: &TenantSection,
) -> Result<Tenant> {
    let no_tier = TierSection::default();
    let tier = own.tier.as_ref().map(|name| find(source, "tier", name, &file.tiers));
    let tier = tier.transpose()?.unwrap_or(&no_tier);

    let (inline, env, path) = (&own.password, &own.password_env, &own.password_file);
    let password = SecretSetting { name: "password", inline, env, file: path }.read(source)?;
    let password = match (password, &own.password_hash) {
        (Some(_), Some(hash)) => {
            return Err((source.at(hash.span(), "`password` is given twice"))
                .help("keep either the password or its hash"));
        }
        (password, hash) => password.map(|password| password.get_ref().hash()).or(value(hash)),
    };
    let listen = value(&own.listen).map(|listen| listen.0);
    let has_credential = password.is_some() || !own.client_names.is_empty();
    if !has_credential && !pools.is_empty() && !listen.is_some_and(|at| at.ip().is_loopback()) {
        return Err(source.at(id.span(), "this tenant has no password").help(
            "add `password`, `password_env`, `password_file` or `password_hash`; \
             only a tenant with its own `listen` on loopback can go without",
        ));
    }

    macro_rules! inherited {
        ($setting:ident) => {
            value(&own.$setting).or_else(|| value(&tier.$setting))
        };
    }
    let max_memory = own.max_memory.as_ref().or(tier.max_memory.as_ref());
    // To Redis it means no limit.
    if let Some(zero) = max_memory.filter(|size| size.get_ref().0 == 0) {
        return Err((source.at(zero.span(), "`max_memory` cannot be zero"))
            .help("for no limit, leave it out"));
    }
    super::keys::require_state(source, pools, own, tier)?;
    Ok(Tenant {
        password,
        access: super::Access::default(),
        pools: first_placement(source, pools, id.span(), own, tier)?,
        client_names: super::tls::client_names(own),
        tls: value(&own.tls).unwrap_or(file.tls.is_some()),
        tier: value(&own.tier),
        listen,
        max_memory: max_memory.map(|size| *size.get_ref()),
        max_keys: inherited!(max_keys).map(u64::from),
        rates: super::rates::resolve(source, own, tier)?,
        when_full: inherited!(when_full).unwrap_or_default(),
        weight: inherited!(weight).map_or(1, u32::from),
        placement: inherited!(placement).unwrap_or_default(),
        naming: inherited!(naming).unwrap_or_default(),

        scripts: super::scripts::resolve(source, own, tier)?,
        policy: super::policy::resolve(source, own, tier)?,
        slowlog_threshold: inherited!(slowlog_threshold).map_or(Duration::from_millis(10), |t| t.0),
        kafka: own.kafka.clone().or(&tier.kafka),
    })
}

fn first_placement(
    source: &Source,
    pools: &BTreeMap<String, Pool>,
    tenant: Range<usize>,
    own: &TenantSection,
    tier: &TierSection,
) -> Result<Vec<String>> {
    if let Some(name) = &own.pool {
        find(source, "pool", name, pools)?;
        return Ok(vec![name.get_ref().clone()]);
    }
    if let Some(names) = value(&tier.pools).filter(|names| !names.is_empty()) {
        return Ok(names.into_iter().map(Spanned::into_inner).collect());
    }
    if pools.len() > 1 {
        let names = pools.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        return Err((source.at(tenant, "there are several pools, and this tenant names none"))
            .help(format!("set `pool` to one of {names}, or use a tier that has `pools`")));
    }
    Ok(pools.keys().cloned().collect())
}

/// Behind a proxy, one address can lead to a server for each user or TLS name.
fn would_expose(one: &Pool, other: &Pool) -> bool {
    let server = |pool: &Pool| {
        let name = pool.tls.as_ref().and_then(|tls| tls.server_name.clone());
        (pool.topology.clone(), pool.username.clone(), name)
    };
    (one.exclusive || other.exclusive) && server(one) == server(other)
}
