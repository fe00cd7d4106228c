//! `cotenant kafka plan` and `apply`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use cotenant_kafka::provision::{Action, Options, Plan, QuotaSpec, TenantSpec, TopicSpec};
use cotenant_tenancy::config::SecretSetting;
use cotenant_tenancy::config::kafka::{Access, QuotaBy, QuotaSection, TopicSection};

use super::reader::{partitions, replicas};
use super::setup::{AdminFlag, ClusterFlags, Declared, Setup};
use crate::confirm::confirm;
use crate::output::{self, FormatFlag};

#[derive(Args)]
#[group(id = "plan")]
pub struct Flags {
    #[command(flatten)]
    admin: AdminFlag,
    /// Also delete the managed topics that no tenant has any more, with their records
    #[arg(long)]
    delete_topics: bool,
    /// Take over tenants' topics, users, ACLs and quotas that somebody else made
    #[arg(long)]
    adopt: bool,
    /// Leave ACLs out, for a cluster without an authorizer
    #[arg(long)]
    no_acls: bool,
    /// Keep a generated password here for each tenant that is given none
    #[arg(long, value_name = "DIR")]
    password_dir: Option<PathBuf>,
    /// Records what this file manages; each file needs its own [default: cotenant.ledger]
    #[arg(long, value_name = "TOPIC")]
    ledger_topic: Option<String>,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Args)]
pub struct ApplyFlags {
    /// Do not ask before deleting topics
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    plan: Flags,
}

pub async fn plan(flags: Flags) -> Result<()> {
    let changes = make_plan(&flags).await?.changes();
    output::print(flags.output.format, &changes)?;
    eprintln!("{} changes to apply.", changes.len());
    Ok(())
}

pub async fn apply(ApplyFlags { yes, plan: flags }: ApplyFlags) -> Result<()> {
    let plan = make_plan(&flags).await?;
    let changes = plan.changes();
    let doomed = changes.iter().filter(|change| change.action == Action::Delete);
    let doomed: Vec<&str> = doomed.map(|change| change.name.as_str()).collect();
    if !doomed.is_empty() {
        confirm(&format!("delete {}, with all records", doomed.join(", ")), yes)?;
    }
    plan.apply().await?;
    output::print(flags.output.format, &changes)?;
    eprintln!("{} changes applied.", changes.len());
    Ok(())
}

async fn make_plan(flags: &Flags) -> Result<Plan> {
    // Without a file, no tenant would be wanted.
    ensure!(flags.cluster.config.is_some(), "give --config, with the tenants and tiers");
    let setup = Setup::load(&flags.cluster)?;
    let (kafka, file) = (&setup.kafka, &setup.kafka.apply);
    let roster = setup.roster(&flags.admin, &kafka.defaults).await?;
    let tenants =
        roster.tenants.iter().map(|tenant| spec(&setup, tenant)).collect::<Result<Vec<_>>>()?;

    let present = |names: &[&Option<String>]| names.iter().copied().flatten().cloned().collect();
    let (from, batches) = (&kafka.from, &kafka.batch.to);
    let (quarantine, dead_letter) = (&kafka.quarantine_topic, &kafka.dead_letter_topic);
    let options = Options {
        ledger: flags
            .ledger_topic
            .clone()
            .or(file.ledger_topic.clone())
            .unwrap_or(Options::default().ledger),
        api_listed: roster.api_listed,
        delete_topics: flags.delete_topics || file.delete_topics,
        adopt: flags.adopt || file.adopt,
        acls: !(flags.no_acls || file.no_acls),
        password_dir: flags
            .password_dir
            .clone()
            .or(file.password_dir.as_ref().map(|dir| setup.directory().join(dir))),
        shared_topics: present(&[
            from,
            batches,
            quarantine,
            dead_letter,
            &kafka.spill_topic,
            &kafka.state_topic,
        ]),
        shared_groups: present(&[
            &kafka.group,
            &kafka.route.group,
            &kafka.dispatch.group,
            &kafka.batch.group,
        ]),
        routed_to: setup.flag_or(&None, &kafka.route.to)?,
    };
    let plan = Plan::new(&setup.connect(&flags.cluster).await?, &tenants, options).await?;
    plan.notes.iter().for_each(|note| eprintln!("note: {}", output::inert(note)));
    Ok(plan)
}

fn spec(setup: &Setup, Declared { id, from_api, settings }: &Declared) -> Result<TenantSpec> {
    let (inline, env, file) = (&settings.password, &settings.password_env, &settings.password_file);
    Ok(TenantSpec {
        id: id.clone(),
        from_api: *from_api,
        password: setup.secret(SecretSetting { name: "password", inline, env, file })?,
        topics: settings
            .topics
            .iter()
            .flatten()
            .map(|section| topic(setup, section))
            .collect::<Result<_>>()?,
        prefixed_topics: settings.prefixed_topics == Some(true),
        quotas: settings.quotas.iter().flatten().map(quota).collect::<Result<_>>()?,
    })
}

fn topic(setup: &Setup, section: &TopicSection) -> Result<TopicSpec> {
    let access = section.access.unwrap_or(Access::ReadWrite);
    Ok(TopicSpec {
        name: setup.parse(&section.name)?,
        partitions: partitions(section.partitions),
        replication: replicas(section.replication.or(setup.kafka.replication))?,
        config: section
            .config
            .0
            .iter()
            .map(|(name, value)| (name.clone(), value.expose().into()))
            .collect(),
        read: matches!(access, Access::Read | Access::ReadWrite),
        write: matches!(access, Access::Write | Access::ReadWrite),
    })
}

fn quota(section: &QuotaSection) -> Result<QuotaSpec> {
    let named = section.client_id.clone();
    let (by_user, client_id) = match (section.by, named) {
        (None | Some(QuotaBy::User), None) => (true, None),
        (Some(QuotaBy::User), Some(_)) => {
            bail!("a quota by \"user\" takes no client_id: use by = \"both\"")
        }
        (by, named) => (by != Some(QuotaBy::ClientId), named.or(Some("{tenant}".into()))),
    };
    Ok(QuotaSpec {
        by_user,
        client_id,
        produce_bytes_per_second: section.produce.map(|size| size.0),
        consume_bytes_per_second: section.consume.map(|size| size.0),
        request_percent: section.request_percent,
    })
}
