//! Secrets reach the scripts that ask for them, and nothing else.

use crate::support::*;

const FROM_VARIABLE: &str = "tr0ub4dor-&-'3'";
const FROM_FOLDER: &str = "-----BEGIN KEY-----\nc29tZSBsb25nIGtleSBsaW5l\n-----END KEY-----\n";
const FROM_REPOSITORY: &str = "correct horse battery";

/// Starts a daemon that logs everything, with one secret in a variable and one in a folder.
fn serve(sandbox: &Sandbox) -> Daemon {
    std::fs::create_dir_all(sandbox.path("secrets")).unwrap();
    std::fs::write(sandbox.path("secrets/key"), FROM_FOLDER).unwrap();
    let mut command = sandbox.command(BELAY);
    command.env("BELAY_SECRET_DB_PASSWORD", FROM_VARIABLE).env("BELAY_LOG", "trace");
    sandbox.start(command.args(["serve", "--repo", ".", "--secrets-dir", "../secrets"]))
}

/// Lists the files that hold any of the secrets, among the state, the daemon's log and the file `answers`.
fn leaks(sandbox: &Sandbox) -> String {
    let wanted = [FROM_VARIABLE, FROM_FOLDER.lines().nth(1).unwrap(), FROM_REPOSITORY];
    std::fs::write(sandbox.path("wanted"), wanted.join("\n")).unwrap();
    sandbox.shell_in("", "grep -rlFf wanted state daemon.log answers || true")
}

#[test]
fn a_secret_printed_byte_by_byte_is_nowhere_in_the_state_folder() {
    let sandbox = Sandbox::with("#- README.md\nx");
    let _daemon = serve(&sandbox);
    sandbox.shell(&format!("echo {FROM_REPOSITORY} | belay secret encrypt phrase > phrase.yaml"));
    sandbox.commit(
        r#"#- all.yaml
service: {name: api, variables: {PASSWORD: '${{ secrets.db-password }}'}}
---
pipeline:
  name: ship
  on: push
  service: api
  stages:
    - steps:
        - id: print
          env: {PHRASE: '<+secrets.getValue("phrase")>'}
          run: |
            key=${{ secrets.file("key") }}
            ps -eo args > "$SANDBOX/answers"
            note "$PASSWORD" "$PHRASE" $(stat -c %a "$key") $(wc -l < "$key"); echo "$key" > "$SANDBOX/key-path"
            { echo "$PASSWORD"; echo ${{ secrets.phrase }}; cat "$key"; } | dd bs=1 status=none
            printf %s "$PASSWORD" | base64 >&2
            echo "copy=$PASSWORD" >> "$BELAY_OUTPUT"; hold printed; : > "$BELAY_OUTPUT"
        - run: COPY=${{ secrets.phrase }}
          output: [COPY]
          on-failure: {errors: all, action: ignore}
        - run: echo ${{ secrets.getValue(secrets.phrase) }}
          on-failure: {errors: all, action: ignore}
        - run: echo ${{ int(secrets.phrase) }}"#,
    );

    // The first step has printed every secret, and is still running.
    wait_until("the log", || {
        let log = sandbox.belay(&["logs", "1"]).stdout;
        log.lines().filter(|line| line.contains("***")).count() >= 4
    });
    assert_eq!(leaks(&sandbox), "");

    sandbox.open("printed");
    sandbox.settle();
    assert_eq!(sandbox.journal(), [format!("{FROM_VARIABLE} {FROM_REPOSITORY} 600 3")]);
    assert_eq!(sandbox.statuses(), ["failed"]);
    assert_has(&sandbox.belay(&["show", "1", "--json"]).ok(), "published a secret in the output `COPY`");
    sandbox.shell("for ask in 'show 1' 'logs 1' 'why api' 'history api' audit 'plan HEAD~'; do belay $ask --json; done >> ../answers");
    assert_eq!(leaks(&sandbox), "");
    assert!(!std::path::Path::new(sandbox.read("key-path").trim()).exists());
}

#[test]
fn a_missing_or_foreign_secret_fails_its_step_and_says_what_to_do() {
    let sandbox = Sandbox::with("#- use.yaml\npipeline: {stages: [{steps: ['note ${{ secrets.phrase }}']}]}");
    let _daemon = serve(&sandbox);
    sandbox.settle();
    assert_has(&sandbox.belay(&["run", "use", "--wait"]).failed(), "BELAY_SECRET_PHRASE");

    // The secret is now in the repository, but encrypted for another daemon.
    sandbox.belay(&["secret", "recipient"]).ok();
    let stranger = age::pq::Identity::generate().to_public();
    sandbox.shell(&format!("echo other | belay secret encrypt phrase --recipient {stranger} > phrase.yaml"));
    sandbox.deploy("");
    assert_has(&sandbox.belay(&["run", "use", "--wait"]).failed(), "encrypt it for this daemon");
    assert_eq!(sandbox.journal(), [""; 0]);
}
