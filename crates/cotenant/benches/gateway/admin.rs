//! Every route of the admin API and every command that talks to a gateway, as tenants grow in number.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use cotenant_testkit::{Flavor, Server, eventually};
use serde_json::{Value, json};

use crate::{at_most, quantile};
use site::{Site, TOKEN, pool};

#[allow(dead_code)]
#[path = "../../tests/admin/site.rs"]
mod site;

const SIZES: [usize; 3] = [10, 1000, 10_000];
const IN_FORCE: &str = "A suspension closes a connection of the other gateway";
#[rustfmt::skip]
const READING_COMMANDS: [&str; 12] = [
    "tenant list", "tenant show ID", "token list", "audit", "usage", "top --once", "top ID --once",
    "key list ID", "job list", "migrate ID", "migrate --advise", "migrate --drain empty --dry-run",
];

struct Run {
    sites: [Site; 2],
    /// Each figure's name, with its value at each size so far.
    rows: Vec<(String, Vec<f64>)>,
    /// The tenant and the job that calls are about.
    id: String,
    job: String,
}

pub fn measure() {
    let servers = [Flavor::Redis8; 3].map(Server::start);
    let pools = ["main", "spare", "empty"].iter().zip(&servers).map(|(name, it)| pool(name, it));
    let file = String::from_iter(pools);
    let file = format!("{file}[tiers.free]\npools = ['main']\nmax_memory = '64mb'");
    let sites = [(); 2].map(|()| Site::start(&file));
    sites[0].meet(2);
    let (mut run, mut added) = (Run { sites, rows: Vec::new(), id: "".into(), job: "".into() }, 0);
    for size in SIZES {
        run.add(std::mem::replace(&mut added, size)..size);
        run.rest();
        // A split spends most of its time waiting, so the rest goes on meanwhile.
        run.begin_split();
        run.id = format!("api{size}");
        run.call_every_route();
        run.id = format!("cli{size}");
        run.run_every_command();
        run.merge();
        let began = Instant::now();
        run.sites[1].crash_and_restart();
        run.note("A restart after a crash, until ready", millis(began));
    }
    run.report();
}

fn millis(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}

impl Run {
    fn note(&mut self, name: &str, figure: f64) {
        match self.rows.iter_mut().find(|(known, _)| known == name) {
            Some((_, figures)) => figures.push(figure),
            None => self.rows.push((name.into(), vec![figure])),
        }
    }

    fn add(&mut self, numbers: std::ops::Range<usize>) {
        let mut times = Vec::from_iter(numbers.map(|number| {
            let new = json!({ "id": format!("t{number}"), "settings": { "tier": "free" } });
            let began = Instant::now();
            self.sites[0].ok("POST /tenants", new);
            millis(began)
        }));
        self.note("Adding them, median", quantile(&mut times, 0.5));
        self.note("Adding them, p99", quantile(&mut times, 0.99));
    }

    fn rest(&mut self) {
        thread::sleep(Duration::from_secs(1));
        let process = self.sites[0].process.as_ref().unwrap();
        let before = process.cpu_time();
        thread::sleep(Duration::from_secs(3));
        let (used, peak) = (process.cpu_time() - before, process.peak_memory_bytes());
        self.note("Idle CPU, ms per second", used.as_secs_f64() * 1000.0 / 3.0);
        self.note("Peak memory so far, MiB", (peak >> 20) as f64);
    }

    /// `route` is a method and a path below `/api/v1`, as in the OpenAPI document.
    fn send(&mut self, route: &str, query: &str, body: &[u8]) -> Vec<u8> {
        let line = route.replace("{id}", &self.id).replace("{job}", &self.job);
        let line = line.replace("{pool}", "main").replace("{name}", &self.id) + query;
        let line = if route == "GET /metrics" { line } else { line.replacen(' ', " /api/v1", 1) };
        let (repeats, mut reply) = (if route.starts_with("GET") { 3 } else { 1 }, Vec::new());
        let mut times = Vec::from_iter((0..repeats).map(|_| {
            let (began, status);
            (began, (status, reply)) = (Instant::now(), self.sites[0].exchange(&line, TOKEN, body));
            assert!(status < 300, "{line}: {}", String::from_utf8_lossy(&reply));
            millis(began)
        }));
        self.note(&format!("`{route}`"), quantile(&mut times, 0.5));
        reply
    }

    fn call(&mut self, route: &str, body: Value) -> Value {
        serde_json::from_slice(&self.send(route, "", body.to_string().as_bytes())).unwrap()
    }

    fn command(&mut self, line: &str) -> String {
        let began = Instant::now();
        let output = self.sites[0].cli(&line.replace("ID", &self.id).replace("JOB", &self.job));
        self.note(&format!("`cotenant {line}`"), millis(began));
        output
    }

    fn wait_for_job(&self, state: &str) {
        let line = format!("GET /jobs/{}", self.job);
        eventually(state, || self.sites[0].ok(&line, Value::Null)["state"] == state);
    }

    /// Begins the tenant's next move, without timing that, and waits until it can cut over.
    fn begin_move(&mut self, number: u32) {
        let route = format!("POST /tenants/{}/migration", self.id);
        self.sites[0].ok(&route, json!({ "to": "spare", "options": waiting_move() }));
        self.job = format!("move-{}-{number}", self.id);
        self.wait_for_job("waiting");
    }

