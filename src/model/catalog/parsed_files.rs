//! Finds and parses the files that may hold entities or policies.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::parallel;
use crate::base::snapshot::{Entry, Filter, ObjectId, Objects, Tree, TreeDiff, path_text};
use crate::model::entities::{self, Document, Entity, GitStore, ParsedFile, Pipeline, SETTINGS_FILE, Settings};

/// How many files a thread parses at a time.
const FILES_AT_ONCE: usize = 64;

/// Every YAML and Rego file of a snapshot. They are kept so that the next snapshot parses only what changed.
#[derive(Debug)]
pub(super) struct ParsedFiles {
    by_path: BTreeMap<Arc<Path>, Parsed>,
}

#[derive(Clone, Debug)]
struct Parsed {
    content: ObjectId,
    file: Arc<ParsedFile>,
}

impl Parsed {
    fn read(path: &Path, content: ObjectId, objects: &dyn Objects) -> io::Result<Self> {
        Ok(Self { content, file: Arc::new(entities::read_file(&path_text(path), &objects.read(content)?)) })
    }
}

impl ParsedFiles {
    pub fn parse(tree: &Tree, settings: &Settings, objects: &dyn Objects, previous: Option<&Self>) -> io::Result<Self> {
        let candidates: Vec<(PathBuf, ObjectId)> = candidates(tree, settings).into_iter().collect();
        let parse = |(): &mut (), (path, content): &(PathBuf, ObjectId), objects: &dyn Objects| {
            let parsed = match previous.and_then(|previous| previous.by_path.get(path.as_path())) {
                Some(earlier) if earlier.content == *content => earlier.clone(),
                _ => Parsed::read(path, *content, objects)?,
            };
            Ok((path.as_path().into(), parsed))
        };
        let parsed = parallel::map_reading(&candidates, FILES_AT_ONCE, objects, || (), parse);
        Ok(Self { by_path: parsed.into_iter().collect::<io::Result<_>>()? })
    }

    /// Gives what [`Self::parse`] would for the new tree of `diff`. `previous` is of its old tree.
    pub fn parse_after(
        previous: &Self,
        diff: &TreeDiff,
        settings: &Settings,
        objects: &dyn Objects,
    ) -> io::Result<Self> {
        // A file that `include` leaves out is read all the same if a link leads to it.
        let may_follow_links = !settings.written_includes().is_empty() && diff.new.has_links_at(Path::new(""));
        if diff.has_changed_links || may_follow_links || diff.contains(Path::new(SETTINGS_FILE)) {
            return Self::parse(&diff.new, settings, objects, Some(previous));
        }
        let mut by_path = previous.by_path.clone();
        for path in diff.files.iter().filter(|path| is_candidate(path)) {
            by_path.remove(path.as_path());
            if let Some(Entry::File(file)) = diff.new.get(path)
                && is_searched(path, settings)
            {
                by_path.insert(path.as_path().into(), Parsed::read(path, file.id, objects)?);
            }
        }
        Ok(Self { by_path })
    }

    pub fn get(&self, path: &Path) -> Option<&ParsedFile> {
        self.by_path.get(path).map(|parsed| &*parsed.file)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &ParsedFile)> {
        self.by_path.iter().map(|(path, parsed)| (&**path, &*parsed.file))
    }

    pub fn documents(&self) -> impl Iterator<Item = &Document> {
        self.by_path.values().flat_map(|parsed| &parsed.file.documents)
    }

    /// Lists the entities as their files have them, including those that could be read only in part.
    pub fn entities(&self) -> impl Iterator<Item = &Entity> {
        self.documents().filter_map(|document| document.entity.as_ref())
    }

    /// Lists the pipelines among [`Self::entities`].
    pub fn pipelines(&self) -> impl Iterator<Item = &Arc<Pipeline>> {
        self.entities().filter_map(Entity::as_pipeline)
    }
}

/// Tells by its extension whether a file may hold entities or a policy.
pub(super) fn is_candidate(path: &Path) -> bool {
    let Some(extension) = path.extension() else { return false };
    ["yaml", "yml", "rego"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn is_searched(path: &Path, settings: &Settings) -> bool {
    !path.starts_with(GitStore::PARENT) && settings.may_hold_entities(path)
}

/// Lists the files to parse, with the id of each one's content.
fn candidates(tree: &Tree, settings: &Settings) -> BTreeMap<PathBuf, ObjectId> {
    let mut found = BTreeMap::new();
    let mut links = Vec::new();
    tree.walk(&mut |path, entry| {
        if !is_searched(path, settings) {
            return;
        }
        match entry {
            Entry::File(file) if is_candidate(path) => {
                found.insert(path.to_owned(), file.id);
            }
            Entry::Link(_) => links.push(path_text(path)),
            _ => {}
        }
    });

    // A link may lead out of what `include` lists. Each file is read once, where it really is.
    for link in links {
        let real_paths = Filter::new([link]).and_then(|filter| tree.real_paths(&filter));
        for path in real_paths.unwrap_or_default() {
            if let Some(Entry::File(file)) = tree.get(&path)
                && is_candidate(&path)
                && !settings.excludes(&path)
                && !path.starts_with(GitStore::PARENT)
            {
                found.insert(path, file.id);
            }
        }
    }
    found
}
