//! Reads typed values out of YAML nodes, and reports what does not fit.
//!
//! A reader that returns `None` has reported why, unless it says otherwise. Its caller goes on, so that one pass finds
//! all the errors in a file.

use std::cell::RefCell;
use std::sync::LazyLock;

use super::fields::Fields;
use crate::base::diagnostic::{Code, Diagnostic, Hint, Location};
use crate::base::expr::{self, Condition, ExprError, Template};
use crate::base::time::{Period, parse_duration};
use crate::base::yaml::{self, Node, Pair, Value};
use crate::model::entities::{Name, Tags, Variables};

/// A node, and the list that its problems go to.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    node: &'a Node,
    problems: &'a RefCell<Vec<Diagnostic>>,
}

impl<'a> Item<'a> {
    pub fn new(node: &'a Node, problems: &'a RefCell<Vec<Diagnostic>>) -> Self {
        Self { node, problems }
    }

    pub fn pairs(self) -> &'a [Pair] {
        self.node.pairs()
    }

    /// Makes an item of another node, whose problems go to the same list.
    pub fn child(self, node: &'a Node) -> Self {
        Self { node, ..self }
    }

    /// Returns an empty item, which stands for a map that was left out.
    pub fn nothing(self) -> Self {
        static NOTHING: LazyLock<Node> = LazyLock::new(|| Node { at: Location::default(), value: Value::Null });
        self.child(&NOTHING)
    }

    pub fn problems(self) -> &'a RefCell<Vec<Diagnostic>> {
        self.problems
    }

    pub fn node(self) -> &'a Node {
        self.node
    }

    pub fn is_empty(self) -> bool {
        self.node.is_empty()
    }

    pub fn at(self) -> &'a Location {
        &self.node.at
    }

    pub fn report(self, diagnostic: Diagnostic) {
        self.problems.borrow_mut().push(diagnostic);
    }

    /// Reports a value that does not fit.
    pub fn reject(self, message: impl Into<String>, hint: impl Into<Hint>) {
        self.report(Diagnostic::error(Code::InvalidValue, self.at(), message).hint(hint));
    }

    /// As [`Self::reject`], but returns `None`, so that a reader can end with it.
    pub fn invalid<T>(self, message: impl Into<String>, hint: impl Into<Hint>) -> Option<T> {
        self.reject(message, hint);
        None
    }

    /// Reports, as an error, something that belay does not support. Returns `None`.
    pub fn unsupported<T>(self, what: &str, hint: &str) -> Option<T> {
        let message = format!("belay does not support {what}");
        self.report(Diagnostic::error(Code::Unsupported, self.at(), message).hint(hint));
        None
    }

    fn expected<T>(self, wanted: &str, hint: &str) -> Option<T> {
        let found = match &self.node.value {
            Value::Null => "nothing".to_owned(),
            Value::Scalar { text, .. } => {
                let first_line = text.lines().next().unwrap_or_default();
                let start: String = first_line.chars().take(60).collect();
                format!("`{start}`")
            }
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
        };
        self.invalid(format!("expected {wanted}, found {found}"), hint)
    }

    pub fn is_null(self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub fn is_map(self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    /// Looks at a key's value, without counting the key as read and without reporting anything.
    pub fn peek(self, key: &str) -> Option<Self> {
        self.node.get(key).map(|value| self.child(value))
    }

    /// Returns a scalar's text. Unlike [`Self::text`], this reports nothing.
    pub fn as_text(self) -> Option<&'a str> {
        match &self.node.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Tells whether this is the given word, in any of its spellings.
    pub fn is(self, word: &str) -> bool {
        self.as_text().is_some_and(|text| same_key(text, word))
    }

    pub fn text(self) -> Option<&'a str> {
        match self.as_text() {
            Some(text) if text.contains('\0') => self.invalid("text cannot hold a NUL character", "remove it"),
            Some(text) => Some(text),
            None => {
                let hint = "write one value; put quotes around one that has `: ` in it or starts with { or [";
                self.expected("text", hint)
            }
        }
    }

    /// Reads text that must be known before any run, so it cannot hold an expression.
    pub fn literal(self) -> Option<String> {
        match self.template()?.as_literal() {
            Some(text) => Some(text.to_owned()),
            None => {
                let problem =
                    Diagnostic::error(Code::Unsupported, self.at(), "belay does not support an expression here");
                self.report(problem.about_expression().hint("write the value itself"));
                None
            }
        }
    }

    /// Reads the id or name of an entity.
    pub fn name(self) -> Option<Name> {
        let text = self.literal()?;
        if text.trim().is_empty() || text.chars().count() > 128 || text.contains(char::is_control) {
            return self.invalid("a name must be one line of 1 to 128 characters", "choose another name");
        }
        Some(Name { text, at: self.at().clone() })
    }

    /// Reads text that may hold expressions.
    pub fn template(self) -> Option<Template> {
        self.template_of(self.text()?)
    }

    /// Parses text that was made from this item.
    pub fn template_of(self, text: &str) -> Option<Template> {
        self.expression(Template::parse(text, self.at().clone()))
    }

    pub fn condition(self) -> Option<Condition> {
        self.condition_of(self.text()?)
    }

    pub fn condition_of(self, text: &str) -> Option<Condition> {
        self.expression(Condition::parse(text, self.at().clone()))
    }

    pub fn count(self) -> Option<usize> {
        match self.literal()?.parse() {
            Ok(count) => Some(count),
            Err(_) => self.expected("a whole number", "write one such as `3`"),
        }
    }

    /// Reads a duration that may be zero. Zero gives `None`, and is no error.
    pub fn delay(self) -> Option<Period> {
        let text = self.as_text().unwrap_or_default();
        let is_zero = self.is("0") || parse_duration(text).is_ok_and(|duration| duration.is_zero());
        if is_zero { None } else { self.period() }
    }

    fn expression<T>(self, parsed: Result<T, ExprError>) -> Option<T> {
        match parsed {
            Ok(expression) => Some(expression),
            Err(error) => {
                self.report(error.diagnostic(self.at()));
                None
            }
        }
    }

    pub fn boolean(self) -> Option<bool> {
        match self.as_text().map(str::to_ascii_lowercase).as_deref() {
            Some("true") => Some(true),
            Some("false") => Some(false),
            _ => self.expected("true or false", "write `true` or `false`"),
        }
    }

    /// Reads a duration that is longer than zero.
    pub fn period(self) -> Option<Period> {
        match Period::try_from(self.literal()?) {
            Ok(period) if period.0.is_zero() => {
                self.invalid("this duration is zero", "give a longer one, or leave it out")
            }
            Ok(period) => Some(period),
            Err(error) => self.invalid(error.to_string(), "give a number and a unit"),
        }
    }

    /// Reads one of a fixed set of words.
    pub fn choice<T: Copy>(self, what: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        if let Some((_, value)) = choices.iter().find(|(word, _)| same_key(word, text)) {
            return Some(*value);
        }
        let hint = Hint::choose_from(text, choices.iter().map(|(word, _)| *word));
        self.invalid(format!("unknown {what} `{text}`"), hint)
    }

    /// Reads a list, or one value as a list of one.
    pub fn items(self) -> Vec<Self> {
        match &self.node.value {
            Value::Null => Vec::new(),
            Value::List(nodes) => nodes.iter().map(|node| self.child(node)).collect(),
            _ => vec![self],
        }
    }

    /// Reads each item of a list, leaving out those that cannot be read.
    pub fn each<T>(self, read: impl FnMut(Self) -> Option<T>) -> Vec<T> {
        let mut all: Vec<T> = self.items().into_iter().filter_map(read).collect();
        // Thousands of these are kept, and most have one item.
        all.shrink_to_fit();
        all
    }

    /// Reads a map whose keys are the user's own.
    pub fn entries(self) -> Vec<(Name, Self)> {
        if !self.is_map() && !self.is_null() {
            self.expected::<()>("a map", "write `name: value` pairs, indented under the key");
        }
        let entry = |pair: &'a Pair| (Name { text: pair.key.clone(), at: pair.at.clone() }, self.child(&pair.value));
        self.node.pairs().iter().map(entry).collect()
    }

    /// Reads each value of a map whose keys are the user's own, leaving out those that cannot be read.
    pub fn each_entry<T>(self, mut read: impl FnMut(Self) -> Option<T>) -> Vec<(Name, T)> {
        let mut all = Vec::new();
        for (name, item) in self.entries() {
            if let Some(value) = read(item) {
                all.push((name, value));
            }
        }
        all
    }

    /// Reads a map with known keys. Any key that `read` does not ask for is reported.
    pub fn fields<T>(self, what: &'static str, read: impl FnOnce(&mut Fields<'a>) -> Option<T>) -> Option<T> {
        if !self.is_map() && !self.is_null() {
            return self.expected(&format!("the keys of {what}"), "write `key: value` pairs, indented under the key");
        }
        let mut fields = Fields::new(self, what);
        let value = read(&mut fields);
        fields.finish();
        value
    }

    /// Reads any value. Unquoted numbers and booleans are typed unless that would change their text.
    pub fn json(self) -> expr::Value {
        match &self.node.value {
            Value::Null => expr::Value::Null,
            Value::Scalar { text, plain: true, .. } if let Some(value) = number_or_boolean(text) => value,
            Value::Scalar { text, .. } => text.clone().into(),
            Value::List(_) => self.items().into_iter().map(Self::json).collect(),
            Value::Map(_) => self.entries().into_iter().map(|(key, item)| (key.text, item.json())).collect(),
        }
    }

    /// Reads any value as kubectl would.
    pub fn as_manifest(self) -> expr::Value {
        match &self.node.value {
            Value::Scalar { text, plain: true, .. } => yaml::typed(text).unwrap_or_else(|| text.as_str().into()),
            Value::List(_) => self.items().into_iter().map(Self::as_manifest).collect(),
            Value::Map(_) => self.entries().into_iter().map(|(key, item)| (key.text, item.as_manifest())).collect(),
            _ => self.json(),
        }
    }

    /// Reads a map of tags, or a list of tags without values.
    pub fn tags(self) -> Tags {
        if self.is_list() {
            return self.each(Self::text).into_iter().map(|tag| (tag.to_owned(), String::new())).collect();
        }
        let tags = self.each_entry(|item| if item.is_null() { Some("") } else { item.text() });
        tags.into_iter().map(|(name, value)| (name.text, value.to_owned())).collect()
    }

    /// Reads a map of variables. A variable without a value is empty text.
    pub fn variables(self) -> Variables {
        let mut variables = Variables::new();
        for (name, item) in self.entries() {
            if name.text.is_empty() || name.text.contains(['=', '\0', '@']) {
                let message = format!("`{}` cannot name a variable", name.text);
                let problem = Diagnostic::error(Code::InvalidValue, &name.at, message);
                self.report(problem.hint("use letters, digits and underscores"));
            }
            let value = if item.is_null() { Template::parse("", name.at).ok() } else { item.template() };
            if let Some(value) = value {
                variables.insert(name.text, value);
            }
        }
        variables
    }
}

/// Returns `None` for text such as `1.10`, which would be written differently as a number.
fn number_or_boolean(text: &str) -> Option<expr::Value> {
    let value: expr::Value = text.parse().ok()?;
    let keeps_its_text = (value.is_number() || value.is_boolean()) && expr::text_of(&value) == text;
    if keeps_its_text { Some(value) } else { None }
}

/// Compares keys without regard to case, `-` or `_`. So `deploy-to`, `deploy_to` and `deployTo` are one key.
pub fn same_key(a: &str, b: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes().filter(|byte| !matches!(byte, b'-' | b'_')).map(|byte| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}
