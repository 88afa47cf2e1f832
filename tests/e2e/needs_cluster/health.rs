//! When a rollout is healthy, has failed, or is only waiting.
