//! Carries out a form once, however often a double click or a reload sends it.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use tokio::sync::OnceCell;

use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::daemon::writer::Acted;
use crate::system::rejection::Rejection;

const MOST_REMEMBERED: usize = 1000;

/// The results of the latest forms, oldest first. A restart forgets them.
#[derive(Default)]
pub struct Submissions {
    results: Mutex<IndexMap<ObjectId, SharedResult>>,
}

/// Empty until the form has been carried out.
type SharedResult = Arc<OnceCell<Arc<Acted>>>;

impl Submissions {
    /// Awaits `action`, or returns the earlier result if the form `id` has already been carried out.
    ///
    /// A refusal is not remembered, so a form that was refused may be sent again.
    pub async fn once(
        &self,
        id: ObjectId,
        action: impl Future<Output = Result<Acted, Rejection>> + Send + 'static,
    ) -> Result<Arc<Acted>, Rejection> {
        let result = self.result_of(id);
        // A browser drops its first request when it sends the second. A task outlives that, so the second request
        // finds the result.
        let task = tokio::spawn(async move {
            let acted = result.get_or_try_init(async || action.await.map(Arc::new)).await;
            acted.cloned()
        });
        task.await.map_err(|_| Rejection::after_panic())?
    }

    fn result_of(&self, id: ObjectId) -> SharedResult {
        let mut results = lock(&self.results);
        let result = results.entry(id).or_default().clone();
        if results.len() > MOST_REMEMBERED {
            results.shift_remove_index(0);
        }
        result
    }
}
