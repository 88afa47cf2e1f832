//! Requests to the daemon, and to the servers that tests start on loopback.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};

use reqwest::blocking::{Client, RequestBuilder};

use crate::support::*;

/// Returns a client that ignores the developer's proxy settings, and trusts no certificate.
pub fn client() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// Sends a request, and returns the response's status and body.
pub fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

/// Posts to the daemon's `/hooks/PATH`, and returns the response's status and body.
pub fn hook(sandbox: &Sandbox, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let url = format!("{}/hooks/{path}", sandbox.read("state/url"));
    let mut request = client().post(url).body(body.to_owned());
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    answer(request)
}

/// Like [`hook`], when only the status matters.
pub fn hook_status(sandbox: &Sandbox, path: &str, headers: &[(&str, &str)], body: &str) -> u16 {
    let (status, _) = hook(sandbox, path, headers, body);
    status
}

/// Returns the status of the daemon's `/readyz`: 200 if it is ready, and 503 if it is not.
pub fn readyz(sandbox: &Sandbox) -> u16 {
    let (status, _) = answer(client().get(format!("{}/readyz", sandbox.read("state/url"))));
    status
}

/// Returns a port for a server that is yet to start.
///
/// It is below those that the kernel hands out, so no other test's connection can take it in the meantime.
pub fn free_port() -> u16 {
    const FIRST: u32 = 20_000;
    const COUNT: u32 = 4000;
    static HANDED_OUT: AtomicU32 = AtomicU32::new(0);
    // Test programs that run at once start at different ports.
    let start = std::process::id() % 40 * 100;
    loop {
        let offset = (start + HANDED_OUT.fetch_add(1, Ordering::Relaxed)) % COUNT;
        let port = (FIRST + offset) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Waits until a URL answers, with any status.
pub fn wait_until_served(url: &str) {
    wait_for(url, || client().get(url).send().ok());
}
