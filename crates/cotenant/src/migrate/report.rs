//! Rows for stdout, and what an operator should know, for stderr.

use std::time::Duration;

use cotenant_insight::text::{count, percent, plural, size, time};
use cotenant_jobs::advice::Advice;
use cotenant_jobs::migration::{Move, Phase, Preflight, Record};
use cotenant_tenancy::TimeSpan;
use serde_json::{Value, json};

use crate::admin_client::AdminFlags;
use crate::output::{Format, inert};

pub fn tell_preflight(tenant: &str, found: &Preflight, is_dry: bool) {
    let about = if found.is_estimate { "about " } else { "" };
    let takes = TimeSpan(Duration::from_secs(found.expected_ms.div_ceil(1000).max(1)));
    eprintln!("{tenant}: from {} on {}", found.from, found.source_server);
    eprintln!("{tenant}: to {} on {}", found.to, found.target_server);
    let (keys, bytes) = (plural(found.keys, "key"), size(found.bytes));
    eprintln!("{tenant}: {about}{keys}, {bytes}; it should take about {takes}");
    for finding in &found.findings {
        let label = if finding.is_refusal { "refused" } else { "warning" };
        eprintln!("{label}: {}", inert(&finding.text));
    }
    if is_dry || found.refusal().is_some() {
        eprintln!("Nothing was changed.");
    }
}

pub fn preflight_row(tenant: &str, found: &Preflight, format: Format) -> Value {
    let codes: Vec<_> = found.findings.iter().map(|finding| &finding.code).collect();
    let is_json = matches!(format, Format::Json | Format::Jsonl);
    json!({
        "tenant": tenant,
        "from": found.from.pool,
        "to": found.to.pool,
        "phase": if found.refusal().is_some() { "refused" } else { "possible" },
        "keys": found.keys,
        "bytes": found.bytes,
        "expected_seconds": found.expected_ms as f64 / 1000.0,
        "findings": if is_json { json!(found.findings) } else { json!(codes) },
    })
}

pub fn move_row(tenant: &str, job: &Move) -> Value {
    let (progress, ended_at_ms) =
        (&job.progress, job.ended_at_ms.unwrap_or_else(cotenant_jobs::now_ms));
    json!({
        "tenant": tenant,
        "from": job.from.pool,
        "to": job.to.pool,
        "phase": job.phase,
        "keys": progress.copied_keys.max(progress.verified_keys),
        "bytes": progress.copied_bytes,
        "verified": progress.verified_keys,
        "repaired": progress.repaired_keys,
        "seconds": (ended_at_ms - job.started_at_ms) as f64 / 1000.0,
        "pause_ms": (progress.cutover_attempts > 0).then_some(progress.pause_ms),
        "obstacle": job.obstacle,
    })
}

pub fn tell_outcome(tenant: &str, job: &Move) {
    if job.progress.has_mirrored {
        let (reads, differed) = (job.progress.mirrored_reads, job.progress.mirror_differences);
        eprintln!("{tenant}: of {} mirrored reads, {} differed", count(reads), count(differed));
    }
    let why = job.obstacle.as_deref().map(|why| format!(": {}", inert(why))).unwrap_or_default();
    match job.phase {
        Phase::Done => eprintln!("{tenant} is now on {}", job.to),
        Phase::Waiting => eprintln!(
            "{tenant} has stopped before the cutover{why}\n\
             The target is kept up to date. Go on with `cotenant migrate {tenant} --cutover`, \
             or give up with --abort."
        ),
        phase => eprintln!(
            "{tenant} stays on {}. The move has {}{why}",
            job.from,
            match phase {
                Phase::Aborted => "been aborted",
                _ => "failed",
            }
        ),
    }
}

pub fn tell_watch(tenant: &str, job: &Move) {
    if let Some(since) = job.progress.watched_since_ms.map(time) {
        eprintln!(
            "{tenant}: watching for clients that bypass the gateway, without a gap since {since}"
        );
    }
}

pub fn tell_objections(tenant: &str, job: &Move) {
    for objection in &job.objections {
        eprintln!("{tenant}: taken to be dealt with: {}", inert(objection));
    }
}

pub fn tell_old_copies(tenant: &str, record: &Record) {
    for copy in &record.spared {
        let why = inert(copy.obstacle.as_deref().unwrap_or_default());
        eprintln!("The old copy on {} will not be erased: {why}", copy.place);
    }
    for copy in &record.old_copies {
        let (place, when) = (&copy.place, time(copy.purge_at_ms));
        match &copy.obstacle {
            Some(why) => eprintln!("The old copy on {place} has not been erased: {}", inert(why)),
            None => eprintln!(
                "The old copy on {place} is erased at {when}, or by `cotenant migrate {tenant} --purge`."
            ),
        }
    }
}

pub fn advice_row(advice: &Advice, admin: &AdminFlags) -> Value {
    let quoted = |word: &str| {
        let is_plain = word.chars().all(|c| c.is_alphanumeric() || "-_./:".contains(c));
        if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    let config = admin.config.iter().map(|path| ("config", path.to_string_lossy()));
    let reach = config.chain(admin.admin.iter().map(|url| ("admin", url.into())));
    let reach: String =
        reach.map(|(flag, value)| format!(" --{flag} {}", quoted(&value))).collect();
    let to = quoted(advice.to.as_deref().unwrap_or("NEW_POOL"));
    json!({
        "tenant": advice.tenant,
        "pool": advice.pool,
        "bytes": advice.bytes,
        "memory": percent(advice.memory_share),
        "load": percent(advice.load_share),
        "command": format!("cotenant migrate {} --to {to}{reach}", advice.tenant),
    })
}
