use cotenant_insight::Check::*;
use cotenant_insight::Severity::*;
use cotenant_insight::doctor::NodeFacts;

use crate::clinic::{repeat, start};

#[test]
fn fragmentation_goes_with_active_defragmentation() {
    let (server, mut patient) = start(&["--active-defrag-cycle-min", "20"]);
    patient.options.walk = None;
    repeat(&server, 120_000, |i| format!("SETRANGE k{i} 1000 x"));
    repeat(&server, 120_000, |i| format!("{} k{i}", if i % 4 == 0 { "TYPE" } else { "DEL" }));
    let defrag = patient.shows(ActiveDefrag, Notice, "partly used pages");
    let finding = patient.shows(Fragmentation, Warning, "resident");
    assert!(finding.commands.ends_with(&defrag.commands));
    patient.apply(&finding);
    patient.is_rid_of(ActiveDefrag);
    patient.is_rid_of(Fragmentation);
}

#[test]
fn memory_that_is_not_resident_is_swap_unless_the_kernel_denies_it() {
    let (server, patient) = start(&[]);
    repeat(&server, 500, |i| format!("SETRANGE log:{} {} x", i / 2, 520_000 + i % 2 * 20_000));
    patient.shows(Swap, Notice, "none is in swap");
    assert_eq!(patient.supposing(Swap, |node| node.host = None).unwrap().severity, Warning);
    repeat(&server, 250, |i| format!("DEL log:{i}"));
    patient.is_rid_of(Swap);
    let swapped = |bytes| {
        patient.supposing(Swap, |node| node.host.as_mut().unwrap().swapped_bytes = Some(bytes))
    };
    assert_eq!((swapped(1 << 30).unwrap().severity, swapped(0)), (Severe, None));
}

#[test]
fn a_slow_fork_huge_pages_and_a_full_disk_are_found_in_the_facts() {
    let (_server, patient) = start(&["--disable-thp", "no", "--save", "3600 1"]);
    type Edit = fn(&mut NodeFacts, bool);
    let cases: [(_, _, Edit); 3] = [
        (ForkTime, Severe, |node, is_ill| {
            node.info
                .0
                .insert("latest_fork_usec".into(), if is_ill { "1500000" } else { "40000" }.into());
        }),
        (HugePages, Warning, |node, is_ill| node.host.as_mut().unwrap().huge_pages_always = is_ill),
        (Disk, Severe, |node, is_ill| {
            let free = node.host.as_mut().unwrap().free_disk_bytes.as_mut().unwrap();
            *free = if is_ill { 1000 } else { 1 << 30 };
        }),
    ];
    for (check, severity, edit) in cases {
        assert_eq!(patient.supposing(check, |node| edit(node, true)).unwrap().severity, severity);
        assert_eq!(patient.supposing(check, |node| edit(node, false)), None);
    }
}

#[test]
fn more_threads_than_cores_go_with_a_restart() {
    let with_two_cores = |threads| {
        let (_server, patient) = start(&["--io-threads", threads]);
        patient.supposing(Cores, |node| *node.host.as_mut().unwrap().cores.as_mut().unwrap() = 2)
    };
    assert!(with_two_cores("4").unwrap().fix.contains("Set io-threads to 1"));
    assert_eq!(with_two_cores("1"), None);
}
