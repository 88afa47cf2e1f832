//! Renders plain manifests and Go templates.

use std::path::Path;

use serde_json::{Value, json};

use super::Renderer;
use super::sources::Source;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Embedded, Spelling};
use crate::base::snapshot::{File, path_text};
use crate::base::yaml;
use crate::model::entities;
use crate::model::manifest::{self, Dialect, GoTemplates, Object, Reader};
use crate::system::progress::Fallible;

const SKIP_MARK: &str = "harness.io/skip-file-for-deploy";

impl Renderer<'_> {
    pub(super) fn embedded(&self, path: &Path, file: File, spelling: Spelling) -> Fallible<Embedded> {
        let start = Location::start_of(&path_text(path));
        let (text, is_valid) = yaml::decode(&self.objects.read(file.id)?);
        if !is_valid {
            return Err(Diagnostic::error(Code::Syntax, &start, "this file is not UTF-8")
                .hint("save it as UTF-8")
                .into());
        }
        Ok(Embedded::new(&text, &start, spelling))
    }

    /// A service's own file often lies beside its manifests.
    fn holds_only_entities(&self, path: &Path, file: File) -> Fallible<bool> {
        let text = self.text_of(file)?;
        // This spares nearly every manifest a second parse.
        if text.lines().any(|line| line.starts_with("apiVersion")) {
            return Ok(false);
        }
        let entities = entities::read_file(&path_text(path), text.as_bytes()).documents.len();
        let documents = yaml::parse(&path_text(path).into(), &text);
        let filled = documents.iter().filter_map(|parsed| parsed.root.as_ref()).filter(|root| !root.pairs().is_empty());
        Ok(entities > 0 && entities >= filled.count())
    }

    pub(super) fn read_files(&self, source: &Source, reader: &Reader) -> Fallible<Vec<Object>> {
        let values = self.values(source, reader)?;
        let (mut files, mut templates) = (Vec::new(), GoTemplates(Vec::new()));
        let helpers =
            source.helpers.iter().filter(|(path, _)| values.is_some() && !source.payload.files.contains_key(*path));
        for (path, file) in
            source.payload.files.iter().chain(helpers).filter(|(path, _)| !source.ignored.contains(*path))
        {
            let is_helper = values.is_some() && source.helpers.contains_key(path);
            if is_helper || source.payload.is_one_file || manifest::is_manifest_file(path) {
                if !source.payload.is_one_file && self.holds_only_entities(path, *file)? {
                    continue;
                }
                let spelling = if source.is_literal { Spelling::None } else { Spelling::Cel };
                let embedded = self.embedded(path, *file, spelling)?;
                if let Some(inner) = embedded.inside_an_action().filter(|_| values.is_some()) {
                    let problem =
                        Diagnostic::error(Code::Expression, inner.at(), "an expression cannot stand inside `{{ }}`");
                    return Err(problem.hint("put it in a values file, and read that with `.Values`").into());
                }
                let first_line = embedded.text.trim_start().lines().next().unwrap_or_default();
                let is_skipped = first_line.starts_with('#') && first_line.contains(SKIP_MARK) && !source.is_the_steps;
                templates.0.extend(values.as_ref().map(|_| (path_text(path), embedded.text.clone())));
                files.extend((!is_helper && !is_skipped).then(|| (path_text(path), embedded)));
            }
        }
        let release = || -> Fallible<Value> { Ok(json!({"Name": self.release()?, "Namespace": self.namespace()?})) };
        let data =
            values.map(|values| release().map(|release| json!({"Values": values, "Release": release}))).transpose()?;
        let confinement = self.own_confinement(source);
        let mut objects = Vec::new();
        for (file, mut embedded) in files {
            let mut dialect = Dialect::Written;
            if let Some(data) = data.as_ref().filter(|_| embedded.text.contains("{{")) {
                (embedded.text, dialect) = (templates.render(&file, &embedded.text, data)?, Dialect::Generated);
            }
            let with_hint = |problem: Box<Diagnostic>| {
                let is_template = data.is_none() && embedded.text.contains("{{") && problem.code == Code::Syntax;
                let hint = "if this is a Go template, give the service a values file";
                if is_template { problem.hint(hint) } else { *problem }
            };
            let read = || Ok(reader.objects(&embedded, &file, dialect).map_err(with_hint)?);
            objects.extend(self.confined(&confinement, &embedded, read)?);
        }
        Ok(objects)
    }
}
