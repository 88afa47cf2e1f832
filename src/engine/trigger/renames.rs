//! Compares two commits of a ref, and finds which of the new targets are old ones under new names.

use std::collections::BTreeSet;

use crate::base::snapshot::RefName;
use crate::engine::{HoldBasis, Ledger, PipelineTarget};
use crate::model::catalog::TargetId;
use crate::model::entities::{Identity, Kind, Name};
use crate::model::plan::{DeploymentSpec, JobContent, Plan, Revision};

/// A target as a commit plans it.
#[derive(Clone, Copy)]
pub struct Planned<'a> {
    pub plan: &'a Plan,
    pub content: &'a JobContent,
}

impl<'a> Planned<'a> {
    /// Returns `None` if the commit lacks the target, or has it broken.
    pub fn find(revision: &'a Revision, name: &PipelineTarget) -> Option<Self> {
        Self::in_pipeline(revision, &name.pipeline, &name.target)
    }

    fn in_pipeline(revision: &'a Revision, pipeline: &str, target: &TargetId) -> Option<Self> {
        let plan = revision.plans.get(pipeline)?.as_ref().ok()?;
        let content = plan.job_for(target)?.content.as_ref().ok()?;
        Some(Self { plan, content })
    }

    /// Returns what a hold on this target would be for.
    pub fn basis(&self) -> HoldBasis {
        HoldBasis { fingerprint: self.content.fingerprint, gates: self.plan.gates }
    }

    /// Tells whether `successor` deploys to the place where this target's releases are running, so that they are its
    /// own.
    ///
    /// That takes the same host and context, and the same service.
    pub fn is_same_installation(&self, successor: &Planned) -> bool {
        let old = &self.content.spec;
        let new = &successor.content.spec;
        if machine(old) != machine(new) {
            return false;
        }
        let is_stated = new.service.as_ref().is_some_and(|service| service.identity.renamed_from.is_some());
        is_stated || !is_other_service(old, new)
    }
}

/// Where an infrastructure is, as its file spells that.
#[derive(PartialEq)]
struct Machine<'a> {
    host: Option<&'a str>,
    context: Option<&'a str>,
}

fn machine(spec: &DeploymentSpec) -> Option<Machine<'_>> {
    let infrastructure = spec.infrastructure.as_ref()?;
    Some(Machine {
        host: infrastructure.host.as_ref().map(|host| host.source()),
        context: infrastructure.context.as_ref().map(|context| context.source()),
    })
}

/// Tells whether a service with a new id and no image is another service, rather than a renamed one.
///
/// With no image to know it by, it counts as another if its variables or files differ too.
fn is_other_service(old: &DeploymentSpec, new: &DeploymentSpec) -> bool {
    let service_id = |spec: &DeploymentSpec| spec.target().map(|target| target.service);
    if service_id(old) == service_id(new) || old.primary_image().is_some() {
        return false;
    }
    let variables =
        |spec: &DeploymentSpec| spec.definition().into_iter().filter(|(field, _)| field.starts_with("variables."));
    variables(old).ne(variables(new)) || old.files != new.files
}

/// The targets of a commit that are not broken.
#[derive(Clone, Copy)]
pub struct PlannedTargets<'a>(&'a Revision);

