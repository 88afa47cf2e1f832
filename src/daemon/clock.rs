//! The daemon's one source of time.

use std::path::PathBuf;

use crate::base::time::Time;

/// The wall clock. With a file, the time is whatever that file says, which lets tests set it.
#[derive(Clone, Default)]
pub struct Clock(pub Option<PathBuf>);

impl Clock {
    pub fn now(&self) -> Time {
        self.time_in_file().unwrap_or_else(Time::now)
    }

    fn time_in_file(&self) -> Option<Time> {
        let text = std::fs::read_to_string(self.0.as_ref()?).ok()?;
        Time::try_from(text.trim().to_owned()).ok()
    }
}
