//! Lets the targets of one check share what a program has rendered from the same inputs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::system::progress::Fallible;

/// Past this many bytes nothing more is kept, as thousands of targets may each have an output of their own.
const MOST_BYTES: usize = 64 << 20;

/// Outputs by the hash of all their inputs.
#[derive(Default)]
pub struct RenderCache {
    outputs: Mutex<HashMap<ObjectId, Arc<Mutex<Option<String>>>>>,
    bytes: AtomicUsize,
}

impl RenderCache {
    /// A thread that asks for what another is rendering waits for that. A failure is not kept.
    pub fn get_or_render(&self, inputs: ObjectId, render: impl FnOnce() -> Fallible<String>) -> Fallible<String> {
        let entry = lock(&self.outputs).entry(inputs).or_default().clone();
        let mut kept = lock(&entry);
        if let Some(output) = &*kept {
            return Ok(output.clone());
        }
        let output = render()?;
        if self.bytes.fetch_add(output.len(), Ordering::Relaxed) < MOST_BYTES {
            *kept = Some(output.clone());
        }
        Ok(output)
    }
}
