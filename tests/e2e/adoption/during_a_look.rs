//! What becomes of the work that is asked for while belay cannot yet see its target.

use super::*;

const WITH_WEBHOOK: &str = "on: {push: {}, webhook: {inputs: {version: '${{ trigger.payload.tag }}'}}}";

fn observed_service_with_webhook() -> Sandbox {
    Sandbox::with(&[service(FROM_INPUT, OBSERVE), ship("").replace("on: push", WITH_WEBHOOK)].concat())
}

#[test]
fn a_webhooks_version_is_deployed_over_what_is_then_adopted() {
    let sandbox = observed_service_with_webhook();
    sandbox.shell_in("", "echo 7 > live; touch down");
    let _daemon = sandbox.serve_in_doubt(&["--adopt"]);
    call_ship(&sandbox, r#"{"tag": "8"}"#);
    sandbox.shell_in("", "rm down");
    assert_eq!(targets(&sandbox.settle()), ["api live live 8"]);
    assert_eq!(sandbox.journal(), ["live 8"]);
}

#[test]
fn a_webhook_does_not_bring_back_a_file_that_was_rolled_back() {
    let sandbox = observed_service_with_webhook();
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&format!("{INSTALL}note barred"));
    sandbox.belay(&["rollback", "api", "live", "--wait"]).ok();
    sandbox.belay(&["resume", "api", "live"]).ok();
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    sandbox.lose_state(daemon);

    sandbox.belay(&["restore", "../backup.tar"]).ok();
    sandbox.shell_in("", "touch down");
    let _daemon = sandbox.serve_in_doubt(&[]);
    call_ship(&sandbox, r#"{"tag": "1.0"}"#);
    assert_eq!(sandbox.verdicts(), ["skipped"]);
}
