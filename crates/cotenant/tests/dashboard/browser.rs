//! Headless Chromium, driven through ChromeDriver.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cotenant_testkit::{Process, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::request;

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";
const WIDTHS: [(&str, u32, u32); 2] = [("desktop", 1280, 860), ("phone", 375, 720)];

/// These keep it off the network.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --no-proxy-server \
    --disable-dev-shm-usage --hide-scrollbars";
const NO_NAMES: &str = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

pub struct Browser {
    port: u16,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (port, profile) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        let mut driver =
            Process::spawn(command.arg(format!("--port={port}")).stdout(Stdio::null()));
        assert!(driver.wait_for_port(port), "chromedriver, which scripts/test installs");
        let mut args = Vec::from_iter(FLAGS.split(' ').chain([NO_NAMES]).map(String::from));
        args.push(format!("--user-data-dir={}", profile.path().display()));
        // As root it does not start otherwise.
        args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": args},
            "goog:loggingPrefs": {"browser": "WARNING"},
        }}});
        let (status, reply) = request(port, "POST", "/session", "", &wanted.to_string());
        assert_eq!(status, 200, "{reply}");
        let reply: Value = reply.parse().unwrap();
        let session = format!("/session/{}", reply["value"]["sessionId"].as_str().unwrap());
        let browser = Self { port, session, _driver: driver, _profile: profile };
        browser.resize(WIDTHS[0].1, WIDTHS[0].2);
        browser
    }

    fn try_post(&self, path: &str, body: Value) -> Result<Value, String> {
        let path = format!("{}/{path}", self.session);
        match request(self.port, "POST", &path, "", &body.to_string()) {
            (200, reply) => Ok(reply.parse::<Value>().unwrap()["value"].take()),
            (_, reply) => Err(reply),
        }
    }

    fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).unwrap()
    }

    fn resize(&self, width: u32, height: u32) {
        let params =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.post(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    pub fn open(&self, port: u16, place: &str) {
        self.post("url", json!({"url": format!("http://127.0.0.1:{port}/#/{place}")}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn text(&self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap().into()
    }

    #[track_caller]
    fn until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !condition() {
            assert!(
                Instant::now() < deadline,
                "no {what:?} in:\n{}\n{:?}",
                self.text(),
                self.errors()
            );
            thread::sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.until(text, || self.text().contains(text));
    }

    /// The first button or link with this text, within what `scope` selects in XPath.
    #[track_caller]
    pub fn click(&self, scope: &str, text: &str) {
        let path = format!("{scope}//*[self::button or self::a][starts-with(., '{text}')]");
        self.until(text, || {
            let found = self.try_post("element", json!({"using": "xpath", "value": path}));
            let id = found.map(|it| it.as_object().unwrap().values().next().unwrap().clone());
            let click = |id: Value| {
                self.try_post(&format!("element/{}/click", id.as_str().unwrap()), json!({}))
            };
            id.and_then(click).is_ok()
        });
    }

    /// To whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)});
        self.post("actions", json!({"actions": [keyboard]}));
    }

    /// Since the last call: exceptions, failed requests, and whatever the security policy refused.
    pub fn errors(&self) -> Vec<String> {
        let log = self.post("se/log", json!({"type": "browser"}));
        log.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }

    /// At both widths the page fits sideways, shows no slip of the code, and has had no error.
    #[track_caller]
    pub fn check_page(&self, name: &str) {
        for (device, width, height) in WIDTHS.into_iter().rev() {
            self.resize(width, height);
            let excess = "Math.max(...[document.documentElement, ...document.querySelectorAll('.scroll, dialog')]
                .map((box) => box.scrollWidth - box.clientWidth))";
            self.screenshot(&format!("{name}-{device}"), width);
            assert_eq!(self.evaluate(excess), 0, "{name} is too wide on a {device}");
        }
        let text = self.text();
        assert!(
            !["undefined", "NaN", "null", "[object"].iter().any(|it| text.contains(it)),
            "{text}"
        );
        assert_eq!(self.errors(), [""; 0], "on {name}");
    }

    fn screenshot(&self, name: &str, width: u32) {
        let Some(dir) = env::var_os("SCREENSHOTS") else { return };
        let height = self.evaluate("document.documentElement.scrollHeight");
        let clip = json!({"x": 0, "y": 0, "width": width, "height": height, "scale": 1});
        let params = json!({"captureBeyondViewport": true, "clip": clip});
        let shot = self
            .post("goog/cdp/execute", json!({"cmd": "Page.captureScreenshot", "params": params}));
        let hex = self.evaluate(&format!("Uint8Array.fromBase64({}).toHex()", shot["data"]));
        let png = hex::decode(hex.as_str().unwrap()).unwrap();
        fs::write(std::path::Path::new(&dir).join(format!("{name}.png")), png).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request(self.port, "DELETE", &self.session, "", "");
    }
}
