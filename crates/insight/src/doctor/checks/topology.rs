//! Whether the nodes are there, and agree on who serves what.

use std::collections::BTreeMap;

use crate::doctor::slot_plan::ranges;
use crate::doctor::{Facts, NodeFacts};
use crate::live::ClusterNode;
use crate::text::{plural, shell_word};
use crate::{Check, Finding, Severity};
use cotenant_tenancy::slots::SLOTS;

pub fn all(facts: &Facts) -> impl Iterator<Item = Finding> {
    let whole =
        [sentinel_quorum(facts), unassigned_slots(facts), open_slots(facts), ghost_nodes(facts)];
    let unreachable =
        facts.unreachable.iter().map(|(address, cause)| unreachable(facts, address, cause));
    whole.into_iter().flatten().chain(unreachable).chain(failed_owners(facts))
}

/// Such as `0-99, 200`.
pub fn slot_list(slots: &[u16]) -> String {
    const MOST: usize = 8;
    let ranges = ranges(slots);
    let shown = ranges.iter().take(MOST).map(|range| match range.clone().into_inner() {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    });
    shown.chain((ranges.len() > MOST).then(|| "…".into())).collect::<Vec<_>>().join(", ")
}

fn unreachable(facts: &Facts, address: &str, cause: &str) -> Finding {
    let is_primary = facts.deployment.shards.iter().any(|shard| shard.primary == address);
    let summary =
        format!("A {} could not be examined", if is_primary { "primary" } else { "replica" });
    Finding::new(Check::Unreachable, Severity::severe_if(is_primary), summary)
        .because(cause)
        .fix("Start it if it is down. If it is up, run the doctor from where this address can be reached.")
        .on(address)
}

fn sentinel_quorum(facts: &Facts) -> Option<Finding> {
    let watch = facts.deployment.watch.as_ref()?;
    let (quorum, known) = (watch.primary.count("quorum")? as usize, watch.sentinels.len());
    let up: Vec<&str> = watch
        .sentinels
        .iter()
        .filter(|(_, is_up)| *is_up)
        .map(|(address, _)| &address[..])
        .collect();
    let majority = known / 2 + 1;
    let on_each = |words: String| {
        up.iter()
            .map(|address| format!("{} {words}", facts.target.cli(Some(address))))
            .collect::<Vec<_>>()
    };
    let name = shell_word(watch.primary.text("name"));
    let set_quorum = on_each(format!("SENTINEL SET {name} quorum {majority}"));
    let can_fail_over = up.len() >= quorum.max(majority);
    let (fix, commands) = if up.len() < known {
        (
            "Start those that are down. If they are gone for good, run these 30 seconds apart:",
            on_each(format!("SENTINEL RESET {name}")),
        )
    } else if known < 3 {
        ("Run three Sentinels, on separate machines, with a quorum of 2.", Vec::new())
    } else if quorum >= known || quorum == 1 {
        ("Make the quorum a majority.", set_quorum)
    } else {
        return None;
    };
    let summary = match can_fail_over {
        false => "The Sentinels cannot fail over",
        true if quorum == 1 && known >= 3 && up.len() == known => {
            "One Sentinel with a bad link can start a failover"
        }
        true => "The Sentinels have too few to spare",
    };
    let finding = Finding::new(Check::SentinelQuorum, Severity::severe_if(!can_fail_over), summary)
        .because(format!("{} of {known} are up; a failover needs the quorum of {quorum} and a majority of {majority}", up.len()));
    Some(finding.fix(fix).run_all(commands))
}

fn own_line(node: &NodeFacts) -> Option<&ClusterNode> {
    node.cluster.iter().find(|line| line.has_flag("myself"))
}

