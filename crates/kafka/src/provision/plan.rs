//! The difference between what is wanted and what is there.

use std::collections::{BTreeMap, HashSet};

use cotenant_tenancy::TenantId;
use serde::Serialize;

use super::ledger::{self, Entry, Fingerprint};
use super::resource::{Resource, Shape};
use super::wanted::{self, Want};
use super::{Options, TenantSpec, admin};
use crate::client::{Cluster, NewTopic};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Create,
    Update,
    /// Takes a user, an ACL or a quota away. No data is lost.
    Revoke,
    /// Deletes a topic, with its records.
    Delete,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub action: Action,
    pub tenant: TenantId,
    pub kind: &'static str,
    pub name: String,
    pub detail: String,
}

pub struct Plan {
    pub(super) cluster: Cluster,
    pub(super) options: Options,
    pub(super) steps: Vec<Step>,
    /// What is left as it is, and why.
    pub notes: Vec<String>,
}

pub(super) struct Step {
    pub resource: Resource,
    /// `None` if only the ledger is to change.
    pub action: Option<Action>,
    /// `None` if the resource is no longer wanted.
    pub shape: Option<Shape>,
    pub entry: Entry,
    /// Those that change. `None` removes one.
    pub settings: BTreeMap<String, Option<String>>,
    detail: Vec<String>,
}

/// What the cluster has of a resource.
#[derive(Default)]
pub(super) struct Found {
    /// A topic's partitions, or a user's credentials.
    pub count: usize,
    pub settings: BTreeMap<String, String>,
}

impl Plan {
    /// Changes nothing.
    pub async fn new(cluster: &Cluster, tenants: &[TenantSpec], options: Options) -> Result<Self> {
        // A SCRAM user has the rights of its name, whichever mechanism that name logs in by.
        let own_user = cluster.settings().login.as_ref().map(|login| login.username.as_str());
        if let Some(tenant) = tenants.iter().find(|tenant| Some(tenant.id.as_str()) == own_user) {
            return Err(Error::Settings(format!(
                "tenant {} would be given the user that cotenant is logged in as: rename the tenant",
                tenant.id
            )));
        }
        let wanted = wanted::resources(tenants, &options)?;
        let mut ours = ledger::read(cluster, &options.ledger).await?;
        ours.retain(|resource, _| options.acls || !matches!(resource, Resource::Acl(_)));
        let found = observe(cluster, wanted.keys().chain(ours.keys())).await?;
        let mut plan =
            Self { cluster: cluster.clone(), options, steps: Vec::new(), notes: Vec::new() };

        for tenant in
            tenants.iter().filter(|t| !wanted.contains_key(&Resource::User(t.id.to_string())))
        {
            plan.notes.push(format!(
                "tenant {} has no Kafka password, so it gets no SCRAM user",
                tenant.id
            ));
        }
        for (resource, want) in wanted {
            let (entry, found) = (ours.remove(&resource), found.get(&resource));
            if found.is_some()
                && entry.as_ref().is_some_and(|it| it.orphaned)
                && !plan.options.adopt
            {
                return Err(Error::Settings(format!(
                    "the topic {resource} has the records of a tenant that was removed: delete it, \
                     or give it to tenant {} with --adopt",
                    want.tenant
                )));
            }
            if entry.is_some() || found.is_none() || plan.may_adopt(&resource, &want)? {
                plan.converge(resource, want, entry, found);
            }
        }
        let ids: HashSet<_> = tenants.iter().map(|tenant| &tenant.id).collect();
        for (resource, entry) in ours {
            if plan.options.api_listed || !entry.from_api {
                let has_tenant = ids.contains(&entry.tenant);
                plan.retire(found.get(&resource), resource, entry, has_tenant);
            }
        }
        Ok(plan)
    }

    pub fn changes(&self) -> Vec<Change> {
        let change = |step: &Step| {
            Some(Change {
                action: step.action?,
                tenant: step.entry.tenant.clone(),
                kind: step.resource.kind(),
                name: step.resource.to_string(),
                detail: step.detail.join(", "),
            })
        };
        let mut changes: Vec<Change> = self.steps.iter().filter_map(change).collect();
        changes.sort_by(|a, b| a.tenant.cmp(&b.tenant));
        changes
    }

    /// Decides about a wanted resource that somebody else made.
    fn may_adopt(&mut self, resource: &Resource, want: &Want) -> Result<bool> {
        let what = format!(
            "the {} {resource} of tenant {} was not made by cotenant",
            resource.kind(),
            want.tenant
        );
        let is_routed = |name| self.options.routed_to.iter().any(|to| to.tenant_in(name).is_some());
        let is_off_limits = match resource {
            _ if self.options.adopt => return Ok(true),
            Resource::User(_) | Resource::Quota(_) => true,
            // Whoever chose such a tenant's id has not chosen the topics that it fills in.
            Resource::Topic(name) => {
                want.from_api && name.contains(want.tenant.as_str()) && !is_routed(name)
            }
            Resource::Acl(_) => false,
        };
        if is_off_limits {
            let advice = "rename the tenant, or take it over with --adopt";
            return Err(Error::Settings(format!("{what}: {advice}")));
        }
        self.notes.push(format!("{what}, and is left as it is; --adopt takes it over"));
        Ok(false)
    }

