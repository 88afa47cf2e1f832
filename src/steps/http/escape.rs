//! Puts values into a URL, a body or a query, so that outside text stays one value there.

use crate::base::expr::{Evaluated, ExprError, Part, Scope, Template, Value, text_of};
use crate::system::progress::Fault;

/// Why a template's values cannot be put into its text.
#[derive(Debug, thiserror::Error)]
pub enum FillError {
    #[error("{}", .0.explain())]
    Evaluate(ExprError),
    #[error("`{expression}` cannot be put there in the URL, as it would lead elsewhere")]
    UnsafeInUrl { expression: String },
    #[error("`{expression}` cannot be put there in the query; put double quotes around it")]
    UnsafeInQuery { expression: String },
}

impl From<FillError> for Fault {
    fn from(error: FillError) -> Self {
        Self::Other(error.to_string())
    }
}

/// The language of the text that values are put into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Url,
    Json,
    Form,
    Xml,
    PromQl,
    Plain,
}

impl Syntax {
    /// Goes by the content type, or else by how the body starts.
    pub fn of_body(content_type: Option<&str>, body: &Template) -> Self {
        // An expression that is the whole body is meant to give all of it.
        if body.parts().len() == 1 {
            return Self::Plain;
        }
        content_type.and_then(Self::of_content_type).unwrap_or_else(|| Self::guess(body))
    }

    fn of_content_type(content_type: &str) -> Option<Self> {
        let content_type = content_type.to_ascii_lowercase();
        if content_type.contains("json") {
            Some(Self::Json)
        } else if content_type.contains("x-www-form-urlencoded") {
            Some(Self::Form)
        } else if content_type.contains("xml") || content_type.contains("html") {
            Some(Self::Xml)
        } else {
            None
        }
    }

    fn guess(body: &Template) -> Self {
        let Some(Part::Text(start)) = body.parts().first() else { return Self::Plain };
        match start.trim_start().chars().next() {
            Some('{' | '[') => Self::Json,
            Some('<') => Self::Xml,
            _ => Self::Plain,
        }
    }
}

/// Evaluates a template, and escapes each outside value. `hide` is told of each piece that was made from a secret.
pub fn fill(template: &Template, scope: &Scope, syntax: Syntax, hide: &dyn Fn(&str)) -> Result<String, FillError> {
    let mut text = String::new();
    let mut is_in_json_string = false;
    for part in template.parts() {
        let expression = match part {
            Part::Text(written) => {
                if has_odd_number_of_quotes(written) {
                    is_in_json_string = !is_in_json_string;
                }
                text.push_str(written);
                continue;
            }
            Part::Expression(expression) => expression,
        };
        let Evaluated { value, outside, secret } = scope.evaluate(expression).map_err(FillError::Evaluate)?;
        let raw = text_of(&value);
        // Inside a JSON string, the repository's own values are escaped too.
        let piece = if syntax == Syntax::Json && is_in_json_string {
            escape_in_json_string(&raw)
        } else if outside {
            escape(syntax, &text, &raw, &expression.written)?
        } else {
            raw.clone()
        };
        if secret {
            hide(&raw);
            hide(&piece);
        }
        text.push_str(&piece);
    }
    Ok(text)
}

/// Escaped quotes do not count.
fn has_odd_number_of_quotes(json: &str) -> bool {
    json.replace(r"\\", "").replace("\\\"", "").matches('"').count() % 2 == 1
}

fn escape_in_json_string(value: &str) -> String {
    let quoted = Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Escapes an outside value that follows the text `before`. `written` is its expression.
fn escape(syntax: Syntax, before: &str, value: &str, written: &str) -> Result<String, FillError> {
    match syntax {
        Syntax::Json if value.parse::<Value>().is_err() => Ok(Value::from(value).to_string()),
        Syntax::Json | Syntax::Plain => Ok(value.to_owned()),
        Syntax::Form => Ok(percent_encode(value)),
        Syntax::Xml => Ok(escape_in_xml(value)),
        Syntax::Url => {
            escape_in_url(before, value).ok_or_else(|| FillError::UnsafeInUrl { expression: written.to_owned() })
        }
        Syntax::PromQl => {
            escape_in_query(before, value).ok_or_else(|| FillError::UnsafeInQuery { expression: written.to_owned() })
        }
    }
}

fn percent_encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

fn escape_in_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&apos;")
}

