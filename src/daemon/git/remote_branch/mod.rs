//! The branch that holds the record, in a real repository.
//!
//! gix cannot push, so the `git` program does all the talking to the remote. Trees and commits are read and written
//! in this process, in a shallow copy of the branch.

mod copy;
mod failure;
mod program;
#[cfg(test)]
mod tests;
mod transport;
mod trees;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use gix::hash::Kind as HashKind;

use copy::{CopyError, DEPTH, LocalCopy, TIP_REF, parse_id};
use failure::{Cause, Failure};
use program::Git;
pub use transport::receive_pack_as_owner;
use transport::{Request, Transport};

use super::check_transport;
use crate::base::snapshot::ObjectId;
use crate::base::text::{printable, redact};
use crate::base::time::Time;
use crate::daemon::record::branch::{Branch, BranchCommit, BranchConfig, BranchError, FileChanges, Pushed};

/// The first release that takes its whole configuration from the environment.
const OLDEST_GIT: [u32; 2] = [2, 32];
const INSTALL_GIT: &str =
    "install Git 2.32 or later; in a container, use belay's standard image, as the minimal one has no git";
/// How long a check at start-up waits for Git.
const LONGEST_CHECK: Duration = Duration::from_secs(10);

/// Each branch's commit id.
type Heads = BTreeMap<String, String>;

pub struct RemoteBranch {
    config: BranchConfig,
    transport: Transport,
    copy: LocalCopy,
    is_in_doubt: Cell<bool>,
    /// What to assume of an empty repository whose server does not say which hash it uses.
    assumed_hash: HashKind,
}

impl RemoteBranch {
    /// Touches nothing yet. The copy of the branch will be in a subfolder of `mirrors`.
    pub fn new(config: BranchConfig, mirrors: &Path) -> Self {
        let key = format!("{} {}", redact(&config.location), config.branch);
        let folder = mirrors.join(format!("record-{}", &ObjectId::sha256(key.as_bytes()).to_string()[..16]));
        let copy = LocalCopy::new(folder.join("branch.git"));
        let transport = Transport::new(&config, &folder, &copy.git_dir);
        Self { config, transport, copy, is_in_doubt: Cell::new(false), assumed_hash: HashKind::Sha1 }
    }

    /// Checks what needs no network: that there is a Git to push with, and that no token would travel in the clear.
    pub fn check(config: &BranchConfig) -> Result<(), BranchError> {
        refuse_clear_token(config)?;
        let mut git = Git::new(Path::new("/dev/null"), Path::new("/dev/null"));
        git.command.arg("--version");
        let message = match git.run(Vec::new(), LONGEST_CHECK) {
            Ok(finished) if is_recent_enough(&finished.stdout) => return Ok(()),
            Ok(finished) => format!("the record needs a newer git than `{}`", printable(finished.stdout.trim())),
            Err(error) => format!("the record needs the git program: {error}"),
        };
        Err(BranchError { message, hint: INSTALL_GIT.to_owned() })
    }

    /// Tells whether the repository's HEAD is known to name this branch.
    pub(super) fn is_default_branch(config: &BranchConfig) -> bool {
        let Ok(folder) = tempfile::tempdir() else { return false };
        let mut branch = Self::new(config.clone(), folder.path());
        branch.transport.longest_silence = LONGEST_CHECK;
        let request = Request { options: &["ls-remote", "--symref"], refspecs: &["HEAD"], ..Request::default() };
        let line = format!("ref: {}\tHEAD", branch.full_name());
        branch.ask(&request).is_ok_and(|answer| answer.stdout.lines().any(|other| other == line))
    }

    fn full_name(&self) -> String {
        format!("refs/heads/{}", self.config.branch)
    }

    /// Runs a request that only reads, and needs nothing of the copy.
    fn ask(&self, request: &Request) -> Result<program::Finished, BranchError> {
        refuse_clear_token(&self.config)?;
        // Git would stop at the copy's broken configuration before it asked anything.
        if self.copy.git_dir.exists() && self.copy.open().is_err() {
            let _ = std::fs::remove_dir_all(&self.copy.git_dir);
        }
        self.transport.run_to_success(request).map_err(|failure| failure.explain("read", &self.config))
    }

    fn list_heads(&self) -> Result<Heads, BranchError> {
        let listing = self.ask(&Request { options: &["ls-remote", "--heads"], ..Request::default() })?;
        let mut heads = Heads::new();
        for line in listing.stdout.lines() {
            if let Some((id, branch)) = line.split_once("\trefs/heads/") {
                heads.insert(branch.to_owned(), id.to_owned());
            }
        }
        Ok(heads)
    }

