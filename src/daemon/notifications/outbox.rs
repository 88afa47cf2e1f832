//! Queues messages in the transaction of the event that they tell of, and has them sent from other threads.
//!
//! Each route's messages go in order. A crash between sending a message and recording that sends it again.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::activity::log_problem;
use super::channels::{SendError, SendRequest};
use super::content::{MOST_FAILURES, Message, Notification};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::time::Time;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::{OutboxMessage, OutboxState, Store, StoreError};
use crate::model::entities::{Channel, Occasion};
use crate::model::plan::{EMAIL_STEPS, Revision, Route, Routes};
use crate::system::secrets::SecretStore;

/// The setting that holds the routes.
const ROUTES: &str = "notifications";
/// How many routes may be sending at the same time. Each takes a thread.
const MOST_AT_ONCE: usize = 16;
/// The pause after a message's first failed try. It doubles with each further failure, up to [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);
/// A time that has always passed.
const AT_ONCE: Time = Time(0);

/// Decides who gets which message, and when each is tried. The messages themselves are in the store.
pub struct Outbox {
    routes: Arc<Routes>,
    /// The routes that have a message on its way.
    busy_routes: BTreeSet<String>,
    /// When to look for messages that are due. `None` if no message is waiting.
    next_due: Option<Time>,
    /// By route, why its last try failed.
    problems: BTreeMap<String, Diagnostic>,
    secret_store: SecretStore,
    public_url: Option<String>,
    /// The watched repository's address.
    repository: String,
}

/// A message that is about to be stored.
struct NewMessage<'a> {
    route: String,
    deduplication_key: Option<&'a str>,
    message: Message,
}

impl Outbox {
    pub fn new(secret_store: SecretStore, public_url: Option<String>, repository: String) -> Self {
        Self {
            routes: Arc::default(),
            busy_routes: BTreeSet::new(),
            next_due: None,
            problems: BTreeMap::new(),
            secret_store,
            public_url,
            repository,
        }
    }

    /// Reads the routes, and how each has fared lately, from the store.
    pub fn load(&mut self, store: &Store) -> Result<(), StoreError> {
        self.routes = store.settings().get(ROUTES)?.unwrap_or_default();
        self.next_due = Some(AT_ONCE);
        let mut latest = Vec::new();
        for route in self.routes.all.keys() {
            latest.extend(store.outbox().last_finished(route)?);
        }
        // These come last, so that a waiting message that has failed outweighs the route's last finished one.
        latest.extend(store.outbox().next_per_route()?);
        for message in latest.iter().filter(|message| message.tries > 0) {
            self.update_problem(message);
        }
        Ok(())
    }

    pub fn has_routes(&self) -> bool {
        !self.routes.all.is_empty()
    }

    /// Lists the routes that the repository's notifications make.
    pub fn route_names(&self) -> impl Iterator<Item = &str> {
        self.routes.all.keys().map(String::as_str).filter(|name| *name != EMAIL_STEPS)
    }

    pub fn is_sending(&self) -> bool {
        !self.busy_routes.is_empty()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.next_due
    }

