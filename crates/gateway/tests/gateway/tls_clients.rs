//! TLS between clients and the gateway.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use cotenant_testkit::{Authority, Client, Flavor, Issued, Value, encode, eventually, free_port};

use crate::rig::Rig;

pub struct Secured {
    pub rig: Rig,
    pub authority: Authority,
    pub own: Issued,
}

impl Secured {
    /// `extra` goes on from the `[tls]` section, where `CA` stands for the authority's file.
    pub fn start(extra: &str) -> Self {
        let authority = Authority::new();
        let own = authority.issue("DNS:localhost");
        Self { rig: Rig::with(Flavor::Redis8, &section(&authority, &own, extra)), authority, own }
    }

    pub fn reload(&self, extra: &str) -> Result<(), cotenant_gateway::Error> {
        self.rig.gateway.reload(&self.rig.config(&section(&self.authority, &self.own, extra)))
    }

    pub fn connect(&self, port: u16, shown: Option<&Issued>) -> Client {
        Client::connect_tls(port, self.authority.client_config(shown)).unwrap()
    }

    fn login(&self) -> Client {
        let mut client = self.connect(self.rig.port, None);
        client.ok("AUTH a secret-a");
        client
    }
}

fn section(authority: &Authority, own: &Issued, extra: &str) -> String {
    let extra = extra.replace("= CA\n", &format!("= {:?}\n", authority.cert));
    format!("[tls]\ncert_file = {:?}\nkey_file = {:?}\n{extra}", own.cert, own.key)
}

#[test]
fn requests_and_replies_of_any_size_pass_also_to_a_client_that_reads_late() {
    let secured = Secured::start("");
    let mut client = secured.login();
    for size in [0, 1, 4095, 16_384, 65_500, 65_536, 262_144, 5_000_000] {
        let value: String = (0..size).map(|n| char::from(b'a' + (n % 23) as u8)).collect();
        assert_eq!(client.call(&["SET", "k", &value]), Value::ok());
        assert!(client.run("GET k").text() == value, "{size}");
    }
    // Far more than the sockets hold, and then an end that must wait for it all.
    client.write(&[encode(&["GET", "k"]).repeat(6), encode(&["QUIT"])].concat());
    eventually("the replies pile up", || secured.rig.gateway.status().buffered_bytes > 10 << 20);
    (0..6).for_each(|_| assert_eq!(client.read().text().len(), 5_000_000));
    assert_eq!(client.read(), Value::ok());
    assert!(client.is_closed());

    // Before login, reads are smaller than a record.
    let mut client = secured.connect(secured.rig.port, None);
    client
        .write(&[encode(&["AUTH", "a", "secret-a"]), encode(&["INCR", "n"]).repeat(9000)].concat());
    assert_eq!(client.read(), Value::ok());
    (1..=9000).for_each(|n| assert_eq!(client.read().int(), n));
}

#[test]
fn a_blocked_client_that_ends_tls_takes_no_element() {
    let secured = Secured::start("");
    let (mut leaver, mut other) = (secured.login(), secured.login());
    for after in ["", "GET k\r\n"] {
        leaver.write(format!("BLPOP jobs 0\r\n{after}").as_bytes());
        secured.rig.wait_for_blocked(1);
        leaver.end_tls();
        assert_eq!(other.run("RPUSH jobs one").int(), 1);
        assert!(leaver.is_closed());
        assert_eq!(other.run("BLPOP jobs 0").items()[1].text(), "one");
        leaver = secured.login();
    }
    leaver.send("BLPOP jobs 0");
    secured.rig.wait_for_blocked(1);
    leaver.end_tls();
    secured.rig.wait_for_blocked(0);

    // A request that arrives while it is blocked is no sign that it has gone.
    let mut stayer = secured.login();
    stayer.write(b"BLPOP jobs 0\r\nECHO first\r\n");
    secured.rig.wait_for_blocked(1);
    stayer.send("ECHO second");
    other.run("RPUSH jobs two");
    assert_eq!(stayer.read().items()[1].text(), "two");
    assert_eq!([stayer.read().text(), stayer.read().text()], ["first", "second"]);
}

