//! Parses YAML into [`Node`]s. Aliases and merge keys are expanded here, within limits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{Event, Marker, Parser, ScalarStyle};

use super::{Node, Pair, Value};
use crate::base::diagnostic::{Code, Diagnostic, Location};

const DEEPEST_NESTING: usize = 64;
/// Roughly the bytes that a file may take in memory once its aliases are expanded.
const MEMORY_LIMIT: usize = 48 << 20;
/// Roughly the bytes that a node takes, apart from its text.
const BYTES_PER_NODE: usize = 100;

/// One document of a file.
pub struct Parsed<'a> {
    /// With `problems`, this is as much of the document as could be read.
    pub root: Option<Node>,
    pub problems: Vec<Diagnostic>,
    pub text: &'a str,
    pub first_line: usize,
}

/// Parses each document by itself, so a mistake in one leaves the others readable.
pub fn parse<'a>(file: &Arc<str>, text: &'a str) -> Vec<Parsed<'a>> {
    parse_within(file, text, MEMORY_LIMIT)
}

/// As [`parse`], with a limit that grows with the text. A chart's CRDs can run to many megabytes.
pub fn parse_large<'a>(file: &Arc<str>, text: &'a str) -> Vec<Parsed<'a>> {
    parse_within(file, text, MEMORY_LIMIT + text.len() * 16)
}

fn parse_within<'a>(file: &Arc<str>, text: &'a str, memory_limit: usize) -> Vec<Parsed<'a>> {
    let mut budget = Budget { used: 0, limit: memory_limit };
    let mut documents = Vec::new();
    for Document { first_line, text } in split_documents(text) {
        let mut builder = TreeBuilder {
            file,
            first_line,
            anchors: HashMap::new(),
            budget: &mut budget,
            problems: Vec::new(),
            has_tab_error: false,
        };
        documents.push(match builder.document(text) {
            Ok(root) => Parsed { root, problems: builder.problems, text, first_line },
            Err(error) => Parsed { root: None, problems: vec![*error], text, first_line },
        });
    }
    documents
}

struct Document<'a> {
    first_line: usize,
    text: &'a str,
}

/// Splits a file before each `---` that follows content, and after each `...`.
fn split_documents(text: &str) -> Vec<Document<'_>> {
    let mut documents = Vec::new();
    let mut document_start = 0;
    let mut first_line = 1;
    let mut has_content = false;
    let mut has_ended = false;
    let mut line_start = 0;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if has_ended || (has_content && is_marker(line, "---")) {
            documents.push(Document { first_line, text: &text[document_start..line_start] });
            document_start = line_start;
            first_line = index + 1;
            has_content = false;
        }
        has_ended = is_marker(line, "...");
        let is_comment_or_directive = line.trim_start().starts_with(['#', '%']);
        has_content |= !line.trim().is_empty() && !is_comment_or_directive;
        line_start += line.len();
    }
    documents.push(Document { first_line, text: &text[document_start..] });
    documents
}

/// A line that starts with `---` or `...` is a marker wherever it stands, even in a block scalar.
fn is_marker(line: &str, marker: &str) -> bool {
    line.strip_prefix(marker).is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
}

type Events<'a> = dyn Iterator<Item = granit_parser::ParseResult<'a>> + 'a;
/// An error ends the document. Lesser problems are collected in [`TreeBuilder::problems`].
type BuildResult<T> = Result<T, Box<Diagnostic>>;

/// The memory that the documents of one file share.
struct Budget {
    used: usize,
    limit: usize,
}

impl Budget {
    /// Accounts for a value that takes `bytes` and reaches down to `depth`.
    fn charge(&mut self, bytes: usize, depth: usize, at: &Location) -> BuildResult<()> {
        self.used += bytes;
        if depth > DEEPEST_NESTING {
            let message = format!("values are nested more than {DEEPEST_NESTING} deep");
            return Err(Diagnostic::error(Code::Limit, at, message).hint("flatten the structure").into());
        }
        if self.used > self.limit {
            let message = "this file holds too many values once its aliases are expanded";
            return Err(Diagnostic::error(Code::Limit, at, message).hint("split it, or use fewer aliases").into());
        }
        Ok(())
    }
}

