//! Makes revisions of a Helm release, and recovers from one that was cut short.

use crate::base::expr::text_of;
use crate::engine::ReleaseId;
use crate::model::manifest::{Key, entries, fields, text};
use crate::steps::kubernetes::apply::dry_run::Change;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::render::{HelmRelease, is_cluster_outage};
use crate::steps::kubernetes::state::inventory::label;
use crate::system::cluster::{Address, Api, Gateway, GatewayRules, Patch};
use crate::system::progress::{Fallible, Fault};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

const OWNER_LABEL: &str = "belay-target";
/// Names the release of belay's that a revision was made for. `helm rollback` copies it along with the objects.
const RELEASE_LABEL: &str = "belay-release";

/// Helm keeps each revision of a release in a Secret.
pub struct HelmRevision {
    pub number: u64,
    pub status: String,
    secret: Value,
}

impl HelmRevision {
    /// Returns the label of the target that made it, or nothing if belay did not.
    pub fn owner_label(&self) -> &str {
        text(&self.secret["metadata"]["labels"][OWNER_LABEL])
    }

    pub fn made_for(&self) -> Option<ReleaseId> {
        text(&self.secret["metadata"]["labels"][RELEASE_LABEL]).parse().ok()
    }

    fn address(&self, release: &HelmRelease) -> Address {
        Address::new("v1", "Secret", &release.namespace, text(&self.secret["metadata"]["name"]))
    }
}

/// Lists the revisions, oldest first.
pub fn history(api: &Api, release: &HelmRelease) -> Fallible<Vec<HelmRevision>> {
    let kind = Address::new("v1", "Secret", &release.namespace, "");
    let labels = format!("owner=helm,name={}", release.name);
    let secrets = api.list_metadata(&kind, &[("labelSelector", &labels)])?.into_iter();
    let mut revisions = Vec::from_iter(secrets.filter_map(|secret| {
        let labels = &secret["metadata"]["labels"];
        Some(HelmRevision {
            number: text(&labels["version"]).parse().ok()?,
            status: text(&labels["status"]).to_owned(),
            secret,
        })
    }));
    revisions.sort_by_key(|revision| revision.number);
    Ok(revisions)
}

/// Names a release among objects.
pub fn release_key(release: &HelmRelease) -> Key {
    Key {
        namespace: release.namespace.clone(),
        group: String::new(),
        kind: HelmRelease::KIND.to_owned(),
        name: release.name.clone(),
    }
}

