//! Remote repositories, served on loopback by Git's own http backend and by sshd.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::support::*;

/// Hands each connection to `serve` on a thread of its own. Returns the port.
pub fn listen(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = std::sync::Arc::new(serve);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    port
}

/// Runs sshd with the sandbox's key `host`, for whoever has its key `user`. Returns the port.
pub fn sshd(sandbox: &Sandbox, more_settings: &str) -> u16 {
    let host = sandbox.text("host");
    let user = sandbox.text("user.pub");
    let settings = format!(
        "HostKey \"{host}\"\nAuthorizedKeysFile \"{user}\"\nStrictModes no\nPasswordAuthentication no\nUsePAM no\n{more_settings}"
    );
    let config = sandbox.path(&format!("sshd-{}", fastrand::u32(..)));
    std::fs::write(&config, settings).unwrap();
    listen(move |stream| {
        let socket = || std::os::fd::OwnedFd::from(stream.try_clone().unwrap());
        Command::new("/usr/sbin/sshd").arg("-if").arg(&config).stdin(socket()).stdout(socket()).status().unwrap();
    })
}

/// An HTTP request, as far as Git's backend needs it.
pub struct Request {
    method: String,
    pub url: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

impl Request {
    /// Returns `None` if the client sends no request line.
    pub fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let head: Vec<String> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut request_line = head.first()?.split(' ');
        let method = request_line.next()?.to_owned();
        let url = request_line.next()?.to_owned();
        let mut headers = HashMap::new();
        for line in &head {
            if let Some((name, value)) = line.split_once(": ") {
                headers.insert(name.to_lowercase(), value.to_owned());
            }
        }

        let mut request = Self { method, url, headers, body: Vec::new() };
        request.body = vec![0; request.header("content-length").parse().unwrap_or(0)];
        reader.read_exact(&mut request.body).unwrap();
        Some(request)
    }

    /// Takes a name in lower case. Returns an empty string if the request lacks that header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// Returns the response of `git http-backend` for the repositories under `root`.
pub fn run_backend(root: &std::path::Path, request: &Request) -> Vec<u8> {
    let (path, query) = request.url.split_once('?').unwrap_or((&request.url, ""));
    let mut backend = Command::new("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root);
    backend.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    backend.envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", request.header("content-type")),
        ("GIT_PROTOCOL", request.header("git-protocol")),
    ]);
    let mut backend = backend.spawn().unwrap();
    let _ = backend.stdin.take().unwrap().write_all(&request.body);
    let answer = backend.wait_with_output().unwrap().stdout;
    let status = if answer.starts_with(b"Status:") { "404 Not Found" } else { "200 OK" };
    [format!("HTTP/1.0 {status}\r\n").as_bytes(), &answer].concat()
}

