//! Finds where an expression ends, and rewrites it as plain CEL.

use super::{ExprError, FLOW, jexl};

const DEEPEST_NESTING: usize = 32;
const LONGEST_EXPRESSION: usize = 4096;

const CEL_OPENER: &str = "${{";
const JEXL_OPENER: &str = "<+";
/// Stands for a literal `${{`.
pub const ESCAPED_OPENER: &str = "$${{";

/// What may follow a backslash in one of CEL's strings.
const CEL_ESCAPES: &str = "\\'\"`?abfnrtvxXuU01234567";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    Cel,
    Jexl,
    /// A condition, which has no delimiters of its own and ends with the text.
    Bare,
}

/// An expression translated to CEL.
pub struct Scanned {
    pub cel: String,
    /// How many bytes of the source the expression took.
    pub length: usize,
    /// Where in the source each name starts, those of nested expressions included.
    pub name_offsets: Vec<usize>,
}

/// Finds the next character with which an expression, or an escaped opener, could start.
pub fn find_possible_opener(text: &str) -> Option<usize> {
    text.find(['$', '<'])
}

/// Scans the expression at the start of `text`, if one starts there.
pub fn expression(text: &str) -> Option<Result<Scanned, ExprError>> {
    Scanner::open(text, 0).map(Scanner::scan)
}

/// Scans all of `text` as one expression.
pub fn condition(text: &str) -> Result<Scanned, ExprError> {
    Scanner::new(text, Syntax::Bare, 0).scan()
}

/// A JEXL `>` that was taken for "greater than". It closed the expression after all, if no other `>` does.
#[derive(Clone, Copy)]
struct PossibleEnd {
    /// Just after the `>`.
    position: usize,
    cel_length: usize,
}

