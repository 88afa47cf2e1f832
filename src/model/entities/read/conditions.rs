//! Turns Harness's `{key, operator, value}` conditions into expressions.

use super::item::Item;
use crate::base::expr::{Value, quote, term};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Equals,
    In,
    StartsWith,
    EndsWith,
    Contains,
    Regex,
}

/// One condition.
pub struct Test<'a> {
    pub key: Item<'a>,
    pub operator: Operator,
    pub is_negated: bool,
    pub value: &'a str,
}

/// Each word, with its operator and whether that is negated.
const OPERATORS: [(&str, (Operator, bool)); 11] = [
    ("Equals", (Operator::Equals, false)),
    ("NotEquals", (Operator::Equals, true)),
    ("In", (Operator::In, false)),
    ("NotIn", (Operator::In, true)),
    ("StartsWith", (Operator::StartsWith, false)),
    ("EndsWith", (Operator::EndsWith, false)),
    ("Contains", (Operator::Contains, false)),
    ("DoesNotContain", (Operator::Contains, true)),
    ("Regex", (Operator::Regex, false)),
    ("not equals", (Operator::Equals, true)),
    ("not in", (Operator::In, true)),
];

impl<'a> Test<'a> {
    pub fn read(item: Item<'a>) -> Option<Self> {
        item.fields("a condition", |fields| {
            let key = fields.require("key");
            let value = fields.get("value");
            let (operator, is_negated) = fields.require("operator")?.choice("operator", &OPERATORS)?;
            if operator == Operator::Regex {
                crate::model::entities::pipeline::inputs::pattern(value?)?;
            }
            let key = key?;
            let value = match value {
                Some(value) => value.text()?,
                None => "",
            };
            Some(Self { key, operator, is_negated, value })
        })
    }

    /// Lists the values to compare with. Only `In` has several.
    pub fn values(&self) -> Vec<&'a str> {
        if self.operator == Operator::In { self.value.split(',').map(str::trim).collect() } else { vec![self.value] }
    }

    /// Writes the test as an expression. `subject` is an expression that gives text.
    pub fn about(&self, subject: &str) -> String {
        let value = term(&self.value.into());
        let test = match self.operator {
            Operator::Equals | Operator::In => format!("{subject} in {}", term(&Value::from(self.values()))),
            Operator::StartsWith => format!("{subject}.startsWith({value})"),
            Operator::EndsWith => format!("{subject}.endsWith({value})"),
            Operator::Contains => format!("{subject}.contains({value})"),
            Operator::Regex => format!("{subject}.matches({})", quote(self.value)),
        };
        if self.is_negated { format!("!({test})") } else { format!("({test})") }
    }
}

/// Reads a condition as an expression. `subject` gives the expression for a key.
pub fn read(item: Item, subject: impl Fn(&str) -> Option<String>) -> Option<String> {
    let test = Test::read(item)?;
    let subject = subject(test.key.text()?)?;
    Some(test.about(&subject))
}
