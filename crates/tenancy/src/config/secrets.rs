//! A secret given as `NAME`, `NAME_env` or `NAME_file`.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs};

use toml::Spanned;

use super::{Diagnostic, Source};
use crate::Secret;

pub struct SecretSetting<'a> {
    pub name: &'static str,
    pub inline: &'a Option<Spanned<Secret>>,
    pub env: &'a Option<Spanned<String>>,
    pub file: &'a Option<Spanned<PathBuf>>,
}

impl SecretSetting<'_> {
    pub fn read(&self, source: &Source) -> Result<Option<Spanned<Secret>>, Diagnostic> {
        let name = self.name;
        let conflict = |span: Range<usize>| {
            let help = format!("keep one of `{name}`, `{name}_env` and `{name}_file`");
            source.at(span, format!("`{name}` is given twice")).help(help)
        };
        let (span, text) = match (self.inline, self.env, self.file) {
            (None, None, None) => return Ok(None),
            (Some(inline), None, None) => (inline.span(), inline.get_ref().expose().to_owned()),
            (None, Some(variable), None) => {
                // The name is not repeated: by a common slip it is the secret itself.
                let text = env::var(variable.get_ref()).map_err(|_| {
                    (source.at(variable.span(), "this environment variable is not set"))
                        .help(format!("`{name}_env` takes the name of a variable, without a $"))
                })?;
                (variable.span(), text)
            }
            (None, None, Some(file)) => {
                let path = source.path.parent().unwrap_or(Path::new("")).join(file.get_ref());
                let text = fs::read_to_string(path).map_err(|error| {
                    (source.at(file.span(), format!("cannot read this file: {error}")))
                        .help("a relative path starts at the configuration file's folder")
                })?;
                let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
                (file.span(), text.to_owned())
            }
            (_, _, Some(file)) => return Err(conflict(file.span())),
            (_, Some(variable), _) => return Err(conflict(variable.span())),
        };
        if text.is_empty() {
            return Err(source.at(span, format!("`{name}` is empty")));
        }
        Ok(Some(Spanned::new(span, Secret::new(text))))
    }
}
