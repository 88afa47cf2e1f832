//! Copies a source's files to the disk, for helm or kustomize to read.

use std::fs;
use std::path::{Path, PathBuf};

use super::inputs::StepInputs;
use super::repository::Repository;
use super::sources::Source;
use crate::runner::remove_all;
use crate::system::progress::{Fallible, Fault};

/// The copies of a step's sources in its scratch folder.
pub(super) struct SourceCopies<'a> {
    scratch: &'a Path,
    inputs: StepInputs<'a>,
    repository: Repository<'a>,
}

impl<'a> SourceCopies<'a> {
    pub fn new(scratch: &'a Path, inputs: StepInputs<'a>, repository: Repository<'a>) -> Self {
        Self { scratch, inputs, repository }
    }

    /// Writes a source's files unless they are there already, and returns the folder that stands for the repository's
    /// root. The program gets no other files, so it can read nothing that the fingerprint leaves out.
    pub fn write(&self, source: &Source) -> Fallible<PathBuf> {
        let root = self.root_of(source);
        if !root.exists() {
            for (path, file) in &source.payload.files {
                let path = root.join(path);
                if let Some(folder) = path.parent() {
                    fs::create_dir_all(folder)?;
                }
                fs::write(path, self.repository.bytes(*file)?)?;
            }
        }
        fs::create_dir_all(&root)?;
        Ok(root)
    }

    /// As [`Self::write`], but first drops an earlier copy, which may have been rewritten for other pins.
    pub fn write_afresh(&self, source: &Source) -> Fallible<PathBuf> {
        remove_all(&self.root_of(source))?;
        self.write(source)
    }

    /// Starts a program's complaint with `subject`, and makes its paths those of the repository rather than the copy.
    pub fn reword(&self, fault: Fault, source: &Source, subject: &str) -> Fault {
        let prefix = format!("{}/", self.root_of(source).display());
        let reworded = |message: String| format!("{subject}: {}", message.replace(&prefix, ""));
        match fault {
            Fault::Program(message) => Fault::Program(reworded(message)),
            Fault::Other(message) => Fault::Other(reworded(message)),
            Fault::Mistake { message, hint } => Fault::mistake(reworded(message), hint),
            Fault::Unreachable(message) => Fault::Unreachable(reworded(message)),
            other => other,
        }
    }

    /// Several steps may share a scratch folder, so the name tells their sources apart.
    fn root_of(&self, source: &Source) -> PathBuf {
        self.scratch.join(format!("source-{}-{}", self.inputs.source_id(), source.index))
    }
}
