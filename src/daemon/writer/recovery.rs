//! Picks up what was under way when the last daemon ended.

use super::core::Core;
use super::{RAN_ONCE, RESTORED};
use crate::daemon::store::StoreError;
use crate::engine::{Command, Event, Launch, ManualFreeze};

const BOOT: &str = "boot-id";

impl Core {
    pub fn recover(&mut self) -> Result<(), StoreError> {
        self.runner.sweep(self.world.state.workspaces().collect());
        self.outbox.load(&self.world.store)?;
        let boot = crate::system::process::boot_id();
        let has_rebooted = boot.is_none() || boot != self.world.store.setting::<Option<String>>(BOOT)?.flatten();
        let is_restored = self.world.store.setting(RESTORED)? == Some(true);
        self.transact(|core| {
            if is_restored {
                core.freeze_after_restore()?;
            }
            for command in core.world.state.recover() {
                match command {
                    Command::Start(launch) => core.pick_up(launch, has_rebooted),
                    command => core.batch.commands.push(command),
                }
            }
            core.decide(Event::Capacity(core.config.max_parallel));
            core.world.store.set_setting(BOOT, &boot)?;
            core.world.store.set_setting(RAN_ONCE, &core.config.once)
        })?;
        self.handle.hub.open(self.world.state.workspaces());
        Ok(())
    }

    fn pick_up(&mut self, launch: Box<Launch>, has_rebooted: bool) {
        let id = launch.attempt;
        if has_rebooted
            && !launch.step.is_safe_to_repeat()
            && launch.delegate.is_empty()
            && !self.runner.has_survived(id)
        {
            self.decide(Event::Finished(id, self.runner.report_after_reboot(id)));
        } else {
            self.batch.commands.push(Command::Start(launch));
        }
    }

    /// A backup knows nothing of the rollbacks, pauses and failures that came after it.
    fn freeze_after_restore(&mut self) -> Result<(), StoreError> {
        let reason = "the state was restored from a backup; `belay unfreeze` goes on".to_owned();
        self.audit("belay", "freeze", &*reason);
        let halt = ManualFreeze { scope: Default::default(), by: "belay".to_owned(), reason, until: None };
        // First, as any other event would let their deadlines pass.
        self.decide(Event::Restored);
        self.decide(Event::ManualFreezes([&self.world.state.ledger.manual_freezes[..], &[halt]].concat()));
        self.world.store.set_setting(RESTORED, &false)
    }
}
