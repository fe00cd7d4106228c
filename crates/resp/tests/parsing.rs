//! Seeded properties of both parsers, and a fuzzer that mutates valid input.

use cotenant_resp::{
    Encode, Frame, Frames, ProtocolError, ReplyScanner, RequestLimits, RequestParser,
};
use cotenant_testkit::{Flavor, Server, Value, encode};
use rand::prelude::*;

const LIMITS: RequestLimits = RequestLimits { bytes: 1000, arguments: 20 };

type Outcome = (Vec<Vec<Vec<u8>>>, Option<ProtocolError>);

/// Feeds `input` in pieces whose sizes `piece` chooses.
fn parse_requests(input: &[u8], mut piece: impl FnMut() -> usize) -> Outcome {
    let (mut parser, mut requests) = (RequestParser::default(), Vec::new());
    let (mut start, mut end) = (0, 0);
    loop {
        match parser.parse(&input[start..end], LIMITS) {
            Ok(Some((request, length))) => {
                let args: Vec<Vec<u8>> = request.args_from(0).map(<[u8]>::to_vec).collect();
                assert!(args.is_empty() || request.bytes() == encode(&args), "not canonical");
                requests.push(args);
                start += length;
            }
            Ok(None) if end == input.len() => return (requests, None),
            Ok(None) => end = input.len().min(end.saturating_add(piece())),
            Err(error) => {
                assert_eq!(
                    parser.parse(&input[start..end], LIMITS).err(),
                    Some(error),
                    "parsed again"
                );
                return (requests, Some(error));
            }
        }
    }
}

/// Where each reply ends, and whether the input was malformed.
fn scan_replies(input: &[u8], mut piece: impl FnMut() -> usize) -> (Vec<usize>, bool) {
    let (mut scanner, mut ends) = (ReplyScanner::default(), Vec::new());
    let (mut start, mut end) = (0, 0);
    loop {
        let Ok(scanned) = scanner.scan(&input[start..end], 1) else { return (ends, true) };
        start += scanned.bytes;
        match scanned.replies {
            0 if end == input.len() => return (ends, false),
            0 => end = input.len().min(end.saturating_add(piece())),
            _ => ends.push(start),
        }
    }
}

fn text(rng: &mut StdRng, alphabet: &[u8], longest: usize) -> Vec<u8> {
    (0..rng.random_range(0..=longest)).map(|_| *alphabet.choose(rng).unwrap()).collect()
}

fn mutate(rng: &mut StdRng, input: &mut Vec<u8>) {
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..=input.len());
        let until = input.len().min(at + rng.random_range(0..3));
        let longest = *[1, 2, 24].choose(rng).unwrap();
        let alphabet: &[u8] = if longest > 2 { b"999999990" } else { b"*$%|-+019\r\n\"'\\ \0\xff" };
        input.splice(at..until, text(rng, alphabet, longest));
    }
}

fn reply(rng: &mut StdRng, depth: u32, out: &mut Vec<u8>) {
    match rng.random_range(0..if depth == 0 { 5 } else { 7 }) {
        0 => out.ok(),
        1 => out.line(*b"+-".choose(rng).unwrap(), &text(rng, b"OK \r\n", 30)),
        2 => out.int(rng.random()),
        3 => out.bulk(text(rng, b"ab\r\n$*", 130)),
        4 => out.raw(["$-1\r\n", "*-1\r\n", "_\r\n", "#t\r\n"].choose(rng).unwrap().as_bytes()),
        _ => {
            let (kind, count) = (*b"*~%".choose(rng).unwrap(), rng.random_range(0..4));
            out.header(kind, count);
            (0..if kind == b'%' { count * 2 } else { count })
                .for_each(|_| reply(rng, depth - 1, out));
        }
    }
}

#[test]
fn any_split_of_requests_parses_the_same() {
    for seed in 0..5000 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut input, mut sent) = (Vec::new(), Vec::new());
        for _ in 0..4 {
            let mut args = vec![b"set".to_vec()];
            if rng.random_bool(0.3) {
                args.push(b"a b\n".to_vec());
                input.extend(b"set \"a b\\n\"\r\n");
            } else {
                args.extend((0..rng.random_range(0..5)).map(|_| text(rng, b"a1$*\r\n\0", 120)));
                input.extend(encode(&args));
            }
            sent.push(args);
        }
        assert_eq!(parse_requests(&input, || rng.random_range(1..9)), (sent, None), "seed {seed}");
        mutate(rng, &mut input);
        let whole = parse_requests(&input, || usize::MAX);
        assert_eq!(parse_requests(&input, || 1), whole, "seed {seed}");
        assert_eq!(parse_requests(&input, || rng.random_range(1..40)), whole, "seed {seed}");
    }
}

#[test]
fn any_split_of_replies_scans_the_same() {
    fn visit(frame: Frame) {
        let _ = (frame.string(), frame.int(), frame.error(), frame.field("a"));
        frame.items().for_each(visit);
    }
    for seed in 0..5000 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut input, mut ends) = (Vec::new(), Vec::new());
        for _ in 0..4 {
            let start = input.len();
            reply(rng, 3, &mut input);
            let mut unread = &input[start..];
            Value::read(&mut unread).unwrap();
            assert!(unread.is_empty(), "seed {seed}");
            ends.push(input.len());
        }
        assert_eq!(scan_replies(&input, || rng.random_range(1..9)), (ends, false), "seed {seed}");
        mutate(rng, &mut input);
        assert_eq!(scan_replies(&input, || 1), scan_replies(&input, || usize::MAX), "seed {seed}");
        Frames::new(&input).for_each(visit);
    }
}

#[test]
fn nesting_costs_no_stack() {
    let nested = [b"*1\r\n".repeat(1_000_000), b":1\r\n".to_vec()].concat();
    assert_eq!(scan_replies(&nested, || 4096), (vec![nested.len()], false));
    assert_eq!(parse_requests(&nested, || 4096).1, Some(ProtocolError::NotBulk(b'*')));
}

#[test]
fn limits_are_enforced_before_the_bytes_arrive() {
    let error = |input: &[u8]| parse_requests(input, || 1).1;
    assert_eq!(error(b"*21\r\n"), Some(ProtocolError::TooManyArguments(20)));
    assert_eq!(error(b"*1\r\n$1000\r\n"), Some(ProtocolError::TooLarge(1000)));
    assert_eq!(error(b"*1\r\n$9223372036854775807\r\n"), Some(ProtocolError::TooLarge(1000)));
    assert_eq!(error(b"*1\r\n$01\r\na\r\n"), Some(ProtocolError::BulkLength));
    assert_eq!(error(&[b'a'; 1000]), Some(ProtocolError::InlineTooLong));
}

#[test]
fn inline_commands_split_as_in_redis() {
    let server = Server::start(Flavor::Redis8);
    let mut client = server.client();
    for seed in 0..1500 {
        let rest = text(&mut StdRng::seed_from_u64(seed), b"ax4n  \t\x0b\"\"''\\\\", 9);
        let line = [b"RPUSH list first ", &rest[..], b"\r\n"].concat();
        client.write(&line);
        let reply = client.read();
        match parse_requests(&line, || 3) {
            (requests, None) => {
                assert_eq!(
                    client.run("LPOP list 99"),
                    Value::bulks(&requests[0][2..]),
                    "seed {seed}"
                );
            }
            (_, Some(error)) => {
                assert_eq!(reply.error(), format!("ERR Protocol error: {error}"), "seed {seed}");
                client = server.client();
            }
        }
    }
}
