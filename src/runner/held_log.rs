//! Holds back what a script with masked outputs prints, until their values are known and can be covered.
//!
//! The text goes to a file beside the log, which nothing serves. It is added to the log when the script has ended.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::secrets::Masker;

fn path(log: &Path) -> PathBuf {
    log.with_extension("held")
}

fn append(file: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(file)
}

/// Says in the log why it stays empty, and returns the file to write to in its place. It may be called again.
pub(super) fn begin(log: &Path) -> io::Result<PathBuf> {
    let held = path(log);
    if !held.exists() {
        append(&held)?;
        writeln!(append(log)?, "belay: this step has masked outputs, so what it prints is shown when it ends")?;
    }
    Ok(held)
}

/// Adds what was held back, if anything was, to the log. `secrets` is `None` if they could not be learned.
pub(super) fn release(log: &Path, secrets: Option<&[String]>) -> io::Result<()> {
    let held = path(log);
    if !held.exists() {
        return Ok(());
    }
    let Some(secrets) = secrets else {
        let place = held.display();
        return writeln!(append(log)?, "belay: its masked outputs are not known, so what it printed stays in {place}");
    };
    let mut bytes = fs::read(&held)?;
    Masker::new(secrets).map_err(io::Error::other)?.cover(&mut bytes);
    append(log)?.write_all(&bytes)?;
    fs::remove_file(held)
}

/// A log that is held back from the moment when a program writes a masked output which its step did not announce.
pub(super) struct WatchfulLog {
    file: File,
    log: PathBuf,
    /// The file of masked outputs, while that is yet to be written to.
    watched: Option<PathBuf>,
}

impl WatchfulLog {
    pub fn create(log: &Path, watched: Option<PathBuf>) -> io::Result<Self> {
        Ok(Self { file: File::create(log)?, log: log.to_owned(), watched })
    }

    pub fn hold(&mut self) -> io::Result<()> {
        self.file = append(&begin(&self.log)?)?;
        self.watched = None;
        Ok(())
    }
}

impl Write for WatchfulLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.watched.as_ref().is_some_and(|masked| fs::metadata(masked).is_ok_and(|found| found.len() > 0)) {
            self.hold()?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
