//! A form or a webhook does what its sender meant, once, or says why not.

use regex::Regex;

use crate::dashboard::{Visit, proof};
use crate::http::hook;
use crate::support::*;

fn admin(sandbox: &Sandbox) -> Visit {
    Visit::with(sandbox, &sandbox.read("state/token"))
}

/// Returns the hidden fields of a page's first form for an action.
fn form_fields(page: &str, action: &str) -> Vec<(String, String)> {
    let (_, from_form) = page.split_once(&format!("action=\"/do/{action}\"")).unwrap();
    let (form, _) = from_form.split_once("</form>").unwrap();
    let field = Regex::new(r#"type="hidden" name="([^"]+)" value="([^"]*)""#).unwrap();
    field.captures_iter(form).map(|found| (found[1].to_owned(), found[2].to_owned())).collect()
}

/// Sends a form, and returns the path that it leads to.
fn submit(visit: &Visit, action: &str, fields: &[(String, String)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let response = visit.post(&format!("/do/{action}"), &fields).send().unwrap();
    assert_eq!(response.status(), 303);
    response.headers()["location"].to_str().unwrap().to_owned()
}

#[test]
fn a_form_that_is_sent_twice_acts_once_and_a_new_page_acts_again() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&app("2"));
    let visit = admin(&sandbox);
    let send_twice = |page: &str, action: &str| {
        let fields = form_fields(&visit.page(page), action);
        let first = submit(&visit, action, &fields);
        sandbox.settle();
        assert_eq!(submit(&visit, action, &fields), first);
        sandbox.settle();
        first
    };
    assert_eq!(send_twice("/start", "run"), "/runs/3");
    assert_eq!(send_twice("/start", "run"), "/runs/4");
    sandbox.deploy(&app("bad"));
    assert_eq!(send_twice("/runs/5", "retry"), "/runs/6");
    assert_eq!(send_twice("/target?service=api", "rollback"), "/runs/7");
    assert_eq!(sandbox.statuses().len(), 7);
}

#[test]
fn going_on_with_a_required_input_left_empty_is_an_error_that_names_it() {
    let sandbox = Sandbox::with(
        "#- ask.yaml
pipeline:
  on: push
  inputs:
    size: {required: true, execution_input: true}
    zone: {required: true, execution_input: true}
  stages: [{steps: ['note ${{ inputs.size }} ${{ inputs.zone }}']}]",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.rest();
    let visit = admin(&sandbox);
    let proof = proof(&visit.page("/runs/1"));
    let go_on = |size: &str, zone: &str| {
        let fields = [("proof", &*proof), ("run", "1"), ("input:size", size), ("input:zone", zone)];
        crate::http::answer(visit.post("/do/input", &fields).header("x-belay-script", "1"))
    };
    for (size, missing) in [("", "size"), ("3", "zone")] {
        let (status, text) = go_on(size, "");
        assert_eq!(status, 422, "{text}");
        assert_has(&text, &format!("The input `{missing}` is required"));
    }
    assert_has(&sandbox.belay(&["input", "1"]).failed(), "the input `size` is required");

    let (status, _) = go_on("3", "eu");
    assert_eq!(status, 200);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["3 eu"]);
}

#[test]
fn a_run_form_whose_pipeline_breaks_or_goes_says_so_and_never_becomes_another_pipelines() {
    let sandbox = Sandbox::with(
        "#- backup.yaml\npipeline: {stages: [{steps: [note backup]}]}\n#- wipe.yaml\npipeline: {stages: [{steps: [note wipe]}]}",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let visit = admin(&sandbox);
    assert_has(&visit.page("/start"), "Run backup");

    sandbox.deploy("#- backup.yaml\npipeline: {stages: [{stepps: [note backup]}]}");
    for path in ["/start", "/start?pipeline=backup"] {
        let page = visit.page(path);
        assert_has(&page, "is broken: backup.yaml:1:");
        assert!(!page.contains("/do/run"), "{page}");
    }

    sandbox.shell("git rm -q backup.yaml");
    sandbox.deploy("");
    let page = visit.page("/start?pipeline=backup");
    assert_has(&page, "has no pipeline <code>backup</code>");
    assert!(!page.contains("/do/run"), "{page}");
}

#[test]
fn a_hosts_test_of_a_webhook_is_ignored() {
    let sandbox = Sandbox::with("#- ship.yaml\npipeline: {on: webhook, stages: [{steps: [note deployed]}]}");
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let bearer = format!("Bearer {}", sandbox.read("state/token").trim());
    let send = |headers: &[(&str, &str)], body: &str| {
        let (status, _) = hook(&sandbox, "pipelines/ship", headers, body);
        status
    };
    let call = |event, body| send(&[("authorization", &bearer), event], body);

    assert_eq!(call(("x-github-event", "ping"), r#"{"zen": "Be brief.", "hook_id": 1}"#), 200);
    assert_eq!(call(("x-event-key", "diagnostics:ping"), r#"{"test": true}"#), 200);
    assert_eq!(call(("x-gitea-event", "push"), r#"{"before": "aa", "after": "aa"}"#), 200);
    assert_eq!(send(&[("x-github-event", "ping")], "{}"), 401);
    assert_eq!(call(("x-gitea-event", "push"), r#"{"before": "aa", "after": "bb"}"#), 202);
    sandbox.settle();
    assert_eq!(sandbox.verdicts(), ["ignored", "ignored", "ignored", "rejected", "accepted"]);
    assert_eq!(sandbox.journal(), ["deployed"]);
}

#[test]
fn a_run_form_that_is_left_as_it_came_keeps_the_version_that_someone_gave() {
    let sandbox = Sandbox::with(
        "#- api.yaml
service:
  id: api
  artifacts:
    primary: {image: shop/api, tag: '${{ inputs.version }}'}
    sidecars: [{id: proxy, image: shop/proxy, tag: '${{ inputs.sidecar }}'}]
#- ship.yaml
pipeline:
  inputs:
    version: {default: '1'}
    sidecar: {enum: ['1', '2'], default: '1'}
  service: api
  stages: [{steps: ['note ${{ inputs.version }} ${{ inputs.sidecar }}']}]",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["run", "ship", "--input", "version=5", "--input", "sidecar=2", "--wait"]).ok();
    let visit = admin(&sandbox);
    let page = visit.page("/start");
    // A browser sends a field's `value`, and a list's first option.
    assert_has(&page, r#"<input name="input:version" placeholder="default: 1" autocomplete="off" spellcheck="false">"#);
    assert_has(&page, r#"<select name="input:sidecar"><option value="">"#);

    let mut fields = form_fields(&page, "run");
    fields.extend(["input:version", "input:sidecar"].map(|name| (name.to_owned(), String::new())));
    submit(&visit, "run", &fields);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["5 2", "5 2"]);
}
