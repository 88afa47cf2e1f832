//! Reads just enough shell syntax to tell how each hole in a script is quoted.
//!
//! A wrong guess about quotes garbles a value but cannot run it, because a shell does not look for
//! commands in what a variable expands to. `shell_command` knows the commands that do look.

use super::shell_command::Command;

/// Stands for a value. No script can hold this character itself.
pub const HOLE: char = '\0';

/// Whatever is nested deeper is opaque.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Quoting {
    Bare,
    Single,
    Double,
    /// A here-document in which variables expand. It is often a manifest.
    Document,
    Comment,
    /// A here-document in which nothing expands, with the line that ends it.
    Verbatim(String),
    /// Somewhere with rules of its own, such as arithmetic or backticks.
    Opaque,
}

#[derive(Debug)]
pub struct Hole {
    pub quoting: Quoting,
    /// Whether a command around the hole reads its arguments or input as code.
    pub is_read_as_code: bool,
}

/// Describes each [`HOLE`] of a script, in order.
pub fn holes(script: &str) -> Vec<Hole> {
    let mut lexer = Lexer { rest: script, holes: Vec::new(), depth: 0, assigned: Vec::new(), runs_variables: false };
    while !lexer.rest.is_empty() {
        lexer.commands();
    }
    // Variables are not followed. If any is run as code, each that holds a value may be that one.
    if lexer.runs_variables {
        for index in lexer.assigned {
            lexer.holes[index].is_read_as_code = true;
        }
    }
    lexer.holes
}

struct Lexer<'a> {
    rest: &'a str,
    holes: Vec<Hole>,
    depth: usize,
    /// The indexes of the holes that are stored in variables.
    assigned: Vec<usize>,
    /// Whether any variable is run as code.
    runs_variables: bool,
}

/// A here-document whose `<<` has been read. Its body starts on the next line.
struct HereDocument {
    end: String,
    expands: bool,
    strips_tabs: bool,
    is_read_as_code: bool,
}

impl HereDocument {
    fn is_ended_by(&self, line: &str) -> bool {
        let line = if self.strips_tabs { line.trim_start_matches('\t') } else { line };
        line.trim_end_matches('\n') == self.end
    }
}

/// How far the lexer has got in a list of commands: the whole script, or what is in one pair of parentheses.
#[derive(Default)]
struct CommandList {
    /// The text of the current command, with `$` for each expansion and `_` for what is quoted.
    words: String,
    /// The index of the list's first hole.
    list_start: usize,
    /// The index of the current pipeline's first hole.
    pipeline_start: usize,
    /// The index of the current command's first hole.
    command_start: usize,
    /// The here-documents of the current line.
    documents: Vec<HereDocument>,
    /// The index of the current pipeline's first here-document.
    first_document: usize,
    /// Inside a `case`, a `)` ends a pattern and not the list.
    open_cases: usize,
    /// Whether the current command follows a `|`.
    is_piped: bool,
}

impl CommandList {
    fn starting_at(hole: usize) -> Self {
        Self { list_start: hole, pipeline_start: hole, command_start: hole, ..Self::default() }
    }

    fn is_at_word_start(&self) -> bool {
        self.words.chars().next_back().is_none_or(char::is_whitespace)
    }

    /// `None` is the end of the script.
    fn is_command_ended_by(&self, c: Option<char>) -> bool {
        match c {
            None | Some(';' | ')' | '|') => true,
            // A pipeline goes on after a `|` at the end of a line.
            Some('\n') => !self.is_piped || !self.words.trim().is_empty(),
            // `>&2` is a redirection.
            Some('&') => !self.words.ends_with(['>', '<']),
            _ => false,
        }
    }
}

