//! The installed `helm` program: its version, and what its complaints mean.

use std::cell::Cell;
use std::sync::LazyLock;

use regex::Regex;

use crate::system::cluster::ComingKind;
use crate::system::progress::{Fallible, Fault};
use crate::system::tools::Tools;

/// The major and minor version of the first helm that has `--take-ownership`.
const OLDEST_SUPPORTED: (u32, u32) = (3, 17);

/// The `helm` on belay's PATH. It is asked for its version once, when that is first needed.
#[derive(Default)]
pub(super) struct InstalledHelm {
    version: Cell<Option<HelmVersion>>,
}

impl InstalledHelm {
    /// Fails if helm is missing or too old.
    pub fn version(&self, tools: &Tools) -> Fallible<HelmVersion> {
        if let Some(known) = self.version.get() {
            return Ok(known);
        }
        let printed = tools.run(tools.command("helm").args(["version", "--short"]))?;
        let version = HelmVersion::read(printed.trim())?;
        self.version.set(Some(version));
        Ok(version)
    }
}

/// The major versions of helm that need different flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HelmVersion {
    Three,
    FourOrLater,
}

impl HelmVersion {
    /// Reads text such as `v3.17.0+g301108e`. Fails if that version is too old.
    fn read(printed: &str) -> Fallible<Self> {
        let mut numbers = printed.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u32>().ok());
        let major = numbers.next();
        let minor = numbers.next();
        match major.zip(minor) {
            Some(version) if version < OLDEST_SUPPORTED => Err(Fault::Lacking(format!(
                "it needs helm {}.{} or later, and the one on belay's PATH is {printed}; upgrade it",
                OLDEST_SUPPORTED.0, OLDEST_SUPPORTED.1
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

    /// Returns the flags that make helm overwrite edits. Helm 4 applies on the server, and would otherwise stop at a
    /// field that someone has edited.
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
pub fn is_cluster_outage(complaint: &str) -> bool {
    // A template that lacks an `end` has an "unexpected EOF" too.
    let signs_of_an_answer = ["webhook", "parse error", "execution error", "error converting YAML"];
    contains_any(complaint, &SIGNS_OF_NO_ANSWER) && !contains_any(complaint, &signs_of_an_answer)
}

/// Tells whether helm has failed because a chart repository or a registry is down or overloaded.
pub(super) fn is_repository_outage(complaint: &str) -> bool {
    static OTHER_SIGNS: LazyLock<Regex> = LazyLock::new(|| {
        let network_errors =
            "no such host|server misbehaving|network is unreachable|no route to host|deadline exceeded";
        let http_statuses = "(429|50[0234]):? (Too Many|Internal Server|Bad Gateway|Service Unav|Gateway Time)";
        Regex::new(&format!("{network_errors}|{http_statuses}")).expect("it is valid")
    });
    contains_any(complaint, &SIGNS_OF_NO_ANSWER) || OTHER_SIGNS.is_match(complaint)
}

/// Tells whether helm has failed on an object that is in the cluster, but not in its last revision.
pub fn lacks_kept_object(fault: &Fault) -> bool {
    matches!(fault, Fault::Program(complaint) if complaint.contains("with the name"))
}

fn contains_any(complaint: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| complaint.contains(sign))
}

/// Lists the kinds that helm says the cluster lacks.
pub(super) fn unknown_kinds(complaint: &str) -> Vec<ComingKind> {
    static NO_MATCH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"no matches for kind "([^"]+)" in version "(?:([^"/]+)/)?([^"/]+)""#).expect("it is valid")
    });
    let mut kinds = Vec::new();
    for found in NO_MATCH.captures_iter(complaint) {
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
