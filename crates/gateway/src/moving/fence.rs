//! Killing the links of gateways that have not answered.
//!
//! That drops what they have written and the server has not yet read. Their next links read the
//! state first. Links are found by name, since they change their user around each script.

use cotenant_pools::{Client, Error};
use cotenant_resp::{Commands, Frames};

/// Returns how many links there were on the pool's primaries, of gateways that are not spared, or
/// `None` if a server does not show its clients.
pub(super) async fn kill_links(
    client: &mut Client,
    is_spared: impl Fn(&str) -> bool,
) -> Result<Option<usize>, Error> {
    let (layout, mut killed) = (client.pool.layout().await?, 0);
    for primary in layout.primaries() {
        let list = client.call_on(primary, &Commands::one(&["CLIENT", "LIST"])).await?;
        if list.starts_with(b"-NOPERM") || list.starts_with(b"-ERR unknown") {
            return Ok(None);
        }
        let [list] = Error::check_all(&list)?;
        let (list, mut kills) = (list.string().unwrap_or_default(), Commands::default());
        for (id, gateway) in String::from_utf8_lossy(list).lines().filter_map(link_of) {
            if !is_spared(gateway) {
                kills.add(&["CLIENT", "KILL", "ID", id]);
            }
        }
        if kills.count > 0 {
            let replies = client.call_on(primary, &kills).await?;
            Frames::new(&replies).try_for_each(|reply| Error::check(reply).map(drop))?;
            killed += kills.count as usize;
        }
    }
    Ok(Some(killed))
}

/// The id and the gateway of a line of CLIENT LIST, if that is a worker's link.
fn link_of(line: &str) -> Option<(&str, &str)> {
    let field = |name| line.split(' ').find_map(|field| field.strip_prefix(name));
    let (gateway, worker) = field("name=")?.strip_prefix("cotenant-")?.split_once('-')?;
    let is_link = gateway.len() == 12 && worker.parse::<u32>().is_ok();
    Some((field("id=")?, gateway)).filter(|_| is_link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_links_of_workers_are_taken_for_them() {
        let gateway = |name| link_of(&format!("id=7 fd=8 name={name} lib-name=x")).is_some();
        assert!(gateway("cotenant-0123456789ab-3"));
        for other in ["", "cotenant-0123456789ab-control", "cotenant-job-7", "app-0123456789ab-3"] {
            assert!(!gateway(other), "{other}");
        }
    }
}