    fn converge(
        &mut self,
        resource: Resource,
        want: Want,
        old: Option<Entry>,
        found: Option<&Found>,
    ) {
        let wanted = want.shape.settings();
        let had = |name: &String| found.and_then(|found| found.settings.get(name));
        let dropped =
            old.iter().flat_map(|old| &old.settings).filter(|name| !wanted.contains_key(*name));
        let mut settings: BTreeMap<_, _> =
            dropped.filter(|name| had(name).is_some()).map(|name| (name.clone(), None)).collect();
        let differing =
            wanted.iter().filter(|(name, value)| !had(name).is_some_and(|had| is_same(had, value)));
        settings.extend(differing.map(|(name, value)| (name.clone(), Some(value.clone()))));

        let shown = settings
            .iter()
            .map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or("(default)")));
        let mut detail: Vec<String> = shown.collect();
        let count = found.map_or(0, |found| found.count);
        let fingerprint = old.as_ref().and_then(|old| old.password.clone());
        match &want.shape {
            Shape::Topic(topic) => match topic.partitions.map(|wanted| wanted as usize) {
                Some(wanted) if wanted > count => detail.insert(0, format!("partitions={wanted}")),
                Some(wanted) if wanted < count => self.notes.push(format!(
                    "{resource} keeps its {count} partitions: Kafka cannot reduce them to {wanted}"
                )),
                _ => {}
            },
            Shape::User(password) => match (password, &fingerprint) {
                (None, Some(_)) if count > 0 => self.notes.push(format!(
                    "the user {resource} has no password file here, and keeps its password"
                )),
                (Some(password), Some(known))
                    if count == admin::MECHANISMS.len()
                        && Fingerprint::new(password, known.salt.clone()) == *known => {}
                (Some(_), _) => detail.push("password".into()),
                (None, _) => detail.push("generated password".into()),
            },
            Shape::Acl | Shape::Quota(_) => {}
        }
        if found.is_some() && old.is_none() && detail.is_empty() {
            detail.push("adopted".into());
        }

        let stays_api = !self.options.api_listed && matches!(resource, Resource::Topic(_));
        let entry = Entry {
            version: ledger::VERSION,
            tenant: want.tenant,
            orphaned: false,
            from_api: want.from_api || (stays_api && old.as_ref().is_some_and(|old| old.from_api)),
            settings: wanted.into_keys().collect(),
            password: fingerprint,
        };
        let action = if found.is_none() {
            Some(Action::Create)
        } else {
            (!detail.is_empty()).then_some(Action::Update)
        };
        if action.is_some() || old.as_ref() != Some(&entry) {
            self.steps.push(Step {
                resource,
                action,
                shape: Some(want.shape),
                entry,
                settings,
                detail,
            });
        }
    }

    fn retire(
        &mut self,
        found: Option<&Found>,
        resource: Resource,
        entry: Entry,
        has_tenant: bool,
    ) {
        let is_set = |name: &&String| found.is_some_and(|found| found.settings.contains_key(*name));
        let settings: BTreeMap<_, _> =
            entry.settings.iter().filter(is_set).map(|name| (name.clone(), None)).collect();
        let action = match resource {
            _ if found.is_none() => None,
            Resource::Topic(_) if self.options.delete_topics => Some(Action::Delete),
            Resource::Topic(_) => {
                self.notes.push(format!(
                    "{resource} is no longer wanted, and is kept; --delete-topics deletes it"
                ));
                if !has_tenant && !entry.orphaned {
                    self.steps.push(Step {
                        resource,
                        action: None,
                        shape: Some(Shape::Topic(NewTopic::default())),
                        entry: Entry { orphaned: true, ..entry },
                        settings: BTreeMap::new(),
                        detail: Vec::new(),
                    });
                }
                return;
            }
            Resource::Quota(_) if settings.is_empty() => None,
            _ => Some(Action::Revoke),
        };
        self.steps.push(Step {
            resource,
            action,
            shape: None,
            entry,
            settings,
            detail: Vec::new(),
        });
    }
}

/// Brokers give a setting back in their own spelling.
pub(super) fn is_same(a: &str, b: &str) -> bool {
    let plain = |text: &str| text.replace(' ', "").to_ascii_lowercase();
    plain(a) == plain(b) || a.parse::<f64>().is_ok_and(|a| b.parse() == Ok(a))
}

/// Asks only about the kinds of resource that are among these, so that no more rights are needed.
pub(super) async fn observe<'a>(
    cluster: &Cluster,
    resources: impl Iterator<Item = &'a Resource> + Clone,
) -> Result<BTreeMap<Resource, Found>> {
    let needs = |kind: &str| resources.clone().any(|resource| resource.kind() == kind);
    let mut found = BTreeMap::new();
    if needs("acl") {
        found.extend(
            admin::acls(cluster)
                .await?
                .into_iter()
                .map(|acl| (Resource::Acl(acl), Found::default())),
        );
    }
    if needs("user") {
        let users = admin::users(cluster).await?.into_iter();
        found.extend(
            users.map(|(name, count)| (Resource::User(name), Found { count, ..Found::default() })),
        );
    }
    if needs("quota") {
        let quotas = admin::quotas(cluster).await?.into_iter();
        found.extend(
            quotas
                .map(|(client, settings)| (Resource::Quota(client), Found { count: 0, settings })),
        );
    }
    let partitions = cluster.list_topics().await?;
    let names = resources.filter_map(|resource| match resource {
        Resource::Topic(name) if partitions.contains_key(name) => Some(name.as_str()),
        _ => None,
    });
    let names = Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>());
    for (name, settings) in cluster.topic_configs(&names, None).await? {
        found.insert(
            Resource::Topic(name.clone()),
            Found { count: partitions[&name] as usize, settings },
        );
    }
    Ok(found)
}
