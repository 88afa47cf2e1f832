//! Reads and merges the values files of a chart or of Go templates.

use serde_json::{Value, json};

use super::confinement;
use super::evaluator::Evaluator;
use super::repository::Repository;
use super::sources::{Source, ValuesFile};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::snapshot::path_text;
use crate::model::manifest::{self, Reader, YamlOrigin};
use crate::system::progress::Fallible;

/// Returns a source's merged values, or `None` if it has no values files.
pub(super) fn read(
    source: &Source,
    repository: Repository,
    evaluator: &Evaluator,
    reader: &Reader,
) -> Fallible<Option<Value>> {
    let confinement_by_templates = confinement::of_values(source, repository)?;
    let files = source.values_files(repository)?;
    if files.is_empty() {
        return Ok(None);
    }
    let mut merged = json!({});
    for ValuesFile { path, file, spelling } in files {
        let embedded = repository.embedded(&path, file, spelling)?;
        let confinement = repository.confinement_of(&path).and(&confinement_by_templates);
        let read_documents = || Ok(reader.documents(&embedded, &path_text(&path), YamlOrigin::Values)?);
        for (values, node) in evaluator.confined(&confinement, &embedded, read_documents)? {
            if !values.is_object() {
                let problem = Diagnostic::error(Code::InvalidValue, &node.at, "values must be a map");
                return Err(problem.hint("write `name: value` pairs").into());
            }
            manifest::merge(&mut merged, values);
        }
    }
    Ok(Some(merged))
}
