//! Reads the version that an `observe` script has printed, and compares it with a release's.

use crate::base::expr::{Value, text_of};
use crate::base::snapshot::short;
use crate::base::text::printable;

/// Git abbreviates a commit to no fewer digits by default.
const SHORTEST_COMMIT: usize = 7;
const LONGEST_VERSION: usize = 400;

/// What a target that runs a release would print.
#[derive(Clone, Debug, PartialEq)]
pub enum ExpectedVersion {
    /// The primary artifact's. At least one of the two is set.
    Artifact { tag: Option<String>, digest: Option<String> },
    /// For a release without a versioned artifact, the commit that it was deployed from.
    Commit(String),
}

/// What a target runs, beside what was expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunningVersion {
    Nothing,
    Expected,
    Other(String),
}

/// Why a script's output tells nothing. That is never drift.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnclearVersion {
    #[error("printed `{line}` last, which is not one version")]
    NotAVersion { line: String },
    #[error("printed only a digest, and the release has only the tag {tag}; print the tag")]
    DigestForTag { tag: String },
    #[error("printed no digest, and the release has no tag; print the digest")]
    TagForDigest,
}

impl ExpectedVersion {
    /// `artifacts` are as expressions see them.
    pub fn of(artifacts: &Value, commit: &str) -> Self {
        let primary = &artifacts["primary"];
        // A digest or a tag may also be written into the image's name.
        let image = text_of(&primary["imagePath"]);
        let in_image = Reference::of_image(&image);
        let field = |name: &str, fallback: Option<&str>| match text_of(&primary[name]) {
            text if text.is_empty() => fallback.map(str::to_owned),
            text => Some(text),
        };
        match (field("tag", in_image.tag), field("digest", in_image.digest)) {
            (None, None) => Self::Commit(commit.to_owned()),
            (tag, digest) => Self::Artifact { tag, digest },
        }
    }

    /// Names the version for people.
    pub fn name(&self) -> &str {
        match self {
            Self::Artifact { tag, digest } => tag.as_deref().or(digest.as_deref()).unwrap_or_default(),
            Self::Commit(commit) => short(commit),
        }
    }

    /// Judges all that a script has printed on standard output. Only the last line that is not blank counts.
    pub fn compare(&self, printed: &str) -> Result<RunningVersion, UnclearVersion> {
        let text = without_colours(printed);
        let line = text.split(['\n', '\r']).map(trim).rfind(|line| !line.is_empty()).unwrap_or_default();
        let version = unquoted(line);
        if version.is_empty() {
            return Ok(RunningVersion::Nothing);
        }
        // The version of an artifact that is no image may hold any character.
        if matches!(self, Self::Artifact { tag: Some(tag), .. } if tag == version) {
            return Ok(RunningVersion::Expected);
        }
        if !is_one_version(version) {
            return Err(UnclearVersion::NotAVersion { line: format!("{:.80}", printable(line)) });
        }

        let running = Reference::of_version(version);
        match self {
            Self::Artifact { tag, digest } => running.compare(tag.as_deref(), digest.as_deref()),
            Self::Commit(commit) => {
                let version = running.tag.unwrap_or(version);
                let is_abbreviation = version.len() >= SHORTEST_COMMIT && commit.starts_with(&version.to_lowercase());
                Ok(RunningVersion::of(version, is_abbreviation || version == commit))
            }
        }
    }
}

impl RunningVersion {
    fn of(version: &str, is_expected: bool) -> Self {
        if is_expected { Self::Expected } else { Self::Other(version.to_owned()) }
    }
}

/// The parts of `image:tag@digest` that say which build it is. The image's name differs by registry and by tool.
struct Reference<'a> {
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    fn of_image(image: &'a str) -> Self {
        let (name, digest) = match image.rsplit_once('@') {
            Some((name, digest)) if is_digest(digest) => (name, Some(digest)),
            _ => (image, None),
        };
        // A colon before a slash starts a port.
        let tag = name.rsplit_once(':').map(|(_, tag)| tag).filter(|tag| !tag.is_empty() && !tag.contains('/'));
        Self { tag, digest }
    }

    /// Reads a whole image, or else a bare digest or tag.
    fn of_version(version: &'a str) -> Self {
        if is_digest(version) {
            return Self { tag: None, digest: Some(version) };
        }
        match Self::of_image(version) {
            Self { tag: None, digest: None } => Self { tag: Some(version), digest: None },
            reference => reference,
        }
    }

    /// Digests decide where both sides have one, since a tag may have moved.
    fn compare(&self, tag: Option<&str>, digest: Option<&str>) -> Result<RunningVersion, UnclearVersion> {
        let has_other_tag = self.tag.zip(tag).is_some_and(|(running, tag)| without_v(running) != without_v(tag));
        if let Some(running) = self.digest
            && let Some(digest) = digest
        {
            let name = if has_other_tag { self.tag.unwrap_or(running) } else { running };
            return Ok(RunningVersion::of(name, running == digest));
        }
        match (self.tag, tag) {
            (Some(running), Some(_)) => Ok(RunningVersion::of(running, !has_other_tag)),
            (None, Some(tag)) => Err(UnclearVersion::DigestForTag { tag: tag.to_owned() }),
            (_, None) => Err(UnclearVersion::TagForDigest),
        }
    }
}

