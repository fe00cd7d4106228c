//! Carries a plan out.
//!
//! A resource enters the ledger before it is made and leaves it after it is gone, so an apply
//! that is cut short loses track of nothing, and the next one finishes the job.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use cotenant_tenancy::Secret;

use super::admin;
use super::ledger::{self, Entry, Fingerprint};
use super::plan::{Action, Plan, Step, is_same, observe};
use super::resource::{Resource, Shape};
use crate::client::Backoff;
use crate::client::sasl::random_text;
use crate::{Error, Result};

impl Plan {
    /// Takes access away first, then grants it. Returns when a broker shows the result.
    pub async fn apply(mut self) -> Result<()> {
        self.generate_passwords()?;
        let (retired, kept): (Vec<&Step>, Vec<&Step>) =
            self.steps.iter().partition(|step| step.shape.is_none());
        self.carry_out(&retired).await?;
        self.record(&retired, |_| None).await?;

        // Until it is done, the entry vouches for no password and also names what is being unset.
        let intent = |step: &Step| {
            let settings =
                step.entry.settings.iter().chain(step.settings.keys()).cloned().collect();
            Some(Entry {
                settings,
                password: step.entry.password.clone().filter(|_| step.action.is_none()),
                ..step.entry.clone()
            })
        };
        self.record(&kept, intent).await?;
        self.carry_out(&kept).await?;
        let outcome = |step: &Step| match (&step.shape, step.action) {
            (Some(Shape::User(Some(password))), Some(_)) => Some(Entry {
                password: Some(Fingerprint::new(password, random_text())),
                ..step.entry.clone()
            }),
            _ => Some(step.entry.clone()),
        };
        self.record(&kept, outcome).await?;
        self.wait_until_visible().await
    }

    async fn record(&self, steps: &[&Step], entry: impl Fn(&Step) -> Option<Entry>) -> Result<()> {
        let entries: Vec<_> = steps.iter().map(|step| (&step.resource, entry(step))).collect();
        ledger::write(&self.cluster, &self.options.ledger, &entries).await
    }

    async fn carry_out(&self, steps: &[&Step]) -> Result<()> {
        let cluster = &self.cluster;
        let (mut granted, mut revoked, mut users, mut quotas) = (vec![], vec![], vec![], vec![]);
        let (mut new_topics, mut old_topics) = (vec![], vec![]);
        for step in steps.iter().filter(|step| step.action.is_some()) {
            match (&step.resource, &step.shape) {
                (Resource::Acl(acl), Some(_)) => granted.push(acl),
                (Resource::Acl(acl), None) => revoked.push(acl),
                (Resource::User(name), Some(Shape::User(password))) => {
                    users.push((name.as_str(), password.as_ref()))
                }
                (Resource::User(name), _) => users.push((name.as_str(), None)),
                (Resource::Quota(client), _) if !step.settings.is_empty() => {
                    quotas.push((client, &step.settings))
                }
                (Resource::Quota(_), _) => {}
                (_, Some(Shape::Topic(topic))) if step.action == Some(Action::Create) => {
                    new_topics.push(topic.clone())
                }
                (Resource::Topic(name), _) => old_topics.push((name, step)),
            }
        }
        admin::delete_acls(cluster, &revoked).await?;
        let mut failures = cluster.create_topics(&new_topics).await?;
        failures.retain(|_, result| result.is_err());
        let failed = |step: &&Step| matches!(&step.resource, Resource::Topic(name) if failures.contains_key(name));
        // A name that we could not take may yet be taken by somebody else.
        self.record(&steps.iter().copied().filter(failed).collect::<Vec<_>>(), |_| None).await?;
        failures.into_values().collect::<Result<()>>()?;

        for (name, step) in old_topics {
            let Some(Shape::Topic(topic)) = &step.shape else {
                cluster.delete_topic(name).await?;
                continue;
            };
            cluster.ensure_topic(topic).await?;
            cluster.alter_topic(name, &step.settings).await?;
        }
        admin::set_quotas(cluster, &quotas).await?;
        admin::set_users(cluster, &users).await?;
        admin::create_acls(cluster, &granted).await
    }

    /// Writes the password files of new users, and removes those of users that are going.
    fn generate_passwords(&mut self) -> Result<()> {
        let Some(dir) = &self.options.password_dir else { return Ok(()) };
        for step in &mut self.steps {
            let Resource::User(name) = &step.resource else { continue };
            let path = dir.join(step.entry.tenant.as_str());
            let done = match (&mut step.shape, step.action) {
                (Some(Shape::User(password @ None)), Some(_)) => {
                    write_private(dir, &path, password.insert(Secret::new(random_text())))
                }
                (None, _) if path.exists() => std::fs::remove_file(&path),
                _ => Ok(()),
            };
            done.map_err(|error| {
                Error::Settings(format!(
                    "cannot keep the password of {name} in {}: {error}",
                    dir.display()
                ))
            })?;
        }
        Ok(())
    }

    /// The controller accepts a change before the brokers have heard of it.
    async fn wait_until_visible(&self) -> Result<()> {
        let steps = || self.steps.iter().filter(|step| step.action.is_some());
        let mut backoff = Backoff::new(self.cluster.settings().patience);
        loop {
            let found = match observe(&self.cluster, steps().map(|step| &step.resource)).await {
                Err(error) if error.is_transient() && backoff.wait().await => continue,
                found => found?,
            };
            let is_visible = |step: &&Step| {
                let Some(found) = found.get(&step.resource) else { return step.shape.is_none() };
                let is_set = |(name, value): (&String, &Option<String>)| match (
                    value,
                    found.settings.get(name),
                ) {
                    (Some(wanted), had) => had.is_some_and(|had| is_same(had, wanted)),
                    // A topic then shows its default.
                    (None, had) => had.is_none() || matches!(step.resource, Resource::Topic(_)),
                };
                let is_whole = match &step.shape {
                    Some(Shape::Topic(topic)) => {
                        found.count as i32 >= topic.partitions.unwrap_or(1)
                    }
                    Some(Shape::User(_)) => found.count == admin::MECHANISMS.len(),
                    Some(_) => true,
                    None => matches!(step.resource, Resource::Quota(_)),
                };
                is_whole && step.settings.iter().all(is_set)
            };
            let Some(late) = steps().find(|step| !is_visible(step)) else { return Ok(()) };
            if !backoff.wait().await {
                let (kind, name) = (late.resource.kind(), &late.resource);
                return Err(Error::Data(format!(
                    "the cluster took the change to the {kind} {name}, but does not show it"
                )));
            }
        }
    }
}

fn write_private(dir: &Path, path: &Path, password: &Secret) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    writeln!(file, "{}", password.expose())?;
    file.sync_all()
}
