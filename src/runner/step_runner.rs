//! The half of a kind of step that touches the world. The pure half is `model::step_kind::StepKind`.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use super::{Attempt, Check, ExaminedStep, Previewer, Sighting};
use crate::base::snapshot::{ObjectId, Objects, RefName, Tree};
use crate::engine::{Launch, Release, ReleaseId, Report};
use crate::model::catalog::TargetId;
use crate::model::entities::{Action, Step};
use crate::model::manifest::diff::Drifted;
use crate::model::manifest::health::HealthChecks;
use crate::model::plan::{DeploymentSpec, Revision};
use crate::system::progress::Fallible;
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;
use crate::system::tools::Tools;

/// The tag of the kind that also runs the script of a custom approval.
const SCRIPT_TAG: &str = "run";

/// Runs the steps of one kind. It reports what happened; only the engine retries, times out and rolls back.
///
/// Restoring, pruning and removing are steps too, which the kind supplies in its `Upkeep`, so they also come to
/// [`Self::run`]. A declarative kind implements [`Self::observe`], [`Self::plan_removal`] and [`Self::previewer`]
/// as well.
pub trait StepRunner: Sync {
    /// Blocks until the attempt has a report. An error says that belay's own files could not be used.
    ///
    /// After a restart this is called again for the same attempt, with the same folder. A kind that is not repeatable
    /// must find out there how far it had come. `lock` is held; a child process that inherits it keeps the next daemon
    /// from starting the attempt beside that process.
    fn run(&self, attempt: &Attempt, launch: &Launch, lock: File) -> io::Result<Report>;

    /// Says what a delegate must be sent to run a step, and what it must send back. `folder` is the daemon's.
    fn delegate_files(&self, launch: &Launch, folder: &StateFolder) -> DelegateFiles;

    /// Lists the programs that a step needs, for `belay doctor` to look for.
    fn programs(&self, spec: &DeploymentSpec, step: &Step) -> Vec<&'static str>;

    /// Checks for `belay doctor` that what this kind reaches will answer. Every kind is given all the steps.
    fn examine(&self, _steps: &[ExaminedStep]) -> Vec<Check> {
        Vec::new()
    }

    /// Returns what shows this kind's manifests before a run, if it has any.
    fn previewer(&self) -> Option<&'static dyn Previewer> {
        None
    }

    /// Lists the releases of a target that this kind's own records still name. Retention keeps those, and after an
    /// error, all of the target's.
    fn releases_to_keep(&self, _folder: &StateFolder, _target: &TargetId) -> Fallible<BTreeSet<ReleaseId>> {
        Ok(BTreeSet::new())
    }

    /// Names this kind's own record of a target, if it keeps one, for the record in Git to copy.
    fn file_of_target(&self, _folder: &StateFolder, _target: &TargetId) -> Option<PathBuf> {
        None
    }

    /// Makes this kind's records agree with a restored backup. They may be a little later than its database.
    fn forget_missing_snapshots(&self, _folder: &StateFolder, _is_stored: &dyn Fn(ObjectId) -> bool) -> Fallible<()> {
        Ok(())
    }

    /// Lists what a delegate needs of this kind's records when it runs a step of another kind.
    fn files_for_other_kinds(&self, _launch: &Launch, _folder: &StateFolder) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Gives a script access to its infrastructure, if that is of this kind. Every kind is asked, for every script.
    /// It must leave nothing in the private folder of `resources`.
    fn script_access(&self, _resources: &Resources, _script: &ScriptContext) -> Fallible<Option<ScriptAccess>> {
        Ok(None)
    }

    /// Compares a release with what is running, for drift and for late health. It changes nothing. Returns `None` if
    /// the release has applied nothing.
    fn observe(
        &self,
        _resources: &Resources,
        _release: &Release,
        _checks: &HealthChecks,
        _observation: Observation,
    ) -> Fallible<Option<Condition>> {
        Err("its kind of step cannot be observed".into())
    }

    /// Finds out what is on a target, for a state that is new, restored or rebuilt. It changes nothing there.
    ///
    /// `candidate` is the release that belay would take to be live. `round` is shared by the targets of one search.
    fn look(&self, _resources: &Resources, _candidate: &Release, _round: &mut Cache) -> Fallible<Sighting> {
        Ok(Sighting::Unobservable)
    }

    /// Works out what removing a target would delete. `release` is the last one that changed the target.
    fn plan_removal(
        &self,
        _resources: &Resources,
        _target: &TargetId,
        _release: &Release,
    ) -> Fallible<Box<dyn RemovalPlan>> {
        Err("its kind of step cannot list them".into())
    }
}

/// Ties a runner to the kind with this tag. Each kind submits one with `inventory::submit!`.
pub struct RunnerRegistration {
    pub tag: &'static str,
    pub runner: &'static dyn StepRunner,
}

