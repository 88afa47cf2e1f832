//! Keeps templates, chains and loops from growing a pipeline without end.

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::yaml::Node;
use crate::model::entities::Problems;

/// Roughly the bytes that a pipeline may grow to.
pub(super) const MAX_SIZE: usize = 256 << 20;
const MAX_DEPTH: usize = 16;

/// Counts how much has been copied into a pipeline.
#[derive(Default)]
pub(super) struct SizeBudget {
    spent: usize,
}

impl SizeBudget {
    /// Counts a copy of `node`, and returns whether there is room. Only the first refusal is reported, at `site`.
    pub fn spend(&mut self, node: &Node, site: &Node, problems: &Problems) -> bool {
        if self.spent > MAX_SIZE {
            return false;
        }
        self.spent += node.weight();
        if self.spent <= MAX_SIZE {
            return true;
        }
        let message = "this pipeline is too large once its templates and loops are written out";
        let error = Diagnostic::error(Code::Limit, &site.at, message).hint("split it into several pipelines");
        problems.borrow_mut().push(error);
        false
    }
}

/// The templates, pipelines and input sets that are being copied in, outermost first.
#[derive(Default)]
pub(super) struct IncludeStack {
    /// Each names its entity as messages do, as in "the template `deploy`".
    labels: Vec<String>,
}

impl IncludeStack {
    pub fn starting_at(label: String) -> Self {
        Self { labels: vec![label] }
    }

    pub fn contains(&self, label: &str) -> bool {
        self.labels.iter().any(|outer| outer == label)
    }

    /// Goes one level deeper. If that makes a cycle or is too deep, it reports an error at `site` and returns false.
    pub fn enter(&mut self, label: String, site: &Node, problems: &Problems) -> bool {
        let error = if let Some(first) = self.labels.iter().position(|outer| *outer == label) {
            let message = format!("{} uses {label}", self.labels[first..].join(" uses "));
            Diagnostic::error(Code::Cycle, &site.at, message)
        } else if self.labels.len() > MAX_DEPTH {
            let message = format!("templates and chains are nested more than {MAX_DEPTH} deep");
            Diagnostic::error(Code::Limit, &site.at, message)
        } else {
            self.labels.push(label);
            return true;
        };
        problems.borrow_mut().push(error.hint("remove one of these uses"));
        false
    }

    /// Undoes a successful [`Self::enter`].
    pub fn leave(&mut self) {
        self.labels.pop();
    }
}
