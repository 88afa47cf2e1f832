//! New tags of an image, in a stand-in for a hosted registry that hands out tokens.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Json, Router};
use serde_json::json;

use crate::receiver::serve;
use crate::support::*;

const SERVICE: &str = "#- api.yaml
service: {name: api, artifacts: {primary: {image: shop/api, tag: '${{ inputs.version }}'}}}
";

#[derive(Default)]
struct Listing {
    tags: Mutex<Vec<&'static str>>,
    looks: AtomicUsize,
}

/// A daemon that follows the registry, and deploys each tag to `staging` and then `live`.
struct Follower {
    sandbox: Sandbox,
    listing: Arc<Listing>,
    daemon: Daemon,
}

/// `REALM` in the challenge is the address for tokens. As on Docker Hub, one without a scope opens nothing.
fn registry(challenge: &'static str, listing: Arc<Listing>) -> String {
    serve(Router::new().fallback(async move |request: Request| {
        let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap());
        if request.uri().path() == "/token" {
            let has_scope = request.uri().query() == Some("service=hub&scope=repository%3Ashop%2Fapi%3Apull");
            return Json(json!({"token": if has_scope { "pull" } else { "nothing" }})).into_response();
        }
        if header("authorization") != Some("Bearer pull") {
            let challenge = challenge.replace("REALM", &format!("http://{}/token", header("host").unwrap()));
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response();
        }
        let tags = listing.tags.lock().unwrap();
        listing.looks.fetch_add(1, Ordering::SeqCst);
        Json(json!({"tags": *tags})).into_response()
    }))
}

