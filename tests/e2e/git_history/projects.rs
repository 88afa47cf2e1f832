//! One state belongs to one project, wherever that project moves.

use super::git_sync;
use crate::support::*;

fn once(sandbox: &Sandbox, repo: &str, options: &[&str]) -> Output {
    sandbox.belay(&[&["serve", "--once", "--repo", repo], options].concat())
}

/// Deploys `repo`, moves it to `first`, and leaves in its place another project with the same names.
fn two_projects(source: &str) -> Sandbox {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.shell_in("", "mv repo first");
    git_sync(&sandbox, "first", "--depth 1");
    once(&sandbox, &sandbox.text(source), &[]).ok();
    sandbox.shell_in("", "git init -q -b main repo");
    sandbox.commit(&app("bad"));
    sandbox
}

#[test]
fn another_repository_is_refused_and_both_next_moves_work() {
    let sandbox = two_projects("first");
    for repo in [sandbox.text("repo"), format!("file://{}", sandbox.text("repo"))] {
        assert_has(&once(&sandbox, &repo, &[]).failed(), "looks like another project");
    }
    assert_eq!(sandbox.take_journal(), ["1"]);
    once(&sandbox, &sandbox.text("first"), &[]).ok();

    // Without `--once` it does not stay up either.
    let daemon = sandbox.spawn(sandbox.command(BELAY).args(["serve", "--repo", &sandbox.text("repo")]));
    assert_eq!(daemon.exit().code(), Some(1));

    // The refusal names two ways on: a state of its own, or carrying on with this one.
    sandbox.commit(&app("2"));
    let refusal = sandbox.once(&[]).failed();
    assert_has(&refusal, "`--state` of its own");
    sandbox.once(&["--state", "../own"]).ok();
    let (_, rest) = refusal.split_once("`--continue-from ").unwrap();
    let (origin, _) = rest.split_once('`').unwrap();
    sandbox.once(&["--continue-from", origin]).ok();
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["2", "2"]);
}

#[test]
fn a_link_that_turns_to_another_repository_is_refused_while_the_daemon_runs() {
    let sandbox = two_projects("sync/current");
    // git-sync changes its origin first, while the link still has the old project's commit.
    sandbox.shell_in("sync", "git remote set-url origin \"file://$SANDBOX/repo\"");
    once(&sandbox, "../sync/current", &[]).ok();
    let _daemon = sandbox.serve_from("../sync/current", &[]);
    git_sync(&sandbox, "repo", "--depth 1");
    sandbox.wait_for_problem("looks like another project");
    assert_eq!(targets(&sandbox.json(&["status"])), ["api default live 1"]);
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn an_empty_repository_does_not_take_over_the_state() {
    let sandbox = two_projects("first");
    sandbox.shell("git init -q --bare -b main ../empty.git");
    once(&sandbox, "../empty.git", &[]).failed();
    sandbox.shell("git push -q ../empty.git main");
    assert_has(&once(&sandbox, "../empty.git", &[]).failed(), "looks like another project");
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn the_same_repository_may_move_be_rewritten_or_be_cloned_shallowly() {
    let sandbox = Sandbox::with(&app("0"));
    sandbox.once(&[]).ok();
    let export = "git clone -q --no-local . ../$0 $1 && git -C ../$0 remote remove origin";
    let rewrite = "git checkout -q --orphan new; git commit -qm anew; git branch -M main
        git reflog expire --expire=now --all; git gc -q --prune=now";
    let sources = [
        ("moved", format!("sh -c '{export}' moved")),
        ("shallow", format!("sh -c '{export}' shallow --depth=1")),
        ("sync/current", String::new()),
        ("sync/current", "rm -rf ../sync; git commit -q --allow-empty -m later".to_owned()),
        ("repo", rewrite.to_owned()),
    ];
    for (number, (source, change)) in sources.iter().enumerate() {
        sandbox.commit(&app(&(number + 1).to_string()));
        sandbox.shell(change);
        if source.starts_with("sync") {
            git_sync(&sandbox, "repo", "--depth 1");
        }
        once(&sandbox, &sandbox.text(source), &[]).ok();
    }
    assert_eq!(sandbox.journal(), ["0", "1", "2", "3", "4", "5"]);
}

#[test]
fn another_folder_is_refused_and_one_that_was_moved_is_not() {
    let inside = |folder: &str, tag| app(tag).replace("#- ", &format!("#- {folder}/"));
    let sandbox = Sandbox::with(&(inside("shop", "1") + &inside("blog", "bad")));
    sandbox.once(&["--path", "shop"]).ok();
    assert_has(&sandbox.once(&["--path", "blog"]).failed(), "belongs to the folder `shop`");
    assert_has(&sandbox.once(&[]).failed(), "looks like another project");

    sandbox.shell("git mv shop store");
    sandbox.commit(&inside("store", "2"));
    sandbox.once(&["--path", "store"]).ok();
    assert_eq!(sandbox.journal(), ["1", "2"]);
}
