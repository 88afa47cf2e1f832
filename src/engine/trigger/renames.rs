//! Compares two commits of a ref, and finds which of the new targets are old ones under new names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::snapshot::RefName;
use crate::engine::{HoldBasis, Ledger, PipelineTarget};
use crate::model::catalog::TargetId;
use crate::model::entities::{Identity, Kind, Name};
use crate::model::plan::{Content, DeploymentSpec, Plan, Revision};

/// A target as a commit plans it.
#[derive(Clone, Copy)]
pub struct Planned<'a> {
    pub plan: &'a Plan,
    pub content: &'a Content,
}

impl<'a> Planned<'a> {
    /// Returns `None` if the commit lacks it, or has it broken.
    pub fn find(revision: &'a Revision, name: &PipelineTarget) -> Option<Self> {
        let plan = revision.plans.get(&name.pipeline)?.as_ref().ok()?;
        let content = plan.job_for(&name.target)?.content.as_ref().ok()?;
        Some(Self { plan, content })
    }

    pub fn basis(&self) -> HoldBasis {
        HoldBasis { fingerprint: self.content.fingerprint, gates: self.plan.gates }
    }

    /// Tells whether what was deployed under this name is running where a successor will be deployed.
    pub fn is_same_installation(&self, successor: &Planned) -> bool {
        let old = &self.content.spec;
        let new = &successor.content.spec;
        let machine = |spec: &DeploymentSpec| {
            let place = spec.infrastructure.as_ref()?;
            Some([&place.host, &place.context].map(|part| part.as_ref().map(|part| part.source().to_owned())))
        };
        // With no image to know it by, a service that has other variables or files too is another service.
        let id = |spec: &DeploymentSpec| spec.target().map(|target| target.service);
        let variables = |spec: &DeploymentSpec| {
            Vec::from_iter(spec.definition().into_iter().filter(|(field, _)| field.starts_with("variables.")))
        };
        let is_other_service = id(old) != id(new)
            && old.primary_image().is_none()
            && (variables(old) != variables(new) || old.files != new.files);
        let is_stated = new.service.as_ref().is_some_and(|service| service.identity.renamed_from.is_some());
        machine(old) == machine(new) && (is_stated || !is_other_service)
    }
}

pub struct Renames<'a> {
    pub before: BTreeMap<PipelineTarget, Planned<'a>>,
    pub after: BTreeMap<PipelineTarget, Planned<'a>>,
    /// Each old name, with its successor.
    pub successors: Vec<(PipelineTarget, PipelineTarget)>,
    /// Those that have gone and have no successor, and those that have come and have no predecessor.
    pub vanished: Vec<PipelineTarget>,
    pub appeared: Vec<PipelineTarget>,
    /// Those that went in an earlier commit, and have not been removed.
    pub orphans: Vec<PipelineTarget>,
}

pub fn find_renames<'a>(ledger: &Ledger, git_ref: &RefName, old: &'a Revision, new: &'a Revision) -> Renames<'a> {
    let before = planned(old);
    let after = planned(new);
    let appeared = Vec::from_iter(after.keys().filter(|name| !before.contains_key(name)).cloned());
    let mut renames =
        Renames { before, after, successors: Vec::new(), vanished: Vec::new(), orphans: Vec::new(), appeared };
    renames.pair_stated(ledger, git_ref);
    if !renames.appeared.is_empty() {
        renames.find_missing(ledger, git_ref, old, new);
    }
    // One that was only broken has come back as itself.
    renames.appeared.retain(|name| !has_mark(ledger, git_ref, name) || !may_be_hidden(old, name));
    renames.pair_evident(ledger, new);
    renames.drop_successors_with_history(ledger, git_ref);
    renames
}

