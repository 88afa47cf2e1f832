//! Rollbacks, holds and gates do what an operator expects, and what belay reports of them is true.

mod bars;
mod gates;
mod inputs;
mod outages;
mod outputs;
mod renames;
mod reports;
mod rollbacks;
mod soaking;

use serde_json::Value;

use crate::support::*;

/// Notes the environment and the tag. It fails for a tag with `bad` in it, or with a file `refuse-TAG` in the sandbox.
const DEPLOY: &str = "{run: 'tag=${{ artifacts.primary.tag }}; note $BELAY_ENVIRONMENT $tag; \
                      case $tag in *bad*) exit 1 ;; esac; test ! -e \"$SANDBOX/refuse-$tag\"'}";

const ENVIRONMENTS: &str = "#- staging.yaml
environment: {name: staging}
#- production.yaml
environment: {name: production}";

const UNRELATED: &str = "#- .gitignore\n*.log";

fn api(tag: &str) -> String {
    api_with(tag, "")
}

/// `more` is the rest of the service, as in `variables: {A: 1}`.
fn api_with(tag: &str, more: &str) -> String {
    format!("#- api.yaml\nservice: {{name: api, artifacts: {{primary: {{image: shop/api, tag: '{tag}'}}}}, {more}}}")
}

/// A pipeline `ship` for `api`. In `body`, `DEPLOY` stands for that step.
fn ship(body: &str) -> String {
    format!("#- ship.yaml\npipeline: {{name: ship, service: api, {}}}", body.replace("DEPLOY", DEPLOY))
}

const PUSH_TO_PRODUCTION: &str = "on: push, environment: production, stages: [{steps: [DEPLOY]}]";

/// Starts a daemon on `api` at a tag and on `more`, waits until it rests, and empties the journal.
fn started(tag: &str, more: &str) -> (Sandbox, Daemon) {
    let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}\n{}\n{more}", api(tag)));
    let daemon = sandbox.serve(&[]);
    sandbox.rest();
    sandbox.take_journal();
    (sandbox, daemon)
}

/// Production has had these tags, in this order.
fn released(tags: &[&str]) -> (Sandbox, Daemon) {
    let (sandbox, daemon) = started(tags[0], &ship(PUSH_TO_PRODUCTION));
    for tag in &tags[1..] {
        sandbox.deploy(&api(tag));
    }
    sandbox.take_journal();
    (sandbox, daemon)
}

fn belay(sandbox: &Sandbox, line: &str) -> Output {
    sandbox.belay(&Vec::from_iter(line.split(' ')))
}

/// Rolls production back, resumes it, and returns what the rollback printed.
fn roll_back_and_resume(sandbox: &Sandbox) -> String {
    let printed = belay(sandbox, "rollback api production --wait").ok();
    belay(sandbox, "resume api production").ok();
    sandbox.rest();
    printed
}

fn view(sandbox: &Sandbox, environment: &str) -> Value {
    let status = sandbox.json(&["status"]);
    list(&status["targets"]).iter().find(|target| target["environment"] == environment).unwrap().clone()
}

/// Runs each command that `why` gives as a hint for `api` in an environment.
fn follow_hint(sandbox: &Sandbox, environment: &str, pipeline: &str) -> String {
    let why = sandbox.json(&["why", "api", environment]);
    let reason = list(&why[0]["pipelines"]).iter().find(|reason| reason["pipeline"] == pipeline).unwrap().clone();
    let hint = reason["hint"].as_str().unwrap().to_owned();
    for command in hint.split('`').filter_map(|part| part.strip_prefix("belay ")) {
        belay(sandbox, command).ok();
    }
    sandbox.rest();
    hint
}

/// Production has had versions 1 and 2, from a stage that starts with an approval step.
fn released_twice_with_approval() -> (Sandbox, Daemon) {
    let (sandbox, daemon) =
        started("1", &ship("on: push, environment: production, stages: [{steps: [{approval: {}}, DEPLOY]}]"));
    belay(&sandbox, "approve 1 --wait").ok();
    sandbox.push(&api("2"));
    belay(&sandbox, "approve 2 --wait").ok();
    (sandbox, daemon)
}
