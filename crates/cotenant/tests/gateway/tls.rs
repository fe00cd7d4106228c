//! TLS as the operator meets it: `check`, the admin port, and OpenSSL's clients.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use cotenant_testkit::{Authority, Flavor, Issued, Process, Server, eventually, free_port};

use crate::served::cotenant;

fn pair(own: &Issued) -> String {
    format!("cert_file = {:?}\nkey_file = {:?}\n", own.cert, own.key)
}

/// What `check` prints to standard error, and whether it passes.
fn check(dir: &Path, pool: &str, rest: &str) -> (bool, String) {
    let text = format!("listen = '127.0.0.1:1'\n[pools.main]\n{pool}\n{rest}");
    fs::write(dir.join("c.toml"), text).unwrap();
    let output =
        cotenant().args(["check", "--offline", "-c", "c.toml"]).current_dir(dir).output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn check_names_the_setting_and_what_is_wrong_with_it() {
    let authority = Authority::new();
    let (dir, _) = (authority.cert.parent().unwrap(), authority.issue("DNS:a"));
    let (_, _, key) =
        (authority.issue("DNS:b"), authority.issue_expired("DNS:c"), dir.join("0.key"));
    let (cert, key) =
        (fs::read_to_string(dir.join("0.crt")).unwrap(), fs::read_to_string(key).unwrap());
    fs::write(dir.join("short.crt"), &cert[..200]).unwrap();
    fs::write(dir.join("locked.key"), key.replace("PRIVATE", "ENCRYPTED PRIVATE")).unwrap();
    fs::write(dir.join("both.pem"), format!("\u{feff}{key}{cert}").replace('\n', "\r\n")).unwrap();
    let (plain, secure) = ("url = 'redis://localhost'", "url = 'rediss://localhost'");
    let port = |cert: &str, key: &str| format!("[tls]\ncert_file = {cert:?}\nkey_file = {key:?}\n");
    let good = port("0.crt", "0.key");
    let named =
        |names| format!("{good}client_ca_file = 'ca.crt'\n[tenants.a]\nclient_names = {names}\n");

    for rest in [good.clone(), port("both.pem", "both.pem"), named("['a.example', 'spiffe://x/A']")]
    {
        assert_eq!(check(dir, secure, &rest), (true, String::new()), "{rest}");
    }
    let (passes, warning) = check(dir, &format!("{secure}\ntls_verify = 'NONE'"), "");
    assert!(passes && warning.contains("anyone who can intercept"), "{warning}");

    let of_ports = [
        (port("absent", "0.key"), "c.toml:5:13: `cert_file` cannot be read: No such file"),
        (port("0.crt", &key), "`key_file` cannot be read"),
        (port("0.crt", "1.key"), "c.toml:6:12: `key_file` is not the key of the certificate"),
        (port("0.key", "0.crt"), "`cert_file` holds no certificate"),
        (port("0.crt", "0.crt"), "`key_file` holds no private key"),
        (port("short.crt", "0.key"), "`cert_file` is damaged"),
        (port("0.crt", "locked.key"), "`key_file` holds a key with a passphrase"),
        (port("2.crt", "2.key"), "`cert_file` holds a certificate that has expired"),
        (
            port("0.crt", "1.key").replace("[tls]", "[admin]\ntoken = 't'\n[admin.tls]"),
            "is not the key",
        ),
        ("[tls]\ncert_file = '0.crt'".into(), "`key_file` is missing"),
        (format!("{good}require_client_cert = true"), "this needs `client_ca_file`"),
        (
            format!("{good}client_ca_file = 'ca.crt'\nclient_crl_file = 'ca.crt'"),
            "no revocation list",
        ),
        (format!("{good}[tenants.a]\nclient_names = ['a']"), "this needs `client_ca_file`"),
        (named("['*.example']"), "with no wildcard"),
        (named("['']"), "expected a DNS name or a URI"),
        (named("['x']") + "[tenants.b]\nclient_names = ['X']", "tenant `a` has this name too"),
        (named("[]"), "this tenant has no password"),
    ];
    let of_pools = [
        (format!("{plain}\ntls_ca_file = 'ca.crt'"), "this pool does not use TLS"),
        (format!("{plain}\ntls = true"), "this disagrees with the URL"),
        (format!("{secure}\ntls_ca_file = '0.key'"), "`tls_ca_file` holds no certificate"),
        (format!("{secure}\ntls_cert_file = '0.crt'"), "go together"),
        (format!("{secure}\ntls_verify = 'ca'"), "this needs `tls_ca_file`"),
        (format!("{secure}\ntls_server_name = 'a:1'"), "with no port"),
        (
            "cluster = ['a:1']\ntls_cert_file = '0.crt'\ntls_key_file = '1.key'".into(),
            "is not the key",
        ),
    ];
    let cases = (of_ports.into_iter().map(|(rest, expected)| (plain.into(), rest, expected)))
        .chain(of_pools.map(|(pool, expected)| (pool, String::new(), expected)));
    for (pool, rest, expected) in cases {
        let (passes, error) = check(dir, &pool, &rest);
        assert!(!passes && error.contains(expected), "{expected}: {error}");
        assert!(!error.contains(key.lines().nth(1).unwrap()), "{error}");
    }
}

#[test]
fn the_ports_serve_openssl_clients_and_take_new_certificates_on_sighup() {
    let (old, new, server) = (Authority::new(), Authority::new(), Server::start(Flavor::Redis8));
    let (port, admin, path) = (free_port(), free_port(), server.dir().join("c.toml"));
    let write = |authority: &Authority| {
        let (own, url) = (pair(&authority.issue("IP:127.0.0.1")), server.url());
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 1\n[tls]\n{own}\
             [admin]\nlisten = '127.0.0.1:{admin}'\ntoken = 't'\n[admin.tls]\n{own}\
             [pools.main]\nurl = '{url}'\n[tenants.a]\npassword = 'p'\n"
        );
        fs::write(&path, text).unwrap();
    };
    write(&old);
    let mut process =
        Process::spawn(cotenant().args(["serve", "-c"]).arg(&path).stderr(Stdio::null()));
    assert!(process.wait_for_port(admin));

    let ask = |authority: &Authority, port: u16, version: &str, request: &str| {
        let mut command = Command::new(Flavor::Redis8.program("openssl"));
        command.args(["s_client", "-quiet", "-verify_return_error", version, "-CAfile"]);
        command.arg(&authority.cert).args(["-connect", &format!("127.0.0.1:{port}")]);
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(request.as_bytes());
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
    };
    let serves = |authority: &Authority, version| {
        let http = "GET /api/v1/tenants HTTP/1.0\r\nAuthorization: Bearer t\r\n\r\n";
        [
            ask(authority, admin, version, http).contains("\"id\":\"a\""),
            ask(authority, port, version, "AUTH a p\r\nECHO x\r\nQUIT\r\n")
                == "+OK\r\n$1\r\nx\r\n+OK\r\n",
        ]
    };
    assert_eq!([serves(&old, "-tls1_3"), serves(&old, "-tls1_2")], [[true; 2]; 2]);
    assert_eq!(serves(&new, "-tls1_3"), [false; 2]);

    let (mut plain, mut response) =
        (TcpStream::connect(("127.0.0.1", admin)).unwrap(), String::new());
    plain.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    plain.read_to_string(&mut response).unwrap();
    assert!(response.contains(" 400 ") && response.contains("use https://"), "{response}");

    write(&new);
    process.hang_up();
    eventually("both ports show the new certificate", || serves(&new, "-tls1_3") == [true; 2]);
}
