//! The pure half of a kind of step: what it means, and what it does to its target.
//!
//! A kind lives in a folder of its own under `steps/`. It implements [`StepKind`], and submits a [`Registration`], which
//! says how it is written and stored. Nothing in `model/` or `engine/` names a kind: they read what it declares. The
//! other half, which runs it, is `runner::StepRunner`.

mod effects;
mod registry;

use std::any::Any;
use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Serialize, Serializer};

pub use self::effects::{Deploys, Effects, Gating, Occupancy, OnOutage, Reads, Renders, Undo, Upkeep};
pub use self::registry::{DefaultSteps, Registration, StepKey, default_steps_for, fallback_steps, fallback_upkeep};
pub use self::registry::{OtherDeploymentType, load, registered, registration_of};
pub use self::registry::{VersionCheck, VersionCheckKind, version_check};
use crate::base::expr::{Scope, Template};
use crate::model::catalog::Problem;
use crate::model::entities::{Infrastructure, Script, Step};
use crate::model::plan::DeploymentSpec;

/// One step's own inputs, as its kind has parsed them.
///
/// The value is stored with runs and releases, sent to delegates, and hashed into fingerprints, all through its
/// `Serialize`. Changing a stored key therefore redeploys every target that has such a step. Spell the keys out in a
/// `format.rs` in the kind's folder, by the rules in `model::format`.
///
/// The first five methods have no defaults. The others are for what only some kinds have, and leaving one out never
/// lets a step past a gate.
pub trait StepKind: Any + Debug + Send + Sync + erased_serde::Serialize + DynEq {
    /// Returns the key under which the step is stored, which is the `tag` of its [`Registration`].
    fn tag(&self) -> &'static str;

    /// Declares what the step does. The engine asks often, so this must be cheap.
    fn effects(&self) -> Effects;

    /// Declares what the step reads beyond its own inputs.
    fn reads(&self) -> Reads;

    /// Lists the texts that are evaluated when the step starts.
    fn templates(&self) -> Vec<&Template>;

    /// Lists the files and folders of the repository that the step names. A change to one is a change to its target.
    fn files(&self) -> Vec<&Template>;

    /// Lists the texts that are evaluated against the step's result, such as an assertion about a response.
    fn result_templates(&self) -> Vec<&Template> {
        Vec::new()
    }

    /// Adds the names that only this kind's expressions can read.
    fn add_names(&self, _scope: &mut Scope) {}

    /// Adds the names that only [`Self::result_templates`] can read, with values that are not yet known.
    fn add_result_names(&self, _scope: &mut Scope) {}

    /// Returns the script, for a step that is one.
    fn script(&self) -> Option<&Script> {
        None
    }

    /// Lists the scripts that the step runs along the way, such as a health source's.
    fn helper_scripts(&self) -> Vec<&Script> {
        Vec::new()
    }

    /// Names what the step does, where its kind can do several things. Policies read this as `uses`.
    fn operation(&self) -> Option<String> {
        None
    }

    /// Returns the input that makes the step a dry run when it is `true`. A dry run passes no gate and makes no release.
    fn dry_run(&self) -> Option<&Template> {
        None
    }

    /// Returns the input that limits how long the step waits out an outage.
    fn outage_limit(&self) -> Option<&Template> {
        None
    }

    /// Lists the inputs that give access to the infrastructure. The job's other steps use them too.
    fn credentials(&self) -> &[Template] {
        &[]
    }

    /// Lists the settings that say where the step deploys to, each with its key. None may depend on the branch.
    fn destination<'a>(&'a self, _infrastructure: &'a Infrastructure) -> Vec<(&'static str, &'a Template)> {
        Vec::new()
    }

    /// Tells whether this is the step that belay gives a stage without `steps`.
    fn is_default_step(&self) -> bool {
        false
    }

    /// Fills in what depends on the step's target. Returns `None` if the step stays as it is.
    fn resolve(&self, _step: &Step, _spec: &DeploymentSpec) -> Result<Option<AnyStepKind>, Problem> {
        Ok(None)
    }

    /// Refuses a step that cannot work for its target, such as one that needs manifests where there are none.
    fn check(&self, _step: &Step, _spec: &DeploymentSpec) -> Result<(), Problem> {
        Ok(())
    }
}

/// `PartialEq` for trait objects. Every type that is `PartialEq` has it.
pub trait DynEq {
    fn dyn_eq(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> DynEq for T {
    fn dyn_eq(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// The inputs of a step of any kind. Copies share them.
#[derive(Clone, Debug)]
pub struct AnyStepKind(Arc<dyn StepKind>);

impl AnyStepKind {
    pub fn new(kind: impl StepKind) -> Self {
        Self(Arc::new(kind))
    }

    /// Returns the inputs as their own type. Only the kind's own folder should need that.
    pub fn downcast<T: StepKind>(&self) -> Option<&T> {
        let inputs: &dyn Any = &*self.0;
        inputs.downcast_ref()
    }
}

impl Deref for AnyStepKind {
    type Target = dyn StepKind;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl PartialEq for AnyStepKind {
    fn eq(&self, other: &Self) -> bool {
        let inputs: &dyn StepKind = &*self.0;
        inputs.dyn_eq(&*other.0)
    }
}

erased_serde::serialize_trait_object!(StepKind);

/// Writes `{TAG: inputs}`, as for a variant of an enum.
impl Serialize for AnyStepKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_variant("Action", 0, self.tag(), &*self.0)
    }
}
