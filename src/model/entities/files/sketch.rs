//! Picks keys and values out of YAML that may not parse.
//!
//! The result is only a guess at the document's shape. It tells what a broken file was meant to be, and nothing is
//! ever deployed from it.

/// The indentation that a tab is taken to stand for.
const TAB_WIDTH: usize = 2;
/// What is inside brackets counts as indented further than any line.
const BRACKET_WIDTH: usize = 1000;

/// A key with the text after it, or a list's item.
#[derive(Debug)]
pub(crate) struct Entry {
    /// From 0, within the document.
    pub line: usize,
    pub key: String,
    pub value: String,
    pub has_colon: bool,
    /// Whether a list's dash comes before the entry.
    pub is_item: bool,
    /// The index of the entry that this one is indented under.
    pub parent: Option<usize>,
}

/// A key without a value, which later entries may belong to.
struct OpenKey {
    indent: usize,
    /// Its place among the entries.
    index: usize,
}

/// Lists a document's entries in the order that they are written.
pub(crate) fn entries(text: &str) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut open: Vec<OpenKey> = Vec::new();
    // While in block text (`|` or `>`), the indentation of its key.
    let mut block_indent = None;
    for (line, written) in text.lines().enumerate() {
        let content = without_comment(written).trim();
        let mut indent = indentation(written);
        if content.is_empty() || block_indent.is_some_and(|block| indent > block) {
            continue;
        }
        block_indent = None;
        let undashed = content.trim_start_matches(['-', ' ']);
        let is_item = content.starts_with("- ");
        if is_item {
            indent += content.len() - undashed.len();
        }
        for (depth, piece) in pieces(undashed) {
            let Some(mut entry) = Entry::read(piece, line, is_item) else { continue };
            let indent = indent + depth * BRACKET_WIDTH;
            entry.parent = open.iter().rev().find(|key| key.indent < indent).map(|key| key.index);
            // A line with a value holds no others, so it is passed over even where it has lost its indent.
            if entry.value.is_empty() {
                open.retain(|key| key.indent < indent);
                open.push(OpenKey { indent, index: entries.len() });
            } else if entry.value.starts_with(['|', '>']) {
                block_indent = Some(indent.max(TAB_WIDTH));
            }
            entries.push(entry);
        }
        // A bracket that was left open does not take in the next line.
        open.retain(|key| key.indent < BRACKET_WIDTH);
    }
    entries
}

pub(crate) fn without_comment(line: &str) -> &str {
    if line.trim_start().starts_with('#') {
        return "";
    }
    match line.split_once(" #") {
        Some((content, _comment)) => content,
        None => line,
    }
}

fn indentation(line: &str) -> usize {
    let spaces = line.chars().take_while(|c| c.is_whitespace());
    spaces.map(|c| if c == '\t' { TAB_WIDTH } else { 1 }).sum()
}

/// Splits a line at the brackets and commas of flow style. Each piece comes with the number of brackets around it.
fn pieces(line: &str) -> Vec<(usize, &str)> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut depth: usize = 0;
    let mut quote = None;
    for (offset, c) in line.char_indices() {
        match c {
            _ if quote == Some(c) => quote = None,
            _ if quote.is_some() => {}
            '"' | '\'' => quote = Some(c),
            // A bracket in the middle of a value, as in `run: echo ${HOME}`, is part of that value.
            '{' | '[' if depth == 0 && line[start..offset].split_whitespace().nth(1).is_some() => break,
            '{' | '[' => {
                pieces.push((depth, &line[start..offset]));
                depth += 1;
                start = offset + 1;
            }
            ',' | '}' | ']' if depth > 0 => {
                pieces.push((depth, &line[start..offset]));
                if c != ',' {
                    depth -= 1;
                }
                start = offset + 1;
            }
            _ => {}
        }
    }
    pieces.push((depth, &line[start..]));
    pieces
}

impl Entry {
    fn read(piece: &str, line: usize, is_item: bool) -> Option<Self> {
        let piece = piece.trim();
        let end = piece.find(|c: char| c == ':' || c.is_whitespace()).unwrap_or(piece.len());
        let key = piece[..end].trim_matches(|c: char| !c.is_alphanumeric());
        // The markers of a merge conflict are followed by a branch's name, which is no key.
        if key.is_empty() {
            return None;
        }
        let rest = piece[end..].trim_start();
        let value = rest.trim_matches(|c: char| c.is_whitespace() || ":,\"'".contains(c));
        let is_anchor = value.starts_with('&') && !value.contains(' ');
        Some(Self {
            line,
            key: key.to_owned(),
            value: if is_anchor { String::new() } else { value.to_owned() },
            has_colon: rest.starts_with(':'),
            is_item,
            parent: None,
        })
    }
}

#[cfg(test)]
mod tests {
    /// Lists each entry as `parent/key=value`.
    fn sketch(text: &str) -> String {
        let entries = super::entries(text);
        let mut shown = Vec::new();
        for entry in &entries {
            let parent = entry.parent.map_or("", |parent| &entries[parent].key);
            shown.push(format!("{parent}/{}={}", entry.key, entry.value));
        }
        shown.join(" ")
    }

    #[test]
    fn a_slip_on_one_line_leaves_the_others_in_their_places() {
        assert_eq!(sketch("a\n  b: 1\n    c 2\nd: 3\n\te: 4 # five"), "/a= a/b=1 a/c=2 /d=3 a/e=4");
    }

    #[test]
    fn flow_style_lists_and_block_text_are_told_apart() {
        assert_eq!(sketch("a: {b: 'x, y', c: [d, e], f: 1"), "/a= a/b=x, y a/c= c/d= c/e= a/f=1");
        assert_eq!(sketch("a:\n- b: |\n    c: 1\n  d: ${{ e }}"), "/a= a/b=| a/d=${{ e }}");
    }
}
