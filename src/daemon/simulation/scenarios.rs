//! The rules of what runs when, one at a time.

use std::time::Duration;

use super::{Script, Simulation, target};
use crate::engine::{Event, Pause, Report, RunStatus};
use crate::model::catalog::TargetFilter;

const THROUGH: &str = "on: push, service: all, environment: {sequential: true, items: [staging, production]}";
const STAGES: &str = "stages: [{steps: [*it]}]";

/// Services `api` and `web` at the given tags, two environments, and a pipeline `ship` in which
/// `*it` is a script that says what it deploys where.
fn repository(api: &str, web: &str, production: &str, pipeline: &str) -> String {
    format!(
        "#- all.yaml
service: {{name: api, artifacts: {{primary: {{tag: '{api}'}}}}}}
---
service: {{name: web, artifacts: {{primary: {{tag: '{web}'}}}}}}
---
environment: {{name: staging}}
---
environment: {{name: production, variables: {{N: '{production}'}}}}
---
x-it: &it '${{{{ service.name }}}}:${{{{ artifacts.primary.tag }}}}@${{{{ env.name }}}}'
pipeline: {{name: ship, {pipeline}}}
"
    )
}

fn usual(api: &str, web: &str, production: &str) -> String {
    repository(api, web, production, &format!("{THROUGH}, {STAGES}"))
}

impl Simulation {
    pub(super) fn deployed(fixture: &str) -> Self {
        let mut simulation = Self::new(16);
        simulation.commit(fixture);
        assert_eq!(simulation.tip().diagnostics.iter().find(|diagnostic| diagnostic.is_error()), None);
        simulation.settle();
        simulation
    }

    /// Returns the scripts that `act` leads to, once they have all ended.
    fn after(&mut self, act: impl FnOnce(&mut Self)) -> String {
        let before = self.started.len();
        act(self);
        self.settle();
        self.started[before..].iter().map(|script| script.text.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn push(&mut self, fixture: &str) -> String {
        self.after(|simulation| simulation.commit(fixture))
    }

    pub(super) fn status(&self, run: u64) -> RunStatus {
        self.stored_run(run).status()
    }
}

fn in_staging(script: &Script) -> bool {
    script.text.ends_with("@staging")
}

#[test]
fn a_failed_version_is_rolled_back_held_and_kept_from_production() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    assert_eq!(it.push(&usual("bad", "2", "")), "api:bad@staging, web:2@staging, api:1@staging, web:2@production");
    assert_eq!(it.status(2), RunStatus::RolledBack);
    assert_eq!(it.push(&format!("{}#- README.md\nhello", usual("bad", "2", ""))), "");
    assert_eq!(it.push(&usual("bad", "2", "edited")), "web:2@production");
    assert_eq!(it.after(|it| it.retry(2).unwrap()), "api:bad@staging, api:1@staging");
    assert_eq!(it.push(&usual("1", "2", "edited")), "api:1@staging, api:1@production");
}

#[test]
fn two_bad_commits_in_a_row_both_go_back_to_the_good_release() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    let scripts = it.after(|it| ["bad2", "bad3"].iter().for_each(|tag| it.commit(&usual(tag, "1", ""))));
    assert_eq!(scripts, "api:bad2@staging, api:1@staging, api:bad3@staging, api:1@staging");
}

#[test]
fn a_first_deployment_has_nothing_to_restore_and_accepts_the_fix() {
    let mut it = Simulation::deployed(&usual("bad", "1", ""));
    assert_eq!(it.status(1), RunStatus::Failed);
    assert!(it.stored_run(1).jobs[0].note.as_ref().unwrap().ends_with("there is nothing to restore"));
    assert_eq!(it.push(&usual("2", "1", "")), "api:2@staging, api:2@production");
}

#[test]
fn waiting_work_is_superseded_only_by_a_change_to_it() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    let scripts = it.after(|it| ["2", "3", "4"].iter().for_each(|tag| it.commit(&usual(tag, "1", ""))));
    assert_eq!(scripts, "api:2@staging, api:4@staging, api:4@production");
    assert_eq!(
        [2, 3, 4].map(|run| it.status(run)),
        [RunStatus::Superseded, RunStatus::Superseded, RunStatus::Succeeded]
    );

    let scripts = it.after(|it| ["1", "2"].iter().for_each(|web| it.commit(&usual("5", web, ""))));
    assert_eq!(scripts, "api:5@staging, web:2@staging, api:5@production, web:2@production");

    let scripts = it.after(|it| ["6", "5"].iter().for_each(|tag| it.commit(&usual(tag, "2", ""))));
    assert_eq!(scripts, "api:6@staging, api:5@staging");
}

