//! Kills, stops and restarts.

use rustix::process::Signal;

use crate::http::readyz;
use crate::support::*;

#[test]
fn a_killed_daemon_reattaches_to_the_running_step() {
    let sandbox = Sandbox::with(
        "#- p.yaml\npipeline: {on: push, stages: [{steps: [echo before; echo kept > file; note one; hold it; echo after, note $(cat file)]}]}",
    );
    for _ in 0..3 {
        let _killed = sandbox.serve(&[]);
        sandbox.wait_for_notes(1);
    }
    let _daemon = sandbox.serve(&[]);
    sandbox.open("it");
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["one", "kept"]);
    assert_eq!(sandbox.statuses(), ["succeeded"]);
    assert_has(&sandbox.belay(&["logs", "1"]).ok(), "before\nafter\n");
}

#[test]
fn a_result_that_came_while_the_daemon_was_down_beats_its_deadline() {
    let sandbox =
        Sandbox::with("#- p.yaml\npipeline: {on: push, stages: [{steps: [{run: note $PPID; hold it, timeout: 1h}]}]}");
    let daemon = sandbox.serve(&[]);
    sandbox.wait_for_notes(1);
    drop(daemon);
    sandbox.open("it");
    wait_until("the supervisor to end", || !is_alive(&sandbox.journal()[0]));

    // The step's deadline has long passed when the daemon comes back.
    let database = rusqlite::Connection::open(sandbox.path("state/state.db")).unwrap();
    database
        .execute("UPDATE jobs SET data = json_set(data, '$.stages[0].steps[0].deadline', '2001-01-01T00:00:00Z')", [])
        .unwrap();
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.statuses(), ["succeeded"]);
    assert_eq!(sandbox.journal().len(), 1);
}

#[test]
fn a_rollback_survives_a_kill() {
    let sandbox = Sandbox::with(&app("slow"));
    sandbox.open("slow");
    let daemon = sandbox.serve(&[]);
    sandbox.settle();

    // Restoring the release `slow` will block, so the daemon is killed in the middle of the rollback.
    std::fs::remove_file(sandbox.path("open-slow")).unwrap();
    sandbox.commit(&app("bad"));
    sandbox.wait_for_notes(3);
    drop(daemon);

    let _daemon = sandbox.serve(&[]);
    assert_eq!(targets(&sandbox.json(&["status"])), ["api default rolling-back bad"]);
    sandbox.open("slow");
    assert_eq!(targets(&sandbox.settle()), ["api default held slow"]);
    assert_eq!(sandbox.journal(), ["slow", "bad", "slow"]);
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back"]);
}

#[test]
fn a_script_that_lost_its_supervisor_is_ended_and_never_run_again() {
    let fixture = |tag| {
        app(tag).replace(
            "note \"$tag\"",
            "echo $PPID > \"$SANDBOX/supervisor\"; echo $$ > \"$SANDBOX/$tag\"; note \"$tag\"",
        )
    };
    let sandbox = Sandbox::with(&fixture("1"));
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.commit(&fixture("slow"));
    sandbox.wait_for_notes(2);
    drop(daemon);
    kill(&sandbox.read("supervisor"), Signal::KILL);

    let _daemon = sandbox.serve(&[]);
    assert_eq!(targets(&sandbox.settle()), ["api default held 1"]);
    assert_eq!(sandbox.journal(), ["1", "slow", "1"]);
    assert!(!is_alive(&sandbox.read("slow")));
    assert_has(&sandbox.belay(&["show", "2"]).ok(), "delegate-restart");
}

#[test]
fn after_a_reboot_a_script_that_left_no_trace_is_not_started_again() {
    let sandbox = Sandbox::with("#- p.yaml\npipeline: {on: push, stages: [{steps: [note $PPID; hold it]}]}");
    let daemon = sandbox.serve(&[]);
    sandbox.wait_for_notes(1);
    drop(daemon);
    sandbox.open("it");
    wait_until("the supervisor to end", || !is_alive(&sandbox.journal()[0]));

    // A reboot changes the boot id, and may lose the attempt's files.
    std::fs::remove_dir_all(sandbox.path("state/attempts")).unwrap();
    let database = rusqlite::Connection::open(sandbox.path("state/state.db")).unwrap();
    database.execute("UPDATE settings SET data = '\"another\"' WHERE key = 'boot-id'", []).unwrap();
    assert_has(&sandbox.once(&[]).failed(), "delegate-restart");
    assert_eq!(sandbox.journal().len(), 1);
}

#[test]
fn sigterm_leaves_scripts_running_or_with_grace_waits_for_them() {
    let sandbox = Sandbox::with("#- p.yaml\npipeline: {on: push, stages: [{steps: [note one; hold it, note two]}]}");
    let daemon = sandbox.serve(&["--grace", "0"]);
    sandbox.wait_for_notes(1);
    daemon.stop();

    let daemon = sandbox.serve(&["--grace", "10m"]);
    sandbox.wait_for_status("the commit", |status| status["commit"].is_string());
    // A daemon that is still starting answers 503 too, which must not be taken for draining.
    wait_until("the repository", || readyz(&sandbox) == 200);
    daemon.signal(Signal::TERM);
    wait_until("the daemon to drain", || readyz(&sandbox) == 503);
    sandbox.open("it");
    assert!(daemon.exit().success());
    assert_eq!(sandbox.journal(), ["one"]);

    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["one", "two"]);
}

