//! Works out each job's spec, files and fingerprint.
//!
//! Every job is drafted before any is finished, because some mistakes show only when all jobs have been checked.

use super::reuse::PreviousPlan;
use super::{resolve, step_kinds};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Files, Objects};
use crate::model::catalog::{Catalog, Problem};
use crate::model::entities::{Pipeline, PushTrigger, Variables};
use crate::model::plan::checks::jobs::{CheckedJob, Findings, JobChecker};
use crate::model::plan::files::job_files::FileFinder;
use crate::model::plan::files::{manifests, missing_content};
use crate::model::plan::graph::Node;
use crate::model::plan::graph::jobs::JobOutline;
use crate::model::plan::rules::health_checks;
use crate::model::plan::{DeploymentSpec, Fingerprint, JobContent};

pub struct ContentBuilder<'a> {
    catalog: &'a Catalog,
    pipeline: &'a Pipeline,
    /// What the push trigger gives for inputs.
    presets: &'a Variables,
    objects: &'a dyn Objects,
    checker: JobChecker<'a>,
    file_finder: FileFinder<'a>,
}

/// A job before the others have been checked, which may show it to be wrong.
enum Draft {
    Reused(JobContent),
    New { spec: Box<DeploymentSpec>, manifests: Result<Files, Problem>, findings: Findings },
    Broken { problem: Problem, findings: Findings },
}

impl Draft {
    fn as_checked(&self, index: usize) -> Option<CheckedJob<'_>> {
        match self {
            Self::Reused(content) => Some(CheckedJob { index, spec: &content.spec, findings: &content.findings }),
            Self::New { spec, findings, .. } => Some(CheckedJob { index, spec, findings }),
            Self::Broken { .. } => None,
        }
    }
}

impl<'a> ContentBuilder<'a> {
    pub fn new(
        catalog: &'a Catalog,
        pipeline: &'a Pipeline,
        triggers: &'a [&'a PushTrigger],
        presets: &'a Variables,
        objects: &'a dyn Objects,
    ) -> Self {
        let checker = JobChecker::new(pipeline);
        let file_finder = FileFinder::new(catalog, triggers);
        Self { catalog, pipeline, presets, objects, checker, file_finder }
    }

    /// Returns the content of each of `jobs`, or the problem that stops that job.
    pub fn build(
        mut self,
        jobs: &[JobOutline],
        nodes: &[Node],
        mut previous: Option<PreviousPlan>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<Result<JobContent, Problem>> {
        let mut drafts = Vec::with_capacity(jobs.len());
        for (index, job) in jobs.iter().enumerate() {
            let draft = match previous.as_mut().and_then(|previous| previous.reuse(index, job)) {
                Some(content) => Draft::Reused(content),
                None => self.draft(index, job, nodes),
            };
            if let Some(job) = draft.as_checked(index) {
                self.checker.lint_once(job.spec, &self.catalog.tree, diagnostics);
            }
            drafts.push(draft);
        }

        let checked = drafts.iter().enumerate().filter_map(|(index, draft)| draft.as_checked(index));
        let mut problems = self.checker.finish(checked, diagnostics);

        let mut contents = Vec::with_capacity(drafts.len());
        for (index, draft) in drafts.into_iter().enumerate() {
            let problem = problems.remove(&index);
            contents.push(self.finish(draft, problem, diagnostics));
        }
        contents
    }

    fn draft(&mut self, index: usize, job: &JobOutline, nodes: &[Node]) -> Draft {
        let nodes: Vec<&Node> = job.nodes.iter().map(|node| &nodes[*node]).collect();
        let mut findings = Findings::default();
        match self.resolve_and_check(index, &nodes, &mut findings) {
            Ok((spec, manifests)) => Draft::New { spec: Box::new(spec), manifests, findings },
            Err(problem) => Draft::Broken { problem, findings },
        }
    }

    /// Returns the spec and its manifests. After a problem with those or with a preset, the spec is still checked.
    fn resolve_and_check(
        &mut self,
        index: usize,
        nodes: &[&Node],
        findings: &mut Findings,
    ) -> Result<(DeploymentSpec, Result<Files, Problem>), Problem> {
        let mut spec = resolve::spec(self.catalog, self.pipeline, nodes, &mut findings.diagnostics)?;
        // Paths may use shared values, and so may the files that the paths name.
        resolve::shared_values(&mut spec, self.catalog)?;
        let manifests = step_kinds::check(&spec)
            .and_then(|()| manifests::find(&mut spec, self.catalog, self.objects, &mut findings.diagnostics));
        if !spec.file_expressions.is_empty() {
            resolve::shared_values(&mut spec, self.catalog)?;
        }
        self.checker.check(index, &mut spec, findings);
        let presets = resolve::presets(&mut spec, self.presets);
        Ok((spec, presets.and(manifests)))
    }

    /// Reports a draft's findings. `check_problem` is the checker's, and comes before any problem with files.
    fn finish(
        &mut self,
        draft: Draft,
        check_problem: Option<Problem>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<JobContent, Problem> {
        let content = match draft {
            Draft::Broken { problem, findings } => {
                diagnostics.extend(findings.diagnostics);
                return Err(problem);
            }
            Draft::Reused(content) => {
                diagnostics.extend_from_slice(&content.findings.diagnostics);
                Ok(content)
            }
            Draft::New { spec, manifests, mut findings } => {
                let content = manifests.and_then(|manifests| self.complete(*spec, manifests, &mut findings));
                diagnostics.extend(findings.diagnostics);
                content
            }
        };
        match check_problem {
            Some(problem) => Err(problem),
            None => content,
        }
    }

    /// Adds the secrets and files to a spec, and takes its fingerprint.
    fn complete(
        &mut self,
        mut spec: DeploymentSpec,
        manifests: Files,
        findings: &mut Findings,
    ) -> Result<JobContent, Problem> {
        spec.secrets = resolve::encrypted_secrets(&spec, self.catalog)?;
        health_checks::check(&spec, &manifests, self.catalog, self.objects)?;
        let files = self.file_finder.find(&mut spec, manifests, self.objects, &mut findings.diagnostics)?;
        let loose = self.file_finder.readable_loose_files(&spec, &files);
        missing_content::check(&spec, &files, loose, self.catalog, self.objects)?;

        let fingerprint = Fingerprint::of(&spec, &files);
        if let Some(script_files) = spec.script_files {
            spec.subject = Some(Fingerprint::combine([fingerprint.to_string(), script_files.to_string()]));
        }
        Ok(JobContent { fingerprint, spec: spec.into(), files: files.into(), findings: findings.clone() })
    }
}
