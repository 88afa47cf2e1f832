//! What belay reads from Git's history and from its hosts.

mod audit;
mod authors;
mod git_sync;
mod logins;
mod old_refs;
mod plans;
mod projects;
pub mod record_branch;

use crate::support::*;

/// Commits a fixture with this author, and returns the commit's id.
fn commit_as(sandbox: &Sandbox, author: &str, fixture: &str) -> String {
    sandbox.write(fixture);
    sandbox.shell(&format!(
        "git add -A && git commit -q --allow-empty -m change --author '{author} <{author}@belay.invalid>' && git rev-parse HEAD"
    ))
}

/// Returns the newest run that has not ended.
fn waiting_run(sandbox: &Sandbox) -> String {
    list(&sandbox.rest()["active_runs"]).last().expect("a run is waiting").to_string()
}

/// Does to the folder `sync` what git-sync 4 does to its root, with the same Git commands. The link is `sync/current`.
fn git_sync(sandbox: &Sandbox, repository: &str, fetch_options: &str) {
    sandbox.shell_in(
        "",
        &format!(
            r#"url="file://$PWD/{repository}"
            [ -d sync/.git ] || {{ git init -q -b git-sync sync; git -C sync remote add origin "$url"; }}
            cd sync; git remote set-url origin "$url"
            git fetch -q "$url" main --no-auto-gc {fetch_options}
            id=$(git rev-parse 'FETCH_HEAD^{{}}'); old=$(readlink current || true)
            [ "$old" != .worktrees/$id ] || exit 0
            git reset -q --soft $id
            git worktree add -q --force --detach .worktrees/$id $id --no-checkout
            echo "gitdir: ../../.git/worktrees/$id" > .worktrees/$id/.git
            git -C .worktrees/$id reset -q --hard $id
            ln -s .worktrees/$id tmp-link; mv -T tmp-link current
            [ -z "$old" ] || rm -rf "$old"
            git worktree prune; git reflog expire --expire=all --all; rm -f .git/ORIG_HEAD; git gc -q --prune=now"#
        ),
    );
}

/// Lists those among `names` whose approval of the newest run would be refused.
fn ruled_out<const N: usize>(sandbox: &Sandbox, names: [&'static str; N]) -> Vec<&'static str> {
    let run = waiting_run(sandbox);
    let mut refused = Vec::new();
    for name in names {
        let shown = sandbox.belay_as(&token_of(sandbox, name), &["show", &run, "--json"]).ok();
        let shown: serde_json::Value = shown.parse().unwrap();
        let pending = list(&shown["approvals"]).iter().find(|approval| approval["pending"] == true).unwrap();
        if pending["may_approve"] == false {
            refused.push(name);
        }
    }
    refused
}

fn approve_as(sandbox: &Sandbox, name: &str) -> Output {
    sandbox.belay_as(&token_of(sandbox, name), &["approve", &waiting_run(sandbox)])
}

/// Returns an approver's token of this name, which is created on first use.
fn token_of(sandbox: &Sandbox, name: &str) -> String {
    let file = format!("token-{name}");
    if !sandbox.path(&file).exists() {
        std::fs::write(sandbox.path(&file), sandbox.token(name, &["--role", "approver"])).unwrap();
    }
    sandbox.read(&file)
}
