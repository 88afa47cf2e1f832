//! Works out each job's recipe, files and fingerprint.

use super::check::{Checker, Findings};
use super::footprint::Surveyor;
use super::layout::Cell;
use super::reuse::Earlier;
use super::{Content, Fingerprint, Recipe, absent, health_checks, payload, resolve};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Files, Objects};
use crate::model::catalog::{Catalog, Problem, TargetId};
use crate::model::entities::{Pipeline, Variables};

pub(super) struct Filler<'a> {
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
    New(Box<Recipe>, Result<Files, Problem>, Findings),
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
            draft.parts().inspect(|(recipe, _)| self.checker.foresee(recipe, &self.catalog.tree, diagnostics));
            draft
        }));
        let checked = drafts
            .iter()
            .enumerate()
            .filter_map(|(index, draft)| draft.parts().map(|(recipe, findings)| (index, recipe, findings)));
        let mut problems = self.checker.finish(checked, diagnostics);
        let contents = drafts.into_iter().enumerate().map(|(index, draft)| {
            let sound = problems.remove(&index).map_or(Ok(()), Err);
            let (content, findings) = match draft {
                Draft::Kept(content) => (sound.map(|()| content.clone()), content.findings),
                Draft::Broken(problem, findings) => (Err(problem), findings),
                Draft::New(recipe, payload, mut findings) => {
                    let content = payload.and_then(|payload| {
                        complete(*recipe, payload, &mut findings, &mut self.surveyor, self.catalog, self.objects)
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
            let mut recipe = resolve::recipe(catalog, self.pipeline, cells, &mut findings.diagnostics)?;
            // Paths may use these, and so may the files that the paths name.
            resolve::shared_values(&mut recipe, catalog)?;
            let payload = payload::survey(&mut recipe, catalog, self.objects, &mut findings.diagnostics);
            if !recipe.file_expressions.is_empty() {
                resolve::shared_values(&mut recipe, catalog)?;
            }
            self.checker.check(index, &mut recipe, &mut findings);
            let preset = resolve::preset(&mut recipe, self.presets);
            Ok((recipe, preset.and(payload)))
        };
        match resolve() {
            Ok((recipe, payload)) => Draft::New(recipe.into(), payload, findings),
            Err(problem) => Draft::Broken(problem, findings),
        }
    }
}

impl Draft {
    fn parts(&self) -> Option<(&Recipe, &Findings)> {
        match self {
            Self::Kept(content) => Some((&content.recipe, &content.findings)),
            Self::New(recipe, _, findings) => Some((recipe, findings)),
            Self::Broken(..) => None,
        }
    }
}

fn complete(
    mut recipe: Recipe,
    payload: Files,
    findings: &mut Findings,
    surveyor: &mut Surveyor,
    catalog: &Catalog,
    objects: &dyn Objects,
) -> Result<Content, Problem> {
    recipe.secrets = resolve::encrypted_secrets(&recipe, catalog)?;
    health_checks::check(&recipe, &payload, catalog, objects)?;
    let footprint = surveyor.survey(&mut recipe, payload, objects, &mut findings.diagnostics)?;
    absent::check(&recipe, &footprint, surveyor.readable_loose_files(&recipe, &footprint), catalog, objects)?;
    let fingerprint = Fingerprint::of(&recipe, &footprint);
    recipe.subject = recipe.script_files.map(|files| Fingerprint::combine([fingerprint, files].map(String::from)));
    Ok(Content { fingerprint, recipe: recipe.into(), footprint: footprint.into(), findings: findings.clone() })
}
