//! The log of a step that runs inside the daemon.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::engine::{FailureMessage, Report};
use crate::runner::attempt_folder::{GIVE_WAY, STOP};
use crate::system::files::{create_parent, open_to_append};
use crate::system::progress::Observer;
use crate::system::secrets::{Masker, Unmaskable};

/// Masks each line that a step says, and passes on the requests to stop or to give way.
pub struct Log {
    file: Option<File>,
    /// The attempt's folder, where those requests appear.
    folder: Option<PathBuf>,
    hidden: RefCell<Vec<String>>,
    /// Built on demand, and dropped whenever a secret is added to `hidden`.
    masker: RefCell<Option<Result<Masker, Unmaskable>>>,
}

impl Log {
    pub fn new(file: Option<File>, folder: Option<PathBuf>, hidden: Vec<String>) -> Self {
        Self { file, folder, hidden: hidden.into(), masker: None.into() }
    }

    /// The error is the report of a step that must not start, because its log could not be masked.
    pub(in crate::runner) fn open(path: &Path, folder: &Path, hidden: Vec<String>) -> Result<Self, Box<Report>> {
        let file = create_parent(path).and_then(|()| open_to_append(path));
        let log = Self::new(file.ok(), Some(folder.to_owned()), hidden);
        if let Some(why) = log.masking_problem() {
            log.say(&why.to_string());
            return Err(Report::Unstarted(why.to_string()).into());
        }
        Ok(log)
    }

    fn masking_problem(&self) -> Option<Unmaskable> {
        self.with_masker(|_| ()).err()
    }

    /// Logs how the step has ended, and masks the report's message. A step whose secrets cannot be masked has failed.
    pub fn conclude(&self, report: &mut Report) {
        if let Some(why) = self.masking_problem()
            && matches!(report, Report::Succeeded(_) | Report::Verified { .. })
        {
            *report = Report::Failed(FailureMessage::Cause(why.to_string()), Default::default());
        }
        match report {
            Report::Because(_, inner) => self.conclude(inner),
            Report::Failed(message, _) | Report::Unhealthy { message, .. } => {
                self.say(&message.to_string());
                *message.detail_mut() = self.masked(message.detail());
            }
            Report::GaveWay(message)
            | Report::Refused(message)
            | Report::Unconfirmed(message)
            | Report::Unstarted(message) => {
                self.say(message);
                *message = self.masked(message);
            }
            Report::Succeeded(_) | Report::Verified { .. } | Report::Stopped | Report::Lost => {}
        }
    }

    /// If the text cannot be masked, the reason takes its place.
    pub fn masked(&self, text: &str) -> String {
        self.with_masker(|masker| masker.hide(text)).unwrap_or_else(|why| why.to_string())
    }

    /// If that cannot be checked, the answer is yes.
    pub fn finds_secret_in(&self, value: &str) -> bool {
        self.with_masker(|masker| masker.finds_secret_in(value)).unwrap_or(true)
    }

    fn with_masker<T>(&self, act: impl FnOnce(&mut Masker) -> T) -> Result<T, Unmaskable> {
        let mut cached = self.masker.borrow_mut();
        match cached.get_or_insert_with(|| Masker::new(&self.hidden.borrow())) {
            Ok(masker) => Ok(act(masker)),
            Err(error) => Err(error.clone()),
        }
    }
}

impl Observer for Log {
    fn say(&self, line: &str) {
        let Some(mut file) = self.file.as_ref() else { return };
        // A log that cannot be written is no reason to fail a deployment.
        let _ = file.write_all(format!("{}\n", self.masked(line)).as_bytes());
    }

    fn hide(&self, secret: &str) {
        if !self.hidden.borrow().iter().any(|known| known == secret) {
            self.hidden.borrow_mut().push(secret.to_owned());
            self.masker.take();
        }
    }

    fn hides_any_of(&self, text: &str) -> bool {
        self.finds_secret_in(text)
    }

    fn is_stopped(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.join(STOP).exists())
    }

    fn is_asked_to_give_way(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.join(GIVE_WAY).exists())
    }
}
