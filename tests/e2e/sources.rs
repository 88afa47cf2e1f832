//! Repositories on this machine, in their many forms.

use crate::http::readyz;
use crate::support::*;

#[test]
fn a_push_to_a_bare_repository_is_noticed_at_once_even_when_refs_are_packed() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.shell("git init -q --bare -b master ../bare.git");
    let _daemon = sandbox.serve_from("../bare.git", &[]);
    sandbox.shell("git push -q ../bare.git main");
    sandbox.settle();
    sandbox.commit(&app("2"));
    sandbox.shell("git -C ../bare.git gc -q && git push -q ../bare.git main");
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

#[test]
fn a_linked_worktree_follows_its_own_branch() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.shell("git worktree add -q -b live ../linked");
    let _daemon = sandbox.serve_from("../linked", &[]);
    sandbox.settle();
    sandbox.commit(&app("on-main"));
    let on_live =
        sandbox.shell_in("linked", "sed -i 's/tag: 1/tag: 2/' api.yaml && git commit -qam two && git rev-parse HEAD");
    sandbox.settle_at(&on_live);
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

#[test]
fn a_shallow_clone_that_is_replaced_deploys_only_real_differences() {
    let sandbox = Sandbox::with(&app("1"));
    let clone = "rm -rf ../shallow && git clone -q --depth 1 --no-local . ../new && mv ../new ../shallow";
    sandbox.shell(clone);
    let _daemon = sandbox.serve_from("../shallow", &["--poll", "50ms"]);
    for fixture in [app("1"), "#- README.md\nx".to_owned(), app("bad")] {
        sandbox.commit(&fixture);
        sandbox.shell(clone);
        sandbox.settle();
    }
    assert_eq!(sandbox.journal(), ["1", "bad", "1"]);
}

#[test]
fn a_link_to_a_checkout_is_never_taken_for_a_git_sync_link() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.shell("ln -s repo ../link");
    let once = || sandbox.belay(&["serve", "--once", "--repo", &sandbox.text("link")]);
    once().ok();
    sandbox.write(&app("uncommitted"));
    sandbox.shell("mv .git ../away");
    once().failed();
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn a_subfolder_is_the_whole_world() {
    let inside = |tag| app(tag).replace("#- ", "#- ops/deploy/").replace("note \"$tag\"", "note \"$tag\" $(ls)");
    let sandbox = Sandbox::with("#- broken.yaml\nservice: [");
    let _daemon = sandbox.serve(&["--path", "./ops/deploy/"]);
    sandbox.wait_for_problem("has no folder `ops/deploy`");
    assert_eq!(sandbox.deploy(&inside("1"))["diagnostics"], serde_json::json!([]));
    sandbox.deploy("#- elsewhere.sh\nx");
    assert_eq!(sandbox.journal(), ["1 api.yaml ship.yaml"]);
    sandbox.write(&inside("2"));
    assert_has(&sandbox.belay(&["plan", "--path", "ops/deploy"]).ok(), "api: tag 1 -> 2");
}

#[test]
fn a_folder_that_is_no_repository_says_what_to_do() {
    let sandbox = Sandbox::with("#- sub/file\nx");
    assert_has(&sandbox.belay(&["serve", "--once", "--repo", "sub"]).failed(), "--path sub");
    assert_has(&sandbox.belay(&["serve", "--once", "--repo", "../bin"]).failed(), "run `git init`");
}

#[test]
fn a_sha256_repository_works_directly_and_as_a_remote() {
    let sandbox = Sandbox::empty();
    sandbox.shell_in("", "git init -q -b main --object-format=sha256 repo");
    sandbox.commit(&app("1"));
    assert_has(&sandbox.belay(&["plan"]).ok(), "nothing runs");
    sandbox.once(&[]).ok();
    sandbox.commit(&app("2"));
    sandbox.belay(&["serve", "--once", "--repo", &format!("file://{}", sandbox.text("repo"))]).ok();
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

#[test]
fn a_submodule_counts_when_it_is_there_and_is_an_error_when_it_is_not() {
    let sandbox = Sandbox::new();
    sandbox.shell_in(
        "",
        "git init -q -b main library && cd library && echo one > file && git add . && git commit -qm one",
    );
    sandbox.shell("git -c protocol.file.allow=always submodule add -q ../library vendor");
    sandbox.commit(
        &app("1")
            .replace("name: api", "name: api\n  paths: [vendor]")
            .replace("note \"$tag\"", "note $(cat vendor/file)"),
    );
    sandbox.once(&[]).ok();
    sandbox.shell("cd vendor && echo two > file && git commit -qam two");
    sandbox.commit("");
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["one", "two"]);

    sandbox.shell("git clone -q . ../without");
    assert_has(
        &sandbox.belay(&["serve", "--once", "--repo", "../without"]).failed(),
        "api.yaml:3:11: `vendor` needs a submodule whose commit is not available",
    );
    assert_eq!(sandbox.journal().len(), 2);
}

