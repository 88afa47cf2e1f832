//! Steps in containers, with real podman.

use crate::podman::Podman;
use crate::support::*;

/// A sandbox with podman and the image `localhost/box`, which holds busybox and has a plugin as its entrypoint.
struct PodmanSandbox {
    _podman: Podman,
    sandbox: Sandbox,
}

impl std::ops::Deref for PodmanSandbox {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl PodmanSandbox {
    fn with(fixture: &str) -> Self {
        let sandbox = Sandbox::with(fixture);
        let _podman = Podman::given_to(&sandbox);
        sandbox.shell_in(
            "",
            r#"mkdir -p image/bin image/tmp; cp "$(command -v busybox)" image/bin
               for name in $(busybox --list); do [ -e image/bin/$name ] || ln -s busybox image/bin/$name; done
               printf '#!/bin/sh\necho "plugin $PLUGIN_REPO $PLUGIN_TOKEN $* $DRONE_BRANCH"; echo DIGEST=abc > $DRONE_OUTPUT\n' > image/bin/plugin; chmod +x image/bin/plugin
               tar cC image . | podman import -q -c ENV=PATH=/bin -c 'ENTRYPOINT ["/bin/plugin"]' - localhost/box"#,
        );
        Self { _podman, sandbox }
    }

    /// Returns the ids of all containers, running or not.
    fn containers(&self) -> String {
        self.shell("podman ps -aq")
    }

    fn wait_for_log(&self, run: &str, text: &str) {
        wait_until(text, || self.belay(&["logs", run]).stdout.contains(text));
    }
}

#[test]
#[ignore = "needs podman, runc and a static busybox"]
fn containers_and_plugins_share_the_workspace_and_keep_secrets_off_the_command_line() {
    let sandbox = PodmanSandbox::with(
        r#"#- app.conf
colour=red
#- ship.yaml
pipeline:
  on: push
  service: {name: api, config_files: [app.conf]}
  env: {LINES: "a\n b", PATH_LIKE: "$HOME #x"}
  stages:
    - steps:
        - run: echo host > trail
        - id: build
          run:
            container: {image: localhost/box, user: 1234, memory: 64Mi, cpu: 500m}
            env: {KEY: '${{ secrets.key }}'}
            output: [WHO, {name: MADE, mask: true}]
            script: |
              echo "$(pwd) $LINES $PATH_LIKE ${SANDBOX:-alone} $(cat $BELAY_CONFIG_DIR/app.conf)"
              echo $KEY $(cat ${{ secrets.file("key") }}); echo box >> trail; echo kept > $BELAY_RELEASE_DIR/note
              WHO=$(id -u) MADE=made-in-box
        - id: push
          run: {container: {image: localhost/box, args: ['${{ service.name }}']}, with: {repo: a/b, token: {from_secret: key}}}
        - run: note $(cat trail "$BELAY_RELEASE_DIR/note") ${{ steps.build.output.WHO }} ${{ steps.build.output.MADE }} ${{ steps.push.output.DIGEST }}"#,
    );
    sandbox.shell_in(
        "",
        r#"mkdir secrets; echo hunter22 > secrets/key; sed -i '2i echo "$*" >> "$SANDBOX/commands"' bin/podman"#,
    );
    sandbox.once(&["--secrets-dir", "../secrets"]).ok();
    assert_eq!(sandbox.journal(), ["host box kept 1234 made-in-box abc"]);
    let log = sandbox.belay(&["logs", "1"]).ok();
    assert_has_all(&log, &["/harness a\n b $HOME #x alone colour=red\n*** ***\n", "plugin a/b *** api main\n"]);
    assert_has_all(
        &sandbox.read("commands"),
        &["--cpus=0.5 --memory=67108864", "--log-driver=none --http-proxy=false"],
    );
    assert_eq!(sandbox.shell_in("", "grep -rlE 'hunter22|made-in-box' commands state/logs state/attempts || true"), "");
    assert_eq!(sandbox.containers(), "");
}

#[test]
#[ignore = "needs podman, runc and a static busybox"]
fn a_container_is_picked_up_after_a_restart_and_never_left_behind() {
    let step = |script: &str| {
        format!("#- ship.yaml\npipeline: {{on: push, stages: [{{steps: [{{container: localhost/box, {script}}}]}}]}}")
    };
    let sandbox = PodmanSandbox::with(&step("run: 'echo begun; until [ -e go ]; do sleep 0.1; done; echo ended'"));
    let daemon = sandbox.serve(&[]);
    sandbox.wait_for_log("1", "begun");
    drop(daemon);
    let _daemon = sandbox.serve(&[]);
    sandbox.shell_in("", "touch state/workspaces/1-0-0/go");
    sandbox.settle();
    assert_has(&sandbox.belay(&["logs", "1"]).ok(), "\nbegun\nended\n");

    // A cancelled script gets SIGTERM, and can clean up.
    sandbox.commit(&step("run: 'trap \"echo tidied\" TERM; echo begun; sleep 600'"));
    sandbox.wait_for_log("2", "begun");
    sandbox.belay(&["cancel", "2"]).ok();
    sandbox.settle();
    assert_has(&sandbox.belay(&["logs", "2"]).ok(), "tidied");

    // The container is removed even when the process that started it is killed.
    sandbox.commit(&step("run: 'echo begun; sleep 601'"));
    sandbox.wait_for_log("3", "begun");
    kill(&sandbox.read("state/attempts/3-0-0-0/started"), rustix::process::Signal::KILL);
    sandbox.settle();
    assert_eq!(sandbox.statuses(), ["succeeded", "cancelled", "failed"]);
    assert_eq!(sandbox.containers(), "");

    let failures = [
        (step("run: exit 125"), "exited with status 125"),
        (step("run: sleep 600, timeout: 2s"), "timed out after 2s"),
        (step("run: 'true', shell: bash"), "did not start: its container could not be started"),
        (
            step("run: 'true'").replace("localhost/box", "{image: localhost/none, pull: never}"),
            "did not start: its container could not be started",
        ),
        (step("run: 'true'").replace("localhost/box", "'${{ \"--privileged\" }}'"), "is not the name of an image"),
    ];
    for (index, (fixture, expected)) in failures.into_iter().enumerate() {
        let run = 4 + index;
        sandbox.deploy(&fixture);
        assert_has(&sandbox.belay(&["show", &run.to_string()]).ok(), expected);
    }
    assert_eq!(sandbox.containers(), "");
}
