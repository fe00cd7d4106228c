//! From tenants to the resources that they need, refusing any that would overlap.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;

use cotenant_tenancy::{Secret, TenantId};

use super::resource::{Acl, Client, Operation, Resource, Scope, Shape};
use super::{Options, QuotaSpec, TenantSpec};
use crate::client::NewTopic;
use crate::names::{OWN_PREFIX, collision_key};
use crate::{Error, Result};

pub(super) struct Want {
    pub tenant: TenantId,
    pub from_api: bool,
    pub shape: Shape,
}

pub(super) fn resources(
    tenants: &[TenantSpec],
    options: &Options,
) -> Result<BTreeMap<Resource, Want>> {
    check_names(tenants, options)?;
    let mut wanted: BTreeMap<Resource, Want> = BTreeMap::new();
    for tenant in tenants {
        let acls = acls(tenant)
            .into_iter()
            .filter(|_| options.acls)
            .map(|acl| (Resource::Acl(acl), Shape::Acl));
        let topics = tenant.topics.iter().map(|topic| {
            let (name, config) = (topic.name.fill(&tenant.id), topic.config.clone());
            let new = NewTopic {
                name,
                partitions: topic.partitions,
                replication: topic.replication,
                config,
            };
            (Resource::Topic(new.name.clone()), Shape::Topic(new))
        });
        let quotas =
            tenant.quotas.iter().map(|spec| quota(&tenant.id, spec)).collect::<Result<Vec<_>>>()?;
        for (resource, shape) in topics.chain(user(tenant, options)?).chain(acls).chain(quotas) {
            let want = Want { tenant: tenant.id.clone(), from_api: false, shape: shape.clone() };
            let first = wanted.entry(resource.clone()).or_insert(want);
            first.from_api |= tenant.from_api;
            if first.shape != shape {
                return Err(Error::Settings(format!(
                    "the {} {resource} is set one way for tenant {} and another for tenant {}",
                    resource.kind(),
                    first.tenant,
                    tenant.id
                )));
            }
        }
    }
    Ok(wanted)
}

fn user(tenant: &TenantSpec, options: &Options) -> Result<Option<(Resource, Shape)>> {
    let password = match (&tenant.password, &options.password_dir) {
        (None, None) => return Ok(None),
        (Some(password), _) => Some(password.clone()),
        (None, Some(dir)) => {
            let path = dir.join(tenant.id.as_str());
            let unusable =
                |why: String| Err(Error::Settings(format!("cannot use {}: {why}", path.display())));
            match std::fs::read_to_string(&path) {
                Ok(text) => {
                    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
                        "" => return unusable("it is empty".into()),
                        password => Some(Secret::new(password)),
                    }
                }
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return unusable(error.to_string()),
            }
        }
    };
    Ok(Some((Resource::User(tenant.id.to_string()), Shape::User(password))))
}

/// No id has a dot, so `acme.` is no prefix of anything of `acme2`'s.
fn acls(tenant: &TenantSpec) -> Vec<Acl> {
    use Operation::{DescribeConfigs, Read, Write};
    let (id, prefix) = (tenant.id.to_string(), format!("{}.", tenant.id));
    let acl = |on, name: &String, prefixed, operation| Acl {
        user: id.clone(),
        on,
        name: name.clone(),
        prefixed,
        operation,
    };
    let mut acls = vec![
        acl(Scope::Group, &id, false, Read),
        acl(Scope::Group, &prefix, true, Read),
        acl(Scope::TransactionalId, &prefix, true, Write),
    ];
    let named = tenant
        .topics
        .iter()
        .map(|topic| (topic.name.fill(&tenant.id), false, topic.read, topic.write));
    for (name, prefixed, read, write) in
        named.chain(tenant.prefixed_topics.then(|| (prefix.clone(), true, true, true)))
    {
        let operations = [(read, Read), (write, Write), (read || write, DescribeConfigs)];
        let allowed = operations.into_iter().filter(|(allowed, _)| *allowed);
        acls.extend(allowed.map(|(_, operation)| acl(Scope::Topic, &name, prefixed, operation)));
    }
    acls
}

fn quota(tenant: &TenantId, spec: &QuotaSpec) -> Result<(Resource, Shape)> {
    let client_id = spec.client_id.as_ref().map(|id| id.replace("{tenant}", tenant.as_str()));
    let client = Client { user: spec.by_user.then(|| tenant.to_string()), client_id };
    let limits = [
        ("producer_byte_rate", spec.produce_bytes_per_second.map(|rate| rate as f64)),
        ("consumer_byte_rate", spec.consume_bytes_per_second.map(|rate| rate as f64)),
        ("request_percentage", spec.request_percent),
    ];
    let limits: Vec<_> =
        limits.into_iter().filter_map(|(name, limit)| Some((name, limit?))).collect();
    let sane = limits.iter().all(|(_, limit)| *limit > 0.0 && *limit < i64::MAX as f64);
    if limits.is_empty() || !sane || client == Client::default() {
        return Err(Error::Settings(format!(
            "a quota of tenant {tenant} needs a user or a client id, and a limit above zero"
        )));
    }
    let limits = limits.into_iter().map(|(name, limit)| (name.into(), limit.to_string()));
    Ok((Resource::Quota(client), Shape::Quota(limits.collect())))
}

