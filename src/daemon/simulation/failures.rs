//! What `on-failure` rules do: retry, ignore, roll back, or ask a person.

use super::operator::only;
use super::waves::{check, check_steps, fixture, started};
use super::{Simulation, target};
use crate::daemon::queries::TargetCondition;
use crate::daemon::writer::{Action, RollbackRequest};
use crate::engine::{Choice, Event};
use crate::model::entities::Decision;

#[test]
fn retries_back_off_and_then_do_what_is_nested() {
    check_steps(&[
        ("{run: flaky, on-failure: {action: retry}}, z", "flaky, +10s, flaky, +10s, flaky, z => succeeded"),
        (
            "{run: bad, on-failure: {action: {retry: {attempts: 3, interval: [1s, 5s]}}}}, no",
            "bad, +1s, bad, +5s, bad, +5s, bad => failed",
        ),
        (
            "{run: bad, on_failure: {action: retry, retry: {count: 3, interval: 2s, backoff: exponential}}}",
            "bad, +2s, bad, +4s, bad, +8s, bad => failed",
        ),
        (
            "{run: bad, on-failure: {action: {retry: {attempts: 1, interval: 1s, failure-action: {retry: {attempts: 1, interval: 1m, failure-action: ignore}}}}}}, z",
            "bad, +1s, bad, +1m, bad, z => succeeded",
        ),
        (
            "{group: {steps: [a, flaky]}, on-failure: {action: {retry-step-group: {attempts: 2, interval: 1s}}}}, z",
            "a, flaky, +1s, a, flaky, +1s, a, flaky, z => succeeded",
        ),
    ]);
}

#[test]
fn the_nearest_rule_for_the_kind_of_error_wins() {
    let rules =
        "[{errors: timeout, action: ignore}, {errors: [connectivity], action: {retry: {attempts: 1, interval: 1s}}}]";
    let nested = |step: &str, group: &str| {
        format!(
            "stages: [{{on-failure: {{action: ignore}}, steps: [{{group: {{steps: [{{run: bad, {step}}}, b]}}, {group}}}, c]}}]"
        )
    };
    check(&[
        (
            format!("stages: [{{on-failure: {rules}, steps: [{{run: hang, timeout: 1m}}, unreachable]}}]"),
            "hang, +1m, stop hang, unreachable, +1s, unreachable => failed",
        ),
        (format!("stages: [{{on-failure: {rules}, steps: [bad, no]}}]"), "bad => failed"),
        (nested("", ""), "bad, b, c => succeeded"),
        (nested("", "on-failure: {action: fail}"), "bad => failed"),
        (nested("on-failure: {action: success}", "on-failure: {action: fail}"), "bad, b, c => succeeded"),
        (nested("on-failure: {errors: timeout, action: success}", "on-failure: {action: fail}"), "bad => failed"),
    ]);
}

#[test]
fn actions_differ_in_what_they_stop_and_record() {
    let status = |action| format!("{{id: s, run: bad, on-failure: {{action: {action}}}}}, <+steps.s.status>");
    check_steps(&[
        (&status("ignore"), "bad, IGNORE_FAILED => succeeded"),
        (&status("mark-as-success"), "bad, SUCCEEDED => succeeded"),
        (
            "{parallel: {steps: [{run: bad, on-failure: {action: abort}}, hang]}}, {run: no, if: always()}",
            "bad | hang, stop hang => failed",
        ),
    ]);
    check(&[(
        "stages: [{parallel: {stages: [{steps: [bad], on-failure: {action: {fail-all: true}}}, {steps: [hang]}]}}]",
        "bad | hang, stop hang => failed",
    )]);
}

#[test]
fn a_pipeline_rollback_undoes_earlier_stages_last_first() {
    let push = |action: &str| {
        let stages = format!(
            "on: push, stages: [{{service: a, environment: qa, steps: ['a((artifact.tag))']}}, {{service: b, environment: qa, steps: ['b((artifact.tag))']}}, \
             {{service: a, environment: {{name: live, deploy-to: eu}}, steps: [\"((artifact.tag == '2' ? 'bad' : 'eu1'))\"], on-failure: {{action: {action}}}}}]"
        );
        let mut simulation = Simulation::deployed(&fixture("1", &stages));
        let line = simulation.waves_after(|simulation| simulation.commit(&fixture("2", &stages)));
        let mut live_versions = String::new();
        for target in simulation.state().ledger.targets.values() {
            live_versions += target.good.as_ref().unwrap().version().unwrap();
        }
        format!("{line} at {live_versions}")
    };
    assert_eq!(push("pipeline-rollback"), "a2, b2, bad, eu1, b1, a1 => rolled-back at 111");
    assert_eq!(push("stage-rollback"), "a2, b2, bad, eu1 => rolled-back at 122");
    assert_eq!(push("fail"), "a2, b2, bad => failed at 122");
}

