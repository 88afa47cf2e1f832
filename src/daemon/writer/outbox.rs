//! Queues notifications in the transaction of what they tell of, and has them sent from other threads.
//!
//! Each route's letters go in order. A crash between sending one and recording that sends it again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use super::handle::Message;
use super::requests::Acted;
use crate::base::diagnostic::{Code, Diagnostic, Location, suggest};
use crate::base::time::Time;
use crate::daemon::notifications::channels::{Parcel, Unsent};
use crate::daemon::notifications::content::{MOST_FAILURES, News, Tone};
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::store::{OutboxMessage, OutboxState, Store, StoreError};
use crate::model::entities::{Channel, Occasion};
use crate::model::plan::{EMAIL_STEPS, Revision, Route, Routes, notification_of};
use crate::system::access::Principal;

const ROUTES: &str = "notifications";
const MOST_AT_ONCE: usize = 16;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Outbox {
    pub routes: Arc<Routes>,
    /// The routes that have a letter on its way.
    busy: BTreeSet<String>,
    /// When to look for letters that are due. `None` if none is waiting.
    pub next: Option<Time>,
    /// By route, why its last try failed.
    pub problems: BTreeMap<String, Diagnostic>,
}

impl Outbox {
    pub fn load(&mut self, store: &Store) -> Result<(), StoreError> {
        (self.routes, self.next) = (store.setting(ROUTES)?.unwrap_or_default(), Some(Time(0)));
        let last = self.routes.all.keys().filter_map(|route| store.last_letter(route).transpose());
        last.collect::<Result<Vec<_>, _>>()?
            .iter()
            .chain(&store.next_letters()?)
            .filter(|letter| letter.tries > 0)
            .for_each(|letter| self.note(letter));
        Ok(())
    }

    pub fn is_sending(&self) -> bool {
        !self.busy.is_empty()
    }

    pub fn release(&mut self, route: &str) {
        self.busy.remove(route);
        self.next = Some(Time(0));
    }

    fn note(&mut self, letter: &OutboxMessage) {
        let Some(why) = letter.problem.as_ref().filter(|_| self.routes.all.contains_key(&letter.route)) else {
            return drop(self.problems.remove(&letter.route));
        };
        let (what, hint) = match letter.state {
            OutboxState::Waiting => {
                ("cannot send it yet", "belay keeps trying; `belay notifications` lists what waits".to_owned())
            }
            _ if letter.route == EMAIL_STEPS => {
                ("gave up a message", "mend the step's addresses, or the `smtp` connector".to_owned())
            }
            _ => (
                "gave up a message",
                format!("mend its settings, then try `belay notifications --test '{}'`", letter.route),
            ),
        };
        let problem = Diagnostic::warning(
            Code::Source,
            &Location::start_of(&format!("notification {}", letter.route)),
            format!("{what}: {why}"),
        );
        self.problems.insert(letter.route.clone(), problem.hint(hint));
    }
}

impl Core {
    /// Takes the notifications of the first branch's new tip. Letters that wait go by those, and at once if they differ.
    pub fn reroute(&mut self, tip: &Revision) -> Result<(), StoreError> {
        let (store, old) = (&self.world.store, self.outbox.routes.clone());
        let routes = tip.routes.after(&old, tip.catalog.blocker.is_some());
        let written = |value: &Routes, name: &str| {
            serde_json::json!((value.all.get(name), &value.server, &value.shared, &value.secrets))
        };
        if serde_json::json!(routes) == serde_json::json!(old) {
            return Ok(());
        }
        for letter in store
            .next_letters()?
            .into_iter()
            .filter(|letter| written(&routes, &letter.route) != written(&old, &letter.route))
        {
            store.save_letter(&OutboxMessage { due: self.world.now.max(letter.not_before), ..letter })?;
        }
        store.set_setting(ROUTES, &routes)?;
        self.outbox.problems.retain(|name, _| routes.all.contains_key(name));
        (self.outbox.routes, self.outbox.next) = (routes.into(), Some(Time(0)));
        Ok(())
    }

    pub fn tell(&mut self, news: impl IntoIterator<Item = News>) -> Result<(), StoreError> {
        let routes = self.outbox.routes.clone();
        for news in news.into_iter().filter(|news| !routes.all.is_empty() || news.message.mail.is_some()) {
            let (store, message, event) = (&self.world.store, &news.message, news.message.notice.event);
            let is_pager = |route: &Route| route.rule.uses == Channel::Pagerduty;
            let mut letters =
                Vec::from_iter(message.mail.as_ref().map(|_| (EMAIL_STEPS.to_owned(), None, message.clone())));
            for (name, route) in routes.all.iter().filter(|(_, route)| news.is_for(route)) {
                let (key, message) = match &news.overflow {
                    Some((family, rest)) if store.letters_of(name, family)? >= MOST_FAILURES => (Some(&**family), rest),
                    _ => (news.key.as_deref(), message),
                };
                // Drift is found anew after each start, and is told of once.
                let alert = message.alert.as_ref().filter(|_| is_pager(route) || event == Occasion::Drift);
                let is_known = alert.map(|alert| store.open_alert(alert, name, route)).transpose()? == Some(false);
                letters.extend((event != Occasion::Drift || !is_known).then(|| (name.clone(), key, message.clone())));
            }
            for alert in &news.clears {
                for (name, route) in store.close_alert(alert)?.into_iter().filter(|(_, route)| is_pager(route)) {
                    let mut recovery = message.clone();
                    (recovery.notice.event, recovery.alert, recovery.via) =
                        (Occasion::Recovery, Some(alert.clone()), Some(route));
                    (recovery.notice.title, recovery.mail) = ("An alert is over".to_owned(), None);
                    letters.push((name, None, recovery));
                }
            }
            self.outbox.next =
                self.outbox.next.filter(|_| letters.is_empty()).or((!letters.is_empty()).then_some(Time(0)));
            letters.into_iter().try_for_each(|(name, key, message)| store.add_letter(&name, key, message))?;
        }
        Ok(())
    }

