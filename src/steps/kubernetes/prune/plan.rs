//! Decides what a deployment no longer wants, when other steps and pipelines apply to the target too.

use std::collections::BTreeSet;

use crate::base::text::count;
use crate::model::manifest::{Key, Object, pods};
use crate::model::plan::DeploymentSpec;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::kind::{KubernetesSpec, Operation};
use crate::steps::kubernetes::ownership::claims::{is_named_after, is_same};
use crate::steps::kubernetes::render::{Applier, Renderer};
use crate::steps::kubernetes::state::inventory::{Item, Part};
use crate::steps::kubernetes::state::record::{Entry, OwnWork, StepName};
use crate::system::progress::Fallible;

/// Fewer than this are no mass deletion, however small the service.
const FEWEST_IN_A_MASS: usize = 3;

/// How to take a step of this deployment that has not run, and has the source of one that has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Twins {
    MayYetRun,
    /// It was an alternative, as under an `if`, to the one that ran.
    AreReplaced,
}

/// What the target's steps that have not run in this release would keep.
#[derive(Default)]
struct Others {
    /// Each step's source and objects.
    steps: Vec<(String, Vec<Key>)>,
    /// The pipelines of which that cannot be known.
    unknown: BTreeSet<String>,
    routes: bool,
}

impl Session<'_> {
    pub fn prunes(&self) -> Fallible<bool> {
        Ok(self.step.choice("pruning")?.unwrap_or(self.step.operation() != Operation::Apply))
    }

    pub fn step_name(&self) -> StepName {
        (self.launch.stage.id.clone(), self.launch.step.id.clone())
    }

    /// Returns the release's work as it will be once this step has applied these objects.
    fn work_with(&self, keys: impl IntoIterator<Item = Key>) -> OwnWork {
        let mut work = self.record.own.clone();
        work.steps.insert(self.step_name());
        work.sources.insert(self.step.applier().source);
        work.rendered.extend(self.rendered.iter().flat_map(|rendered| &rendered.objects).map(Object::key));
        work.claimed.extend(keys);
        work
    }

    /// Makes these all that the step has applied. Unless it `replaces` the rest, only what such steps
    /// applied before leaves the record.
    pub fn record_applied(&mut self, entries: Vec<Entry>, replaces: bool) -> Fallible<()> {
        self.record.own = self.work_with(entries.iter().map(|entry| entry.object.key()));
        let source = self.step.applier().source;
        let may_leave = |item: &Item| {
            self.record.has(&item.address.key)
                && (replaces || item.is_inherited || item.part == Part::Extra && item.applier.source == source)
        };
        let unwanted = self.unwanted(&self.record.own, Twins::AreReplaced, may_leave)?;
        // An entry that is not in the inventory was never applied, or has been deleted.
        let stays =
            |key: Key| !unwanted.contains(&key) && self.inventory.items.iter().any(|item| item.address.key == key);
        self.record.entries.retain(|entry| stays(entry.object.key()));
        self.record.colours.take_if(|_| self.record.entries.iter().all(|entry| entry.side.is_none()));
        self.record.add(entries);
        if replaces {
            let (name, record) = (self.step_name(), &mut self.record);
            if record.deployed_by != self.release {
                record.replaced = Some(record.deployed_by).filter(|id| *id > 0);
                (record.deployed_by, record.prunes, record.objecting) = (self.release, false, BTreeSet::new());
            }
            record.objecting.insert(name);
        }
        Ok(())
    }

    /// Picks the items that `work` has not claimed, and that no other step would keep.
    pub fn unwanted(&self, work: &OwnWork, twins: Twins, pick: impl Fn(&Item) -> bool) -> Fallible<BTreeSet<Key>> {
        let unclaimed = self.inventory.items.iter().filter(|item| !work.claimed.contains(&item.address.key));
        let unclaimed = Vec::from_iter(unclaimed.filter(|item| pick(item)));
        if unclaimed.is_empty() {
            return Ok(BTreeSet::new());
        }
        let others = self.others(work, twins)?;
        let wanted = others.steps.iter().flat_map(|(_, keys)| keys);
        let wanted = Vec::from_iter(wanted.filter(|key| !work.rendered.iter().any(|own| is_same(key, own))));
        let is_wanted = |item: &Item| wanted.iter().any(|key| is_named_after(&item.address.key, key));
        // Until such a step runs, its live workloads need what it applied last, whatever it renders now.
        let awaited = self.inventory.items.iter().filter(|item| is_wanted(item)).map(|item| &item.applier.source);
        let awaited = BTreeSet::from_iter(awaited.chain(others.steps.iter().map(|(source, _)| source)));
        let is_kept = |item @ Item { applier: Applier { pipeline, source }, .. }: &Item| match item.part {
            Part::Canary | Part::Support => false,
            Part::Route => others.routes || others.unknown.contains(pipeline),
            Part::Main | Part::Extra | Part::Colour => {
                is_wanted(item)
                    || !work.sources.contains(source) && (awaited.contains(source) || others.unknown.contains(pipeline))
            }
        };
        Ok(unclaimed.into_iter().filter(|item| !is_kept(item)).map(|item| item.address.key.clone()).collect())
    }

    fn others(&self, work: &OwnWork, twins: Twins) -> Fallible<Others> {
        let (own, wants) = (&*self.launch.setting.spec, self.wants_at(self.launch.setting.origin.commit.tree)?);
        let (mut others, mut specs) = (Others::default(), vec![own]);
        for (id, plan) in wants.revision.plans.iter().filter(|(id, _)| **id != own.pipeline.identity.id) {
            match plan.as_ref().map(|plan| plan.job_for(&self.target).map(|job| &job.content)) {
                Ok(Some(Ok(content))) => specs.push(&content.spec),
                // Its targets may be chosen when it runs.
                Ok(None) if plan.as_ref().is_ok_and(|plan| plan.pipeline.written.open.is_empty()) => {}
                Ok(None | Some(Err(_))) | Err(_) => drop(others.unknown.insert(id.clone())),
            }
        }
        let is_own = |spec: &DeploymentSpec| std::ptr::eq(spec, own);
        for spec in specs {
            others.routes |= spec.kubernetes_steps().any(|(_, _, step)| step.routes());
            let waiting = spec
                .applying_kubernetes_steps()
                .filter(|(stage, step, _)| !is_own(spec) || !work.steps.contains(&(stage.id.clone(), step.id.clone())));
            for step in waiting {
                let look = |renderer: &Renderer| {
                    let source = renderer.applier().source;
                    let counts = !work.sources.contains(&source) || is_own(spec) && twins == Twins::MayYetRun;
                    counts.then(|| Ok((source, renderer.offline()?.iter().map(Object::key).collect()))).transpose()
                };
                match self.preview(&wants).with_renderer_of(spec, Some(step), look) {
                    Ok(found) => others.steps.extend(found),
                    Err(_) => drop(others.unknown.insert(spec.pipeline.identity.id.clone())),
                }
            }
        }
        Ok(others)
    }

    /// An autoscaler that is on its way out must not undo the replicas that the manifests now give.
    /// Returns whether there was one.
    pub fn retire_autoscalers(&mut self, entries: &[Entry]) -> Fallible<bool> {
        let work = self.work_with(entries.iter().map(|entry| entry.object.key()));
        let is_autoscaler = |item: &Item| item.address.key.is("HorizontalPodAutoscaler");
        let leaving =
            if self.prunes()? { self.unwanted(&work, Twins::MayYetRun, is_autoscaler)? } else { BTreeSet::new() };
        self.sweep_autoscalers(entries, |item| leaving.contains(&item.address.key))
    }

    /// Deletes those among the `leaving` that scale a workload whose entry has replicas.
    pub fn sweep_autoscalers(&mut self, entries: &[Entry], leaving: impl Fn(&Item) -> bool) -> Fallible<bool> {
        let sized = Vec::from_iter(entries.iter().filter(|entry| !entry.object.body["spec"]["replicas"].is_null()));
        let mut doomed = Vec::new();
        for item in
            self.inventory.items.iter().filter(|item| item.address.key.is("HorizontalPodAutoscaler") && leaving(item))
        {
            let live = self.api.get(&item.address)?.unwrap_or_default();
            doomed.extend(
                sized.iter().any(|entry| pods::scales(&live, &entry.object.key())).then(|| item.address.clone()),
            );
        }
        self.sweep(|item| doomed.contains(&item.address)).map(|()| !doomed.is_empty())
    }

    /// Returns what a person must agree to before the step changes anything.
    pub fn question(&mut self) -> Fallible<Option<String>> {
        let operation = self.step.operation();
        if !operation.renders() || operation.only_reads() || self.launch.is_confirmed {
            return Ok(None);
        }
        let rendered = BTreeSet::from_iter(self.rendered()?.iter().map(Object::key));
        let hooks = BTreeSet::from_iter(self.rendered.iter().flat_map(|rendered| &rendered.hooks).map(Object::key));
        let is_counted = |item: &Item| {
            matches!(item.part, Part::Main | Part::Extra)
                && item.last != self.release
                && !item.is_inherited
                && !hooks.contains(&item.address.key)
        };
        let items = self.inventory.items.iter().filter(|item| is_counted(item));
        let present = BTreeSet::from_iter(items.map(|item| item.address.key.clone()));
        let missing = present.difference(&rendered).count();
        let may_ask = self.prunes()? && (rendered.is_empty() || !self.is_dry && missing >= FEWEST_IN_A_MASS);
        let work = self.work_with(rendered.iter().cloned());
        let doomed = if may_ask { self.unwanted(&work, Twins::MayYetRun, is_counted)? } else { BTreeSet::new() };
        // What other steps keep is no part of the whole, or it would hide the loss of all of this one's.
        let whole = present.intersection(&rendered).count() + doomed.len();
        // Kustomize renames configuration whenever it changes.
        let is_configuration = |key: &&Key| key.is("ConfigMap") || key.is("Secret");
        let renamed = rendered.difference(&present).filter(is_configuration).count();
        let lost = doomed.len() - renamed.min(doomed.iter().filter(is_configuration).count());
        let what = match rendered.is_empty() {
            true if doomed.is_empty() && !hooks.is_empty() => return Ok(None),
            true if doomed.is_empty() || operation == Operation::Apply => {
                return Err(
                    "its manifests render no objects; check `manifests`, and that the files are committed".into()
                );
            }
            _ if self.is_dry => return Ok(None),
            true => "its manifests render nothing, so it would delete",
            false if lost >= FEWEST_IN_A_MASS && lost * 2 > whole => "it would delete",
            false => return Ok(None),
        };
        let names = Vec::from_iter(doomed.iter().take(20).map(ToString::to_string)).join(", ");
        let more = if doomed.len() > 20 { ", and more" } else { "" };
        Ok(Some(format!("{what} {} of {}: {names}{more}", doomed.len(), count(whole, "object"))))
    }
}
