//! Copies a script's output to its log, keeping the head and the tail of one that is too long.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, poll};

use crate::runner::logs::deferred::WatchfulLog;
use crate::system::secrets::Masker;

const HEAD: usize = 56 << 20;
/// With the head and the line between them, just under 64 MiB.
const TAIL: usize = (8 << 20) - 1024;

pub(in crate::runner) struct Copier {
    thread: JoinHandle<()>,
    /// Closed to say that the script is over.
    running: PipeWriter,
}

impl Copier {
    pub fn start(output: PipeReader, file: WatchfulLog, masker: Masker) -> io::Result<Self> {
        let (over, running) = io::pipe()?;
        let thread =
            std::thread::Builder::new().spawn(move || copy(output, &over, masker, Bounded::new(file, HEAD, TAIL)))?;
        Ok(Self { thread, running })
    }

    /// Copies what is in the pipe by now, and stops. A process that has left the script's group
    /// may hold the pipe open for ever, so its end is not waited for.
    pub fn finish(self) {
        drop(self.running);
        let _ = self.thread.join();
    }
}

fn copy(mut output: PipeReader, over: &PipeReader, mut masker: Masker, mut log: Bounded<WatchfulLog>) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut ready = [PollFd::new(&output, PollFlags::IN), PollFd::new(over, PollFlags::IN)];
        if poll(&mut ready, None).is_err() {
            continue;
        }
        if !ready[1].revents().is_empty() {
            let waiting = rustix::io::ioctl_fionread(&output).unwrap_or(0);
            buffer.clear();
            let _ = output.take(waiting).read_to_end(&mut buffer);
            log.write(&masker.push(&buffer));
            break;
        }
        match output.read(&mut buffer) {
            Ok(0) | Err(_) => break,
            Ok(count) => log.write(&masker.push(&buffer[..count])),
        }
    }
    log.write(&masker.finish());
    log.finish();
}

/// A log that cannot be written is no reason to fail a deployment, so write errors are dropped.
pub(in crate::runner) struct Bounded<W> {
    file: W,
    head_left: usize,
    tail: VecDeque<u8>,
    tail_size: usize,
    omitted: usize,
}

impl Bounded<File> {
    /// Goes on with a log that has this many bytes.
    pub fn resume(file: File, length: u64) -> Self {
        Self::new(file, HEAD.saturating_sub(length as usize), TAIL)
    }

    pub fn length(&self) -> u64 {
        (HEAD - self.head_left) as u64
    }
}

impl<W: Write> Bounded<W> {
    fn new(file: W, head: usize, tail: usize) -> Self {
        Self { file, head_left: head, tail: VecDeque::new(), tail_size: tail, omitted: 0 }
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
        let mut log = Bounded::new(Vec::new(), 4, 3);
        chunks.iter().for_each(|chunk| log.write(chunk.as_bytes()));
        String::from_utf8(log.finish()).unwrap()
    }

    #[test]
    fn only_the_middle_of_a_long_log_is_lost() {
        assert_eq!(kept(&["abc", "defg"]), "abcdefg");
        assert_eq!(kept(&["abc", "defgh", "ijkl"]), "abcd\n[belay: 5 bytes left out]\njkl");
    }
}
