//! Runs Git against the record's remote, with the login and the trust that the source's fetch would use.

use std::cell::OnceCell;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::failure::{Cause, Failure};
use super::program::{Finished, Git, RunError};
use crate::base::text::redact;
use crate::daemon::git::fetch::{shell_quote, ssh_command};
use crate::daemon::git::fetch_process::safe_directory_config;
use crate::daemon::git::login::Endpoint;
use crate::daemon::git::{Credentials, is_url};
use crate::daemon::record::branch::BranchConfig;

const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The user's settings that say how to reach a remote. No other has any effect on the record.
const REACHING_SETTINGS: &str = r"^(credential\.|url\..*\.insteadof$|http\.(.*\.)?(proxy|extraheader|sslcainfo)$)";

/// All that a repository's owner gets to see of the daemon's environment, which may hold credentials.
const VARIABLES_FOR_OWNER: [&str; 6] =
    ["PATH", "LC_ALL", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH", "GIT_PROTOCOL", "MALLOC_TOP_PAD_"];

const NOBODYS_GROUP: u32 = 65534;

pub(super) struct Transport {
    location: String,
    credentials: Credentials,
    git_dir: PathBuf,
    /// Holds the files that Git is pointed to.
    folder: PathBuf,
    pub longest_silence: Duration,
    user_settings: OnceCell<Vec<Setting>>,
}

struct Setting {
    key: String,
    value: String,
}

/// A Git command that talks to a remote: `git OPTIONS -- URL REFSPECS`.
#[derive(Default)]
pub(super) struct Request<'a> {
    pub options: &'a [&'a str],
    pub refspecs: &'a [&'a str],
    /// Whether standard error also gets the packets of Git's protocol.
    pub traces_packets: bool,
}

impl Transport {
    pub fn new(config: &BranchConfig, folder: &Path, git_dir: &Path) -> Self {
        Self {
            location: config.location.clone(),
            credentials: config.credentials.clone(),
            git_dir: git_dir.into(),
            folder: folder.into(),
            longest_silence: LONGEST_SILENCE,
            user_settings: OnceCell::new(),
        }
    }

    /// As [`Self::run`], but it is an error if Git fails.
    pub fn run_to_success(&self, request: &Request) -> Result<Finished, Failure> {
        let finished = self.run(request)?;
        if finished.succeeded { Ok(finished) } else { Err(Failure::from_stderr(&finished.stderr)) }
    }

    /// Runs a request. After a failure with a login, it follows a redirect or asks a credential helper, as Git would.
    pub fn run(&self, request: &Request) -> Result<Finished, Failure> {
        let endpoint = Endpoint::new(&self.location, &self.credentials)?;
        let finished = self.run_at(&endpoint, request)?;
        if finished.succeeded || endpoint.authorization.is_none() {
            return Ok(finished);
        }
        match Failure::from_stderr(&finished.stderr).cause() {
            Cause::Redirect => self.run_after_redirects(&endpoint, request),
            Cause::LoginRefused => match self.user_without_password() {
                Some(user) => {
                    let mut git = self.git(&Endpoint::without_authorization(&endpoint.url), request)?;
                    git.set("credential.username", user);
                    let with_helper = git.run(Vec::new(), self.longest_silence)?;
                    // The name may be a token after all, and Git would quote it.
                    Ok(if with_helper.succeeded || !with_helper.stdout.is_empty() { with_helper } else { finished })
                }
                None => Ok(finished),
            },
            _ => Ok(finished),
        }
    }

    /// In `https://NAME@host` the name may be a user's, whose password a credential helper has.
    fn user_without_password(&self) -> Option<String> {
        // The source's address of that form is inherited as a user with an empty token.
        if self.credentials.token.as_deref() == Some("") && self.credentials.token_file.is_none() {
            return self.credentials.user.clone();
        }
        let url = gix::url::parse(self.location.as_str()).ok()?;
        if self.credentials.has_token() || url.password().is_some() {
            return None;
        }
        url.user().map(str::to_owned)
    }

    fn run_after_redirects(&self, endpoint: &Endpoint, request: &Request) -> Result<Finished, Failure> {
        let moved = endpoint.follow_redirects(&self.credentials)?;
        let finished = self.run_at(&moved, request)?;
        if !finished.succeeded && moved.authorization.is_none() && finished.stdout.is_empty() {
            let said = Failure::from_stderr(&finished.stderr).to_string();
            return Err(Failure::RedirectedAway { url: redact(&moved.url), said });
        }
        Ok(finished)
    }

    fn run_at(&self, endpoint: &Endpoint, request: &Request) -> Result<Finished, RunError> {
        self.git(endpoint, request)?.run(Vec::new(), self.longest_silence)
    }

