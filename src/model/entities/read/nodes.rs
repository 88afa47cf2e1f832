//! Edits parsed YAML. A node that is moved keeps its location, so errors still point at where it was written.
//!
//! Keys match in any spelling, as [`same_key`] defines, unless a method says otherwise.

use super::item::same_key;
use crate::base::diagnostic::Location;
use crate::base::expr::Value as Json;
use crate::base::yaml::{Node, Pair, Value};

impl Node {
    /// Looks up a key that is the user's own, and so has no other spellings.
    pub(crate) fn exactly(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().find(|pair| pair.key == key).map(|pair| &pair.value)
    }

    pub(crate) fn scalar(text: impl Into<String>, at: &Location) -> Self {
        Self { at: at.clone(), value: Value::Scalar { text: text.into(), plain: false, has_type: false } }
    }

    pub(crate) fn list(items: impl IntoIterator<Item = Self>, at: &Location) -> Self {
        Self { at: at.clone(), value: Value::List(items.into_iter().collect()) }
    }

    /// Makes a map, leaving out the keys that have no value.
    pub(crate) fn map<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<Self>)>, at: &Location) -> Self {
        let mut map = Self { at: at.clone(), value: Value::Map(Vec::new()) };
        for (key, value) in pairs {
            map.set(key, value);
        }
        map
    }

    pub(crate) fn from_json(value: &Json, at: &Location) -> Self {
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

    /// Makes a scalar that has this node's location.
    pub(crate) fn with_text(&self, text: impl Into<String>) -> Self {
        Self::scalar(text, &self.at)
    }

    /// Makes a map with this as its one value.
    pub(crate) fn under(self, key: &str) -> Self {
        let at = self.at.clone();
        Self::map([(key, Some(self))], &at)
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value { Some(text) } else { None }
    }

    /// Tells whether this is the given word, in any of its spellings.
    pub(crate) fn is(&self, word: &str) -> bool {
        self.text().is_some_and(|text| same_key(text, word))
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    pub(crate) fn is_empty(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::Scalar { text, .. } => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(pairs) => pairs.is_empty(),
        }
    }

    pub(crate) fn has_expression(&self) -> bool {
        self.text().is_some_and(|text| text.contains("${{") || text.contains("<+"))
            || self.children().into_iter().any(Self::has_expression)
    }

    /// Roughly, the bytes that a copy takes.
    pub(crate) fn weight(&self) -> usize {
        100 + self.text().map_or(0, str::len) + self.children().into_iter().map(Self::weight).sum::<usize>()
    }

    pub(crate) fn children(&self) -> Vec<&Self> {
        match &self.value {
            Value::List(items) => items.iter().collect(),
            _ => self.pairs().iter().map(|pair| &pair.value).collect(),
        }
    }

    pub(crate) fn children_mut(&mut self) -> Vec<&mut Self> {
        if self.is_list() {
            return self.items_mut().iter_mut().collect();
        }
        self.pairs_mut().iter_mut().map(|pair| &mut pair.value).collect()
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().find(|pair| same_key(&pair.key, key)).map(|pair| &pair.value)
    }

    /// Returns the text at the end of a path of keys.
    pub(crate) fn text_at(&self, path: &[&str]) -> Option<&str> {
        let mut node = self;
        for key in path {
            node = node.get(key)?;
        }
        node.text()
    }

    /// Tells whether a map has any of these keys.
    pub(crate) fn has(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.get(key).is_some())
    }

    /// Returns what a stage, step or other item is called.
    pub(crate) fn id(&self) -> Option<&str> {
        ["id", "identifier", "name"].iter().find_map(|key| self.get(key)?.text())
    }

    pub(crate) fn pairs_mut(&mut self) -> &mut [Pair] {
        if let Value::Map(pairs) = &mut self.value { pairs } else { &mut [] }
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.pairs_mut().iter_mut().find(|pair| same_key(&pair.key, key)).map(|pair| &mut pair.value)
    }

    /// Lists a list's items, or one value as a list of one.
    pub(crate) fn items(&self) -> &[Self] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn items_mut(&mut self) -> &mut [Self] {
        match self.value {
            Value::Null => &mut [],
            Value::List(ref mut items) => items,
            _ => std::slice::from_mut(self),
        }
    }

    /// Lists the items under a key.
    pub(crate) fn items_of(&mut self, key: &str) -> &mut [Self] {
        match self.get_mut(key) {
            Some(list) => list.items_mut(),
            None => &mut [],
        }
    }

    /// Removes a key, and returns its value. An empty value counts as none.
    pub(crate) fn take(&mut self, key: &str) -> Option<Self> {
        let Value::Map(pairs) = &mut self.value else { return None };
        let index = pairs.iter().position(|pair| same_key(&pair.key, key))?;
        let value = pairs.remove(index).value;
        if value.is_empty() { None } else { Some(value) }
    }

    /// Removes a key, and returns the value at the end of the path that starts with it.
    pub(crate) fn take_at(&mut self, path: &[&str]) -> Option<Self> {
        let mut node = self.take(path[0])?;
        for key in &path[1..] {
            node = node.take(key)?;
        }
        Some(node)
    }

    pub(crate) fn discard(&mut self, keys: &[&str]) {
        for key in keys {
            self.take(key);
        }
    }

    /// Adds or replaces a key, spelt exactly so. Without a value it does nothing.
    pub(crate) fn set(&mut self, key: &str, value: impl Into<Option<Self>>) {
        let Some(value) = value.into() else { return };
        if matches!(self.value, Value::Null) {
            self.value = Value::Map(Vec::new());
        }
        if let Value::Map(pairs) = &mut self.value {
            pairs.retain(|pair| pair.key != key);
            pairs.push(Pair { key: key.to_owned(), at: value.at.clone(), value });
        }
    }

    /// Returns a key's value, adding the key if it is missing. A list or a scalar has no keys, and returns itself.
    pub(crate) fn entry(&mut self, key: &str) -> &mut Self {
        if self.get(key).is_none() {
            self.set(key, Self { at: self.at.clone(), value: Value::Null });
        }
        match self.pairs().iter().position(|pair| same_key(&pair.key, key)) {
            Some(at) => &mut self.pairs_mut()[at].value,
            None => self,
        }
    }

    pub(crate) fn rename(&mut self, from: &str, to: &str) {
        for pair in self.pairs_mut() {
            if same_key(&pair.key, from) {
                pair.key = to.to_owned();
            }
        }
    }

    /// Adds another map's keys. A key that both have is then there twice, and is reported when the map is read.
    pub(crate) fn absorb(&mut self, other: impl Into<Option<Self>>) {
        if let Value::Map(pairs) = &mut self.value
            && let Some(Self { value: Value::Map(more), .. }) = other.into()
        {
            pairs.extend(more);
        }
    }

    /// Moves what is under `key` up beside it.
    pub(crate) fn lift(&mut self, key: &str) {
        if self.get(key).is_some_and(|inner| inner.is_map() || inner.is_empty()) {
            let inner = self.take(key);
            self.absorb(inner);
        }
    }
}