#[test]
fn a_production_edit_waits_for_the_staging_that_is_under_way() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    let scripts = it.after(|it| ["", "edited"].iter().for_each(|setting| it.commit(&usual("2", "1", setting))));
    assert_eq!(scripts, "api:2@staging, web:1@production, api:2@production");
}

#[test]
fn a_gate_runs_for_what_follows_it_and_its_failure_holds_that() {
    let gated = |api, production, gate| {
        let stages = format!(
            "{{environment: staging, steps: [*it]}}, {{service: none, steps: [{gate}]}}, {{environment: production, steps: [*it]}}"
        );
        repository(
            api,
            "1",
            production,
            &format!("on: push, service: api, stages: [{stages}, {{service: none, steps: [announce]}}]"),
        )
    };
    let mut it = Simulation::deployed(&gated("1", "", "e2e"));
    assert_eq!(it.push(&gated("1", "edited", "e2e")), "e2e, api:1@production, announce");
    assert_eq!(it.push(&gated("1", "edited", "bad-e2e")), "");
    assert_eq!(it.push(&gated("2", "edited", "bad-e2e")), "api:2@staging, bad-e2e");
    assert_eq!(it.after(|it| it.retry(3).unwrap()), "bad-e2e");
    assert_eq!(it.push(&gated("2", "edited", "mended")), "mended, api:2@production, announce");
}

#[test]
fn stages_on_one_target_are_rolled_back_together() {
    let stages = "stages: [{steps: [migrate], rollback: ['unmigrate to ${{ rollback.previous.artifacts.primary.tag }}']}, {steps: [deploy]}, {steps: [*it]}]";
    let fixture = |tag| repository(tag, "1", "", &format!("on: push, service: api, environment: staging, {stages}"));
    let mut it = Simulation::deployed(&fixture("1"));
    assert_eq!(it.push(&fixture("bad")), "migrate, deploy, api:bad@staging, unmigrate to 1, deploy, api:1@staging");
}

#[test]
fn failure_rules_can_leave_a_target_alone_or_go_on() {
    let fixture = |tag, rule| {
        repository(
            tag,
            "1",
            "",
            &format!("on: push, service: api, stages: [{{steps: [*it, next], on-failure: {rule}}}]"),
        )
    };
    let mut it = Simulation::deployed(&fixture("1", "[]"));
    assert_eq!(it.push(&fixture("bad", "{errors: all, action: fail}")), "api:bad@default");
    assert_eq!(it.after(|it| it.roll_back(&target("api", "default")).unwrap()), "api:1@default, next");
    it.transact([Event::Resume(target("api", "default"))]);
    assert_eq!(it.push(&fixture("bad2", "{errors: timeout, action: fail}")), "api:bad2@default, api:1@default, next");
    assert_eq!(it.push(&fixture("bad2", "{errors: unknown, action: ignore}")), "api:bad2@default, next");
    assert_eq!([2, 4, 5].map(|run| it.status(run)), [RunStatus::Failed, RunStatus::RolledBack, RunStatus::Succeeded]);
}

#[test]
fn a_failed_rollback_needs_attention_and_is_not_rolled_back_in_turn() {
    let fixture =
        |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [*it], rollback: [bad-undo]}]");
    let mut it = Simulation::deployed(&fixture("1"));
    assert_eq!(it.push(&fixture("bad")), "api:bad@default, bad-undo");
    assert_eq!(it.status(2), RunStatus::NeedsAttention);
    assert_eq!(it.push(&fixture("2")), "api:2@default");
    assert_eq!(it.state().ledger.targets.get(&target("api", "default")).unwrap().attention, None);
}

#[test]
fn a_step_that_never_started_rolls_nothing_back() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    let scripts = it.after(|it| {
        it.commit(&usual("2", "1", ""));
        it.finish(*it.running.keys().next().unwrap(), Report::Unstarted("no shell".into()));
    });
    assert_eq!((scripts.as_str(), it.status(2)), ("api:2@staging", RunStatus::Failed));
}