struct Scanner<'a> {
    /// The source, from the expression's opener on.
    text: &'a str,
    position: usize,
    syntax: Syntax,
    /// Open brackets and enclosing expressions.
    depth: usize,
    cel: String,
    name_offsets: Vec<usize>,
    possible_end: Option<PossibleEnd>,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str, syntax: Syntax, depth: usize) -> Self {
        let position = match syntax {
            Syntax::Cel => CEL_OPENER.len(),
            Syntax::Jexl => JEXL_OPENER.len(),
            Syntax::Bare => 0,
        };
        Self { text, position, syntax, depth, cel: String::new(), name_offsets: Vec::new(), possible_end: None }
    }

    /// Returns `None` unless `text` starts with an expression.
    fn open(text: &'a str, depth: usize) -> Option<Self> {
        if text.starts_with(CEL_OPENER) {
            return Some(Self::new(text, Syntax::Cel, depth));
        }
        let content = text.strip_prefix(JEXL_OPENER)?.trim_start_matches(' ');
        let starts_with_operand = content.starts_with(|c: char| c.is_alphanumeric() || "_<(!\"'[$".contains(c));
        starts_with_operand.then(|| Self::new(text, Syntax::Jexl, depth))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    fn scan(mut self) -> Result<Scanned, ExprError> {
        if let Err(error) = self.scan_to_end() {
            let Some(end) = self.possible_end else { return Err(error) };
            if !self.is_padded() {
                return Err(ExprError::new("it is unclear whether this `>` closes the expression")
                    .hint("close it right after the name, as in `<+service.name> > file`"));
            }
            self.position = end.position;
            self.cel.truncate(end.cel_length);
            self.name_offsets.retain(|offset| *offset < end.position);
        }
        Ok(Scanned { cel: self.cel.trim().to_owned(), length: self.position, name_offsets: self.name_offsets })
    }

    fn scan_to_end(&mut self) -> Result<(), ExprError> {
        let outer_depth = self.depth;
        while let Some(c) = self.rest().chars().next() {
            self.check_limits()?;
            if self.depth == outer_depth && self.take_closer() {
                return Ok(());
            }
            if c == '\n' && self.possible_end.is_some() {
                break;
            }
            if let Some(nested) = Self::open(self.rest(), self.depth + 1) {
                self.push_nested(&nested.scan()?);
            } else if c == '"' || c == '\'' {
                self.scan_string(c)?;
            } else if c.is_alphabetic() || c == '_' {
                self.scan_word();
            } else if let Some(translation) = jexl::operator(self.rest(), &self.cel) {
                self.cel.push_str(translation);
                self.position += 2;
            } else {
                match c {
                    '(' | '[' | '{' => self.depth += 1,
                    ')' | ']' | '}' if self.depth > outer_depth => self.depth -= 1,
                    _ => {}
                }
                self.copy_char();
            }
        }
        let unclosed = |closer| ExprError::new(format!("this expression is never closed with `{closer}`"));
        match self.syntax {
            Syntax::Bare => self.check_limits(),
            Syntax::Cel => Err(unclosed("}}").hint("close it and its brackets, or write `$${{` for a literal `${{`")),
            Syntax::Jexl => {
                Err(unclosed(">").hint("close it and its brackets, or write `${{ '<' + '+' }}` for a literal `<+`"))
            }
        }
    }

    /// Steps over the `}}` or `>` that closes the expression, if that comes next. Notes a `>` that might be the closer.
    fn take_closer(&mut self) -> bool {
        let closer = match self.syntax {
            Syntax::Cel => "}}",
            Syntax::Jexl => ">",
            Syntax::Bare => return false,
        };
        if !self.rest().starts_with(closer) {
            return false;
        }
        let after_closer = self.position + closer.len();
        if self.syntax == Syntax::Jexl && self.may_be_greater_than() {
            self.possible_end = Some(PossibleEnd { position: after_closer, cel_length: self.cel.len() });
            return false;
        }
        self.position = after_closer;
        true
    }

    /// Judges the `>` that comes next. In `<+a > 1>` the first `>` compares, while in `<+ a > b` it closes.
    fn may_be_greater_than(&self) -> bool {
        let after = &self.rest()[1..];
        let after = after.strip_prefix('=').unwrap_or(after);
        let has_spaces_around = self.cel.ends_with(' ') && after.starts_with(' ');
        let operand = after.trim_start();
        let is_clearly_an_operand =
            operand.starts_with(JEXL_OPENER) || operand.starts_with(|c: char| c.is_ascii_digit());
        has_spaces_around && (!self.is_padded() || is_clearly_an_operand)
    }

    /// Tells whether a space follows `<+`. Whoever writes that is likely to put a space before the closing `>` too.
    fn is_padded(&self) -> bool {
        self.text[JEXL_OPENER.len()..].starts_with(' ')
    }

    fn check_limits(&self) -> Result<(), ExprError> {
        let message = if self.depth > DEEPEST_NESTING {
            format!("this expression is nested more than {DEEPEST_NESTING} deep")
        } else if self.position > LONGEST_EXPRESSION {
            format!("this expression is longer than {LONGEST_EXPRESSION} bytes")
        } else {
            return Ok(());
        };
        Err(ExprError::new(message).hint("check that it is closed, or move parts of it into variables"))
    }

    fn copy_char(&mut self) {
        if let Some(c) = self.rest().chars().next() {
            self.cel.push(c);
            self.position += c.len_utf8();
        }
    }

    /// Moves past a nested expression, and takes over its names.
    fn skip_nested(&mut self, nested: &Scanned) {
        self.name_offsets.extend(nested.name_offsets.iter().map(|offset| self.position + offset));
        self.position += nested.length;
    }

    fn push_nested(&mut self, nested: &Scanned) {
        self.skip_nested(nested);
        if self.cel.ends_with('.') {
            // `a.<+b>.c` picks a field by name.
            self.cel.pop();
            self.cel.extend(["[", &nested.cel, "]"]);
        } else {
            self.cel.extend(["(", &nested.cel, ")"]);
        }
    }

    /// Copies a string literal. An expression inside it makes it a concatenation: `('a' + text(b) + 'c')`.
    fn scan_string(&mut self, quote: char) -> Result<(), ExprError> {
        let start = self.cel.len();
        let mut is_concatenation = false;
        self.copy_char();
        while let Some(c) = self.rest().chars().next() {
            self.check_limits()?;
            if let Some(nested) = self.open_inside_string() {
                let nested = nested.scan()?;
                self.cel.push_str(&format!("{quote} + text({}) + {quote}", nested.cel));
                self.skip_nested(&nested);
                is_concatenation = true;
            } else if c == '\\' {
                self.copy_escape();
            } else if c == quote {
                self.copy_char();
                if is_concatenation {
                    self.cel.insert(start, '(');
                    self.cel.push(')');
                }
                return Ok(());
            } else {
                self.copy_char();
            }
        }
        Err(ExprError::new("a string in this expression is never closed")
            .hint(format!("add the closing {quote}, or write `${{{{ '<' + '+' }}}}` for a literal `<+`")))
    }

    /// Inside a string, only what looks like a name opens an expression. So `'${{'` and `'<+'` stay text.
    fn open_inside_string(&self) -> Option<Self> {
        let rest = self.rest();
        let content = rest.strip_prefix(CEL_OPENER).or_else(|| rest.strip_prefix(JEXL_OPENER))?;
        if !content.trim_start().starts_with(char::is_alphabetic) {
            return None;
        }
        Self::open(rest, self.depth + 1)
    }

    /// Copies a backslash and the character after it.
    fn copy_escape(&mut self) {
        self.copy_char();
        // A pattern's `\d` is no escape of CEL's. Doubling the backslash keeps it.
        if !self.rest().starts_with(|next| CEL_ESCAPES.contains(next)) {
            self.cel.push('\\');
        }
        self.copy_char();
    }

    fn scan_word(&mut self) {
        if self.cel.ends_with('.') || self.cel.ends_with(".?") {
            self.scan_field();
        } else {
            self.scan_bare_word();
        }
    }

    /// Scans a field or a method: a word after a dot.
    fn scan_field(&mut self) {
        let field = self.take(field_length(self.rest()));
        if !field.is_ascii() && self.cel.ends_with('.') {
            self.cel.pop();
            self.cel.extend(["['", field, "']"]);
        } else if field.contains('-') {
            self.cel.extend(["`", field, "`"]);
        } else if self.rest().starts_with('(') {
            let method = if self.syntax == Syntax::Jexl { jexl::java_method(field) } else { jexl::method(field) };
            self.cel.push_str(method);
        } else {
            jexl::drop_v0_prefix(&mut self.cel, field);
            self.cel.push_str(field);
        }
    }

    /// Scans a keyword, a function, or the first part of a name.
    fn scan_bare_word(&mut self) {
        self.name_offsets.push(self.position);
        let word = self.take(word_length(self.rest()));
        let has_empty_arguments = self.rest().starts_with("()");
        if has_empty_arguments && jexl::is_status_function(word) {
            self.position += "()".len();
            self.push_status(word);
        } else if !has_empty_arguments && let Some(status) = jexl::status_keyword(word) {
            self.push_status(status);
        } else {
            self.cel.push_str(jexl::bare_word(word, self.rest()));
        }
    }

    /// Writes `!success()` as `failure()`.
    ///
    /// That way, a condition that can hold after a failure always names `failure` or `always`.
    fn push_status(&mut self, status: &str) {
        if status == "success"
            && let Some(before_negation) = self.cel.trim_end().strip_suffix('!')
        {
            self.cel.truncate(before_negation.len());
            self.cel.extend([FLOW, ".failure"]);
        } else {
            self.cel.extend([FLOW, ".", status]);
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken = &self.rest()[..length];
        self.position += length;
        taken
    }
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Measures the word that `text` starts with.
pub(super) fn word_length(text: &str) -> usize {
    text.find(|c| !is_word_char(c)).unwrap_or(text.len())
}

/// Measures the field that `text` starts with.
///
/// A dash is part of a field when a letter follows: `steps.smoke-test` is a name, but `inputs.n-1` subtracts. The ids
/// `step-1` and `stage-1` are fields too.
pub(super) fn field_length(text: &str) -> usize {
    for (offset, c) in text.char_indices() {
        let is_joining_dash = c == '-'
            && (text[offset + 1..].starts_with(char::is_alphabetic) || matches!(&text[..offset], "step" | "stage"));
        if !is_word_char(c) && !is_joining_dash {
            return offset;
        }
    }
    text.len()
}
