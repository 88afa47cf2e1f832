//! A disk that is full or read-only, and a state that is damaged.

use crate::support::*;

#[test]
fn a_damaged_state_is_refused_untouched_and_a_backup_brings_it_back() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.once(&[]).ok();
    sandbox.shell_in("", "belay backup backup.tar");
    sandbox.commit(&app("2"));
    let overwrite = |place: &str| format!("yes | dd of=state.db bs=4096 {place} iflag=fullblock conv=notrunc");
    for damage in [
        &*overwrite("count=1"),
        &overwrite("seek=1 count=40"),
        "truncate -s 10000 state.db",
        ": > state.db",
        "rm state.db",
    ] {
        let checksum = "cat state.db* 2>/dev/null | cksum; ls releases";
        let before = sandbox
            .shell_in("state", &format!("rm -f state.db*; tar -xf ../backup.tar state.db; {damage}; {checksum}"));
        assert_has(&sandbox.once(&[]).failed(), "`belay restore FILE`");
        assert_has(&sandbox.belay(&["doctor", "--repo", "."]).failed(), "`belay restore FILE`");
        assert_eq!(sandbox.shell_in("state", checksum), before, "{damage}");
    }

    sandbox.shell_in("", "mv state damaged; belay restore backup.tar");
    let _daemon = sandbox.serve(&[]);
    sandbox.belay(&["unfreeze"]).ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

mod needs_mounts {
    use super::*;
    use crate::http::readyz;

    /// A small disk as the state folder.
    struct Disk<'a> {
        sandbox: &'a Sandbox,
    }

    impl<'a> Disk<'a> {
        fn of(sandbox: &'a Sandbox) -> Self {
            sandbox.shell_in("", "mkdir state; mount -t tmpfs -o size=32m tmpfs state");
            Self { sandbox }
        }

        /// Fills the disk until only `left` is free, such as `1M`.
        fn fill(&self, left: &str) {
            self.sandbox.shell_in("state", &format!("cat /dev/zero >> filler || truncate -s -{left} filler"));
        }
    }

    impl Drop for Disk<'_> {
        fn drop(&mut self) {
            self.sandbox.shell_in("", "umount --lazy state");
        }
    }

    #[test]
    #[ignore = "needs the right to mount"]
    fn a_full_disk_is_named_loses_nothing_and_holds_no_target() {
        let sandbox = Sandbox::with(&app("slow"));
        sandbox.write_time("01 00:00");
        let disk = Disk::of(&sandbox);
        let _daemon = sandbox.serve(&["--poll", "100ms", "--clock-file", "../clock"]);
        sandbox.wait_for_notes(1);
        disk.fill("0");
        sandbox.open("slow");
        sandbox.wait_for_problem("disk is full");
        sandbox.commit(&(app("2") + "          timeout: 1m"));
        assert_has(&sandbox.belay(&["run", "ship"]).failed(), "free space");
        assert_eq!(readyz(&sandbox), 503);

        // The database has room again, and a step has hardly any.
        disk.fill("1M");
        sandbox.wait_for_status("the wait", |status| {
            status["targets"][0]["detail"].to_string().contains("room on the disk")
        });
        sandbox.set_time("01 01:00");
        sandbox.shell_in("state", "rm filler");
        assert_eq!(sandbox.settle()["diagnostics"], serde_json::json!([]));
        assert_eq!(sandbox.journal(), ["slow", "2"]);
        assert_eq!(sandbox.statuses(), ["succeeded", "succeeded"]);
    }

    #[test]
    #[ignore = "needs the right to mount"]
    fn a_read_only_disk_or_database_is_named_and_deploys_nothing() {
        let sandbox = Sandbox::with(&app("1"));
        let _disk = Disk::of(&sandbox);
        sandbox.once(&[]).ok();
        sandbox.commit(&app("2"));
        for (fault, cure) in [
            ("mount -o remount,ro .", "mount -o remount,rw ."),
            ("mount -o bind,ro state.db state.db", "umount state.db"),
        ] {
            sandbox.shell_in("state", fault);
            let said = sandbox.once(&[]).failed();
            sandbox.shell_in("state", cure);
            assert!(said.to_lowercase().replace('-', "").contains("readonly"), "{said}");
        }
        sandbox.once(&[]).ok();
        assert_eq!(sandbox.journal(), ["1", "2"]);
    }
}
