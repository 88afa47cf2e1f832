//! What must be kept out of logs and the state, beside the secrets that a step asks for.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

use crate::receiver::serve;
use crate::support::*;

const INHERITED: [(&str, &str); 4] = [
    ("AWS_SECRET_ACCESS_KEY", "wJalr-example-one"),
    ("PGPASSWORD", "wJalr-example-two"),
    ("TF_VAR_api_token", "wJalr-example-three"),
    ("DATABASE_URL", "postgres://shop:wJalr-example-four@db.belay.invalid/shop"),
];

fn pipeline(steps: &str) -> String {
    format!("#- ship.yaml\npipeline:\n  on: push\n  stages:\n    - steps:\n{steps}\n")
}

/// Runs what the commit asks for. Returns the daemon's output and the logs of the first run.
fn run_with(sandbox: &Sandbox, variables: &[(&str, &str)]) -> (Output, String) {
    let mut command = sandbox.command(BELAY);
    let output = Output::of(command.envs(variables.to_vec()).args(["serve", "--once", "--repo", "."]));
    (output, sandbox.shell_in("", "cat state/logs/1/*.log"))
}

fn files_with(sandbox: &Sandbox, text: &str) -> String {
    sandbox.shell_in("", &format!("grep -rlF '{text}' state || true"))
}

#[test]
fn inherited_credentials_reach_a_script_and_not_its_log() {
    let sandbox = Sandbox::with(&pipeline("        - env; note $PGPASSWORD"));
    let harmless = [("AWS_REGION", "eu-west-1"), ("USE_TOKEN", "true")];
    let (output, log) = run_with(&sandbox, &[&INHERITED[..], &harmless].concat());
    output.ok();
    assert_eq!(sandbox.journal(), ["wJalr-example-two"]);
    assert_eq!(files_with(&sandbox, "wJalr"), "");
    for line in ["AWS_SECRET_ACCESS_KEY=***", "shop:***@db.belay.invalid", "AWS_REGION=eu-west-1", "USE_TOKEN=true"] {
        assert_has(&log, line);
    }
}

/// Deploys these steps, with a delegate named `far` that has inherited credentials.
fn run_with_delegate(steps: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::with("#- README.md\nnothing yet");
    let _daemon = sandbox.serve(&[]);
    let token = sandbox.token("far", &["--role", "delegate"]);
    let mut delegate = sandbox.command(BELAY);
    delegate.envs(INHERITED).env("BELAY_TOKEN", token).env("BELAY_STATE", sandbox.path("far"));
    let _delegate = sandbox.spawn(delegate.args(["delegate", "--server", sandbox.read("state/url").trim()]));
    sandbox.deploy(&pipeline(steps));
    let log = sandbox.belay(&["logs", "1"]).ok();
    (sandbox, log)
}

#[test]
fn a_delegate_masks_the_credentials_of_its_own_machine() {
    let (sandbox, log) = run_with_delegate("        - {run: env, delegate: far}");
    assert_has(&log, "AWS_SECRET_ACCESS_KEY=***");
    assert_eq!(sandbox.shell_in("", "grep -rl wJalr state far || true"), "");
}

#[test]
fn a_short_secret_is_masked_and_fails_no_output_that_only_resembles_it() {
    let steps = r#"        - run: echo "pin=${{ secrets.pin }}." "x${{ secrets.pin }}x"; echo version=1.739 >> "$BELAY_OUTPUT"
        - run: note went on; echo pin=${{ secrets.pin }} >> "$BELAY_OUTPUT""#;
    let sandbox = Sandbox::with(&pipeline(steps));
    let (output, log) = run_with(&sandbox, &[("BELAY_SECRET_PIN", "739")]);
    assert_has(&log, "pin=***. x***x");
    assert_eq!(sandbox.journal(), ["went on"]);
    assert_has(&output.failed(), "published a secret in the output `pin`");
}

#[test]
fn a_step_whose_log_cannot_be_masked_does_not_start() {
    let url = serve(Router::new());
    let steps = format!(
        "        - {{run: note ran, on-failure: {{errors: all, action: ignore}}}}
        - {{uses: httpStep, with: {{url: '{url}'}}}}"
    );
    let sandbox = Sandbox::with(&pipeline(&steps));
    std::fs::create_dir(sandbox.path("secrets")).unwrap();
    for number in 0..300 {
        std::fs::write(sandbox.path(&format!("secrets/dump-{number}")), "x".repeat(60_000)).unwrap();
    }
    let (output, log) = run_with(&sandbox, &[("BELAY_SECRETS_DIR", &sandbox.text("secrets"))]);
    assert_has(&output.failed(), "cannot mask its secrets");
    assert_eq!(log.matches("cannot mask its secrets").count(), 2, "{log}");
    assert_eq!(sandbox.journal(), [""; 0]);
}

/// `set -x` prints the token before belay can know it, and `url` is made from it.
const LOG_IN: &str = r#"        - id: login
          run: set -x; token=$(echo open-sesame | tr s S); url=https://shop:$token@db.belay.invalid
          output: [url, {name: token, mask: true}]
          WHERE
        - run: note ${{ steps.login.outputs.url }}"#;

#[test]
fn a_masked_output_is_kept_out_of_its_own_steps_log_and_other_outputs() {
    let sandbox = Sandbox::with(&pipeline(&LOG_IN.replace("WHERE", "")));
    let (output, log) = run_with(&sandbox, &[]);
    output.ok();
    assert_eq!(sandbox.journal(), ["https://shop:open-SeSame@db.belay.invalid"]);
    assert_has(&log, "token=***");
    assert_eq!(files_with(&sandbox, "SeSame"), "");
}

