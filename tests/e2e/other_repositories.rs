//! Git stores whose connector names another repository.

use crate::support::*;

const FILES: &str = "#- api.yaml
service:
  name: api
  config_files: [{store: {type: github, spec: {connector: config, branch: live, paths: [api.toml]}}}]
#- ship.yaml
pipeline:
  on: push
  service: api
  stages: [{steps: ['note $(cat \"$BELAY_CONFIG_DIR/api.toml\"); ! grep -q bad \"$BELAY_CONFIG_DIR/api.toml\"']}]
#- api.toml
own
";

fn connector(url: &str) -> String {
    format!("#- config.yaml\nconnector: {{name: config, type: git, url: '{url}'}}\n")
}

#[test]
fn another_repository_is_polled_fingerprinted_and_kept_for_rollback() {
    let sandbox = Sandbox::new();
    sandbox.shell_in("", "git init -q -b live other");
    let edit = |file: &str, text: &str| {
        sandbox.shell_in("other", &format!("echo {text} > {file}; git add -A; git commit -qm {text}"))
    };
    edit("api.toml", "one");
    sandbox.commit(&[FILES, &connector(&format!("file://{}", sandbox.text("other")))].concat());
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.take_journal(), ["one"]);

    let daemon = sandbox.serve(&["--poll", "50ms"]);
    edit("unrelated", "aside");
    wait_until("the commit", || sandbox.read("daemon.log").contains("aside"));
    edit("api.toml", "two");
    sandbox.wait_for_notes(1);
    sandbox.settle();
    edit("api.toml", "bad");
    sandbox.wait_for_notes(3);
    sandbox.settle();
    assert_eq!(sandbox.take_journal(), ["two", "bad", "two"]);

    // A rollback needs neither the other repository nor its mirror.
    daemon.stop();
    sandbox.shell_in("", "mv other gone; rm -rf state/mirrors/*");
    let _daemon = sandbox.serve(&[]);
    sandbox.wait_for_problem("cannot fetch");
    assert_eq!(targets(&sandbox.deploy("#- README.md\nnews")), ["api default held"]);
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["one"]);
}

#[test]
fn a_connector_for_the_watched_repository_reads_the_watched_commit() {
    let sandbox = Sandbox::with(&[FILES, &connector("https://git.belay.invalid/shop/deploy")].concat());
    sandbox.shell("git remote add origin git@git.belay.invalid:shop/deploy.git");
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["own"]);
}

#[test]
fn a_pinned_store_stays_at_its_commit_and_a_branch_cannot_be_an_expression() {
    let sandbox = Sandbox::with(FILES);
    sandbox.shell("git tag v1; git clone -q . ../other");
    let pinned = FILES.replace("branch: live", "commit: v1").replace("\nown", "\nnewer");
    sandbox.commit(&(pinned + &connector(&sandbox.text("repo"))));
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.take_journal(), ["own"]);

    let by_expression = FILES.replace("branch: live", "branch: <+env.name>");
    sandbox.commit(&(by_expression + &connector(&sandbox.text("other"))));
    assert_has(&sandbox.once(&[]).failed(), "by an expression");
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn a_repository_that_was_never_read_deploys_nothing_in_its_place() {
    let sandbox = Sandbox::new();
    sandbox.commit(&[FILES, &connector(&format!("file://{}", sandbox.text("nowhere")))].concat());
    assert_has(&sandbox.once(&[]).failed(), "cannot fetch");
    assert_eq!(sandbox.journal(), [""; 0]);
}