#[test]
fn a_cancelled_deployment_is_rolled_back_and_held() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    let scripts = it.after(|it| {
        it.commit(&usual("2", "1", ""));
        it.cancel(2).unwrap();
    });
    assert_eq!((scripts.as_str(), it.status(2)), ("api:2@staging, api:1@staging", RunStatus::Cancelled));
    assert_eq!(it.after(|it| it.retry(2).unwrap()), "api:2@staging, api:2@production");
}

#[test]
fn a_result_that_came_before_its_deadline_was_noticed_stands() {
    let fixture =
        |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [{run: *it, timeout: 1s}]}]");
    let mut it = Simulation::deployed(&fixture("1"));
    for (tag, report, status) in [
        ("2", Report::Succeeded(Default::default()), RunStatus::Succeeded),
        ("3", Report::Stopped, RunStatus::RolledBack),
    ] {
        it.commit(&fixture(tag));
        it.set_time(it.now.plus(Duration::from_secs(2)));
        let (&attempt, &told_to_stop) = it.running.iter().next().unwrap();
        it.after(|it| it.finish(attempt, report));
        assert_eq!((told_to_stop, it.status(attempt.workspace.job.run)), (true, status));
    }
}

#[test]
fn a_manual_rollback_pauses_holds_and_stops_what_rests_on_the_release() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    it.transact([Event::Pause(target("api", "production"), Pause { by: "ops".into(), reason: None, at: it.now })]);
    assert_eq!(it.push(&usual("2", "1", "")), "api:2@staging");
    assert_eq!(it.after(|it| it.roll_back(&target("api", "staging")).unwrap()), "api:1@staging");
    assert_eq!(it.after(|it| it.transact([Event::Resume(target("api", "production"))])), "");
    assert_eq!(it.push(&usual("3", "1", "")), "");
    assert_eq!(
        it.after(|it| it.transact([Event::Resume(target("api", "staging"))])),
        "api:3@staging, api:3@production"
    );
}

#[test]
fn a_retry_skips_targets_with_a_later_release() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    it.push(&usual("bad", "1", ""));
    it.push(&usual("3", "1", ""));
    assert!(it.retry(2).unwrap_err().message.contains("api in staging has had a later release"));
}

#[test]
fn a_version_from_an_input_stays_until_git_changes_it() {
    let fixture = |default, tag, production| {
        repository(
            tag,
            "1",
            production,
            &format!("{}, inputs: {{v: {{default: {default}}}}}, {STAGES}", THROUGH.replace("all", "api")),
        )
    };
    let input = "${{ inputs.v }}";
    let by_hand =
        |version| move |it: &mut Simulation| it.run("ship", &[("v", version)], TargetFilter::default()).unwrap();
    let mut it = Simulation::deployed(&fixture("1", input, ""));
    assert_eq!(it.after(by_hand("1.10")), "api:1.10@staging, api:1.10@production");
    assert_eq!(it.push(&fixture("1", input, "edited")), "api:1.10@production");
    assert_eq!(it.push(&fixture("2", input, "edited")), "api:2@staging, api:2@production");
    it.after(by_hand("3"));
    assert_eq!(it.push(&fixture("2", "4", "edited")), "api:4@staging, api:4@production");
}

#[test]
fn a_push_carries_on_the_version_of_the_work_that_it_supersedes_unless_that_failed() {
    let fixture = |env| {
        repository(
            "${{ inputs.v }}",
            "1",
            "",
            &format!("{}, env: {{E: {env}}}, inputs: {{v: {{default: 1}}}}, {STAGES}", THROUGH.replace("all", "api")),
        )
    };
    let mut it = Simulation::deployed(&fixture("a"));
    let mut race = |version, env| {
        it.after(|it| {
            it.run("ship", &[("v", version)], TargetFilter::default()).unwrap();
            it.settle_except(in_staging);
            it.commit(&fixture(env));
        })
    };
    assert_eq!(race("2", "b"), "api:2@staging, api:2@staging, api:2@production");
    assert_eq!(race("bad", "c"), "api:bad@staging, api:2@staging, api:2@staging, api:2@production");
}

#[test]
fn work_superseded_by_another_pipeline_is_held() {
    let fixture = |tag| {
        format!(
            "{}#- fix.yaml\npipeline: {{service: api, environment: production, stages: [{{steps: [hotfix]}}]}}",
            usual(tag, "1", "")
        )
    };
    let mut it = Simulation::deployed(&fixture("1"));
    let scripts = it.after(|it| {
        it.commit(&fixture("2"));
        it.run("fix", &[], TargetFilter::default()).unwrap();
    });
    assert_eq!(scripts, "api:2@staging, hotfix");
}

