//! No commit of the record has a secret in clear, and no outside text can add to its files.

use std::fs;

use super::*;
use crate::dashboard::{Visit, proof};
use crate::http::{answer, hook, hook_status};

/// Puts a secret wherever a deployment can: a variable, a masked output, the release's folder, its log, and a failure.
const LEAKY: &str = "#- api.yaml
service:
  name: api
  artifacts: {primary: {image: shop/api, tag: '${{ inputs.version }}'}}
  variables: {PASSWORD: '${{ secrets.getValue(\"db\") }}'}
#- ship.yaml
pipeline:
  on:
    webhook: {inputs: {version: '${{ trigger.payload.tag }}'}}
  inputs: {version: {required: true}}
  service: api
  stages:
    - steps:
        - id: mint
          run: echo \"token=minted-$((40 + 2))-secret\" >> \"$BELAY_OUTPUT_SECRET\"
        - run: |
            note \"$(cat \"$BELAY_RELEASE_DIR/kept\" 2>/dev/null || echo nothing)\"
            echo \"$PASSWORD\" | tee \"$BELAY_RELEASE_DIR/kept\"
            echo \"printed-$((40 + 2))\"
            [ ${{ artifacts.primary.tag }} != bad ]";

/// Returns every object of every commit of the record, as text. One that is only compressed is unpacked.
fn all_objects(sandbox: &Sandbox) -> String {
    let list = "cat-file --batch-all-objects --batch-check='%(objectname)'";
    in_record(sandbox, &format!("{list} | while read id; do git cat-file -p $id | gzip -dcf || true; done"))
}

/// Lists the encrypted files of every commit of the record.
fn encrypted_files(sandbox: &Sandbox) -> String {
    in_record(sandbox, "log --format= --name-only belay/record -- '*.enc'")
}

/// Deploys, fails, and has a call wait. Returns the daemon, and the secret of a token that it has made.
fn use_secrets(sandbox: &Sandbox, options: &[&str]) -> (Daemon, String) {
    fs::create_dir_all(sandbox.path("secrets")).unwrap();
    fs::write(sandbox.path("secrets/db"), "hunter-22").unwrap();
    let daemon = serve(sandbox, options);
    let token = sandbox.token("ci", &["--role", "deployer"]);
    sandbox.belay(&["run", "ship", "--input", "version=1", "--wait"]).ok();
    sandbox.belay(&["run", "ship", "--input", "version=bad", "--wait"]).failed();
    sandbox.belay(&["pause", "api", "default"]).ok();
    let body = r#"{"tag": "2", "credential": "payload-secret"}"#;
    assert!(hook_status(sandbox, "pipelines/ship", &[("authorization", &format!("Bearer {token}"))], body) < 300);
    recorded(sandbox);

    let objects = all_objects(sandbox);
    let hash = sandbox.shell(&format!("printf %s {token} | sha256sum | cut -c 1-64"));
    let admin = sandbox.read("state/token");
    for secret in
        ["hunter-22", "minted-42-secret", "payload-secret", "printed-42", &token, &hash, admin.trim(), "AGE-SECRET"]
    {
        assert!(!objects.contains(secret), "the record has {secret}");
    }
    assert_has(&objects, "shop/api:1");
    (daemon, token)
}

