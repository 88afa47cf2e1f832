//! Decides which of an image's tags fit a trigger, and which of those is new.

use std::collections::BTreeSet;

use semver::Version;

use crate::base::text::version_order;
use crate::model::entities::{ArtifactWatch, version_range, whole_match};

/// Splits tags into two sets: those that fit the trigger, and those that look like versions but fail its `semver`.
///
/// The second set is for telling people why such a tag has fired nothing. A tag that fails `pattern`, or a name such as
/// `latest` that fails `semver`, is in neither set.
pub fn partition_tags(spec: &ArtifactWatch, tags: Vec<String>) -> (BTreeSet<String>, BTreeSet<String>) {
    let range = spec.semver.as_deref().and_then(version_range);
    let pattern = spec.pattern.as_deref().and_then(|pattern| whole_match(pattern).ok());
    let is_in_range = |tag: &str| {
        let Some(alternatives) = &range else { return true };
        let Some(version) = parse_version(tag) else { return false };
        alternatives.iter().any(|requirement| requirement.matches(&version))
    };
    let mut fit = BTreeSet::new();
    let mut unfit = BTreeSet::new();
    for tag in tags {
        if pattern.as_ref().is_some_and(|pattern| !pattern.is_match(&tag)) {
            continue;
        }
        if is_in_range(&tag) {
            fit.insert(tag);
        } else if looks_like_a_version(&tag) {
            unfit.insert(tag);
        }
    }
    (fit, unfit)
}

/// Explains why the trigger's `semver` keeps a tag out.
pub fn why_unfit(spec: &ArtifactWatch, tag: &str) -> String {
    let range = spec.semver.as_deref().unwrap_or_default();
    match parse_version(tag) {
        None => "`semver` takes two or three numbers, as in 1.2.3; use `pattern` for other tags".to_owned(),
        Some(version) if !version.pre.is_empty() => format!("it is a pre-release that the range `{range}` leaves out"),
        Some(_) => format!("it is outside the range `{range}`"),
    }
}

/// Picks the highest tag that has not been seen, unless a higher tag has been.
///
/// So a patch to an older version, or a build that ends late, triggers nothing.
pub fn newest<'a>(spec: &ArtifactWatch, tags: &'a BTreeSet<String>, seen: &BTreeSet<String>) -> Option<&'a String> {
    let unseen = tags.iter().filter(|tag| !seen.contains(*tag));
    if spec.semver.is_none() {
        let highest = unseen.max_by_key(|tag| version_order(tag))?;
        return if is_outdated(highest, tags, seen) { None } else { Some(highest) };
    }
    let highest = unseen.max_by_key(|tag| parse_version(tag))?;
    let highest_seen = tags.intersection(seen).filter_map(|tag| parse_version(tag)).max();
    (parse_version(highest) > highest_seen).then_some(highest)
}

/// Tells whether `tag` comes after `other`. They are compared as semantic versions if both can be read as such.
pub fn is_higher(tag: &str, other: &str) -> bool {
    match (parse_version(tag), parse_version(other)) {
        (Some(tag), Some(other)) => tag > other,
        _ => version_order(tag) > version_order(other),
    }
}

/// Tells whether a tag is a version by the stricter rules of belay 0.1, which allowed no leading zeros and no `V`.
///
/// A state of that release has not noted the other tags, such as `2026.02.0`, as seen. After an upgrade they must not
/// be taken for new ones.
pub fn was_readable_in_0_1(tag: &str) -> bool {
    let tag = tag.strip_prefix('v').unwrap_or(tag);
    Version::parse(tag).is_ok() || Version::parse(&format!("{tag}.0")).is_ok()
}

/// Reads a tag as a version. The patch may be left out, and numbers may start with zeros, as in `2026.02.0`.
fn parse_version(tag: &str) -> Option<Version> {
    let tag = tag.strip_prefix(['v', 'V']).unwrap_or(tag);
    let suffix_start = tag.find(['-', '+']).unwrap_or(tag.len());
    let (numbers, suffix) = tag.split_at(suffix_start);
    let numbers: Vec<u64> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    match numbers[..] {
        [major, minor] => format!("{major}.{minor}.0{suffix}").parse().ok(),
        [major, minor, patch] => format!("{major}.{minor}.{patch}{suffix}").parse().ok(),
        _ => None,
    }
}

