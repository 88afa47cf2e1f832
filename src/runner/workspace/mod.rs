//! The folders in which a stage's scripts run: each is a private checkout of the stage's commit.

pub(super) mod checkout;
pub(super) mod pool;
