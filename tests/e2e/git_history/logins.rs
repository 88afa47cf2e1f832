//! Where a Git token is sent. The servers are Git's own http backend on loopback, and `git` is the oracle.

use std::io::Write;
use std::sync::{Arc, Mutex};

use base64::Engine;

use crate::remotes::{Request, listen, run_backend};
use crate::support::*;

pub struct Server {
    pub port: u16,
    /// Every login that it has been sent.
    logins: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn logins(&self) -> Vec<String> {
        self.logins.lock().unwrap().clone()
    }
}

/// Serves the sandbox's repositories to `login`, or with `None` to anyone. Paths under `/moved` are redirected.
pub fn server(sandbox: &Sandbox, login: Option<&'static str>, moved_to: &str) -> Server {
    let root = sandbox.path("");
    let moved_to = moved_to.to_owned();
    let logins = Arc::new(Mutex::new(Vec::new()));
    let received = Arc::clone(&logins);
    let port = listen(move |mut stream| {
        let Some(request) = Request::read(&stream) else { return };
        let sent = basic_login(&request);
        if let Some(sent) = &sent {
            received.lock().unwrap().push(sent.clone());
        }
        let answer = if login.is_some() && sent.as_deref() != login {
            b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm=\"git\"\r\n\r\n".to_vec()
        } else if let Some(rest) = request.url.strip_prefix("/moved") {
            format!("HTTP/1.0 301 Moved\r\nLocation: {moved_to}{rest}\r\n\r\n").into_bytes()
        } else {
            run_backend(&root, &request)
        };
        let _ = stream.write_all(&answer);
    });
    Server { port, logins }
}

/// Returns the `user:password` that a request has been sent with.
fn basic_login(request: &Request) -> Option<String> {
    let encoded = request.header("authorization").strip_prefix("Basic ")?;
    let decoded = base64::prelude::BASE64_STANDARD.decode(encoded).unwrap();
    Some(String::from_utf8(decoded).unwrap())
}

fn git_reads(sandbox: &Sandbox, url: &str) -> bool {
    Output::of(sandbox.command("git").env("GIT_TERMINAL_PROMPT", "0").args(["ls-remote", url])).code == Some(0)
}

fn once(sandbox: &Sandbox, url: &str, token: &str, options: &[&str]) -> Output {
    let mut command = sandbox.command(BELAY);
    Output::of(command.env("BELAY_GIT_TOKEN", token).args(["serve", "--once", "--repo", url]).args(options))
}

