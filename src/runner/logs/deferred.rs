//! Holds back what a script with masked outputs prints, until their values are known and can be covered.
//!
//! The text goes to a file beside the log, which nothing serves. It is added to the log when the script has ended.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::system::secrets::Masker;

fn path(log: &Path) -> PathBuf {
    log.with_extension("held")
}

fn append(file: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(file)
}

/// Says in the log why it stays empty, and returns the file to write to in its place. It may be called again.
pub(in crate::runner) fn begin(log: &Path) -> io::Result<PathBuf> {
    let held = path(log);
    if !held.exists() {
        append(&held)?;
        writeln!(append(log)?, "belay: this step has masked outputs, so what it prints is shown when it ends")?;
    }
    Ok(held)
}

/// Returns the file that has what the script has printed.
pub(in crate::runner) fn printed(log: &Path) -> PathBuf {
    if path(log).exists() { path(log) } else { log.to_owned() }
}

/// Says in the log that what was held back, if anything was, will not be shown. Nothing would ever delete it on a
/// delegate, so it is not kept there.
pub(in crate::runner) fn withhold(log: &Path, is_on_delegate: bool) -> io::Result<()> {
    let held = path(log);
    if !held.exists() {
        return Ok(());
    }
    let fate = if is_on_delegate { "is not shown".to_owned() } else { format!("stays in {}", held.display()) };
    writeln!(append(log)?, "belay: its masked outputs are not known, so what it printed {fate}")?;
    if is_on_delegate { fs::remove_file(held) } else { Ok(()) }
}

/// Adds what was held back, if anything was, to the log, and covers the secrets in all of that.
pub(in crate::runner) fn release(log: &Path, secrets: &[String]) -> io::Result<()> {
    cover(log, secrets)?;
    let held = path(log);
    if !held.exists() {
        return Ok(());
    }
    cover(&held, secrets)?;
    io::copy(&mut File::open(&held)?, &mut append(log)?)?;
    fs::remove_file(held)
}

/// The file keeps its length, so whoever follows it keeps their place.
pub(in crate::runner) fn cover(file: &Path, secrets: &[String]) -> io::Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    let mut bytes = fs::read(file)?;
    if Masker::new(secrets).map_err(io::Error::other)?.cover(&mut bytes) {
        File::options().write(true).open(file)?.write_all(&bytes)?;
    }
    Ok(())
}

/// A log that is held back from the moment when a program writes a masked output which its step did not announce.
pub(in crate::runner) struct WatchfulLog {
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