impl Renames<'_> {
    fn pair(&mut self, pairs: Vec<(PipelineTarget, PipelineTarget)>) {
        self.vanished.retain(|name| pairs.iter().all(|(old, _)| old != name));
        self.appeared.retain(|name| pairs.iter().all(|(_, new)| new != name));
        self.successors.extend(pairs);
    }

    /// Follows `renamed_from`.
    fn pair_stated(&mut self, ledger: &Ledger, git_ref: &RefName) {
        let mut pairs = Vec::new();
        for (name, planned) in &self.after {
            let stated = stated_predecessors(name, &planned.content.spec).into_iter();
            let mut stated = stated.filter(|old| !self.after.contains_key(old));
            if let Some(old) = stated.find(|old| self.before.contains_key(old) || is_known(ledger, git_ref, old)) {
                pairs.push((old, name.clone()));
            }
        }
        self.pair(pairs);
    }

    /// Fills in `vanished` and `orphans`.
    fn find_missing(&mut self, ledger: &Ledger, git_ref: &RefName, old: &Revision, new: &Revision) {
        let mut known = BTreeSet::from_iter(self.before.keys().cloned());
        for key in ledger.marks.keys().filter(|key| key.git_ref == *git_ref) {
            known.extend(key.target.clone().map(|target| PipelineTarget { pipeline: key.pipeline.clone(), target }));
        }
        for name in known {
            let has_successor = self.successors.iter().any(|(old, _)| *old == name);
            if has_successor || self.after.contains_key(&name) || is_broken(new, &name) {
                continue;
            }
            // A rename may take two commits, of which the first is broken.
            if self.before.contains_key(&name) || may_be_hidden(old, &name) {
                self.vanished.push(name);
            } else if self.after.keys().all(|planned| planned.target != name.target) {
                self.orphans.push(name);
            }
        }
    }

    fn pair_evident(&mut self, ledger: &Ledger, new: &Revision) {
        let is_candidate = |old: &PipelineTarget, name: &PipelineTarget| {
            // One service that takes another's place, with another image, is not that service.
            let has_other_image = |spec: &Arc<DeploymentSpec>| {
                old.target.service != name.target.service
                    && spec.primary_image() != self.after[name].content.spec.primary_image()
            };
            let planned = self.before.get(old).map(|planned| &planned.content.spec);
            let spec = planned.or(ledger.good(&old.target).map(|live| &live.spec));
            only_difference(old, name).is_some_and(|kind| !exists(new, kind, old)) && !spec.is_some_and(has_other_image)
        };
        let mut pairs = Vec::new();
        for old in &self.vanished {
            if let [name] = Vec::from_iter(self.appeared.iter().filter(|name| is_candidate(old, name)))[..]
                && self.vanished.iter().filter(|other| is_candidate(other, name)).count() == 1
            {
                pairs.push((old.clone(), name.clone()));
            }
        }
        self.pair(pairs);
    }

    /// A target with a history of its own is nobody's successor.
    fn drop_successors_with_history(&mut self, ledger: &Ledger, git_ref: &RefName) {
        self.successors.retain(|(old, new)| {
            if old.target == new.target {
                !has_mark(ledger, git_ref, new) || !self.before.contains_key(new)
            } else {
                ledger.targets.get(&new.target).is_none_or(|state| !state.has_own_releases(&new.target))
            }
        });
    }
}

fn planned(revision: &Revision) -> BTreeMap<PipelineTarget, Planned<'_>> {
    let mut planned = BTreeMap::new();
    for plan in revision.healthy_plans() {
        for job in &plan.jobs {
            if let (Some(target), Ok(content)) = (&job.target, &job.content) {
                let name = PipelineTarget { pipeline: plan.id().to_owned(), target: target.clone() };
                planned.insert(name, Planned { plan, content });
            }
        }
    }
    planned
}

/// Lists the names that `renamed_from` gives. Some of those keys may be left from earlier renames.
fn stated_predecessors(name: &PipelineTarget, spec: &DeploymentSpec) -> Vec<PipelineTarget> {
    let identities: [Option<&Identity>; 4] = [
        Some(&spec.pipeline.identity),
        spec.service.as_ref().map(|service| &service.identity),
        spec.environment.as_ref().map(|environment| &environment.identity),
        spec.infrastructure.as_ref().map(|infrastructure| &infrastructure.identity),
    ];
    let mut names = Vec::new();
    for (part, identity) in identities.into_iter().enumerate() {
        let Some(old_id) = identity.and_then(|identity| identity.renamed_from.as_ref()) else { continue };
        for mut old in names.clone().into_iter().chain([name.clone()]) {
            let TargetId { service, environment, infrastructure } = &mut old.target;
            [&mut old.pipeline, service, environment, infrastructure][part].clone_from(old_id);
            names.push(old);
        }
    }
    names
}

fn has_mark(ledger: &Ledger, git_ref: &RefName, name: &PipelineTarget) -> bool {
    ledger.marks.contains_key(&name.mark_key(git_ref))
}

fn is_known(ledger: &Ledger, git_ref: &RefName, name: &PipelineTarget) -> bool {
    let is_waiting = ledger.successions.iter().any(|succession| succession.old == *name);
    has_mark(ledger, git_ref, name) && !is_waiting
}

/// Tells whether a commit still names it, and has an error in what it depends on.
fn is_broken(revision: &Revision, name: &PipelineTarget) -> bool {
    match revision.plans.get(&name.pipeline) {
        Some(Ok(plan)) => plan.job_for(&name.target).is_some(),
        Some(Err(_)) => true,
        None => false,
    }
}

/// Tells whether it, or what it was renamed to, may be missing from a commit only because of an error.
fn may_be_hidden(revision: &Revision, name: &PipelineTarget) -> bool {
    let has_broken_neighbour = |plan: &Plan| {
        let mut broken = plan.jobs.iter().filter(|job| job.content.is_err()).flat_map(|job| &job.target);
        broken.any(|target| target.service == name.target.service || target.environment == name.target.environment)
    };
    match revision.plans.get(&name.pipeline) {
        _ if revision.catalog.blocker.is_some() => true,
        Some(plan) => plan.as_ref().map_or(true, has_broken_neighbour),
        None => revision.plans.values().any(|plan| plan.as_ref().map_or(true, has_broken_neighbour)),
    }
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

/// A pipeline that moves from one environment to another, both of which exist, has renamed nothing.
fn exists(revision: &Revision, kind: Kind, name: &PipelineTarget) -> bool {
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
