//! How belay reaches the record's branch, and keeps it apart from the watched refs.

use std::process::Command;

use rustix::process::Signal;

use super::logins::server;
use crate::http::hook_status;
use crate::remotes::{sshd, tls_proxy};
use crate::support::*;

/// Makes a sandbox with an app, and the empty repository `record.git`.
fn with_empty_record() -> Sandbox {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.shell_in("", "git init -q --bare record.git; git -C record.git config http.receivepack true");
    sandbox
}

fn serve_command(sandbox: &Sandbox, record: &str) -> Command {
    let mut command = sandbox.command(BELAY);
    command.args(["serve", "--repo", &sandbox.text("repo"), "--record", record]);
    command
}

/// Runs a daemon once, and again without its state. Only a record that was written and read keeps it from redeploying.
#[track_caller]
fn check_round_trip(sandbox: &Sandbox, command: &mut Command) {
    command.arg("--once");
    for _ in 0..2 {
        sandbox.shell_in("", "rm -rf state");
        Output::of(command).ok();
        assert_eq!(sandbox.journal(), ["1"]);
    }
}

/// Starts a daemon, and waits until its status has each of these texts.
pub fn wait_for_complaint(sandbox: &Sandbox, command: &mut Command, texts: &[&str]) -> Daemon {
    let daemon = sandbox.start(command);
    sandbox.wait_for_status(&format!("{texts:?}"), |status| {
        let status = status.to_string();
        texts.iter().all(|text| status.contains(text))
    });
    daemon
}

#[test]
fn the_watched_checkout_keeps_the_record_whatever_the_users_git_settings_are() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.add_program("pre-push", "exit 1");
    sandbox.add_program("pre-receive", "exit 1");
    sandbox.shell(
        r#"mkdir -p ~; git config --global core.hooksPath "$SANDBOX/bin"; git config --global protocol.file.allow never
        for key in commit.gpgSign push.gpgSign core.autocrlf; do git config --global $key true; done"#,
    );
    let mut command = serve_command(&sandbox, ".");
    command.args(["--branch", "**", "--record-branch", "audit"]);
    command.envs([("GIT_DIR", "/nowhere"), ("GIT_OBJECT_DIRECTORY", "/nowhere"), ("GIT_NAMESPACE", "other")]);
    check_round_trip(&sandbox, &mut command);
    assert_eq!(sandbox.shell("git log --format='%an %cn' audit | sort -u"), "belay belay");
    assert_eq!(sandbox.shell("git status --porcelain"), "");
}

