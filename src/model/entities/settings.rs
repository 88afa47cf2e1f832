//! The optional `belay.yaml`, which says where entities are looked for.

use std::cell::RefCell;
use std::path::Path;

use super::item::Item;
use super::{Name, slips};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::snapshot::Filter;
use crate::base::yaml;

pub const SETTINGS_FILE: &str = "belay.yaml";

#[derive(Debug, Default)]
pub struct Settings {
    include: Filter,
    exclude: Filter,
    /// Each path as it is written, with whether it is under `include`.
    paths: Vec<(bool, Name)>,
}

impl Settings {
    /// Reads the settings. A `belay.yaml` may hold entities as well, which are left to their reader.
    pub fn read(bytes: &[u8]) -> Result<Self, Vec<Diagnostic>> {
        let (text, _) = yaml::decode(bytes);
        let problems = RefCell::new(Vec::new());
        let mut settings = Self::default();
        for document in yaml::parse(&SETTINGS_FILE.into(), &text) {
            let Some(node) = &document.root else {
                problems.borrow_mut().extend(document.problems);
                continue;
            };
            let root = Item::new(node, &problems);
            if super::Kind::all().any(|kind| root.peek(kind.key()).is_some()) || root.peek("stages").is_some() {
                if let Some(list) = root.peek("include").or(root.peek("exclude")) {
                    let problem = Diagnostic::error(Code::NotAnEntity, list.at(), "settings stand beside an entity");
                    root.report(problem.hint("put a line with `---` between them"));
                }
                continue;
            }
            problems.borrow_mut().extend(document.problems.iter().cloned().chain(slips::joined_items(node, &document)));
            root.fields("belay.yaml", |fields| {
                fields.ignore(&["version"]);
                fields.or_default("include", |list| settings.extend(true, list));
                fields.or_default("exclude", |list| settings.extend(false, list));
                Some(())
            });
        }
        let problems = problems.into_inner();
        if problems.is_empty() { Ok(settings) } else { Err(problems) }
    }

    pub fn may_hold_entities(&self, path: &Path) -> bool {
        (self.include.is_empty() || self.include.matches(path)) && !self.exclude.matches(path)
    }

    pub fn excludes(&self, path: &Path) -> bool {
        self.exclude.matches(path)
    }

    pub fn paths(&self) -> &[(bool, Name)] {
        &self.paths
    }

    fn extend(&mut self, is_included: bool, list: Item) {
        for item in list.items() {
            let Some(text) = item.text() else { continue };
            let filter = if is_included { &mut self.include } else { &mut self.exclude };
            if let Err(error) = filter.push(text) {
                item.invalid::<()>(error.to_string(), error.hint());
            }
            self.paths.push((is_included, Name { text: text.to_owned(), at: item.at().clone() }));
        }
    }
}
