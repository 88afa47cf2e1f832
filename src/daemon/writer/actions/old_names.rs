//! Keeps a freeze from being put on a name that the first branch no longer uses, where it would stop nothing.

use crate::daemon::queries::DaemonState;
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::entities::{Identity, Kind};
use crate::model::plan::{DeploymentSpec, Revision};
use crate::system::rejection::{Rejection, RejectionCode};

/// One of the three names that make up a target.
#[derive(Clone, Copy)]
enum Part {
    Service,
    Environment,
    Infrastructure,
}

/// Refuses a scope with a name that has a successor, unless the scope lists that too.
///
/// Returns a warning for each name that has left the first branch with no successor that belay knows of.
pub(super) fn check(daemon: &DaemonState, scope: &TargetFilter) -> Result<Vec<String>, Rejection> {
    let mut warnings = Vec::new();
    let Some((_, tip)) = daemon.first_tip() else { return Ok(warnings) };
    for part in [Part::Service, Part::Environment, Part::Infrastructure] {
        let kind = part.kind();
        let names = part.listed_in(scope);
        for old in names.iter().filter(|name| !is_in_use(tip, part, name)) {
            let message = if let Some(new) = known_successor(daemon, tip, part, old) {
                if names.iter().any(|name| name == new) {
                    continue;
                }
                format!("the {kind} `{old}` is now called `{new}`")
            } else if let Some(new) = possible_successor(daemon, tip, part, old) {
                if names.iter().any(|name| name == new) {
                    continue;
                }
                format!("the first branch has no {kind} `{old}`, and may have renamed it to `{new}`")
            } else {
                warnings.push(format!(
                    "the first branch has no {kind} `{old}`; if it has been renamed, freeze its new name too"
                ));
                continue;
            };
            return Err(RejectionCode::NotFound
                .because(message, "freeze the new name, which also covers any branch that still has the old one"));
        }
    }
    Ok(warnings)
}

/// Tells whether a commit defines a name or deploys to it.
fn is_in_use(tip: &Revision, part: Part, name: &str) -> bool {
    let jobs = tip.healthy_plans().flat_map(|plan| &plan.jobs);
    tip.catalog.find(part.kind(), name).is_some()
        || jobs.flat_map(|job| &job.target).any(|target| part.of(target) == name)
}

/// Finds the name that says `renamed_from: old`, or that has taken or will take over the old name's releases.
fn known_successor<'a>(daemon: &'a DaemonState, tip: &'a Revision, part: Part, old: &str) -> Option<&'a str> {
    if let Some(stated) = identities(tip, part).find(|identity| identity.renamed_from.as_deref() == Some(old)) {
        return Some(&stated.id);
    }
    let ledger = &daemon.state.ledger;
    let done = ledger.targets.iter().filter_map(|(target, state)| Some((target, state.successor(target)?)));
    let waiting = ledger.successions.iter().map(|succession| (&succession.old.target, &succession.new.target));
    for (before, after) in done.chain(waiting) {
        if part.of(before) == old && is_in_use(tip, part, part.of(after)) {
            return Some(part.of(after));
        }
    }
    None
}

/// Finds a name of the first branch that freezes take to be the same as another ref's `old`.
fn possible_successor<'a>(daemon: &'a DaemonState, tip: &'a Revision, part: Part, old: &str) -> Option<&'a str> {
    let mut specs = daemon.tips.values().flat_map(|tip| planned_specs(tip));
    let old_spec = specs.find(|spec| part.identity_in(spec).is_some_and(|identity| identity.id == old))?;
    let other_refs = &daemon.state.ledger.other_refs;
    identities(tip, part).map(|identity| identity.id.as_str()).find(|new| match part {
        Part::Service => other_refs.service_may_be(old_spec, new),
        Part::Environment => other_refs.environment_may_be(old_spec, new),
        Part::Infrastructure => false,
    })
}

fn planned_specs(tip: &Revision) -> impl Iterator<Item = &DeploymentSpec> {
    let jobs = tip.healthy_plans().flat_map(|plan| &plan.jobs);
    jobs.flat_map(|job| &job.content).map(|content| &*content.spec)
}

fn identities(tip: &Revision, part: Part) -> impl Iterator<Item = &Identity> {
    planned_specs(tip).filter_map(move |spec| part.identity_in(spec))
}

impl Part {
    fn kind(self) -> Kind {
        match self {
            Self::Service => Kind::Service,
            Self::Environment => Kind::Environment,
            Self::Infrastructure => Kind::Infrastructure,
        }
    }

    fn of(self, target: &TargetId) -> &str {
        match self {
            Self::Service => &target.service,
            Self::Environment => &target.environment,
            Self::Infrastructure => &target.infrastructure,
        }
    }

    fn listed_in(self, scope: &TargetFilter) -> &[String] {
        match self {
            Self::Service => &scope.services,
            Self::Environment => &scope.environments,
            Self::Infrastructure => &scope.infrastructures,
        }
    }

    fn identity_in(self, spec: &DeploymentSpec) -> Option<&Identity> {
        match self {
            Self::Service => Some(&spec.service.as_ref()?.identity),
            Self::Environment => Some(&spec.environment.as_ref()?.identity),
            Self::Infrastructure => Some(&spec.infrastructure.as_ref()?.identity),
        }
    }
}