#[test]
fn a_stage_that_is_no_release_takes_the_lock_and_nothing_else() {
    let backup = "#- backup.yaml\npipeline: {service: api, environment: staging, stages: [{release: false, steps: [bad-backup]}]}";
    let mut it = Simulation::deployed(&format!("{}{backup}", usual("1", "1", "")));
    let scripts = it.after(|it| {
        it.run("backup", &[], TargetFilter::default()).unwrap();
        it.commit(&format!("{}{backup}", usual("2", "1", "")));
        assert_eq!(it.running.len(), 1);
    });
    assert_eq!(scripts, "bad-backup, api:2@staging, api:2@production");
    assert_eq!(it.store().releases().list_while(&target("api", "staging"), |_| true).unwrap().len(), 2);
}

#[test]
fn a_run_narrowed_to_production_still_needs_staging() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    it.push(&usual("bad", "1", ""));
    let filter = TargetFilter {
        services: vec!["api".into()],
        environments: vec!["production".into()],
        ..TargetFilter::default()
    };
    let refusal = it.run("ship", &[], filter).unwrap_err();
    assert_eq!(
        refusal.message,
        "there is nothing to run: api in production is blocked, because api in staging is held: it failed in run 2"
    );
}

#[test]
fn a_pipeline_without_targets_fires_once_for_each_matching_push() {
    let fixture = |doc, code| {
        format!(
            "#- p.yaml\npipeline: {{name: all, on: push, stages: [{{steps: [every]}}]}}\n---\npipeline: {{name: docs, on: {{push: {{paths: [docs]}}}}, stages: [{{steps: [docs]}}]}}\n#- docs/a.md\n{doc}\n#- code\n{code}"
        )
    };
    let mut it = Simulation::deployed(&fixture(1, 1));
    assert_eq!(it.push(&fixture(1, 2)), "every");
    assert_eq!(it.push(&fixture(2, 2)), "every, docs");
    assert_eq!(it.after(Simulation::restart), "");
}

#[test]
fn outputs_and_conditions_reach_later_steps_stages_and_rollbacks() {
    let stages = "stages: [{id: build, service: none, steps: [{id: make, run: 'image=i${{ pipeline.sequenceId }}'}]}, {steps: [
        {id: one, run: 'got=${{ stages.build.outputs.image }}'}, {run: never, if: \"steps.one.outputs.got == ''\"}, 'then ${{ steps.one.output.outputVariables.got }}', *it]}]";
    let fixture = |tag| repository(tag, "1", "", &format!("on: push, service: api, {}", stages.replace('\n', "")));
    let mut it = Simulation::deployed(&fixture("1"));
    assert_eq!(it.push(&fixture("bad")), "image=i2, got=i2, then i2, api:bad@default, got=i1, then i1, api:1@default");
}

#[test]
fn a_broken_service_stops_only_itself() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    assert_eq!(
        it.push(&usual("2", "2", "").replace("name: web,", "name: web, tpyo: 1,")),
        "api:2@staging, api:2@production"
    );
    assert_eq!(it.push(&usual("2", "2", "")), "web:2@staging, web:2@production");
}

#[test]
fn a_rollback_pairs_stages_by_what_they_are_and_not_by_position() {
    let fixture = |tag, stages| repository(tag, "1", "", &format!("on: push, service: api, stages: [{stages}]"));
    let (deploy, both) = ("{steps: [*it]}", "{steps: [migrate], rollback: [keep]}, {steps: [*it]}");
    let mut it = Simulation::deployed(&fixture("1", deploy));
    assert_eq!(it.push(&fixture("bad", both)), "migrate, api:bad@default, keep, api:1@default");
    it.push(&fixture("2", both));
    assert_eq!(it.push(&fixture("bad", deploy)), "api:bad@default, api:2@default");
}

#[test]
fn the_deployments_rules_do_not_excuse_a_failed_rollback() {
    let fixture = |tag| {
        repository(
            tag,
            "1",
            "",
            "on: push, service: api, stages: [{steps: [{run: *it, on-failure: {action: stage-rollback}}], rollback: [bad-undo], on-failure: {action: ignore}}]",
        )
    };
    let mut it = Simulation::deployed(&fixture("1"));
    it.push(&fixture("bad"));
    assert_eq!(it.status(2), RunStatus::NeedsAttention);
}