inventory::collect!(RunnerRegistration);

/// Lists the runners by tag. The order in which they were linked does not matter.
pub(super) fn registered() -> &'static [&'static RunnerRegistration] {
    static SORTED: LazyLock<Vec<&RunnerRegistration>> = LazyLock::new(|| {
        let mut all: Vec<&RunnerRegistration> = inventory::iter::<RunnerRegistration>.into_iter().collect();
        all.sort_by_key(|registration| registration.tag);
        all
    });
    &SORTED
}

/// Returns `None` for a step that the engine carries out itself.
pub(super) fn tag_of(step: &Step) -> Option<&'static str> {
    match &step.action {
        Action::Execute(kind) => Some(kind.tag()),
        Action::Poll(_) => Some(SCRIPT_TAG),
        _ => None,
    }
}

pub fn runner_of(step: &Step) -> Option<&'static dyn StepRunner> {
    runner_with_tag(tag_of(step)?)
}

/// Returns the runner that takes any step's script for an ordinary one.
pub(super) fn script_runner() -> &'static dyn StepRunner {
    runner_with_tag(SCRIPT_TAG).expect("belay is built with scripts")
}

/// Lists the runner of every kind.
pub fn runners() -> impl Iterator<Item = &'static dyn StepRunner> {
    registered().iter().map(|registration| registration.runner)
}

/// Lists the runner of every kind, with the kind's tag.
pub fn tagged_runners() -> impl Iterator<Item = (&'static str, &'static dyn StepRunner)> {
    registered().iter().map(|registration| (registration.tag, registration.runner))
}

pub(super) fn runner_with_tag(tag: &str) -> Option<&'static dyn StepRunner> {
    registered().iter().find(|registration| registration.tag == tag).map(|registration| registration.runner)
}

/// What the machine that runs a step provides to it.
pub struct Resources<'a> {
    pub folder: &'a StateFolder,
    pub secret_store: &'a SecretStore,
    pub objects: &'a dyn Objects,
    pub trees: &'a dyn Trees,
    pub tools: Tools<'a>,
}

/// Lists the files of a snapshot.
pub trait Trees {
    fn tree(&self, id: ObjectId) -> io::Result<Arc<Tree>>;
}

/// What goes with a step to its delegate, beside the step's own commit. Paths are inside the state folder.
#[derive(Default)]
pub struct DelegateFiles {
    pub read: Vec<PathBuf>,
    /// Files that are read and may be encrypted. The delegate has no key, so it is also sent their decrypted content.
    pub sealed: Vec<PathBuf>,
    /// Files that are sent, and sent back.
    pub returned: Vec<PathBuf>,
    pub snapshots: Vec<ObjectId>,
}

/// A script that is about to start.
pub struct ScriptContext<'a> {
    pub launch: &'a Launch,
    /// The variables that it has so far.
    pub env: &'a BTreeMap<String, String>,
    /// Whether it runs in a container or a pod, where it cannot read this machine's files.
    pub is_in_container: bool,
}

/// A secret file with which a script reaches its infrastructure, such as a kubeconfig.
pub struct ScriptAccess {
    /// The variables that get the file's path.
    pub variables: &'static [&'static str],
    pub file_name: &'static str,
    pub content: String,
    /// What to mask in the script's log.
    pub credentials: Vec<String>,
    /// A line for the top of the log.
    pub notice: Option<String>,
}

/// How a target stands against one of its releases.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    pub drifted: Vec<Drifted>,
    /// What is wrong with each workload and custom resource that is not ready.
    pub unready: Vec<String>,
    /// Why belay cannot tell the health of each of the others.
    pub unjudged: Vec<String>,
}

/// What a kind may keep while it observes, to save requests.
pub struct Observation<'a> {
    /// Lasts from one look at a release to the next, until anything works on its target.
    pub of_release: &'a mut Cache,
    /// Shared by all the targets that are looked at in one round.
    pub of_round: &'a mut Cache,
}

/// Holds one value of each type.
#[derive(Default)]
pub struct Cache(HashMap<TypeId, Box<dyn Any>>);

impl Cache {
    pub fn entry<T: Any + Default>(&mut self) -> &mut T {
        let value = self.0.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        value.downcast_mut().expect("each value is kept under its own type")
    }
}

/// What removing a target would do.
pub trait RemovalPlan {
    fn deletes_nothing(&self) -> bool;

    /// Returns the lines that a person reads before agreeing.
    fn listing(&self) -> Vec<String>;

    /// Names what would be deleted although another target, whose spec this is, still renders it.
    fn still_rendered(
        &self,
        resources: &Resources,
        git_ref: &RefName,
        revision: &Revision,
        spec: &Arc<DeploymentSpec>,
    ) -> Fallible<Vec<String>>;
}
