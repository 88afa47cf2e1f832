//! The commands that ask the daemon, and act through it.

use crate::support::*;

#[test]
fn rollback_pauses_until_resume_and_can_name_a_release() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.serve(&[]);
    sandbox.deploy(&app("1"));
    assert_has(&sandbox.belay(&["rollback", "api", "default"]).failed(), "nothing to restore");
    for tag in ["2", "bad", "4"] {
        sandbox.deploy(&app(tag));
    }
    sandbox.take_journal();

    assert_has(
        &sandbox.belay(&["rollback", "api", "default", "--wait"]).ok(),
        "paused against every trigger until `belay resume api default`",
    );
    assert_eq!(targets(&sandbox.deploy(&app("5"))), ["api default paused 2"]);
    assert_has(&sandbox.belay(&["run", "ship"]).failed(), "api in default is paused");
    assert_has(&sandbox.belay(&["rollback", "api", "default", "--to", "3"]).failed(), "release 3 never succeeded");

    sandbox.belay(&["rollback", "api", "default", "--to", "1", "--wait"]).ok();
    sandbox.belay(&["resume", "api"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 5"]);
    assert_eq!(sandbox.journal(), ["2", "1", "5"]);
    let history = sandbox.json(&["history", "api", "default"]);
    let statuses: Vec<&str> = list(&history).iter().map(|release| release["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, ["succeeded", "rolled-back", "rolled-back", "rolled-back", "succeeded"]);
}

#[test]
fn a_rollback_cancels_the_deployment_under_way() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.serve(&[]);
    sandbox.deploy(&app("1"));
    sandbox.deploy(&app("2"));
    sandbox.commit(&app("slow"));
    sandbox.wait_for_notes(3);
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["1", "2", "slow", "2"]);
    assert_eq!(sandbox.statuses()[2..], ["cancelled", "succeeded"]);
}

#[test]
fn cancel_rolls_back_and_retry_lifts_the_hold() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.commit(&app("slow"));
    sandbox.wait_for_notes(2);
    assert_has(&sandbox.belay(&["retry", "2"]).failed(), "has not ended");
    sandbox.belay(&["cancel", "2"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default held 1"]);

    assert_has(&sandbox.belay(&["cancel", "2"]).failed(), "already ended");
    assert_has(&sandbox.belay(&["why", "api"]).ok(), "run `belay retry 2`");
    sandbox.open("slow");
    sandbox.belay(&["retry", "2", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["1", "slow", "1", "slow"]);
    assert_eq!(sandbox.statuses(), ["succeeded", "cancelled", "succeeded"]);
}

#[test]
fn a_rollback_is_stopped_only_by_force() {
    let with_rollback = |tag| app(tag) + "      rollback: [note undoing; hold undo]";
    let sandbox = Sandbox::with(&with_rollback("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.commit(&with_rollback("bad"));
    sandbox.wait_for_notes(3);
    assert_has(&sandbox.belay(&["cancel", "2"]).failed(), "is rolling back");
    sandbox.belay(&["cancel", "2", "--force"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default needs-attention bad"]);
    sandbox.belay(&["resume", "api", "default"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default failed bad"]);
}

#[test]
fn a_paused_target_catches_up_when_it_is_resumed() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["pause", "api", "--reason", "incident"]).ok();
    sandbox.deploy(&app("2"));
    let why = sandbox.belay(&["why", "api", "default"]).ok();
    assert_has_all(&why, &["paused: by admin: incident", "tag 1 -> 2", "belay resume api default"]);
    sandbox.belay(&["resume", "api"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
}

#[test]
fn inputs_are_typed_and_checked() {
    let sandbox = Sandbox::with(
        "#- p.yaml
pipeline:
  inputs:
    tag: {type: string, required: true, pattern: '[0-9a-z.]+'}
    replicas: {type: number, default: 2, validation: {min: 1}}
    dry: {type: boolean}
    zones: {type: array, default: [a, 1.10]}
    size: {enum: [s, m], default: s}
  stages:
    - steps:
        - run: note ${{ inputs.tag }} ${{ inputs.replicas + 1 }} ${{ !inputs.dry }} ${{ inputs.zones.join('+') }} <+pipeline.variables.size>",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    for (input, complaint) in [
        ("replicas=3", "the input `tag` is required"),
        ("tag=A B", "must match"),
        ("replicas=many", "must be a number"),
        ("replicas=0", "must be at least 1"),
        ("size=xl", "must be one of s, m"),
        ("tga=1", "did you mean `tag`?"),
    ] {
        assert_has(&sandbox.belay(&["run", "p", "--input", input]).failed(), complaint);
    }

    // A string that looks like a number stays as it was typed.
    for tag in ["1.10", "0123456", "12345e6", "87654321"] {
        sandbox.belay(&["run", "p", "--wait", "--input", &format!("tag={tag}")]).ok();
        assert_eq!(sandbox.take_journal(), [format!("{tag} 3 true a+1.10 s")]);
        assert_eq!(sandbox.json(&["runs"])[0]["inputs"]["tag"], tag);
    }

    let every_input = ["-i", "tag=x", "-i", "replicas=9", "-i", "dry=true", "-i", "zones=b,c", "-i", "size=m"];
    sandbox.belay(&[&["run", "p", "--wait"][..], &every_input].concat()).ok();
    assert_eq!(sandbox.journal(), ["x 10 false b+c m"]);
}

#[test]
fn waiting_shows_output_while_the_script_runs_and_survives_a_restart() {
    let sandbox = Sandbox::with(
        "#- p.yaml\npipeline: {stages: [{steps: [{name: work, run: echo early; hold it; echo late >&2; exit 4}]}]}",
    );
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    let client = sandbox.spawn(sandbox.command("sh").args(["-c", "exec belay run p --wait > ../progress"]));
    wait_until("live output", || sandbox.read("progress").contains("--- work\nearly\n"));
    assert_has(&sandbox.belay(&["logs", "1"]).ok(), "early");

    drop(daemon);
    let _daemon = sandbox.serve(&[]);
    sandbox.open("it");
    assert_eq!(client.exit().code(), Some(1));
    assert_has(&sandbox.read("progress"), "early\nlate\n--- work failed: exited with status 4");
    assert_has(&sandbox.belay(&["logs", "1", "-f"]).ok(), "run 1 failed");
    assert_eq!(sandbox.json(&["logs", "1"])[0]["log"], "early\nlate\n");
    assert_has(&sandbox.belay(&["show", "1"]).ok(), "the step `work` (p.yaml:1) exited with status 4");
}

#[test]
fn why_names_the_loose_file_that_caused_a_deployment() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy("#- tools/é \"x\".txt\nanything");
    let why = sandbox.belay(&["why", "api"]).ok();
    assert_has_all(&why, &["loose file tools/é \"x\".txt added", "under a service's `paths`"]);
}

#[test]
fn mistakes_get_a_next_move_and_the_right_exit_code() {
    let sandbox = Sandbox::with(&(app("1") + "#- idle.yaml\nservice: {name: idle}"));
    assert_has(&sandbox.belay(&["status"]).failed(), "start `belay serve --repo REPO`");
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    for (arguments, complaint) in [
        (&["run", "shpi"][..], "did you mean `ship`?"),
        (&["run", "ship", "--env", "prod"], "deploys no environment `prod`"),
        (&["why", "apj"], "did you mean `api`?"),
        (&["why", "idle"], "no pipeline deploys `idle`"),
        (&["show", "18446744073709551615"], "there is no run"),
        (&["retry", "1"], "nothing to run"),
    ] {
        assert_has(&sandbox.belay(arguments).failed(), complaint);
    }

    // A mistake in the command line itself exits with 2.
    for usage in [
        &["rollback", "api"][..],
        &["show", "x"],
        &["serve"],
        &["serve", "--repo", ".", "--poll", "soon"],
        &["run", "p", "-i", "x"],
        &[],
    ] {
        assert_eq!(sandbox.belay(usage).code, Some(2), "{usage:?}");
    }

    // Without a daemon, the stored state is still shown.
    daemon.stop();
    assert_has(&sandbox.belay(&["status"]).failed(), "api      default      live");
    assert_has(&sandbox.belay(&["run", "ship"]).failed(), "no daemon is running");
    assert!(!sandbox.belay(&["runs"]).ok().contains('\x1b'));
}
