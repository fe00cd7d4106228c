//! Who can reach a server, and what they can do there.

use std::collections::BTreeSet;

use cotenant_snapshot::{Family, ServerVersion};

use super::{Case, NodeCheck};
use crate::doctor::NodeFacts;
use crate::doctor::acl::{self, User};
use crate::text::{plural, shell_word};
use crate::{Check, Finding, Severity};

pub const CHECKS: &[NodeCheck] =
    &[open_bind, no_password, dangerous_commands, lua_flaws, leaky_acl];

fn set_user(node: &NodeFacts, user: &User, rules: &str) -> String {
    node.command(&format!("ACL SETUSER {} {rules}", shell_word(&user.name)))
}

/// Rules that take `commands` away. Before 7.0, a subcommand goes only with its whole command.
fn denials(node: &NodeFacts, commands: &[&str]) -> String {
    let has_subcommands = node.info.server().is_some_and(|server| server.is_from(7, 0));
    let names =
        commands.iter().map(|name| if has_subcommands { name } else { acl::container(name) });
    let rules: BTreeSet<String> = names.map(|name| shell_word(&format!("-{name}"))).collect();
    Vec::from_iter(rules).join(" ")
}

fn open_bind(Case { node, .. }: Case) -> Option<Finding> {
    let binds = node.binds()?;
    let is_open = binds.iter().any(|bind| matches!(*bind, "*" | "0.0.0.0" | "::" | "::*"));
    // Which addresses the clients use cannot be told from here, and a guess would lock them out.
    let narrow = node.command("CONFIG SET bind \"127.0.0.1 ${PRIVATE_ADDRESSES:?}\"");
    is_open.then(|| {
        let severity = Severity::warning_if(node.is_networked() && node.has_open_default_user());
        Finding::new(Check::OpenBind, severity, "The server listens on every interface")
            .because(format!(
                "bind is {}, and protected-mode is {}",
                binds.join(" "),
                node.config.text("protected-mode")
            ))
            .fix(
                "In a container, restrict the published port. Elsewhere, set PRIVATE_ADDRESSES to \
                 the server's addresses that clients and replicas connect to, with spaces between:",
            )
            .run(narrow)
            .run_all(node.rewrite())
    })
}

fn no_password(Case { node, facts, .. }: Case) -> Option<Finding> {
    let default = User { name: "default".into(), ..User::default() };
    let users: Vec<&User> = match &node.acl {
        Some(acl) => acl.open_users().collect(),
        None => facts.target.password.is_none().then_some(&default).into_iter().collect(),
    };
    let names: Vec<&str> = users.iter().map(|user| &user.name[..]).collect();
    let (severity, who) = match node.is_networked() {
        true => (Severity::Severe, "Anyone who can reach the server"),
        false => (Severity::Notice, "Any process on the server's machine"),
    };
    (!users.is_empty()).then(|| {
        Finding::new(Check::NoPassword, severity, format!("{who} can log in without a password"))
            .because(format!("users with no password: {}", names.join(", ")))
            .fix(
                "Give NEW_PASSWORD to the clients, to replicas as masterauth and to Sentinels as \
                 auth-pass. Then set it, and keep it by CONFIG REWRITE or ACL SAVE.",
            )
            .run_all(users.iter().rev().map(|user| set_user(node, user, "\">${NEW_PASSWORD:?}\"")))
    })
}

fn dangerous_commands(Case { node, .. }: Case) -> Option<Finding> {
    let acl = node.acl.as_ref()?;
    let user = acl.users.iter().find(|user| user.name == "default")?;
    let allowed = acl.allowed(user, &acl::DANGEROUS);
    let has_admin = acl.users.iter().any(|other| other.name == "admin");
    let admin = node.command("ACL SETUSER admin on \">${ADMIN_PASSWORD:?}\" '~*' '&*' +@all");
    let mut rules = denials(node, &allowed);
    // A Sentinel's failover runs CONFIG REWRITE in one transaction with the promotion.
    if rules.split(' ').any(|rule| rule == "-config") {
        rules += " '+config|get' '+config|rewrite'";
    }
    (!allowed.is_empty()).then(|| {
        let summary = "The default user can erase, stop or reconfigure the server";
        Finding::new(Check::DangerousCommands, Severity::warning_if(node.is_networked()), summary)
            .because(format!("it may run {}", allowed.join(", ")))
            .fix("Keep these for an administrator's user. Apply the other fixes first, or as that user.")
            .run_all((!has_admin).then_some(admin))
            .run(set_user(node, user, &rules))
            .run_all(node.save_users())
    })
}

