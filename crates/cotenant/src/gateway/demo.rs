//! A throwaway server, a gateway and three tenants, of which one turns noisy.

use std::fs;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use cotenant_tenancy::TimeSpan;
use cotenant_tenancy::config::Config;
use tokio::signal::unix::{SignalKind, signal};

use super::serve::{StopSignals, runtime, start};
use super::story::{self, TENANTS};

#[derive(Args)]
pub struct Flags {
    /// The server to start [default: redis-server or valkey-server on PATH]
    #[arg(long, value_name = "PROGRAM")]
    server: Option<PathBuf>,
    /// Stop after this long, such as 30s [default: at Ctrl-C]
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<TimeSpan>,
    /// How long it takes until one tenant turns noisy
    #[arg(long, value_name = "DURATION", default_value = "20s")]
    calm: TimeSpan,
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
        let tenants = TENANTS
            .map(|(id, _)| format!("[tenants.{id}]\npassword = 'demo'\ntier = 'standard'\n"))
            .concat();
        let text = format!(
            "listen = '{listen}'\n[admin]\nlisten = '{admin}'\ntoken = 'demo'\n\
             [pools.shared]\nurl = 'redis://:{secret}@{backend}'\n\
             [tiers.standard]\nmax_memory = '64mb'\n[scans]\nevery = '1m'\n\
             [prices]\nmillion_requests = '0.20'\ngib_hour = '0.05'\ngib_out = '0.01'\n{tenants}"
        );
        let (gateway, api) = start(&Config::parse(Path::new("demo"), &text)?).await?;
        for attempt in 0.. {
            let Some(problem) = gateway.status().pools.remove(0).problem else { break };
            if attempt == 1500 || server.0.try_wait()?.is_some() || problem.contains("needs Redis")
            {
                bail!("the demo's server is not usable: {problem}");
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        story::begin(listen)?;
        io::stdout().write_all(instructions(listen, admin).as_bytes())?;

        tokio::spawn(async move { story::tell(listen, &api.monitor, flags.calm.0).await });

        let duration = flags.duration.map_or(Duration::MAX, |duration| duration.0);
        tokio::select! {
            () = stop.next() => {}
            _ = terminal_closed.recv() => {}
            () = tokio::time::sleep(duration) => {}
        }
        gateway.close();
        Ok(())
    })
}

fn instructions(listen: SocketAddr, admin: SocketAddr) -> String {
    let url = |id: &str| format!("redis://{id}:demo@{listen}");
    let urls = TENANTS.map(|(id, _)| format!("  {id:8} {}\n", url(id))).concat();
    let program = std::env::args().next().unwrap_or("cotenant".into());
    let (acme, globex) = (url("acme"), url("globex"));
    format!(
        "Three tenants share one server and use the same key names:\n\n{urls}\n\
         Watch them on the dashboard. One is about to turn noisy:\n\n  \
         http://{admin}/#/?token=demo\n\n\
         Try, in another terminal:\n\n  \
         redis-cli -u {acme} GET greeting\n  \
         redis-cli -u {globex} GET greeting\n  \
         COTENANT_TOKEN=demo {program} top --admin {admin}\n\n\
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
