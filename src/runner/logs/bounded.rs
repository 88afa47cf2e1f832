//! Limits the size of a log, by keeping only the head and the tail of one that is too long.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;

const HEAD_BYTES: usize = 56 << 20;
/// With the head and the line between them, a log stays just under 64 MiB.
const TAIL_BYTES: usize = (8 << 20) - 1024;

/// Writes the head at once, and keeps the tail in memory until [`Self::finish`].
///
/// A log that cannot be written is no reason to fail a deployment, so write errors are dropped.
pub(in crate::runner) struct BoundedLog<W> {
    file: W,
    head_left: usize,
    tail: VecDeque<u8>,
    tail_size: usize,
    omitted: usize,
}

impl BoundedLog<File> {
    /// Goes on with a log that has this many bytes.
    pub fn resume(file: File, length: u64) -> Self {
        Self::with_limits(file, HEAD_BYTES.saturating_sub(length as usize), TAIL_BYTES)
    }

    /// Returns how much of the head is in the file.
    pub fn length(&self) -> u64 {
        (HEAD_BYTES - self.head_left) as u64
    }
}

impl<W: Write> BoundedLog<W> {
    pub fn new(file: W) -> Self {
        Self::with_limits(file, HEAD_BYTES, TAIL_BYTES)
    }

    fn with_limits(file: W, head_size: usize, tail_size: usize) -> Self {
        Self { file, head_left: head_size, tail: VecDeque::new(), tail_size, omitted: 0 }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.head_left));
        self.head_left -= head.len();
        let _ = self.file.write_all(head);

        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.tail_size);
        self.tail.drain(..excess);
        self.omitted += excess;
    }

    pub fn finish(mut self) -> W {
        if self.omitted > 0 {
            let _ = write!(self.file, "\n[belay: {} bytes left out]\n", self.omitted);
        }
        let _ = self.file.write_all(self.tail.make_contiguous());
        self.file
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(chunks: &[&str]) -> String {
        let mut log = BoundedLog::with_limits(Vec::new(), 4, 3);
        for chunk in chunks {
            log.write(chunk.as_bytes());
        }
        String::from_utf8(log.finish()).unwrap()
    }

    #[test]
    fn only_the_middle_of_a_long_log_is_lost() {
        assert_eq!(kept(&["abc", "defg"]), "abcdefg");
        assert_eq!(kept(&["abc", "defgh", "ijkl"]), "abcd\n[belay: 5 bytes left out]\njkl");
    }
}
