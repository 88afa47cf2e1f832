//! A remote that hangs, a clock that jumps, and steps that misbehave. `remotes` has the damaged mirror.

use crate::support::*;

#[test]
fn a_fetch_that_is_killed_in_mid_transfer_is_made_again() {
    let sandbox = Sandbox::with(&app("1"));
    let upload = r#"git upload-pack "$SANDBOX/repo""#;
    // Passes on 200 kB and then stalls. A poll that comes just before the commit transfers less, and must not stall.
    let in_part = r#"{ dd bs=1 count=200000 2>"$SANDBOX/sent"; grep -q ^200000 "$SANDBOX/sent" || exit 0; note stalled; hold never; }"#;
    sandbox.add_program("ssh", &format!(r#"[ -e "$SANDBOX/stall" ] || exec {upload}; {upload} | {in_part}"#));
    let serve = || sandbox.serve_from("ssh://127.0.0.1/repo", &["--poll", "100ms"]);
    let daemon = serve();
    sandbox.settle();

    sandbox.shell("touch ../stall; head -c 1000000 /dev/urandom > large");
    sandbox.commit(&app("2"));
    sandbox.wait_for_notes(2);
    drop(daemon);

    sandbox.shell("rm ../stall");
    let _daemon = serve();
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
    assert_eq!(sandbox.journal(), ["1", "stalled", "2"]);
    assert_eq!(sandbox.shell_in("state/mirrors", "find . -name '*tmp*'"), "");
}

#[test]
fn a_remote_that_hangs_holds_up_no_rollback_and_is_fetched_again() {
    let sandbox = Sandbox::with(&app("1"));
    let serve = r#"if [ -e "$SANDBOX/hang" ]; then echo $$ > "$SANDBOX/hung"; exec sleep 600; fi; exec git upload-pack "$SANDBOX/repo""#;
    sandbox.add_program("ssh", serve);
    let _daemon = sandbox.serve_from("ssh://127.0.0.1/repo", &["--poll", "100ms"]);
    sandbox.settle();
    sandbox.deploy(&app("2"));

    sandbox.shell_in("", "touch hang");
    let hung = wait_for("a fetch to hang", || {
        let pid = sandbox.read("hung");
        pid.ends_with('\n').then_some(pid)
    });
    sandbox.commit(&app("3"));
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    sandbox.belay(&["resume", "api"]).ok();

    sandbox.shell_in("", "rm hang");
    // belay itself gives up after two minutes, which only the long campaign waits for.
    if super::is_long() {
        std::thread::sleep(std::time::Duration::from_secs(60));
        wait_until("a message", || sandbox.read("daemon.log").contains("the remote sent nothing for 120 s"));
    } else {
        kill(&hung, rustix::process::Signal::KILL);
    }
    assert_eq!(targets(&sandbox.settle()), ["api default live 3"]);
    assert!(!is_alive(&hung));
    assert_eq!(sandbox.journal(), ["1", "2", "1", "3"]);
}

#[test]
fn a_clock_that_jumps_years_ahead_and_back_silences_no_schedule() {
    let sandbox = Sandbox::with(
        "#- p.yaml\npipeline: {on: {schedule: [{cron: '0 9 * * *'}]}, stages: [{steps: ['note ${{ trigger.scheduled_at }}']}]}",
    );
    let _daemon = sandbox.serve_at("01 08:00");
    sandbox.rest();
    sandbox.shell_in("", "echo 2046-06-01T09:00:00Z > clock.new; mv clock.new clock");
    sandbox.wait_for_notes(1);
    for time in ["01 08:30", "01 09:00", "01 08:59", "01 09:01", "02 09:00"] {
        sandbox.set_time(time);
    }
    assert_eq!(sandbox.journal(), ["2046-06-01", "2035-01-01", "2035-01-02"].map(|day| format!("{day}T09:00:00.000Z")));
}

#[test]
fn a_step_that_prints_without_end_and_leaves_children_costs_no_memory_and_leaves_nothing() {
    let bytes = super::length(200u64 << 20, 5 << 30);
    let script = format!(
        "for _ in $(seq 50); do (trap \"\" TERM; sleep 600) & note $!; done; echo first; head -c {bytes} /dev/zero; echo last; note $(grep VmHWM /proc/$PPID/status)"
    );
    let sandbox = Sandbox::with(&format!("#- p.yaml\npipeline: {{on: push, stages: [{{steps: ['{script}']}}]}}"));
    let daemon = sandbox.serve(&[]);
    sandbox.settle();

    let log = sandbox.read("state/logs/1/1-0-0-0.log");
    assert!(log.len() <= 64 << 20);
    assert!(log.starts_with("first\n"));
    assert!(log.ends_with("last\n"));
    assert!(log.contains("bytes left out]"));

    // The journal has the children's ids, and then the supervisor's peak memory as `VmHWM: N kB`.
    let journal = sandbox.journal();
    let (peak_line, children) = journal.split_last().unwrap();
    let supervisors_peak: u64 = peak_line.split(' ').nth(1).unwrap().parse().unwrap();
    assert!(supervisors_peak < 150 << 10);
    assert!(daemon.status_of("VmHWM") < 150 << 10);
    assert_eq!(sandbox.statuses(), ["succeeded"]);
    assert!(!children.iter().any(|pid| is_alive(pid)));
}
