//! Finds the entities that a document was meant to hold, where a slip keeps them from being read.
//!
//! A slip is one small mistake, such as a typo, a missing colon or a lost indent.
//!
//! Ignoring such a document would deploy as if it were absent: without its overrides, or through its freeze.

use std::sync::Arc;

use super::sections::{Likeness, Section, sections};
use super::sketch;
use crate::base::diagnostic::{Code, Diagnostic, Hint, Location};
use crate::base::yaml::{Node, Pair, Parsed, Value};
use crate::model::entities::{Clues, Kind};

/// An entity that a document seems to hold.
pub(crate) struct Meant {
    pub kind: Kind,
    pub at: Location,
    pub clues: Clues,
    /// False if the document could as well be Helm values or an application's settings.
    pub certain: bool,
    /// What is wrong with its root key, or beside it. `None` if the slip is further in.
    pub problem: Option<Diagnostic>,
    pub has_telling_keys: bool,
}

/// Lists the entities that a document seems to hold, going by its text alone.
pub(crate) fn meant_entities(file: &Arc<str>, document: &Parsed) -> Vec<Meant> {
    let is_manifest = document.root.as_ref().is_some_and(|root| root.has(&["apiVersion"]) && root.has(&["kind"]));
    if is_manifest {
        return Vec::new();
    }
    let entries = sketch::entries(document.text);
    let sections = sections(&entries);
    // A part that is no entity counts against the others, with all the keys beside it.
    let mut foreign_elsewhere = 0;
    for section in &sections {
        if section.likeness(0) == Likeness::None {
            foreign_elsewhere += 1 + section.strays.len();
        }
    }
    let locate = |line: usize| Location { file: file.clone(), line: document.first_line + line, column: 1 };
    let mut meant = Vec::new();
    for (index, section) in sections.iter().enumerate() {
        let likeness = section.likeness(foreign_elsewhere);
        if likeness == Likeness::None {
            continue;
        }
        let problem = root_key_problem(section, locate)
            .or_else(|| missing_separator(&sections, index, locate))
            .or_else(|| list_of_entities(section, locate));
        meant.push(Meant {
            kind: section.kind,
            at: locate(section.root.line),
            clues: Clues::read(Some(section), document.text),
            certain: likeness == Likeness::Plain,
            problem,
            has_telling_keys: section.has_telling_keys(),
        });
    }
    meant
}

/// Reads the clues of a document that is known to be of this kind.
pub(crate) fn clues(kind: Kind, text: &str) -> Clues {
    let entries = sketch::entries(text);
    let sections = sections(&entries);
    Clues::read(sections.iter().find(|section| section.kind == kind), text)
}

/// Finds what is wrong with a section's root key, or with a key beside it. `locate` gives the location of a line.
fn root_key_problem(section: &Section, locate: impl Fn(usize) -> Location) -> Option<Diagnostic> {
    let root = section.root;
    let kind = section.kind.key();
    let error = |line, message: String| Diagnostic::error(Code::NotAnEntity, &locate(line), message);
    if !root.has_colon {
        let problem = error(root.line, format!("`{}` has no colon after it", root.key));
        return Some(problem.hint(format!("write `{kind}:`")));
    }
    if Kind::of_root(&root.key).is_none() {
        let problem = error(root.line, format!("`{}` names no entity", root.key));
        return Some(problem.hint(Hint::did_you_mean(kind)));
    }
    if let Some(metadata) = section.strays.iter().find(|stray| stray.key == "sops") {
        let problem = error(metadata.line, format!("this {} is encrypted with SOPS", section.kind));
        return Some(problem.hint("commit it in clear, and make each secret value a belay secret"));
    }
    if let Some(stray) = section.strays.first() {
        let problem = error(stray.line, format!("`{}` stands beside `{}`, and not inside it", stray.key, root.key));
        let hint = format!("indent `{0}` under `{1}`; if it only holds anchors, call it `x-{0}`", stray.key, root.key);
        return Some(problem.hint(hint));
    }
    None
}

