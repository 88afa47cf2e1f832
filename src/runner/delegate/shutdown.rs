//! Lets a delegate finish its attempts when it is told to exit.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Shared by the worker and the thread that waits for signals.
#[derive(Default)]
pub(super) struct Shutdown {
    is_busy: AtomicBool,
    is_requested: AtomicBool,
}

impl Shutdown {
    /// Exits the process on SIGTERM or SIGINT: once the delegate is idle, after `grace`, or on a second signal.
    ///
    /// Outside a container, scripts outlive the delegate, and its next start picks them up.
    pub fn listen(self: Arc<Self>, grace: Duration) -> io::Result<()> {
        let signals = Signals::new([SIGTERM, SIGINT])?;
        std::thread::Builder::new().name("signals".into()).spawn(move || self.wait_and_exit(signals, grace))?;
        Ok(())
    }

    fn wait_and_exit(&self, mut signals: Signals, grace: Duration) {
        signals.forever().next();
        self.is_requested.store(true, Ordering::Relaxed);
        let start = Instant::now();
        while self.is_busy() && start.elapsed() < grace && signals.pending().next().is_none() {
            std::thread::sleep(Duration::from_millis(50));
        }
        tracing::info!("stopped");
        std::process::exit(0);
    }

    pub fn is_requested(&self) -> bool {
        self.is_requested.load(Ordering::Relaxed)
    }

    /// Tells whether the delegate has an attempt whose report the daemon still lacks.
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Relaxed)
    }

    pub fn set_busy(&self, is_busy: bool) {
        self.is_busy.store(is_busy, Ordering::Relaxed);
    }
}