impl Session<'_> {
    pub fn history(&self, release: &HelmRelease) -> Fallible<Vec<HelmRevision>> {
        history(&self.api, release)
    }

    pub fn release_owner(&self, release: &HelmRelease) -> Fallible<Option<String>> {
        Ok(self.custody().release_owner(release)?.map(|inventory| inventory.owner))
    }

    /// Makes a release this target's without a new revision.
    pub fn label_as_own(&self, release: &HelmRelease) -> Fallible<()> {
        let Some(latest) = self.history(release)?.pop() else { return Ok(()) };
        let patch = json!({"metadata": {"labels": {OWNER_LABEL: label(&self.inventory.owner)}}});
        self.api.patch(&latest.address(release), Patch::Merge, &patch, fields::BELAY_PATCH).map(drop)
    }

    pub fn forget_revision(&self, release: &HelmRelease, revision: &HelmRevision) -> Fallible<()> {
        self.api.delete(&revision.address(release), &revision.secret)
    }

    pub fn helm(&self, verb: &str, release: &HelmRelease) -> Fallible<Command> {
        let kubeconfig =
            self.step.tools.write_private("kubeconfig", &self.api.access.kubeconfig(Some(&release.namespace)))?;
        let mut helm = self.step.tools.command("helm");
        helm.envs(
            entries(&self.step.document("env_vars")?.unwrap_or_default()).map(|(name, value)| (name, text_of(value))),
        );
        helm.env("KUBECONFIG", kubeconfig)
            .args(verb.split(' '))
            .arg(&release.name)
            .args(["--namespace", &release.namespace]);
        Ok(helm)
    }

    /// Runs a command that may wait for hooks.
    pub fn run_helm(&self, helm: &mut Command, release: &HelmRelease, rules: &GatewayRules) -> Fallible<String> {
        let gateway = Gateway::open(&self.api, &release.namespace, rules)?;
        helm.env("KUBECONFIG", self.step.tools.write_private("kubeconfig", &gateway.kubeconfig)?);
        let own_limit = self.launch.step.timeout.map(|timeout| timeout.0).unwrap_or_default();
        let limit = self.step.period("apply_timeout")?.unwrap_or(self.apply_timeout.max(own_limit));
        let helm = helm.arg(format!("--timeout={}s", limit.as_secs().max(1)));
        // Helm gives each hook the whole time.
        self.step.tools.run_within(helm, limit.saturating_mul(4) + Duration::from_secs(60))
    }

    /// Returns the history, unless the release is another target's or someone else is at work on it.
    pub fn claim_release(&mut self, release: &HelmRelease) -> Fallible<Vec<HelmRevision>> {
        let key = release_key(release);
        let place = &self
            .launch
            .setting
            .spec
            .infrastructure
            .as_ref()
            .map(|place| format!("the infrastructure `{}`", place.identity.id))
            .unwrap_or_default();
        self.reserve(&key, place)?;
        self.release_owner(release)?
            .filter(|owner| *owner != self.inventory.owner)
            .map_or(Ok(()), |other| self.take_from(&other, &key, place))?;
        let history = self.history(release)?;
        // This step holds its attempt's lock and its target's, so any helm that belay started has ended.
        let attempted =
            self.inventory.charts.iter().find(|chart| chart.release == *release).map(|chart| chart.attempted);
        match history.last() {
            Some(HelmRevision { number, status, .. })
                if status.starts_with("pending") && Some(*number) != attempted =>
            {
                let (name, namespace) = (&release.name, &release.namespace);
                let run = self.launch.attempt.workspace.job.run;
                let undo = if *number == 1 { "uninstall" } else { "rollback" };
                let hint = format!(
                    "if no helm is at work on it, run `helm {undo} {name} -n {namespace}`, then `belay retry {run}`"
                );
                let state = format!("revision {number} of the Helm release `{name}` is {status}");
                Err(format!("{state}, and belay did not start it; {hint}").into())
            }
            _ => Ok(history),
        }
    }

    fn clear_pending(&self, release: &HelmRelease, revision: Option<&HelmRevision>) -> Fallible<()> {
        let Some(revision) = revision.filter(|revision| revision.status.starts_with("pending")) else { return Ok(()) };
        self.say(&format!(
            "clearing revision {} of `{}`, which was left {}",
            revision.number, release.name, revision.status
        ));
        self.forget_revision(release, revision)
    }

    /// Has helm make one revision, which then stands for belay's release `holds`.
    pub fn make_revision(
        &mut self,
        release: &HelmRelease,
        holds: u64,
        is_rollback: bool,
        helm: &mut Command,
        rules: &GatewayRules,
    ) -> Fallible<()> {
        let (start, decision) = (std::time::Instant::now(), format!("revision of {}", release.name));
        let number = loop {
            let mut history = self.claim_release(release)?;
            let is_done = |latest: &&HelmRevision| {
                latest.status == "deployed" && Some(latest.number) == self.journal.recall(&decision)
            };
            if let Some(latest) = history.last().filter(is_done) {
                break latest.number;
            }
            self.journal.begin_changes()?;
            // A rollback deletes what the last revision added, so it must still see an interrupted upgrade.
            let interrupted = history.pop_if(|latest| latest.status.starts_with("pending"));
            let undone_first =
                interrupted.as_ref().filter(|revision| is_rollback && revision.status != "pending-rollback");
            self.clear_pending(release, interrupted.as_ref().filter(|_| undone_first.is_none()))?;
            let number = undone_first.or(history.last()).map_or(1, |latest| latest.number + 1);
            let adopted = self.launch.live.as_ref().filter(|live| live.run == 0).map(|live| live.id);
            let chart = self.inventory.chart(release);
            if let Some((id, latest)) = adopted.zip(history.last().filter(|latest| latest.status == "deployed")) {
                chart.revisions.entry(id).or_insert(latest.number);
            }
            chart.revisions.retain(|_, number| history.iter().any(|revision| revision.number == *number));
            chart.attempted = number;
            self.save_inventory()?;
            self.journal.note(&decision, &number)?;
            let was_cut_off = match self.run_helm(helm, release, rules) {
                Err(Fault::Other(said)) if is_cluster_outage(&said) && start.elapsed() < self.apply_timeout => {
                    self.say(&said);
                    self.api.observer.pause(Duration::from_secs(2)).map(|()| true)?
                }
                result => result.and_then(|_| self.clear_pending(release, undone_first)).map(|()| false)?,
            };
            // Helm only warns when it cannot record how it ended, so the next round looks.
            let latest = self.history(release)?.pop();
            let is_pending = latest.as_ref().is_some_and(|latest| latest.status.starts_with("pending"));
            if latest.is_none_or(|latest| latest.number != number || latest.status != "deployed")
                && (!was_cut_off && !is_pending || start.elapsed() > self.apply_timeout)
            {
                return Err(format!(
                    "helm ended without deploying revision {number} of `{}`; check `flags` and `env_vars`",
                    release.name
                )
                .into());
            }
        };
        self.say(&format!("the Helm release `{}` is at revision {number}", release.name));
        self.inventory.chart(release).revisions.insert(holds, number);
        self.publish("revision", number);
        self.publish("previousRevision", number - 1);
        self.save_inventory()
    }

    pub fn upgrade(
        &mut self,
        release: &HelmRelease,
        holds: u64,
        chart: Vec<OsString>,
        changes: &[Change],
    ) -> Fallible<()> {
        let mut helm = self.helm("upgrade --install", release)?;
        helm.args(chart).args(self.step.helm_version()?.forcing_flags());
        helm.arg(format!("--labels={OWNER_LABEL}={},{RELEASE_LABEL}={holds}", label(&self.inventory.owner)));
        // Objects that belay or kubectl applied, and that no other target has, become the release's.
        let is_loose = |live: &Value| {
            HelmRelease::owning(live).is_none_or(|other| {
                other != *release && self.inventory.charts.iter().any(|chart| chart.release == other)
            })
        };
        helm.args(changes.iter().filter_map(|change| change.live.as_ref()).any(is_loose).then_some("--take-ownership"));
        let flags = if self.step.operation() == Operation::Restore { Vec::new() } else { self.step.upgrade_flags()? };
        // Given no values at all, Helm would use the last revision's again.
        if !flags.iter().any(|flag| flag.contains("reuse-values")) {
            helm.arg("--reset-values");
        }
        helm.args(flags);
        // Any other step installs objects that have been rendered and checked already.
        let is_own_chart = self.step.operation() == Operation::HelmDeploy;
        let confined = if is_own_chart { self.step.confined_chart(&release.namespace)? } else { None };
        let objects = Vec::from_iter(changes.iter().map(|change| change.anew.clone()));
        self.guarded(release, &objects, |session, rules| {
            session.make_revision(release, holds, false, &mut helm, &GatewayRules { confined, ..rules.clone() })
        })
    }
}
