//! What belay does with a release that it knows only from a summary, with and without a signature.

use std::time::Duration;

use super::source::main_branch;
use super::{START, Simulation, target};
use crate::base::snapshot::{RefName, short};
use crate::base::time::Time;
use crate::daemon::queries::{self, TargetCondition, TargetSelector};
use crate::daemon::writer::test_daemon::Input;
use crate::engine::{Adoption, Bar, Candidate, Conclusion, Doubt, Event, FirstStart, Release, Undone};
use crate::model::catalog::TargetId;
use crate::model::plan::InputValues;
use crate::runner::{Sighting, Summary};

const HOUR: Duration = Duration::from_secs(3600);

/// When the releases of these summaries began and ended.
const YESTERDAY: Time = Time(START.0 - 24 * 3600 * 1000);

#[derive(Clone, Copy, PartialEq)]
enum Signature {
    Valid,
    Missing,
}

/// The service `api` at a tag, and a pipeline that deploys it to `staging` on each push.
fn fixture(tag: &str) -> String {
    format!(
        "#- api.yaml
service: {{name: api, artifacts: {{primary: {{tag: '{tag}'}}}}}}
#- staging.yaml
environment: {{name: staging}}
#- ship.yaml
pipeline: {{on: push, service: api, environment: staging, stages: [{{steps: ['deploy ${{{{ artifacts.primary.tag }}}}']}}]}}
"
    )
}

fn policy_against(tag: &str) -> String {
    format!("#- rules.rego\npackage belay\ndeny contains \"not {tag}\" if input.artifacts.primary.tag == \"{tag}\"\n")
}

fn staging() -> TargetId {
    target("api", "staging")
}

fn summary_of(release: &Release, signature: Signature) -> Summary {
    Summary {
        pipeline: release.origin.pipeline.clone(),
        git_ref: release.origin.git_ref.clone(),
        commit: release.origin.commit.as_ref().clone(),
        fingerprint: release.fingerprint,
        inputs: release.inputs.clone(),
        pins: release.pins.clone(),
        versions: release.versions_with_pins(),
        is_promotion: false,
        started: YESTERDAY,
        live_since: YESTERDAY,
        undone: None,
        bars: Vec::new(),
        is_current: true,
        is_signed: signature == Signature::Valid,
    }
}

impl Simulation {
    /// Reads a first commit, and deploys nothing to `staging` until that is resumed.
    fn paused_at(fixture: &str) -> Self {
        let mut simulation = Self::new(16);
        simulation.pause(staging());
        simulation.commit(fixture);
        simulation
    }

    /// Starts a daemon that finds a summary of its first commit on `staging`.
    fn with_summary(fixture: &str, signature: Signature) -> Self {
        let mut simulation = Self::paused_at(fixture);
        let summary = summary_of(&simulation.planned_at(&main_branch()).release, signature);
        simulation.begin_look();
        simulation.find(summary);
        simulation.resume(staging());
        simulation
    }

    /// Starts a daemon that finds an edited summary of a run that was given `5` as its `version`.
    fn with_edited_summary(fixture: &str, edit: impl FnOnce(&mut Summary)) -> Self {
        let mut simulation = Self::paused_at(fixture);
        let given = InputValues::from([("version".to_owned(), "5".into())]);
        let deployed = simulation.planned_at(&main_branch()).with_inputs(given);
        let mut summary = summary_of(&deployed.release, Signature::Missing);
        edit(&mut summary);
        simulation.begin_look();
        simulation.find(summary);
        simulation
    }

    /// Returns what `ship` would deploy to `staging` from the tip of a ref.
    fn planned_at(&self, git_ref: &RefName) -> Candidate {
        let plan = self.daemon.daemon_state().tips[git_ref].plans["ship"].as_ref().unwrap();
        Candidate::of_job(plan, plan.job_for(&staging()).unwrap(), git_ref, self.now).unwrap()
    }

