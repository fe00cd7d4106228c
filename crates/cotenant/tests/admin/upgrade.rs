//! Replacing the process under load.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread;
use std::time::{Duration, Instant};

use cotenant_testkit::{Authority, Client, Flavor, Server, Value, eventually, free_port};
use rustix::process::{Pid, Signal, kill_process};

use crate::site::{PROGRAM, Site, TOKEN, pool};

/// Stands in for systemd. It ends the process that it was last told of.
struct Supervisor {
    socket: UnixDatagram,
    successor: Option<Pid>,
}

impl Supervisor {
    fn of(site: &Site) -> Self {
        let socket = UnixDatagram::bind(site.dir.path().join("notify")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self { socket, successor: None }
    }

    /// What follows `start` in the next message that has it.
    fn hear(&self, start: &str) -> String {
        let mut buffer = [0; 64];
        loop {
            let length = self.socket.recv(&mut buffer).unwrap();
            if let Some(rest) = str::from_utf8(&buffer[..length]).unwrap().strip_prefix(start) {
                return rest.into();
            }
        }
    }

    fn signal(&self, site: &Site, signal: Signal) {
        let first = || Pid::from_raw(site.process.as_ref()?.id() as i32);
        kill_process(self.successor.or_else(first).unwrap(), signal).unwrap();
    }

    fn upgrade(&mut self, site: &Site) {
        let done = site.log().matches("took over").count();
        self.signal(site, Signal::USR2);
        self.successor = Pid::from_raw(self.hear("MAINPID=").parse().unwrap());
        eventually("the old process is done", || site.log().matches("took over").count() > done);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.successor.map(|pid| kill_process(pid, Signal::KILL));
    }
}

/// Runs each step over and over, on a thread of its own, until `meanwhile` ends. That is given
/// what waits for each to have run again.
fn under_load(steps: Vec<Box<dyn FnMut(i64) + Send + '_>>, meanwhile: impl FnOnce(&dyn Fn())) {
    struct Ending<'a>(&'a AtomicBool);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (is_over, rounds) =
        (&AtomicBool::new(false), Vec::from_iter(steps.iter().map(|_| AtomicI64::new(0))));
    let deadline = Instant::now() + Duration::from_secs(120);
    thread::scope(|scope| {
        for (mut step, round) in steps.into_iter().zip(&rounds) {
            scope.spawn(move || {
                let _ending = Ending(is_over);
                while !is_over.load(SeqCst) && Instant::now() < deadline {
                    step(round.fetch_add(1, SeqCst));
                    thread::sleep(Duration::from_micros(200));
                }
            });
        }
        let _ending = Ending(is_over);
        meanwhile(&|| {
            for round in &rounds {
                let before = round.load(SeqCst);
                eventually("the load goes on", || {
                    round.load(SeqCst) > before + 2 || is_over.load(SeqCst)
                });
            }
        });
    });
    println!("rounds: {rounds:?}");
}

#[test]
fn an_upgrade_under_load_refuses_no_connection_and_fails_no_request() {
    let server = Server::start(Flavor::Redis8);
    let mut site = Site::unstarted(&pool("main", &server));
    let (mut supervisor, mut program) = (Supervisor::of(&site), Command::new(PROGRAM));
    program.env("NOTIFY_SOCKET", "notify").env("WATCHDOG_USEC", "4000000");
    site.run(program);
    supervisor.hear("READY=1");
    supervisor.hear("WATCHDOG=1");
    let (site, url) = (&site, &site.cli("tenant add acme"));
    let [
        mut plain,
        mut piped,
        mut large,
        mut atomic,
        mut scripted,
        mut waiting,
        mut idle,
        mut listener,
    ] = [(); 8].map(|()| site.login(url));
    let mut reader = site.login(&site.cli("tenant rotate acme --read-only"));
    let (sha, value) = (
        scripted.call(&["SCRIPT", "LOAD", "return redis.call('INCR', 's')"]).text(),
        "x".repeat(300_000),
    );
    ["HELLO 3 SETNAME idle", "SELECT 2", "SET k v", "WATCH k"]
        .iter()
        .for_each(|line| _ = idle.run(line));
    let number = idle.run("CLIENT ID");
    listener.run("SUBSCRIBE news");

    let steps: Vec<Box<dyn FnMut(i64) + Send>> = vec![
        Box::new(|round| assert_eq!(plain.run("INCR p").int(), round + 1)),
        Box::new(|round| {
            let replies = piped.pipeline((0..500).map(|_| vec!["INCR", "q"]));
            assert!(replies.into_iter().eq((1..=500).map(|n| Value::Int(round * 500 + n))));
        }),
        Box::new(|_| {
            assert_eq!(
                large.pipeline((0..3).map(|_| vec!["SET", "large", &value])),
                [(); 3].map(|()| Value::ok())
            )
        }),
        Box::new(|round| {
            assert_eq!(
                ["MULTI", "INCR t", "EXEC"].map(|line| atomic.run(line))[2].items()[0].int(),
                round + 1
            )
        }),
        Box::new(|round| assert_eq!(scripted.call(&["EVALSHA", &sha, "0"]).int(), round + 1)),
        Box::new(|_| assert!(waiting.run("BLPOP nothing 0.05").is_null())),
        Box::new(|round| assert_eq!(site.login(url).run("INCR fresh").int(), round + 1)),
        Box::new(|_| assert_eq!(site.exchange("GET /healthz", "", b"").0, 200)),
    ];
    under_load(steps, |go_on| {
        for _ in 0..3 {
            go_on();
            supervisor.upgrade(site);
        }
        site.write("this is not TOML");
        supervisor.signal(site, Signal::USR2);
        eventually("it is refused", || site.log().contains("upgrade refused"));
        go_on();
    });

    assert_eq!(
        [idle.run("CLIENT ID"), idle.run("CLIENT GETNAME"), idle.run("GET k")],
        [number, Value::bulk("idle"), Value::bulk("v")]
    );
    idle.write(b"MULTI\r\nEXEC\r\n");
    assert_eq!([idle.read(), idle.read()], [Value::ok(), idle.run("GET nothing")]);
    assert!(reader.run("SET k v").error().starts_with("NOPERM"));
    idle.run("PUBLISH news late");
    assert_eq!(listener.read().items()[2].text(), "late");
    site.ok("DELETE /tenants/acme/passwords/read-only", serde_json::Value::Null);
    crate::site::assert_revoked(&mut reader);
}