impl Follower {
    fn start() -> Self {
        Self::challenged(r#"Bearer realm="REALM",service="hub",scope="repository:shop/api:pull""#)
    }

    fn challenged(challenge: &'static str) -> Self {
        let listing = Arc::new(Listing { tags: vec!["1.0.0"].into(), ..Listing::default() });
        let host = registry(challenge, listing.clone()).replace("http://", "");
        let step = "'note ${{ env.name }} ${{ artifacts.primary.tag }}; [ ${{ artifacts.primary.tag }} != 6.6.6 ]'";
        let sandbox = Sandbox::with(&format!(
            "{SERVICE}#- places.yaml
environment: {{name: staging}}
---
environment: {{name: live}}
#- follow.yaml
pipeline:
  on:
    artifact:
      image: {host}/shop/api
      semver: '*'
      interval: 50ms
      insecure: true
      inputs: {{version: '${{{{ trigger.artifact.tag }}}}'}}
  inputs: {{version: {{required: true}}}}
  service: api
  stages: [{{environment: staging, steps: [{step}]}}, {{environment: live, steps: [{step}]}}]
#- hotfix.yaml
pipeline: {{inputs: {{version: {{required: true}}}}, service: api, environment: live, stages: [{{steps: [{step}]}}]}}"
        ));
        let follower = Self { daemon: sandbox.serve(&[]), sandbox, listing };
        follower.push(&[]);
        follower
    }

    /// Adds tags, and returns what was deployed by the time that the daemon had nothing more to do.
    fn push(&self, tags: &[&'static str]) -> Vec<String> {
        self.listing.tags.lock().unwrap().extend(tags);
        // The second round gives a run that has ended the chance to be followed by a wrong one.
        for _ in 0..2 {
            let before = self.listing.looks.load(Ordering::SeqCst);
            wait_for("two looks at the registry", || {
                let has_looked = self.listing.looks.load(Ordering::SeqCst) >= before + 2;
                assert!(!self.sandbox.read("daemon.log").contains("cannot list its tags"));
                has_looked.then_some(())
            });
            self.sandbox.rest();
        }
        self.sandbox.take_journal()
    }

    fn act(&self, command: &str) {
        self.sandbox.belay(&Vec::from_iter(command.split(' '))).ok();
    }

    fn restarted(self, meanwhile: impl FnOnce(&Sandbox)) -> Self {
        self.daemon.stop();
        meanwhile(&self.sandbox);
        Self { daemon: self.sandbox.serve(&[]), sandbox: self.sandbox, listing: self.listing }
    }
}

#[test]
fn a_token_is_asked_for_when_the_challenge_has_no_scope_or_no_quotes() {
    for challenge in [r#"Bearer realm="REALM",service="hub""#, "Bearer realm=REALM, service=hub"] {
        assert_eq!(Follower::challenged(challenge).push(&["1.1.0"]), ["staging 1.1.0", "live 1.1.0"]);
    }
}

#[test]
fn a_calendar_version_fires_and_deliveries_say_why_other_versions_do_not() {
    let follower = Follower::start();
    let tags = ["2026.02.0", "2026.01.0", "2026.03.0.1", "2026.04.0-rc1", "latest"];
    assert_eq!(follower.push(&tags), ["staging 2026.02.0", "live 2026.02.0"]);
    let deliveries = follower.sandbox.json(&["deliveries"]);
    assert_eq!(list(&deliveries).len(), 4, "{deliveries}");
    for (tag, why) in tags.iter().zip(["started run", "no higher than", "two or three numbers", "pre-release"]) {
        let delivery = list(&deliveries).iter().find(|delivery| delivery["event"].as_str().unwrap().ends_with(tag));
        assert_has(&delivery.unwrap().to_string(), why);
    }
}

#[test]
fn a_tag_that_comes_while_its_service_is_broken_deploys_once_that_is_mended() {
    let follower = Follower::start();
    follower.sandbox.push(&SERVICE.replace("artifacts", "artifactz"));
    assert_eq!(follower.push(&["1.1.0"]), [""; 0]);
    assert_eq!(follower.push(&["1.2.0"]), [""; 0]);
    follower.sandbox.push(SERVICE);
    assert_eq!(follower.push(&[]), ["staging 1.2.0", "live 1.2.0"]);
}

#[test]
fn a_paused_target_and_those_behind_it_get_the_tag_once_even_after_a_restart() {
    let follower = Follower::start();
    follower.act("pause api live");
    assert_eq!(follower.push(&["1.1.0"]), ["staging 1.1.0"]);
    let follower = follower.restarted(|_| {});
    follower.act("resume api live");
    assert_eq!(follower.push(&[]), ["live 1.1.0"]);

    follower.act("pause api staging");
    assert_eq!(follower.push(&["1.2.0"]), [""; 0]);
    follower.act("resume api staging");
    assert_eq!(follower.push(&[]), ["staging 1.2.0", "live 1.2.0"]);
}

#[test]
fn after_a_commit_the_stages_before_a_waiting_target_pass_again_first() {
    let follower = Follower::start();
    follower.act("pause api live");
    assert_eq!(follower.push(&["1.1.0"]), ["staging 1.1.0"]);
    follower.sandbox.push(&SERVICE.replace("name: api,", "name: api, variables: {SIZE: large},"));
    assert_eq!(follower.push(&[]), [""; 0]);
    follower.act("resume api live");
    assert_eq!(follower.push(&[]), ["staging 1.1.0", "live 1.1.0"]);
}

#[test]
fn a_build_that_ends_late_does_not_replace_a_later_one_under_a_pattern() {
    let follower = Follower::start();
    follower.sandbox.push(&format!(
        "#- follow.yaml\n{}",
        follower.sandbox.read("repo/follow.yaml").replace("semver: '*'", "pattern: 'main-[0-9]+'")
    ));
    follower.push(&[]);
    assert_eq!(follower.push(&["main-11"]), ["staging main-11", "live main-11"]);
    assert_eq!(follower.push(&["main-10"]), [""; 0]);
    assert_has(&follower.sandbox.belay(&["deliveries"]).ok(), "no higher than the tag main-11");
}

#[test]
fn a_tag_outlasts_a_freeze_and_a_pause_during_it() {
    let follower = Follower::start();
    follower.act("freeze --env live --reason incident");
    assert_eq!(follower.push(&["1.1.0"]), ["staging 1.1.0"]);
    follower.act("pause api live");
    follower.act("unfreeze --env live");
    assert_eq!(follower.push(&[]), [""; 0]);
    follower.act("resume api live");
    assert_eq!(follower.push(&[]), ["live 1.1.0"]);
}

#[test]
fn a_waiting_tag_does_not_follow_a_newer_version_or_its_own_failure() {
    let follower = Follower::start();
    follower.act("pause api staging");
    assert_eq!(follower.push(&["1.1.0"]), [""; 0]);
    follower.act("run hotfix --input version=1.5.0 --wait");
    follower.act("resume api staging");
    assert_eq!(follower.push(&[]), ["live 1.5.0", "staging 1.1.0"]);

    follower.act("pause api live");
    assert_eq!(follower.push(&["6.6.6"]), ["staging 6.6.6", "staging 1.1.0"]);
    follower.act("run follow --env staging --input version=1.1.0 --wait");
    follower.act("resume api live");
    assert_eq!(follower.push(&[]), ["staging 1.1.0"]);
}

#[test]
fn an_upgrade_deploys_no_tag_that_the_last_release_could_not_read() {
    let follower = Follower::start();
    let listing = follower.listing.clone();
    let follower = follower.restarted(|sandbox| {
        listing.tags.lock().unwrap().push("2026.02.0");
        let database = rusqlite::Connection::open(sandbox.path("state/state.db")).unwrap();
        let as_released = r#"UPDATE settings SET data = '{"seen": ["1.0.0"], "ignored": []}' WHERE key LIKE 'tags %'"#;
        assert_eq!(database.execute(as_released, []).unwrap(), 1);
    });
    assert_eq!(follower.push(&[]), [""; 0]);
    assert_eq!(follower.push(&["2026.03.0"]), ["staging 2026.03.0", "live 2026.03.0"]);
}

#[test]
fn a_renamed_pipeline_loses_neither_a_waiting_tag_nor_one_that_came_with_the_rename() {
    let follower = Follower::start();
    follower.push(&["1.1.0"]);
    follower.act("pause api live");
    assert_eq!(follower.push(&["1.2.0"]), ["staging 1.2.0"]);
    follower.sandbox.shell("git mv follow.yaml track.yaml");
    follower.sandbox.deploy("");
    follower.act("resume api live");
    assert_eq!(follower.push(&[]).last().unwrap(), "live 1.2.0");

    let listing = follower.listing.clone();
    let follower = follower.restarted(|sandbox| {
        sandbox.shell("git mv track.yaml watch.yaml");
        sandbox.commit("");
        listing.tags.lock().unwrap().push("1.3.0");
    });
    assert_eq!(follower.push(&[]), ["staging 1.3.0", "live 1.3.0"]);
}

mod needs_tls {
    use super::*;
    use crate::remotes::tls_proxy;

    #[test]
    #[ignore = "needs socat and openssl"]
    fn an_insecure_registry_gets_its_token_over_https_from_a_server_that_is_trusted() {
        let sandbox = Sandbox::new();
        let listing = Arc::new(Listing::default());
        let token_server = registry("", listing.clone());
        let (_, token_port) = token_server.rsplit_once(':').unwrap();
        let (_proxy, tls_port) = tls_proxy(&sandbox, token_port.parse().unwrap());
        let follow = |realm: &str, authority: &str| {
            let challenge = format!(r#"Bearer realm="{realm}",service="hub""#);
            let host = registry(challenge.leak(), listing.clone()).replace("http://", "");
            sandbox.commit(&format!(
                "#- follow.yaml
pipeline:
  on: {{artifact: {{image: '{host}/shop/api', semver: '*', insecure: true}}}}
  stages: [{{steps: [note new]}}]"
            ));
            let mut command = sandbox.command(BELAY);
            command.env("SSL_CERT_FILE", sandbox.path(authority)).args(["serve", "--repo", "."]);
            sandbox.start(&mut command)
        };
        let wait_for_looks = |count| wait_until("a look", || listing.looks.load(Ordering::SeqCst) >= count);
        let https_realm = format!("https://127.0.0.1:{tls_port}/token");

        let daemon = follow(&https_realm, "other.pem");
        assert_has(&sandbox.wait_for_problem("cannot list its tags").to_string(), "certificate");
        daemon.stop();

        let daemon = follow(&https_realm, "ca.pem");
        wait_for_looks(1);
        daemon.stop();

        // A bare container has no certificates at all, and plain HTTP needs none.
        sandbox.shell_in("", "touch none.pem");
        let _daemon = follow("REALM", "none.pem");
        wait_for_looks(2);
    }
}