#[test]
fn a_masked_output_is_covered_in_the_daemons_copy_of_a_delegates_log() {
    let (sandbox, log) = run_with_delegate(&LOG_IN.replace("WHERE", "delegate: far"));
    assert_eq!(sandbox.journal(), ["https://shop:open-SeSame@db.belay.invalid"]);
    assert_has(&log, "token=***");
    assert_eq!(files_with(&sandbox, "SeSame"), "");
}

#[test]
fn a_masked_output_is_not_shown_while_its_step_runs() {
    let make = "token=$(echo open-sesame | tr s S)";
    let rest = "echo got $token; seq 40000; note printed; hold end";
    let steps = [
        format!("{{run: '{make}; {rest}', output: [{{name: token, mask: true}}]}}"),
        format!("{{run: '{make}; {rest}; echo t=$token >> $BELAY_OUTPUT_SECRET'}}"),
        format!("{{run: '{make}; publish $token; {rest}'}}"),
        "./ci/login.sh".to_owned(),
        "cd ci && ./login.sh".to_owned(),
    ];
    let scripts = format!(
        "#- ci/login.sh\n#!/bin/sh\n. \"$(dirname \"$0\")/lib.sh\"\n{make}; {rest}; keep $token
#- ci/lib.sh\nkeep() {{ echo t=$1 >> \"$BELAY_OUTPUT_SECRET\"; }}"
    );
    for step in steps {
        let sandbox = Sandbox::with(&(pipeline(&format!("        - {step}")) + &scripts));
        sandbox.add_program("publish", "echo t=$1 >> $BELAY_OUTPUT_SECRET");
        let _daemon = sandbox.serve(&[]);
        // It has printed more than a pipe holds, so its first line has been copied.
        sandbox.wait_for_notes(1);
        let live = sandbox.belay(&["logs", "1"]).ok();
        assert_has(&live, "shown when it ends");
        assert!(!live.contains("got"), "{step}");
        sandbox.open("end");
        sandbox.settle();
        assert_has(&sandbox.belay(&["logs", "1"]).ok(), "got ***");
        assert_eq!(files_with(&sandbox, "SeSame"), "");
    }
}

#[test]
fn a_step_that_ends_before_it_publishes_a_masked_output_keeps_its_text_out_of_the_log() {
    for end in ["kill -9 $$", "trap true EXIT; exit 1"] {
        let step = format!(
            "{{run: 'token=$(echo open-sesame | tr s S); echo $token; {end}', output: [{{name: token, mask: true}}]}}"
        );
        let sandbox = Sandbox::with(&pipeline(&format!("        - {step}")));
        let (_, log) = run_with(&sandbox, &[]);
        assert_has(&log, "what it printed stays in");
        assert!(!log.contains("SeSame"), "{log}");
        assert_has(&sandbox.shell_in("", "cat state/logs/1/*.held"), "SeSame");
    }
}

#[test]
fn what_a_program_printed_before_it_published_it_is_covered_when_its_step_is_cancelled() {
    let sandbox = Sandbox::with(&pipeline("        - login"));
    sandbox.add_program("login", "t=$(echo open-sesame | tr s S); echo got $t; seq 40000; echo t=$t >> $BELAY_OUTPUT_SECRET; note done; hold end");
    let _daemon = sandbox.serve(&[]);
    sandbox.wait_for_notes(1);
    sandbox.belay(&["cancel", "1"]).ok();
    sandbox.settle();
    assert_has(&sandbox.belay(&["logs", "1"]).stdout, "got ***");
}

/// Answers with the password `s3same/&open`, escaped as Go and PHP do.
fn vault() -> String {
    const ANSWER: &str = r#"{"user": "shop-user", "password": "s3same\/\u0026open"}"#;
    let router = Router::new().route("/", get(async || ANSWER));
    serve(router.route("/refused", get(async || (StatusCode::CONFLICT, ANSWER))))
}

#[test]
fn a_masked_output_of_an_http_step_is_a_secret_and_so_is_the_answer_that_it_came_from() {
    let forms = [
        "{user: fromJSON(response.body).user, password: {value: fromJSON(response.body).password, mask: true}}",
        "[{name: user, value: fromJSON(response.body).user}, {name: password, value: fromJSON(response.body).password, mask: true}]",
        "[{name: user, value: fromJSON(response.body).user}, {name: password, value: fromJSON(response.body).password, type: Secret}]",
    ];
    let url = vault();
    for outputs in forms {
        let sandbox = Sandbox::with(&pipeline(&format!(
            r#"        - {{id: ask, uses: httpStep, with: {{url: '{url}', output_vars: {outputs}}}}}
        - run: for say in note echo; do $say ${{{{ steps.ask.outputs.user }}}} ${{{{ steps.ask.outputs.password }}}}; done
        - uses: httpStep
          with: {{url: '{url}/refused', output_vars: {outputs}}}
          on-failure: {{errors: all, action: ignore}}
        - uses: httpStep
          with: {{url: '{url}', assertion: 'int(response.body) > 0', output_vars: {outputs}}}"#
        )));
        let (output, log) = run_with(&sandbox, &[]);
        assert!(!output.failed().contains("s3same"));
        assert_eq!(sandbox.journal(), ["shop-user s3same/&open"]);
        assert_has(&log, "shop-user ***");
        assert_eq!(files_with(&sandbox, "s3same"), "");
    }
}
