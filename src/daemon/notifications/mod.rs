//! Notifications: what they say, and how they are sent.

pub mod channels;
pub mod content;
