//! A cluster node with far more memory or load than the rest: why, and which slots to move.

use super::Case;
use super::hot_keys::{self, Hot};
use super::topology::slot_list;
use crate::doctor::slot_plan::{self, BYTES, Candidate, LOAD, Move, Weight};
use crate::doctor::{Facts, NodeFacts, Options};
use crate::finding::Imbalance;
use crate::live::ClusterNode;
use crate::report::{BigKey, Report};
use crate::text::{count, human_bytes, percent, plural, share, shell_word, size};
use crate::{Check, Finding};

/// MIGRATE stops both nodes for the whole of a key: tens of milliseconds from these sizes on.
const MOVABLE_BYTES: u64 = 16 << 20;
const MOVABLE_ELEMENTS: u64 = 100_000;

struct Skew<'a> {
    facts: &'a Facts,
    primaries: Vec<(&'a NodeFacts, &'a ClusterNode)>,
    weights: Vec<Weight>,
    source: usize,
    measure: usize,
    hot: Vec<Hot>,
}

pub fn all(facts: &Facts, options: &Options) -> Vec<Finding> {
    let line = |node: &NodeFacts| {
        facts.deployment.cluster.iter().find(|line| line.address == node.address)
    };
    let primaries: Vec<_> =
        facts.primaries().filter_map(|node| Some((node, line(node)?))).collect();
    let scanned =
        facts.report.iter().filter(|_| facts.is_report_whole).flat_map(|report| &report.nodes);
    let weight = |node: &NodeFacts| {
        let bytes = scanned.clone().find(|own| own.name == node.address).map(|own| own.bytes);
        [
            bytes.or(node.info.count("used_memory_dataset")).unwrap_or(0) as f64,
            node.ops_per_second(),
        ]
    };
    let weights: Vec<Weight> = primaries.iter().map(|(node, _)| weight(node)).collect();
    let amounts = |measure: usize| weights.iter().map(|weight| weight[measure]).collect::<Vec<_>>();
    let found = [
        (BYTES, Imbalance::of_memory(&amounts(BYTES))),
        (LOAD, Imbalance::of_load(&amounts(LOAD))),
    ];
    let finding = |(measure, imbalance): (usize, Option<Imbalance>)| {
        let (imbalance, source) = (imbalance?, imbalance?.node);
        let hot = hot_keys::most_used(Case { node: primaries[source].0, facts, options });
        let skew = Skew {
            facts,
            primaries: primaries.clone(),
            weights: weights.clone(),
            source,
            measure,
            hot,
        };
        Some(skew.finding(imbalance))
    };
    found.into_iter().filter_map(finding).collect()
}

