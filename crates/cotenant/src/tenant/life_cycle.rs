//! Adding, changing and removing tenants, through a gateway.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use cotenant_insight::sources::{Observer, Unit};
use cotenant_tenancy::TenantId;
use serde_json::{Map, Value, json};

use super::view;
use crate::admin_client::{AdminFlags, Refused};
use crate::analysis::progress::Progress;
use crate::confirm::confirm;
use crate::output::{self, Format, FormatFlag, inert};

#[derive(Args)]
pub struct Target {
    pub tenant: TenantId,
    #[command(flatten)]
    pub output: FormatFlag,
    #[command(flatten)]
    pub admin: AdminFlags,
}

impl Target {
    /// `rest` is what follows the tenant in the path.
    fn change(&self, method: &str, rest: &[&str], body: Option<Value>) -> Result<Value> {
        let path = [&["tenants", self.tenant.as_str()], rest].concat();
        self.admin.client()?.change(method, &path, &[], body.as_ref())
    }

    pub fn change_and_show(&self, method: &str, rest: &[&str], body: Option<Value>) -> Result<()> {
        view::print(self.output.format, &self.change(method, rest, body)?["tenant"])
    }

    /// The URL alone, so that a shell can capture it.
    fn print_login(&self, reply: &Value) -> Result<()> {
        let (url, password) = (&reply["url"], &reply["password"]);
        match self.output.format {
            Format::Table => writeln!(io::stdout(), "{}", inert(url.as_str().unwrap_or_default()))?,
            format => output::print(
                format,
                [json!({ "tenant": self.tenant, "url": url, "password": password })],
            )?,
        }
        Ok(())
    }
}

/// A value is read as in the file. Where that fails it is text, so sizes need no quotes.
fn settings(pairs: &[String]) -> Result<Map<String, Value>> {
    let setting = |pair: &String| {
        let (name, text) = pair
            .split_once('=')
            .context("write each setting as NAME=VALUE, such as max_memory=64mb")?;
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        let is_name = matches!(&*name, "tier" | "pool");
        let value = match text.trim().parse::<toml::Value>() {
            Ok(value) if !is_name || value.is_str() => serde_json::to_value(value)?,
            _ if name.ends_with("_commands") => text.split(',').map(str::trim).collect(),
            _ => text
                .trim()
                .to_ascii_lowercase()
                .parse()
                .ok()
                .filter(|_| !is_name)
                .map_or(text.trim().into(), Value::Bool),
        };
        Ok((name, value))
    };
    pairs.iter().map(setting).collect()
}

#[derive(Args)]
struct PasswordFlag {
    /// Take the password from this file, or from standard input for -, in place of a random one
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl PasswordFlag {
    fn read(&self) -> Result<Option<String>> {
        let Some(path) = &self.password_file else { return Ok(None) };
        let text = if path.as_os_str() == "-" {
            io::read_to_string(io::stdin())
        } else {
            fs::read_to_string(path)
        };
        let text = text.context("cannot read the password file")?;
        Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()))
    }
}

#[derive(Args)]
pub struct Add {
    /// Take over the data that a tenant of the file has left under this id
    #[arg(long)]
    adopt: bool,
    #[command(flatten)]
    password: PasswordFlag,
    #[command(flatten)]
    target: Target,
    /// Settings as in the file, such as tier=free or max_memory=64mb
    #[arg(value_name = "NAME=VALUE", help_heading = None)]
    settings: Vec<String>,
}

impl Add {
    pub fn run(&self) -> Result<()> {
        let (settings, password) = (settings(&self.settings)?, self.password.read()?);
        let body = json!({ "id": self.target.tenant, "settings": settings, "password": password, "adopt": self.adopt });
        self.target.print_login(&self.target.admin.client()?.change(
            "POST",
            &["tenants"],
            &[],
            Some(&body),
        )?)
    }
}

#[derive(Args)]
pub struct Set {
    #[command(flatten)]
    target: Target,
    /// Settings as in the file, such as max_ops=1000. They take the place of the file's
    #[arg(value_name = "NAME=VALUE", required_unless_present = "unset", help_heading = None)]
    settings: Vec<String>,
    /// Go back to what the file or the tier says
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = None)]
    unset: Vec<String>,
}

impl Set {
    pub fn run(&self) -> Result<()> {
        let mut settings = settings(&self.settings)?;
        for name in self.unset.iter().map(|name| name.to_ascii_lowercase().replace('-', "_")) {
            ensure!(
                settings.get(&name).is_none_or(Value::is_null),
                "`{name}` is both set and unset"
            );
            settings.insert(name, Value::Null);
        }
        self.target.change_and_show("PATCH", &[], Some(json!({ "settings": settings })))
    }
}

