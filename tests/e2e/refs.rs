//! Branches, tags and rewritten history.

use crate::support::*;

/// Like `app`, with filters on its push trigger. Its script also notes the branch or tag that was pushed.
fn app_on(trigger: &str, tag: &str) -> String {
    app(tag)
        .replace("on: push", &format!("on: {{push: {trigger}}}"))
        .replace("note \"$tag\"", "note \"$tag\" ${{ trigger.branch + trigger.tag }}")
}

#[test]
fn a_force_push_and_gc_lose_nothing() {
    let sandbox = Sandbox::with(&app("1"));
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&app("2"));
    let rewrite = "git checkout -q --orphan new && git commit -qam rewritten && git branch -M main \
                   && git reflog expire --expire=now --all && git gc -q --prune=now";
    sandbox.shell(rewrite);
    assert_eq!(sandbox.settle()["rewrites"][0]["ref"], "refs/heads/main");
    daemon.stop();

    sandbox.write(&app("bad"));
    sandbox.shell(rewrite);
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["1", "2", "bad", "2", "1"]);
}

#[test]
fn an_empty_repository_and_a_deleted_branch_change_nothing() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.serve(&["--branch", "main"]);
    sandbox.wait_for_problem("has no commits yet");
    assert_has(&sandbox.belay(&["run", "ship"]).failed(), "has not read a commit");
    sandbox.deploy(&app("1"));
    sandbox.shell("git checkout -qb other && git branch -D main");
    sandbox.wait_for_problem("branch main is gone");
    assert_eq!(targets(&sandbox.json(&["status"])), ["api default live 1"]);
    sandbox.shell("git checkout -qb main");
    sandbox.wait_for_status("the branch", |status| status["diagnostics"][0].is_null());
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn checking_out_something_else_deploys_nothing() {
    let sandbox = Sandbox::with(&app("1"));
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.shell("git checkout -q --detach");
    sandbox.commit(&app("detached"));
    sandbox.shell("git checkout -qb feature");
    sandbox.commit(&app("feature"));
    daemon.stop();
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn a_detached_checkout_counts_as_the_first_branch() {
    let sandbox = Sandbox::with(&app_on("{branches: [main]}", "1"));
    sandbox.shell("git checkout -q --detach");
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&app_on("{branches: [main]}", "2"));
    assert_eq!(sandbox.journal(), ["1 main", "2 main"]);
}

#[test]
fn other_branches_are_recorded_at_first_and_filtered_twice() {
    let trigger = "{branches: [main, 'release/*', unwatched], branches-ignore: [release/old]}";
    let sandbox = Sandbox::with(&app_on(trigger, "1"));
    sandbox.shell("git branch release/1");
    let options = ["--branch", "main", "--branch", "release/**"];
    sandbox.once(&options).ok();
    assert_eq!(sandbox.take_journal(), ["1 main"]);

    // A branch deploys only if both the daemon's options and the pipeline's filters match it.
    for (branch, deploys) in
        [("release/1", true), ("release/2", true), ("release/old", false), ("release/a/b", false), ("unwatched", false)]
    {
        sandbox.shell(&format!("git checkout -qB {branch} main"));
        sandbox.commit(&app_on(trigger, "2"));
        sandbox.once(&options).ok();
        let expected = if deploys { vec![format!("2 {branch}")] } else { Vec::new() };
        assert_eq!(sandbox.take_journal(), expected);
    }
}

#[test]
fn new_and_moved_tags_deploy_and_old_ones_do_not() {
    let trigger = "{tags: ['v*']}";
    let sandbox = Sandbox::with(&app_on(trigger, "1"));
    sandbox.once(&[]).ok();
    sandbox.shell("git tag v0.1");
    sandbox.once(&["--tags", "*"]).ok();
    assert_eq!(sandbox.journal(), [""; 0]);

    for (tag, command) in
        [("9", "git tag v1.9; git tag nightly"), ("10", "git tag -am annotated v1.10; git tag vtree HEAD^{tree}")]
    {
        sandbox.commit(&app_on(trigger, tag));
        sandbox.shell(command);
    }
    sandbox.once(&["--tags", "*"]).ok();
    assert_eq!(sandbox.take_journal(), ["9 v1.9", "10 v1.10"]);

    let _daemon = sandbox.serve(&["--tags", "*"]);
    sandbox.deploy(&app_on(trigger, "11"));
    sandbox.shell("git tag -f v1.10");
    sandbox.wait_for_notes(1);
    let status = sandbox.settle();
    assert_eq!(sandbox.journal(), ["11 v1.10"]);
    assert_eq!(targets(&status), ["api default live 11"]);
    assert_eq!(status["rewrites"][0]["ref"], "refs/tags/v1.10");
}

#[test]
fn a_deleted_default_branch_is_not_replaced_by_another() {
    for scheme in ["", "file://"] {
        let sandbox = Sandbox::with(&app("1"));
        sandbox.shell("git clone -q --bare . ../bare.git");
        let repo = format!("{scheme}{}", sandbox.text("bare.git"));
        sandbox.belay(&["serve", "--once", "--repo", &repo]).ok();
        sandbox.commit(&app("unfinished"));
        sandbox.shell("git push -q ../bare.git main:wip && git -C ../bare.git update-ref -d refs/heads/main");
        assert_has(&sandbox.belay(&["serve", "--once", "--repo", &repo]).stderr, "main");
        assert_eq!(sandbox.journal(), ["1"]);
    }
}

#[test]
fn a_restart_while_something_else_is_checked_out_deploys_nothing() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.once(&[]).ok();
    sandbox.shell("git checkout -q --detach");
    sandbox.commit(&app("experiment"));
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn once_fails_for_a_branch_that_is_not_there() {
    assert_has(&Sandbox::with(&app("1")).once(&["--branch", "mian"]).failed(), "mian");
}