    fn begin_look(&mut self) {
        self.transact([Event::Conclude(staging(), Conclusion::InDoubt(Doubt::Unseen(FirstStart::default())))]);
    }

    fn find(&mut self, summary: Summary) {
        let candidate = self.planned_at(&main_branch());
        self.step(vec![Input::Seen(candidate.into(), Sighting::Summarised(summary.into()))]);
    }

    fn live_in_staging(&self) -> Release {
        Release::clone(self.state().ledger.good(&staging()).unwrap())
    }

    fn heal_staging(&mut self) -> String {
        self.scripts_after(|simulation| simulation.transact([Event::Heal(staging(), "it has drifted".to_owned())]))
    }

    #[track_caller]
    fn assert_last_note_has(&self, expected: &str) {
        let note = self.note(self.state().next_run - 1);
        assert!(note.contains(expected), "{note}");
    }
}

#[test]
fn a_rollback_to_a_claim_passes_the_policies() {
    let fail_over_1 = |signature, denied_tag| {
        let policy = policy_against(denied_tag);
        let mut simulation = Simulation::with_summary(&(fixture("1") + &policy), signature);
        let scripts = simulation.push(&(fixture("bad") + &policy));
        (simulation, scripts)
    };
    assert_eq!(fail_over_1(Signature::Valid, "1").1, "deploy bad, deploy 1");
    assert_eq!(fail_over_1(Signature::Missing, "0").1, "deploy bad, deploy 1");

    let (simulation, scripts) = fail_over_1(Signature::Missing, "1");
    assert_eq!(scripts, "deploy bad");
    simulation.assert_last_note_has("a policy denies it: not 1");
    assert!(simulation.state().ledger.targets.get(&staging()).unwrap().attention.is_some());
}

#[test]
fn a_rollback_by_hand_that_a_policy_denies_changes_nothing() {
    let policy = policy_against("1");
    let mut simulation = Simulation::with_summary(&(fixture("1") + &policy), Signature::Missing);
    assert_eq!(simulation.push(&(fixture("2") + &policy)), "deploy 2");

    let refusal = simulation.roll_back(&staging()).unwrap_err();
    assert!(refusal.message.contains("a policy denies it: not 1"), "{}", refusal.message);
    assert_eq!(simulation.live_in_staging().version(), Some("2"));

    simulation.push(&(fixture("2") + &policy_against("0")));
    assert_eq!(simulation.scripts_after(|simulation| simulation.roll_back(&staging()).unwrap()), "deploy 1");
}

#[test]
fn a_claim_is_not_healed_to_where_there_is_any_policy() {
    let with_policy = fixture("1") + &policy_against("0");
    assert_eq!(Simulation::with_summary(&fixture("1"), Signature::Missing).heal_staging(), "deploy 1");
    assert_eq!(Simulation::with_summary(&with_policy, Signature::Valid).heal_staging(), "deploy 1");

    let mut simulation = Simulation::with_summary(&with_policy, Signature::Missing);
    assert_eq!(simulation.heal_staging(), "");
    simulation.assert_last_note_has("may not have passed the policies");
}

#[test]
fn a_release_that_was_taken_on_trust_is_healed_to_unless_a_policy_denies_it() {
    for (denied_tag, expected) in [("0", "deploy 1"), ("1", "")] {
        let mut simulation = Simulation::paused_at(&(fixture("1") + &policy_against(denied_tag)));
        let trusted = simulation.planned_at(&main_branch()).adopted_as(Adoption::Trusted);
        simulation.transact([Event::Conclude(staging(), Conclusion::Adopted(trusted.into()))]);
        simulation.resume(staging());
        assert_eq!(simulation.heal_staging(), expected);
    }
}

