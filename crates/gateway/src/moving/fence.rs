//! Killing the links of gateways that have not answered.
//!
//! That drops what they have written and the server has not yet read. Their next links read the
//! state first. Links are found by name, since they change their user around each script.
//!
//! A gateway that runs but is cut off from the state connects again within moments, and goes on
//! serving. It cannot be fenced, so there is no cutover while its links are there.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cotenant_pools::{Client, Error};
use cotenant_resp::{Commands, Frames};

/// A gateway that runs has opened a new link by then, and one that does not will know that it has
/// stood still.
const RETURN: Duration = Duration::from_secs(5);
/// One that has come back may have frozen since, so it is tried again after this.
const KILL_AGAIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Fence {
    killed_at: BTreeMap<String, Instant>,
    /// Those that have come back and still do not answer, with the address of a link.
    unheard: BTreeMap<String, String>,
}

pub(super) struct Fenced {
    pub killed_links: usize,
    /// Whether a gateway that was serving unheard no longer is.
    pub has_unheard_left: bool,
}

impl Fence {
    /// Deals with the links on the pool's primaries, of gateways that are not spared. `None` if a
    /// server does not show its clients.
    pub async fn close(
        &mut self,
        client: &mut Client,
        is_spared: impl Fn(&str) -> bool,
    ) -> Result<Option<Fenced>, Error> {
        self.killed_at.retain(|name, at| at.elapsed() < KILL_AGAIN && !is_spared(name));
        let (layout, mut killed, mut unheard) =
            (client.pool.layout().await?, Vec::new(), BTreeMap::new());
        for primary in layout.primaries() {
            let list = client.call_on(primary, &Commands::one(&["CLIENT", "LIST"])).await?;
            if list.starts_with(b"-NOPERM") || list.starts_with(b"-ERR unknown") {
                return Ok(None);
            }
            let [list] = Error::check_all(&list)?;
            let list = String::from_utf8_lossy(list.string().unwrap_or_default());
            let mut kills = Commands::default();
            for link in list.lines().filter_map(link_of).filter(|it| !is_spared(it.gateway)) {
                if self.killed_at.contains_key(link.gateway) {
                    unheard.insert(link.gateway.to_owned(), link.address.to_owned());
                } else {
                    kills.add(&["CLIENT", "KILL", "ID", link.id]);
                    killed.push(link.gateway.to_owned());
                }
            }
            if kills.count > 0 {
                let replies = client.call_on(primary, &kills).await?;
                Frames::new(&replies).try_for_each(|reply| Error::check(reply).map(drop))?;
            }
        }
        // Between two of its links, it must not be taken for gone.
        let left =
            Vec::from_iter(self.unheard.keys().filter(|it| !unheard.contains_key(*it)).cloned());
        let fenced = Fenced { killed_links: killed.len(), has_unheard_left: !left.is_empty() };
        self.killed_at.extend(killed.into_iter().chain(left).map(|name| (name, Instant::now())));
        self.unheard = unheard;
        Ok(Some(fenced))
    }

    /// How long until every gateway that has lost its links would be back, if it ran.
    pub fn time_to_tell(&self) -> Duration {
        let left = self.killed_at.values().map(|at| RETURN.saturating_sub(at.elapsed()));
        left.max().unwrap_or_default()
    }

    /// Why there can be no cutover, as of the last `close`.
    pub fn obstacle(&self) -> Option<String> {
        let (name, address) = self.unheard.first_key_value()?;
        Some(format!(
            "gateway {name} at {address} uses the source but cannot be heard: \
             let it reach the shared pools, or stop it"
        ))
    }
}

struct Link<'a> {
    id: &'a str,
    gateway: &'a str,
    address: &'a str,
}

/// From a line of CLIENT LIST, if that is a worker's link.
fn link_of(line: &str) -> Option<Link<'_>> {
    let field = |name| line.split(' ').find_map(|field| field.strip_prefix(name));
    let (gateway, worker) = field("name=")?.strip_prefix("cotenant-")?.split_once('-')?;
    let is_link = gateway.len() == 12 && worker.parse::<u32>().is_ok();
    let address = field("addr=").unwrap_or_default();
    is_link.then_some(Link { id: field("id=")?, gateway, address })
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
