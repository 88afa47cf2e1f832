//! What an approver is asked to let through: how a job differs from the release that it would replace.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changes::{ChangeFinder, TargetAtCommit};
use crate::base::expr::text_of;
use crate::daemon::store::StoreError;
use crate::engine::{Job, Ledger, Release, Run, is_restart};
use crate::model::catalog::TargetId;
use crate::model::entities::all_of;
use crate::model::plan::{Change, InputValues, PINNED_FIELD};

const ARTIFACT_FIELDS: [&str; 3] = ["imagePath", "tag", "digest"];

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TargetChanges {
    #[serde(flatten)]
    pub target: TargetId,
    /// The release that is live; `None` if this is the first.
    pub replaces: Option<String>,
    pub changes: Vec<Change>,
}

/// Compares a job with the live release: first its versions and inputs as they will be, then what Git says.
///
/// Returns `None` for a job that has no target, or that is rolling back.
pub(super) fn changes_to_approve(
    run: &Run,
    job: &Job,
    ledger: &Ledger,
    finder: ChangeFinder,
) -> Result<Option<TargetChanges>, StoreError> {
    let Some(target) = &job.work.target else { return Ok(None) };
    // A job that is being undone asks about the rollback, and not about its own changes.
    if job.undo.is_some() {
        return Ok(None);
    }
    if job.release.is_none() && is_restart(&job.work.spec, &run.origin, ledger) {
        return Ok(Some(TargetChanges { target: target.clone(), replaces: None, changes: Vec::new() }));
    }
    let live = ledger.good(target);
    let inputs = job.expected_inputs(&run.origin, live);
    let mut comparison = Comparison { run, job, live, changes: Vec::new() };
    comparison.add_artifacts(&inputs);
    comparison.add_pinned_versions();
    comparison.add_inputs(&inputs);
    if !comparison.is_same_pipeline() {
        comparison.add_steps();
    }
    if let Some(live) = live {
        comparison.add_changes_in_git(live, target, finder)?;
        comparison.add_loose_files(live, finder)?;
    }
    Ok(Some(TargetChanges {
        target: target.clone(),
        replaces: live.map(|live| live.describe()),
        changes: comparison.changes,
    }))
}

/// Collects the differences between a job and the live release of its target.
struct Comparison<'a> {
    run: &'a Run,
    job: &'a Job,
    live: Option<&'a Arc<Release>>,
    changes: Vec<Change>,
}

impl Comparison<'_> {
    fn is_same_pipeline(&self) -> bool {
        self.live.is_some_and(|live| live.origin.pipeline == self.run.origin.pipeline)
    }

    /// Adds a field if it gets a new value. An empty text counts as no value.
    fn add_field(&mut self, field: String, from: Option<String>, to: String) {
        let from = from.filter(|text| !text.is_empty());
        if !to.is_empty() && from.as_ref() != Some(&to) {
            self.changes.push(Change::Field { field, from, to: Some(to) });
        }
    }

    /// Adds each artifact's image, tag and digest, as they would be with these inputs.
    fn add_artifacts(&mut self, inputs: &InputValues) {
        let spec = &self.job.work.spec;
        let Some(service) = &spec.service else { return };
        let facts = self.run.origin.facts(self.run.id, inputs);
        let scope = spec.scope(&spec.stages[0], Some(facts), &self.job.outputs);
        for id in service.artifacts.keys() {
            for field in ARTIFACT_FIELDS {
                // An id may have two parts, as `sidecars.proxy` has.
                let mut path = vec!["artifacts"];
                path.extend(id.splitn(2, '.'));
                path.push(field);

                let before = self.live.map(|live| artifact_field(live, &path[1..]));
                let after = match scope.get(&path) {
                    Ok(value) => text_of(&value),
                    Err(_) => "what an earlier stage will publish".to_owned(),
                };
                self.add_field(path.join("."), before, after);
            }
        }
    }

    /// Adds the versions that ranges, such as a chart's, have been resolved to.
    fn add_pinned_versions(&mut self) {
        let live_versions = self.live.map(|live| live.spec.pinned_versions(&live.outputs)).unwrap_or_default();
        for (range, version) in self.job.work.spec.pinned_versions(&self.job.outputs) {
            self.add_field(format!("{PINNED_FIELD}{range}"), live_versions.get(&range).cloned(), version);
        }
    }

    fn add_inputs(&mut self, inputs: &InputValues) {
        for (name, value) in inputs {
            let before = self.live.and_then(|live| live.inputs.get(name));
            self.add_field(format!("inputs.{name}"), before.map(text_of), text_of(value));
        }
    }

    /// Adds the pipeline's name, its scripts, and its other steps that change the target without being declarative.
    ///
    /// This is for a job whose pipeline did not make the live release. Comparing two pipelines' steps by position would
    /// say little.
    fn add_steps(&mut self) {
        let live_pipeline = self.live.map(|live| live.origin.pipeline.clone());
        self.add_field("pipeline".to_owned(), live_pipeline, self.run.origin.pipeline.clone());
        for stage in &self.job.work.spec.stages {
            for step in all_of(&stage.steps) {
                if let Some(script) = step.script() {
                    self.add_field(format!("step `{}`", step.name), None, script.trim().to_owned());
                } else if let Some(kind) = step.kind()
                    && kind.effects().changes_target
                    && !step.is_declarative()
                {
                    self.add_field(format!("step `{}`", step.name), None, kind.tag().to_owned());
                }
            }
        }
    }

    /// Adds how the target's definition and files differ in Git. It leaves out the loose files, and what the methods
    /// above have listed with its real values.
    fn add_changes_in_git(
        &mut self,
        live: &Release,
        target: &TargetId,
        finder: ChangeFinder,
    ) -> Result<(), StoreError> {
        let listed_already: &[&str] =
            if self.is_same_pipeline() { &["artifacts."] } else { &["artifacts.", "pipeline.", "stages["] };
        let live_target = live.deployed_as();
        let from = TargetAtCommit::in_run(&live_target, &live.origin);
        let to = TargetAtCommit::in_run(target, &self.run.origin);
        for change in finder.in_git(from, to)? {
            match &change {
                Change::Field { field, .. } if listed_already.iter().any(|prefix| field.starts_with(prefix)) => {}
                Change::LooseFile { .. } => {}
                _ => self.changes.push(change),
            }
        }
        Ok(())
    }

    /// Adds the loose files that differ, if the job's scripts get other files than the live release's did.
    fn add_loose_files(&mut self, live: &Release, finder: ChangeFinder) -> Result<(), StoreError> {
        if live.spec.script_files == self.job.work.spec.script_files {
            return Ok(());
        }
        let mut loose_files = finder.in_loose_files(&live.origin, &self.run.origin)?;
        loose_files.retain(|change| !matches!(change, Change::LooseFile { path, .. } if self.lists_file(path)));
        self.changes.extend(loose_files);
        Ok(())
    }

    fn lists_file(&self, wanted: &str) -> bool {
        self.changes.iter().any(|change| matches!(change, Change::File { path, .. } if path == wanted))
    }
}

/// Reads a field of a release's artifacts, such as `primary.tag`.
fn artifact_field(release: &Release, path: &[&str]) -> String {
    let mut value = &release.artifacts;
    for name in path {
        value = &value[name];
    }
    text_of(value)
}
