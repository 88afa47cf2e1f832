//! `POST /hooks/git` and `POST /hooks/pipelines/ID`.

use hmac::{Hmac, KeyInit, Mac};

use crate::http::{hook, hook_status};
use crate::support::*;

const SECRET: &str = "It's a Secret to Everybody";
const BEARER: (&str, &str) = ("authorization", "Bearer It's a Secret to Everybody");

const MONOREPO: &str = "#- services.yaml
service: {name: api, artifacts: {primary: {image: shop/api, tag: '${{ inputs.version }}'}}}
---
service: {name: web, artifacts: {primary: {image: shop/web, tag: '${{ inputs.version }}'}}}
#- release.yaml
pipeline:
  on:
    webhook:
      secret: ci
      if: trigger.headers[?'x-stage'].orValue('') != 'draft'
      inputs: {version: '${{ trigger.payload.tag }}'}
      select: {service: '${{ trigger.payload.service }}'}
  inputs: {version: {required: true}}
  service: all
  stages: [{steps: ['note ${{ artifacts.primary.image }}']}]
#- open.yaml
pipeline:
  on: webhook
  stages: [{steps: ['note ${{ trigger.user }} ${{ trigger.payload.text }}']}]";

/// Starts a daemon that knows [`SECRET`] and does not poll, and waits until it has settled.
fn serve(sandbox: &Sandbox, repo: &str) -> Daemon {
    let mut command = sandbox.command(BELAY);
    command.envs([("BELAY_SECRET_CI", SECRET), ("BELAY_SECRET_GIT_WEBHOOK", SECRET)]);
    let daemon = sandbox.start(command.args(["serve", "--poll", "1h", "--repo", repo]));
    sandbox.settle();
    daemon
}

/// Returns a body's HMAC-SHA256 under [`SECRET`], in hex.
fn sign(body: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes()).unwrap().chain_update(body);
    mac.finalize().into_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn each_git_host_wakes_the_fetcher_by_its_own_scheme() {
    // The test vector in GitHub's documentation.
    assert_eq!(sign("Hello, World!"), "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17");
    let sandbox = Sandbox::with(&app("0"));
    let _daemon = serve(&sandbox, &format!("file://{}", sandbox.text("repo")));
    let json = r#"{"ref": "refs/heads/main"}"#;
    let form = "payload=%7B%7D";
    let schemes = [
        ("GitHub", "x-hub-signature-256", format!("sha256={}", sign(json)), json),
        ("GitHub", "x-hub-signature-256", format!("sha256={}", sign(form)), form),
        ("GitLab", "x-gitlab-token", SECRET.to_owned(), json),
        ("Gitea", "x-gitea-signature", sign(json), json),
        ("Gitea", "x-gitea-signature", sign("{}"), form),
        ("Bitbucket", "x-hub-signature", format!("sha256={}", sign(json)), json),
    ];
    for (round, (host, header, proof, body)) in schemes.iter().enumerate() {
        sandbox.commit(&app(&format!("v{round}")));
        let truncated = &proof[..proof.len() - 1];
        let (status, why) = hook(&sandbox, "git", &[(header, truncated)], body);
        assert_eq!(status, 401, "{why}");
        assert_has(&why, host);
        assert_eq!(hook_status(&sandbox, "git", &[(header, proof)], body), 202);
        sandbox.settle();
    }

    assert_eq!(hook_status(&sandbox, "git", &[], json), 401);
    assert_eq!(hook_status(&sandbox, "git", &[("x-gitea-signature", &sign("{}"))], "payload=%7B%7D&payload=1"), 401);
    assert_eq!(sandbox.journal().len(), 7);
}

