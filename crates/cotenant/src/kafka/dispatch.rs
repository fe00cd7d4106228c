//! `cotenant kafka dispatch`.

use std::num::{NonZeroU16, NonZeroU32};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use cotenant_kafka::TenantId;
use cotenant_kafka::engine::Policy;
use cotenant_kafka::sinks::{Dispatch, Handling, HttpClient, HttpHandler, ProcessHandler};
use cotenant_tenancy::config::SecretSetting;
use cotenant_tenancy::config::kafka::{HandlerSection, KafkaTenantSection, OnFailure};
use cotenant_tenancy::{ByteSize, Secret, TimeSpan};

use super::reader::SharedFlags;
use super::setup::Setup;

const DEFAULT_PROCESSES: usize = 32;
const DEFAULT_ATTEMPTS: u32 = 5;

/// The flags about handling are defaults: a tenant or its tier can set others in the file.
#[derive(Args)]
#[group(id = "dispatch")]
pub struct Flags {
    /// The handler: POST batches here; {tenant} in the path is filled in
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// The handler: a program that reads a JSON line for each batch and prints {"ok":true}
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<String>,
    /// Copies of the program at most [default: 32]
    #[arg(long, value_name = "COUNT", requires = "command")]
    processes: Option<NonZeroU16>,
    /// Calls in flight for all healthy tenants together [default: 64]
    #[arg(long, value_name = "COUNT")]
    workers: Option<NonZeroU16>,
    /// Calls in flight for one tenant, from different partitions [default: 1]
    #[arg(long, value_name = "COUNT")]
    concurrency: Option<NonZeroU16>,
    /// Records in a call at most [default: 500]
    #[arg(long, value_name = "COUNT")]
    max_records: Option<NonZeroU32>,
    /// The size of a call's records at most [default: 1mb]
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,
    /// Records per second for each tenant
    #[arg(long, value_name = "RATE")]
    max_rate: Option<NonZeroU32>,
    /// How long a call may take [default: 30s]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<TimeSpan>,
    /// The wait after a failure, which doubles with each further one [default: 100ms]
    #[arg(long, value_name = "DURATION")]
    backoff: Option<TimeSpan>,
    /// The longest wait between attempts [default: 10s]
    #[arg(long, value_name = "DURATION")]
    max_backoff: Option<TimeSpan>,
    /// For a record that keeps failing: block its tenant, or dead-letter it [default: block]
    #[arg(long, value_name = "CHOICE")]
    on_failure: Option<OnFailure>,
    /// Attempts before a record is dead-lettered [default: 5]
    #[arg(long, value_name = "COUNT")]
    max_attempts: Option<NonZeroU32>,
    /// [default: cotenant.GROUP.TOPIC.dead-letter]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,
    /// Give the dead letters to their handlers again, and exit
    #[arg(long)]
    redrive: bool,
    /// Redrive only this tenant's dead letters
    #[arg(long, value_name = "TENANT")]
    only: Option<TenantId>,
    #[command(flatten)]
    shared: SharedFlags,
}

impl Flags {
    fn defaults(&self) -> KafkaTenantSection {
        let handler = HandlerSection {
            url: self.url.clone().map(Secret::new),
            command: Some(self.command.clone()).filter(|command| !command.is_empty()),
            processes: self.processes,
            ..HandlerSection::default()
        };
        KafkaTenantSection {
            handler: Some(handler).filter(|handler| *handler != HandlerSection::default()),
            concurrency: self.concurrency,
            max_records: self.max_records,
            max_bytes: self.max_bytes,
            max_rate: self.max_rate,
            timeout: self.timeout,
            backoff: self.backoff,
            max_backoff: self.max_backoff,
            on_failure: self.on_failure,
            max_attempts: self.max_attempts,
            ..KafkaTenantSection::default()
        }
    }
}

