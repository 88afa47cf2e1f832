//! What a step is given, and never changes: its launch, its inputs and its cluster.

use std::time::Duration;

use super::Host;
use super::kind::Operation;
use super::render::{HelmRelease, Renderer};
use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::engine::{Launch, ReleaseId, Role};
use crate::model::catalog::TargetId;
use crate::model::manifest::Object;
use crate::steps::kubernetes::ownership::claims::HeldClaims;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::record::{Entry, StepName};
use crate::steps::kubernetes::summary::keeper::SummaryKeeper;
use crate::system::cluster::{Access, Address, Api};
use crate::system::progress::{Fallible, Observer};

const USUAL_APPLY_TIMEOUT: Duration = Duration::from_secs(300);

/// A client for a step's cluster.
pub struct Connection<'a> {
    pub api: Api<'a>,
    /// The namespace of the objects that name none.
    pub namespace: String,
}

impl<'a> Connection<'a> {
    /// `remembered_context` stands in for the current context, which someone may have switched since the deployment.
    pub fn open(
        inputs: &Renderer,
        remembered_context: Option<&str>,
        observer: &'a dyn Observer,
        patience: Duration,
    ) -> Fallible<Self> {
        let context = inputs.context()?;
        let access = Access::find(context.as_deref().or(remembered_context), inputs.kubeconfig()?.as_deref())?;
        let namespace = inputs.namespace()?.unwrap_or_else(|| access.namespace().to_owned());
        Ok(Self { api: Api::connect(access, observer, patience)?, namespace })
    }
}

/// Returns how long the cluster may be out of reach, and Helm's hooks may take.
pub fn apply_timeout(inputs: &Renderer) -> Fallible<Duration> {
    Ok(inputs.period("apply_timeout")?.unwrap_or(USUAL_APPLY_TIMEOUT))
}

/// What a step looks after in its cluster, besides the target's objects.
pub struct Custody<'a> {
    pub claims: HeldClaims<'a>,
    pub summary: SummaryKeeper,
}

/// The fixed facts of one attempt at a step.
#[derive(Clone, Copy)]
pub struct StepContext<'a> {
    launch: &'a Launch,
    host: &'a Host<'a>,
    inputs: &'a Renderer<'a>,
    api: &'a Api<'a>,
    namespace: &'a str,
    claims: &'a HeldClaims<'a>,
    summary: &'a SummaryKeeper,
    target: &'a TargetId,
    release: ReleaseId,
    is_dry_run: bool,
    is_in_other_cluster: bool,
    began: Time,
}

impl<'a> StepContext<'a> {
    pub fn new(
        launch: &'a Launch,
        host: &'a Host<'a>,
        inputs: &'a Renderer<'a>,
        connection: &'a Connection<'a>,
        custody: &'a Custody<'a>,
        target: &'a TargetId,
        began: Time,
    ) -> Fallible<Self> {
        let Connection { api, namespace } = connection;
        let Custody { claims, summary } = custody;
        let release = launch.release.unwrap_or_default().id;
        let is_dry_run = inputs.flag("only_dry_run")?;
        Ok(Self {
            launch,
            host,
            inputs,
            api,
            namespace,
            claims,
            summary,
            target,
            release,
            is_dry_run,
            is_in_other_cluster: false,
            began,
        })
    }

    /// Returns the same step, writing in the name of another release, as a rollback does.
    pub fn for_release(self, release: ReleaseId) -> Self {
        Self { release, ..self }
    }

    /// Returns the same step, talking to another cluster.
    pub fn through(self, api: &'a Api<'a>) -> Self {
        Self { api, is_in_other_cluster: true, ..self }
    }

    pub fn into_dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    pub fn launch(&self) -> &'a Launch {
        self.launch
    }

    pub fn host(&self) -> &'a Host<'a> {
        self.host
    }

    /// Evaluates the step's inputs, and renders its manifests.
    pub fn inputs(&self) -> &'a Renderer<'a> {
        self.inputs
    }

    pub fn api(&self) -> &'a Api<'a> {
        self.api
    }

    /// The namespace of the objects that name none.
    pub fn namespace(&self) -> &'a str {
        self.namespace
    }

    pub fn claims(&self) -> &'a HeldClaims<'a> {
        self.claims
    }

    pub fn summary(&self) -> &'a SummaryKeeper {
        self.summary
    }

    pub fn target(&self) -> &'a TargetId {
        self.target
    }

    /// The release in whose name objects are written.
    pub fn release(&self) -> ReleaseId {
        self.release
    }

    /// When the attempt first started, however often the daemon has been restarted since.
    pub fn began(&self) -> Time {
        self.began
    }

    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    pub fn is_in_other_cluster(&self) -> bool {
        self.is_in_other_cluster
    }

    pub fn operation(&self) -> Operation {
        self.inputs.operation()
    }

    /// Tells a stage's ordinary steps from those of a rollback, and from those that belay adds.
    pub fn is_deploying(&self) -> bool {
        self.launch.role == Role::Deploy
    }

    pub fn is_part_of_release(&self) -> bool {
        self.launch.release.is_some_and(|release| release.is_own)
    }

    /// The snapshot of the repository that the step runs from.
    pub fn snapshot(&self) -> ObjectId {
        self.launch.context.origin.commit.tree
    }

    pub fn name(&self) -> StepName {
        (self.launch.stage.id.clone(), self.launch.step.id.clone())
    }

    /// The file that the step is written in, for messages about objects that have no manifest.
    pub fn file(&self) -> &'a str {
        &self.launch.step.at.file
    }

    pub fn apply_timeout(&self) -> Fallible<Duration> {
        apply_timeout(self.inputs)
    }

    /// Tells whether the step asks that what its manifests no longer have be deleted.
    pub fn prunes(&self) -> Fallible<bool> {
        Ok(self.inputs.choice("pruning")?.unwrap_or(self.operation() != Operation::Apply))
    }

    pub fn skips_server_dry_run(&self) -> Fallible<bool> {
        Ok(self.inputs.flag("skip_dry_run")? && !self.is_dry_run)
    }

    /// The Helm release that the step's `release` names.
    pub fn helm_release(&self) -> Fallible<HelmRelease> {
        Ok(HelmRelease { namespace: self.namespace.to_owned(), name: self.inputs.release()? })
    }

    /// Lists the objects that an input such as `resources` names.
    pub fn objects_named_by(&self, input: &str) -> Fallible<Vec<Address>> {
        self.inputs.list(input)?.iter().map(|written| self.api.resolve_name(written, self.namespace)).collect()
    }

    /// Makes the record's entries for objects that this step applies.
    pub fn entries(&self, objects: Vec<Object>, part: Part) -> Vec<Entry> {
        let applier = self.inputs.applier();
        objects.into_iter().map(|object| Entry::new(object, part, self.release, applier.clone())).collect()
    }

    /// As [`Self::entries`], for objects that may belong to a Helm release.
    pub fn entries_in(&self, release: Option<&HelmRelease>, objects: Vec<Object>, part: Part) -> Vec<Entry> {
        self.entries(objects, part).into_iter().map(|entry| entry.in_release(release)).collect()
    }

    /// Writes a line to the step's log.
    pub fn say(&self, line: &str) {
        self.api.observer.say(line);
    }
}
