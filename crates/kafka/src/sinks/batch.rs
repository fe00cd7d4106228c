//! Single-tenant batches, each as one record of a shared topic.

use parking_lot::Mutex;

use super::{by_key, large_batches};
use crate::client::NewTopic;
use crate::engine::{Closing, Policy};
use crate::names::{check_topic_name, collision_key};
use crate::record::{Content, Envelope, Header, Records, now_ms};
use crate::{Delivery, Error, Failure, Output, Pace, Reader, Result, Sink, Tenants};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Each batch goes to the partition that has had the least.
    #[default]
    Spread,
    /// A key's records always go to the same partition, in order.
    Key,
}

/// Its setting for a tenant is whether the tenant is paused.
pub struct Batcher {
    to: NewTopic,
    create: bool,
    closing: Closing,
    order: Order,
    balance: Mutex<Balance>,
}

impl Batcher {
    /// With `create`, the topic is created if it is missing.
    pub fn new(to: NewTopic, create: bool, closing: Closing, order: Order) -> Self {
        Self { to, create, closing, order, balance: Mutex::default() }
    }

    fn envelopes(&self, records: &Records) -> Vec<Records> {
        let (mut lengths, mut rest) =
            (self.closing.cut(records).into_iter(), records.iter().peekable());
        let next = || {
            rest.peek()?;
            Some(rest.by_ref().take(lengths.next().unwrap_or(usize::MAX)).collect())
        };
        std::iter::from_fn(next).collect()
    }
}

/// Batches, records and bytes, any of which may be what a consumer's time goes by.
type Load = [f64; 3];
/// Small batches even out the records first, and the number of batches as far as they can.
const IMPORTANCE: Load = [0.1, 1.0, 1.0];

#[derive(Default)]
struct Balance(Vec<Load>);

impl Balance {
    /// Charges `load` to the partition where it adds least to the spread of all three measures.
    fn place(&mut self, load: Load, partitions: i32) -> i32 {
        if self.0.len() != partitions as usize {
            self.0 = vec![Load::default(); partitions as usize];
        }
        let weights = [0, 1, 2].map(|measure| {
            let total = load[measure] + self.0.iter().map(|had| had[measure]).sum::<f64>();
            IMPORTANCE[measure] * load[measure] / (total * total)
        });
        let cost =
            |had: &Load| had.iter().zip(weights).map(|(had, weight)| had * weight).sum::<f64>();
        let least = self.0.iter_mut().zip(0..).min_by(|(a, _), (b, _)| cost(a).total_cmp(&cost(b)));
        let (had, partition) = least.expect("a topic has a partition");
        had.iter_mut().zip(load).for_each(|(had, more)| *had += more);
        partition
    }
}

impl Sink for Batcher {
    type Settings = bool;
    const PACE: Pace = Pace::Briefly;

    fn check(&self, reader: &Reader, _: &Tenants<bool>) -> Result<()> {
        let to = &self.to.name;
        check_topic_name(to)?;
        if reader.own_topics().any(|own| collision_key(own) == collision_key(to)) {
            return Err(Error::Settings(format!(
                "{to} cannot be the destination: it has another job"
            )));
        }
        if self.closing.records == 0 || !(1..=reader.buffer_bytes / 4).contains(&self.closing.bytes)
        {
            return Err(Error::Settings(
                "a batch holds at least one record, and at most a quarter of the buffer".into(),
            ));
        }
        Ok(())
    }

    fn policy(&self, paused: &bool) -> Policy {
        let policy = large_batches(*paused);
        Policy {
            closing: Some(self.closing),
            max_bytes: policy.max_bytes.max(self.closing.bytes * 2),
            ..policy
        }
    }

    async fn deliver(&self, delivery: Delivery<'_, bool>) -> Result<(), Failure> {
        let (tenant, cluster) = (delivery.tenant, &delivery.output.cluster);
        let partitions = match cluster.partition_count(&self.to.name).await {
            Err(error) if error.is_missing_topic() && self.create => {
                let replication =
                    Box::pin(delivery.output.replication(self.to.replication)).await?;
                Box::pin(cluster.ensure_topic(&NewTopic { replication, ..self.to.clone() })).await?
            }
            count => count?,
        };
        let placed: Vec<(i32, Records)> = match self.order {
            Order::Spread => {
                let mut balance = self.balance.lock();
                let load = |records: &Records| [1.0, records.len() as f64, records.size() as f64];
                let envelopes = self.envelopes(delivery.records).into_iter();
                envelopes
                    .map(|records| (balance.place(load(&records), partitions), records))
                    .collect()
            }
            Order::Key => by_key(delivery.records, partitions)
                .into_iter()
                .flat_map(|(partition, all)| {
                    self.envelopes(&all).into_iter().map(move |r| (partition, r))
                })
                .collect(),
        };
        // One list for each partition: after a failure in a list, none of the rest is written.
        let mut lists = std::collections::BTreeMap::<i32, Records>::new();
        let headers = &[Header::new(Output::TENANT_HEADER, tenant.as_str())];
        for (partition, records) in placed {
            let value = Envelope { tenant: Some(tenant.clone()), records }.encode();
            let content = Content { key: None, value: Some(&value), headers };
            lists.entry(partition).or_default().push_new(now_ms(), content);
        }
        Ok(delivery.output.write(&self.to.name, lists).await?)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn every_measure_stays_even_whatever_the_mix_of_batches() {
        for seed in 0..20 {
            let mut random = rand::rngs::StdRng::seed_from_u64(seed);
            let mut balance = Balance::default();
            for _ in 0..2000 {
                let records =
                    if random.random_bool(0.3) { 500.0 } else { random.random_range(1.0..30.0) };
                balance.place([1.0, records, records * random.random_range(50.0..2000.0)], 12);
            }
            for measure in 0..3 {
                let loads = balance.0.iter().map(|load| load[measure]);
                let (least, most) =
                    (loads.clone().fold(f64::MAX, f64::min), loads.fold(0.0, f64::max));
                assert!(most < least * 1.1, "seed {seed}, measure {measure}: {least} to {most}");
            }
        }
    }
}