#[derive(Args)]
pub struct Rotate {
    /// Make a password that can only read, and leave the others as they are
    #[arg(long)]
    read_only: bool,
    /// How long earlier passwords with the same rights stay good; 0s ends them now [default: 1h]
    #[arg(long, value_name = "DURATION")]
    overlap: Option<String>,
    #[command(flatten)]
    password: PasswordFlag,
    #[command(flatten)]
    target: Target,
}

impl Rotate {
    pub fn run(&self) -> Result<()> {
        let body = json!({ "password": self.password.read()?, "read_only": self.read_only, "overlap": self.overlap });
        let reply = self.target.change("POST", &["passwords"], Some(body))?;
        let passwords = reply["tenant"]["passwords"].as_array().into_iter().flatten();
        let ends = passwords
            .filter(|it| it["read_only"] == self.read_only)
            .filter_map(|it| it["ends_at_ms"].as_u64());
        if let Some(end) = ends.max() {
            eprintln!("The earlier password stays good until {}.", view::time(end));
        }
        self.target.print_login(&reply)
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").args(["old", "read_only"]).required(true))]
pub struct Revoke {
    /// Those that a rotation has left good for a while
    #[arg(long)]
    old: bool,
    /// All that can only read
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    target: Target,
}

impl Revoke {
    pub fn run(&self) -> Result<()> {
        self.target.change_and_show(
            "DELETE",
            &["passwords", if self.old { "old" } else { "read-only" }],
            None,
        )
    }
}

#[derive(Args)]
pub struct Remove {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Return once the erasure has been ordered
    #[arg(long)]
    no_wait: bool,
    /// If its data cannot be erased, because its pool is gone or is another's: free only the id
    #[arg(long)]
    abandon_data: bool,
    #[command(flatten)]
    target: Target,
}

impl Remove {
    pub fn run(&self) -> Result<()> {
        let (client, id) = (self.target.admin.client()?, self.target.tenant.as_str());
        let before: Value = client.get(&["tenants", id], &[])?;
        if before["source"] == "file" && before["state"] != "unclaimed" {
            bail!("the file declares `{id}`: take it out and reload first");
        }
        if before["state"] != "removing" || self.abandon_data {
            let pool = inert(before["pool"].as_str().unwrap_or_default());
            let what = match before["servers"].as_str() {
                _ if self.abandon_data => "leave its data".into(),
                Some(servers) => format!("erase every key of {}", inert(servers)),
                None => "erase all of its data".into(),
            };
            confirm(&format!("remove tenant {id} and {what} on pool {pool}"), self.yes)?;
            let query = [
                ("confirm", id),
                ("abandon_data", if self.abandon_data { "true" } else { "false" }),
            ];
            client.change("DELETE", &["tenants", id], &query, None)?;
            if self.abandon_data {
                eprintln!("Nothing is erased on pool {pool}.");
            }
        }
        let (mut bar, mut obstacle) = (Progress::default(), Value::Null);
        bar.begin(id, Unit::Keys, None);
        let state = loop {
            let now: Value = match client.get(&["tenants", id], &[]) {
                Err(error) if error.downcast_ref().is_some_and(|it: &Refused| it.status == 404) => {
                    break "removed";
                }
                now => now.context("the erasure goes on: run this again to follow it")?,
            };
            if now["life"] != before["life"] {
                break "removed";
            } else if self.no_wait {
                break "removing";
            }
            bar.progress(now["erasure"]["erased_keys"].as_u64().unwrap_or(0));
            if let Some(why) = now["erasure"]["obstacle"].as_str().filter(|why| obstacle != *why) {
                eprintln!("waiting: {}", inert(why));
                obstacle = why.into();
            }
            sleep(Duration::from_millis(250));
        };
        drop(bar);
        Ok(output::print(self.target.output.format, [json!({ "tenant": id, "state": state })])?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_need_no_quotes() {
        let pairs = [
            "Max-Memory=1.5 GB",
            "max_ops=1_000",
            "scripts=False",
            "tier=2",
            "deny_commands=keys, @write",
            "ttl_rules=[{pattern='a=*'}]",
        ];
        let expected = json!({
            "max_memory": "1.5 GB", "max_ops": 1000, "scripts": false, "tier": "2",
            "deny_commands": ["keys", "@write"], "ttl_rules": [{ "pattern": "a=*" }],
        });
        assert_eq!(Value::Object(settings(&pairs.map(String::from)).unwrap()), expected);
    }
}
