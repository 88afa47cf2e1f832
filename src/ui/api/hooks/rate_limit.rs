//! Limits how often each webhook may be called, with a token bucket for each.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use crate::base::sync::lock;

/// Both the rate at which a bucket refills, and its size.
pub const CALLS_PER_MINUTE: f64 = 120.0;

#[derive(Default)]
pub struct RateLimiter {
    buckets: Mutex<HashMap<String, Bucket>>,
}

struct Bucket {
    calls_left: f64,
    refilled_at: Instant,
}

impl RateLimiter {
    /// Takes one call from the bucket called `name`. Returns false if the bucket is empty.
    pub fn try_take(&self, name: &str) -> bool {
        let mut buckets = lock(&self.buckets);
        let bucket = buckets.entry(name.to_owned()).or_insert_with(Bucket::full);
        bucket.refill();
        if bucket.calls_left < 1.0 {
            return false;
        }
        bucket.calls_left -= 1.0;
        true
    }
}

impl Bucket {
    fn full() -> Self {
        Self { calls_left: CALLS_PER_MINUTE, refilled_at: Instant::now() }
    }

    fn refill(&mut self) {
        let earned = self.refilled_at.elapsed().as_secs_f64() * CALLS_PER_MINUTE / 60.0;
        self.calls_left = (self.calls_left + earned).min(CALLS_PER_MINUTE);
        self.refilled_at = Instant::now();
    }
}
