//! Drives headless Chromium through chromedriver's WebDriver API.

use base64::Engine;
use serde_json::{Value, json};

use crate::http::*;
use crate::support::*;

pub struct Browser {
    session: String,
    _driver: Daemon,
}

impl Browser {
    pub fn start(sandbox: &Sandbox) -> Self {
        let port = free_port();
        let url = format!("http://127.0.0.1:{port}");
        let _driver =
            sandbox.spawn(sandbox.command("chromedriver").arg(format!("--port={port}")).arg("--log-level=SEVERE"));
        wait_until_served(&format!("{url}/status"));
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync \
                     --disable-dev-shm-usage --no-proxy-server --hide-scrollbars --window-size=1280,900";
        // Only loopback has a name, so nothing else is ever asked for.
        let only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost";
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let arguments = Vec::from_iter(flags.split_whitespace().chain([only_loopback]).chain(as_root));
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let answer: Value = client()
            .post(format!("{url}/session"))
            .json(&json!({"capabilities": {"alwaysMatch": wanted}}))
            .send()
            .unwrap()
            .json()
            .unwrap();
        let id = answer["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{answer}"));
        Self { session: format!("{url}/session/{id}"), _driver }
    }

    fn try_call(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let response = client().post(format!("{}/{path}", self.session)).json(body).send().unwrap();
        let (is_fine, mut answer) = (response.status().is_success(), response.json::<Value>().unwrap());
        if is_fine { Ok(answer["value"].take()) } else { Err(answer) }
    }

    fn call(&self, path: &str, body: &Value) -> Value {
        self.try_call(path, body).unwrap()
    }

    pub fn devtools(&self, command: &str, parameters: &Value) -> Value {
        self.call("goog/cdp/execute", &json!({"cmd": command, "params": parameters}))
    }

    pub fn go(&self, url: &str) {
        self.call("url", &json!({"url": url.trim()}));
    }

    pub fn eval(&self, expression: &str) -> Value {
        self.try_call("execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
            .unwrap_or_default()
    }

    pub fn until(&self, expression: &str) {
        wait_for(expression, || (self.eval(expression) == true).then_some(()));
    }

    /// Waits until something that matches a selector shows a text.
    pub fn sees(&self, selector: &str, text: &str) {
        self.until(&format!("[...document.querySelectorAll({})].some(found => found.checkVisibility() && (found.innerText ?? found.textContent).includes({}))", json!(selector), json!(text)));
    }

    /// The page may change between finding an element and using it, so both are tried until they work.
    fn with_element(&self, selector: &str, action: &str, body: &Value) {
        wait_for(selector, || {
            let found = self.try_call("element", &json!({"using": "css selector", "value": selector})).ok()?;
            self.try_call(&format!("element/{}/{action}", found.as_object()?.values().next()?.as_str()?), body).ok()
        });
    }

    pub fn click(&self, selector: &str) {
        self.with_element(selector, "click", &json!({}));
    }

    pub fn fill(&self, selector: &str, text: &str) {
        self.with_element(selector, "value", &json!({"text": text}));
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let actions = Vec::from_iter(
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))),
        );
        self.call("actions", &json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}));
    }

    pub fn emulate(&self, width: u32, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            &json!({"width": width, "height": 800, "deviceScaleFactor": 1.5, "mobile": false}),
        );
        self.devtools(
            "Emulation.setEmulatedMedia",
            &json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Lists what the console has had to say: errors in scripts, failed requests and what the page's policy has blocked.
    pub fn errors(&self) -> Vec<String> {
        column(&self.call("se/log", &json!({"type": "browser"})), "message")
    }

    /// Saves the whole page, if `SCREENSHOTS` names a folder.
    pub fn screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else { return };
        let clip = self.eval("{x: 0, y: 0, scale: 1, width: document.documentElement.clientWidth, height: Math.min(2400, document.body.scrollHeight)}");
        let shot = self.devtools("Page.captureScreenshot", &json!({"captureBeyondViewport": true, "clip": clip}));
        let bytes = base64::prelude::BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), bytes).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- page {}\n{}",
                self.eval("location.href"),
                self.eval("document.body.innerText").as_str().unwrap_or_default()
            );
        }
        let _ = client().delete(&self.session).send();
    }
}
