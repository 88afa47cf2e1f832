//! The branch against real repositories on disk. `git` is the oracle.

use std::path::PathBuf;
use std::process::Command;

use super::*;
use crate::daemon::git::Credentials;

const NOON: Time = Time(1_700_000_000_000);

/// A folder with the repository `remote`.
struct Fixture(tempfile::TempDir);

impl Fixture {
    fn new(init_options: &str) -> Self {
        let fixture = Self(tempfile::Builder::new().prefix("a record").tempdir().unwrap());
        std::fs::create_dir(fixture.path("remote")).unwrap();
        fixture.shell(&format!("git init -q -b main {init_options}"));
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.path("remote")).env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "Ada").env(format!("GIT_{role}_EMAIL"), "ada@example.com");
        }
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn hook(&self, script: &str) {
        self.shell(&format!("cat > hooks/pre-receive <<'END'\n#!/bin/sh\n{script}\nEND\nchmod +x hooks/pre-receive"));
    }

    fn branch(&self, mirrors: &str) -> RemoteBranch {
        let config = BranchConfig {
            location: self.path("remote").to_string_lossy().into_owned(),
            branch: "belay/record".to_owned(),
            credentials: Credentials::default(),
        };
        RemoteBranch::new(config, &self.path(mirrors))
    }
}

fn file(path: &str, content: &str) -> FileChanges {
    FileChanges::from([(path.to_owned(), Some(content.into()))])
}

fn try_push(branch: &mut RemoteBranch, parent: Option<&str>, changes: &FileChanges) -> Result<Pushed, BranchError> {
    let base = parent.map(|parent| branch.commit(parent).unwrap().tree);
    let tree = branch.write_tree(base.as_deref(), changes)?;
    branch.push(parent, &tree, "Deploy\n", NOON)
}

fn push(branch: &mut RemoteBranch, parent: Option<&str>, changes: &FileChanges) -> String {
    match try_push(branch, parent, changes).unwrap() {
        Pushed::Accepted(id) => id,
        Pushed::BranchMoved => panic!("the branch has moved"),
    }
}

fn history(branch: &RemoteBranch, tip: &str) -> usize {
    std::iter::successors(Some(tip.to_owned()), |id| branch.fetched_parents(id).unwrap().pop()).count()
}

#[test]
fn what_one_copy_pushes_git_and_another_copy_read() {
    for options in ["--bare", "--bare --object-format=sha256", ""] {
        let fixture = Fixture::new(options);
        let mut writer = fixture.branch("one");
        assert!(!fixture.path("one").exists());
        assert_eq!(writer.remote_tip().unwrap(), None);
        let mut files = file("a/b/gone", "1");
        files.extend(file("a.yaml", "x\r\n"));
        let first = push(&mut writer, None, &files);
        let mut changes = file("c/d é", "2");
        changes.extend([("a/b/gone".to_owned(), None), ("never/there".to_owned(), None)]);
        let second = push(&mut writer, Some(&first), &changes);
        fixture.shell("git fsck --strict");
        assert_eq!(
            fixture.shell("git log -1 --format='%H %an %cn %at' belay/record"),
            format!("{second} belay belay 1700000000")
        );

        let mut reader = fixture.branch("two");
        assert_eq!(reader.fetch().unwrap().as_ref(), Some(&second));
        let commit = reader.commit(&second).unwrap();
        assert_eq!(commit.parent, Some(first));
        assert_eq!(reader.list(&commit.tree).unwrap(), ["a.yaml", "c/d é"]);
        assert_eq!(reader.read(&commit.tree, &["c/d é", "a.yaml"]).unwrap(), [&b"2"[..], b"x\r\n"]);
        for missing in ["c", "a.yaml/x", "a/b/gone"] {
            assert!(reader.read(&commit.tree, &[missing]).is_err(), "{missing}");
        }
        let mut same = file("a.yaml", "x\r\n");
        same.extend(file("c/d é", "2"));
        assert_eq!(reader.write_tree(None, &same).unwrap(), commit.tree);
    }
}

#[test]
fn a_branch_that_was_made_advanced_rewound_or_deleted_has_moved() {
    let fixture = Fixture::new("--bare");
    let mut branch = fixture.branch("one");
    let first = push(&mut branch, None, &file("a", "1"));
    let second = push(&mut branch, Some(&first), &file("a", "2"));
    let mut check_moved = |parent: Option<&str>| {
        assert_eq!(try_push(&mut branch, parent, &file("a", "3")).unwrap(), Pushed::BranchMoved);
    };
    check_moved(None);
    check_moved(Some(&first));
    // This moves the branch after the push has been told where it is.
    fixture.hook(&format!("echo {first} > refs/heads/belay/record"));
    check_moved(Some(&second));
    fixture.shell("rm hooks/pre-receive");
    check_moved(Some(&second));
    assert_eq!(fixture.shell("git rev-parse belay/record"), first);
    assert_eq!(fixture.branch("one").fetch().unwrap(), Some(first));
    fixture.shell("git branch -D belay/record");
    check_moved(Some(&second));
    assert_eq!(branch.fetch().unwrap(), None);
}