#[test]
fn a_push_of_the_record_is_neither_fetched_nor_a_trigger() {
    let on_any_push =
        "#- announce.yaml\npipeline: {on: {webhook: {secret: git-webhook}}, stages: [{steps: [note hook]}]}";
    let sandbox = Sandbox::with(&(app("1") + on_any_push));
    let other = sandbox.commit(&app("other"));
    sandbox.shell("git branch belay/record; git reset -q --hard HEAD^");
    let mut command = sandbox.command(BELAY);
    command.args(["serve", "--repo", &format!("file://{}", sandbox.text("repo")), "--branch", "**"]);
    let _daemon = sandbox.start(command.env("BELAY_SECRET_GIT_WEBHOOK", "shared"));
    sandbox.settle();
    assert_eq!(sandbox.shell(&format!("git -C ../state/mirrors/* cat-file -e {other} || echo absent")), "absent");

    let call = |path: &str, branch: &str| {
        hook_status(&sandbox, path, &[("x-gitlab-token", "shared")], &format!(r#"{{"ref": "refs/heads/{branch}"}}"#))
    };
    for path in ["git", "pipelines/announce"] {
        assert_eq!(call(path, "belay/record"), 200);
        assert_eq!(call(path, "main"), 202);
    }
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["1", "hook"]);
}

#[test]
fn flags_that_cannot_work_are_refused_at_the_start() {
    let sandbox = Sandbox::with(&app("1"));
    let refusal = |options: &[&str]| sandbox.once(options).failed();
    assert_has(&refusal(&["--branch", "belay/record"]), "cannot be watched");
    assert_has(&refusal(&["--record", ".", "--record-branch", "main"]), "is the watched branch");
    assert_has(&refusal(&["--record", ".", "--record-branch", "dev", "--branch", "main,dev"]), "is the watched branch");
    sandbox.shell("git branch -m trunk; echo short > ../short");
    assert_has(&refusal(&["--record", ".", "--record-branch", "trunk"]), "is the watched branch");
    assert_has(&refusal(&["--record", "http://git.invalid/a", "--git-token-file", "../short"]), "in the clear");
    assert_has(&refusal(&["--admin-token-file", "../short"]), "32 characters");
    let without_git = Output::of(serve_command(&sandbox, ".").env("PATH", sandbox.path("bin"))).failed();
    assert_has_all(&without_git, &["the record needs the git program", "standard image"]);
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn the_records_token_is_read_anew_follows_a_redirect_and_is_never_shown() {
    let sandbox = with_empty_record();
    let port = server(&sandbox, Some("bot:s3cret"), "/record.git").port;
    let git = sandbox.shell("command -v git; echo wrong > ../token");
    sandbox.add_program("git", &format!(r#"echo "$*" >> '{}'; exec {git} "$@""#, sandbox.text("arguments")));
    let mut command = serve_command(&sandbox, &format!("http://127.0.0.1:{port}/moved"));
    command.args(["--record-user", "bot", "--record-token-file", "../token"]);
    let daemon = wait_for_complaint(&sandbox, &mut command, &["BELAY_RECORD_TOKEN"]);
    sandbox.shell("echo s3cret > ../token");
    sandbox.settle();
    daemon.stop();
    assert_has(&sandbox.read("arguments"), "push --porcelain");
    assert_eq!(sandbox.shell_in("", "grep -rlE 's3cret|Ym90OnMzY3JldA' state daemon.log arguments || true"), "");
    check_round_trip(&sandbox, &mut command);
}

#[test]
fn scripts_do_not_get_the_records_token_and_logs_hide_it() {
    let sandbox = Sandbox::with(
        "#- look.yaml\npipeline: {on: push, stages: [{steps: ['note [$BELAY_RECORD_TOKEN]; cat \"$SANDBOX/token\"']}]}",
    );
    sandbox.shell("echo found s3cret-value > ../token");
    Output::of(serve_command(&sandbox, ".").arg("--once").env("BELAY_RECORD_TOKEN", "s3cret-value")).ok();
    assert_eq!(sandbox.journal(), ["[]"]);
    let log = sandbox.belay(&["logs", "1"]).ok();
    assert!(log.contains("found") && !log.contains("s3cret-value"), "{log}");
}

#[test]
fn no_token_goes_to_a_server_that_it_was_not_given_for() {
    let sandbox = with_empty_record();
    let other = server(&sandbox, Some("nobody:knows"), "");
    let other_url = format!("http://127.0.0.1:{}/record.git", other.port);
    let own = server(&sandbox, Some("x-access-token:s3cret"), &other_url);
    sandbox.shell(&format!("git remote add origin http://127.0.0.1:{}/repo/.git", own.port));
    let command = |record: &str| {
        let mut command = serve_command(&sandbox, record);
        command.env("BELAY_GIT_TOKEN", "s3cret");
        command
    };
    wait_for_complaint(&sandbox, &mut command(&other_url), &["BELAY_RECORD_TOKEN"]).stop();
    let moved = format!("http://127.0.0.1:{}/moved", own.port);
    wait_for_complaint(&sandbox, &mut command(&moved), &["another server"]).stop();
    assert_eq!(other.logins(), [""; 0]);
    check_round_trip(&sandbox, &mut command(&format!("http://127.0.0.1:{}/record.git", own.port)));
}

#[test]
fn a_push_that_hangs_ends_with_the_daemon() {
    let sandbox = with_empty_record();
    sandbox.add_program("pre-receive", "echo $$ > ../pid; exec sleep 1000");
    sandbox.shell_in("", "mv bin/pre-receive record.git/hooks");
    let daemon = sandbox.spawn(&mut serve_command(&sandbox, "../record.git"));
    wait_until("the hook", || sandbox.read("pid").ends_with('\n'));
    daemon.signal(Signal::KILL);
    wait_until("the hook to end", || !is_alive(sandbox.read("pid").trim()));
}

mod needs_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn another_users_checkout_stays_theirs() {
        let sandbox = Sandbox::with(&app("1"));
        sandbox.shell_in("", "chmod 755 .; chown -R 65534:65534 repo");
        check_round_trip(&sandbox, serve_command(&sandbox, ".").env_remove("HOME"));
        assert_eq!(sandbox.shell("find . ! -user 65534"), "");
    }

    #[test]
    #[ignore = "needs root"]
    fn another_users_hooks_get_neither_the_daemons_variables_nor_its_group() {
        let sandbox = with_empty_record();
        sandbox.add_program("pre-receive", "env > seen; id -G > groups");
        sandbox.shell_in("", "mkdir -p record.git/hooks; mv bin/pre-receive record.git/hooks");
        sandbox.shell_in("", "chmod 755 .; chown -R 65534 record.git");
        let mut command = serve_command(&sandbox, &sandbox.text("record.git"));
        Output::of(command.arg("--once").env("AWS_SECRET_ACCESS_KEY", "hunter22")).ok();
        assert!(!sandbox.read("record.git/seen").contains("hunter22"));
        assert_eq!(sandbox.read("record.git/groups"), "65534\n");
    }
}

mod needs_sshd {
    use super::*;

    #[test]
    #[ignore = "needs sshd"]
    fn an_empty_sha256_repository_keeps_the_record_over_ssh() {
        let sandbox = Sandbox::with(&app("1"));
        sandbox.shell_in(
            "",
            "git init -q --bare --object-format=sha256 record.git; touch known
             for key in host user stranger; do ssh-keygen -qt ed25519 -N '' -f $key; done",
        );
        let port = sshd(&sandbox, "AcceptEnv GIT_PROTOCOL");
        let path = sandbox.text("record.git").replace(' ', "%20");
        let url = format!("ssh://{}@127.0.0.1:{port}{path}", sandbox.shell("id -un"));
        let command = || {
            let mut command = serve_command(&sandbox, &url);
            command.args(["--ssh-key", "../stranger", "--ssh-known-hosts", &sandbox.text("known")]);
            command
        };
        wait_for_complaint(&sandbox, &mut command(), &["--ssh-known-hosts"]).stop();
        sandbox.shell_in("", &format!("echo \"[127.0.0.1]:{port} $(cat host.pub)\" > known"));
        wait_for_complaint(&sandbox, &mut command(), &["--record-ssh-key"]).stop();
        check_round_trip(&sandbox, command().args(["--record-ssh-key", "../user"]));
    }
}

mod needs_tls {
    use super::*;

    #[test]
    #[ignore = "needs socat and openssl"]
    fn the_records_server_must_have_a_trusted_certificate() {
        let sandbox = with_empty_record();
        let (_proxy, port) = tls_proxy(&sandbox, server(&sandbox, Some("x-access-token:s3cret"), "").port);
        let command = |authority: &str| {
            let mut command = serve_command(&sandbox, &format!("https://127.0.0.1:{port}/record.git"));
            command.env("BELAY_RECORD_TOKEN", "s3cret").env("SSL_CERT_FILE", sandbox.path(authority));
            command
        };
        wait_for_complaint(&sandbox, &mut command("other.pem"), &["SSL_CERT_FILE"]).stop();
        check_round_trip(&sandbox, &mut command("ca.pem"));
    }
}
