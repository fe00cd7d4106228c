//! `tenant list` and `tenant show`.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::life_cycle::Target;
use crate::admin_client::AdminFlags;
use crate::output::{self, Format, FormatFlag};

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    admin: AdminFlags,
}

impl List {
    pub fn run(&self) -> Result<()> {
        let reply: Value = self.admin.client()?.get(&["tenants"], &[])?;
        let rows = reply["tenants"].as_array().into_iter().flatten().map(|it| {
            json!({
                "tenant": it["id"], "state": it["state"], "source": it["source"], "tier": it["tier"],
                "pool": it["pool"], "keys": it["keys"], "memory_bytes": it["used_memory"],
                "max_memory_bytes": it["max_memory"], "clients": it["clients"],
            })
        });
        Ok(output::print(self.output.format, rows)?)
    }
}

pub fn show(target: &Target) -> Result<()> {
    print(
        target.output.format,
        &target.admin.client()?.get(&["tenants", target.tenant.as_str()], &[])?,
    )
}

pub fn time(unix_ms: u64) -> String {
    // The formatter ends with the year 9999.
    let seconds = (unix_ms / 1000).min(253_402_300_799);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

/// In a table, a row for each fact and each setting.
pub fn print(format: Format, tenant: &Value) -> Result<()> {
    match format {
        Format::Json => return Ok(output::write_document(io::stdout(), tenant)?),
        Format::Jsonl => return Ok(output::print(format, [tenant])?),
        Format::Table | Format::Csv => {}
    }
    let row = |name: &str, value: &Value, from: &Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        (!value.is_null()).then(
            || json!({ "name": name, "value": text, "from": from.as_str().unwrap_or_default() }),
        )
    };
    let facts = ["state", "pool", "notice"].map(|name| row(name, &tenant[name], &Value::Null));
    let erasure =
        ["erased_keys", "obstacle"].map(|name| row(name, &tenant["erasure"][name], &Value::Null));
    let settings = tenant["settings"].as_object().into_iter().flatten();
    let settings = settings.map(|(name, it)| row(name, &it["value"], &it["from"]));
    let passwords = tenant["passwords"].as_array().into_iter().flatten().map(|it| {
        let rights = if it["read_only"] == true { "read-only" } else { "full rights" };
        let end = it["ends_at_ms"].as_u64().map(|at| format!(", until {}", time(at)));
        row("password", &format!("{rights}{}", end.unwrap_or_default()).into(), &Value::Null)
    });
    let rows =
        [row("tenant", &tenant["id"], &tenant["source"])].into_iter().chain(facts).chain(erasure);
    Ok(output::print(format, rows.chain(settings).chain(passwords).flatten())?)
}
