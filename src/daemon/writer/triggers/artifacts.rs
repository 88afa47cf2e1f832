//! Fires pipelines for the new tags of images, and again for the targets that could not take the newest yet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::Sender;

use serde::{Deserialize, Serialize};

use super::deliveries::{self, TriggerEvent};
use super::new_names::NewNames;
use super::rollout::Rollout;
use super::waiting_tag::WaitingTag;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Value;
use crate::base::time::Time;
use crate::daemon::queries::DaemonState;
use crate::daemon::registry::{self, PollError, Watch};
use crate::daemon::store::recorded_settings::KNOWN_TAGS;
use crate::daemon::store::{Delivery, DeliveryOutcome, StoreError};
use crate::daemon::writer::transaction::Transaction;
use crate::engine::Trigger;

/// Someone who copies a whole repository of images must not fill the list of deliveries.
const MOST_EXPLAINED_TAGS: usize = 20;

/// What is stored for one watch, under the watch's key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct KnownTags {
    /// The tags that fit the trigger and have been dealt with, whether or not they fired.
    seen: BTreeSet<String>,
    /// The tags for which the trigger's `if` was false. A lower version may still fire after them.
    ignored: BTreeSet<String>,
    /// The tags that look like versions, and did not fit the trigger when they were first listed.
    /// `None` in a state of belay 0.1, which did not keep them.
    #[serde(default)]
    unfit: Option<BTreeSet<String>>,
    /// The last tag that has fired, for as long as some target may still need it.
    #[serde(default)]
    waiting: Option<WaitingTag>,
}

/// A new tag that fires nothing.
struct PassedOver {
    tag: String,
    reason: String,
}

/// The writer's end of the thread that polls registries.
#[derive(Default)]
pub struct ArtifactTriggers {
    /// `None` with `--once`, which polls no registry.
    poller: Option<Sender<Vec<Watch>>>,
    /// Why each watch's last poll failed, by the key of the watch.
    problems: BTreeMap<String, Diagnostic>,
}

impl ArtifactTriggers {
    pub fn connect(&mut self, poller: Sender<Vec<Watch>>) {
        self.poller = Some(poller);
    }

    pub fn problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.problems.values()
    }

    /// Tells the poller which images to watch from now on.
    pub fn update_watches(&mut self, daemon: &DaemonState) {
        let Some(poller) = &self.poller else { return };
        let watches = watches(daemon);
        self.problems.retain(|key, _| watches.iter().any(|watch| watch.key() == *key));
        let _ = poller.send(watches);
    }

    /// Acts on one look at a registry. The tags that are there when a watch begins fire nothing.
    pub fn take_tags(
        &mut self,
        transaction: &mut Transaction,
        watch: &Watch,
        listed: Result<Vec<String>, PollError>,
    ) -> Result<(), StoreError> {
        let key = watch.key();
        // A commit may have edited or removed the trigger during the poll, so the tip's form of it is used.
        let Some(watch) = watches(transaction.daemon).into_iter().find(|current| current.key() == key) else {
            return Ok(());
        };
        let listed = match listed {
            Ok(listed) => listed,
            Err(why) => {
                self.set_problem(transaction, &watch, &why);
                return Ok(());
            }
        };
        self.problems.remove(&key);
        let (fit, unfit) = registry::partition_tags(&watch.spec, listed);
        let Some(stored) = transaction.daemon.store.settings().get::<KnownTags>(&key)? else {
            let known = KnownTags { seen: fit, ignored: BTreeSet::new(), unfit: Some(unfit), waiting: None };
            // Without this first look, a rebuilt daemon would take the tags that came meanwhile for old ones.
            transaction.unrecorded().make_due();
            return transaction.daemon.store.settings().set(&key, &known);
        };
        let mut known = stored.clone();
        known.take_new_tags(transaction, &watch, fit, unfit)?;
        if let Some(waiting) = known.waiting.take() {
            known.waiting = waiting.offer_again(transaction, &watch, &known.seen)?;
        }
        if known.waiting != stored.waiting {
            transaction.unrecorded().make_due();
        }
        if known != stored {
            transaction.daemon.store.settings().set(&key, &known)?;
        }
        Ok(())
    }

    fn set_problem(&mut self, transaction: &mut Transaction, watch: &Watch, why: &PollError) {
        let message = format!("cannot list its tags for `{}`: {why}", watch.pipeline);
        let problem = Diagnostic::warning(Code::Source, &Location::start_of(&watch.spec.image), message)
            .hint("check the trigger's `image`, `user`, `secret` and `insecure`; belay keeps trying");
        if self.problems.get(&watch.key()) != Some(&problem) {
            transaction.log(problem.to_string());
        }
        self.problems.insert(watch.key(), problem);
    }
}