#[test]
fn an_upgrade_keeps_listeners_listening_and_serves_tls_until_it_pauses() {
    let (server, authority) = (Server::start(Flavor::Redis8), Authority::new());
    let (own, tls_port) = (authority.issue("DNS:localhost,IP:127.0.0.1"), free_port());
    let mut site = Site::unstarted(&format!(
        "{}[tenants.acme]\npassword = 'pw'\n[limits]\ndrain_timeout = '2m'\n\
         [tls]\nlisten = '127.0.0.1:{tls_port}'\ncert_file = {:?}\nkey_file = {:?}",
        pool("main", &server),
        own.cert,
        own.key
    ));
    let (mut supervisor, mut program) = (Supervisor::of(&site), Command::new(PROGRAM));
    program.env("NOTIFY_SOCKET", "notify");
    site.run(program);
    let [
        mut publisher,
        mut channel,
        mut pattern,
        mut tracker,
        mut redirected,
        mut target,
        mut monitor,
        mut silent,
        mut waiter,
    ] = [(); 9].map(|()| site.login("redis://acme:pw@host"));
    channel.run("SUBSCRIBE news");
    _ = ["HELLO 3", "PSUBSCRIBE *"].map(|line| pattern.run(line));
    _ = ["HELLO 3", "CLIENT TRACKING on", "GET cached"].map(|line| tracker.run(line));
    redirected.ok(&format!(
        "CLIENT TRACKING on REDIRECT {} BCAST PREFIX cached",
        target.run("CLIENT ID").int()
    ));
    target.run("SUBSCRIBE __redis__:invalidate");
    silent.send("CLIENT REPLY OFF");
    waiter.send("BLPOP jobs 0");
    let mut raw = server.client();
    eventually("it is blocked", || raw.info("blocked_clients").unwrap() == "1");

    // Pipelined, so that the server can hardly be without messages at any moment.
    let (is_over, published) = (&AtomicBool::new(false), &AtomicI64::new(0));
    let hear_all = |client: &mut Client| {
        let texts = std::iter::repeat_with(|| client.read().items().last().unwrap().text());
        let heard = texts.take_while(|text| text != "end").zip(0..);
        heard.inspect(|(text, number): &(_, i64)| assert_eq!(*text, number.to_string())).count()
    };
    thread::scope(|scope| {
        let hearing =
            [&mut channel, &mut pattern].map(|client| scope.spawn(move || hear_all(client)));
        scope.spawn(|| {
            let deadline = Instant::now() + Duration::from_secs(120);
            while !is_over.load(SeqCst) && Instant::now() < deadline {
                let first = published.fetch_add(10, SeqCst);
                publisher.pipeline(
                    (first..first + 10)
                        .map(|n| vec!["PUBLISH".into(), "news".into(), n.to_string()]),
                );
            }
            publisher.run("PUBLISH news end");
        });
        scope.spawn(|| {
            let mut secure = Client::connect_tls(tls_port, authority.client_config(None)).unwrap();
            let mut asked = Instant::now();
            secure.ok("AUTH acme pw");
            for count in (1..100_000).take_while(|_| !is_over.load(SeqCst)) {
                let before = std::mem::replace(&mut asked, Instant::now());
                secure.send("INCR secure");
                match secure.try_read() {
                    Ok(reply) => assert_eq!(reply.int(), count),
                    // This thread may have stood still for so long.
                    Err(error) => return assert!(before.elapsed().as_secs() >= 1, "{error}"),
                }
                thread::sleep(Duration::from_millis(5));
            }
            assert!(secure.is_closed());
        });
        eventually("TLS is busy", || raw.run("EXISTS tenant:acme:secure").int() == 1);
        supervisor.signal(&site, Signal::USR2);
        supervisor.successor = Pid::from_raw(supervisor.hear("MAINPID=").parse().unwrap());
        let began = Instant::now();
        eventually(
            "the subscriber has been passed, and an idle connection would be closed",
            || {
                began.elapsed() > Duration::from_millis(1500)
                    && raw.run("PUBSUB NUMSUB tenant:acme:news").items()[1].int() == 1
            },
        );
        is_over.store(true, SeqCst);
        for heard in hearing {
            assert_eq!(heard.join().unwrap() as i64, published.load(SeqCst));
        }
    });
    assert!(site.process.as_mut().unwrap().wait().success());
    eventually("all is passed", || site.log().contains("took over"));

    assert!(tracker.read().items()[1].is_null() && target.read().items()[2].is_null());
    tracker.run("GET cached");
    monitor.ok("MONITOR");
    supervisor.upgrade(&site);
    assert!(tracker.read().items()[1].is_null() && target.read().items()[2].is_null());
    monitor.send("PING");
    while monitor.read().text() != "PONG" {}
    tracker.run("GET cached");
    silent.write(b"SET cached v\r\nRPUSH jobs one\r\n");
    assert_eq!(waiter.read().items()[1].text(), "one");
    assert_eq!(tracker.read().items()[1].items()[0].text(), "cached");
    assert_eq!(target.read().items()[2].items()[0].text(), "cached");
    while !monitor.read().text().contains("RPUSH") {}
    silent.ok("CLIENT REPLY ON");
    assert_eq!(channel.run("PING").items()[0].text(), "pong");
}