impl Skew<'_> {
    fn node(&self) -> &NodeFacts {
        self.primaries[self.source].0
    }

    fn amount(&self, weight: Weight) -> String {
        match self.measure {
            BYTES => human_bytes(weight[BYTES]),
            _ => format!("{} commands a second", count(weight[LOAD] as u64)),
        }
    }

    fn mean(&self, measure: usize) -> f64 {
        self.weights.iter().map(|weight| weight[measure]).sum::<f64>() / self.weights.len() as f64
    }

    fn finding(&self, imbalance: Imbalance) -> Finding {
        let (check, what) = if self.measure == BYTES {
            (Check::MemorySkew, "memory")
        } else {
            (Check::LoadSkew, "load")
        };
        let (cause, remedy) =
            self.cause().unwrap_or(("no single key, tag or count of slots".into(), String::new()));
        let mean = [self.mean(BYTES), self.mean(LOAD)];
        let finding =
            Finding::new(check, imbalance.severity, format!("One node has {what} of {imbalance}"))
                .on(&self.node().address)
                .because(format!(
                    "{}, against a mean of {}",
                    self.amount(self.weights[self.source]),
                    self.amount(mean)
                ))
                .because(format!("cause: {cause}"));
        // A key that the scan did not reach may be too big to move.
        let Some(report) = self.facts.report.as_ref().filter(|_| self.facts.is_report_whole) else {
            let advice = "A plan of slot moves needs a scan of all the keys: raise --scan-for.";
            return finding.fix(format!("{remedy} {advice}").trim());
        };
        let mut after = self.weights.clone();
        let mut moves =
            slot_plan::plan(&mut after, self.source, &self.candidates(report), self.measure);
        let worst = after.iter().map(|weight| weight[self.measure]).fold(0.0, f64::max);
        let outcome = if worst > 0.9 * self.weights[self.source][self.measure] {
            moves.clear();
            "Moving slots would not help.".into()
        } else {
            format!(
                "These moves leave the heaviest node at {:.1} times the mean. Start each when `redis-cli --cluster check` passes:",
                worst / mean[self.measure]
            )
        };
        let stuck = self.big_keys(report).filter(|key| {
            !is_movable(key.bytes, if key.kind == "string" { 0 } else { key.elements })
        });
        let stuck = stuck.take(5).map(|key| {
            format!(
                "slot {} stays: {} ({}) is too big to move safely",
                key.slot,
                key.key,
                size(key.bytes)
            )
        });
        finding
            .because_all(stuck)
            .because_all(moves.iter().map(|step| self.describe(step)))
            .fix(format!("{remedy} {outcome}").trim())
            .run_all(moves.iter().map(|step| self.command(step)))
    }

    fn big_keys<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = &'a BigKey> {
        report.biggest_keys.iter().filter(|key| key.node == self.node().address)
    }

    /// What explains it, and what to do about that besides moving slots.
    fn cause(&self) -> Option<(String, String)> {
        let in_data = self
            .facts
            .report
            .as_ref()
            .and_then(|report| self.big_key(report).or_else(|| self.hash_tag(report)));
        self.hot_key().or(in_data).or_else(|| self.slot_count())
    }

    fn hot_key(&self) -> Option<(String, String)> {
        let key = self.hot.first().filter(|key| self.measure == LOAD && key.is_hot())?;
        Some((format!("the hot key {}, {}", key.key, key.evidence), hot_keys::FIX.into()))
    }

    fn excess_bytes(&self) -> f64 {
        self.weights[self.source][BYTES] - self.mean(BYTES)
    }

    fn big_key(&self, report: &Report) -> Option<(String, String)> {
        let largest = self.big_keys(report).next().filter(|_| self.measure == BYTES)?;
        let bytes: u64 = self.big_keys(report).take(5).map(|key| key.bytes).sum();
        (bytes as f64 >= self.excess_bytes() / 2.0).then(|| {
            (
                format!("the big key {}, {}", largest.key, size(largest.bytes)),
                largest.remedy.clone(),
            )
        })
    }

    fn hash_tag(&self, report: &Report) -> Option<(String, String)> {
        let slots = &self.primaries[self.source].1.slots;
        let tag = report
            .hash_tags
            .iter()
            .find(|tag| slots.iter().any(|range| range.contains(&tag.slot)))?;
        let node_keys = report.nodes.iter().find(|node| node.name == self.node().address)?.keys;
        let explains = match self.measure {
            BYTES => tag.bytes as f64 >= self.excess_bytes() / 2.0,
            _ => {
                share(tag.keys, node_keys) >= 0.5
                    || self.hot.len() > 1 && self.hot.iter().all(|key| key.slot == tag.slot)
            }
        };
        let cause = format!(
            "the hash tag {{{}}}, with {} and {} in slot {}",
            tag.tag,
            plural(tag.keys, "key"),
            size(tag.bytes),
            tag.slot
        );
        explains.then(|| (cause, "Use a narrower tag, such as one for each user or order.".into()))
    }

    fn slot_count(&self) -> Option<(String, String)> {
        let own = self.primaries[self.source].1.each_slot().count() as u64;
        let part = share(own, cotenant_tenancy::slots::SLOTS as u64);
        (part * self.primaries.len() as f64 >= 1.4).then(|| {
            (format!("its slot count, {} or {} of all", count(own), percent(part)), String::new())
        })
    }

    /// Load that no known key accounts for is taken to follow the number of keys.
    fn candidates(&self, report: &Report) -> Vec<Candidate> {
        let slots = self.primaries[self.source]
            .1
            .each_slot()
            .filter_map(|slot| report.slots.get(usize::from(slot)));
        let (keys, bytes) =
            slots.clone().fold((0, 0), |sums, slot| (sums.0 + slot.keys, sums.1 + slot.bytes));
        let known: f64 = self.hot.iter().map(|key| key.share).sum();
        // The stray commands of an idle cluster must not steer a plan for its memory.
        let is_busy = self.measure == LOAD || self.mean(LOAD) >= 100.0;
        let [node_bytes, node_load] = self.weights[self.source];
        let candidate = |slot: &crate::report::Slot| {
            let hot: f64 =
                self.hot.iter().filter(|key| key.slot == slot.slot).map(|key| key.share).sum();
            let load = hot / known.max(1.0) + (1.0 - known).max(0.0) * share(slot.keys, keys);
            Candidate {
                slot: slot.slot,
                weight: [
                    node_bytes * share(slot.bytes, bytes),
                    if is_busy { node_load * load } else { 0.0 },
                ],
                is_movable: is_movable(slot.largest_key_bytes, slot.most_elements),
            }
        };
        slots.map(candidate).collect()
    }

    fn describe(&self, step: &Move) -> String {
        let (slots, to) =
            (plural(step.slots.len() as u64, "slot"), &self.primaries[step.to].0.address);
        let (bytes, load) = (human_bytes(step.weight[BYTES]), count(step.weight[LOAD] as u64));
        format!(
            "plan: {slots} ({}) to {to}, with {bytes} and {load} commands a second",
            slot_list(&step.slots)
        )
    }

    /// `reshard` can only take a node's lowest slots. Others are opened one at a time for `fix`
    /// to finish, so that no key's name passes through the shell.
    fn command(&self, step: &Move) -> String {
        let ((from, from_line), (to, to_line)) =
            (self.primaries[self.source], self.primaries[step.to]);
        let (from_id, to_id) = (shell_word(&from_line.id), shell_word(&to_line.id));
        if step.is_lowest {
            let (reshard, slots) = (self.facts.cluster_command("reshard", from), step.slots.len());
            return format!(
                "{reshard} --cluster-from {from_id} --cluster-to {to_id} --cluster-slots {slots} --cluster-yes"
            );
        }
        let ranges: Vec<String> = step
            .ranges()
            .iter()
            .map(|range| format!("$(seq {} {})", range.start(), range.end()))
            .collect();
        format!(
            "for slot in {}; do {} && {} && {} || break; done",
            ranges.join(" "),
            to.command(&format!("-e CLUSTER SETSLOT $slot IMPORTING {from_id}")),
            from.command(&format!("-e CLUSTER SETSLOT $slot MIGRATING {to_id}")),
            self.facts.cluster_command("fix", from),
        )
    }
}

fn is_movable(bytes: u64, elements: u64) -> bool {
    bytes <= MOVABLE_BYTES && elements <= MOVABLE_ELEMENTS
}
