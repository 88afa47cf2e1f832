//! Writes YAML that every reader takes the same way, whichever version of YAML it speaks.

use serde_json::Value;

/// Keys are sorted, after those that say what an object is. The text ends with a line end.
pub fn emit(value: &Value) -> String {
    let mut text = String::new();
    write(value, 0, &mut text);
    text
}

/// Writes a value whose first line has been indented already.
fn write(value: &Value, indent: usize, text: &mut String) {
    let margin = |position: usize| " ".repeat(if position == 0 { 0 } else { indent });
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            let mut entries = Vec::from_iter(entries);
            if value["apiVersion"].is_string() {
                entries.sort_by_key(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata"));
            }
            for (position, (key, inner)) in entries.into_iter().enumerate() {
                text.extend([margin(position), inline(key), ":".to_owned()]);
                let below = match inner {
                    Value::Object(entries) if !entries.is_empty() => Some(indent + 2),
                    Value::Array(items) if !items.is_empty() => Some(indent),
                    _ => None,
                };
                text.push_str(&below.map_or_else(|| " ".to_owned(), |below| format!("\n{}", " ".repeat(below))));
                write(inner, below.unwrap_or(indent + 2), text);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (position, item) in items.iter().enumerate() {
                text.extend([&margin(position), "- "]);
                write(item, indent + 2, text);
            }
        }
        Value::String(lines) if fits_a_block(lines) => {
            text.push_str(if lines.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in lines.lines() {
                text.extend([&" ".repeat(if line.is_empty() { 0 } else { indent.max(2) }), line, "\n"]);
            }
        }
        Value::String(line) => text.extend([&inline(line), "\n"]),
        other => text.extend([&other.to_string(), "\n"]),
    }
}

/// YAML 1.1 takes some of these for line ends, and refuses the rest.
fn is_special(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && !text.contains(|c| is_special(c) && c != '\n')
        && text.lines().all(|line| !line.ends_with(' '))
}

fn inline(text: &str) -> String {
    let may_be_a_time = text.chars().all(|c| c.is_ascii_digit() || "-:.TZ+ ".contains(c)) && text.contains(['-', ':']);
    let is_plain = text.starts_with(|c: char| c.is_alphanumeric() || "/_$(".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(is_special)
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.eq_ignore_ascii_case("null")
        && !may_be_a_time
        && super::typed(text).is_none();
    if is_plain {
        return text.to_owned();
    }
    let escape = |c: char| if is_special(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    Value::from(text).to_string().chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use expect_test::expect;
    use serde_json::json;

    #[test]
    fn text_that_looks_like_something_else_is_quoted() {
        let value = json!({
            "on": ["NO", "y", "1.10", "0755", "12:30", "", "a: b", "shop/api:1", 3, true, null],
            "list": [{"a": {}, "b": [[1, 2]], "script": "one\n\n  two\n"}],
        });
        expect![[r#"
            list:
            - a: {}
              b:
              - - 1
                - 2
              script: |
                one

                  two
            "on":
            - "NO"
            - "y"
            - "1.10"
            - "0755"
            - "12:30"
            - ""
            - "a: b"
            - shop/api:1
            - 3
            - true
            - null
        "#]]
        .assert_eq(&super::emit(&value));
    }
}
