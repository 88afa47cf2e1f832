//! What a request is told when the store fails.

use crate::daemon::store::StoreError;
use crate::system::rejection::{Rejection, RejectionCode};

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        let hint = match error {
            _ if error.is_damage() => {
                "it is damaged; move the state folder away, and use `belay restore FILE`, \
                 or else `belay serve --repo REPO --adopt`"
            }
            StoreError::Newer { .. } => "run that version of belay, or a later one; the state has not been touched",
            StoreError::Foreign(_) => "give `--state` a folder of belay's own",
            StoreError::Older(_) => "start the daemon first",
            StoreError::Database(_) | StoreError::Files(_) => {
                "check the free space and permissions of the state folder"
            }
        };
        RejectionCode::Unavailable.because(error.to_string(), hint)
    }
}