    /// An id shows the remote's hash by its length. With no branch, only the server's capabilities do.
    fn remote_hash(&self, heads: &Heads) -> Result<HashKind, BranchError> {
        if let Some(id) = heads.values().next() {
            return Ok(if id.len() == HashKind::Sha256.len_in_hex() { HashKind::Sha256 } else { HashKind::Sha1 });
        }
        let traced = self.ask(&Request { options: &["ls-remote", "--heads"], refspecs: &[], traces_packets: true })?;
        Ok(if traced.stderr.contains("object-format=sha256") { HashKind::Sha256 } else { self.assumed_hash })
    }

    fn recreate_copy(&mut self, hash_kind: HashKind) -> Result<(), BranchError> {
        self.copy.recreate(hash_kind).map_err(|error| self.copy_error(&error))?;
        self.is_in_doubt.set(false);
        Ok(())
    }

    /// Takes `depth` commits, or with `None` all that are new since the copy's tip.
    fn download(&self, depth: Option<usize>) -> Result<(), Failure> {
        let depth = depth.map(|depth| format!("--depth={depth}"));
        let mut options = vec!["fetch", "--progress", "--no-tags", "--no-write-fetch-head", "--update-shallow"];
        options.extend(depth.as_deref());
        let refspec = format!("+{}:{TIP_REF}", self.full_name());
        self.transport.run_to_success(&Request { options: &options, refspecs: &[&refspec], ..Request::default() })?;
        Ok(())
    }

    /// Fetches, if the copy is missing or in doubt.
    fn ensure_copy(&mut self) -> Result<(), BranchError> {
        if self.is_in_doubt.get() || self.copy.open().is_err() {
            self.fetch()?;
        }
        Ok(())
    }

    /// Words an error of the copy, and notes if the copy has to be made anew.
    fn copy_error(&self, error: &CopyError) -> BranchError {
        if matches!(error, CopyError::Damaged(_)) {
            self.is_in_doubt.set(true);
        }
        BranchError { message: printable(&error.to_string()), hint: error.hint().to_owned() }
    }

    fn with_tree<T>(
        &self,
        tree: &str,
        read: impl FnOnce(&gix::Repository, gix::ObjectId) -> Result<T, CopyError>,
    ) -> Result<T, BranchError> {
        let result = self.copy.open().and_then(|repository| read(&repository, parse_id(&repository, tree)?));
        result.map_err(|error| self.copy_error(&error))
    }

    /// Moves the remote's branch from `parent` to `commit`.
    fn send(&self, parent: Option<&str>, commit: &str) -> Result<Pushed, Failure> {
        // The lease makes the push conditional. It forces nothing, since the commit is a child of what it expects.
        let lease = format!("--force-with-lease={}:{}", self.full_name(), parent.unwrap_or_default());
        let refspec = format!("{commit}:{}", self.full_name());
        let options = ["push", "--porcelain", "--progress", "--no-verify", &lease];
        let finished =
            self.transport.run(&Request { options: &options, refspecs: &[&refspec], traces_packets: false })?;
        if finished.succeeded {
            return Ok(Pushed::Accepted(commit.to_owned()));
        }
        let rejection = format!("!\t{refspec}\t");
        let Some(summary) = finished.stdout.lines().find_map(|line| line.strip_prefix(&rejection)) else {
            return Err(Failure::from_stderr(&finished.stderr));
        };
        if summary == "[rejected] (stale info)" {
            return Ok(Pushed::BranchMoved);
        }

        // Hosts word a race that is lost during the push in many ways, so only the branch itself can tell.
        let refusal = Failure::refused(summary, &finished.stderr);
        let Ok(heads) = self.list_heads() else { return Err(refusal) };
        let tip = heads.get(&self.config.branch).map(String::as_str);
        if tip == Some(commit) {
            return Ok(Pushed::Accepted(commit.to_owned()));
        }
        if tip != parent {
            return Ok(Pushed::BranchMoved);
        }
        match heads.into_keys().find(|other| names_clash(other, &self.config.branch)) {
            Some(other) => Err(Failure::NameClash { other }),
            None => Err(refusal),
        }
    }
}

impl Branch for RemoteBranch {
    fn remote_tip(&mut self) -> Result<Option<String>, BranchError> {
        Ok(self.list_heads()?.remove(&self.config.branch))
    }

