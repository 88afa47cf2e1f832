//! Puts values into a URL or a body, so that outside text stays one value there.

use crate::base::expr::{Evaluated, Part, Scope, Template, Value, text_of};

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
    /// Without a content type, a body is what it starts like.
    pub fn of_body(content_type: Option<&str>, body: &Template) -> Self {
        let start = if let Some(Part::Text(text)) = body.parts().first() { text.trim_start() } else { "" };
        match content_type.map(str::to_ascii_lowercase) {
            // Whoever gives all of a body is meant to.
            _ if body.parts().len() == 1 => Self::Plain,
            Some(kind) if kind.contains("json") => Self::Json,
            Some(kind) if kind.contains("x-www-form-urlencoded") => Self::Form,
            Some(kind) if kind.contains("xml") || kind.contains("html") => Self::Xml,
            _ if start.starts_with(['{', '[']) => Self::Json,
            _ if start.starts_with('<') => Self::Xml,
            _ => Self::Plain,
        }
    }
}

/// `hide` is told of each piece that was made from a secret.
pub fn fill(template: &Template, scope: &Scope, syntax: Syntax, hide: &dyn Fn(&str)) -> Result<String, String> {
    let (mut text, mut in_string) = (String::new(), false);
    for part in template.parts() {
        let expression = match part {
            Part::Text(written) => {
                in_string ^= written.replace(r"\\", "").replace("\\\"", "").matches('"').count() % 2 == 1;
                text.push_str(written);
                continue;
            }
            Part::Expression(expression) => expression,
        };
        let Evaluated { value, outside, secret } = scope.evaluate(expression).map_err(|error| error.explain())?;
        let raw = text_of(&value);
        let quoted = || Value::from(raw.as_str()).to_string();
        let piece = match syntax {
            Syntax::Json if in_string => quoted()[1..quoted().len() - 1].to_owned(),
            _ if !outside => raw.clone(),
            Syntax::Json if raw.parse::<Value>().is_err() => quoted(),
            Syntax::Url => in_url(&text, &raw).ok_or_else(|| {
                format!("`{}` cannot be put there in the URL, as it would lead elsewhere", expression.written)
            })?,
            Syntax::PromQl => in_query(&text, &raw).ok_or_else(|| {
                format!("`{}` cannot be put there in the query; put double quotes around it", expression.written)
            })?,
            Syntax::Form => encode(&raw),
            Syntax::Xml => [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&apos;")]
                .into_iter()
                .fold(raw.clone(), |text, (sign, name)| text.replace(sign, name)),
            Syntax::Json | Syntax::Plain => raw.clone(),
        };
        [&raw, &piece].into_iter().filter(|_| secret).for_each(|piece| hide(piece));
        text.push_str(&piece);
    }
    Ok(text)
}

fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// A value may be the start of a URL, or start its host. After a host's name, it can only be a port or a label.
fn in_url(before: &str, value: &str) -> Option<String> {
    let Some((_, rest)) = before.split_once("://") else { return before.is_empty().then(|| value.to_owned()) };
    if rest.contains(['/', '?', '#']) {
        return (rest.contains('?') || !matches!(value, "." | "..")).then(|| encode(value));
    }
    let signs = if rest.is_empty() { "-_.:" } else { "-_" };
    let is_name = value.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c));
    is_name.then(|| value.to_owned())
}

/// In a string, a value matches only itself. Elsewhere it can be a name, a number or a duration.
fn in_query(before: &str, value: &str) -> Option<String> {
    let (mut open, mut is_escaped) = (None, false);
    for (place, c) in before.char_indices() {
        match open {
            _ if std::mem::take(&mut is_escaped) => {}
            None if "\"'`".contains(c) => open = Some((c, before[..place].trim_end().ends_with('~'))),
            Some((quote, _)) if quote == c => open = None,
            Some((quote, _)) => is_escaped = c == '\\' && quote != '`',
            None => {}
        }
    }
    let Some((quote, is_pattern)) = open else {
        return value.chars().all(|c| c.is_ascii_alphanumeric() || "_.:".contains(c)).then(|| value.to_owned());
    };
    let value = if is_pattern { regex::escape(value) } else { value.to_owned() };
    match quote {
        '`' => Some(value).filter(|value| !value.contains('`')),
        _ => Some(value.replace('\\', r"\\").replace(quote, &format!("\\{quote}")).replace('\n', r"\n")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::expr::Datum;

    fn filled(syntax: Syntax, text: &str, value: &str) -> Option<String> {
        let mut scope = Scope::default();
        scope.set("x", Datum::Outside(value.into()));
        fill(&Template::parse(&text.replace('X', "${{ x }}"), Default::default()).unwrap(), &scope, syntax, &|_| {})
            .ok()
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
