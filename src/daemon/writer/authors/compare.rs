//! Tells how a target differs between two points in history.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::history::{History, Point};
use super::subject::Subject;
use crate::base::expr::Value;
use crate::base::snapshot::{Commit, Entry, ObjectId, Tree};
use crate::daemon::writer::repositories::mounts_of;
use crate::engine::Origin;
use crate::model::catalog::TargetId;
use crate::model::plan::{Change, JobContent, Outputs, Plan, PlanJob, Revision, loose_changes};

const KEPT_DIFFERENCES: usize = 100_000;
const KEPT_PLANS: usize = 4;

/// How much a subject differs between two points, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Difference {
    /// The two snapshots are identical.
    SameFiles,
    /// Only files that have nothing to do with the subject differ.
    Unrelated,
    /// Only loose files differ. The subject's scripts might read them, but nothing shows that they do.
    LooseFiles,
    /// A loose file differs that the subject's scripts are likely to use: it is executable, or its name or a folder's
    /// occurs in a script.
    LikelyFiles,
    /// The subject's definition or version differs, or a file that it or its scripts name.
    Change,
    /// The subject did not exist at the earlier point.
    Added,
}

/// A cache of earlier answers. Planning a commit is costly, and each new run asks about the same commits again.
#[derive(Default)]
pub struct Differences(RefCell<HashMap<Question, Difference>>);

/// The key of one cached [`Difference`].
#[derive(PartialEq, Eq, Hash)]
struct Question {
    /// A digest of all else that the answer depends on.
    context: ObjectId,
    target: Option<TargetId>,
    from: Point,
    to: Point,
}

/// Plans a run's pipeline at different points in one repository's history, and compares the plans.
pub(super) struct Comparer<'a> {
    history: &'a History<'a>,
    origin: &'a Origin,
    subjects: &'a [Subject],
    answers: &'a Differences,
    /// The [`Question::context`] of every question that this comparer asks.
    context: ObjectId,
    /// The revisions that were planned last, newest first.
    latest: RefCell<VecDeque<Rc<Planned>>>,
}

/// A snapshot from some point in history, with its pipelines planned.
struct Planned {
    revision: Arc<Revision>,
    /// The run's pipeline, planned again with the run's inputs. `None` unless those inputs choose its targets or
    /// stages.
    shaped: Option<Plan>,
}

/// What a revision has for a subject.
enum Found<'a> {
    Absent,
    Broken,
    /// The target's one job, or all the jobs that have no target.
    Contents(Vec<&'a JobContent>),
}

impl<'a> Comparer<'a> {
    pub fn new(history: &'a History, origin: &'a Origin, subjects: &'a [Subject], answers: &'a Differences) -> Self {
        let snapshot = &history.run_revision.catalog.tree;
        // Only this repository's files vary; the others stay as the run has them. An answer holds only for those same
        // files, so their hash is part of the cache's key.
        let held_fixed = if history.mount.is_some() {
            Some(snapshot.id())
        } else if let Some(Entry::Folder(other_repositories)) = mounts_of(snapshot) {
            Some(other_repositories.id())
        } else {
            None
        };
        let context = serde_json::json!([origin.pipeline, origin.git_ref, origin.inputs, history.mount, held_fixed]);
        let context = ObjectId::sha256(context.to_string().as_bytes());
        Self { history, origin, subjects, answers, context, latest: RefCell::default() }
    }

    /// Tells how a subject differs between two points. Returns `None` if either point cannot be read.
    pub fn difference(&self, subject: &Subject, from: &Point, to: &Point) -> Option<Difference> {
        let question = |subject: &Subject| Question {
            context: self.context,
            target: subject.target.clone(),
            from: from.clone(),
            to: to.clone(),
        };
        let mut answers = self.answers.0.borrow_mut();
        if let Some(answer) = answers.get(&question(subject)) {
            return Some(*answer);
        }
        if answers.len() > KEPT_DIFFERENCES {
            answers.clear();
        }
        let new_files = self.history.snapshot(to)?;
        let old_files = self.history.snapshot(from)?;
        if old_files == new_files {
            answers.insert(question(subject), Difference::SameFiles);
            return Some(Difference::SameFiles);
        }
        let new = self.plan(new_files)?;
        let old = self.plan(old_files)?;
        // Answer for every subject now. By the time that the others ask, these plans will be gone.
        for other in self.subjects {
            answers.insert(question(other), self.compare(other, &old, &new));
        }
        answers.get(&question(subject)).copied()
    }

    /// Plans a snapshot, reusing as much as it can of the revision that was planned last.
    fn plan(&self, files: Arc<Tree>) -> Option<Rc<Planned>> {
        let mut latest = self.latest.borrow_mut();
        if let Some(planned) = latest.iter().find(|planned| planned.revision.catalog.tree == files) {
            return Some(planned.clone());
        }
        let Origin { pipeline, git_ref, inputs, .. } = self.origin;
        let similar = latest.front().map_or(self.history.run_revision, |planned| &planned.revision);
        // A trigger may read the commit's message, which must make no difference here.
        let commit = Commit::without_history("", files.id());
        let revision = similar.next(commit, files, Some(git_ref), self.history).ok()?;
        let shaped = match revision.plans.get(pipeline) {
            Some(Ok(plan)) => revision.plan_for_run(plan, inputs, git_ref, self.history).ok().flatten(),
            _ => None,
        };
        let planned = Rc::new(Planned { revision: Arc::new(revision), shaped });
        latest.push_front(planned.clone());
        latest.truncate(KEPT_PLANS);
        Some(planned)
    }

