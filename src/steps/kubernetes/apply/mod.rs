//! Tries objects on the server, writes them, and waits for their health.

pub mod dry_run;
pub mod hooks;
pub mod late_health;
pub mod waves;
pub mod write;
