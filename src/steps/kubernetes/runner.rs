//! Runs a Kubernetes step on the attempt's own thread. It keeps no result, as it is safe to run again.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::kind::{KubernetesStep, TAG};
use super::observe::drift::{self, Inspection};
use super::observe::listings::Listings;
use super::observe::look::{self, Round};
use super::previewer::KubernetesPreviewer;
use super::remove::plan::Removal;
use super::render::kept_files::{copies_folder, copies_of};
use super::state::holdings::{Holdings, holdings};
use super::state::inventory::{Inventory, forget_missing_snapshots, owner_name};
use super::{Host, attempt, doctor};
use crate::base::snapshot::ObjectId;
use crate::engine::{Launch, Release, ReleaseId, Report};
use crate::model::catalog::TargetId;
use crate::model::entities::{ManifestKind, Step};
use crate::model::manifest::health::HealthChecks;
use crate::model::plan::DeploymentSpec;
use crate::runner::{Attempt, Condition, DelegateFiles, Observation, RemovalPlan, Resources, RunnerRegistration};
use crate::runner::{Cache, Sighting};
use crate::runner::{Check, ExaminedStep, Previewer, ScriptAccess, ScriptContext, StepRunner, remove_all};
use crate::system::cluster::self_contained;
use crate::system::progress::Fallible;
use crate::system::state_folder::StateFolder;
use crate::system::tools::Tools;

const KUBECONFIG: &str = "KUBECONFIG";

struct KubernetesRunner;

inventory::submit! { RunnerRegistration { tag: TAG, runner: &KubernetesRunner } }

impl StepRunner for KubernetesRunner {
    /// helm inherits the lock, so no helm of an earlier daemon is still at work.
    fn run(&self, attempt: &Attempt, launch: &Launch, lock: File) -> io::Result<Report> {
        let secrets = attempt.secrets(launch)?;
        attempt.keep_secrets_in(&secrets.folder)?;
        let log = match attempt.open_log(&secrets) {
            Ok(log) => log,
            Err(report) => return Ok(*report),
        };
        let scratch = attempt.folder.join("scratch");
        remove_all(&scratch)?;
        let tools = Tools { scratch, private: &secrets.folder, lock: Some(&lock), observer: &log };
        let host =
            Host { own_release: own_release(launch), attempt: Some(attempt), ..Host::new(&attempt.resources(tools)) };
        let mut report = attempt::run(launch, &host, &attempt.folder.join("journal"));
        let _ = remove_all(&secrets.folder);
        if let Report::Succeeded(outputs) | Report::Unhealthy { outputs, .. } = &mut report {
            for value in outputs.values_mut().filter(|value| value.contains('\n')) {
                *value = log.masked(value);
            }
        }
        log.conclude(&mut report);
        Ok(report)
    }

    fn delegate_files(&self, launch: &Launch, folder: &StateFolder) -> DelegateFiles {
        let names = StateFolder::at("");
        let held = Holdings::for_launch(folder, launch);
        let mut files = DelegateFiles { read: inventories(&held, folder), ..DelegateFiles::default() };

        for id in held.releases.iter().copied().chain(named_releases(launch)) {
            files.sealed.push(names.applied(id));
        }
        for id in launch.nearby_releases() {
            files.sealed.push(names.applied(id));
            files.returned.push(names.applied(id));
        }
        files.returned.extend(held.inventory.strip_prefix(folder.path()).ok().map(PathBuf::from));
        files.sealed.extend(pinned_files(launch, folder));
        files.returned.extend(own_release(launch).map(|id| copies_folder(&names, id)));

        let earlier = launch.previous.iter().chain(&launch.live);
        files.snapshots.extend(earlier.map(|release| release.origin.commit.tree).chain(held.snapshot));
        files
    }

    /// The inventory says which cluster a script's kubeconfig is for, and which pods a `verify` step watches.
    fn files_for_other_kinds(&self, launch: &Launch, folder: &StateFolder) -> Vec<PathBuf> {
        inventories(&Holdings::for_launch(folder, launch), folder)
    }

