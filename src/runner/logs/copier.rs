//! Copies a script's output from a pipe to its log, and masks secrets on the way.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, poll};

use super::bounded::BoundedLog;
use super::deferred::DeferrableLog;
use crate::system::secrets::Masker;

/// The thread that copies one pipe.
pub(in crate::runner) struct LogCopier {
    thread: JoinHandle<()>,
    /// Closed to tell the thread that the script has ended.
    end_signal: PipeWriter,
}

impl LogCopier {
    pub fn start(output: PipeReader, log: DeferrableLog, masker: Masker) -> io::Result<Self> {
        let (script_ended, end_signal) = io::pipe()?;
        let thread =
            std::thread::Builder::new().spawn(move || copy(output, &script_ended, masker, BoundedLog::new(log)))?;
        Ok(Self { thread, end_signal })
    }

    /// Copies what is in the pipe by now, and stops. A process that has left the script's group may hold the pipe open
    /// for ever, so the pipe's end is not waited for.
    pub fn finish(self) {
        drop(self.end_signal);
        let _ = self.thread.join();
    }
}

fn copy(mut output: PipeReader, script_ended: &PipeReader, mut masker: Masker, mut log: BoundedLog<DeferrableLog>) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut pipes = [PollFd::new(&output, PollFlags::IN), PollFd::new(script_ended, PollFlags::IN)];
        if poll(&mut pipes, None).is_err() {
            continue;
        }
        let has_script_ended = !pipes[1].revents().is_empty();
        if has_script_ended {
            let bytes_waiting = rustix::io::ioctl_fionread(&output).unwrap_or(0);
            buffer.clear();
            let _ = output.take(bytes_waiting).read_to_end(&mut buffer);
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
