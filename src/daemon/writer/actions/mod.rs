//! Checks what people ask for, and turns it into events for the engine.
//!
//! The routes have checked the caller's role already. Each action checks which environments the token reaches.

pub(super) mod adopt;
mod cancel;
mod freezes;
mod inputs;
mod intervene;
mod old_names;
mod pauses;
mod permissions;
pub(super) mod removal_review;
mod remove;
mod retry;
mod rollback;
mod runs;
mod test_notification;
mod tokens;
mod votes;

pub(super) use self::permissions::check_reaches_jobs;
pub(super) use self::tokens::{log_in, log_out};
use self::votes::Ballot;
use super::authors::AuthorFinder;
use super::transaction::Transaction;
use super::{Acted, Action};
use crate::daemon::queries::DaemonState;
use crate::engine::trigger::Refusal;
use crate::engine::{RunId, Wait};
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

/// Carries out one action, logs its notes, and has the targets compared with Git again.
///
/// A refusal does not roll the transaction back, which other messages share. So an action has to make its checks before
/// it changes anything.
pub(super) fn perform(
    transaction: &mut Transaction,
    authors: &AuthorFinder,
    action: Action,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let acted = match action {
        Action::Run(request) => runs::start(transaction, request, who),
        Action::Promote(request) => runs::promote(transaction, request, who),
        Action::Retry(id, request) => retry::retry(transaction, id, request, who),
        Action::Cancel(id, request) => cancel::cancel(transaction, id, &request, who),
        Action::Approve(id, request) => votes::vote(transaction, authors, id, Ballot::Approve, request, who),
        Action::Reject(id, request) => votes::vote(transaction, authors, id, Ballot::Reject, request, who),
        Action::Intervene(id, request) => intervene::intervene(transaction, id, request, who),
        Action::Input(id, request) => inputs::give(transaction, id, &request.inputs, who),
        Action::Rollback(request) => rollback::roll_back(transaction, &request, who),
        Action::Adopt(request) => adopt::adopt(transaction, request, who),
        Action::Pause(request) => pauses::pause(transaction, &request, who),
        Action::Resume(targets) => pauses::resume(transaction, &targets, who),
        Action::Remove(request) => remove::remove(transaction, &request, who),
        Action::Freeze(request) => freezes::freeze(transaction, request, who),
        Action::Unfreeze(request) => freezes::unfreeze(transaction, request.scope, who),
        Action::CreateToken(principal) => tokens::create(transaction, principal, who),
        Action::RevokeToken(name) => tokens::revoke(transaction, &name, who),
        Action::TestNotification(request) => test_notification::send(transaction, &request.name, who),
    }?;
    for note in &acted.notes {
        transaction.log(format!("{}: {note}", who.name));
    }
    transaction.request_reconcile();
    Ok(acted)
}

/// Returns the first thing that an unfinished run waits for.
fn first_wait(daemon: &DaemonState, id: RunId) -> Option<&Wait> {
    daemon.state.runs.get(&id)?.jobs.iter().find_map(|job| job.waiting.as_ref())
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        RejectionCode::Invalid.because(refusal.message, refusal.hint)
    }
}
