//! A deployment that keeps trying does not do so in silence.

use std::net::TcpListener;

use super::*;
use crate::notifications::rules;
use crate::receiver::Receiver;

/// Gives the sandbox a kubeconfig whose server hangs up on everyone.
fn cut_off_cluster(sandbox: &Sandbox) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let kubeconfig = format!(
        "current-context: eu
clusters: [{{name: eu, cluster: {{server: 'http://{address}'}}}}]
contexts: [{{name: eu, context: {{cluster: eu, user: eu}}}}]
users: [{{name: eu, user: {{}}}}]"
    );
    std::fs::create_dir_all(sandbox.path("home/.kube")).unwrap();
    std::fs::write(sandbox.path("home/.kube/config"), kubeconfig).unwrap();
}

#[test]
fn a_long_outage_is_explained_and_told_of_once_and_fails_a_single_pass() {
    let receiver = Receiver::start();
    let sandbox = Sandbox::new();
    cut_off_cluster(&sandbox);
    let files = [
        ENVIRONMENTS,
        "#- k8s/app.yaml\n{apiVersion: v1, kind: ConfigMap, metadata: {name: api}}",
        &api_with("1", "manifests: [k8s]"),
        &ship("on: push, environment: production, stages: [{name: roll}]"),
        &rules(&receiver, &["name: pager, uses: webhook, on: failure, with: {url: 'URL/pager'}"]),
    ];
    sandbox.commit(&files.join("\n"));
    let daemon = sandbox.serve_at("01 09:00");
    sandbox.rest();
    let why = belay(&sandbox, "why api production").ok();
    assert_has(&why, "waits for the end of an outage, and keeps trying: cannot reach the cluster `eu`");

    for (tries, time) in [(2, "01 09:06"), (3, "01 09:12")] {
        sandbox.write_time(time);
        let log = || belay(&sandbox, "logs 1").stdout;
        wait_for("the next try", || (log().matches("cannot reach the cluster").count() >= tries).then_some(()));
        sandbox.rest();
    }
    sandbox.drain();
    let told = receiver.under("/pager");
    assert_eq!(told.len(), 1);
    assert_eq!(told[0].json["title"], "api in production (1) is held up by an outage");

    daemon.stop();
    assert_eq!(sandbox.once(&["--clock-file", &sandbox.text("clock")]).code, Some(1));
}