#[test]
fn restoring_what_a_pipeline_rollback_undid_lifts_the_hold_only_if_it_had_passed() {
    let deploy = "{service: a, environment: qa, steps: ['a((artifact.tag))']}";
    let fail = "{steps: [\"((sha == 'c2' ? 'bad' : 'ok'))\"], on-failure: {action: pipeline-rollback}}";
    let fail_on_the_target = fail.replacen('{', "{service: a, environment: qa, release: false, ", 1);
    for (last_stage, expected) in [(fail, TargetCondition::Live), (&fail_on_the_target, TargetCondition::Held)] {
        let stages = format!("on: push, stages: [{deploy}, {last_stage}]");
        let mut simulation = Simulation::deployed(&fixture("1", &stages));
        let target = target("a", "qa");
        assert_eq!(simulation.push(&fixture("2", &stages)), "a2, bad, a1");
        assert_eq!(simulation.view(&target).state, TargetCondition::Held);

        simulation.restart();
        let scripts = simulation.scripts_after(|simulation| {
            let request = RollbackRequest { targets: only(&target), to: Some(2) };
            simulation.act_as("ops", Action::Rollback(request)).unwrap();
            simulation.settle();
            simulation.resume(target.clone());
        });
        assert_eq!(scripts, "a2");
        assert_eq!(simulation.view(&target).state, expected, "{last_stage}");
    }
}

#[test]
fn a_person_decides_or_the_time_to_do_so_runs_out() {
    let asked = || {
        let rule =
            "{action: {manual-intervention: {timeout: 1h, timeout-action: ignore, available-actions: [retry, abort]}}}";
        let mut simulation = Simulation::deployed(&fixture(
            "1",
            &format!("stages: [{{steps: [{{run: flaky, on-failure: {rule}}}, z]}}]"),
        ));
        assert_eq!(
            simulation.waves_after(|simulation| simulation.run("p", &[], Default::default()).unwrap()),
            "flaky => asks"
        );
        simulation
    };
    let choose = |simulation: &mut Simulation, choice| {
        simulation.waves_after(|simulation| assert!(simulation.intervene(choice)))
    };
    let mut simulation = asked();
    assert!(!simulation.intervene(Choice::Decide(Decision::Success)));
    assert_eq!(choose(&mut simulation, Choice::Retry), "flaky => asks");
    assert_eq!(choose(&mut simulation, Choice::Retry), "flaky, z => succeeded");
    assert_eq!(choose(&mut asked(), Choice::Decide(Decision::Abort)), " => failed");
    let mut simulation = asked();
    let deadline = simulation.state().next_deadline().unwrap();
    assert_eq!(simulation.waves_after(|simulation| simulation.set_time(deadline)), "z => succeeded");
}

#[test]
fn a_step_that_is_marked_as_failed_follows_the_rule_for_that() {
    let mut simulation =
        started("stages: [{steps: [{run: hang, on-failure: {errors: user-mark-fail, action: ignore}}, z]}]");
    assert_eq!(
        simulation.waves_after(|simulation| assert!(simulation.intervene(Choice::MarkFailed))),
        "stop hang, z => succeeded"
    );
}

#[test]
fn an_input_is_asked_for_when_its_step_is_reached() {
    let asked = || {
        let step = "{run: 'x ((inputs.level))', timeout: 1h, on-failure: {errors: input-timeout, action: proceed-with-default}}";
        let keys =
            format!("inputs: {{level: {{default: low, execution_input: true}}}}, stages: [{{steps: [a, {step}]}}]");
        let mut simulation = Simulation::deployed(&fixture("1", &keys));
        assert_eq!(
            simulation.waves_after(|simulation| simulation.run("p", &[], Default::default()).unwrap()),
            "a => asks"
        );
        simulation
    };
    let answer = Event::Answer(1, [("level".to_owned(), "high".into())].into(), Vec::new());
    assert_eq!(asked().waves_after(|simulation| simulation.transact([answer])), "x high => succeeded");
    let mut simulation = asked();
    let deadline = simulation.state().next_deadline().unwrap();
    assert_eq!(simulation.waves_after(|simulation| simulation.set_time(deadline)), "x low => succeeded");
}

