//! Fetches a remote's watched refs into a mirror. This runs in the child that `fetch_process` starts.
//!
//! The remote's ref names never become files here, so names that clash, moved tags and locks left
//! by a killed fetch cannot wedge the mirror. Only the commits at the tips are noted, to keep fetches small.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use gix::protocol::handshake::Ref;
use gix::remote::{Direction, fetch::Tags};
use serde::{Deserialize, Serialize};

use super::fetch_error::FetchError;
use super::login::Endpoint;
use super::mirror::pack_files;
use super::refs::Selection;
use super::{Credentials, PinnedRefs, WatchedRefs};
use crate::base::snapshot::RefName;

type Failure = Box<dyn std::error::Error>;
type Tips = BTreeMap<RefName, gix::ObjectId>;

#[derive(Serialize, Deserialize)]
pub(super) struct FetchRequest {
    pub url: String,
    /// The mirror.
    pub folder: PathBuf,
    pub refs: WatchedRefs,
    /// What earlier listings have decided about the first branch.
    pub settled: PinnedRefs,
    pub credentials: Credentials,
}

impl FetchRequest {
    /// Returns the file that ssh writes its errors to.
    ///
    /// gix waits only 5 ms for what ssh says on standard error, which on a busy machine loses the cause of a failure.
    pub fn ssh_log(&self) -> PathBuf {
        self.folder.join("ssh.log")
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Fetched {
    pub first_branch: String,
    /// Each watched ref's commit id.
    pub refs: BTreeMap<RefName, String>,
}

/// Fetches the watched refs. If that fails with a login, it tries what Git would have done by itself: it follows a
/// redirect, or lets a credential helper supply the password.
pub(super) fn fetch(request: &FetchRequest) -> Result<Fetched, FetchError> {
    let endpoint = Endpoint::new(&request.url, &request.credentials)?;
    let error = match fetch_from(&endpoint, request) {
        Ok(fetched) => return Ok(fetched),
        Err(error) => error,
    };
    if endpoint.authorization.is_none() {
        return Err(error);
    }
    if error.is_unfollowed_redirect() {
        return fetch_after_redirects(&endpoint, request);
    }
    // In `https://NAME@host` the name may be a user's, whose password a credential helper has.
    let names_only_a_user = reqwest::Url::parse(&request.url).is_ok_and(|url| url.password().is_none());
    if names_only_a_user
        && !request.credentials.has_token()
        && let Ok(fetched) = fetch_from(&Endpoint::without_authorization(&request.url), request)
    {
        return Ok(fetched);
    }
    Err(error)
}

/// Fetches from where the repository has moved to. If the login could not go along, a failure says so.
fn fetch_after_redirects(endpoint: &Endpoint, request: &FetchRequest) -> Result<Fetched, FetchError> {
    let moved = endpoint.follow_redirects(&request.credentials)?;
    match fetch_from(&moved, request) {
        Err(error) if moved.authorization.is_none() => {
            Err(FetchError::RedirectToAnotherServer { url: moved.url, cause: error.to_string() })
        }
        result => result,
    }
}

fn fetch_from(endpoint: &Endpoint, request: &FetchRequest) -> Result<Fetched, FetchError> {
    let attempt = Attempt { request, endpoint, git_config: git_config(request, endpoint) };
    attempt.run().map_err(|error| FetchError::transfer(&*error))
}

/// A fetch from one endpoint.
struct Attempt<'a> {
    request: &'a FetchRequest,
    endpoint: &'a Endpoint,
    git_config: Vec<String>,
}

impl Attempt<'_> {
    /// Lists the remote's refs, picks the watched ones, and downloads what the mirror lacks of them.
    fn run(&self) -> Result<Fetched, Failure> {
        // The remote's kind of hash is not known yet. If it is not SHA-1, `download_missing` makes the mirror again.
        let mut mirror = match self.open_mirror() {
            Ok(mirror) => mirror,
            Err(_) => self.rebuild_mirror(gix::hash::Kind::Sha1)?,
        };
        remove_partial_packs(&self.request.folder);

        let advertised = self.list_remote(&mirror)?;
        let default_branch = default_branch(&advertised.remote_refs);
        let all_tips = advertised.remote_refs.iter().filter_map(tip_of).collect();
        let Selection { first_branch, refs: mut tips } =
            self.request.refs.select(&self.request.settled, default_branch.as_deref(), all_tips);
        self.download_missing(&mut mirror, &mut tips, advertised.object_hash)?;

        let mut refs = BTreeMap::new();
        for (name, id) in tips {
            // A tag can name a tree or a file too.
            let is_other_object = mirror.find_header(id).is_ok_and(|header| !header.kind().is_commit());
            if !is_other_object {
                refs.insert(name, id.to_string());
            }
        }
        Ok(Fetched { first_branch, refs })
    }

