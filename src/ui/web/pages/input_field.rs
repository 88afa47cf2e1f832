//! The form field for one of a pipeline's inputs.

use maud::{Markup, html};

use crate::base::expr::text_of;
use crate::base::text::word;
use crate::model::entities::{Input, InputType};
use crate::ui::web::form::INPUT_PREFIX;

/// The field starts empty, and an empty field gives nothing. So a default is never sent as if a person had chosen it.
pub fn render(name: &str, input: &Input) -> Markup {
    let field_name = format!("{INPUT_PREFIX}{name}");
    let default = input.default.as_ref().map(text_of);
    let choices = choices(input);
    html! {
        label {
            span { (name) " " span.faint { (hint(input, &choices)) } }
            @if !choices.is_empty() && !input.multiple {
                select name=(field_name) {
                    option value="" { @if let Some(default) = default { "Not given (default: " (default) ")" } }
                    @for choice in &choices { option value=(choice) { (choice) } }
                }
            } @else if matches!(input.kind, InputType::Array | InputType::Object) {
                textarea name=(field_name) placeholder=[default] rows="3" spellcheck="false" {}
            } @else {
                @let placeholder = default.map(|default| format!("default: {default}"));
                input name=(field_name) placeholder=[placeholder] autocomplete="off" spellcheck="false";
            }
        }
    }
}

fn choices(input: &Input) -> Vec<String> {
    if input.kind == InputType::Boolean {
        return vec!["true".to_owned(), "false".to_owned()];
    }
    input.choices.iter().map(text_of).collect()
}

/// Says what the field takes, such as "required · a secret's id".
fn hint(input: &Input, choices: &[String]) -> String {
    let mut parts = Vec::new();
    if input.needs_value() {
        parts.push("required".to_owned());
    }
    if let Some(format) = expected_format(input, choices) {
        parts.push(format);
    }
    parts.join(" · ")
}

fn expected_format(input: &Input, choices: &[String]) -> Option<String> {
    if input.multiple {
        return Some(format!("any of {}, with commas between", choices.join(", ")));
    }
    match input.kind {
        InputType::String | InputType::Boolean => input.pattern.as_ref().map(|pattern| format!("matches {pattern}")),
        InputType::Secret => Some("a secret's id".to_owned()),
        InputType::Array | InputType::Object => Some("JSON".to_owned()),
        other => Some(word(&other)),
    }
}
