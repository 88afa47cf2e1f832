//! Finds the files that a path or glob names, through symbolic links.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::{Entry, File, Filter, PathError, Pattern, Tree};

/// Files by the path that they were reached by.
pub type Files = BTreeMap<PathBuf, File>;

/// Files as in [`Files`], each with its real path.
type Located = BTreeMap<PathBuf, (File, PathBuf)>;

const MOST_LINKS: usize = 40;
/// Links to folders can multiply a small tree without ever looping.
const MOST_VISITS: usize = 1_000_000;

/// What a path leads to once links are followed.
enum Found<'a> {
    File(File, PathBuf),
    Folder(&'a Tree, Vec<OsString>),
}

impl Tree {
    /// Returns the files that a pattern names. A path that is not there names nothing.
    pub fn select(&self, pattern: &Pattern) -> Result<Files, PathError> {
        Ok(self.search(pattern)?.into_iter().map(|(path, (file, _))| (path, file)).collect())
    }

    fn search(&self, pattern: &Pattern) -> Result<Located, PathError> {
        let mut search = Search { root: self, pattern, files: Located::new(), visits: 0, open: Vec::new() };
        search.visit(&pattern.base, self.resolve(&[], &pattern.base, &pattern.base))?;
        Ok(search.files)
    }

    /// Returns the files that a filter lets through.
    pub fn select_all(&self, filter: &Filter) -> Result<Files, PathError> {
        Ok(self.search_all(filter)?.into_iter().map(|(path, (file, _))| (path, file)).collect())
    }

    /// Returns where the files that a filter lets through really are, once links are followed.
    pub fn real_paths(&self, filter: &Filter) -> Result<Vec<PathBuf>, PathError> {
        Ok(self.search_all(filter)?.into_values().map(|(_, real)| real).collect())
    }

    fn search_all(&self, filter: &Filter) -> Result<Located, PathError> {
        let mut files = Located::new();
        for (included, pattern) in &filter.0 {
            if *included {
                files.append(&mut self.search(pattern)?);
            } else {
                files.retain(|path, _| !pattern.matches(path));
            }
        }
        Ok(files)
    }

    /// Returns the files behind the link at `path`.
    pub fn select_link(&self, path: &Path) -> Result<Files, PathError> {
        self.select(&Pattern { base: path.into(), rest: None })
    }

    /// Follows `path` from the real folder `start`. Errors speak of `shown`.
    fn resolve(&self, start: &[OsString], path: &Path, shown: &Path) -> Result<Option<Found<'_>>, PathError> {
        let mut pending: Vec<Component> = path.components().rev().collect();
        pending.extend(start.iter().rev().map(|name| Component::Normal(name)));
        let mut trail: Vec<(OsString, &Tree)> = Vec::new();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            let name = match part {
                Component::Normal(name) => name,
                Component::CurDir => continue,
                Component::ParentDir if trail.pop().is_some() => continue,
                _ => return Err(PathError::Escapes(shown.into())),
            };
            match trail.last().map_or(self, |(_, tree)| tree).entries.get(name) {
                None => return Ok(None),
                Some(Entry::File(file)) => {
                    let real = trail.iter().map(|(folder, _)| folder.as_os_str()).chain([name]).collect();
                    return Ok(pending.is_empty().then_some(Found::File(*file, real)));
                }
                Some(Entry::Folder(tree)) => trail.push((name.into(), tree)),
                Some(Entry::MissingSubmodule(_)) => return Err(PathError::Submodule(shown.into())),
                Some(Entry::Link(_)) if links == MOST_LINKS => return Err(PathError::Loops(shown.into())),
                Some(Entry::Link(target)) => {
                    links += 1;
                    pending.extend(target.components().rev());
                }
            }
        }
        let tree = trail.last().map_or(self, |(_, tree)| tree);
        Ok(Some(Found::Folder(tree, trail.into_iter().map(|(name, _)| name).collect())))
    }
}