impl KnownTags {
    /// Fires for the highest new tag, and says why the other new tags fire nothing.
    ///
    /// `fit` has all the listed tags that fit the trigger, new or not. `unfit` has those that look like versions, and
    /// fail its `semver`.
    fn take_new_tags(
        &mut self,
        transaction: &mut Transaction,
        watch: &Watch,
        mut fit: BTreeSet<String>,
        unfit: BTreeSet<String>,
    ) -> Result<(), StoreError> {
        // A state of belay 0.1 has no such list. It starts with the tags that this release can read as versions and
        // that one could not, such as `2026.02.0`, so that an upgrade deploys no old tag.
        let known_unfit = self.unfit.get_or_insert_with(|| {
            let newly_readable =
                fit.iter().filter(|tag| watch.spec.semver.is_some() && !registry::was_readable_in_0_1(tag));
            unfit.iter().chain(newly_readable).cloned().collect()
        });
        fit.retain(|tag| !self.ignored.contains(tag) && !known_unfit.contains(tag));
        let mut passed_over = Vec::new();
        for tag in unfit {
            if known_unfit.insert(tag.clone()) {
                passed_over.push(PassedOver { reason: registry::why_unfit(&watch.spec, &tag), tag });
            }
        }

        let fired = self.fire_highest(transaction, watch, &mut fit)?;
        let highest = fired.as_ref().or_else(|| registry::newest(&watch.spec, &fit, &BTreeSet::new()));
        if let Some(highest) = highest {
            for tag in fit.difference(&self.seen).filter(|tag| Some(*tag) != fired.as_ref()) {
                let reason = format!("it is no higher than the tag {highest}");
                passed_over.push(PassedOver { tag: tag.clone(), reason });
            }
        }
        self.seen.extend(fit);

        for PassedOver { tag, reason } in passed_over.into_iter().rev().take(MOST_EXPLAINED_TAGS) {
            let mut delivery = tag_delivery(transaction.daemon.now, watch, &tag);
            delivery.verdict = DeliveryOutcome::Ignored;
            delivery.detail = reason;
            deliveries::record(transaction, None, &delivery)?;
        }
        Ok(())
    }

    /// Fires for the highest new tag that the trigger does not ignore, and returns it. That tag replaces any that
    /// waited.
    ///
    /// Each higher tag that the trigger ignores is moved from `fit` to `ignored`.
    fn fire_highest(
        &mut self,
        transaction: &mut Transaction,
        watch: &Watch,
        fit: &mut BTreeSet<String>,
    ) -> Result<Option<String>, StoreError> {
        while let Some(tag) = registry::newest(&watch.spec, fit, &self.seen).cloned() {
            let mut rollout = Rollout::new(&transaction.daemon.state);
            let mut delivery = tag_delivery(transaction.daemon.now, watch, &tag);
            let payload = tag_event(watch, &tag);
            let event = TriggerEvent { trigger: Trigger::Artifact, rule: &watch.spec.rule, payload, caller: None };
            // The delivery has the reason for a refusal.
            let _ = deliveries::fire(transaction, event, &mut delivery);
            deliveries::record(transaction, None, &delivery)?;
            if delivery.verdict != DeliveryOutcome::Ignored {
                rollout.add_runs(&delivery.runs);
                self.waiting = Some(WaitingTag { tag: tag.clone(), rollout });
                return Ok(Some(tag));
            }
            fit.remove(&tag);
            self.ignored.insert(tag);
        }
        Ok(None)
    }
}

/// Lists the images that the first branch's triggers watch.
fn watches(daemon: &DaemonState) -> Vec<Watch> {
    let Some((_, tip)) = daemon.first_tip() else { return Vec::new() };
    let mut watches = Vec::new();
    let mut keys = BTreeSet::new();
    for plan in tip.healthy_plans() {
        for spec in &plan.pipeline.events.artifacts {
            let spec = tip.catalog.with_login(spec);
            let ciphertext = spec.secret.as_ref().and_then(|id| tip.catalog.ciphertext(id));
            let mut watch = Watch { pipeline: plan.id().to_owned(), spec, ciphertext, ordinal: 0 };
            while !keys.insert(watch.key()) {
                watch.ordinal += 1;
            }
            watches.push(watch);
        }
    }
    watches
}

/// Notes how far each waiting tag's runs have got, and drops the tags that are to go no further.
pub(super) fn follow_runs(daemon: &DaemonState) -> Result<(), StoreError> {
    let settings = daemon.store.settings();
    // The store is asked rather than the tip, as a pipeline may be broken while its run ends.
    for key in settings.matching(KNOWN_TAGS)?.keys() {
        let Some(mut known) = settings.get::<KnownTags>(key)? else { continue };
        let Some(waiting) = &mut known.waiting else { continue };
        if !waiting.rollout.follow_runs(daemon) {
            known.waiting = None;
        }
        settings.set(key, &known)?;
    }
    Ok(())
}

/// Gives a renamed pipeline the tags that it knew, so it misses none that came around the time of the rename.
pub(super) fn rename(daemon: &DaemonState, names: &NewNames) -> Result<(), StoreError> {
    for watch in watches(daemon).into_iter().filter(|watch| watch.pipeline == names.new_pipeline) {
        let old = Watch { pipeline: names.old_pipeline.clone(), ..watch.clone() };
        let Some(mut known) = daemon.store.settings().get::<KnownTags>(&old.key())? else { continue };
        if let Some(waiting) = &mut known.waiting {
            waiting.rollout.rename(names);
        }
        daemon.store.settings().set(&watch.key(), &known)?;
    }
    Ok(())
}

pub(super) fn tag_delivery(now: Time, watch: &Watch, tag: &str) -> Delivery {
    deliveries::new(now, "artifact", &watch.pipeline, Some(format!("{}:{tag}", watch.spec.image)))
}

/// Returns what expressions see as `trigger`.
pub(super) fn tag_event(watch: &Watch, tag: &str) -> Value {
    let image = &watch.spec.image;
    let artifact =
        serde_json::json!({ "tag": tag, "build": tag, "imagePath": image, "image": format!("{image}:{tag}") });
    serde_json::json!({ "type": "artifact", "artifact": artifact })
}
