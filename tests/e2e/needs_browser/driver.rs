//! Drives headless Chromium through chromedriver's WebDriver API.

use base64::Engine;
use serde_json::{Value, json};

use crate::http::*;
use crate::support::*;

const CHROMIUM_FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--window-size=1280,900",
    // Only loopback has a name, so nothing else is ever asked for.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
];

pub struct Browser {
    session_url: String,
    _driver: Daemon,
}

impl Browser {
    pub fn start(sandbox: &Sandbox) -> Self {
        let port = free_port();
        let url = format!("http://127.0.0.1:{port}");
        let mut command = sandbox.command("chromedriver");
        let driver = sandbox.spawn(command.arg(format!("--port={port}")).arg("--log-level=SEVERE"));
        wait_until_served(&format!("{url}/status"));

        let mut flags = CHROMIUM_FLAGS.to_vec();
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let request = client().post(format!("{url}/session")).json(&json!({"capabilities": {"alwaysMatch": wanted}}));
        let answer: Value = request.send().unwrap().json().unwrap();
        let id = answer["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{answer}"));
        Self { session_url: format!("{url}/session/{id}"), _driver: driver }
    }

    fn try_call(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let response = client().post(format!("{}/{path}", self.session_url)).json(body).send().unwrap();
        let is_success = response.status().is_success();
        let mut answer: Value = response.json().unwrap();
        if is_success { Ok(answer["value"].take()) } else { Err(answer) }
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

    /// Returns the value of a JavaScript expression, or null if it throws.
    pub fn eval(&self, expression: &str) -> Value {
        self.try_call("execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
            .unwrap_or_default()
    }

    /// Waits until a JavaScript expression is true.
    pub fn until(&self, expression: &str) {
        wait_for(expression, || (self.eval(expression) == true).then_some(()));
    }

    /// Waits until something that matches a selector shows a text.
    pub fn sees(&self, selector: &str, text: &str) {
        let elements = format!("[...document.querySelectorAll({})]", json!(selector));
        let has_text = format!("(found.innerText ?? found.textContent).includes({})", json!(text));
        self.until(&format!("{elements}.some(found => found.checkVisibility() && {has_text})"));
    }

    /// The page may change between finding an element and using it, so both are tried until they work.
    fn with_element(&self, selector: &str, action: &str, body: &Value) {
        wait_for(selector, || {
            let found = self.try_call("element", &json!({"using": "css selector", "value": selector})).ok()?;
            let id = found.as_object()?.values().next()?.as_str()?;
            self.try_call(&format!("element/{id}/{action}"), body).ok()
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
        let mut actions = Vec::new();
        for key in keys.chars() {
            actions.push(json!({"type": "keyDown", "value": key}));
            actions.push(json!({"type": "keyUp", "value": key}));
        }
        self.call("actions", &json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}));
    }

    /// Sets the window's width, and whether the system's colour scheme is `light` or `dark`.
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
            let address = self.eval("location.href");
            let text = self.eval("document.body.innerText");
            eprintln!("--- page {address}\n{}", text.as_str().unwrap_or_default());
        }
        let _ = client().delete(&self.session_url).send();
    }
}
