//! Reads a map whose keys belay knows, so that none is dropped silently.

use super::item::{Item, same_key};
use crate::base::diagnostic::{Code, Diagnostic, Hint};
use crate::base::yaml::Pair;
use crate::model::entities::{Identity, Name, Variables};

/// A map that is being read. At the end, each key that nothing has asked for is reported as unknown.
pub struct Fields<'a> {
    pub item: Item<'a>,
    /// What the map is, for messages, as in "a service".
    what: &'static str,
    /// The keys to suggest for a misspelt one.
    asked: Vec<&'static str>,
    /// For each of the map's keys, whether it has been read.
    taken: Vec<bool>,
    /// The required keys that are absent.
    missing: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn new(item: Item<'a>, what: &'static str) -> Self {
        Self { item, what, asked: Vec::new(), taken: vec![false; item.pairs().len()], missing: Vec::new() }
    }

    /// Returns the value of a key, unless it is absent or empty.
    pub fn get(&mut self, key: &'static str) -> Option<Item<'a>> {
        self.any(&[key])
    }

    /// Returns the value of a key that has several spellings. The first is the one that hints suggest.
    pub fn any(&mut self, spellings: &[&'static str]) -> Option<Item<'a>> {
        self.asked.push(spellings[0]);
        self.take(spellings).map(|pair| self.item.child(&pair.value)).filter(|item| !item.is_null())
    }

    /// As [`Self::any`], but an empty value is an error. It is for a key whose absence would deploy something else, or
    /// somewhere else.
    ///
    /// Only the first spelling is held to that, as Harness's exports write out their empty keys.
    pub fn filled(&mut self, spellings: &[&'static str]) -> Option<Item<'a>> {
        let key = spellings[0];
        if let Some(empty) = self.item.peek(key).filter(|item| item.is_null()) {
            empty.reject(format!("`{key}` is empty"), "give it a value, or remove the key");
        }
        self.any(spellings)
    }

    /// Returns the value of a key that means something even when it is empty.
    pub fn present(&mut self, key: &'static str) -> Option<Item<'a>> {
        self.asked.push(key);
        self.take(&[key]).map(|pair| self.item.child(&pair.value))
    }

    /// Lists those of these keys that are present, with their values. It is for keys of which a map may have only one.
    pub fn all_present(&mut self, keys: &[&'static str]) -> Vec<(&'static str, Item<'a>)> {
        let mut present = Vec::new();
        for key in keys {
            if let Some(value) = self.present(key) {
                present.push((*key, value));
            }
        }
        present
    }

    /// Returns the value of a key, and reports the key as missing if it has none.
    pub fn require(&mut self, key: &'static str) -> Option<Item<'a>> {
        let item = self.get(key);
        if item.is_none() {
            self.missing.push(key);
        }
        item
    }

    /// As [`Self::require`], for a key that has several spellings.
    pub fn require_any(&mut self, spellings: &[&'static str]) -> Option<Item<'a>> {
        self.any(spellings).or_else(|| self.require(spellings[0]))
    }

    /// Reads a boolean that is false unless it is given.
    pub fn flag(&mut self, key: &'static str) -> bool {
        self.get(key).and_then(Item::boolean).unwrap_or(false)
    }

    /// Reads each item of a list that may be absent.
    pub fn list<T>(&mut self, spellings: &[&'static str], read: impl FnMut(Item<'a>) -> Option<T>) -> Vec<T> {
        match self.any(spellings) {
            Some(list) => list.each(read),
            None => Vec::new(),
        }
    }

    /// Reads a key's value, or gives the default.
    pub fn or_default<T: Default>(&mut self, key: &'static str, read: impl FnOnce(Item<'a>) -> T) -> T {
        self.get(key).map(read).unwrap_or_default()
    }

    /// Reads those of these keys that are given, as text that may hold expressions.
    pub fn templates(&mut self, keys: &[&'static str]) -> Variables {
        let mut templates = Variables::new();
        for key in keys {
            if let Some(template) = self.get(key).and_then(Item::template) {
                templates.insert((*key).to_owned(), template);
            }
        }
        templates
    }

    /// As [`Self::templates`], for keys that have several spellings. Each value is kept under the first spelling.
    pub fn templates_by_any(&mut self, keys: &[&[&'static str]]) -> Variables {
        let mut templates = Variables::new();
        for spellings in keys {
            if let Some(template) = self.any(spellings).and_then(Item::template) {
                templates.insert(spellings[0].to_owned(), template);
            }
        }
        templates
    }

    /// Marks every spelling of a key as read, and returns the first. A second is reported as a duplicate.
    fn take(&mut self, spellings: &[&str]) -> Option<&'a Pair> {
        #[cfg(test)]
        crate::model::entities::schema::tests::TAKEN.with_borrow_mut(|taken| {
            taken.entry(self.what).or_default().extend(spellings.iter().map(|key| (*key).to_owned()))
        });
        let mut first: Option<&Pair> = None;
        for (pair, taken) in self.item.pairs().iter().zip(&mut self.taken) {
            if !spellings.iter().any(|spelling| same_key(spelling, &pair.key)) {
                continue;
            }
            *taken = true;
            match first {
                None => first = Some(pair),
                Some(first) => {
                    let message = format!("`{}` and `{}` on line {} mean the same", pair.key, first.key, first.at.line);
                    self.item.report(Diagnostic::error(Code::Duplicate, &pair.at, message).hint("keep one of the two"));
                }
            }
        }
        first
    }

    /// Returns the keys that have not been asked for, which are the user's own.
    pub fn rest(&mut self) -> Vec<(Name, Item<'a>)> {
        let mut rest = Vec::new();
        for (entry, taken) in self.item.entries().into_iter().zip(&mut self.taken) {
            if !*taken {
                rest.push(entry);
            }
            *taken = true;
        }
        rest
    }

    /// Offers keys that are read elsewhere as corrections.
    pub fn suggest(&mut self, keys: &[&'static str]) {
        self.asked.extend(keys);
    }

    /// Accepts keys that have no effect and need no warning, such as `description`.
    pub fn ignore(&mut self, keys: &[&str]) {
        for key in keys {
            self.take(&[key]);
        }
    }

    /// Warns of Harness keys that belay lacks and can safely do without.
    pub fn without_effect(&mut self, keys: &[&str]) {
        for pair in self.take_those_in_use(keys) {
            let message = format!("belay does not support `{}` on {}, and ignores it", pair.key, self.what);
            let warning = Diagnostic::warning(Code::Unsupported, &pair.at, message);
            self.item.report(warning.hint("remove it to silence this warning"));
        }
    }

    /// Refuses Harness keys that belay lacks, where going on without them would be wrong.
    /// Returns whether there was one.
    pub fn unsupported(&mut self, keys: &[&str], hint: &str) -> bool {
        let pairs = self.take_those_in_use(keys);
        for pair in &pairs {
            let message = format!("belay does not support `{}` on {}", pair.key, self.what);
            self.item.report(Diagnostic::error(Code::Unsupported, &pair.at, message).hint(hint));
        }
        !pairs.is_empty()
    }

    /// Marks these keys as read, and returns those that are not empty or switched off.
    fn take_those_in_use(&mut self, keys: &[&str]) -> Vec<&'a Pair> {
        keys.iter().filter_map(|key| self.take(&[key])).filter(|pair| asks_for_something(pair)).collect()
    }

    /// Reads the keys that every entity has. The id is `id`, else `name`, else `fallback`.
    pub fn identity(&mut self, fallback: &str) -> Identity {
        let id = self.any(&["id", "identifier"]).and_then(Item::name).map(|id| id.text);
        let name = self.get("name").and_then(Item::name).map(|name| name.text);
        self.asked.push("description");
        self.ignore(&["description", "org", "project", "orgIdentifier", "projectIdentifier"]);
        let id = id.or_else(|| name.clone()).unwrap_or_else(|| fallback.to_owned());
        let name = name.unwrap_or_else(|| id.clone());
        Identity { id, name, tags: self.or_default("tags", Item::tags), renamed_from: None }
    }

    /// Reads the identity of an entity whose id is part of a target's history, and so may have `renamed_from`.
    pub fn renamable_identity(&mut self, fallback: &str) -> Identity {
        let mut identity = self.identity(fallback);
        identity.renamed_from = self.get("renamed_from").and_then(Item::name).map(|name| name.text);
        identity
    }

    /// Reports the unknown keys, or else the missing ones. Keys that start with `x-` are the user's to use freely.
    pub fn finish(self) {
        let mut has_unknown_key = false;
        for (pair, taken) in self.item.pairs().iter().zip(&self.taken) {
            if *taken || pair.key.starts_with("x-") {
                continue;
            }
            has_unknown_key = true;
            let message = format!("unknown key `{}` on {}", pair.key, self.what);
            let hint = Hint::choose_from(&pair.key, self.asked.iter().copied().filter(|key| !key.starts_with("x-")));
            self.item.report(Diagnostic::error(Code::UnknownKey, &pair.at, message).hint(hint));
        }
        // A key that is missing beside an unknown one is most often the same mistake.
        if has_unknown_key {
            return;
        }
        for key in &self.missing {
            let problem = Diagnostic::error(Code::MissingKey, self.item.at(), format!("{} needs `{key}`", self.what));
            self.item.report(problem.hint(format!("add `{key}:` with a value")));
        }
    }
}

/// Generated files write out every key, even those that are empty or switched off.
fn asks_for_something(pair: &Pair) -> bool {
    !pair.value.is_empty() && pair.value.text() != Some("false") && pair.value.text_at(&["enabled"]) != Some("false")
}