    pub fn problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.problems.values()
    }

    /// Takes the routes of the first branch's new tip. A waiting message whose route has changed is tried at once.
    pub fn update_routes(&mut self, store: &Store, tip: &Revision, now: Time) -> Result<(), StoreError> {
        // A route that the commit has broken stays as it was, or nobody would hear of that commit.
        let routes = tip.routes.after(&self.routes, tip.catalog.blocker.is_some());
        if json!(routes) == json!(self.routes) {
            return Ok(());
        }
        let settings_of = |routes: &Routes, name: &str| {
            json!((routes.all.get(name), &routes.server, &routes.shared, &routes.secrets))
        };
        for message in store.outbox().next_per_route()? {
            if settings_of(&routes, &message.route) != settings_of(&self.routes, &message.route) {
                store.outbox().update(&OutboxMessage { due: now.max(message.not_before), ..message })?;
            }
        }
        store.settings().set(ROUTES, &routes)?;
        self.problems.retain(|name, _| routes.all.contains_key(name));
        self.routes = routes.into();
        self.next_due = Some(AT_ONCE);
        Ok(())
    }

    /// Queues a message for each route that wants a notification, and opens and closes the notification's alerts.
    pub fn enqueue(&mut self, store: &Store, notification: &Notification) -> Result<(), StoreError> {
        let is_email_step = notification.message.mail.is_some();
        if !self.has_routes() && !is_email_step {
            return Ok(());
        }
        let mut messages = Vec::new();
        if is_email_step {
            let message = notification.message.clone();
            messages.push(NewMessage { route: EMAIL_STEPS.to_owned(), deduplication_key: None, message });
        }
        for (name, route) in &self.routes.all {
            if notification.is_for(route) {
                messages.extend(message_for_route(store, notification, name, route)?);
            }
        }
        messages.extend(close_alerts(store, notification)?);
        for new in messages {
            self.next_due = Some(AT_ONCE);
            store.outbox().add(&new.route, new.deduplication_key, new.message)?;
        }
        Ok(())
    }

    /// Queues a message for these routes, whichever events they want.
    pub fn enqueue_for(&mut self, store: &Store, routes: &[String], message: &Message) -> Result<(), StoreError> {
        for route in routes {
            store.outbox().add(route, None, message.clone())?;
        }
        self.next_due = Some(AT_ONCE);
        Ok(())
    }

    /// Starts sending what is due. Call this after a commit, so that nobody is told of what did not happen.
    ///
    /// `new_callback` makes the function through which one sending thread reports its result.
    pub fn send_due<Callback>(&mut self, daemon: &DaemonState, new_callback: impl Fn() -> Callback)
    where
        Callback: FnOnce(OutboxMessage, Result<(), SendError>) + Send + 'static,
    {
        let now = daemon.now;
        if self.next_due.is_none_or(|next| next > now) {
            return;
        }
        let Ok(messages) = daemon.store.outbox().next_per_route() else {
            self.next_due = Some(now.plus(FIRST_PAUSE));
            return;
        };
        self.next_due = None;
        for message in messages {
            // A first try never waits, even if the clock has been set back since the event. A message that is passed
            // over because its route or every thread is busy needs no deadline: `free_route` asks for another look.
            if message.due > now && message.tries > 0 {
                self.next_due = Some(self.next_due.map_or(message.due, |next| next.min(message.due)));
            } else if self.busy_routes.len() < MOST_AT_ONCE && self.busy_routes.insert(message.route.clone()) {
                let request = self.request_for(&message, daemon);
                let report = new_callback();
                let sent = message.clone();
                let thread = std::thread::Builder::new().name("notification".into());
                if let Err(error) = thread.spawn(move || report(sent, send(request.as_ref()))) {
                    let reason = format!("cannot start a thread: {error}");
                    new_callback()(message, Err(SendError::Temporary { reason, retry_after: None }));
                }
            }
        }
    }

    /// Gathers what a thread needs to send a message. Returns `None` if the message's route is gone.
    fn request_for(&self, queued: &OutboxMessage, daemon: &DaemonState) -> Option<SendRequest> {
        // A recovery must reach the service that had the alert. So if the route has been removed, or now uses another
        // kind of service, the recovery goes by the route as it was.
        let route = match (self.routes.all.get(&queued.route), &queued.message.via) {
            (Some(current), Some(original)) if current.rule.uses != original.rule.uses => original,
            (Some(current), _) => current,
            (None, original) => original.as_ref()?,
        };
        Some(SendRequest {
            id: format!("{}-{}", queued.message.summary.at.0, queued.id),
            message: queued.message.clone(),
            route: route.clone(),
            routes: self.routes.clone(),
            secret_store: self.secret_store.clone(),
            public_url: self.public_url.clone(),
            repository: self.repository.clone(),
            tip: daemon.first_tip().map(|(_, tip)| tip.commit.id.clone()),
        })
    }

    /// Lets a route's next message go, now that a try has ended.
    ///
    /// This is apart from [`Self::record_try`] because it must happen even if the transaction fails.
    pub fn free_route(&mut self, route: &str) {
        self.busy_routes.remove(route);
        self.next_due = Some(AT_ONCE);
    }

    /// Stores the result of a try, and returns the message's new state.
    ///
    /// After a temporary failure the message waits for another try, unless its event is older than [`GIVE_UP_AFTER`].
    pub fn record_try(
        &mut self,
        store: &Store,
        mut queued: OutboxMessage,
        result: Result<(), SendError>,
        now: Time,
    ) -> Result<OutboxState, StoreError> {
        queued.due = now;
        queued.problem = result.as_ref().err().map(SendError::to_string);
        queued.state = match result {
            Ok(()) => OutboxState::Sent,
            Err(SendError::Temporary { retry_after, .. }) if now.since(queued.message.summary.at) < GIVE_UP_AFTER => {
                let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << queued.tries.min(16)));
                queued.not_before = now.plus(retry_after.unwrap_or_default().min(GIVE_UP_AFTER));
                queued.due = now.plus(pause).max(queued.not_before);
                OutboxState::Waiting
            }
            Err(_) => OutboxState::Failed,
        };
        queued.tries += 1;

        let known_problem = self.problems.get(&queued.route).cloned();
        self.update_problem(&queued);
        if let Some(problem) = self.problems.get(&queued.route)
            && known_problem.as_ref() != Some(problem)
        {
            log_problem(problem);
        }
        store.outbox().update(&queued)?;
        Ok(queued.state)
    }

    /// Sets or clears a route's problem by how its latest message has fared.
    fn update_problem(&mut self, latest: &OutboxMessage) {
        let route = &latest.route;
        let why = match &latest.problem {
            Some(why) if self.routes.all.contains_key(route) => why,
            _ => {
                self.problems.remove(route);
                return;
            }
        };
        let is_waiting = latest.state == OutboxState::Waiting;
        let what = if is_waiting { "cannot send it yet" } else { "gave up a message" };
        let hint = if is_waiting {
            "belay keeps trying; `belay notifications` lists what waits".to_owned()
        } else if route == EMAIL_STEPS {
            "mend the step's addresses, or the `smtp` connector".to_owned()
        } else {
            format!("mend its settings, then try `belay notifications --test '{route}'`")
        };
        let at = Location::start_of(&format!("notification {route}"));
        let problem = Diagnostic::warning(Code::Source, &at, format!("{what}: {why}")).hint(hint);
        self.problems.insert(route.clone(), problem);
    }
}

