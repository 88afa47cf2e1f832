//! A record that is out of reach, edited, set back, too new, or someone else's. None of those deploys anything.

use std::fs;

use super::*;
use crate::http::readyz;

const STAGING: &str = "targets/staging/api/default.yaml";

/// Returns a daemon that has deployed 7.4, and has recorded that. The journal is empty.
fn at_7_4(sandbox: &Sandbox, options: &[&str]) -> Daemon {
    let daemon = serve(sandbox, &[&["--fresh"], options].concat());
    release(sandbox, "7.4").ok();
    recorded(sandbox);
    sandbox.take_journal();
    daemon
}

fn wait_until_repaired(sandbox: &Sandbox) {
    let show = format!("git show belay/record:{STAGING} 2>/dev/null | head -1");
    wait_until("the record to be written again", || sandbox.shell_in("record.git", &show).contains("7.4"));
}

/// Asserts that a daemon waits for its record, with this problem, and has neither deployed nor changed anything.
#[track_caller]
fn assert_waits(sandbox: &Sandbox, problem: &str) {
    assert_has(&sandbox.wait_for_problem(problem).to_string(), "belay deploys nothing, and keeps trying");
    assert_eq!(readyz(sandbox), 503);
    assert_has(&sandbox.belay(&["freeze", "--reason", "now"]).failed(), "has not read its record");
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn an_empty_state_waits_until_the_record_can_be_read_and_claimed() {
    let sandbox = with_record(SHOP);
    let daemon = at_7_4(&sandbox, &[]);
    lose_state(&sandbox, daemon);
    fs::rename(sandbox.path("record.git"), sandbox.path("away.git")).unwrap();
    fs::write(sandbox.path("protected"), "").unwrap();
    assert_has(&sandbox.once(&["--record", &sandbox.text("record.git"), "--fresh"]).failed(), "deploys nothing");

    let _daemon = start(&sandbox, &["--fresh"]);
    assert_waits(&sandbox, "record.git");
    fs::rename(sandbox.path("away.git"), sandbox.path("record.git")).unwrap();
    assert_waits(&sandbox, "this branch is protected");
    fs::remove_file(sandbox.path("protected")).unwrap();
    assert_eq!(targets(&recorded(&sandbox))[1], "api staging live 7.4");
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn a_state_that_is_whole_works_on_without_its_record_and_brings_that_up_to_date_later() {
    let sandbox = with_record(SHOP);
    at_7_4(&sandbox, &[]).stop();
    fs::rename(sandbox.path("record.git"), sandbox.path("away.git")).unwrap();
    let _daemon = start(&sandbox, &[]);
    set_workers(&sandbox, 2);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["staging 7.4 2"]);

    fs::rename(sandbox.path("away.git"), sandbox.path("record.git")).unwrap();
    recorded(&sandbox);
    assert_has(&in_record(&sandbox, &format!("show belay/record:{STAGING}")), &sandbox.shell("git rev-parse HEAD"));
}

#[test]
fn a_record_that_is_set_back_deleted_or_edited_is_written_again_and_changes_no_state() {
    let sandbox = with_record(SHOP);
    let _daemon = at_7_4(&sandbox, &[]);

    let first = in_record(&sandbox, "rev-list --max-parents=0 belay/record");
    in_record(&sandbox, &format!("update-ref refs/heads/belay/record {first}"));
    sandbox.wait_for_problem("has been set back");
    wait_until_repaired(&sandbox);

    in_record(&sandbox, "update-ref -d refs/heads/belay/record");
    sandbox.wait_for_problem("was missing");
    wait_until_repaired(&sandbox);

    edit_record(&sandbox, &format!("sed -i 's/7\\.4/1.1/' {STAGING} state/targets/*/*/*/*"), "-m downgrade");
    sandbox.wait_for_problem("edited by hand");
    wait_until_repaired(&sandbox);

    assert_eq!(targets(&sandbox.settle())[1], "api staging live 7.4");
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn an_empty_state_is_rebuilt_from_what_belay_wrote_and_not_from_an_edit() {
    let sandbox = with_record(SHOP);
    let daemon = at_7_4(&sandbox, &[]);
    lose_state(&sandbox, daemon);
    edit_record(&sandbox, "sed -i 's/7\\.4/1.1/g' state/targets/*/*/*/*", "-m downgrade");
    // A copy of an old commit of belay's has the message that goes with its files.
    let first = in_record(&sandbox, "rev-list --max-parents=0 belay/record");
    edit_record(&sandbox, &format!("git read-tree -u --reset {first}"), &format!("-C {first} --reset-author"));
    assert_has(&sandbox.belay(&["status", "--record", &sandbox.text("record.git")]).ok(), "edited by hand");

    let _daemon = serve(&sandbox, &[]);
    assert_has(&sandbox.wait_for_problem("edited by hand").to_string(), "by Tester");
    set_workers(&sandbox, 2);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["staging 7.4 2"]);
}

#[test]
fn an_edit_that_is_merged_in_an_old_clone_hides_none_of_belays_commits() {
    let sandbox = with_record(SHOP);
    let daemon = serve(&sandbox, &["--fresh"]);
    sandbox.shell_in("", "git clone -qb belay/record record.git old");
    release(&sandbox, "7.4").ok();
    recorded(&sandbox);
    lose_state(&sandbox, daemon);
    sandbox.shell_in(
        "old",
        "touch NOTES; git add NOTES; git commit -qm notes; git pull -q --no-rebase --no-edit; git push -q",
    );

    let _daemon = serve(&sandbox, &[]);
    assert_eq!(targets(&sandbox.settle())[1], "api staging live 7.4");
}

/// Changes the record as belay itself might have, with the lines that name the tree and the parent, and with no signature.
fn rewrite_record(sandbox: &Sandbox, script: &str) {
    let message = r#"-m later -m "Belay-Tree: $(git add -A && git write-tree)
Belay-Parent: $(git rev-parse HEAD)""#;
    edit_record(sandbox, script, message);
}

#[test]
fn a_newer_belays_record_stops_all_work() {
    let sandbox = with_record(SHOP);
    let daemon = at_7_4(&sandbox, &[]);
    rewrite_record(&sandbox, r#"echo '{"format": 2}' > record.json"#);
    let tip = record_tip(&sandbox);
    assert_has(&sandbox.wait_for_problem("newer belay (format 2").to_string(), "starts nothing more");
    lose_state(&sandbox, daemon);

    let _daemon = start(&sandbox, &["--fresh"]);
    assert_waits(&sandbox, "newer belay");
    assert_eq!(record_tip(&sandbox), tip);
}

#[test]
fn a_damaged_record_is_neither_claimed_nor_used() {
    let sandbox = with_record(SHOP);
    let daemon = at_7_4(&sandbox, &[]);
    lose_state(&sandbox, daemon);
    rewrite_record(&sandbox, "echo '{' > state/targets/staging/api/default/release-2.json");
    let tip = record_tip(&sandbox);
    let _daemon = start(&sandbox, &["--fresh"]);
    assert_waits(&sandbox, "release-2.json is damaged");
    assert_eq!(record_tip(&sandbox), tip);
}

#[test]
fn another_projects_record_and_a_branch_of_code_are_left_alone() {
    let other = with_record(SHOP);
    let _other_daemon = at_7_4(&other, &[]);
    let tip = record_tip(&other);

    let sandbox = Sandbox::with(&app("1"));
    let daemon = sandbox.serve(&["--record", &other.text("record.git")]);
    assert_waits(&sandbox, "looks like another project");
    drop(daemon);
    let daemon = sandbox.serve(&["--record", &other.text("repo"), "--record-branch", "main"]);
    assert_waits(&sandbox, "holds something else");
    drop(daemon);

    // A daemon that has a state of its own goes on deploying.
    sandbox.once(&[]).ok();
    let _daemon = sandbox.serve(&["--record", &other.text("record.git")]);
    assert_has(&sandbox.wait_for_problem("looks like another project").to_string(), "deployments go on");
    sandbox.deploy(&app("2"));
    assert_eq!(sandbox.journal(), ["1", "2"]);
    assert_eq!(record_tip(&other), tip);
}

#[test]
fn a_signed_record_is_rebuilt_from_only_with_its_key_or_a_persons_word() {
    let sandbox = with_record(SHOP);
    let key = sandbox.text("age.key");
    let daemon = at_7_4(&sandbox, &["--age-key", &key]);
    lose_state(&sandbox, daemon);

    let daemon = start(&sandbox, &[]);
    assert_waits(&sandbox, "this daemon has none");
    drop(daemon);
    rewrite_record(&sandbox, "echo more >> README.md");
    let daemon = start(&sandbox, &["--age-key", &key]);
    assert_waits(&sandbox, "is not signed with this daemon's age key");
    drop(daemon);

    let daemon = serve(&sandbox, &["--age-key", &key, "--trust-record", &record_tip(&sandbox)]);
    lose_state(&sandbox, daemon);
    let _daemon = serve(&sandbox, &["--age-key", &key]);
    assert_eq!(targets(&sandbox.settle())[1], "api staging live 7.4");
}

#[test]
fn a_backup_that_is_newer_than_the_record_is_not_replaced_by_it() {
    let sandbox = with_record(SHOP);
    let daemon = at_7_4(&sandbox, &[]);
    fs::write(sandbox.path("protected"), "").unwrap();
    assert_has(&sandbox.belay(&["pause", "api", "staging"]).ok(), "not in the record yet");
    assert_has(&sandbox.belay(&["pause", "api", "staging"]).ok(), "not in the record yet");
    sandbox.belay(&["backup", &sandbox.text("backup.tar")]).ok();
    lose_state(&sandbox, daemon);
    fs::remove_file(sandbox.path("protected")).unwrap();
    lose_state(&sandbox, serve(&sandbox, &[]));

    sandbox.belay(&["restore", &sandbox.text("backup.tar")]).ok();
    let _daemon = start(&sandbox, &[]);
    assert_waits(&sandbox, "changes that the other lacks");
    in_record(&sandbox, "update-ref -d refs/heads/belay/record");
    assert_eq!(targets(&recorded(&sandbox))[1], "api staging paused 7.4");
}

#[test]
fn a_key_is_changed_only_with_the_old_one_at_hand() {
    let sandbox = with_record(SHOP);
    let daemon = at_7_4(&sandbox, &["--age-key", &sandbox.text("old.key")]);
    let token = sandbox.token("ci", &["--role", "viewer"]);
    daemon.stop();
    let tip = record_tip(&sandbox);

    let daemon = start(&sandbox, &["--age-key", &sandbox.text("new.key")]);
    assert_has(&sandbox.wait_for_problem("that `--age-key` does not have").to_string(), "deployments go on");
    daemon.stop();
    assert_eq!(record_tip(&sandbox), tip);

    sandbox.shell_in("", "cat new.key old.key > both.key");
    lose_state(&sandbox, serve(&sandbox, &["--age-key", &sandbox.text("both.key")]));
    let _daemon = serve(&sandbox, &["--age-key", &sandbox.text("new.key")]);
    assert_has(&sandbox.belay_as(&token, &["status"]).ok(), "7.4");
}
