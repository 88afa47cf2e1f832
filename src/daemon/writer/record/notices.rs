//! What `belay status` and the log say about the record.

use std::time::{Duration, Instant};

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::daemon::notifications::activity::log_problem;
use crate::daemon::record::{Place, RecordError};

const WARNING_LASTS: Duration = Duration::from_secs(3600);

/// Each notice is logged once, however often it is given.
pub struct Notices {
    location: Location,
    /// Says why the daemon shows no work yet, until it begins.
    at_start: Option<Diagnostic>,
    /// Why the last order has failed.
    failure: Option<Diagnostic>,
    /// What was last found wrong with the record and put right, and until when that is shown.
    warning: Option<(Diagnostic, Instant)>,
}

impl Notices {
    pub fn new(place: &Place) -> Self {
        let location = Location::start_of(&format!("{}#{}", place.location, place.branch));
        let at_start =
            Diagnostic::warning(Code::Source, &location, "belay is reading its record, and starts nothing yet");
        Self { location, at_start: Some(at_start), failure: None, warning: None }
    }

    pub fn all(&self) -> impl Iterator<Item = &Diagnostic> {
        let warning = self.warning.iter().filter(|(_, until)| Instant::now() < *until);
        self.failure.as_ref().or(self.at_start.as_ref()).into_iter().chain(warning.map(|(warning, _)| warning))
    }

    pub fn has_failure(&self) -> bool {
        self.failure.is_some()
    }

    pub fn note_work_begun(&mut self) {
        self.at_start = None;
    }

    /// `consequence` says what the daemon does meanwhile.
    pub fn fail(&mut self, error: &RecordError, consequence: &str) {
        let failure =
            Diagnostic::error(Code::Source, &self.location, format!("{error}; {consequence}")).hint(error.hint());
        if self.failure.as_ref() != Some(&failure) {
            log_problem(&failure);
        }
        self.failure = Some(failure);
    }

    pub fn clear_failure(&mut self) {
        if self.failure.take().is_some() {
            tracing::info!("the record can be written again");
        }
    }

    pub fn warn(&mut self, message: Option<String>) {
        if let Some(message) = message {
            self.warn_with_hint(
                message,
                "let only belay push to the record's branch; belay's own commands change what it says",
            );
        }
    }

    pub fn warn_with_hint(&mut self, message: String, hint: &str) {
        let warning = Diagnostic::warning(Code::Source, &self.location, message).hint(hint);
        if !self.all().any(|shown| *shown == warning) {
            log_problem(&warning);
        }
        self.warning = Some((warning, Instant::now() + WARNING_LASTS));
    }
}
