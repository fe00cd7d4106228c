//! Moves and their old copies. These are of the whole fleet, so every gateway gives the same.

use cotenant_jobs::migration::{Move, Phase, Record};

use super::Metric;
use super::text::{Number, Text};

#[rustfmt::skip]
const OF_RECORD: &[Metric<Record, usize>] = &[
    ("moves_obstructed", "Moves under way that have an obstacle", |r| r.under_way().is_some_and(|it| it.obstacle.is_some()).into()),
    ("old_copies", "Copies that moves have left, and that are yet to be erased", |r| r.old_copies.len()),
    ("old_copies_obstructed", "Those whose purge has failed", |r| r.old_copies.iter().filter(|it| it.obstacle.is_some()).count()),
    ("old_copies_spared", "Copies that will not be erased, since their pool has another use", |r| r.spared.len()),
];

#[rustfmt::skip]
const OF_MOVE: &[Metric<Move, Number>] = &[
    ("tenant_move_keys", "Keys that its move has to copy, as the preflight estimates", |m| m.progress.keys.into()),
    ("tenant_move_copied_keys", "Keys that it has copied", |m| m.progress.copied_keys.into()),
    ("tenant_move_copied_bytes", "Their size", |m| m.progress.copied_bytes.into()),
    ("tenant_move_verified_keys", "Keys that it has verified in its latest pass", |m| m.progress.verified_keys.into()),
    ("tenant_move_repaired_keys", "Keys that differed although no write explains it", |m| m.progress.repaired_keys.into()),
    ("tenant_move_backlog_keys", "Changed keys that wait to be copied again", |m| m.progress.backlog_keys.into()),
    ("tenant_move_cutover_attempts", "Times that it has held the tenant", |m| u64::from(m.progress.cutover_attempts).into()),
    ("tenant_move_pause_seconds", "The longest that requests have waited for it", |m| Number::micros((m.progress.pause_ms * 1000.0) as u64)),
];

/// Only the `most` latest moves get series of their own, those under way first.
pub fn render(records: &[(String, Record)], most: usize, text: &mut Text) {
    let mut moves =
        Vec::from_iter(records.iter().filter_map(|(id, it)| Some((id, it.latest.as_ref()?))));
    text.family("moves", "Tenants by the phase of their latest move");
    for phase in Phase::ALL {
        let count = moves.iter().filter(|(_, it)| it.phase == phase).count() as u64;
        text.sample(&[("phase", &phase.as_str().replace(' ', "_"))], count);
    }
    for (name, help, read) in OF_RECORD {
        let count: usize = records.iter().map(|(_, record)| read(record)).sum();
        text.family(name, help).sample(&[], count as u64);
    }
    moves.sort_by_key(|(_, it)| (it.phase.is_final(), -it.started_at_ms));
    for (name, help, read) in OF_MOVE {
        text.family(name, help);
        moves.iter().take(most).for_each(|(id, it)| text.sample(&[("tenant", id)], read(it)));
    }
}
