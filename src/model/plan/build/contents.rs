//! Works out each job's spec, files and fingerprint.
//!
//! Each job is drafted by itself, and many at once. They are finished together, because some mistakes show only when all
//! jobs have been checked.

use std::sync::Arc;

use super::reuse::{JobSources, PreviousPlan};
use super::{resolve, step_kinds};
use crate::base::diagnostic::Diagnostic;
use crate::base::parallel;
use crate::base::snapshot::{Files, Objects};
use crate::model::catalog::{Catalog, CatalogReader, Problem};
use crate::model::entities::{Pipeline, PushTrigger, Variables};
use crate::model::plan::checks::jobs::{self, CheckedJob, Findings, JobChecker, Linter};
use crate::model::plan::files::job_files::{FileFinder, JobFiles};
use crate::model::plan::files::{manifests, missing_content};
use crate::model::plan::graph::Node;
use crate::model::plan::graph::jobs::JobOutline;
use crate::model::plan::rules::health_checks;
use crate::model::plan::{DeploymentSpec, Fingerprint, JobContent};

/// How many jobs a thread drafts at a time.
const BATCH: usize = 64;

pub struct ContentBuilder<'a> {
    pub catalog: &'a Catalog,
    pub pipeline: &'a Pipeline,
    pub triggers: &'a [&'a PushTrigger],
    /// What the push trigger gives for inputs.
    pub presets: &'a Variables,
}

/// A job before the others have been checked, which may show it to be wrong.
enum Draft {
    Built(JobContent),
    Broken {
        problem: Problem,
        /// `None` if the problem came before the spec could be checked.
        checked_spec: Option<Box<DeploymentSpec>>,
        findings: Findings,
    },
}

impl Draft {
    fn as_checked(&self, index: usize) -> Option<CheckedJob<'_>> {
        match self {
            Self::Built(content) => Some(CheckedJob { index, spec: &content.spec, findings: &content.findings }),
            Self::Broken { checked_spec, findings, .. } => {
                Some(CheckedJob { index, spec: checked_spec.as_ref()?, findings })
            }
        }
    }

    /// Reports the draft's findings. `check_problem` is the checker's, and comes before any problem with files.
    fn finish(self, check_problem: Option<Problem>, diagnostics: &mut Vec<Diagnostic>) -> Result<JobContent, Problem> {
        match self {
            Self::Built(content) => {
                diagnostics.extend_from_slice(&content.findings.diagnostics);
                check_problem.map_or(Ok(content), Err)
            }
            Self::Broken { problem, findings, .. } => {
                diagnostics.extend(findings.diagnostics);
                Err(check_problem.unwrap_or(problem))
            }
        }
    }
}

impl ContentBuilder<'_> {
    /// Returns the content of each of `jobs`, or the problem that stops that job.
    pub fn build(
        &self,
        jobs: &[JobOutline],
        nodes: &[Node],
        previous: Option<PreviousPlan>,
        objects: &dyn Objects,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<Result<JobContent, Problem>> {
        let drafts = self.draft_all(jobs, nodes, previous, objects);
        let checked = drafts.iter().enumerate().filter_map(|(index, draft)| draft.as_checked(index));
        let mut linter = Linter::new(self.pipeline, &self.catalog.tree);
        for job in checked.clone() {
            linter.lint_once(job.spec, diagnostics);
        }
        let mut problems = jobs::first_problems(checked, diagnostics);

        let mut contents = Vec::with_capacity(drafts.len());
        for (index, draft) in drafts.into_iter().enumerate() {
            contents.push(draft.finish(problems.remove(&index), diagnostics));
        }
        contents
    }

    /// Returns a draft for each of `jobs`, in their order.
    fn draft_all(
        &self,
        jobs: &[JobOutline],
        nodes: &[Node],
        previous: Option<PreviousPlan>,
        objects: &dyn Objects,
    ) -> Vec<Draft> {
        let mut reused = Vec::with_capacity(jobs.len());
        let mut to_draft: Vec<Vec<&Node>> = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            let content = previous.and_then(|previous| previous.reuse(index, job, nodes));
            if content.is_none() {
                to_draft.push(job.nodes.iter().map(|node| &nodes[*node]).collect());
            }
            reused.push(content);
        }

        let new_finder = || FileFinder::new(self.triggers);
        let drafted = parallel::map_reading(&to_draft, BATCH, objects, new_finder, |finder, nodes, objects| {
            self.draft(nodes, finder, objects)
        });
        let mut drafted = drafted.into_iter();
        let mut drafts = Vec::with_capacity(jobs.len());
        for content in reused {
            drafts.push(match content {
                Some(content) => Draft::Built(content),
                None => drafted.next().expect("each job that was not taken over has been drafted"),
            });
        }
        drafts
    }

    fn draft(&self, nodes: &[&Node], finder: &mut FileFinder, objects: &dyn Objects) -> Draft {
        let reader = CatalogReader::new(self.catalog);
        let mut findings = Findings::default();
        let (mut spec, manifests) = match self.resolve_and_check(nodes, &reader, objects, &mut findings) {
            Ok(checked) => checked,
            Err(problem) => return Draft::Broken { problem, checked_spec: None, findings },
        };
        let files = manifests.and_then(|manifests| {
            add_secrets_and_files(&mut spec, manifests, finder, &reader, objects, &mut findings.diagnostics)
        });
        let files = match files {
            Ok(files) => files,
            Err(problem) => return Draft::Broken { problem, checked_spec: Some(Box::new(spec)), findings },
        };

        let fingerprint = Fingerprint::of(&spec, &files);
        if let Some(script_files) = spec.script_files {
            spec.subject = Some(Fingerprint::combine([fingerprint.to_string(), script_files.to_string()]));
        }
        let sources = JobSources::new(nodes, reader.finish()).map(Arc::new);
        Draft::Built(JobContent { fingerprint, spec: spec.into(), files: files.into(), findings, sources })
    }

    /// Returns the spec and its manifests. After a problem with those or with a preset, the spec is still checked.
    fn resolve_and_check(
        &self,
        nodes: &[&Node],
        reader: &CatalogReader,
        objects: &dyn Objects,
        findings: &mut Findings,
    ) -> Result<(DeploymentSpec, Result<Files, Problem>), Problem> {
        let mut spec = resolve::spec(reader, self.pipeline, nodes, &mut findings.diagnostics)?;
        // Paths may use shared values, and so may the files that the paths name.
        resolve::shared_values(&mut spec, reader)?;
        let manifests = step_kinds::check(&spec)
            .and_then(|()| manifests::find(&mut spec, reader, objects, &mut findings.diagnostics));
        if !spec.file_expressions.is_empty() {
            resolve::shared_values(&mut spec, reader)?;
        }
        JobChecker::new(self.pipeline).check(&mut spec, findings);
        let presets = resolve::presets(&mut spec, self.presets);
        Ok((spec, presets.and(manifests)))
    }
}

fn add_secrets_and_files(
    spec: &mut DeploymentSpec,
    manifests: Files,
    finder: &mut FileFinder,
    reader: &CatalogReader,
    objects: &dyn Objects,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<JobFiles, Problem> {
    spec.secrets = resolve::encrypted_secrets(spec, reader)?;
    health_checks::check(spec, &manifests, reader, objects)?;
    let files = finder.find(spec, manifests, reader, objects, diagnostics)?;
    let loose = || finder.readable_loose_files(spec, &files, reader);
    missing_content::check(spec, &files, loose, reader, objects)?;
    Ok(files)
}