/// A value may be the start of a URL, or start its host. After a host's name, it can only be a port or a label.
fn escape_in_url(before: &str, value: &str) -> Option<String> {
    if before.is_empty() {
        return Some(value.to_owned());
    }
    let (_, after_scheme) = before.split_once("://")?;
    let is_past_host = after_scheme.contains(['/', '?', '#']);
    if is_past_host {
        let is_in_query = after_scheme.contains('?');
        if !is_in_query && matches!(value, "." | "..") {
            return None;
        }
        return Some(percent_encode(value));
    }
    let allowed_signs = if after_scheme.is_empty() { "-_.:" } else { "-_" };
    only_if_made_of(value, allowed_signs)
}

/// Returns the value if it has only letters, digits and these signs.
fn only_if_made_of(value: &str, signs: &str) -> Option<String> {
    let is_allowed = value.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c));
    is_allowed.then(|| value.to_owned())
}

/// In a string of PromQL, a value matches only itself. Elsewhere it can be a name, a number or a duration.
fn escape_in_query(before: &str, value: &str) -> Option<String> {
    let Some(OpenString { quote, is_regex }) = open_string_at_end(before) else { return only_if_made_of(value, "_.:") };
    let value = if is_regex { regex::escape(value) } else { value.to_owned() };
    // Nothing can be escaped between backticks.
    if quote == '`' {
        return if value.contains('`') { None } else { Some(value) };
    }
    Some(value.replace('\\', r"\\").replace(quote, &format!("\\{quote}")).replace('\n', r"\n"))
}

#[derive(Clone, Copy)]
struct OpenString {
    quote: char,
    /// Whether the string follows `=~` or `!~`.
    is_regex: bool,
}

fn open_string_at_end(query: &str) -> Option<OpenString> {
    let mut open: Option<OpenString> = None;
    let mut characters = query.char_indices();
    while let Some((index, c)) = characters.next() {
        match open {
            None if "\"'`".contains(c) => {
                open = Some(OpenString { quote: c, is_regex: query[..index].trim_end().ends_with('~') });
            }
            Some(string) if c == string.quote => open = None,
            Some(string) if c == '\\' && string.quote != '`' => {
                characters.next();
            }
            _ => {}
        }
    }
    open
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::expr::Datum;

    /// In `text`, `X` stands for the outside value.
    fn filled(syntax: Syntax, text: &str, value: &str) -> Option<String> {
        let mut scope = Scope::default();
        scope.set("x", Datum::Outside(value.into()));
        let template = Template::parse(&text.replace('X', "${{ x }}"), Default::default()).unwrap();
        fill(&template, &scope, syntax, &|_| {}).ok()
    }

    #[test]
    fn outside_text_stays_one_value() {
        let url = |text, value| filled(Syntax::Url, text, value);
        assert_eq!(url("http://a/X?q=X", "b/c &d=e#").unwrap(), "http://a/b%2Fc%20%26d%3De%23?q=b%2Fc%20%26d%3De%23");
        assert_eq!(url("X/up", "http://a:1/b").unwrap(), "http://a:1/b/up");
        assert_eq!(url("http://X/up", "a.example:80").unwrap(), "http://a.example:80/up");
        for (text, value) in [("http://a/X/b", ".."), ("http://X.a.example", "b.example/"), ("http://a.exampleX", ".b")]
        {
            assert_eq!(url(text, value), None, "{text} {value}");
        }
        let body = filled(Syntax::Json, r#"{"a\"": "<X>", "b": X}"#, "1, \"c\": \"\n").unwrap();
        assert_eq!(
            body.parse::<Value>().unwrap(),
            serde_json::json!({"a\"": "<1, \"c\": \"\n>", "b": "1, \"c\": \"\n"})
        );
        assert_eq!(filled(Syntax::Json, "[X]", "12").unwrap(), "[12]");
        let query = filled(Syntax::PromQl, r#"up{a="X", b=~'X'}"#, r#"1.2"} or '"#).unwrap();
        assert_eq!(query, r#"up{a="1.2\"} or '", b=~'1\\.2"\\} or \''}"#);
        assert_eq!(filled(Syntax::PromQl, "rate(up[X])", "1m").unwrap(), "rate(up[1m])");
        assert_eq!(filled(Syntax::PromQl, "up > X", "1 or up"), None);
        assert_eq!(filled(Syntax::Form, "a=X", "1&b=2").unwrap(), "a=1%26b%3D2");
        assert_eq!(filled(Syntax::Xml, "<a>X</a>", "</a>&").unwrap(), "<a>&lt;/a&gt;&amp;</a>");
    }
}
