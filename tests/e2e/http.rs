//! Requests to the daemon, and to the servers that tests start on loopback.

use std::net::TcpListener;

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

/// Returns a port that is free now, for a server that cannot pick its own and report it.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Waits until a URL answers, with any status.
pub fn wait_until_served(url: &str) {
    wait_for(url, || client().get(url).send().ok());
}
