//! The daemon's one source of time.

use std::path::PathBuf;

use crate::base::time::Time;

/// With a file, the time is whatever that file says, which lets tests set it.
#[derive(Clone, Default)]
pub struct Clock(pub Option<PathBuf>);

impl Clock {
    pub fn now(&self) -> Time {
        let set =
            self.0.as_ref().and_then(|file| Time::try_from(std::fs::read_to_string(file).ok()?.trim().to_owned()).ok());
        set.unwrap_or_else(Time::now)
    }
}
