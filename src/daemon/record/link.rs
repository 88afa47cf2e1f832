//! What a state remembers of its record.

use serde::{Deserialize, Serialize};

use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::daemon::store::{Store, StoreError};
use crate::system::access::new_secret;

const KEY: &str = "record";
const NAME_LENGTH: usize = 16;

/// How far a state has got, and how much of that its record has. A state without a record counts its changes too.
///
/// For example, a deployment ends and is pushed: `revision`, `recorded` and `written` are all 7. Someone resumes a target
/// that was not paused, which changes no file: `revision` and `recorded` become 8, and `written` stays 7. A pause that
/// has yet to be pushed then makes `revision` 9.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Link {
    /// Names this state, and any that is restored or rebuilt from it.
    pub state: String,
    /// Names this state folder.
    pub holder: String,
    /// Counts the transactions that have changed something that a record holds.
    pub revision: u64,
    pub changed_at: Time,
    /// The revision up to which the record has every change.
    pub recorded: u64,
    /// The revision that the record names. It is below `recorded` if the last changes left every file as it was.
    pub written: u64,
    /// When the oldest change that the record lacks was made.
    pub behind_since: Option<Time>,
    /// The number of this folder's last claim, or 0.
    pub claim: u64,
    /// The last entry of the audit trail that a commit's message has told of.
    pub last_audit_entry: u64,
    /// Whether another daemon has taken the record since that claim.
    pub was_fenced: bool,
    /// Where the last daemon kept its record, if it had one.
    pub place: Option<Place>,
}

/// A record's repository, without any password, and its branch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub location: String,
    pub branch: String,
}

impl Link {
    /// Returns `None` for a state that has never changed, or that only release 0.1 has changed.
    pub fn find(store: &Store) -> Result<Option<Self>, StoreError> {
        store.settings().get(KEY)
    }

    pub fn load(store: &Store) -> Result<Self, StoreError> {
        match Self::find(store)? {
            Some(link) => Ok(link),
            None => Ok(Self { state: name_of_state(store)?, holder: new_name()?, ..Self::default() }),
        }
    }

    /// Changes the stored link, and returns it as it then is.
    pub fn update(store: &Store, change: impl FnOnce(&mut Self)) -> Result<Self, StoreError> {
        let mut link = Self::load(store)?;
        change(&mut link);
        store.settings().set(KEY, &link)?;
        Ok(link)
    }

    pub fn count_change(&mut self, now: Time) {
        self.revision += 1;
        self.changed_at = now;
        self.behind_since.get_or_insert(now);
    }

    /// Notes that the record has every change up to `revision`.
    pub fn acknowledge(&mut self, revision: u64) {
        self.recorded = revision;
        self.behind_since = self.has_unrecorded_changes().then_some(self.changed_at);
    }

    pub fn has_unrecorded_changes(&self) -> bool {
        self.revision > self.recorded
    }
}

/// A state of release 0.1 and its backups have no name yet. They all get the same one, from their first audit entry.
fn name_of_state(store: &Store) -> Result<String, StoreError> {
    let Some(first_entry) = store.audit().first_as_stored()? else { return Ok(new_name()?) };
    Ok(ObjectId::sha256(first_entry.as_bytes()).to_string()[..NAME_LENGTH].to_owned())
}

fn new_name() -> std::io::Result<String> {
    let mut name = new_secret()?;
    name.truncate(NAME_LENGTH);
    Ok(name)
}
