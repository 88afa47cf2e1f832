//! Flow and failure strategies, with real scripts and a daemon that is killed.

use crate::support::*;

/// Makes a sandbox with one pipeline that runs on a push. `keys` is the rest of it, indented by two spaces.
fn pipeline(keys: &str) -> Sandbox {
    Sandbox::with(&format!("#- p.yaml\npipeline:\n  on: push\n{keys}"))
}

#[test]
fn parallel_steps_share_a_workspace_and_a_background_step_outlives_a_restart() {
    let sandbox = pipeline(
        "  stages:
    - id: build
      steps:
        - background: echo $$ > \"$SANDBOX/pid\"; note server; hold never
        - parallel:
            steps:
              - run: echo ${{ matrix.n }} > part-${{ matrix.n }}; note started; hold parts
                strategy: {matrix: {n: [1, 2, 3]}}
        - run: kill -0 $(cat \"$SANDBOX/pid\"); note $(cat part-*)
    - {id: left, needs: build, steps: [note side]}
    - {id: right, needs: build, steps: [note side]}
    - {id: end, steps: [note end]}",
    );
    let daemon = sandbox.serve(&["--max-parallel", "3"]);
    sandbox.wait_for_notes(4);
    drop(daemon);
    let _daemon = sandbox.serve(&[]);
    sandbox.open("parts");
    sandbox.settle();
    // The first four notes are the server's and the three parallel steps', in any order.
    assert_eq!(sandbox.journal()[4..], ["1 2 3", "side", "side", "end"]);
    assert!(!is_alive(&sandbox.read("pid")));

    let shown = sandbox.belay(&["show", "1"]).ok();
    assert_has(
        &shown,
        "  ●   build succeeded\n  ├─╮\n  ● │ left succeeded\n  │ │\n  │ ● right succeeded\n  ├─╯\n  ●   end succeeded",
    );
    assert_has(&shown, "\n        step-1 (3) succeeded");
}

#[test]
fn a_person_intervenes_and_gives_inputs_across_restarts() {
    let sandbox = pipeline(
        "  inputs: {size: {type: number, required: true, execution_input: true}}
  stages:
    - steps:
        - id: shaky
          run: note try; false
          on-failure:
            action:
              retry: {attempts: 1, interval: 10ms, failure-action: {manual-intervention: {available-actions: [retry, ignore]}}}
        - run: note size ${{ inputs.size }}",
    );
    let wait_until_shown = |text: &str| wait_until(text, || sandbox.belay(&["show", "1"]).stdout.contains(text));
    let daemon = sandbox.serve(&[]);
    wait_until_shown("To decide: `belay intervene 1 ACTION --step 1-0-0-1`, with one of: retry, ignore");
    drop(daemon);

    let daemon = sandbox.serve(&[]);
    assert_has(&sandbox.belay(&["input", "1", "size=1"]).failed(), "not waiting for inputs");
    assert_has(&sandbox.belay(&["intervene", "1", "abort"]).failed(), "choose one of: retry, ignore");
    let viewer = sandbox.token("eye", &["--role", "viewer"]);
    assert_has(&sandbox.belay_as(&viewer, &["intervene", "1", "retry"]).failed(), "deployer");
    sandbox.belay(&["intervene", "1", "retry"]).ok();
    wait_until_shown("--step 1-0-0-2");
    sandbox.belay(&["intervene", "1", "ignore", "--step", "shaky"]).ok();
    drop(daemon);

    let _daemon = sandbox.serve(&[]);
    assert_has(&sandbox.belay(&["input", "1", "size=many"]).failed(), "must be a number");
    sandbox.belay(&["input", "1", "size=3"]).ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["try", "try", "try", "size 3"]);
    assert_eq!(sandbox.statuses(), ["succeeded"]);
    assert_has(&sandbox.belay(&["audit"]).ok(), "ignore for the step `shaky`");
}

#[test]
fn only_an_admin_passes_over_a_rejection() {
    let sandbox = pipeline("  stages: [{steps: [{approval: {}, on-failure: {action: manual-intervention}}, note on]}]");
    let _daemon = sandbox.serve(&[]);
    sandbox.rest();
    sandbox.belay(&["reject", "1"]).ok();
    let deployer = sandbox.token("ci", &["--role", "deployer"]);
    assert_has(&sandbox.belay_as(&deployer, &["intervene", "1", "success"]).failed(), "only an admin");
    sandbox.belay(&["intervene", "1", "success"]).ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["on"]);
}

#[test]
fn a_masked_output_reaches_later_steps_and_neither_logs_nor_state() {
    // The script spells its values backwards, since the script itself is stored in the state.
    let sandbox = pipeline(
        "  stages:
    - id: a
      steps:
        - run: one=$(echo ohmm-ferg | rev); echo \"two=$(echo yrr-kcalb | rev)\" >> \"$HARNESS_OUTPUT_SECRET_FILE\"
          output: [{name: one, mask: true}]
    - steps:
        - run: note ${{ stages.a.outputs.one }} ${{ stages.a.outputs.two }}; echo got ${{ stages.a.outputs.one }}",
    );
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["gref-mmho black-rry"]);
    assert_has(&sandbox.belay(&["logs", "1"]).ok(), "got ***");
    assert_eq!(sandbox.shell_in("", "grep -rlE 'gref-mmho|black-rry' state || true"), "");
}

#[test]
fn a_custom_approval_polls_its_script() {
    let sandbox = pipeline(
        "  stages:
    - steps:
        - approval:
            uses: custom
            with:
              run: {script: 'note ask; state=$(cat \"$SANDBOX/ticket\")', output: [state]}
              retry: 20ms
              approve: {conditions: [{key: state, operator: equals, value: done}]}
        - note on",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.wait_for_notes(2);
    assert!(sandbox.journal().iter().all(|note| note == "ask"));
    sandbox.shell_in("", "echo done > ticket");
    sandbox.settle();
    assert_eq!(sandbox.journal().last().unwrap(), "on");
}
