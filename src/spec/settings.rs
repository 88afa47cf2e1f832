//! The optional `belay.yaml`, which says where entities are looked for.

use std::cell::RefCell;
use std::path::Path;

use super::item::Item;
use crate::diagnostic::Diagnostic;
use crate::snapshot::Filter;
use crate::yaml;

pub const SETTINGS_FILE: &str = "belay.yaml";

#[derive(Debug, Default)]
pub struct Settings {
    include: Filter,
    exclude: Filter,
}

impl Settings {
    /// Reads the settings. A `belay.yaml` may hold entities as well, which are left to their reader.
    pub fn read(bytes: &[u8]) -> Result<Self, Vec<Diagnostic>> {
        let (text, _) = yaml::decode(bytes);
        let problems = RefCell::new(Vec::new());
        let mut settings = Self::default();
        for document in yaml::parse(&SETTINGS_FILE.into(), &text) {
            let root = document.root.as_ref().map(|root| Item::new(root, &problems));
            if root.is_some_and(|root| {
                super::Kind::all().any(|kind| root.peek(kind.key()).is_some()) || root.peek("stages").is_some()
            }) {
                continue;
            }
            problems.borrow_mut().extend(document.problems);
            let Some(root) = root else { continue };
            root.fields("belay.yaml", |fields| {
                fields.ignore(&["version"]);
                fields.or_default("include", |list| extend(&mut settings.include, list));
                fields.or_default("exclude", |list| extend(&mut settings.exclude, list));
                Some(())
            });
        }
        let problems = problems.into_inner();
        if problems.is_empty() { Ok(settings) } else { Err(problems) }
    }

    pub fn may_hold_entities(&self, path: &Path) -> bool {
        (self.include.is_empty() || self.include.matches(path)) && !self.exclude.matches(path)
    }
}

fn extend(filter: &mut Filter, list: Item) {
    list.each(|item| {
        filter.push(item.text()?).map_or_else(|error| item.invalid(error.to_string(), error.hint()), Some)
    });
}
