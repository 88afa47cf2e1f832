//! What the writer needs from whatever runs steps on this machine.

use crate::engine::{AttemptId, Command, Report, WorkspaceId};
use crate::runner::Runner;

/// Carries out the engine's commands.
///
/// [`Runner`] documents each method. The only other implementation is the tests' stand-in for it.
pub(crate) trait Executor: Send {
    fn execute(&self, command: Command);
    fn sweep(&self, open: Vec<WorkspaceId>);
    fn has_survived(&self, id: AttemptId) -> bool;
    fn report_after_reboot(&self, id: AttemptId) -> Report;
}

impl Executor for Runner {
    fn execute(&self, command: Command) {
        Runner::execute(self, command);
    }

    fn sweep(&self, open: Vec<WorkspaceId>) {
        Runner::sweep(self, open.into_iter());
    }

    fn has_survived(&self, id: AttemptId) -> bool {
        Runner::has_survived(self, id)
    }

    fn report_after_reboot(&self, id: AttemptId) -> Report {
        Runner::report_after_reboot(self, id)
    }
}