/// Tells `2026.02.0.1` and `v7` from the names and hashes that most images are tagged with too.
fn looks_like_a_version(tag: &str) -> bool {
    let tag = tag.strip_prefix(['v', 'V']).unwrap_or(tag);
    let first_word = tag.split(['.', '-', '_']).next().unwrap_or_default();
    !first_word.is_empty() && first_word.bytes().all(|byte| byte.is_ascii_digit())
}

/// A tag as the text before its first digit and the numbers that follow: `main-` and 12 for `main-12-3f2a9c1`.
struct Numbering<'a> {
    prefix: &'a str,
    numbers: Vec<u64>,
}

impl<'a> Numbering<'a> {
    fn of(tag: &'a str) -> Self {
        let first_digit = tag.find(|c: char| c.is_ascii_digit()).unwrap_or(tag.len());
        let (prefix, rest) = tag.split_at(first_digit);
        let numbers = rest.split(['.', '-', '_']).map_while(|word| word.parse().ok()).collect();
        Self { prefix, numbers }
    }
}

/// Tells whether a tag's numbers are below those of a tag seen before, as `main-11-3f2a9c1` is after `main-12-b07d4e2`.
///
/// The tags have an order only if all of them start with the same prefix, and only as many numbers count as every tag
/// has. That keeps commit hashes out of the order: one may be all digits by chance, but the others are not.
fn is_outdated(tag: &str, tags: &BTreeSet<String>, seen: &BTreeSet<String>) -> bool {
    let own = Numbering::of(tag);
    let mut shared_count = own.numbers.len();
    for other in tags {
        let other = Numbering::of(other);
        if other.prefix != own.prefix {
            return false;
        }
        shared_count = shared_count.min(other.numbers.len());
    }
    tags.intersection(seen).any(|known| Numbering::of(known).numbers[..shared_count] > own.numbers[..shared_count])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::Period;

    fn pick(semver: Option<&str>, pattern: Option<&str>, seen: &str, new: &str) -> Option<String> {
        let spec = ArtifactWatch {
            image: String::new(),
            semver: semver.map(str::to_owned),
            pattern: pattern.map(str::to_owned),
            interval: Period(std::time::Duration::ZERO),
            user: None,
            secret: None,
            connector: None,
            insecure: false,
            rule: Default::default(),
        };
        let fitting = |tags: &str| partition_tags(&spec, tags.split(' ').map(str::to_owned).collect()).0;
        newest(&spec, &fitting(&format!("{seen} {new}")), &fitting(seen)).cloned()
    }

    #[test]
    fn the_highest_new_tag_in_range_is_picked() {
        assert_eq!(
            pick(Some(">= 1.2 <2"), None, "1.2.0", "latest 1.9.0 v1.10 2.0.0 1.11.0-rc1").as_deref(),
            Some("v1.10")
        );
        assert_eq!(pick(Some("^1 || ^3"), None, "1.0.0", "2.0.0 3.1.0").as_deref(), Some("3.1.0"));
        assert_eq!(pick(Some("1.2"), None, "1.2.0", "1.3.0 1.2.1").as_deref(), Some("1.2.1"));
        assert_eq!(pick(Some("*"), None, "2.0.0", "1.9.1"), None);
        assert_eq!(pick(None, Some(r"main-\d+"), "main-8", "main-9 main-10 main-x").as_deref(), Some("main-10"));
        assert_eq!(pick(Some("*"), None, "2025.11.1", "2026.02.0 2026.1.9").as_deref(), Some("2026.02.0"));
        assert_eq!(pick(Some("^24"), None, "24.04", "V24.10 24.4.1.1 20260201").as_deref(), Some("V24.10"));
    }

    #[test]
    fn under_a_pattern_a_lower_number_is_old_news_and_hashes_have_no_order() {
        let picked = |seen, new| pick(None, Some(".*"), seen, new);
        assert_eq!(picked("main-11", "main-10"), None);
        assert_eq!(picked("1.3.0-alpine", "1.2.9-alpine"), None);
        assert_eq!(picked("main-9-1234567 main-11-3f2a9c1", "main-10-ffe01b2"), None);
        assert!(picked("main-9-3f2a9c1 main-11-9234567", "main-11-1234567").is_some());
        assert!(picked("sha-9234567 sha-3f2a9c1", "sha-1234567").is_some());
        assert!(picked("ffe01b2", "abc1234").is_some());
    }
}
