//! Clients that hold connections open cannot starve deployments or other clients.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::http::{answer, client};
use crate::support::*;

/// Serves with a limit on file descriptors that the daemon cannot raise.
fn serve_within(sandbox: &Sandbox, descriptors: usize, options: &[&str]) -> Daemon {
    let script = format!("ulimit -n {descriptors}; exec belay serve --repo . \"$@\"");
    let daemon = sandbox.start(sandbox.command("sh").args(["-c", &script, "sh"]).args(options));
    sandbox.settle();
    daemon
}

/// Opens connections that send `greeting`, and then stay silent.
fn connect(address: &str, count: usize, greeting: &str) -> Vec<TcpStream> {
    // The test needs more descriptors than the daemon may have.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum.map(|maximum| maximum.min(8192));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();

    let mut connections = Vec::new();
    for _ in 0..count {
        let mut connection = TcpStream::connect(address).unwrap();
        connection.write_all(greeting.as_bytes()).unwrap();
        connections.push(connection);
    }
    connections
}

/// It follows the journal, and so needs no connection of its own until the end.
fn assert_deploys_and_rolls_back(sandbox: &Sandbox) {
    sandbox.commit(&app("2"));
    sandbox.wait_for_notes(2);
    sandbox.commit(&app("bad"));
    sandbox.wait_for_notes(4);
    assert_eq!(sandbox.journal(), ["1", "2", "bad", "2"]);
}

fn assert_answers(url: &str) {
    let request = client().get(format!("{url}/healthz")).timeout(Duration::from_secs(25));
    let (status, _) = answer(request);
    assert_eq!(status, 200);
}

#[test]
fn idle_connections_stop_neither_a_deployment_nor_its_rollback_nor_an_operator() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = serve_within(&sandbox, 1024, &[]);
    let url = sandbox.read("state/url");
    let _idle = connect(url.trim_start_matches("http://"), 1020, "");
    assert_answers(&url);
    assert_deploys_and_rolls_back(&sandbox);
}

#[test]
fn requests_that_never_end_give_way_to_an_operator() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = serve_within(&sandbox, 256, &[]);
    let url = sandbox.read("state/url");
    let address = url.trim_start_matches("http://");
    let _in_headers = connect(address, 40, "GET / HTTP/1.1\r\nHost: x");
    let _in_body = connect(address, 40, "POST /login HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n");
    assert_answers(&url);
}

mod needs_tls {
    use super::*;

    #[test]
    #[ignore = "needs openssl"]
    fn connections_that_never_begin_a_handshake_stop_nothing_either() {
        let sandbox = Sandbox::with(&app("1"));
        sandbox.shell_in(
            "",
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem \
             -subj /CN=belay -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE",
        );
        let address = format!("127.0.0.1:{}", crate::http::free_port());
        let options = ["--listen", &address, "--tls-cert", "../tls.pem", "--tls-key", "../tls.key"];
        let _daemon = serve_within(&sandbox, 256, &options);
        let _idle = connect(&address, 252, "");

        let certificate = reqwest::Certificate::from_pem(sandbox.read("tls.pem").as_bytes()).unwrap();
        let secure = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([certificate]).build().unwrap();
        let (status, _) = answer(secure.get(format!("https://{address}/healthz")).timeout(Duration::from_secs(8)));
        assert_eq!(status, 200);
        assert_deploys_and_rolls_back(&sandbox);
    }
}
