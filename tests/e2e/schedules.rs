//! Schedules, by a clock that the tests move.

use crate::http::readyz;
use crate::support::*;

/// Returns a pipeline with this schedule, which notes the time that each firing was due.
fn nightly(schedule: &str) -> String {
    format!(
        "#- nightly.yaml
pipeline:
  on: {{schedule: [{schedule}]}}
  stages: [{{steps: ['note ${{{{ trigger.scheduled_at }}}}']}}]"
    )
}

#[test]
fn a_firing_is_never_doubled_by_a_restart_or_a_clock_that_steps_back() {
    let sandbox = Sandbox::with(&nightly("{cron: '0 9 * * MON-FRI', timezone: Europe/Berlin}"));
    assert_eq!(list(&sandbox.json(&["validate"])["schedules"][0]["next"]).len(), 3);
    let daemon = sandbox.serve_at("01 07:00");
    assert_eq!(sandbox.rest()["schedules"][0]["next"][0], "2035-01-01T08:00:00.000Z");
    sandbox.set_time("01 07:59");
    assert_eq!(sandbox.journal(), [""; 0]);
    sandbox.set_time("01 08:00");

    drop(daemon);
    let _daemon = sandbox.serve_at("01 08:00");
    // The last jump is to a Saturday, when Friday's firing is too old to catch up.
    for time in ["01 07:30", "01 08:01", "02 08:00", "06 08:00"] {
        sandbox.set_time(time);
    }
    assert_eq!(sandbox.journal(), ["2035-01-01T08:00:00.000Z", "2035-01-02T08:00:00.000Z"]);
    assert_eq!(sandbox.verdicts(), ["accepted", "accepted", "missed"]);
}

#[test]
fn missed_firings_become_one_within_the_deadline() {
    let sandbox = Sandbox::with(&nightly("{cron: '@hourly', deadline: 20m}"));
    for time in ["01 00:30", "01 05:15", "01 09:25"] {
        let daemon = sandbox.serve_at(time);
        sandbox.rest();
        wait_until("the source", || readyz(&sandbox) == 200);
        sandbox.rest();
        daemon.stop();
    }
    assert_eq!(sandbox.journal(), ["2035-01-01T05:00:00.000Z"]);
    assert_eq!(sandbox.verdicts(), ["accepted", "missed"]);
}

#[test]
fn an_edit_takes_effect_at_once_and_a_bad_one_disturbs_nothing_else() {
    let sandbox = Sandbox::with(&format!("{}\n{}", app("1"), nightly("'0 9 * * *'")));
    let _daemon = sandbox.serve_at("01 08:00");
    sandbox.rest();
    // In Quartz, Sunday is 1, so this is Monday.
    sandbox.push(&nightly("'0 30 8 ? * 2'"));
    sandbox.set_time("01 08:30");
    sandbox.set_time("01 09:00");
    assert_eq!(sandbox.take_journal(), ["1", "2035-01-01T08:30:00.000Z"]);

    for (tag, schedule, message) in [
        ("2", "'61 * * * *'", "is not a cron expression"),
        ("3", "{cron: '@daily', timezone: Mars/Olympus}", "unknown time zone"),
    ] {
        sandbox.push(&format!("{}\n{}", app(tag), nightly(schedule)));
        let problem = sandbox.wait_for_problem(message);
        assert_eq!(problem["file"], "nightly.yaml");
        assert_eq!(problem["line"], 2);
        assert_eq!(sandbox.take_journal(), [tag]);
    }
}

#[test]
fn two_schedules_that_are_due_together_both_fire() {
    let schedules = "{cron: '@daily', inputs: {kind: daily}}, {cron: '@weekly', inputs: {kind: full}}";
    let sandbox =
        Sandbox::with(&(nightly(schedules).replace("trigger.scheduled_at", "inputs.kind") + "\n  inputs: {kind: {}}"));
    let _daemon = sandbox.serve_at("06 12:00");
    sandbox.rest();
    sandbox.set_time("07 00:00");
    let mut journal = sandbox.journal();
    journal.sort();
    assert_eq!(journal, ["daily", "full"]);
}
