//! Finds what other targets render at a commit, which tells whether an object has moved between targets.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::names::is_named_after;
use crate::base::snapshot::{Commit, ObjectId};
use crate::base::sync::lock;
use crate::model::catalog::TargetId;
use crate::model::manifest::{Key, Object};
use crate::model::plan::Revision;
use crate::runner::Preview;
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::KubernetesSpec;
use crate::steps::kubernetes::render::KubernetesPreview;
use crate::system::progress::Fallible;

/// The commits that steps are looking at. Steps that are at one snapshot share it, and it is dropped with the last.
#[derive(Default)]
pub struct CommitCache(Mutex<HashMap<ObjectId, Weak<CommitManifests>>>);

impl CommitCache {
    pub fn get(&self, host: &Host, snapshot: ObjectId) -> Fallible<Arc<CommitManifests>> {
        let mut commits = lock(&self.0);
        commits.retain(|_, commit| commit.strong_count() > 0);
        if let Some(commit) = commits.get(&snapshot).and_then(Weak::upgrade) {
            return Ok(commit);
        }
        let tree = host.trees.tree(snapshot)?;
        let revision = Revision::read(Commit::without_history("", snapshot), tree, None, host.objects)?;
        let commit = Arc::new(CommitManifests { revision, keys: Mutex::default() });
        commits.insert(snapshot, Arc::downgrade(&commit));
        Ok(commit)
    }
}

/// What each target renders at one commit, worked out only for those that are asked about.
pub struct CommitManifests {
    revision: Revision,
    /// `None` for a target that cannot be rendered.
    keys: Mutex<HashMap<TargetId, Option<Vec<Key>>>>,
}

impl CommitManifests {
    pub fn revision(&self) -> &Revision {
        &self.revision
    }

    /// Renders the commit's targets with the ref and the inputs of the step that asks.
    pub fn preview<'a>(&'a self, step: &StepContext<'a>) -> Preview<'a> {
        let origin = &step.launch().context.origin;
        let objects = step.host().objects;
        Preview { revision: &self.revision, objects, git_ref: &origin.git_ref, inputs: &origin.inputs }
    }

    /// Tells whether a target renders an object. `None` if the target cannot be rendered.
    pub fn renders(&self, step: &StepContext, target: &TargetId, key: &Key) -> Option<bool> {
        let mut keys = lock(&self.keys);
        let rendered = keys.entry(target.clone()).or_insert_with(|| self.render(step, target)).as_ref()?;
        Some(rendered.iter().any(|rendered| is_named_after(key, rendered)))
    }

    fn render(&self, step: &StepContext, target: &TargetId) -> Option<Vec<Key>> {
        let mut specs = Vec::new();
        for job in self.revision.healthy_plans().filter_map(|plan| plan.job_for(target)) {
            specs.push(&job.content.as_ref().ok()?.spec);
        }
        let preview = self.preview(step);
        let mut keys = Vec::new();
        for spec in specs.into_iter().filter(|spec| spec.main_kubernetes_step().is_some()) {
            keys.extend(preview.render(spec).ok()?.iter().map(Object::key));
        }
        Some(keys)
    }
}