    /// Tells how a subject differs between two planned snapshots whose files are known to differ.
    fn compare(&self, subject: &Subject, old: &Planned, new: &Planned) -> Difference {
        let (before, after) = match (self.find(subject, old), self.find(subject, new)) {
            (Found::Absent, Found::Absent) => return Difference::Unrelated,
            (Found::Absent, _) => return Difference::Added,
            (Found::Contents(before), Found::Contents(after)) if before.len() == after.len() => (before, after),
            // While the subject is broken, nothing shows that a commit left it alone.
            _ => return Difference::Change,
        };
        if source_versions(subject, &old.revision) != source_versions(subject, &new.revision) {
            return Difference::Change;
        }
        let mut greatest = Difference::Unrelated;
        for (before, after) in before.into_iter().zip(after) {
            greatest = greatest.max(compare_contents(&old.revision, before, &new.revision, after));
        }
        greatest
    }

    /// Looks a subject up in a planned snapshot. If an error stops every pipeline, a subject that is missing counts as
    /// broken.
    fn find<'p>(&self, subject: &Subject, planned: &'p Planned) -> Found<'p> {
        let revision = &planned.revision;
        let own_plan = match (&planned.shaped, revision.plans.get(&self.origin.pipeline)) {
            (Some(plan), _) | (None, Some(Ok(plan))) => Some(plan),
            (None, Some(Err(_))) => return Found::Broken,
            (None, None) => None,
        };
        let mut contents = Vec::new();
        for job in jobs_of(subject, own_plan, revision) {
            let Ok(content) = &job.content else { return Found::Broken };
            contents.push(content);
        }
        if !contents.is_empty() {
            return Found::Contents(contents);
        }
        if revision.catalog.blocker.is_some() { Found::Broken } else { Found::Absent }
    }
}

/// Lists a subject's jobs in a revision. `own_plan` is that revision's plan of the run's pipeline.
fn jobs_of<'p>(subject: &Subject, own_plan: Option<&'p Plan>, revision: &'p Revision) -> Vec<&'p PlanJob> {
    let Some(target) = &subject.target else {
        let Some(plan) = own_plan else { return Vec::new() };
        return plan.jobs.iter().filter(|job| job.target.is_none()).collect();
    };
    // The pipeline, or the target itself, may have had another name then.
    for plan in own_plan.into_iter().chain(revision.healthy_plans()) {
        for name in std::iter::once(target).chain(&subject.former_target) {
            if let Some(job) = plan.job_for(name) {
                return vec![job];
            }
        }
    }
    Vec::new()
}

/// Compares a job's content `before`, in the revision `old`, with its content `after`, in `new`.
fn compare_contents(old: &Revision, before: &JobContent, new: &Revision, after: &JobContent) -> Difference {
    if before.fingerprint != after.fingerprint
        && after.changes_since(before).iter().any(|change| !matches!(change, Change::LooseFile { .. }))
    {
        return Difference::Change;
    }
    let spec = &after.spec;
    // A stage without a target has no fingerprint of the files that its scripts may read.
    let may_read_changed_files = match spec.service {
        Some(_) => before.spec.script_files != spec.script_files,
        None => spec.steps().any(|(_, step)| step.reads_anything()),
    };
    if !may_read_changed_files {
        return Difference::Unrelated;
    }
    compare_loose_files(old, new, after)
}

/// Judges how likely it is that the scripts of `content` use a loose file that differs between two revisions.
fn compare_loose_files(old: &Revision, new: &Revision, content: &JobContent) -> Difference {
    let is_separator = |c: char| !c.is_alphanumeric() && !"._-".contains(c);
    let scripts = content.spec.steps().filter_map(|(_, step)| step.script());
    let words: HashSet<&str> = scripts.flat_map(|script| script.split(is_separator)).collect();
    let mut difference = Difference::Unrelated;
    for change in loose_changes(&old.catalog, &new.catalog) {
        let Change::LooseFile { path, .. } = change else { continue };
        // Whoever edits `./deploy.sh` changes the deployment as surely as whoever edits the step that runs it.
        if content.is_named_by_scripts(&path) {
            return Difference::Change;
        }
        let is_program = new.catalog.loose.get(Path::new(&path)).is_some_and(|file| file.executable);
        let is_likely = is_program || path.split('/').any(|name| words.contains(name));
        difference = difference.max(if is_likely { Difference::LikelyFiles } else { Difference::LooseFiles });
    }
    difference
}

/// Lists the artifacts that Git gives the service in the environment that it is promoted from. The list is empty if the
/// subject is no promotion.
///
/// An override for staging may choose the version that production gets. A commit that edits it then changes production
/// too, although production's own definition stays the same.
fn source_versions(subject: &Subject, revision: &Revision) -> Vec<Value> {
    let Some(promoted) = &subject.target else { return Vec::new() };
    let Some(source) = &subject.source else { return Vec::new() };
    let mut versions = Vec::new();
    for job in revision.healthy_plans().flat_map(|plan| &plan.jobs) {
        if let Some(target) = &job.target
            && let Ok(JobContent { spec, .. }) = &job.content
            && target.service == promoted.service
            && target.environment == *source
        {
            versions.extend(spec.scope(&spec.stages[0], None, &Outputs::new()).get(&["artifacts"]));
        }
    }
    versions.dedup();
    versions
}
