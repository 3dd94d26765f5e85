//! Headless Chromium, driven through chromedriver's WebDriver protocol.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::Command;

use parking_lot::{Mutex, MutexGuard};
use tempfile::TempDir;

use crate::support::{Api, Connection, Json, Process, Value, json, outside, poll};

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
    // The browser ends when the driver's pipe closes, however the test ends.
    "--remote-debugging-pipe",
];
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// Browsers are heavy, so they run one at a time.
static TURN: Mutex<()> = Mutex::new(());

pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Process,
    _folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Browser {
    /// `None`, with a word of what is left out, on a machine that has no browser.
    pub fn start() -> Option<Self> {
        let (chromium, driver) = (outside::program("chromium")?, outside::program("chromedriver")?);
        let (turn, folder) = (TURN.lock(), tempfile::tempdir().unwrap());
        let log = folder.path().join("driver.log");
        let mut command = Command::new(driver);
        command.arg("--port=0").env("TMPDIR", folder.path()).stdout(File::create(&log).unwrap());
        let driver = Process::spawn(&mut command);
        let port = poll(|| {
            let said = fs::read_to_string(&log).unwrap();
            let port =
                said.split_once("successfully on port ").and_then(|(_, rest)| rest.split_once('.'));
            port.and_then(|(port, _)| port.parse().ok()).ok_or(said.clone())
        });
        let is_root = Command::new("id").arg("-u").output().unwrap().stdout == b"0\n";
        let flags: Vec<_> = FLAGS.into_iter().chain(is_root.then_some("--no-sandbox")).collect();
        let wanted = json!({
            "goog:chromeOptions": { "binary": chromium, "args": flags },
            "goog:loggingPrefs": { "browser": "ALL" },
        });
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        let mut browser = Self {
            address,
            session: "/session".into(),
            _driver: driver,
            _folder: folder,
            _turn: turn,
        };
        let started =
            browser.send("", json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        browser.session = format!("/session/{}", started.text("sessionId"));
        Some(browser)
    }

    fn request(&self, method: &str, path: &str, body: &str) -> Result<Value, String> {
        let path = format!("{}{path}", self.session);
        let answer = Connection::open(self.address)
            .and_then(|mut it| it.request(method, &path, &[], body.as_bytes()));
        let answer = answer.map_err(|error| error.to_string())?;
        if answer.status == 200 {
            Ok(answer.json()["value"].take())
        } else {
            Err(format!("{path}: {answer:?}"))
        }
    }

    fn send(&self, path: &str, body: Value) -> Result<Value, String> {
        self.request("POST", path, &body.to_string())
    }

    fn try_run(&self, script: &str) -> Result<Value, String> {
        self.send("/execute/sync", json!({ "script": script, "args": [] }))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.try_run(script).unwrap()
    }

    #[track_caller]
    pub fn go(&self, url: &str) {
        self.send("/url", json!({ "url": url })).unwrap();
    }

    /// Opens a page of the API's workspace.
    #[track_caller]
    pub fn open(&self, api: &Api, page: &str) {
        self.go(&api.url(&format!("/console/w/{}/{page}", api.workspace)));
    }

    #[track_caller]
    pub fn sign_in(&self, api: &Api) {
        self.go(&api.url("/console"));
        self.fill("key", &api.key);
        self.follow("Sign in");
    }

    #[track_caller]
    pub fn forget_cookies(&self) {
        self.request("DELETE", "/cookie", "").unwrap();
    }

    /// Looks again until it works, for a live page may replace an element at any time.
    #[track_caller]
    fn on(&self, xpath: &str, command: &str, body: Value) {
        poll(|| {
            let found = self.send("/element", json!({ "using": "xpath", "value": xpath }))?;
            self.send(&format!("/element/{}/{command}", found.text(ELEMENT)), body.clone())
        });
    }

    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) {
        let field = format!("//*[@name='{name}']");
        self.on(&field, "clear", json!({}));
        self.on(&field, "value", json!({ "text": text }));
    }

    /// Clicks the first link, button or heading of a section that has this label.
    #[track_caller]
    pub fn click(&self, label: &str) {
        let control = "*[self::a or self::button or parent::summary]";
        self.on(&format!("//{control}[normalize-space()='{label}']"), "click", json!({}));
    }

    /// Clicks, and waits for the next page.
    #[track_caller]
    pub fn follow(&self, label: &str) {
        self.leave(|| self.click(label));
    }

    /// Clicks, agrees to the question that follows, and waits for the next page.
    #[track_caller]
    pub fn confirm(&self, label: &str) {
        self.click(label);
        self.leave(|| self.on("//dialog[@open]//button[@value='yes']", "click", json!({})));
    }

    #[track_caller]
    pub fn leave(&self, how: impl FnOnce()) {
        self.run("window.isOld = true");
        how();
        poll(|| match self.try_run("return !window.isOld && document.readyState")? {
            state if state == "complete" => Ok(()),
            _ => Err("the next page has not loaded".into()),
        });
    }

    /// All the text inside the first element that a CSS selector finds.
    #[track_caller]
    pub fn text_of(&self, selector: &str) -> String {
        let text =
            self.run(&format!("return document.querySelector({}).textContent", json!(selector)));
        text.as_str().unwrap().into()
    }

    /// Waits until the page shows this text.
    #[track_caller]
    pub fn sees(&self, expected: &str) {
        poll(|| match self.try_run("return document.body.innerText")? {
            text if text.as_str().is_some_and(|text| text.contains(expected)) => Ok(()),
            text => Err(format!("{expected:?} is not in {text}")),
        });
    }

    /// Script errors and breaches of the content security policy, since the last call.
    pub fn complaints(&self) -> Vec<Value> {
        let log = self.send("/se/log", json!({ "type": "browser" })).unwrap();
        let is_complaint =
            |entry: &&Value| entry["level"] == "SEVERE" && entry["source"] != "network";
        log.as_array().unwrap().iter().filter(is_complaint).cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.request("DELETE", "", "");
    }
}
