//! Released states are written to a record, and released records are rebuilt from.

use std::path::Path;

use super::*;
use crate::released;

/// Gives the sandbox a released version's repository, and what its operator would keep outside the state folder.
fn unpack(sandbox: &Sandbox, version: &Path) {
    released::unpack(sandbox, version);
    sandbox.shell_in("", "cp state/age.key age.key; cp state/ann ann");
    sandbox.write_time(released::TIME);
}

fn serve_with_key(sandbox: &Sandbox) -> Daemon {
    serve(sandbox, &["--clock-file", &sandbox.text("clock"), "--age-key", &sandbox.text("age.key")])
}

/// The run that waits for an approval carries on, and an old release still has its files and its folder.
fn assert_carries_on(sandbox: &Sandbox) {
    let waiting = sandbox.json(&["status"])["active_runs"][0].to_string();
    sandbox.belay_as(&sandbox.read("ann"), &["approve", &waiting, "--wait"]).ok();
    sandbox.belay(&["rollback", "api", "staging", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["production 3 hunter22 conf-3", "staging 2 hunter22 conf-2 kept"]);
}

#[test]
fn a_released_state_is_written_whole_on_first_use_and_its_backup_catches_up_from_that() {
    for version in released::versions() {
        let sandbox = Sandbox::empty();
        unpack(&sandbox, &version);
        sandbox.shell_in("", "git init -q --bare record.git");
        let daemon = serve_with_key(&sandbox);
        let before = sandbox.json(&["status"]);
        lose_state(&sandbox, daemon);

        let daemon = serve_with_key(&sandbox);
        assert_eq!(targets(&sandbox.json(&["status"])), targets(&before));
        assert_carries_on(&sandbox);
        let after = recorded(&sandbox);
        lose_state(&sandbox, daemon);

        sandbox.shell_in("", &format!("gzip -dc '{}/backup.tar.gz' | belay restore -", version.display()));
        let _daemon = serve_with_key(&sandbox);
        assert_eq!(targets(&sandbox.json(&["status"])), targets(&after));
    }
}

#[test]
fn a_record_of_format_1_is_rebuilt_from() {
    let sandbox = Sandbox::empty();
    unpack(&sandbox, Path::new(&format!("{CHECKOUT}/tests/released/0.1")));
    sandbox.shell_in(
        "",
        &format!("rm -r state; git clone -q --bare '{CHECKOUT}/tests/released/record-1.bundle' record.git"),
    );
    let listed = sandbox.json(&["status", "--record", &sandbox.text("record.git")]);
    assert_eq!(targets(&listed), ["api production live 1", "api staging live 3", "map cluster paused"]);

    let _daemon = serve_with_key(&sandbox);
    let status = sandbox.json(&["status"]);
    assert_eq!(targets(&status), ["api production waiting 1", "api staging live 3", "map cluster paused"]);
    assert_eq!(status["freezes"][0]["reason"], "a check");
    assert_carries_on(&sandbox);
}
