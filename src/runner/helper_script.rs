//! Runs a script whose standard output is an answer for belay, rather than a log for people.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use super::Attempt;
use super::step_runner::script_runner;
use crate::engine::{FailureMessage, Launch, Report};

const MAX_PRINTED_BYTES: u64 = 1 << 20;
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// How a script has ended, and the end of what it has printed. Secrets are masked in all of it.
pub struct HelperOutput {
    pub report: Report,
    pub printed: String,
    pub errors: String,
}

/// Runs the script of `launch` in an [`Attempt::helper`], and deletes the helper's folder.
pub fn run(helper: &Attempt, launch: &Launch, should_stop: impl Fn() -> bool) -> io::Result<HelperOutput> {
    let report = run_until(helper, launch, should_stop);
    let printed = read_end(&helper.log);
    let errors = helper.error_log.as_deref().and_then(|log| read_end(log).ok()).unwrap_or_default();
    helper.forget();

    let report = report?;
    // To have printed nothing is an answer, so a file that cannot be read must not pass for an empty one.
    let printed = if matches!(report, Report::Succeeded(_)) { printed? } else { printed.unwrap_or_default() };
    Ok(HelperOutput { report, printed, errors })
}

/// Adds to how a script has failed the last thing that it said on standard error.
pub fn with_last_error(failure: &FailureMessage, errors: &str) -> String {
    match errors.lines().map(str::trim).rfind(|line| !line.is_empty()) {
        Some(last_error) => format!("{failure}: {last_error:.300}"),
        None => failure.to_string(),
    }
}

/// Runs the helper on another thread, so that this thread can ask it to stop.
fn run_until(helper: &Attempt, launch: &Launch, should_stop: impl Fn() -> bool) -> io::Result<Report> {
    std::thread::scope(|threads| {
        let running = std::thread::Builder::new().spawn_scoped(threads, || helper.run_with(script_runner(), launch))?;
        while !running.is_finished() {
            if should_stop() {
                helper.ask_to_stop()?;
            }
            std::thread::sleep(STOP_CHECK_INTERVAL);
        }
        Ok(running.join().unwrap_or(Report::Lost))
    })
}

fn read_end(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(MAX_PRINTED_BYTES)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    match text.trim_end().split_once('\n') {
        // The start of the first line has been cut off.
        Some((_, whole_lines)) if length > MAX_PRINTED_BYTES => Ok(whole_lines.to_owned()),
        _ => Ok(text.into_owned()),
    }
}
