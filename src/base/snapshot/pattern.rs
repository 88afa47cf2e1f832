//! Paths and globs as users write them.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

/// The matcher panics when its regular expression is too large or too deep, so globs have these limits.
const LONGEST_GLOB: usize = 512;
const MOST_BRACES: usize = 16;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// Why a path or glob names no files.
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

/// A path or glob. A pattern that matches a folder matches everything in it.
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
        let literal_count = parts.iter().take_while(|part| !part.contains(WILDCARDS)).count();
        let (literal_parts, glob_parts) = parts.split_at(literal_count);
        let rest = if glob_parts.is_empty() { None } else { Some(compile_glob(&glob_parts.join("/"))?) };
        Ok(Self { base: literal_parts.iter().collect(), rest })
    }

    /// Tells whether `path` is in the base of the pattern `text`. This is much cheaper than making the pattern.
    pub fn may_match(text: &str, path: &Path) -> bool {
        let mut names = path.as_os_str().as_encoded_bytes().split(|byte| *byte == b'/');
        for part in text.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if names.next() != Some(part.as_bytes()) {
                return part.contains(WILDCARDS);
            }
            if part.contains(WILDCARDS) {
                break;
            }
        }
        true
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Tells whether the pattern matches `path`, or a folder that `path` is in.
    pub fn matches(&self, path: &Path) -> bool {
        let Ok(below_base) = path.strip_prefix(&self.base) else { return false };
        let Some(glob) = &self.rest else { return true };
        below_base.ancestors().any(|ancestor| !ancestor.as_os_str().is_empty() && glob.is_match(ancestor))
    }
}

pub(super) fn compile_glob(text: &str) -> Result<GlobMatcher, PathError> {
    let invalid = |reason: String| PathError::Invalid(text.chars().take(80).collect(), reason);
    if text.len() > LONGEST_GLOB || text.matches('{').count() > MOST_BRACES {
        return Err(invalid("it is too long".into()));
    }
    // People write `**.js` for any script at any depth.
    let normalized = match text.strip_prefix("**.") {
        Some(extension) => format!("**/*.{extension}"),
        None => text.to_owned(),
    };
    match GlobBuilder::new(&normalized).literal_separator(true).build() {
        Ok(glob) => Ok(glob.compile_matcher()),
        Err(error) => Err(invalid(error.kind().to_string())),
    }
}
