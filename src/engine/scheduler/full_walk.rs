//! Checks, in tests, that the agenda has left no job asleep that could move.

use crate::base::time::Time;
use crate::engine::State;
use crate::engine::dispatch::EventContext;
use crate::engine::scheduler::advance;
use crate::engine::scheduler::agenda::Agenda;

/// Walks every job with a new agenda, and panics if that does anything.
///
/// The old agenda and slots are put back, so that the walk does not mend a fault that would show at a later event.
pub fn assert_finds_nothing(state: &mut State, now: Time) {
    let agenda = std::mem::replace(&mut state.agenda, Agenda::of(&state.runs));
    assert_eq!(agenda.timers().next(), state.next_deadline(), "a deadline was missed");
    let changes = std::mem::take(&mut state.ledger.changes);
    let locks = state.ledger.locks.clone();
    let slots = state.ledger.slots.clone();

    let mut context = EventContext { now, state, commands: Vec::new() };
    advance::advance(&mut context);

    let commands = context.commands;
    let found = std::mem::replace(&mut state.ledger.changes, changes);
    assert!(found.jobs.is_empty(), "a full walk has changed the jobs {:?}", found.jobs);
    assert!(found.runs.is_empty(), "a full walk has changed the runs {:?}", found.runs);
    assert!(commands.is_empty(), "a full walk has given the commands {commands:?}");
    assert_eq!(locks, state.ledger.locks, "a full walk has found other contenders");
    state.agenda = agenda;
    state.ledger.slots = slots;
}
