//! Room for parsers and interpreters that recurse, since a stack overflow cannot be caught.

pub(super) const STACK_SIZE: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LargeStackError {
    #[error("cannot start a thread: {0}")]
    StartThread(std::io::Error),
    #[error("the interpreter failed on this")]
    Panicked,
}

/// Runs `work` on a thread with a large stack, and waits for it. A panic in `work` becomes an error.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, LargeStackError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_SIZE)
            .spawn_scoped(scope, work)
            .map_err(LargeStackError::StartThread)?;
        thread.join().map_err(|_| LargeStackError::Panicked)
    })
}