    fn call_every_route(&mut self) {
        let none = || json!({});
        let new = json!({ "id": self.id, "settings": { "tier": "free" } });
        let url = self.call("POST /tenants", new)["url"].take();
        let mut client = self.sites[1].login(url.as_str().unwrap());
        client.ok("SET k v");
        let began = Instant::now();
        let closed_after = thread::scope(|scope| {
            let closing = scope.spawn(|| (client.read(), millis(began)).1);
            self.call("POST /tenants/{id}/suspend", none());
            closing.join().unwrap()
        });
        self.note(IN_FORCE, closed_after);
        self.call("POST /tenants/{id}/resume", none());
        self.call("PATCH /tenants/{id}", json!({ "settings": { "max_ops": 5000 } }));
        self.call("POST /tenants/{id}/passwords", none());
        self.call("DELETE /tenants/{id}/passwords/old", none());
        self.call("DELETE /tenants/{id}/passwords/read-only", none());
        self.call("POST /tokens", json!({ "name": self.id, "role": "admin" }));
        self.call("DELETE /tokens/{name}", none());
        let rdb = self.send("POST /tenants/{id}/export", "", b"");
        self.send("POST /tenants/{id}/import", "?existing=replace", &rdb);
        let purge = json!({ "kind": "purge", "tenant": self.id, "key": "k" });
        self.job = self.call("POST /jobs", purge)["job"]["id"].as_str().unwrap().into();
        self.wait_for_job("done");

        let routes = self.routes();
        for route in routes.iter().filter(|route| route.starts_with("GET")) {
            self.send(route, "", b"");
        }
        let state = self.sites[0].ok("GET /state/export", Value::Null);
        self.call("POST /state/import", state);
        self.call("POST /config/reload", none());
        self.call("PUT /tenants/{id}/place", json!({ "pool": "main" }));

        let aim = json!({ "to": "spare", "options": waiting_move() });
        self.call("POST /tenants/{id}/migration/preflight", aim.clone());
        self.call("POST /tenants/{id}/migration", aim);
        self.job = format!("move-{}-1", self.id);
        self.wait_for_job("waiting");
        for order in ["pause", "resume", "cancel"] {
            self.call(&format!("POST /jobs/{{job}}/{order}"), none());
        }
        self.wait_for_job("cancelled");
        for (number, order, end) in [(2, "abort", "cancelled"), (3, "cutover", "done")] {
            self.begin_move(number);
            self.call(&format!("POST /tenants/{{id}}/migration/{order}"), none());
            self.wait_for_job(end);
        }
        self.call("POST /tenants/{id}/migration/purge", none());
        self.call("POST /pools/{pool}/scan", none());
        self.send("DELETE /tenants/{id}", &format!("?confirm={}", self.id), b"");
        for route in routes {
            assert!(
                self.rows.iter().any(|row| row.0 == format!("`{route}`")),
                "{route} is untimed"
            );
        }
    }

    fn routes(&self) -> BTreeSet<String> {
        let document = self.sites[0].ok("GET /openapi.json", Value::Null);
        let paths = document["paths"].as_object().unwrap().iter();
        let routes = paths.flat_map(|(path, methods)| {
            let (path, methods) = (path.replace("/api/v1", ""), methods.as_object().unwrap());
            methods.keys().map(move |method| format!("{} {path}", method.to_uppercase()))
        });
        routes.collect()
    }

    fn begin_split(&mut self) {
        let fields = (0..2000).map(|n| ["HSET", "h", &n.to_string(), "v"].map(String::from).into());
        let site = &self.sites[0];
        site.login(&site.cli("tenant rotate t0")).pipeline(fields);
        self.command("key split t0 h --watch 0s --detach");
    }

    fn merge(&mut self) {
        eventually("the key is split", || {
            self.sites[0].ok("GET /jobs?tenant=t0", Value::Null)["jobs"][0]["state"] == "done"
        });
        self.command("key merge t0 h");
        self.command("key purge t0 h --yes");
    }

    fn run_every_command(&mut self) {
        self.command("tenant add ID tier=free");
        #[rustfmt::skip]
        let changes = [
            "tenant set ID max_ops=5000", "tenant rotate ID", "tenant revoke ID --old",
            "tenant suspend ID", "tenant resume ID", "token create ID --role admin",
            "token revoke ID", "reload", "migrate ID --to spare --dry-run",
        ];
        changes.iter().for_each(|line| _ = self.command(line));
        self.command("migrate ID --to spare --stop-before-cutover");
        self.job = format!("move-{}-1", self.id);
        READING_COMMANDS.iter().for_each(|line| _ = self.command(line));
        for line in ["job history JOB", "job pause JOB", "job resume JOB", "job cancel JOB"] {
            self.command(line);
        }
        for (number, order) in [(2, "--abort --yes"), (3, "--cutover")] {
            self.begin_move(number);
            self.command(&format!("migrate ID {order}"));
        }
        self.command("migrate ID --purge --yes");
        self.command("tenant remove ID --yes --no-wait");
    }

    fn report(&self) {
        println!("\nOperating two gateways, ms unless stated\n");
        println!("| Tenants | {} |\n|---|---|---|---|", SIZES.map(|it| it.to_string()).join(" | "));
        for (name, figures) in &self.rows {
            let figures = Vec::from_iter(figures.iter().map(|figure| format!("{figure:.1}")));
            println!("| {name} | {} |", figures.join(" | "));
        }
        println!();
        let (_, in_force) = self.rows.iter().find(|(name, _)| name == IN_FORCE).unwrap();
        at_most("ms until a change is in force, with 10,000 tenants", in_force[2], 1000.0);
    }
}

fn waiting_move() -> Value {
    json!({ "stop_before_cutover": true, "replace": true, "pace": 100, "max_pause_ms": 5000 })
}