struct Search<'a> {
    root: &'a Tree,
    pattern: &'a Pattern,
    files: Located,
    visits: usize,
    /// The real paths of the folders that the search is inside.
    open: Vec<Vec<OsString>>,
}

impl Search<'_> {
    fn visit(&mut self, path: &Path, found: Result<Option<Found>, PathError>) -> Result<(), PathError> {
        self.visits += 1;
        if self.visits > MOST_VISITS {
            return Err(PathError::Loops(path.into()));
        }
        let found = found.and_then(|found| match &found {
            Some(Found::Folder(_, real)) if self.open.contains(real) || self.open.len() > 256 => {
                Err(PathError::Loops(path.into()))
            }
            _ => Ok(found),
        });
        match found {
            Ok(Some(Found::File(file, real))) if self.pattern.matches(path) => {
                self.files.insert(path.into(), (file, real));
            }
            Ok(Some(Found::Folder(tree, real))) => {
                self.open.push(real.clone());
                for name in tree.entries.keys() {
                    let inner = path.join(name);
                    self.visit(&inner, self.root.resolve(&real, Path::new(name), &inner))?;
                }
                self.open.pop();
            }
            // A bad link that a wildcard merely passes by is not this pattern's problem.
            Err(error) if self.open.is_empty() || self.pattern.matches(path) => return Err(error),
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::memory::Memory;
    use super::*;

    fn select(fixture: &str, patterns: &[&str]) -> Result<Vec<String>, PathError> {
        let files = Memory::default().add(fixture).select_all(&Filter::new(patterns)?)?;
        Ok(files.keys().map(|path| path.display().to_string()).collect())
    }

    #[test]
    fn patterns_name_files_folders_and_globs() {
        let tree = "#- a/x.sh\n#- a/b/y.sh\n#- a/b/é \"z\".txt\n#- ab/x.sh";
        assert_eq!(select(tree, &["./a/x.sh"]).unwrap(), ["a/x.sh"]);
        assert_eq!(select(tree, &["a/*.sh"]).unwrap(), ["a/x.sh"]);
        assert_eq!(select(tree, &["a", "!**.sh"]).unwrap(), ["a/b/é \"z\".txt"]);
        assert_eq!(select(tree, &["*/b/**", "!a/b/é*"]).unwrap(), ["a/b/y.sh"]);
        assert_eq!(select(tree, &["missing"]).unwrap(), [""; 0]);
    }

    #[test]
    fn links_are_followed_to_their_content() {
        let tree = "#- svc/a/shared -> ../../common\n#- common/t.yaml\n#- common/u -> t.yaml";
        assert_eq!(select(tree, &["svc/a"]).unwrap(), ["svc/a/shared/t.yaml", "svc/a/shared/u"]);
    }

    #[test]
    fn loops_escapes_and_missing_submodules_are_errors() {
        assert_eq!(select("#- a -> b\n#- b -> a", &["a"]), Err(PathError::Loops("a".into())));
        assert_eq!(select("#- d/up -> ..\n#- f", &["d"]), Err(PathError::Loops("d/up/d".into())));
        assert_eq!(select("#- d/l -> ../../x", &["d"]), Err(PathError::Escapes("d/l".into())));
        assert_eq!(select("#- l -> /etc/hosts", &["l"]), Err(PathError::Escapes("l".into())));
        assert_eq!(select("#- m (submodule)", &["m/k8s"]), Err(PathError::Submodule("m/k8s".into())));
    }

    #[test]
    fn a_ref_pattern_does_not_cover_deeper_names() {
        let filter =
            super::super::NameFilter::try_from(["main", "release/*", "!release/old"].map(String::from).to_vec())
                .unwrap();
        let matching = ["main", "main/x", "release/1", "release/1/x", "release/old"].map(|name| filter.matches(name));
        assert_eq!(matching, [true, false, true, false, false]);
    }
}