impl<'a> PlannedTargets<'a> {
    pub fn get(self, name: &PipelineTarget) -> Option<Planned<'a>> {
        Planned::find(self.0, name)
    }

    /// Returns a target that is known to be there, as those that have appeared and all successors are in the new commit.
    pub fn known(self, name: &PipelineTarget) -> Planned<'a> {
        self.get(name).expect("the name was found in this commit")
    }

    pub fn contains(self, name: &PipelineTarget) -> bool {
        self.get(name).is_some()
    }

    fn has_in_any_pipeline(self, target: &TargetId) -> bool {
        self.0.healthy_plans().any(|plan| plan.job_for(target).is_some_and(|job| job.content.is_ok()))
    }

    /// Lists the targets that `other` lacks, in order.
    fn missing_from(self, other: Self) -> Vec<PipelineTarget> {
        let mut names = Vec::new();
        for (plan, job) in self.0.jobs_not_in(other.0) {
            if let Some(target) = &job.target
                && job.content.is_ok()
                && Planned::in_pipeline(other.0, plan.id(), target).is_none()
            {
                names.push(PipelineTarget { pipeline: plan.id().to_owned(), target: target.clone() });
            }
        }
        names.sort();
        names
    }

    /// Lists the targets of which any part has a `renamed_from`, in order.
    fn with_former_names(self) -> Vec<(PipelineTarget, &'a DeploymentSpec)> {
        let mut found = Vec::new();
        for plan in self.0.healthy_plans() {
            for job in &plan.jobs {
                if let Some(target) = &job.target
                    && let Ok(content) = &job.content
                    && former_ids(&content.spec).next().is_some()
                {
                    let name = PipelineTarget { pipeline: plan.id().to_owned(), target: target.clone() };
                    found.push((name, &*content.spec));
                }
            }
        }
        found.sort_by(|(one, _), (other, _)| one.cmp(other));
        found
    }
}

/// How the targets of two commits correspond.
pub struct Renames<'a> {
    pub before: PlannedTargets<'a>,
    pub after: PlannedTargets<'a>,
    /// Each old name, with its successor.
    pub successors: Vec<(PipelineTarget, PipelineTarget)>,
    /// The targets that have gone, and have no successor.
    pub vanished: Vec<PipelineTarget>,
    /// The targets that have come, and have no predecessor.
    pub appeared: Vec<PipelineTarget>,
    /// The targets that went in an earlier commit, and have not been removed.
    pub orphans: Vec<PipelineTarget>,
}

/// Pairs old names with new ones: first as `renamed_from` states, then where only one pairing is possible.
pub fn find_renames<'a>(ledger: &Ledger, git_ref: &RefName, old: &'a Revision, new: &'a Revision) -> Renames<'a> {
    let before = PlannedTargets(old);
    let after = PlannedTargets(new);
    let appeared = after.missing_from(before);
    let mut renames =
        Renames { before, after, successors: Vec::new(), vanished: Vec::new(), orphans: Vec::new(), appeared };
    renames.pair_stated(ledger, git_ref);
    if !renames.appeared.is_empty() {
        renames.find_missing(ledger, git_ref, old, new);
    }
    // A target that was only broken has come back as itself.
    renames.appeared.retain(|name| !has_mark(ledger, git_ref, name) || !may_be_hidden(old, name));
    renames.pair_inferred(ledger, new);
    renames.drop_successors_with_history(ledger, git_ref);
    renames
}

