//! Writes YAML that every reader takes the same way, whichever version of YAML it speaks.

use serde_json::{Map, Value};

/// Writes one document, which ends with a line end.
///
/// Keys are sorted, except that a Kubernetes object starts with `apiVersion`, `kind` and `metadata`.
pub fn emit(value: &Value) -> String {
    let mut output = String::new();
    write_value(value, 0, &mut output);
    output
}

/// Writes a value whose first line has been indented already.
fn write_value(value: &Value, indent: usize, output: &mut String) {
    match value {
        Value::Object(entries) if !entries.is_empty() => write_map(entries, indent, output),
        Value::Array(items) if !items.is_empty() => write_list(items, indent, output),
        Value::String(text) if fits_block_scalar(text) => write_block_scalar(text, indent, output),
        Value::String(text) => write_line(&inline_scalar(text), output),
        other => write_line(&other.to_string(), output),
    }
}

fn write_map(map: &Map<String, Value>, indent: usize, output: &mut String) {
    let mut entries: Vec<(&String, &Value)> = map.iter().collect();
    if map.get("apiVersion").is_some_and(Value::is_string) {
        entries.sort_by_key(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata"));
    }
    for (position, (key, value)) in entries.into_iter().enumerate() {
        if position > 0 {
            write_indent(indent, output);
        }
        output.push_str(&inline_scalar(key));
        output.push(':');
        match value {
            Value::Object(entries) if !entries.is_empty() => write_on_next_line(value, indent + 2, output),
            // A list's dashes stand right below its key.
            Value::Array(items) if !items.is_empty() => write_on_next_line(value, indent, output),
            _ => {
                output.push(' ');
                write_value(value, indent + 2, output);
            }
        }
    }
}

fn write_on_next_line(value: &Value, indent: usize, output: &mut String) {
    output.push('\n');
    write_indent(indent, output);
    write_value(value, indent, output);
}

fn write_list(items: &[Value], indent: usize, output: &mut String) {
    for (position, item) in items.iter().enumerate() {
        if position > 0 {
            write_indent(indent, output);
        }
        output.push_str("- ");
        write_value(item, indent + 2, output);
    }
}

fn write_block_scalar(text: &str, indent: usize, output: &mut String) {
    let header = if text.ends_with('\n') { "|" } else { "|-" };
    write_line(header, output);
    for line in text.lines() {
        if !line.is_empty() {
            write_indent(indent.max(2), output);
        }
        write_line(line, output);
    }
}

fn write_indent(indent: usize, output: &mut String) {
    output.extend(std::iter::repeat_n(' ', indent));
}

fn write_line(line: &str, output: &mut String) {
    output.push_str(line);
    output.push('\n');
}

/// YAML 1.1 takes some of these characters for line ends, and refuses the rest.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Tells whether text has several lines, and would be read back unchanged from a `|` block.
fn fits_block_scalar(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && !text.contains(|c| needs_escape(c) && c != '\n')
        && text.lines().all(|line| !line.ends_with(' '))
}

/// Writes text on one line, in double quotes if it needs them.
fn inline_scalar(text: &str) -> String {
    if is_safe_without_quotes(text) {
        return text.to_owned();
    }
    let mut quoted = String::new();
    for c in Value::from(text).to_string().chars() {
        if needs_escape(c) {
            quoted.push_str(&format!("\\u{:04x}", c as u32));
        } else {
            quoted.push(c);
        }
    }
    quoted
}

fn is_safe_without_quotes(text: &str) -> bool {
    let may_be_a_time = text.chars().all(|c| c.is_ascii_digit() || "-:.TZ+ ".contains(c)) && text.contains(['-', ':']);
    text.starts_with(|c: char| c.is_alphanumeric() || "/_$(".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(needs_escape)
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.eq_ignore_ascii_case("null")
        && !may_be_a_time
        && super::typed(text).is_none()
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
