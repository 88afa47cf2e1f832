//! Copies a pod's log as it grows, and goes on from the same line after a restart.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::runner::logs::bounded::BoundedLog;
use crate::runner::logs::deferred;
use crate::system::files::{open_to_append, read_json};
use crate::system::secrets::Masker;

/// The length of a timestamp without its fraction, as in `2030-01-01T00:00:00`.
const SECOND_LENGTH: usize = 19;

/// How far the log has been copied. A cluster gives lines only from a whole second on, so the lines are counted too.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    second: String,
    /// How many lines from `second` on have been copied.
    taken: usize,
    /// The length of the log file.
    length: u64,
    /// How many bytes of a private log have been copied.
    #[serde(default)]
    offset: u64,
}

pub(super) struct LogFollower {
    cursor: Cursor,
    cursor_file: PathBuf,
    masker: Masker,
    log: BoundedLog<File>,
    last_said: String,
}

struct StampedLine<'a> {
    second: &'a str,
    text: &'a str,
}

impl<'a> StampedLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (timestamp, text) = line.split_once(' ')?;
        Some(Self { second: timestamp.get(..SECOND_LENGTH)?, text })
    }
}

impl LogFollower {
    /// `preface` is written only to a log that is new.
    pub fn open(log: &Path, cursor_file: PathBuf, hidden: &[String], preface: &str) -> io::Result<Self> {
        let saved = read_json::<Cursor>(&cursor_file);
        let is_new = saved.is_none();
        let cursor = saved.unwrap_or_default();
        let file = open_to_append(log)?;
        // What was written after the cursor was last saved will be copied again.
        file.set_len(cursor.length.min(file.metadata()?.len()))?;
        let log = BoundedLog::resume(file, cursor.length);
        let masker = Masker::new(hidden).map_err(io::Error::other)?;
        let mut follower = Self { cursor, cursor_file, masker, log, last_said: String::new() };
        follower.write(if is_new { preface } else { "" });
        Ok(follower)
    }

    /// Returns the time from which to ask the cluster for lines.
    pub fn since(&self) -> String {
        if self.cursor.second.is_empty() {
            return "1970-01-01T00:00:00Z".to_owned();
        }
        format!("{}Z", self.cursor.second)
    }

    /// Returns the byte from which to read a private log.
    pub fn offset(&self) -> u64 {
        self.cursor.offset
    }

    /// Copies the bytes of a private log from [`Self::offset`] on.
    pub fn take_bytes(&mut self, bytes: &[u8]) {
        self.cursor.offset += bytes.len() as u64;
        self.write(&String::from_utf8_lossy(bytes));
    }

    /// Holds back all further text, until the values of the script's masked outputs are known.
    pub fn defer(&mut self, log: &Path) -> io::Result<()> {
        let file = open_to_append(&deferred::begin(log)?)?;
        std::mem::replace(&mut self.log, BoundedLog::resume(file, 0)).finish();
        self.cursor.length = 0;
        self.save_cursor()
    }

    /// Tells whether any of the lines from [`Self::since`] on has yet to be copied.
    pub fn is_behind(&self, stamped: &str) -> bool {
        stamped.split_inclusive('\n').filter_map(StampedLine::parse).count() > self.cursor.taken
    }

    /// Like [`Self::take`], but leaves a last line that is still being written.
    pub fn take_complete_lines(&mut self, stamped: &str) {
        let end = stamped.rfind('\n').map_or(0, |newline| newline + 1);
        self.take(&stamped[..end]);
    }

    /// Copies what is new among the lines from [`Self::since`] on.
    pub fn take(&mut self, stamped: &str) {
        let lines: Vec<StampedLine> = stamped.split_inclusive('\n').filter_map(StampedLine::parse).collect();
        let new_text: String = lines.iter().skip(self.cursor.taken).map(|line| line.text).collect();

        // The two streams are stamped apart, so a line may be a little older than the line before it. The cursor
        // therefore stays one second behind.
        let seconds = || lines.iter().map(|line| line.second);
        let last = seconds().max();
        if let Some(before_last) = seconds().filter(|second| Some(*second) < last).max() {
            before_last.clone_into(&mut self.cursor.second);
        }
        self.cursor.taken = seconds().filter(|second| *second >= self.cursor.second.as_str()).count();

        if !new_text.is_empty() {
            self.write(&new_text);
        }
    }

    /// Adds a line of belay's own, unless that is what belay said last.
    pub fn say(&mut self, line: &str) {
        if self.last_said != line {
            line.clone_into(&mut self.last_said);
            self.write(&format!("belay: {line}\n"));
        }
    }

    fn write(&mut self, text: &str) {
        self.log.write(self.masker.hide(text).as_bytes());
        self.cursor.length = self.log.length();
        let _ = self.save_cursor();
    }

    fn save_cursor(&self) -> io::Result<()> {
        let unfinished = self.cursor_file.with_extension("new");
        fs::write(&unfinished, serde_json::json!(self.cursor).to_string())?;
        fs::rename(unfinished, &self.cursor_file)
    }

    pub fn finish(self) {
        self.log.finish();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_taken_once_across_seconds_and_restarts() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let seconds = [1, 1, 2, 1, 2, 3, 2, 3, 7, 7, 9];
        let lines: Vec<String> =
            seconds.iter().zip(0..).map(|(second, n)| format!("2030-01-01T00:00:0{second}.5Z {n}\n")).collect();
        // Each state of the pod's log is seen twice, and each time by a new daemon.
        for written in (0..=lines.len()).flat_map(|count| [count, count]) {
            let mut follower = LogFollower::open(&log, folder.path().join("cursor"), &[], "top\n").unwrap();
            let since = follower.since();
            let served = lines[..written].iter().filter(|line| line[..SECOND_LENGTH] >= since[..SECOND_LENGTH]);
            follower.take_complete_lines(&served.cloned().collect::<String>());
        }
        assert_eq!(fs::read_to_string(log).unwrap(), "top\n0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
    }
}
