//! The child process that fetches into a mirror.
//!
//! The remote's ref names never become files here, so names that clash, moved tags and locks left
//! by a killed fetch cannot wedge it. Only the commits at the tips are noted, to keep fetches small.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use gix::protocol::handshake::Ref;
use gix::remote::{Direction, fetch::Tags};
use serde::{Deserialize, Serialize};

use super::login::Endpoint;
use super::mirror::pack_files;
use super::{Credentials, Settled, WatchedRefs, causes};
use crate::base::snapshot::RefName;

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub url: String,
    pub folder: PathBuf,
    pub refs: WatchedRefs,
    pub settled: Settled,
    pub credentials: Credentials,
}

impl Order {
    /// gix waits only 5 ms for what ssh says on standard error, which on a busy machine loses the cause of a failure.
    pub fn ssh_log(&self) -> PathBuf {
        self.folder.join("ssh.log")
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Fetched {
    pub first_branch: String,
    pub refs: BTreeMap<RefName, String>,
}

pub(super) const ANOTHER_SERVER: &str = "which is another server and so gets no token";

pub(super) type Outcome = Result<Fetched, String>;
type Failure = Box<dyn std::error::Error>;

/// Reads an order on standard input, and answers on standard output.
pub fn fetch_for_parent() -> std::io::Result<()> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        rustix::process::kill_current_process_group(rustix::process::Signal::KILL)
    });
    let outcome: Outcome = fetch_as_git_would(&order);
    Ok(serde_json::to_writer(std::io::stdout(), &outcome)?)
}

fn fetch_as_git_would(order: &Order) -> Outcome {
    let fetch_from = |endpoint: &Endpoint| fetch(order, endpoint).map_err(|error| causes(&*error));
    let endpoint = Endpoint::new(&order.url, &order.credentials)?;
    let problem = match fetch_from(&endpoint) {
        Err(problem) if endpoint.authorization.is_some() => problem,
        outcome => return outcome,
    };
    if problem.contains("redirect") {
        let moved = endpoint.follow_redirects(order.credentials.allow_http)?;
        return fetch_from(&moved).map_err(|problem| match moved.authorization {
            Some(_) => problem,
            None => format!("it redirects to {}, {ANOTHER_SERVER}: {problem}", moved.url),
        });
    }
    // In `https://NAME@host` the name may be a user's, whose password a credential helper has.
    let has_token = order.credentials.token.is_some() || order.credentials.token_file.is_some();
    let names_only_a_user = reqwest::Url::parse(&order.url).is_ok_and(|url| url.password().is_none());
    if !has_token && names_only_a_user {
        return fetch_from(&Endpoint { url: order.url.clone(), authorization: None }).map_err(|_| problem);
    }
    Err(problem)
}

fn fetch(order: &Order, endpoint: &Endpoint) -> Result<Fetched, Failure> {
    let settings = settings(order, endpoint);
    let options = || {
        gix::open::Options::default()
            .with_trust(gix::sec::Trust::Full)
            .config_overrides(settings.iter().map(String::as_str))
    };
    let rebuild = |hash| -> Result<gix::Repository, Failure> {
        let _ = std::fs::remove_dir_all(&order.folder);
        gix::create::into(
            &order.folder,
            gix::create::Kind::Bare,
            gix::create::Options { object_hash: Some(hash), ..Default::default() },
        )?;
        Ok(gix::open_opts(&order.folder, options())?)
    };
    let mirror = gix::open_opts(&order.folder, options()).or_else(|_| rebuild(gix::hash::Kind::Sha1))?;
    remove_partial_packs(&order.folder);

    let everything = ["HEAD", "refs/heads/*", "refs/tags/*"].map(str::to_owned);
    let wanted = &everything[..if order.refs.tags.is_empty() { 2 } else { 3 }];
    let specs: Vec<String> = wanted.iter().map(|name| format!("+{name}:refs/listed/{name}")).collect();
    let (advertised, _) = remote(&mirror, endpoint, &specs)?
        .connect(Direction::Fetch)?
        .ref_map(gix::progress::Discard, Default::default())?;
    let (first_branch, tips) = select(order, &advertised.remote_refs);

    let reusable = mirror.object_hash() == advertised.object_hash;
    let missing = tips.iter().filter(|(_, id)| !reusable || !mirror.has_object(id));
    let missing: Vec<String> = missing.map(|(name, _)| name.clone().into()).collect();
    let (mut mirror, mut tips) = (mirror, tips);
    if !missing.is_empty() {
        let all: Vec<String> = tips.keys().cloned().map(String::from).collect();
        let received = match reusable.then(|| receive(&mirror, endpoint, &missing)) {
            Some(Ok(received)) => received,
            // The remote has just answered, so the fault may well be in the mirror.
            _ => {
                mirror = rebuild(advertised.object_hash)?;
                receive(&mirror, endpoint, &all)?
            }
        };
        // A ref may have moved between the listing and the fetch.
        tips.extend(received.iter().filter_map(tip).filter(|(name, _)| missing.contains(&name.clone().into())));
        note_tips(&order.folder, tips.values().filter(|id| mirror.has_object(id)))?;
    }
    let is_commit = |id: &gix::ObjectId| mirror.find_header(*id).ok().is_none_or(|header| header.kind().is_commit());
    Ok(Fetched {
        first_branch,
        refs: tips.into_iter().filter(|(_, id)| is_commit(id)).map(|(name, id)| (name, id.to_string())).collect(),
    })
}