#[test]
fn a_service_that_another_stopped_is_not_held() {
    let stages = "stages: [{steps: [*it]}, {service: none, steps: [e2e]}, {steps: [switch]}]";
    let fixture = |api, web| repository(api, web, "", &format!("on: push, service: all, {stages}"));
    let mut it = Simulation::deployed(&fixture("1", "1"));
    it.push(&fixture("bad", "2"));
    assert_eq!(it.push(&fixture("3", "2")), "api:3@default, web:2@default, e2e, switch, switch");
}

#[test]
fn no_route_takes_a_failed_input_version_to_production() {
    let fixture = repository(
        "${{ inputs.v }}",
        "1",
        "",
        &format!("{}, inputs: {{v: {{default: 1}}}}, {STAGES}", THROUGH.replace("all", "api")),
    );
    let only = |environment: &str| TargetFilter { environments: vec![environment.into()], ..TargetFilter::default() };
    let mut it = Simulation::deployed(&fixture);
    it.after(|it| it.run("ship", &[("v", "bad")], TargetFilter::default()).unwrap());
    it.after(|it| it.run("ship", &[("v", "2")], only("staging")).unwrap());
    assert_eq!(it.after(|it| it.retry(2).unwrap()), "");
    assert_eq!(it.after(|it| it.run("ship", &[("v", "bad")], only("production")).unwrap()), "");
    assert_eq!(it.after(|it| it.run("ship", &[("v", "2")], only("production")).unwrap()), "api:2@production");
}

#[test]
fn a_gate_tests_the_version_that_a_push_inherits() {
    let stages = "stages: [{service: none, steps: ['scan ${{ inputs.v }}']}, {environment: production, steps: [*it]}]";
    let fixture = |production| {
        repository(
            "${{ inputs.v }}",
            "1",
            production,
            &format!("on: push, service: api, inputs: {{v: {{default: 1}}}}, {stages}"),
        )
    };
    let mut it = Simulation::deployed(&fixture(""));
    let scripts = it.after(|it| {
        it.run("ship", &[("v", "bad")], TargetFilter::default()).unwrap();
        it.commit(&fixture("edited"));
    });
    assert_eq!(scripts, "scan bad, scan bad");
}

#[test]
fn a_retry_rests_on_what_its_run_got_done_and_repeats_a_closing_gate() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    it.commit(&usual("2", "1", ""));
    it.settle_except(|script| !in_staging(script));
    it.after(|it| it.finish(*it.running.keys().next().unwrap(), Report::Lost));
    it.push(&usual("bad", "1", ""));
    assert_eq!(it.after(|it| it.retry(2).unwrap()), "api:2@production");

    let mut it = Simulation::deployed(&repository(
        "1",
        "1",
        "",
        "on: push, stages: [{service: api, steps: [*it]}, {steps: [bad-test]}]",
    ));
    assert_eq!(it.after(|it| it.retry(1).unwrap()), "bad-test");
}

#[test]
fn an_approval_before_the_first_change_holds_no_lock() {
    let fixture = |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [{approval: }, *it]}]");
    let mut it = Simulation::deployed(&fixture("1"));
    assert_eq!(
        (it.push(&fixture("2")).as_str(), it.status(1), it.status(2)),
        ("", RunStatus::Superseded, RunStatus::Waiting)
    );
    assert_eq!(it.after(|it| assert!(it.vote(true))), "api:2@default");
    assert_eq!(it.after(|it| (it.commit(&fixture("bad")), assert!(it.vote(true))).0), "api:bad@default");
    assert_eq!(it.after(|it| assert!(it.vote(true))), "api:2@default", "the replay asks again");
}

#[test]
fn an_approval_after_a_change_rolls_back_when_it_is_refused() {
    let fixture =
        |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [*it, {approval: {}}, finish]}]");
    let mut it = Simulation::deployed(&fixture("1"));
    it.after(|it| assert!(it.vote(true)));
    it.push(&fixture("2"));
    assert_eq!(it.after(|it| assert!(it.vote(false))), "api:1@default");
    assert_eq!(it.after(|it| assert!(it.vote(true))), "finish", "the replay asks again");
    assert_eq!(it.status(2), RunStatus::RolledBack);
}
