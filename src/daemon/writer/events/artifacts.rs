//! Fires pipelines for the new tags of images, and again for the targets that could not take the newest yet.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::new_names::NewNames;
use super::rollout::Rollout;
use super::waiting_tag::WaitingTag;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Value;
use crate::daemon::registry::{self, Watch};
use crate::daemon::store::{Delivery, DeliveryOutcome, StoreError};
use crate::daemon::writer::core::Core;
use crate::engine::Trigger;

/// Someone who copies a whole repository of images must not fill the list of deliveries.
const MOST_EXPLAINED_TAGS: usize = 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct KnownTags {
    seen: BTreeSet<String>,
    /// Those for which the trigger's `if` was false. They do not make lower versions old news.
    ignored: BTreeSet<String>,
    /// Those that look like versions, and did not fit the trigger when they were first listed.
    /// `None` in a state of belay 0.1, which did not keep them.
    #[serde(default)]
    unfit: Option<BTreeSet<String>>,
    #[serde(default)]
    waiting: Option<WaitingTag>,
}

impl Core {
    /// Lists the registries to poll.
    pub fn watches(&self) -> Vec<Watch> {
        let Some((_, tip)) = self.world.first_tip() else { return Vec::new() };
        let mut watches = Vec::new();
        let mut keys = BTreeSet::new();
        for plan in tip.healthy_plans() {
            for spec in plan.pipeline.events.artifacts.iter().map(|spec| tip.catalog.with_login(spec)) {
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

    /// Acts on one look at a registry. The tags that are there when a watch begins are old news.
    pub fn take_tags(&mut self, watch: &Watch, listed: Result<Vec<String>, String>) -> Result<(), StoreError> {
        let key = watch.key();
        let Some(watch) = self.watches().into_iter().find(|current| current.key() == key) else { return Ok(()) };
        let listed = match listed {
            Ok(listed) => listed,
            Err(why) => {
                self.note_registry_problem(&watch, &why);
                return Ok(());
            }
        };
        self.registry_problems.remove(&key);
        let (fit, unfit) = registry::sort_out(&watch.spec, listed);
        let Some(stored) = self.world.store.setting::<KnownTags>(&key)? else {
            let known = KnownTags { seen: fit, ignored: BTreeSet::new(), unfit: Some(unfit), waiting: None };
            return self.world.store.set_setting(&key, &known);
        };
        let mut known = stored.clone();
        self.fire_for_new_tags(&watch, fit, unfit, &mut known)?;
        if let Some(waiting) = known.waiting.take() {
            known.waiting = self.offer_again(&watch, waiting, &known.seen)?;
        }
        if known != stored {
            self.world.store.set_setting(&key, &known)?;
        }
        Ok(())
    }

    /// A renamed pipeline knows the tags that it knew, so it misses none that came around the time of the rename.
    pub(super) fn rename_in_tags(&self, names: &NewNames) -> Result<(), StoreError> {
        for watch in self.watches().into_iter().filter(|watch| watch.pipeline == names.new_pipeline) {
            let old = Watch { pipeline: names.old_pipeline.clone(), ..watch.clone() };
            let Some(mut known) = self.world.store.setting::<KnownTags>(&old.key())? else { continue };
            if let Some(waiting) = &mut known.waiting {
                waiting.rollout.rename(names);
            }
            self.world.store.set_setting(&watch.key(), &known)?;
        }
        Ok(())
    }

    fn note_registry_problem(&mut self, watch: &Watch, why: &str) {
        let message = format!("cannot list its tags for `{}`: {why}", watch.pipeline);
        let problem = Diagnostic::warning(Code::Source, &Location::start_of(&watch.spec.image), message)
            .hint("check the trigger's `image`, `user`, `secret` and `insecure`; belay keeps trying");
        if self.registry_problems.get(&watch.key()) != Some(&problem) {
            self.batch.news.push(problem.to_string());
        }
        self.registry_problems.insert(watch.key(), problem);
    }

    /// Fires for the highest new tag, and says why the other new ones fire nothing.
    fn fire_for_new_tags(
        &mut self,
        watch: &Watch,
        mut fit: BTreeSet<String>,
        unfit: BTreeSet<String>,
        known: &mut KnownTags,
    ) -> Result<(), StoreError> {
        // An upgrade must not deploy an old tag only because belay has learned to read it.
        let known_unfit = known.unfit.get_or_insert_with(|| {
            let newly_readable = fit.iter().filter(|tag| watch.spec.semver.is_some() && !registry::is_strict(tag));
            unfit.iter().chain(newly_readable).cloned().collect()
        });
        fit.retain(|tag| !known.ignored.contains(tag) && !known_unfit.contains(tag));
        let mut passed_over = Vec::new();
        for tag in unfit {
            if known_unfit.insert(tag.clone()) {
                passed_over.push((registry::why_unfit(&watch.spec, &tag), tag));
            }
        }

        let mut fired = None;
        while let Some(tag) = registry::newest(&watch.spec, &fit, &known.seen).cloned() {
            let mut rollout = Rollout::new(&self.world.state);
            let mut delivery = self.tag_delivery(watch, &tag);
            // The delivery has the reason for a refusal.
            let _ = self.fire(&mut delivery, Trigger::Artifact, &watch.spec.rule, tag_event(watch, &tag), None);
            self.record(None, &delivery)?;
            if delivery.verdict != DeliveryOutcome::Ignored {
                rollout.add_runs(&delivery.runs);
                known.waiting = Some(WaitingTag { tag: tag.clone(), rollout });
                fired = Some(tag);
                break;
            }
            fit.remove(&tag);
            known.ignored.insert(tag);
        }

        let highest = fired.as_ref().or_else(|| registry::newest(&watch.spec, &fit, &BTreeSet::new()));
        if let Some(highest) = highest {
            let lower = fit.difference(&known.seen).filter(|tag| Some(*tag) != fired.as_ref());
            passed_over.extend(lower.map(|tag| (format!("it is no higher than the tag {highest}"), tag.clone())));
        }
        known.seen.extend(fit);
        for (detail, tag) in passed_over.into_iter().rev().take(MOST_EXPLAINED_TAGS) {
            self.record(
                None,
                &Delivery { verdict: DeliveryOutcome::Ignored, detail, ..self.tag_delivery(watch, &tag) },
            )?;
        }
        Ok(())
    }

    pub(super) fn tag_delivery(&self, watch: &Watch, tag: &str) -> Delivery {
        self.delivery("artifact", &watch.pipeline, Some(format!("{}:{tag}", watch.spec.image)))
    }
}

/// Returns what expressions see as `trigger`.
pub(super) fn tag_event(watch: &Watch, tag: &str) -> Value {
    let image = &watch.spec.image;
    let artifact =
        serde_json::json!({ "tag": tag, "build": tag, "imagePath": image, "image": format!("{image}:{tag}") });
    serde_json::json!({ "type": "artifact", "artifact": artifact })
}
