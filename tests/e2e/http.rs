//! Requests to the daemon, and to the servers that tests start on loopback.

use std::net::TcpListener;

use reqwest::blocking::{Client, RequestBuilder};

use crate::support::*;

pub fn client() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

pub fn hook(sandbox: &Sandbox, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let request = client().post(format!("{}/hooks/{path}", sandbox.read("state/url"))).body(body.to_owned());
    answer(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
}

/// For a server that cannot pick a port and say which.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn wait_until_served(url: &str) {
    wait_for(url, || client().get(url).send().ok());
}
