//! Finds the entities that a document was meant to hold, where a slip keeps them from being read.
//!
//! Passing over such a document would deploy as if it were absent: without its overrides, or through its freeze.

use std::sync::Arc;

use super::sections::{Likeness, Section, sections};
use super::{Clues, Kind, sketch};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::yaml::{Node, Parsed, Value};

/// An entity that a document seems to hold.
pub(super) struct Meant {
    pub kind: Kind,
    pub at: Location,
    pub clues: Clues,
    /// False if it could as well be Helm values or an application's settings.
    pub certain: bool,
    /// What is wrong with its root key, or beside it. `None` if the slip is further in.
    pub problem: Option<Diagnostic>,
    pub has_telling_keys: bool,
}

pub(super) fn meant_entities(file: &Arc<str>, document: &Parsed) -> Vec<Meant> {
    let is_manifest = document.root.as_ref().is_some_and(|root| root.has(&["apiVersion"]) && root.has(&["kind"]));
    if is_manifest {
        return Vec::new();
    }
    let entries = sketch::entries(document.text);
    let sections = sections(&entries);
    // A part that is no entity counts against the others, with all the keys beside it.
    let weigh = |section: &Section| if section.likeness(0) == Likeness::None { 1 + section.strays.len() } else { 0 };
    let foreign_elsewhere: usize = sections.iter().map(weigh).sum();
    let locate = |line: usize| Location { file: file.clone(), line: document.first_line + line, column: 1 };
    let mut meant = Vec::new();
    for (index, section) in sections.iter().enumerate() {
        let likeness = section.likeness(foreign_elsewhere);
        if likeness == Likeness::None {
            continue;
        }
        let neighbour =
            if index == 0 { sections.get(1).map(|next| (section, next)) } else { Some((&sections[0], section)) };
        meant.push(Meant {
            kind: section.kind,
            at: locate(section.root.line),
            clues: Clues::read(Some(section), document.text),
            certain: likeness == Likeness::Plain,
            problem: explain(section, neighbour, locate),
            has_telling_keys: section.has_telling_keys(),
        });
    }
    meant
}

/// Reads the clues of a document that is known to be of this kind.
pub(super) fn clues(kind: Kind, text: &str) -> Clues {
    let entries = sketch::entries(text);
    let sections = sections(&entries);
    Clues::read(sections.iter().find(|section| section.kind == kind), text)
}

/// `together` is two parts of the document that each need one of their own.
fn explain(
    section: &Section,
    together: Option<(&Section, &Section)>,
    locate: impl Fn(usize) -> Location,
) -> Option<Diagnostic> {
    let root = section.root;
    let kind = section.kind.key();
    let error = |line, message: String| Diagnostic::error(Code::NotAnEntity, &locate(line), message);
    if !root.has_colon {
        return Some(
            error(root.line, format!("`{}` has no colon after it", root.key)).hint(format!("write `{kind}:`")),
        );
    }
    if Kind::of_root(&root.key).is_none() {
        let problem = error(root.line, format!("`{}` names no entity", root.key));
        return Some(problem.hint(format!("did you mean `{kind}`?")));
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
    if let Some((first, second)) = together {
        let message = format!("`{}` stands beside `{}` in one document", second.root.key, first.root.key);
        return Some(error(second.root.line, message).hint("put a line with `---` between entities"));
    }
    let first = section.children.first().filter(|first| first.is_item)?;
    let problem = error(first.line, format!("`{}` holds one entity, and not a list", root.key));
    Some(problem.hint(format!("give each its own `{kind}:`, with a line of `---` between them")))
}

/// Finds list items that are indented too far. YAML joins such an item to the text of the one before it.
pub(super) fn joined_items(root: &Node, document: &Parsed) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        pending.extend(node.children());
        let Value::List(items) = &node.value else { continue };
        for item in items {
            let Value::Scalar { text, plain: true, .. } = &item.value else { continue };
            if !text.contains(" - ") {
                continue;
            }
            let next = document.text.lines().nth(item.at.line + 1 - document.first_line).unwrap_or_default();
            let dash = next.len() - next.trim_start().len();
            let next = sketch::without_comment(next).trim();
            if next.starts_with("- ") && dash + 2 >= item.at.column && text.contains(&format!(" {next}")) {
                let at = Location { line: item.at.line + 1, column: dash + 1, ..item.at.clone() };
                let problem = Diagnostic::error(Code::Syntax, &at, "this item is read as more text of the one before");
                problems.push(problem.hint("line up the dashes; if it is one text, put quotes around it"));
            }
        }
    }
    problems
}

/// Finds variables that have lost their indent. Keys match in any case, so `REGION` would pass for the key `region`.
pub(super) fn outdented_variables(root: &Node) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        // Any key may stand among a plugin's settings.
        let settings = node.get("with");
        pending.extend(node.children().into_iter().filter(|child| settings.is_none_or(|with| with.at != child.at)));
        for (before, pair) in node.pairs().iter().zip(node.pairs().iter().skip(1)) {
            let is_upper_case = pair.key == pair.key.to_uppercase() && pair.key != pair.key.to_lowercase();
            let holds_variables = ["variables", "env"].contains(&before.key.as_str()) && before.value.text().is_none();
            if is_upper_case && holds_variables && pair.at.line > before.at.line && pair.value.text().is_some() {
                let message = format!("`{}` stands beside `{}`, and not inside it", pair.key, before.key);
                let problem = Diagnostic::error(Code::UnknownKey, &pair.at, message);
                problems.push(problem.hint("indent it; if it is no variable, write it in lower case"));
            }
        }
    }
    problems
}

/// Tells whether a document has more keys that an entity of this kind does not take than one slip explains.
pub(super) fn has_foreign_keys(kind: Kind, text: &str) -> bool {
    let entries = sketch::entries(text);
    sections(&entries).iter().any(|section| section.kind == kind && section.foreign_keys() > 1)
}