    pub fn send_test(&mut self, name: &str, who: &Principal) -> Result<Acted, Rejection> {
        crate::daemon::queries::within_reach(who, [None])?;
        let names = || self.outbox.routes.all.keys().map(String::as_str).filter(|name| *name != EMAIL_STEPS);
        let tested = names().filter(|known| *known == name || notification_of(known) == name);
        let tested = Vec::from_iter(tested.map(str::to_owned));
        if tested.is_empty() {
            return Err(RejectionCode::NotFound
                .because(format!("the first branch has no notification `{name}`"), suggest(name, names())));
        }
        let news = News::new(
            Occasion::Test,
            self.world.now,
            Tone::Good,
            format!("A test from belay, sent by {}", who.name),
            "",
        );
        for route in tested {
            self.world.store.add_letter(&route, None, news.message.clone())?;
        }
        self.outbox.next = Some(Time(0));
        self.audit(&who.name, "test-notification", name);
        Ok(Acted::new([], [format!("put a test for `{name}` in the outbox; `belay notifications` says how it fares")]))
    }

    /// Starts sending what is due. It comes after a commit, so nothing is told of that did not happen.
    pub fn post(&mut self) {
        let now = self.world.now;
        if self.outbox.next.take_if(|next| *next <= now).is_none() {
            return;
        }
        let Ok(letters) = self.world.store.next_letters() else {
            return self.outbox.next = Some(now.plus(FIRST_PAUSE));
        };
        for letter in letters {
            if letter.due > now && letter.tries > 0 {
                self.outbox.next = self.outbox.next.into_iter().chain([letter.due]).min();
            } else if self.outbox.busy.len() < MOST_AT_ONCE && self.outbox.busy.insert(letter.route.clone()) {
                self.dispatch(letter);
            }
        }
    }

    fn dispatch(&self, letter: OutboxMessage) {
        let via = letter.message.via.as_ref();
        let current = self
            .outbox
            .routes
            .all
            .get(&letter.route)
            .filter(|now| via.is_none_or(|then| then.rule.uses == now.rule.uses));
        let parcel = current.or(via).map(|route| Parcel {
            id: format!("{}-{}", letter.message.notice.at.0, letter.id),
            message: letter.message.clone(),
            route: route.clone(),
            routes: self.outbox.routes.clone(),
            secret_store: self.handle.secret_store.clone(),
            public_url: self.config.public_url.clone(),
            repository: self.config.source.location.clone(),
            tip: self.world.first_tip().map(|(_, tip)| tip.commit.id.clone()),
        });
        let (handle, own) = (self.handle.clone(), Box::new(letter.clone()));
        let send = move || {
            let gone = || Err(Unsent::Never("the first branch no longer has this notification".to_owned()));
            let sent = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                parcel.as_ref().map_or_else(gone, Parcel::send)
            }));
            handle
                .send(Message::Sent(own, sent.unwrap_or_else(|_| Err(Unsent::Never("sending it failed".to_owned())))));
        };
        if let Err(error) = std::thread::Builder::new().name("courier".into()).spawn(send) {
            self.handle.send(Message::Sent(letter.into(), Err(format!("cannot start a thread: {error}").into())));
        }
    }

    pub fn take_receipt(&mut self, mut letter: OutboxMessage, sent: Result<(), Unsent>) -> Result<(), StoreError> {
        let now = self.world.now;
        (letter.state, letter.due, letter.problem) = match sent {
            Ok(()) => (OutboxState::Sent, now, None),
            Err(Unsent::Later(why, asked)) if now.since(letter.message.notice.at) < PATIENCE => {
                let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << letter.tries.min(16)));
                letter.not_before = now.plus(asked.unwrap_or_default().min(PATIENCE));
                (OutboxState::Waiting, now.plus(pause).max(letter.not_before), Some(why))
            }
            Err(Unsent::Later(why, _) | Unsent::Never(why)) => (OutboxState::Failed, now, Some(why)),
        };
        letter.tries += 1;
        self.batch.news.counts.push((super::meters::Meter::Notifications, crate::base::text::word(&letter.state)));
        let known = self.outbox.problems.get(&letter.route).cloned();
        self.outbox.note(&letter);
        self.outbox
            .problems
            .get(&letter.route)
            .filter(|problem| known.as_ref() != Some(problem))
            .into_iter()
            .for_each(super::observe::log);
        self.world.store.save_letter(&letter)
    }
}
