//! Reads typed values out of YAML nodes, and reports what does not fit.

use std::cell::RefCell;
use std::sync::LazyLock;

use super::fields::Fields;
use super::{Name, Tags, Variables};
use crate::base::diagnostic::{Code, Diagnostic, Location, suggest};
use crate::base::expr::{self, Condition, ExprError, Template};
use crate::base::time::Period;
use crate::base::yaml::{Node, Pair, Value};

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

    pub fn child(self, node: &'a Node) -> Self {
        Self { node, ..self }
    }

    /// Stands for a map that was left out.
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
    pub fn reject(self, message: impl Into<String>, hint: impl Into<String>) {
        self.report(Diagnostic::error(Code::InvalidValue, self.at(), message).hint(hint));
    }

    /// As [`Self::reject`], but returns `None`, so that a reader can end with it.
    pub fn invalid<T>(self, message: impl Into<String>, hint: impl Into<String>) -> Option<T> {
        self.reject(message, hint);
        None
    }

    pub fn unsupported<T>(self, what: &str, hint: &str) -> Option<T> {
        self.report(
            Diagnostic::error(Code::Unsupported, self.at(), format!("belay does not support {what}")).hint(hint),
        );
        None
    }

    fn expected<T>(self, wanted: &str, hint: &str) -> Option<T> {
        let found = match &self.node.value {
            Value::Null => "nothing".to_owned(),
            Value::Scalar { text, .. } => {
                format!("`{}`", text.lines().next().unwrap_or_default().chars().take(60).collect::<String>())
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

    /// Looks at a map's value without reading the map.
    pub fn peek(self, key: &str) -> Option<Self> {
        self.node.pairs().iter().find(|pair| same_key(&pair.key, key)).map(|pair| self.child(&pair.value))
    }

    /// Looks at a scalar without reporting anything else.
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
            None => self
                .expected("text", "write one value; put quotes around one that has `: ` in it or starts with { or ["),
        }
    }

    /// Reads text that must be known before any run, so it cannot hold an expression.
    pub fn literal(self) -> Option<String> {
        match self.template()?.as_literal() {
            Some(text) => Some(text.to_owned()),
            None => self.unsupported("an expression here", "write the value itself"),
        }
    }

    pub fn name(self) -> Option<Name> {
        let text = self.literal()?;
        if text.trim().is_empty() || text.chars().count() > 128 || text.contains(char::is_control) {
            return self.invalid("a name must be one line of 1 to 128 characters", "choose another name");
        }
        Some(Name { text, at: self.at().clone() })
    }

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
        self.literal()?.parse().ok().or_else(|| self.expected("a whole number", "write one such as `3`"))
    }

    /// Reads a duration, and gives `None` for zero.
    pub fn delay(self) -> Option<Period> {
        let is_zero = self.is("0")
            || crate::base::time::parse_duration(self.as_text().unwrap_or_default()).is_ok_and(|d| d.is_zero());
        if is_zero { None } else { self.period() }
    }

    fn expression<T>(self, parsed: Result<T, ExprError>) -> Option<T> {
        parsed.map_err(|error| self.report(error.diagnostic(self.at()))).ok()
    }

    pub fn boolean(self) -> Option<bool> {
        match self.as_text().map(str::to_ascii_lowercase).as_deref() {
            Some("true") => Some(true),
            Some("false") => Some(false),
            _ => self.expected("true or false", "write `true` or `false`"),
        }
    }

    pub fn period(self) -> Option<Period> {
        match Period::try_from(self.literal()?) {
            Ok(period) if period.0.is_zero() => {
                self.invalid("this duration is zero", "give a longer one, or leave it out")
            }
            Ok(period) => Some(period),
            Err(message) => self.invalid(message, "give a number and a unit"),
        }
    }

    /// Reads one of a fixed set of words.
    pub fn choice<T: Copy>(self, what: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        let found = choices.iter().find(|(word, _)| same_key(word, text)).map(|(_, value)| *value);
        found.or_else(|| {
            self.invalid(format!("unknown {what} `{text}`"), suggest(text, choices.iter().map(|(word, _)| *word)))
        })
    }

    /// Reads a list, or one value as a list of one.
    pub fn items(self) -> Vec<Self> {
        match &self.node.value {
            Value::Null => Vec::new(),
            Value::List(nodes) => nodes.iter().map(|node| self.child(node)).collect(),
            _ => vec![self],
        }
    }

    pub fn each<T>(self, read: impl FnMut(Self) -> Option<T>) -> Vec<T> {
        let mut all = Vec::from_iter(self.items().into_iter().filter_map(read));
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
            Value::Scalar { text, plain, .. } => match text.parse::<expr::Value>() {
                Ok(value) if *plain && (value.is_number() || value.is_boolean()) && expr::text_of(&value) == *text => {
                    value
                }
                _ => text.clone().into(),
            },
            Value::List(_) => self.items().into_iter().map(Self::json).collect(),
            Value::Map(_) => self.entries().into_iter().map(|(key, item)| (key.text, item.json())).collect(),
        }
    }

    /// Reads any value as kubectl would.
    pub fn as_manifest(self) -> expr::Value {
        match &self.node.value {
            Value::Scalar { text, plain: true, .. } => {
                crate::base::yaml::typed(text).unwrap_or_else(|| text.as_str().into())
            }
            Value::List(_) => self.items().into_iter().map(Self::as_manifest).collect(),
            Value::Map(_) => self.entries().into_iter().map(|(key, item)| (key.text, item.as_manifest())).collect(),
            _ => self.json(),
        }
    }

    pub fn tags(self) -> Tags {
        if self.is_list() {
            return self.each(Self::text).into_iter().map(|tag| (tag.to_owned(), String::new())).collect();
        }
        let value = |item: Self| if item.is_null() { Some("") } else { item.text() };
        self.entries().into_iter().filter_map(|(key, item)| Some((key.text, value(item)?.to_owned()))).collect()
    }

    pub fn variables(self) -> Variables {
        let entries = self.entries();
        let variable = |(name, item): (Name, Self)| {
            if name.text.is_empty() || name.text.contains(['=', '\0', '@']) {
                let problem =
                    Diagnostic::error(Code::InvalidValue, &name.at, format!("`{}` cannot name a variable", name.text));
                self.report(problem.hint("use letters, digits and underscores"));
            }
            let value = if item.is_null() { Template::parse("", name.at).ok() } else { item.template() };
            Some((name.text, value?))
        };
        entries.into_iter().filter_map(variable).collect()
    }
}

/// `deploy-to`, `deploy_to` and `deployTo` are one key.
pub fn same_key(a: &str, b: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes().filter(|byte| !matches!(byte, b'-' | b'_')).map(|byte| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}