    /// Downloads the tips that the mirror lacks, and updates `tips` to what was received.
    fn download_missing(
        &self,
        mirror: &mut gix::Repository,
        tips: &mut Tips,
        remote_hash: gix::hash::Kind,
    ) -> Result<(), Failure> {
        let is_reusable = mirror.object_hash() == remote_hash;
        let mut missing = Vec::new();
        for (name, id) in tips.iter() {
            if !is_reusable || !mirror.has_object(id) {
                missing.push(name.clone());
            }
        }
        if missing.is_empty() {
            return Ok(());
        }

        let received = if is_reusable && let Ok(received) = self.receive(mirror, missing.iter()) {
            received
        } else {
            // The remote has just answered, so the fault of a failed download may well be in the mirror.
            *mirror = self.rebuild_mirror(remote_hash)?;
            self.receive(mirror, tips.keys())?
        };
        // A ref may have moved between the listing and the download.
        for (name, id) in received.iter().filter_map(tip_of) {
            if missing.contains(&name) {
                tips.insert(name, id);
            }
        }
        note_tips(&self.request.folder, tips.values().filter(|id| mirror.has_object(id)))?;
        Ok(())
    }

    fn open_mirror(&self) -> gix::Result<gix::Repository> {
        let options = gix::open::Options::default()
            .with_trust(gix::sec::Trust::Full)
            .config_overrides(self.git_config.iter().map(String::as_str));
        gix::open_opts(&self.request.folder, options)
    }

    /// Replaces the mirror with an empty one.
    fn rebuild_mirror(&self, hash_kind: gix::hash::Kind) -> Result<gix::Repository, Failure> {
        let _ = std::fs::remove_dir_all(&self.request.folder);
        let options = gix::create::Options { object_hash: Some(hash_kind), ..Default::default() };
        gix::create::into(&self.request.folder, gix::create::Kind::Bare, options)?;
        Ok(self.open_mirror()?)
    }

    /// Asks for the remote's HEAD and branches, and for its tags if any are watched.
    fn list_remote(&self, mirror: &gix::Repository) -> Result<gix::remote::fetch::RefMap, Failure> {
        let mut patterns = vec!["HEAD", "refs/heads/*"];
        if !self.request.refs.tags.is_empty() {
            patterns.push("refs/tags/*");
        }
        let refspecs: Vec<String> =
            patterns.iter().map(|pattern| format!("+{pattern}:refs/listed/{pattern}")).collect();
        let remote = self.remote(mirror, &refspecs)?;
        let (advertised, _) = remote.connect(Direction::Fetch)?.ref_map(gix::progress::Discard, Default::default())?;
        Ok(advertised)
    }

