//! Inline commands, split with the quoting rules of Redis.

/// The arguments of one line, or `None` if its quotes are unbalanced.
pub fn split(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut args = Vec::new();
    let mut rest = line;
    loop {
        while let [first, tail @ ..] = rest
            && is_space(*first)
        {
            rest = tail;
        }
        if rest.is_empty() {
            return Some(args);
        }
        let bare = rest.iter().position(|byte| b" \t\r\n\"'".contains(byte)).unwrap_or(rest.len());
        let mut arg = rest[..bare].to_vec();
        rest = match &rest[bare..] {
            [quote @ (b'"' | b'\''), inside @ ..] => quoted(*quote, inside, &mut arg)?,
            after => after,
        };
        args.push(arg);
    }
}

/// Appends the text up to the closing quote, and returns what follows it.
fn quoted<'a>(quote: u8, mut rest: &'a [u8], arg: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    loop {
        let (byte, tail) = match (quote, rest) {
            (b'"', [b'\\', b'x', high, low, tail @ ..])
                if let (Some(high), Some(low)) = (hex(high), hex(low)) =>
            {
                ((high * 16 + low) as u8, tail)
            }
            (b'"', [b'\\', escaped, tail @ ..]) => (unescape(*escaped), tail),
            (b'\'', [b'\\', b'\'', tail @ ..]) => (b'\'', tail),
            (_, [byte, tail @ ..]) if *byte == quote => {
                return tail.first().is_none_or(|next| is_space(*next)).then_some(tail);
            }
            (_, [byte, tail @ ..]) => (*byte, tail),
            (_, []) => return None,
        };
        arg.push(byte);
        rest = tail;
    }
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 8,
        b'a' => 7,
        other => other,
    }
}

/// C's `isspace`, which unlike Rust's includes the vertical tab.
fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 11
}
