//! Asking before data is erased.

use std::io::{self, IsTerminal};

use anyhow::ensure;

/// `deed` is such as `delete the topic`. Without a terminal, only `--yes` confirms.
pub fn confirm(deed: &str, yes: bool) -> anyhow::Result<()> {
    if !yes {
        ensure!(io::stdin().is_terminal(), "this would {deed}: confirm with --yes");
        eprint!("This will {deed}. Go on? [y/N] ");
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        let agrees = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
        ensure!(agrees, "nothing was changed");
    }
    Ok(())
}