/// A fetch that is killed leaves what it had received.
fn remove_partial_packs(mirror: &Path) {
    for file in pack_files(mirror).filter(|file| file.file_name().as_encoded_bytes().starts_with(b".tmp")) {
        let _ = std::fs::remove_file(file.path());
    }
}

fn remote<'a>(mirror: &'a gix::Repository, endpoint: &Endpoint, specs: &[String]) -> gix::Result<gix::Remote<'a>> {
    mirror
        .remote_at(endpoint.url.as_str())?
        .with_fetch_tags(Tags::None)
        .with_refspecs(specs.iter().map(String::as_str), Direction::Fetch)
}

fn receive(mirror: &gix::Repository, endpoint: &Endpoint, names: &[String]) -> Result<Vec<Ref>, Failure> {
    let remote = remote(mirror, endpoint, names)?;
    let prepared = remote.connect(Direction::Fetch)?.prepare_fetch(gix::progress::Discard, Default::default())?;
    Ok(prepared.receive(gix::progress::Discard, &AtomicBool::new(false))?.ref_map.remote_refs)
}

fn tip(reference: &Ref) -> Option<(RefName, gix::ObjectId)> {
    let (name, direct, peeled) = reference.unpack();
    Some((RefName::parse(&name.to_string())?, peeled.or(direct)?.to_owned()))
}

fn select(order: &Order, advertised: &[Ref]) -> (String, BTreeMap<RefName, gix::ObjectId>) {
    let default = advertised.iter().find_map(|reference| match reference {
        Ref::Symbolic { full_ref_name, target, .. } | Ref::Unborn { full_ref_name, target }
            if full_ref_name == "HEAD" =>
        {
            target.to_string().strip_prefix("refs/heads/").map(str::to_owned)
        }
        _ => None,
    });
    order.refs.select(&order.settled, default.as_deref(), advertised.iter().filter_map(tip).collect())
}

fn note_tips<'a>(mirror: &Path, tips: impl Iterator<Item = &'a gix::ObjectId>) -> std::io::Result<()> {
    let folder = mirror.join("refs/tips");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder)?;
    tips.into_iter().try_for_each(|id| std::fs::write(folder.join(id.to_string()), format!("{id}\n")))
}

fn settings(order: &Order, endpoint: &Endpoint) -> Vec<String> {
    let Credentials { ssh_key, known_hosts, .. } = &order.credentials;
    let mut settings = vec!["gitoxide.credentials.terminalPrompt=false".to_owned()];
    if let Some(authorization) = &endpoint.authorization {
        settings.push(format!("http.extraHeader=Authorization: {authorization}"));
    }
    if ssh_key.is_some()
        || known_hosts.is_some()
        || std::env::var_os("GIT_SSH_COMMAND").or(std::env::var_os("GIT_SSH")).is_none()
    {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let mut ssh = "ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=15".to_owned();
        ssh += &format!(" -E {}", quoted(&order.ssh_log().to_string_lossy()));
        ssh.extend(ssh_key.iter().map(|key| format!(" -o IdentitiesOnly=yes -i {}", quoted(&key.to_string_lossy()))));
        ssh.extend(
            known_hosts
                .iter()
                .map(|file| format!(" -o {}", quoted(&format!("UserKnownHostsFile=\"{}\"", file.display())))),
        );
        settings.extend([format!("core.sshCommand={ssh}"), "ssh.variant=ssh".to_owned()]);
    }
    settings
}
