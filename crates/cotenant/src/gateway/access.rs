//! `token`, `audit` and `reload`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use cotenant_tenancy::TenantId;
use serde_json::{Value, json};

use crate::admin_client::AdminFlags;
use crate::output::{self, Format, FormatFlag, inert};

#[derive(Args)]
pub struct Tokens {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Make a token and print it. It is never shown again
    #[command(group = ArgGroup::new("rights").args(["role", "tenant"]).required(true))]
    Create {
        /// What the audit log calls it
        name: String,
        /// admin or read-only
        #[arg(long)]
        role: Option<String>,
        /// Let it read about this tenant only
        #[arg(long)]
        tenant: Option<TenantId>,
        #[command(flatten)]
        output: FormatFlag,
    },
    /// List the tokens of the file and of the API
    List(FormatFlag),
    /// End a token on all gateways
    Revoke { name: String },
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Tokens {
    pub fn run(&self) -> Result<()> {
        let client = self.admin.client()?;
        match &self.command {
            Command::Create { name, role, tenant, output } => {
                let body = json!({ "name": name, "role": role, "tenant": tenant });
                let token = &client.change("POST", &["tokens"], &[], Some(&body))?["token"];
                match output.format {
                    Format::Table => {
                        writeln!(io::stdout(), "{}", inert(token.as_str().unwrap_or_default()))?
                    }
                    format => output::print(format, [json!({ "name": name, "token": token })])?,
                }
            }
            Command::List(output) => output::print(
                output.format,
                rows(&client.get::<Value>(&["tokens"], &[])?["tokens"]),
            )?,
            Command::Revoke { name } => {
                client.change("DELETE", &["tokens", name], &[], None)?;
                writeln!(io::stdout(), "`{name}` is revoked")?;
            }
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Audit {
    /// Only changes to this tenant
    #[arg(long)]
    tenant: Option<TenantId>,
    /// How many entries, newest first
    #[arg(long, default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    admin: AdminFlags,
}

impl Audit {
    pub fn run(&self) -> Result<()> {
        let limit = self.limit.to_string();
        let tenant = self.tenant.iter().map(|id| ("tenant", id.as_str()));
        let reply: Value = self
            .admin
            .client()?
            .get(&["audit"], &Vec::from_iter(tenant.chain([("limit", &*limit)])))?;
        if let Some(why) = reply["gap"].as_str() {
            eprintln!("warning: these are only one gateway's entries: {}", inert(why));
        }
        let shown = rows(&reply["entries"]).map(|it| match self.output.format {
            Format::Table => json!({
                "at": it["at"], "who": it["who"], "action": it["action"], "details": it["details"].to_string(),
                "outcome": it["error"].as_str().unwrap_or("ok"),
            }),
            _ => it.clone(),
        });
        Ok(output::print(self.output.format, shown)?)
    }
}

pub fn reload(admin: &AdminFlags) -> Result<()> {
    let reply = admin.client()?.change("POST", &["config", "reload"], &[], None)?;
    let warnings = rows(&reply["warnings"]).filter_map(Value::as_str);
    warnings.for_each(|warning| eprintln!("warning: {}", inert(warning)));
    Ok(writeln!(io::stdout(), "reloaded (tenants in the file: {})", reply["tenants"])?)
}