pub async fn run(flags: Flags) -> Result<()> {
    let setup = Setup::load(flags.shared.cluster())?;
    let file = &setup.kafka.dispatch;
    let mut reader = flags.shared.reader(&setup, &file.group)?;
    flags.dead_letter_topic.iter().for_each(|name| reader.side_topics.dead_letter.clone_from(name));
    let mut sink = Dispatch::default();
    sink.workers = flags.workers.or(file.workers).map_or(sink.workers, |count| count.get().into());
    let only = flags.only.clone().or(file.only.clone());
    if flags.redrive || file.redrive {
        (sink, reader) = sink.redrive(&reader);
        reader.just = only;
    } else {
        ensure!(
            only.is_none(),
            "--only goes with --redrive; to read one tenant's records, use `tail`"
        );
    }

    let client = HttpClient::new()?;
    let tenants = async |setup: &Setup| {
        let from_flags = flags.defaults();
        // Tenants with the same handler share its processes.
        let mut started = std::collections::HashMap::<_, Vec<(HandlerSection, Handling)>>::new();
        let handlings = flags.shared.tenants(setup, from_flags.clone(), |tenant| {
            let handler = (tenant.handler.as_ref()).context(
                "no handler: give --url or a program after --, or set `handler` in the file",
            )?;
            let alike = started.entry((
                handler.url.as_ref().map(|url| url.expose().to_owned()),
                handler.command.clone(),
            ));
            let alike = alike.or_default();
            let position =
                alike.iter().position(|(section, _)| section == handler).unwrap_or(alike.len());
            if position == alike.len() {
                let directory = if tenant.handler == from_flags.handler {
                    Path::new("")
                } else {
                    setup.directory()
                };
                alike.push((handler.clone(), start(setup, &client, handler, directory)?));
            }
            adjust(alike[position].1.clone(), tenant)
        });
        handlings.await
    };
    flags.shared.run.serve(&setup, reader, sink, tenants).await
}

fn start(
    setup: &Setup,
    client: &HttpClient,
    handler: &HandlerSection,
    directory: &Path,
) -> Result<Handling> {
    let (inline, env, file) = (&handler.token, &handler.token_env, &handler.token_file);
    let token = setup.secret(SecretSetting { name: "token", inline, env, file })?;
    Ok(match (&handler.url, &handler.command, &token, handler.processes) {
        (Some(url), None, _, None) => Handling::new(HttpHandler::new(
            client,
            url.expose(),
            token.as_ref().map(Secret::expose),
        )?),
        (None, Some(command), None, processes) => {
            let processes = processes.map_or(DEFAULT_PROCESSES, |count| count.get().into());
            Handling::new(ProcessHandler::start(command.clone(), directory, processes)?)
        }
        _ => bail!(
            "a handler has either `url` and perhaps `token`, or `command` and perhaps `processes`"
        ),
    })
}

fn adjust(mut handling: Handling, tenant: &KafkaTenantSection) -> Result<Handling> {
    let usual = Policy::default();
    handling.policy = Policy {
        weight: tenant.weight.map_or(usual.weight, NonZeroU32::get),
        max_rate: tenant.max_rate.map(NonZeroU32::get),
        concurrency: tenant.concurrency.map_or(usual.concurrency, |count| count.get().into()),
        max_records: tenant.max_records.map_or(usual.max_records, |count| count.get() as usize),
        max_bytes: tenant.max_bytes.map_or(usual.max_bytes, ByteSize::as_usize),
        backoff: tenant.backoff.map_or(usual.backoff, |span| span.0),
        max_backoff: tenant.max_backoff.map_or(usual.max_backoff, |span| span.0),
        paused: tenant.paused == Some(true),
        closing: None,
    };
    handling.timeout = tenant.timeout.map_or(handling.timeout, |span| span.0);
    ensure!(
        !handling.timeout.is_zero() && !handling.policy.backoff.is_zero(),
        "timeout and backoff must be above zero"
    );
    let attempts = tenant.max_attempts.map_or(DEFAULT_ATTEMPTS, NonZeroU32::get);
    handling.dead_letter_after =
        (tenant.on_failure == Some(OnFailure::DeadLetter)).then_some(attempts);
    Ok(handling)
}
