//! The advice that comes with an error.

use std::fmt;
use std::ops::Deref;

use indexmap::IndexSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::diagnostic::nearest;

const MOST_LISTED: usize = 20;

/// What to do about a problem. Any text converts to a hint, and in JSON a hint is only its text.
///
/// A hint that lists choices knows them, so that those which a reader may not see can be left out. To keep that, add to
/// a hint with [`Hint::preceded_by`] and [`Hint::followed_by`], and not with `format!`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hint {
    text: String,
    suggests_spelling: bool,
    choices: Option<Box<ChoiceList>>,
}

/// The parts of a hint that lists choices.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ChoiceList {
    before: String,
    /// Whether there were too many choices to list them all.
    is_partial: bool,
    names: Vec<String>,
    after: String,
}

impl ChoiceList {
    fn into_hint(self) -> Hint {
        let Self { before, is_partial, names, after } = &self;
        let verb = if *is_partial { "include" } else { "are" };
        let text = format!("{before}the choices {verb}: {}{after}", names.join(", "));
        Hint { text, suggests_spelling: false, choices: Some(self.into()) }
    }
}

impl Hint {
    pub fn did_you_mean(name: impl fmt::Display) -> Self {
        Self { text: format!("did you mean `{name}`?"), suggests_spelling: true, choices: None }
    }

    /// Suggests the candidate that `name` is most likely a typo for, or else lists the candidates.
    pub fn choose_from<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let distinct: IndexSet<&str> = candidates.into_iter().collect();
        if let Some(nearest) = nearest(name, distinct.iter().copied()) {
            return Self::did_you_mean(nearest);
        }
        if distinct.is_empty() {
            return "there are none".into();
        }
        let is_partial = distinct.len() > MOST_LISTED;
        let names = distinct.into_iter().take(MOST_LISTED).map(str::to_owned).collect();
        ChoiceList { before: String::new(), is_partial, names, after: String::new() }.into_hint()
    }

    /// Tells whether the hint does nothing but name what the user most likely meant to write.
    pub fn suggests_spelling(&self) -> bool {
        self.suggests_spelling
    }

    pub fn preceded_by(self, words: &str) -> Self {
        match self.choices {
            Some(list) => ChoiceList { before: format!("{words}{}", list.before), ..*list }.into_hint(),
            None => format!("{words}{}", self.text).into(),
        }
    }

    pub fn followed_by(self, words: &str) -> Self {
        match self.choices {
            Some(list) => ChoiceList { after: format!("{}{words}", list.after), ..*list }.into_hint(),
            None => format!("{}{words}", self.text).into(),
        }
    }

    pub fn lists_choices(&self) -> bool {
        self.choices.is_some()
    }

    /// Returns the hint without its hidden choices. Returns `None` if no choice is left, or if the words around the
    /// list are hidden.
    pub fn without_choices(&self, is_hidden: impl Fn(&str) -> bool) -> Option<Self> {
        let mut list = ChoiceList::clone(self.choices.as_ref()?);
        list.names.retain(|name| !is_hidden(name));
        if list.names.is_empty() || is_hidden(&list.before) || is_hidden(&list.after) {
            return None;
        }
        Some(list.into_hint())
    }
}

impl<T: Into<String>> From<T> for Hint {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Deref for Hint {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Serialize for Hint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Hint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_can_be_left_out_of_a_hint_that_has_been_added_to() {
        let hint = Hint::choose_from("x", ["dev", "staging", "prod"]).preceded_by("for api: ").followed_by("; or not");
        assert_eq!(serde_json::json!(hint), "for api: the choices are: dev, staging, prod; or not");

        let without = |hidden: &[&str]| hint.without_choices(|text| hidden.iter().any(|name| text.contains(name)));
        assert_eq!(without(&["prod"]).as_deref(), Some("for api: the choices are: dev, staging; or not"));
        assert_eq!(without(&["dev", "staging", "prod"]), None);
        assert_eq!(without(&["api"]), None);
    }
}
