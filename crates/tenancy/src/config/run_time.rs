//! Settings that are given at run time. They are laid over the tenant's section as it was written,
//! and the result is read by the code that reads the file.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use toml::{Table, Value};

use super::file::File;
use super::{Config, Diagnostic, ScriptUser, Source, Tenant, policy, resolve};
use crate::TenantId;

/// By the names that they have in the file.
pub type Settings = Table;

/// The starts of the settings that only the file may have, and why. These name its host's ports,
/// files and variables, or are read by commands that see no state.
const FILE_ONLY: [(&str, &str); 7] = [
    ("password", "passwords are not settings: rotate them"),
    ("backend_", "only the file can give a backend user"),
    ("listen", "only the file can give a tenant a port"),
    ("tls", "only the file can give a tenant a port"),
    ("client_names", "only the file can name certificates"),
    ("prices", "prices come from the file: choose a tier"),
    ("kafka", "Kafka settings come from the file"),
];

fn why_file_only(name: &str) -> Option<&'static str> {
    FILE_ONLY.iter().find(|(start, _)| name.starts_with(start)).map(|(_, why)| *why)
}

/// The file's tiers and tenants, without what only the file may have.
#[derive(Debug, Deserialize)]
pub struct Written {
    #[serde(default)]
    tiers: BTreeMap<String, Table>,
    #[serde(default)]
    tenants: BTreeMap<TenantId, Table>,
}

impl Written {
    pub(super) fn read(source: &Source) -> Result<Self, Diagnostic> {
        let mut written: Self = source.parse()?;
        for section in written.tiers.values_mut().chain(written.tenants.values_mut()) {
            section.retain(|name, _| why_file_only(name).is_none());
        }
        Ok(written)
    }

    pub fn tenant(&self, id: &str) -> Option<&Settings> {
        self.tenants.get(id)
    }

    pub fn tier(&self, name: &str) -> Option<&Settings> {
        self.tiers.get(name)
    }
}

/// Checks the names in allow and deny lists, which this crate cannot.
pub type CheckNames = fn(&BTreeMap<String, Diagnostic>) -> Result<(), Diagnostic>;

impl Config {
    /// The file's tenant with these settings in place of its own, or without `declared` a tenant
    /// that has only these, and no password. The error names the setting.
    pub fn tenant_with(
        &self,
        declared: Option<&TenantId>,
        settings: &Settings,
        check_names: CheckNames,
    ) -> Result<Tenant, String> {
        if let Some((name, why)) = settings.keys().find_map(|it| Some((it, why_file_only(it)?))) {
            return Err(format!("`{name}`: {why}"));
        }
        let own = declared.and_then(|id| self.written.tenants.get(id));
        let text = self.document(own.into_iter().flatten().chain(settings));
        let source = Source::new(Path::new(""), &text);
        let read = || {
            let file: File = source.parse()?;
            check_names(&policy::command_names(&source, &file))?;
            let (id, section) = file.tenants.iter().next().expect("the document has a tenant");
            resolve::tenant(&source, &file, &self.pools, id, section)
        };
        let mut tenant = read().map_err(|error| explain(&text, error))?;
        (tenant.password, tenant.tls) = (None, false);
        if let Some(declared) = declared.and_then(|id| self.tenants.get(id)).cloned() {
            if let user @ ScriptUser::Supplied { .. } = declared.scripts.user {
                tenant.scripts.user = user;
            }
            let Tenant { password, client_names, tls, listen, kafka, .. } = declared;
            tenant = Tenant { password, client_names, tls, listen, kafka, ..tenant };
        }
        Ok(tenant)
    }

    /// `None` if a setting of this name can be given at run time.
    pub fn why_not_a_setting(&self, name: &str) -> Option<String> {
        let probe = Settings::from_iter([(name.to_owned(), Value::Boolean(true))]);
        let error = self.tenant_with(None, &probe, |_| Ok(())).err()?;
        (why_file_only(name).is_some() || error.contains("unknown setting")).then_some(error)
    }

    /// A file with one tenant, and a line for each setting. Later settings replace earlier ones.
    fn document<'a>(&self, settings: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
        let quoted = |name: &str| Value::from(name).to_string();
        let line = |(name, value): (&String, &Value)| format!("{} = {value}\n", quoted(name));
        let settings = BTreeMap::from_iter(settings);
        let tier = settings.get(&"tier".to_owned()).and_then(|tier| tier.as_str());
        let mut text = format!("[tenants.it]\npassword_hash = '{:064}'\n", 0);
        text.extend(settings.into_iter().map(line));
        for (name, section) in &self.written.tiers {
            text += &format!("[tiers.{}]\n", quoted(name));
            text.extend(section.iter().filter(|_| tier == Some(name)).map(line));
        }
        text
    }
}

fn explain(text: &str, error: Diagnostic) -> String {
    let line = error.position.and_then(|(line, _)| text.lines().nth(line - 1));
    let name = line.and_then(|line| line.split_once(" = ")).map(|(name, _)| name.trim_matches('"'));
    let name = name.filter(|name| !error.message.contains(&format!("`{name}`")));
    let name = name.map(|name| format!("`{name}`: ")).unwrap_or_default();
    let help = error.help.map(|help| format!(" ({help})")).unwrap_or_default();
    format!("{name}{}{help}", error.message)
}
