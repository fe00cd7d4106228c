//! The server's own databases.
//!
//! A link selects its database before it carries any request, and a transaction that selects
//! another ends by selecting that one again. Were a SELECT pipelined among requests, and refused as
//! it is while a script is busy, those after it would run in the wrong database.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;

use cotenant_resp::{Commands, Encode, Frames, Request};

use crate::backend::{Failure, LinkId, call, call_node};
use crate::client::ClientId;
use crate::request::{Answer, Stop, encoded, single};
use crate::tenant::{LocalTenant, Tenant};
use crate::worker::Worker;
use crate::worker::task::with;

fn select_command(database: u8) -> Commands {
    Commands::one(&["SELECT", &database.to_string()])
}

impl Tenant {
    /// The server's database that holds this one of the tenant's.
    #[inline]
    pub fn server_database(&self, database: u8) -> u8 {
        if self.namespace.is_bare() { database } else { 0 }
    }
}

impl Worker {
    pub fn select(&mut self, id: ClientId, request: Request) -> Result<Answer, Stop> {
        let scope = self.scope(id)?;
        let database = scope.database_number(request.arg(1))?;
        let (client, wanted) = (&mut self.clients[id], scope.tenant.server_database(database));
        let Some(own) = client.own_link.filter(|own| self.links[*own].database != wanted) else {
            client.session.database = database;
            return Answer::ok();
        };
        // The link follows its client, so that its watch and its tracking carry on.
        Answer::later(async move {
            // If the link has failed, the client has none now.
            if let Ok(reply) = call(own, select_command(wanted)).await {
                single(&reply)?;
            }
            with(move |worker| {
                worker.links.get_mut(own).into_iter().for_each(|link| link.database = wanted);
                worker.clients[id].session.database = database;
            })
            .await;
            encoded(Encode::ok)
        })
    }
}

/// For a server that withholds CONFIG, on a link that carries no requests yet. `None` if the link
/// may have been left in another database than 0.
pub async fn count_databases(link: LinkId) -> Result<Option<u16>, Failure> {
    let mut count = 1;
    for step in (0..8).rev().map(|bit| 1 << bit) {
        if call(link, select_command((count + step - 1) as u8)).await? == b"+OK\r\n" {
            count += step;
        }
    }
    Ok((count == 1 || call(link, select_command(0)).await? == b"+OK\r\n").then_some(count))
}

/// The lines of INFO's keyspace section, summed over the pool's primaries.
pub async fn keyspace_section(tenant: &Rc<LocalTenant>) -> Result<String, Stop> {
    let asked = tenant.clone();
    let mut sections = Vec::new();
    for node in with(move |worker| worker.nodes_of(&asked)).await {
        let reply = call_node(node, Commands::one(&["INFO", "keyspace"])).await?;
        single(&reply)?;
        sections.extend(Frames::new(&reply).filter_map(|section| section.text().map(String::from)));
    }
    Ok(sum_keyspaces(&sections))
}

fn sum_keyspaces(sections: &[String]) -> String {
    let mut databases = BTreeMap::<u32, Vec<(&str, u128)>>::new();
    let lines = sections.iter().flat_map(|section| section.lines());
    for (number, fields) in lines.filter_map(|line| line.strip_prefix("db")?.split_once(':')) {
        let (totals, mut expires) = (databases.entry(number.parse().unwrap_or(0)).or_default(), 0);
        for (name, value) in fields.split(',').filter_map(|field| field.split_once('=')) {
            let value = value.parse().unwrap_or(0);
            expires = if name == "expires" { value } else { expires };
            let value = if name == "avg_ttl" { value * expires } else { value };
            match totals.iter_mut().find(|(known, _)| *known == name) {
                Some((_, total)) => *total += value,
                None => totals.push((name, value)),
            }
        }
    }
    databases.into_iter().fold(String::new(), |mut text, (number, totals)| {
        let expires = totals.iter().find(|(name, _)| *name == "expires").map_or(1, |(_, n)| *n);
        let fields = totals.iter().map(|&(name, total)| {
            format!("{name}={}", if name == "avg_ttl" { total / expires.max(1) } else { total })
        });
        let _ = writeln!(text, "db{number}:{}", fields.collect::<Vec<_>>().join(","));
        text
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_average_time_to_live_is_weighted_by_each_shard_s_expiring_keys() {
        let sections = [
            "# Keyspace\r\ndb0:keys=5,expires=1,avg_ttl=100,subexpiry=1\r\n".into(),
            "# Keyspace\r\ndb0:keys=4,expires=3,avg_ttl=500,subexpiry=0\r\n".into(),
        ];
        assert_eq!(
            super::sum_keyspaces(&sections),
            "db0:keys=9,expires=4,avg_ttl=400,subexpiry=1\n"
        );
    }
}
