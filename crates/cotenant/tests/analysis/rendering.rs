use cotenant_testkit::{Flavor, Server};
use serde_json::Value;

use crate::run::{snapshot, stdout};
use crate::server_with_faults;

#[test]
fn hostile_names_stay_text_in_every_format() {
    let server = Server::start(Flavor::Redis8);
    let mut client = server.client();
    let names: [&[u8]; 4] = [
        b"tenant:<script>\"'&:k",
        b"=cmd|x",
        b"tenant:\x1b[2J\r\n:\xff",
        "{\u{202e}\u{9b}}".as_bytes(),
    ];
    for name in names {
        client.call(&[b"SETRANGE", name, b"2000000", b"x"]);
    }
    let file = snapshot(&server);
    for extra in [&[][..], &["--keys"], &["--section", "big-keys"]] {
        for format in ["table", "csv"] {
            let text = stdout(&[&["scan", &file, "--format", format], extra].concat());
            assert!(
                text.contains("<script>") && !text.contains(['\x1b', '\r', '\u{202e}', '\u{9b}']),
                "{text}"
            );
            assert!(
                format == "table"
                    || text.contains("'=cmd|x") && !text.contains(",=") && !text.contains("\n=")
            );
        }
    }
    let page = stdout(&["scan", &file, "--format", "html"]);
    assert!(
        page.contains("&lt;script&gt;&quot;&#39;&amp;")
            && !page.contains("<script")
            && !page.contains('\x1b')
    );
}

#[test]
fn each_format_carries_the_whole_report() {
    let server = server_with_faults(Flavor::Redis8);
    let file = snapshot(&server);
    let print = |format| stdout(&["scan", &file, "--format", format]);
    let lines: Vec<Value> = print("jsonl").lines().map(|line| line.parse().unwrap()).collect();
    let csv = print("csv");
    let records: Vec<_> =
        csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    assert!(
        records
            .iter()
            .map(|record| &record[0])
            .eq(lines.iter().map(|row| row["section"].as_str().unwrap()))
    );
    assert_eq!(lines.iter().filter(|row| row["section"] == "tenants").count(), 100);
    assert!(print("table").contains("and 90 more: --section tenants"));
    assert_eq!(
        stdout(&["scan", &file, "--section", "tenants", "--format", "csv"]).lines().count(),
        101
    );
    let page = print("html");
    for part in
        ["class=treemap", "title=\"t0: ", "class=timeline", "class=storm", "tenant:t3:login:*"]
    {
        assert!(page.contains(part), "{part}");
    }
    assert!(!["http:", "https:", "src=", "href=", "url("].iter().any(|link| page.contains(link)));
}

#[test]
fn an_empty_server_has_a_report_in_every_format() {
    let server = Server::start(Flavor::Valkey9);
    for source in [snapshot(&server), server.url()] {
        for format in ["table", "json", "jsonl", "csv", "html"] {
            let text = stdout(&["scan", &source, "--format", format]);
            assert!(text.contains("keys") && !text.contains("NaN"), "{text}");
        }
    }
}
