//! Copies a pod's log as it grows, and goes on from the same line after a restart.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::runner::logs::copier::Bounded;
use crate::system::files::read_json;
use crate::system::secrets::Masker;

/// A cluster gives lines only from a whole second on, so those that have been taken are counted.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    second: String,
    taken: usize,
    length: u64,
}

pub(super) struct Tail {
    cursor: Cursor,
    saved_at: PathBuf,
    masker: Masker,
    log: Bounded<File>,
    last_said: String,
}

impl Tail {
    pub fn open(log: &std::path::Path, saved_at: PathBuf, hidden: &[String], preface: &str) -> io::Result<Self> {
        let (cursor, file) = (read_json::<Cursor>(&saved_at), File::options().append(true).create(true).open(log)?);
        let (is_new, cursor) = (cursor.is_none(), cursor.unwrap_or_default());
        file.set_len(cursor.length.min(file.metadata()?.len()))?;
        let log = Bounded::resume(file, cursor.length);
        let masker = Masker::new(hidden).map_err(io::Error::other)?;
        let mut tail = Self { cursor, saved_at, masker, log, last_said: String::new() };
        tail.write(if is_new { preface } else { "" });
        Ok(tail)
    }

    pub fn since(&self) -> String {
        if self.cursor.second.is_empty() {
            "1970-01-01T00:00:00Z".to_owned()
        } else {
            format!("{}Z", self.cursor.second)
        }
    }

    /// Takes the lines from [`Self::since`] on.
    pub fn take(&mut self, stamped: &str, is_all: bool) {
        let lines = stamped.split_inclusive('\n').filter(|line| is_all || line.ends_with('\n'));
        let lines = Vec::from_iter(
            lines.filter_map(|line| line.split_once(' ')).filter_map(|(time, text)| Some((time.get(..19)?, text))),
        );
        let new = String::from_iter(lines.iter().skip(self.cursor.taken).map(|(_, text)| *text));
        // The two streams are stamped apart, so a line may be a little older than the one before it.
        let last = lines.iter().map(|(second, _)| *second).max();
        if let Some(before_last) = lines.iter().map(|(second, _)| *second).filter(|second| Some(*second) < last).max() {
            before_last.clone_into(&mut self.cursor.second);
        }
        self.cursor.taken = lines.iter().filter(|(second, _)| **second >= *self.cursor.second).count();
        if !new.is_empty() {
            self.write(&new);
        }
    }

    /// Adds a line of belay's own, unless it has just said that.
    pub fn say(&mut self, line: &str) {
        if std::mem::replace(&mut self.last_said, line.to_owned()) != line {
            self.write(&format!("belay: {line}\n"));
        }
    }

    fn write(&mut self, text: &str) {
        self.log.write(self.masker.hide(text).as_bytes());
        self.cursor.length = self.log.length();
        let unfinished = self.saved_at.with_extension("new");
        let _ = fs::write(&unfinished, serde_json::json!(self.cursor).to_string())
            .and_then(|()| fs::rename(unfinished, &self.saved_at));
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
        let (log, seconds) = (folder.path().join("log"), [1, 1, 2, 1, 2, 3, 2, 3, 7, 7, 9]);
        let lines =
            Vec::from_iter(seconds.iter().zip(0..).map(|(second, n)| format!("2030-01-01T00:00:0{second}.5Z {n}\n")));
        for written in (0..=lines.len()).flat_map(|count| [count, count]) {
            let mut tail = Tail::open(&log, folder.path().join("cursor"), &[], "top\n").unwrap();
            let since = tail.since();
            tail.take(
                &String::from_iter(lines[..written].iter().filter(|line| line[..19] >= since[..19]).cloned()),
                false,
            );
        }
        assert_eq!(fs::read_to_string(log).unwrap(), "top\n0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
    }
}