#[test]
fn with_socket_activation_a_connection_waits_through_a_restart() {
    let server = Server::start(Flavor::Redis8);
    let mut site =
        Site::unstarted(&format!("{}[tenants.acme]\npassword = 'pw'", pool("main", &server)));
    let (socket, supervisor) =
        (TcpListener::bind(("127.0.0.1", site.port)).unwrap(), Supervisor::of(&site));
    for run in 1..=2 {
        let mut early = Client::connect(site.port);
        early.write(b"AUTH acme pw\r\nINCR runs\r\n");
        let mut program = Command::new("sh");
        program.args([
            "-c",
            "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$0\" \"$@\" 3<&0 </dev/null",
            PROGRAM,
        ]);
        program.stdin(OwnedFd::from(socket.try_clone().unwrap())).env("NOTIFY_SOCKET", "notify");
        site.run(program);
        assert_eq!([early.read(), early.read()], [Value::ok(), Value::Int(run)]);
        supervisor.signal(&site, Signal::TERM);
        supervisor.hear("STOPPING=1");
        assert!(site.process.as_mut().unwrap().wait().success());
    }
}

#[test]
fn a_stop_waits_for_admin_requests_and_is_not_lost_in_an_upgrade() {
    let mut server = Server::start(Flavor::Redis8);
    let mut site = Site::start(&pool("main", &server));
    let url = site.cli("tenant add acme");
    site.login(&url).ok("SET k v");
    let (_, rdb) = site.exchange("POST /api/v1/tenants/acme/export", TOKEN, b"");
    let mut upload = TcpStream::connect(("127.0.0.1", site.admin_port)).unwrap();
    let head = "POST /api/v1/tenants/acme/import?existing=replace HTTP/1.0";
    write!(
        upload,
        "{head}\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}\r\n\r\n",
        rdb.len()
    )
    .unwrap();
    eventually("its start is audited", || site.log().contains("acme/import"));
    site.process.as_ref().unwrap().terminate();
    eventually("the tenants' port is closed", || {
        TcpStream::connect(("127.0.0.1", site.port)).is_err()
    });
    thread::sleep(Duration::from_millis(300));
    upload.write_all(&rdb).unwrap();
    let reply = std::io::read_to_string(upload).unwrap();
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
    assert!(site.process.as_mut().unwrap().wait().success());

    let (mut supervisor, mut program) = (Supervisor::of(&site), Command::new(PROGRAM));
    program.env("NOTIFY_SOCKET", "notify");
    site.run(program);
    // While the server is frozen, the new process cannot get ready.
    server.process().freeze();
    supervisor.signal(&site, Signal::USR2);
    eventually("the upgrade has begun", || site.log().contains("starting a new process"));
    supervisor.signal(&site, Signal::TERM);
    server.process().thaw();
    supervisor.successor = Pid::from_raw(supervisor.hear("MAINPID=").parse().unwrap());
    assert!(site.process.as_mut().unwrap().wait().success());
    eventually("all three have stopped", || site.log().matches("\"stopped\"").count() == 3);
    supervisor.successor = None;
}