#[test]
fn with_an_age_key_secrets_are_encrypted_and_come_back() {
    let sandbox = with_record(LEAKY);
    let options = ["--secrets-dir", &sandbox.text("secrets"), "--age-key", &sandbox.text("age.key")];
    let (daemon, token) = use_secrets(&sandbox, &options);
    assert_has(&encrypted_files(&sandbox), "release-1.tar.gz.enc");
    sandbox.take_journal();
    lose_state(&sandbox, daemon);

    let _daemon = serve(&sandbox, &options);
    sandbox.belay_as(&token, &["resume", "api", "default"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["nothing", "hunter-22"]);
}

#[test]
fn without_an_age_key_nothing_encrypted_is_recorded_either() {
    let sandbox = with_record(LEAKY);
    let options = ["--secrets-dir", &sandbox.text("secrets")];
    let (daemon, token) = use_secrets(&sandbox, &options);
    assert!(!all_objects(&sandbox).contains("AGE ENCRYPTED"));
    assert_eq!(encrypted_files(&sandbox), "");
    let doctor = ["doctor", "--repo", &sandbox.text("repo"), "--record", &sandbox.text("record.git")];
    assert_has(&sandbox.belay(&[&doctor, &options[..]].concat()).ok(), "lacks API tokens");
    lose_state(&sandbox, daemon);

    let _daemon = serve(&sandbox, &options);
    assert_eq!(targets(&sandbox.settle()), ["api default paused 1"]);
    sandbox.belay_as(&token, &["status"]).failed();
}

/// Has an input of the type `secret` in each way that there is to declare one.
const SECRET_INPUTS: &str = "#- api.yaml
service: {name: api, artifacts: {primary: {image: shop/api, tag: '1'}}}
#- ship.yaml
pipeline:
  on: {webhook: {inputs: {key: '${{ trigger.payload.key }}'}}}
  inputs:
    key: {type: secret}
    listed: {type: secret, enum: [elsewhere]}
    patterned: {type: secret, pattern: 'db-.*'}
  service: api
  stages:
    - variables: [{name: hole, type: Secret, value: <+input>, default: filed}]
      steps: [{env: {KEY: '${{ inputs.key }}'}, run: 'note ${#KEY}; [ ${#KEY} != 3 ]'}]
#- ask.yaml
pipeline:
  inputs: {key: {type: secret, execution_input: true}}
  stages: [{steps: [{env: {KEY: '${{ inputs.key }}'}, run: 'note ${#KEY}'}]}]
#- set.yaml
input_set: {name: remote, inputs: {patterned: db-of-a-delegate}}";

fn with_secret_inputs() -> (Sandbox, Daemon) {
    let sandbox = with_record(SECRET_INPUTS);
    sandbox.shell_in("", "mkdir secrets; echo 12345 > secrets/filed; echo 123 > secrets/short");
    let daemon = serve(&sandbox, &["--secrets-dir", &sandbox.text("secrets")]);
    (sandbox, daemon)
}

#[test]
fn a_value_in_place_of_a_secrets_id_is_refused_and_neither_shown_nor_stored() {
    let (sandbox, daemon) = with_secret_inputs();
    let admin = sandbox.read("state/token").trim().to_owned();
    let login = [("authorization", &*format!("Bearer {admin}"))];
    let visit = Visit::with(&sandbox, &admin);
    let proof = proof(&visit.page("/"));
    sandbox.belay(&["run", "ask"]).ok();

    // The first could be an id, and the second could not.
    for value in ["hunter-22", "hunter 22!"] {
        let mut refusals = Vec::new();
        for name in ["key", "listed", "patterned", "hole"] {
            refusals.push(sandbox.belay(&["run", "ship", "--input", &format!("{name}={value}")]).failed());
        }
        let key = format!("key={value}");
        refusals.push(sandbox.belay(&["input", "1", &key]).failed());
        refusals.push(sandbox.belay(&["adopt", "api", "default", "--input", &key]).failed());
        let (_, refusal) = hook(&sandbox, "pipelines/ship", &login, &format!(r#"{{"key": "{value}"}}"#));
        refusals.push(refusal);
        for (action, field) in [("run", ("pipeline", "ship")), ("input", ("run", "1"))] {
            let fields = [field, ("input:key", value), ("proof", &proof)];
            let (_, refusal) = answer(visit.post(&format!("/do/{action}"), &fields));
            refusals.push(refusal);
        }
        for refusal in refusals {
            assert_has(&refusal, "must be the id of a secret");
            assert!(!refusal.contains("hunter"), "{refusal}");
        }
    }
    assert_eq!(sandbox.statuses(), ["waiting"]);
    assert_eq!(sandbox.verdicts(), ["rejected", "rejected"]);
    recorded(&sandbox);
    daemon.stop();
    assert!(!all_objects(&sandbox).contains("hunter"));
    assert_eq!(sandbox.shell_in("", "grep -rl hunter state daemon.log || true"), "");
}

#[test]
fn a_secret_input_takes_an_id_that_the_daemon_has_or_that_the_repository_names() {
    let (sandbox, _daemon) = with_secret_inputs();
    sandbox.shell("echo 1234567 | belay secret encrypt committed > committed.yaml");
    sandbox.deploy("");
    for input in ["key=filed", "key=account.committed", "key=", "listed=elsewhere"] {
        sandbox.belay(&["run", "ship", "--input", input, "--wait"]).ok();
    }
    sandbox.belay(&["run", "ship", "--input-set", "remote", "--wait"]).ok();
    sandbox.belay(&["run", "ask"]).ok();
    sandbox.belay(&["input", "6", "key=committed"]).ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["5", "7", "0", "0", "0", "7"]);

    // A retry would store its run's inputs once more, and an earlier belay may have let anything in.
    sandbox.belay(&["run", "ship", "--input", "key=short", "--wait"]).failed();
    sandbox.shell_in("", "rm secrets/short");
    assert_has(&sandbox.belay(&["retry", "7"]).failed(), "must be the id of a secret");
}

#[test]
fn outputs_versions_and_commit_messages_stay_text() {
    let forged = r"x\nstate: live\n---\n../../../x: y\n\nBelay-Tree: 0\n| <b>` |";
    let step = format!("printf 'a/../b=%s\\n' '{forged}' >> \"$BELAY_OUTPUT\"; mkdir -p \"$BELAY_RELEASE_DIR/.git\"");
    let sandbox = with_record(&SHOP.replace("note \"$BELAY_ENVIRONMENT $1 $WORKERS\"", &step));
    let daemon = serve(&sandbox, &["--fresh"]);
    let readable_files = || in_record(&sandbox, "ls-tree -r --name-only belay/record | grep -v '^state/'");
    let files_before = readable_files();

    sandbox.shell(&format!("sed -i 's/WORKERS: 1/WORKERS: 2/' api.yaml; printf '{forged}' | git commit -qaF -"));
    sandbox.settle();
    let version = "7|<b>`x`: y #";
    release(&sandbox, version).ok();
    sandbox.belay(&["pause", "api", "staging", "--reason", &forged.replace("\\n", "\n")]).ok();
    lose_state(&sandbox, daemon);

    assert_eq!(readable_files(), files_before);
    let overview = in_record(&sandbox, "show belay/record:targets/staging/api/default.yaml");
    let top_level: Vec<&str> = overview.lines().filter(|line| line.starts_with(['s', '.']) || *line == "---").collect();
    assert_eq!(top_level, ["state: paused"]);
    let grid = in_record(&sandbox, "show belay/record:README.md | tail -1");
    assert_eq!(grid.matches('|').count(), 3, "{grid}");
    let commits: usize = in_record(&sandbox, "rev-list --count belay/record").parse().unwrap();
    assert_eq!(in_record(&sandbox, "log --format=%B belay/record | grep -c ^Belay-Tree"), commits.to_string());

    let _daemon = serve(&sandbox, &[]);
    assert_eq!(sandbox.settle()["targets"][1]["version"], version);
}