/// Reports that the section at `index` shares its document with another.
fn missing_separator(sections: &[Section], index: usize, locate: impl Fn(usize) -> Location) -> Option<Diagnostic> {
    let first = sections[0].root;
    // The error points at the later of the two, so the first section gets the error of the second.
    let later = sections.get(index.max(1))?.root;
    let message = format!("`{}` stands beside `{}` in one document", later.key, first.key);
    let error = Diagnostic::error(Code::NotAnEntity, &locate(later.line), message);
    Some(error.hint("put a line with `---` between entities"))
}

fn list_of_entities(section: &Section, locate: impl Fn(usize) -> Location) -> Option<Diagnostic> {
    let first_item = section.children.first().filter(|first| first.is_item)?;
    let message = format!("`{}` holds one entity, and not a list", section.root.key);
    let hint = format!("give each its own `{}:`, with a line of `---` between them", section.kind.key());
    Some(Diagnostic::error(Code::NotAnEntity, &locate(first_item.line), message).hint(hint))
}

/// Finds list items that are indented too far. YAML joins such an item to the text of the one before it.
pub(crate) fn joined_items(root: &Node, document: &Parsed) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        pending.extend(node.children());
        if let Value::List(items) = &node.value {
            problems.extend(items.iter().filter_map(|item| swallowed_next_item(item, document)));
        }
    }
    problems
}

fn swallowed_next_item(item: &Node, document: &Parsed) -> Option<Diagnostic> {
    let Value::Scalar { text, plain: true, .. } = &item.value else { return None };
    if !text.contains(" - ") {
        return None;
    }
    let next_line = document.text.lines().nth(item.at.line + 1 - document.first_line)?;
    let indent = next_line.len() - next_line.trim_start().len();
    let next_item = sketch::without_comment(next_line).trim();
    let is_indented_item = next_item.starts_with("- ") && indent + 2 >= item.at.column;
    if !is_indented_item || !text.contains(&format!(" {next_item}")) {
        return None;
    }
    let at = Location { line: item.at.line + 1, column: indent + 1, ..item.at.clone() };
    let problem = Diagnostic::error(Code::Syntax, &at, "this item is read as more text of the one before");
    Some(problem.hint("line up the dashes; if it is one text, put quotes around it"))
}

/// Finds variables that have lost their indent. Keys match in any case, so `REGION` would pass for the key `region`.
pub(crate) fn outdented_variables(root: &Node) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        // Any key may stand among a plugin's settings.
        let settings = node.get("with");
        pending.extend(node.children().into_iter().filter(|child| settings.is_none_or(|with| with.at != child.at)));
        for (previous, pair) in node.pairs().iter().zip(node.pairs().iter().skip(1)) {
            if is_outdented_variable(pair, previous) {
                let message = format!("`{}` stands beside `{}`, and not inside it", pair.key, previous.key);
                let problem = Diagnostic::error(Code::UnknownKey, &pair.at, message);
                problems.push(problem.hint("indent it; if it is no variable, write it in lower case"));
            }
        }
    }
    problems
}

fn is_outdented_variable(pair: &Pair, previous: &Pair) -> bool {
    let follows_variables = matches!(previous.key.as_str(), "variables" | "env")
        && previous.value.text().is_none()
        && pair.at.line > previous.at.line;
    let is_upper_case = pair.key == pair.key.to_uppercase() && pair.key != pair.key.to_lowercase();
    follows_variables && is_upper_case && pair.value.text().is_some()
}

/// Tells whether a document has more keys that an entity of this kind does not take than one slip explains.
pub(crate) fn has_foreign_keys(kind: Kind, text: &str) -> bool {
    let entries = sketch::entries(text);
    sections(&entries).iter().any(|section| section.kind == kind && section.foreign_keys() > 1)
}
