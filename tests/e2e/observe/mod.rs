//! A service's `observe` script. The target is the sandbox's file `running`, which holds a version.

mod adoption;
mod drift;
mod interruptions;
mod rollbacks;

use serde_json::Value;

use crate::support::*;

const READ_VERSION: &str = r#"{script: 'cat "$SANDBOX/running" 2>/dev/null || true', settle: 1ms}"#;
const OFTEN: [&str; 2] = ["--drift-interval", "100ms"];

/// Returns the service `api` at a tag, with an `observe` unless that is empty.
fn service(tag: &str, observe: &str) -> String {
    let observe = if observe.is_empty() { String::new() } else { format!("  observe: {observe}\n") };
    format!(
        "#- api.yaml\nservice:\n  name: api\n  artifacts: {{primary: {{image: shop/api, tag: '{tag}'}}}}\n{observe}"
    )
}

/// Notes the tag, and puts it in `running` unless the file `stuck` exists. Then it fails if the tag is `bad`.
const PIPELINE: &str = r#"#- ship.yaml
pipeline:
  on: {push: {paths: [site]}}
  service: api
  stages:
    - steps:
        - env: {TAG: '${{ artifacts.primary.tag }}'}
          run: |
            note "$TAG"
            [ -e "$SANDBOX/stuck" ] && [ "$BELAY_ROLLBACK" = true ] && exit
            echo "$TAG" > "$SANDBOX/running.new"
            mv "$SANDBOX/running.new" "$SANDBOX/running"
            [ "$TAG" != bad ]
#- site/index.html
Hello
"#;

/// Starts a daemon that looks often, and waits until it has deployed a fixture.
fn deployed(fixture: &str) -> (Sandbox, Daemon) {
    let sandbox = Sandbox::with(fixture);
    let daemon = sandbox.serve(&OFTEN);
    sandbox.rest();
    (sandbox, daemon)
}

/// Changes the target behind belay's back.
fn set_running(sandbox: &Sandbox, printed: &str) {
    std::fs::write(sandbox.path("by-hand"), printed).unwrap();
    std::fs::rename(sandbox.path("by-hand"), sandbox.path("running")).unwrap();
}

/// Waits until a field of the first target contains some text, and returns that target.
fn wait_for_target(sandbox: &Sandbox, field: &str, text: &str) -> Value {
    let has_text = |status: &Value| status["targets"][0][field].to_string().contains(text);
    sandbox.wait_for_status(&format!("{text} in {field}"), has_text)["targets"][0].take()
}
