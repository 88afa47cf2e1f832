//! Why the record's remote could not be read or written, and what to tell the operator.

use super::program::RunError;
use crate::base::text::printable;
use crate::daemon::git::fetch_error::{FetchError, hide_login};
use crate::daemon::record::branch::{BranchConfig, BranchError};

const MOST_QUOTED_LINES: usize = 6;
const LONGEST_QUOTE: usize = 800;

/// How the lines start that report progress, or that Git adds to every failure.
const NOISE: [&str; 18] = [
    "Enumerating objects",
    "Counting objects",
    "Compressing objects",
    "Delta compression",
    "Writing objects",
    "Receiving objects",
    "Resolving deltas",
    "Unpacking objects",
    "Checking connectivity",
    "Total ",
    "hint:",
    "error: failed to push some refs",
    "fatal: Could not read from remote repository",
    "Please make sure you have the correct access rights",
    "and the repository exists",
    "Warning: Permanently added",
    "warning: unable to access",
    "Everything up-to-date",
];

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Login(#[from] FetchError),
    /// Git ended with an error, and the remote did not say anything about the branch.
    #[error("{said}")]
    Git { said: String },
    /// The remote took the push, and would not move the branch.
    #[error("the remote refused it: {said}")]
    Refused { said: String },
    #[error("the branch `{other}` is in the way, since Git cannot have both")]
    NameClash { other: String },
    #[error("it redirects to {url}, which is another server and so gets no token: {said}")]
    RedirectedAway { url: String, said: String },
}

/// The kinds of failure that have a next move of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    UnknownHost,
    KeyRefused,
    Certificate,
    Redirect,
    LoginRefused,
    ReadOnlyLogin,
    ReadOnlyDisk,
    FullDisk,
    NoRepository,
    CheckedOut,
    Locked,
    OtherHash,
    DamagedCopy,
    Protected,
    Unreachable,
}

/// Git and the hosts give nothing but words to go by. The first row that matches decides.
const PHRASES: &[(Cause, &[&str])] = &[
    (Cause::CheckedOut, &["checked out branch", "currently checked out"]),
    (Cause::Protected, &["hook declined", "protected branch"]),
    (Cause::UnknownHost, &["host key"]),
    (Cause::KeyRefused, &["publickey", "unprotected private key"]),
    (Cause::Redirect, &["returned error: 30"]),
    (
        Cause::LoginRefused,
        &["could not read username", "could not read password", "authentication failed", "error: 401"],
    ),
    (Cause::FullDisk, &["no space left", "quota exceeded"]),
    (Cause::Locked, &[".lock': file exists"]),
    (
        Cause::ReadOnlyDisk,
        &[
            "read-only file system",
            "temporary object directory",
            "insufficient permission for adding",
            "': permission denied",
        ],
    ),
    (
        Cause::ReadOnlyLogin,
        &[
            "error: 403",
            "read only",
            "read-only",
            "permission to",
            "permission denied",
            "not allowed to",
            "not authorized",
            "write access",
        ],
    ),
    (
        Cause::NoRepository,
        &["not appear to be a git repository", "not found", "not be found", "cannot find repository", "not exist"],
    ),
    (Cause::OtherHash, &["hash algorithm"]),
    (Cause::Certificate, &["certificate"]),
    (
        Cause::DamagedCopy,
        &[
            "bad object",
            "bad tree",
            "corrupt",
            "is empty",
            "unable to read",
            "packfile",
            "fatal: not a git repository",
            "bad config",
        ],
    ),
];

impl Failure {
    pub fn from_stderr(stderr: &str) -> Self {
        Self::Git { said: quote(stderr) }
    }

    /// `summary` is what `git push --porcelain` says of the branch.
    pub fn refused(summary: &str, stderr: &str) -> Self {
        Self::Refused { said: quote(&format!("{summary}\n{stderr}")) }
    }

