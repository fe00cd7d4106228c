//! The timeout of a block that starts again, after a move or a redirect.

use std::time::Duration;

use cotenant_resp::{Request, RequestBuf};

/// The request with what is left of its timeout. `None` if it has none.
pub(super) fn with_time_left(name: &str, request: Request, waited: Duration) -> Option<RequestBuf> {
    let (at, is_in_seconds) = match name {
        "blmpop" | "bzmpop" => (1, true),
        "wait" | "waitaof" => (request.len() - 1, false),
        "xread" | "xreadgroup" => (block_option(request)? + 1, false),
        _ => (request.len() - 1, true),
    };
    let given: f64 = str::from_utf8(request.get(at)?).ok()?.parse().ok()?;
    let given_ms =
        Some(if is_in_seconds { given * 1000.0 } else { given }).filter(|it| *it > 0.0)?;
    // Zero is for ever, and Redis 6.2 rounds 0.001 seconds down to that.
    let left_ms = (given_ms as u64).saturating_sub(waited.as_millis() as u64).max(2);
    let left = match is_in_seconds {
        true => format!("{}.{:03}", left_ms / 1000, left_ms % 1000),
        false => left_ms.to_string(),
    };
    let mut words = Vec::from_iter(request.args_from(0));
    words[at] = left.as_bytes();
    Some(RequestBuf::new(&words))
}

/// The last one counts, and a group, a consumer or a stream may be called `block` too.
fn block_option(request: Request) -> Option<usize> {
    let (mut at, mut found) = (1, None);
    while at < request.len() && !request.is(at, "streams") {
        found = Some(at).filter(|at| request.is(*at, "block")).or(found);
        at += if request.is(at, "group") { 3 } else { 1 };
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_gets_what_is_left_and_never_for_ever() {
        for (line, expected) in [
            ("blpop a b 5", Some("blpop a b 3.500")),
            ("blmove a b left left 1.5", Some("blmove a b left left 0.002")),
            ("bzmpop 2.25 1 z min count 9", Some("bzmpop 0.750 1 z min count 9")),
            ("wait 1 2000", Some("wait 1 500")),
            ("xread block 1 streams block 0", Some("xread block 2 streams block 0")),
            (
                "xreadgroup block 9000 group block streams streams s >",
                Some("xreadgroup block 7500 group block streams streams s >"),
            ),
            ("blpop a 0", None),
            ("xread block 0 streams s $", None),
            ("blpop a soon", None),
        ] {
            let words = Vec::from_iter(line.split(' '));
            let request = RequestBuf::new(&words);
            let left = with_time_left(words[0], request.request(), Duration::from_millis(1500));
            let left = left.map(|it| Vec::from_iter(it.request().args_from(0)).join(&b' '));
            assert_eq!(left.as_deref(), expected.map(str::as_bytes), "{line}");
        }
    }
}
