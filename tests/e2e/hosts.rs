//! The example that deploys to two hosts over ssh.

mod needs_sshd {
    use crate::remotes::sshd;
    use crate::support::*;

    #[test]
    #[ignore = "needs sshd"]
    fn the_example_deploys_to_one_host_after_the_other_and_takes_both_back() {
        let sandbox = Sandbox::new();
        sandbox.shell(concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "/examples/ssh/.' ."));
        sandbox.shell_in("", "for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done; mkdir secrets one two; cp user secrets/deploy-key");

        // Each server works in a folder of its own, and notes its name whenever its `current` link is switched.
        // A file `refuse-once` in that folder makes its next script fail.
        for host in ["one", "two"] {
            let folder = sandbox.text(host);
            let user = sandbox.shell("id -un");
            let note = format!("case $SSH_ORIGINAL_COMMAND in ln*) echo {host} >> ../journal; esac");
            let refuse = "case $SSH_ORIGINAL_COMMAND in sh*) ! rm refuse-once 2>/dev/null || exit 1; esac";
            let port = sshd(
                &sandbox,
                &format!("ForceCommand cd '{folder}'; {note}; {refuse}; eval \"$SSH_ORIGINAL_COMMAND\""),
            );
            sandbox.shell(&format!(
                r"printf 'Host {host}.example.com\n HostName 127.0.0.1\n Port {port}\n HostKeyAlias {host}.example.com\n' >> ../ssh_config
                  echo {host}.example.com $(cat ../host.pub) >> known_hosts; sed -i 's/user: deploy/user: {user}/' deploy.yaml"
            ));
        }
        sandbox.shell_in(
            "",
            r#"printf '#!/bin/sh\nexec %s -F "$SANDBOX/ssh_config" "$@"\n' "$(command -v ssh)" > ssh; install ssh bin"#,
        );

        let pages = || ["one", "two"].map(|host| sandbox.read(&format!("{host}/current/index.html")).trim().to_owned());
        sandbox.commit("");
        assert_has(&sandbox.belay(&["validate"]).ok(), "0 errors, 0 warnings");
        let _daemon = sandbox.serve(&["--secrets-dir", "../secrets"]);
        sandbox.settle();
        sandbox.deploy("#- site/index.html\n<h1>Sale</h1>");
        assert_eq!(sandbox.take_journal(), ["one", "two", "one", "two"]);
        assert_eq!(pages(), ["<h1>Sale</h1>"; 2]);

        // The first host fails, so the second is never touched.
        sandbox.deploy("#- site/index.html\nno heading");
        assert_eq!(sandbox.take_journal(), ["one", "one"]);
        assert_eq!(pages(), ["<h1>Sale</h1>"; 2]);

        // The second host fails, so both are rolled back.
        sandbox.shell_in("", "touch two/refuse-once");
        sandbox.deploy("#- site/index.html\n<h1>Closed</h1>");
        assert_eq!(sandbox.take_journal(), ["one", "two", "two", "one"]);
        assert_eq!(pages(), ["<h1>Sale</h1>"; 2]);
        assert_eq!(sandbox.statuses(), ["succeeded", "succeeded", "rolled-back", "rolled-back"]);
    }
}