/// What a copy of a node costs.
struct Size {
    bytes: usize,
    /// How many levels there are below the node.
    height: usize,
}

impl Size {
    fn of(node: &Node) -> Self {
        let mut size = Self { bytes: BYTES_PER_NODE, height: 0 };
        match &node.value {
            Value::Null => {}
            Value::Scalar { text, .. } => size.bytes += text.len(),
            Value::List(items) => {
                for item in items {
                    size.add_child(item);
                }
            }
            Value::Map(pairs) => {
                for pair in pairs {
                    size.bytes += BYTES_PER_NODE + pair.key.len();
                    size.add_child(&pair.value);
                }
            }
        }
        size
    }

    fn add_child(&mut self, child: &Node) {
        let child = Self::of(child);
        self.bytes += child.bytes;
        self.height = self.height.max(child.height + 1);
    }
}

/// Builds one document's tree from the parser's events.
struct TreeBuilder<'a> {
    file: &'a Arc<str>,
    first_line: usize,
    anchors: HashMap<usize, Node>,
    budget: &'a mut Budget,
    problems: Vec<Diagnostic>,
    /// Whether the parser has given up at a tab.
    has_tab_error: bool,
}

impl TreeBuilder<'_> {
    fn document(&mut self, text: &str) -> BuildResult<Option<Node>> {
        let mut events = Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
        self.root(&mut events).map_err(|mut error| {
            // Only the parser's own errors come without a hint.
            if error.hint.is_none() {
                self.point_at_tab(&mut error, text);
                let line = text.lines().nth(error.at.line - self.first_line).unwrap_or_default();
                error.hint = Some(syntax_hint(line).into());
            }
            error
        })
    }

    fn root(&mut self, events: &mut Events) -> BuildResult<Option<Node>> {
        let root = self.node(events, 0)?;
        // Reading on finds any syntax error after the root.
        self.node(events, 0)?;
        Ok(root)
    }

    /// Moves an error about a tab to that tab.
    ///
    /// The parser reports it where the value before the tab starts, as it takes the tab's line for more of that value.
    fn point_at_tab(&self, error: &mut Diagnostic, text: &str) {
        if !self.has_tab_error {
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

    fn locate(&self, marker: &Marker) -> Location {
        Location { file: self.file.clone(), line: self.first_line + marker.line().max(1) - 1, column: marker.col() + 1 }
    }

    /// Skips to the event that starts the next node. Returns `None` at the end of the enclosing collection.
    fn next_node_event<'e>(&mut self, events: &mut Events<'e>) -> BuildResult<Option<(Event<'e>, Location)>> {
        for next in events {
            let (event, span) = next.map_err(|error| {
                self.has_tab_error = error.info().contains("tab");
                let message = format!("not valid YAML: {}", error.info());
                Diagnostic::error(Code::Syntax, &self.locate(error.marker()), message)
            })?;
            if matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. }) {
                break;
            }
            if event.is_node() || event.is_alias() {
                return Ok(Some((event, self.locate(&span.start))));
            }
        }
        Ok(None)
    }

    /// Builds the next node. Returns `None` at the end of the enclosing collection.
    fn node(&mut self, events: &mut Events, depth: usize) -> BuildResult<Option<Node>> {
        let Some((event, at)) = self.next_node_event(events)? else { return Ok(None) };
        self.check_tag(&event, &at);
        self.budget.charge(BYTES_PER_NODE, depth, &at)?;
        let value = match &event {
            Event::Alias { anchor_id, .. } => return Ok(Some(self.alias(*anchor_id, depth, &at)?)),
            Event::SequenceStart { .. } => Value::List(self.items(events, depth + 1)?),
            Event::MappingStart { .. } => Value::Map(self.pairs(events, depth + 1)?),
            _ => scalar(&event),
        };
        let node = Node { at, value };
        if let Some(anchor_id) = event.anchor_id() {
            self.budget.charge(Size::of(&node).bytes, depth, &node.at)?;
            self.anchors.insert(anchor_id, node.clone());
        }
        Ok(Some(node))
    }

    /// Reports a tag that is not one of YAML's own. It is most likely a value that starts with `!`.
    fn check_tag(&mut self, event: &Event, at: &Location) {
        let Some(tag) = event.tag() else { return };
        if !tag.is_yaml_core_schema() && tag.suffix() != "merge" {
            let problem = Diagnostic::error(Code::Syntax, at, format!("`{}` is read as a YAML tag", tag.original()));
            self.problems.push(problem.hint("put quotes around a value that starts with `!`"));
        }
    }

    fn alias(&mut self, anchor_id: usize, depth: usize, at: &Location) -> BuildResult<Node> {
        let Some(node) = self.anchors.get(&anchor_id) else {
            let problem = Diagnostic::error(Code::Syntax, at, "this alias is inside the value that it refers to");
            return Err(problem.hint("move the alias out of its anchor").into());
        };
        let size = Size::of(node);
        self.budget.charge(size.bytes, depth + size.height, at)?;
        Ok(node.clone())
    }

    fn items(&mut self, events: &mut Events, depth: usize) -> BuildResult<Vec<Node>> {
        let mut items = Vec::new();
        while let Some(item) = self.node(events, depth)? {
            items.push(item);
        }
        Ok(items)
    }

    fn pairs(&mut self, events: &mut Events, depth: usize) -> BuildResult<Vec<Pair>> {
        let mut pairs: Vec<Pair> = Vec::new();
        let mut merged = Vec::new();
        let mut line_by_key = HashMap::new();
        while let Some(key) = self.node(events, depth)? {
            let value = match self.node(events, depth)? {
                // A null may not be written at all, so it is located at its key.
                None | Some(Node { value: Value::Null, .. }) => Node { at: key.at.clone(), value: Value::Null },
                Some(value) => value,
            };
            let Value::Scalar { text, plain, .. } = key.value else {
                let problem = Diagnostic::error(Code::Syntax, &key.at, "a key must be text")
                    .hint("an expression is written `${{ name }}`; inside { } or [ ] it needs quotes");
                self.problems.push(problem);
                continue;
            };
            if plain && text == "<<" {
                self.merge(value, &mut merged);
                continue;
            }
            if let Some(earlier_line) = line_by_key.insert(text.clone(), key.at.line) {
                let message = format!("`{text}` is already set on line {earlier_line}");
                let problem = Diagnostic::error(Code::Duplicate, &key.at, message);
                self.problems.push(problem.hint("keep one of the two, or merge them"));
                // Where a duplicate is only a warning, the last wins, as it does in Helm.
                pairs.retain(|pair| pair.key != text);
            }
            pairs.push(Pair { key: text, at: key.at, value });
        }

        // The map's own keys win over merged keys, and an earlier merge wins over a later one.
        let mut keys: HashSet<String> = line_by_key.into_keys().collect();
        for pair in merged {
            if keys.insert(pair.key.clone()) {
                pairs.push(pair);
            }
        }
        Ok(pairs)
    }

    /// Collects the entries that the value of a `<<` key brings in.
    fn merge(&mut self, source: Node, merged: &mut Vec<Pair>) {
        match source.value {
            Value::Map(pairs) => merged.extend(pairs),
            Value::List(sources) => {
                for source in sources {
                    self.merge(source, merged);
                }
            }
            _ => {
                let problem = Diagnostic::error(Code::Syntax, &source.at, "`<<` merges maps only");
                self.problems.push(problem.hint("write `<<: *name` for a map marked `&name`"));
            }
        }
    }
}

fn scalar(event: &Event) -> Value {
    let (text, style) = event.scalar().unwrap_or(("", ScalarStyle::plain()));
    let tag = event.tag().map(|tag| tag.suffix());
    let plain = matches!(style, ScalarStyle::Plain { .. }) && tag != Some("str");
    if plain && matches!(text, "" | "~" | "null" | "Null" | "NULL") {
        return Value::Null;
    }
    Value::Scalar { text: text.to_owned(), plain, has_type: matches!(tag, Some("int" | "float" | "bool")) }
}

/// Guesses the cause of a syntax error from the line that it is on.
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