/// Chooses what one route is sent: the notification's message, or its overflow summary if the route has had too many
/// failures of that run. Returns `None` for drift that the route has been told of already.
///
/// It also stores the message's alert as open on the route, if the route is a pager or the alert is for drift.
fn message_for_route<'a>(
    store: &Store,
    notification: &'a Notification,
    name: &str,
    route: &Route,
) -> Result<Option<NewMessage<'a>>, StoreError> {
    let (deduplication_key, message) = match &notification.overflow {
        Some(overflow) if store.outbox().count_with_key_prefix(name, &overflow.key_prefix)? >= MOST_FAILURES => {
            (Some(overflow.key_prefix.as_str()), &overflow.message)
        }
        _ => (notification.deduplication_key.as_deref(), &notification.message),
    };
    let is_drift = notification.message.summary.event == Occasion::Drift;
    if let Some(alert) = &message.alert
        && (is_pager(route) || is_drift)
    {
        let is_new = store.alerts().open(alert, name, route)?;
        // Findings of drift are not stored, so a restarted daemon finds the same drift again.
        if is_drift && !is_new {
            return Ok(None);
        }
    }
    Ok(Some(NewMessage { route: name.to_owned(), deduplication_key, message: message.clone() }))
}

/// Closes the alerts that a notification ends, and returns a recovery for each pager that had one of them.
fn close_alerts<'a>(store: &Store, notification: &Notification) -> Result<Vec<NewMessage<'a>>, StoreError> {
    let mut recoveries = Vec::new();
    for alert in &notification.resolves {
        for (name, route) in store.alerts().close(alert)? {
            if !is_pager(&route) {
                continue;
            }
            let mut message = notification.message.clone();
            message.summary.event = Occasion::Recovery;
            message.summary.title = "An alert is over".to_owned();
            message.alert = Some(alert.clone());
            message.via = Some(route);
            message.mail = None;
            recoveries.push(NewMessage { route: name, deduplication_key: None, message });
        }
    }
    Ok(recoveries)
}

fn is_pager(route: &Route) -> bool {
    route.rule.uses == Channel::Pagerduty
}

/// Makes one try. A panic counts as a failure, as the route would otherwise stay busy for ever.
fn send(request: Option<&SendRequest>) -> Result<(), SendError> {
    let Some(request) = request else {
        return Err(SendError::Permanent("the first branch no longer has this notification".to_owned()));
    };
    catch_unwind(AssertUnwindSafe(|| request.send()))
        .unwrap_or_else(|_| Err(SendError::Permanent("sending it failed".to_owned())))
}