fn unassigned_slots(facts: &Facts) -> Option<Finding> {
    let through = facts.nodes.iter().find(|node| own_line(node).is_some())?;
    let mut is_claimed = vec![false; SLOTS];
    // Others go on listing a slot that its owner has dropped, so each node speaks for itself.
    for listed in &facts.deployment.cluster {
        let line = facts.node(&listed.address).and_then(own_line).unwrap_or(listed);
        line.each_slot().for_each(|slot| is_claimed[usize::from(slot)] = true);
    }
    let slots: Vec<u16> =
        (0..SLOTS as u16).filter(|&slot| !is_claimed[usize::from(slot)]).collect();
    (!slots.is_empty()).then(|| {
        Finding::new(
            Check::UncoveredSlots,
            Severity::Severe,
            format!("No node serves {}", plural(slots.len() as u64, "slot")),
        )
        .because(format!("unassigned: {}", slot_list(&slots)))
        .fix("Assign each to the node that has its keys, or to any if none has.")
        .run(format!("yes yes | {}", facts.cluster_command("fix", through)))
    })
}

fn failed_owners(facts: &Facts) -> impl Iterator<Item = Finding> {
    let cluster = &facts.deployment.cluster;
    cluster.iter().filter(|line| line.is_down() && !line.slots.is_empty()).map(|failed| {
        let slots: Vec<u16> = failed.each_slot().collect();
        let mut replicas = cluster.iter().filter(|line| line.primary_id.as_ref() == Some(&failed.id));
        let replica = replicas.find_map(|line| facts.node(&line.address));
        let summary = format!("{} belong to a primary that has failed", plural(slots.len() as u64, "slot"));
        let fix = match replica {
            Some(_) => "Start it again, or promote its replica, which loses the writes that it had not received:",
            None => "It has no replica to take over. Start it again, with its nodes.conf and its data.",
        };
        Finding::new(Check::UncoveredSlots, Severity::Severe, summary)
            .because(format!("slots {}", slot_list(&slots)))
            .fix(fix)
            .run_all(replica.map(|replica| replica.command("CLUSTER FAILOVER FORCE")))
            .on(&failed.address)
    })
}

fn open_slots(facts: &Facts) -> Option<Finding> {
    let open = facts
        .nodes
        .iter()
        .filter_map(|node| Some((node, &own_line(node)?.open_slots)))
        .filter(|(_, open)| !open.is_empty());
    let evidence = open.clone().flat_map(|(node, slots)| {
        slots.iter().take(5).map(|slot| {
            let verb = if slot.contains("->-") { "migrating" } else { "importing" };
            format!("{} is {verb} slot {}", node.address, slot.split('-').next().unwrap_or(slot))
        })
    });
    let command = facts.cluster_command("fix", open.clone().next()?.0);
    let finding = Finding::new(Check::OpenSlots, Severity::Warning, "A slot move is unfinished")
        .because_all(evidence)
        .fix("Commands on several keys of such a slot can fail. Unless a resharding is running now, finish it:");
    Some(finding.run(command))
}

fn ghost_nodes(facts: &Facts) -> Option<Finding> {
    let (mut ghosts, mut commands) = (BTreeMap::new(), Vec::new());
    for node in &facts.nodes {
        // A handshake that gets no answer ends by itself.
        for ghost in node
            .cluster
            .iter()
            .filter(|line| line.is_down() && !line.has_flag("handshake") && line.slots.is_empty())
        {
            ghosts.insert(
                &ghost.id,
                format!("{} at {} ({})", ghost.id, ghost.address, ghost.flags.join(",")),
            );
            commands.push(node.command(&format!("CLUSTER FORGET {}", shell_word(&ghost.id))));
        }
    }
    (!ghosts.is_empty()).then(|| {
        let summary = format!(
            "The cluster still lists {} without slots",
            plural(ghosts.len() as u64, "dead node")
        );
        Finding::new(Check::GhostNodes, Severity::Warning, summary)
            .because_all(ghosts.into_values())
            .fix("If they are not coming back, have every node forget them, within one minute:")
            .run_all(commands)
    })
}
