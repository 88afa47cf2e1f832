//! Real Helm releases, through the `helm` program. Waiting for health is left to belay, which fails sooner.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::apply::Change;
use super::inventory::{Inventory, Part, label};
use super::record::{Entry, awaited};
use super::session::Session;
use crate::cluster::Address;
use crate::expr::text_of;
use crate::manifest::{Key, Object, entries, text};
use crate::progress::{Fallible, Fault};
use crate::render::HelmRelease;
use crate::yaml;

const OWNER_LABEL: &str = "belay-target";

/// Helm keeps each revision of a release in a Secret.
pub(super) struct HelmRevision {
    pub number: u64,
    pub status: String,
    secret: Value,
}

impl Session<'_> {
    fn named_release(&self) -> Fallible<HelmRelease> {
        Ok(HelmRelease { namespace: self.namespace.clone(), name: self.step.release()? })
    }

    /// Lists the revisions, oldest first.
    pub fn history(&self, release: &HelmRelease) -> Fallible<Vec<HelmRevision>> {
        let (kind, labels) =
            (Address::new("v1", "Secret", &release.namespace, ""), format!("owner=helm,name={}", release.name));
        let secrets = self.api.list_metadata(&kind, &[("labelSelector", &labels)])?.into_iter();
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

    pub fn release_owner(&self, release: &HelmRelease) -> Fallible<Option<String>> {
        let Some(latest) = self.history(release)?.pop() else { return Ok(None) };
        let inventory = Inventory::labelled(self.host.folder, text(&latest.secret["metadata"]["labels"][OWNER_LABEL]))?;
        Ok(inventory.map(|inventory| inventory.owner))
    }

    pub fn forget_revision(&self, release: &HelmRelease, revision: &HelmRevision) -> Fallible<()> {
        self.api.delete(
            &Address::new("v1", "Secret", &release.namespace, text(&revision.secret["metadata"]["name"])),
            &revision.secret,
        )
    }

    fn helm(&self, verb: &str, release: &HelmRelease) -> Fallible<Command> {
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
    fn run_helm(&self, helm: &mut Command) -> Fallible<String> {
        let own_limit = self.launch.step.timeout.map(|timeout| timeout.0).unwrap_or_default();
        let limit = self.step.period("apply_timeout")?.unwrap_or(self.apply_timeout.max(own_limit));
        let helm = helm.arg(format!("--timeout={}s", limit.as_secs().max(1)));
        // Helm gives each hook the whole time.
        self.step.tools.run_within(helm, limit.saturating_mul(4) + Duration::from_secs(60))
    }

    /// Helm 4 applies on the server, and would stop at a field that someone has edited.
    fn forcing(&self) -> Fallible<&'static [&'static str]> {
        let version = self.step.tools.run(self.step.tools.command("helm").args(["version", "--short"]))?;
        Ok(if version.starts_with("v3") { &[] } else { &["--server-side=true", "--force-conflicts"] })
    }

    /// Returns the history, unless the release is another target's or someone else is at work on it.
    fn claim_release(&mut self, release: &HelmRelease) -> Fallible<Vec<HelmRevision>> {
        let key = Key {
            namespace: release.namespace.clone(),
            group: String::new(),
            kind: HelmRelease::KIND.to_owned(),
            name: release.name.clone(),
        };
        let place = &self
            .launch
            .setting
            .recipe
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
                let undo = if *number == 1 { "uninstall" } else { "rollback" };
                Err(format!("revision {number} of the Helm release `{name}` is {status}, and belay did not start it; if no helm is at work on it, run `helm {undo} {name} -n {namespace}`, then `belay retry`").into())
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
    fn make_revision(
        &mut self,
        release: &HelmRelease,
        holds: u64,
        is_rollback: bool,
        helm: &mut Command,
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
            match self.run_helm(helm) {
                Err(Fault::Other(said)) if is_outage(&said) && start.elapsed() < self.apply_timeout => {
                    self.say(&said);
                    self.api.observer.pause(Duration::from_secs(2))?;
                }
                result => result.and_then(|_| self.clear_pending(release, undone_first))?,
            }
            // Helm only warns when it cannot record how it ended, so the next round looks.
            if start.elapsed() > self.apply_timeout
                && self.history(release)?.last().is_none_or(|latest| latest.status != "deployed")
            {
                return Err(format!("helm did not finish revision {number} of `{}`", release.name).into());
            }
        };
        self.say(&format!("the Helm release `{}` is at revision {number}", release.name));
        self.inventory.chart(release).revisions.insert(holds, number);
        self.publish("revision", number);
        self.publish("previousRevision", number - 1);
        self.save_inventory()
    }

    fn upgrade(&mut self, release: &HelmRelease, holds: u64, chart: Vec<OsString>, changes: &[Change]) -> Fallible<()> {
        let mut helm = self.helm("upgrade --install", release)?;
        helm.args(chart).args(self.forcing()?).arg(format!("--labels={OWNER_LABEL}={}", label(&self.inventory.owner)));
        // Objects that belay or kubectl applied, and that no other target has, become the release's.
        let is_loose = |live: &Value| {
            HelmRelease::owning(live).is_none_or(|other| {
                other != *release && self.inventory.charts.iter().any(|chart| chart.release == other)
            })
        };
        helm.args(changes.iter().filter_map(|change| change.live.as_ref()).any(is_loose).then_some("--take-ownership"));
        self.make_revision(release, holds, false, helm.args(self.step.arguments("flags")?))
    }

    pub fn deploy_chart(&mut self) -> Fallible<()> {
        let (release, objects) = (self.named_release()?, self.rendered()?);
        let in_release = |session: &Self, objects| {
            Vec::from_iter(
                session.entries(objects, Part::Main).into_iter().map(|entry| entry.in_release(Some(&release))),
            )
        };
        self.claim_release(&release)?;
        let (changes, chart) = (self.check(in_release(self, objects))?, self.step.chart_arguments()?);
        if self.ends_as_dry_run(&changes) {
            return Ok(());
        }
        self.end_detours()?;
        self.enlist(&changes)?;
        self.upgrade(&release, self.release, chart, &changes)?;

        // With a cluster to look things up in, a chart may render otherwise.
        let manifest = self.step.tools.run(&mut self.helm("get manifest", &release)?);
        let mut objects = match manifest {
            Ok(manifest) => self.step.read_release(&manifest, &release.name)?,
            Err(Fault::Other(said)) if is_outage(&said) => self.rendered()?,
            Err(fault) => return Err(fault),
        };
        self.api.place(&mut objects, &self.namespace)?;
        let entries = in_release(self, objects);
        self.record.replace(entries.clone(), self.release);
        self.save_record()?;
        self.undo_hand_edits(&entries)?;
        self.conclude(&awaited(&entries))?;
        self.test(&release)
    }

    /// Helm leaves the fields that someone has added.
    fn undo_hand_edits(&mut self, entries: &[Entry]) -> Fallible<()> {
        match self.repair(entries.iter().filter(|entry| !entry.object.is("Job")).cloned().collect()) {
            Err(Fault::Other(said)) => self.say(&format!("warning: {said}")),
            result => result?,
        }
        Ok(())
    }

    pub fn test(&self, release: &HelmRelease) -> Fallible<()> {
        if self.step.flag("test")? {
            self.say(
                self.run_helm(&mut self.helm("test", release)?)?.split("NOTES:").next().unwrap_or_default().trim_end(),
            );
        }
        Ok(())
    }

    /// Writes the changes. Those of `release` are installed as that, from a chart that holds just them.
    pub fn write_partly_as(&mut self, release: Option<&HelmRelease>, changes: Vec<Change>) -> Fallible<()> {
        let Some(release) = release else { return self.write(changes) };
        self.claim_release(release)?;
        let (wrapped, direct): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| change.entry.helm.as_ref() == Some(release));
        self.write(direct)?;
        self.install_objects(release, self.release, &wrapped)?;
        self.undo_hand_edits(&Vec::from_iter(wrapped.into_iter().map(|change| change.entry)))?;
        self.test(release)
    }

    fn install_objects(&mut self, release: &HelmRelease, holds: u64, changes: &[Change]) -> Fallible<()> {
        let objects: Vec<&Object> = changes.iter().map(|change| &change.object).collect();
        let write = |name: &str, content: &str| self.step.tools.write_private(format!("chart/{name}"), content);
        write("objects.txt", &Vec::from_iter(objects.iter().map(|object| yaml::emit(&object.body))).join("---\n"))?;
        write("templates/objects.yaml", "{{ .Files.Get \"objects.txt\" }}")?;
        write(
            "Chart.yaml",
            &json!({"apiVersion": "v2", "name": release.name, "version": format!("0.0.{holds}")}).to_string(),
        )?;
        self.enlist(changes)?;
        self.upgrade(release, holds, vec![self.step.tools.private.join("chart").into()], changes)
    }

    pub fn roll_back_to(&mut self, release: &HelmRelease, revision: u64, holds: u64) -> Fallible<()> {
        let mut helm = self.helm("rollback", release)?;
        self.make_revision(release, holds, true, helm.arg(revision.to_string()).args(self.forcing()?))
    }

    /// Brings a release back to the revision that made these entries.
    pub fn restore_release(&mut self, release: &HelmRelease, entries: Vec<Entry>) -> Fallible<()> {
        let (holds, history) = (entries.iter().map(|entry| entry.by).max().unwrap_or(0), self.history(release)?);
        let known = self.inventory.chart(release).revisions.get(&holds).copied();
        let is_untouched = self.inventory.chart(release).attempted == 0 && !history.is_empty();
        match (known.filter(|number| history.iter().any(|revision| revision.number == *number)), history.last()) {
            (Some(number), Some(latest)) if latest.number == number && latest.status == "deployed" => Ok(()),
            (Some(number), _) => self.roll_back_to(release, number, holds),
            (None, _) if is_untouched => Ok(()),
            // Helm keeps only its last ten revisions.
            (None, _) => self.prepare(entries).and_then(|changes| self.install_objects(release, holds, &changes)),
        }
    }

    pub fn recorded_release(&mut self, release: &HelmRelease) -> Fallible<Vec<Entry>> {
        let mut objects =
            self.step.read_release(&self.step.tools.run(&mut self.helm("get manifest", release)?)?, &release.name)?;
        self.api.place(&mut objects, &release.namespace)?;
        Ok(self.entries(objects, Part::Main).into_iter().map(|entry| entry.in_release(Some(release))).collect())
    }

    pub fn uninstall_named(&mut self) -> Fallible<()> {
        let release = self.named_release()?;
        self.uninstall(&release)?;
        self.record.entries.retain(|entry| entry.helm.as_ref() != Some(&release));
        self.save_record()
    }

    pub fn uninstall(&mut self, release: &HelmRelease) -> Fallible<()> {
        if self.claim_release(release)?.is_empty() {
            self.say(&format!("there is no Helm release `{}`", release.name));
        } else {
            self.journal.begin_changes()?;
            self.say(self.run_helm(&mut self.helm("uninstall", release)?)?.trim_end());
        }
        self.inventory.items.retain(|item| item.helm.as_ref() != Some(release));
        self.inventory.chart(release).revisions.clear();
        self.save_inventory()
    }
}

fn is_outage(said: &str) -> bool {
    let signs = [
        "cluster unreachable",
        "connection refused",
        "connection reset",
        "i/o timeout",
        "TLS handshake timeout",
        ": EOF",
        "unexpected EOF",
        "client connection lost",
    ];
    signs.iter().any(|sign| said.contains(sign)) && !said.contains("webhook")
}
