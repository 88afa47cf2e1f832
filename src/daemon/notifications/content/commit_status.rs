//! Commit statuses for GitHub, GitLab and Gitea.

use serde_json::{Value, json};

use super::{Message, Tone, clip};
use crate::base::snapshot::RefName;
use crate::engine::RunStatus;
use crate::model::entities::{Channel, Occasion};

/// What a route's `with` says of where its statuses go.
#[derive(Clone, Copy)]
pub struct StatusSettings<'a> {
    /// The Git host's address, or its API's.
    pub url: Option<&'a str>,
    /// The project on that host, such as `team/app`.
    pub repo: Option<&'a str>,
}

/// Where a commit's status is posted.
#[derive(Debug)]
pub struct StatusUrl {
    pub api: String,
    pub path: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StatusUrlError {
    #[error("belay cannot tell the server from its repository; give `url` under `with`")]
    UnknownServer,
    #[error("belay cannot tell the project from its repository; give `repo` under `with`")]
    UnknownProject,
}

/// Returns the body of a status.
///
/// The context is the name under which the host lists the status. It is `PREFIX/PIPELINE` for a run, and
/// `PREFIX/validate` for the check of a commit's files.
pub fn commit_status(host: Channel, message: &Message, prefix: &str, link: Option<&str>) -> Value {
    let summary = &message.summary;
    let is_gitlab = host == Channel::Gitlab;
    let description = match &message.still_failing {
        Some(target) => format!("{}, but {target} has failed", summary.title),
        None => summary.title.clone(),
    };
    // GitHub takes 140 characters, and none that needs four bytes.
    let description = clip(&description.replace(|c: char| c.len_utf8() == 4, "?"), 140);
    let mut body = json!({"state": state(host, message), "description": description});

    let context =
        if summary.event == Occasion::Test { "test" } else { summary.pipeline.as_deref().unwrap_or("validate") };
    let context_field = if is_gitlab { "name" } else { "context" };
    body[context_field] = clip(&format!("{prefix}/{context}"), 255).into();
    // Without a ref, GitLab picks any branch that has the commit, and may pick another for the next status.
    if is_gitlab && let Some(RefName::Branch(name) | RefName::Tag(name)) = &message.git_ref {
        body["ref"] = name.as_str().into();
    }
    if let Some(url) = link.filter(|url| url.len() <= 255) {
        body["target_url"] = url.into();
    }
    body
}

/// Returns the host's word for the state of a status.
fn state(host: Channel, message: &Message) -> &'static str {
    let summary = &message.summary;
    let has_failed = message.still_failing.is_some() || matches!(summary.tone, Tone::Bad | Tone::Critical);
    let (on_gitlab, elsewhere) = match (summary.event, summary.status) {
        // GitLab refuses to go back from running to pending, so it is never told pending.
        (Occasion::Start | Occasion::Approval, _) => ("running", "pending"),
        (_, Some(RunStatus::Cancelled | RunStatus::Superseded)) => ("canceled", "error"),
        (_, Some(RunStatus::Failed | RunStatus::RolledBack)) => ("failed", "failure"),
        _ if has_failed => ("failed", "failure"),
        _ => ("success", "success"),
    };
    if host == Channel::Gitlab { on_gitlab } else { elsewhere }
}

/// Finds where a commit's status goes. What the settings leave open comes from the watched `remote`.
pub fn status_url(
    host: Channel,
    settings: StatusSettings,
    remote: Option<&str>,
    commit: &str,
) -> Result<StatusUrl, StatusUrlError> {
    let remote = remote.and_then(Remote::parse);
    let server = match (settings.url, &remote, host) {
        (Some(url), ..) => url,
        (None, Some(remote), _) => &remote.server,
        (None, None, Channel::Github) => "https://github.com",
        (None, None, Channel::Gitlab) => "https://gitlab.com",
        (None, None, _) => return Err(StatusUrlError::UnknownServer),
    };
    let server = server.trim_end_matches('/');
    let repo = match (settings.repo, &remote) {
        (Some(repo), _) => repo.to_owned(),
        (None, Some(remote)) => remote.project_on(server),
        (None, None) => return Err(StatusUrlError::UnknownProject),
    };

    let mut path = Vec::new();
    if host == Channel::Gitlab {
        path.extend(["projects", &repo]);
    } else {
        path.push("repos");
        path.extend(repo.split('/'));
    }
    path.extend(["statuses", commit]);
    Ok(StatusUrl { api: api_address(host, server), path: path.into_iter().map(str::to_owned).collect() })
}