#[test]
fn a_claim_of_another_branch_keeps_only_its_version_behind_a_gate() {
    let read_back = |gate: &str, signature| {
        let mut simulation = Simulation::paused_at(&(fixture("1") + gate));
        let branch = RefName::Branch("other".to_owned());
        simulation.source.commit(&branch, "dev", &fixture("9").replace("'deploy ", "'unreviewed "));
        simulation.fetch();
        let summary = summary_of(&simulation.planned_at(&branch).release, signature);
        simulation.begin_look();
        simulation.find(summary);
        simulation.live_in_staging()
    };
    let gate = policy_against("0");
    assert_eq!(read_back(&gate, Signature::Valid).adoption, Some(Adoption::Summarised));
    assert_eq!(read_back("", Signature::Missing).adoption, Some(Adoption::Claimed));

    let live = read_back(&gate, Signature::Missing);
    assert_eq!(live.adoption, Some(Adoption::ClaimedVersion));
    assert_eq!(live.version(), Some("9"));
    assert!(live.defect().is_some());
    assert!(!serde_json::to_string(&live).unwrap().contains("unreviewed"));
}

#[test]
fn the_time_that_a_claim_names_does_not_count_as_soak() {
    let promote = "#- live.yaml\nenvironment: {name: live}\n#- promote.yaml
pipeline: {on: push, service: api, environment: live, stages: [{promote: {from: staging, soak: 1h}, steps: [promote]}]}\n";
    let repository = fixture("1") + promote;
    let mut simulation = Simulation::with_summary(&repository, Signature::Valid);
    simulation.settle();
    assert_eq!(simulation.runner.texts_since(0), ["promote"]);

    let mut simulation = Simulation::with_summary(&repository, Signature::Missing);
    // This release changes nothing, so the soak would run on from the release before it.
    simulation.push(&(repository + "#- notes.txt\nnew\n"));
    assert_eq!(simulation.runner.texts_since(0), ["deploy 1"]);
    assert_eq!(simulation.scripts_after(|simulation| simulation.set_time(START.plus(HOUR))), "promote");
}

#[test]
fn a_tag_that_has_waited_for_the_look_is_withdrawn_if_the_summary_bars_it() {
    let follow = "#- follow.yaml
pipeline:
  on: {artifact: {image: shop/api, semver: '*', inputs: {version: '${{ trigger.artifact.tag }}'}}}
  inputs: {version: {required: true}}
  stages: [{service: api, environment: staging, steps: [{approval: {}}, deploy]}]";
    let repository = fixture("${{ inputs.version }}").replace("on: push", "inputs: {version: {default: '1.0'}}");
    for (tag, is_withdrawn) in [("1.1", true), ("1.2", false)] {
        let mut simulation = Simulation::paused_at(&format!("{repository}{follow}"));
        simulation.resume(staging());
        simulation.list_tags(&["1.0"]);
        let restored = simulation.planned_at(&main_branch());
        let undone = restored.with_version("1.1").unwrap().adopted_as(Adoption::Summarised);
        let restored = restored.adopted_as(Adoption::Summarised);
        let undone = Undone {
            pipeline: "follow".to_owned(),
            git_ref: main_branch(),
            fingerprint: undone.fingerprint,
            is_by_hand: true,
            bars: Bar::on_versions(&undone, &restored),
        };

        simulation.begin_look();
        simulation.list_tags(&["1.0", tag]);
        assert_eq!(simulation.state().runs.len(), 1);
        simulation.find(Summary { undone: Some(undone), ..summary_of(&restored, Signature::Missing) });
        assert_eq!(simulation.awaited_approvals().is_empty(), is_withdrawn, "{tag}");
        if is_withdrawn {
            simulation.assert_last_note_has("version 1.1");
        }
    }
}

/// [`fixture`] with the input `version`.
fn with_version_input(tag: &str) -> String {
    fixture(tag).replace("on: push", "on: push, inputs: {version: {default: '1'}}")
}

fn falsify_input(summary: &mut Summary) {
    summary.inputs.insert("version".to_owned(), "3".into());
}

fn falsify_pin(summary: &mut Summary) {
    let pin = summary.pins.get_mut("primary").unwrap();
    pin.inputs.insert("version".to_owned(), "3".into());
    pin.values.insert("version".to_owned(), "3".into());
}

