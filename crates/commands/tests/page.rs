//! The list of commands on the compatibility page.

use std::collections::BTreeMap;

use cotenant_commands::{Action, Keys, Refusal, Table};
use cotenant_testkit::assert_generated;

#[test]
fn the_compatibility_page_lists_every_command() {
    const PAGE: &str = "../../docs/compatibility.md";
    let mut groups: BTreeMap<(u8, &str), Vec<String>> = BTreeMap::new();
    for command in Table::known().commands().iter().filter(|c| !c.name.ends_with("|help")) {
        let group = match command.action {
            Action::Container => continue,
            Action::Refuse(Refusal::Cluster) => {
                (6, "Refused as on a server without cluster support")
            }
            Action::Refuse(_) => (5, "Refused as administration"),
            Action::Script(_) => (3, "Scripts and functions"),
            Action::Block(_) | Action::Wait => (2, "Blocking"),
            _ if command.keys != Keys::None => (0, "On the tenant's keys"),
            Action::Forward(_) => (4, "Answered by the server"),
            _ => (1, "Confined to the tenant by the gateway"),
        };
        groups.entry(group).or_default().push(command.name.replace('|', " ").to_uppercase());
    }
    let page = std::fs::read_to_string(PAGE).unwrap();
    let mut page = format!("{} -->\n", page.split_once(" -->\n").unwrap().0);
    page +=
        "\nEach is there if the pool's server has it. A command that is not listed is refused.\n";
    for ((_, title), names) in groups {
        let lines: Vec<String> =
            names.chunks(8).map(|line| format!("`{}`", line.join("`, `"))).collect();
        page += &format!("\n### {title}\n\n{}\n", lines.join(",\n"));
    }
    assert_generated(PAGE, &page);
}