    pub fn cause(&self) -> Cause {
        let (said, otherwise) = match self {
            Self::Git { said } => (said, Cause::Unreachable),
            Self::Refused { said } => (said, Cause::Protected),
            _ => return Cause::Unreachable,
        };
        // An address may have any word in it.
        let words: Vec<&str> = said.split(' ').filter(|word| !word.contains("://")).collect();
        let said = words.join(" ").to_lowercase();
        for (cause, phrases) in PHRASES {
            if phrases.iter().any(|phrase| said.contains(phrase)) {
                return *cause;
            }
        }
        otherwise
    }

    /// Words the failure for the operator. `action` is such as `push to`.
    pub fn explain(&self, action: &str, config: &BranchConfig) -> BranchError {
        // After a refused token, Git only says that it could not ask for another.
        let lead = if self.cause() == Cause::LoginRefused { "the login is missing or was refused: " } else { "" };
        let message = format!("cannot {action} `{}` of {}: {lead}{self}", config.branch, config.location);
        BranchError { message: printable(&hide_login(&message, &config.location)), hint: self.hint().to_owned() }
    }

    fn hint(&self) -> &'static str {
        match self {
            Self::Run(RunError::Start(_)) => super::INSTALL_GIT,
            Self::Login(FetchError::ReadTokenFile { .. }) => "check that the token's file is there for belay's user",
            Self::Login(FetchError::RedirectToHttp { .. }) => "have the server redirect to https",
            Self::NameClash { .. } => "rename or delete that branch, or choose another name with `--record-branch`",
            Self::RedirectedAway { .. } => "if you trust that server with the token, give `--record` its address",
            _ => self.cause().hint(),
        }
    }
}

impl Cause {
    fn hint(self) -> &'static str {
        match self {
            Self::UnknownHost => "add the host's key to a known_hosts file, and name it with `--ssh-known-hosts`",
            Self::KeyRefused => {
                "give `--record-ssh-key` a private key that the remote accepts, with mode 0600 and no passphrase"
            }
            Self::Certificate => "name the certificate authority's file in SSL_CERT_FILE",
            Self::Redirect => "give `--record` the address that the repository has moved to",
            Self::LoginRefused => {
                "set BELAY_RECORD_TOKEN or `--record-token-file` to a token that may write to the repository, and \
                 `--record-user` to the name that goes with it"
            }
            Self::ReadOnlyLogin => {
                "let this login write to the repository, or give the record its own with BELAY_RECORD_TOKEN or \
                 `--record-ssh-key`"
            }
            Self::ReadOnlyDisk => "let belay's user write to the repository's folder, on a disk that is not read-only",
            Self::FullDisk => "free some space on the disk",
            Self::NoRepository => {
                "check `--record`, and that the login may see the repository; belay makes the branch, but not the \
                 repository"
            }
            Self::CheckedOut => "check out another branch in that repository",
            Self::Locked => "if no Git is at work in that repository, delete the lock file",
            Self::OtherHash | Self::DamagedCopy => "belay makes its own copy of the branch anew, and tries again",
            Self::Protected => {
                "let belay's login push to this branch directly and unsigned, or choose another with `--record-branch`"
            }
            Self::Unreachable => "check the address in `--record`, and the network",
        }
    }
}

/// Picks the lines of standard error that say what went wrong, and joins them.
fn quote(stderr: &str) -> String {
    let mut lines = Vec::new();
    for line in stderr.split(['\n', '\r']) {
        let line = line.strip_prefix("remote:").unwrap_or(line).trim();
        let has_words = line.trim_start_matches("error:").contains(char::is_alphanumeric);
        if has_words && !NOISE.iter().any(|noise| line.starts_with(noise)) && !lines.contains(&line) {
            lines.push(line);
        }
    }
    if lines.is_empty() {
        return "git failed, and did not say why".to_owned();
    }
    // Git's own verdict comes last, after whatever a server's banner or hook has to say.
    if lines.len() > MOST_QUOTED_LINES {
        lines.drain(MOST_QUOTED_LINES - 1..lines.len() - 1);
    }
    lines.join("; ").chars().take(LONGEST_QUOTE).collect()
}
