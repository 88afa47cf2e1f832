//! Real Helm releases, through the `helm` program. Waiting for health is left to belay, which fails sooner.

mod definitions;
pub mod guard;
pub mod named_revision;
pub mod revisions;

use serde_json::{Value, json};

pub use self::definitions::OutdatedDefinitions;
use crate::base::yaml;
use crate::model::manifest::Object;
use crate::steps::kubernetes::apply::dry_run::Change;
use crate::steps::kubernetes::apply::waves::Waves;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::render::{HelmRelease, is_cluster_outage};
use crate::steps::kubernetes::state::inventory::{Item, Part};
use crate::steps::kubernetes::state::record::{Entry, Record, awaited};
use crate::system::cluster::GatewayRules;
use crate::system::progress::{Fallible, Fault};

impl Session<'_> {
    pub fn named_release(&self) -> Fallible<HelmRelease> {
        Ok(HelmRelease { namespace: self.namespace.clone(), name: self.step.release()? })
    }

    pub fn deploy_chart(&mut self) -> Fallible<()> {
        let release = self.named_release()?;
        let in_release = |session: &Self, objects| {
            Vec::from_iter(
                session.entries(objects, Part::Main).into_iter().map(|entry| entry.in_release(Some(&release))),
            )
        };
        self.claim_release(&release)?;
        let mut objects = self.rendered()?;
        let definitions = self.rendered.as_ref().map(|rendered| rendered.definitions.clone()).unwrap_or_default();
        let outdated = OutdatedDefinitions::find(&self.api, self.step, definitions)?;
        // The objects of their kinds can be tried only once they are written.
        objects.retain(|object| !outdated.define(&object.key()));
        let mut changes = self.check(in_release(self, objects))?;
        if self.is_dry {
            outdated.describe().for_each(|line| self.say(&format!("{line} (dry run)")));
        } else if !outdated.is_empty() {
            self.journal.begin_changes()?;
            outdated.write(&self.api)?;
            self.rendered = None;
            let objects = self.rendered()?;
            changes = self.check(in_release(self, objects))?;
        }
        if self.ends_as_dry_run(&changes) {
            return Ok(());
        }
        self.end_detours()?;
        let changes = self.make_way(changes)?;
        self.enlist(&changes)?;
        self.upgrade(&release, self.release, self.step.chart_arguments()?, &changes)?;

        // A chart may render otherwise each time, as one with a random value does.
        let manifest = self.step.tools.run(&mut self.helm("get manifest", &release)?);
        let mut objects = match manifest {
            Ok(manifest) => self.step.read_release(&manifest, &release.name)?,
            Err(Fault::Other(said)) if is_cluster_outage(&said) => self.rendered()?,
            Err(fault) => return Err(fault),
        };
        self.api.place(&mut objects, &self.namespace)?;
        for object in &mut objects {
            let rendered = changes.iter().find(|change| change.object.key() == object.key());
            object.note_secret_fields(rendered.into_iter().flat_map(|change| change.object.secret_fields.clone()));
        }
        let entries = in_release(self, objects);
        Waves::of(self).record_hooks();
        self.record_applied(entries.clone(), true)?;
        self.note_secret_sources();
        self.save_record()?;
        self.undo_hand_edits(&entries)?;
        self.conclude(&awaited(&entries))?;
        self.test(&release)
    }

    /// Helm leaves the fields that someone has added.
    pub fn undo_hand_edits(&mut self, entries: &[Entry]) -> Fallible<()> {
        match self.repair(entries.iter().filter(|entry| !entry.object.is("Job")).cloned().collect()) {
            Err(Fault::Other(said)) => self.say(&format!("warning: {said}")),
            result => result?,
        }
        Ok(())
    }

    pub fn test(&self, release: &HelmRelease) -> Fallible<()> {
        if self.step.flag("test")? {
            self.say(
                self.run_helm(&mut self.helm("test", release)?, release, &GatewayRules::default())?
                    .split("NOTES:")
                    .next()
                    .unwrap_or_default()
                    .trim_end(),
            );
        }
        Ok(())
    }

    /// Writes the changes. Those of `release` are installed as that, from a chart that holds just them.
    pub fn write_partly_as(&mut self, release: Option<&HelmRelease>, changes: Vec<Change>) -> Fallible<()> {
        let Some(release) = release else { return Waves::of(self).write(changes) };
        self.claim_release(release)?;
        let changes = Waves::of(self).begin(changes)?;
        let (wrapped, direct): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| change.entry.helm.as_ref() == Some(release));
        self.write(direct)?;
        self.install_objects(release, self.release, &wrapped)?;
        self.undo_hand_edits(&Vec::from_iter(wrapped.into_iter().map(|change| change.entry)))?;
        self.test(release)
    }

    pub fn install_objects(&mut self, release: &HelmRelease, holds: u64, changes: &[Change]) -> Fallible<()> {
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

    pub fn roll_back_to(
        &mut self,
        release: &HelmRelease,
        revision: u64,
        holds: u64,
        rules: &GatewayRules,
    ) -> Fallible<()> {
        let mut helm = self.helm("rollback", release)?;
        helm.arg(revision.to_string()).args(self.step.helm_version()?.forcing_flags());
        helm.args(self.step.arguments("flags")?);
        self.make_revision(release, holds, true, &mut helm, rules)
    }

    /// Brings a release back to the revision that made its objects in the record.
    pub fn restore_release(&mut self, release: &HelmRelease, record: &Record) -> Fallible<()> {
        let entries = Vec::from_iter(record.entries_of(release).cloned());
        let holds = record.revision_holder(release);
        let history = self.history(release)?;
        let known = self.inventory.chart(release).revisions.get(&holds).copied();
        let is_untouched = self.inventory.chart(release).attempted == 0 && !history.is_empty();
        match (known.filter(|number| history.iter().any(|revision| revision.number == *number)), history.last()) {
            (Some(number), Some(latest)) if latest.number == number && latest.status == "deployed" => Ok(()),
            (Some(number), _) => {
                let objects = Vec::from_iter(entries.iter().map(|entry| entry.object.clone()));
                match self
                    .guarded(release, &objects, |session, rules| session.roll_back_to(release, number, holds, rules))
                {
                    // Helm 3 cannot roll back onto an object that was kept, though it can upgrade onto one.
                    Err(Fault::Other(said)) if said.contains("with the name") => {
                        self.prepare(entries).and_then(|changes| self.install_objects(release, holds, &changes))
                    }
                    result => result,
                }
            }
            (None, _) if is_untouched => Ok(()),
            // Helm keeps only its last ten revisions.
            (None, _) => self.prepare(entries).and_then(|changes| self.install_objects(release, holds, &changes)),
        }
    }

    pub fn revision_entries(&mut self, release: &HelmRelease, revision: u64) -> Fallible<Vec<Entry>> {
        let manifest =
            self.step.tools.run(self.helm("get manifest", release)?.arg(format!("--revision={revision}")))?;
        let mut objects = self.step.read_release(&manifest, &release.name)?;
        self.api.place(&mut objects, &release.namespace)?;
        Ok(self.entries(objects, Part::Main).into_iter().map(|entry| entry.in_release(Some(release))).collect())
    }

    pub fn uninstall_named(&mut self) -> Fallible<()> {
        let release = self.named_release()?;
        self.uninstall(&release, |session, _, live| Ok(session.other_owner(live)?.is_some()))?;
        self.record.entries.retain(|entry| entry.helm.as_ref() != Some(&release));
        self.save_record()
    }

    /// Helm deletes all that its release lists. If something `must_stay`, belay deletes the rest by itself.
    pub fn uninstall(
        &mut self,
        release: &HelmRelease,
        must_stay: fn(&Self, &Item, &Value) -> Fallible<bool>,
    ) -> Fallible<()> {
        let mut is_safe = true;
        for item in self.inventory.items.iter().filter(|item| item.helm.as_ref() == Some(release)) {
            is_safe &= !self.api.get(&item.address)?.map_or(Ok(false), |live| must_stay(self, item, &live))?;
        }
        if self.claim_release(release)?.is_empty() {
            self.say(&format!("there is no Helm release `{}`", release.name));
        } else if is_safe {
            self.journal.begin_changes()?;
            let mut helm = self.helm("uninstall", release)?;
            helm.args(self.step.arguments("flags")?);
            self.say(self.run_helm(&mut helm, release, &GatewayRules::default())?.trim_end());
        }
        self.sweep(|item| item.helm.as_ref() == Some(release))
    }
}