#[test]
fn a_claim_keeps_only_the_inputs_that_give_its_version() {
    let edits: [fn(&mut Summary); 6] = [
        |_| {},
        falsify_input,
        falsify_pin,
        |summary| {
            falsify_input(summary);
            falsify_pin(summary);
        },
        |summary| {
            summary.inputs.clear();
            falsify_pin(summary);
        },
        |summary| {
            summary.is_promotion = true;
            falsify_input(summary);
            falsify_pin(summary);
        },
    ];
    let repository = with_version_input("v${{ inputs.version }}");
    for (index, edit) in edits.into_iter().enumerate() {
        let mut simulation = Simulation::with_edited_summary(&repository, edit);
        assert_eq!(simulation.live_in_staging().inputs["version"], "5", "edit {index}");
        simulation.resume(staging());
        assert_eq!(simulation.push(&repository.replace("'deploy ", "'install ")), "install v5", "edit {index}");
    }
}

#[test]
fn a_claim_whose_inputs_cannot_be_corrected_needs_attention() {
    let repository = with_version_input("${{ inputs.version }}-${{ inputs.version }}");
    let honest = Simulation::with_edited_summary(&repository, |_| {});
    assert_eq!(honest.view(&staging()).state, TargetCondition::Paused);

    let view = Simulation::with_edited_summary(&repository, falsify_input).view(&staging());
    assert_eq!(view.state, TargetCondition::NeedsAttention);
    assert!(view.detail.unwrap().contains("do not give the version"));
}

#[test]
fn why_tells_of_a_claim_whatever_else_keeps_its_target() {
    let unverified = |simulation: &Simulation| {
        let wanted = TargetSelector { service: "api".to_owned(), environment: None, infrastructure: None };
        let answers = queries::why(simulation.daemon.daemon_state(), &wanted).unwrap();
        answers[0].unverified_unless_repeated().map(str::to_owned)
    };
    let mut signed = Simulation::with_summary(&fixture("1"), Signature::Valid);
    signed.pause(staging());
    assert_eq!(unverified(&signed), None);

    let mut simulation = Simulation::with_summary(&fixture("1"), Signature::Missing);
    simulation.pause(staging());
    let claim = "its release is known only from a summary that belay cannot verify, until `belay adopt api staging` confirms it";
    assert_eq!(unverified(&simulation).unwrap(), claim);

    simulation.commit(&fixture("2"));
    let live = simulation.live_in_staging();
    let flag = format!("`--commit {}`", short(&live.origin.commit.id));
    assert_eq!(unverified(&simulation).unwrap(), format!("{claim}; add {flag} if Git has changed the target since"));
}

#[test]
fn adopting_a_claim_keeps_the_hold_on_what_was_rolled_back_by_hand() {
    let mut simulation = Simulation::paused_at(&fixture("1"));
    let restored = simulation.planned_at(&main_branch());
    simulation.commit(&fixture("1").replace("deploy $", "deploy differently $"));
    let rolled_back = simulation.planned_at(&main_branch()).release;
    let undone = Undone {
        pipeline: "ship".to_owned(),
        git_ref: main_branch(),
        fingerprint: rolled_back.fingerprint,
        is_by_hand: true,
        bars: Vec::new(),
    };
    simulation.begin_look();
    simulation.find(Summary { undone: Some(undone), ..summary_of(&restored.release, Signature::Missing) });
    assert_eq!(simulation.scripts_after(|simulation| simulation.resume(staging())), "");

    let declared = Conclusion::Adopted(restored.adopted_as(Adoption::Declared).into());
    assert_eq!(simulation.scripts_after(|simulation| simulation.transact([Event::Conclude(staging(), declared)])), "");
    assert_eq!(simulation.live_in_staging().adoption, Some(Adoption::Declared));
    assert!(simulation.state().ledger.marks.values().any(|mark| mark.hold.is_some()));
}
