//! Defers the log of a script with masked outputs, until their values are known and can be masked.
//!
//! The text goes to a file beside the log, which nothing serves. It is added to the log when the script has ended.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::system::files::open_to_append;
use crate::system::secrets::Masker;

fn deferred_file(log: &Path) -> PathBuf {
    log.with_extension("held")
}

/// Says in the log why it stays empty, and returns the file to write to in its place. It is safe to call this again.
pub(in crate::runner) fn begin(log: &Path) -> io::Result<PathBuf> {
    let deferred = deferred_file(log);
    if !deferred.exists() {
        open_to_append(&deferred)?;
        writeln!(
            open_to_append(log)?,
            "belay: this step or its scripts can publish masked outputs, so what it prints is shown when it ends"
        )?;
    }
    Ok(deferred)
}

pub(in crate::runner) fn is_deferred(log: &Path) -> bool {
    deferred_file(log).exists()
}

/// Returns the file that has what the script has printed.
pub(in crate::runner) fn current_file(log: &Path) -> PathBuf {
    let deferred = deferred_file(log);
    if deferred.exists() { deferred } else { log.to_owned() }
}

/// Says in the log that the deferred text, if there is any, will not be shown.
pub(in crate::runner) fn withhold(log: &Path, is_on_delegate: bool) -> io::Result<()> {
    let deferred = deferred_file(log);
    if !deferred.exists() {
        return Ok(());
    }
    let fate = if is_on_delegate { "is not shown".to_owned() } else { format!("stays in {}", deferred.display()) };
    writeln!(open_to_append(log)?, "belay: its masked outputs are not known, so what it printed {fate}")?;
    // Nothing else would ever delete the file on a delegate.
    if is_on_delegate {
        fs::remove_file(deferred)?;
    }
    Ok(())
}

/// Masks `secrets` in the log and in the deferred text, if there is any, and then adds that text to the log.
pub(in crate::runner) fn release(log: &Path, secrets: &[String]) -> io::Result<()> {
    mask_in_place(log, secrets)?;
    let deferred = deferred_file(log);
    if !deferred.exists() {
        return Ok(());
    }
    mask_in_place(&deferred, secrets)?;
    io::copy(&mut File::open(&deferred)?, &mut open_to_append(log)?)?;
    fs::remove_file(deferred)
}

/// Overwrites secrets with stars. The file keeps its length, so whoever follows it keeps their place.
pub(in crate::runner) fn mask_in_place(file: &Path, secrets: &[String]) -> io::Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    let mut bytes = fs::read(file)?;
    let has_changed = Masker::new(secrets).map_err(io::Error::other)?.cover(&mut bytes);
    if has_changed {
        File::options().write(true).open(file)?.write_all(&bytes)?;
    }
    Ok(())
}

/// A log that is deferred from the moment when a program writes a masked output which its step did not announce.
pub(in crate::runner) struct DeferrableLog {
    /// Where text goes now: the log, or the deferred file.
    file: File,
    log: PathBuf,
    /// The file of masked outputs, for as long as it has to be watched.
    masked_outputs: Option<PathBuf>,
}

impl DeferrableLog {
    pub fn create(log: &Path, masked_outputs: Option<PathBuf>) -> io::Result<Self> {
        Ok(Self { file: File::create(log)?, log: log.to_owned(), masked_outputs })
    }

    pub fn defer(&mut self) -> io::Result<()> {
        self.file = open_to_append(&begin(&self.log)?)?;
        self.masked_outputs = None;
        Ok(())
    }

    fn has_masked_output_appeared(&self) -> bool {
        let Some(path) = &self.masked_outputs else { return false };
        fs::metadata(path).is_ok_and(|metadata| metadata.len() > 0)
    }
}

impl Write for DeferrableLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.has_masked_output_appeared() {
            self.defer()?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
