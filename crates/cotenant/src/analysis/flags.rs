//! The flags of every command that scans.

use std::path::PathBuf;

use cotenant_insight::gate::Percent;
use cotenant_insight::live::WalkOptions;
use cotenant_insight::scan::{Options, TenantRule};
use cotenant_insight::sources::{self, Observer, Source};
use cotenant_insight::{Error, Report};
use cotenant_tenancy::{ByteSize, TimeSpan};

use super::progress::Progress;

#[derive(clap::Args)]
#[command(next_help_heading = "Scanning")]
pub struct ScanFlags {
    /// Where a key names its tenant, such as `app:*:<id>/`. Repeat it to try several in turn
    #[arg(long, value_name = "RULE", default_values_t = Options::default().tenant_rules)]
    tenant_rule: Vec<TenantRule>,
    /// A longer string is a big key
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Options::default().big_string_bytes))]
    big_string: ByteSize,
    /// A collection with more elements is a big key
    #[arg(long, value_name = "COUNT", default_value_t = Options::default().big_collection_elements)]
    big_elements: u64,
    /// A collection that takes more memory is a big key
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Options::default().big_collection_bytes))]
    big_collection: ByteSize,
    /// A key that has been idle this long is cold
    #[arg(long, value_name = "TIME", default_value_t = TimeSpan(Options::default().cold_after))]
    cold_after: TimeSpan,
    /// The most of a live server's time that a scan may take
    #[arg(long, value_name = "PERCENT", default_value = "25%", value_parser = duty)]
    duty: f64,
    /// Read live primaries even where they have replicas, to see idle times and access counts
    #[arg(long)]
    primaries: bool,
}

fn duty(text: &str) -> Result<f64, &'static str> {
    let Percent(percent) = text.parse()?;
    (1.0..=100.0).contains(&percent).then_some(percent / 100.0).ok_or("it must be from 1% to 100%")
}

impl ScanFlags {
    pub fn options(&self) -> Options {
        Options {
            tenant_rules: self.tenant_rule.clone(),
            big_string_bytes: self.big_string.0,
            big_collection_elements: self.big_elements,
            big_collection_bytes: self.big_collection.0,
            cold_after: self.cold_after.0,
        }
    }

    pub fn walk(&self) -> WalkOptions {
        WalkOptions { duty: self.duty, primaries: self.primaries, time_limit: None }
    }

    pub fn report(&self, sources: &[PathBuf]) -> Result<Report, Error> {
        self.observed_report(sources, &mut Progress::default())
    }

    pub fn observed_report(
        &self,
        sources: &[PathBuf],
        observer: &mut dyn Observer,
    ) -> Result<Report, Error> {
        let sources: Vec<Source> =
            sources.iter().map(|text| Source::parse(text)).collect::<Result<_, _>>()?;
        sources::report(&sources, &self.options(), &self.walk(), observer)
    }
}
