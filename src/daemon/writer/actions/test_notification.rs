//! Sends a test message through a notification's routes.

use crate::base::diagnostic::Hint;
use crate::daemon::notifications::content::{Notification, Tone};
use crate::daemon::queries::within_reach;
use crate::daemon::writer::Acted;
use crate::daemon::writer::transaction::Transaction;
use crate::model::entities::Occasion;
use crate::model::plan::notification_of;
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

/// Queues a test message. `name` is a notification's, or that of one of its routes. Only an unlimited token may ask.
pub(super) fn send(transaction: &mut Transaction, name: &str, who: &Principal) -> Result<Acted, Rejection> {
    within_reach(who, [None])?;
    let is_named = |route: &&str| *route == name || notification_of(route) == name;
    let routes: Vec<String> = transaction.outbox.route_names().filter(is_named).map(str::to_owned).collect();
    if routes.is_empty() {
        let hint = Hint::choose_from(name, transaction.outbox.route_names());
        return Err(RejectionCode::NotFound.because(format!("the first branch has no notification `{name}`"), hint));
    }
    let title = format!("A test from belay, sent by {}", who.name);
    let test = Notification::new(Occasion::Test, transaction.daemon.now, Tone::Good, title, "");
    transaction.outbox.enqueue_for(&transaction.daemon.store, &routes, &test.message)?;
    transaction.audit(&who.name, "test-notification", name);
    Ok(Acted::new([], [format!("put a test for `{name}` in the outbox; `belay notifications` says how it fares")]))
}
