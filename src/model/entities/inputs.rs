//! Typed inputs, and the checking of values given for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::item::Item;
use crate::base::expr::{Datum, Template, Value, parse_json, text_of};

pub type Inputs = BTreeMap<String, Input>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Input {
    #[serde(rename = "type")]
    pub kind: InputType,
    pub required: bool,
    pub default: Option<Value>,
    /// A default that is worked out from other values.
    pub computed: Option<Template>,
    /// Set by `value`: no run may give another.
    pub fixed: bool,
    pub choices: Vec<Value>,
    pub pattern: Option<String>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Whether it takes several of `choices`, with commas between.
    pub multiple: bool,
    /// Whether a person is asked for it when a step needs it.
    pub asked: bool,
    /// Whether it stands for a `<+input>`, and so concerns only the deployments that read it.
    pub hole: bool,
}

/// Marks the declarations that are made for `<+input>`.
pub const HOLE: &str = "x-hole";

/// The end of a long name will do, as `tag` does for `api.tag`.
pub fn is_given_by(declared: &str, given: &str) -> bool {
    declared.strip_suffix(given).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// An overlay names its artifact's source even where the service leaves no choice.
pub fn is_hint(given: &str) -> bool {
    given.ends_with(".source")
}

/// Of several values, the one with the longest name counts. A name that `is_whole`, as some input's
/// own, stands for no other.
pub fn given_for<'a, T>(
    given: &'a BTreeMap<String, T>,
    declared: &str,
    is_whole: impl Fn(&str) -> bool,
) -> Option<&'a T> {
    let mut endings = declared.match_indices('.').map(|(at, _)| &declared[at + 1..]);
    given.get(declared).or_else(|| endings.find_map(|ending| given.get(ending).filter(|_| !is_whole(ending))))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InputType {
    #[default]
    String,
    Number,
    Integer,
    Boolean,
    Array,
    Object,
    Duration,
    /// Its value is a secret's id, and it reads as that secret.
    Secret,
    /// Only a template can be given these two.
    Step,
    Stage,
}

const LONGEST_VALUE: usize = 64 << 10;

impl Input {
    /// An input that is used without being declared.
    pub fn undeclared() -> Self {
        Self { required: true, ..Self::default() }
    }

    /// Tells whether a run cannot do without a value for it.
    pub fn needs_value(&self) -> bool {
        self.required && self.default.is_none() && self.computed.is_none()
    }

    /// The value when a run gives none: the default, or the type's empty value if it is optional.
    pub fn fallback(&self) -> Option<Value> {
        let empty = match self.kind {
            InputType::String | InputType::Duration | InputType::Secret => "".into(),
            InputType::Number | InputType::Integer => 0.into(),
            InputType::Boolean => false.into(),
            InputType::Array | InputType::Step | InputType::Stage => Value::Array(Vec::new()),
            InputType::Object => Value::Object(serde_json::Map::new()),
        };
        self.default.clone().or((!self.required).then_some(empty))
    }

    /// `preset` is what a push gives it.
    pub fn datum(&self, name: &str, given: Option<Value>, preset: Option<&Template>) -> Datum {
        let outside = |value: Value| match value.as_str() {
            Some(id) if self.kind == InputType::Secret && !id.is_empty() => Datum::Secret(id.to_owned()),
            _ => Datum::Outside(value),
        };
        let preset = preset.filter(|_| !self.fixed);
        let given = given.or_else(|| self.check(&preset?.as_literal()?.into()).ok());
        let computed = || preset.or(self.computed.as_ref()).cloned().map(Datum::Template);
        let value = given.map(outside).or_else(computed).or_else(|| self.fallback().map(outside));
        Datum::Input(name.to_owned(), value.map(Box::new))
    }

    /// Checks a value that a run gives, and converts text to the input's type.
    pub fn accept(&self, given: &Value) -> Result<Value, String> {
        if self.fixed {
            return Err("is fixed by `value` in the pipeline".to_owned());
        }
        self.check(given)
    }

    fn check(&self, given: &Value) -> Result<Value, String> {
        let text = text_of(given);
        if text.len() > LONGEST_VALUE || text.contains('\0') {
            return Err("must be at most 64 KiB, with no NUL character".to_owned());
        }
        let value = self.kind.convert(given, &text)?;
        let parts = match &value {
            Value::Array(items) => items.iter().map(text_of).collect(),
            _ if self.multiple => text.split(',').map(|part| part.trim().to_owned()).collect(),
            one => vec![text_of(one)],
        };
        if !self.choices.is_empty()
            && parts.iter().any(|part| self.choices.iter().all(|choice| text_of(choice) != *part))
        {
            let choices: Vec<String> = self.choices.iter().map(text_of).collect();
            return Err(format!("must be one of {}, not `{text}`", choices.join(", ")));
        }
        let mismatch =
            self.pattern.as_ref().filter(|pattern| !whole_match(pattern).is_ok_and(|regex| regex.is_match(&text)));
        if let Some(pattern) = mismatch {
            return Err(format!("must match `{pattern}`, and `{text}` does not"));
        }
        match (value.as_f64(), self.min, self.max) {
            (Some(number), Some(min), _) if number < min => Err(format!("must be at least {min}, not {text}")),
            (Some(number), _, Some(max)) if number > max => Err(format!("must be at most {max}, not {text}")),
            _ => Ok(value),
        }
    }
}

