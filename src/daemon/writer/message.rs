//! What other threads send the writer.

use tokio::sync::oneshot;

use super::adoption::Looked;
use super::repositories::{OtherRepositories, Source};
use super::{Acted, Action, Hook};
use crate::base::snapshot::ObjectId;
use crate::daemon::drift::Finding;
use crate::daemon::git::{Listing, SourceError};
use crate::daemon::notifications::channels::SendError;
use crate::daemon::queries::DaemonState;
use crate::daemon::record;
use crate::daemon::registry::{PollError, Watch};
use crate::daemon::retention::Retention;
use crate::daemon::store::{OutboxMessage, StoreError};
use crate::engine::{AttemptId, Report, Stall};
use crate::system::access::{Login, Principal};
use crate::system::rejection::Rejection;

pub(crate) enum Message {
    /// The watched repository's refs.
    Listed(Result<Listing, SourceError>),
    /// The refs of another repository, by its key.
    OtherListed(String, Result<Listing, SourceError>),
    Finished(AttemptId, Report),
    Stalled(AttemptId, Option<Stall>),
    /// The attempt has written files of its target that the record should have.
    ChangedFiles(AttemptId),
    /// An image's tags in its registry.
    Tags(Box<Watch>, Result<Vec<String>, PollError>),
    /// How a target compares with its cluster, by the number of its watch.
    Drift(u64, Finding),
    /// What has been seen on targets that the state may be wrong about.
    Looked(Vec<Looked>),
    /// The result of one try at sending a notification.
    Sent(Box<OutboxMessage>, Result<(), SendError>),
    /// What has come of an order to the keeper of the record.
    Record(record::Report),
    /// Reads the state after the batch has been committed.
    Query(Box<dyn FnOnce(&DaemonState) + Send>),
    /// Changes the state, and is answered after the batch has been committed.
    Request(Box<Request>, Reply<Acted>),
    Stop,
}

pub(crate) enum Request {
    Action(Action, Principal),
    Hook(Hook),
    LogIn(Login),
    /// Ends the login that has this hash.
    LogOut(ObjectId),
    Chore(Box<Chore>),
    /// Goes straight to the engine, past the checks that an action has.
    #[cfg(test)]
    Event(crate::engine::Event),
}

pub(super) type Reply<T> = oneshot::Sender<Result<T, Rejection>>;

/// The result of a request, kept back until its transaction is on disk.
pub(super) struct Answer {
    pub reply: Reply<Acted>,
    pub result: Result<Acted, Rejection>,
}

/// Housekeeping that writes to the store, and so has to run on the writer's thread.
type Chore = dyn FnOnce(&ChoreContext) -> Result<(), StoreError> + Send;

/// What a chore may use.
pub(crate) struct ChoreContext<'a> {
    pub daemon: &'a DaemonState,
    pub retention: Retention,
    pub other_repositories: &'a OtherRepositories,
    pub source: Source<'a>,
}
