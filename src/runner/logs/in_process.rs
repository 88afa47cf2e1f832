//! The log of a step that runs inside the daemon.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::engine::Report;
use crate::runner::attempt::GIVE_WAY;
use crate::runner::local::supervisor::STOP;
use crate::system::progress::Observer;
use crate::system::secrets::{Masker, Unmaskable};

pub struct Log {
    file: Option<File>,
    /// The attempt's folder, where requests to it appear.
    folder: Option<PathBuf>,
    hidden: RefCell<Vec<String>>,
    /// `None` when a secret has been added since it was made.
    masker: RefCell<Option<Result<Masker, Unmaskable>>>,
}

impl Log {
    pub fn new(file: Option<File>, folder: Option<PathBuf>, hidden: Vec<String>) -> Self {
        Self { file, folder, hidden: hidden.into(), masker: None.into() }
    }

    /// The error is the report of a step that must not start, because its log could not be masked.
    pub(in crate::runner) fn open(path: &Path, folder: &Path, hidden: Vec<String>) -> Result<Self, Box<Report>> {
        let file = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| File::options().append(true).create(true).open(path));
        let log = Self::new(file.ok(), Some(folder.to_owned()), hidden);
        if let Err(why) = log.with_masker(|_| ()) {
            log.say(&why);
            return Err(Report::Unstarted(why).into());
        }
        Ok(log)
    }

    /// Says how the step has ended, and takes the secrets out of that.
    pub fn conclude(&self, report: &mut Report) {
        if let Err(why) = self.with_masker(|_| ())
            && matches!(report, Report::Succeeded(_) | Report::Verified { .. })
        {
            *report = Report::Failed(format!("failed: {why}"), Default::default());
        }
        match report {
            Report::Because(_, inner) => self.conclude(inner),
            Report::Failed(message, _)
            | Report::Unhealthy { message, .. }
            | Report::GaveWay(message)
            | Report::Refused(message)
            | Report::Unconfirmed(message)
            | Report::Unstarted(message) => {
                self.say(message);
                *message = self.masked(message);
            }
            Report::Succeeded(_) | Report::Verified { .. } | Report::Stopped | Report::Lost => {}
        }
    }

    pub fn masked(&self, text: &str) -> String {
        self.with_masker(|masker| masker.hide(text)).unwrap_or_else(|why| why)
    }

    pub fn finds_secret_in(&self, value: &str) -> bool {
        self.with_masker(|masker| masker.finds_secret_in(value)).unwrap_or(true)
    }

    fn with_masker<T>(&self, act: impl FnOnce(&mut Masker) -> T) -> Result<T, String> {
        match self.masker.borrow_mut().get_or_insert_with(|| Masker::new(&self.hidden.borrow())) {
            Ok(masker) => Ok(act(masker)),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl Observer for Log {
    fn say(&self, line: &str) {
        // A log that cannot be written is no reason to fail a deployment.
        let _ = self.file.as_ref().map(|mut file| file.write_all(format!("{}\n", self.masked(line)).as_bytes()));
    }

    fn hide(&self, secret: &str) {
        if !self.hidden.borrow().iter().any(|known| known == secret) {
            self.hidden.borrow_mut().push(secret.to_owned());
            self.masker.take();
        }
    }

    fn is_stopped(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.join(STOP).exists())
    }

    fn is_asked_to_give_way(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.join(GIVE_WAY).exists())
    }
}
