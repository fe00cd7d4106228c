//! Redis 6.2, which reports neither subcommands nor movable keys, and words its errors differently.

use cotenant_resp::Request;

use crate::{Flags, Reported, Table, known_commands};

impl Table {
    /// What the server leaves out of its description is as in later versions.
    pub fn of_redis_6(reported: &[Reported]) -> Self {
        let completed = known_commands().values().filter_map(|known| {
            let (name, subcommand) = known.name.split_once('|').unwrap_or((&known.name, ""));
            match reported.iter().find(|own| own.name == name) {
                // It has QUIT, but not in its table.
                None => (name == "quit").then(|| known.clone()),
                Some(_) if !subcommand.is_empty() => Some(known.clone()),
                Some(own) => {
                    let blocking = known.flags.has(Flags::BLOCKING).then_some(Flags::BLOCKING);
                    let flags = own.flags | blocking.unwrap_or_default();
                    Some(Reported { arity: own.arity, flags, ..known.clone() })
                }
            }
        });
        let of_modules = reported.iter().filter(|own| own.name.contains('.')).cloned();
        let mut table = Self::new(&completed.chain(of_modules).collect::<Vec<_>>());
        table.is_redis_6 = true;
        table
    }
}

fn clip(text: &[u8], longest: usize) -> &[u8] {
    let text = text.split(|byte| *byte == 0).next().unwrap_or_default();
    &text[..text.len().min(longest)]
}

/// The error for a command that a server does not have.
pub(crate) fn unknown_command(request: Request, is_redis_6: bool) -> Vec<u8> {
    let (quote, gap): (&[u8], &[u8]) = if is_redis_6 { (b"`", b", ") } else { (b"'", b" ") };
    let mut args = Vec::new();
    for arg in request.args_from(1) {
        let Some(room @ 1..) = 128usize.checked_sub(args.len()) else { break };
        args.extend([quote, clip(arg, room), quote, gap].concat());
    }
    let name = clip(request.arg(0), 128);
    [b"ERR unknown command ", quote, name, quote, b", with args beginning with: ", &args].concat()
}

/// Redis 6.2 gives this only when the command runs, and for a wrong number of arguments too.
pub fn unknown_subcommand(request: Request, is_redis_6: bool) -> Vec<u8> {
    let start: &[u8] = match is_redis_6 {
        true => b"ERR Unknown subcommand or wrong number of arguments for '",
        false => b"ERR unknown subcommand '",
    };
    let (name, wrong) = (request.arg(0).to_ascii_uppercase(), clip(request.arg(1), 128));
    [start, wrong, b"'. Try ", &name, b" HELP."].concat()
}
