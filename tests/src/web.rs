//! Plain requests, `drover ui`, and a headless Chromium under its WebDriver.

use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};

use crate::coordinator::binary;
use crate::process::word_after;
use crate::{Background, Coordinator, eventually};

fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
    config.http_status_as_error(false).build().into()
}

pub fn get(url: &str, headers: &[(&str, &str)]) -> http::Response<String> {
    let request =
        headers.iter().fold(agent().get(url), |it, (name, value)| it.header(*name, *value));
    request.call().unwrap().map(|mut body| body.read_to_string().unwrap())
}

pub struct Dashboard(Background);

impl Dashboard {
    pub fn start(coordinator: &Coordinator, options: &[&str]) -> Dashboard {
        let mut process = coordinator.spawn(&[&["ui"], options].concat(), "");
        eventually("it prints its link", 30, || {
            assert!(process.is_running(), "{}", process.so_far().text());
            process.so_far().stdout.ends_with('\n')
        });
        Dashboard(process)
    }

    /// The one that is not spent.
    pub fn link(&self) -> String {
        self.0.so_far().stdout.lines().last().unwrap().into()
    }

    pub fn page(&self, name: &str) -> String {
        format!("{}{name}", self.link().split_once('?').unwrap().0)
    }
}

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const RIGHT: &str = "\u{e014}";

pub struct Browser {
    session: String,
    width: u64,
    _driver: Background,
}

impl Browser {
    pub fn start() -> Browser {
        let driver = Background::start(Command::new("chromedriver").arg("--port=0"), "");
        let port = || word_after(&driver.so_far().stdout, "successfully on port ");
        eventually("chromedriver listens", 60, || port().is_some());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--hide-scrollbars",
        ];
        arguments.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let session = format!("http://127.0.0.1:{}/session", port().unwrap().trim_end_matches('.'));
        let mut browser = Browser { session, width: 1200, _driver: driver };
        let wishes = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let made = browser.post("", json!({"capabilities": {"alwaysMatch": wishes}}));
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser.resize(900);
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let mut answer =
            agent().post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let text = answer.body_mut().read_to_string().unwrap();
        assert!(answer.status().is_success(), "{path} {body}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    fn emulate(&self, command: &str, params: Value) -> Value {
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": format!("Emulation.{command}"), "params": params}),
        )
    }

    fn resize(&self, height: u64) {
        let metrics =
            json!({"width": self.width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.emulate("setDeviceMetricsOverride", metrics);
    }

    pub fn set_width(&mut self, width: u64) {
        self.width = width;
        self.resize(900);
    }

    pub fn prefer(&self, scheme: &str) {
        self.emulate(
            "setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Of all that match, as a person sees it.
    pub fn text(&self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        self.eval(&format!("{all}.map(it => it.innerText).join('\\n')")).as_str().unwrap().into()
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, words: &[&str]) {
        eventually(&format!("{selector} says {words:?}"), 90, || {
            let text = self.text(selector);
            words.iter().all(|it| text.contains(it))
        });
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.post("/actions", json!({"actions": [keyboard]}));
    }

    /// Exceptions, failed requests, and what the page's policy has blocked.
    pub fn complaints(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
    }

    /// Saves the whole page as `NAME.png`, in the folder `screenshots` beside the build's.
    pub fn photograph(&self, name: &str) {
        self.resize(
            self.eval("Math.ceil(document.body.getBoundingClientRect().height)").as_u64().unwrap(),
        );
        let answer: Value =
            serde_json::from_str(get(&format!("{}/screenshot", self.session), &[]).body()).unwrap();
        let image = base64::prelude::BASE64_STANDARD.decode(answer["value"].as_str().unwrap());
        let folder = binary("drover").with_file_name("../screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(format!("{name}.png")), image.unwrap()).unwrap();
        self.resize(900);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(agent().delete(&self.session).call());
    }
}
