//! Targets that no plan lists, because a run's inputs choose them.

use super::*;

const SHIP_ANYWHERE: &str = "#- ship.yaml
environment: {name: live}
---
pipeline:
  on: {webhook: {inputs: {place: '${{ trigger.payload.place }}'}}}
  inputs: {place: {required: true}, version: {default: '1.0'}}
  stages: [{service: api, environment: '${{ inputs.place }}', steps: ['./install ${{ artifacts.primary.tag }}']}]
";

#[test]
fn a_webhook_gives_one_no_default_until_fresh_allows_it() {
    let sandbox = Sandbox::with(&[INSTALL, SHIP_ANYWHERE, &service(FROM_INPUT, "")].concat());
    sandbox.serve_in_doubt(&[]).stop();
    let daemon = sandbox.serve_in_doubt(&[]);
    call_ship(&sandbox, r#"{"place": "live"}"#);
    assert_eq!(sandbox.verdicts(), ["skipped"]);
    daemon.stop();

    let _daemon = sandbox.serve_in_doubt(&["--fresh"]);
    call_ship(&sandbox, r#"{"place": "live", "again": true}"#);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["live 1.0"]);
}
