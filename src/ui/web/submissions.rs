//! Carries out a form once, however often a double click or a reload sends it.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use tokio::sync::OnceCell;

use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::daemon::queries::Rejection;
use crate::daemon::writer::Acted;

const MOST_REMEMBERED: usize = 1000;

/// What came of the latest forms, oldest first. A restart forgets them.
#[derive(Default)]
pub struct Submissions(Mutex<IndexMap<ObjectId, Arc<OnceCell<Arc<Acted>>>>>);

impl Submissions {
    /// Awaits `act`, unless the form `id` has been carried out. Then it returns what came of that.
    /// A form that was refused may be sent again.
    pub async fn once(
        &self,
        id: ObjectId,
        act: impl Future<Output = Result<Acted, Rejection>> + Send + 'static,
    ) -> Result<Arc<Acted>, Rejection> {
        let outcome = self.outcome_of(id);
        // A browser drops its first request when it sends the second. The task outlives that, so the second finds its result.
        let task =
            tokio::spawn(async move { outcome.get_or_try_init(async || act.await.map(Arc::new)).await.cloned() });
        task.await.map_err(|_| Rejection::after_panic())?
    }

    fn outcome_of(&self, id: ObjectId) -> Arc<OnceCell<Arc<Acted>>> {
        let mut outcomes = lock(&self.0);
        let outcome = outcomes.entry(id).or_default().clone();
        if outcomes.len() > MOST_REMEMBERED {
            outcomes.shift_remove_index(0);
        }
        outcome
    }
}
