//! Picks up what was under way when the last daemon ended.

use super::executor::Executor;
use super::transaction::Transaction;
use super::{RAN_WITH_ONCE_FLAG, RESTORED, Writer};
use crate::daemon::record::REBUILT;
use crate::daemon::store::StoreError;
use crate::engine::{Command, Event, Launch, ManualFreeze};
use crate::system::process::boot_id;

/// The setting that tells whether the machine has rebooted since the last daemon ran.
const BOOT_ID: &str = "boot-id";

impl Writer {
    /// Runs the daemon's first transaction.
    pub fn recover(&mut self) -> Result<(), StoreError> {
        if let Some(recorder) = &mut self.recorder {
            recorder.note_state_in_use();
        }
        // Whatever this machine has of the recorded runs is from before the record was written.
        let is_rebuilt = self.daemon.store.settings().get(REBUILT)? == Some(true);
        self.executor.sweep(if is_rebuilt { Vec::new() } else { self.daemon.state.workspaces().collect() });
        self.outbox.load(&self.daemon.store)?;
        let boot = boot_id();
        let has_rebooted =
            boot.is_none() || boot != self.daemon.store.settings().get::<Option<String>>(BOOT_ID)?.flatten();
        let is_restored = self.daemon.store.settings().get(RESTORED)? == Some(true);

        let now = self.settings.clock.now();
        let effects = self.controllers.transact(&mut self.daemon, &mut self.outbox, now, |_, transaction| {
            // These events come first, as any other would let the deadlines of the unfinished runs pass.
            if is_rebuilt {
                transaction.decide(Event::Rebuilt);
                transaction.daemon.store.settings().set(REBUILT, &false)?;
            } else if is_restored {
                transaction.decide(Event::Restored);
            }
            if is_restored {
                freeze_after_restore(transaction)?;
            }
            for command in transaction.daemon.state.recover() {
                match command {
                    Command::Start(launch) if has_rebooted && is_lost_in_reboot(&*self.executor, &launch) => {
                        let report = self.executor.report_after_reboot(launch.attempt);
                        transaction.decide(Event::Finished(launch.attempt, report));
                    }
                    command => transaction.queue_commands([command]),
                }
            }
            // No step starts without capacity. A rebuilt state gets that only once the repository has answered, as its
            // recorded work may be older than what the lost daemon went on to deploy, and new tips supersede it.
            if !is_rebuilt {
                transaction.decide(Event::Capacity(self.settings.max_parallel));
            }
            transaction.daemon.store.settings().set(BOOT_ID, &boot)?;
            // This tells commands that read the state later whether it is a fault that no daemon is running.
            transaction.daemon.store.settings().set(RAN_WITH_ONCE_FLAG, &self.settings.once)
        })?;
        if is_rebuilt {
            self.controllers.note_rebuild(&self.daemon);
        }
        self.is_waiting_for_source = is_rebuilt;
        self.carry_out(effects, Vec::new());
        self.handle.hub.open(self.daemon.state.workspaces());
        Ok(())
    }
}

/// After a reboot, the files that say whether a step had started may have lost writes. So a step that ran on this
/// machine is started again only if it is safe to repeat.
fn is_lost_in_reboot(executor: &dyn Executor, launch: &Launch) -> bool {
    !launch.step.is_safe_to_repeat() && launch.delegate.is_empty() && !executor.has_survived(launch.attempt)
}

/// A backup knows nothing of the rollbacks, pauses and failures that came after it, so a person has to look first.
fn freeze_after_restore(transaction: &mut Transaction) -> Result<(), StoreError> {
    let freeze = ManualFreeze::after_restore();
    transaction.audit(&freeze.by, "freeze", &*freeze.reason);
    let mut freezes = transaction.daemon.state.ledger.manual_freezes.as_slice().to_vec();
    freezes.push(freeze);
    transaction.decide(Event::ManualFreezes(freezes));
    transaction.daemon.store.settings().set(RESTORED, &false)
}
