//! How a target gets over a bad rollout, an outage or a slow start without anyone acting.