/// An id is chosen by whoever adds the tenant, and must not be a way into other people's things.
fn check_names(tenants: &[TenantSpec], options: &Options) -> Result<()> {
    let refuse = |id: &TenantId, what: String| {
        Err(Error::Settings(format!("tenant {id} would be given {what}")))
    };
    // By collision key: the name, and the tenant whose id is in it.
    let mut topics: HashMap<String, (String, Option<&TenantId>)> = HashMap::new();
    let shared = options.shared_topics.iter().chain([&options.ledger]);
    topics.extend(shared.map(|name| (collision_key(name), (name.clone(), None))));
    for tenant in tenants {
        if tenant.id.as_str() == "ANONYMOUS" {
            return refuse(
                &tenant.id,
                "the principal of every client that has not logged in".into(),
            );
        }
        let mut groups = options.shared_groups.iter();
        if let Some(group) =
            groups.find(|group| group.split('.').next() == Some(tenant.id.as_str()))
        {
            return refuse(&tenant.id, format!("the shared group {group:?}"));
        }
        for topic in &tenant.topics {
            let name = topic.name.fill(&tenant.id);
            let claim = (name.clone(), topic.name.fixed().is_none().then_some(&tenant.id));
            let first = topics.entry(collision_key(&name)).or_insert(claim.clone());
            if name.starts_with("__") || name.starts_with(OWN_PREFIX) || name == options.ledger {
                return refuse(
                    &tenant.id,
                    format!("{name}, a name that Kafka or cotenant keeps for itself"),
                );
            }
            if *first != claim {
                let owner =
                    first.1.map_or("is shared".into(), |owner| format!("is tenant {owner}'s"));
                return refuse(&tenant.id, format!("the topic {name}, but {} {owner}", first.0));
            }
        }
    }
    let prefixed = tenants.iter().filter(|tenant| tenant.prefixed_topics);
    let prefixed: HashMap<&str, &TenantId> =
        prefixed.map(|tenant| (tenant.id.as_str(), &tenant.id)).collect();
    let own = (format!("{OWN_PREFIX}*"), None);
    let routed = options.routed_to.iter().flat_map(|to| {
        let filled = tenants.iter().map(|tenant| (to.fill(&tenant.id), Some(&tenant.id)));
        // The template itself stands for the tenants that are not declared.
        filled.chain([(to.to_string(), None)])
    });
    for (name, owner) in topics.into_values().chain([own]).chain(routed) {
        let covering = name.split_once('.').and_then(|(first, _)| prefixed.get(first));
        if let Some(id) = covering.filter(|id| Some(**id) != owner) {
            return refuse(
                id,
                format!("every topic that starts with \"{id}.\", and {name} is not its own"),
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provision::TopicSpec;

    fn tenant(id: &str, topic: &str, prefixed_topics: bool) -> TenantSpec {
        let (name, config) = (topic.parse().unwrap(), BTreeMap::new());
        let topics = vec![TopicSpec {
            name,
            partitions: None,
            replication: None,
            config,
            read: true,
            write: true,
        }];
        TenantSpec {
            id: id.parse().unwrap(),
            from_api: false,
            password: None,
            topics,
            prefixed_topics,
            quotas: vec![],
        }
    }

    #[test]
    fn an_id_cannot_reach_what_is_not_the_tenants() {
        let (shared_topics, shared_groups) =
            (vec!["orders.all".into()], vec!["billing.main".into()]);
        let options = Options { shared_topics, shared_groups, ..Options::default() };
        let acme = tenant("acme", "logs.{tenant}", true);
        let fine = [
            acme.clone(),
            tenant("acme2", "logs.{tenant}", true),
            tenant("b", "orders.all", false),
        ];
        assert!(resources(&fine, &options).is_ok());

        for (intruder, what) in [
            (tenant("logs", "logs.{tenant}", true), "logs.acme is not its own"),
            (tenant("all", "orders.{tenant}", false), "orders.all is shared"),
            (tenant("logs_acme", "{tenant}", false), "is tenant acme's"),
            (tenant("__consumer_offsets", "{tenant}", false), "keeps for itself"),
            (tenant("cotenant", "x.{tenant}", true), "is not its own"),
            (tenant("billing", "x.{tenant}", false), "shared group"),
            (tenant("ANONYMOUS", "x.{tenant}", false), "not logged in"),
        ] {
            let error = resources(&[acme.clone(), intruder], &options).err().unwrap().to_string();
            assert!(error.contains(what), "{error}");
        }
    }
}
