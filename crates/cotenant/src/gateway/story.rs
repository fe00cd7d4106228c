//! The demo's tenants, and what is said as one of them turns noisy. Every figure is measured.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use cotenant_monitor::views::{Action, Overview, Suspect, TenantRow};
use cotenant_monitor::{Monitor, Range};
use cotenant_resp::{Commands, ReplyScanner};
use tokio::time::sleep;

use crate::top::{micros, verdict};

/// With the pause between each one's visits.
pub const TENANTS: [(&str, u64); 3] = [("acme", 20), ("globex", 100), ("initech", 50)];
const NOISY: &str = "globex";
const CATALOG: &str = "catalog:products";
const PRODUCTS: usize = 40_000;
/// Until the dashboard's rates are those of the noisy time alone.
const SETTLING: Duration = Duration::from_secs(20);

/// One connection of a tenant's application.
struct Visitor(TcpStream);

impl Visitor {
    fn log_in(gateway: SocketAddr, id: &str) -> io::Result<Self> {
        let mut visitor = Self(TcpStream::connect(gateway)?);
        visitor.run(Commands::one(&["AUTH", id, "demo"])).map(|()| visitor)
    }

    /// Reads past the replies.
    fn run(&mut self, commands: Commands) -> io::Result<()> {
        self.0.write_all(&commands.bytes)?;
        let (mut replies, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
        let (mut scanner, mut left) = (ReplyScanner::default(), commands.count);
        while left > 0 {
            match self.0.read(&mut chunk)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => replies.extend(&chunk[..length]),
            }
            let scanned = scanner.scan(&replies, left).map_err(io::Error::other)?;
            replies.drain(..scanned.bytes);
            left -= scanned.replies;
        }
        Ok(())
    }

    fn keep_visiting(mut self, pause: Duration) -> io::Result<()> {
        loop {
            let user = format!("user:{}", rand::random_range(0..1000));
            let session = format!("session:{user}");
            self.run(Commands::one(&["INCR", "visits"]))?;
            self.run(
                Commands::one(&["SET", &session, "active", "EX", "60"]).and(&["GET", &session]),
            )?;
            self.run(Commands::one(&["HINCRBY", "visits:by-user", &user, "1"]))?;
            thread::sleep(pause);
        }
    }

    fn keep_searching_the_catalog(mut self) -> io::Result<()> {
        for first in (0..PRODUCTS).step_by(500) {
            let fields =
                (first..first + 500).flat_map(|n| [format!("sku:{n}"), format!("{n:040}")]);
            let words = ["HSET".into(), CATALOG.into()].into_iter().chain(fields);
            self.run(Commands::one(&Vec::from_iter(words)))?;
        }
        loop {
            let mut searches = Commands::default();
            // Many short steps. A neighbour would wait out a long one: nothing interrupts a command.
            for _ in 0..80 {
                let cursor = rand::random_range(0..PRODUCTS).to_string();
                searches.add(&["HSCAN", CATALOG, &cursor, "MATCH", "*shoes*", "COUNT", "100"]);
            }
            self.run(searches)?;
            thread::sleep(Duration::from_millis(10));
        }
    }
}

pub fn begin(gateway: SocketAddr) -> io::Result<()> {
    for (id, pause_ms) in TENANTS {
        let mut tenant = Visitor::log_in(gateway, id)?;
        tenant.run(Commands::one(&["SET", "greeting", &format!("hello from {id}")]))?;
        thread::spawn(move || tenant.keep_visiting(Duration::from_millis(pause_ms)));
    }
    Ok(())
}

pub async fn tell(gateway: SocketAddr, monitor: &Monitor, calm: Duration) -> io::Result<()> {
    let say = |text: &str| writeln!(io::stdout(), "{text}");
    sleep(calm).await;
    let before = monitor.overview(Range::Minutes).await;
    say(&format!("\n{NOISY} ships a bug: each page view now searches through its catalog."))?;
    thread::spawn(move || Visitor::log_in(gateway, NOISY)?.keep_searching_the_catalog());

    let suspect = loop {
        sleep(Duration::from_secs(1)).await;
        let suspect = monitor.overview(Range::Minutes).await.suspect;
        if let Some(suspect) = suspect.filter(has_big_key) {
            break suspect;
        }
    };
    say(&format!("\nThe dashboard says:\n\n  {}", verdict(&suspect).join("\n  ")))?;

    sleep(SETTLING).await;
    say("\nIts neighbours, before and now:\n")?;
    for now in monitor.overview(Range::Minutes).await.leaders {
        if now.id.as_str() != NOISY {
            say(&compare(&before, &now))?;
        }
    }
    say("\nThe fixes are buttons on the dashboard. Try limiting it.")
}

fn has_big_key(suspect: &Suspect) -> bool {
    suspect.fixes.iter().any(|fix| matches!(fix.action, Some(Action::Split { .. })))
}

fn compare(before: &Overview, now: &TenantRow) -> String {
    let then = before.leaders.iter().find(|row| row.id == now.id).map(|row| row.rates);
    let (id, then, now) = (now.id.as_str(), then.unwrap_or_default(), now.rates);
    let [p50, new_p50, p99, new_p99] =
        [then.p50_us, now.p50_us, then.p99_us, now.p99_us].map(micros);
    format!(
        "  {id:8} {:.0} -> {:.0} requests/s, median {p50} -> {new_p50}, p99 {p99} -> {new_p99}",
        then.requests_per_second, now.requests_per_second
    )
}
