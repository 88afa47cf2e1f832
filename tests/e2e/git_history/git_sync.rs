//! A git-sync link, whose folder is a worktree of a shallow repository.

use rustix::process::Signal;

use super::authors::NO_SELF_APPROVAL;
use super::{approve_as, commit_as, git_sync, ruled_out, waiting_run};
use crate::approvals::production;
use crate::support::*;

const DEPTH_1: &str = "--depth 1";

/// Starts a daemon on the link, and makes live what `di` has written.
fn with_live(fixture: &str) -> (Sandbox, Daemon) {
    let sandbox = Sandbox::new();
    commit_as(&sandbox, "di", &(fixture.to_owned() + &production(NO_SELF_APPROVAL)));
    git_sync(&sandbox, "repo", DEPTH_1);
    let daemon = sandbox.serve_from("../sync/current", &[]);
    assert_has(&approve_as(&sandbox, "di").failed(), "wrote its commits");
    approve_as(&sandbox, "reviewer").ok();
    sandbox.settle();
    (sandbox, daemon)
}

#[test]
fn authors_and_messages_are_the_same_as_without_git_sync() {
    let files =
        |tag| app(tag).replace("on: push", "on: {push: {if: \"!trigger.commit.message.contains('[skip deploy]')\"}}");
    let (sandbox, daemon) = with_live(&files("1"));
    sandbox.write(&files("2"));
    sandbox.shell("GIT_AUTHOR_NAME=ann git commit -qam 'two [skip deploy]'");
    git_sync(&sandbox, "repo", DEPTH_1);
    assert_eq!(sandbox.rest()["active_runs"], serde_json::json!([]));

    // By now git-sync has collected that commit as garbage, and only the state knows of it.
    sandbox.belay(&["prune"]).ok();
    daemon.stop();
    commit_as(&sandbox, "bo", "#- .gitignore\ntarget");
    git_sync(&sandbox, "repo", DEPTH_1);
    let _daemon = sandbox.serve_from("../sync/current", &[]);
    assert_eq!(ruled_out(&sandbox, ["ann", "bo", "di"]), ["ann"]);
    approve_as(&sandbox, "bo").ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
}

#[test]
fn authors_that_a_shallow_history_hides_cost_one_more_vote() {
    let (sandbox, daemon) = with_live(&app("1"));
    let push_two = |tag| {
        commit_as(&sandbox, "ann", &app(tag));
        commit_as(&sandbox, "bo", &format!("#- README.md\n{tag}"));
        git_sync(&sandbox, "repo", DEPTH_1);
    };
    push_two("2");
    assert_has(&sandbox.belay(&["show", &waiting_run(&sandbox)]).ok(), "0 of 2");
    assert_has(&sandbox.belay(&["status"]).ok(), "one more vote");
    assert_has(&approve_as(&sandbox, "ann").ok(), "too shallow");
    assert_eq!(sandbox.journal(), ["1"]);
    approve_as(&sandbox, "reviewer").ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);

    // The rest of the history settles who wrote it, and one vote is enough again.
    push_two("3");
    assert_has(&approve_as(&sandbox, "reviewer").ok(), "one more vote");
    git_sync(&sandbox, "repo", "--unshallow");
    daemon.signal(Signal::HUP);
    assert_eq!(targets(&sandbox.settle()), ["api default live 3"]);
}

#[test]
fn hidden_commits_that_leave_the_target_alone_cost_no_vote() {
    let (sandbox, _daemon) = with_live(&app("1"));
    commit_as(&sandbox, "bo", "#- README.md\none");
    commit_as(&sandbox, "bo", "#- README.md\ntwo");
    git_sync(&sandbox, "repo", DEPTH_1);
    sandbox.rest();
    commit_as(&sandbox, "ann", &app("2"));
    git_sync(&sandbox, "repo", DEPTH_1);
    assert_eq!(ruled_out(&sandbox, ["ann", "bo"]), ["ann"]);
    approve_as(&sandbox, "bo").ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
}

#[test]
fn the_source_metric_ages_while_git_sync_is_dead_or_failing() {
    let sandbox = Sandbox::with(&app("1"));
    git_sync(&sandbox, "repo", DEPTH_1);
    let long_ago = 1_600_000_000;
    sandbox.shell_in("sync", &format!("touch -hd @{long_ago} current .git/FETCH_HEAD"));
    let daemon = sandbox.serve_from("../sync/current", &[]);
    sandbox.settle();
    let metric = || -> u64 {
        let (_, text) = crate::api::get(&sandbox, "/metrics", None);
        let value = text.lines().find_map(|line| line.strip_prefix("belay_source_read_timestamp_seconds "));
        value.unwrap().parse().unwrap()
    };
    assert_eq!(metric(), long_ago);
    sandbox.wait_for_problem("git-sync has not reached the repository since 2020-09-13");

    // A fetch that fails touches the same file.
    daemon.stop();
    sandbox.shell_in("sync", "! git fetch -q ../gone main");
    let daemon = sandbox.serve_from("../sync/current", &[]);
    let first_value = wait_for("a listing", || {
        let time = metric();
        (time > 0).then_some(time)
    });
    assert_eq!(first_value, long_ago);

    // One that finds no new commit shows that git-sync is alive.
    git_sync(&sandbox, "repo", DEPTH_1);
    daemon.signal(Signal::HUP);
    wait_for("the metric", || (metric() > long_ago).then_some(()));
    assert_eq!(sandbox.json(&["status"])["diagnostics"], serde_json::json!([]));
}

#[test]
fn the_example_keeps_git_sync_running_through_an_outage() {
    let example = include_str!("../../../packaging/git-sync/belay.yaml");
    assert!(example.lines().any(|line| line.trim() == "- --max-failures=-1"));
}
