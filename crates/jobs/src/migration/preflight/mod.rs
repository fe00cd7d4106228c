//! Finding out, before anything is changed, whether a move can work and what it will take.

mod checks;
mod facts;
mod survey;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::place::{Servers, alias_of, holds_same_keys, reach, share_a_server};
use super::{Options, Place, Registry};
use crate::{Error, Result};
use checks::Situation;
use facts::Facts;

use survey::{Sought, survey};

/// How long keys are looked at for an estimate of the rest.
const SAMPLING: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preflight {
    pub from: Place,
    pub to: Place,
    pub source_server: String,
    pub target_server: String,
    pub keys: u64,
    pub bytes: u64,
    /// Whether not every key has been looked at.
    pub is_estimate: bool,
    pub expected_ms: u64,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// Otherwise it is a warning.
    pub is_refusal: bool,
    /// For scripts to match.
    pub code: String,
    pub text: String,
}

impl Finding {
    fn refusal(code: &str, text: impl Into<String>) -> Self {
        Self { is_refusal: true, code: code.into(), text: text.into() }
    }

    fn warning(code: &str, text: impl Into<String>) -> Self {
        Self { is_refusal: false, ..Self::refusal(code, text) }
    }
}

impl Preflight {
    /// All reasons why the move is refused, if there are any.
    pub fn refusal(&self) -> Option<String> {
        let refusals = self.findings.iter().filter(|it| it.is_refusal).map(|it| it.text.as_str());
        Some(refusals.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Sample,
    /// Every key is looked at, if any could be of a kind that the target cannot hold.
    Whole,
}

/// It changes nothing, and takes a few seconds at most.
pub async fn preflight(host: &impl Registry, to: &Place, options: &Options) -> Result<Preflight> {
    check(host, to, options, Depth::Sample).await
}

pub(super) async fn check(
    host: &impl Registry,
    to: &Place,
    options: &Options,
    depth: Depth,
) -> Result<Preflight> {
    let from = host.place().await?;
    let source = reach(host, &from).await?.with_databases(host.databases().await?);
    let (mut source, mut target) = (source.at_pace(options.pace), reach(host, to).await?);
    let (ours, theirs) = (Facts::read(&mut source).await?, Facts::read(&mut target).await?);
    let mut findings = Vec::new();
    if let Err(Error::Failed(why)) = Feed::open(&source).await {
        findings.push(Finding::refusal("withheld", format!("CLIENT TRACKING is needed: {why}")));
    }
    for (keyspace, facts) in [(&source, &ours), (&target, &theirs)] {
        let pool = &keyspace.pool.name;
        let refuse = |name| Finding::refusal("withheld", format!("pool {pool} withholds {name}"));
        findings.extend(facts.withheld.iter().map(refuse));
    }

    let sought = Sought::between(&ours, &theirs);
    let limit = (depth == Depth::Sample || !sought.is_any()).then_some(SAMPLING);
    let surveyed = match findings.is_empty() {
        true => survey(&mut source, &ours, sought, limit).await?,
        false => survey::Survey::default(),
    };
    let libraries = source.libraries().await?;
    if let Some(Err(why)) =
        libraries.iter().map(|it| target.stored_library(it, &theirs.table)).find(Result::is_err)
    {
        findings.push(Finding::refusal("functions", why.to_string()));
    }
    let is_ours = match host.record().old_copies.iter().find(|it| holds_same_keys(&it.place, to)) {
        Some(copy) => {
            // On an exclusive pool, a copy under the tenant's prefix says nothing of other keys.
            (copy.place.naming == to.naming || !target.has_whole_server())
                && copy.why_not_ours(host, &mut target).await?.is_none()
                && copy.later_user(&mut target).await?.is_none()
        }
        None => holds_same_keys(&from, to),
    };
    let limit = (depth == Depth::Sample).then_some(SAMPLING);
    // Libraries go by the pool, whatever the placement.
    let has_foreign_data = !is_ours
        && (target.holds_any_key(limit).await?
            || from.pool != to.pool && target.has_libraries_in_the_way(&libraries).await?);
    let alias = if from.pool != to.pool && share_a_server(&mut source, &mut target).await? {
        Some(from.pool.clone())
    } else if target.is_exclusive() {
        alias_of(host, &to.pool, &Servers::of(&mut target).await?).await
    } else {
        None
    };
    let situation = Situation {
        from: &from,
        to,
        source: &ours,
        target: &theirs,
        survey: &surveyed,
        options,
        has_libraries: !libraries.is_empty(),
        has_foreign_data,
        alias,
        event_classes: host.event_classes().await?,
        other_tenant: host.other_tenant_on(&to.pool).filter(|_| target.is_exclusive()),
        max_memory: host.max_memory(),
    };
    findings.extend(situation.findings());
    if let Some(job) = host.job_in_the_way() {
        let text = format!("job {job} is working on the tenant's keys: let it end, or cancel it");
        findings.push(Finding::refusal("job", text));
    }
    if let count @ 1.. = host.split_keys()
        && target.is_exclusive()
    {
        let text =
            format!("an exclusive pool cannot hold split keys, so they are merged first ({count})");
        findings.push(Finding::warning("split_keys", text));
    }
    findings.sort_by_key(|finding| !finding.is_refusal);
    Ok(Preflight {
        expected_ms: situation.expected_time().as_millis() as u64,
        source_server: ours.version.to_string(),
        target_server: theirs.version.to_string(),
        keys: surveyed.keys,
        bytes: surveyed.bytes,
        is_estimate: surveyed.is_estimate,
        to: to.clone(),
        from,
        findings,
    })
}
