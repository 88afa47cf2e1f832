//! The optional `belay.yaml`, which says where entities are looked for.

use std::path::Path;

use super::slips;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::snapshot::Filter;
use crate::base::yaml;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Kind, Name, Problems};

pub const SETTINGS_FILE: &str = "belay.yaml";

#[derive(Debug, Default)]
pub struct Settings {
    include: Filter,
    exclude: Filter,
    written_includes: Vec<Name>,
    written_excludes: Vec<Name>,
}

impl Settings {
    /// Reads the settings. A `belay.yaml` may hold entities as well, which are left to their own reader.
    pub fn read(bytes: &[u8]) -> Result<Self, Vec<Diagnostic>> {
        let text = yaml::decode(bytes).text;
        let problems = Problems::default();
        let mut settings = Self::default();
        for document in yaml::parse(&SETTINGS_FILE.into(), &text) {
            let Some(node) = &document.root else {
                problems.borrow_mut().extend(document.problems);
                continue;
            };
            let root = Item::new(node, &problems);
            if is_entity(root) {
                refuse_settings_beside_entity(root);
                continue;
            }
            problems.borrow_mut().extend_from_slice(&document.problems);
            problems.borrow_mut().extend(slips::joined_items(node, &document));
            settings.add_document(root);
        }
        let problems = problems.into_inner();
        if problems.is_empty() { Ok(settings) } else { Err(problems) }
    }

    fn add_document(&mut self, root: Item) {
        root.fields("belay.yaml", |fields| {
            fields.ignore(&["version"]);
            self.written_includes.extend(fields.list(&["include"], |item| add_pattern(&mut self.include, item)));
            self.written_excludes.extend(fields.list(&["exclude"], |item| add_pattern(&mut self.exclude, item)));
            Some(())
        });
    }

    pub fn may_hold_entities(&self, path: &Path) -> bool {
        (self.include.is_empty() || self.include.matches(path)) && !self.exclude.matches(path)
    }

    pub fn excludes(&self, path: &Path) -> bool {
        self.exclude.matches(path)
    }

    /// Lists the paths under `include`, as they are written.
    pub fn written_includes(&self) -> &[Name] {
        &self.written_includes
    }

    /// Lists the paths under `exclude`, as they are written.
    pub fn written_excludes(&self) -> &[Name] {
        &self.written_excludes
    }

    pub fn is_empty(&self) -> bool {
        self.written_includes.is_empty() && self.written_excludes.is_empty()
    }
}

fn is_entity(root: Item) -> bool {
    Kind::all().any(|kind| root.peek(kind.key()).is_some()) || root.peek("stages").is_some()
}

fn refuse_settings_beside_entity(root: Item) {
    if let Some(list) = root.peek("include").or(root.peek("exclude")) {
        let problem = Diagnostic::error(Code::NotAnEntity, list.at(), "settings stand beside an entity");
        root.report(problem.hint("put a line with `---` between them"));
    }
}

/// Adds a path or glob to a filter, and returns it as it is written.
fn add_pattern(filter: &mut Filter, item: Item) -> Option<Name> {
    let text = item.text()?;
    if let Err(error) = filter.push(text) {
        item.reject(error.to_string(), error.hint());
    }
    Some(Name { text: text.to_owned(), at: item.at().clone() })
}
