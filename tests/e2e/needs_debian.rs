//! The .deb and its units, in a container that runs systemd.

use crate::podman::Podman;
use crate::readme::blocks;
use crate::support::*;

const SHOP: &str = "#- shop/serve\n#!/bin/sh\ncp /srv/shop/current/page /run/shop/page; exec sleep infinity
#- shop/check\n#!/bin/sh\nuntil [ -s /run/shop/page ]; do sleep 0.1; done; echo checking
while grep -q slow /run/shop/page && [ ! -e /srv/shop/go ]; do sleep 0.1; done; echo checked >> /srv/shop/checks; mktemp; ! grep -q bad /run/shop/page";

#[test]
#[ignore = "needs podman and mmdebstrap"]
fn the_deb_runs_the_demo_and_its_unit_deploys_the_manuals_recipe_through_an_upgrade() {
    let recipe = include_str!("../../docs/hosts.md").split("## systemd").nth(1).unwrap();
    let sandbox = Sandbox::with(&format!("#- shop/page\none\n{SHOP}\n#- ship.yaml\n{}", blocks(recipe, "yaml")[0]));
    let _podman = Podman::with_debian(&sandbox);

    // Build the package, install it, and boot the container.
    std::fs::create_dir(sandbox.path("given")).unwrap();
    std::fs::write(sandbox.path("given/belay.rules"), blocks(recipe, "js")[0]).unwrap();
    sandbox.shell_in(
        "",
        &format!(
            r#"'{CHECKOUT}/packaging/deb/build' '{BELAY}' given
               podman run --name installing --network host -v "$PWD/given:/given" localhost/debian sh -ec \
                   'apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends /given/*.deb git polkitd'
               podman commit -q installing localhost/installed
               podman run -d --name host --network none --systemd always --cap-add SYS_ADMIN -v "$PWD/given:/given" -v "$PWD/repo:/repo:ro" localhost/installed /lib/systemd/systemd"#
        ),
    );
    let as_root = |script: &str| Output::of(sandbox.command("podman").args(["exec", "host", "sh", "-ec", script]));
    wait_until("systemd", || as_root("systemctl is-system-running").stdout == "running\n");
    assert_has(
        &as_root("cd; belay demo --once >/dev/null; belay-demo/shop/production/api/api price tea").ok(),
        "(api 1.9)",
    );
    as_root("test -s /usr/share/man/man1/belay-serve.1.gz -a -s /usr/share/bash-completion/completions/belay").ok();

    // Follow the manual's recipe. From here on, `belay` runs inside the container.
    as_root(r"install -d -o belay /srv/shop; cp /given/belay.rules /etc/polkit-1/rules.d; cd /etc/systemd/system; mkdir belay.service.d
           printf '[Service]\nReadWritePaths=/srv/shop\n' > belay.service.d/override.conf
           printf '[Service]\nExecStart=/srv/shop/current/serve\nRuntimeDirectory=shop\n' > shop.service
           echo BELAY_REPO=/repo >> /etc/belay/belay.env; systemctl daemon-reload; systemctl enable --now belay").ok();
    sandbox.add_program(
        "belay",
        r#"exec podman exec --user belay --env BELAY_STATE=/var/lib/belay/state host belay "$@""#,
    );
    let wait_for_daemon = || wait_until("the daemon", || sandbox.belay(&["status"]).code == Some(0));
    wait_for_daemon();
    sandbox.settle();
    sandbox.deploy("#- shop/page\nbad");
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back"], "{}", sandbox.belay(&["logs", "1"]).stdout);
    assert_eq!(as_root("cat /run/shop/page; rm /srv/shop/checks").ok(), "one\n");

    let doctor = include_str!("../../docs/upkeep.md").lines().find_map(|line| line.strip_prefix("sudo "));
    assert_has(&as_root(&format!("systemctl reload belay; {}", doctor.unwrap())).ok(), "the database is whole");

    // An upgrade restarts the daemon while a step is running, and that step runs only once.
    sandbox.commit("#- shop/page\nslow");
    wait_until("the step", || sandbox.belay(&["logs", "3"]).stdout.contains("checking"));
    let daemon_pid = || as_root("systemctl show --property MainPID belay").ok();
    let pid_before = daemon_pid();
    as_root("dpkg --install /given/*.deb; touch /srv/shop/go").ok();
    wait_for_daemon();
    sandbox.settle();
    assert_ne!(daemon_pid(), pid_before);
    assert_eq!(sandbox.statuses()[2], "succeeded");
    assert_eq!(as_root("cat /srv/shop/checks").ok(), "checked\n");

    // The delegate's unit cannot write where the daemon's was allowed to.
    let token = sandbox.token("near", &["--role", "delegate", "--tag", "near"]);
    as_root(&format!("printf 'BELAY_SERVER=http://127.0.0.1:7717\\nBELAY_TOKEN={token}\\n' >> /etc/belay/belay-delegate.env; systemctl start belay-delegate")).ok();
    sandbox.deploy("#- confined.yaml\npipeline: {on: push, delegate: near, stages: [{steps: ['touch /srv/shop/other || echo confined']}]}");
    assert_has(&sandbox.belay(&["logs", "4"]).ok(), "Read-only file system\nconfined");

    // Purging the package stops the daemon, and keeps the state.
    assert_eq!(
        as_root("dpkg --purge belay >&2; systemctl is-active belay || ls /var/lib/belay").ok(),
        "inactive\ndelegate\nstate\n"
    );
}
