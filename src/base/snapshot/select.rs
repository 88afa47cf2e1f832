//! Finds the files that a path or glob names, through symbolic links.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::{Entry, File, Filter, PathError, Pattern, Tree};

/// Files by the path that they were reached by.
pub type Files = BTreeMap<PathBuf, File>;

const MOST_LINKS: usize = 40;
const DEEPEST_FOLDER: usize = 256;
/// Links to folders can multiply a small tree without ever looping.
const MOST_VISITS: usize = 1_000_000;

/// Files by the path that they were reached by, each with its real path.
type Matches = BTreeMap<PathBuf, ResolvedFile>;

struct ResolvedFile {
    file: File,
    real_path: PathBuf,
}

/// What a path leads to once links are followed.
enum Resolved<'a> {
    Nothing,
    File(ResolvedFile),
    Folder { tree: &'a Tree, real_path: Vec<OsString> },
}

/// A snapshot, or a view of one that records what is looked up.
pub trait SelectFiles {
    /// See [`Tree::select`].
    fn select(&self, pattern: &Pattern) -> Result<Files, PathError>;

    /// See [`Tree::file_at`].
    fn file_at(&self, path: &Path) -> Option<File>;
}

impl SelectFiles for Tree {
    fn select(&self, pattern: &Pattern) -> Result<Files, PathError> {
        Self::select(self, pattern)
    }

    fn file_at(&self, path: &Path) -> Option<File> {
        Self::file_at(self, path)
    }
}

impl Tree {
    /// Returns the files that a pattern names. A path that is not there names nothing.
    pub fn select(&self, pattern: &Pattern) -> Result<Files, PathError> {
        Ok(without_real_paths(search(self, pattern)?))
    }

    /// Returns the file at a path, with links followed. It lists no folder.
    pub fn file_at(&self, path: &Path) -> Option<File> {
        match resolve(self, &[], path, path) {
            Ok(Resolved::File(found)) => Some(found.file),
            _ => None,
        }
    }

    /// Returns the files that a filter includes.
    pub fn select_all(&self, filter: &Filter) -> Result<Files, PathError> {
        Ok(without_real_paths(search_all(self, filter)?))
    }

    /// Returns where the files that a filter includes really are, once links are followed.
    pub fn real_paths(&self, filter: &Filter) -> Result<Vec<PathBuf>, PathError> {
        Ok(search_all(self, filter)?.into_values().map(|resolved| resolved.real_path).collect())
    }

    /// Returns the files behind the link at `path`.
    pub fn select_link(&self, path: &Path) -> Result<Files, PathError> {
        self.select(&Pattern { base: path.into(), rest: None })
    }

    /// Returns where the files behind the link at `path` really are.
    pub fn real_paths_behind(&self, path: &Path) -> Result<Vec<PathBuf>, PathError> {
        let matches = search(self, &Pattern { base: path.into(), rest: None })?;
        Ok(matches.into_values().map(|resolved| resolved.real_path).collect())
    }
}

fn without_real_paths(matches: Matches) -> Files {
    matches.into_iter().map(|(path, resolved)| (path, resolved.file)).collect()
}

fn search_all(root: &Tree, filter: &Filter) -> Result<Matches, PathError> {
    let mut matches = Matches::new();
    for rule in &filter.rules {
        if rule.excludes {
            matches.retain(|path, _| !rule.pattern.matches(path));
        } else {
            matches.append(&mut search(root, &rule.pattern)?);
        }
    }
    Ok(matches)
}

fn search(root: &Tree, pattern: &Pattern) -> Result<Matches, PathError> {
    let mut search = Search { root, pattern, matches: Matches::new(), visits: 0, open_folders: Vec::new() };
    search.visit(&pattern.base, resolve(root, &[], &pattern.base, &pattern.base))?;
    Ok(search.matches)
}

/// Follows `path`, and any links on the way, from the real folder `start`. Errors name `shown_path`.
fn resolve<'a>(root: &'a Tree, start: &[OsString], path: &Path, shown_path: &Path) -> Result<Resolved<'a>, PathError> {
    // A stack, so the next component is the last.
    let mut pending: Vec<Component> = path.components().rev().collect();
    pending.extend(start.iter().rev().map(|name| Component::Normal(name)));
    let mut entered: Vec<(OsString, &Tree)> = Vec::new();
    let mut links_followed = 0;
    while let Some(component) = pending.pop() {
        let name = match component {
            Component::Normal(name) => name,
            Component::CurDir => continue,
            Component::ParentDir if !entered.is_empty() => {
                entered.pop();
                continue;
            }
            _ => return Err(PathError::Escapes(shown_path.into())),
        };
        let folder = entered.last().map_or(root, |(_, tree)| tree);
        match folder.entries.get(name) {
            Some(Entry::File(file)) if pending.is_empty() => {
                let real_path = entered.iter().map(|(folder, _)| folder.as_os_str()).chain([name]).collect();
                return Ok(Resolved::File(ResolvedFile { file: *file, real_path }));
            }
            Some(Entry::File(_)) | None => return Ok(Resolved::Nothing),
            Some(Entry::Folder(tree)) => entered.push((name.into(), tree)),
            Some(Entry::MissingSubmodule(_)) => return Err(PathError::Submodule(shown_path.into())),
            Some(Entry::Link(_)) if links_followed == MOST_LINKS => return Err(PathError::Loops(shown_path.into())),
            Some(Entry::Link(target)) => {
                links_followed += 1;
                pending.extend(target.components().rev());
            }
        }
    }
    let tree = entered.last().map_or(root, |(_, tree)| tree);
    let real_path = entered.into_iter().map(|(name, _)| name).collect();
    Ok(Resolved::Folder { tree, real_path })
}

/// A depth-first walk below a pattern's base.
struct Search<'a> {
    root: &'a Tree,
    pattern: &'a Pattern,
    matches: Matches,
    visits: usize,
    /// The real paths of the folders that the search is inside.
    open_folders: Vec<Vec<OsString>>,
}

impl Search<'_> {
    fn visit(&mut self, path: &Path, resolved: Result<Resolved, PathError>) -> Result<(), PathError> {
        self.visits += 1;
        if self.visits > MOST_VISITS {
            return Err(PathError::Loops(path.into()));
        }
        match resolved {
            Ok(Resolved::Nothing) => Ok(()),
            Ok(Resolved::File(file)) => {
                if self.pattern.matches(path) {
                    self.matches.insert(path.into(), file);
                }
                Ok(())
            }
            Ok(Resolved::Folder { tree, real_path }) => self.visit_folder(path, tree, &real_path),
            Err(error) => self.fail_if_selected(path, error),
        }
    }

    fn visit_folder(&mut self, path: &Path, tree: &Tree, real_path: &[OsString]) -> Result<(), PathError> {
        let is_already_open = self.open_folders.iter().any(|open| open == real_path);
        if is_already_open || self.open_folders.len() > DEEPEST_FOLDER {
            return self.fail_if_selected(path, PathError::Loops(path.into()));
        }
        self.open_folders.push(real_path.to_vec());
        for name in tree.entries.keys() {
            let child = path.join(name);
            self.visit(&child, resolve(self.root, real_path, Path::new(name), &child))?;
        }
        self.open_folders.pop();
        Ok(())
    }

    /// A bad link is an error at the pattern's base, or where the pattern matches. A wildcard may pass by any other.
    fn fail_if_selected(&self, path: &Path, error: PathError) -> Result<(), PathError> {
        let is_base = self.open_folders.is_empty();
        if is_base || self.pattern.matches(path) { Err(error) } else { Ok(()) }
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
}
