//! Works out each job's spec, files and fingerprint.

use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Files, Objects};
use crate::model::catalog::{Catalog, Problem, TargetId};
use crate::model::entities::{Pipeline, Variables};
use crate::model::plan::build::reuse::Earlier;
use crate::model::plan::checks::jobs::{Checker, Findings};
use crate::model::plan::files::job_files::Surveyor;
use crate::model::plan::graph::layout::Cell;
use crate::model::plan::{
    Content, DeploymentSpec, Fingerprint, build::resolve, files::manifests as payload,
    files::missing_content as absent, rules::health_checks,
};

pub struct Filler<'a> {
    pub catalog: &'a Catalog,
    pub pipeline: &'a Pipeline,
    pub presets: &'a Variables,
    pub objects: &'a dyn Objects,
    pub checker: Checker<'a>,
    pub surveyor: Surveyor<'a>,
}

/// A job before the others have been checked, which may show it to be wrong.
enum Draft {
    Kept(Content),
    New(Box<DeploymentSpec>, Result<Files, Problem>, Findings),
    Broken(Problem, Findings),
}

impl Filler<'_> {
    pub fn fill<'j>(
        mut self,
        jobs: impl Iterator<Item = (Option<&'j TargetId>, Vec<&'j Cell<'j>>)>,
        mut earlier: Option<Earlier>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<Result<Content, Problem>> {
        let drafts = Vec::from_iter(jobs.enumerate().map(|(index, (target, cells))| {
            let kept = earlier.as_mut().zip(target).and_then(|(earlier, target)| earlier.content(index, target));
            let draft = kept.map_or_else(|| self.draft(index, &cells), Draft::Kept);
            draft.parts().inspect(|(spec, _)| self.checker.foresee(spec, &self.catalog.tree, diagnostics));
            draft
        }));
        let checked = drafts
            .iter()
            .enumerate()
            .filter_map(|(index, draft)| draft.parts().map(|(spec, findings)| (index, spec, findings)));
        let mut problems = self.checker.finish(checked, diagnostics);
        let contents = drafts.into_iter().enumerate().map(|(index, draft)| {
            let sound = problems.remove(&index).map_or(Ok(()), Err);
            let (content, findings) = match draft {
                Draft::Kept(content) => (sound.map(|()| content.clone()), content.findings),
                Draft::Broken(problem, findings) => (Err(problem), findings),
                Draft::New(spec, payload, mut findings) => {
                    let content = payload.and_then(|payload| {
                        complete(*spec, payload, &mut findings, &mut self.surveyor, self.catalog, self.objects)
                    });
                    (sound.and(content), findings)
                }
            };
            diagnostics.extend(findings.diagnostics);
            content
        });
        contents.collect()
    }

    fn draft(&mut self, index: usize, cells: &[&Cell]) -> Draft {
        let (catalog, mut findings) = (self.catalog, Findings::default());
        let mut resolve = || {
            let mut spec = resolve::spec(catalog, self.pipeline, cells, &mut findings.diagnostics)?;
            // Paths may use these, and so may the files that the paths name.
            resolve::shared_values(&mut spec, catalog)?;
            let payload = payload::survey(&mut spec, catalog, self.objects, &mut findings.diagnostics);
            if !spec.file_expressions.is_empty() {
                resolve::shared_values(&mut spec, catalog)?;
            }
            self.checker.check(index, &mut spec, &mut findings);
            let preset = resolve::preset(&mut spec, self.presets);
            Ok((spec, preset.and(payload)))
        };
        match resolve() {
            Ok((spec, payload)) => Draft::New(spec.into(), payload, findings),
            Err(problem) => Draft::Broken(problem, findings),
        }
    }
}

impl Draft {
    fn parts(&self) -> Option<(&DeploymentSpec, &Findings)> {
        match self {
            Self::Kept(content) => Some((&content.spec, &content.findings)),
            Self::New(spec, _, findings) => Some((spec, findings)),
            Self::Broken(..) => None,
        }
    }
}

fn complete(
    mut spec: DeploymentSpec,
    payload: Files,
    findings: &mut Findings,
    surveyor: &mut Surveyor,
    catalog: &Catalog,
    objects: &dyn Objects,
) -> Result<Content, Problem> {
    spec.secrets = resolve::encrypted_secrets(&spec, catalog)?;
    health_checks::check(&spec, &payload, catalog, objects)?;
    let footprint = surveyor.survey(&mut spec, payload, objects, &mut findings.diagnostics)?;
    absent::check(&spec, &footprint, surveyor.readable_loose_files(&spec, &footprint), catalog, objects)?;
    let fingerprint = Fingerprint::of(&spec, &footprint);
    spec.subject = spec.script_files.map(|files| Fingerprint::combine([fingerprint, files].map(String::from)));
    Ok(Content { fingerprint, spec: spec.into(), footprint: footprint.into(), findings: findings.clone() })
}
