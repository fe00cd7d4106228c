//! `migrate`. The gateways do the work, so this can be interrupted and run again at any time.
//!
//! It exits with 1 if a move is refused, fails, or stops where it was not asked to.

mod flags;
mod follow;
mod report;

use std::process::ExitCode;

use anyhow::{bail, ensure};
use cotenant_jobs::advice::Advice;
use cotenant_jobs::migration::{Phase, Preflight, Record};
use serde::Deserialize;
use serde_json::json;

pub use flags::{Flags, PaceFlag, milliseconds, parse_pace};
use follow::Tenant;

use crate::admin_client::AdminClient;
use crate::confirm::confirm;
use crate::output;

pub fn run(flags: &Flags) -> anyhow::Result<ExitCode> {
    let admin = flags.admin.client()?;
    let mut rows = Vec::new();
    let went_well = match (&flags.tenant, &flags.drain) {
        (Some(id), _) => {
            let tenant = Tenant { admin: &admin, id: id.as_str() };
            match &flags.to {
                Some(pool) => move_to(&tenant, pool, flags, &mut rows),
                None => give_order(&tenant, flags, &mut rows),
            }
        }
        (None, Some(pool)) => drain(&admin, pool, flags, &mut rows),
        (None, None) => {
            let Moves { moves } = admin.get(&["placement", "advice"], &[])?;
            if moves.is_empty() {
                eprintln!("No tenant has over 10% of a shared pool's memory or load.");
            }
            rows.extend(moves.iter().map(|advice| report::advice_row(advice, &flags.admin)));
            Ok(true)
        }
    };
    if went_well.is_ok() || !rows.is_empty() {
        output::print(flags.output.format, rows)?;
    }
    Ok(if went_well? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(Deserialize)]
struct Moves {
    moves: Vec<Advice>,
}

type Rows = Vec<serde_json::Value>;

fn move_to(tenant: &Tenant, pool: &str, flags: &Flags, rows: &mut Rows) -> anyhow::Result<bool> {
    let (mut record, request) = (tenant.record()?, flags.request(pool));
    if record.under_way().is_some_and(|job| job.to.pool == pool) && !flags.dry_run {
        eprintln!("{}: following the move that is under way, with its own options", tenant.id);
    } else {
        let found: Preflight = tenant.post(&["preflight"], &request)?;
        if found.from == found.to {
            eprintln!("{} is on {} already", tenant.id, found.to);
            return Ok(true);
        }
        report::tell_preflight(tenant.id, &found, flags.dry_run);
        if flags.dry_run || found.refusal().is_some() {
            rows.push(report::preflight_row(tenant.id, &found, flags.output.format));
            return Ok(found.refusal().is_none());
        }
        if found.findings.iter().any(|finding| finding.code == "data_there") {
            confirm(&format!("erase data on pool {pool}"), flags.yes)?;
        }
        record = tenant.post(&[], &request)?;
    }
    finish(tenant, record, flags, rows)
}

fn give_order(tenant: &Tenant, flags: &Flags, rows: &mut Rows) -> anyhow::Result<bool> {
    ensure!(
        flags.cutover || flags.max_pause.is_none() && !flags.ignore_clients,
        "--max-pause and --ignore-clients go with --to or --cutover"
    );
    let record = tenant.record()?;
    let record = if flags.cutover {
        let max_pause_ms = flags.max_pause.map(flags::milliseconds);
        record.under_way().into_iter().for_each(|job| report::tell_objections(tenant.id, job));
        let body = json!({ "max_pause_ms": max_pause_ms, "ignore_clients": flags.ignore_clients });
        tenant.post(&["cutover"], &body)?
    } else if flags.abort {
        tenant.post(&["abort"], &json!({}))?
    } else if flags.purge && (!record.old_copies.is_empty() || record.under_way().is_some()) {
        // This gateway may not have heard yet that the move has ended. The order finds out.
        let left = record.under_way().map(|job| &job.from);
        let places = record.old_copies.iter().map(|it| &it.place).chain(left);
        let places: Vec<_> = places.map(ToString::to_string).collect();
        confirm(&format!("erase the old copy on {}", places.join(" and ")), flags.yes)?;
        tenant.post(&["purge"], &json!({}))?
    } else {
        if record.latest.is_none() {
            eprintln!(
                "{0} has never been moved. To move it: cotenant migrate {0} --to POOL",
                tenant.id
            );
        }
        record.under_way().into_iter().for_each(|job| report::tell_watch(tenant.id, job));
        report::tell_old_copies(tenant.id, &record);
        rows.extend(record.latest.iter().map(|job| report::move_row(tenant.id, job)));
        return Ok(!flags.purge || record.spared.is_empty());
    };
    finish(tenant, record, flags, rows)
}

fn finish(tenant: &Tenant, record: Record, flags: &Flags, rows: &mut Rows) -> anyhow::Result<bool> {
    let record = if flags.detach { record } else { tenant.follow(record)? };
    let Some(job) = &record.latest else { bail!("the gateway has no record of a move") };
    rows.push(report::move_row(tenant.id, job));
    if flags.detach {
        return Ok(true);
    }
    if !flags.purge {
        report::tell_outcome(tenant.id, job);
    }
    report::tell_old_copies(tenant.id, &record);
    Ok(match job.phase {
        _ if flags.purge => record.old_copies.is_empty() && record.spared.is_empty(),
        _ if flags.abort => job.phase != Phase::Done,
        Phase::Waiting => job.obstacle.is_none(),
        phase => phase == Phase::Done,
    })
}

/// A tenant that cannot be moved does not keep the others from it.
fn drain(admin: &AdminClient, pool: &str, flags: &Flags, rows: &mut Rows) -> anyhow::Result<bool> {
    ensure!(flags.to.as_deref() != Some(pool), "a pool cannot be drained into itself");
    let Moves { moves } = admin.get(&["placement", "drain", pool], &[])?;
    let mut left = Vec::new();
    for advice in &moves {
        let tenant = Tenant { admin, id: &advice.tenant };
        let moved = match flags.to.as_ref().or(advice.to.as_ref()) {
            Some(to) => move_to(&tenant, to, flags, rows),
            None => Err(anyhow::anyhow!("no other shared pool of its tier has room for it")),
        };
        if let Err(error) = &moved {
            eprintln!("error: {}: {error:#}", tenant.id);
        }
        left.extend((!moved.unwrap_or(false)).then_some(tenant.id));
    }
    match left[..] {
        [] if moves.is_empty() => eprintln!("No tenant is on pool {pool}."),
        [] => {}
        _ => eprintln!("These stay on pool {pool}: {}", left.join(", ")),
    }
    Ok(left.is_empty())
}
