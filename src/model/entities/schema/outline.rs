//! Parses `outline.txt`, which lists the keys of every map in an entity file. Its first lines explain its syntax.

use std::sync::LazyLock;

use indexmap::IndexMap;

use crate::model::entities::read::item::same_key;

/// The blocks by name, in the order in which they are written.
pub(super) static OUTLINE: LazyLock<Outline> = LazyLock::new(|| parse(include_str!("outline.txt")));

type Outline = IndexMap<&'static str, Block>;

/// One kind of map, such as a stage.
#[derive(Default)]
pub(super) struct Block {
    /// What the parser calls the map in messages. The tests match blocks and readers by it.
    #[cfg_attr(not(test), expect(dead_code))]
    pub label: Option<&'static str>,
    pub keys: IndexMap<&'static str, Key>,
    /// The keys that the parser takes too, and that editors should not offer.
    pub other_keys: Vec<&'static str>,
    /// Whether any key is allowed.
    pub is_open: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Key {
    /// The shapes that the value may have, with commas between.
    pub shapes: &'static str,
    pub meaning: &'static str,
}

impl Block {
    pub fn all_keys(&self) -> impl Iterator<Item = &'static str> {
        self.keys.keys().chain(&self.other_keys).copied()
    }

    pub fn takes(&self, key: &str) -> bool {
        self.all_keys().any(|known| same_key(known, key))
    }

    /// Reads one of the block's indented lines. `earlier` has the blocks that a `use` line may name.
    fn read_line(&mut self, line: &'static str, earlier: &Outline) {
        let mut columns = line.split(" | ");
        let first = columns.next().unwrap_or_default();
        if let Some(shapes) = columns.next() {
            self.keys.insert(first, Key { shapes, meaning: columns.next().unwrap_or_default() });
        } else if line == "open" {
            self.is_open = true;
        } else if let Some(keys) = line.strip_prefix("also ") {
            self.other_keys.extend(keys.split_whitespace());
        } else if let Some(names) = line.strip_prefix("use ") {
            for used in names.split_whitespace().filter_map(|name| earlier.get(name)) {
                self.keys.extend(&used.keys);
                self.other_keys.extend(&used.other_keys);
            }
        }
    }
}

fn parse(text: &'static str) -> Outline {
    let mut outline = Outline::new();
    let mut lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    while let Some(header) = lines.next() {
        let mut columns = header.trim().split(" | ");
        let name = columns.next().unwrap_or_default();
        let mut block = Block { label: columns.next(), ..Block::default() };
        while let Some(line) = lines.next_if(|line| line.starts_with(' ')) {
            block.read_line(line.trim(), &outline);
        }
        outline.insert(name, block);
    }
    outline
}

/// One shape that a value may have.
pub(super) enum Shape<'a> {
    Text,
    Flag,
    Any,
    /// `[x]`: one value of these shapes, or a list of such values.
    List(&'a str),
    /// `{x}`: a map with the user's own keys, whose values have these shapes.
    Map(&'a str),
    /// `=a/b`: one of these words.
    Words(Vec<&'a str>),
    /// `=TEMPLATES`: the name of a template.
    TemplateName,
    /// A map that the block of this name describes.
    Block(&'a str),
}

impl<'a> Shape<'a> {
    /// Parses shapes that have commas between them. A comma inside brackets belongs to the inner shapes.
    pub fn parse_all(written: &'a str) -> Vec<Self> {
        let mut shapes = Vec::new();
        let mut depth = 0;
        let mut start = 0;
        for (index, character) in written.char_indices() {
            match character {
                '[' | '{' => depth += 1,
                ']' | '}' => depth -= 1,
                ',' if depth == 0 => {
                    shapes.push(Self::parse(&written[start..index]));
                    start = index + 1;
                }
                _ => {}
            }
        }
        shapes.push(Self::parse(&written[start..]));
        shapes
    }

    fn parse(written: &'a str) -> Self {
        let inside_brackets = || &written[1..written.len() - 1];
        match written {
            "text" => Self::Text,
            "flag" => Self::Flag,
            "any" => Self::Any,
            "=TEMPLATES" => Self::TemplateName,
            _ if written.starts_with('[') => Self::List(inside_brackets()),
            _ if written.starts_with('{') => Self::Map(inside_brackets()),
            _ if written.starts_with('=') => Self::Words(written[1..].split('/').collect()),
            name => Self::Block(name),
        }
    }
}
