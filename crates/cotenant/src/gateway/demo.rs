//! A throwaway server, a gateway and three tenants that use the same key names.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, bail};
use clap::Args;
use cotenant_resp::command;
use cotenant_tenancy::TimeSpan;
use cotenant_tenancy::config::Config;
use tokio::signal::unix::{SignalKind, signal};

use super::serve::{StopSignals, runtime, start};

/// With the pause between each one's visits.
const TENANTS: [(&str, u64); 3] = [("acme", 10), ("globex", 100), ("initech", 1000)];

#[derive(Args)]
pub struct Flags {
    /// The server to start [default: redis-server or valkey-server on PATH]
    #[arg(long, value_name = "PROGRAM")]
    server: Option<PathBuf>,
    /// Stop after this long, such as 30s [default: at Ctrl-C]
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<TimeSpan>,
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn run(flags: Flags) -> anyhow::Result<()> {
    runtime()?.block_on(async {
        let (mut stop, mut terminal_closed) =
            (StopSignals::install()?, signal(SignalKind::hangup())?);
        let dir = tempfile::Builder::new().prefix("cotenant-demo").tempdir()?;
        let (backend, secret) = (free_address(0)?, format!("{:032x}", rand::random::<u128>()));
        let mut server = start_server(flags.server, dir.path(), backend.port(), &secret)?;

        let (listen, admin) = (free_address(6380)?, free_address(9380)?);
        let tenants =
            TENANTS.map(|(id, _)| format!("[tenants.{id}]\npassword = 'demo'\n")).concat();
        let text = format!(
            "listen = '{listen}'\n[admin]\nlisten = '{admin}'\ntoken = 'demo'\n\
             [pools.shared]\nurl = 'redis://:{secret}@{backend}'\n{tenants}"
        );
        let (gateway, _) = start(&Config::parse(Path::new("demo"), &text)?).await?;
        for attempt in 0.. {
            let Some(problem) = gateway.status().pools.remove(0).problem else { break };
            if attempt == 1500 || server.0.try_wait()?.is_some() || problem.contains("needs Redis")
            {
                bail!("the demo's server is not usable: {problem}");
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        for (id, pause_ms) in TENANTS {
            let mut tenant = Visitor::log_in(listen, id)?;
            tenant.run(&["SET", "greeting", &format!("hello from {id}")])?;
            thread::spawn(move || tenant.keep_visiting(Duration::from_millis(pause_ms)));
        }
        io::stdout().write_all(instructions(listen, admin).as_bytes())?;

        let duration = flags.duration.map_or(Duration::MAX, |duration| duration.0);
        tokio::select! {
            () = stop.next() => {}
            _ = terminal_closed.recv() => {}
            () = tokio::time::sleep(duration) => {}
        }
        gateway.drain();
        Ok(())
    })
}

fn instructions(listen: SocketAddr, admin: SocketAddr) -> String {
    let url = |id: &str| format!("redis://{id}:demo@{listen}");
    let urls = TENANTS.map(|(id, _)| format!("  {id:8} {}\n", url(id))).concat();
    let (acme, globex) = (url("acme"), url("globex"));
    format!(
        "Three tenants share one server and use the same key names:\n\n{urls}\n\
         Try, in another terminal:\n\n  \
         redis-cli -u {acme} GET greeting\n  \
         redis-cli -u {globex} GET greeting\n  \
         redis-cli -u {acme} FLUSHALL\n  \
         redis-cli -u {globex} GET visits\n  \
         curl -H 'Authorization: Bearer demo' http://{admin}/api/v1/tenants\n\n\
         Ctrl-C stops the demo and removes its data.\n"
    )
}

fn free_address(preferred_port: u16) -> io::Result<SocketAddr> {
    let choices = [preferred_port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    TcpListener::bind(&choices[..])?.local_addr()
}

fn start_server(
    program: Option<PathBuf>,
    dir: &Path,
    port: u16,
    password: &str,
) -> anyhow::Result<Server> {
    let file = dir.join("server.conf");
    fs::write(&file, format!("bind 127.0.0.1\nport {port}\nsave \"\"\nrequirepass {password}\n"))?;
    let spawn = |program: &Path| {
        Command::new(program)
            .arg(&file)
            .current_dir(dir)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn()
    };
    let child = match program {
        Some(program) => (spawn(&program.canonicalize().unwrap_or(program.clone())))
            .with_context(|| format!("cannot start {}", program.display())),
        None => (spawn("redis-server".as_ref()).or_else(|_| spawn("valkey-server".as_ref())))
            .context("no redis-server or valkey-server on PATH: install one, or give --server"),
    };
    child.map(Server)
}

/// One tenant's application.
struct Visitor(BufReader<TcpStream>);

impl Visitor {
    fn log_in(gateway: SocketAddr, id: &str) -> io::Result<Self> {
        let mut visitor = Self(BufReader::new(TcpStream::connect(gateway)?));
        visitor.run(&["AUTH", id, "demo"]).map(|()| visitor)
    }

    /// For commands whose reply is one line.
    fn run(&mut self, args: &[&str]) -> io::Result<()> {
        let args: Vec<&[u8]> = args.iter().map(|arg| arg.as_bytes()).collect();
        self.0.get_mut().write_all(&command(&args))?;
        self.0.skip_until(b'\n').map(drop)
    }

    fn keep_visiting(mut self, pause: Duration) -> io::Result<()> {
        loop {
            let user = format!("user:{}", rand::random_range(0..100));
            self.run(&["INCR", "visits"])?;
            self.run(&["SET", &format!("session:{user}"), "active", "EX", "60"])?;
            self.run(&["HINCRBY", "visits:by-user", &user, "1"])?;
            thread::sleep(pause);
        }
    }
}
