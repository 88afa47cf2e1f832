//! Reads just enough shell syntax to tell how each hole in a script is quoted.
//!
//! A wrong guess about quotes garbles a value but cannot run it, because a shell does not look for
//! commands in what a variable expands to. `command` knows the ones that do look.

use super::shell_command::Command;

/// Stands for a value. No script can hold this character itself.
pub const HOLE: char = '\0';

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
    /// Whether a command around it reads its arguments or input as code.
    pub reread: bool,
}

pub fn holes(script: &str) -> Vec<Hole> {
    let mut lexer = Lexer { rest: script, holes: Vec::new(), depth: 0, assigned: Vec::new(), runs_variables: false };
    while !lexer.rest.is_empty() {
        lexer.commands();
    }
    let stored = lexer.assigned.iter().filter(|_| lexer.runs_variables);
    stored.for_each(|hole| lexer.holes[*hole].reread = true);
    lexer.holes
}

struct Lexer<'a> {
    rest: &'a str,
    holes: Vec<Hole>,
    depth: usize,
    /// The holes that are stored in variables, and whether any variable is run as code.
    assigned: Vec<usize>,
    runs_variables: bool,
}

struct HereDocument {
    end: String,
    expands: bool,
    strips_tabs: bool,
    reread: bool,
}

impl Lexer<'_> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn hole(&mut self, quoting: Quoting) {
        self.holes.push(Hole { quoting, reread: false });
    }

    /// Takes `length` bytes in which every hole is quoted the same way.
    fn skip(&mut self, length: usize, quoting: &Quoting) {
        let (skipped, rest) = self.rest.split_at(length.min(self.rest.len()));
        skipped.matches(HOLE).for_each(|_| self.hole(quoting.clone()));
        self.rest = rest;
    }

    fn skip_past(&mut self, end: char, quoting: &Quoting) {
        self.skip(self.rest.find(end).map_or(usize::MAX, |at| at + 1), quoting);
    }

    /// Skips to the end of something opaque that `depth` brackets have opened.
    fn skip_opaque(&mut self, open: Option<char>, close: char, mut depth: usize) {
        while let Some(c) = (depth > 0).then(|| self.next()).flatten() {
            match c {
                HOLE => self.hole(Quoting::Opaque),
                '\\' => self.escaped(),
                c if c == close => depth -= 1,
                c if Some(c) == open => depth += 1,
                _ => {}
            }
        }
    }

    fn escaped(&mut self) {
        if self.next() == Some(HOLE) {
            self.hole(Quoting::Opaque);
        }
    }

    /// Reads commands up to the end, or to a `)` that closes them.
    fn commands(&mut self) {
        self.depth += 1;
        if self.depth > 64 {
            self.skip(usize::MAX, &Quoting::Opaque);
        }
        // The text of the current command, with `$` for each expansion and `_` for what is quoted.
        let mut words = String::new();
        let (mut command_start, mut pipeline_start, start) = (self.holes.len(), self.holes.len(), self.holes.len());
        let (mut documents, mut first_document): (Vec<HereDocument>, _) = (Vec::new(), 0);
        let (mut open_cases, mut piped) = (0usize, false);
        loop {
            let c = self.next();
            let at_word_start = words.chars().next_back().is_none_or(char::is_whitespace);
            let is_pipe = c == Some('|') && !self.eat("|");
            let ends_command = match c {
                None | Some(';' | ')' | '|') => true,
                Some('\n') => !piped || !words.trim().is_empty(),
                Some('&') => !words.ends_with(['>', '<']),
                _ => false,
            };
            if ends_command {
                let command = Command::read(&words);
                open_cases = (open_cases + usize::from(command.name == "case"))
                    .saturating_sub(usize::from(command.name == "esac"));
                let reread = if command.runs_input {
                    pipeline_start
                } else if command.runs_arguments {
                    command_start
                } else {
                    self.holes.len()
                };
                self.holes[reread..].iter_mut().for_each(|hole| hole.reread = true);
                documents[first_document..].iter_mut().for_each(|document| document.reread |= command.runs_input);
                self.assigned.extend((command_start..self.holes.len()).filter(|_| words.contains('=')));
                self.runs_variables |=
                    command.runs_arguments && command.runs_shell && words.contains('$') || command.runs_input && piped;
                // What a block prints may come from anywhere inside it.
                let ends_block = matches!(command.name, "}" | "done" | "fi" | "esac" | "(");
                command_start = self.holes.len();
                (pipeline_start, first_document) = match (is_pipe, ends_block) {
                    (true, true) => (start, first_document),
                    (true, false) => (pipeline_start, first_document),
                    (false, _) => (command_start, documents.len()),
                };
                piped = is_pipe;
                words.clear();
            }
            match c {
                None => break,
                Some(')') if open_cases == 0 => break,
                Some('\n') => documents.drain(..).for_each(|document| self.here_document(&document)),
                Some('#') if at_word_start => self.skip(self.rest.find('\n').unwrap_or(usize::MAX), &Quoting::Comment),
                Some('(') if self.eat("(") => self.skip_opaque(Some('('), ')', 2),
                Some('(') => {
                    self.commands();
                    words.push('(');
                }
                Some('<') if !self.eat("<<") && self.eat("<") => documents.push(self.here_document_start()),
                Some('[') if words.ends_with(char::is_alphanumeric) => self.skip_opaque(Some('['), ']', 1),
                Some(c) if !ends_command => words.push_str(&self.word_part(c)),
                Some(_) => {}
            }
            first_document = first_document.min(documents.len());
        }
        self.depth -= 1;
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
        match c {
            '$' | '`' => "$",
            '"' if inside.contains(['$', '`']) => "$",
            _ if !inside.is_empty() && inside.chars().all(|c| c.is_alphanumeric() || "/-".contains(c)) => inside,
            _ => "_",
        }
        .to_owned()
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
        HereDocument { end, expands, strips_tabs, reread: false }
    }

    fn here_document(&mut self, document: &HereDocument) {
        let is_end = |line: &&str| {
            (if document.strips_tabs { line.trim_start_matches('\t') } else { line }).trim_end_matches('\n')
                == document.end
        };
        let length = self.rest.split_inclusive('\n').take_while(|line| !is_end(line)).map(str::len).sum();
        let (body, after) = self.rest.split_at(length);
        let first_hole = self.holes.len();
        self.rest = body;
        while document.expands && self.expanding(&Quoting::Document).is_some() {}
        self.skip(usize::MAX, &Quoting::Verbatim(document.end.clone()));
        self.holes[first_hole..].iter_mut().for_each(|hole| hole.reread |= document.reread);
        self.rest = after;
        self.skip_past('\n', &Quoting::Opaque);
    }
}
