//! Fires pipelines for schedules, webhooks, new artifacts and promotions that fall due.
//!
//! Each event is recorded in the same transaction as its runs, so none is lost or acted on twice.

use std::collections::BTreeSet;

use super::actions::reaches_jobs;
use super::core::Core;
use super::requests::{Acted, Hook};
use crate::access::{Principal, Role};
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::engine::{Event, Trigger};
use crate::expr::Value;
use crate::registry::{self, Watch};
use crate::report::{Rejection, RejectionCode};
use crate::spec::Rule;
use crate::store::{Delivery, StoreError, Verdict};
use crate::text::word;
use crate::trigger::{self, Cursors, Request};

const CURSORS: &str = "schedule-cursors";

#[derive(serde::Serialize, serde::Deserialize)]
struct KnownTags {
    seen: BTreeSet<String>,
    /// Those that the trigger passed over. They do not make lower versions old news.
    ignored: BTreeSet<String>,
}

impl Core {
    pub fn fire_schedules(&mut self) -> Result<(), StoreError> {
        let Some(tip) = self.world.first_tip().map(|(_, tip)| tip.clone()) else { return Ok(()) };
        let stored: Cursors = self.world.store.setting(CURSORS)?.unwrap_or_default();
        let mut cursors = stored.clone();
        let (due, next) = trigger::due(&tip, &mut cursors, self.world.now);
        for due in due {
            if self.world.store.delivery(due.pipeline, &due.key)?.is_some() {
                continue;
            }
            let mut delivery = self.delivery("schedule", due.pipeline, Some(due.instant.to_string()));
            if due.too_late {
                (delivery.verdict, delivery.detail) =
                    (Verdict::Missed, format!("it was more than {} ago", due.schedule.deadline));
            } else {
                let event = serde_json::json!({ "type": "schedule", "scheduled_at": due.instant });
                let _ = self.fire(&mut delivery, Trigger::Schedule, &due.schedule.rule, event, None);
            }
            self.record(Some(&due.key), &delivery)?;
        }
        self.next_schedule = next;
        if cursors == stored { Ok(()) } else { self.world.store.set_setting(CURSORS, &cursors) }
    }

    pub fn start_owed_promotions(&mut self) {
        let Some(context) = self.world.context() else { return };
        let (proposals, ripens) = trigger::promotions_owed(context);
        self.next_promotion = ripens;
        proposals.into_iter().for_each(|proposal| self.decide(Event::Submit(proposal)));
    }

    pub fn hook(&mut self, hook: Hook) -> Result<Result<Acted, Rejection>, StoreError> {
        let (pipeline, id, key, digest, event, caller) = match hook {
            Hook::Note(delivery) => {
                return self.record(None, &Delivery { at: self.world.now, ..delivery }).map(|()| Ok(Acted::default()));
            }
            Hook::Call { pipeline, trigger, key, digest, event, caller } => {
                (pipeline, trigger, key, digest, event, caller)
            }
        };
        let mut delivery = Delivery { digest: Some(digest), ..self.delivery("webhook", &pipeline, key.clone()) };
        let key = key.map(|key| format!("webhook{} {key}", id.as_ref().map(|id| format!("/{id}")).unwrap_or_default()));
        let earlier = key.as_ref().map(|key| self.world.store.delivery(&pipeline, key)).transpose()?.flatten();
        let rule = self.context().and_then(|context| {
            Ok(trigger::find_plan(context.tip, &pipeline)?
                .pipeline
                .events
                .webhook(id.as_deref())
                .map(|hook| hook.rule.clone()))
        });
        let answer = match (&earlier, rule) {
            (Some(earlier), _) if earlier.digest != Some(digest) => Err(RejectionCode::Invalid
                .because("this key was used before with another body", "give each event a key of its own")),
            (Some(earlier), _) => {
                (delivery.verdict, delivery.runs, delivery.detail) =
                    (Verdict::Duplicate, earlier.runs.clone(), format!("first delivered at {}", earlier.at));
                Ok(())
            }
            (None, Ok(Some(rule))) => self.fire(&mut delivery, Trigger::Webhook, &rule, event, Some(&caller)),
            (None, Ok(None)) => {
                Err(RejectionCode::NotFound.because("the pipeline no longer has a webhook", "add `on: webhook`"))
            }
            (None, Err(rejection)) => Err(rejection),
        };
        if let Err(rejection) = &answer {
            (delivery.verdict, delivery.detail) = (Verdict::Rejected, rejection.message.clone());
        }
        // A delivery that started nothing may be sent again, once whatever stopped it is put right.
        self.record(key.as_deref().filter(|_| delivery.verdict == Verdict::Accepted), &delivery)?;
        Ok(answer.map(|()| Acted { verdict: Some(delivery.verdict), ..Acted::new(delivery.runs, [delivery.detail]) }))
    }

