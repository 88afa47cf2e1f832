//! Lists of patterns that include and exclude, for paths and for ref names.

use std::path::Path;

use globset::GlobMatcher;
use serde::{Deserialize, Serialize};

use super::pattern::{PathError, Pattern, compile_glob};

/// Path patterns in order. The last that matches decides, and a pattern that starts with `!` excludes.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub(super) rules: Vec<PathRule>,
}

#[derive(Clone, Debug)]
pub(super) struct PathRule {
    pub pattern: Pattern,
    pub excludes: bool,
}

impl Filter {
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, PathError> {
        let mut filter = Self::default();
        for text in texts {
            filter.push(text.as_ref())?;
        }
        Ok(filter)
    }

    pub fn push(&mut self, text: &str) -> Result<(), PathError> {
        let pattern = Pattern::new(without_negation(text))?;
        self.rules.push(PathRule { pattern, excludes: text.starts_with('!') });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn included_patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.rules.iter().filter(|rule| !rule.excludes).map(|rule| &rule.pattern)
    }

    pub fn matches(&self, path: &Path) -> bool {
        let deciding_rule = self.rules.iter().rfind(|rule| rule.pattern.matches(path));
        deciding_rule.is_some_and(|rule| !rule.excludes)
    }

    /// Tells whether the filter includes `path`, or names something below it.
    pub fn reaches(&self, path: &Path) -> bool {
        self.matches(path) || self.rules.iter().any(|rule| !rule.excludes && rule.pattern.base.starts_with(path))
    }
}

/// Patterns for branch or tag names, applied in order as in a [`Filter`].
///
/// Unlike a folder, a name does not stand for what is below it: `main` does not match `main/x`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Vec<String>", try_from = "Vec<String>")]
pub struct NameFilter {
    rules: Vec<NameRule>,
}

#[derive(Clone, Debug)]
struct NameRule {
    /// The pattern as it was written, with any `!`.
    text: String,
    /// `None` for a name without wildcards.
    glob: Option<GlobMatcher>,
}

impl NameRule {
    fn matches(&self, name: &str) -> bool {
        match &self.glob {
            Some(glob) => glob.is_match(name),
            None => without_negation(&self.text) == name,
        }
    }
}

impl NameFilter {
    pub fn push(&mut self, text: &str) -> Result<(), PathError> {
        let pattern = without_negation(text);
        let glob = if pattern.contains(['*', '?', '[', '{']) { Some(compile_glob(pattern)?) } else { None };
        self.rules.push(NameRule { text: text.to_owned(), glob });
        Ok(())
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.text.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        let deciding_rule = self.rules.iter().rfind(|rule| rule.matches(name));
        deciding_rule.is_some_and(|rule| !rule.text.starts_with('!'))
    }
}

impl From<NameFilter> for Vec<String> {
    fn from(filter: NameFilter) -> Self {
        filter.patterns().map(str::to_owned).collect()
    }
}

impl TryFrom<Vec<String>> for NameFilter {
    type Error = PathError;

    fn try_from(texts: Vec<String>) -> Result<Self, PathError> {
        let mut filter = Self::default();
        for text in &texts {
            filter.push(text)?;
        }
        Ok(filter)
    }
}

fn without_negation(text: &str) -> &str {
    text.strip_prefix('!').unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ref_pattern_does_not_cover_deeper_names() {
        let patterns = ["main", "release/*", "!release/old"].map(String::from).to_vec();
        let filter = NameFilter::try_from(patterns).unwrap();
        let matching = ["main", "main/x", "release/1", "release/1/x", "release/old"].map(|name| filter.matches(name));
        assert_eq!(matching, [true, false, true, false, false]);
    }
}