    /// Downloads the objects of some refs, and returns the refs as the remote has them now.
    fn receive<'n>(
        &self,
        mirror: &gix::Repository,
        names: impl Iterator<Item = &'n RefName>,
    ) -> Result<Vec<Ref>, Failure> {
        let refspecs: Vec<String> = names.cloned().map(String::from).collect();
        let remote = self.remote(mirror, &refspecs)?;
        let prepared = remote.connect(Direction::Fetch)?.prepare_fetch(gix::progress::Discard, Default::default())?;
        let outcome = prepared.receive(gix::progress::Discard, &AtomicBool::new(false))?;
        Ok(outcome.ref_map.remote_refs)
    }

    /// Describes the remote to gix. No tag is fetched unless `refspecs` names it.
    fn remote<'r>(&self, mirror: &'r gix::Repository, refspecs: &[String]) -> gix::Result<gix::Remote<'r>> {
        mirror
            .remote_at(self.endpoint.url.as_str())?
            .with_fetch_tags(Tags::None)
            .with_refspecs(refspecs.iter().map(String::as_str), Direction::Fetch)
    }
}

/// Removes what a fetch that was killed had received.
fn remove_partial_packs(mirror: &Path) {
    for file in pack_files(mirror) {
        if file.file_name().as_encoded_bytes().starts_with(b".tmp") {
            let _ = std::fs::remove_file(file.path());
        }
    }
}

/// Returns a branch or a tag with the object that it leads to.
fn tip_of(reference: &Ref) -> Option<(RefName, gix::ObjectId)> {
    let (name, direct, peeled) = reference.unpack();
    let name = RefName::parse(&name.to_string())?;
    let id = peeled.or(direct)?;
    Some((name, id.to_owned()))
}

/// Returns the branch that the remote's HEAD names, even if that branch has no commit yet.
fn default_branch(advertised: &[Ref]) -> Option<String> {
    advertised.iter().find_map(|reference| match reference {
        Ref::Symbolic { full_ref_name, target, .. } | Ref::Unborn { full_ref_name, target }
            if full_ref_name == "HEAD" =>
        {
            target.to_string().strip_prefix("refs/heads/").map(str::to_owned)
        }
        _ => None,
    })
}

/// Makes a ref for each tip, named after its id, so that the next fetch can tell the remote what it already has.
fn note_tips<'a>(mirror: &Path, tips: impl Iterator<Item = &'a gix::ObjectId>) -> std::io::Result<()> {
    let folder = mirror.join("refs/tips");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder)?;
    for id in tips {
        std::fs::write(folder.join(id.to_string()), format!("{id}\n"))?;
    }
    Ok(())
}

/// Returns the settings, as `key=value`, that give gix the login and keep it from prompting.
fn git_config(request: &FetchRequest, endpoint: &Endpoint) -> Vec<String> {
    let mut config = vec!["gitoxide.credentials.terminalPrompt=false".to_owned()];
    if let Some(authorization) = &endpoint.authorization {
        config.push(format!("http.extraHeader=Authorization: {authorization}"));
    }
    if let Some(ssh) = ssh_command(&request.credentials) {
        config.push(format!("core.sshCommand={ssh} -E {}", shell_quote(&request.ssh_log().to_string_lossy())));
        config.push("ssh.variant=ssh".to_owned());
    }
    config
}

/// Returns a command for ssh that never prompts, with the configured key and known hosts.
///
/// Returns `None` if neither is configured and `GIT_SSH_COMMAND` or `GIT_SSH` names a command, which is then used.
pub(super) fn ssh_command(credentials: &Credentials) -> Option<String> {
    let has_ssh_flags = credentials.ssh_key.is_some() || credentials.known_hosts.is_some();
    let environment_names_ssh = std::env::var_os("GIT_SSH_COMMAND").is_some() || std::env::var_os("GIT_SSH").is_some();
    if environment_names_ssh && !has_ssh_flags {
        return None;
    }
    let mut command = "ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=15".to_owned();
    if let Some(key) = &credentials.ssh_key {
        command += &format!(" -o IdentitiesOnly=yes -i {}", shell_quote(&key.to_string_lossy()));
    }
    if let Some(known_hosts) = &credentials.known_hosts {
        let option = format!("UserKnownHostsFile=\"{}\"", known_hosts.display());
        command += &format!(" -o {}", shell_quote(&option));
    }
    Some(command)
}

pub(super) fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
