//! Parses YAML into a tree that remembers where each value was written.
//!
//! Scalars stay as the text that was written, so `1.10` and `0123456` are never numbers by
//! accident. Aliases and merge keys are expanded here, within limits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{Event, Marker, Parser, ScalarStyle};

use crate::base::diagnostic::{Code, Diagnostic, Location};

const DEEPEST: usize = 64;
/// Roughly the bytes that a file may take in memory once its aliases are expanded.
const HEAVIEST: usize = 48 << 20;
const NODE_WEIGHT: usize = 100;

#[derive(Clone, Debug)]
pub struct Node {
    pub at: Location,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// `plain` is false for quoted and block scalars, which are text whatever they look like.
    Scalar {
        text: String,
        plain: bool,
        /// Whether a tag, such as `!!int`, says that it is a number or a boolean.
        has_type: bool,
    },
    List(Vec<Node>),
    Map(Vec<Pair>),
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: String,
    pub at: Location,
    pub value: Node,
}

impl Node {
    pub fn pairs(&self) -> &[Pair] {
        match &self.value {
            Value::Map(pairs) => pairs,
            _ => &[],
        }
    }
}

/// One document of a file. With `problems`, the root is as much as could be made of it.
pub struct Parsed<'a> {
    pub root: Option<Node>,
    pub problems: Vec<Diagnostic>,
    pub text: &'a str,
    pub first_line: usize,
}

/// Returns a file as text with plain line ends, and whether every byte of it was valid.
pub fn decode(bytes: &[u8]) -> (String, bool) {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
        (String::from_utf16_lossy(&units), bytes.len().is_multiple_of(2) && String::from_utf16(&units).is_ok())
    };
    let (text, valid) = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => (String::from_utf8_lossy(bytes).into_owned(), str::from_utf8(bytes).is_ok()),
    };
    // Joining files that each begin with a byte order mark leaves marks at the start of lines.
    let text =
        text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    (text, valid)
}

/// Parses each document by itself, so a mistake in one leaves the others readable.
pub fn parse<'a>(file: &Arc<str>, text: &'a str) -> Vec<Parsed<'a>> {
    parse_within(file, text, HEAVIEST)
}

/// As [`parse`], with a limit that grows with the text. A chart's CRDs can run to many megabytes.
pub fn parse_large<'a>(file: &Arc<str>, text: &'a str) -> Vec<Parsed<'a>> {
    parse_within(file, text, HEAVIEST + text.len() * 16)
}

fn parse_within<'a>(file: &Arc<str>, text: &'a str, heaviest: usize) -> Vec<Parsed<'a>> {
    let mut weight = 0;
    let documents = split_documents(text).into_iter().map(|(first_line, text)| {
        let mut builder =
            Builder { file, first_line, anchors: HashMap::new(), weight: &mut weight, heaviest, problems: Vec::new() };
        let root = builder.document(text).unwrap_or_else(|error| {
            builder.problems = vec![*error];
            None
        });
        Parsed { root, problems: builder.problems, text, first_line }
    });
    documents.collect()
}

/// A line that starts with `---` or `...` is a marker wherever it stands, even in a block scalar.
fn split_documents(text: &str) -> Vec<(usize, &str)> {
    let is_marker = |line: &str, marker| {
        line.strip_prefix(marker).is_some_and(|rest: &str| rest.is_empty() || rest.starts_with(char::is_whitespace))
    };
    let mut documents = Vec::new();
    let (mut start, mut first_line, mut offset) = (0, 1, 0);
    let (mut has_content, mut ended) = (false, false);
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if ended || has_content && is_marker(line, "---") {
            documents.push((first_line, &text[start..offset]));
            (start, first_line, has_content) = (offset, index + 1, false);
        }
        ended = is_marker(line, "...");
        has_content |= !line.trim().is_empty() && !line.trim_start().starts_with(['#', '%']);
        offset += line.len();
    }
    documents.push((first_line, &text[start..]));
    documents
}