/// Tells what a push of version 2 does, and then a push that mends `b` alone.
///
/// `a` is deployed first, and then `b` by `stage`. In that stage, `BAD`, `SLOWBAD` and `HANG` are scripts that go wrong
/// at version 2 only.
fn second_release(stage: &str) -> String {
    let mut stages = format!(
        "on: push, environment: qa, stages: [{{service: a, steps: ['a((artifact.tag))']}}, {{service: b, {stage}}}]"
    );
    // `SLOWBAD` goes first, as it contains `BAD`.
    for word in ["SLOWBAD", "HANG", "BAD"] {
        stages = stages.replace(word, &format!("\"((artifact.tag == '2' ? '{}' : 'ok'))\"", word.to_lowercase()));
    }
    let mut simulation = Simulation::deployed(&fixture("1", &stages));
    let line = simulation.waves_after(|simulation| simulation.commit(&fixture("2", &stages)));
    let mended = fixture("2", &stages)
        .replace("{name: b, artifacts: {primary: {tag: '2'", "{name: b, artifacts: {primary: {tag: '3'");
    assert_eq!(simulation.push(&format!("{}\n#- README.md\nnews", fixture("2", &stages))), "");
    let after = simulation.push(&mended);
    format!("{line}; then {after}")
}

#[test]
fn the_weightiest_decision_counts_and_mending_the_culprit_deploys_all_again() {
    let undo_all = "on-failure: {action: pipeline-rollback}";
    let keep = "on-failure: {action: fail}";
    let cases = [
        (
            format!("steps: [{{parallel: {{steps: [BAD, {{run: SLOWBAD, {undo_all}}}]}}}}]"),
            "a2, bad | slowbad, ok | ok, a1 => rolled-back; then a2, ok, ok",
        ),
        (
            format!("steps: [{{parallel: {{steps: [BAD, {{run: SLOWBAD, {keep}}}]}}}}]"),
            "a2, bad | slowbad => failed; then ok, ok",
        ),
        (
            format!("timeout: 1m, steps: [{{run: HANG, {undo_all}}}, {{run: dump, if: failure()}}]"),
            "a2, hang, +1m, stop hang, dump, ok, a1 => rolled-back; then a2, ok",
        ),
        (
            format!("steps: [{{run: BAD, {keep}}}, {{run: bad-dump, if: failure()}}]"),
            "a2, bad, bad-dump => failed; then ok",
        ),
    ];
    for (stage, expected) in cases {
        assert_eq!(second_release(&stage), expected, "{stage}");
    }
}

#[test]
fn fail_all_stops_a_stage_that_was_under_way_whatever_its_condition() {
    let stages =
        "{steps: [bad], on-failure: {action: fail-all}}, {if: always(), service: a, environment: qa, steps: [hang]}";
    check(&[(
        format!("stages: [{{parallel: {{stages: [{stages}]}}}}, {{if: always(), steps: [tell]}}]"),
        "bad | hang, stop hang, tell => failed",
    )]);
}

#[test]
fn a_retry_by_hand_and_a_stage_that_cleans_up_have_time_of_their_own() {
    for stages in [
        "stages: [{timeout: 1m, steps: [hang]}]",
        "timeout: 1m, stages: [{steps: [hang]}]",
        "stages: [{timeout: 1m, group: {stages: [{steps: [hang]}]}}]",
    ] {
        let mut simulation =
            Simulation::deployed(&fixture("1", &format!("on-failure: {{action: manual-intervention}}, {stages}")));
        assert_eq!(
            simulation.waves_after(|simulation| simulation.run("p", &[], Default::default()).unwrap()),
            "hang, +1m, stop hang => asks"
        );
        assert!(
            simulation.waves_after(|simulation| assert!(simulation.intervene(Choice::Retry))).starts_with("hang, +"),
            "{stages}"
        );
    }
    check(&[(
        "timeout: 1m, stages: [{steps: [hang]}, {if: always(), steps: [report]}]",
        "hang, +1m, stop hang, report => failed",
    )]);
}
