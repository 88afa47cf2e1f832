//! Catching up from the targets after `belay restore`.

use std::collections::BTreeSet;

use super::*;

#[test]
fn a_release_that_was_replaced_after_the_backup_is_not_healed_to_or_kept() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, OBSERVE), ship("drift: heal")].concat());
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    run_version(&sandbox, "ship", "6").ok();
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    run_version(&sandbox, "ship", "7").ok();
    sandbox.lose_state(daemon);
    sandbox.commit(&service(FROM_INPUT, "").replace("api", "web"));

    sandbox.belay(&["restore", "../backup.tar"]).ok();
    let _daemon = sandbox.serve_in_doubt(&["--drift-interval", "100ms"]);
    sandbox.belay(&["unfreeze"]).ok();
    sandbox.deploy(&service(FROM_INPUT, &format!("{OBSERVE}, variables: {{WORKERS: 2}}")));
    // The backup knows nothing of `web`, which may have been deployed since.
    assert_eq!(states(&sandbox), ["api live unknown", "web live waiting"]);
    assert_has(&detail(&sandbox), "it runs 7, and belay's state ends with release 2 (6)");
    sandbox.belay(&["rollback", "api", "live", "--to", "2"]).failed();
    assert_eq!(sandbox.journal(), NOTHING);
}

#[test]
fn a_target_that_has_become_unknown_is_not_called_up_to_date() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, OBSERVE), ship("")].concat());
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    run_version(&sandbox, "ship", "7").ok();
    sandbox.lose_state(daemon);

    sandbox.belay(&["restore", "../backup.tar"]).ok();
    let _daemon = sandbox.serve_in_doubt(&[]);
    let why = sandbox.belay(&["why", "api", "live"]).ok();
    assert_has(&why, "it has no change to deploy, but belay does not know what it runs");
}

#[test]
fn a_promotion_from_the_backup_does_not_replace_a_later_hotfix() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, OBSERVE), release_and_promote("")].concat());
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    run_version(&sandbox, "release", "6").ok();
    sandbox.settle();
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    sandbox.lose_state(daemon);
    sandbox.shell_in("", "echo 7 > production");

    sandbox.belay(&["restore", "../backup.tar"]).ok();
    let _daemon = sandbox.serve_in_doubt(&[]);
    sandbox.belay(&["unfreeze"]).ok();
    assert_eq!(states(&sandbox), ["api production unknown", "api staging live 6"]);
    run_version(&sandbox, "release", "fixed").ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["staging fixed", "production fixed"]);
}

#[test]
fn a_later_target_gets_no_default_if_the_repository_is_out_of_reach_at_first() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, ""), ship("")].concat());
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    sandbox.lose_state(daemon);
    sandbox.commit(&service(FROM_INPUT, "").replace("api", "web"));
    sandbox.belay(&["restore", "../backup.tar"]).ok();

    sandbox.shell("mv .git ../git");
    let mut command = sandbox.command(BELAY);
    let _daemon = sandbox.start(command.env_remove("BELAY_FRESH").args(["serve", "--repo", ".", "--poll", "200ms"]));
    sandbox.wait_for_status("the failed read", |status| status.to_string().contains("cannot open it as a Git"));
    sandbox.shell("mv ../git .git");
    sandbox.belay(&["unfreeze"]).ok();
    assert_eq!(states(&sandbox), ["api live live 1.0", "web live waiting"]);
    assert_eq!(sandbox.journal(), NOTHING);
}

#[test]
fn a_restart_looks_only_at_the_targets_that_have_yet_to_be_seen() {
    let observe =
        r#"observe: {script: 'note "look $BELAY_SERVICE"; test ! -e "$SANDBOX/$BELAY_SERVICE-down" && echo 1'}"#;
    let api = service("1", observe);
    let sandbox = Sandbox::with(&[api.clone(), api.replace("api", "web"), ship("drift: ignore")].concat());
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    sandbox.lose_state(daemon);
    sandbox.belay(&["restore", "../backup.tar"]).ok();
    let looks_of_one_start = || {
        sandbox.serve_in_doubt(&[]).stop();
        BTreeSet::from_iter(sandbox.take_journal())
    };

    sandbox.shell_in("", "touch web-down");
    assert_eq!(looks_of_one_start(), BTreeSet::from(["look api".to_owned(), "look web".to_owned()]));
    sandbox.shell_in("", "rm web-down");
    assert_eq!(looks_of_one_start(), BTreeSet::from(["look web".to_owned()]));
    assert_eq!(looks_of_one_start(), BTreeSet::new());
}