/// A flaw through which a script can run code on the server's machine.
struct Flaw {
    name: &'static str,
    /// The first fixed release of each line that got the fix. Later lines never had the flaw.
    redis: &'static [[u16; 3]],
    valkey: &'static [[u16; 3]],
}

const FLAWS: [Flaw; 2] = [
    Flaw {
        name: "CVE-2025-49844",
        redis: &[[6, 2, 20], [7, 2, 11], [7, 4, 6], [8, 0, 4], [8, 2, 2]],
        valkey: &[[7, 2, 11], [8, 0, 6], [8, 1, 4]],
    },
    Flaw {
        name: "CVE-2026-23631",
        redis: &[[6, 2, 22], [7, 2, 14], [7, 4, 9], [8, 2, 6], [8, 4, 3], [8, 6, 3]],
        valkey: &[[7, 2, 13], [8, 0, 8], [8, 1, 7], [9, 0, 4]],
    },
];

impl Flaw {
    /// The nearest release that has the fix, if `server` lacks it.
    fn fixed_in(&self, server: ServerVersion) -> Option<ServerVersion> {
        let fixes = if server.family == Family::Valkey { self.valkey } else { self.redis };
        let number = *fixes.iter().find(|fix| fix[..2] >= server.number[..2])?;
        (server.number < number).then_some(ServerVersion { number, ..server })
    }
}

fn lua_flaws(Case { node, .. }: Case) -> Option<Finding> {
    let server = node.info.server()?;
    let flaws: Vec<_> =
        FLAWS.iter().filter_map(|flaw| Some((flaw.name, flaw.fixed_in(server)?))).collect();
    let upgrade = flaws.iter().map(|(_, fixed)| fixed).max_by_key(|fixed| fixed.number)?;
    let users = node.acl.iter().flat_map(|acl| {
        acl.users.iter().filter(|user| !acl.allowed(user, &acl::SCRIPTING).is_empty())
    });
    let users: Vec<&User> = users.collect();
    let severity =
        Severity::severe_if(node.is_networked() && users.iter().any(|user| !user.has_password));
    (node.acl.is_none() || !users.is_empty()).then(|| {
        Finding::new(
            Check::LuaFlaws,
            severity,
            format!("In {server}, a Lua script can take over the process"),
        )
        .because_all(flaws.iter().map(|(name, fixed)| format!("{name}, fixed in {fixed}")))
        .fix(format!(
            "Upgrade to {upgrade} or later, unless your vendor has patched this build. Until then, \
                 take scripts from the users that do not need them:"
        ))
        .run_all(users.iter().map(|user| set_user(node, user, "-@scripting")))
        .run_all(node.save_users())
    })
}

fn leaky_acl(Case { node, .. }: Case) -> Option<Finding> {
    let acl = node.acl.as_ref()?;
    let (mut evidence, mut commands) = (Vec::new(), Vec::new());
    for user in acl.users.iter().filter(|user| user.is_confined()) {
        let mut leaks = acl.allowed(user, &acl::LEAKY);
        let mut rules = vec![denials(node, &leaks)];
        if user.has_all_channels
            && !acl.allowed(user, &["subscribe", "psubscribe", "publish"]).is_empty()
        {
            leaks.push("pub/sub on every channel");
            rules.push("resetchannels".into());
            rules
                .extend(user.key_patterns.iter().map(|pattern| shell_word(&format!("&{pattern}"))));
        }
        if !leaks.is_empty() {
            // A selector's own rules cannot be edited.
            rules.extend((user.rule_sets.len() > 1).then(|| "clearselectors".into()));
            evidence.push(format!(
                "{} is confined to {}, but may use {}",
                user.name,
                user.key_patterns.join(" "),
                leaks.join(", ")
            ));
            commands.push(set_user(node, user, rules.join(" ").trim()));
        }
    }
    (!evidence.is_empty()).then(|| {
        let summary = format!("{} can see or change what belongs to others", plural(evidence.len() as u64, "confined user"));
        Finding::new(Check::LeakyAcl, Severity::Warning, summary)
            .because_all(evidence)
            .fix("Key patterns do not limit these commands. Each line confines one user, and keeps its password and keys:")
            .run_all(commands)
            .run_all(node.save_users())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flaw_is_judged_by_the_release_line() {
        let fixed_in = |version| {
            FLAWS[0]
                .fixed_in(ServerVersion::parse(Family::Redis, version).unwrap())
                .map(|fixed| fixed.number)
        };
        assert_eq!(fixed_in("6.2.19"), Some([6, 2, 20]));
        assert_eq!(fixed_in("7.0.15"), Some([7, 2, 11]));
        assert_eq!(["6.2.20", "7.4.7", "8.4.0"].map(fixed_in), [None; 3]);
    }
}