#[test]
fn each_refusal_says_what_to_do() {
    let check = |fixture: &Fixture, in_message: &str, in_hint: &str| {
        let error = try_push(&mut fixture.branch("one"), None, &file("a", "1")).unwrap_err();
        assert!(error.message.contains(in_message) && error.hint.contains(in_hint), "{error:?}");
    };
    let bare = Fixture::new("--bare");
    bare.hook(r"printf 'ask\033[2J Ada first\n'; exit 1");
    check(&bare, "ask [2J Ada first", "push to this branch directly");
    bare.shell("rm hooks/pre-receive; mkdir refs/heads/belay; touch refs/heads/belay/record.lock");
    check(&bare, "record.lock", "delete the lock file");
    bare.shell("rm -r ../remote");
    check(&bare, "not appear to be a git repository", "check `--record`");

    let checkout = Fixture::new("");
    checkout.shell("git commit -q --allow-empty -m one; git branch belay");
    check(&checkout, "the branch `belay` is in the way", "`--record-branch`");
    checkout.shell("git branch -D belay; git checkout -q --orphan belay/record");
    check(&checkout, "checked out", "check out another branch");
}

#[test]
fn paths_that_git_would_not_check_out_are_refused() {
    let fixture = Fixture::new("--bare");
    let mut branch = fixture.branch("one");
    let long = "a".repeat(256);
    for path in ["", "/a", "a/", "a//b", "../a", "a/./b", ".git/config", "a/.GIT", "git~1/a", r"a\.git", "a\0", &long] {
        assert!(branch.write_tree(None, &file(path, "")).unwrap_err().message.contains("check out"), "{path:?}");
    }
    branch.write_tree(None, &file("aux/a:b/.gitignore", "")).unwrap();
}

#[test]
fn the_copy_has_only_the_latest_commits_however_many_there_are() {
    let fixture = Fixture::new("--bare");
    fixture.shell(
        r"for n in $(seq 120); do printf 'commit refs/heads/belay/record\ncommitter a <a> %s +0000\ndata 0\n' $n; done |
          git fast-import --quiet",
    );
    let mut branch = fixture.branch("one");
    let mut tip = branch.fetch().unwrap().unwrap();
    assert_eq!(history(&branch, &tip), 1);
    branch.fetch_history().unwrap();
    assert_eq!(history(&branch, &tip), DEPTH);
    for number in 0..3 {
        tip = push(&mut branch, Some(&tip), &file("a", &number.to_string()));
    }
    let unpushed = branch.write_tree(None, &file("b", "kept")).unwrap();

    // Files that look like packs make a compaction due.
    for number in 0..100 {
        std::fs::write(branch.copy.git_dir.join(format!("objects/pack/tmp_pack_{number}")), "").unwrap();
    }
    tip = push(&mut branch, Some(&tip), &file("a", "last"));
    assert_eq!(history(&branch, &tip), DEPTH + 1);
    assert!(super::super::mirror::pack_files(&branch.copy.git_dir).len() <= 3);
    assert_eq!(branch.read(&unpushed, &["b"]).unwrap(), [b"kept"]);
    assert_eq!(fixture.shell("git fsck --strict; git rev-list --count belay/record"), "124");
}

#[test]
fn a_damaged_copy_is_made_anew() {
    let fixture = Fixture::new("--bare");
    let mut branch = fixture.branch("one");
    let mut tip = push(&mut branch, None, &file("kept", "1"));
    let damages = [
        "rm -r ../../../one",
        "echo junk > config",
        "for file in $(find objects -type f); do rm $file; : > $file; done",
    ];
    for damage in damages {
        fixture.shell(&format!("cd ../one/*/branch.git; {damage}"));
        let mut attempt = || {
            let parent = branch.fetch()?.unwrap();
            let base = branch.commit(&parent)?.tree;
            let tree = branch.write_tree(Some(&base), &file("a", damage))?;
            branch.push(Some(&parent), &tree, "Deploy", NOON)
        };
        let Pushed::Accepted(id) = attempt().or_else(|_| attempt()).unwrap() else { panic!("{damage}") };
        assert_eq!(fixture.shell("git rev-parse belay/record^"), tip);
        tip = id;
    }
}

#[test]
fn a_remote_that_hangs_is_given_up_and_its_processes_end() {
    let fixture = Fixture::new("--bare");
    let mut branch = fixture.branch("one");
    let tree = branch.write_tree(None, &file("a", "1")).unwrap();
    fixture.hook("trap '' TERM; exec flock ../held sleep 100");
    branch.transport.longest_silence = Duration::from_secs(1);
    let error = branch.push(None, &tree, "Deploy", NOON).unwrap_err();
    assert!(error.message.contains("nothing came for 1 s"), "{error:?}");
    fixture.shell("flock -w 20 ../held true");
}

#[test]
fn many_files_are_stored_as_a_few_would_be() {
    let mut files = FileChanges::new();
    for number in 0..500 {
        let content: String = std::iter::repeat_with(fastrand::alphanumeric).take(2500).collect();
        files.extend(file(&format!("targets/{}/{number}.yaml", number % 50), &content));
    }
    files.extend(file("empty", ""));
    let fixture = Fixture::new("--bare");
    let mut branch = fixture.branch("one");
    let tree = branch.write_tree(None, &files).unwrap();
    let paths = branch.list(&tree).unwrap();
    let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
    let contents = branch.read(&tree, &paths).unwrap();
    assert!(contents.iter().eq(files.values().flatten()));
    let Pushed::Accepted(first) = branch.push(None, &tree, "Start", NOON).unwrap() else { panic!() };
    let second = push(&mut branch, Some(&first), &file("empty", "1"));
    push(&mut branch, Some(&second), &file("empty", "2"));
    assert_eq!(fixture.shell("git diff --name-only belay/record~2 belay/record"), "empty");
}
