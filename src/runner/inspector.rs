//! Looks at what releases have deployed, from any thread, and changes nothing.

use std::io;
use std::sync::Arc;

use super::logs::in_process::Log;
use super::running_version::{self, ObserveError};
use super::secrets::AttemptSecrets;
use super::step_runner::{Cache, Condition, Observation, RemovalPlan, Resources, StepRunner, runner_of};
use super::{Shared, Sighting, remove_all};
use crate::engine::Release;
use crate::model::catalog::TargetId;
use crate::model::manifest::health::HealthChecks;
use crate::model::plan::VersionProbe;
use crate::model::running_version::RunningVersion;
use crate::system::progress::{Fallible, Fault, Observer};
use crate::system::tools::Tools;

#[derive(Debug, thiserror::Error)]
pub enum InspectionError {
    #[error("its release applied nothing")]
    NothingApplied,
    #[error(transparent)]
    PrepareSecrets(io::Error),
    /// The cause may hold a secret, so only its masked text is kept.
    #[error("{masked}")]
    Look { masked: String, is_outage: bool },
    #[error(transparent)]
    Observe(#[from] ObserveError),
}

impl InspectionError {
    /// Tells whether the target could not be reached at all.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Look { is_outage: true, .. })
    }
}

/// Asks the runner of a release's declarative steps, or else its `observe` script. Its errors have the release's secrets masked.
#[derive(Clone)]
pub struct Inspector(pub(super) Arc<Shared>);

impl Inspector {
    /// Compares a release with what is running. Returns `None` if the release has applied nothing.
    pub fn observe(
        &self,
        release: &Release,
        checks: &HealthChecks,
        observation: Observation,
    ) -> Result<Option<Condition>, InspectionError> {
        let Some(runner) = declarative_runner(release) else { return Ok(None) };
        self.with_resources(release, |resources| runner.observe(resources, release, checks, observation))
    }

    /// Finds out what is on a target. `candidate` is the release that belay would take to be live there.
    ///
    /// `probe` is the `observe` script for a candidate that has no declarative steps.
    pub fn look(
        &self,
        candidate: &Release,
        probe: Option<&VersionProbe>,
        round: &mut Cache,
    ) -> Result<Sighting, InspectionError> {
        if let Some(probe) = probe {
            return self.look_by_script(candidate, probe);
        }
        let Some(runner) = declarative_runner(candidate) else { return Ok(Sighting::Unobservable) };
        self.with_resources(candidate, |resources| runner.look(resources, candidate, round))
    }

    fn look_by_script(&self, candidate: &Release, probe: &VersionProbe) -> Result<Sighting, InspectionError> {
        match self.running_version(candidate, probe, || false) {
            Ok(RunningVersion::Nothing) => Ok(Sighting::Nothing),
            Ok(RunningVersion::Expected) => Ok(Sighting::Matches),
            Ok(RunningVersion::Other(running)) => {
                let detail = format!("it runs {running}, not {}", candidate.expected_version().name());
                Ok(Sighting::Differs { version: Some(running), detail })
            }
            Err(ObserveError::Delegated | ObserveError::RunsAsPod) => Ok(Sighting::Unobservable),
            Err(error) => Err(error.into()),
        }
    }

    /// Runs an `observe` script for a release. It is ended early once `should_stop` holds.
    pub fn running_version(
        &self,
        release: &Release,
        probe: &VersionProbe,
        should_stop: impl Fn() -> bool,
    ) -> Result<RunningVersion, ObserveError> {
        running_version::observe(&self.0, release, probe, should_stop)
    }

    /// Works out what removing a target would delete. `release` is the last one that changed the target.
    pub fn plan_removal(&self, target: &TargetId, release: &Release) -> Result<Box<dyn RemovalPlan>, InspectionError> {
        let runner = declarative_runner(release).ok_or(InspectionError::NothingApplied)?;
        self.with_resources(release, |resources| runner.plan_removal(resources, target, release))
    }

    /// Calls `look` with this machine's resources, with no log, and masks the release's secrets in its error.
    pub fn with_resources<T>(
        &self,
        release: &Release,
        look: impl FnOnce(&Resources) -> Fallible<T>,
    ) -> Result<T, InspectionError> {
        let secrets = AttemptSecrets::new(&self.0.secret_store, &release.spec.secrets, &release.outputs)
            .map_err(InspectionError::PrepareSecrets)?;
        let log = Log::new(None, None, Vec::new());
        let private = &secrets.folder;
        let tools = Tools { scratch: private.join("scratch"), private, lock: None, observer: &log };
        let result = look(&self.0.resources(&self.0.secret_store, tools));
        let _ = remove_all(&secrets.folder);
        result.map_err(|fault| {
            for secret in secrets.all() {
                log.hide(&secret);
            }
            InspectionError::Look {
                masked: log.masked(&fault.to_string()),
                is_outage: matches!(fault, Fault::Unreachable(_)),
            }
        })
    }
}

fn declarative_runner(release: &Release) -> Option<&'static dyn StepRunner> {
    let (_, step) = release.spec.declarative_steps().next()?;
    runner_of(step)
}
