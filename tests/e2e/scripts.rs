//! `run` steps.

use rustix::process::Signal;

use crate::support::*;

/// Returns a pipeline that runs these steps on a push.
fn pipeline(steps: &str) -> String {
    let indented: String = steps.lines().map(|line| format!("      {line}\n")).collect();
    format!("#- p.yaml\npipeline:\n  on: push\n  stages:\n    - steps:\n{indented}")
}

#[test]
fn variables_are_layered_and_the_daemons_settings_are_hidden() {
    let sandbox = Sandbox::with(
        "#- all.yaml
service: {name: api, variables: {B: service, C: service, D: service, E: service, URL: 'http://${{ service.name }}/${{ serviceVariables.D }}'}}
---
environment:
  name: live
  infrastructures: [{name: eu, variables: {E: infra}}]
  overrides: {variables: {C: env, D: env, E: env}}
  service_overrides: {api: {variables: {D: pair, E: pair}}}
---
pipeline:
  on: push
  env: {A: pipeline, B: pipeline, F: pipeline, PATH: /nowhere}
  service: api
  environment: live
  stages:
    - steps:
        - env: {F: step}
          run: echo $A $B $C $D $E $F $URL $OWN ${BELAY_TOKEN-hidden} ${BELAY_STATE-hidden} $BELAY_SERVICE $BELAY_ENVIRONMENT $BELAY_INFRASTRUCTURE $BELAY_RUN",
    );
    let variables = [("BELAY_REPO", "."), ("OWN", "inherited"), ("BELAY_TOKEN", "x"), ("A", "daemon")];
    Output::of(sandbox.command(BELAY).args(["serve", "--once"]).envs(variables)).ok();
    assert_eq!(
        sandbox.json(&["logs", "1"])[0]["log"],
        "pipeline service env pair infra step http://api/pair inherited hidden hidden api live eu 1\n"
    );
}

#[test]
fn outputs_conditions_and_shells() {
    let sandbox = Sandbox::with(&pipeline(
        "- id: make-it
  run:
    script: |
      echo tag=1.10 >> \"$HARNESS_OUTPUT\"
      LINES='a
      b'
      exit 0
    output: [{name: LINES, alias: lines}]
- run: note never
  if: steps.make-it.outputs.tag != '1.10'
- if: ${{ steps.make-it.outputs.tag }} == '1.10'
  run:
    shell: bash
    script: parts=(${{ steps.make-it.outputs.lines }} <+steps.make-it.output.outputVariables.tag>); note ${#parts[@]} ${parts[@]}
- run: [false, note unreachable]",
    ));
    assert_has(&sandbox.once(&[]).failed(), "the step `step-4` (p.yaml:19) exited with status 1");
    assert_eq!(sandbox.journal(), ["2 a b 1.10"]);
}

#[test]
fn a_commit_message_stays_text_and_a_step_that_would_run_it_is_refused() {
    let message = "x'\"; note pwned; $(note pwned) `note pwned` ${{ sha }}";
    let sandbox = Sandbox::new();
    sandbox.write(&pipeline(
        "- run: note ${{ trigger.commit.message }}; note '<+codebase.commitMessage>'; note \"$M\"
  env: {M: '${{ trigger.commit.message }}'}
- run: sh -c \"note ${{ trigger.commit.message }}\"",
    ));
    Output::of(sandbox.command("sh").args(["-c", "git add -A && git commit -qm \"$0\"", message])).ok();
    assert_has(&sandbox.once(&[]).failed(), "put `VALUE: ${{ trigger.commit.message }}` under the step's `env`");
    assert_eq!(sandbox.journal(), [message; 3]);
}

#[test]
fn a_timeout_ends_the_whole_process_group() {
    let sandbox = Sandbox::with(&pipeline("- timeout: 2s\n  run: (trap '' TERM; hold never) & note $!; hold never"));
    assert_has(&sandbox.once(&[]).failed(), "timed out after 2s");
    assert!(!is_alive(&sandbox.journal()[0]));
}

#[test]
fn background_processes_end_with_their_step_unless_they_leave_its_session() {
    let sandbox = Sandbox::with(&pipeline(
        "- run: sleep 600 & note $!; echo ok\n- run: setsid sh -c 'note $$; exec sleep 600' & until [ $(wc -l < \"$SANDBOX/journal\") = 2 ]; do sleep 0.02; done; echo ok",
    ));
    sandbox.once(&[]).ok();
    let pids = sandbox.journal();
    let in_session = &pids[0];
    let detached = &pids[1];
    let in_session_survived = is_alive(in_session);
    let detached_survived = is_alive(detached);
    // This comes before the assertions, so that a failure leaves no process behind.
    kill(detached, Signal::KILL);
    assert!(!in_session_survived);
    assert!(detached_survived);
    assert_eq!(sandbox.json(&["logs", "1"])[1]["log"], "ok\n");
}

#[test]
fn each_stage_starts_clean_and_the_users_checkout_is_never_used() {
    let stage = "{steps: ['note $(ls) $(cat kept); echo x > kept; touch junk', note $(ls)]}";
    let sandbox = Sandbox::with(&format!("#- p.yaml\npipeline: {{on: push, stages: [{stage}, {stage}]}}\n#- kept\nk"));
    sandbox.write("#- kept\nuncommitted\n#- untracked\nx");
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["kept p.yaml k", "junk kept p.yaml"].repeat(2));
    assert_eq!(sandbox.shell("git status --short"), "M kept\n?? untracked");
}

mod needs_python {
    use super::*;

    #[test]
    #[ignore = "needs python3"]
    fn python_scripts_publish_outputs() {
        let sandbox = Sandbox::with(&pipeline(
            "- id: py\n  run: {shell: python, script: \"answer = 6 * ${{ pipeline.sequenceId + 6 }}\", output: answer}\n- run: note ${{ steps.py.outputs.answer }}",
        ));
        sandbox.once(&[]).ok();
        assert_eq!(sandbox.journal(), ["42"]);
    }
}