impl InputType {
    pub fn is_structure(self) -> bool {
        matches!(self, Self::Step | Self::Stage)
    }

    fn convert(self, given: &Value, text: &str) -> Result<Value, String> {
        let parsed = parse_json(text).ok();
        let (value, wanted) = match self {
            Self::Step | Self::Stage => (Some(given.clone()), ""),
            Self::Secret => {
                let is_id =
                    text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) && !text.starts_with('.');
                (is_id.then(|| text.into()), "the id of a secret")
            }
            Self::String => ((!given.is_array() && !given.is_object()).then(|| text.into()), "text"),
            // A whole number that is too large would silently lose digits.
            Self::Number => (
                text.parse()
                    .ok()
                    .filter(|number: &Value| number.is_i64() || number.is_number() && text.contains(['.', 'e', 'E'])),
                "a number",
            ),
            Self::Integer => (parsed.filter(Value::is_i64), "a whole number"),
            Self::Boolean => (text.to_ascii_lowercase().parse::<bool>().ok().map(Value::Bool), "true or false"),
            Self::Object => (parsed.filter(Value::is_object), "a JSON object"),
            Self::Duration => {
                (crate::base::time::parse_duration(text).ok().map(|_| text.into()), "a duration such as 90s")
            }
            Self::Array if text.starts_with(['[', '{']) => {
                (parsed.filter(Value::is_array), "a JSON list, or values with commas between")
            }
            Self::Array => (Some(text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()), ""),
        };
        value.ok_or_else(|| format!("must be {wanted}, not `{text}`"))
    }
}

pub fn whole_match(pattern: &str) -> Result<regex::Regex, regex::Error> {
    regex::Regex::new(&format!("^(?:{pattern})$"))
}

pub fn read(item: Item) -> Inputs {
    item.entries().into_iter().filter_map(|(name, item)| Some((name.text, input(item)?))).collect()
}

const TYPES: [(&str, InputType); 14] = [
    ("string", InputType::String),
    ("number", InputType::Number),
    ("boolean", InputType::Boolean),
    ("array", InputType::Array),
    ("object", InputType::Object),
    ("duration", InputType::Duration),
    ("choice", InputType::String),
    ("integer", InputType::Integer),
    ("secret", InputType::Secret),
    ("step", InputType::Step),
    ("stage", InputType::Stage),
    ("connector", InputType::String),
    ("service", InputType::String),
    ("environment", InputType::String),
];

pub fn input(item: Item) -> Option<Input> {
    item.fields("an input", |fields| {
        fields.ignore(&["description", "label", "ui", "oneof"]);
        fields.without_effect(&["items", "properties"]);
        let kind = fields.get("type").and_then(|kind| kind.choice("input type", &TYPES));
        let mut flag = |key| fields.get(key).and_then(Item::boolean) == Some(true);
        if flag("mask") && kind != Some(InputType::Secret) {
            item.unsupported::<()>("masking an input", "write `type: secret`, and give it the id of a secret");
        }
        let mut input = Input {
            multiple: flag("multiple"),
            asked: flag("execution_input"),
            hole: item.peek(HOLE).is_some(),
            kind: kind.unwrap_or_default(),
            required: fields.get("required").and_then(Item::boolean).unwrap_or(false),
            pattern: fields.get("pattern").and_then(pattern),
            ..Input::default()
        };
        let choices = fields.any(&["enum", "options"]).map(|list| {
            list.each(|choice| if input.kind == InputType::Array { Some(choice.json()) } else { value(choice, &input) })
        });
        input.choices = choices.unwrap_or_default();
        if let Some(validation) = fields.get("validation") {
            read_validation(validation, &mut input);
        }
        let fixed = fields.get("value");
        input.fixed = fixed.is_some();
        if let Some(default) = fixed
            .or(fields.get("default"))
            .filter(|default| input.fixed || !default.is("") || input.kind == InputType::String)
        {
            input.computed =
                default.as_text().and_then(|_| default.template()).filter(|text| text.as_literal().is_none());
            input.default = input.computed.is_none().then(|| value(default, &input)).flatten();
        }
        Some(input)
    })
}

fn read_validation(item: Item, input: &mut Input) {
    let number =
        |item: Item| item.json().as_f64().or_else(|| item.invalid("expected a number", "write digits without quotes"));
    item.fields("`validation`", |fields| {
        fields.without_effect(&["message"]);
        input.pattern = fields.get("regex").and_then(pattern).or(input.pattern.take());
        input.min = fields.get("min").and_then(number);
        input.max = fields.get("max").and_then(number);
        Some(())
    });
}

fn value(item: Item, input: &Input) -> Option<Value> {
    let written = item.as_text().map_or_else(|| item.json(), |text| text.replace("$${{", "${{").into());
    input
        .check(&written)
        .map_or_else(|why| item.invalid(format!("this value {why}"), "change the value, or the input's `type`"), Some)
}

pub fn pattern(item: Item) -> Option<String> {
    let text = item.text()?;
    match whole_match(text) {
        Ok(_) => Some(text.to_owned()),
        Err(error) => item.invalid(
            "this is not a valid regular expression",
            error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "),
        ),
    }
}
