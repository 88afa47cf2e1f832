//! Tells what the address of a repository is, however it is written.

use std::path::Path;

use super::reader;

/// Tells a URL, or `user@host:path` as scp writes it, from a path.
pub fn is_url(location: &str) -> bool {
    let starts_with_host = location.split_once(':').is_some_and(|(host, _)| !host.contains('/'));
    location.contains("://") || (starts_with_host && !Path::new(location).exists())
}

/// As [`is_same_address`], but a watched checkout also counts as the repository that it was cloned from.
pub fn is_same_repository(watched: &str, other: &str) -> bool {
    is_same_address(watched, other) || remote_of(watched).is_some_and(|remote| is_same_address(&remote, other))
}

/// Tells whether two addresses name one repository, as `git@host:a/b.git` and `https://host/a/b` do.
pub fn is_same_address(one: &str, other: &str) -> bool {
    normalize(one) == normalize(other)
}

/// Returns a URL as it is, and for a checkout, where it was cloned from.
pub fn remote_of(location: &str) -> Option<String> {
    if is_url(location) {
        return Some(location.to_owned());
    }
    let repository = reader::open(Path::new(location)).ok()?;
    let origin = repository.config_snapshot().string("remote.origin.url")?.to_string();
    Some(origin)
}

/// Tells whether two URLs have the same scheme, host and port.
pub fn has_same_host(one: &str, other: &str) -> bool {
    match (reqwest::Url::parse(one), reqwest::Url::parse(other)) {
        (Ok(one), Ok(other)) => one.origin() == other.origin(),
        _ => false,
    }
}

/// Returns the form in which addresses are compared: a URL's host and path, or a local path with its links resolved.
fn normalize(location: &str) -> String {
    let location = location.strip_prefix("file://").unwrap_or(location);
    if is_url(location) {
        return host_and_path(location);
    }
    match Path::new(location).canonicalize() {
        Ok(path) => path.to_string_lossy().into_owned(),
        Err(_) => location.to_owned(),
    }
}

/// Keeps the parts of a URL that are the same over ssh and https: `git@host:a/b.git` gives `host/a/b`.
fn host_and_path(url: &str) -> String {
    let without_scheme = match url.split_once("://") {
        Some((_, rest)) => rest.to_owned(),
        None => url.replacen(':', "/", 1),
    };
    let (authority, path) = without_scheme.split_once('/').unwrap_or((&without_scheme, ""));
    let mut host = authority.rsplit_once('@').map_or(authority, |(_login, host)| host);
    if url.starts_with("ssh://")
        && let Some((name, _port)) = host.split_once(':')
    {
        host = name;
    }
    let path = path.trim_matches('/').trim_end_matches(".git");
    format!("{host}/{path}").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_known_by_any_of_its_addresses() {
        let own = "https://ci:token@git.example/Shop/deploy.git";
        for same in [
            "https://git.example/shop/deploy/",
            "git@git.example:shop/deploy.git",
            "ssh://git@git.example:22/shop/deploy",
        ] {
            assert!(is_same_repository(own, same), "{same}");
        }
        assert!(!is_same_repository(own, "https://git.example/shop/charts"));
        assert!(has_same_host(own, "https://git.example/shop/charts"));
        for other in
            ["http://git.example/a", "https://git.example:8443/a", "https://git.example@other.example/a", "file:///a"]
        {
            assert!(!has_same_host(own, other), "{other}");
        }
    }
}