    fn git(&self, endpoint: &Endpoint, request: &Request) -> Result<Git, RunError> {
        let mut git = match self.path() {
            Some(path) => self.git_for_path(&path, request)?,
            None => self.git_for_network(endpoint, request)?,
        };
        // Only a download that is kept as a pack reports its progress.
        git.set("fetch.unpackLimit", "1");
        if request.traces_packets {
            git.command.env("GIT_TRACE_PACKET", "2");
        }
        git.command.arg("--").arg(&endpoint.url).args(request.refspecs);
        Ok(git)
    }

    /// Returns `None` unless the repository is on this machine.
    fn path(&self) -> Option<PathBuf> {
        if !is_url(&self.location) {
            return Some(self.location.clone().into());
        }
        let url = reqwest::Url::parse(&self.location).ok()?;
        if url.scheme() == "file" { url.to_file_path().ok() } else { None }
    }

    fn git_for_path(&self, path: &Path, request: &Request) -> io::Result<Git> {
        let config_file = self.folder.join("gitconfig");
        std::fs::create_dir_all(&self.folder)?;
        std::fs::write(&config_file, safe_directory_config(path))?;
        let mut git = Git::new(&self.git_dir, &config_file);
        git.command.args(request.options);

        let is_anothers = path.metadata().is_ok_and(|metadata| metadata.uid() != 0);
        if request.options.first() == Some(&"push") && rustix::process::geteuid().is_root() && is_anothers {
            git.command.arg(format!("--receive-pack={} receive-pack", shell_quote(&own_path()?.to_string_lossy())));
        }
        Ok(git)
    }

    fn git_for_network(&self, endpoint: &Endpoint, request: &Request) -> io::Result<Git> {
        let mut git = Git::new(&self.git_dir, Path::new("/dev/null"));
        git.command.args(request.options);
        for Setting { key, value } in self.user_settings.get_or_init(|| read_user_settings(&self.git_dir)) {
            let is_a_login = key.starts_with("credential.") || value.to_lowercase().starts_with("authorization:");
            if endpoint.authorization.is_none() || !is_a_login {
                git.set(key, value);
            }
        }
        if let Some(authorization) = &endpoint.authorization {
            git.set("http.extraHeader", format!("Authorization: {authorization}"));
            // Git would send that header to wherever it was redirected.
            git.set("http.followRedirects", "false");
        }
        if let Some(ssh) = ssh_command(&self.credentials) {
            git.command.env("GIT_SSH_COMMAND", ssh).env("GIT_SSH_VARIANT", "ssh");
        }
        self.name_certificate_authorities(&mut git)?;
        Ok(git)
    }

    /// Git does not read the variables that belay's own TLS does. The file replaces the system's authorities.
    fn name_certificate_authorities(&self, git: &mut Git) -> io::Result<()> {
        let folders = std::env::var_os("SSL_CERT_DIR").unwrap_or_default();
        let first_folder = std::env::split_paths(&folders).find(|folder| folder.is_dir());
        if let Some(file) = std::env::var_os("SSL_CERT_FILE") {
            let empty = self.folder.join("no-authorities");
            std::fs::create_dir_all(&empty)?;
            git.command.env("GIT_SSL_CAINFO", file).env("GIT_SSL_CAPATH", empty);
        }
        if let Some(folder) = first_folder {
            git.command.env("GIT_SSL_CAPATH", folder);
        }
        Ok(())
    }
}

/// A configuration that Git cannot read counts as empty.
fn read_user_settings(git_dir: &Path) -> Vec<Setting> {
    let mut command = Command::new("git");
    command.args(["config", "--null", "--get-regexp", REACHING_SETTINGS]).env("GIT_DIR", git_dir);
    let Ok(output) = command.stdin(Stdio::null()).output() else { return Vec::new() };
    let mut settings = Vec::new();
    for entry in String::from_utf8_lossy(&output.stdout).split_terminator('\0') {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        settings.push(Setting { key: key.to_owned(), value: value.to_owned() });
    }
    settings
}

/// Returns a path at which another process finds this program, even after an upgrade has replaced its file.
fn own_path() -> io::Result<PathBuf> {
    let running = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
    if running.exists() { Ok(running) } else { std::env::current_exe() }
}

/// Becomes `git receive-pack` for a repository, as the user who owns it. It returns only if that fails.
///
/// If root took the push itself, it would run that user's hooks, and leave folders that the user cannot write to.
pub fn receive_pack_as_owner(repository: &Path) -> io::Error {
    let owner = match repository.metadata() {
        Ok(metadata) => metadata,
        Err(error) => return error,
    };
    // `chown USER` leaves a folder in root's group, which that user's hooks must not gain.
    let group = if owner.gid() == 0 { NOBODYS_GROUP } else { owner.gid() };
    let mut command = Command::new("git");
    command.arg("receive-pack").arg(repository).uid(owner.uid()).gid(group);
    command.env_clear().env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir("/");
    for name in VARIABLES_FOR_OWNER {
        command.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    let error = command.exec();
    if error.kind() != io::ErrorKind::PermissionDenied {
        return error;
    }
    // In a container, root may lack the right to become another user. It is then a user like any other.
    Command::new("git").arg("receive-pack").arg(repository).exec()
}
