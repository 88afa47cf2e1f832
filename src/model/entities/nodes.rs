//! Edits parsed YAML. What is moved keeps the place that it was written, for errors to point at.

use super::item::same_key;
use crate::base::diagnostic::Location;
use crate::base::yaml::{Node, Pair, Value};

impl Node {
    /// Looks up a key that is the user's own, and so has no other spellings.
    pub(super) fn exactly(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().find(|pair| pair.key == key).map(|pair| &pair.value)
    }

    pub(super) fn scalar(text: impl Into<String>, at: &Location) -> Self {
        Self { at: at.clone(), value: Value::Scalar { text: text.into(), plain: false, has_type: false } }
    }

    pub(super) fn list(items: impl IntoIterator<Item = Self>, at: &Location) -> Self {
        Self { at: at.clone(), value: Value::List(items.into_iter().collect()) }
    }

    /// Leaves out the keys that have no value.
    pub(super) fn map<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<Self>)>, at: &Location) -> Self {
        let mut map = Self { at: at.clone(), value: Value::Map(Vec::new()) };
        pairs.into_iter().for_each(|(key, value)| map.set(key, value));
        map
    }

    pub(super) fn from_json(value: &crate::base::expr::Value, at: &Location) -> Self {
        use crate::base::expr::Value as Json;
        let pair = |(key, value): (&String, &Json)| Pair {
            key: key.clone(),
            at: at.clone(),
            value: Self::from_json(value, at),
        };
        let value = match value {
            Json::Null => Value::Null,
            Json::String(text) => Value::Scalar { text: text.clone(), plain: false, has_type: false },
            Json::Array(items) => Value::List(items.iter().map(|item| Self::from_json(item, at)).collect()),
            Json::Object(fields) => Value::Map(fields.iter().map(pair).collect()),
            plain => Value::Scalar { text: plain.to_string(), plain: true, has_type: false },
        };
        Self { at: at.clone(), value }
    }

    /// Makes other text, as if it were written here.
    pub(super) fn saying(&self, text: impl Into<String>) -> Self {
        Self::scalar(text, &self.at)
    }

    /// Makes a map with this as its one value.
    pub(super) fn under(self, key: &str) -> Self {
        let at = self.at.clone();
        Self::map([(key, Some(self))], &at)
    }

    pub(super) fn text(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value { Some(text) } else { None }
    }

    pub(super) fn is(&self, word: &str) -> bool {
        self.text().is_some_and(|text| same_key(text, word))
    }

    pub(super) fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    pub(super) fn is_empty(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::Scalar { text, .. } => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(pairs) => pairs.is_empty(),
        }
    }

    pub(super) fn has_expression(&self) -> bool {
        self.text().is_some_and(|text| text.contains("${{") || text.contains("<+"))
            || self.children().into_iter().any(Self::has_expression)
    }

    /// Roughly, the bytes that a copy takes.
    pub(super) fn weight(&self) -> usize {
        100 + self.text().map_or(0, str::len) + self.children().into_iter().map(Self::weight).sum::<usize>()
    }

    pub(super) fn children(&self) -> Vec<&Self> {
        match &self.value {
            Value::List(items) => items.iter().collect(),
            _ => self.pairs().iter().map(|pair| &pair.value).collect(),
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().find(|pair| same_key(&pair.key, key)).map(|pair| &pair.value)
    }

    /// Returns the text at the end of a path of keys.
    pub(super) fn text_at(&self, path: &[&str]) -> Option<&str> {
        path.iter().try_fold(self, |node, key| node.get(key))?.text()
    }

    pub(super) fn has(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.get(key).is_some())
    }

    /// Returns what a stage, step or other item is called.
    pub(super) fn id(&self) -> Option<&str> {
        ["id", "identifier", "name"].iter().find_map(|key| self.get(key)?.text())
    }

    pub(super) fn pairs_mut(&mut self) -> &mut [Pair] {
        if let Value::Map(pairs) = &mut self.value { pairs } else { &mut [] }
    }

    pub(super) fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.pairs_mut().iter_mut().find(|pair| same_key(&pair.key, key)).map(|pair| &mut pair.value)
    }

    /// Lists a list's items, or one value as a list of one.
    pub(super) fn items(&self) -> &[Self] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(super) fn items_mut(&mut self) -> &mut [Self] {
        match self.value {
            Value::Null => &mut [],
            Value::List(ref mut items) => items,
            _ => std::slice::from_mut(self),
        }
    }

    pub(super) fn items_of(&mut self, key: &str) -> &mut [Self] {
        self.get_mut(key).map_or(&mut [], Self::items_mut)
    }

    /// Removes a key. An empty value counts as none.
    pub(super) fn take(&mut self, key: &str) -> Option<Self> {
        let Value::Map(pairs) = &mut self.value else { return None };
        let pair = pairs.remove(pairs.iter().position(|pair| same_key(&pair.key, key))?);
        Some(pair.value).filter(|value| !value.is_empty())
    }

    /// Removes a key, and returns the value at the end of the path that starts with it.
    pub(super) fn take_at(&mut self, path: &[&str]) -> Option<Self> {
        path[1..].iter().try_fold(self.take(path[0])?, |mut node, key| node.take(key))
    }

    pub(super) fn discard(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| drop(self.take(key)));
    }

    /// Adds or replaces a key, spelt exactly so. Without a value it does nothing.
    pub(super) fn set(&mut self, key: &str, value: impl Into<Option<Self>>) {
        let Some(value) = value.into() else { return };
        if matches!(self.value, Value::Null) {
            self.value = Value::Map(Vec::new());
        }
        if let Value::Map(pairs) = &mut self.value {
            pairs.retain(|pair| pair.key != key);
            pairs.push(Pair { key: key.to_owned(), at: value.at.clone(), value });
        }
    }

    /// Returns a key's value, which is made if it is not there.
    pub(super) fn entry(&mut self, key: &str) -> &mut Self {
        if self.get(key).is_none() {
            self.set(key, Self { at: self.at.clone(), value: Value::Null });
        }
        match self.pairs().iter().position(|pair| same_key(&pair.key, key)) {
            Some(at) => &mut self.pairs_mut()[at].value,
            None => self,
        }
    }

    pub(super) fn rename(&mut self, from: &str, to: &str) {
        self.pairs_mut().iter_mut().filter(|pair| same_key(&pair.key, from)).for_each(|pair| pair.key = to.to_owned());
    }

    /// Adds another map's keys. One that both have is then there twice, which its reader reports.
    pub(super) fn absorb(&mut self, other: impl Into<Option<Self>>) {
        if let (Value::Map(pairs), Some(Self { value: Value::Map(more), .. })) = (&mut self.value, other.into()) {
            pairs.extend(more);
        }
    }

    /// Moves what is under `key` up beside it.
    pub(super) fn lift(&mut self, key: &str) {
        let inner = self.get(key).is_some_and(|inner| inner.is_map() || inner.is_empty()).then(|| self.take(key));
        self.absorb(inner.flatten());
    }
}