#[test]
fn each_port_refuses_the_other_kind_of_client_at_once() {
    let [second, secure, plain] = [(); 3].map(|()| free_port());
    let secured = Secured::start(&format!(
        "listen = '127.0.0.1:{second}'\n[limits]\nlogin_timeout = '1h'\n\
         [tenants.s]\npassword = 'p'\nlisten = '127.0.0.1:{secure}'\n\
         [tenants.p]\npassword = 'p'\nlisten = '127.0.0.1:{plain}'\ntls = false\n"
    ));
    assert_eq!(secured.rig.gateway.address().unwrap().port(), secured.rig.port);
    for (port, login) in [(second, "AUTH a secret-a"), (secure, "AUTH p")] {
        secured.connect(port, None).ok(login);
        let mut client = Client::connect(port);
        assert!(client.run(login).error().contains("connect with rediss://"));
        assert!(client.is_closed());
    }
    for (port, login) in [(secured.rig.port, "AUTH a secret-a"), (plain, "AUTH p")] {
        Client::connect(port).ok(login);
        let refused = Client::connect_tls(port, secured.authority.client_config(None));
        assert_eq!(refused.err().unwrap().kind(), std::io::ErrorKind::InvalidData);
    }
    eventually("the refusals are counted", || secured.rig.disconnects("tls_handshake") == 2);
}

#[test]
fn handshakes_are_bounded_in_time_and_size_and_count_as_clients() {
    let secured = Secured::start("[limits]\nmax_clients = 50");
    let (rig, mut served) = (&secured.rig, secured.login());
    let begin = |bytes: &[u8]| {
        let mut socket = TcpStream::connect(("127.0.0.1", rig.port)).unwrap();
        let _ = socket.write_all(bytes);
        socket
    };
    let stuck: Vec<_> = (0..49).map(|n| begin(&[0x16, 3, 1][..n % 4])).collect();
    eventually("all are counted", || rig.gateway.status().clients == 50);
    assert!(Client::connect_tls(rig.port, secured.authority.client_config(None)).is_err());
    assert_eq!(rig.disconnects("max_clients"), 1);
    served.ok("SET k v");
    drop(stuck);
    eventually("their places are free", || rig.gateway.status().clients == 1);

    // A hello that says that it is 60,000 bytes long.
    let record =
        |start: &[u8]| [&[0x16, 3, 1, 0x10, 0], start, &vec![0; 4096 - start.len()]].concat();
    let began = std::time::Instant::now();
    let _ = begin(&[record(&[1, 0, 0xea, 0x60]), record(&[]).repeat(5)].concat()).read(&mut [0]);
    assert!(began.elapsed() < cotenant_tls::HANDSHAKE_TIMEOUT);

    secured.reload("[limits]\nlogin_timeout = '200ms'").unwrap();
    assert_eq!(begin(&[0x16]).read(&mut [0]).unwrap(), 0);
    served.ok("SET k v");
}

#[test]
fn a_new_certificate_is_taken_up_and_a_bad_one_is_not() {
    let secured = Secured::start("");
    let (mut early, port, next) = (secured.login(), secured.rig.port, Authority::new());
    let shows =
        |authority: &Authority| Client::connect_tls(port, authority.client_config(None)).is_ok();
    let new = next.issue("DNS:localhost");

    fs::copy(&new.cert, &secured.own.cert).unwrap();
    let refusal = secured.reload("").unwrap_err().to_string();
    assert!(refusal.contains("`key_file` is not the key of the certificate"), "{refusal}");
    // Long enough for the files to be looked at.
    let began = std::time::Instant::now();
    eventually("two seconds have passed", || {
        assert!(shows(&secured.authority));
        std::thread::sleep(std::time::Duration::from_millis(100));
        began.elapsed().as_secs() >= 2
    });

    fs::copy(&new.key, &secured.own.key).unwrap();
    eventually("the new certificate is shown", || shows(&next));
    assert!(!shows(&secured.authority));
    early.ok("SET k v");
}

#[test]
fn a_reload_turns_tls_off_and_on_for_new_connections() {
    let secured = Secured::start("");
    let mut secure = secured.login();
    secured.rig.gateway.reload(&secured.rig.config("")).unwrap();
    let mut plain = secured.rig.login("a");
    secured.reload("").unwrap();
    for client in [&mut secure, &mut plain, &mut secured.login()] {
        client.ok("SET k v");
    }
}
