//! Why a fetch failed, and what to tell the operator.

use serde::{Deserialize, Serialize};

use super::fetch_process::LONGEST_SILENCE;
use super::login::MOST_REDIRECTS;
use super::{SourceError, SourceErrorKind};
use crate::base::text::{causes, redact};

const MOST_STDERR_LINES: usize = 3;

/// This crosses the pipe from the child process, so causes are kept as text.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub(super) enum FetchError {
    #[error("cannot start the fetch: {cause}")]
    Start { cause: String },
    #[error("the remote sent nothing for {} s", LONGEST_SILENCE.as_secs())]
    Silence,
    #[error("the fetch ended early")]
    EndedEarly,
    #[error("cannot read {path}: {cause}")]
    ReadTokenFile { path: String, cause: String },
    /// An error of gix, the network or the mirror's files.
    #[error("{cause}")]
    Transfer { cause: String },
    #[error("it redirects to {url}, which is another server and so gets no token: {cause}")]
    RedirectToAnotherServer { url: String, cause: String },
    #[error("it redirects from https to {url}, which is not encrypted")]
    RedirectToHttp { url: String },
    #[error("it redirects to {url}, which is no Git repository")]
    RedirectToNoRepository { url: String },
    #[error("it redirects to no address")]
    RedirectWithoutAddress,
    #[error("it redirects more than {MOST_REDIRECTS} times")]
    TooManyRedirects,
}

impl FetchError {
    pub fn transfer(error: impl std::error::Error) -> Self {
        Self::Transfer { cause: causes(&error) }
    }

    /// Tells whether gix gave up at a redirect. Only its message says so.
    pub fn is_unfollowed_redirect(&self) -> bool {
        matches!(self, Self::Transfer { cause } if cause.contains("redirect"))
    }
}

/// An error, with what ssh or git wrote on standard error meanwhile.
pub(super) struct FailedFetch {
    pub error: FetchError,
    pub stderr: String,
}

impl From<FetchError> for FailedFetch {
    fn from(error: FetchError) -> Self {
        Self { error, stderr: String::new() }
    }
}

impl FailedFetch {
    /// Words the failure for the operator, without any token that `url` holds.
    pub fn explain(&self, url: &str) -> SourceError {
        let message = hide_login(&self.message(), url);
        let hint = match self.error {
            FetchError::RedirectToAnotherServer { .. } => {
                "if you trust that server with the token, give belay its address instead"
            }
            FetchError::RedirectToHttp { .. } => {
                "have the server redirect to https, or give `belay serve` the flag `--allow-http` on a network that you trust"
            }
            FetchError::ReadTokenFile { .. } => "give `--git-token-file` a file that belay's user may read",
            _ => return explain_transport_failure(&message, &hide_login(&self.words_of_others(), url)),
        };
        SourceError::new(format!("cannot fetch: {message}"), hint)
    }

    /// Returns what gix, the network and ssh have said, without belay's own words.
    fn words_of_others(&self) -> String {
        let mut parts = self.new_stderr_lines();
        if let FetchError::Transfer { cause } | FetchError::Start { cause } = &self.error {
            parts.push(cause);
        }
        parts.join("\n")
    }

    fn message(&self) -> String {
        let error = self.error.to_string();
        let mut parts = vec![error.as_str()];
        parts.extend(self.new_stderr_lines());
        parts.join("; ")
    }

    /// Lists the first lines of standard error that say something which the error does not.
    fn new_stderr_lines(&self) -> Vec<&str> {
        let error = self.error.to_string();
        let new_lines = self.stderr.lines().map(str::trim).filter(|line| !line.is_empty() && !error.contains(line));
        new_lines.take(MOST_STDERR_LINES).collect()
    }
}

/// Takes any token or password that `url` holds out of a message.
pub(super) fn hide_login(message: &str, url: &str) -> String {
    let message = message.replace(url, &redact(url));
    // The transport may quote the URL in another form.
    match secret_in(url) {
        Some(secret) => message.replace(secret, "***"),
        None => message,
    }
}

/// Returns a URL's password, or its user name where that may be a token.
fn secret_in(url: &str) -> Option<&str> {
    if redact(url) == url {
        return None;
    }
    let (_scheme, rest) = url.split_once("://")?;
    let (login, _host) = rest.rsplit_once('@')?;
    login.rsplit(':').next().filter(|secret| !secret.is_empty())
}

/// Guesses the cause from the words of ssh, gix or the TLS library, which give nothing else to go by.
fn explain_transport_failure(message: &str, their_words: &str) -> SourceError {
    let lowercase = their_words.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
    let mut kind = SourceErrorKind::Other;
    let hint = if mentions(&["host key"]) {
        "add the host's key to a known_hosts file, and name it with `--ssh-known-hosts`"
    } else if mentions(&["publickey", "unprotected private key"]) {
        "give `--ssh-key` a private key that the remote accepts, with mode 0600 and no passphrase"
    } else if mentions(&["status 401", "status 403", "credential", "authenticat"]) {
        kind = SourceErrorKind::LoginRefused;
        "set BELAY_GIT_TOKEN or `--git-token-file` to a token that may read the repository, and `--git-user` to the \
         name that goes with it, such as Bitbucket's `x-token-auth`"
    } else if mentions(&["certificate"]) {
        "name the certificate authority's file in SSL_CERT_FILE"
    } else {
        "check the address and the network; belay keeps trying, and changes nothing meanwhile"
    };
    SourceError { kind, ..SourceError::new(format!("cannot fetch: {message}"), hint) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_guessed_only_from_what_others_have_said() {
        let explain = |error: FetchError| FailedFetch::from(error).explain("https://git.example/shop");

        let refused = explain(FetchError::Transfer { cause: "Received HTTP status 401".to_owned() });
        assert!(matches!(refused.kind, SourceErrorKind::LoginRefused));

        let path = "/run/certificates/token".to_owned();
        let unreadable = explain(FetchError::ReadTokenFile { path, cause: "Permission denied".to_owned() });
        assert!(unreadable.hint.contains("--git-token-file"), "{unreadable:?}");

        let moved = explain(FetchError::RedirectToNoRepository { url: "https://git.example/certificates".to_owned() });
        assert!(moved.hint.contains("check the address"), "{moved:?}");
    }
}
