//! Tells what the address of a repository is, however it is written.

use std::path::Path;

use super::reader;

/// Tells a URL, or `user@host:path` as scp writes it, from a path.
pub fn is_url(location: &str) -> bool {
    let host_first = location.split_once(':').is_some_and(|(host, _)| !host.contains('/'));
    location.contains("://") || host_first && !Path::new(location).exists()
}

/// A checkout counts as the repository that it was cloned from, too.
pub fn is_same_repository(watched: &str, other: &str) -> bool {
    is_same_address(watched, other) || remote_of(watched).is_some_and(|remote| is_same_address(&remote, other))
}

pub fn is_same_address(one: &str, other: &str) -> bool {
    plain(one) == plain(other)
}

/// Returns a URL as it is, and for a checkout, where it was cloned from.
pub fn remote_of(location: &str) -> Option<String> {
    if is_url(location) {
        return Some(location.to_owned());
    }
    Some(reader::open(Path::new(location)).ok()?.config_snapshot().string("remote.origin.url")?.to_string())
}

pub fn has_same_host(a: &str, b: &str) -> bool {
    let origin = |text: &str| reqwest::Url::parse(text).ok().map(|url| url.origin());
    origin(a).is_some_and(|own| Some(own) == origin(b))
}

/// Leaves the host and the path, which are the same over ssh and https.
fn plain(location: &str) -> String {
    let location = location.strip_prefix("file://").unwrap_or(location);
    if !is_url(location) {
        return Path::new(location)
            .canonicalize()
            .map_or_else(|_| location.to_owned(), |path| path.to_string_lossy().into_owned());
    }
    let rest = location.split_once("://").map_or_else(|| location.replacen(':', "/", 1), |(_, rest)| rest.to_owned());
    let (host, path) = rest.split_once('/').unwrap_or((&rest, ""));
    let host = host.rsplit('@').next().unwrap_or(host);
    let host = if location.starts_with("ssh://") { host.split(':').next().unwrap_or(host) } else { host };
    format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")).to_lowercase()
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