#[test]
fn a_push_counts_by_what_git_has_however_large_short_or_often_its_payload() {
    let sandbox = Sandbox::with(
        &app("1").replace("#- api.yaml", "#- é \"x\".yaml").replace("on: push", "on: {push: {paths: [none]}}"),
    );
    let repo = format!("file://{}", sandbox.text("repo"));
    let daemon = serve(&sandbox, &repo);
    sandbox.shell("sed -i 's/tag: 1/tag: 2/' é*; for commit in $(seq 30); do git commit -qam $commit; touch $(seq -f $commit-%g 14); git add .; done");

    // The payload is 5 MB, and lists only one of the files that changed.
    let payload = format!(r#"{{"commits": [{{"modified": ["30-1"], "message": "{}"}}]}}"#, "x".repeat(5_000_000));
    let send = |id: &str| {
        let signature = sign(&payload);
        let headers = [("x-hub-signature-256", signature.as_str()), ("x-github-delivery", id)];
        assert_eq!(hook_status(&sandbox, "git", &headers, &payload), 202);
    };
    for delivery_id in ["1", "1", "2"] {
        send(delivery_id);
    }
    sandbox.settle();

    // Neither another delivery nor one that names an older commit deploys anything.
    drop(daemon);
    let _daemon = serve(&sandbox, &repo);
    send("3");
    let older = format!(r#"{{"ref": "refs/heads/main", "after": "{}"}}"#, sandbox.shell("git rev-parse HEAD~30"));
    assert_eq!(hook_status(&sandbox, "git", &[("x-hub-signature-256", &sign(&older))], &older), 202);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

#[test]
fn one_pipeline_serves_many_services_and_a_key_is_remembered_across_a_crash() {
    let sandbox = Sandbox::with(MONOREPO);
    let daemon = serve(&sandbox, ".");
    let body = r#"{"service": "web", "tag": 1.10}"#;
    let signature = format!("sha256={}", sign(body));
    let key = ("idempotency-key", "build-7");
    let headers = [("x-hub-signature-256", signature.as_str()), key];
    let (status, first) = hook(&sandbox, "pipelines/release", &headers, body);
    drop(daemon);
    assert_eq!(status, 202, "{first}");
    assert_has(&first, r#""run":1"#);

    let _daemon = serve(&sandbox, ".");
    let (status, again) = hook(&sandbox, "pipelines/release", &headers, body);
    assert_eq!(status, 200, "{again}");
    assert_has(&again, r#""run":1"#);

    // The same key with another body is refused, a draft is ignored, and a form works as JSON does.
    let other = r#"{"service": "api", "tag": "2"}"#;
    assert_eq!(hook_status(&sandbox, "pipelines/release", &[BEARER, key], other), 422);
    assert_eq!(hook_status(&sandbox, "pipelines/release", &[BEARER, ("x-stage", "draft")], other), 200);
    let form = ("content-type", "application/x-www-form-urlencoded");
    assert_eq!(hook_status(&sandbox, "pipelines/release", &[BEARER, form], "service=api&tag=3"), 202);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["shop/web:1.10", "shop/api:3"]);
    assert_eq!(sandbox.verdicts(), ["accepted", "duplicate", "rejected", "ignored", "accepted"]);
}

#[test]
fn refusals_say_why_and_start_nothing() {
    let sandbox = Sandbox::with(MONOREPO);
    let _daemon = serve(&sandbox, ".");
    let large = " ".repeat((25 << 20) + 1);
    let deep = "[".repeat(100_000);
    for (headers, body, status, why) in [
        (&[][..], "{}", 401, "no signature or token"),
        (&[("authorization", "Bearer other")], "{}", 401, "not the trigger's secret"),
        (&[("x-hub-signature-256", "sha256=00")], "{}", 401, "does not match"),
        (&[BEARER], large.as_str(), 413, "25 MiB"),
        (&[BEARER], "{\"tag\": ", 422, "not valid JSON"),
        (&[BEARER], &deep, 422, "not valid JSON"),
        (&[BEARER], r#"{"service": "api"}"#, 422, "tag"),
        (&[BEARER], r#"{"service": "apj", "tag": "1"}"#, 422, "did you mean `api`"),
    ] {
        let (found, answer) = hook(&sandbox, "pipelines/release", headers, body);
        assert_eq!(found, status, "{answer}");
        assert_has(&answer, why);
    }
    assert_eq!(hook_status(&sandbox, "pipelines/nothing", &[BEARER], "{}"), 404);
    assert_eq!(sandbox.verdicts(), ["rejected"; 9]);

    // Too many calls meet the rate limit.
    let mut refusal = None;
    for _ in 0..1000 {
        let (status, answer) = hook(&sandbox, "pipelines/release", &[BEARER, ("x-stage", "draft")], "{}");
        if status == 429 {
            refusal = Some(answer);
            break;
        }
    }
    assert_has(&refusal.unwrap(), "120 calls");
    assert_eq!(sandbox.statuses(), [""; 0]);
}

#[test]
fn without_a_secret_it_takes_an_api_token_and_the_payload_stays_text() {
    let sandbox = Sandbox::with(MONOREPO);
    let _daemon = serve(&sandbox, ".");
    let text = "$(note again); ${{ secrets.ci }} <+secrets.ci>";
    let call = |role| {
        let token = format!("Bearer {}", sandbox.token(role, &["--role", role]));
        let body = serde_json::json!({ "text": text }).to_string();
        hook_status(&sandbox, "pipelines/open", &[("authorization", &token)], &body)
    };
    assert_eq!(hook_status(&sandbox, "pipelines/open", &[BEARER], ""), 401);
    assert_eq!(call("viewer"), 403);
    assert_eq!(call("deployer"), 202);
    sandbox.settle();
    assert_eq!(sandbox.journal(), [format!("deployer {text}")]);
}
