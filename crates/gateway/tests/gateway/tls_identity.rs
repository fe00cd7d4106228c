//! Clients' certificates as tenants' identities.

use cotenant_testkit::{Authority, Client, Issued, free_port};

use crate::tls_clients::Secured;

const NAMED: &str = "client_ca_file = CA\n\
    [tenants.x]\nclient_names = ['x.example', 'spiffe://prod/x', 'common']\n\
    [tenants.y]\nclient_names = ['y.example']\npassword = 'secret-y'\n";

/// The tenant that the client is.
fn tenant(client: &mut Client) -> Option<String> {
    let is_in = client.run("EXISTS k") == cotenant_testkit::Value::Int(0);
    let info = is_in.then(|| client.run("CLIENT INFO").text())?;
    info.split_whitespace().find_map(|field| field.strip_prefix("user=")).map(String::from)
}

fn is_refused(secured: &Secured, shown: Option<&Issued>) -> bool {
    let connected = Client::connect_tls(secured.rig.port, secured.authority.client_config(shown));
    connected.is_err() || connected.is_ok_and(|mut client| client.try_read().is_err())
}

#[test]
fn only_an_exact_name_of_one_tenant_logs_a_client_in() {
    let secured = Secured::start(NAMED);
    for (names, expected) in [
        ("DNS:x.example", Some("x")),
        ("DNS:other,DNS:X.Example", Some("x")),
        ("URI:spiffe://prod/x,DNS:x.example", Some("x")),
        ("DNS:y.example", Some("y")),
        ("DNS:x.example,DNS:y.example", None),
        ("DNS:*.example", None),
        ("DNS:x,DNS:a.x.example,DNS:x.example.org", None),
        ("URI:spiffe://prod/X,URI:spiffe://prod/x/y", None),
        ("URI:x.example,email:x.example", None),
    ] {
        let shown = secured.authority.issue(names);
        let mut client = secured.connect(secured.rig.port, Some(&shown));
        assert_eq!(tenant(&mut client).as_deref(), expected, "{names}");
        client.run("RESET");
        assert_eq!(tenant(&mut client).as_deref(), expected, "{names}");
    }
    assert!(is_refused(&secured, None));
    assert!(is_refused(&secured, Some(&Authority::new().issue("DNS:x.example"))));
    assert!(is_refused(&secured, Some(&secured.authority.issue_expired("DNS:x.example"))));
}

#[test]
fn a_certificate_that_names_a_tenant_never_becomes_another() {
    let [own, open] = [free_port(), free_port()];
    let secured = Secured::start(&format!(
        "require_client_cert = false\n{NAMED}\
         [tenants.z]\nclient_names = ['z.example']\nlisten = '127.0.0.1:{own}'\n\
         [tenants.open]\nlisten = '127.0.0.1:{open}'\n"
    ));
    let main = secured.rig.port;
    let [x, y, z, both, unlisted] =
        ["x.example", "y.example", "z.example", "x.example,DNS:y.example", "w"]
            .map(|name| secured.authority.issue(&format!("DNS:{name}")));
    for (port, shown, login, is_right, expected) in [
        (main, Some(&x), "AUTH a secret-a", false, Some("x")),
        (main, Some(&x), "AUTH y secret-y", false, Some("x")),
        (main, Some(&x), "AUTH x anything", true, Some("x")),
        (main, Some(&x), "AUTH default anything", true, Some("x")),
        (main, Some(&y), "AUTH secret-y", true, Some("y")),
        (main, Some(&y), "AUTH y wrong", false, Some("y")),
        (main, Some(&both), "AUTH y secret-y", false, None),
        (main, Some(&unlisted), "AUTH a secret-a", true, Some("a")),
        (main, Some(&unlisted), "AUTH x anything", false, None),
        (main, None, "AUTH y secret-y", true, Some("y")),
        (main, None, "AUTH x anything", false, None),
        (own, Some(&z), "AUTH z anything", true, Some("z")),
        (own, None, "AUTH z anything", false, None),
        (own, Some(&x), "AUTH x anything", false, None),
        (open, Some(&x), "AUTH open anything", false, None),
        (open, None, "AUTH x anything", false, Some("open")),
    ] {
        let mut client = secured.connect(port, shown);
        assert_eq!(client.run(login) == cotenant_testkit::Value::ok(), is_right, "{login}");
        assert_eq!(tenant(&mut client).as_deref(), expected, "{login}");
    }
}

#[test]
fn a_name_or_a_certificate_that_is_withdrawn_ends_its_connections() {
    let secured = Secured::start(NAMED);
    let [x, leaked, y] =
        ["x", "x", "y"].map(|id| secured.authority.issue(&format!("DNS:{id}.example")));
    let [mut of_x, mut of_leaked, mut of_y] = [&x, &leaked, &y].map(|shown| {
        let mut client = secured.connect(secured.rig.port, Some(shown));
        assert!(tenant(&mut client).is_some());
        client
    });
    let assert_revoked = |client: &mut Client| {
        assert!(client.read().error().ends_with("revoked"));
        assert!(client.is_closed());
    };
    let with_list = format!("client_crl_file = {:?}\n{NAMED}", secured.authority.revoke(&[]));
    secured.reload(&with_list).unwrap();
    secured.authority.revoke(&[&leaked]);
    assert_revoked(&mut of_leaked);
    assert!(is_refused(&secured, Some(&leaked)));

    // The name moves to another tenant, and the connection does not move with it.
    let moved = with_list.replace("'y.example'", "'w'").replace("'common'", "'y.example'");
    secured.reload(&moved).unwrap();
    assert_revoked(&mut of_y);
    assert_eq!(tenant(&mut of_x).as_deref(), Some("x"));

    let other = Authority::new();
    secured.reload(&NAMED.replace("CA", &format!("{:?}", other.cert))).unwrap();
    assert_revoked(&mut of_x);
}
