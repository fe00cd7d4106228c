//! Warnings for settings that this version reads but does not act on.

use std::ops::Range;

use toml::Spanned;

use super::file::File;
use super::{Diagnostic, Source};

/// One warning per kind of setting, at its first use.
pub(super) fn warnings(source: &Source, file: &File) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let mut warn = |name: &str, first: Option<Range<usize>>| {
        warnings.extend(first.map(|span| source.at(span, format!("`{name}` is not enforced yet"))));
    };
    warn("state_pool", file.state_pool.as_ref().map(Spanned::span));
    warn("state_dir", file.state_dir.as_ref().map(Spanned::span));
    macro_rules! of_tiers_and_tenants {
        ($($setting:ident),+) => {$(
            let tiers = file.tiers.values().flat_map(|tier| &tier.$setting);
            let tenants = file.tenants.values().flat_map(|tenant| &tenant.$setting);
            let spans = tiers.chain(tenants).map(Spanned::span);
            warn(stringify!($setting), spans.min_by_key(|span| span.start));
        )+};
    }
    of_tiers_and_tenants!(max_memory, when_full);

    let pool_lists = file.tiers.values().flat_map(|tier| &tier.pools);
    warnings.extend(pool_lists.filter(|pools| pools.get_ref().len() > 1).map(|pools| {
        source.at(pools.span(), "tenants are not spread over a tier's pools yet: all use the first")
    }));
    warnings
}
