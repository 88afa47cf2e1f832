//! Paths and globs as users write them.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("`{0}` is not a valid pattern: {1}")]
    Invalid(String, String),
    #[error("`{0}` leads out of the repository")]
    Escapes(PathBuf),
    #[error("the symbolic links at `{0}` form a loop")]
    Loops(PathBuf),
    #[error("`{0}` needs a submodule whose commit is not available")]
    Submodule(PathBuf),
}

impl PathError {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Invalid(..) => "use *, **, ?, [abc] or {a,b}; write \\[ for a plain bracket",
            Self::Escapes(_) => "paths start at the watched folder and must stay inside it",
            Self::Loops(_) => "point the link at a file or folder that does not lead back to it",
            Self::Submodule(_) => {
                "serve a checkout after `git submodule update --init`, or a git-sync link; \
                 belay does not fetch submodules itself"
            }
        }
    }
}

/// A path or glob. One that matches a folder matches everything in it.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// The leading folders that hold no wildcard.
    pub(super) base: PathBuf,
    /// What must match below the base; `None` for everything.
    pub(super) rest: Option<GlobMatcher>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, PathError> {
        let mut parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") {
            return Err(PathError::Escapes(text.into()));
        }
        parts.pop_if(|last| *last == "**");
        let plain = parts.iter().take_while(|part| !part.contains(['*', '?', '[', '{', '\\'])).count();
        let rest = (plain < parts.len()).then(|| compile(&parts[plain..].join("/"))).transpose()?;
        Ok(Self { base: parts[..plain].iter().collect(), rest })
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    pub fn matches(&self, path: &Path) -> bool {
        let Ok(below) = path.strip_prefix(&self.base) else { return false };
        self.rest
            .as_ref()
            .is_none_or(|glob| below.ancestors().any(|part| !part.as_os_str().is_empty() && glob.is_match(part)))
    }
}

fn compile(text: &str) -> Result<GlobMatcher, PathError> {
    let invalid = |why: String| PathError::Invalid(text.chars().take(80).collect(), why);
    // The matcher panics when its regular expression is too large or too deep.
    if text.len() > 512 || text.matches('{').count() > 16 {
        return Err(invalid("it is too long".into()));
    }
    // People write `**.js` for any script at any depth.
    let text = match text.strip_prefix("**").filter(|rest| rest.starts_with('.')) {
        Some(extension) => format!("**/*{extension}"),
        None => text.to_owned(),
    };
    let glob = GlobBuilder::new(&text).literal_separator(true).build();
    Ok(glob.map_err(|error| invalid(error.kind().to_string()))?.compile_matcher())
}

/// Patterns in order. The last that matches decides, and one that starts with `!` excludes.
#[derive(Clone, Debug, Default)]
pub struct Filter(pub(super) Vec<(bool, Pattern)>);

impl Filter {
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, PathError> {
        let mut filter = Self::default();
        texts.into_iter().try_for_each(|text| filter.push(text.as_ref()))?;
        Ok(filter)
    }

    pub fn push(&mut self, text: &str) -> Result<(), PathError> {
        let excluded = text.strip_prefix('!');
        self.0.push((excluded.is_none(), Pattern::new(excluded.unwrap_or(text))?));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, path: &Path) -> bool {
        let last = self.0.iter().rev().find(|(_, pattern)| pattern.matches(path));
        last.is_some_and(|(included, _)| *included)
    }

    /// Tells whether it names `path` or something below it.
    pub fn reaches(&self, path: &Path) -> bool {
        self.matches(path) || self.0.iter().any(|(included, pattern)| *included && pattern.base.starts_with(path))
    }
}

/// Patterns for branch or tag names, in the order of a [`Filter`]. Unlike a folder, a name does not
/// stand for what is below it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Vec<String>", try_from = "Vec<String>")]
pub struct NameFilter(Vec<(String, Option<GlobMatcher>)>);

impl NameFilter {
    pub fn push(&mut self, text: &str) -> Result<(), PathError> {
        let glob = text.strip_prefix('!').unwrap_or(text);
        self.0.push((text.to_owned(), glob.contains(['*', '?', '[', '{']).then(|| compile(glob)).transpose()?));
        Ok(())
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(text, _)| text.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        let last = self.0.iter().rev().find(|(text, glob)| match glob {
            Some(glob) => glob.is_match(name),
            None => text.strip_prefix('!').unwrap_or(text) == name,
        });
        last.is_some_and(|(text, _)| !text.starts_with('!'))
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
        texts.iter().try_for_each(|text| filter.push(text))?;
        Ok(filter)
    }
}
