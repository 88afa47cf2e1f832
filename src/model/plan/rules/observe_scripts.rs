//! Which `observe` script reads a release's target.
//!
//! The script says how to read a target, and is no part of what is deployed. So it is read from the tips, and one that
//! is added or corrected also holds for older releases. It runs with the target's secrets, though, and no gate stands
//! before it. So it comes only from the first branch, which sets the gates, or from a ref that deploys there unasked.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::base::snapshot::{ObjectId, RefName};
use crate::model::catalog::{CatalogReader, Slot, TargetId};
use crate::model::entities::{Entity, Kind, Service};
use crate::model::plan::build::observe;
use crate::model::plan::{DeploymentSpec, ObserveScript, Plan, Revision};

/// An `observe` script, and the files that it runs among.
#[derive(Clone, Debug)]
pub struct VersionProbe {
    pub script: Arc<ObserveScript>,
    /// The snapshot that the script is from. An older release's may lack a file that the script calls.
    pub tree: ObjectId,
}

/// The `observe` scripts at the tips.
#[derive(Debug, Default)]
pub struct ObserveScripts {
    first_branch_name: Option<RefName>,
    first_branch: Option<ScriptsAtTip>,
    other_refs: BTreeMap<RefName, ScriptsAtTip>,
}

#[derive(Debug)]
struct ScriptsAtTip {
    tip: Arc<Revision>,
    by_target: HashMap<TargetId, Arc<ObserveScript>>,
    /// The targets that this commit cannot deploy.
    broken: HashSet<TargetId>,
}

impl ObserveScripts {
    pub fn read(first_branch: Option<&RefName>, tips: &BTreeMap<RefName, Arc<Revision>>) -> Self {
        let mut scripts = Self { first_branch_name: first_branch.cloned(), ..Self::default() };
        for (name, tip) in tips {
            if Some(name) == first_branch {
                scripts.first_branch = Some(ScriptsAtTip::read(tip, |_| true));
            } else {
                scripts.other_refs.insert(name.clone(), ScriptsAtTip::read(tip, |plan| plan.on_push));
            }
        }
        scripts
    }

    pub fn is_first_branch(&self, git_ref: &RefName) -> bool {
        self.first_branch_name.as_ref() == Some(git_ref)
    }

    /// Returns the script that a push to another ref than the first branch has for a target.
    pub fn of_other_ref(&self, git_ref: &RefName, target: &TargetId) -> Option<VersionProbe> {
        self.other_refs.get(git_ref)?.planned(target)
    }

    /// Returns the first branch's script for a target, whose release has the spec `deployed`.
    pub fn of_first_branch(&self, target: &TargetId, deployed: &DeploymentSpec) -> Option<VersionProbe> {
        let scripts = self.first_branch.as_ref()?;
        scripts.planned(target).or_else(|| scripts.of_service(target, deployed))
    }

    /// Tells whether the tips have a say about a target at all. They have none where it is broken or gone.
    pub fn is_planned(&self, git_ref: &RefName, target: &TargetId, deployed: &DeploymentSpec) -> bool {
        let mut tips = self.first_branch.iter().chain(self.other_refs.get(git_ref));
        tips.any(|scripts| scripts.can_deploy(target, deployed) && scripts.has(target))
    }
}

impl ScriptsAtTip {
    fn read(tip: &Arc<Revision>, counts: impl Fn(&Plan) -> bool) -> Self {
        let mut by_target = HashMap::new();
        let mut broken = HashSet::new();
        for job in tip.healthy_plans().filter(|plan| counts(plan)).flat_map(|plan| &plan.jobs) {
            let Some(target) = &job.target else { continue };
            let Ok(content) = &job.content else {
                broken.insert(target.clone());
                continue;
            };
            if let Some(script) = &content.spec.observe {
                by_target.insert(target.clone(), script.clone());
            }
        }
        Self { tip: tip.clone(), by_target, broken }
    }

    fn planned(&self, target: &TargetId) -> Option<VersionProbe> {
        Some(VersionProbe { script: self.by_target.get(target)?.clone(), tree: self.tip.commit.tree })
    }

    /// Returns the service's own script. This is for a target that no plan here has, as when a run's inputs chose it.
    fn of_service(&self, target: &TargetId, deployed: &DeploymentSpec) -> Option<VersionProbe> {
        let written = self.service(target)?.observe.clone()?;
        if !self.can_deploy(target, deployed) {
            return None;
        }
        let script = observe::resolve(written, &CatalogReader::new(&self.tip.catalog), &mut Vec::new()).ok()?;
        Some(VersionProbe { script: script.into(), tree: self.tip.commit.tree })
    }

    fn service(&self, target: &TargetId) -> Option<&Service> {
        match self.tip.catalog.find(Kind::Service, &target.service)? {
            (key, Slot { entity: Ok(Entity::Service(service)), .. }) if key.id == target.service => Some(service),
            _ => None,
        }
    }

    fn can_deploy(&self, target: &TargetId, deployed: &DeploymentSpec) -> bool {
        let is_pipeline_broken = self.tip.plans.get(&deployed.pipeline.identity.id).is_some_and(Result::is_err);
        !is_pipeline_broken && !self.broken.contains(target)
    }

    /// A service that a pipeline defines is not in the catalog.
    fn has(&self, target: &TargetId) -> bool {
        self.service(target).is_some() || self.tip.healthy_plans().any(|plan| plan.job_for(target).is_some())
    }
}