struct Builder<'a> {
    file: &'a Arc<str>,
    first_line: usize,
    anchors: HashMap<usize, Node>,
    weight: &'a mut usize,
    heaviest: usize,
    problems: Vec<Diagnostic>,
}

type Events<'a> = dyn Iterator<Item = granit_parser::ParseResult<'a>> + 'a;
type Built<T> = Result<T, Box<Diagnostic>>;

impl Builder<'_> {
    fn locate(&self, marker: &Marker) -> Location {
        Location { file: self.file.clone(), line: self.first_line + marker.line().max(1) - 1, column: marker.col() + 1 }
    }

    fn document(&mut self, text: &str) -> Built<Option<Node>> {
        let mut events = Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
        let root = self.node(&mut events, 0).and_then(|root| self.node(&mut events, 0).map(|_| root));
        root.map_err(|mut error| {
            if error.hint.is_none() {
                self.point_at_tab(&mut error, text);
                error.hint =
                    Some(syntax_hint(text.lines().nth(error.at.line - self.first_line).unwrap_or_default()).into());
            }
            error
        })
    }

    /// The parser reports a tab where the value before it starts, as it takes the tab's line for more of that value.
    fn point_at_tab(&self, error: &mut Diagnostic, text: &str) {
        if !error.message.contains("tab") {
            return;
        }
        for (index, line) in text.lines().enumerate().skip(error.at.line - self.first_line) {
            let content = line.trim_start_matches(' ');
            if content.starts_with('\t') && !content.trim().is_empty() {
                error.at.line = self.first_line + index;
                error.at.column = line.len() - content.len() + 1;
                return;
            }
        }
    }

    /// Builds the next node, or returns `None` at the end of the enclosing collection.
    fn node(&mut self, events: &mut Events, depth: usize) -> Built<Option<Node>> {
        let (event, at) = loop {
            let Some(next) = events.next() else { return Ok(None) };
            let (event, span) = next.map_err(|error| {
                Diagnostic::error(
                    Code::Syntax,
                    &self.locate(error.marker()),
                    format!("not valid YAML: {}", error.info()),
                )
            })?;
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => return Ok(None),
                event if event.is_node() || event.is_alias() => break (event, self.locate(&span.start)),
                _ => {}
            }
        };
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema() && tag.suffix() != "merge") {
            let problem = Diagnostic::error(Code::Syntax, &at, format!("`{}` is read as a YAML tag", tag.original()));
            self.problems.push(problem.hint("put quotes around a value that starts with `!`"));
        }
        self.charge(NODE_WEIGHT, depth, &at)?;
        let value = match &event {
            Event::Alias { anchor_id, .. } => return self.alias(*anchor_id, depth, &at).map(Some),
            Event::SequenceStart { .. } => {
                Value::List(std::iter::from_fn(|| self.node(events, depth + 1).transpose()).collect::<Built<_>>()?)
            }
            Event::MappingStart { .. } => Value::Map(self.pairs(events, depth + 1)?),
            _ => {
                let (text, style) = event.scalar().unwrap_or(("", ScalarStyle::plain()));
                let is_text = event.tag().is_some_and(|tag| tag.suffix() == "str");
                let has_type = event.tag().is_some_and(|tag| ["int", "float", "bool"].contains(&tag.suffix()));
                match (text, matches!(style, ScalarStyle::Plain { .. }) && !is_text) {
                    ("" | "~" | "null" | "Null" | "NULL", true) => Value::Null,
                    (text, plain) => Value::Scalar { text: text.to_owned(), plain, has_type },
                }
            }
        };
        let node = Node { at, value };
        if let Some(id) = event.anchor_id() {
            self.charge(measure(&node).0, depth, &node.at)?;
            self.anchors.insert(id, node.clone());
        }
        Ok(Some(node))
    }

    fn alias(&mut self, id: usize, depth: usize, at: &Location) -> Built<Node> {
        let Some(node) = self.anchors.get(&id).cloned() else {
            let problem = Diagnostic::error(Code::Syntax, at, "this alias is inside the value that it refers to");
            return Err(problem.hint("move the alias out of its anchor").into());
        };
        let (weight, height) = measure(&node);
        self.charge(weight, depth + height, at)?;
        Ok(node)
    }

    fn charge(&mut self, weight: usize, depth: usize, at: &Location) -> Built<()> {
        *self.weight += weight;
        let (problem, hint) = if depth > DEEPEST {
            (format!("values are nested more than {DEEPEST} deep"), "flatten the structure")
        } else if *self.weight > self.heaviest {
            (
                "this file holds too many values once its aliases are expanded".to_owned(),
                "split it, or use fewer aliases",
            )
        } else {
            return Ok(());
        };
        Err(Diagnostic::error(Code::Limit, at, problem).hint(hint).into())
    }

    fn pairs(&mut self, events: &mut Events, depth: usize) -> Built<Vec<Pair>> {
        let mut pairs: Vec<Pair> = Vec::new();
        let mut merged = Vec::new();
        let mut lines = HashMap::new();
        while let Some(key) = self.node(events, depth)? {
            let mut value =
                self.node(events, depth)?.unwrap_or_else(|| Node { at: key.at.clone(), value: Value::Null });
            if matches!(value.value, Value::Null) {
                value.at = key.at.clone();
            }
            match key.value {
                Value::Scalar { text, plain: true, .. } if text == "<<" => self.merge(value, &mut merged),
                Value::Scalar { text, .. } => match lines.insert(text.clone(), key.at.line) {
                    None => pairs.push(Pair { key: text, at: key.at, value }),
                    Some(line) => {
                        let problem = Diagnostic::error(
                            Code::Duplicate,
                            &key.at,
                            format!("`{text}` is already set on line {line}"),
                        );
                        self.problems.push(problem.hint("keep one of the two, or merge them"));
                        // Where a duplicate is only a warning, the last wins, as it does in Helm.
                        pairs.retain(|pair| pair.key != text);
                        pairs.push(Pair { key: text, at: key.at, value });
                    }
                },
                _ => self.problems.push(
                    Diagnostic::error(Code::Syntax, &key.at, "a key must be text")
                        .hint("an expression is written `${{ name }}`; inside { } or [ ] it needs quotes"),
                ),
            }
        }
        let mut taken: HashSet<String> = lines.into_keys().collect();
        pairs.extend(merged.into_iter().filter(|pair| taken.insert(pair.key.clone())));
        Ok(pairs)
    }

    fn merge(&mut self, source: Node, merged: &mut Vec<Pair>) {
        match source.value {
            Value::Map(pairs) => merged.extend(pairs),
            Value::List(sources) => sources.into_iter().for_each(|source| self.merge(source, merged)),
            _ => self.problems.push(
                Diagnostic::error(Code::Syntax, &source.at, "`<<` merges maps only")
                    .hint("write `<<: *name` for a map marked `&name`"),
            ),
        }
    }
}

/// Returns a node's weight and height.
fn measure(node: &Node) -> (usize, usize) {
    let add = |(weight, height): (usize, usize), (child, extra): (&Node, usize)| {
        let (child_weight, child_height) = measure(child);
        (weight + child_weight + extra, height.max(child_height + 1))
    };
    match &node.value {
        Value::Null => (NODE_WEIGHT, 0),
        Value::Scalar { text, .. } => (NODE_WEIGHT + text.len(), 0),
        Value::List(items) => items.iter().map(|item| (item, 0)).fold((NODE_WEIGHT, 0), add),
        Value::Map(pairs) => {
            pairs.iter().map(|pair| (&pair.value, NODE_WEIGHT + pair.key.len())).fold((NODE_WEIGHT, 0), add)
        }
    }
}

fn syntax_hint(line: &str) -> &'static str {
    if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker)) {
        "finish resolving the merge conflict"
    } else if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if line.contains("${{") || line.contains("<+") {
        "put quotes around a value that has `: ` in it, and around an expression inside { } or [ ]"
    } else {
        "check the indentation, quotes and brackets on this line and the one before"
    }
}
