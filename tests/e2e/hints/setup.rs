//! Hints about the daemon's surroundings: its state, tokens, secrets, notifications and files.

use super::{command_in, daemon_after};
use crate::delegates::Site;
use crate::notifications::rules;
use crate::receiver::Receiver;
use crate::support::*;

/// Starts the daemon that a hint names.
fn serve_as_told(sandbox: &Sandbox, text: &str) -> Daemon {
    sandbox.start(sandbox.command("sh").args(["-c", &format!("exec {}", command_in(text, "serve"))]))
}

#[test]
fn a_daemon_is_started_restored_or_adopts_as_it_says() {
    let sandbox = Sandbox::with(&app("1"));
    let daemon = serve_as_told(&sandbox, &sandbox.belay(&["status"]).failed());
    sandbox.settle();
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    daemon.stop();

    for damage in ["rm state.db*", "rm state.db*; yes | head -c 9000 > state.db"] {
        sandbox.shell_in("state", damage);
        let refusal = sandbox.once(&[]).failed();
        let finding = sandbox.belay(&["doctor", "--repo", "."]).failed();

        // One way out is to adopt what is live.
        sandbox.shell_in("", "rm -r state");
        let daemon = serve_as_told(&sandbox, &refusal);
        sandbox.settle();
        daemon.stop();

        // The other is a backup, which both messages name.
        sandbox.shell_in("", "rm -r state");
        sandbox.follow(&finding, "restore");
        sandbox.shell_in("", "rm -r state");
        let restored = sandbox.follow(&refusal, "restore");
        let daemon = sandbox.serve(&[]);
        let status = sandbox.follow(&restored, "status");
        assert_eq!(command_in(&status, "unfreeze"), command_in(&restored, "unfreeze"));
        sandbox.follow(&restored, "unfreeze");
        sandbox.settle();
        daemon.stop();
    }
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn a_token_is_made_as_a_refusal_says_and_then_does_what_was_refused() {
    let sandbox = Sandbox::with(&app("1"));
    let site = Site::new();
    let _daemon = site.serve(&sandbox, &[]);
    sandbox.settle();

    sandbox.follow_refusal("belay token create 'c i' --role deployer", "token create");
    let for_europe = sandbox.follow_refusal("belay token create eu --role viewer --tag eu", "token create");
    assert_has(&sandbox.follow_refusal("belay token revoke nobody", "token list"), "edge");

    let viewer = sandbox.token("eye", &["--role", "viewer"]);
    let deployer = sandbox.follow(&sandbox.belay_as(&viewer, &["run", "ship"]).failed(), "token create");
    sandbox.belay_as(deployer.trim(), &["run", "ship"]).ok();

    assert_has(&sandbox.follow(&sandbox.belay(&["delegates"]).ok(), "delegate"), "--server");
    for (name, token) in [("none", ""), ("wrong-role", &viewer), ("wrong-tag", for_europe.trim())] {
        sandbox.belay(&["token", "revoke", "spare"]).ok();
        let refusal = Output::of(site.command(&sandbox, name, token).args(["--tag", "us"])).failed();
        let token = sandbox.follow(&refusal, "token create");
        let _delegate = sandbox.spawn(&mut site.command(&sandbox, name, token.trim()));
        wait_for("the delegate", || sandbox.belay(&["delegates"]).stdout.contains("spare").then_some(()));
    }
}

#[test]
fn a_missing_secret_is_encrypted_as_its_step_says() {
    let (sandbox, _daemon) = daemon_after(&[]);
    sandbox.deploy(
        "#- ship.yaml
pipeline: {on: push, stages: [{steps: [{run: 'note $KEY', env: {KEY: '${{ secrets.key }}'}}]}]}
#- file
hunter22",
    );
    let encrypt = command_in(&sandbox.belay(&["show", "1"]).ok(), "secret encrypt");
    let entity = sandbox.follow_refusal(&encrypt, "secret encrypt");
    sandbox.deploy(&format!("#- key.yaml\n{entity}"));
    sandbox.belay(&["run", "ship", "--wait"]).ok();
    assert_eq!(sandbox.journal().last().unwrap(), "hunter22");

    let recipient = sandbox.follow_refusal(&format!("{encrypt} --recipient nobody < file"), "secret recipient");
    assert_has(&recipient, "age1");
}

#[test]
fn a_notification_is_tested_and_answered_as_it_says() {
    let receiver = Receiver::start();
    receiver.answers.lock().unwrap().push_back((404, None));
    let rule = rules(&receiver, &["name: team chat, uses: webhook, on: [approval], with: {url: 'URL/chat'}"]);
    let sandbox = Sandbox::with(&(rule + &app("1") + &crate::approvals::production("")));
    let _daemon = sandbox.serve(&[]);
    let problem = sandbox.wait_for_problem("gave up");
    let sent = sandbox.follow(problem["hint"].as_str().unwrap(), "notifications --test");
    sandbox.follow(&sent, "notifications");

    let request = &receiver.wait("/chat", 2)[0].text;
    sandbox.follow(request, "approve");
    sandbox.settle();
    sandbox.commit(&app("2"));
    sandbox.follow(&receiver.wait("/chat", 3)[2].text, "reject");
    sandbox.settle();
    assert_eq!(sandbox.statuses(), ["succeeded", "failed"]);
}

#[test]
fn a_command_that_reads_files_names_another_that_can() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.follow_refusal("belay diff", "validate");
    sandbox.shell_in("", "git clone -q --bare repo bare; mkdir plain; cp repo/*.yaml plain");

    let refusal = sandbox.paste("cd ../plain && belay plan").failed();
    sandbox.paste(&format!("cd ../plain && {}", command_in(&refusal, "validate"))).ok();

    let refusal = sandbox.paste("cd ../bare && belay plan").failed();
    sandbox.paste(&format!("cd ../bare && {}", command_in(&refusal, "plan"))).ok();

    sandbox.write(
        "#- faults.yaml
pipeline: {name: a, on: {pull_request: {}}, stages: [{steps: ['true']}]}
---
pipeline: {name: b, service: api, stages: [{steps: ['true'], colour: red}]}",
    );
    let report = sandbox.belay(&["validate"]).failed();
    let finding = sandbox.paste("git add -A && git commit -qm faults && belay doctor --repo .").failed();
    assert_eq!(sandbox.paste(&command_in(&finding, "validate")).failed(), report);
    sandbox.shell("git rm -q faults.yaml && git commit -qm mended");
    sandbox.paste(&command_in(&report, "plan")).ok();
}

#[test]
fn the_demo_starts_as_the_help_and_its_refusal_say() {
    let sandbox = Sandbox::with(&app("1"));
    let refusal = sandbox.belay(&["demo", "."]).failed();
    let help = sandbox.belay(&["--help"]).ok();
    for text in [refusal, help] {
        let line = format!("unset BELAY_STATE; {} --once", command_in(&text, "demo"));
        sandbox.paste(&line).ok();
    }
}
