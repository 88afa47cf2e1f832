//! Finds and reads the files of the commit that is being rendered.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::confinement::Confinement;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Embedded, Scope, Spelling, Template};
use crate::base::snapshot::{File, Files, Objects, Tree, path_text};
use crate::base::yaml;
use crate::model::entities::ManifestKind;
use crate::model::manifest::{self, FileReferences};
use crate::model::plan::{ManifestFiles, Trust};
use crate::system::progress::{Fallible, Fault};

/// The watched repository at one commit, with each git connector's repository as a folder inside it.
#[derive(Clone, Copy)]
pub(super) struct Repository<'a> {
    tree: &'a Tree,
    objects: &'a dyn Objects,
    /// For the expressions in paths.
    scope: &'a Scope,
    /// How far each connector's repository is trusted, by its folder.
    connectors: &'a BTreeMap<String, Trust>,
}

impl<'a> Repository<'a> {
    pub fn new(
        tree: &'a Tree,
        objects: &'a dyn Objects,
        scope: &'a Scope,
        connectors: &'a BTreeMap<String, Trust>,
    ) -> Self {
        Self { tree, objects, scope, connectors }
    }

    /// Finds what a path names: plain files, a chart or a kustomization. There may be no files.
    pub fn payload(&self, path: &Template, kind: ManifestKind) -> Fallible<ManifestFiles> {
        let read_references =
            |path: &Path, file: File| Arc::new(FileReferences::read(path, &self.bytes(file).unwrap_or_default()));
        ManifestFiles::find(path, kind, self.scope, self.tree, &read_references)
            .map_err(|problem| (*problem).clone().into())
    }

    /// Returns the one file that a path names, or the manifest files in its folder or glob. Fails if there are none.
    pub fn files(&self, path: &Template) -> Fallible<Files> {
        let ManifestFiles { mut files, is_one_file, .. } = self.payload(path, ManifestKind::Values)?;
        if !is_one_file {
            files.retain(|path, _| manifest::is_manifest_file(path));
        }
        if files.is_empty() {
            let hint = "check the spelling, and that it is committed";
            return Err(Fault::mistake(format!("`{}` names no file in the repository", path.source()), hint));
        }
        Ok(files)
    }

    pub fn bytes(&self, file: File) -> io::Result<Vec<u8>> {
        self.objects.read(file.id)
    }

    /// Reads a file as text, replacing any bytes that are not valid.
    pub fn text(&self, file: File) -> Fallible<String> {
        Ok(yaml::decode(&self.bytes(file)?).text)
    }

    /// Reads a file and finds the expressions in it. Fails if the file is not valid text.
    pub fn embedded(&self, path: &Path, file: File, spelling: Spelling) -> Fallible<Embedded> {
        let start = Location::start_of(&path_text(path));
        let yaml::Decoded { text, is_valid } = yaml::decode(&self.bytes(file)?);
        if !is_valid {
            let problem = Diagnostic::error(Code::Syntax, &start, "this file is not UTF-8");
            return Err(problem.hint("save it as UTF-8").into());
        }
        Ok(Embedded::new(&text, &start, spelling))
    }

    pub fn has_connectors(&self) -> bool {
        !self.connectors.is_empty()
    }

    pub fn confinement_of(&self, path: &Path) -> Confinement {
        Confinement::of(&[path], self.connectors)
    }

    pub fn confinement_of_all<'p>(&self, paths: impl Iterator<Item = &'p PathBuf>) -> Confinement {
        let paths: Vec<&Path> = paths.map(PathBuf::as_path).collect();
        Confinement::of(&paths, self.connectors)
    }
}
