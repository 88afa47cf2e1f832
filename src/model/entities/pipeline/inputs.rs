//! Typed inputs, and the checking of values given for them.

use std::collections::BTreeMap;

use crate::base::expr::{Datum, Template, Value, parse_json, text_of};
use crate::base::time::parse_duration;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;

pub type Inputs = BTreeMap<String, Input>;

/// The declaration of an input.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Input {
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

/// Tells whether a value that is given under one name is for a declared input.
///
/// The end of a long name will do, as `tag` does for `api.tag`.
pub fn is_given_by(declared: &str, given: &str) -> bool {
    declared.strip_suffix(given).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Tells whether a given value may be ignored if no input takes it.
///
/// An overlay names its artifact's source even where the service leaves no choice.
pub fn is_hint(given: &str) -> bool {
    given.ends_with(".source")
}

/// Finds the value that is given for a declared input. Of several values, the one with the longest name counts.
///
/// `is_whole` tells whether a name is the full name of some input. Such a name is never short for another.
pub fn given_for<'a, T>(
    given: &'a BTreeMap<String, T>,
    declared: &str,
    is_whole: impl Fn(&str) -> bool,
) -> Option<&'a T> {
    if let Some(value) = given.get(declared) {
        return Some(value);
    }
    for (dot, _) in declared.match_indices('.') {
        let ending = &declared[dot + 1..];
        if let Some(value) = given.get(ending)
            && !is_whole(ending)
        {
            return Some(value);
        }
    }
    None
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

const MAX_VALUE_LENGTH: usize = 64 << 10;

/// Why an input refuses a value, which is `text`. A message is the rest of a sentence about the input.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("is fixed by `value` in the pipeline")]
    Fixed,
    #[error("must be at most 64 KiB, with no NUL character")]
    TooLongOrHasNul,
    /// This quotes nothing, as what was given may be the secret itself.
    #[error("must be the id of a secret, and fit any `enum` or `pattern` that it has")]
    NotASecretId,
    #[error("must be {expected}, not `{text}`")]
    WrongType { expected: &'static str, text: String },
    #[error("must be one of {}, not `{text}`", .choices.join(", "))]
    NotAChoice { choices: Vec<String>, text: String },
    #[error("must match `{pattern}`, and `{text}` does not")]
    NoMatch { pattern: String, text: String },
    #[error("must be at least {min}, not {text}")]
    TooSmall { min: f64, text: String },
    #[error("must be at most {max}, not {text}")]
    TooLarge { max: f64, text: String },
}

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
        if self.default.is_some() || self.required {
            return self.default.clone();
        }
        Some(match self.kind {
            InputType::String | InputType::Duration | InputType::Secret => "".into(),
            InputType::Number | InputType::Integer => 0.into(),
            InputType::Boolean => false.into(),
            InputType::Array | InputType::Step | InputType::Stage => Value::Array(Vec::new()),
            InputType::Object => Value::Object(serde_json::Map::new()),
        })
    }

    /// Returns what expressions read as this input: the run's value, else the `preset` of a push, else the default.
    pub fn datum(&self, name: &str, given: Option<Value>, preset: Option<&Template>) -> Datum {
        let preset = if self.fixed { None } else { preset };
        let value = if let Some(given) = given {
            Some(self.untrusted(given))
        } else if let Some(literal) = preset.and_then(Template::as_literal)
            && let Ok(value) = self.check(&literal.into())
        {
            Some(self.untrusted(value))
        } else if let Some(template) = preset.or(self.computed.as_ref()) {
            Some(Datum::Template(template.clone()))
        } else {
            self.fallback().map(|value| self.untrusted(value))
        };
        Datum::Input(name.to_owned(), value.map(Box::new))
    }

    /// Marks a value as coming from outside. The value of a secret input is the id of the secret to read.
    fn untrusted(&self, value: Value) -> Datum {
        match value.as_str() {
            Some(id) if self.kind == InputType::Secret && !id.is_empty() => Datum::Secret(id.to_owned()),
            _ => Datum::Outside(value),
        }
    }

    /// Checks a value that a run gives, and converts text to the input's type.
    pub fn accept(&self, given: &Value) -> Result<Value, InputError> {
        if self.fixed {
            return Err(InputError::Fixed);
        }
        self.check(given)
    }

    fn check(&self, given: &Value) -> Result<Value, InputError> {
        match self.check_type_and_limits(given) {
            Err(_) if self.kind == InputType::Secret => Err(InputError::NotASecretId),
            result => result,
        }
    }

    fn check_type_and_limits(&self, given: &Value) -> Result<Value, InputError> {
        let text = text_of(given);
        if text.len() > MAX_VALUE_LENGTH || text.contains('\0') {
            return Err(InputError::TooLongOrHasNul);
        }
        let value = self.kind.convert(given, &text)?;
        self.check_choices(&value, &text)?;
        if let Some(pattern) = &self.pattern
            && !whole_match(pattern).is_ok_and(|regex| regex.is_match(&text))
        {
            return Err(InputError::NoMatch { pattern: pattern.clone(), text });
        }
        match (value.as_f64(), self.min, self.max) {
            (Some(number), Some(min), _) if number < min => Err(InputError::TooSmall { min, text }),
            (Some(number), _, Some(max)) if number > max => Err(InputError::TooLarge { max, text }),
            _ => Ok(value),
        }
    }

    /// `text` is the value as it was given.
    fn check_choices(&self, value: &Value, text: &str) -> Result<(), InputError> {
        if self.choices.is_empty() {
            return Ok(());
        }
        let choices: Vec<String> = self.choices.iter().map(text_of).collect();
        let chosen = match value {
            Value::Array(items) => items.iter().map(text_of).collect(),
            _ if self.multiple => text.split(',').map(|part| part.trim().to_owned()).collect(),
            single => vec![text_of(single)],
        };
        if chosen.iter().all(|part| choices.contains(part)) {
            return Ok(());
        }
        Err(InputError::NotAChoice { choices, text: text.to_owned() })
    }
}

