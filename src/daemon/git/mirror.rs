//! belay's own copy of a remote. It is a cache: whenever it is in doubt, it is made anew.

use crate::base::text::redact;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::fetch::{ANOTHER_SERVER, Fetched, Order, Outcome};
use super::reader::{self, GitReader, Shared};
use super::{LOGIN_HINT, Listing, SourceConfig, SourceError, causes, check_transport};
use crate::base::snapshot::ObjectId;
use crate::system::process;

/// A fetch is ended once it has gone this long without receiving anything.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// Every fetch adds a pack, and each pack slows every read.
const MOST_PACK_FILES: usize = 400;

pub(super) struct Mirror {
    parent: PathBuf,
    shared: Arc<Shared>,
}

impl Mirror {
    pub fn new(parent: &Path) -> Self {
        Self { parent: parent.into(), shared: Arc::default() }
    }

    pub fn list(&mut self, url: &str, config: &SourceConfig) -> Result<Listing, SourceError> {
        check_transport(url, &config.credentials)?;
        let folder = self.parent.join(&ObjectId::sha256(redact(url).as_bytes()).to_string()[..16]);
        if self.shared.damaged.swap(false, Ordering::Relaxed) || pack_files(&folder).count() > MOST_PACK_FILES {
            let _ = std::fs::remove_dir_all(&folder);
        }
        let order = Order {
            url: url.to_owned(),
            folder: folder.clone(),
            refs: config.refs.clone(),
            settled: config.settled.clone(),
            credentials: config.credentials.clone(),
        };
        let Fetched { first_branch, refs } = fetch_in_child(&order).map_err(|problem| explain(&problem, url))?;
        let repository = reader::open(&folder).map_err(|error| explain(&causes(&error), url))?;
        Ok(Listing {
            first_branch,
            settled: config.settled.clone(),
            refs,
            reader: Box::new(GitReader::new(repository, &config.subfolder, self.shared.clone())),
        })
    }
}

pub(super) fn pack_files(mirror: &Path) -> impl Iterator<Item = std::fs::DirEntry> {
    std::fs::read_dir(mirror.join("objects/pack")).into_iter().flatten().flatten()
}

/// A process of its own can be ended along with its ssh or git helper when a remote hangs, and
/// gives back the memory that a fetch takes.
fn fetch_in_child(order: &Order) -> Outcome {
    let failed = |error: std::io::Error| format!("cannot start the fetch: {error}");
    let _ = std::fs::remove_file(order.ssh_log());
    let mut command = process::own_command("fetch");
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env("GIT_TERMINAL_PROMPT", "0").envs(trust(order).map_err(failed)?.map(|file| ("GIT_CONFIG_GLOBAL", file)));
    let mut child = command.spawn().map_err(failed)?;
    // The pipe stays open: the child ends itself when it closes, so it cannot outlive the daemon.
    let mut lifeline = child.stdin.take();
    let _ = lifeline.as_mut().map(|pipe| writeln!(pipe, "{}", serde_json::json!(order)));

    let read = |pipe: Option<Box<dyn Read + Send>>| {
        let (sender, receiver) = mpsc::channel();
        let _ = std::thread::Builder::new().spawn(move || {
            let mut bytes = Vec::new();
            let _ = pipe.map(|pipe| pipe.take(256 << 20).read_to_end(&mut bytes));
            sender.send(String::from_utf8_lossy(&bytes).into_owned())
        });
        receiver
    };
    let answer = read(child.stdout.take().map(|pipe| Box::new(pipe) as _));
    let complaints = read(child.stderr.take().map(|pipe| Box::new(pipe) as _));
    let received =
        || pack_files(&order.folder).filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>();
    let mut before = received();
    let answer = loop {
        match answer.recv_timeout(LONGEST_SILENCE) {
            Err(mpsc::RecvTimeoutError::Timeout) if std::mem::replace(&mut before, received()) != before => {}
            answer => break answer,
        }
    };
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let _ = child.wait();
    let answer = answer.map_err(|_| format!("the remote sent nothing for {} s", LONGEST_SILENCE.as_secs()))?;
    serde_json::from_str::<Outcome>(&answer).unwrap_or_else(|_| Err("the fetch ended early".to_owned())).map_err(
        |problem| {
            let complaints = std::fs::read_to_string(order.ssh_log()).unwrap_or_default()
                + &complaints.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
            let lines =
                complaints.lines().map(str::trim).filter(|line| !line.is_empty() && !problem.contains(line)).take(3);
            lines.fold(problem.clone(), |all, line| format!("{all}; {line}"))
        },
    )
}

/// Git refuses to serve a repository that another user owns. This lets it serve the configured
/// one, for this fetch alone.
fn trust(order: &Order) -> std::io::Result<Option<PathBuf>> {
    let path = order.url.strip_prefix("file://").unwrap_or(&order.url);
    let Some(path) = Path::new(path).canonicalize().ok().filter(|_| path.starts_with('/')) else { return Ok(None) };
    let quoted = |path: &Path| path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let file = order.folder.with_extension("gitconfig");
    std::fs::write(
        &file,
        format!("[safe]\ndirectory = \"{}\"\ndirectory = \"{}\"\n", quoted(&path), quoted(&path.join(".git"))),
    )?;
    Ok(Some(file))
}

fn explain(problem: &str, url: &str) -> SourceError {
    let mut problem = problem.replace(url, &redact(url));
    // The transport may quote the URL in another form.
    let userinfo = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')).filter(|_| redact(url) != url);
    if let Some(secret) =
        userinfo.and_then(|(userinfo, _)| userinfo.rsplit(':').next()).filter(|secret| !secret.is_empty())
    {
        problem = problem.replace(secret, "***");
    }
    let lowercase = problem.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| lowercase.contains(word));
    let hint = if says(&[ANOTHER_SERVER]) {
        "if you trust that server with the token, give belay its address instead"
    } else if says(&["redirects from https"]) {
        "have the server redirect to https, or give `belay serve` the flag `--allow-http` on a network that you trust"
    } else if says(&["host key"]) {
        "add the host's key to a known_hosts file, and name it with `--ssh-known-hosts`"
    } else if says(&["publickey", "unprotected private key"]) {
        "give `--ssh-key` a private key that the remote accepts, with mode 0600 and no passphrase"
    } else if says(&["status 401", "status 403", "credential", "authenticat"]) {
        LOGIN_HINT
    } else if says(&["certificate"]) {
        "name the certificate authority's file in SSL_CERT_FILE"
    } else {
        "check the address and the network; belay keeps trying, and changes nothing meanwhile"
    };
    SourceError::new(format!("cannot fetch: {problem}"), hint)
}