fn is_digest(text: &str) -> bool {
    let hex = text.strip_prefix("sha256:").or(text.strip_prefix("sha512:"));
    hex.is_some_and(|hex| !hex.is_empty() && hex.chars().all(|c| c.is_ascii_hexdigit()))
}

/// This also refuses a line in which a secret has been masked.
fn is_one_version(text: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "._-+~:/@".contains(c);
    text.len() <= LONGEST_VERSION && text.chars().all(is_allowed) && text.ends_with(char::is_alphanumeric)
}

/// Programs print `v1.2` for the tag `1.2`, and the reverse.
fn without_v(version: &str) -> &str {
    match version.strip_prefix('v') {
        Some(rest) if rest.starts_with(|c: char| c.is_ascii_digit()) => rest,
        _ => version,
    }
}

fn trim(line: &str) -> &str {
    line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\0')
}

/// Takes off the quotes that `jq` leaves without `-r`.
fn unquoted(line: &str) -> &str {
    for quote in ['"', '\''] {
        if let Some(inner) = line.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote)) {
            return inner;
        }
    }
    line
}

/// Removes a terminal's control sequences, such as `ESC [ 3 2 m`.
fn without_colours(text: &str) -> String {
    let mut parts = text.split("\u{1b}[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        plain += part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest);
    }
    plain
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

    fn check(primary: Value, cases: &[(&str, &str)]) {
        let expected = ExpectedVersion::of(&json!({"primary": primary}), COMMIT);
        for (printed, answer) in cases {
            let found = match expected.compare(printed) {
                Ok(RunningVersion::Expected) => "same".to_owned(),
                Ok(RunningVersion::Nothing) => "nothing".to_owned(),
                Ok(RunningVersion::Other(version)) => version,
                Err(_) => "unknown".to_owned(),
            };
            assert_eq!(found, *answer, "{printed:?}");
        }
    }

    #[test]
    fn a_tag_is_read_as_people_print_it() {
        check(
            json!({"imagePath": "shop/api", "tag": "1.10"}),
            &[
                ("1.10", "same"),
                (" 1.10 \r\n\r\n", "same"),
                ("\u{feff}1.10\n", "same"),
                ("Welcome to host-1\nv1.10\n", "same"),
                ("10%\r100%\r\"1.10\"\n", "same"),
                ("\u{1b}[1;32m1.10\u{1b}[0m\n", "same"),
                ("registry.local:5000/shop/api:1.10\n", "same"),
                ("shop/api:1.10@sha256:ab\n", "same"),
                ("1.1\n", "1.1"),
                ("1.10\n1.100\n", "1.100"),
                ("shop/api:1.9\n", "1.9"),
                ("", "nothing"),
                (" \n\n", "nothing"),
                ("\"\"\n", "nothing"),
                ("sha256:ab", "unknown"),
                ("shop/api@sha256:ab", "unknown"),
                ("1.10\nConnection to host-1 closed.\n", "unknown"),
                ("<no value>", "unknown"),
                ("shop/api:", "unknown"),
                ("1.***", "unknown"),
            ],
        );
        check(json!({"tag": "build 7"}), &[("build 7\n", "same"), ("build 8", "unknown")]);
    }

    #[test]
    fn digests_decide_where_both_sides_have_one() {
        check(
            json!({"imagePath": "shop/api", "tag": "1.10", "digest": "sha256:ab"}),
            &[
                ("1.10", "same"),
                ("sha256:ab", "same"),
                ("shop/api:stable@sha256:ab", "same"),
                ("shop/api:1.10@sha256:cd", "sha256:cd"),
                ("shop/api:1.9@sha256:cd", "1.9"),
            ],
        );
        check(
            json!({"imagePath": "shop/api@sha256:ab", "tag": ""}),
            &[("shop/api@sha256:ab", "same"), ("sha256:cd", "sha256:cd"), ("1.10", "unknown")],
        );
    }

    #[test]
    fn without_an_artifact_the_version_is_the_commit() {
        check(
            Value::Null,
            &[(COMMIT, "same"), ("0123456", "same"), ("api:0123456789AB", "same"), ("0", "0"), ("7654321", "7654321")],
        );
    }
}