impl InputType {
    /// Tells whether a value of this type is a piece of a pipeline.
    pub fn is_structure(self) -> bool {
        matches!(self, Self::Step | Self::Stage)
    }

    /// Converts a value to this type. `text` is the value as text.
    fn convert(self, given: &Value, text: &str) -> Result<Value, InputError> {
        let as_json = |has_type: fn(&Value) -> bool| parse_json(text).ok().filter(has_type);
        let as_text_if = |is_valid: bool| if is_valid { Some(Value::from(text)) } else { None };
        let (value, expected) = match self {
            Self::Step | Self::Stage => return Ok(given.clone()),
            Self::Array if !text.starts_with(['[', '{']) => {
                return Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect());
            }
            Self::Array => (as_json(Value::is_array), "a JSON list, or values with commas between"),
            Self::Object => (as_json(Value::is_object), "a JSON object"),
            Self::Integer => (as_json(Value::is_i64), "a whole number"),
            Self::Number => (parse_number(text), "a number"),
            Self::Boolean => (text.to_ascii_lowercase().parse().ok().map(Value::Bool), "true or false"),
            Self::String => (as_text_if(!given.is_array() && !given.is_object()), "text"),
            Self::Secret => (as_text_if(is_secret_id(text)), "the id of a secret"),
            Self::Duration => (as_text_if(parse_duration(text).is_ok()), "a duration such as 90s"),
        };
        value.ok_or_else(|| InputError::WrongType { expected, text: text.to_owned() })
    }
}

fn is_secret_id(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) && !text.starts_with('.')
}