/// Does what git-sync does: exports the commit, moves the link atomically, deletes the old folder.
fn sync(sandbox: &Sandbox) {
    sandbox.shell(
        "id=$(git rev-parse HEAD); mkdir -p ../sync/trees/$id; git archive HEAD | tar -xC ../sync/trees/$id; cd ../sync
         echo 'gitdir: /gone' > trees/$id/.git; old=$(readlink current || true)
         ln -s trees/$id next; mv -T next current; [ -z \"$old\" ] || rm -rf \"$old\"",
    );
}

#[test]
fn a_git_sync_link_that_flips_while_it_is_read_never_gives_half_a_tree() {
    let counting = |tag: usize| {
        app(&tag.to_string()).replace("case $tag in *bad*", "note files $(ls many | wc -l); case $tag in *bad*")
    };
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir many; cd many; seq 300 | split -l 1");
    sandbox.commit(&counting(0));
    sync(&sandbox);
    let _daemon = sandbox.serve_from("../sync/current", &[]);
    for tag in 1..=10 {
        sandbox.commit(&counting(tag));
        sync(&sandbox);
        // The daemon has just begun to read that folder. Move the link to a copy, and delete the folder.
        sandbox.shell("cd ../sync; old=$(readlink current); new=trees/$(echo $old | sha1sum | cut -c-40); cp -al $old $new; ln -s $new next; mv -T next current; rm -r $old");
    }
    sandbox.commit(&counting(11));
    sync(&sandbox);
    assert_eq!(targets(&sandbox.settle()), ["api default live 11"]);
    let counts: Vec<String> = sandbox.journal().into_iter().filter(|note| note.starts_with("files")).collect();
    assert!(!counts.is_empty() && counts.iter().all(|note| note == "files 300"), "{counts:?}");
}

#[test]
fn a_git_sync_link_may_come_late_and_flip_in_the_middle_of_a_step() {
    let reading =
        |tag| app(tag).replace("case $tag in *bad*", "note $(grep -c slow api.yaml || true); case $tag in *bad*");
    let sandbox = Sandbox::with(&reading("slow"));
    sandbox.shell("mkdir ../sync");
    let daemon = sandbox.serve_from("../sync/current", &[]);
    sandbox.wait_for_problem("not there yet");
    assert_eq!(readyz(&sandbox), 503);

    // The link moves on while the first step is blocked, and that step still reads its own commit's files.
    sync(&sandbox);
    sandbox.wait_for_notes(1);
    sandbox.commit(&reading("2"));
    sync(&sandbox);
    sandbox.open("slow");
    assert_eq!(sandbox.settle()["branch"], "main");
    assert_eq!(readyz(&sandbox), 200);
    daemon.stop();

    // The same files have the same fingerprints from any kind of source.
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["slow", "1", "2", "0"]);
}

mod needs_reftable {
    use super::*;

    #[test]
    #[ignore = "needs Git 2.45 or later"]
    fn a_reftable_repository_works() {
        let sandbox = Sandbox::empty();
        sandbox.shell_in("", "git init -q -b trunk --ref-format=reftable repo");
        let _daemon = sandbox.serve(&[]);
        sandbox.deploy(&app("1"));
        sandbox.write(&app("2"));
        assert_has(&sandbox.belay(&["plan"]).ok(), "api: tag 1 -> 2");
        assert_eq!(sandbox.deploy("")["branch"], "trunk");
        assert_eq!(sandbox.journal(), ["1", "2"]);
    }
}

mod needs_root {
    use std::os::unix::process::CommandExt;

    use super::*;

    const NOBODY: u32 = 65534;

    #[test]
    #[ignore = "needs root, to be another user"]
    fn a_source_that_another_user_owns_is_read_and_never_written() {
        let sandbox = Sandbox::with(&app("1"));
        sandbox.shell_in(
            "",
            &format!("cp '{BELAY}' bin/belay; mkdir state; touch journal; chown {NOBODY} state journal; chmod 755 ."),
        );
        let modification_times = "find repo sync -printf '%p %T@\\n' | sort";
        for (tag, source) in [
            ("2", sandbox.text("repo")),
            ("3", format!("file://{}", sandbox.text("repo"))),
            ("4", sandbox.text("sync/current")),
        ] {
            sandbox.commit(&app(tag));
            sync(&sandbox);
            let before = sandbox.shell_in("", modification_times);
            let mut command = sandbox.command(&sandbox.text("bin/belay"));
            command.args(["serve", "--once", "--repo", &source]).env_remove("HOME").uid(NOBODY).gid(NOBODY);
            Output::of(&mut command).ok();
            assert_eq!(sandbox.shell_in("", modification_times), before);
        }
        assert_eq!(sandbox.journal(), ["2", "3", "4"]);
    }
}
