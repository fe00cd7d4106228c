//! The cases of the resp-compatibility suite: the gateway passes each that the server passes.

use std::fs;

use cotenant_testkit::{Client, Cluster, Server, Value};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::shared;
use crate::tenants::{Backing, PAIR, Tenants};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    name: String,
    command: Vec<String>,
    result: Vec<Json>,
    tags: String,
    skipped: bool,
    command_binary: bool,
    sort_result: bool,
    float_result: bool,
}

#[test]
fn gateway_passes_every_case_that_the_server_passes() {
    let text = fs::read_to_string(shared("data/resp-compatibility/cases.json")).unwrap();
    let mut cases: Vec<Case> = serde_json::from_str(&text).unwrap();
    cases.retain(|case| !case.skipped);
    let mut failures = Vec::new();
    for backing in Backing::all() {
        // A spread tenant is held to what a cluster allows. With one node, it redirects nothing.
        let (server, other_tag) = match backing {
            Backing::Spread(flavor) => {
                (Cluster::start(flavor, 1, &[]).nodes.remove(0), "standalone")
            }
            Backing::Standalone(flavor) | Backing::Sentinel(flavor) | Backing::Pinned(flavor) => {
                (Server::start(flavor), "cluster")
            }
        };
        let cases: Vec<_> = cases.iter().filter(|case| case.tags != other_tag).collect();
        let (tenants, name, mut compared) = (Tenants::sharing(backing), format!("{backing:?}"), 0);
        for case in &cases {
            if let Err(why) = case.run(server.client()) {
                println!("{name} itself fails '{}': {why}", case.name);
                continue;
            }
            compared += 1;
            // The second tenant runs while the first still has its data under the same names.
            for tenant in PAIR {
                let mut client = Client::connect(tenants.port);
                client.ok(&format!("AUTH {tenant} secret-{tenant}"));
                let failure = case.run(client).err();
                failures.extend(failure.map(|why| format!("{name}, '{}': {why}", case.name)));
            }
        }
        println!("{name}: compared {compared} of {} cases", cases.len());
        assert!(compared * 20 >= cases.len() * 19, "this runner misreads the cases");
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

impl Case {
    fn run(&self, mut client: Client) -> Result<(), String> {
        client.ok("FLUSHALL");
        for (line, expected) in self.command.iter().zip(&self.result) {
            let reply = client.call(&arguments(line, self.command_binary));
            if self.normalize(to_json(&reply)) != self.normalize(expected.clone()) {
                return Err(format!("`{line}` gave {reply:?}, not {expected}"));
            }
        }
        Ok(())
    }

    fn normalize(&self, value: Json) -> Json {
        match value {
            Json::Array(items) => {
                let mut items: Vec<_> = items.into_iter().map(|i| self.normalize(i)).collect();
                if self.sort_result {
                    items.sort_by_key(Json::to_string);
                }
                items.into()
            }
            Json::String(text) if self.float_result => {
                text.parse::<f64>().map_or(json!(text), |number| json!(format!("{number:.6}")))
            }
            other => other,
        }
    }
}

fn to_json(reply: &Value) -> Json {
    match reply {
        Value::Int(number) => json!(number),
        Value::Error(text) => json!({ "error": text }),
        Value::Array(items) => items.iter().map(to_json).collect(),
        null if null.is_null() => Json::Null,
        text => json!(text.text()),
    }
}

/// Splits at the spaces outside double quotes.
fn arguments(line: &str, has_escapes: bool) -> Vec<Vec<u8>> {
    let words = line.split('"').enumerate().flat_map(|(index, part)| match index % 2 {
        0 => part.split_whitespace().collect(),
        _ => vec![part],
    });
    words.map(|word| if has_escapes { unescape(word) } else { word.into() }).collect()
}

fn unescape(word: &str) -> Vec<u8> {
    let mut parts = word.split('\\');
    let mut bytes = Vec::from(parts.next().unwrap());
    for part in parts {
        let (byte, rest) = match part.split_at(1) {
            ("x", rest) => (u8::from_str_radix(&rest[..2], 16).unwrap(), &rest[2..]),
            ("a", rest) => (7, rest),
            ("n", rest) => (b'\n', rest),
            ("r", rest) => (b'\r', rest),
            ("t", rest) => (b'\t', rest),
            _ => panic!("unknown escape in {word}"),
        };
        bytes.push(byte);
        bytes.extend(rest.bytes());
    }
    bytes
}
