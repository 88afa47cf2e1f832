//! Spreads work over the processor's cores, with results that do not depend on how it was spread.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, panic, thread};

use super::snapshot::Objects;
use super::stack::STACK_SIZE;

/// Returns the result of `work` for each item, in the order of the items.
///
/// A thread takes `batch` items at a time, so no thread is started for fewer.
pub fn map<Item: Sync, Output: Send>(
    items: &[Item],
    batch: usize,
    work: impl Fn(&Item) -> Output + Sync,
) -> Vec<Output> {
    let work = &work;
    spread(items, batch, work, iter::repeat(work))
}

/// Does as [`map`] does, for work that reads `objects`. Each thread gets a state of its own, such as a cache.
///
/// No thread is started for objects that have no [`Objects::for_another_thread`].
pub fn map_reading<Item: Sync, State: Send, Output: Send>(
    items: &[Item],
    batch: usize,
    objects: &dyn Objects,
    new_state: impl Fn() -> State,
    work: impl Fn(&mut State, &Item, &dyn Objects) -> Output + Sync,
) -> Vec<Output> {
    let work = &work;
    let helpers = iter::from_fn(|| {
        let objects = objects.for_another_thread()?;
        let mut state = new_state();
        Some(move |item: &Item| work(&mut state, item, &*objects))
    });
    let mut state = new_state();
    spread(items, batch, |item| work(&mut state, item, objects), helpers)
}

/// Runs `own` on this thread, and as many of `helpers` as are of use on others.
fn spread<Item: Sync, Output: Send>(
    items: &[Item],
    batch: usize,
    mut own: impl FnMut(&Item) -> Output,
    helpers: impl Iterator<Item = impl FnMut(&Item) -> Output + Send>,
) -> Vec<Output> {
    let batches: Vec<&[Item]> = items.chunks(batch).collect();
    let next_batch = AtomicUsize::new(0);
    let take_batches = |work: &mut dyn FnMut(&Item) -> Output| {
        let mut done = Vec::new();
        loop {
            let index = next_batch.fetch_add(1, Ordering::Relaxed);
            let Some(batch) = batches.get(index) else { return done };
            let outputs: Vec<Output> = batch.iter().map(&mut *work).collect();
            done.push((index, outputs));
        }
    };

    let mut done = thread::scope(|scope| {
        let mut threads = Vec::new();
        for mut helper in helpers.take(count_helpers(batches.len())) {
            let take_batches = &take_batches;
            let builder = thread::Builder::new().stack_size(STACK_SIZE);
            // If a thread cannot be started, the others do its share.
            if let Ok(thread) = builder.spawn_scoped(scope, move || take_batches(&mut helper)) {
                threads.push(thread);
            }
        }
        let mut done = take_batches(&mut own);
        for thread in threads {
            done.extend(thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        }
        done
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().flat_map(|(_, outputs)| outputs).collect()
}

fn count_helpers(batches: usize) -> usize {
    if batches < 2 {
        return 0;
    }
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    cores.min(batches) - 1
}
