//! The HTTP step, against a server on loopback.

use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};

use crate::http::free_port;
use crate::support::*;

/// A server that records each request.
///
/// `/status/N` answers with that status, `/to?URL` redirects, and `/hang` never answers. Any other path gives JSON.
struct Server {
    url: String,
    /// Each request's method, path, `authorization` and body.
    seen: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start() -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let shared_seen = seen.clone();
        let answer = async move |request: Request| {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let login = head.headers.get("authorization").map_or("-", |login| login.to_str().unwrap());
            let line = format!("{} {} {login} {}", head.method, head.uri, String::from_utf8_lossy(&body));
            shared_seen.lock().unwrap().push(line.trim().to_owned());
            if let Some(status) = head.uri.path().strip_prefix("/status/") {
                return status.parse::<StatusCode>().unwrap().into_response();
            }
            match head.uri.path() {
                "/hang" => std::future::pending().await,
                "/to" => Redirect::temporary(head.uri.query().unwrap()).into_response(),
                _ => ([("x-version", "7")], format!(r#"{{"id": 42, "login": "{login}"}}"#)).into_response(),
            }
        };
        Self { url: crate::receiver::serve(axum::Router::new().fallback(answer)), seen }
    }

    fn seen(&self) -> Vec<String> {
        self.seen.lock().unwrap().clone()
    }

    /// Makes a sandbox with a pipeline of these stages. `URL` in them stands for the server's.
    fn sandbox(&self, stages: &str) -> Sandbox {
        Sandbox::with(&format!(
            "#- body.txt\nfrom a file\n#- p.yaml\npipeline:\n  on: push\n  stages:\n{}",
            stages.replace("URL", &self.url)
        ))
    }
}

/// Lists the statuses of the first run's steps, in the order written.
fn step_statuses(sandbox: &Sandbox) -> Vec<String> {
    let run = sandbox.json(&["show", "1"]);
    let steps = list(&run["jobs"][0]["stages"][0]["steps"]);
    steps.iter().map(|step| step["status"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_request_carries_outside_text_as_text_and_publishes_its_answer() {
    let server = Server::start();
    let sandbox = server.sandbox(
        r#"    - steps:
        - id: ask
          uses: httpStep
          with:
            url: URL/a?q=${{ trigger.commit.message }}
            method: post
            headers: '{"Authorization": "Bearer ${{ secrets.api }}"}'
            body: '{"title": "${{ trigger.commit.message }}"}'
            assertion: response.code == 200 && response.headers['x-version'] == '7'
            output_vars: {id: fromJSON(response.body).id, login: fromJSON(response.body).login}
        - {uses: httpStep, with: {url: 'URL/to?/b', method: PUT, body_file: body.txt}}
        - run: note ${{ steps.ask.outputs.id }} <+steps.ask.output.httpResponseCode> ${{ steps.ask.outputs.login }}"#,
    );
    sandbox.shell(r#"git commit -q --amend -m 'a&b", "c": "d'"#);
    let mut command = sandbox.command(BELAY);
    Output::of(command.env("BELAY_SECRET_API", "sesame-9").args(["serve", "--once", "--repo", "."])).ok();
    let first = r#"POST /a?q=a%26b%22%2C%20%22c%22%3A%20%22d Bearer sesame-9 {"title": "a&b\", \"c\": \"d"}"#;
    assert_eq!(server.seen(), [first, "PUT /to?/b - from a file", "PUT /b - from a file"]);
    assert_eq!(sandbox.journal(), ["42 200 Bearer sesame-9"]);
    assert_eq!(sandbox.shell_in("", "grep -rl sesame-9 state || true"), "");
}

#[test]
fn each_way_to_fail_has_its_kind() {
    let server = Server::start();
    let other = Server::start();
    let step = |with: &str, kind: &str| {
        format!("        - {{uses: httpStep, with: {{{with}}}, on-failure: {{errors: {kind}, action: ignore}}}}\n")
    };
    // Each step ignores one kind of error, so a failure of any other kind would fail the run.
    let steps = [
        step("url: URL/status/401", "authentication"),
        step("url: URL/status/403", "authorization"),
        step("url: URL/status/500", "unknown"),
        step("url: URL/a, assertion: <+httpResponseCode> == 201", "unknown"),
        step(&format!("url: 'http://127.0.0.1:{}'", free_port()), "connectivity"),
        step(&format!("url: 'URL/to?{}', headers: {{x-key: a}}", other.url), "unknown"),
        step(&format!("url: 'URL/to?{}', method: POST, body_file: body.txt", other.url), "unknown"),
        step("url: URL/hang", "timeout").replace("uses:", "timeout: 1s, uses:"),
        step("url: URL/status/404, assertion: response.code == 404", "verification"),
    ];
    let sandbox = server.sandbox(&format!("    - steps:\n{}", steps.concat()));
    sandbox.once(&[]).ok();
    assert_eq!(step_statuses(&sandbox), [&["ignored"; 8][..], &["succeeded"]].concat());
    assert_has(&sandbox.belay(&["logs", "1"]).ok(), "got status 200, and its assertion is false");
    // Neither a header nor a body follows a redirect to another server.
    assert_eq!(other.seen(), [""; 0]);
}

#[test]
fn after_a_crash_only_a_request_that_reads_is_sent_again() {
    let server = Server::start();
    let sandbox = server.sandbox("    - steps: [{parallel: {steps: [{uses: httpStep, with: {url: URL/hang}}, {uses: httpStep, with: {url: URL/hang, method: POST}}]}}]");
    let wait_for_requests = |count| wait_until("the requests", || server.seen().len() == count);
    let daemon = sandbox.serve(&[]);
    wait_for_requests(2);
    drop(daemon);
    let _daemon = sandbox.serve(&[]);
    wait_for_requests(3);
    wait_until("the lost request", || sandbox.belay(&["show", "1"]).ok().contains("delegate-restart"));
    sandbox.belay(&["cancel", "1"]).ok();
    sandbox.settle();
    assert_eq!(server.seen()[2..], ["GET /hang -"]);
}

mod needs_tls {
    use super::*;

    #[test]
    #[ignore = "needs socat and openssl"]
    fn certificates_are_checked_and_presented() {
        let server = Server::start();
        let port = free_port();
        let step = |with| {
            format!(
                "{{uses: httpStep, with: {{url: 'https://127.0.0.1:{port}', {with}}}, on-failure: {{action: ignore}}}}"
            )
        };
        let login = "client_cert: own.pem, client_key: own.key";
        let steps = [
            format!("ca_cert: ca.pem, {login}"),
            format!("skip_verify: true, {login}"),
            format!("ca_cert: other.pem, {login}"),
            "ca_cert: ca.pem".into(),
        ];
        let sandbox = server.sandbox(&format!("    - steps: [{}]", steps.map(step).join(", ")));
        sandbox.shell(
            "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
             $new -subj /CN=authority -keyout ca.key -out ca.pem; $new -subj /CN=other -keyout other.key -out other.pem
             $new -subj /CN=own -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        );
        sandbox.commit("");

        let listen = format!("OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,cert=own.pem,key=own.key,cafile=ca.pem");
        let _proxy = sandbox.spawn(sandbox.command("socat").args([listen, server.url.replace("http://", "TCP:")]));
        wait_for("socat", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
        sandbox.once(&[]).ok();
        assert_eq!(step_statuses(&sandbox), ["succeeded", "succeeded", "ignored", "ignored"]);
    }
}