#[test]
fn a_state_that_is_in_use_newer_or_foreign_is_refused_untouched() {
    let sandbox = Sandbox::with(&app("1"));
    let daemon = sandbox.serve(&[]);
    assert_has(&sandbox.once(&[]).failed(), "another belay is already using");
    sandbox.settle();
    daemon.stop();

    let path = sandbox.path("state/state.db");
    for (change, complaint) in [
        ("PRAGMA user_version = 99", "a newer belay"),
        ("PRAGMA user_version = 0; PRAGMA application_id = 0", "is not belay's state"),
    ] {
        rusqlite::Connection::open(&path).unwrap().execute_batch(change).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert_has(&sandbox.once(&[]).failed(), complaint);
        assert!(std::fs::read(&path).unwrap() == before);
    }
}

#[test]
fn nothing_runs_or_is_lost_while_the_state_cannot_be_written() {
    let sandbox = Sandbox::with(&app("slow"));
    let _daemon = sandbox.serve(&["--poll", "50ms"]);
    sandbox.wait_for_notes(1);
    let database = rusqlite::Connection::open(sandbox.path("state/state.db")).unwrap();
    database
        .execute_batch("CREATE TRIGGER full BEFORE INSERT ON jobs BEGIN SELECT raise(ABORT, 'the disk is full'); END")
        .unwrap();
    sandbox.open("slow");
    sandbox.wait_for_problem("the disk is full");
    sandbox.commit(&app("2"));
    assert_has(&sandbox.belay(&["run", "ship"]).failed(), "the disk is full");
    assert_eq!(sandbox.journal(), ["slow"]);

    database.execute_batch("DROP TRIGGER full").unwrap();
    assert_eq!(sandbox.settle()["diagnostics"], serde_json::json!([]));
    assert_eq!(sandbox.journal(), ["slow", "2"]);
    assert_eq!(sandbox.statuses(), ["succeeded", "succeeded"]);
}

mod needs_namespaces {
    use super::*;

    /// Lists the ids of a process's children, from all of its threads.
    fn children(pid: &str) -> Vec<String> {
        let mut children = Vec::new();
        for thread in std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
            let ids = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            children.extend(ids.split_whitespace().map(str::to_owned));
        }
        children
    }

    /// Starts belay as process 1 of a new PID namespace. Also returns the id that it has outside that namespace.
    fn as_first_process(sandbox: &Sandbox, options: &[&str]) -> (Daemon, String) {
        let unshare = ["--user", "--map-root-user", "--pid", "--mount-proc", "--kill-child", BELAY, "serve"];
        let daemon = sandbox.start(sandbox.command("unshare").args(unshare).args(options));
        let init = children(&daemon.child.id().to_string()).remove(0);
        (daemon, init)
    }

    #[test]
    #[ignore = "needs PID namespaces"]
    fn as_process_one_it_reaps_orphans_and_lets_scripts_finish() {
        let steps = "['setsid sh -c \"note orphan; hold orphan\" >/dev/null 2>&1 &', note last; hold it; note done]";
        let sandbox = Sandbox::with(&format!("#- p.yaml\npipeline: {{on: push, stages: [{{steps: {steps}}}]}}"));
        let (daemon, init) = as_first_process(&sandbox, &["--repo", "."]);
        sandbox.wait_for_notes(2);
        assert_eq!(children(&init).len(), 2);
        sandbox.open("orphan");
        wait_until("the orphan to be reaped", || children(&init).len() == 1);

        kill(&init, Signal::TERM);
        wait_until("the daemon to drain", || readyz(&sandbox) == 503);
        sandbox.open("it");
        assert!(daemon.exit().success());
        assert_eq!(sandbox.statuses(), ["succeeded"]);
    }

    #[test]
    #[ignore = "needs PID namespaces"]
    fn failed_fetches_leave_no_processes_or_descriptors() {
        let sandbox = Sandbox::empty();
        sandbox.add_program("ssh", "note tried; sleep 600 >/dev/null 2>&1 & exit 255");
        let (_daemon, init) = as_first_process(&sandbox, &["--repo", "ssh://127.0.0.1/none", "--poll", "10ms"]);
        let daemon = children(&init).remove(0);
        let descriptors = || std::fs::read_dir(format!("/proc/{daemon}/fd")).unwrap().count();
        sandbox.wait_for_notes(2);
        let before = descriptors();

        wait_until("many fetches", || {
            // SIGHUP makes the daemon fetch again at once.
            kill(&init, Signal::HUP);
            sandbox.journal().len() >= crate::faults::length(100, 500)
        });
        wait_until("the counts to be flat", || {
            children(&init).len() == 1 && children(&daemon).is_empty() && descriptors() <= before
        });
    }
}
