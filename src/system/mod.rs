//! What runners, steps and the daemon all need of the outside world: programs, secrets, the state folder and clusters.

pub mod access;
pub mod cluster;
pub mod files;
pub mod process;
pub mod progress;
pub mod rejection;
pub mod roles;
pub mod secrets;
pub mod state_folder;
pub mod tools;
