//! Finds what other targets render at a commit, which tells whether an object has moved between targets.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use super::names::is_named_after;
use crate::base::snapshot::{Commit, ObjectId};
use crate::base::sync::lock;
use crate::model::catalog::TargetId;
use crate::model::manifest::{Key, Object};
use crate::model::plan::{Fingerprint, Revision};
use crate::runner::Preview;
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::KubernetesSpec;
use crate::steps::kubernetes::render::KubernetesPreview;
use crate::steps::kubernetes::state::inventory::Inventory;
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

/// Another target that is about to take an object.
pub enum Move {
    To(TargetId),
    /// The target has changed, and cannot be rendered.
    PerhapsTo(TargetId),
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::To(target) => write!(f, "it has moved to {target}"),
            Self::PerhapsTo(target) => write!(f, "it may have moved to {target}, which cannot be rendered"),
        }
    }
}

/// Finds another target of the environment that has come to render an object since this one was last deployed.
pub fn find_move(step: &StepContext, inventory: &Inventory, key: &Key) -> Fallible<Option<Move>> {
    let now = step.claims().commit(step.host(), step.snapshot())?;
    let mut unchanged = HashSet::new();
    if let Some(snapshot) = inventory.settled_snapshot() {
        unchanged = versions(&step.claims().commit(step.host(), snapshot)?.revision).collect();
    }
    let mut possible = None;
    for version in versions(&now.revision).filter(|version| !unchanged.contains(version)) {
        let target = version.target;
        if target == *step.target() || target.environment != step.target().environment {
            continue;
        }
        match now.renders(step, &target, key) {
            Some(true) => return Ok(Some(Move::To(target))),
            Some(false) => {}
            None => possible = Some(Move::PerhapsTo(target)),
        }
    }
    Ok(possible)
}

/// What one pipeline would deploy to a target.
#[derive(PartialEq, Eq, Hash)]
struct Version {
    target: TargetId,
    /// `None` if the job is broken.
    subject: Option<Fingerprint>,
}

fn versions(revision: &Revision) -> impl Iterator<Item = Version> {
    revision.healthy_plans().flat_map(|plan| &plan.jobs).filter_map(|job| {
        let subject = match &job.content {
            Ok(content) => Some(content.spec.subject?),
            Err(_) => None,
        };
        Some(Version { target: job.target.clone()?, subject })
    })
}