/// Returns the address of a server's API. A `server` that looks like an API's address already is returned as it is.
fn api_address(host: Channel, server: &str) -> String {
    if server.contains("://api.") || server.contains("/api/v") {
        return server.to_owned();
    }
    match host {
        Channel::Github if server == "https://github.com" => "https://api.github.com".to_owned(),
        Channel::Github => format!("{server}/api/v3"),
        Channel::Gitlab => format!("{server}/api/v4"),
        _ => format!("{server}/api/v1"),
    }
}

/// A Git remote, as its host's web pages have it.
struct Remote {
    server: String,
    path: String,
}

impl Remote {
    /// Returns `None` for a remote on this machine. A host that is reached over ssh is taken to serve https.
    fn parse(remote: &str) -> Option<Self> {
        if remote.starts_with(['/', '.']) {
            return None;
        }
        let (scheme, rest) = match remote.split_once("://") {
            Some((scheme, rest)) => (scheme, rest.to_owned()),
            // The form `git@host:path`.
            None => ("ssh", remote.replacen(':', "/", 1)),
        };
        let (user_and_host, path) = rest.split_once('/')?;
        let host = user_and_host.rsplit('@').next()?;
        if host.is_empty() || scheme == "file" {
            return None;
        }
        let server = if scheme.starts_with("http") {
            format!("{scheme}://{host}")
        } else {
            format!("https://{}", host.split(':').next()?)
        };
        Some(Self { server, path: path.trim_matches('/').trim_end_matches(".git").to_owned() })
    }

    /// Returns the project's name on a server, which may itself be under a path.
    ///
    /// For example, `https://host/git/team/app` is `team/app` on `https://host/git`.
    fn project_on(&self, server: &str) -> String {
        let address = format!("{}/{}", self.server, self.path);
        address.strip_prefix(&format!("{server}/")).unwrap_or(&self.path).to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_is_found_from_the_remote_or_from_the_settings() {
        let found = |host, (url, repo), remote| {
            let url = status_url(host, StatusSettings { url, repo }, remote, "c").map_err(|error| error.to_string())?;
            Ok::<_, String>(format!("{} {}", url.api, url.path.join(" ")))
        };
        let cases = [
            (
                Channel::Github,
                (None, None),
                Some("git@github.com:a/b.git"),
                "https://api.github.com repos a b statuses c",
            ),
            (
                Channel::Github,
                (None, None),
                Some("https://***@git.example/a/b"),
                "https://git.example/api/v3 repos a b statuses c",
            ),
            (Channel::Github, (None, Some("a/b")), None, "https://api.github.com repos a b statuses c"),
            (
                Channel::Gitlab,
                (None, None),
                Some("ssh://git@git.example:2222/a/b/d.git"),
                "https://git.example/api/v4 projects a/b/d statuses c",
            ),
            (
                Channel::Gitea,
                (Some("http://git.example:3/t/"), None),
                Some("http://git.example:3/t/a/b"),
                "http://git.example:3/t/api/v1 repos a b statuses c",
            ),
        ];
        for (host, settings, remote, expected) in cases {
            assert_eq!(found(host, settings, remote).unwrap(), expected);
        }
        assert!(found(Channel::Gitea, (None, Some("a/b")), Some("file:///a")).unwrap_err().contains("give `url`"));
        assert!(found(Channel::Github, (None, None), None).unwrap_err().contains("give `repo`"));
    }
}
