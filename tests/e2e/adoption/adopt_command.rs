//! `belay adopt`.

use super::*;

fn adopt(sandbox: &Sandbox, environment: &str, version: &str) -> Output {
    sandbox.belay(&["adopt", "api", environment, "--version", version])
}

#[test]
fn the_version_stays_and_the_audit_trail_says_who_gave_it() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, ""), ship("")].concat());
    let _daemon = sandbox.serve_in_doubt(&[]);
    assert_has(&sandbox.belay(&["adopt", "api", "live"]).failed(), "say which with `--version`");
    let arguments = ["adopt", "api", "live", "--version", "7.4"];
    sandbox.belay_as(&sandbox.token("eve", &["--role", "viewer"]), &arguments).failed();
    let report = sandbox.belay_as(&sandbox.token("ann", &["--role", "deployer"]), &arguments).ok();
    assert_has(&report, "api in live runs release 1 (7.4)");
    let entry = &sandbox.json(&["audit"])[0];
    assert_eq!([&entry["actor"], &entry["action"], &entry["detail"]], ["ann", "adopt", "release 1 (7.4)"]);
    assert_eq!(states(&sandbox), ["api live live 7.4"]);
    assert_eq!(sandbox.journal(), NOTHING);

    sandbox.deploy(&service(FROM_INPUT, "variables: {WORKERS: 2}"));
    assert_eq!(sandbox.journal(), ["live 7.4 workers=2"]);
}

#[test]
fn it_is_refused_against_what_is_seen_during_a_run_and_for_a_barred_version() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, OBSERVE), ship("")].concat());
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    assert_has(&adopt(&sandbox, "live", "9").failed(), "that is not what api in live runs: it runs 1.0");

    sandbox.belay(&["run", "ship", "--input", "version=2-slow"]).ok();
    assert_has(&adopt(&sandbox, "live", "2-slow").failed(), "run 2 has yet to finish with api in live");
    sandbox.open("2-slow");
    sandbox.settle();

    sandbox.belay(&["rollback", "api", "live", "--wait"]).ok();
    sandbox.shell_in("", "echo 2-slow > live");
    assert_has(&adopt(&sandbox, "live", "2-slow").failed(), "version 2-slow was rolled back by hand");
}

#[test]
fn a_script_shows_only_the_version_and_the_answer_claims_no_more() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, OBSERVE), ship("")].concat());
    sandbox.shell_in("", "echo 7 > live");
    let _daemon = sandbox.serve_in_doubt(&[]);
    assert_has(&adopt(&sandbox, "live", "7").ok(), "of which belay has seen only the version");
    assert_has(&detail(&sandbox), "adopted unverified");
}

#[test]
fn a_version_in_git_needs_its_commit_which_must_be_in_the_branchs_history() {
    let sandbox = Sandbox::with(&[service("1", ""), ship("")].concat());
    let first = sandbox.shell("git rev-parse --short HEAD");
    sandbox.shell("git switch -qc other");
    let stray = sandbox.commit(&service("9", ""));
    sandbox.shell("git switch -q main");
    sandbox.commit(&service("2", ""));
    let _daemon = sandbox.serve_in_doubt(&["--adopt"]);

    assert_has(&adopt(&sandbox, "live", "1").failed(), "it says 2; name the commit that was deployed with `--commit`");
    for commit in [stray.as_str(), "0000000", "HEAD~", ""] {
        assert_has(&sandbox.belay(&["adopt", "api", "live", "--commit", commit]).failed(), "belay finds no commit");
    }
    assert_has(&sandbox.belay(&["adopt", "api", "live", "--commit", &first]).ok(), "runs release 2 (1)");
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["live 2"]);
}

#[test]
fn a_past_commit_is_not_judged_by_what_its_files_hold_today() {
    let sandbox = Sandbox::with(&[service("1", ""), ship(""), "\n#- extra.yaml\n[unclosed".to_owned()].concat());
    let first = sandbox.shell("git rev-parse --short HEAD");
    sandbox.commit("#- extra.yaml\noverrides: {environment: live, variables: {WORKERS: 2}}");
    let _daemon = sandbox.serve_in_doubt(&["--adopt"]);
    assert_has(&sandbox.belay(&["adopt", "api", "live", "--commit", &first]).ok(), "runs release 2 (1)");
}

#[test]
fn a_persons_word_does_not_pass_for_an_approval() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, ""), release_and_promote("type: production")].concat());
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.token("ann", &["--role", "deployer", "--env", "staging"]);
    let adopt_as_ann =
        |environment, version| sandbox.belay_as(&token, &["adopt", "api", environment, "--version", version]);
    adopt_as_ann("production", "9").failed();

    assert_has(&adopt_as_ann("staging", "9").ok(), "belay neither heals to it nor promotes it");
    assert_eq!(states(&sandbox), ["api production not-deployed", "api staging live 9"]);
    let refusal = sandbox.belay(&["promote", "api", "--to", "production"]).failed();
    assert_has(&refusal, "has not passed the approvals of api in staging");
    assert_has(&adopt_as_ann("staging", "10").failed(), "only an admin may replace it");
    assert_eq!(sandbox.journal(), NOTHING);
}

#[test]
fn an_adopted_version_is_promoted_only_over_a_lower_one() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, ""), release_and_promote("")].concat());
    let _daemon = sandbox.serve_in_doubt(&["--adopt"]);
    adopt(&sandbox, "staging", "7.4").ok();
    assert_eq!(states(&sandbox), ["api production unknown", "api staging live 7.4"]);
    adopt(&sandbox, "production", "7.10").ok();
    assert_eq!(states(&sandbox), ["api production live 7.10", "api staging live 7.4"]);
    adopt(&sandbox, "production", "7.3").ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["production 7.4"]);
}
