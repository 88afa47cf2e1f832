//! The installed `helm` program: its version, and what its complaints mean.

use std::sync::LazyLock;

use regex::Regex;

use crate::system::cluster::ComingKind;
use crate::system::progress::{Fallible, Fault};
use crate::system::tools::Tools;

/// The first with `--take-ownership`.
const OLDEST: (u32, u32) = (3, 17);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HelmVersion {
    Three,
    FourOrLater,
}

impl HelmVersion {
    /// Fails if it is too old.
    pub fn installed(tools: &Tools) -> Fallible<Self> {
        Self::read(tools.run(tools.command("helm").args(["version", "--short"]))?.trim())
    }

    fn read(printed: &str) -> Fallible<Self> {
        let mut numbers = printed.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u32>().ok());
        match numbers.next().zip(numbers.next()) {
            Some(version) if version < OLDEST => Err(Fault::Lacking(format!(
                "it needs helm {}.{} or later, and the one on belay's PATH is {printed}; upgrade it",
                OLDEST.0, OLDEST.1
            ))),
            Some((3, _)) => Ok(Self::Three),
            _ => Ok(Self::FourOrLater),
        }
    }

    /// Returns the flags that make `helm template` ask the cluster for its capabilities and for each `lookup`.
    pub(super) fn server_flags(self) -> &'static [&'static str] {
        match self {
            Self::Three => &["--dry-run=server", "--validate"],
            Self::FourOrLater => &["--dry-run=server"],
        }
    }

    /// Helm 4 applies on the server, and would stop at a field that someone has edited.
    pub fn forcing_flags(self) -> &'static [&'static str] {
        match self {
            Self::Three => &[],
            Self::FourOrLater => &["--server-side=true", "--force-conflicts"],
        }
    }
}

const SIGNS_OF_NO_ANSWER: [&str; 8] = [
    "cluster unreachable",
    "connection refused",
    "connection reset",
    "i/o timeout",
    "TLS handshake timeout",
    ": EOF",
    "unexpected EOF",
    "client connection lost",
];

/// Tells whether helm has failed because the cluster did not answer.
pub fn is_cluster_outage(said: &str) -> bool {
    // A template that lacks an `end` has an "unexpected EOF" too.
    let signs_of_an_answer = ["webhook", "parse error", "execution error", "error converting YAML"];
    SIGNS_OF_NO_ANSWER.iter().any(|sign| said.contains(sign))
        && !signs_of_an_answer.iter().any(|sign| said.contains(sign))
}

/// Tells whether helm has failed because a chart repository or a registry is down or overloaded.
pub(super) fn is_repository_outage(said: &str) -> bool {
    static OTHER_SIGNS: LazyLock<Regex> = LazyLock::new(|| {
        let of_the_network =
            "no such host|server misbehaving|network is unreachable|no route to host|deadline exceeded";
        Regex::new(&format!(
            r"{of_the_network}|(429|50[0234]):? (Too Many|Internal Server|Bad Gateway|Service Unav|Gateway Time)"
        ))
        .expect("it is valid")
    });
    SIGNS_OF_NO_ANSWER.iter().any(|sign| said.contains(sign)) || OTHER_SIGNS.is_match(said)
}

/// Lists the kinds that helm says the cluster lacks.
pub(super) fn unknown_kinds(said: &str) -> Vec<ComingKind> {
    static NO_MATCH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"no matches for kind "([^"]+)" in version "(?:([^"/]+)/)?([^"/]+)""#).expect("it is valid")
    });
    let mut kinds = Vec::new();
    for found in NO_MATCH.captures_iter(said) {
        let group = found.get(2).map_or("", |group| group.as_str()).to_owned();
        let kind = ComingKind { group, version: found[3].to_owned(), kind: found[1].to_owned() };
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    kinds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helm_that_is_too_old_is_named() {
        assert_eq!(HelmVersion::read("v3.17.0+g301108e").unwrap(), HelmVersion::Three);
        assert_eq!(HelmVersion::read("v4.2.0+conda-forge").unwrap(), HelmVersion::FourOrLater);
        let refusal = HelmVersion::read("v3.9.4+gdbc6d8e").unwrap_err().to_string();
        assert!(refusal.contains("helm 3.17 or later") && refusal.contains("v3.9.4"), "{refusal}");
    }

    #[test]
    fn a_refusal_is_no_outage() {
        assert!(is_repository_outage("failed to fetch http://charts.example/index.yaml : 503 Service Unavailable"));
        assert!(is_repository_outage("GET \"https://r.example/v2/a\": response status code 429: Too Many Requests"));
        assert!(!is_repository_outage("failed to fetch http://charts.example:502/index.yaml : 401 Unauthorized"));
        assert!(!is_cluster_outage("parse error at (app/templates/a.yaml:3): unexpected EOF"));
        assert!(!is_repository_outage("chart \"web\" matching 9.500.0 not found in source index"));
    }
}
