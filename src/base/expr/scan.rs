//! Finds where an expression ends, and rewrites it as plain CEL.

use super::{ExprError, FLOW, jexl};

const DEEPEST_NESTING: usize = 32;
const LONGEST_EXPRESSION: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    Cel,
    Jexl,
    /// A condition, which has no delimiters of its own and ends with the text.
    Bare,
}

/// An expression translated to CEL, and how many bytes of the source it took.
pub struct Scanned {
    pub cel: String,
    pub length: usize,
    /// Where in the source each name starts, those of nested expressions included.
    pub names: Vec<usize>,
}

/// Scans the expression at the start of `text`, if one starts there.
pub fn expression(text: &str) -> Option<Result<Scanned, ExprError>> {
    nested(text, 0)
}

/// Scans all of `text` as one expression.
pub fn condition(text: &str) -> Result<Scanned, ExprError> {
    Scanner { text, at: 0, syntax: Syntax::Bare, depth: 0, cel: String::new(), names: Vec::new() }.scan()
}

fn nested(text: &str, depth: usize) -> Option<Result<Scanned, ExprError>> {
    let starts_jexl =
        |rest: &str| rest.trim_start_matches(' ').starts_with(|c: char| c.is_alphanumeric() || "_<(!\"'[$".contains(c));
    let (syntax, at) = if text.starts_with("${{") {
        (Syntax::Cel, 3)
    } else if text.strip_prefix("<+").is_some_and(starts_jexl) {
        (Syntax::Jexl, 2)
    } else {
        return None;
    };
    Some(Scanner { text, at, syntax, depth, cel: String::new(), names: Vec::new() }.scan())
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    syntax: Syntax,
    /// Open brackets and enclosing expressions.
    depth: usize,
    cel: String,
    names: Vec<usize>,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn scan(mut self) -> Result<Scanned, ExprError> {
        // A JEXL `>` that was taken for "greater than" was the end after all if no other follows.
        let mut possible_end = None;
        match (self.scan_to_end(&mut possible_end), possible_end) {
            (Ok(()), _) => {}
            (Err(_), Some(_)) if !self.text[2..].starts_with(' ') => {
                let error = ExprError::new("it is unclear whether this `>` closes the expression");
                return Err(error.hint("close it right after the name, as in `<+service.name> > file`"));
            }
            (Err(_), Some((at, length))) => {
                self.at = at;
                self.cel.truncate(length);
                self.names.retain(|name| *name < at);
            }
            (Err(error), None) => return Err(error),
        }
        Ok(Scanned { cel: self.cel.trim().to_owned(), length: self.at, names: self.names })
    }

    fn scan_to_end(&mut self, possible_end: &mut Option<(usize, usize)>) -> Result<(), ExprError> {
        let outside = self.depth;
        while let Some(c) = self.rest().chars().next() {
            self.check_limits()?;
            let top = self.depth == outside;
            if top && self.syntax == Syntax::Cel && self.rest().starts_with("}}") {
                self.at += 2;
                return Ok(());
            }
            if top && self.syntax == Syntax::Jexl && c == '>' {
                if !self.may_be_greater_than() {
                    self.at += 1;
                    return Ok(());
                }
                *possible_end = Some((self.at + 1, self.cel.len()));
            }
            if c == '\n' && possible_end.is_some() {
                break;
            }
            if let Some(inner) = nested(self.rest(), self.depth + 1) {
                self.push_nested(&inner?);
            } else if c == '"' || c == '\'' {
                self.scan_string(c)?;
            } else if c.is_alphabetic() || c == '_' {
                self.scan_word();
            } else if let Some(cel) = jexl::sign(self.rest(), &self.cel) {
                self.cel.push_str(cel);
                self.at += 2;
            } else {
                match c {
                    '(' | '[' | '{' => self.depth += 1,
                    ')' | ']' | '}' if !top => self.depth -= 1,
                    _ => {}
                }
                self.cel.push(c);
                self.at += c.len_utf8();
            }
        }
        let unclosed = |end| ExprError::new(format!("this expression is never closed with `{end}`"));
        match self.syntax {
            Syntax::Bare => self.check_limits(),
            Syntax::Cel => Err(unclosed("}}").hint("close it and its brackets, or write `$${{` for a literal `${{`")),
            Syntax::Jexl => {
                Err(unclosed(">").hint("close it and its brackets, or write `${{ '<' + '+' }}` for a literal `<+`"))
            }
        }
    }

    fn check_limits(&self) -> Result<(), ExprError> {
        let excess = if self.depth > DEEPEST_NESTING {
            format!("is nested more than {DEEPEST_NESTING} deep")
        } else if self.at > LONGEST_EXPRESSION {
            format!("is longer than {LONGEST_EXPRESSION} bytes")
        } else {
            return Ok(());
        };
        Err(ExprError::new(format!("this expression {excess}"))
            .hint("check that it is closed, or move parts of it into variables"))
    }

    /// In `<+a > 1>` the first `>` compares, while in `<+ a > b` it closes.
    fn may_be_greater_than(&self) -> bool {
        let after = &self.rest()[1..];
        let operand = after.strip_prefix('=').unwrap_or(after);
        let spaced = self.cel.ends_with(' ') && operand.starts_with(' ');
        let padded = self.text[2..].starts_with(' ');
        let operand = operand.trim_start();
        spaced && (!padded || operand.starts_with("<+") || operand.starts_with(|c: char| c.is_ascii_digit()))
    }

    fn pass_over(&mut self, inner: &Scanned) {
        self.names.extend(inner.names.iter().map(|name| name + self.at));
        self.at += inner.length;
    }

    fn push_nested(&mut self, inner: &Scanned) {
        self.pass_over(inner);
        // `a.<+b>.c` picks a field by name.
        let (open, close) = match self.cel.strip_suffix('.') {
            Some(before) => {
                self.cel.truncate(before.len());
                ('[', ']')
            }
            None => ('(', ')'),
        };
        self.cel.extend([open.to_string(), inner.cel.clone(), close.to_string()]);
    }

    /// Copies a string literal. An expression inside it becomes a concatenation.
    fn scan_string(&mut self, quote: char) -> Result<(), ExprError> {
        let start = self.cel.len();
        let mut joined = false;
        self.cel.push(quote);
        self.at += 1;
        while let Some(c) = self.rest().chars().next() {
            self.check_limits()?;
            // Only what looks like a name opens an expression, so `'${{'` and `'<+'` stay text.
            let opened = self.rest().strip_prefix("${{").or_else(|| self.rest().strip_prefix("<+"));
            let names = opened.is_some_and(|rest| rest.trim_start().starts_with(char::is_alphabetic));
            if let Some(inner) = names.then(|| nested(self.rest(), self.depth + 1)).flatten() {
                let inner = inner?;
                self.cel.push_str(&format!("{quote} + text({}) + {quote}", inner.cel));
                self.pass_over(&inner);
                joined = true;
                continue;
            }
            // A pattern's `\d` is no escape of CEL's, and keeps its backslash.
            if c == '\\' && !self.rest()[1..].starts_with(|next| "\\'\"`?abfnrtvxXuU01234567".contains(next)) {
                self.cel.push(c);
            }
            let taken = if c == '\\' { 2 } else { 1 };
            for c in self.rest().chars().take(taken) {
                self.cel.push(c);
                self.at += c.len_utf8();
            }
            if c == quote {
                if joined {
                    self.cel.insert(start, '(');
                    self.cel.push(')');
                }
                return Ok(());
            }
        }
        Err(ExprError::new("a string in this expression is never closed")
            .hint(format!("add the closing {quote}, or write `${{{{ '<' + '+' }}}}` for a literal `<+`")))
    }

    fn scan_word(&mut self) {
        let rest = self.rest();
        let is_field = self.cel.ends_with('.') || self.cel.ends_with(".?");
        let word = &rest[..word_length(rest, is_field)];
        self.names.extend((!is_field).then_some(self.at));
        self.at += word.len();
        if is_field && !word.is_ascii() && self.cel.ends_with('.') {
            self.cel.pop();
            self.cel.push_str(&format!("['{word}']"));
        } else if is_field && word.contains('-') {
            self.cel.push_str(&format!("`{word}`"));
        } else if is_field && self.rest().starts_with('(') {
            self.cel.push_str(jexl::method(word, self.syntax == Syntax::Jexl));
        } else if is_field {
            jexl::drop_detour(&mut self.cel, word);
            self.cel.push_str(word);
        } else {
            let is_call = self.rest().starts_with("()");
            match jexl::status(word, is_call, &mut self.cel) {
                Some(name) => {
                    self.at += if is_call { 2 } else { 0 };
                    self.cel.extend([FLOW, ".", name]);
                }
                None => self.cel.push_str(jexl::root(word, self.rest())),
            }
        }
    }
}

/// A dash joins a field's name when a letter follows: `steps.smoke-test`, but `inputs.n-1`.
pub(super) fn word_length(text: &str, is_field: bool) -> usize {
    let continues = |(at, c): &(usize, char)| {
        let joins = || text[at + 1..].starts_with(char::is_alphabetic) || matches!(&text[..*at], "step" | "stage");
        c.is_alphanumeric() || *c == '_' || is_field && *c == '-' && joins()
    };
    text.char_indices().find(|pair| !continues(pair)).map_or(text.len(), |(at, _)| at)
}
