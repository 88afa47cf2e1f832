//! Cron expressions and local times, in IANA zones.

mod cron;
mod zone;

pub use cron::Cron;
pub use zone::{Stride, Zone};