/// Serves the sandbox's repositories to the user `x-access-token` with the password `s3cret`. Returns the port.
fn http_server(sandbox: &Sandbox) -> u16 {
    let root = sandbox.path("");
    listen(move |mut stream| {
        let Some(request) = Request::read(&stream) else { return };
        if request.header("authorization") != "Basic eC1hY2Nlc3MtdG9rZW46czNjcmV0" {
            let _ = stream.write_all(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic\r\n\r\n");
            return;
        }
        let _ = stream.write_all(&run_backend(&root, &request));
    })
}

/// Puts TLS in front of a port, and returns the proxy and its own port.
/// The sandbox's `ca.pem` has signed its certificate, and `other.pem` is an unrelated authority.
pub fn tls_proxy(sandbox: &Sandbox, backend: u16) -> (Daemon, String) {
    sandbox.shell_in(
            "",
            "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
             $new -subj /CN=authority -keyout ca.key -out ca.pem; $new -subj /CN=other -keyout other.key -out other.pem
             $new -subj /CN=git -keyout git.key -out git.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        );
    let forward = [
        "-dd",
        "OPENSSL-LISTEN:0,bind=127.0.0.1,fork,cert=../git.pem,key=../git.key,verify=0",
        &format!("TCP:127.0.0.1:{backend}"),
    ];
    let proxy = sandbox.spawn(sandbox.command("socat").args(forward));
    let port = wait_for("socat", || {
        // socat logs the address that it listens on.
        let log = sandbox.read("daemon.log");
        let (_, after_host) = log.split_once("127.0.0.1:")?;
        let (port, _) = after_host.split_once('\n')?;
        Some(port.to_owned())
    });
    (proxy, port)
}

#[test]
fn an_http_remote_needs_its_token_and_an_outage_changes_nothing() {
    let sandbox = Sandbox::with(&app("1"));
    let url = format!("http://127.0.0.1:{}/repo/.git", http_server(&sandbox));
    sandbox.shell("echo wrong > ../token");
    let _daemon = sandbox.serve_from(&url, &["--poll", "20ms", "--git-token-file", "../token"]);
    assert_has(&sandbox.wait_for_problem("cannot fetch").to_string(), "BELAY_GIT_TOKEN");
    sandbox.shell("echo s3cret > ../token");
    sandbox.settle();

    sandbox.shell("mv .git ../away");
    sandbox.wait_for_problem("cannot fetch");
    assert_eq!(targets(&sandbox.json(&["status"])), ["api default live 1"]);
    sandbox.shell("mv ../away .git");
    sandbox.deploy(&app("2"));
    assert_eq!(sandbox.journal(), ["1", "2"]);
    assert_eq!(sandbox.shell("grep -rl s3cret ../state ../daemon.log || true"), "");
}

#[test]
fn a_password_in_the_url_works_and_is_never_shown() {
    let sandbox = Sandbox::with(&app("1"));
    let port = http_server(&sandbox);
    let once = |path: &str| {
        sandbox.belay(&["serve", "--once", "--repo", &format!("http://x-access-token:s3cret@127.0.0.1:{port}/{path}")])
    };
    assert!(!once("missing").failed().contains("s3cret"));
    let good = once("repo/.git");
    assert!(!good.stderr.contains("s3cret"));
    good.ok();
    assert_eq!(sandbox.journal().len(), 1);
    assert_eq!(sandbox.shell("grep -rl s3cret ../state || true"), "");
}

#[test]
fn clashing_refs_and_a_damaged_mirror_do_not_wedge_the_fetch() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.shell("git branch x");
    let _daemon = sandbox.serve_from(
        &format!("file://{}", sandbox.text("repo")),
        &["--poll", "20ms", "--branch", "main", "--branch", "x*/**,x"],
    );
    sandbox.settle();

    // Git could not store `x` and `x/y` together, since one is a file and the other needs a folder.
    sandbox.shell("git branch -D x && git branch x/y");
    sandbox.wait_for_notes(2);
    sandbox.settle();

    let damages = [
        "touch $mirror/HEAD.lock $mirror/packed-refs.lock",
        "for pack in $mirror/objects/pack/*.pack; do chmod u+w $pack; echo junk > $pack.new; mv $pack.new $pack; done",
        "echo junk > $mirror/config",
    ];
    for (damage, tag) in damages.iter().zip(["2", "3", "4"]) {
        sandbox.shell_in("state/mirrors", &format!("mirror=$(echo */); {damage}"));
        sandbox.deploy(&app(tag));
    }

    sandbox.shell("git reset -q --hard HEAD~2");
    assert_eq!(sandbox.settle()["rewrites"][0]["ref"], "refs/heads/main");
    assert_eq!(sandbox.journal(), ["1", "1", "2", "3", "4", "2"]);
}

#[test]
fn a_remote_that_is_itself_shallow_works() {
    let sandbox = Sandbox::with(&app("0"));
    for tag in ["1", "2"] {
        sandbox.commit(&app(tag));
        sandbox.shell("rm -rf ../shallow && git clone -q --depth 1 --no-local . ../shallow");
        sandbox.belay(&["serve", "--once", "--repo", &format!("file://{}", sandbox.text("shallow"))]).ok();
    }
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

mod needs_sshd {
    use super::*;

    #[test]
    #[ignore = "needs sshd"]
    fn an_ssh_remote_needs_the_key_and_a_known_host() {
        let sandbox = Sandbox::with(&app("1"));
        sandbox
            .shell_in("", "for key in host user stranger; do ssh-keygen -qt ed25519 -N '' -f $key; done; touch known");
        let port = sshd(&sandbox, "");
        let url =
            format!("ssh://{}@127.0.0.1:{port}{}", sandbox.shell("id -un"), sandbox.text("repo").replace(' ', "%20"));
        let known = sandbox.text("known");
        let once = |key: &str| {
            let key = sandbox.text(key);
            sandbox.belay(&["serve", "--once", "--repo", &url, "--ssh-key", &key, "--ssh-known-hosts", &known])
        };
        assert_has(&once("user").failed(), "--ssh-known-hosts");
        sandbox.shell_in("", &format!("echo \"[127.0.0.1]:{port} $(cat host.pub)\" > known"));
        assert_has(&once("stranger").failed(), "--ssh-key");

        let _daemon = sandbox
            .serve_from(&url, &["--poll", "50ms", "--ssh-key", &sandbox.text("user"), "--ssh-known-hosts", &known]);
        sandbox.settle();
        sandbox.deploy(&app("bad"));
        assert_eq!(sandbox.journal(), ["1", "bad", "1"]);
    }
}

mod needs_tls {
    use super::*;

    #[test]
    #[ignore = "needs socat and openssl"]
    fn an_https_remote_must_have_a_trusted_certificate() {
        let sandbox = Sandbox::with(&app("1"));
        let (_proxy, port) = tls_proxy(&sandbox, http_server(&sandbox));
        let once = |authority| {
            let mut command = sandbox.command(BELAY);
            command.args(["serve", "--once", "--repo", &format!("https://127.0.0.1:{port}/repo/.git")]);
            Output::of(command.env("BELAY_GIT_TOKEN", "s3cret").env("SSL_CERT_FILE", sandbox.path(authority)))
        };
        assert_has(&once("other.pem").failed(), "SSL_CERT_FILE");
        once("ca.pem").ok();
        assert_eq!(sandbox.journal(), ["1"]);
    }
}