#[test]
fn a_redirect_on_the_same_server_keeps_the_token() {
    let sandbox = Sandbox::with(&app("1"));
    let port = server(&sandbox, Some("x-access-token:s3cret"), "/repo/.git").port;
    let with_password = format!("http://x-access-token:s3cret@127.0.0.1:{port}/moved");
    assert!(git_reads(&sandbox, &with_password));
    once(&sandbox, &with_password, "", &[]).ok();
    sandbox.commit(&app("2"));
    once(&sandbox, &format!("http://127.0.0.1:{port}/moved"), "s3cret", &[]).ok();
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

#[test]
fn a_redirect_to_another_server_is_followed_without_the_token() {
    let sandbox = Sandbox::with(&app("1"));
    for login in [None, Some("x-access-token:s3cret")] {
        let other = server(&sandbox, login, "");
        let moved_to = format!("http://localhost:{}/repo/.git", other.port);
        let port = server(&sandbox, Some("x-access-token:s3cret"), &moved_to).port;
        let outcome = once(&sandbox, &format!("http://127.0.0.1:{port}/moved"), "s3cret", &[]);
        assert_eq!(other.logins(), [""; 0]);

        // belay succeeds exactly when Git does.
        let git_has_read = git_reads(&sandbox, &format!("http://x-access-token:s3cret@127.0.0.1:{port}/moved"));
        assert_eq!(git_has_read, login.is_none());
        if git_has_read {
            outcome.ok();
        } else {
            assert_has(&outcome.failed(), "gets no token");
        }
    }
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn a_token_alone_in_the_address_is_sent_as_git_sends_it() {
    let sandbox = Sandbox::with(&app("1"));
    let port = server(&sandbox, Some("s3/cret:"), "").port;
    let url = format!("http://s3%2Fcret@127.0.0.1:{port}/repo/.git");
    assert!(git_reads(&sandbox, &url));
    once(&sandbox, &url, "", &[]).ok();

    // The token is neither printed nor stored.
    let error = once(&sandbox, &url.replace("repo", "missing"), "", &[]).failed();
    assert!(!error.contains("cret@"), "{error}");
    assert_eq!(sandbox.shell("grep -rlE 's3(/|%2F)cret' ../state || true"), "");
}

#[test]
fn a_refused_token_points_to_the_user_name() {
    let sandbox = Sandbox::with(&app("1"));
    let url = format!("http://127.0.0.1:{}/repo/.git", server(&sandbox, Some("x-token-auth:s3cret"), "").port);
    assert_has(&once(&sandbox, &url, "s3cret", &[]).failed(), "`--git-user`");
    once(&sandbox, &url, "s3cret", &["--git-user", "x-token-auth"]).ok();
}

#[test]
fn a_token_for_an_http_address_off_loopback_is_refused_unless_it_is_allowed() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.shell("echo s3cret > ../token");
    let server = server(&sandbox, Some("x-access-token:s3cret"), "");
    // This is no loopback address, yet Linux connects it to the test's own server.
    let url = format!("http://0.0.0.0:{}/repo/.git", server.port);
    for (login, token, options) in [
        ("", "s3cret", &[][..]),
        ("", "", &["--git-token-file", "../token"]),
        ("x-access-token:s3cret@", "", &[]),
        ("s3cret@", "", &[]),
    ] {
        let refusal = once(&sandbox, &url.replace("//", &format!("//{login}")), token, options).failed();
        assert_has(&refusal, "--allow-http");
        assert!(!refusal.contains("s3cret"), "{refusal}");
    }
    assert_eq!(server.logins(), [""; 0]);
    once(&sandbox, &url, "s3cret", &["--allow-http"]).ok();
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn a_connectors_token_is_kept_off_plain_http_too() {
    let sandbox = Sandbox::new();
    sandbox.shell_in("", "git init -q -b main team; cd team; echo 1 > web.toml; git add -A; git commit -qm one");
    let server = server(&sandbox, Some("x-access-token:s3cret"), "");
    let url = format!("http://0.0.0.0:{}/team/.git", server.port);
    sandbox.commit(&format!(
        "#- team.yaml
connector: {{name: team, type: git, url: '{url}', token: s3cret}}
#- web.yaml
service: {{name: web, config_files: [{{store: {{type: github, spec: {{connector: team, branch: main, paths: [web.toml]}}}}}}]}}
#- ship.yaml
pipeline: {{on: push, service: web, stages: [{{steps: [note web]}}]}}"
    ));
    assert_has(&sandbox.once(&[]).failed(), &format!("{url} would cross the network in the clear"));
    assert_eq!(server.logins(), [""; 0]);
    sandbox.once(&["--allow-http"]).ok();
    assert_eq!(sandbox.journal(), ["web"]);
}

mod needs_tls {
    use super::*;

    #[test]
    #[ignore = "needs socat and openssl"]
    fn a_redirect_from_https_to_http_is_refused_unless_it_is_allowed() {
        let sandbox = Sandbox::with(&app("1"));
        let plain = server(&sandbox, None, "");
        let behind_tls = server(&sandbox, None, &format!("http://127.0.0.1:{}/repo/.git", plain.port));
        let (_proxy, port) = crate::remotes::tls_proxy(&sandbox, behind_tls.port);
        let once = |options: &[&str]| {
            let mut command = sandbox.command(BELAY);
            command.args(["serve", "--once", "--repo", &format!("https://127.0.0.1:{port}/moved")]).args(options);
            Output::of(command.env("BELAY_GIT_TOKEN", "s3cret").env("SSL_CERT_FILE", sandbox.path("ca.pem")))
        };
        assert_has(&once(&[]).failed(), "--allow-http");
        once(&["--allow-http"]).ok();
        assert_eq!(plain.logins(), [""; 0]);
    }
}