    /// Lists the registries to poll.
    pub fn watches(&self) -> Vec<Watch> {
        let tips = self.world.first_tip().into_iter().map(|(_, tip)| tip);
        let plans = tips.flat_map(|tip| tip.healthy_plans().map(move |plan| (tip, plan)));
        let mut watches: Vec<Watch> = Vec::new();
        let mut keys = BTreeSet::new();
        for (tip, plan) in plans {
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

    /// The tags that are there when a watch begins are old news.
    pub fn take_tags(&mut self, watch: &Watch, tags: Result<Vec<String>, String>) -> Result<(), StoreError> {
        let key = watch.key();
        let Some(watch) = self.watches().into_iter().find(|current| current.key() == key) else { return Ok(()) };
        let tags = match tags {
            Ok(tags) => tags,
            Err(why) => {
                let problem = Diagnostic::warning(
                    Code::Source,
                    &Location::start_of(&watch.spec.image),
                    format!("cannot list its tags for `{}`: {why}", watch.pipeline),
                );
                let problem =
                    problem.hint("check the trigger's `image`, `user`, `secret` and `insecure`; belay keeps trying");
                self.batch
                    .news
                    .extend((self.registry_problems.get(&key) != Some(&problem)).then(|| problem.to_string()));
                self.registry_problems.insert(key, problem);
                return Ok(());
            }
        };
        self.registry_problems.remove(&key);
        let mut tags = registry::matching(&watch.spec, tags);
        let Some(mut known) = self.world.store.setting::<KnownTags>(&key)? else {
            return self.world.store.set_setting(&key, &KnownTags { seen: tags, ignored: BTreeSet::new() });
        };
        tags.retain(|tag| !known.ignored.contains(tag));
        if known.seen.is_superset(&tags) {
            return Ok(());
        }
        while let Some(tag) = registry::newest(&watch.spec, &tags, &known.seen).cloned() {
            if self.fire_for_tag(&watch, &tag)? != Verdict::Ignored {
                break;
            }
            tags.remove(&tag);
            known.ignored.insert(tag);
        }
        known.seen.extend(tags);
        self.world.store.set_setting(&key, &known)
    }

    fn fire_for_tag(&mut self, watch: &Watch, tag: &str) -> Result<Verdict, StoreError> {
        let mut delivery = self.delivery("artifact", &watch.pipeline, Some(format!("{}:{tag}", watch.spec.image)));
        let artifact =
            serde_json::json!({ "tag": tag, "build": tag, "imagePath": watch.spec.image, "image": delivery.event });
        let event = serde_json::json!({ "type": "artifact", "artifact": artifact });
        let _ = self.fire(&mut delivery, Trigger::Artifact, &watch.spec.rule, event, None);
        self.record(None, &delivery).map(|()| delivery.verdict)
    }

    fn delivery(&self, kind: &str, pipeline: &str, event: Option<String>) -> Delivery {
        Delivery { event, ..Delivery::new(self.world.now, kind, Some(pipeline), Verdict::Rejected, "") }
    }

    /// Starts what an event asks for, and writes what came of it into `delivery`.
    fn fire(
        &mut self,
        delivery: &mut Delivery,
        trigger: Trigger,
        rule: &Rule,
        event: Value,
        caller: Option<&Principal>,
    ) -> Result<(), Rejection> {
        let nobody = Principal::new("", Role::Deployer);
        let caller = caller.unwrap_or(&nobody);
        let request = Request::new(delivery.pipeline.as_deref().unwrap_or_default(), trigger, &caller.name);
        let decided = self.context().and_then(|context| match request.for_event(rule, event, context)? {
            Err(why) => Ok(Err(why)),
            Ok(request) => {
                let requested = trigger::fire(context, request)?;
                requested.proposals.iter().try_for_each(|proposal| reaches_jobs(caller, &proposal.jobs))?;
                Ok(Ok(requested))
            }
        });
        match decided.inspect_err(|rejection| delivery.detail.clone_from(&rejection.message))? {
            Err(why) => (delivery.verdict, delivery.detail) = (Verdict::Ignored, why.to_owned()),
            Ok(requested) => {
                let Acted { runs, notes, .. } = self.submit(requested);
                delivery.verdict = if runs.is_empty() { Verdict::Skipped } else { Verdict::Accepted };
                (delivery.runs, delivery.detail) = (runs, notes.join("; "));
            }
        }
        Ok(())
    }

    fn record(&mut self, key: Option<&str>, delivery: &Delivery) -> Result<(), StoreError> {
        let pipeline = delivery.pipeline.as_ref().map(|id| format!(" for `{id}`")).unwrap_or_default();
        self.batch.news.push(format!("{}{pipeline} {}: {}", delivery.kind, word(&delivery.verdict), delivery.detail));
        // A caller that has not proved itself leaves no digest, and must not be able to page anyone.
        let is_known = delivery.kind != "git" && (delivery.kind != "webhook" || delivery.digest.is_some());
        let has_failed = is_known && matches!(delivery.verdict, Verdict::Rejected | Verdict::Missed);
        self.tell(has_failed.then(|| {
            crate::notice::of_trigger(
                delivery.pipeline.clone().unwrap_or_default(),
                &delivery.kind,
                &delivery.detail,
                delivery.at,
            )
        }))?;
        self.world.store.add_delivery(key, delivery)
    }
}
