//! Commit statuses for GitHub, GitLab and Gitea.

use serde_json::{Value, json};

use super::{Message, Tone, clip};
use crate::base::snapshot::RefName;
use crate::engine::RunStatus;
use crate::model::entities::{Channel, Occasion};

/// A run's context is its pipeline's id under `prefix`, and a commit's own is `validate`.
pub fn commit_status(host: Channel, message: &Message, prefix: &str, link: Option<&str>) -> Value {
    let (notice, is_gitlab) = (&message.notice, host == Channel::Gitlab);
    let has_failed = message.still_failing.is_some() || matches!(notice.tone, Tone::Bad | Tone::Critical);
    let (on_gitlab, elsewhere) = match (notice.event, notice.status) {
        // GitLab refuses to go back from running to pending, so it is never told pending.
        (Occasion::Start | Occasion::Approval, _) => ("running", "pending"),
        (_, Some(RunStatus::Cancelled | RunStatus::Superseded)) => ("canceled", "error"),
        (_, Some(RunStatus::Failed | RunStatus::RolledBack)) => ("failed", "failure"),
        _ if has_failed => ("failed", "failure"),
        _ => ("success", "success"),
    };
    let state = if is_gitlab { on_gitlab } else { elsewhere };
    let rest = message.still_failing.as_ref().map(|target| format!(", but {target} has failed")).unwrap_or_default();
    let own = if notice.event == Occasion::Test { "test" } else { notice.pipeline.as_deref().unwrap_or("validate") };
    // GitHub takes 140 characters, and none that needs four bytes.
    let description = clip(&format!("{}{rest}", notice.title).replace(|c: char| c.len_utf8() == 4, "?"), 140);
    let mut body = json!({"state": state, "description": description});
    body[if is_gitlab { "name" } else { "context" }] = clip(&format!("{prefix}/{own}"), 255).into();
    // Otherwise GitLab picks any branch that has the commit, and may pick another for the next status.
    if is_gitlab && let Some(RefName::Branch(name) | RefName::Tag(name)) = &message.git_ref {
        body["ref"] = name.as_str().into();
    }
    if let Some(url) = link.filter(|url| url.len() <= 255) {
        body["target_url"] = url.into();
    }
    body
}

/// Returns the API's address and the path under it. What `url` and `repo` leave open comes from the watched `remote`.
pub fn status_url(
    host: Channel,
    (url, repo): (Option<&str>, Option<&str>),
    remote: Option<&str>,
    commit: &str,
) -> Result<(String, Vec<String>), String> {
    let remote = remote.and_then(split);
    let public = match host {
        Channel::Github => Some("https://github.com"),
        Channel::Gitlab => Some("https://gitlab.com"),
        _ => None,
    };
    let server = url.or(remote.as_ref().map(|(server, _)| &**server)).or(public);
    let server = server
        .ok_or("belay cannot tell the server from its repository; give `url` under `with`")?
        .trim_end_matches('/');
    let whole = remote.as_ref().map(|(own, path)| format!("{own}/{path}"));
    // A server may be under a path of its own.
    let derived = whole
        .as_ref()
        .and_then(|whole| whole.strip_prefix(&format!("{server}/")))
        .or(remote.as_ref().map(|(_, path)| &**path));
    let repo = repo.or(derived).ok_or("belay cannot tell the project from its repository; give `repo` under `with`")?;
    let api = match host {
        _ if server.contains("://api.") || server.contains("/api/v") => server.to_owned(),
        Channel::Github if server == "https://github.com" => "https://api.github.com".to_owned(),
        Channel::Github => format!("{server}/api/v3"),
        Channel::Gitlab => format!("{server}/api/v4"),
        _ => format!("{server}/api/v1"),
    };
    let project = if host == Channel::Gitlab {
        vec!["projects", repo]
    } else {
        ["repos"].into_iter().chain(repo.split('/')).collect()
    };
    Ok((api, project.into_iter().chain(["statuses", commit]).map(str::to_owned).collect()))
}

/// Gives a remote's web address and its path. A remote over ssh is taken to serve https.
fn split(remote: &str) -> Option<(String, String)> {
    if remote.starts_with(['/', '.']) {
        return None;
    }
    let (scheme, rest) = remote
        .split_once("://")
        .map_or_else(|| ("ssh", remote.replacen(':', "/", 1)), |(scheme, rest)| (scheme, rest.to_owned()));
    let (host, path) = rest.split_once('/')?;
    let host = host.rsplit('@').next().filter(|host| !host.is_empty() && scheme != "file")?;
    let server = if scheme.starts_with("http") {
        format!("{scheme}://{host}")
    } else {
        format!("https://{}", host.split(':').next()?)
    };
    Some((server, path.trim_matches('/').trim_end_matches(".git").to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_is_found_from_the_remote_or_from_the_settings() {
        let found = |host, settings, remote| {
            status_url(host, settings, remote, "c").map(|(api, path)| format!("{api} {}", path.join(" ")))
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