impl Renames<'_> {
    /// Records pairs of an old and a new name, and takes them off the lists of those that are unpaired.
    fn pair(&mut self, pairs: Vec<(PipelineTarget, PipelineTarget)>) {
        self.vanished.retain(|name| pairs.iter().all(|(old, _)| old != name));
        self.appeared.retain(|name| pairs.iter().all(|(_, new)| new != name));
        self.successors.extend(pairs);
    }

    /// Pairs each target that has a `renamed_from` with that old name, if belay knows the name and the new commit lacks
    /// it.
    fn pair_stated(&mut self, ledger: &Ledger, git_ref: &RefName) {
        let mut pairs = Vec::new();
        for (name, spec) in self.after.with_former_names() {
            let was_replaced = |old: &PipelineTarget| {
                !self.after.contains(old) && (self.before.contains(old) || is_known(ledger, git_ref, old))
            };
            if let Some(old) = stated_predecessors(&name, spec).into_iter().find(was_replaced) {
                pairs.push((old, name));
            }
        }
        self.pair(pairs);
    }

    /// Fills in `vanished` and `orphans`.
    fn find_missing(&mut self, ledger: &Ledger, git_ref: &RefName, old: &Revision, new: &Revision) {
        let mut known: BTreeSet<PipelineTarget> = self.before.missing_from(self.after).into_iter().collect();
        for key in ledger.marks.keys() {
            if key.git_ref == *git_ref
                && let Some(target) = &key.target
                && Planned::in_pipeline(new, &key.pipeline, target).is_none()
            {
                known.insert(PipelineTarget { pipeline: key.pipeline.clone(), target: target.clone() });
            }
        }
        for name in known {
            let has_successor = self.successors.iter().any(|(old, _)| *old == name);
            if has_successor || is_broken(new, &name) {
                continue;
            }
            // A rename may take two commits, of which the first is broken.
            if self.before.contains(&name) || may_be_hidden(old, &name) {
                self.vanished.push(name);
            } else if !self.after.has_in_any_pipeline(&name.target) {
                self.orphans.push(name);
            }
        }
    }

    /// Pairs a vanished target with an appeared one, if neither could be paired with any other.
    fn pair_inferred(&mut self, ledger: &Ledger, revision: &Revision) {
        let mut pairs = Vec::new();
        for old in &self.vanished {
            let mut successors = self.appeared.iter().filter(|new| self.may_be_rename(old, new, ledger, revision));
            let Some(new) = successors.next() else { continue };
            if successors.next().is_some() {
                continue;
            }
            let predecessors = self.vanished.iter().filter(|other| self.may_be_rename(other, new, ledger, revision));
            if predecessors.count() == 1 {
                pairs.push((old.clone(), new.clone()));
            }
        }
        self.pair(pairs);
    }

    /// Tells whether two names differ in one id, and `revision` no longer defines the old id.
    fn may_be_rename(&self, old: &PipelineTarget, new: &PipelineTarget, ledger: &Ledger, revision: &Revision) -> bool {
        let Some(kind) = only_difference(old, new) else { return false };
        // A pipeline that moves from one environment to another, both of which exist, has renamed nothing.
        if defines(revision, kind, old) {
            return false;
        }
        if old.target.service == new.target.service {
            return true;
        }
        // A service that takes another's place, with another image, is not that service.
        let old_spec = match self.before.get(old) {
            Some(planned) => Some(&planned.content.spec),
            None => ledger.good(&old.target).map(|live| &live.spec),
        };
        old_spec.is_none_or(|spec| spec.primary_image() == self.after.known(new).content.spec.primary_image())
    }

    /// Drops the pairs whose new name has releases of its own, as taking over the old name's would overwrite them.
    ///
    /// Where only the pipeline's name differs, the pair is dropped if the new pipeline was in the old commit too, and
    /// has a mark for the target.
    fn drop_successors_with_history(&mut self, ledger: &Ledger, git_ref: &RefName) {
        self.successors.retain(|(old, new)| {
            if old.target == new.target {
                !has_mark(ledger, git_ref, new) || !self.before.contains(new)
            } else {
                ledger.targets.get(&new.target).is_none_or(|state| !state.has_own_releases(&new.target))
            }
        });
    }
}

/// Lists the names that `renamed_from` may stand for.
///
/// Some of those keys may be left from earlier renames, so every combination of old and new ids is listed.
fn stated_predecessors(name: &PipelineTarget, spec: &DeploymentSpec) -> Vec<PipelineTarget> {
    let mut predecessors = Vec::new();
    for (kind, old_id) in former_ids(spec) {
        let mut names = predecessors.clone();
        names.push(name.clone());
        for mut predecessor in names {
            id_mut(&mut predecessor, kind).clone_from(old_id);
            predecessors.push(predecessor);
        }
    }
    predecessors
}