fn parse_number(text: &str) -> Option<Value> {
    let value: Value = text.parse().ok()?;
    // A whole number that is too large would become a fraction, and silently lose digits.
    let is_written_as_fraction = value.is_number() && text.contains(['.', 'e', 'E']);
    if value.is_i64() || is_written_as_fraction { Some(value) } else { None }
}

/// Compiles a pattern that must match a whole text.
pub fn whole_match(pattern: &str) -> Result<regex::Regex, regex::Error> {
    regex::Regex::new(&format!("^(?:{pattern})$"))
}

/// Reads the declarations under `inputs`.
pub fn read(item: Item) -> Inputs {
    item.each_entry(input).into_iter().map(|(name, input)| (name.text, input)).collect()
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

/// Reads one declaration.
pub fn input(item: Item) -> Option<Input> {
    item.fields("an input", |fields| {
        fields.ignore(&["description", "label", "ui", "oneof"]);
        fields.without_effect(&["items", "properties"]);
        let kind = fields.get("type").and_then(|kind| kind.choice("input type", &TYPES)).unwrap_or_default();
        if fields.flag("mask") && kind != InputType::Secret {
            item.unsupported::<()>("masking an input", "write `type: secret`, and give it the id of a secret");
        }
        let mut input = Input {
            kind,
            multiple: fields.flag("multiple"),
            asked: fields.flag("execution_input"),
            hole: item.peek(HOLE).is_some(),
            required: fields.flag("required"),
            pattern: fields.get("pattern").and_then(pattern),
            ..Input::default()
        };
        // Each part is checked against what has been read before it.
        input.choices = fields.list(&["enum", "options"], |choice| read_choice(choice, &input));
        if let Some(validation) = fields.get("validation") {
            read_validation(validation, &mut input);
        }
        read_default(fields, &mut input);
        Some(input)
    })
}

fn read_choice(item: Item, input: &Input) -> Option<Value> {
    // The choices of a list are for its items, so they are not lists themselves.
    if input.kind == InputType::Array { Some(item.json()) } else { read_value(item, input) }
}

fn read_validation(item: Item, input: &mut Input) {
    item.fields("`validation`", |fields| {
        fields.without_effect(&["message"]);
        if let Some(pattern) = fields.get("regex").and_then(pattern) {
            input.pattern = Some(pattern);
        }
        input.min = fields.get("min").and_then(read_number);
        input.max = fields.get("max").and_then(read_number);
        Some(())
    });
}

fn read_number(item: Item) -> Option<f64> {
    item.json().as_f64().or_else(|| item.invalid("expected a number", "write digits without quotes"))
}

/// Reads `value`, which fixes the input, or else `default`.
fn read_default(fields: &mut Fields, input: &mut Input) {
    let fixed = fields.get("value");
    let default = fields.get("default");
    input.fixed = fixed.is_some();
    let Some(written) = fixed.or(default) else { return };
    // Empty text is a default only for an input that takes text.
    if !input.fixed && written.is("") && input.kind != InputType::String {
        return;
    }
    if written.as_text().is_some()
        && let Some(template) = written.template()
        && template.as_literal().is_none()
    {
        input.computed = Some(template);
    } else {
        input.default = read_value(written, input);
    }
}

/// Reads a value that is written in the declaration, and checks it as a run's would be checked.
fn read_value(item: Item, input: &Input) -> Option<Value> {
    let written = match item.as_text() {
        Some(text) => text.replace("$${{", "${{").into(),
        None => item.json(),
    };
    match input.check(&written) {
        Ok(value) => Some(value),
        Err(why) => item.invalid(format!("this value {why}"), "change the value, or the input's `type`"),
    }
}

/// Reads a regular expression.
pub fn pattern(item: Item) -> Option<String> {
    let text = item.text()?;
    if let Err(error) = whole_match(text) {
        // The library's message has several lines, of which the last says what is wrong.
        let message = error.to_string();
        let reason = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        return item.invalid("this is not a valid regular expression", reason);
    }
    Some(text.to_owned())
}