    fn programs(&self, spec: &DeploymentSpec, _: &Step) -> Vec<&'static str> {
        let programs = spec.layer.manifests.iter().filter_map(|manifest| match manifest.kind {
            ManifestKind::HelmChart => Some("helm"),
            ManifestKind::Kustomize => Some("kustomize"),
            _ => None,
        });
        programs.collect()
    }

    fn examine(&self, steps: &[ExaminedStep]) -> Vec<Check> {
        doctor::check(steps)
    }

    fn previewer(&self) -> Option<&'static dyn Previewer> {
        Some(&KubernetesPreviewer)
    }

    fn releases_to_keep(&self, folder: &StateFolder, target: &TargetId) -> Fallible<BTreeSet<ReleaseId>> {
        Ok(holdings(folder, target)?.releases)
    }

    fn file_of_target(&self, folder: &StateFolder, target: &TargetId) -> Option<PathBuf> {
        Some(Inventory::path(folder, &owner_name(target)))
    }

    fn forget_missing_snapshots(&self, folder: &StateFolder, is_stored: &dyn Fn(ObjectId) -> bool) -> Fallible<()> {
        forget_missing_snapshots(folder, is_stored)
    }

    fn script_access(&self, resources: &Resources, script: &ScriptContext) -> Fallible<Option<ScriptAccess>> {
        if script.env.contains_key(KUBECONFIG) {
            return Ok(None);
        }
        let found = Host::new(resources).kubeconfig_for_script(script.launch);
        // A step's own `kubeconfig` may have been put there, and the supervisor makes the folder anew.
        let _ = remove_all(resources.tools.private);
        let Some(found) = found? else { return Ok(None) };
        let mut access = ScriptAccess {
            variables: &[KUBECONFIG, "HARNESS_KUBE_CONFIG_PATH"],
            file_name: ".kubeconfig",
            content: found.kubeconfig,
            credentials: found.credentials,
            notice: found.problem.map(|problem| format!("{problem}; until then, KUBECONFIG leads nowhere")),
        };
        if script.is_in_container {
            let (content, inlined) = self_contained(&access.content);
            access.content = content;
            access.credentials.extend(inlined);
        }
        Ok(Some(access))
    }

    fn observe(
        &self,
        resources: &Resources,
        release: &Release,
        checks: &HealthChecks,
        observation: Observation,
    ) -> Fallible<Option<Condition>> {
        let last = observation.of_release.entry::<Option<Inspection>>();
        let listings = observation.of_round.entry::<Listings>();
        *last = drift::inspect(&Host::new(resources), release, checks, last.take(), listings)?;
        Ok(last.as_ref().map(|inspection| inspection.found.clone()))
    }

    fn look(&self, resources: &Resources, candidate: &Release, round: &mut Cache) -> Fallible<Sighting> {
        look::look(&Host::new(resources), candidate, round.entry::<Round>())
    }

    fn plan_removal(
        &self,
        resources: &Resources,
        target: &TargetId,
        release: &Release,
    ) -> Fallible<Box<dyn RemovalPlan>> {
        Ok(Box::new(Removal::plan(&Host::new(resources), target, release)?))
    }
}

fn own_release(launch: &Launch) -> Option<ReleaseId> {
    launch.release.filter(|release| release.is_own).map(|release| release.id)
}

/// Lists a copy of each pinned file that a step may render, by its path inside the state folder.
fn pinned_files(launch: &Launch, folder: &StateFolder) -> Vec<PathBuf> {
    let context = &launch.context;
    let mut pins: BTreeSet<String> = context.spec.pinned_versions(&context.outputs).into_values().collect();
    for release in launch.previous.iter().chain(&launch.live) {
        pins.extend(release.spec.pinned_versions(&release.outputs).into_values());
    }
    // The copies of the step's own release are sent with their folder.
    let own_folder = own_release(launch).map(|id| copies_folder(folder, id));
    let mut paths = Vec::new();
    for pin in &pins {
        if let Some(copy) = copies_of(folder, pin).find(|copy| copy.parent() != own_folder.as_deref())
            && let Ok(path) = copy.strip_prefix(folder.path())
        {
            paths.push(path.to_owned());
        }
    }
    paths
}

/// Lists the releases that a rollback step names under `release_number`.
fn named_releases(launch: &Launch) -> Vec<ReleaseId> {
    let Some(step) = KubernetesStep::of(&launch.step) else { return Vec::new() };
    let numbers = step.input("release_number").iter().filter_map(|number| launch.scope().render(number).ok());
    numbers.filter_map(|number| number.parse().ok()).collect()
}

/// Lists the target's inventory and those related to it, by their paths inside the state folder.
fn inventories(held: &Holdings, folder: &StateFolder) -> Vec<PathBuf> {
    let paths = [&held.inventory].into_iter().chain(&held.related);
    paths.filter_map(|path| path.strip_prefix(folder.path()).ok()).map(PathBuf::from).collect()
}
