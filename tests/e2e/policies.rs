//! Rego policies, and signed commits.

use crate::support::*;

const RULES: &str = r#"#- rules.rego
package belay

deny contains "pin a version" if input.artifacts.primary.tag == "latest"
warn contains "that is a test build" if endswith(input.artifacts.primary.tag, "-rc")
"#;

#[test]
fn a_policy_denies_and_warns_in_validate_in_plan_and_before_a_run() {
    let sandbox = Sandbox::with(&(app("1-rc") + RULES));
    assert_has(&sandbox.belay(&["validate"]).ok(), "that is a test build");
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    assert_has(&sandbox.belay(&["show", "1"]).ok(), "that is a test build");

    sandbox.write(&app("latest"));
    for command in ["validate", "plan"] {
        assert_has(&sandbox.belay(&[command]).failed(), "a policy denies api in default in `ship`: pin a version");
    }
    assert_eq!(targets(&sandbox.deploy("")), ["api default held 1-rc"]);
    assert_has(&sandbox.belay(&["run", "ship", "--wait"]).failed(), "pin a version");

    // A policy that does not parse lets nothing through.
    sandbox.push(&RULES.replace("== \"latest\"", "=="));
    assert_eq!(sandbox.wait_for_problem("the policy cannot be used")["file"], "rules.rego");
    assert_eq!(sandbox.journal(), ["1-rc"]);
    sandbox.deploy(&RULES.replace("latest", "edge"));
    assert_eq!(sandbox.journal(), ["1-rc", "latest"]);
}

#[test]
fn a_policy_step_judges_what_an_earlier_step_found() {
    let sandbox = Sandbox::with(
        r#"#- scan.rego
package belay.scan

deny contains sprintf("%d holes", [input.critical]) if input.critical > 0
#- check.yaml
pipeline:
  inputs: {found: {type: number}}
  stages:
    - steps:
        - id: scan
          run: |
            echo "report={\"critical\": ${{ inputs.found }}}" >> "$BELAY_OUTPUT"
        - policy: {sets: [scan], payload: '${{ steps.scan.outputs.report }}'}
        - run: note passed"#,
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    assert_has(&sandbox.belay(&["run", "check", "--input", "found=2", "--wait"]).failed(), "2 holes");
    sandbox.belay(&["run", "check", "--input", "found=0", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["passed"]);
}

#[test]
fn rules_that_would_never_run_get_a_warning() {
    let sandbox = Sandbox::with(
        "#- old.rego\npackage belay\n# see if input is fine\nallow { true }\n#- set.rego\npackage belay.production\ndeny contains 1 if true",
    );
    let report = sandbox.belay(&["validate"]).ok();
    assert_has_all(&report, &["has no `deny` or `warn`", "no `policy` step names this set"]);
}

mod needs_sshd {
    use super::*;

    #[test]
    #[ignore = "needs ssh-keygen"]
    fn only_commits_signed_by_an_allowed_key_are_deployed() {
        let sandbox = Sandbox::with(&app("unsigned"));
        sandbox.shell_in(
            "",
            "for type in ed25519 ecdsa rsa; do ssh-keygen -qt $type -N '' -f $type; echo \"* $(cat $type.pub)\"; done > signers
             ssh-keygen -qt ed25519 -N '' -f stranger",
        );
        let sign = |key: &str| {
            sandbox.write(&app(key));
            sandbox
                .shell(&format!("git -c gpg.format=ssh -c user.signingkey=\"$SANDBOX/{key}\" commit -S -qam signed"));
        };
        let _daemon = sandbox.serve(&["--allowed-signers", "../signers"]);
        sandbox.wait_for_problem("has no signature");
        for key in ["ed25519", "ecdsa", "rsa"] {
            sign(key);
            sandbox.settle();
        }

        // After a stranger's commit, a run by hand still deploys the last trusted one.
        sign("stranger");
        sandbox.wait_for_problem("not signed by an allowed key");
        sandbox.belay(&["run", "ship", "--wait"]).ok();
        assert_eq!(sandbox.journal(), ["ed25519", "ecdsa", "rsa", "rsa"]);
    }
}
