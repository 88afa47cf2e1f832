//! Reads just enough shell syntax to tell how each hole in a script is quoted.
//!
//! A wrong guess about quotes garbles a value but cannot run it, because a shell does not look for
//! commands in what a variable expands to. The commands that do look are listed at the end.

/// Stands for a value. No script can hold this character itself.
pub const HOLE: char = '\0';

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Quoting {
    Bare,
    Single,
    /// Double quotes, or a here-document in which variables expand.
    Double,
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
    let mut lexer = Lexer { rest: script, holes: Vec::new(), depth: 0 };
    while !lexer.rest.is_empty() {
        lexer.commands();
    }
    lexer.holes
}

struct Lexer<'a> {
    rest: &'a str,
    holes: Vec<Hole>,
    depth: usize,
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
        // The unquoted text of the current pipeline, and the first hole and here-document in it.
        let mut words = String::new();
        let (mut first_hole, mut first_document) = (self.holes.len(), 0);
        let mut documents: Vec<HereDocument> = Vec::new();
        loop {
            let c = self.next();
            let at_word_start = words.chars().next_back().is_none_or(|c| c.is_whitespace() || c == '|');
            let ends_pipeline = match c {
                None | Some(';' | ')') => true,
                Some('\n') => !words.trim_end().ends_with('|'),
                Some('&') => !words.ends_with(['>', '<', '|']),
                Some('|') => self.eat("|"),
                _ => false,
            };
            if ends_pipeline {
                let reread = rereads(&std::mem::take(&mut words));
                self.holes[first_hole..].iter_mut().for_each(|hole| hole.reread |= reread);
                documents[first_document..].iter_mut().for_each(|document| document.reread = reread);
            }
            match c {
                None | Some(')') => break,
                Some('\n') => documents.drain(..).for_each(|document| self.here_document(&document)),
                Some('#') if at_word_start => self.skip(self.rest.find('\n').unwrap_or(usize::MAX), &Quoting::Comment),
                Some('(') if self.eat("(") => self.skip_opaque(Some('('), ')', 2),
                Some('(') => self.commands(),
                Some('<') if !self.eat("<<") && self.eat("<") => documents.push(self.here_document_start()),
                Some('[') if !at_word_start && words.ends_with(char::is_alphanumeric) => {
                    self.skip_opaque(Some('['), ']', 1)
                }
                Some(c) if !ends_pipeline => words.push(self.word_part(c)),
                Some(_) => {}
            }
            if ends_pipeline {
                first_hole = self.holes.len();
            }
            first_document = if ends_pipeline { documents.len() } else { first_document.min(documents.len()) };
        }
        self.depth -= 1;
    }

    /// Reads what starts with `c` in a word. Anything quoted or expanded is returned as `_`.
    fn word_part(&mut self, c: char) -> char {
        match c {
            HOLE => self.hole(Quoting::Bare),
            '\'' => self.skip_past('\'', &Quoting::Single),
            '"' => while self.expanding().is_some_and(|c| c != '"') {},
            '\\' if self.eat("\n") => return ' ',
            '$' if self.eat("'") => self.skip_opaque(None, '\'', 1),
            '$' | '`' | '\\' => self.expansion(c),
            c => return c,
        }
        '_'
    }

    /// Reads one character, or one expansion, of text in which variables expand.
    fn expanding(&mut self) -> Option<char> {
        let c = self.next()?;
        match c {
            HOLE => self.hole(Quoting::Double),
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
        while document.expands && self.expanding().is_some() {}
        self.skip(usize::MAX, &Quoting::Verbatim(document.end.clone()));
        self.holes[first_hole..].iter_mut().for_each(|hole| hole.reread |= document.reread);
        self.rest = after;
        self.skip_past('\n', &Quoting::Opaque);
    }
}

/// Commands that read their arguments as code, or as arithmetic, which in bash can run commands.
const EVALUATORS: [&str; 12] =
    ["eval", "ssh", "su", "trap", "watch", "let", "declare", "typeset", "sed", "awk", "gawk", "alias"];
const INTERPRETERS: [&str; 12] =
    ["sh", "bash", "dash", "ash", "zsh", "ksh", "python", "python3", "perl", "ruby", "node", "pwsh"];
const COMPARISONS: [&str; 7] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"];

fn rereads(pipeline: &str) -> bool {
    pipeline.split('|').any(|command| {
        let words: Vec<&str> = command.split_whitespace().map(|word| word.rsplit('/').next().unwrap_or(word)).collect();
        if matches!(words.first(), Some(&("echo" | "printf"))) {
            return false;
        }
        let runs_text = words.iter().position(|word| INTERPRETERS.contains(word)).is_some_and(|at| {
            let inline = if words[at].ends_with("sh") { &['c', 's'][..] } else { &['c', 'e'] };
            let mut arguments = words[at + 1..].iter().filter(|word| !word.contains(['<', '>']));
            // It is safe only when it is given a file to run.
            arguments
                .find(|word| !word.starts_with('-') || word.contains(inline) || **word == "-")
                .is_none_or(|word| word.starts_with('-'))
        });
        let compares = words.iter().any(|word| matches!(*word, "[[" | "]]"))
            && words.iter().any(|word| COMPARISONS.contains(word));
        runs_text || compares || words.iter().any(|word| EVALUATORS.contains(word))
    })
}