    fn fetch(&mut self) -> Result<Option<String>, BranchError> {
        let heads = self.list_heads()?;
        let hash_kind = self.remote_hash(&heads)?;
        let is_usable = !self.is_in_doubt.get()
            && self.copy.open().is_ok_and(|repository| repository.object_hash() == hash_kind)
            && self.copy.compact_if_due().is_ok();
        if !is_usable {
            self.recreate_copy(hash_kind)?;
        }
        let Some(listed) = heads.get(&self.config.branch) else { return Ok(None) };

        if self.copy.tip().is_none_or(|tip| gix::ObjectId::from_hex(listed.as_bytes()).ok() != Some(tip)) {
            let mut result = self.download(if self.copy.tip().is_some() { None } else { Some(1) });
            // The remote has just answered, so the fault may well be in the copy.
            if is_usable && matches!(result, Err(Failure::Git { .. })) {
                self.recreate_copy(hash_kind)?;
                result = self.download(Some(1));
            }
            result.map_err(|failure| failure.explain("fetch", &self.config))?;
        }
        let tip = self.copy.tip().ok_or_else(|| self.copy_error(&CopyError::Damaged("it has no tip".to_owned())))?;
        self.copy.set_tip(tip).map_err(|error| self.copy_error(&error))?;
        Ok(Some(tip.to_string()))
    }

    fn fetch_history(&mut self) -> Result<(), BranchError> {
        self.download(Some(DEPTH)).map_err(|failure| failure.explain("fetch", &self.config))
    }

    fn commit(&self, id: &str) -> Result<BranchCommit, BranchError> {
        self.copy.commit(id).map_err(|error| self.copy_error(&error))
    }

    fn fetched_parents(&self, id: &str) -> Result<Vec<String>, BranchError> {
        self.copy.fetched_parents(id).map_err(|error| self.copy_error(&error))
    }

    fn list(&self, tree: &str) -> Result<Vec<String>, BranchError> {
        self.with_tree(tree, trees::list)
    }

    fn read(&self, tree: &str, paths: &[&str]) -> Result<Vec<Vec<u8>>, BranchError> {
        self.with_tree(tree, |repository, root| {
            let mut reader = trees::FileReader::new(repository, root);
            paths.iter().map(|path| reader.read(path)).collect()
        })
    }

    fn write_tree(&mut self, base: Option<&str>, changes: &FileChanges) -> Result<String, BranchError> {
        self.ensure_copy()?;
        let tree = self.copy.write_tree(base, changes).map_err(|error| self.copy_error(&error))?;
        Ok(tree.to_string())
    }

    fn push(&mut self, parent: Option<&str>, tree: &str, message: &str, at: Time) -> Result<Pushed, BranchError> {
        refuse_clear_token(&self.config)?;
        self.ensure_copy()?;
        let lacks_parent = parent.is_some_and(|parent| self.copy.commit(parent).is_err());
        if lacks_parent && self.fetch()?.as_deref() != parent {
            return Ok(Pushed::BranchMoved);
        }
        let commit = self.copy.write_commit(parent, tree, message, at).map_err(|error| self.copy_error(&error))?;
        match self.send(parent, &commit.to_string()) {
            Ok(Pushed::BranchMoved) => Ok(Pushed::BranchMoved),
            Ok(accepted) => {
                // The remote has the commit, whatever becomes of the copy.
                self.is_in_doubt.set(self.copy.set_tip(commit).is_err());
                Ok(accepted)
            }
            Err(failure) => {
                let cause = failure.cause();
                if cause == Cause::OtherHash {
                    self.assumed_hash = if commit.kind() == HashKind::Sha1 { HashKind::Sha256 } else { HashKind::Sha1 };
                }
                self.is_in_doubt.set(matches!(cause, Cause::OtherHash | Cause::DamagedCopy));
                Err(failure.explain("push to", &self.config))
            }
        }
    }
}

fn refuse_clear_token(config: &BranchConfig) -> Result<(), BranchError> {
    check_transport(&config.location, &config.credentials)
        .map_err(|error| BranchError { message: error.message, hint: error.hint })
}

/// Reads the output of `git --version`.
fn is_recent_enough(output: &str) -> bool {
    let version = output.split_whitespace().nth(2).unwrap_or_default();
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    numbers.as_slice() >= OLDEST_GIT.as_slice()
}

/// Tells whether one branch's name is a folder of the other's, as `belay` is of `belay/record`.
fn names_clash(one: &str, other: &str) -> bool {
    one.starts_with(&format!("{other}/")) || other.starts_with(&format!("{one}/"))
}
