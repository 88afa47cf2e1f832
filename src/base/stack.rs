//! Room for parsers and interpreters that recurse, since a stack overflow cannot be caught.

/// Runs `work` on a large stack. A panic in it becomes an error.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(32 << 20).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        thread.join().map_err(|_| "the interpreter failed on this".to_owned())
    })
}