impl Lexer<'_> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    /// Skips `text` if that comes next, and tells whether it did.
    fn eat(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else { return false };
        self.rest = rest;
        true
    }

    fn hole(&mut self, quoting: Quoting) {
        self.holes.push(Hole { quoting, is_read_as_code: false });
    }

    /// Takes `length` bytes in which every hole is quoted the same way.
    fn skip(&mut self, length: usize, quoting: &Quoting) {
        let (skipped, rest) = self.rest.split_at(length.min(self.rest.len()));
        for _ in skipped.matches(HOLE) {
            self.hole(quoting.clone());
        }
        self.rest = rest;
    }

    fn skip_past(&mut self, end: char, quoting: &Quoting) {
        self.skip(self.rest.find(end).map_or(usize::MAX, |at| at + 1), quoting);
    }

    /// Skips to the end of something opaque that `depth` brackets have opened.
    fn skip_opaque(&mut self, open: Option<char>, close: char, mut depth: usize) {
        while depth > 0
            && let Some(c) = self.next()
        {
            match c {
                HOLE => self.hole(Quoting::Opaque),
                '\\' => self.escaped(),
                c if c == close => depth -= 1,
                c if Some(c) == open => depth += 1,
                _ => {}
            }
        }
    }

    /// Reads the character after a backslash.
    fn escaped(&mut self) {
        if self.next() == Some(HOLE) {
            self.hole(Quoting::Opaque);
        }
    }

    /// Reads commands up to the end, or to a `)` that closes them.
    fn commands(&mut self) {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            self.skip(usize::MAX, &Quoting::Opaque);
        }
        let mut list = CommandList::starting_at(self.holes.len());
        loop {
            let c = self.next();
            let is_pipe = c == Some('|') && !self.eat("|");
            let ends_command = list.is_command_ended_by(c);
            if ends_command {
                self.end_command(&mut list, is_pipe);
            }
            match c {
                None => break,
                Some(')') if list.open_cases == 0 => break,
                Some('\n') => {
                    for document in list.documents.drain(..) {
                        self.here_document(&document);
                    }
                    list.first_document = 0;
                }
                Some(_) if ends_command => {}
                Some(c) => self.command_part(c, &mut list),
            }
        }
        self.depth -= 1;
    }

    /// Reads what starts with `c` inside a command.
    fn command_part(&mut self, c: char, list: &mut CommandList) {
        match c {
            '#' if list.is_at_word_start() => self.skip(self.rest.find('\n').unwrap_or(usize::MAX), &Quoting::Comment),
            '(' if self.eat("(") => self.skip_opaque(Some('('), ')', 2),
            '(' => {
                self.commands();
                list.words.push('(');
            }
            // `<<<` is a here-string, and `<<` starts a here-document.
            '<' if !self.eat("<<") && self.eat("<") => list.documents.push(self.here_document_start()),
            // An array's index is arithmetic.
            '[' if list.words.ends_with(char::is_alphanumeric) => self.skip_opaque(Some('['), ']', 1),
            _ => list.words.push_str(&self.word_part(c)),
        }
    }

    /// Marks what the command that has just ended reads as code, and starts the next command.
    fn end_command(&mut self, list: &mut CommandList, is_pipe: bool) {
        let command = Command::read(&list.words);
        match command.name {
            "case" => list.open_cases += 1,
            "esac" => list.open_cases = list.open_cases.saturating_sub(1),
            _ => {}
        }
        if command.runs_input {
            self.mark_as_code(list.pipeline_start);
            for document in &mut list.documents[list.first_document..] {
                document.is_read_as_code = true;
            }
        } else if command.runs_arguments {
            self.mark_as_code(list.command_start);
        }
        if list.words.contains('=') {
            self.assigned.extend(list.command_start..self.holes.len());
        }
        let runs_an_expansion = command.runs_arguments && command.runs_shell && list.words.contains('$');
        let runs_a_pipe = command.runs_input && list.is_piped;
        self.runs_variables |= runs_an_expansion || runs_a_pipe;

        list.command_start = self.holes.len();
        if !is_pipe {
            list.pipeline_start = list.command_start;
            list.first_document = list.documents.len();
        } else if matches!(command.name, "}" | "done" | "fi" | "esac" | "(") {
            // What a block prints into the pipe may come from anywhere inside that block.
            list.pipeline_start = list.list_start;
        }
        list.is_piped = is_pipe;
        list.words.clear();
    }

    /// Marks the holes from `first_hole` on.
    fn mark_as_code(&mut self, first_hole: usize) {
        for hole in &mut self.holes[first_hole..] {
            hole.is_read_as_code = true;
        }
    }

    /// Reads what starts with `c` in a word, and returns what stands for it in the command's text.
    fn word_part(&mut self, c: char) -> String {
        let before = self.rest;
        match c {
            HOLE => self.hole(Quoting::Bare),
            '\'' => self.skip_past('\'', &Quoting::Single),
            '"' => while self.expanding(&Quoting::Double).is_some_and(|c| c != '"') {},
            '\\' if self.eat("\n") => return " ".to_owned(),
            '$' if self.eat("'") => self.skip_opaque(None, '\'', 1),
            '$' | '`' | '\\' => self.expansion(c),
            c => return c.to_string(),
        }
        let inside = before[..before.len() - self.rest.len()].trim_end_matches(['"', '\'']);
        let stand_in = match c {
            '$' | '`' => "$",
            '"' if inside.contains(['$', '`']) => "$",
            // A quoted name, such as `"sh"`, is still that command.
            _ if !inside.is_empty() && inside.chars().all(|c| c.is_alphanumeric() || "/-".contains(c)) => inside,
            _ => "_",
        };
        stand_in.to_owned()
    }

    /// Reads one character, or one expansion, of text in which variables expand.
    fn expanding(&mut self, quoting: &Quoting) -> Option<char> {
        let c = self.next()?;
        match c {
            HOLE => self.hole(quoting.clone()),
            '$' | '`' | '\\' => self.expansion(c),
            _ => {}
        }
        Some(c)
    }

    /// Reads what follows a backslash, a backtick or a `$`.
    fn expansion(&mut self, start: char) {
        match start {
            '\\' => self.escaped(),
            '`' => self.skip_opaque(None, '`', 1),
            _ if self.eat("((") => self.skip_opaque(Some('('), ')', 2),
            _ if self.eat("(") => self.commands(),
            _ if self.eat("{") => self.skip_opaque(Some('{'), '}', 1),
            _ if self.eat("[") => self.skip_opaque(Some('['), ']', 1),
            _ if self.eat("\0") => self.hole(Quoting::Opaque),
            _ => {}
        }
    }

    fn here_document_start(&mut self) -> HereDocument {
        let strips_tabs = self.eat("-");
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        let length = self.rest.find(|c: char| c.is_whitespace() || ";&|<>()".contains(c)).unwrap_or(self.rest.len());
        let word = &self.rest[..length];
        let end = word.replace(['\'', '"', '\\'], "");
        let expands = end == word;
        self.skip(length, &Quoting::Opaque);
        HereDocument { end, expands, strips_tabs, is_read_as_code: false }
    }

    /// Reads the body of a here-document, and the line that ends it.
    fn here_document(&mut self, document: &HereDocument) {
        let body_lines = self.rest.split_inclusive('\n').take_while(|line| !document.is_ended_by(line));
        let (body, after) = self.rest.split_at(body_lines.map(str::len).sum());
        let first_hole = self.holes.len();
        self.rest = body;
        if document.expands {
            while self.expanding(&Quoting::Document).is_some() {}
        } else {
            self.skip(usize::MAX, &Quoting::Verbatim(document.end.clone()));
        }
        if document.is_read_as_code {
            self.mark_as_code(first_hole);
        }
        self.rest = after;
        self.skip_past('\n', &Quoting::Opaque);
    }
}