/// Lists the `renamed_from` of each part of a spec that has one.
fn former_ids(spec: &DeploymentSpec) -> impl Iterator<Item = (Kind, &String)> {
    let identities: [(Kind, Option<&Identity>); 4] = [
        (Kind::Pipeline, Some(&spec.pipeline.identity)),
        (Kind::Service, spec.service.as_ref().map(|service| &service.identity)),
        (Kind::Environment, spec.environment.as_ref().map(|environment| &environment.identity)),
        (Kind::Infrastructure, spec.infrastructure.as_ref().map(|infrastructure| &infrastructure.identity)),
    ];
    identities.into_iter().filter_map(|(kind, identity)| Some((kind, identity?.renamed_from.as_ref()?)))
}

fn id_mut(name: &mut PipelineTarget, kind: Kind) -> &mut String {
    match kind {
        Kind::Service => &mut name.target.service,
        Kind::Environment => &mut name.target.environment,
        Kind::Infrastructure => &mut name.target.infrastructure,
        _ => &mut name.pipeline,
    }
}

fn has_mark(ledger: &Ledger, git_ref: &RefName, name: &PipelineTarget) -> bool {
    ledger.marks.contains_key(&name.mark_key(git_ref))
}

/// Tells whether a name has a mark, and no successor that is waiting to take over from it.
fn is_known(ledger: &Ledger, git_ref: &RefName, name: &PipelineTarget) -> bool {
    let is_waiting = ledger.successions.iter().any(|succession| succession.old == *name);
    has_mark(ledger, git_ref, name) && !is_waiting
}

/// For a target that a commit does not plan, tells whether the commit still names it and has an error in it.
fn is_broken(revision: &Revision, name: &PipelineTarget) -> bool {
    match revision.plans.get(&name.pipeline) {
        Some(Ok(plan)) => plan.job_for(&name.target).is_some(),
        Some(Err(_)) => true,
        None => false,
    }
}

/// Tells whether a target, or what it was renamed to, may be missing from a commit only because of an error.
fn may_be_hidden(revision: &Revision, name: &PipelineTarget) -> bool {
    if revision.catalog.blocker.is_some() {
        return true;
    }
    match revision.plans.get(&name.pipeline) {
        Some(plan) => may_hide(plan.as_ref().ok(), &name.target),
        None => revision.plans.values().any(|plan| may_hide(plan.as_ref().ok(), &name.target)),
    }
}

/// Tells whether a pipeline is broken, and so has no plan, or has a broken target of the same service or environment.
fn may_hide(plan: Option<&Plan>, target: &TargetId) -> bool {
    let Some(plan) = plan else { return true };
    let mut broken = plan.jobs.iter().filter(|job| job.content.is_err()).flat_map(|job| &job.target);
    broken.any(|other| other.service == target.service || other.environment == target.environment)
}

/// Returns the kind of the one id in which two names differ, if it is only one.
fn only_difference(old: &PipelineTarget, new: &PipelineTarget) -> Option<Kind> {
    let parts = [
        (Kind::Pipeline, &old.pipeline, &new.pipeline),
        (Kind::Service, &old.target.service, &new.target.service),
        (Kind::Environment, &old.target.environment, &new.target.environment),
        (Kind::Infrastructure, &old.target.infrastructure, &new.target.infrastructure),
    ];
    let mut differing = parts.into_iter().filter(|(_, old, new)| old != new);
    let (kind, ..) = differing.next()?;
    differing.next().is_none().then_some(kind)
}

/// Tells whether a commit defines the part of `name` that is of this kind.
fn defines(revision: &Revision, kind: Kind, name: &PipelineTarget) -> bool {
    let TargetId { service, environment, infrastructure } = &name.target;
    let has = |id: &String| revision.catalog.find(kind, id).is_some_and(|(key, _)| key.id == *id);
    match kind {
        Kind::Service => has(service),
        Kind::Environment => has(environment),
        Kind::Infrastructure => {
            let (_, found) = revision.catalog.environment(&Name { text: environment.clone(), at: Default::default() });
            found.is_ok_and(|found| revision.catalog.infrastructures(&found).iter().any(|(id, _)| id == infrastructure))
        }
        _ => has(&name.pipeline),
    }
}
