//! What each release of belay stored still opens, with nothing lost.
//!
//! Each folder of tests/released has a repository, the state that it led to, a backup of that state, and the answers
//! that its own version gave. Those files never change.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::http::readyz;
use crate::support::*;

/// The clock stands still here, so that no deadline passes.
pub const TIME: &str = "01 10:00";

/// Lists the folders of tests/released.
pub fn versions() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(format!("{CHECKOUT}/tests/released")).unwrap();
    let folders: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    folders
}

/// Gives the sandbox a version's repository and state.
pub fn unpack(sandbox: &Sandbox, version: &std::path::Path) {
    let version = version.display();
    sandbox.shell_in(
        "",
        &format!("rm -rf repo; git clone -qb main '{version}/repo.bundle' repo; tar -xzof '{version}/state.tar.gz'"),
    );
}

/// Runs every command that reads only the state. Returns an object from each command line to its JSON output.
pub fn answers(sandbox: &Sandbox) -> Value {
    let mut commands = Vec::new();
    for run in list(&sandbox.json(&["runs"])) {
        commands.push(format!("show {}", run["id"]));
        commands.push(format!("logs {}", run["id"]));
    }
    let others = ["runs", "history api", "history map", "audit", "deliveries", "token list", "metrics"];
    commands.extend(others.map(str::to_owned));

    let mut answers = json!({});
    for command in &commands {
        let arguments: Vec<&str> = command.split(' ').collect();
        answers[command] = sandbox.json(&arguments);
    }
    answers["targets"] = targets(&sandbox.json(&["status"])).into();
    let outbox = sandbox.json(&["notifications"]);
    answers["outbox"] = json!([column(&outbox, "event"), column(&outbox, "title")]);
    answers
}

/// Lists where an answer lacks something that an old one had. More fields are fine.
fn losses(path: &str, old: &Value, new: &Value) -> Vec<String> {
    match (old, new) {
        (Value::Object(fields), _) => {
            fields.iter().flat_map(|(name, old)| losses(&format!("{path}.{name}"), old, &new[name])).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).flat_map(|(old, new)| losses(path, old, new)).collect()
        }
        // Release 0.1 called a stage that was superseded failed.
        _ if old == "failed" && new == "superseded" => Vec::new(),
        _ if old == new => Vec::new(),
        _ => vec![format!("{path} was {old}, and is {new}")],
    }
}

#[test]
fn a_released_state_opens_whole_redeploys_nothing_and_carries_on() {
    for version in versions() {
        let sandbox = Sandbox::empty();
        unpack(&sandbox, &version);
        assert_has(&sandbox.belay(&["validate"]).ok(), " 0 errors");
        let _daemon = sandbox.serve_at(TIME);
        wait_until("the repository", || readyz(&sandbox) == 200);
        let recorded: Value = std::fs::read_to_string(version.join("answers.json")).unwrap().parse().unwrap();
        assert_eq!(losses("", &recorded, &answers(&sandbox)), [""; 0]);

        // The stored run that waits for an approval carries on, and a stored release can be restored.
        let waiting = sandbox.json(&["status"])["active_runs"][0].to_string();
        sandbox.belay_as(&sandbox.read("state/ann"), &["approve", &waiting, "--wait"]).ok();
        sandbox.belay(&["rollback", "api", "staging", "--wait"]).ok();
        assert_eq!(sandbox.journal(), ["production 3 hunter22 conf-3", "staging 2 hunter22 conf-2 kept"]);
        assert_eq!(list(&sandbox.json(&["runs"])).len(), list(&recorded["runs"]).len() + 1);
        assert_eq!(sandbox.json(&["prune"])["runs"], 0);

        sandbox.shell_in(
            "",
            &format!("gzip -dc '{}/backup.tar.gz' | belay restore - --state restored", version.display()),
        );
        assert_eq!(sandbox.json(&["history", "api", "--state", "../restored"])[0]["version"], "3");
    }
}

#[test]
fn a_released_state_is_read_and_backed_up_before_a_daemon_has_upgraded_it() {
    for version in versions() {
        let sandbox = Sandbox::empty();
        unpack(&sandbox, &version);
        let recorded: Value = std::fs::read_to_string(version.join("answers.json")).unwrap().parse().unwrap();
        let runs = sandbox.json(&["runs"]);
        assert_eq!(losses("", &recorded["runs"], &runs), [""; 0]);

        sandbox.shell_in("", "belay backup - | belay restore - --state restored");
        for run in list(&runs) {
            let id = run["id"].to_string();
            assert_eq!(sandbox.json(&["show", &id, "--state", "../restored"]), sandbox.json(&["show", &id]));
        }
    }
}
